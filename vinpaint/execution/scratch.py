"""Scratch directories that exist while a job runs, and the translation of system errors into job errors.

The next job to use the same parent directory completes the commits of killed jobs, and then deletes their directories.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from vinpaint.errors import InputError, JobError
from vinpaint.execution.commits import complete_commit, is_pending
from vinpaint.utils.allocation import OUT_OF_MEMORY_MESSAGE, is_allocation_failure
from vinpaint.utils.files import (
    LOCK_PATTERN,
    OWNER_ONLY_MODE,
    create_lock_file,
    create_random_key,
    lock_directory,
    translate_disk_full,
)

_LOCK_TIMEOUT_SECONDS = 1.0
"""Long enough to outlast a job that acquires the lock only to test whether the directory is abandoned."""
_DEFAULT_MODE = 0o777


def clean_abandoned_directories(parent: Path) -> None:
    """Complete the commits of killed jobs in `parent`, and delete their temporary directories."""
    for lock in parent.glob(LOCK_PATTERN):
        with suppress(OSError), lock_directory(lock, 0, is_pending) as directory:  # In use, or another user's.
            complete_commit(directory)


@contextmanager
def create_scratch_directory(parent: Path, key: str, mode: int = _DEFAULT_MODE) -> Iterator[Path]:
    """Yield an empty hidden directory in `parent`, deleted on exit. `key` has the format of `compute_key`.

    Raises:
        filelock.Timeout: If a running job holds the directory with the same `key`.
    """
    clean_abandoned_directories(parent)
    with lock_directory(create_lock_file(parent, key), _LOCK_TIMEOUT_SECONDS, is_pending) as directory:
        complete_commit(directory)
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(mode)
        yield directory


@contextmanager
def create_work_directory(parent: Path) -> Iterator[Path]:
    """Yield a scratch directory that only this user can access. `parent` is created if it is missing."""
    description = f"work files in {parent} (see --work-dir)"
    with ExitStack() as stack, translate_disk_full(description):
        with translate_unwritable(description):
            parent.mkdir(parents=True, exist_ok=True)
            directory = stack.enter_context(create_scratch_directory(parent, create_random_key(), OWNER_ONLY_MODE))
        yield directory


@contextmanager
def translate_system_errors() -> Iterator[None]:
    """Raise JobError in place of an allocation failure or an OSError."""
    try:
        yield
    except JobError:
        raise
    except Exception as error:
        if is_allocation_failure(error):
            raise JobError(OUT_OF_MEMORY_MESSAGE) from error
        if not isinstance(error, OSError):
            raise
        location = f" ({error.filename})" if error.filename else ""
        raise JobError(f"a file could not be written or read: {error.strerror or error}{location}") from error


@contextmanager
def translate_unwritable(description: str) -> Iterator[None]:
    """Raise InputError that names `description` in place of an OSError, except that a full disk raises JobError."""
    try:
        with translate_disk_full(description):
            yield
    except OSError as error:
        raise InputError(f"cannot write {description}: {error.strerror}") from error
