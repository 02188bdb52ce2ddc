"""Parse memory sizes, durations and frame rates."""

import re
from fractions import Fraction

from vinpaint.errors import InputError

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_MEMORY_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_MIN_MEMORY_BYTES = 10**6
"""A smaller size is taken for a number whose unit was left out."""

_DURATION = re.compile(
    rf"(?:{_NUMBER}\s*d(?:ays?)?\s*)?(?:{_NUMBER}\s*h(?:ours?)?\s*)?(?:{_NUMBER}\s*m(?:in|inutes?)?\s*)?"
    rf"(?:(?:^(?=[\d.]+$)|(?=.*s)){_NUMBER}\s*(?:s|sec|seconds?)?)?",  # Only a lone number may lack a unit: not 1h30.
    re.IGNORECASE,
)
_SECONDS_PER_UNIT = 86_400, 3600, 60, 1
"""For the groups of `_DURATION`: days, hours, minutes and seconds."""

_FRAME_RATE = re.compile(rf"{_NUMBER}(?:\s*[/:]\s*(\d*[1-9]\d*))?(?:\s*fps)?", re.IGNORECASE)
_MAX_FPS = 1000
_MAX_RATE_DENOMINATOR = 10_000
_NTSC_RATES = [Fraction(nominal_rate * 1000, 1001) for nominal_rate in (24, 30, 48, 60, 120, 240)]
_NTSC_TOLERANCE_FPS = 0.005
"""The error of rounding a rate to two decimals."""


def parse_memory(size: str | float) -> int:
    """Return bytes, from a number of bytes or text such as `800M`, `1.5 GB` (powers of 1000) or `2GiB` (of 1024)."""
    match = _MEMORY_SIZE.fullmatch(str(size).strip())
    if not match:
        raise InputError(f"--max-memory {size}: expected a size such as 800MB, 1.5GB or 2GiB")
    number, prefix, binary_marker = match.groups()
    exponent = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    byte_count = int(Fraction(number) * (1024 if binary_marker else 1000) ** exponent)
    if byte_count < _MIN_MEMORY_BYTES:
        raise InputError(f"--max-memory {size} is only {byte_count} bytes: give a unit, as in {number}MB or {number}GB")
    return byte_count


def parse_duration(time: str | float) -> float:
    """Return seconds, from a number of seconds or text such as `45s`, `90 min` or `1h30m`."""
    seconds = 0.0
    if match := _DURATION.fullmatch(str(time).strip()):
        seconds = sum(float(count or 0) * unit for count, unit in zip(match.groups(), _SECONDS_PER_UNIT, strict=True))
    if not seconds:
        raise InputError(f"--time {time}: expected a duration such as 600s, 90m or 1h30m")
    return seconds


def parse_rate(rate: str | float | Fraction) -> Fraction:
    """Return frames per second, from `25` or `30000/1001`. Rounded NTSC rates, such as 29.97, become exact."""
    match = _FRAME_RATE.fullmatch(str(rate).strip())
    fps = Fraction(match[1]) / int(match[2] or 1) if match else Fraction(0)
    if not Fraction(1, _MAX_FPS) <= fps <= _MAX_FPS:
        raise InputError(f"--fps {rate}: expected a rate from 0.001 to {_MAX_FPS}, such as 25, 29.97 or 24000/1001")
    matching_rates = (ntsc_rate for ntsc_rate in _NTSC_RATES if abs(fps - ntsc_rate) < _NTSC_TOLERANCE_FPS)
    return next(matching_rates, fps.limit_denominator(_MAX_RATE_DENOMINATOR))
