"""Sharp outlines in a smooth fill.

An interpolation between two surfaces, such as sky and trees, passes through colors that neither has. Replacing each
such color by the nearest one of the surroundings turns the haze into an outline, and leaves real shading unchanged.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import dilate

_COLOR_SIGMA_PX = 1.5
_RING_WIDTH_PX = 16
_MIN_EDGE_CONTRAST = 0.04
_EDGE_PERCENTILE = 70
"""A pixel is on an edge, and has a mixed color, if its contrast exceeds both this percentile and the minimum."""
_BIN_WIDTH = 0.06
_MIN_BIN_FRACTION = 0.002
_MAX_PALETTE_SIZE = 96
_COLOR_TOLERANCE = 0.02
# A palette color's weight falls by e over a distance that is a constant plus a fraction of the nearest one's distance.
_BASE_SOFTNESS = 0.01
_RELATIVE_SOFTNESS = 0.1
_OUTLINE_SIGMA_PX = 0.8
_EPSILON = 1e-6

_STRENGTH_WINDOW = np.ones((5, 5), np.uint8)
_STRENGTH_SIGMA_PX = 1
_STRENGTH_CONTRAST_RANGE = (0.06, 0.27)
_STRENGTH_RADIUS_PX = 3


def sharpen_outlines(fill: np.ndarray, hole: np.ndarray, unknown: np.ndarray, scale: float) -> np.ndarray:
    """Return the smooth `fill` (h, w, 3) with the colors in `hole` moved to the nearest ones outside `unknown`.

    The outlines are as sharp as those of an image that is downscaled by `scale`.
    """
    size = [max(round(side / scale), 1) for side in hole.shape[::-1]]
    small_hole, small_unknown = (
        cv2.resize(mask * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 0 for mask in (hole, unknown)
    )
    small_fill = cv2.resize(fill, size, interpolation=cv2.INTER_AREA)
    palette = _extract_palette(small_fill, small_hole, small_unknown)
    if not len(palette):
        return fill
    colors = cv2.GaussianBlur(small_fill, (0, 0), _COLOR_SIGMA_PX)[small_hole]
    squared_distances = (
        np.square(colors).sum(axis=1, keepdims=True) - 2 * colors @ palette.T + np.square(palette).sum(axis=1)
    )
    distances = np.sqrt(np.maximum(squared_distances, _EPSILON))
    nearest = distances.min(axis=1, keepdims=True)
    weights = np.exp((nearest - distances) / (_BASE_SOFTNESS + _RELATIVE_SOFTNESS * nearest))
    targets = weights @ palette / weights.sum(axis=1, keepdims=True)
    shifts = np.zeros_like(small_fill)
    shifts[small_hole] = (targets - colors) * np.maximum(1 - _COLOR_TOLERANCE / nearest, 0)
    shifts = cv2.resize(cv2.GaussianBlur(shifts, (0, 0), _OUTLINE_SIGMA_PX), hole.shape[::-1])
    return fill + shifts * hole[..., None]


def rate_outlines(fill: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return (h, w): from 0 where `fill` (h, w, 3) is smooth to 1 near a strong outline in `hole`."""
    blurred = cv2.GaussianBlur(fill, (0, 0), _STRENGTH_SIGMA_PX)
    contrast = cv2.morphologyEx(blurred, cv2.MORPH_GRADIENT, _STRENGTH_WINDOW).max(axis=-1) * hole
    strengths = np.interp(contrast, _STRENGTH_CONTRAST_RANGE, (0, 1)).astype(np.float32)
    return cv2.dilate(strengths, np.ones((2 * _STRENGTH_RADIUS_PX + 1,) * 2, np.uint8))


def _extract_palette(image: np.ndarray, hole: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Return the frequent colors (N, 3) of the known surfaces around `hole`. N may be 0."""
    ring = dilate(hole, _RING_WIDTH_PX) & ~dilate(unknown)
    if not ring.any():
        return np.empty((0, 3), np.float32)
    known = (~unknown).astype(np.float32)
    sums, weights = (cv2.GaussianBlur(array, (0, 0), _COLOR_SIGMA_PX) for array in (image * known[..., None], known))
    blurred = sums / (weights[..., None] + _EPSILON)
    contrast = cv2.morphologyEx(blurred, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))[ring].max(axis=-1)
    colors = blurred[ring][contrast <= max(_MIN_EDGE_CONTRAST, np.percentile(contrast, _EDGE_PERCENTILE))]
    _, bins, counts = np.unique(np.floor(colors / _BIN_WIDTH), return_inverse=True, return_counts=True, axis=0)
    means = np.stack([np.bincount(bins, channel) / counts for channel in colors.T], axis=-1).astype(np.float32)
    frequent_bins = np.argsort(-counts, stable=True)[:_MAX_PALETTE_SIZE]
    return means[frequent_bins[counts[frequent_bins] >= _MIN_BIN_FRACTION * len(colors)]]
