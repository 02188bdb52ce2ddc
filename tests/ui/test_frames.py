"""The frames and proxies that the page receives."""

from contextlib import closing

import cv2
import numpy as np
import pytest

from tests.helpers.clips import write_video
from tests.helpers.projects import wait_until
from vinpaint.media import open_clip
from vinpaint.media.decode.video_clip import VideoClip
from vinpaint.ui.frames import FrameCache, FrameSource, ProxyStore

FRAME_COUNT = 80
KEY_FRAME_INTERVAL = 20
LEVELS_PER_FRAME = 3


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Each frame is a flat gray that encodes its index."""
    frames = np.arange(FRAME_COUNT, dtype=np.uint8)[:, None, None] * np.full((32, 48), LEVELS_PER_FRAME, np.uint8)
    options = {"crf": "1", "x264-params": f"keyint={KEY_FRAME_INTERVAL}:scenecut=0"}
    return open_clip(write_video(tmp_path_factory.mktemp("frames") / "clip.mp4", frames, **options))


def decode_index(image):
    return round(cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_GRAYSCALE).mean() / LEVELS_PER_FRAME)


def test_any_order_gives_the_requested_frame_within_the_cache_limit(clip, monkeypatch):
    max_bytes = 5000
    monkeypatch.setattr("vinpaint.ui.frames._MAX_CACHE_BYTES", max_bytes)
    indices = [79, 78, 0, 1, *np.random.default_rng(0).integers(FRAME_COUNT, size=40).tolist()]
    with closing(FrameCache(clip)) as cache:
        assert [decode_index(cache.read_image(index)) for index in indices] == indices
        assert 0 < sum(map(len, cache._images.values())) <= max_bytes


def test_stepping_seldom_seeks(clip, monkeypatch):
    seek_indices = []
    iter_frames = VideoClip.iter_frames
    monkeypatch.setattr(clip, "iter_frames", lambda start: seek_indices.append(start) or iter_frames(clip, start))
    with closing(FrameCache(clip)) as cache:
        for index in [*range(50, 70), *range(69, 20, -1)]:
            cache.read_image(index)
    assert seek_indices == [50, 30, 10]


def test_key_frames_are_stored_while_the_other_proxies_wait(clip, tmp_path):
    is_paused = True
    with closing(ProxyStore(clip, tmp_path / "proxies", lambda: is_paused)) as store:
        wait_until(lambda: (store.read_nearest_image(79) or [None])[0] == 60)
        index, image = store.read_nearest_image(47)
        assert index == decode_index(image) == 40
        is_paused = False
        wait_until(lambda: store.is_complete)
        assert decode_index(store.read_nearest_image(47)[1]) == 47
    assert not list(tmp_path.iterdir())


def test_trimmed_result_is_addressed_by_the_indices_of_its_source(clip, tmp_path):
    with closing(FrameSource(clip, tmp_path / "proxies", lambda: False, first_index=100)) as source:
        index, image = source.read_image(130, allows_proxy=False)
    assert (index, decode_index(image)) == (130, 30)
