"""The task protocol, and the code that runs a task inside a local or Dask worker."""

from collections.abc import Callable
from contextlib import chdir, nullcontext
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from vinpaint import methods
from vinpaint.errors import JobError, VinpaintError
from vinpaint.execution.fingerprints import compute_model_fingerprints
from vinpaint.execution.scratch import translate_system_errors

type StopCheck = Callable[..., None]
"""Raises JobError once the job has stopped. It ignores its arguments, so it can serve as a progress callback."""
type Task = Callable[[StopCheck], Any]
"""A picklable callable that calls its argument often. It runs again if its worker dies, so it must be idempotent."""

_MAX_CACHED_METHODS = 4
_TASK_LOCK = Lock()
"""Serializes the tasks of a multithreaded Dask worker, because each changes the process's working directory."""


class TaskResult(NamedTuple):
    """The return value of a task, or the error that it raised."""

    value: Any = None
    error: VinpaintError | None = None


def run_task(task: Task, working_directory: Path, liveness_file: Path) -> TaskResult:
    """Run `task` in `working_directory`, and return any exception as a VinpaintError in the result.

    The task's stop check raises once `liveness_file` no longer exists.
    """

    def check_stop(*_: object) -> None:
        if not liveness_file.exists():
            raise JobError("the job was stopped")

    try:
        with (
            _TASK_LOCK,
            translate_system_errors(),
            chdir(working_directory) if working_directory.is_dir() else nullcontext(),
        ):
            return TaskResult(task(check_stop))
    except VinpaintError as error:
        return TaskResult(error=error)
    except Exception as error:
        return TaskResult(error=JobError(f"unexpected {type(error).__name__}: {error}"))


def get_cached_method(name: str, **options: Any) -> methods.Method:
    """Return `methods.create_method(name, **options)`, reusing an earlier instance if its model files are unchanged."""
    return _create_cached_method(compute_model_fingerprints(options), name, **options)


@lru_cache(_MAX_CACHED_METHODS)
def _create_cached_method(_model_fingerprints: tuple[str, ...], name: str, **options: Any) -> methods.Method:
    """Create a method. `_model_fingerprints` is only part of the cache key."""
    return methods.create_method(name, **options)
