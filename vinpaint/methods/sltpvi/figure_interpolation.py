"""Interpolation of the figures in one frame across its holes, along the chords of the holes.

A membrane would blur the colors, bulge into a hole in a semicircle, and pinch off a limb that crosses it. The weights
resemble those of `imaging.directional_fill`, but this is fast enough for every frame, as each chord is rated once.
"""

import cv2
import numpy as np

from vinpaint.imaging.directional_fill import compute_structure_tensors, measure_gradients
from vinpaint.utils.jit import f32, inline, kernel

_STEPS = np.array([(0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (1, -2), (2, 1), (2, -1), (1, 4), (1, -4), (4, 1), (4, -1)])
"""The (dy, dx) of each direction."""
# The weights of a chord, by the number of its ends that are on a figure.
_COVERAGE_WEIGHTS = np.array([1, 0.2, 3], np.float32)
"""A chord between two points of the background may still pass behind a figure."""
_COLOR_WEIGHTS = np.array([0, 0.02, 1], np.float32)
_BRIDGE_MISMATCH = f32(0.15)
"""This difference between the colors at its ends halves a chord's coverage weight, as they may be on two figures."""
_MIN_BRIDGE_WEIGHT = f32(0.05)
_MAX_GRADIENT_RATIO = f32(3.5)
"""Without this limit, a long chord that continues an edge by chance would show as a streak."""
_MISMATCH_OFFSET = 0.06
_ONE_ENDED_MISMATCH = 0.2
_INPUT_SIGMA_PX = 0.8
_OUTPUT_SIGMA_PX = 1.0
_WEIGHT_EPSILON = 1e-16


def interpolate_figures(image: np.ndarray, figure: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return (h, w, 4): the color of the bitmap `figure` and its coverage, from 0 to 1, interpolated across `hole`.

    `image` is RGB and smooth in `hole`. It is kept where no chord ends on a figure.
    """
    image = np.ascontiguousarray(image[..., :3])
    figure = np.ascontiguousarray(figure)
    colors = cv2.GaussianBlur(image, (0, 0), _INPUT_SIGMA_PX)
    values = _average_chords(colors, compute_structure_tensors(image, hole), figure, hole)
    known_values = cv2.merge([*cv2.split(image), figure.astype(np.float32)])
    return cv2.copyTo(cv2.GaussianBlur(values, (0, 0), _OUTPUT_SIGMA_PX), hole.view(np.uint8), known_values)


@kernel
def _average_chords(colors: np.ndarray, tensors: np.ndarray, figure: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return the weighted means (h, w, 4) of the linear interpolations along all chords of `hole`."""
    height, width = hole.shape
    sums = np.zeros((height, width, 6), np.float32)
    for direction in range(len(_STEPS)):
        dy = _STEPS[direction, 0]
        dx = _STEPS[direction, 1]
        for y in range(height):
            for x in range(width):
                if hole[y, x] and not (y >= dy and 0 <= x - dx < width and hole[y - dy, x - dx]):
                    _add_chord(sums, colors, tensors, figure, hole, y, x, dy, dx)
    values = np.empty((height, width, 4), np.float32)
    for y in range(height):
        for x in range(width):
            for channel in range(3):
                color_sum = sums[y, x, channel] + _WEIGHT_EPSILON * colors[y, x, channel]
                values[y, x, channel] = color_sum / (sums[y, x, 3] + _WEIGHT_EPSILON)
            values[y, x, 3] = sums[y, x, 4] / (sums[y, x, 5] + _WEIGHT_EPSILON) if hole[y, x] else figure[y, x]
    return values


@inline
def _add_chord(
    sums: np.ndarray,
    colors: np.ndarray,
    tensors: np.ndarray,
    figure: np.ndarray,
    hole: np.ndarray,
    y: int,
    x: int,
    dy: int,
    dx: int,
) -> None:
    """Add the chord whose first pixel is (x, y) to `sums`: the color and its weight, then the coverage and its weight.

    An end outside the image is replaced by the other end. The weight falls with the distances to both ends.
    """
    height, width = hole.shape
    count = 0
    while y + count * dy < height and 0 <= x + count * dx < width and hole[y + count * dy, x + count * dx]:
        count += 1
    has_start = y >= dy and 0 <= x - dx < width
    has_end = y + count * dy < height and 0 <= x + count * dx < width
    if not (has_start or has_end):
        return
    start_step = -1 if has_start else count
    end_step = count if has_end else -1
    start = y + start_step * dy, x + start_step * dx
    end = y + end_step * dy, x + end_step * dx
    figure_count = int(figure[start]) + int(figure[end])
    step_length = f32(np.sqrt(dy * dy + dx * dx))
    start_along, start_across = measure_gradients(tensors, start[0], start[1], dx / step_length, dy / step_length)
    end_along, end_across = measure_gradients(tensors, end[0], end[1], dx / step_length, dy / step_length)
    alignment = min(start_across / start_along, _MAX_GRADIENT_RATIO) * min(end_across / end_along, _MAX_GRADIENT_RATIO)
    color_start = start if figure[start] else end
    color_end = end if figure[end] else start
    mismatch = f32(_ONE_ENDED_MISMATCH if color_start == color_end else 0)
    for channel in range(3):
        mismatch += abs(colors[(*color_start, channel)] - colors[(*color_end, channel)]) / 2
    weight_index = figure_count if has_start and has_end else 1
    color_gain = _COLOR_WEIGHTS[min(weight_index, figure_count)] * (alignment / (mismatch + _MISMATCH_OFFSET)) ** 2
    color_gain /= ((count + 1) * step_length) ** 2
    coverage_gain = _COVERAGE_WEIGHTS[weight_index] * (1 if weight_index == 1 else np.sqrt(alignment))
    if weight_index == 2:
        coverage_gain *= _MIN_BRIDGE_WEIGHT + 1 / (1 + (mismatch / _BRIDGE_MISMATCH) ** 2)
    for step in range(count):
        fraction = f32(step + 1) / f32(count + 1)
        weight = f32(1) / (f32((step + 1) * (count - step)) * step_length * step_length)
        pixel = sums[y + step * dy, x + step * dx]
        for channel in range(3 if figure_count else 0):
            start_color = colors[(*color_start, channel)]
            color = start_color + fraction * (colors[(*color_end, channel)] - start_color)
            pixel[channel] += weight * color_gain * color
        pixel[3] += weight * color_gain
        pixel[4] += weight * coverage_gain * (f32(figure[start]) + fraction * (f32(figure[end]) - f32(figure[start])))
        pixel[5] += weight * coverage_gain
