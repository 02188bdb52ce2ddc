"""Relative depth: the distance of each pixel from the background surface, on a scale of 0 to 255."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from vinpaint.motion.mesh import interpolate_at_pixels
from vinpaint.motion.mesh_flow import MeshFlow
from vinpaint.motion.patch_matching import MATCH_COVERAGE
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, kernel

MAX_DEPTH = 255
LAYER_DEPTH_THRESHOLD = 30.0
"""The difference in relative depth that separates two layers."""

_SURFACE_TOLERANCE_PX = 0.25
# The parallax that equals LAYER_DEPTH_THRESHOLD is a constant plus a fraction of the mean camera displacement.
_LAYER_PARALLAX_PX = 0.5
_LAYER_PARALLAX_FRACTION = 0.05
_CAMERA_SAMPLE_STRIDE = 4

_SURFACE_SAMPLE_COUNT = 120
"""The approximate number of points to which the surface is fitted."""
_TERM_COUNT = 6
"""The basis of the surface is 1, x, y, x^2, x y, y^2."""
_ITERATION_COUNT = 6
_COARSE_ITERATION_COUNT = 3
"""The number of initial iterations that use twice the tolerance."""
_RIDGE_WEIGHT = 0.02


class DepthEstimator(Protocol):
    def __call__(self, image: np.ndarray, flows: Sequence[MeshFlow]) -> np.ndarray:
        """Return the float32 (h, w) relative depth of an RGB image, given `flows` to one or two adjacent frames."""


def estimate_parallax_depth(image: np.ndarray, flows: Sequence[MeshFlow]) -> np.ndarray:
    """Estimate relative depth from motion that deviates from the background's, by parallax or by object motion."""
    depth = np.zeros(flows[0].mesh.shape[:2], np.float32)
    for flow in flows:
        coverage = flow.matches[..., MATCH_COVERAGE]
        residual = subtract_quadratic_surface(flow.mesh - flow.prior, coverage, _SURFACE_TOLERANCE_PX)
        camera_displacement_px = np.abs(flow.prior[::_CAMERA_SAMPLE_STRIDE, ::_CAMERA_SAMPLE_STRIDE]).mean()
        layer_parallax_px = _LAYER_PARALLAX_PX + _LAYER_PARALLAX_FRACTION * camera_displacement_px
        depth_per_px = f32(LAYER_DEPTH_THRESHOLD / layer_parallax_px / len(flows))
        depth += np.hypot(residual[..., 0], residual[..., 1]) * depth_per_px
    return interpolate_at_pixels(np.minimum(depth, MAX_DEPTH), Rect(0, 0, *image.shape[1::-1]))


@kernel
def subtract_quadratic_surface(field: np.ndarray, weights: np.ndarray, tolerance: float) -> np.ndarray:
    """Return `field` (h, w, 2) minus the quadratic surface that fits most of its values to within `tolerance`.

    The fit is iteratively reweighted least squares from the zero surface, with the Geman-McClure weight
    `weights` / (1 + (residual / tolerance)^2)^2.
    """
    row_count, column_count, _ = field.shape
    stride = max(int(np.sqrt(row_count * column_count / _SURFACE_SAMPLE_COUNT)), 1)
    coefficients = np.zeros((_TERM_COUNT, 2))
    basis = np.ones(_TERM_COUNT)
    for iteration in range(_ITERATION_COUNT):
        # The normal equations, with one right-hand side for each channel of `field`.
        system = np.zeros((_TERM_COUNT, _TERM_COUNT + 2))
        for row in range(stride // 2, row_count, stride):
            for column in range(stride // 2, column_count, stride):
                x = column / column_count - 0.5
                y = row / row_count - 0.5
                basis[1] = x
                basis[2] = y
                basis[3] = x * x
                basis[4] = x * y
                basis[5] = y * y
                u = float(field[row, column, 0])
                v = float(field[row, column, 1])
                residual_u = u
                residual_v = v
                for i in range(_TERM_COUNT):
                    residual_u = residual_u - coefficients[i, 0] * basis[i]
                    residual_v = residual_v - coefficients[i, 1] * basis[i]
                squared_residual = residual_u * residual_u + residual_v * residual_v
                current_tolerance = tolerance * (2 if iteration < _COARSE_ITERATION_COUNT else 1)
                weight = weights[row, column] / (1 + squared_residual / current_tolerance**2) ** 2
                for i in range(_TERM_COUNT):
                    system[i, _TERM_COUNT] += weight * basis[i] * u
                    system[i, _TERM_COUNT + 1] += weight * basis[i] * v
                    for j in range(_TERM_COUNT):
                        system[i, j] += weight * basis[i] * basis[j]
        for i in range(_TERM_COUNT):
            system[i, i] += _RIDGE_WEIGHT
        # Gauss-Jordan elimination, because `np.linalg.solve` would make Numba import SciPy.
        for pivot in range(_TERM_COUNT):
            for i in range(_TERM_COUNT):
                factor = system[i, pivot] / system[pivot, pivot] if pivot != i else 0.0
                for j in range(_TERM_COUNT + 2):
                    system[i, j] -= factor * system[pivot, j]
        for i in range(_TERM_COUNT):
            coefficients[i, 0] = system[i, _TERM_COUNT] / system[i, i]
            coefficients[i, 1] = system[i, _TERM_COUNT + 1] / system[i, i]
    residual = np.empty_like(field)
    for row in range(row_count):
        for column in range(column_count):
            x = column / column_count - 0.5
            y = row / row_count - 0.5
            for channel in range(2):
                terms = coefficients[:, channel]
                surface = terms[0] + x * (terms[1] + x * terms[3] + y * terms[4]) + y * (terms[2] + y * terms[5])
                residual[row, column, channel] = field[row, column, channel] - surface
    return residual
