"""Membrane interpolation across a hole, and seamless blending of a fill with its surroundings."""

import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, kernel, u64
from vinpaint.utils.simd import ZEROS, add_scaled, load_float4

WEIGHT_EPSILON = f32(1e-30)
"""Added to the weight channel of `diffuse_values` before dividing by it."""

_MAX_CHANNEL_COUNT = 4
"""A loop to this constant with a test against the channel count is unrolled, unlike a loop to the channel count."""
_COARSEST_SIDE = 2
_CROP_MARGIN_PX = 2
_BOUNDARY_CORRECTION_GAIN = 0.3
"""The fraction of a boundary point's interpolation residual that is added to each adjacent hole pixel."""


def fill_with_membrane(image: np.ndarray, hole: np.ndarray) -> None:
    """Overwrite `hole` in the float32 (h, w, 1 to 4) `image` with an interpolation of the pixels on its boundary.

    A hole that covers the whole image is set to 0.
    """
    if not hole.any():
        return
    slices = bounds(hole).expand(_CROP_MARGIN_PX).intersection(Rect(0, 0, *hole.shape[::-1])).slices
    crop = np.ascontiguousarray(image[slices])
    crop_hole = np.ascontiguousarray(hole[slices])
    points, values = _clear_hole_and_collect_boundary(crop, crop_hole, dilate(crop_hole))
    _add_membrane(crop, crop_hole, points, values)
    image[slices] = crop


def blend_seamlessly(frame: np.ndarray, hole: np.ndarray, weighted_fill: np.ndarray) -> np.ndarray:
    """Return a copy of `frame` (h, w, C) with a fill in `hole`, plus a membrane that cancels the seam.

    `weighted_fill` (h, w, C + 1) is a weighted sum whose last channel is the sum of the weights. The membrane
    interpolates `frame` minus the fill from the pixels outside `hole` that have a nonzero weight. Hole pixels with a
    weight of 0 are interpolated.
    """
    blended = frame.copy()
    unfilled, points, differences = _paste_fill(blended, hole, weighted_fill)
    _add_membrane(blended, hole, points, differences)
    fill_with_membrane(blended, unfilled)
    return blended


