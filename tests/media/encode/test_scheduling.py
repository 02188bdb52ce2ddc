"""Encoders leave the scheduling policy of their caller unchanged."""

import os
import sys

import pytest

from tests.helpers.clips import Scene, write_video
from tests.media.helpers import transcode_clip


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="SVT-AV1 changes the policy only as root")
def test_av1_output_keeps_scheduling_policy(tmp_path):
    write_video(tmp_path / "a.mp4", Scene.create(2).truth)
    transcode_clip(tmp_path / "a.mp4", tmp_path / "b.mp4", range(2), codec="av1")
    assert os.sched_getscheduler(0) != os.SCHED_FIFO
