"""Convert between SMPTE timecodes and frame counts from 00:00:00:00.

Drop-frame timecode skips 2 frame numbers per 30 fps at the start of each minute, except every tenth minute.
"""

import re
from fractions import Fraction
from typing import NamedTuple, Self

_FPS_PER_DROPPED_NUMBER = 15
_TIMECODE_TAG = re.compile(r"(\d+):(\d+):(\d+)([:;.])(\d+)")


class Timecode(NamedTuple):
    hours: int
    minutes: int
    seconds: int
    frames: int


class TimecodeFormat(NamedTuple):
    """The numbering of the frames of a clip."""

    nominal_fps: int
    dropped_per_minute: int

    @classmethod
    def from_rate(cls, frame_rate: Fraction, is_drop_frame: bool) -> Self:
        nominal_fps = max(round(frame_rate), 1)
        return cls(nominal_fps, nominal_fps // _FPS_PER_DROPPED_NUMBER if is_drop_frame else 0)

    def is_dropped(self, timecode: Timecode) -> bool:
        """Return whether no frame has the number `timecode`."""
        return timecode.minutes % 10 != 0 and timecode.seconds == 0 and timecode.frames < self.dropped_per_minute

    def count_frames(self, timecode: Timecode) -> int:
        """Return the number of frames before `timecode`."""
        total_minutes = 60 * timecode.hours + timecode.minutes
        dropped_count = self.dropped_per_minute * (total_minutes - total_minutes // 10)
        return (60 * total_minutes + timecode.seconds) * self.nominal_fps + timecode.frames - dropped_count

    def compute_timecode(self, frame_count: int) -> Timecode:
        """Invert `count_frames`. The result wraps at 24 hours."""
        fps, dropped = self
        ten_minute_count, remainder = divmod(frame_count, 600 * fps - 9 * dropped)
        dropping_minute_count = 9 * ten_minute_count + max(remainder - dropped, 0) // (60 * fps - dropped)
        seconds, frames = divmod(frame_count + dropped * dropping_minute_count, fps)
        return Timecode(seconds // 3600 % 24, seconds // 60 % 60, seconds % 60, frames)


def offset_timecode(tag: str, frame_offset: int, frame_rate: Fraction) -> str:
    """Return a container's timecode `tag` advanced by `frame_offset` frames. ";" or "." marks drop-frame counting."""
    match = _TIMECODE_TAG.fullmatch(tag)
    if not match or not frame_offset:
        return tag
    separator = match[4]
    timecode_format = TimecodeFormat.from_rate(frame_rate, is_drop_frame=separator != ":")
    frame_count = timecode_format.count_frames(Timecode(*map(int, match.group(1, 2, 3, 5))))
    hours, minutes, seconds, frames = timecode_format.compute_timecode(frame_count + frame_offset)
    return f"{hours:02}:{minutes:02}:{seconds:02}{separator}{frames:02}"