@kernel
def _clear_hole_and_collect_boundary(
    image: np.ndarray, hole: np.ndarray, dilated_hole: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Set `hole` to 0 in `image`. Return the points (N, 2: y, x) and values (N, C) of `dilated_hole` minus `hole`."""
    height, width, channel_count = image.shape
    points = np.empty((hole.size, 2), np.int32)
    values = np.empty((hole.size, channel_count), np.float32)
    point_count = 0
    for y in range(height):
        for x in range(width):
            if hole[y, x]:
                for channel in range(channel_count):
                    image[y, x, channel] = 0
            elif dilated_hole[y, x]:
                points[point_count, 0] = y
                points[point_count, 1] = x
                for channel in range(channel_count):
                    values[point_count, channel] = image[y, x, channel]
                point_count += 1
    return points[:point_count], values[:point_count]


@kernel
def _paste_fill(
    frame: np.ndarray, hole: np.ndarray, weighted_fill: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Write the normalized `weighted_fill` into `hole` in `frame`.

    Return a bool mask of the hole pixels with a weight of 0, and the points (N, 2: y, x) and differences (N, C) where
    the fill overlaps known pixels.
    """
    height, width, channel_count = frame.shape
    unfilled = np.zeros((height, width), np.bool_)
    points = np.empty((hole.size, 2), np.int32)
    differences = np.empty((hole.size, channel_count), np.float32)
    point_count = 0
    for y in range(height):
        for x in range(width):
            weight = weighted_fill[y, x, u64(channel_count)]
            if weight == 0:
                unfilled[y, x] = hole[y, x]
            elif hole[y, x]:
                normalizer = f32(1) / weight
                for channel in range(_MAX_CHANNEL_COUNT):
                    if channel < channel_count:
                        frame[y, x, channel] = weighted_fill[y, x, channel] * normalizer
            else:
                points[point_count, 0] = y
                points[point_count, 1] = x
                for channel in range(channel_count):
                    differences[point_count, channel] = frame[y, x, channel] - weighted_fill[y, x, channel] / weight
                point_count += 1
    return unfilled, points[:point_count], differences[:point_count]


def _add_membrane(image: np.ndarray, hole: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
    """Add an interpolation of `values` (N, C) at `points` (N, 2: y, x) to `hole` in the C-contiguous `image`."""
    if len(points):
        sums = diffuse_values(_splat_points(points, values, *hole.shape))
        _add_upsampled_membrane(image, hole, points, values, sums)


@kernel
def _splat_points(points: np.ndarray, values: np.ndarray, height: int, width: int) -> np.ndarray:
    """Accumulate `values` bilinearly on a half-resolution grid, with the weights as an extra channel.

    The grid has an extra row, so that `load_float4` stays in bounds at the last cell that is used.
    """
    channel_count = values.shape[1]
    sums = np.zeros((height // 2 + 2, width // 2 + 2, channel_count + 1), np.float32)
    for index in range(len(points)):
        y = points[index, 0]
        x = points[index, 1]
        for corner in range(4):
            row = (y + corner // 2) // 2
            column = (x + corner % 2) // 2
            sums[row, column, channel_count] += 0.25
            for channel in range(channel_count):
                sums[row, column, channel] += 0.25 * values[index, channel]
    return sums


@kernel
def _add_upsampled_membrane(
    image: np.ndarray, hole: np.ndarray, points: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """Normalize the half-resolution `sums` by their last channel, and add them bilinearly to `hole` in `image`."""
    height, width, channel_count = image.shape
    row_count, column_count, cell_size = sums.shape
    membrane = sums.copy()
    for row in range(row_count):
        for column in range(column_count):
            normalizer = f32(1) / (sums[row, column, channel_count] + WEIGHT_EPSILON)
            for channel in range(channel_count):
                membrane[row, column, channel] *= normalizer
    quarter = f32(0.25)
    for y in range(height):
        upper_start = y // 2 * column_count
        lower_start = (y + 1) // 2 * column_count
        for x in range(width):
            if hole[u64(y), u64(x)]:
                mean = add_scaled(ZEROS, load_float4(membrane, (upper_start + x // 2) * cell_size), quarter)
                mean = add_scaled(mean, load_float4(membrane, (upper_start + (x + 1) // 2) * cell_size), quarter)
                mean = add_scaled(mean, load_float4(membrane, (lower_start + x // 2) * cell_size), quarter)
                mean = add_scaled(mean, load_float4(membrane, (lower_start + (x + 1) // 2) * cell_size), quarter)
                for channel in range(_MAX_CHANNEL_COUNT):
                    if channel < channel_count:
                        image[u64(y), u64(x), u64(channel)] += mean[channel]
    # Half resolution is too coarse next to the boundary, so those hole pixels also get a part of the residual.
    for index in range(len(points)):
        y = points[index, 0]
        x = points[index, 1]
        for channel in range(channel_count):
            interpolated = 0.5 * (membrane[y // 2, x // 2, channel] + membrane[(y + 1) // 2, (x + 1) // 2, channel])
            residual = values[index, channel] - interpolated
            for neighbor in range(1, 9, 2):  # The odd indices of a 3x3 neighborhood share an edge with its center.
                neighbor_y = y + neighbor // 3 - 1
                neighbor_x = x + neighbor % 3 - 1
                if 0 <= neighbor_y < height and 0 <= neighbor_x < width and hole[neighbor_y, neighbor_x]:
                    image[neighbor_y, neighbor_x, channel] += _BOUNDARY_CORRECTION_GAIN * residual


@kernel
def diffuse_values(weighted_values: np.ndarray) -> np.ndarray:
    """Convolve (h, w, C) with a kernel of unbounded support that decays as 1 / distance^3, using one pyramid.

    If the input is values times weights, with the weights as the last channel, then the output divided by its last
    channel approximates a membrane interpolation of the values (compare mean-value coordinates).
    """
    levels = [weighted_values.copy()]
    while max(levels[-1].shape[0], levels[-1].shape[1]) > _COARSEST_SIDE:
        row_count, column_count, channel_count = levels[-1].shape
        levels.append(np.zeros((row_count // 2 + 1, column_count // 2 + 1, channel_count), np.float32))
        _transfer_between_levels(levels[-2], levels[-1], True)
    for index in range(len(levels) - 1, -1, -1):
        if index + 1 < len(levels):
            _transfer_between_levels(levels[index], levels[index + 1], False)
        _blur_level(levels[index])
    return levels[0]


@kernel
def _transfer_between_levels(fine: np.ndarray, coarse: np.ndarray, to_coarse: bool) -> None:
    """Add the tent-weighted mean of `fine` to `coarse` if `to_coarse`, else half of upsampled `coarse` to `fine`."""
    row_count, column_count, channel_count = fine.shape
    fine_row_size = column_count * channel_count
    coarse_row_size = coarse.shape[1] * channel_count
    coarse_rows = coarse.reshape(-1, coarse_row_size)
    fine_rows = fine.reshape(-1, fine_row_size)
    row_buffer = np.empty(coarse_row_size, np.float32)
    gain = f32(1 / 16 if to_coarse else 1 / 8)
    for y in range(row_count):
        upper_row = u64(y // 2)
        lower_row = u64((y + 1) // 2)
        for index in range(coarse_row_size):
            row_buffer[index] = (
                0 if to_coarse else gain * (coarse_rows[upper_row, index] + coarse_rows[lower_row, index])
            )
        for x in range(column_count):
            left = u64(x // 2 * channel_count)
            right = u64((x + 1) // 2 * channel_count)
            fine_offset = u64(x * channel_count)
            if to_coarse:
                for channel in range(u64(channel_count)):
                    row_buffer[left + channel] += fine_rows[u64(y), fine_offset + channel]
                for channel in range(u64(channel_count)):
                    row_buffer[right + channel] += fine_rows[u64(y), fine_offset + channel]
            else:
                for channel in range(u64(channel_count)):
                    fine_rows[u64(y), fine_offset + channel] += row_buffer[left + channel] + row_buffer[right + channel]
        for row in (upper_row, lower_row):
            for index in range(coarse_row_size if to_coarse else 0):
                coarse_rows[row, index] += gain * row_buffer[index]


@kernel
def _blur_level(level: np.ndarray) -> None:
    """Convolve `level` (h, w, C) with (1, 2, 1) / 4 along both axes, in place, with a replicated border."""
    row_count, column_count, channel_count = level.shape
    row_size = column_count * channel_count
    rows = level.reshape(row_count, row_size)
    padded = np.empty(row_size + 2 * channel_count, np.float32)
    previous_row = rows[0].copy()
    for y in range(row_count):
        next_y = u64(min(y + 1, row_count - 1))
        step = u64(channel_count)
        for index in range(u64(row_size)):
            padded[index + step] = previous_row[index] + f32(2) * rows[u64(y), index] + rows[next_y, index]
        for channel in range(channel_count):
            padded[channel] = padded[channel_count + channel]
            padded[row_size + channel_count + channel] = padded[row_size + channel]
        for index in range(u64(row_size)):
            previous_row[index] = rows[u64(y), index]
            total = padded[index] + f32(2) * padded[index + step] + padded[index + step + step]
            rows[u64(y), index] = total * f32(1 / 16)
