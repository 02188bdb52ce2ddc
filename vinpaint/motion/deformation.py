"""Small non-rigid motion between a frame and a fixed template, such as breathing, swaying and parallax."""

import cv2
import numpy as np

from vinpaint.motion.mesh_flow import estimate_mesh_flow, fit_mesh
from vinpaint.motion.patch_matching import (
    MATCH_DX,
    MATCH_DY,
    MATCH_ERROR,
    SOURCE_MEAN,
    TARGET_MEAN,
    TENSOR_XX,
    TENSOR_YY,
)
from vinpaint.motion.pyramid import PyramidLevel

LEVEL_COUNT = 3
"""The number of pyramid levels that `_MAX_DISPLACEMENT_PX` requires."""

_STIFFNESS = 2.0
_FIT_ITERATIONS = 2
_MAX_DISPLACEMENT_PX = 8
_BRIGHTNESS_PENALTY = 0.2
_TEXTURE_FLOOR = 4
_MAX_RELATIVE_ERROR = 1.0
"""A patch is an outlier if its error exceeds its texture by this factor."""
_OUTLIER_WINDOW = (5, 5)
_MAX_OUTLIER_FRACTION = 0.2
"""Where more patches are outliers, something covers the template, and even the good matches are accidental."""
_COVERED_PRECISION = 0.2
"""The precision with which a covered vertex is assumed to be still."""
_NOISE_RANGE_PX = (0.18, 0.3)
"""A displacement is 0 below this range, and unchanged above it."""


def estimate_deformation(frame: list[PyramidLevel], template: list[PyramidLevel]) -> np.ndarray:
    """Return the mesh from `frame` to the rigidly aligned `template`. It does not follow what passes in front."""
    mesh, matches, prior = estimate_mesh_flow(frame, template, np.eye(3), _STIFFNESS)
    brightness_changes = matches[..., SOURCE_MEAN] - matches[..., TARGET_MEAN]
    errors = matches[..., MATCH_ERROR] + _BRIGHTNESS_PENALTY * np.square(brightness_changes)
    is_outlier = errors > _MAX_RELATIVE_ERROR * (matches[..., TENSOR_XX] + matches[..., TENSOR_YY] + _TEXTURE_FLOOR)
    is_outlier |= np.maximum(np.abs(matches[..., MATCH_DX]), np.abs(matches[..., MATCH_DY])) > _MAX_DISPLACEMENT_PX
    is_covered = cv2.blur(is_outlier.astype(np.float32), _OUTLIER_WINDOW) > _MAX_OUTLIER_FRACTION
    mesh[is_covered] = 0
    matches[is_covered] = 0
    matches[is_covered, TENSOR_XX] = _COVERED_PRECISION
    matches[is_covered, TENSOR_YY] = _COVERED_PRECISION
    return fit_mesh(matches, mesh, prior, _STIFFNESS, _FIT_ITERATIONS)


def suppress_noise(meshes: np.ndarray) -> np.ndarray:
    """Return `meshes` (..., 2) with small displacements set to 0, so that what is still does not wobble."""
    lengths = np.hypot(meshes[..., :1], meshes[..., 1:])
    return meshes * np.interp(lengths, _NOISE_RANGE_PX, (0, 1)).astype(np.float32)


def remove_spikes(meshes: np.ndarray) -> None:
    """Replace each of the consecutive `meshes`, but the first and the last, by the median with its two neighbors."""
    lower = np.minimum(meshes[:-2], meshes[2:])
    upper = np.maximum(meshes[:-2], meshes[2:])
    np.clip(meshes[1:-1], lower, upper, out=meshes[1:-1])
