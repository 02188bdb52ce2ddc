"""Read single frames of a clip at increasing indices, with one decoder."""

from collections.abc import Callable, Generator
from typing import Any

from vinpaint.media.clip import Clip
from vinpaint.media.frame import Frame

_MIN_REOPEN_FRAMES = 16
"""The decoder is reopened only if that saves decoding more frames than this."""
_PACKETS_PER_DECODED_FRAME = 30
"""A new decoder reads a video from its start, and this many packets cost as much as decoding one frame."""


class FrameCursor:
    """Returns new copies of frames of `clip`. It must be closed.

    `iter_frames` replaces `clip.iter_frames`, which it must call with about the same start index.
    """

    def __init__(self, clip: Clip, iter_frames: Callable[[int], Generator[Frame]] | None = None) -> None:
        self._clip = clip
        self._iter_frames = iter_frames or clip.iter_frames
        self._frames: Generator[Frame] | None = None
        self._next_index = 0

    def read_frame(self, index: int) -> Frame:
        saved_frame_count = self._clip.find_decoding_start(index) - self._next_index
        reopen_cost = _MIN_REOPEN_FRAMES + (index // _PACKETS_PER_DECODED_FRAME if self._clip.codec else 0)
        if self._frames is None or index < self._next_index or saved_frame_count > reopen_cost:
            self.close()
            self._frames = self._iter_frames(index)
        self._next_index = index + 1
        return next(frame for frame in self._frames if frame.index == index)

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()
            self._frames = None


class DeferredFrame(Frame):
    """The frame at `index` of `clip`, which is decoded when anything but its `index` is first used."""

    def __init__(self, clip: Clip, index: int) -> None:
        self.index = index
        self._clip = clip

    def __getattr__(self, name: str) -> Any:
        if (clip := vars(self).pop("_clip", None)) is not None:
            vars(self).update(vars(clip.read_frame(self.index)))
        return object.__getattribute__(self, name)
