"""Robust fits of an affine motion to point correspondences or to a dense flow field."""

import cv2
import numpy as np

from vinpaint.motion.dense_flow import make_coordinate_grid

_DEFAULT_REFINEMENT_ITERATIONS = 10
"""OpenCV's default."""
_MIN_FLOW_SAMPLE_COUNT = 9

_REWEIGHTING_ITERATIONS = 5
_OUTLIER_SCALE_PX = 0.4
_REGULARIZATION = np.diag([1e-4, 1e-4, 1e-3, 3e-3, 1e-2, 1e-2])
"""The ridge penalties on translation in x and y, rotation, zoom and the two shears."""
_WEIGHT_OFFSET = 1e-3


def fit_affine_to_points(
    source_points: np.ndarray,
    target_points: np.ndarray,
    tolerance_px: float,
    max_iterations: int,
    refinement_iterations: int = _DEFAULT_REFINEMENT_ITERATIONS,
) -> tuple[np.ndarray | None, np.ndarray]:
    """Fit (N, 2) correspondences with RANSAC. Return the 2x3 matrix, or None on failure, and (N,) inlier flags."""
    affine, inlier_flags = cv2.estimateAffine2D(
        source_points,
        target_points,
        ransacReprojThreshold=tolerance_px,
        maxIters=max_iterations,
        refineIters=refinement_iterations,
    )
    return affine, inlier_flags.ravel() > 0


def fit_affine_flow(
    flow: np.ndarray, mask: np.ndarray, sample_stride: int, refinement_iterations: int = _DEFAULT_REFINEMENT_ITERATIONS
) -> np.ndarray | None:
    """Return the affine flow that fits most of `flow` within `mask`, by least median of squares, or None on failure.

    Every `sample_stride`-th pixel of `mask` is used.
    """
    indices = np.flatnonzero(mask)[::sample_stride]
    if len(indices) < _MIN_FLOW_SAMPLE_COUNT:
        return None
    grid = make_coordinate_grid(flow.shape)
    source_points = grid.reshape(-1, 2)[indices]
    target_points = source_points + flow.reshape(-1, 2)[indices]
    affine, _ = cv2.estimateAffine2D(source_points, target_points, method=cv2.LMEDS, refineIters=refinement_iterations)
    return None if affine is None else cv2.transform(grid, affine) - grid


def fit_weighted_affine_flow(flow: np.ndarray, weights: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Fit an affine flow to `flow` at `positions` (h, w, 2) in [-1, 1], by iteratively reweighted least squares.

    Unlike `fit_affine_flow`, it takes soft `weights`, and tends to zero motion where they are small.
    """
    x, y = np.moveaxis(positions, -1, 0)
    ones = np.ones_like(x)
    basis = np.stack([np.dstack([ones, 0 * x, -y, x, x, y]), np.dstack([0 * x, ones, x, y, -y, x])], axis=2)
    parameter_count = basis.shape[-1]
    robust_weights = weights
    affine_flow = flow
    for _ in range(_REWEIGHTING_ITERATIONS):
        weighted_basis = (basis * robust_weights[..., None, None]).reshape(-1, parameter_count).T
        ridge = _REGULARIZATION * (robust_weights.sum() + _WEIGHT_OFFSET)
        normal_matrix = weighted_basis @ basis.reshape(-1, parameter_count) + ridge
        affine_flow = basis @ np.linalg.solve(normal_matrix, weighted_basis @ flow.ravel())
        robust_weights = weights / (1 + np.square(affine_flow - flow).sum(axis=-1) / _OUTLIER_SCALE_PX**2)
    return affine_flow
