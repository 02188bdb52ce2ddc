"""Extrapolation of the motion of figures from their visible parts, in space and in time."""

from collections.abc import Iterable, Iterator

import numpy as np

from vinpaint.imaging.blending import WEIGHT_EPSILON, diffuse_values
from vinpaint.motion.dense_flow import make_coordinate_grid
from vinpaint.motion.mesh_flow import MeshFlow
from vinpaint.motion.patch_matching import CELL_SIZE_PX, MATCH_COVERAGE, MATCH_DY, MATCH_ERROR, TENSOR_XX, TENSOR_YY

_MIN_MATCH_COVERAGE = 0.2
_TEXTURE_GAIN = 0.1
"""A match has half the weight if its texture times this equals its error."""
_OUTLIER_SCALE_PX = 0.7

_RIDGE_VARIANCE_CELLS = 200
"""Added to the variance of the vertex positions in an affine fit, so that a small figure only translates."""
_STILL_WEIGHT = 1e-6
"""The weight with which every vertex follows the camera."""
_HIDDEN_DECAY = 0.8
"""The factor by which the weight of a hidden vertex falls in each frame."""
_HIDDEN_WEIGHT = 0.1
"""The weight of a hidden vertex relative to a visible one."""
_ACCELERATION_SCALE_PX = 2
_ZERO_ACCELERATION_WEIGHT = 0.01


def rate_matches(flow: MeshFlow) -> np.ndarray:
    """Return (rows, columns): how well each vertex of `flow.mesh` is measured, from 0 without a match to 1."""
    matches = flow.matches
    texture = _TEXTURE_GAIN * (matches[..., TENSOR_XX] + matches[..., TENSOR_YY])
    coverage = matches[..., MATCH_COVERAGE] * (matches[..., MATCH_COVERAGE] >= _MIN_MATCH_COVERAGE)
    dx, dy = np.moveaxis(matches[..., : MATCH_DY + 1] - flow.mesh, -1, 0)
    inlier_weights = 1 / (1 + (dx * dx + dy * dy) / _OUTLIER_SCALE_PX**2)
    return coverage * inlier_weights * texture / (matches[..., MATCH_ERROR] + 1 + texture)


def extrapolate_figure_motion(
    steps: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]],
) -> Iterator[np.ndarray]:
    """Yield for each of `steps` the mesh that moves every vertex like the figures near it.

    A figure that enters a hole keeps its velocity, plus the acceleration of its visible parts.

    Args:
        steps: For each frame in order: its mesh to the frame before it in that order, the camera's part of that mesh,
            the result of `rate_matches`, and whether each vertex is on a visible figure.
    """
    history = None
    for mesh, camera_mesh, match_weights, is_figure in steps:
        motion = mesh - camera_mesh
        weights = total_weights = (match_weights * is_figure)[..., None]
        if history is not None:
            hidden_motion, hidden_weights = _advect_vertices(*history, camera_mesh)
            hidden_motion += _interpolate_acceleration(motion - hidden_motion, np.minimum(weights, hidden_weights))
            is_hidden = match_weights[..., None] == 0
            motion = np.where(is_hidden, hidden_motion, motion)
            total_weights = weights + _HIDDEN_DECAY * hidden_weights * is_hidden
            weights = np.where(is_hidden, _HIDDEN_WEIGHT * total_weights, weights)
        has_motion = weights > _STILL_WEIGHT
        motion = fit_local_affine(motion * has_motion, weights + _STILL_WEIGHT)
        history = motion, total_weights
        yield motion + camera_mesh


def fit_local_affine(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return at each cell of `values` (h, w, 2) an affine fit to the cells near it (moving least squares).

    `weights` is (h, w, 1) and positive.
    """
    grid = make_coordinate_grid(values.shape)
    x, y = np.split(grid - grid[-1, -1] / 2, 2, axis=-1)
    moments = diffuse_values(np.dstack([values, values * x, values * y, x, y, x * x, x * y, y * y, x**0]) * weights)
    moments /= moments[..., -1:]
    mean, value_x, value_y = np.split(moments[..., :6], 3, axis=-1)
    mean_x, mean_y, xx, xy, yy = np.split(moments[..., 6:-1], 5, axis=-1)
    xx = xx - mean_x * mean_x + _RIDGE_VARIANCE_CELLS
    xy = xy - mean_x * mean_y
    yy = yy - mean_y * mean_y + _RIDGE_VARIANCE_CELLS
    determinant = xx * yy - xy * xy
    x_factor = (yy * (x - mean_x) - xy * (y - mean_y)) / determinant
    y_factor = (xx * (y - mean_y) - xy * (x - mean_x)) / determinant
    return mean + (value_x - mean * mean_x) * x_factor + (value_y - mean * mean_y) * y_factor


def _advect_vertices(motion: np.ndarray, weights: np.ndarray, camera_mesh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each vertex one frame onward. Return the weighted mean motion and the total weight that arrive at each."""
    row_count, column_count = motion.shape[:2]
    positions = np.indices((row_count, column_count))[::-1] - np.moveaxis(motion + camera_mesh, -1, 0) / CELL_SIZE_PX
    column, row = np.rint(positions).astype(int)
    is_inside = (column >= 0) & (column < column_count) & (row >= 0) & (row < row_count)
    indices = (row * column_count + column)[is_inside]
    channels = np.dstack([motion * weights, weights])[is_inside].T
    sums = np.stack([np.bincount(indices, channel, row.size) for channel in channels], axis=-1).astype(np.float32)
    sums = sums.reshape(row_count, column_count, -1)
    return sums[..., :2] / (sums[..., 2:] + WEIGHT_EPSILON), sums[..., 2:]


def _interpolate_acceleration(acceleration: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate `acceleration` (rows, columns, 2), with less weight on large values and a pull toward 0."""
    weights = weights / (1 + np.square(acceleration).sum(axis=-1, keepdims=True) / _ACCELERATION_SCALE_PX**2)
    sums = diffuse_values(np.dstack([acceleration * weights, weights]))
    return sums[..., :2] / (sums[..., 2:] + _ZERO_ACCELERATION_WEIGHT)
