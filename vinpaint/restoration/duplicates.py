"""Detect duplicate frames. Frame rate conversion repeats frames, and compression makes the copies differ slightly.

Frames are uint8 luma, and differences are in luma levels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.detection.differences import compute_range_excess

_MAX_COPY_COUNT = 4
"""A longer run of equal frames is a static scene."""
_MOTION_RADIUS = 2
"""The number of changes on each side from which the surrounding motion is estimated."""
CONTEXT_RADIUS = _MAX_COPY_COUNT + _MOTION_RADIUS
"""The number of changes on each side that `is_duplicate` reads."""

_MAX_EXACT_MEAN = 0.5
_MAX_EXACT_PEAK = 10
"""Frames within these two limits are equal regardless of the surrounding motion."""
_MAX_MEAN = 3
_MAX_MOTION_RATIO = 0.45
"""The limit on the mean change of a duplicate, relative to that of the surrounding frames."""
_MAX_PEAK_OFFSET = 30
_MAX_PEAK_PER_MEAN = 15
_PEAK_PROBE_RADIUS = 8
"""The number of rows on each side of the largest difference in which the peak is measured first."""


class FrameChange(NamedTuple):
    """The difference between a frame and the previous frame."""

    mean: float
    """The mean absolute difference."""
    peak: float
    """The largest `compute_range_excess` in either direction, which tolerates a codec's ringing."""


MAX_CHANGE = FrameChange(255, 255)
"""The change between frames that cannot be compared."""


def measure_change(previous: np.ndarray, current: np.ndarray, may_be_duplicate: bool = True) -> FrameChange:
    """Return the change from `previous` to `current`. Its `peak` is exact only if it can indicate a duplicate."""
    mean = cv2.norm(previous, current, cv2.NORM_L1) / previous.size
    if mean >= _MAX_MEAN or not may_be_duplicate:
        return MAX_CHANGE._replace(mean=mean)
    y = int(cv2.absdiff(previous, current).argmax()) // previous.shape[1]
    rows = slice(max(y - _PEAK_PROBE_RADIUS, 0), y + _PEAK_PROBE_RADIUS + 1)
    peak = _compute_symmetric_excess(previous[rows], current[rows])[1:-1].max(initial=0)
    if peak < _compute_peak_limit(mean):
        peak = _compute_symmetric_excess(previous, current).max()
    return FrameChange(mean, float(peak))


def is_duplicate(changes: Sequence[FrameChange], index: int) -> bool:
    """Return whether frame `index` duplicates the previous frame, given the change of each frame."""
    if not _is_unchanged(changes, index):
        return False
    unchanged_count = 1
    for step in (-1, 1):
        neighbor_index = index + step
        while unchanged_count < _MAX_COPY_COUNT and _is_unchanged(changes, neighbor_index):
            unchanged_count += 1
            neighbor_index += step
    return unchanged_count < _MAX_COPY_COUNT


def _compute_symmetric_excess(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.max(compute_range_excess(first, second, second), compute_range_excess(second, first, first))


def _compute_peak_limit(mean: float) -> float:
    """Return the peak change below which compression can explain a difference with this `mean`."""
    return _MAX_PEAK_OFFSET + _MAX_PEAK_PER_MEAN * mean


def _is_unchanged(changes: Sequence[FrameChange], index: int) -> bool:
    """Return whether change `index` is negligible, or within compression noise and far below the surrounding ones."""
    if not 0 <= index < len(changes):
        return False
    mean, peak = changes[index]
    if mean < _MAX_EXACT_MEAN and peak <= _MAX_EXACT_PEAK:
        return True
    sides = changes[max(index - _MOTION_RADIUS, 0) : index], changes[index + 1 : index + 1 + _MOTION_RADIUS]
    surrounding_mean = min((max(change.mean for change in side) for side in sides if side), default=0)
    return mean < min(_MAX_MOTION_RATIO * surrounding_mean, _MAX_MEAN) and peak < _compute_peak_limit(mean)
