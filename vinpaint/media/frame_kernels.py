"""Numba kernels that convert between stored samples and float RGB. Each sample type compiles to one signature.

`planes` are three C-contiguous (rows, samples) arrays, and component `i` of column `x` is sample `offsets[i] + step *
x` of a row. `rows` is (first, step), which selects a field; `shifts` is log2 of the chroma block. The common layouts
call the row loops with constants, so that those copies are vectorised.
"""

import numpy as np

from vinpaint.utils.jit import inline, kernel, u64

type ComponentArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
type IntPair = tuple[int, int]
type QuantizationLimits = tuple[np.float32, np.float32, np.float32]


@inline
def _get_matrix_row(matrix: np.ndarray, row: int) -> tuple:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2], matrix[row, 3]


@inline
def _apply_affine(weights: tuple, a: np.float32, b: np.float32, c: np.float32) -> np.float32:
    """Return the dot product of `weights` and (a, b, c, 1)."""
    return weights[0] * a + weights[1] * b + weights[2] * c + weights[3]


@inline
def _read_row(
    component_rows: ComponentArrays,
    matrix: np.ndarray,
    out: np.ndarray,
    block_count: int,
    step: int,
    block_width: int,
    channel_count: int,
) -> None:
    """Convert `block_count` whole chroma blocks of one row into pixels of `channel_count` channels."""
    red = _get_matrix_row(matrix, 0)
    green = _get_matrix_row(matrix, 1)
    blue = _get_matrix_row(matrix, 2)
    first, second, third = component_rows
    for i in range(block_count):
        b = np.float32(second[u64(i * step)])
        c = np.float32(third[u64(i * step)])
        for k in range(block_width):
            x = i * block_width + k
            a = np.float32(first[u64(x * step)])
            out[u64(x * channel_count)] = _apply_affine(red, a, b, c)
            out[u64(x * channel_count + 1)] = _apply_affine(green, a, b, c)
            out[u64(x * channel_count + 2)] = _apply_affine(blue, a, b, c)


@inline
def _get_component_rows(
    planes: ComponentArrays, offsets: tuple, step: int, shifts: IntPair, rows: IntPair, x: int, y: int
) -> ComponentArrays:
    """Return the samples of the three components from pixel (x, y) to the end of its row."""
    # A field of 4:2:0 whose height is odd can be one chroma row short.
    last_chroma_row = (planes[1].shape[0] - 1 - rows[0]) // rows[1]
    row = max(rows[0] + rows[1] * min(y >> shifts[0], last_chroma_row), 0)
    column = step * (x >> shifts[1])
    return (
        planes[0][rows[0] + rows[1] * y, offsets[0] + step * x :],
        planes[1][row, offsets[1] + column :],
        planes[2][row, offsets[2] + column :],
    )


