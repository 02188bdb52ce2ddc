"""Atomic writes, and the locked temporary directories that they use.

Each temporary directory has a lock file beside it. The system releases a lock when its process dies, so a directory
whose lock is free was left by a killed process.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vinpaint.errors import JobError

STATE_DIRECTORY = ".vinpaint"
"""The name of the directory, beside the outputs, that holds their records and receipts."""
OWNER_ONLY_MODE = 0o700
_KEY_DIGITS = 16
_PREFIX = ".vinpaint-"
LOCK_PATTERN = f"{_PREFIX}{'[0-9a-f]' * _KEY_DIGITS}.lock"


def compute_key(path: Path) -> str:
    """Return a hash of `path` as `_KEY_DIGITS` hexadecimal digits, for the name of a temporary directory."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:_KEY_DIGITS]


def create_random_key() -> str:
    """Return a random key in the format of `compute_key`."""
    return os.urandom(_KEY_DIGITS // 2).hex()


def create_lock_file(parent: Path, key: str) -> Path:
    """Create and return the lock file for `key`. An unwritable `parent` raises OSError; FileLock would time out."""
    lock = parent / f"{_PREFIX}{key}.lock"
    lock.open("ab").close()
    return lock


@contextmanager
def lock_directory(
    lock: Path, timeout_seconds: float, should_keep: Callable[[Path], bool] = lambda _: False
) -> Iterator[Path]:
    """Hold `lock` and yield the path of its directory. Then delete both, unless `should_keep(directory)`."""
    directory = lock.with_suffix("")
    with FileLock(lock, timeout=timeout_seconds):
        try:
            yield directory
        finally:
            if not should_keep(directory):
                shutil.rmtree(directory, ignore_errors=True)
                # Unlinked while held, so that a waiting process cannot lock a file that is about to be deleted.
                # Windows does not allow this, and there FileLock deletes the file itself.
                with suppress(OSError):
                    lock.unlink()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block ends without an exception.

    A killed process's temporary file is deleted by the next write of `path`, or by the next job in that directory.
    """
    with ExitStack() as stack:
        try:
            lock = create_lock_file(path.parent, compute_key(Path(path.name, "partial")))
            directory = stack.enter_context(lock_directory(lock, timeout_seconds=0))
        except Timeout:  # A running process is writing the same path.
            lock = create_lock_file(path.parent, create_random_key())
            directory = stack.enter_context(lock_directory(lock, timeout_seconds=0))
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        yield directory / path.name
        (directory / path.name).replace(path)


@contextmanager
def translate_disk_full(description: str) -> Iterator[None]:
    """Raise JobError that names `description` if the disk is full. The OSError of a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise JobError(f"cannot write {description}: {error.strerror}") from error


def flush_file(path: Path) -> None:
    """Wait until the contents of `path` would survive a power failure."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
