"""Fill a small hole by Poisson blending, with the gradients of aligned neighboring frames as the guidance field.

`image` is float32 (h, w, C) and `hole` is bool (h, w). `sources` holds K aligned frames as (K, h, w, C), and
`source_valid` (K, h, w) marks their usable pixels.
"""

import numpy as np

from vinpaint.imaging.resampling import sample_bicubic
from vinpaint.utils.jit import f32, kernel

_MIN_SQUARED_ERROR = 1e-5
"""Added to sums of squares, so that their ratios are defined."""
_WEIGHT_EPSILON = 1e-20
_MIN_GRADIENT_COUNT = 8
"""A source's error is measured only if more gradients are valid in both images. Otherwise it is 1."""
_HALF_GUIDANCE_WEIGHT = 0.02
"""The total source weight at which the guidance field has half its strength."""
_LOWER_TAP_OFFSET = 0.15
_UPPER_TAP_OFFSET = 0.85
"""Rounding down after adding these offsets gives the nearest pixels with a bilinear weight of at least 0.15."""
_DIAMETER_PER_AREA_RATIO = 4.5
"""A hole's diameter is estimated as this factor times its area divided by its perimeter."""
_MAX_DIAMETER = 100
"""Limits the number of solver iterations."""
_EXTRA_ITERATIONS = 4


@kernel
def resample_patch(
    patch: np.ndarray, mask: np.ndarray, x: float, y: float, out_image: np.ndarray, out_valid: np.ndarray
) -> None:
    """Resample `patch` into `out_image`, starting at the subpixel position (x, y).

    `out_valid` is set where the nearest taps are inside `patch` and outside `mask`. The masked pixels of `patch` are
    overwritten.
    """
    height, width, channel_count = patch.shape
    for i in range(height):
        for j in range(width):
            if mask[i, j]:  # The outer bicubic taps may read this pixel, so it gets the mean of its known neighbors.
                patch[i, j] = 0
                known_count = 0
                for row in range(max(i - 1, 0), min(i + 2, height)):
                    for column in range(max(j - 1, 0), min(j + 2, width)):
                        if not mask[row, column]:
                            known_count += 1
                            for c in range(channel_count):
                                patch[i, j, c] += (patch[row, column, c] - patch[i, j, c]) / known_count
    batch = patch.reshape(1, height, width, channel_count)
    for i in range(out_valid.shape[0]):
        top = int(np.floor(y + i + _LOWER_TAP_OFFSET))
        bottom = int(np.floor(y + i + _UPPER_TAP_OFFSET))
        for j in range(out_valid.shape[1]):
            left = int(np.floor(x + j + _LOWER_TAP_OFFSET))
            right = int(np.floor(x + j + _UPPER_TAP_OFFSET))
            out_valid[i, j] = (top >= 0 and left >= 0 and bottom < height and right < width) and not (
                mask[top, left] or mask[top, right] or mask[bottom, left] or mask[bottom, right]
            )
            if out_valid[i, j]:
                color = sample_bicubic(batch, 0, x + j, y + i)
                for c in range(channel_count):
                    out_image[i, j, c] = color[c]


@kernel
def _compute_gradients(image: np.ndarray, valid: np.ndarray, out: np.ndarray) -> None:
    """Write the green channel's interleaved x and y gradients to `out[0]`, and their validity to `out[1]`."""
    height, width = valid.shape
    for y in range(height - 1):
        for x in range(width - 1):
            n = 2 * (y * (width - 1) + x)
            value = image[y, x, 1]
            is_x_valid = valid[y, x] and valid[y, x + 1]
            is_y_valid = valid[y, x] and valid[y + 1, x]
            out[0, n] = image[y, x + 1, 1] - value if is_x_valid else 0
            out[1, n] = is_x_valid
            out[0, n + 1] = image[y + 1, x, 1] - value if is_y_valid else 0
            out[1, n + 1] = is_y_valid


