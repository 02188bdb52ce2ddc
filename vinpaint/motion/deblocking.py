"""Removal of the block edges that `track_sampling` leaves where adjacent blocks have different sources."""

import numpy as np

from vinpaint.motion.tracing import TRACK_DX, TRACK_DY, TRACK_FRAME
from vinpaint.utils.jit import f32, inline, kernel, u64

_MAX_TRACK_DISTANCE_PX = 0.5
"""Two tracks to one frame have the same source if their displacements are within this L1 distance."""
_SOURCE_CHANGE_GAIN = f32(3)
"""An edge is removed completely if the reciprocal of this fraction of the weight changes its source."""
_MIN_STRENGTH = 0.1
_EPSILON = f32(1e-9)


@kernel
def measure_source_changes(tracks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (2, rows, columns): from 0 to 1, how much the sources of each block differ from those above and left.

    `tracks` is (K, rows, columns, 4), and `weights` is (K, rows, columns).
    """
    set_count, row_count, column_count = weights.shape
    changes = np.zeros((2, row_count, column_count), np.float32)
    for axis in range(2):
        for row in range(1 - axis, row_count):
            for column in range(axis, column_count):
                total_weight = f32(0)
                changed_weight = f32(0)
                for set_index in range(set_count):
                    current = u64(set_index), u64(row), u64(column)
                    previous = u64(set_index), u64(row - 1 + axis), u64(column - axis)
                    weight = weights[current] + weights[previous]
                    if weight > 0:
                        distance = abs(tracks[(*current, TRACK_DX)] - tracks[(*previous, TRACK_DX)])
                        distance += abs(tracks[(*current, TRACK_DY)] - tracks[(*previous, TRACK_DY)])
                        is_same_frame = tracks[(*current, TRACK_FRAME)] == tracks[(*previous, TRACK_FRAME)]
                        is_same_source = is_same_frame and distance < _MAX_TRACK_DISTANCE_PX
                        changed_weight += abs(weights[current] - weights[previous]) if is_same_source else weight
                        total_weight += weight
                changes[axis, row, column] = min(_SOURCE_CHANGE_GAIN * changed_weight / (total_weight + _EPSILON), 1)
    return changes


@kernel
def remove_block_edges(image: np.ndarray, mask: np.ndarray, source_changes: np.ndarray, scale: int) -> None:
    """Turn each step between two blocks of `scale` pixels in `mask` into a ramp between their centers, in place.

    That is the shape of an upsampled step, so a correction at the resolution of the blocks can cancel it. A step is
    kept if it is no stronger than the adjacent gradients, or if its entry in `source_changes` is 0.
    """
    height, width = mask.shape
    for axis in range(2):
        dy = 1 - axis
        dx = axis
        for row in range(dy, (height - dy * max(scale // 2, 2)) // scale + dy):
            for column in range(dx, (width - dx * max(scale // 2, 2)) // scale + dx):
                strength = source_changes[axis, row, column]
                if strength < _MIN_STRENGTH:
                    continue
                step_energy = _EPSILON
                gradient_energy = f32(0)
                for offset in range(scale):
                    y = scale * row + offset * dx
                    x = scale * column + offset * dy
                    for channel in range(3):
                        step, energy = _measure_step(image, y, x, dy, dx, channel)
                        step_energy += step * step
                        gradient_energy += energy
                strength *= f32(1) - gradient_energy / step_energy
                for offset in range(scale if strength >= _MIN_STRENGTH else 0):
                    y = scale * row + offset * dx
                    x = scale * column + offset * dy
                    for channel in range(3):
                        step = strength * _measure_step(image, y, x, dy, dx, channel)[0]
                        for distance in range(scale // 2):
                            before = u64(y - (distance + 1) * dy), u64(x - (distance + 1) * dx)
                            after = u64(y + distance * dy), u64(x + distance * dx)
                            if not (mask[before] and mask[after]):
                                break
                            change = step * f32(0.5 - (distance + 0.5) / scale)
                            image[(*before, channel)] += change
                            image[(*after, channel)] -= change


@inline
def _measure_step(image: np.ndarray, y: int, x: int, dy: int, dx: int, channel: int) -> tuple[float, float]:
    """Return by how much the difference that ends at (x, y) exceeds the adjacent two, and their mean square."""
    previous = image[u64(y - dy), u64(x - dx), u64(channel)]
    current = image[u64(y), u64(x), u64(channel)]
    before = previous - image[u64(y - 2 * dy), u64(x - 2 * dx), u64(channel)]
    after = image[u64(y + dy), u64(x + dx), u64(channel)] - current
    return current - previous - (before + after) * f32(0.5), (before * before + after * after) * f32(0.5)
