"""Match a small patch of one frame in another. Frames are uint8 luma in which 0 marks an unknown pixel."""

import cv2
import numpy as np

from vinpaint.utils.float8 import LANE_COUNT, broadcast_float8, load_float8, store_float8
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import inline, kernel, u64

NO_MATCH_ERROR = 1e6
"""The error of a position at which too few pixels are known."""
_MIN_KNOWN_FRACTION = 0.4
"""The fraction of a patch's known pixels that must also be known in the searched image."""
_DISTANCE_PENALTY = 0.01
"""The relative increase in cost per pixel of L1 distance from the initial position."""

_MIN_PATCH_SIDE = 12
_MIN_COARSE_SCALE = 4
"""The smallest downscale factor of a pyramid level other than the full-size one."""
_MAX_COARSEST_AREA = 300 * 170
_COARSE_SEARCH_RADIUS = 7
_REFINEMENT_SEARCH_RADIUS = 2
_PYRAMID_BRIGHTNESS_COMPENSATION = 0.9

type MaskedPyramid = dict[int, np.ndarray]
"""Images by downscale factor, coarsest first."""


@inline
def _fit_parabola_vertex(before: float, center: float, after: float) -> float:
    """Return the offset of the minimum of the parabola through three equally spaced errors, or 0 if there is none."""
    curvature = before + after - 2 * center
    return 0.5 * (before - after) / curvature if 0 < curvature < NO_MATCH_ERROR / 2 else 0.0


@inline
def _sum_differences(patch: np.ndarray, image: np.ndarray, left: int, top: int, side: int) -> np.ndarray:
    """Compare `patch` with `image` at `side` x `side` positions from (`left`, `top`) on, over the pixels known in both.

    Return an array whose [:, i, j] is the pixel count, the sum of the differences and the sum of their squares.
    """
    height, width = patch.shape
    # Each step covers one vector of positions in each of two rows, whose sums the processor updates in parallel.
    row_count = side + side % 2
    column_count = side + -side % LANE_COUNT
    stride = width + column_count
    values = np.zeros((height + row_count, stride), np.float32)
    known = np.zeros_like(values)
    first_x = max(-left, 0)
    for y in range(max(-top, 0), min(height + side - 1, image.shape[0] - top)):
        for x in range(min(width + side - 1, image.shape[1] - left) - first_x):
            value = image[u64(top + y), u64(left + first_x) + u64(x)]
            values[u64(y), u64(first_x) + u64(x)] = value
            known[u64(y), u64(first_x) + u64(x)] = value > 0
    sums = np.empty((3, row_count, column_count), np.float32)
    for i in range(0, row_count, 2):
        for j in range(0, column_count, LANE_COUNT):
            upper = lower = broadcast_float8(0), broadcast_float8(0), broadcast_float8(0)
            for y in range(height):
                for x in range(width):
                    value = patch[u64(y), u64(x)]
                    if value:
                        start = (i + y) * stride + j + x
                        upper = _add_difference(upper, value, values, known, start)
                        lower = _add_difference(lower, value, values, known, start + stride)
            for term in range(3):
                store_float8(sums, (term * row_count + i) * column_count + j, upper[term])
                store_float8(sums, (term * row_count + i + 1) * column_count + j, lower[term])
    return sums


@inline
def _add_difference(sums: tuple, value: int, values: np.ndarray, known: np.ndarray, start: int) -> tuple:
    """Return the three vectors `sums` after comparing `value` with eight `values`, which are 0 unless `known` is 1."""
    is_known = load_float8(known, start)
    difference = value * is_known - load_float8(values, start)
    return sums[0] + is_known, sums[1] + difference, sums[2] + difference * difference


