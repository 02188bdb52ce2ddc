"""Convert the clips, masks and boxes that callers pass as paths, arrays or sequences."""

import os
from collections.abc import Sequence
from fractions import Fraction
from numbers import Number
from pathlib import Path

import numpy as np

from vinpaint.config.options import Frames
from vinpaint.config.values import PathLike, parse_path
from vinpaint.errors import InputError
from vinpaint.masks import BoxLike
from vinpaint.media import ArrayClip, Clip, open_clip
from vinpaint.media.size_limit import DEFAULT_SIZE_LIMIT, SizeLimit


def parse_path_or_array(option: str, value: PathLike | Frames) -> Path | np.ndarray:
    if isinstance(value, str | os.PathLike):
        return parse_path(option, value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"the frames of {option} are not all of one shape") from error


def open_source(source: Path | np.ndarray, fps: Fraction | None, size_limit: SizeLimit = DEFAULT_SIZE_LIMIT) -> Clip:
    """Open a path or wrap an array of frames. Floating-point arrays are converted to float32."""
    if isinstance(source, Path):
        return open_clip(source, fps, size_limit)
    clip = ArrayClip(source.astype(np.float32, copy=False) if source.dtype.kind == "f" else source, fps)
    clip.size_limit = size_limit
    return clip


def ensure_list(boxes: Sequence[BoxLike]) -> Sequence[BoxLike]:
    """Return `boxes`, wrapped in a list if it is a single box."""
    is_single_box = isinstance(boxes, str) or (len(boxes) > 0 and isinstance(boxes[0], Number))
    return [boxes] if is_single_box else boxes  # type: ignore[list-item]
