"""`vinpaint restore`."""

from typing import Any

import vinpaint
from vinpaint.cli.job_command import run_job_command
from vinpaint.cli.parameters import add_job_parameters
from vinpaint.config.options import RestoreOptions


@add_job_parameters(RestoreOptions)
def restore(**arguments: Any) -> None:
    """Detect dirt, scratches, dropouts and lost frames, and repair them.

    \b
    Examples:
      vinpaint restore reel.mov -o clean.mov
      vinpaint restore reel.mov --detect-only --save-mask found/
      vinpaint restore reel.mov --mask found/ -o clean.mov
      vinpaint restore reels/ --jobs 4 -o clean/
    """
    run_job_command(vinpaint.restore, arguments)