@kernel
def read_rgb(
    planes: ComponentArrays,
    offsets: tuple,
    step: int,
    shifts: IntPair,
    rows: IntPair,
    origin: IntPair,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set the first three channels of `out` to the RGB of the rectangle whose top left corner is `origin` (x, y)."""
    height, width, channel_count = out.shape
    block_width = 1 << shifts[1]
    head_width = min(-origin[0] % block_width, width)
    block_count = (width - head_width) // block_width
    tail_start = head_width + block_count * block_width
    flat_rows = out.reshape(height, width * channel_count)
    for y in range(height):
        component_rows = _get_component_rows(planes, offsets, step, shifts, rows, origin[0] + head_width, origin[1] + y)
        target = flat_rows[y, head_width * channel_count :]
        if channel_count == 3 and step == 1 and block_width == 2:
            _read_row(component_rows, matrix, target, block_count, 1, 2, 3)
        elif channel_count == 3 and step == 3:
            _read_row(component_rows, matrix, target, block_count, 3, 1, 3)
        else:
            _read_row(component_rows, matrix, target, block_count, step, block_width, channel_count)
        for edge_index in range(head_width + width - tail_start):
            x = edge_index if edge_index < head_width else tail_start + edge_index - head_width
            component_rows = _get_component_rows(planes, offsets, step, shifts, rows, origin[0] + x, origin[1] + y)
            _read_row(component_rows, matrix, flat_rows[y, x * channel_count :], 1, 1, 1, channel_count)


@inline
def _quantize(value: np.float32, limits: QuantizationLimits) -> np.float32:
    return min(max(value + limits[0], limits[1]), limits[2])


@inline
def _write_row(
    component_row: np.ndarray,
    weights: tuple,
    limits: QuantizationLimits,
    pixels: np.ndarray,
    mask: np.ndarray,
    step: int,
    channel_count: int,
) -> None:
    for x in range(len(mask)):
        value = _apply_affine(
            weights,
            pixels[u64(x * channel_count)],
            pixels[u64(x * channel_count + 1)],
            pixels[u64(x * channel_count + 2)],
        )
        if mask[x]:
            component_row[u64(x * step)] = _quantize(value, limits)


@kernel
def write_rgb(
    planes: ComponentArrays,
    offsets: tuple,
    step: int,
    shifts: IntPair,
    rows: IntPair,
    origin: IntPair,
    matrix: np.ndarray,
    limits: QuantizationLimits,
    pixels: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Store the masked pixels. `limits` is (rounding bias, lowest sample, highest sample)."""
    height, width, channel_count = pixels.shape
    flat_rows = pixels.reshape(height, width * channel_count)
    is_subsampled = shifts[0] + shifts[1] > 0
    for y in range(height):
        component_rows = _get_component_rows(planes, offsets, step, shifts, rows, origin[0], origin[1] + y)
        for component in range(1 if is_subsampled else 3):
            component_row = component_rows[component]
            weights = _get_matrix_row(matrix, component)
            if channel_count == 3 and step == 1:
                _write_row(component_row, weights, limits, flat_rows[y], mask[y], 1, 3)
            else:
                _write_row(component_row, weights, limits, flat_rows[y], mask[y], step, channel_count)
    if not is_subsampled:
        return
    block_height = 1 << shifts[0]
    block_width = 1 << shifts[1]
    to_u = _get_matrix_row(matrix, 1)
    to_v = _get_matrix_row(matrix, 2)
    column_sums = np.empty(width * channel_count, np.float32)
    masked_columns = np.empty(width, np.bool_)
    for block_top in range(-(origin[1] % block_height), height, block_height):
        top = max(block_top, 0)
        bottom = min(block_top + block_height, height)
        column_sums[:] = 0
        masked_columns[:] = False
        for y in range(top, bottom):
            for i in range(width * channel_count):
                column_sums[i] += flat_rows[y, i]
            for x in range(width):
                masked_columns[x] |= mask[y, x]
        _, u, v = _get_component_rows(planes, offsets, step, shifts, rows, origin[0], origin[1] + top)
        for column, block_left in enumerate(range(-(origin[0] % block_width), width, block_width)):
            left = max(block_left, 0)
            right = min(block_left + block_width, width)
            red = np.float32(0)
            green = np.float32(0)
            blue = np.float32(0)
            is_masked = False
            for x in range(left, right):
                is_masked |= masked_columns[u64(x)]
                red += column_sums[u64(x * channel_count)]
                green += column_sums[u64(x * channel_count + 1)]
                blue += column_sums[u64(x * channel_count + 2)]
            if is_masked:
                inverse_area = np.float32(1) / np.float32((bottom - top) * (right - left))
                u[u64(column)] = _quantize(
                    _apply_affine(to_u, red * inverse_area, green * inverse_area, blue * inverse_area), limits
                )
                v[u64(column)] = _quantize(
                    _apply_affine(to_v, red * inverse_area, green * inverse_area, blue * inverse_area), limits
                )
