"""Sub-pixel matching of 8x8 patches that ignores masked pixels."""

import numpy as np

from vinpaint.motion.pyramid import PADDING_PX
from vinpaint.utils.float8 import LANE_COUNT, Float8, broadcast_float8, load_float8, store_float8, sum_lanes
from vinpaint.utils.jit import f32, inline, kernel

CELL_SIZE_PX = 4
"""The spacing of patches and mesh vertices. Vertex (row, column) is at (x, y) = CELL_SIZE_PX (column, row) - 0.5."""

# The channels of a match.
MATCH_DX = 0  # The displacement in pixels.
MATCH_DY = 1
TENSOR_XX = 2  # The structure tensor: how strongly the texture constrains the displacement in each direction.
TENSOR_XY = 3
TENSOR_YY = 4
MATCH_ERROR = 5  # The variance of the difference between the two patches.
MATCH_COVERAGE = 6  # The fraction of the patch that is known in both frames.
SOURCE_MEAN = 7  # The mean brightness of the patch in each frame, 0 to 255.
TARGET_MEAN = 8
MATCH_CHANNEL_COUNT = 9

_PATCH_SIZE_PX = LANE_COUNT
"""A row of a patch is one vector."""
_PATCH_AREA = _PATCH_SIZE_PX * _PATCH_SIZE_PX
_MIN_TOTAL_WEIGHT = 2.0
_FAILED_ERROR = f32(1e9)
_ZERO = f32(0)

# The offsets of the patches in the flat scratch buffer. `_compare_patch` reads the first two and writes the last two.
_TEMPLATE = 0
_TEMPLATE_WEIGHT = _PATCH_AREA
_GRADIENT_X = 2 * _PATCH_AREA
_GRADIENT_Y = 3 * _PATCH_AREA
_DIFFERENCE = 4 * _PATCH_AREA
_JOINT_WEIGHT = 5 * _PATCH_AREA
_SCRATCH_SIZE = 6 * _PATCH_AREA

_BRIGHTNESS_PENALTY = 0.05
_OVERLAP_PENALTY = 8
_OVERLAP_EPSILON = 0.01

_CANDIDATE_COUNT = 5
_LOOKAHEAD_CELLS = 2
"""The distance to the vertices on the right and below whose initial displacements are candidates."""
_MIN_CANDIDATE_DISTANCE_PX = 0.6
"""A candidate within this L1 distance of a tested displacement is skipped."""
_MAX_COST_RATIO = 0.9
"""A candidate replaces the best displacement if its cost is below this fraction of the best cost."""

# The damping of a Gauss-Newton step, per unit of weight, is a constant plus a fraction of the error.
_BASE_DAMPING = 0.1
_ERROR_DAMPING_FACTOR = 0.03
_MAX_STEP_PX = 1
_CONVERGED_STEP_PX = 0.04
_MAX_ERROR_GROWTH = 1.3
"""A step is rejected if the new error exceeds this factor times the current error, plus 1."""


@inline
def _load_template(image: np.ndarray, weight: np.ndarray, left: int, top: int, scratch: np.ndarray) -> float:
    """Store the patch at (left, top), its weights and its gradients in `scratch`, and return its total weight."""
    width = image.shape[1]
    weights = broadcast_float8(0)
    for row in range(_PATCH_SIZE_PX):
        start = (top + row) * width + left
        index = row * _PATCH_SIZE_PX
        gradient_x = 0.5 * (load_float8(image, start + 1) - load_float8(image, start - 1))
        gradient_y = 0.5 * (load_float8(image, start + width) - load_float8(image, start - width))
        weights += load_float8(weight, start)
        store_float8(scratch, _TEMPLATE_WEIGHT + index, load_float8(weight, start))
        store_float8(scratch, _TEMPLATE + index, load_float8(image, start))
        store_float8(scratch, _GRADIENT_X + index, gradient_x)
        store_float8(scratch, _GRADIENT_Y + index, gradient_y)
    return sum_lanes(weights)


@inline
def _interpolate_row(image: np.ndarray, start: int, fraction: float) -> Float8:
    """Return eight values of the flattened `image`, from the position `start + fraction` on."""
    values = load_float8(image, start)
    return values + fraction * (load_float8(image, start + 1) - values)


