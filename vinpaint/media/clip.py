"""The interface of all frame sources, and its implementation for in-memory arrays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.color import ColorTags
from vinpaint.media.frame import Frame
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.pixel_formats import array_to_av_frame
from vinpaint.media.size_limit import DEFAULT_SIZE_LIMIT
from vinpaint.media.timeline import Timeline
from vinpaint.utils.threads import prefetch


class Clip(ABC):
    """A sequence of frames with one size and format. It holds no open file, so it needs no closing.

    `width` and `height` are the stored size; `orientation` maps it to the displayed one. `concealed_indices` collects
    the indices of damaged frames as they are decoded.
    """

    def __init__(self, frame_format: FrameFormat, timeline: Timeline, input_files: Sequence[Path] = ()) -> None:
        self.frame_format = frame_format
        self.timeline = timeline
        self.input_files = list(input_files)
        self.width = frame_format.width
        self.height = frame_format.height
        self.channels = 4 if frame_format.sample_format.has_alpha else 3
        self.chroma_block = frame_format.sample_format.chroma_block
        self.sample_aspect = frame_format.sample_aspect
        self.orientation = frame_format.orientation
        self.interlaced = frame_format.interlaced
        self.frame_count = len(timeline)
        self.frame_rate = timeline.rate
        start_ticks = np.asarray(timeline.edges[:-1], np.float64)
        self.times_seconds = (
            (start_ticks - start_ticks[0]) * timeline.time_base.numerator / timeline.time_base.denominator
        )
        #: The video codec and its profile, or None for images and arrays.
        self.codec: str | None = None
        self.profile: str | None = None
        #: One file for each frame, if the source is images.
        self.image_files: list[Path] = []
        self.start_timecode: str | None = None
        #: The limit passed to `open_clip`. The limits for masks and plates derive from it.
        self.size_limit = DEFAULT_SIZE_LIMIT
        self.concealed_indices: set[int] = set()
        #: For each undecodable frame yielded so far, the index of the later frame that replaces it.
        self.replacement_indices: dict[int, int] = {}
        #: Losses and changes that result from decoding the source. Decoding frames or audio can add more.
        self.notices: list[str] = []

    def iter_frames(self, start: int = 0, stop: int | None = None, step: int = 1) -> Generator[Frame]:
        """Yield new copies of every `step`-th frame from `start` to `stop - 1`. Generators can run concurrently."""
        if frame_range := range(self.frame_count)[start:stop:step]:
            with closing(self._decode_frames(range(frame_range.start, frame_range[-1] + 1))) as frames:
                yield from islice(frames, 0, None, step)

    def prefetch_frames(self, frame_range: range, buffer_size: int) -> Generator[Frame]:
        """Yield the frames of the ascending `frame_range`, which another thread decodes up to `buffer_size` ahead."""
        return prefetch(self.iter_frames(frame_range.start, frame_range.stop, frame_range.step), buffer_size)

    def iter_key_frames(self, max_count: int) -> Generator[Frame]:
        """Yield up to `max_count` evenly spaced frames that decode without any other frame, for thumbnails."""
        for index in range(0, self.frame_count, math.ceil(self.frame_count / max_count)):
            yield self.read_frame(index)

    def read_frame(self, index: int) -> Frame:
        (frame,) = self.iter_frames(index, index + 1)
        return frame

    def spool_frames(self, path: Path) -> AbstractContextManager[None]:
        """Return a context in which frames that are slow to decode again are kept in the scratch file `path`."""
        return nullcontext()

    def find_decoding_start(self, index: int) -> int:
        """Return the first frame that `iter_frames(index)` has to decode."""
        return index

    def add_notice(self, notice: str) -> None:
        """Append `notice` to `notices` unless it is already there."""
        if notice not in self.notices:
            self.notices.append(notice)

    @abstractmethod
    def _decode_frames(self, frame_range: range) -> Generator[Frame]:
        """Yield the frames of `frame_range`, which is not empty and has step 1."""


class ArrayClip(Clip):
    """A read-only clip over a gray, RGB or RGBA array of shape (T, H, W) or (T, H, W, 1|3|4)."""

    def __init__(self, frames: np.ndarray, fps: Fraction | None = None) -> None:
        if frames.dtype not in (np.uint8, np.uint16, np.float32):
            raise InputError(f"frames must be uint8, uint16 or float32, not {frames.dtype}")
        if frames.ndim < 3 or frames.shape[3:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"frames must have shape (T, H, W) or (T, H, W, 1|3|4), not {frames.shape}")
        if not frames.size:
            raise InputError(f"the array of frames is empty: its shape is {frames.shape}")
        frame_count, height, width = frames.shape[:3]
        DEFAULT_SIZE_LIMIT.validate("each frame", width, height)
        self._array = frames
        super().__init__(
            FrameFormat(width, height, self._create_av_frame(0).format.name), Timeline.from_rate(frame_count, fps)
        )

    def _create_av_frame(self, index: int) -> av.VideoFrame:
        return array_to_av_frame(np.atleast_3d(self._array[index]))

    def _decode_frames(self, frame_range: range) -> Generator[Frame]:
        frame_type = _GrayFrame if self._array.ndim == 3 else Frame
        for index in frame_range:
            yield frame_type(self._create_av_frame(index), ColorTags(), index)


class _GrayFrame(Frame):
    """A frame of a (T, H, W) array, for which `to_array` has no channel axis."""

    def to_array(self) -> np.ndarray:
        return super().to_array()[..., 0]