@kernel
def match_patch(
    patch: np.ndarray, image: np.ndarray, left: int, top: int, radius: int, brightness_compensation: float
) -> tuple[float, float, float]:
    """Return the subpixel x and y of the corner of `patch` in `image`, and the mean squared error at that position.

    The search covers `radius` pixels around (`left`, `top`). The squared mean difference, times
    `brightness_compensation` (0 to 1), is subtracted from each error.
    """
    search_side = 2 * radius + 1
    sums = _sum_differences(patch, image, left - radius, top - radius, search_side)
    known_count = 0
    for value in patch.flat:
        known_count += value > 0
    min_count = max(_MIN_KNOWN_FRACTION * known_count, 1)
    errors = np.full((search_side, search_side), NO_MATCH_ERROR, np.float32)
    best_cost = 2 * NO_MATCH_ERROR
    row = radius
    column = radius
    for i in range(search_side):
        for j in range(search_side):
            count = sums[0, i, j]
            total = sums[1, i, j]
            squared_total = sums[2, i, j]
            if count >= min_count:
                errors[i, j] = max(squared_total / count - brightness_compensation * (total / count) ** 2, 0)
            cost = (errors[i, j] + 1) * (1 + _DISTANCE_PENALTY * (abs(i - radius) + abs(j - radius)))
            if cost < best_cost:
                best_cost = cost
                row = i
                column = j
    error = errors[row, column]
    dx = 0.0
    dy = 0.0
    if error > 0 and 0 < column < search_side - 1:
        dx = _fit_parabola_vertex(errors[row, column - 1], error, errors[row, column + 1])
    if error > 0 and 0 < row < search_side - 1:
        dy = _fit_parabola_vertex(errors[row - 1, column], error, errors[row + 1, column])
    return left + column - radius + min(max(dx, -0.5), 0.5), top + row - radius + min(max(dy, -0.5), 0.5), error


def mark_all_known(gray: np.ndarray) -> np.ndarray:
    """Return `gray` with every 0 replaced by 1."""
    return gray + (gray == 0).view(np.uint8)


def build_masked_pyramid(gray: np.ndarray, mask: np.ndarray) -> MaskedPyramid:
    """Return the pyramid of `gray` in which every pixel that overlaps `mask` is unknown."""
    level = mark_all_known(gray) * (~mask).view(np.uint8)
    levels = {1: level}
    scale = 1
    while min(level.shape) >= 2 * _MIN_PATCH_SIDE and (scale < _MIN_COARSE_SCALE or level.size > _MAX_COARSEST_AREA):
        cropped = level[: len(level) // 2 * 2, : level.shape[1] // 2 * 2]
        known = cv2.erode(cropped, np.ones((2, 2), np.uint8), anchor=(0, 0))[::2, ::2].astype(bool).view(np.uint8)
        level = cv2.resize(cropped, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) * known
        scale *= 2
        if scale >= _MIN_COARSE_SCALE:
            levels[scale] = level
    return dict(reversed(levels.items()))


def estimate_rect_shift(
    source: MaskedPyramid, target: MaskedPyramid, rect: Rect, affine: np.ndarray
) -> tuple[float, float, float]:
    """Return the displacement dx, dy of `rect` from `source` to `target`, and the mean squared error of the match.

    The search runs from coarse to fine and starts from the 3x3 transform `affine`.
    """
    (xx, xy, x_offset), (yx, yy, y_offset), _ = affine.tolist()
    center_x = rect.x + rect.width / 2
    center_y = rect.y + rect.height / 2
    dx = xx * center_x + xy * center_y + x_offset - center_x
    dy = yx * center_x + yy * center_y + y_offset - center_y
    radius = _COARSE_SEARCH_RADIUS
    error = NO_MATCH_ERROR
    for scale, level in source.items():
        padding = max(_MIN_PATCH_SIDE * scale - min(rect.width, rect.height), 0) // 2
        left = max(rect.x - padding, 0) // scale
        top = max(rect.y - padding, 0) // scale
        patch = level[top : (rect.bottom + padding) // scale, left : (rect.right + padding) // scale].copy()
        initial_x = left + round(dx / scale)
        initial_y = top + round(dy / scale)
        x, y, error = match_patch(patch, target[scale], initial_x, initial_y, radius, _PYRAMID_BRIGHTNESS_COMPENSATION)
        dx = (x - left) * scale
        dy = (y - top) * scale
        radius = _REFINEMENT_SEARCH_RADIUS
    return dx, dy, error
