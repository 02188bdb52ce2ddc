"""Find an object's reflection in a horizontal surface, such as a polished floor or calm water."""

import cv2
import numpy as np

from vinpaint.bitmaps import close_with_disk, dilate
from vinpaint.detection.surroundings.evidence import FrameEvidence, ObjectShape

_AXIS_OFFSETS = 0, -0.04, 0.04, -0.08, 0.08, 0.16
"""The mirror axes that are tried, below the bottom of the object and in multiples of its height."""
_BLUR_SIGMA = 1.5
_MIN_PIXEL_COUNT = 30
_MIN_CORRELATION = 0.6
"""Between the change in the mirrored region and the mirrored change of the object."""
_MIN_REFLECTANCE = 0.04
_MIN_CHANGE_LEVELS = 3
_TOLERANCE_DIVISOR = 12
"""A reflection lies within the object's longer side divided by this of the mirrored mask."""
_MIN_TOLERANCE = 2
_NOISE_FACTOR = 2


def find_reflection(evidence: FrameEvidence, shape: ObjectShape, ground: np.ndarray) -> np.ndarray:
    """Return the mask of the object's reflection within the mask `ground`.

    A reflection changes the background by a constant fraction of the object's own change, mirrored about its base.
    """
    change = cv2.GaussianBlur(evidence.image.astype(np.float32) - evidence.background.median, (0, 0), _BLUR_SIGMA)
    tolerance = max(shape.size // _TOLERANCE_DIVISOR, _MIN_TOLERANCE)
    rows, columns = np.nonzero((shape.distance <= tolerance) & evidence.is_known)
    is_object = shape.mask[rows, columns]
    reflection = np.zeros_like(ground)
    best_correlation = _MIN_CORRELATION
    for offset in _AXIS_OFFSETS:
        mirrored_rows = 2 * round(shape.box.bottom + offset * shape.box.height) - 1 - rows
        is_valid = (mirrored_rows > rows) & (mirrored_rows < len(ground))
        is_valid[is_valid] = (ground & evidence.is_known)[mirrored_rows[is_valid], columns[is_valid]]
        if np.count_nonzero(is_valid & is_object) < _MIN_PIXEL_COUNT:
            continue
        source = (change[rows, columns] * is_object[:, None])[is_valid]
        positions = mirrored_rows[is_valid], columns[is_valid]
        target = change[positions]
        (source_variance, covariance), (_, target_variance) = np.cov(source.ravel(), target.ravel())
        correlation = covariance / np.sqrt(source_variance * target_variance + 1)
        if correlation > best_correlation and covariance > _MIN_REFLECTANCE * source_variance:
            best_correlation = correlation
            threshold = _MIN_CHANGE_LEVELS + _NOISE_FACTOR * evidence.background.deviation[positions].astype(int)
            reflection[:] = False
            reflection[positions] = abs(target).max(axis=1) > threshold
    return dilate(close_with_disk(reflection, tolerance)) & ground if reflection.any() else reflection
