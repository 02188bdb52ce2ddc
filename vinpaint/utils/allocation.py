"""Memory allocation: reusing freed buffers, and detecting a failure, which each library reports differently."""

import errno
import re
lazy import ctypes
lazy import platform

OUT_OF_MEMORY_MESSAGE = "the job ran out of memory: give --max-memory, with a size that is free"

_ALLOCATION_FAILURE = re.compile(
    r"\(-4:Insufficient memory\)|std::bad_alloc"  # OpenCV, and other C++ code
    r"|DefaultCPUAllocator"  # torch
    r"|can't start new thread|can't allocate lock"  # CPython
    r"|temporarily unavailable: 'avcodec_open2"  # FFmpeg, when it cannot start a codec's threads
    r"|failed to map segment from shared object|cannot map zero-fill pages"  # glibc's dynamic loader
)
_MAX_REUSED_BLOCK_BYTES = 16 * 2**20
_M_ARENA_MAX = -8


def enable_buffer_reuse() -> None:
    """Make glibc reuse freed image buffers, instead of unmapping them and taking a page fault for each page again.

    Freeing a mapped block raises its thresholds to that block's size; see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(_MAX_REUSED_BLOCK_BYTES)


def share_heap_between_threads() -> None:
    """Make glibc serve new threads from one heap, as a thread's own heap retains freed memory that no other can use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def is_allocation_failure(error: BaseException) -> bool:
    """Return whether `error`, or an exception that it was raised while handling, reports that host memory ran out.

    The chain matters because a reader reports any decoder error as a damaged file.
    """
    current: BaseException | None = error
    while current is not None:
        if isinstance(current, MemoryError) or (isinstance(current, OSError) and current.errno == errno.ENOMEM):
            return True
        if _ALLOCATION_FAILURE.search(str(current)):
            return True
        current = current.__context__
    return False