@kernel
def _compute_source_weights(
    image: np.ndarray, hole: np.ndarray, sources: np.ndarray, source_valid: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Return a weight for each source, the confidence (0 to 1) in their blend, and the lowest gradient error.

    A source's error is its mean squared gradient difference outside `hole`, and its weight is (lowest error / error)².
    """
    source_count = len(sources)
    gradient_count = 2 * (hole.shape[0] - 1) * (hole.shape[1] - 1)
    gradients = np.empty((2, gradient_count), np.float32)
    source_gradients = np.empty((source_count, 2, gradient_count), np.float32)
    errors = np.ones(source_count)
    _compute_gradients(image, ~hole, gradients)
    for k in range(source_count):
        _compute_gradients(sources[k], source_valid[k], source_gradients[k])
        squared_total = f32(0)
        valid_count = f32(0)
        for n in range(gradient_count):
            valid = gradients[1, n] * source_gradients[k, 1, n]
            squared_total = squared_total + valid * (gradients[0, n] - source_gradients[k, 0, n]) ** 2
            valid_count = valid_count + valid
        if valid_count > _MIN_GRADIENT_COUNT:
            errors[k] = squared_total / valid_count + _MIN_SQUARED_ERROR
    weights = ((errors.min() / errors) ** 2).astype(np.float32)
    blend = np.zeros((2, gradient_count), np.float32)
    for k in range(source_count):
        for n in range(gradient_count):
            blend[0, n] += weights[k] * source_gradients[k, 0, n]
            blend[1, n] += weights[k] * source_gradients[k, 1, n]
    order = np.argsort(errors)
    best = source_gradients[order[0]]
    second_best = source_gradients[order[min(source_count - 1, 1)]]
    outside_product = f32(_MIN_SQUARED_ERROR)
    outside_energy = f32(_MIN_SQUARED_ERROR)
    inside_product = f32(0)
    inside_energy = f32(_MIN_SQUARED_ERROR)
    for n in range(gradient_count):
        predicted = gradients[1, n] * blend[0, n] / (blend[1, n] + f32(_WEIGHT_EPSILON))
        is_inside = (f32(1) - gradients[1, n]) * best[1, n] * second_best[1, n]
        outside_product = outside_product + gradients[0, n] * predicted
        outside_energy = outside_energy + predicted * predicted
        inside_product += is_inside * f32(2) * best[0, n] * second_best[0, n]
        inside_energy += is_inside * (best[0, n] ** 2 + second_best[0, n] ** 2)
    # The sources are aligned if their blend predicts the gradients outside the hole, or the best two agree inside it.
    confidence = max(outside_product / outside_energy, (source_count > 1) * inside_product / inside_energy, 0.0)
    return weights, min(confidence, 1.0), errors.min()


@kernel
def fill_hole(
    image: np.ndarray, hole: np.ndarray, sources: np.ndarray, source_valid: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Overwrite `hole` in `image` with the solution of Poisson's equation. Without a source, the fill is harmonic.

    Return the (h, w) fraction of one frame's grain amplitude that each pixel retains, the confidence in the sources,
    and the noise level around the hole.
    """
    height, width, channel_count = image.shape
    weights, confidence, error = (
        _compute_source_weights(image, hole, sources, source_valid)
        if len(sources)
        else (np.zeros(0, np.float32), 0.0, 0.0)
    )
    points = np.argwhere(hole)
    retained_grain = np.zeros(hole.shape, np.float32)
    divergence = np.zeros((len(points), channel_count), np.float32)
    neighbor_indices = np.zeros((len(points), 4), np.int64)
    perimeter = 0
    boundary_mean = np.zeros(channel_count)
    gradient = np.empty(channel_count)
    for n in range(len(points)):
        y = points[n, 0]
        x = points[n, 1]
        for side, (dy, dx) in enumerate(((0, 1), (1, 0), (0, -1), (-1, 0))):
            i = min(max(y + dy, 0), height - 1)
            j = min(max(x + dx, 0), width - 1)
            neighbor_indices[n, side] = i * width + j
            gradient[:] = 0
            weight_sum = 0.0
            squared_weight_sum = 0.0
            for k in range(len(sources)):
                if source_valid[k, y, x] and source_valid[k, i, j]:
                    weight_sum = weight_sum + weights[k]
                    squared_weight_sum = squared_weight_sum + weights[k] ** 2
                    for c in range(channel_count):
                        gradient[c] += weights[k] * (sources[k, y, x, c] - sources[k, i, j, c])
            if weight_sum > 0:
                strength = confidence * weight_sum / (weight_sum + _HALF_GUIDANCE_WEIGHT)
                retained_grain[y, x] += strength * np.sqrt(squared_weight_sum) / (4 * weight_sum)
                for c in range(channel_count):
                    divergence[n, c] += strength * gradient[c] / weight_sum
            if not hole[i, j]:
                perimeter += 1
                for c in range(channel_count):
                    boundary_mean[c] += (image[i, j, c] - boundary_mean[c]) / perimeter
    for n in range(len(points)):
        image[points[n, 0], points[n, 1]] = boundary_mean
    hole_indices = points[:, 0] * width + points[:, 1]
    diameter = _DIAMETER_PER_AREA_RATIO * len(points) / max(perimeter, 1)
    _solve_poisson(image.reshape(-1, channel_count), hole_indices, neighbor_indices, divergence, diameter)
    return retained_grain, confidence, np.sqrt(error) / 2


@kernel
def _solve_poisson(
    pixels: np.ndarray, hole_indices: np.ndarray, neighbor_indices: np.ndarray, divergence: np.ndarray, diameter: float
) -> None:
    """Solve for `pixels[hole_indices]` by successive over-relaxation, tuned for a hole of `diameter` pixels."""
    diameter = min(diameter, _MAX_DIAMETER)
    relaxation_factor = f32(2 / (1 + np.sin(np.pi / (diameter + 2))))
    for _ in range(int(diameter) + _EXTRA_ITERATIONS):
        for n in range(len(hole_indices)):
            right = neighbor_indices[n, 0]
            below = neighbor_indices[n, 1]
            left = neighbor_indices[n, 2]
            above = neighbor_indices[n, 3]
            center = hole_indices[n]
            for c in range(pixels.shape[1]):
                total = pixels[right, c] + pixels[below, c] + pixels[left, c] + pixels[above, c] + divergence[n, c]
                pixels[center, c] += relaxation_factor * (f32(0.25) * total - pixels[center, c])
