"""`vinpaint remove-object`."""

from typing import Any

import vinpaint
from vinpaint.cli.job_command import run_job_command
from vinpaint.cli.parameters import add_job_parameters
from vinpaint.config.options import RemovalOptions


@add_job_parameters(RemovalOptions)
def remove_object(**arguments: Any) -> None:
    """Detect an object, a logo or subtitles, and fill their pixels.

    \b
    Examples:
      vinpaint remove-object clip.mp4 --preview sheet.png
      vinpaint remove-object clip.mp4 --box 410,120,160,380@24 -o out.mp4
      vinpaint remove-object clip.mp4 --logo --subtitles -o out.mp4
      vinpaint remove-object clip.mp4 --moving --detect-only --save-mask masks/
      vinpaint remove-object clip.mp4 --mask masks/ -o out.mp4
    """
    run_job_command(vinpaint.remove_object, arguments)
