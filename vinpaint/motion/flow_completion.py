"""Temporal flow completion: content that enters a hole retains its motion relative to its surroundings."""

import cv2
import numpy as np

from vinpaint.imaging.blending import WEIGHT_EPSILON, diffuse_values
from vinpaint.motion.dense_flow import make_coordinate_grid
from vinpaint.motion.mesh import sample_at_vertices
from vinpaint.motion.patch_matching import CELL_SIZE_PX
from vinpaint.utils.jit import f32, kernel
from vinpaint.utils.medians import compute_channel_medians

_OUTLIER_SCALE_PX = 0.3
"""An acceleration this far from the median has half the weight, because it may be the moving edge of a layer."""
_MASKED_THRESHOLD = 0.3
"""A vertex is unknown if the bilinear hole mask of the previous frame exceeds this at its displaced position."""


def complete_flow_temporally(meshes: np.ndarray, camera_meshes: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Return a copy of `meshes` in which the motion inside `holes` is extrapolated from earlier frames.

    `meshes[t]` (rows, columns, 2) maps frame t to frame t - 1, and `camera_meshes[t]` is the camera's part of that
    motion. `holes` is bool (T, h, w). The motion in a hole is that of the same content one frame earlier, plus an
    acceleration that is interpolated from outside the hole.
    """
    completed = meshes.copy()
    grid = make_coordinate_grid(meshes.shape[1:3])

    def warp_vertex_values(values: np.ndarray, mesh: np.ndarray, border_mode: int) -> np.ndarray:
        """Sample `values` at the vertices displaced by `mesh`. A constant border has the value 1."""
        return cv2.remap(values, grid + mesh / CELL_SIZE_PX, None, cv2.INTER_LINEAR, None, border_mode, 1.0)

    for index in range(2, len(meshes)):
        previous_hole = sample_at_vertices(holes[index - 1]).astype(np.float32)
        is_unknown = warp_vertex_values(previous_hole, meshes[index], cv2.BORDER_CONSTANT) > _MASKED_THRESHOLD
        is_unknown |= sample_at_vertices(holes[index])
        if is_unknown.all() or not holes[index - 1 : index + 1].any():
            continue
        object_motion = completed[index - 1] - camera_meshes[index - 1]
        advected = _advect_mesh(object_motion, camera_meshes[index], compute_channel_medians(object_motion))
        predicted = camera_meshes[index] + warp_vertex_values(object_motion, advected, cv2.BORDER_REPLICATE)
        acceleration = _interpolate_acceleration(meshes[index] - predicted, is_unknown)
        np.copyto(completed[index], predicted + acceleration, where=is_unknown[..., None])
    return completed


def _interpolate_acceleration(acceleration: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    """Interpolate `acceleration` (rows, columns, 2) from the known vertices, with less weight on outliers."""
    median = compute_channel_medians(acceleration.reshape(-1, 2).compress(~is_unknown.ravel(), axis=0))
    sums = diffuse_values(_weight_accelerations(acceleration, is_unknown, median))
    return sums[..., :2] / (sums[..., 2:] + WEIGHT_EPSILON)


@kernel
def _weight_accelerations(acceleration: np.ndarray, is_unknown: np.ndarray, median: np.ndarray) -> np.ndarray:
    """Return (rows, columns, 3): `acceleration` times each vertex's weight, and that weight."""
    row_count, column_count = is_unknown.shape
    weighted = np.zeros((row_count, column_count, 3), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            if not is_unknown[row, column]:
                dx = acceleration[row, column, 0]
                dy = acceleration[row, column, 1]
                squared_deviation = (dx - median[0]) ** 2 + (dy - median[1]) ** 2
                weight = f32(1) / (f32(1) + squared_deviation / f32(_OUTLIER_SCALE_PX**2))
                weighted[row, column, 0] = weight * dx
                weighted[row, column, 1] = weight * dy
                weighted[row, column, 2] = weight
    return weighted


@kernel
def _advect_mesh(object_motion: np.ndarray, camera_mesh: np.ndarray, median_motion: np.ndarray) -> np.ndarray:
    """Scatter the total motion of each vertex to the vertex nearest to its position in the next frame.

    Where several arrive at one vertex, the motion farthest from the median is kept, as the likely foreground.
    """
    row_count, column_count, _ = object_motion.shape
    advected = np.empty((row_count, column_count, 2), np.float32)
    deviations = np.zeros((row_count, column_count), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            advected[row, column, 0] = camera_mesh[row, column, 0] + median_motion[0]
            advected[row, column, 1] = camera_mesh[row, column, 1] + median_motion[1]
    for row in range(row_count):
        for column in range(column_count):
            dx = camera_mesh[row, column, 0] + object_motion[row, column, 0]
            dy = camera_mesh[row, column, 1] + object_motion[row, column, 1]
            x = column - dx / CELL_SIZE_PX + 0.5
            y = row - dy / CELL_SIZE_PX + 0.5
            deviation = abs(object_motion[row, column, 0] - median_motion[0])
            deviation += abs(object_motion[row, column, 1] - median_motion[1])
            if 0 <= x < column_count and 0 <= y < row_count and deviation >= deviations[int(y), int(x)]:
                deviations[int(y), int(x)] = deviation
                advected[int(y), int(x), 0] = dx
                advected[int(y), int(x), 1] = dy
    return advected
