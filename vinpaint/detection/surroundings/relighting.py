"""Estimate the gain that cancels a soft shadow, and the part of a shadow that is too hard or too deep for that."""

from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import compute_outer_distance, create_box_kernel, dilate, select_overlapping_components
from vinpaint.detection.surroundings.evidence import DARK_LEVEL_OFFSET, FrameEvidence, ObjectShape
from vinpaint.detection.surroundings.shadows import Shadow, ShadowZone

_MEDIAN_SIZE = 5
"""The median removes the thin errors of a misaligned background, so that lines on the ground keep their contrast."""
_SMOOTHING_SIGMA = 1.2
_SMOOTHING_PASS_COUNT = 2
"""The second pass restores the depth of a narrow shadow, which the first flattens."""
_MIN_WEIGHT = 1e-3
_MAX_TINT = 0.3
_NOISE_PERCENTILE = 84
_NOISE_FACTOR = 3
_MIN_DARKENING = 0.025
"""A pixel is shadowed if it is darkened by more than this plus `_NOISE_FACTOR` times the ground's noise."""
_MAX_FAINT_DISTANCE_FRACTION = 0.6
_MAX_FAINT_DISTANCE_PX = 32
"""Faint darkening counts within both this fraction of the object's size and this distance of its base and its distinct
shadow. Over a longer distance, it cannot be distinguished from vignetting."""
_MAX_UMBRA_ILLUMINATION = 0.8
"""Darker ground that connects to the shadow is part of it, and is filled with it if it is hard."""
_FEATHER_RADIUS = 3
_MAX_GAIN = 1.8
"""A higher gain would amplify noise and compression artifacts visibly."""
_MAX_RESIDUAL = 0.07
"""Relighting fails where the relit image deviates from the background by more than this fraction."""
_MAX_SOFT_STEP = 0.19
"""A larger change of illumination within 3x3 pixels is a hard edge, which a downscaled gain cannot follow."""
_MAX_FAILED_FRACTION = 0.1
_RESIDUAL_OPENING_KERNEL = np.ones((1, 3), np.uint8)


class Relighting(NamedTuple):
    """How to remove one shadow."""

    gains: np.ndarray
    """Float32 (h, w, 3): the factor of each sample, which is 1 outside the shadow."""
    hole: np.ndarray
    """The mask of the part of the shadow that must be filled instead."""


def plan_relighting(
    evidence: FrameEvidence, shape: ObjectShape, shadow: Shadow, ground: np.ndarray, zone: ShadowZone
) -> Relighting:
    """Return how to remove `shadow` and the fainter darkening around it and around the base, within `ground`."""
    color_ratios = (evidence.image + DARK_LEVEL_OFFSET) / (evidence.unshadowed + DARK_LEVEL_OFFSET)
    measured = ground & evidence.is_known
    lit = measured & ~shadow.mask & (shape.distance < 2 * shape.size)
    if not lit.any():
        return Relighting(np.ones_like(color_ratios), shadow.mask)
    color_ratios /= np.median(color_ratios[lit][::_MEDIAN_SIZE], axis=0)
    ratios = cv2.transform(color_ratios, np.full((1, 3), 1 / 3))
    ratios = np.where(measured, ratios, _smooth_masked(ratios, measured))
    illumination = np.ones_like(ratios)
    for _ in range(_SMOOTHING_PASS_COUNT):
        illumination *= _smooth_masked(cv2.medianBlur(cv2.divide(ratios, illumination), _MEDIAN_SIZE), measured)

    # A shadow only darkens, so the brighter half of the distribution is noise.
    noise = max(float(np.percentile(illumination[lit], _NOISE_PERCENTILE)) - 1, 0)
    is_umbra = illumination < _MAX_UMBRA_ILLUMINATION
    is_foreign = dilate(is_umbra & ~dilate(shadow.mask | zone.mask, _FEATHER_RADIUS), _FEATHER_RADIUS)
    max_distance = min(_MAX_FAINT_DISTANCE_FRACTION * shape.size, _MAX_FAINT_DISTANCE_PX)
    region = compute_outer_distance(shape.base | shadow.mask) < max_distance
    is_relightable = zone.mask | ~shadow.intruders
    region &= ~is_foreign & is_relightable
    is_darkened = measured & region & (illumination < 1 - _MIN_DARKENING - _NOISE_FACTOR * noise)
    support = select_overlapping_components(
        is_darkened | shadow.mask, shadow.mask | dilate(shape.base, _FEATHER_RADIUS)
    )
    side = 2 * _FEATHER_RADIUS + 1
    weights = cv2.blur((dilate(support, _FEATHER_RADIUS) & is_relightable).astype(np.float32), (side, side))
    weights *= ground | (shape.distance <= _FEATHER_RADIUS)
    # An intruder lies in the shadow too, but may be dark in itself.
    illumination[shadow.intruders] = illumination[shadow.intruders].clip(zone.umbra_level)
    excess_gain = (1 / illumination.clip(1 / _MAX_GAIN, 1) - 1) * weights * zone.reliability
    gains = 1 + excess_gain[..., None] * _estimate_tint(color_ratios[support & is_darkened])

    fillable = (shadow.mask | (dilate(support & is_umbra) & ground)) & ~shadow.intruders
    is_in_background = ~dilate(is_darkened, _FEATHER_RADIUS)
    hole = fillable & (_find_failures(ratios, excess_gain) | is_in_background | ~evidence.is_known)
    # A patchwork of filled and relit pieces flickers, so a shadow that fails in part is filled whole.
    return Relighting(gains, hole | select_overlapping_components(fillable, hole, _MAX_FAILED_FRACTION))


def _find_failures(ratios: np.ndarray, excess_gain: np.ndarray) -> np.ndarray:
    """Return the mask of the pixels at which `1 + excess_gain` does not cancel the brightness `ratios`."""
    residuals = abs(cv2.blur(ratios * (1 + excess_gain), (2, 2)) - 1)
    steps = cv2.morphologyEx(cv2.medianBlur(ratios, 3), cv2.MORPH_GRADIENT, create_box_kernel(3, 3))
    is_wrong = (residuals > _MAX_RESIDUAL) | (steps > _MAX_SOFT_STEP)
    return cv2.morphologyEx(is_wrong.view(np.uint8), cv2.MORPH_OPEN, _RESIDUAL_OPENING_KERNEL).view(bool)


def _estimate_tint(color_ratios: np.ndarray) -> np.ndarray:
    """Return the gain that each channel needs, relative to their mean, from the (N, 3) ratios of one shadow."""
    losses = (1 - color_ratios).sum(axis=0).clip(0) + _MIN_WEIGHT
    return (losses / losses.mean()).clip(1 - _MAX_TINT, 1 + _MAX_TINT)


def _smooth_masked(ratios: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the Gaussian mean of `ratios` over the pixels of `mask`, which tends to 1 far from them."""
    weights = mask.astype(np.float32)
    sums = cv2.GaussianBlur(ratios * weights, (0, 0), _SMOOTHING_SIGMA)
    return (sums + _MIN_WEIGHT) / (cv2.GaussianBlur(weights, (0, 0), _SMOOTHING_SIGMA) + _MIN_WEIGHT)
