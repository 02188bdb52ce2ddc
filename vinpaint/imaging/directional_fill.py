"""Directional interpolation, which continues edges and stripes across a hole where a membrane would blur them.

Each hole pixel is a weighted mean of the linear interpolations along the chords through it. A chord has a high weight
if it is short, if its ends have similar colors, and above all if the edges at its ends run along it.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, compute_inner_distance, dilate
from vinpaint.imaging.blending import blend_seamlessly
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, inline, kernel
from vinpaint.utils.threads import map_in_threads

_WORKING_RADIUS_PX = 20
_MAX_WORKING_HOLE_PIXELS = 20_000
"""An image is downsampled until the inner radius and the area of its hole are within these limits."""
_MIN_HOLE_FRACTION = 0.3
_DIRECTION_COUNT = 48
_MAX_HALF_CHORD_PX = 200
_COLOR_SIGMA_PX = 0.6
_TENSOR_SIGMA_PX = 2.5
_COST_SIGMA_PX = 2.5
_COST_WINDOW = (13, 13)
_CROP_MARGIN_PX = 8
_SCHARR_GAIN = 32

# A chord's weight is the product of these terms, each to its negative power: the color difference of its ends, the
# gradient along it over the gradient across it, and the product of the distances to its ends.
_MISMATCH_POWER = 2
_GRADIENT_RATIO_POWER = 4
_DISTANCE_POWER = 0.6
_MISMATCH_OFFSET = 0.06
_GRADIENT_OFFSET = 0.002
_MEMBRANE_WEIGHT = 1e-6
_EPSILON = 1e-6


def interpolate_directionally(
    membrane_fill: np.ndarray, hole: np.ndarray, radius_px: float | None = None
) -> np.ndarray:
    """Return `membrane_fill` (h, w, 3) with `hole` refined, and blended with its boundary.

    `radius_px` is the inner radius of the part of `hole` that matters, by default all of it. It sets the resolution.
    """
    radius_px = radius_px or float(compute_inner_distance(hole).max())
    scale = max(radius_px / _WORKING_RADIUS_PX, np.sqrt(np.count_nonzero(hole) / _MAX_WORKING_HOLE_PIXELS), 1)
    size = [max(round(side / scale), 1) for side in hole.shape[::-1]]
    small_fill = cv2.resize(membrane_fill, size, interpolation=cv2.INTER_AREA)
    small_hole = cv2.resize(hole.astype(np.float32), size, interpolation=cv2.INTER_AREA) > _MIN_HOLE_FRACTION
    if small_hole.any():
        # A chord ends on the first known pixel, so the remainder of the image is not needed.
        slices = bounds(small_hole).expand(_CROP_MARGIN_PX).intersection(Rect(0, 0, *size)).slices
        small_fill[slices] = _average_chords(small_fill[slices], np.ascontiguousarray(small_hole[slices]))
    interpolated = cv2.resize(small_fill, hole.shape[::-1], interpolation=cv2.INTER_CUBIC)
    weights = dilate(hole)[..., None].astype(np.float32)
    return blend_seamlessly(membrane_fill, hole, np.dstack([interpolated * weights, weights]))


def _average_chords(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return `image` with the weighted mean of the interpolations in all directions in `hole`."""
    colors = cv2.GaussianBlur(image, (0, 0), _COLOR_SIGMA_PX)
    tensors = compute_structure_tensors(image, hole)
    depths = compute_inner_distance(hole)
    sums = np.dstack([image, np.ones_like(depths)]) * f32(_MEMBRANE_WEIGHT)

    def interpolate_at_angle(angle: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chord_colors, costs = _interpolate_along_chords(colors, tensors, depths, f32(np.cos(angle)), f32(np.sin(angle)))
        return chord_colors, costs, cv2.GaussianBlur(costs, _COST_WINDOW, _COST_SIGMA_PX)

    for chords in map_in_threads(interpolate_at_angle, np.arange(_DIRECTION_COUNT) * np.pi / _DIRECTION_COUNT):
        _add_chords(sums, *chords)
    return sums[..., :3] / sums[..., 3:]


@kernel
def _add_chords(sums: np.ndarray, colors: np.ndarray, costs: np.ndarray, blurred_costs: np.ndarray) -> None:
    """Add a result of `_interpolate_along_chords` to `sums` (h, w, 4), weighted by the local mean of its costs."""
    for y in range(sums.shape[0]):
        for x in range(sums.shape[1]):
            if costs[y, x, 1]:
                weight = np.exp(-blurred_costs[y, x, 0] / blurred_costs[y, x, 1])
                for channel in range(3):
                    sums[y, x, channel] += weight * colors[y, x, channel]
                sums[y, x, 3] += weight


def compute_structure_tensors(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return (h, w, 3): the local means of xx, xy and yy over the gradients that do not involve `hole`."""
    x, y = (cv2.Scharr(image, -1, *order) / _SCHARR_GAIN for order in ((1, 0), (0, 1)))
    weights = (~dilate(hole)).astype(np.float32)
    products = (cv2.transform(first * second, np.ones((1, 3))) for first, second in ((x, x), (x, y), (y, y)))
    terms = cv2.merge([*(product * weights for product in products), weights])
    sums = cv2.GaussianBlur(terms, (0, 0), _TENSOR_SIGMA_PX)
    return sums[..., :3] / (sums[..., 3:] + _EPSILON)


@inline
def measure_gradients(tensors: np.ndarray, y: int, x: int, dx: float, dy: float) -> tuple[float, float]:
    """Return the RMS gradients at (x, y) along the unit vector (dx, dy) and across it, each plus a noise floor."""
    xx = tensors[y, x, 0]
    yy = tensors[y, x, 2]
    energy = xx * dx * dx + f32(2) * tensors[y, x, 1] * dx * dy + yy * dy * dy
    along = np.sqrt(max(energy, f32(0)))
    across = np.sqrt(max(xx + yy - energy, f32(0)))
    return along + f32(_GRADIENT_OFFSET), across + f32(_GRADIENT_OFFSET)


@kernel
def _interpolate_along_chords(
    colors: np.ndarray, tensors: np.ndarray, depths: np.ndarray, dx: float, dy: float
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate `colors` linearly along the unit vector (dx, dy), across the pixels where `depths` is positive.

    Return the colors (h, w, 3), and (h, w, 2): the negative logarithm of the chord's weight and 1, or two zeros if the
    chord does not have two known ends.
    """
    height, width = depths.shape
    interpolated = np.zeros((height, width, 3), np.float32)
    costs = np.zeros((height, width, 2), np.float32)
    for y in range(height):
        for x in range(width):
            if depths[y, x] == 0:
                continue
            start_distance, start_y, start_x = _find_chord_end(depths, y, x, -dx, -dy)
            end_distance, end_y, end_x = _find_chord_end(depths, y, x, dx, dy)
            if start_distance == 0 or end_distance == 0:
                continue
            fraction = start_distance / (start_distance + end_distance)
            squared_mismatch = f32(0)
            for channel in range(3):
                difference = colors[end_y, end_x, channel] - colors[start_y, start_x, channel]
                interpolated[y, x, channel] = colors[start_y, start_x, channel] + fraction * difference
                squared_mismatch += difference * difference
            start_along, start_across = measure_gradients(tensors, start_y, start_x, dx, dy)
            end_along, end_across = measure_gradients(tensors, end_y, end_x, dx, dy)
            along = start_along + fraction * (end_along - start_along)
            across = start_across + fraction * (end_across - start_across)
            costs[y, x, 0] = (
                _MISMATCH_POWER * np.log(np.sqrt(squared_mismatch) + f32(_MISMATCH_OFFSET))
                + _GRADIENT_RATIO_POWER * np.log(along / across)
                + _DISTANCE_POWER * np.log(start_distance * end_distance)
            )
            costs[y, x, 1] = 1
    return interpolated, costs


@inline
def _find_chord_end(depths: np.ndarray, y: int, x: int, dx: float, dy: float) -> tuple[float, int, int]:
    """Return the distance, y and x of the first known pixel from (x, y) along (dx, dy), or zeros."""
    height, width = depths.shape
    distance = f32(1)
    while distance < _MAX_HALF_CHORD_PX:
        end_y = int(np.floor(y + distance * dy + 0.5))
        end_x = int(np.floor(x + distance * dx + 0.5))
        if not (0 <= end_y < height and 0 <= end_x < width):
            break
        if depths[end_y, end_x] == 0:
            return distance, end_y, end_x
        distance += max(depths[end_y, end_x] - f32(1), f32(1))
    return f32(0), 0, 0
