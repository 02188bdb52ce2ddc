"""Run one job on a thread, with its progress, its latest message and cancellation."""

import logging
from collections.abc import Callable
from threading import Event, Thread
from typing import Literal, TypedDict

from vinpaint.config.options import ProgressCallback
from vinpaint.errors import VinpaintError
from vinpaint.utils.files import create_random_key

_logger = logging.getLogger("vinpaint")


class JobStatus(TypedDict):
    id: str
    kind: str
    state: Literal["running", "cancelling", "cancelled", "failed", "done"]
    stage: str
    done: int
    total: int
    message: str
    """The latest log message, or the error of a failed job."""


class _JobCancelled(BaseException):
    """Raised by the progress callback, so that the job unwinds and deletes its temporary files."""


class BackgroundJob(logging.Handler):
    """Starts `run(progress_callback)` at once."""

    def __init__(self, kind: str, run: Callable[[ProgressCallback], None]) -> None:
        super().__init__()
        self._status = JobStatus(
            id=create_random_key(), kind=kind, state="running", stage="", done=0, total=0, message=""
        )
        self._cancel_event = Event()
        self._thread = Thread(target=self._run_to_completion, args=(run,))
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._status["state"] == "running"

    def get_status(self) -> JobStatus:
        status = self._status.copy()
        if status["state"] == "running" and self._cancel_event.is_set():
            status["state"] = "cancelling"
        return status

    def request_cancellation(self) -> None:
        """Stop the job at its next progress report."""
        self._cancel_event.set()

    def wait_until_finished(self) -> None:
        self._thread.join()

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "kind", None) != "found":  # Detections are listed from the report.
            self._status["message"] = record.getMessage()

    def _report_progress(self, stage: str, done_count: int, total_count: int) -> None:
        if self._cancel_event.is_set():
            raise _JobCancelled
        self._status.update({"stage": stage, "done": int(done_count), "total": int(total_count)})

    def _run_to_completion(self, run: Callable[[ProgressCallback], None]) -> None:
        _logger.addHandler(self)
        try:
            run(self._report_progress)
            self._status.update({"state": "done"})
        except _JobCancelled:
            self._status.update({"state": "cancelled"})
        except VinpaintError as error:
            self._status.update({"state": "failed", "message": str(error)})
        except Exception as error:
            self._status.update({"state": "failed", "message": f"unexpected {type(error).__name__}: {error}"})
            raise  # The thread prints the traceback on the terminal.
        finally:
            _logger.removeHandler(self)
