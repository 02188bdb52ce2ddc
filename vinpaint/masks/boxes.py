"""Parse `--box` values: fixed rectangles, each with a frame range."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from vinpaint.errors import InputError
from vinpaint.utils.option_syntax import parse_frame_limits, split_frame_suffix

BoxLike = str | Sequence[float]
"""`"X,Y,W,H"`, `"X,Y,W,H@FROM-TO"`, or the four numbers."""

_NUMBER_PATTERN = re.compile(r"[-+]?(\d{1,9}(\.\d*)?|\.\d+)")


@dataclass(frozen=True)
class Box:
    """A rectangle in display coordinates, active from `first_frame` to `last_frame` inclusive."""

    text: str
    x: float
    y: float
    width: float
    height: float
    first_frame: int = 0
    last_frame: float = math.inf

    def is_active(self, frame_index: int) -> bool:
        return self.first_frame <= frame_index <= self.last_frame


def format_numbers(option: str, value: BoxLike, expected: str) -> str:
    """Return `value` as command-line text. `option` and `expected` are used in the error message."""
    try:
        return value if isinstance(value, str) else ",".join(f"{number:f}".rstrip("0").rstrip(".") for number in value)
    except TypeError, ValueError:
        raise InputError(f"{option} {value!r}: expected {expected}") from None


def parse_numbers(text: str) -> list[float]:
    """Return the comma- or space-separated numbers of `text`, or an empty list if any token is not a number."""
    tokens = re.split(r"\s*,\s*|\s+", text.strip("()[] \t"))
    return list(map(float, tokens)) if all(_NUMBER_PATTERN.fullmatch(token) for token in tokens) else []


def parse_box(box: BoxLike) -> Box:
    """Parse and validate `box`. Raise `InputError` if it is malformed."""
    text = format_numbers("--box", box, "four numbers, or a text such as '20,20,200,80@0-99'")
    rect_text, suffix = split_frame_suffix(text)
    numbers = parse_numbers(rect_text)
    if len(numbers) != 4:
        raise InputError(f"--box {text}: expected X,Y,W,H in pixels, as in 20,20,200,80 or 20,20,200,80@0-99")
    x, y, width, height = numbers
    if width <= 0 or height <= 0:
        raise InputError(f"--box {text}: the width and the height must be above 0")
    if suffix is None:
        return Box(text, x, y, width, height)
    frame_limits = parse_frame_limits(suffix)
    if frame_limits is None:
        raise InputError(f"--box {text}: after @ give frames as FROM-TO, such as 10-99, 10-10 or 10- (to the end)")
    first_frame, last_frame = frame_limits
    if last_frame < first_frame:
        raise InputError(f"--box {text}: the last frame, {last_frame}, is before the first, {first_frame}")
    return Box(text, x, y, width, height, first_frame, last_frame)
