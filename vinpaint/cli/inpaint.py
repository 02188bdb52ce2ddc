"""`vinpaint inpaint`."""

from typing import Any

import vinpaint
from vinpaint.cli.job_command import run_job_command
from vinpaint.cli.parameters import add_job_parameters
from vinpaint.config.options import InpaintOptions


@add_job_parameters(InpaintOptions)
def inpaint(**arguments: Any) -> None:
    """Fill exactly this mask, or these boxes.

    \b
    Examples:
      vinpaint inpaint clip.mp4 --box 1600,50,270,110 -o out.mp4
      vinpaint inpaint clips/ --mask masks/ --jobs 4 -o out/
    """
    run_job_command(vinpaint.inpaint, arguments)
