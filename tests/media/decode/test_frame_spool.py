"""Test that spooled frames equal decoded ones, and are not decoded again."""

import errno
import pickle

import av
import numpy as np
import pytest

from tests.helpers.clips import Scene, write_video
from vinpaint.media import open_clip
from vinpaint.media.decode import video_clip
from vinpaint.media.filters import passes_filter
from vinpaint.media.pixel_formats import get_component_views
from vinpaint.utils.disk_cache import DiskCache

FRAME_COUNT = 12


@pytest.fixture
def clip(tmp_path):
    write_video(tmp_path / "in.mp4", Scene.create(FRAME_COUNT).truth, preset="ultrafast")
    return open_clip(tmp_path / "in.mp4")


@pytest.fixture
def decoder_starts(monkeypatch):
    starts = []
    iter_indexed_frames = video_clip.VideoClip._iter_indexed_frames

    def record_start(self, container, start):
        starts.append(start)
        return iter_indexed_frames(self, container, start)

    monkeypatch.setattr(video_clip.VideoClip, "_iter_indexed_frames", record_start)
    return starts


def describe_frames(frames):
    return [
        (
            frame.index,
            [component.tobytes() for component in get_component_views(frame.av_frame)],
            frame.av_frame.interlaced_frame,
            passes_filter(frame.av_frame, "sidedata", "mode=select:type=SEI_UNREGISTERED"),
        )
        for frame in frames
    ]


def test_spooled_frames_keep_their_side_data_and_are_new_copies(clip, tmp_path, decoder_starts):
    expected = describe_frames(clip.iter_frames())
    assert expected[0][-1]  # x264 writes its settings into the first frame.
    with clip.spool_frames(tmp_path / "frames"):
        for _ in range(2):
            for frame in clip.iter_frames():
                frame.get_components(clip.orientation.crop.get_rect(clip.width, clip.height))[0][...] = 0
        assert describe_frames(clip.iter_frames()) == expected
        assert describe_frames(pickle.loads(pickle.dumps(clip)).iter_frames(5)) == expected[5:]
    assert decoder_starts == [0, 0, 5]


def test_overtaken_reader_stops_decoding(clip, tmp_path, monkeypatch):
    expected = describe_frames(clip.iter_frames())
    with clip.spool_frames(tmp_path / "frames"):
        frames = clip.iter_frames()
        first_frame = next(frames)
        list(clip.iter_frames())
        monkeypatch.delattr(video_clip.VideoClip, "_conform_frame")  # Each decoded frame passes through it.
        assert describe_frames([first_frame, *frames]) == expected


@pytest.mark.parametrize("is_disk_full", [False, True])
def test_overflowing_spool_supplies_no_frames(clip, tmp_path, decoder_starts, monkeypatch, is_disk_full):
    expected = describe_frames(clip.iter_frames())
    write_value = DiskCache.write_value

    def write_four_values(self, key, value):
        if key < 4:
            write_value(self, key, value)
        elif is_disk_full:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(DiskCache, "write_value", write_four_values)
    with clip.spool_frames(tmp_path / "frames"):
        assert [describe_frames(clip.iter_frames()) for _ in range(2)] == [expected] * 2
    assert decoder_starts == [0, 0, 0]


@pytest.mark.parametrize(
    ("codec", "pixel_format", "width", "height"),
    [("libx264", "yuv422p10le", 38, 21), ("libvpx-vp9", "yuv420p", 37, 21), ("qtrle", "argb", 37, 21)],
)
def test_spool_preserves_other_formats_and_odd_sizes(tmp_path, codec, pixel_format, width, height):
    path = tmp_path / ("in.mov" if codec == "qtrle" else "in.mkv")
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, width=width, height=height, pix_fmt=pixel_format)
        for samples in np.random.default_rng(0).integers(256, size=(3, height, width, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(samples)))
        container.mux(stream.encode())
    clip = open_clip(path)
    with clip.spool_frames(tmp_path / "frames"):
        assert describe_frames(clip.iter_frames()) == describe_frames(clip.iter_frames())
