"""Thread counts and threaded iteration. Codecs, OpenCV and compiled kernels all release the interpreter lock."""

import mmap
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

from vinpaint.utils.cores import find_thread_limit

THREAD_LIMIT = find_thread_limit()
"""The number of cores that this process may use, or 0 if it has the whole machine and each library decides."""
CORE_COUNT = THREAD_LIMIT or os.process_cpu_count() or 1
_MAX_DEFAULT_THREAD_COUNT = 8
DEFAULT_THREAD_COUNT = min(CORE_COUNT, _MAX_DEFAULT_THREAD_COUNT)
_BUFFERED_ITEMS_PER_THREAD = 2
_THREAD_HEADROOM_BYTES = 16 * 2**20


def create_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return a new pool, or raise OSError (ENOMEM) if the address space is nearly exhausted.

    `Thread.start` blocks forever if the new thread gets a stack but cannot allocate its first Python frame.
    """
    mmap.mmap(-1, _THREAD_HEADROOM_BYTES).close()
    return ThreadPoolExecutor(thread_count)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int = DEFAULT_THREAD_COUNT
) -> Generator[R]:
    """Yield `function(item)` for each of `items`, in order, computed on `thread_count` threads.

    Closing the generator cancels the queued calls, and waits only for the running calls.
    """
    pool = create_thread_pool(thread_count)
    try:
        yield from pool.map(function, items, buffersize=_BUFFERED_ITEMS_PER_THREAD * thread_count)
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch[T](items: Iterable[T], buffer_size: int, cancel: Callable[[], None] = lambda: None) -> Generator[T]:
    """Yield `items`, which another thread produces up to `buffer_size` items in advance.

    Closing the generator calls `cancel`, which may interrupt the item in progress, waits for that item, and closes
    `items`.
    """
    iterator = iter(items)
    sentinel = object()
    pool = create_thread_pool(1)
    try:
        pending = deque(pool.submit(next, iterator, sentinel) for _ in range(buffer_size))
        while (item := pending.popleft().result()) is not sentinel:
            pending.append(pool.submit(next, iterator, sentinel))
            yield item  # type: ignore[misc]
    finally:
        cancel()
        pool.shutdown(cancel_futures=True)
        if isinstance(iterator, Generator):
            iterator.close()
