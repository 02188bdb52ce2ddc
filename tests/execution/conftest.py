import pickle
import shutil
from concurrent.futures import Future
from pathlib import Path

import pytest

from tests.helpers.clips import write_video
from vinpaint.execution.workers import local, tasks


@pytest.fixture
def in_process_workers(monkeypatch):
    """Run worker tasks in the test's process, which avoids a worker's start-up time and lets patches apply."""

    def submit(self, pickled_call):
        future = Future()
        future.set_result(pickle.loads(pickled_call)())
        return future

    monkeypatch.setattr(local.LocalWorkers, "submit", submit)
    tasks._create_cached_method.cache_clear()


@pytest.fixture
def input_clips(working_directory, scene):
    """Write the three-frame videos in/a.mp4 and in/day/b.mp4."""
    Path("in/day").mkdir(parents=True)
    write_video(Path("in/a.mp4"), scene.frames[:3], preset="ultrafast")
    shutil.copy("in/a.mp4", "in/day/b.mp4")
