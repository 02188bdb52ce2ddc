"""Bicubic point sampling, and downsampling and upsampling by integer factors."""

import cv2
import numpy as np

from vinpaint.utils.float8 import LANE_COUNT, Float8, load_float8, store_float8
from vinpaint.utils.jit import f32, inline, kernel, u64
from vinpaint.utils.simd import ZEROS, Float4, add_scaled, load_float4

_KEYS_PARAMETER = f32(-0.75)
"""The parameter a of Keys' cubic kernel. This value preserves more detail than Catmull-Rom's -0.5."""


@inline
def _compute_cubic_weights(fraction: float) -> tuple[float, float, float, float]:
    """Return the weights of the samples at -1, 0, 1 and 2 for the position `fraction`, which is in [0, 1)."""
    complement = f32(1) - fraction
    first = _KEYS_PARAMETER * fraction * complement * complement
    last = _KEYS_PARAMETER * fraction * fraction * complement
    second = ((_KEYS_PARAMETER + f32(2)) * fraction - (_KEYS_PARAMETER + f32(3))) * fraction * fraction + f32(1)
    return first, second, f32(1) - first - second - last, last


@inline
def sample_bicubic(frames: np.ndarray, frame_index: int, x: float, y: float) -> Float4:
    """Return the RGBA of frame `frame_index` at (x, y), with a replicated border.

    `frames` is C-contiguous float32 (T, h, w, 3 or 4). With three channels, the fourth value is undefined.
    """
    _, height, width, channel_count = frames.shape
    x = f32(x)
    y = f32(y)
    # The right margin has one extra pixel, because `load_float4` reads one value past an RGB pixel.
    if 1 <= x < f32(width - 3) and 1 <= y < f32(height - 2):
        column = np.int32(x)
        row = np.int32(y)
        x_weights = _compute_cubic_weights(x - f32(column))
        y_weights = _compute_cubic_weights(y - f32(row))
        total = ZEROS
        start_index = ((frame_index * height + row - 1) * width + column - 1) * channel_count
        for tap_y in range(4):
            row_total = ZEROS
            for tap_x in range(4):
                pixel = load_float4(frames, start_index + (tap_y * width + tap_x) * channel_count)
                row_total = add_scaled(row_total, pixel, x_weights[tap_x])
            total = add_scaled(total, row_total, y_weights[tap_y])
        return total
    x = min(max(x, f32(0)), f32(width - 1))
    y = min(max(y, f32(0)), f32(height - 1))
    x_weights = _compute_cubic_weights(x - f32(int(x)))
    y_weights = _compute_cubic_weights(y - f32(int(y)))
    total = ZEROS
    for tap in range(16):
        pixel_y = min(max(int(y) + tap // 4 - 1, 0), height - 1)
        pixel_x = min(max(int(x) + tap % 4 - 1, 0), width - 1)
        pixel = (
            frames[frame_index, pixel_y, pixel_x, 0],
            frames[frame_index, pixel_y, pixel_x, 1],
            frames[frame_index, pixel_y, pixel_x, 2],
            frames[frame_index, pixel_y, pixel_x, channel_count - 1],
        )
        total = add_scaled(total, pixel, y_weights[tap // 4] * x_weights[tap % 4])
    return total


@inline
def create_block_buffer(side: int, channel_count: int) -> np.ndarray:
    """Return the `block` of `sample_bicubic_block`. Its extra rows and columns hold intermediate values."""
    return np.empty((side + 3, -(-side * channel_count // LANE_COUNT) * LANE_COUNT), np.float32)


@inline
def _apply_cubic_weights(values: np.ndarray, start: int, step: int, weights: tuple) -> Float8:
    total = weights[0] * load_float8(values, start)
    for tap in range(1, 4):
        total += weights[tap] * load_float8(values, start + tap * step)
    return total


@inline
def sample_bicubic_block(frames: np.ndarray, frame_index: int, x: float, y: float, block: np.ndarray) -> bool:
    """Set `block[i, j * C + c]` to channel c of `sample_bicubic` at (x + j, y + i), in a fraction of the time.

    `block` is from `create_block_buffer`. Return False, and leave it unchanged, if it is near the border of the frame.
    """
    _, height, width, channel_count = frames.shape
    row_count, row_length = block.shape
    if not (1 <= x < width - 3 - row_length // channel_count and 1 <= y < height + 2 - row_count):
        return False
    x_weights = _compute_cubic_weights(f32(x) - f32(int(x)))
    y_weights = _compute_cubic_weights(f32(y) - f32(int(y)))
    start = ((frame_index * height + int(y) - 1) * width + int(x) - 1) * channel_count
    for offset in range(0, row_length, LANE_COUNT):
        for row in range(row_count):
            values = _apply_cubic_weights(
                frames, start + row * width * channel_count + offset, channel_count, x_weights
            )
            store_float8(block, row * row_length + offset, values)
    for index in range(0, (row_count - 3) * row_length, LANE_COUNT):
        store_float8(block, index, _apply_cubic_weights(block, index, row_length, y_weights))
    return True


@kernel
def downsample_masked(image: np.ndarray, hole: np.ndarray, scale: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean RGB of the known pixels in each `scale` x `scale` block, and the known fraction of each block.

    `image` is (h, w, 3 or 4), and must be 0 inside `hole`.
    """
    height, width, channel_count = image.shape
    row_count = -(-height // scale)
    column_count = -(-width // scale)
    means = np.empty((row_count, column_count, 3), np.float32)
    known_fractions = np.empty((row_count, column_count), np.float32)
    column_sums = np.empty(width * channel_count, np.float32)
    column_masked_counts = np.empty(width, np.int32)
    flat_rows = image.reshape(height, width * channel_count)
    for row in range(row_count):
        column_sums[:] = 0
        column_masked_counts[:] = 0
        bottom = min(scale * (row + 1), height)
        for y in range(scale * row, bottom):
            for index in range(width * channel_count):
                column_sums[index] += flat_rows[y, index]
            for x in range(width):
                column_masked_counts[x] += hole[y, x]
        for column in range(column_count):
            red = f32(0)
            green = f32(0)
            blue = f32(0)
            masked_count = 0
            right = min(scale * (column + 1), width)
            for x in range(scale * column, right):
                offset = u64(x * channel_count)
                red += column_sums[offset]
                green += column_sums[offset + u64(1)]
                blue += column_sums[offset + u64(2)]
                masked_count += column_masked_counts[u64(x)]
            area = (right - scale * column) * (bottom - scale * row)
            normalizer = f32(1) / f32(max(area - masked_count, 1))
            means[row, column, 0] = red * normalizer
            means[row, column, 1] = green * normalizer
            means[row, column, 2] = blue * normalizer
            known_fractions[row, column] = 1 if masked_count == 0 else f32(area - masked_count) / f32(area)
    return means, known_fractions


def upsample_like(image: np.ndarray, scale: int, reference: np.ndarray) -> np.ndarray:
    """Upsample `image` bilinearly by `scale` to the shape of `reference`. A missing alpha channel is filled with 0."""
    if reference.shape[2] > image.shape[2]:
        image = np.pad(image, ((0, 0), (0, 0), (0, 1)))
    if scale > 1:
        image = cv2.resize(image, None, fx=scale, fy=scale)
    return image[: reference.shape[0], : reference.shape[1]]