@inline
def _compare_patch(
    image: np.ndarray, weight: np.ndarray, x: float, y: float, scratch: np.ndarray
) -> tuple[float, float, float]:
    """Compare the template in `scratch` with the patch of `image` whose top-left corner is at (x, y).

    Return the variance and the mean of the difference, and the total weight. The total weight is 0 if the patch is
    out of bounds or mostly masked.
    """
    height, width = image.shape
    if not (0 <= x < width - _PATCH_SIZE_PX - 1 and 0 <= y < height - _PATCH_SIZE_PX - 1):
        return _FAILED_ERROR, _ZERO, _ZERO
    fraction_x = f32(x - int(x))
    fraction_y = f32(y - int(y))
    start = int(y) * width + int(x)
    nearest_start = int(y + 0.5) * width + int(x + 0.5)
    weights = broadcast_float8(0)
    differences = broadcast_float8(0)
    squares = broadcast_float8(0)
    upper = _interpolate_row(image, start, fraction_x)
    for row in range(_PATCH_SIZE_PX):
        index = row * _PATCH_SIZE_PX
        lower = _interpolate_row(image, start + (row + 1) * width, fraction_x)
        difference = upper + fraction_y * (lower - upper) - load_float8(scratch, _TEMPLATE + index)
        joint_weight = load_float8(weight, nearest_start + row * width) * load_float8(scratch, _TEMPLATE_WEIGHT + index)
        store_float8(scratch, _DIFFERENCE + index, difference)
        store_float8(scratch, _JOINT_WEIGHT + index, joint_weight)
        weights += joint_weight
        differences += joint_weight * difference
        squares += joint_weight * difference * difference
        upper = lower
    total_weight = sum_lanes(weights)
    if total_weight < _MIN_TOTAL_WEIGHT:
        return _FAILED_ERROR, _ZERO, _ZERO
    mean = sum_lanes(differences) / total_weight
    return max(sum_lanes(squares) / total_weight - mean * mean, _ZERO), mean, total_weight


@inline
def _compute_structure_tensor(scratch: np.ndarray, total_weight: float) -> tuple[float, float, float, float]:
    """Return the xx, xy and yy of the template's zero-mean gradients, and its mean, under the joint weights."""
    x_sums = broadcast_float8(0)
    y_sums = broadcast_float8(0)
    xx_sums = broadcast_float8(0)
    xy_sums = broadcast_float8(0)
    yy_sums = broadcast_float8(0)
    template_sums = broadcast_float8(0)
    for index in range(0, _PATCH_AREA, _PATCH_SIZE_PX):
        weight = load_float8(scratch, _JOINT_WEIGHT + index)
        gradient_x = load_float8(scratch, _GRADIENT_X + index)
        gradient_y = load_float8(scratch, _GRADIENT_Y + index)
        x_sums += weight * gradient_x
        y_sums += weight * gradient_y
        xx_sums += weight * gradient_x * gradient_x
        xy_sums += weight * gradient_x * gradient_y
        yy_sums += weight * gradient_y * gradient_y
        template_sums += weight * load_float8(scratch, _TEMPLATE + index)
    x_sum = sum_lanes(x_sums)
    y_sum = sum_lanes(y_sums)
    return (
        sum_lanes(xx_sums) - x_sum * x_sum / total_weight,
        sum_lanes(xy_sums) - x_sum * y_sum / total_weight,
        sum_lanes(yy_sums) - y_sum * y_sum / total_weight,
        sum_lanes(template_sums) / total_weight,
    )


@inline
def _project_residual(scratch: np.ndarray, mean_difference: float) -> tuple[float, float]:
    """Return the weighted dot products of the zero-mean difference with the template's x and y gradients."""
    x_sums = broadcast_float8(0)
    y_sums = broadcast_float8(0)
    for index in range(0, _PATCH_AREA, _PATCH_SIZE_PX):
        difference = load_float8(scratch, _DIFFERENCE + index) - mean_difference
        residual = load_float8(scratch, _JOINT_WEIGHT + index) * difference
        x_sums += residual * load_float8(scratch, _GRADIENT_X + index)
        y_sums += residual * load_float8(scratch, _GRADIENT_Y + index)
    return sum_lanes(x_sums), sum_lanes(y_sums)


@inline
def _compute_match_cost(error: float, mean_difference: float, total_weight: float) -> float:
    """Return the cost that ranks candidates: `error`, with penalties for a brightness change and a small overlap."""
    overlap_factor = 1 + _OVERLAP_PENALTY / (total_weight + _OVERLAP_EPSILON)
    return (error + _BRIGHTNESS_PENALTY * mean_difference * mean_difference + 1) * overlap_factor


