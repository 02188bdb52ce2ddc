"""Propagate an object's mask to an adjacent frame. Images are uint8 RGB, and a soft mask is uint8 from 0 to 255."""

from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.detection.differences import compute_warp_error, estimate_rgb_flow
from vinpaint.imaging.resized_crop import ResizedCrop
from vinpaint.motion.dense_flow import warp_by_flow
from vinpaint.motion.shift_search import Shift, find_best_shift

SOFT_MASK_THRESHOLD = 127
"""Values above this level are inside the object."""

_SEARCH_RADIUS_DIVISOR = 12
"""The search radius is at least the frame's longer side divided by this."""
_FLOW_CROP_AREA = 200 * 200
_FLOW_MARGIN_FRACTION = 0.12
_FLOW_BASE_MARGIN_PX = 10
_MAX_MATCH_ERROR = 20
"""A pixel with a larger warp error, in 8-bit levels, is a mismatch."""


class PropagatedMask(NamedTuple):
    """An object's mask on one frame."""

    image: np.ndarray
    soft_mask: np.ndarray
    shift: Shift = (0, 0)
    """The translation of the whole object from the source frame."""
    mismatch_fraction: float = 0
    """The fraction of the object whose appearance differs from the source frame."""


def propagate_mask(source: PropagatedMask, target_image: np.ndarray, expected_shift: Shift) -> PropagatedMask:
    """Return the mask of `source` on `target_image`.

    The object's translation is estimated first, so that optical flow models only its deformation and keeps thin parts.
    """
    mask = source.soft_mask > SOFT_MASK_THRESHOLD
    box = bounds(mask)
    if not box.area:
        return PropagatedMask(target_image, np.zeros_like(source.soft_mask))
    radius_px = max(box.width, box.height, max(mask.shape) // _SEARCH_RADIUS_DIVISOR) + max(map(abs, expected_shift))
    shift, _ = find_best_shift(source.image, mask, target_image, radius_px, expected_shift)
    base_margin_px = _FLOW_BASE_MARGIN_PX + max(map(abs, shift)) // 2
    crop = ResizedCrop.from_box(box, _FLOW_MARGIN_FRACTION, mask.shape, _FLOW_CROP_AREA, base_margin_px)
    source_crop = crop.extract(source.image)
    target_crop = crop.extract(target_image, shift)
    backward_flow = estimate_rgb_flow(target_crop, source_crop)
    warped_mask = warp_by_flow(crop.extract(source.soft_mask), backward_flow)
    errors = compute_warp_error(target_crop, source_crop, backward_flow)[warped_mask > SOFT_MASK_THRESHOLD]
    mismatch_fraction = float((errors > _MAX_MATCH_ERROR).mean()) if errors.size else 1
    return PropagatedMask(target_image, crop.paste(warped_mask, mask.shape, shift), shift, mismatch_fraction)
