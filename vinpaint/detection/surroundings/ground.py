"""Find the ground on which an object may cast its shadow, and the part of it that is dark in one frame.

An illumination map holds each pixel's brightness as a fraction of its unshadowed brightness.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import (
    close_with_disk,
    compute_outer_distance,
    dilate,
    open_with_square,
    rasterize_rect,
    select_overlapping_components,
)
from vinpaint.detection.surroundings.evidence import (
    MIN_SHADOW_ILLUMINATION,
    FrameEvidence,
    ObjectShape,
    compute_illumination,
    find_standing_figures,
    split_objects,
)
from vinpaint.utils.geometry import Rect

OUTLINE_WIDTH = 2
"""Within this distance of a mask, a pixel may still have the color of the object."""
MIN_OBSTACLE_DISTANCE = 3
_MAX_STATIC_CHANGED_FRACTION = 0.05
"""An object is static if less than this fraction of it differs from a known background."""
_MAX_SHADOW_LENGTH = 6
"""In multiples of the object's longer side."""

LOW_PERCENTILE = 20
_MAX_GROUND_ILLUMINATION = 1.05
_MAX_PENUMBRA_ILLUMINATION = 0.95
_MAX_UMBRA_ILLUMINATION = 0.87
"""The limits at a shadow's boundary and in its core, relative to the illumination of the ground."""
_UMBRA_OPENING_KERNEL = np.ones((2, 4), np.uint8)
_PENUMBRA_RADIUS = 5
_MIN_UMBRA_FRACTION = 0.02
"""A whole penumbra component is kept if more than this fraction of it is umbra."""

_GROUND_SAMPLE_MARGIN_DIVISOR = 8
_MIN_GROUND_SAMPLE_MARGIN = 2
_GROUND_COLOR_QUANTILE = 0.75
_MIN_PLAIN_GROUND_FRACTION = 0.45
"""With less of the ground near the base in one color, a static shadow cannot be told from its pattern."""
_ATTACHMENT_RADIUS_DIVISOR = 12
"""A shadow is attached if its distance from the base is within the object's longer side divided by this."""
_MIN_ATTACHMENT_RADIUS = 3
MAX_CLOSING_RADIUS = 3
COLOR_TOLERANCE = 30
"""Two colors are equal if no channel differs by more than this many 8-bit levels."""


def find_ground(shape: ObjectShape) -> np.ndarray:
    """Return the region in which the object's shadow may lie: below the object's center and to both sides."""
    box = shape.box
    length = _MAX_SHADOW_LENGTH * shape.size
    rect = Rect(box.x - length, box.y + box.height // 2, box.width + 2 * length, length)
    return rasterize_rect(rect, shape.mask.shape)


def compute_attachment_radius(shape: ObjectShape) -> int:
    return max(shape.size // _ATTACHMENT_RADIUS_DIVISOR, _MIN_ATTACHMENT_RADIUS)


def find_own_ground(
    evidence: FrameEvidence, shape: ObjectShape, objects: np.ndarray, figures: np.ndarray
) -> np.ndarray:
    """Return `find_ground(shape)` without `objects`, `figures`, and the shadows that are nearer to a figure's base."""
    ground = find_ground(shape) & ~dilate(objects | figures, OUTLINE_WIDTH)
    for figure in split_objects(figures):
        figure_shadow = select_overlapping_components(evidence.is_shadow_colored, dilate(figure.base, OUTLINE_WIDTH))
        ground &= ~(figure_shadow & (compute_outer_distance(figure.base) < compute_outer_distance(shape.base)))
    return ground


def find_obstacles(evidence: FrameEvidence, shape: ObjectShape) -> np.ndarray:
    """Return the mask of the untracked figures, whose legs are no shadow even if they stand in one."""
    changed = evidence.changed & (shape.distance > MIN_OBSTACLE_DISTANCE)
    solid = open_with_square(changed & evidence.is_moving & ~evidence.is_shadow_colored)
    return dilate(find_standing_figures(solid, changed))


def find_dark_ground(evidence: FrameEvidence, shape: ObjectShape, ground: np.ndarray) -> np.ndarray:
    """Return the part of the mask `ground` that may be in a shadow.

    A moving object's shadow is darker than the median background, and a slow one's than the upper quantile. A static
    object's shadow is part of both, so it is compared with the surrounding ground instead.
    """
    if not ground.any():
        return ground
    dark = _threshold_illumination(evidence.illumination, ground)
    dark |= _threshold_illumination(evidence.slow_illumination, ground)
    if evidence.changed[shape.mask].mean() < _MAX_STATIC_CHANGED_FRACTION:
        dark |= _find_static_shadows(evidence.image, shape, ground)
    return close_with_disk(dark, min(compute_attachment_radius(shape) // 2, MAX_CLOSING_RADIUS))


def _threshold_illumination(illumination: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Return the umbra within `ground` and its penumbra. The thresholds fall as the illumination varies more."""
    low, median = np.percentile(illumination[ground], (LOW_PERCENTILE, 50))
    ground_level = min(median, _MAX_GROUND_ILLUMINATION) - (median - low)
    umbra = ground & (illumination < _MAX_UMBRA_ILLUMINATION * ground_level)
    umbra = cv2.morphologyEx(umbra.view(np.uint8), cv2.MORPH_OPEN, _UMBRA_OPENING_KERNEL).view(bool)
    penumbra = ground & (illumination < _MAX_PENUMBRA_ILLUMINATION * ground_level)
    connected = select_overlapping_components(penumbra, umbra, _MIN_UMBRA_FRACTION)
    return penumbra & (dilate(umbra, _PENUMBRA_RADIUS) | connected)


def _find_static_shadows(image: np.ndarray, shape: ObjectShape, ground: np.ndarray) -> np.ndarray:
    """Return the regions that have the hue of the ground below the object, are darker, and end within `ground`."""
    box = shape.box
    margin = shape.size // _GROUND_SAMPLE_MARGIN_DIVISOR + _MIN_GROUND_SAMPLE_MARGIN
    samples = image[ground & rasterize_rect(Rect(box.x, box.bottom, box.width, margin).expand(margin), ground.shape)]
    if not len(samples):
        return np.zeros_like(ground)
    ground_color = samples[np.argsort(samples.sum(axis=1))[int(len(samples) * _GROUND_COLOR_QUANTILE)]]
    if np.mean(abs(samples - ground_color.astype(int)).max(axis=1) <= COLOR_TOLERANCE) < _MIN_PLAIN_GROUND_FRACTION:
        return np.zeros_like(ground)
    illumination = compute_illumination(image, np.full_like(image, ground_color))
    candidates = _threshold_illumination(illumination, ground)
    outside = np.pad(~find_ground(shape)[1:-1, 1:-1], 1, constant_values=True)
    is_bounded = ~select_overlapping_components(candidates, dilate(outside))
    return candidates & is_bounded & (illumination > MIN_SHADOW_ILLUMINATION)
