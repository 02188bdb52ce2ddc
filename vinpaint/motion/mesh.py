"""Mesh geometry and interpolation.

A mesh is a float32 (rows, columns, 2) array of (dx, dy) displacements in pixels. Its vertices are `CELL_SIZE_PX`
apart, and displacements between them are bilinear.
"""

import cv2
import numpy as np

from vinpaint.motion.patch_matching import CELL_SIZE_PX
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, inline, kernel
from vinpaint.utils.simd import ZEROS, add_scaled, load_float4

_BORDER_MARGIN = 1.001
"""Subtracted from the mesh size to clamp a coordinate just inside the last cell."""


def compute_mesh_shape(height: int, width: int) -> tuple[int, int]:
    """Return the (rows, columns) of the mesh that covers an image of `height` x `width` pixels."""
    return (height - 1) // CELL_SIZE_PX + 2, (width - 1) // CELL_SIZE_PX + 2


def compute_vertex_positions(shape: tuple[int, ...]) -> np.ndarray:
    """Return the pixel coordinates (x, y) of each vertex of a mesh of `shape`, as float32 (rows, columns, 2)."""
    positions = np.empty((shape[0], shape[1], 2), np.float32)
    positions[..., 0] = np.arange(shape[1]) * CELL_SIZE_PX - 0.5
    positions[..., 1] = np.arange(shape[0])[:, None] * CELL_SIZE_PX - 0.5
    return positions


def sample_at_vertices(image: np.ndarray) -> np.ndarray:
    """Return the pixel of `image` nearest to each vertex of its mesh."""
    row_count, column_count = compute_mesh_shape(*image.shape[:2])
    rows = image.take(np.arange(row_count) * CELL_SIZE_PX, 0, mode="clip")
    return rows.take(np.arange(column_count) * CELL_SIZE_PX, 1, mode="clip")


def interpolate_at_pixels(vertex_values: np.ndarray, rect: Rect) -> np.ndarray:
    """Interpolate `vertex_values` (rows, columns, ...) bilinearly at every pixel of `rect`."""
    row_slice = slice(rect.y // CELL_SIZE_PX, rect.bottom // CELL_SIZE_PX + 2)
    column_slice = slice(rect.x // CELL_SIZE_PX, rect.right // CELL_SIZE_PX + 2)
    padded = cv2.copyMakeBorder(vertex_values[row_slice, column_slice], 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    upsampled = cv2.resize(padded, None, fx=CELL_SIZE_PX, fy=CELL_SIZE_PX)
    # `cv2.resize` centers each vertex on its block of pixels, which shifts the result by half a cell.
    crop = rect._replace(x=rect.x % CELL_SIZE_PX + CELL_SIZE_PX // 2, y=rect.y % CELL_SIZE_PX + CELL_SIZE_PX // 2)
    return np.ascontiguousarray(upsampled[crop.slices])


@kernel
def make_affine_mesh(affine: np.ndarray, row_count: int, column_count: int, scale: float) -> np.ndarray:
    """Return the mesh of the 3x3 matrix `affine`, for an image that is downscaled by the factor `scale`."""
    mesh = np.empty((row_count, column_count, 2), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            x = CELL_SIZE_PX * column - 0.5
            y = CELL_SIZE_PX * row - 0.5
            mesh[row, column, 0] = affine[0, 0] * x + affine[0, 1] * y + affine[0, 2] / scale - x
            mesh[row, column, 1] = affine[1, 0] * x + affine[1, 1] * y + affine[1, 2] / scale - y
    return mesh


@inline
def interpolate_displacement(mesh: np.ndarray, x: float, y: float) -> tuple[float, float]:
    """Return the (dx, dy) of a C-contiguous `mesh` at pixel position (x, y), with a replicated border."""
    cells_per_px = f32(1 / CELL_SIZE_PX)
    grid_x = min(max((f32(x) + f32(0.5)) * cells_per_px, f32(0)), f32(mesh.shape[1]) - f32(_BORDER_MARGIN))
    grid_y = min(max((f32(y) + f32(0.5)) * cells_per_px, f32(0)), f32(mesh.shape[0]) - f32(_BORDER_MARGIN))
    column = np.int32(grid_x)
    row = np.int32(grid_y)
    fraction_x = grid_x - f32(column)
    fraction_y = grid_y - f32(row)
    index = 2 * (row * mesh.shape[1] + column)
    # One load holds (dx, dy) of two horizontally adjacent vertices.
    pair = add_scaled(ZEROS, load_float4(mesh, index), f32(1) - fraction_y)
    pair = add_scaled(pair, load_float4(mesh, index + 2 * mesh.shape[1]), fraction_y)
    return pair[0] + fraction_x * (pair[2] - pair[0]), pair[1] + fraction_x * (pair[3] - pair[1])


@kernel
def upsample_mesh(mesh: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Convert `mesh` to the next finer pyramid level, whose mesh has `row_count` x `column_count` vertices."""
    upsampled = np.empty((row_count, column_count, 2), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            dx, dy = interpolate_displacement(mesh, (CELL_SIZE_PX * column - 0.5) / 2, (CELL_SIZE_PX * row - 0.5) / 2)
            upsampled[row, column, 0] = 2 * dx
            upsampled[row, column, 1] = 2 * dy
    return upsampled
