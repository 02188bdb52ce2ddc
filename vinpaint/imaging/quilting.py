"""Greedy filling of a hole with blocks of known pixels, which continues edges and repeating patterns.

Each block is selected by an exhaustive search that compares a context several times its size. A context of that size
spans the period of a pattern, which the small patches of `synthesis` do not.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.utils.jit import f32, kernel, u64

FEATURE_COUNT = 4
"""Luma, two chroma channels and roughness."""

_BLOCK_SIZE_LIMITS_PX = (4, 8)
_SEARCH_MARGIN_PX = 22
_MAX_SEARCH_RADIUS_PX = 128
"""The search radius is the inner radius of the hole plus the margin, up to this limit."""
_CONTEXT_RADIUS_BLOCKS = 1.5
_CONTEXT_SAMPLE_RADIUS = 6
"""A context is sampled on a grid that extends about this many points from its center."""
_FILLED_WEIGHT = f32(0.4)
"""The weight of a context pixel that an earlier block has filled, relative to a known pixel."""
_GUIDE_WEIGHT = f32(0.2)
"""The weight of a context pixel that still has its initial value."""
_OUTLINE_WEIGHT = f32(2)
"""Added to that weight on an outline."""
_BRIGHTNESS_TOLERANCE = f32(0.8)
"""The fraction of the squared mean luma difference that is not counted, as blending removes that difference."""
_MAX_TOLERATED_BRIGHTNESS = f32(0.06)
"""Caps that difference. Otherwise any plain surface, darkened or brightened, would outrank a texture."""
_COST_FLOOR = f32(2e-5)
_DISTANCE_PENALTY = f32(0.004)
"""The relative cost increase for each pixel of the offset."""
_REUSE_PENALTY = f32(0.3)
"""The relative cost increase for each earlier copy of a source pixel, which prevents visible repetition."""
_COHERENCE_FACTOR = f32(0.85)
"""The cost factor of an offset that an adjacent block uses."""
_MIN_OVERLAP_FRACTION = f32(0.25)
_MAX_COST = f32(1e30)
_EDGE_STRENGTH_FLOOR = 0.005

_DETAIL_SIGMAS_PX = (0.8, 3)
_DETAIL_SATURATION = 0.02
"""Detail is compressed above this amplitude, so that a few strong edges do not outweigh a faint pattern."""
_CORRELATION_GAIN = 3.0
_ENERGY_FLOOR_FRACTION = 0.05
"""Lowers the correlation of offsets with little overlap."""
_EPSILON = 1e-6


def quilt_hole(
    features: np.ndarray, hole: np.ndarray, unknown: np.ndarray, outlines: np.ndarray, hole_radius_px: float
) -> np.ndarray:
    """Return int32 (h, w, 2): the (dy, dx) from each pixel of `hole` to its source, or 0 if it has none.

    Args:
        features: (h, w, FEATURE_COUNT), with an initial estimate in `hole`.
        hole: The pixels to fill.
        unknown: The pixels that must not be copied, which include `hole`.
        outlines: (h, w), from 0 to 1 where the initial estimate has an outline, which the blocks must follow.
        hole_radius_px: The inner radius of `hole`.
    """
    block_size = int(np.clip(hole_radius_px, *_BLOCK_SIZE_LIMITS_PX))
    search_radius = int(min(hole_radius_px + _SEARCH_MARGIN_PX, _MAX_SEARCH_RADIUS_PX))
    # A source block has a margin of one known pixel, for the gradients across its border.
    block_kernel = np.ones((block_size, block_size), np.uint8)
    is_blocked = cv2.dilate(dilate(unknown).view(np.uint8), block_kernel, None, (0, 0), 1, cv2.BORDER_CONSTANT, (1,))
    planes = np.ascontiguousarray(np.moveaxis(features, -1, 0))
    known = (~unknown).astype(np.float32)
    offset_factors = _rate_offsets(planes[0], known, search_radius)
    weights = np.where(hole, _GUIDE_WEIGHT + _OUTLINE_WEIGHT * outlines, known)
    return _copy_blocks(planes, known, weights, hole, is_blocked.view(bool), offset_factors, block_size)


def _rate_offsets(luma: np.ndarray, known: np.ndarray, search_radius: int) -> np.ndarray:
    """Return a cost factor for each offset within `search_radius`, with the zero offset at the center.

    It is low where the detail of the known pixels correlates with itself: along lines, and at the periods of a pattern
    (compare He and Sun 2012). That keeps a pattern in phase where the context of a block shows none of it.
    """
    detail = cv2.GaussianBlur(luma, (0, 0), _DETAIL_SIGMAS_PX[0]) - cv2.GaussianBlur(luma, (0, 0), _DETAIL_SIGMAS_PX[1])
    detail = np.tanh(detail / _DETAIL_SATURATION) * known

    def compute_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return cv2.matchTemplate(np.pad(first, search_radius), second, cv2.TM_CCORR)

    energies = compute_correlation(detail * detail, known)
    energies = energies + energies[::-1, ::-1]
    correlations = (
        2 * compute_correlation(detail, detail) / (energies + _ENERGY_FLOOR_FRACTION * energies.max() + _EPSILON)
    )
    distances = np.hypot(*(np.indices(energies.shape, np.float32) - search_radius))
    return np.exp(-_CORRELATION_GAIN * correlations) * (1 + _DISTANCE_PENALTY * distances)


@kernel
def _raise_neighbor_priorities(
    priorities: np.ndarray, luma: np.ndarray, weights: np.ndarray, row: int, column: int, block_size: int
) -> None:
    """Add to the priority of each adjacent block the strength of the edges that lead to it from block (row, column)."""
    height, width = luma.shape
    xx = f32(0)
    xy = f32(0)
    yy = f32(0)
    weight_sum = f32(0)
    for y in range(row * block_size, min((row + 1) * block_size, height - 1)):
        for x in range(column * block_size, min((column + 1) * block_size, width - 1)):
            weight = min(weights[y, x], weights[y + 1, x], weights[y, x + 1])
            if weight >= _FILLED_WEIGHT:
                gradient_x = luma[y, x + 1] - luma[y, x]
                gradient_y = luma[y + 1, x] - luma[y, x]
                xx += gradient_x * gradient_x
                xy += gradient_x * gradient_y
                yy += gradient_y * gradient_y
                weight_sum += weight
    for neighbor in range(9):
        dy = neighbor // 3 - 1
        dx = neighbor % 3 - 1
        if 0 <= row + dy < priorities.shape[0] and 0 <= column + dx < priorities.shape[1]:
            # The gradient energy across the direction (dx, dy), minus that along it.
            anisotropy = ((yy - xx) * (dx * dx - dy * dy) - 4 * xy * dx * dy) / max(dx * dx + dy * dy, 1)
            edge_strength = np.sqrt(max(anisotropy, 0)) / block_size
            priorities[row + dy, column + dx] += (edge_strength + _EDGE_STRENGTH_FLOOR) * weight_sum


@kernel
def _copy_blocks(
    planes: np.ndarray,
    known: np.ndarray,
    weights: np.ndarray,
    hole: np.ndarray,
    is_blocked: np.ndarray,
    offset_factors: np.ndarray,
    block_size: int,
) -> np.ndarray:
    """Fill the blocks of `hole` from corners that are not blocked, and return the offsets.

    Blocks that an edge leads into are filled first (compare Criminisi et al. 2004). `weights` has the initial weight of
    each pixel in a context, and is updated.
    """
    height, width = hole.shape
    offsets = np.zeros((height, width, 2), np.int32)
    search_radius = len(offset_factors) // 2
    use_counts = np.zeros((height, width), np.float32)
    priorities = np.full((-(-height // block_size), -(-width // block_size)), -_MAX_COST, np.float32)
    for y in range(height):
        for x in range(width):
            if hole[y, x]:
                priorities[y // block_size, x // block_size] = 0
    for row in range(priorities.shape[0]):
        for column in range(priorities.shape[1]):
            _raise_neighbor_priorities(priorities, planes[0], weights, row, column, block_size)
    while priorities.max() >= 0:
        row, column = divmod(priorities.argmax(), priorities.shape[1])
        priorities[row, column] = -_MAX_COST
        top = row * block_size
        left = column * block_size
        min_y = max(top - search_radius, 0)
        min_x = max(left - search_radius, 0)
        stop_y = min(top + search_radius, height)
        stop_x = min(left + search_radius, width)
        search_bounds = min_y, min_x, stop_y, stop_x
        costs, brightness_changes = _compare_contexts(planes, known, weights, top, left, block_size, search_bounds)
        for neighbor in range(1, 9, 2):
            y = min(max(top + (neighbor // 3 - 1) * block_size + block_size // 2, 0), height - 1)
            x = min(max(left + (neighbor % 3 - 1) * block_size + block_size // 2, 0), width - 1)
            source_y = top + offsets[y, x, 0]
            source_x = left + offsets[y, x, 1]
            if min_y <= source_y < stop_y and min_x <= source_x < stop_x:
                costs[source_y - min_y, source_x - min_x] *= _COHERENCE_FACTOR
        best_cost = _MAX_COST
        best_y = -1
        best_x = -1
        for y in range(min_y, stop_y):
            for x in range(min_x, stop_x):
                cost = costs[y - min_y, x - min_x]
                if cost < _MAX_COST / 2 and not is_blocked[y, x]:
                    cost *= offset_factors[y - top + search_radius, x - left + search_radius]
                    cost *= 1 + _REUSE_PENALTY * use_counts[y + block_size // 2, x + block_size // 2]
                    if cost < best_cost:
                        best_cost = cost
                        best_y = y
                        best_x = x
        for y in range(top, min(top + block_size, height) if best_y >= 0 else top):
            for x in range(left, min(left + block_size, width)):
                if hole[y, x]:
                    source_y = y - top + best_y
                    source_x = x - left + best_x
                    offsets[y, x, 0] = source_y - y
                    offsets[y, x, 1] = source_x - x
                    use_counts[source_y, source_x] += 1
                    weights[y, x] = _FILLED_WEIGHT
                    for channel in range(FEATURE_COUNT):
                        planes[channel, y, x] = planes[channel, source_y, source_x]
                    planes[0, y, x] += brightness_changes[best_y - min_y, best_x - min_x]
        _raise_neighbor_priorities(priorities, planes[0], weights, row, column, block_size)
    return offsets


@kernel
def _compare_contexts(
    planes: np.ndarray,
    known: np.ndarray,
    weights: np.ndarray,
    top: int,
    left: int,
    block_size: int,
    search_bounds: tuple[int, int, int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the context of the block at (`top`, `left`) with that of each corner in `search_bounds`.

    `search_bounds` is (first y, first x, stop y, stop x). Return the costs and the mean luma differences.
    """
    height, width = known.shape
    min_y, min_x, stop_y, stop_x = search_bounds
    shape = stop_y - min_y, stop_x - min_x
    overlaps = np.zeros(shape, np.float32)
    costs = np.zeros(shape, np.float32)
    luma_sums = np.zeros(shape, np.float32)
    total_weight = f32(0)
    radius = int(_CONTEXT_RADIUS_BLOCKS * block_size)
    stride = max(radius // _CONTEXT_SAMPLE_RADIUS, 1)
    for dy in range(-radius, radius + 1, stride):
        y = top + block_size // 2 + dy
        for dx in range(-radius + (dy + radius) // stride % stride, radius + 1, stride):
            x = left + block_size // 2 + dx
            if not (0 <= y < height and 0 <= x < width and weights[y, x] > 0):
                continue
            weight = weights[y, x] * f32(np.exp(-(dx * dx + dy * dy) / (radius * radius)))
            total_weight += weight
            luma = planes[0, y, x]
            first_chroma = planes[1, y, x]
            second_chroma = planes[2, y, x]
            roughness = planes[3, y, x]
            first_x = max(min_x, left - x)
            column_count = max(min(stop_x, width + left - x) - first_x, 0)
            source_start = u64(first_x + x - left)
            sum_start = u64(first_x - min_x)
            for corner_y in range(max(min_y, top - y), min(stop_y, height + top - y)):
                source_y = u64(corner_y + y - top)
                row = u64(corner_y - min_y)
                for step in range(u64(column_count)):
                    source_x = source_start + step
                    overlap = weight * known[source_y, source_x]
                    luma_difference = luma - planes[0, source_y, source_x]
                    first_difference = first_chroma - planes[1, source_y, source_x]
                    second_difference = second_chroma - planes[2, source_y, source_x]
                    roughness_difference = roughness - planes[3, source_y, source_x]
                    overlaps[row, sum_start + step] += overlap
                    luma_sums[row, sum_start + step] += overlap * luma_difference
                    costs[row, sum_start + step] += overlap * (
                        luma_difference * luma_difference
                        + first_difference * first_difference
                        + second_difference * second_difference
                        + roughness_difference * roughness_difference
                    )
    for y in range(shape[0]):
        for x in range(shape[1]):
            overlap = overlaps[y, x]
            if overlap > _MIN_OVERLAP_FRACTION * total_weight:
                luma_sums[y, x] /= overlap
                tolerated_brightness = min(abs(luma_sums[y, x]), _MAX_TOLERATED_BRIGHTNESS)
                mean_cost = costs[y, x] / overlap - _BRIGHTNESS_TOLERANCE * tolerated_brightness**2
                # A partial overlap can omit the structure that a complete one would have to match.
                costs[y, x] = (mean_cost + _COST_FLOOR) * (total_weight / overlap) ** 2
            else:
                costs[y, x] = _MAX_COST
    return costs, luma_sums