@kernel
def match_patches(
    source: np.ndarray,
    source_weight: np.ndarray,
    target: np.ndarray,
    target_weight: np.ndarray,
    initial_mesh: np.ndarray,
    prior: np.ndarray,
    max_steps: int,
) -> np.ndarray:
    """Match the patch around each mesh vertex of the pyramid level `source` in the level `target`.

    Each patch starts from the best of `initial_mesh`, `prior` (both (rows, columns, 2)) and the displacements of its
    neighbors, and takes up to `max_steps` Gauss-Newton steps on the zero-mean squared difference. Return float32
    (rows, columns, MATCH_CHANNEL_COUNT), in which MATCH_COVERAGE is 0 for a patch without a match.
    """
    row_count, column_count = initial_mesh.shape[:2]
    matches = np.zeros((row_count, column_count, MATCH_CHANNEL_COUNT), np.float32)
    scratch = np.empty(_SCRATCH_SIZE, np.float32)
    tested = np.empty((_CANDIDATE_COUNT + 1, 2), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            left = PADDING_PX + CELL_SIZE_PX * column - _PATCH_SIZE_PX // 2
            top = PADDING_PX + CELL_SIZE_PX * row - _PATCH_SIZE_PX // 2
            matches[row, column, MATCH_DX] = initial_mesh[row, column, 0]
            matches[row, column, MATCH_DY] = initial_mesh[row, column, 1]
            if _load_template(source, source_weight, left, top, scratch) < _MIN_TOTAL_WEIGHT:
                continue

            # Select the best starting displacement.
            dx = initial_mesh[row, column, 0]
            dy = initial_mesh[row, column, 1]
            error, mean_difference, total_weight = _compare_patch(target, target_weight, left + dx, top + dy, scratch)
            if total_weight == 0:
                continue  # The patch moves into a hole or out of the frame, so any other match would be false.
            tested[0, 0] = dx
            tested[0, 1] = dy
            tested_count = 1
            is_best_in_scratch = True
            for candidate in range(_CANDIDATE_COUNT):
                if candidate == 0:
                    new_dx = matches[row, max(column - 1, 0), MATCH_DX]
                    new_dy = matches[row, max(column - 1, 0), MATCH_DY]
                elif candidate == 1:
                    new_dx = matches[max(row - 1, 0), column, MATCH_DX]
                    new_dy = matches[max(row - 1, 0), column, MATCH_DY]
                elif candidate == 2:
                    new_dx = initial_mesh[row, min(column + _LOOKAHEAD_CELLS, column_count - 1), 0]
                    new_dy = initial_mesh[row, min(column + _LOOKAHEAD_CELLS, column_count - 1), 1]
                elif candidate == 3:
                    new_dx = initial_mesh[min(row + _LOOKAHEAD_CELLS, row_count - 1), column, 0]
                    new_dy = initial_mesh[min(row + _LOOKAHEAD_CELLS, row_count - 1), column, 1]
                else:
                    new_dx = prior[row, column, 0]
                    new_dy = prior[row, column, 1]
                is_untested = True
                for index in range(tested_count):
                    distance = abs(new_dx - tested[index, 0]) + abs(new_dy - tested[index, 1])
                    is_untested &= distance > _MIN_CANDIDATE_DISTANCE_PX
                if not is_untested:
                    continue
                tested[tested_count, 0] = new_dx
                tested[tested_count, 1] = new_dy
                tested_count += 1
                new_error, new_mean, new_weight = _compare_patch(
                    target, target_weight, left + new_dx, top + new_dy, scratch
                )
                new_cost = _compute_match_cost(new_error, new_mean, new_weight)
                best_cost = _compute_match_cost(error, mean_difference, total_weight)
                is_best_in_scratch = new_cost < _MAX_COST_RATIO * best_cost
                if is_best_in_scratch:
                    dx = new_dx
                    dy = new_dy
                    error = new_error
                    mean_difference = new_mean
                    total_weight = new_weight
            if not is_best_in_scratch:
                _compare_patch(target, target_weight, left + dx, top + dy, scratch)

            # Refine the displacement by damped Gauss-Newton steps.
            xx, xy, yy, source_mean = _compute_structure_tensor(scratch, total_weight)
            damping = total_weight * (_BASE_DAMPING + _ERROR_DAMPING_FACTOR * error)
            determinant = (xx + damping) * (yy + damping) - xy * xy
            for _ in range(max_steps):
                rhs_x, rhs_y = _project_residual(scratch, mean_difference)
                step_x = f32(min(max(((yy + damping) * rhs_x - xy * rhs_y) / determinant, -_MAX_STEP_PX), _MAX_STEP_PX))
                step_y = f32(min(max(((xx + damping) * rhs_y - xy * rhs_x) / determinant, -_MAX_STEP_PX), _MAX_STEP_PX))
                if abs(step_x) + abs(step_y) < _CONVERGED_STEP_PX:
                    dx -= step_x
                    dy -= step_y
                    break
                new_error, new_mean, new_weight = _compare_patch(
                    target, target_weight, left + dx - step_x, top + dy - step_y, scratch
                )
                if new_error > _MAX_ERROR_GROWTH * error + 1:
                    break
                dx -= step_x
                dy -= step_y
                error = new_error
                mean_difference = new_mean
                total_weight = new_weight

            match = matches[row, column]
            match[MATCH_DX] = dx
            match[MATCH_DY] = dy
            match[MATCH_ERROR] = error
            match[MATCH_COVERAGE] = total_weight / _PATCH_AREA
            match[TENSOR_XX] = xx / _PATCH_AREA
            match[TENSOR_XY] = xy / _PATCH_AREA
            match[TENSOR_YY] = yy / _PATCH_AREA
            match[SOURCE_MEAN] = source_mean
            match[TARGET_MEAN] = source_mean + mean_difference
    return matches
