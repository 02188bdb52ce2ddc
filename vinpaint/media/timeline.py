"""Frame presentation times and frame rate estimation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from vinpaint.errors import InputError

DEFAULT_RATE = Fraction(24)
_COMMON_RATES = [Fraction(rate * 1000, base) for rate in (24, 25, 30, 48, 50, 60, 120) for base in (1000, 1001)]
_MIN_RATE = Fraction(1, 1000)
_MAX_RATE = 1000
_MAX_REQUESTED_RATE_DENOMINATOR = 100_000
_MAX_MEASURED_RATE_DENOMINATOR = 1001
# A rate matches the timestamps if it predicts the last one within the larger of these tolerances.
_ROUNDING_TOLERANCE_SECONDS = Fraction(1, 1000)
_RELATIVE_TOLERANCE = Fraction(1, 4000)
# A derived last duration is discarded if the shortest frame interval exceeds it by more than this factor.
_MAX_LAST_DURATION_RATIO = 4


@dataclass(frozen=True)
class Timeline:
    """Frame `i` lasts from `edges[i]` to `edges[i + 1]`, in source time and in units of `time_base` seconds."""

    time_base: Fraction
    edges: Sequence[int]
    rate: Fraction

    @classmethod
    def from_rate(cls, frame_count: int, rate: Fraction | None) -> Timeline:
        """Create a constant-rate timeline that starts at 0. `rate` defaults to `DEFAULT_RATE`."""
        rate = DEFAULT_RATE if rate is None else Fraction(rate).limit_denominator(_MAX_REQUESTED_RATE_DENOMINATOR)
        if not _MIN_RATE <= rate <= _MAX_RATE:
            raise InputError(
                f"the frame rate must be between {float(_MIN_RATE):g} and {_MAX_RATE}, not {float(rate):g}"
            )
        return cls(1 / rate, range(frame_count + 1), rate)

    @classmethod
    def from_timestamps(
        cls,
        time_base: Fraction,
        start_ticks: Sequence[int],
        last_duration: int,
        header_rates: Iterable[Fraction | None],
        is_duration_stored: bool = False,
    ) -> Timeline:
        """Create a timeline from increasing `start_ticks`, with the first header or common rate that matches them.

        `is_duration_stored` says that `last_duration` was stored for that frame, not derived from the header's rate.
        """
        declared_rates = [rate for rate in header_rates if rate]
        if len(start_ticks) == 1:
            rate = 1 / (last_duration * time_base) if last_duration else next(iter(declared_rates), DEFAULT_RATE)
            return cls(time_base, [start_ticks[0], start_ticks[0] + max(round(1 / (rate * time_base)), 1)], rate)
        interval_count = len(start_ticks) - 1
        seconds = (start_ticks[-1] - start_ticks[0]) * time_base
        tolerance_seconds = max(min(time_base, _ROUNDING_TOLERANCE_SECONDS), seconds * _RELATIVE_TOLERANCE)
        matching_rates = (
            rate for rate in declared_rates + _COMMON_RATES if abs(interval_count / rate - seconds) <= tolerance_seconds
        )
        rate = next(
            matching_rates,
            (interval_count / seconds).limit_denominator(_MAX_MEASURED_RATE_DENOMINATOR) or interval_count / seconds,
        )
        # A header that overstates the rate also understates the last frame's duration.
        if last_duration <= 0 or (
            not is_duration_stored and last_duration * _MAX_LAST_DURATION_RATIO < np.diff(start_ticks).min()
        ):
            last_duration = start_ticks[-1] - start_ticks[-2]
        return cls(time_base, [*start_ticks, start_ticks[-1] + last_duration], rate)

    def with_end(self, end: int) -> Timeline:
        """Return this timeline with the last frame ending at `end` ticks, provided that is after its start."""
        return replace(self, edges=[*self.edges[:-1], end]) if end > self.edges[-2] else self

    def __len__(self) -> int:
        return len(self.edges) - 1

    def get_start_seconds(self, index: int) -> Fraction:
        return self.edges[index] * self.time_base
