"""Exhaustive searches for the translation of a template, by squared error for images and by overlap for masks.

The `locate_` functions return the whole-pixel position of a template in a larger array. The `_shift` functions search a
downscaled copy, weight the scores by a prior, and return a displacement.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.imaging.resized_crop import ResizedCrop
from vinpaint.utils.geometry import Rect

_MAX_TEMPLATE_AREA = 24 * 24
_MAX_SEARCH_SIDE = 400
"""Template matching runs at a scale at which both limits hold."""
_BACKGROUND_WEIGHT = 1e-3
_NOISE_VARIANCE = 25
"""Added to every squared error, so that a textureless image has no distinct minimum."""
_DEVIATION_PENALTY = 1.5
"""The relative increase of the error per object size of distance from the expected shift."""

_MAX_MATCH_SIDE_PX = 80
"""Masks are downscaled to this size to estimate their shift."""
_MATCH_SUPERSAMPLING = 3
_CORRELATION_EPSILON = 1e-2
"""Added to every correlation, so that the zero shift wins where nothing overlaps."""
_SHIFT_PENALTY = 0.1
"""The relative reduction of the correlation at the search radius."""

type Shift = tuple[int, int]
"""A displacement (x, y) in pixels."""


def locate_template(image: np.ndarray, template: np.ndarray, mask: np.ndarray | None = None) -> tuple[int, int]:
    """Return the x and y at which `image` differs least from `template`.

    With a bool `mask`, only its pixels count. Positions within a mean squared error of 1 of the best are then equal,
    and the most central one is returned.
    """
    if mask is None:
        x, y = cv2.minMaxLoc(_compute_squared_errors(image, template))[2]
        return x, y
    errors = _compute_squared_errors(image, template, mask.view(np.uint8))
    return _find_central_peak(-errors, int(np.count_nonzero(mask)))


def locate_mask(target: np.ndarray, mask: np.ndarray, relative_tolerance: float = 0) -> tuple[int, int]:
    """Return the x and y at which the bool `mask` covers most of the larger bool `target`.

    Of the positions within `relative_tolerance` of the largest overlap, the most central one is returned.
    """
    overlaps = _compute_overlaps(target.view(np.uint8), mask.view(np.uint8)).round()
    return _find_central_peak(overlaps, relative_tolerance * float(overlaps.max()))


def find_best_shift(
    source: np.ndarray, mask: np.ndarray, target: np.ndarray, radius_px: int, expected_shift: Shift | None = None
) -> tuple[Shift, float]:
    """Return the shift, within `radius_px`, that best matches the masked pixels of `source` in `target`, and its error.

    The error is the squared error relative to the median over all shifts. Shifts near `expected_shift` are preferred.
    """
    box = bounds(mask)
    padded_frame = Rect(0, 0, *mask.shape[::-1]).expand(min(box.width, box.height) // 2)
    search_rect = box.expand(radius_px).intersection(padded_frame)
    scale = min(
        (_MAX_TEMPLATE_AREA / box.area) ** 0.5, 1, _MAX_SEARCH_SIDE / max(search_rect.width, search_rect.height)
    )
    template_crop = ResizedCrop.from_scale(box, scale)
    search_crop = ResizedCrop.from_scale(search_rect, scale)
    weights = template_crop.extract(mask) + np.float32(_BACKGROUND_WEIGHT)
    errors = _compute_squared_errors(search_crop.extract(target), template_crop.extract(source), np.sqrt(weights))
    errors = errors / (3 * weights.sum()) + _NOISE_VARIANCE
    x_shifts = np.arange(errors.shape[1]) / search_crop.scale[0] + search_rect.x - box.x
    y_shifts = np.arange(errors.shape[0]) / search_crop.scale[1] + search_rect.y - box.y
    costs = errors
    if expected_shift:
        deviations = np.hypot(x_shifts - expected_shift[0], y_shifts[:, None] - expected_shift[1]) / box.area**0.5
        costs = errors * (1 + _DEVIATION_PENALTY * deviations)
    column, row = cv2.minMaxLoc(costs)[2]
    return (round(x_shifts[column]), round(y_shifts[row])), float(errors[row, column] / np.median(errors))


def estimate_mask_shift(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the shift (x, y) of the mask `source` that maximizes its overlap with the mask `target`."""
    scale = min(_MAX_MATCH_SIDE_PX / max(source.shape), 1)
    size = [max(round(side * scale), 1) for side in source.shape[::-1]]
    radius = max(size) // 3
    padded_target = np.pad(_compute_coverage(target, size), radius)
    correlations = _compute_overlaps(padded_target, _compute_coverage(source, size))
    offsets = np.arange(-radius, radius + 1)
    weights = 1 - _SHIFT_PENALTY * np.hypot(offsets, offsets[:, None]) / (radius + 1)
    best_position = cv2.minMaxLoc((correlations + _CORRELATION_EPSILON) * weights)[3]
    return offsets[list(best_position)] / scale


def _compute_coverage(mask: np.ndarray, size: list[int]) -> np.ndarray:
    """Downscale `mask` to `size` (width, height), and return the approximate masked fraction of each pixel."""
    sample_size = _MATCH_SUPERSAMPLING * size[0], _MATCH_SUPERSAMPLING * size[1]
    samples = cv2.resize(mask.view(np.uint8), sample_size, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(samples.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _compute_squared_errors(image: np.ndarray, template: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Return the sum of (`mask` * difference)**2 for each position of `template` in `image`."""
    return cv2.matchTemplate(image, template, cv2.TM_SQDIFF, mask=mask)


def _compute_overlaps(target: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Return the sum of products for each position of `template` in `target`."""
    return cv2.matchTemplate(target, template, cv2.TM_CCORR)


def _find_central_peak(scores: np.ndarray, tolerance: float) -> tuple[int, int]:
    """Return the x and y, nearest to the centre of `scores`, of a score within `tolerance` of the maximum."""
    rows, columns = np.nonzero(scores >= scores.max() - tolerance)
    nearest = np.hypot(rows - scores.shape[0] // 2, columns - scores.shape[1] // 2).argmin()
    return int(columns[nearest]), int(rows[nearest])
