"""Split option values of the form `[NAME=]VALUE[@FRAME]` or `VALUE[@FROM-TO]`. Callers report the errors."""

import math
import re

_FRAME_INDEX = re.compile(r"\s*\d{1,9}\s*")
_RANGE_LIMIT = re.compile(r"\d{0,100}")
"""Longer than a frame index, because any large number may stand for the end of the clip."""
_NAMED_PATH = re.compile(r"([\w -]+)=(.+)", re.DOTALL)


def split_frame_suffix(text: str) -> tuple[str, str | None]:
    """Return the text before the last `@`, without trailing whitespace, and the text after it. None means no `@`."""
    value, separator, suffix = text.rpartition("@")
    return (value.rstrip(), suffix) if separator else (text, None)


def parse_frame_index(suffix: str) -> int | None:
    """Return the frame index that `suffix` holds, or None if it is malformed."""
    return int(suffix.strip()) if _FRAME_INDEX.fullmatch(suffix) else None


def parse_frame_limits(suffix: str) -> tuple[int, float] | None:
    """Return the first and last frame of `[FROM]-[TO]`, by default 0 and infinity, or None if it is malformed."""
    first, separator, last = (part.strip() for part in suffix.partition("-"))
    if not (separator and _RANGE_LIMIT.fullmatch(first) and _RANGE_LIMIT.fullmatch(last)):
        return None
    return int(first or 0), int(last) if last else math.inf


def split_path_and_frame(text: str) -> tuple[str, int | None]:
    """Split `PATH@FRAME`. Any other `text` is a whole path, which may contain `@`, and has the frame index None."""
    path, suffix = split_frame_suffix(text)
    frame_index = parse_frame_index(suffix) if path and suffix else None
    return (text, None) if frame_index is None else (path, frame_index)


def split_name_and_path(text: str) -> tuple[str | None, str]:
    """Split `NAME=PATH`. Any other `text` is a whole path, which may contain `=`, and has the name None."""
    match = _NAMED_PATH.fullmatch(text)
    return (match[1].strip(), match[2]) if match else (None, text)
