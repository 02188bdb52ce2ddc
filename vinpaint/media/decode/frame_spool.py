"""Keep decoded frames in a scratch file, so that a later pass over a video reads them instead of decoding again."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from vinpaint.media.filters import FilterChain
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.pixel_formats import get_plane_views
from vinpaint.utils.disk_cache import DiskCache

_MAX_FRAME_COUNT = 2000
"""Limits the memory of the stubs, which take about 10 kB each."""
_STUB_SIDE_PX = 4
"""A multiple of every chroma block."""


class FrameSpool:
    """Stores frames of `frame_format` in the file `path`, if they all fit in `max_bytes`. Instances are thread-safe.

    A spool that overflows discards its frames. Otherwise a reader would pass from the spool to a decoder, and each of
    those retains the buffers of a whole window.

    PyAV cannot copy a frame's side data and flags. They stay in memory, on a stub that is cropped from the frame, and
    padding the stub gives a new frame that has them.
    """

    def __init__(self, frame_format: FrameFormat, path: Path, max_bytes: int) -> None:
        self._pad_filter = "pad", f"{frame_format.width}:{frame_format.height}"
        self._crop = FilterChain([("crop", f"{_STUB_SIDE_PX}:{_STUB_SIDE_PX}:0:0")])
        self._planes = DiskCache[list[np.ndarray]](path, max_bytes)
        self._stubs: dict[int, av.VideoFrame] = {}
        self._lock = threading.Lock()
        block_height, block_width = frame_format.sample_format.chroma_block
        # The pad filter rounds sizes down to whole chroma blocks.
        self._accepts_frames = (
            min(frame_format.width, frame_format.height) >= _STUB_SIDE_PX
            and frame_format.width % block_width == frame_format.height % block_height == 0
        )

    def __contains__(self, index: int) -> bool:
        return index in self._stubs

    def store_frame(self, index: int, frame: av.VideoFrame) -> None:
        """Store a copy of `frame`, unless `index` is stored or the spool or its disk is full."""
        with self._lock:
            if not self._accepts_frames or index in self._stubs:
                return
            with suppress(OSError):
                self._planes.write_value(index, get_plane_views(frame))
            self._accepts_frames = index in self._planes and len(self._stubs) < _MAX_FRAME_COUNT
            if self._accepts_frames:
                stub = self._crop(frame)
                stub.make_writable()  # Releases the buffer of `frame`.
                self._stubs[index] = stub
            else:
                self._stubs.clear()

    def iter_frames(self, frame_range: range) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield the index and a new copy of each frame of `frame_range`, up to the first that is not stored."""
        pad = FilterChain([self._pad_filter])
        for index in frame_range:
            with self._lock:
                if index not in self._stubs:
                    return
                frame = pad(self._stubs[index])
            for target, source in zip(get_plane_views(frame), self._planes.read_value(index), strict=True):
                row_length = min(target.shape[1], source.shape[1])  # The row padding may differ.
                target[:, :row_length] = source[:, :row_length]
            yield index, frame
