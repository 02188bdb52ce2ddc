"""Affine camera motion between two downscaled frames, and their dissimilarity after motion compensation."""

from typing import NamedTuple

import numpy as np

from vinpaint.motion.affine_fitting import fit_affine_to_points
from vinpaint.motion.mesh import compute_vertex_positions
from vinpaint.motion.mesh_flow import estimate_mesh_flow
from vinpaint.motion.patch_matching import (
    MATCH_COVERAGE,
    MATCH_ERROR,
    SOURCE_MEAN,
    TARGET_MEAN,
    TENSOR_XX,
    TENSOR_XY,
    TENSOR_YY,
)
from vinpaint.motion.pyramid import PyramidLevel

_MIN_PATCH_COUNT = 12
_MIN_PATCH_COVERAGE = 0.3
_RETRY_MISMATCH_THRESHOLD = 0.25

# A patch is a corner if det(T) / trace(T) of its structure tensor T exceeds a linear function of its match error.
_CORNER_ERROR_FACTOR = 0.1
_MIN_CORNER_STRENGTH = 0.1
_TRACE_EPSILON = 1e-3

_RANSAC_THRESHOLD_PX = 0.25
_RANSAC_ITERATIONS = 100
_REFINEMENT_ITERATIONS = 3
_MAX_LINEAR_DEVIATION = 0.4
"""A fit is rejected if an element of its linear part differs from the identity matrix by this much."""

# Regularizers that give frames without texture or contrast a mismatch of 0.
_TEXTURE_FLOOR = 2
_WEIGHT_FLOOR_PER_PATCH = 0.5
_VARIANCE_FLOOR_PER_PATCH = 4.0


class CameraMotion(NamedTuple):
    """The dominant motion from a source frame to a target frame."""

    affine: np.ndarray
    """3x3 matrix that maps a position in the source frame to the target frame."""
    mismatch: float
    """0 for identical frames, about 1 for unrelated frames, NaN if too few patches are unmasked in both."""


def estimate_camera_motion(source: list[PyramidLevel], target: list[PyramidLevel]) -> CameraMotion:
    """Estimate the camera motion between the pyramids of two frames."""
    motion = _refine_camera_motion(source, target, np.eye(3))
    if motion.mismatch > _RETRY_MISMATCH_THRESHOLD:
        # A large motion is often recovered in part, and that estimate is a better initial value than the identity.
        refined = _refine_camera_motion(source, target, motion.affine)
        motion = min(motion, refined, key=lambda candidate: candidate.mismatch)
    return motion


def _refine_camera_motion(
    source: list[PyramidLevel], target: list[PyramidLevel], initial_affine: np.ndarray
) -> CameraMotion:
    matches = estimate_mesh_flow(source, target, initial_affine).matches
    is_valid = matches[..., MATCH_COVERAGE] > _MIN_PATCH_COVERAGE
    if is_valid.sum() < _MIN_PATCH_COUNT:
        return CameraMotion(np.eye(3), np.nan)
    points = compute_vertex_positions(matches.shape)[is_valid]
    valid_matches = matches[is_valid]
    return CameraMotion(_fit_dominant_affine(points, valid_matches), _compute_mismatch(valid_matches))


def _fit_dominant_affine(points: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """Fit a 3x3 affine matrix to the corners among `matches` with RANSAC. Return the identity if the fit fails."""
    xx = matches[:, TENSOR_XX]
    xy = matches[:, TENSOR_XY]
    yy = matches[:, TENSOR_YY]
    corner_strength = (xx * yy - xy * xy) / (xx + yy + _TRACE_EPSILON)
    is_corner = corner_strength > _CORNER_ERROR_FACTOR * matches[:, MATCH_ERROR] + _MIN_CORNER_STRENGTH
    affine = np.eye(3)
    if is_corner.sum() >= _MIN_PATCH_COUNT:
        source_points = points[is_corner]
        target_points = source_points + matches[is_corner, :2]
        fitted, _ = fit_affine_to_points(
            source_points, target_points, _RANSAC_THRESHOLD_PX, _RANSAC_ITERATIONS, _REFINEMENT_ITERATIONS
        )
        if fitted is not None and np.abs(fitted[:, :2] - np.eye(2)).max() < _MAX_LINEAR_DEVIATION:
            affine[:2] = fitted
    return affine


def _compute_mismatch(matches: np.ndarray) -> float:
    """Return the mean of the fraction of unmatched texture and sqrt(1 - correlation of the patch means).

    The correlation is invariant to a change of exposure.
    """
    texture = matches[:, TENSOR_XX] + matches[:, TENSOR_YY]
    weights = np.sqrt(texture + matches[:, MATCH_ERROR])
    relative_errors = np.minimum(matches[:, MATCH_ERROR] / (texture + _TEXTURE_FLOOR), 1)
    unmatched_fraction = weights @ relative_errors / (weights.sum() + _WEIGHT_FLOOR_PER_PATCH * len(weights))
    source = matches[:, SOURCE_MEAN] - matches[:, SOURCE_MEAN].mean()
    target = matches[:, TARGET_MEAN] - matches[:, TARGET_MEAN].mean()
    floor = _VARIANCE_FLOOR_PER_PATCH * len(matches)
    correlation = (source @ target + floor) / np.sqrt((source @ source + floor) * (target @ target + floor))
    return float(0.5 * unmatched_fraction + 0.5 * np.sqrt(np.clip(1 - correlation, 0, 1)))


def downscale_transform(affine: np.ndarray, scale: float) -> np.ndarray:
    """Convert (..., 3, 3) transforms to images in which each pixel is a block of `scale` x `scale` pixels."""
    block_center = (scale - 1) / 2
    to_full_size = np.array([[scale, 0, block_center], [0, scale, block_center], [0, 0, 1]])
    return np.linalg.inv(to_full_size) @ affine @ to_full_size


def make_translation_matrix(x: float, y: float) -> np.ndarray:
    """Return the 3x3 matrix of a translation by (x, y)."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)
