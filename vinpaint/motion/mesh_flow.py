"""Coarse-to-fine estimation of the mesh between two frames with holes.

A mesh d is fitted to patch matches m by minimizing

    sum over vertices (d - m)' T (d - m)  +  eta * sum over cells E(d - prior)

where T is the precision matrix of the match and E sums, over the four corner triangles of a cell, their distance from
a similarity transform. That sum equals the squared differences along the cell's edges minus twice the cross product of
the differences along its diagonals, which is the form used here. Both terms are iteratively reweighted, which rejects
false matches and allows discontinuities at motion boundaries.
"""

from typing import NamedTuple

import numpy as np

from vinpaint.motion.mesh import compute_mesh_shape, make_affine_mesh, upsample_mesh
from vinpaint.motion.patch_matching import (
    MATCH_COVERAGE,
    MATCH_DX,
    MATCH_DY,
    MATCH_ERROR,
    TENSOR_XX,
    TENSOR_XY,
    TENSOR_YY,
    match_patches,
)
from vinpaint.motion.pyramid import PyramidLevel
from vinpaint.utils.jit import f32, inline, kernel, u64

_FINEST_LEVEL_MATCH_STEPS = 3
_COARSE_LEVEL_MATCH_STEPS = 4
_FIT_ITERATIONS = 3

_SMOOTHNESS_WEIGHT = 2.0
"""eta at a stiffness of 1."""
_DISCONTINUITY_SCALE_PX = 0.03
"""At a stiffness of 1, the weight of an edge decays once its two displacements differ by more than this."""
_OUTLIER_SCALE_PX = 0.7
"""A match this far from the mesh has half the weight."""
_SIMILARITY_WEIGHT = 0.7
"""The weight of the cross term. At 1, a mesh with a free border is underconstrained and amplifies match noise."""
_TEXTURE_NOISE_FACTOR = 0.02
"""The noise variance of a match is its error + 1 + this factor times the trace of its structure tensor."""
_DIAGONAL_EPSILON = 1e-5

_WEAK_DATA_FRACTION = 0.1
"""A vertex is weakly constrained if trace(T) is below this fraction of the sum of its edge weights."""
_SWEEP_COUNT = 8
_INITIAL_FULL_SWEEP_COUNT = 2
"""These sweeps and the last one update all vertices. The others update only the weakly constrained vertices."""
_WEAK_RELAXATION_FACTOR = 1.7
_STRONG_RELAXATION_FACTOR = 1.1

# The columns of a vertex's 2x2 linear system: the inverse of its matrix, and the data term T m of its right-hand side.
_INVERSE_XX = 0
_INVERSE_XY = 1
_INVERSE_YY = 2
_DATA_U = 3
_DATA_V = 4
_SYSTEM_COLUMN_COUNT = 5


class MeshFlow(NamedTuple):
    """The motion from a source frame to a target frame."""

    mesh: np.ndarray
    """(rows, columns, 2) fitted displacements."""
    matches: np.ndarray
    """The result of `match_patches` at the finest level."""
    prior: np.ndarray
    """The mesh of the camera motion."""


def estimate_mesh_flow(
    source: list[PyramidLevel], target: list[PyramidLevel], camera_affine: np.ndarray, stiffness: float = 1.0
) -> MeshFlow:
    """Match patches and fit a mesh at each pyramid level, starting from the 3x3 matrix `camera_affine`."""
    mesh = None
    for level in reversed(range(len(source))):
        shape = compute_mesh_shape(*source[level].shape)
        prior = make_affine_mesh(camera_affine, *shape, float(2**level))
        initial_mesh = prior if mesh is None else upsample_mesh(mesh, *shape)
        max_steps = _COARSE_LEVEL_MATCH_STEPS if level else _FINEST_LEVEL_MATCH_STEPS
        matches = match_patches(*source[level], *target[level], initial_mesh, prior, max_steps)
        mesh = fit_mesh(matches, initial_mesh, prior, stiffness, _FIT_ITERATIONS)
    assert mesh is not None
    return MeshFlow(mesh, matches, prior)


@inline
def _weight_edges(
    u: np.ndarray, v: np.ndarray, start: int, count: int, step: int, smoothness: float, gain: float, out: np.ndarray
) -> None:
    """Set `count` weights from `out[start]` on: those of the edges from each vertex to the one `step` after it."""
    for offset in range(u64(count)):
        index = u64(start) + offset
        du = u[index] - u[index + u64(step)]
        dv = v[index] - v[index + u64(step)]
        out[index] = smoothness / np.sqrt(f32(1) + gain * (du * du + dv * dv))


