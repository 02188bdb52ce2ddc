"""Resolve `--start` and `--end`, given as frame indices, times or timecodes, to a range of frames."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from vinpaint.errors import InputError
from vinpaint.utils.timecode import Timecode, TimecodeFormat

Position = int | float | str  # Not a `type` alias, as `OptionSpec.types` must see the members.
"""A frame index (`120`), seconds (`4.8`, `"5s"`, `"1:05.2"`) or a timecode (`"01:00:04:20"`)."""

_FRAME_INDEX = re.compile(r"(\d+)\s*f?")
_SECONDS = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|s|sec)?")
_CLOCK_TIME = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_TIMECODE = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)[:;](\d{1,3})")
_TIME_TOLERANCE_SECONDS = 0.00075
"""Containers and players round times to the millisecond."""


@dataclass(frozen=True)
class FrameRangeResolver:
    """Converts positions to frame indices of one clip. `times_seconds` holds the presentation time of each frame."""

    times_seconds: Sequence[float]
    frame_rate: Fraction
    start_timecode: str | None = None

    def resolve_range(self, start: Position | None, end: Position | None) -> range:
        """Return the frames from `start` to `end`, limited to the clip.

        An `end` that is a frame index or a timecode is inclusive, and one that is a time is exclusive.
        """
        frame_count = len(self.times_seconds)
        first = 0 if start is None else self._resolve_position("--start", start)[0]
        stop = frame_count if end is None else self._resolve_position("--end", end)[1]
        if first >= frame_count:
            raise InputError(
                f"--start {start} is past the end: the clip has {frame_count} frames, {self._duration_seconds:.3f} s"
            )
        if stop <= first:
            raise InputError(f"--end {end} leaves no frame: the fill starts at frame {first}")
        return range(first, min(stop, frame_count))

    @property
    def _duration_seconds(self) -> float:
        return self.times_seconds[-1] - self.times_seconds[0] + float(1 / self.frame_rate)

    def _resolve_position(self, option: str, position: Position) -> tuple[int, int]:
        """Return the `start` of a range that starts at `position`, and the `stop` of a range that ends there."""
        text = str(position).strip().lower()
        if match := _FRAME_INDEX.fullmatch(text):
            frame_index = int(match[1])
        elif _TIMECODE.fullmatch(text):
            frame_index = self._resolve_timecode(option, text)
        else:
            return self._resolve_time(_parse_seconds(option, text))
        return frame_index, frame_index + 1

    def _resolve_time(self, seconds: float) -> tuple[int, int]:
        times = self.times_seconds
        if seconds + _TIME_TOLERANCE_SECONDS >= self._duration_seconds:
            return len(times), len(times)
        timestamp = times[0] + seconds
        start = bisect_right(times, timestamp + _TIME_TOLERANCE_SECONDS) - 1
        stop = bisect_left(times, timestamp - _TIME_TOLERANCE_SECONDS)
        return start, stop

    def _resolve_timecode(self, option: str, timecode: str) -> int:
        """Return the frame index of `timecode`. `start_timecode`, if any, sets the origin and the drop-frame mode."""
        origin = self.start_timecode or "00:00:00:00"
        is_drop_frame = ";" in (self.start_timecode or timecode)
        frame_index = self._count_frames(option, timecode, is_drop_frame)
        frame_index -= self._count_frames("the clip's timecode", origin, is_drop_frame)
        if frame_index < 0:  # The recording may have run past midnight.
            frame_index += self._count_frames(option, "24:00:00:00", is_drop_frame)
            if frame_index >= len(self.times_seconds):
                raise InputError(f"{option} {timecode} is before the clip, whose timecode starts at {origin}")
        return frame_index

    def _count_frames(self, option: str, timecode: str, is_drop_frame: bool) -> int:
        """Return the number of frames from 00:00:00:00 to `timecode`, or raise `InputError` if it is invalid."""
        match = _TIMECODE.fullmatch(timecode)
        timecode_format = TimecodeFormat.from_rate(self.frame_rate, is_drop_frame)
        nominal_fps = timecode_format.nominal_fps
        if not match or int(match[4]) >= nominal_fps:
            raise InputError(f"{option} {timecode} is not a timecode at {nominal_fps} frames a second")
        if is_drop_frame and nominal_fps % 30:
            raise InputError(
                f"{option} {timecode}: ';' means drop-frame, which does not exist at {nominal_fps} frames a second"
            )
        parsed = Timecode(*map(int, match.groups()))
        if timecode_format.is_dropped(parsed):
            raise InputError(f"{option} {timecode} is one of the numbers that drop-frame timecode skips")
        return timecode_format.count_frames(parsed)


def _parse_seconds(option: str, text: str) -> float:
    if match := _SECONDS.fullmatch(text):
        return float(match[1]) / (1000 if match[2] == "ms" else 1)
    if match := _CLOCK_TIME.fullmatch(text):
        return int(match[1] or 0) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))
    raise InputError(f"{option} {text}: expected a frame (120), a time (4.8s or 1:05.2) or a timecode (01:00:04:20)")
