"""Camera motion between two downscaled uint8 RGB frames, as a homography fitted to tracked corners."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.motion.affine_fitting import fit_affine_to_points

_GRID_CELL_COUNT = 200
_MIN_CELL_SIZE_PX = 4
_CORNER_BLOCK_SIZE_PX = 5
_MIN_CORNER_EIGENVALUE = 1e-5
_MIN_POINT_COUNT = 10

_PYRAMID_LEVELS = 4
_REFINEMENT_PYRAMID_LEVELS = 2
_TRACKING_WINDOW_SIZE = (16, 16)
_TRACKING_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02)
"""Lucas-Kanade stops after 10 iterations, or at an update of under 0.02 px."""
_UNTRACKED_COORDINATE = np.float32(-99)
"""Lies outside the frame, so that the point fails the round-trip check."""
_MAX_ROUND_TRIP_ERROR_PX = 0.7

# The inlier tolerance is a constant plus a fraction of a percentile of the displacement lengths.
_BASE_TOLERANCE_PX = 0.6
_TOLERANCE_FRACTION = 0.04
_DISPLACEMENT_PERCENTILE = 75
_RANSAC_ITERATIONS = 200
_MAX_GROUP_COUNT = 2
_MIN_DETERMINANT = 0.25
_MAX_DETERMINANT = 4

_EXPOSURE_SAMPLE_STRIDE_PX = 6
_EXPOSURE_OFFSET = np.float32(4)
"""Added to 8-bit values, so that the ratio of two dark pixels is stable."""


class Alignment(NamedTuple):
    """A homography from a source frame to a target frame, and the correspondences that it was fitted to."""

    matrix: np.ndarray
    """3x3 matrix that maps a position in the source frame to the target frame."""
    source_points: np.ndarray
    """(N, 2) corners in the source frame, outliers included."""
    target_points: np.ndarray
    """(N, 2) tracked positions of `source_points` in the target frame."""

    def compute_reprojection_errors(self) -> np.ndarray:
        """Return the (N,) distances in pixels between the transformed source points and the target points."""
        projected = cv2.perspectiveTransform(self.source_points[None], self.matrix)[0]
        return np.linalg.norm(projected - self.target_points, axis=1)


def estimate_homography(
    source: np.ndarray, target: np.ndarray, valid_mask: np.ndarray | None = None, pyramid_levels: int = _PYRAMID_LEVELS
) -> Alignment | None:
    """Estimate the homography from `source` to `target` from the corners inside the bool `valid_mask`.

    Return None if fewer than `_MIN_POINT_COUNT` corners pass a forward-backward check, or if the fit fails.
    """
    source_gray = cv2.cvtColor(source, cv2.COLOR_RGB2GRAY)
    target_gray = cv2.cvtColor(match_exposure(target, source, valid_mask), cv2.COLOR_RGB2GRAY)
    source_points = _detect_corners(source_gray)
    if valid_mask is not None:
        source_points = source_points[valid_mask[tuple(source_points.astype(int).T[::-1])]]
    if len(source_points) < _MIN_POINT_COUNT:
        return None
    target_points = _track_points(source_gray, target_gray, source_points, pyramid_levels)
    round_trip_points = _track_points(target_gray, source_gray, target_points, pyramid_levels)
    is_consistent = np.linalg.norm(round_trip_points - source_points, axis=1) < _MAX_ROUND_TRIP_ERROR_PX
    if is_consistent.sum() < _MIN_POINT_COUNT:
        return None
    return _fit_homography(source_points[is_consistent], target_points[is_consistent])


def refine_homography(
    source: np.ndarray, target: np.ndarray, initial_matrix: np.ndarray, source_mask: np.ndarray | None = None
) -> Alignment | None:
    """Run `estimate_homography` from an `initial_matrix` that is accurate to a few pixels, within `source_mask`."""
    (warped_target,), valid_mask = warp_by_homography([target], initial_matrix)
    if source_mask is not None:
        valid_mask &= source_mask
    correction = estimate_homography(source, warped_target, valid_mask, _REFINEMENT_PYRAMID_LEVELS)
    if correction is None:
        return None
    target_points = cv2.perspectiveTransform(correction.target_points[None], initial_matrix)[0]
    return Alignment(initial_matrix @ correction.matrix, correction.source_points, target_points)


def _detect_corners(gray: np.ndarray) -> np.ndarray:
    """Return the (x, y) of the strongest corner in each grid cell, as float32 (N, 2).

    The grid keeps a sharp foreground object from contributing more points than a blurred background.
    """
    cell_size = max(round((gray.size / _GRID_CELL_COUNT) ** 0.5), _MIN_CELL_SIZE_PX)
    row_count = gray.shape[0] // cell_size
    column_count = gray.shape[1] // cell_size
    strength = cv2.cornerMinEigenVal(gray, _CORNER_BLOCK_SIZE_PX)[: row_count * cell_size, : column_count * cell_size]
    blocks = strength.reshape(row_count, cell_size, column_count, cell_size).swapaxes(1, 2)
    cells = blocks.reshape(row_count, column_count, cell_size * cell_size)
    rows, columns = np.nonzero(cells.max(axis=2) > _MIN_CORNER_EIGENVALUE)
    y_offsets, x_offsets = np.divmod(cells.argmax(axis=2)[rows, columns], cell_size)
    return np.column_stack([columns * cell_size + x_offsets, rows * cell_size + y_offsets]).astype(np.float32)


def _track_points(source: np.ndarray, target: np.ndarray, points: np.ndarray, pyramid_levels: int) -> np.ndarray:
    """Track `points` (N, 2) from `source` to `target` with pyramidal Lucas-Kanade."""
    tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        points,
        points.copy(),
        winSize=_TRACKING_WINDOW_SIZE,
        maxLevel=pyramid_levels,
        criteria=_TRACKING_CRITERIA,
    )
    return np.where(status.reshape(-1, 1), tracked_points.reshape(-1, 2), _UNTRACKED_COORDINATE)


def _find_affine_groups(source_points: np.ndarray, target_points: np.ndarray, tolerance_px: float) -> list[np.ndarray]:
    """Return the indices of up to `_MAX_GROUP_COUNT` disjoint groups of points that each fit one affine motion."""
    groups: list[np.ndarray] = []
    remaining = np.arange(len(source_points))
    while len(groups) < _MAX_GROUP_COUNT and len(remaining) >= _MIN_POINT_COUNT:
        _, is_inlier = fit_affine_to_points(
            source_points[remaining], target_points[remaining], tolerance_px, _RANSAC_ITERATIONS
        )
        if is_inlier.sum() < _MIN_POINT_COUNT:
            break
        groups.append(remaining[is_inlier])
        remaining = remaining[~is_inlier]
    return groups


def _fit_homography(source_points: np.ndarray, target_points: np.ndarray) -> Alignment | None:
    """Fit a homography to the background: the affine group with the largest point count times det(covariance)."""
    displacements = np.linalg.norm(target_points - source_points, axis=1)
    typical_displacement_px = float(np.percentile(displacements, _DISPLACEMENT_PERCENTILE))
    tolerance_px = _BASE_TOLERANCE_PX + _TOLERANCE_FRACTION * typical_displacement_px
    groups = _find_affine_groups(source_points, target_points, tolerance_px)
    if not groups:
        return None
    inliers = max(groups, key=lambda group: len(group) * np.linalg.det(np.cov(source_points[group].T)))
    for _ in range(2):  # The second fit adds the points that fit the homography but not the affine model.
        matrix = cv2.findHomography(source_points[inliers], target_points[inliers])[0]
        if matrix is None or not _MIN_DETERMINANT < np.linalg.det(matrix) < _MAX_DETERMINANT:
            return None
        alignment = Alignment(matrix, source_points, target_points)
        inliers = np.union1d(inliers, np.flatnonzero(alignment.compute_reprojection_errors() < tolerance_px))
    return alignment


def warp_by_homography(images: Sequence[np.ndarray], matrix: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Warp equally sized `images` backward: result(p) = image(matrix p).

    Return the warped images, and a bool mask of the pixels that `matrix` maps inside the image.
    """
    size = images[0].shape[1::-1]
    linear_flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    nearest_flags = cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST
    valid_mask = cv2.warpPerspective(np.ones(size[::-1], np.uint8), matrix, size, flags=nearest_flags).view(bool)
    warped_images = [
        cv2.warpPerspective(image, matrix, size, flags=linear_flags, borderMode=cv2.BORDER_REPLICATE)
        for image in images
    ]
    return warped_images, valid_mask


def match_exposure(image: np.ndarray, reference: np.ndarray, valid_mask: np.ndarray | None = None) -> np.ndarray:
    """Scale each channel of `image` by the median of `reference` / `image` inside the bool `valid_mask`."""
    sample_slices = np.s_[::_EXPOSURE_SAMPLE_STRIDE_PX, ::_EXPOSURE_SAMPLE_STRIDE_PX]
    image_samples = image[sample_slices].reshape(-1, 3) + _EXPOSURE_OFFSET
    reference_samples = reference[sample_slices].reshape(-1, 3) + _EXPOSURE_OFFSET
    gains = reference_samples / image_samples
    if valid_mask is not None:
        gains = gains[valid_mask[sample_slices].ravel()]
    return cv2.transform(image, np.diag(np.median(gains, axis=0))) if len(gains) else image