@kernel
def fit_mesh(
    matches: np.ndarray, initial_mesh: np.ndarray, prior: np.ndarray, stiffness: float, iteration_count: int
) -> np.ndarray:
    """Fit a mesh to `matches` by successive over-relaxation, with `iteration_count` reweighting iterations.

    `stiffness`, normally 1, scales the smoothness term. That term alone determines vertices without a match, such as
    those in a hole.
    """
    smoothness = f32(_SMOOTHNESS_WEIGHT * stiffness)
    discontinuity_gain = f32((_DISCONTINUITY_SCALE_PX * stiffness) ** -2)
    one = f32(1)
    row_count, column_count = initial_mesh.shape[:2]
    # The arrays are flat, with a border of one vertex whose edges have weight 0.
    stride = column_count + 2
    size = (row_count + 2) * stride
    u = np.zeros(size, np.float32)  # (u, v) is the displacement relative to `prior`.
    v = np.zeros(size, np.float32)
    east_weights = np.zeros(size, np.float32)  # The weight of the edge to the next column.
    south_weights = np.zeros(size, np.float32)  # The weight of the edge to the next row.
    cell_weights = np.zeros(size, np.float32)  # The weight of the cross term of the cell to the southeast.
    system = np.zeros((size, _SYSTEM_COLUMN_COUNT), np.float32)
    update_order = np.empty(row_count * column_count, np.uint32)
    for row in range(row_count):
        for column in range(column_count):
            index = (row + 1) * stride + column + 1
            u[index] = initial_mesh[row, column, 0] - prior[row, column, 0]
            v[index] = initial_mesh[row, column, 1] - prior[row, column, 1]
    for iteration in range(iteration_count):
        # Reweight the smoothness term.
        for row in range(row_count):
            start = (row + 1) * stride + 1
            _weight_edges(u, v, start, column_count - 1, 1, smoothness, discontinuity_gain, east_weights)
            if row + 1 < row_count:
                _weight_edges(u, v, start, column_count, stride, smoothness, discontinuity_gain, south_weights)
        for cell in range(u64(size - stride - 1)):
            min_edge_weight = min(
                min(east_weights[cell], south_weights[cell]),
                min(east_weights[cell + u64(stride)], south_weights[cell + u64(1)]),
            )
            cell_weights[cell] = f32(0.5 * _SIMILARITY_WEIGHT) * min_edge_weight

        # Reweight the data term in red-black order. Weakly constrained vertices go first in `update_order`.
        weak_count = 0
        strong_start = row_count * column_count
        for parity in range(2):
            for row in range(row_count):
                for column in range((row + parity) % 2, column_count, 2):
                    vertex = u64((row + 1) * stride + column + 1)
                    match = matches[u64(row), u64(column)]
                    match_u = match[MATCH_DX] - prior[u64(row), u64(column), 0]
                    match_v = match[MATCH_DY] - prior[u64(row), u64(column), 1]
                    texture = match[TENSOR_XX] + match[TENSOR_YY]
                    variance = match[MATCH_ERROR] + one + f32(_TEXTURE_NOISE_FACTOR) * texture
                    if iteration:
                        du = match_u - u[vertex]
                        dv = match_v - v[vertex]
                        variance *= one + (du * du + dv * dv) * f32(_OUTLIER_SCALE_PX**-2)
                    weight = one / variance
                    xx = weight * match[TENSOR_XX]
                    xy = weight * match[TENSOR_XY]
                    yy = weight * match[TENSOR_YY]
                    edge_sum = (
                        east_weights[vertex]
                        + east_weights[vertex - u64(1)]
                        + south_weights[vertex]
                        + south_weights[vertex - u64(stride)]
                        + _DIAGONAL_EPSILON
                    )
                    inverse_determinant = 1 / ((xx + edge_sum) * (yy + edge_sum) - xy * xy)
                    system[vertex, _INVERSE_XX] = (yy + edge_sum) * inverse_determinant
                    system[vertex, _INVERSE_XY] = -xy * inverse_determinant
                    system[vertex, _INVERSE_YY] = (xx + edge_sum) * inverse_determinant
                    system[vertex, _DATA_U] = xx * match_u + xy * match_v
                    system[vertex, _DATA_V] = xy * match_u + yy * match_v
                    if match[MATCH_COVERAGE] == 0 or xx + yy < _WEAK_DATA_FRACTION * edge_sum:
                        update_order[weak_count] = vertex
                        weak_count += 1
                    else:
                        strong_start -= 1
                        update_order[strong_start] = vertex

        for sweep in range(_SWEEP_COUNT):
            is_full_sweep = sweep < _INITIAL_FULL_SWEEP_COUNT or sweep == _SWEEP_COUNT - 1
            for position in range(row_count * column_count if is_full_sweep else weak_count):
                vertex = u64(update_order[position])
                west = vertex - u64(1)
                east = vertex + u64(1)
                north = vertex - u64(stride)
                south = vertex + u64(stride)
                rhs_u = system[vertex, _DATA_U] + east_weights[vertex] * u[east] + east_weights[west] * u[west]
                rhs_v = system[vertex, _DATA_V] + east_weights[vertex] * v[east] + east_weights[west] * v[west]
                rhs_u += south_weights[vertex] * u[south] + south_weights[north] * u[north]
                rhs_v += south_weights[vertex] * v[south] + south_weights[north] * v[north]
                # The cross-term weights of the four adjacent cells, by compass direction.
                se = cell_weights[vertex]
                sw = cell_weights[west]
                ne = cell_weights[north]
                nw = cell_weights[north - u64(1)]
                rhs_u += (sw - se) * v[south] + (se - ne) * v[east] + (ne - nw) * v[north] + (nw - sw) * v[west]
                rhs_v -= (sw - se) * u[south] + (se - ne) * u[east] + (ne - nw) * u[north] + (nw - sw) * u[west]
                relaxation = f32(_WEAK_RELAXATION_FACTOR if position < weak_count else _STRONG_RELAXATION_FACTOR)
                u[vertex] += relaxation * (
                    system[vertex, _INVERSE_XX] * rhs_u + system[vertex, _INVERSE_XY] * rhs_v - u[vertex]
                )
                v[vertex] += relaxation * (
                    system[vertex, _INVERSE_XY] * rhs_u + system[vertex, _INVERSE_YY] * rhs_v - v[vertex]
                )
    mesh = np.empty((row_count, column_count, 2), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            index = (row + 1) * stride + column + 1
            mesh[row, column, 0] = u[index] + prior[row, column, 0]
            mesh[row, column, 1] = v[index] + prior[row, column, 1]
    return mesh
