"""Metrics that need no reference. Each is a ratio of the hole to its surroundings, so 1 is the ideal value."""

import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.evaluation.metrics.differences import compute_mae, scale_to_levels
from vinpaint.utils.geometry import Rect

_RATIO_OFFSET_LEVELS = 0.5
"""Added to the numerator and the denominator, so that a flat or static frame scores 1."""
_RING_WIDTH_FRACTION = 1 / 30
"""The width of the ring around the hole, as a fraction of the frame's shorter side."""
_MIN_RING_WIDTH_PX = 4
_OUTER_GRADIENT_COUNT = 4
"""Gradients sampled outside each boundary pixel. The count is even because 4:2:0 chroma changes every 2 pixels."""


def compute_flicker(
    frame: np.ndarray, aligned_previous: np.ndarray, hole: np.ndarray, valid_mask: np.ndarray
) -> float | None:
    """Return the MAE between `frame` and `aligned_previous` in `hole`, divided by the MAE in a ring around `hole`.

    Only pixels in `valid_mask` count. The result is None if either region is empty.
    """
    ring_width_px = max(round(min(hole.shape) * _RING_WIDTH_FRACTION), _MIN_RING_WIDTH_PX)
    ring = dilate(hole, ring_width_px) & ~hole & valid_mask
    valid_hole = hole & valid_mask
    if not valid_hole.any() or not ring.any():
        return None
    return _compute_ratio(compute_mae(frame, aligned_previous, valid_hole), compute_mae(frame, aligned_previous, ring))


def compute_seam(frame: np.ndarray, hole: np.ndarray) -> float | None:
    """Return the mean absolute gradient across the boundary of `hole`, divided by the mean just outside the boundary.

    The result is None if `hole` leaves no two adjacent pixels unmasked beside its boundary.
    """
    frame_rect = Rect(0, 0, *hole.shape[::-1])
    crop_slices = bounds(hole).expand(_OUTER_GRADIENT_COUNT + 1).intersection(frame_rect).slices
    boundary_parts = []
    outer_parts = []
    for quarter_turns in range(4):
        pixels = np.rot90(frame[crop_slices], quarter_turns)
        is_masked = np.rot90(hole[crop_slices], quarter_turns)
        rows, columns = np.nonzero(is_masked[:, :-1] & ~is_masked[:, 1:])
        boundary_parts.append(_sample_horizontal_gradients(pixels, rows, columns))
        for _ in range(_OUTER_GRADIENT_COUNT):
            is_in_bounds = columns + 2 < is_masked.shape[1]
            rows = rows[is_in_bounds]
            columns = columns[is_in_bounds] + 1
            is_unmasked = ~is_masked[rows, columns + 1]
            rows = rows[is_unmasked]
            columns = columns[is_unmasked]
            outer_parts.append(_sample_horizontal_gradients(pixels, rows, columns))
    outer_gradients = np.concatenate(outer_parts)
    if not outer_gradients.size:
        return None
    boundary_levels = scale_to_levels(float(np.concatenate(boundary_parts).mean()), frame)
    return _compute_ratio(boundary_levels, scale_to_levels(float(outer_gradients.mean()), frame))


def _sample_horizontal_gradients(pixels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the absolute difference between each pixel (`rows`, `columns`) and its right neighbor, as (N, 3)."""
    return np.abs(pixels[rows, columns].astype(np.int32) - pixels[rows, columns + 1])


def _compute_ratio(hole_levels: float, surrounding_levels: float) -> float:
    return (hole_levels + _RATIO_OFFSET_LEVELS) / (surrounding_levels + _RATIO_OFFSET_LEVELS)
