"""Continuation of the previous window's plate, so that a shot has one plate for as long as its surroundings last."""

import cv2
import numpy as np

from vinpaint.bitmaps import compute_inner_distance, compute_outer_distance, create_box_kernel, dilate
from vinpaint.imaging.blending import WEIGHT_EPSILON, blend_seamlessly, fill_with_membrane
from vinpaint.imaging.resampling import downsample_masked
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.pixel_states import HOLE
from vinpaint.methods.sltpvi.plate import Registration, warp_mask
from vinpaint.utils.geometry import Rect

_SEAM_WINDOW = (9, 9)
_MIN_SEAM_CONTRAST = 0.05
_TEXTURE_GAIN = 1.5
"""A seam is visible if its mean contrast exceeds the minimum plus this many times that of the pixels beside it."""
_STALE_SEAM_AREA_FACTOR = 4
"""The surroundings have changed if the area of the seams exceeds this many times the inner radius of the fill.

A shorter seam may be a real edge that runs along the boundary.
"""
_STALE_RADIUS_FACTOR = 2.5
"""Where its surroundings have changed, the previous fill is discarded up to this many times its inner radius."""
_TRANSITION_WIDTH_PX = 8
"""Where newly revealed pixels contradict it, the previous fill is discarded up to this distance."""


def continue_plate(
    aligned: AlignedWindow,
    registration: Registration,
    image: np.ndarray,
    is_background: np.ndarray,
    is_first_figure: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the plate `image` with the previous fill outside `is_background`, and the pixels that received it.

    A resting hand is part of a plate, and is continued into the hole. Once it has moved, that part of the fill is
    discarded. `is_first_figure` marks where the first frame, which holds the previous fill, shows no background. The
    masks are at motion resolution.
    """
    size = is_background.shape[::-1]
    full_rect = Rect(0, 0, *image.shape[1::-1])
    carried_image = registration.warp_to_plate(
        aligned.window.frames[0], 0, full_rect[2:], cv2.INTER_CUBIC, aligned.scale
    )
    small_image, small_carried_image = (
        downsample_masked(array, np.zeros(image.shape[:2], bool), aligned.scale)[0] for array in (image, carried_image)
    )
    is_carried = warp_mask(aligned.states[0] != HOLE, registration.transforms[0], size)
    is_carried &= ~registration.warp_mask_to_plate(~aligned.holes[0], 0, size)
    is_revealed = is_carried & is_background
    radius_px = compute_inner_distance(is_carried).max()
    is_seam = _find_visible_seams(small_image, is_background & ~is_carried, small_carried_image, is_carried)
    if np.count_nonzero(is_seam) > _STALE_SEAM_AREA_FACTOR * radius_px:
        is_carried &= compute_outer_distance(is_seam) > _STALE_RADIUS_FACTOR * radius_px
    is_carried &= ~is_revealed
    if is_revealed.any():
        is_seam = _find_visible_seams(small_image, is_revealed, small_carried_image, is_carried)
        is_carried &= ~dilate(is_seam, _TRANSITION_WIDTH_PX)

    full_carried, full_overlap = (
        np.ascontiguousarray(aligned.upsample_map(mask, full_rect))
        for mask in (is_carried, is_background & ~is_first_figure)
    )
    weights = (full_carried | (dilate(full_carried) & full_overlap)).astype(np.float32)
    weighted_fill = cv2.merge([*(plane * weights for plane in cv2.split(carried_image)), weights])
    return blend_seamlessly(image, full_carried, weighted_fill), is_carried


def _find_visible_seams(
    first_image: np.ndarray, first_mask: np.ndarray, second_image: np.ndarray, second_mask: np.ndarray
) -> np.ndarray:
    """Return the pixels at which the two disjoint masks meet, if their RGB images differ visibly there."""
    is_known = first_mask | second_mask
    image = cv2.copyTo(second_image, second_mask.view(np.uint8), first_image.copy())
    fill_with_membrane(image, ~is_known)
    contrast = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, create_box_kernel(3, 3)).max(axis=-1)
    is_seam = dilate(first_mask) & dilate(second_mask) & is_known

    def compute_local_mean(mask: np.ndarray) -> np.ndarray:
        sums, counts = (cv2.blur(array, _SEAM_WINDOW) for array in (contrast * mask, mask.astype(np.float32)))
        return sums / (counts + WEIGHT_EPSILON)

    thresholds = _MIN_SEAM_CONTRAST + _TEXTURE_GAIN * compute_local_mean(is_known & ~is_seam)
    return is_seam & (compute_local_mean(is_seam) > thresholds)
