"""Dilate masks by a circular margin."""

import math

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.utils.geometry import Rect

OBJECT_MARGIN_AT_480P = 8
"""The margin in pixels that covers an object's halo and motion blur, in a frame whose shorter side is 480."""
_REFERENCE_SIDE_PX = 480
_MIN_OBJECT_MARGIN_PX = 2
_MAX_KERNEL_RADIUS_PX = 10
"""Larger margins use a distance transform, whose cost does not grow with the square of the margin."""


def compute_object_margin(width: int, height: int) -> int:
    """Return the default margin of an object's mask in pixels, which is proportional to the shorter side."""
    return max(round(OBJECT_MARGIN_AT_480P * min(width, height) / _REFERENCE_SIDE_PX), _MIN_OBJECT_MARGIN_PX)


def grow_mask(mask: np.ndarray, margin_px: int) -> np.ndarray:
    """Return the bool mask of the pixels whose distance from `mask` rounds to `margin_px` or less."""
    if margin_px == 0 or not mask.any():
        return mask
    height, width = mask.shape
    margin_px = min(margin_px, math.ceil(math.hypot(width, height)))
    radius_px = margin_px + 0.5
    slices = bounds(mask).expand(margin_px).intersection(Rect(0, 0, width, height)).slices
    grown = np.zeros(mask.shape, bool)
    if margin_px <= _MAX_KERNEL_RADIUS_PX:
        offsets = np.arange(-margin_px, margin_px + 1)
        disc = np.hypot(offsets, offsets[:, None]) < radius_px
        grown[slices] = cv2.dilate(mask[slices].view(np.uint8), disc.view(np.uint8)).view(bool)
    else:
        grown[slices] = (
            cv2.distanceTransform((~mask[slices]).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < radius_px
        )
    return grown
