"""The sliding window of scenes from which batches are drawn, and the processes that generate its scenes."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

import cv2
import torch

from vinpaint.errors import JobError
from vinpaint.training.dataset import ExampleCache
from vinpaint.utils.threads import CORE_COUNT

_EVICTION_LAG_SCENES = 2
"""A scene is deleted when the pool starts this many scenes after it, since another process may be a step behind."""
_RESERVED_CORE_COUNT = 2
"""The cores that are left to a process that trains on a GPU."""
_QUEUED_SCENES_PER_WORKER = 3
_MIN_SCENE_COUNT = 16
"""With workers, training starts when this many scenes exist."""

_worker_caches: dict[str, ExampleCache] = {}


class ScenePool:
    """`size` consecutive scenes of `examples`, starting at `first_index`.

    Without `workers`, a scene is generated when it is first used. With them, the pool never waits for a scene after the
    first `_MIN_SCENE_COUNT`: it grows, and then advances, only as far as they have come.
    """

    def __init__(self, examples: ExampleCache, size: int, first_index: int, workers: SceneWorkers | None) -> None:
        self._examples = examples
        self._size = size
        self._workers = workers
        self._indices = range(first_index, first_index)
        self._pending: deque[Future[None]] = deque()

    def advance_to(self, first_index: int) -> range:
        """Move the pool forward to start at `first_index` or earlier, and return the indices of its scenes."""
        stop = first_index + self._size
        if self._workers:
            stop = self._collect_scenes(self._workers, stop)
        start = max(self._indices.start, stop - self._size)
        for index in range(self._indices.start, start):
            self._examples.evict_scene(index + 1 - _EVICTION_LAG_SCENES)
        self._indices = range(start, stop)
        return self._indices

    def _collect_scenes(self, workers: SceneWorkers, max_stop: int) -> int:
        """Keep `workers` busy, and return the index of the first scene that is not ready, or `max_stop`."""
        stop = self._indices.stop
        while True:
            while len(self._pending) < _QUEUED_SCENES_PER_WORKER * workers.count:
                self._pending.append(workers.submit_scene(self._examples, stop + len(self._pending)))
            has_enough_scenes = stop - self._indices.start >= _MIN_SCENE_COUNT
            if stop >= max_stop or (has_enough_scenes and not self._pending[0].done()):
                return stop
            self._pending.popleft().result()
            stop += 1


class SceneWorkers:
    """`count` processes that generate scenes."""

    def __init__(self, executor: Executor, count: int) -> None:
        self._executor = executor
        self.count = count

    def submit_scene(self, examples: ExampleCache, scene_index: int) -> Future[None]:
        return self._executor.submit(_generate_scene, examples.directory.name, scene_index)


def count_scene_workers(device: torch.device, process_count: int) -> int:
    """Return the worker count of each of `process_count` training processes. Only a CUDA GPU leaves cores idle."""
    return max(CORE_COUNT // process_count - _RESERVED_CORE_COUNT, 1) if device.type == "cuda" else 0


@contextmanager
def start_scene_workers(caches: list[ExampleCache], count: int) -> Iterator[SceneWorkers | None]:
    """Yield `count` workers for `caches`, or None if `count` is 0."""
    if not count:
        yield None
        return
    # Forked workers import nothing again, and need no guard in the caller's main module.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    executor = ProcessPoolExecutor(count, context, _initialize_worker, (caches,))
    try:
        yield SceneWorkers(executor, count)
    except BrokenProcessPool as error:
        raise JobError("a process that generates scenes was killed, probably for lack of memory") from error
    finally:
        executor.shutdown(cancel_futures=True)


def _initialize_worker(caches: list[ExampleCache]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process shuts the workers down.
    gc.freeze()  # A forked process cannot free the CUDA tensors that it inherited.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    _worker_caches.update({cache.directory.name: cache for cache in caches})


def _exit_with_parent() -> None:
    """End this worker if its parent is killed, since a forked worker would hold the output's lock forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _generate_scene(cache_name: str, scene_index: int) -> None:
    _worker_caches[cache_name].generate_scene(scene_index)
