"""Fixtures that tests in several packages use."""

import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.helpers import plugins
from tests.helpers.clips import Scene, write_images, write_video
from tests.helpers.synthetic import create_pan

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("repeatable")

# PyTorch and Numba create millions of long-lived objects, which each full garbage collection would traverse.
gc.set_threshold(100_000)


@pytest.fixture
def scene() -> Scene:
    return Scene.create()


@pytest.fixture
def working_directory(tmp_path, tmp_path_factory, monkeypatch, scene) -> Path:
    """Change to a new directory that holds `scene` as clip/ and masks/, and set an empty temporary directory."""
    write_images(tmp_path / "clip", scene.frames)
    write_images(tmp_path / "masks", scene.masks)
    monkeypatch.chdir(tmp_path)
    temporary_directory = str(tmp_path_factory.mktemp("temporary"))
    monkeypatch.setenv("TMPDIR", temporary_directory)
    monkeypatch.setattr(tempfile, "tempdir", temporary_directory)
    return tmp_path


@pytest.fixture
def faulty_methods(tmp_path_factory, monkeypatch):
    """Register the methods `crashing`, `crashing-once` and `stalling`."""
    plugins.install_plugins(tmp_path_factory.mktemp("plugins"), monkeypatch)


@pytest.fixture
def long_clip(working_directory, monkeypatch):
    """Write long.mp4, one panning shot of 56 frames, and return the job options for it.

    The limits are lowered so that the clip is checkpointed, and has windows of 12 frames and segments of about 20.
    """
    for name, value in {
        "vinpaint.pipeline.windows._MAX_WINDOW_FRAMES": 12,
        "vinpaint.pipeline.windows._MAX_CHAIN_FRAMES": 16,
        "vinpaint.execution.checkpoints.MIN_CHECKPOINT_FRAMES": 30,
        "vinpaint.execution.segments._MIN_FILL_FRAMES": 10,
        "vinpaint.execution.segments._MIN_DETECTION_FRAMES": 12,
    }.items():
        monkeypatch.setattr(name, value)
    frames = (255 * create_pan(56, speed=3, height=48, width=80)).astype("uint8")
    write_video(working_directory / "long.mp4", frames, preset="ultrafast")
    return {"boxes": ["35,17,11,13"], "method": "sltpvi"}


@pytest.fixture(autouse=True)
def reset_real_time_scheduling():
    """As root, SVT-AV1 leaves a test that encodes its own input with real-time priority, which starves a browser."""
    yield
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
