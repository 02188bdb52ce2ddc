"""Sampling of full-resolution pixels along tracks that were traced at a lower resolution."""

import numpy as np

from vinpaint.imaging.resampling import create_block_buffer, sample_bicubic, sample_bicubic_block
from vinpaint.motion.tracing import TRACK_DX, TRACK_DY, TRACK_FRAME
from vinpaint.utils.jit import f32, kernel, u64
from vinpaint.utils.simd import load_float4

_MAX_NEIGHBOR_DISTANCE_PX = 1
"""A neighboring track contributes to the gradient if its displacement is within this L1 distance."""
_MAX_BLOCK_DEFORMATION_PX = 0.125
"""A block is sampled as a pure translation if that displaces none of its pixels by more than this along an axis."""
_MIN_WEIGHT = f32(1e-3)

# The BT.601 luma coefficients.
_LUMA_RED = f32(0.299)
_LUMA_GREEN = f32(0.587)
_LUMA_BLUE = f32(0.114)


@kernel
def sample_along_tracks(
    frames: np.ndarray,
    tracks: np.ndarray,
    weights: np.ndarray,
    illumination: np.ndarray,
    mask: np.ndarray,
    left: int,
    top: int,
    scale: int,
) -> np.ndarray:
    """Return the weighted sum of the source pixels of K sets of tracks, for each pixel in `mask`.

    `frames` is (T, height, width, C), and the corner of the bool (h, w) `mask` is at (left, top). `tracks`
    (K, rows, columns, 4) and `weights` (K, rows, columns) have one entry for each block of `scale` x `scale` pixels.
    `illumination[t]` is the (gain, offset) that maps the brightness of frame t to that of the output. The result is
    (h, w, C + 1); its last channel is the sum of the weights, which is 0 for a pixel without a source.
    """
    height, width = mask.shape
    set_count, row_count, column_count = weights.shape
    channel_count = frames.shape[3]
    sums = np.zeros((height, width, channel_count + 1), np.float32)
    gradients = np.zeros((2, 3), np.float32)  # The derivatives of (dx, dy, weight) along x and along y.
    block_center = f32((scale - 1) / 2)
    block = create_block_buffer(scale, channel_count)
    for row in range(row_count):
        bottom = min(scale * (row + 1), height)
        for set_index in range(set_count):
            for column in range(column_count):
                if weights[set_index, row, column] <= 0 or tracks[set_index, row, column, TRACK_FRAME] < 0:
                    continue
                frame_index = int(tracks[set_index, row, column, TRACK_FRAME])
                dx = tracks[set_index, row, column, TRACK_DX]
                dy = tracks[set_index, row, column, TRACK_DY]

                # The track varies linearly within a block, as estimated from neighbors with the same source frame.
                for axis in range(2 if scale > 1 else 0):
                    dx_change = f32(0)
                    dy_change = f32(0)
                    weight_change = f32(0)
                    neighbor_count = f32(0)
                    for side in (-1, 1):
                        neighbor_row = min(max(row + side * axis, 0), row_count - 1)
                        neighbor_column = min(max(column + side * (1 - axis), 0), column_count - 1)
                        weight_change += side * weights[set_index, neighbor_row, neighbor_column]
                        dx_difference = tracks[set_index, neighbor_row, neighbor_column, TRACK_DX] - dx
                        dy_difference = tracks[set_index, neighbor_row, neighbor_column, TRACK_DY] - dy
                        if (
                            tracks[set_index, neighbor_row, neighbor_column, TRACK_FRAME] == frame_index
                            and abs(dx_difference) + abs(dy_difference) < _MAX_NEIGHBOR_DISTANCE_PX
                        ):
                            dx_change += f32(side) * dx_difference
                            dy_change += f32(side) * dy_difference
                            neighbor_count += f32(1)
                    gradients[axis, 0] = dx_change / max(neighbor_count, f32(1))
                    gradients[axis, 1] = dy_change / max(neighbor_count, f32(1))
                    gradients[axis, 2] = weight_change / (2 * scale)

                max_gradient = max(
                    abs(gradients[0, 0]) + abs(gradients[1, 0]), abs(gradients[0, 1]) + abs(gradients[1, 1])
                )
                is_translated = (
                    scale > 1
                    and max_gradient * block_center <= _MAX_BLOCK_DEFORMATION_PX
                    and sample_bicubic_block(
                        frames, frame_index, left + scale * (column + dx), top + scale * (row + dy), block
                    )
                )
                gain_change = illumination[frame_index, 0] - f32(1)
                brightness_offset = illumination[frame_index, 1]
                for y in range(scale * row, bottom):
                    offset_y = f32(y - scale * row) - block_center
                    line_x = f32(left) + f32(scale) * dx + offset_y * gradients[1, 0]
                    line_y = f32(top + y) + f32(scale) * dy + offset_y * gradients[1, 1]
                    line_weight = weights[set_index, row, column] + offset_y * gradients[1, 2]
                    for x in range(scale * column, min(scale * (column + 1), width)):
                        if mask[u64(y), u64(x)]:
                            offset_x = f32(x - scale * column) - block_center
                            if is_translated:
                                index = (y - scale * row) * block.shape[1] + (x - scale * column) * channel_count
                                red, green, blue, alpha = load_float4(block, index)
                            else:
                                source_x = line_x + f32(x) + offset_x * gradients[0, 0]
                                source_y = line_y + offset_x * gradients[0, 1]
                                red, green, blue, alpha = sample_bicubic(frames, frame_index, source_x, source_y)
                            weight = max(line_weight + offset_x * gradients[0, 2], _MIN_WEIGHT)
                            luma = _LUMA_RED * red + _LUMA_GREEN * green + _LUMA_BLUE * blue
                            correction = gain_change * luma + brightness_offset
                            sums[u64(y), u64(x), 0] += weight * (red + correction)
                            sums[u64(y), u64(x), 1] += weight * (green + correction)
                            sums[u64(y), u64(x), 2] += weight * (blue + correction)
                            sums[u64(y), u64(x), u64(channel_count)] += weight
                            if channel_count > 3:
                                sums[u64(y), u64(x), 3] += weight * alpha
    return sums
