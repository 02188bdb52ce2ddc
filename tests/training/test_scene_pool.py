"""The pool of scenes, with and without worker processes."""

import os
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
import torch

from tests.helpers.synthetic import create_pan
from vinpaint.errors import JobError
from vinpaint.nn.interface import map_tensors
from vinpaint.training.dataset import ExampleCache
from vinpaint.training.examples import ExampleSpec
from vinpaint.training.footage import FootageSampler, TrainingClip
from vinpaint.training.scene_pool import ScenePool, start_scene_workers

SPEC = ExampleSpec((6, 64, 96), 32, 32, local_frame_count=3, non_local_frame_count=1, is_guided=False)


class ManualWorkers:
    """Completes the scenes below `completed_count`."""

    count = 8

    def __init__(self, completed_count):
        self.completed_count = completed_count

    def submit_scene(self, _, scene_index):
        future = Future()
        future.set_result(None)
        future.done = lambda: scene_index < self.completed_count
        return future


def read_pan(indices, rect):
    return create_pan(5, 3, height=200, width=260)[indices][:, *rect.slices]


def kill_process(indices, rect):
    os._exit(1)


def create_cache(directory, read_crop):
    return ExampleCache(FootageSampler([TrainingClip("pan", 5, 260, 200, read_crop)]), SPEC, directory, 0)


def test_pool_without_workers_follows_the_schedule_and_evicts_behind_it():
    evicted_indices = []
    pool = ScenePool(SimpleNamespace(evict_scene=evicted_indices.append), 5, 10, None)
    assert [pool.advance_to(index) for index in (10, 10, 13)] == [range(10, 15), range(10, 15), range(13, 18)]
    assert evicted_indices == [9, 10, 11]


def test_pool_with_workers_holds_only_completed_scenes():
    workers = ManualWorkers(20)
    pool = ScenePool(SimpleNamespace(evict_scene=lambda _: None), 30, 0, workers)
    assert pool.advance_to(0) == pool.advance_to(100) == range(20)
    workers.completed_count = 50
    assert pool.advance_to(100) == range(20, 50)
    workers.completed_count = 1000
    assert pool.advance_to(101) == range(101, 131)


def test_worker_writes_the_same_examples_as_the_main_process(tmp_path):
    cache = create_cache(tmp_path / "worker", read_pan)
    with start_scene_workers([cache], 1) as workers:
        assert ScenePool(cache, 1, 0, workers).advance_to(0) == range(1)
    assert cache.estimate_missing_bytes(1) == 0
    caches = cache, create_cache(tmp_path / "main", read_pan)
    map_tensors(torch.testing.assert_close, *(cache.load_example(0, 0, "cpu") for cache in caches))


def test_killed_worker_is_a_job_error(tmp_path):
    cache = create_cache(tmp_path, kill_process)
    with pytest.raises(JobError, match="was killed"), start_scene_workers([cache], 1) as workers:
        ScenePool(cache, 1, 0, workers).advance_to(0)
