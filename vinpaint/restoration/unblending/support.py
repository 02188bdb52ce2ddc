"""Find the support of a translucent overlay, which is the set of pixels that it covers, inside a rough mask."""

import cv2
import numpy as np

from vinpaint.bitmaps import compute_outer_distance, rasterize_rect
from vinpaint.restoration.unblending.blend import Blend
from vinpaint.utils.geometry import Rect

_MIN_SIDE_STEP = 0.012
"""The smallest median step across the side of a panel: 3 levels of 255."""
_MIN_SIDE_SAMPLE_FRACTION = 0.3
"""The fraction of a side that must be free of text."""
_MAX_BLACK_LEVEL = 0.04
_CORNER_DEPTH_PER_RADIUS = 1 - 0.5**0.5
_MIN_PANEL_SIDE_PX = 8

_PRIOR_WEIGHT = 0.14
_NEUTRAL_PRIOR = 0.27
"""The segmenter misses parts of a mark more often than it adds any."""
_ITERATION_COUNT = 120
_STEP_SIZE = 0.35
"""The primal and dual step. Its square must not exceed 1/8, the inverse squared norm of the gradient operator."""
_PERIMETER_WEIGHT = 0.2
_MAX_BINARY_WEIGHT = 0.6
"""The final weight of the term that pushes the coverage to 0 or 1. It rises from 0 over the iterations."""
_STEP_NOISE = 0.006
"""Where the overlay changes a pixel by less than this, the gradients carry little weight."""
_TEXTURE_GRADIENT = 0.15
"""A gradient below this fraction of the overlay's step is taken to be texture, and set to 0."""
_TEXTURE_WINDOW = 11, 11
_CLUTTER_GAIN = 4


def find_panel(mean_image: np.ndarray, rect: Rect, text: np.ndarray, search_px: int) -> np.ndarray | None:
    """Return the bitmap of the rectangle whose sides are the strongest steps within `search_px` of those of `rect`.

    A side may be the border of `mean_image`, as in a full-width band. Return None if a visible side has no step. The
    pixels of `text` are ignored.
    """
    columns = np.s_[rect.x : rect.right]
    rows = _find_sides(mean_image[:, columns], text[:, columns], rect.y, rect.bottom, search_px)
    if rows is None:
        return None
    transposed = mean_image[rows].swapaxes(0, 1)
    side_columns = _find_sides(transposed, text[rows].T, rect.x, rect.right, search_px)
    if side_columns is None:
        return None
    panel = Rect(side_columns.start, rows.start, side_columns.stop - side_columns.start, rows.stop - rows.start)
    support = rasterize_rect(panel, text.shape)
    radius_px = _measure_corner_radius(mean_image, panel)
    if radius_px:
        inner_rect = rasterize_rect(panel.expand(-radius_px), text.shape)
        support &= compute_outer_distance(inner_rect) <= radius_px + 0.5
    return support


def _measure_corner_radius(mean_image: np.ndarray, panel: Rect) -> int:
    """Return the radius of the corners of `panel`, from the position of the step along their diagonals."""
    height, width = mean_image.shape[:2]
    if not (panel.x and panel.y and panel.right < width and panel.bottom < height):
        return 0
    max_radius_px = (min(panel.width, panel.height) - 1) // 2
    depths = np.arange(int(_CORNER_DEPTH_PER_RADIUS * max_radius_px) + 3)
    crop = mean_image[panel.expand(1).slices]
    diagonals = [crop[::step_y, ::step_x][depths, depths] for step_y in (1, -1) for step_x in (1, -1)]
    depth = np.abs(np.median(np.diff(diagonals, axis=1), 0)).sum(-1).argmax()
    return min(round(depth / _CORNER_DEPTH_PER_RADIUS), max_radius_px)


def _find_sides(image: np.ndarray, text: np.ndarray, start: int, stop: int, search_px: int) -> slice | None:
    """Return the rows between the strongest horizontal edges near rows `start` and `stop`, or None."""
    height = len(image)
    sides = []
    for center, border in ((start, 0), (stop, height)):
        candidates = range(max(center - search_px, 1), min(center + search_px + 1, height))
        steps = {row: _measure_step(image, text, row) for row in candidates}
        row = max(steps, key=steps.__getitem__, default=border)
        if steps.get(row, 0) >= _MIN_SIDE_STEP:
            sides.append(row)
        elif abs(center - border) <= search_px:
            sides.append(border)
        elif np.median(image[candidates.start : candidates.stop]) < _MAX_BLACK_LEVEL:
            sides.append(center)  # A dark panel has no step on black, and inverting it there changes nothing.
        else:
            return None
    return slice(*sides) if sides[1] - sides[0] >= _MIN_PANEL_SIDE_PX else None


def _measure_step(image: np.ndarray, text: np.ndarray, row: int) -> float:
    """Return the mean magnitude over the channels of the median difference between `row` and the row above it."""
    is_valid = ~(text[row] | text[row - 1])
    if is_valid.mean() < _MIN_SIDE_SAMPLE_FRACTION:
        return 0
    return float(np.abs(np.median((image[row] - image[row - 1])[is_valid], 0)).mean())


