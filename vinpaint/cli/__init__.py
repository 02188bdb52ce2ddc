"""The command line. It only parses, calls a job and prints. This module turns errors into exit codes."""

import atexit
import gc
import os
import sys
from typing import NoReturn

from vinpaint.cli.signals import SIGNAL_EXIT_CODE_BASE, StopSignalHandler
from vinpaint.cli.terminal import print_message
from vinpaint.errors import InputError, JobError, VinpaintError
from vinpaint.utils.allocation import OUT_OF_MEMORY_MESSAGE, enable_buffer_reuse, is_allocation_failure

_GC_THRESHOLD = 200_000
"""Allocations between collections. The libraries create a million long-lived objects as they are imported."""
_JOB_ERROR_EXIT_CODE = 1
_INPUT_ERROR_EXIT_CODE = 2


def _skip_final_collection() -> None:
    """Shorten the exit, unless triton is loaded: its bindings report every uncollected object as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    signal_handler = StopSignalHandler()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting its threads takes time, and no matrix is large.
    try:
        enable_buffer_reuse()
        from vinpaint.cli.app import create_app  # Imported late, so that Ctrl-C while typer loads is handled too.

        create_app(sys.argv[1:])(prog_name="vinpaint")
    except SystemExit:
        raise
    except BaseException as error:
        # A library may wrap `StopRequested` in its own exception, so check the handler and not the type.
        if received_signal := signal_handler.received_signal:
            print_message("stopped", f"interrupted by {received_signal.name}")
            sys.exit(SIGNAL_EXIT_CODE_BASE + received_signal)
        if os.environ.get("VINPAINT_TRACEBACK"):
            raise
        _exit_with_error(error)


def _exit_with_error(error: BaseException) -> NoReturn:
    message = str(error)
    if not isinstance(error, VinpaintError):
        message = f"unexpected {type(error).__name__}: {error} (set VINPAINT_TRACEBACK=1 for the traceback)"
    # Any other JobError has its own advice, such as a smaller batch size.
    if message == OUT_OF_MEMORY_MESSAGE or (not isinstance(error, JobError) and is_allocation_failure(error)):
        _exit_out_of_memory()
    try:
        print_message("error", message)
    except Exception as print_error:
        if is_allocation_failure(print_error):
            _exit_out_of_memory()
        raise
    sys.exit(_INPUT_ERROR_EXIT_CODE if isinstance(error, InputError) else _JOB_ERROR_EXIT_CODE)


def _exit_out_of_memory() -> NoReturn:
    """Exit without importing rich or running exit handlers, which would fail too. The job has already cleaned up."""
    print(f"error: {OUT_OF_MEMORY_MESSAGE}", file=sys.stderr, flush=True)
    os._exit(_JOB_ERROR_EXIT_CODE)
