"""Detect tilted text. A generated overlay follows the pixel rows exactly, which a filmed sign rarely does."""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate

_MAX_SLOPE = 0.25
_MIN_SHARPNESS_RATIO = 1.1
"""Of the profile along the best slope to the profile along the rows."""
_BINS_PER_ROW = 4
_PROFILE_SIGMA_PX = 0.7
"""Without smoothing, rounding to bins would favor a slope of 0."""
_PROFILE_MARGIN_PX = 3


def is_tilted(image: np.ndarray, mask: np.ndarray) -> bool:
    """Return whether the edges of the float32 (H, W) `image` at `mask` align better along a slope than along rows."""
    rect = bounds(mask)
    rows, columns = np.nonzero(dilate(mask))
    strengths = np.abs(cv2.Sobel(image, cv2.CV_32F, 0, 1)[rows, columns])

    def measure_sharpness(rise_px: int) -> float:
        """Return the energy of the steps in the projection of `strengths` along `rise_px` rows per mask width."""
        positions = rows - rise_px * columns / rect.width
        profile = np.bincount(np.rint(_BINS_PER_ROW * (positions - positions.min())).astype(int), strengths)
        padded = np.pad(profile, _BINS_PER_ROW * _PROFILE_MARGIN_PX)[:, None]
        smoothed = cv2.GaussianBlur(padded, (0, 0), _BINS_PER_ROW * _PROFILE_SIGMA_PX)
        return float(np.square(np.diff(smoothed, axis=0)).sum())

    max_rise_px = min(round(_MAX_SLOPE * rect.width), rect.height)
    max_sharpness = max(map(measure_sharpness, range(-max_rise_px, max_rise_px + 1)))
    return max_sharpness > _MIN_SHARPNESS_RATIO * measure_sharpness(0)