def guess_support(mean_image: np.ndarray, background: np.ndarray, mask: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` that are nearer to `color` than `background` is, by Otsu's threshold."""
    direction = color - background
    alpha = np.vecdot(mean_image - background, direction) / (np.vecdot(direction, direction) + _STEP_NOISE**2)
    levels = (255 * alpha.clip(0, 1)).astype(np.uint8)
    threshold = cv2.threshold(levels[mask], 0, 1, cv2.THRESH_OTSU)[0]
    return mask & (levels > threshold)


def solve_coverage(
    images: np.ndarray, domain: np.ndarray, blend: Blend, initial: np.ndarray, prior: np.ndarray | None
) -> np.ndarray:
    """Return the float32 (H, W) coverage in [0, 1] whose edges best explain the gradients of `images`, (T, H, W, 3).

    The coverage m is 0 outside `domain`. It minimizes `sum(weight * |grad m - g| + perimeter_weight * |grad m|)` by
    primal-dual iteration from `initial`, where g is the median gradient in units of the overlay's step. An edge of the
    background leaves `domain` without enclosing anything, so the L1 norm rejects it as an outlier. A linear term
    draws m toward `prior`, the segmenter's coverage, which decides where the edges are ambiguous.
    """
    gradients, weights = zip(*(_measure_gradient(images, blend, axis) for axis in (0, 1)), strict=True)
    gradient = np.stack(gradients)
    weight = np.stack(weights)
    upper_bound = domain.astype(np.float32)
    coverage = upper_bound * initial
    extrapolated = coverage
    coverage_gradient = np.zeros_like(gradient)
    dual = np.zeros_like(gradient)
    # The cost of one difference is piecewise linear, with kinks at 0 and at g. These are its kinks and slopes.
    low_kink = _STEP_SIZE * np.minimum(gradient, 0)
    high_kink = _STEP_SIZE * np.maximum(gradient, 0)
    outer_slope = weight + _PERIMETER_WEIGHT
    middle_slope = np.sign(gradient) * (_PERIMETER_WEIGHT - weight)
    prior_slope = 0 if prior is None else _PRIOR_WEIGHT * (prior - _NEUTRAL_PRIOR)
    for binary_weight in np.linspace(-_MAX_BINARY_WEIGHT, _MAX_BINARY_WEIGHT, _ITERATION_COUNT).clip(0).tolist():
        np.subtract(extrapolated[1:], extrapolated[:-1], out=coverage_gradient[0, :-1])
        np.subtract(extrapolated[:, 1:], extrapolated[:, :-1], out=coverage_gradient[1, :, :-1])
        dual += _STEP_SIZE * coverage_gradient
        dual = np.maximum(np.minimum(dual - low_kink, middle_slope), dual - high_kink)
        dual = np.minimum(np.maximum(dual, -outer_slope), outer_slope)
        descent = dual[0] + dual[1] + binary_weight * (coverage - 0.5) + prior_slope
        descent[1:] -= dual[0, :-1]
        descent[:, 1:] -= dual[1, :, :-1]
        updated = np.minimum(np.maximum(coverage + _STEP_SIZE * descent, 0), upper_bound)
        extrapolated = 2 * updated - coverage
        coverage = updated
    return coverage


def _measure_gradient(images: np.ndarray, blend: Blend, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the forward difference along `axis` in units of the overlay's step, and its weight, both (H, W).

    The weight is low where the overlay has no contrast, the frames disagree, or the background is textured.
    """
    differences = np.diff(images, axis=axis + 1, append=images.take([-1], axis + 1))
    steps = np.float32(blend.opacity / (1 - blend.opacity / 2)) * (blend.color - images - differences / 2)
    squared_steps = np.vecdot(steps, steps)
    regularized = squared_steps + _STEP_NOISE**2
    gradients = np.vecdot(differences, steps) / regularized
    gradient = _compute_weighted_median(gradients, np.sqrt(regularized))
    deviation = np.median(np.abs(gradients - gradient), 0)
    magnitude = np.abs(gradient)
    # A gradient above 1 is too large for an edge of the overlay.
    weight = (squared_steps / regularized).mean(0) / np.maximum(magnitude, 1) ** 2
    magnitude = np.clip(2 * (magnitude - _TEXTURE_GRADIENT), 0, np.minimum(magnitude, 1))
    weight /= (1 + _CLUTTER_GAIN * deviation) * (1 + _CLUTTER_GAIN * cv2.blur(magnitude, _TEXTURE_WINDOW))
    return np.copysign(magnitude, gradient), weight


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted median along axis 0. `np.quantile` with weights loops over the other axes in Python."""
    order = values.argsort(0)
    cumulative_weights = np.take_along_axis(weights, order, 0).cumsum(0)
    ranks = np.count_nonzero(cumulative_weights < cumulative_weights[-1] / 2, 0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, ranks, 0), 0)[0]
