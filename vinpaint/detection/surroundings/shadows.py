"""Select an object's shadow from the dark ground of one frame, and find the other things that cross it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import (
    bounds,
    close_with_disk,
    dilate,
    find_components,
    open_with_square,
    rasterize_rect,
    select_overlapping_components,
)
from vinpaint.detection.surroundings.evidence import (
    MIN_MOTION_LEVELS,
    FrameEvidence,
    ObjectShape,
    compute_illumination,
)
from vinpaint.detection.surroundings.ground import (
    COLOR_TOLERANCE,
    LOW_PERCENTILE,
    MAX_CLOSING_RADIUS,
    MIN_OBSTACLE_DISTANCE,
    OUTLINE_WIDTH,
    compute_attachment_radius,
    find_dark_ground,
)

_MAX_SHADOW_AREA = 3
_MIN_SHADOW_AREA = 0.02
"""In multiples of the object's area."""
_MIN_ZONE_FRACTION = 0.85
"""A dark region is taken whole if more than this fraction of it lies in and around the zone."""
_MAX_DEEP_UMBRA_LEVEL = 0.55
"""A darker shadow is assumed to cover its zone where the background is unknown."""
_MIN_UMBRA_RATIO = 0.65
"""A pixel is no shadow if its illumination is below this fraction of the zone's umbra level."""
_MIN_INTRUDER_AREA = 16
_INTRUDER_MARGIN = 0.4
"""An intruder extends beyond the pixels that reveal it by this multiple of their size."""
_MAX_UNLIT_RATIO = 1.2
"""Ground that no frame shows lit belongs to the shadow if its illumination is below this multiple of the umbra's."""
_MAX_UNLIT_ILLUMINATION = 0.8
_MAX_UNLIT_AREA = 0.25
"""In multiples of the object's area."""
_UNLIT_MARGIN = 2


class ShadowZone(NamedTuple):
    """What the frames around the current one show of an object's shadow."""

    mask: np.ndarray
    umbra_level: float
    """The illumination of the shadow's darkest part."""
    reliability: float
    """From 1 down to 0 where so much moves around the zone that the shadow cannot be distinguished from it."""


class Shadow(NamedTuple):
    """An object's shadow on one frame."""

    mask: np.ndarray
    intruders: np.ndarray
    """The mask of the pixels that may show something else in or beside the shadow, which a fill would erase."""


def find_shadow(evidence: FrameEvidence, shape: ObjectShape, ground: np.ndarray, zone: ShadowZone) -> Shadow:
    """Return the object's shadow within the mask `ground`: the dark ground in and around `zone`.

    A dark region that lies mostly there is taken whole, since the shadow of a limb moves.
    """
    radius = compute_attachment_radius(shape)
    near_base = rasterize_rect(bounds(shape.base).expand(radius), ground.shape)
    surroundings = dilate(zone.mask, radius) | near_base
    dark = find_dark_ground(evidence, shape, ground)
    shadow = select_overlapping_components(dark & surroundings, zone.mask | dilate(shape.base, OUTLINE_WIDTH + 1))
    shadow |= select_overlapping_components(dark, shadow, _MIN_ZONE_FRACTION)
    if zone.umbra_level < _MAX_DEEP_UMBRA_LEVEL:
        shadow |= zone.mask & ground & ~evidence.is_known
    if np.count_nonzero(shadow) > _MAX_SHADOW_AREA * shape.area:
        shadow &= near_base
    if zone.reliability < 1:
        return Shadow(shadow & zone.mask, np.ones_like(shadow))
    intruders = _find_intruders(evidence, shape, shadow, zone, dark & ~shadow & evidence.is_moving)
    shadow &= ~intruders | zone.mask
    if np.count_nonzero(shadow & ~intruders) > _MIN_SHADOW_AREA * shape.area:
        shadow |= _find_unlit_ground(evidence, shape, shadow & ~intruders, ground) & surroundings
        shadow |= close_with_disk(shadow | shape.mask, radius // 2) & dilate(shadow, radius // 2) & ground
    return Shadow(shadow, intruders)


def _find_intruders(
    evidence: FrameEvidence, shape: ObjectShape, shadow: np.ndarray, zone: ShadowZone, rejected: np.ndarray
) -> np.ndarray:
    """Return the mask of the other moving things that touch `shadow`, such as a car or the legs of a passer-by.

    They have pixels of another color, far darker than the shadow is in other frames, or in `rejected`, the dark ground
    outside the zone. The changed pixels around those may belong to them too.
    """
    changed = (evidence.unshadowed_difference > MIN_MOTION_LEVELS) & (shape.distance > MIN_OBSTACLE_DISTANCE)
    is_foreign = (evidence.slow_illumination >= 1) | (evidence.illumination < _MIN_UMBRA_RATIO * zone.umbra_level)
    is_foreign = (is_foreign | rejected) & (shape.distance > compute_attachment_radius(shape))
    cores = open_with_square(is_foreign & select_overlapping_components(changed, dilate(shadow)))
    extents = np.zeros_like(shadow)
    for rect, _ in find_components(cores, _MIN_INTRUDER_AREA):
        margin = round(_INTRUDER_MARGIN * math.sqrt(rect.area)) + OUTLINE_WIDTH
        extents |= rasterize_rect(rect.expand(margin), shadow.shape)
    return extents & dilate(changed, OUTLINE_WIDTH)


def _find_unlit_ground(
    evidence: FrameEvidence, shape: ObjectShape, shadow: np.ndarray, ground: np.ndarray
) -> np.ndarray:
    """Return the small regions of `ground` that adjoin the shadow and have its color, although no frame shows them lit.

    A static shadow that is included by mistake is restored from other frames. A missed one is copied into all of them.
    """
    illumination = compute_illumination(evidence.image, evidence.local_ground)
    umbra_level = np.percentile(illumination[shadow], LOW_PERCENTILE)
    umbra_color = np.median(evidence.image[shadow & (illumination <= umbra_level)], axis=0)
    tolerance = np.minimum(umbra_color * (1 / umbra_level - 1) / 2, COLOR_TOLERANCE)
    has_umbra_color = cv2.inRange(evidence.image, umbra_color - tolerance, umbra_color + tolerance)
    is_dark = (illumination < min(_MAX_UNLIT_RATIO * umbra_level, _MAX_UNLIT_ILLUMINATION)) & (has_umbra_color > 0)
    is_adjoining = dilate(shadow | shape.base, MAX_CLOSING_RADIUS)
    unlit = np.zeros_like(shadow)
    for rect, component in find_components(dilate(is_dark, _UNLIT_MARGIN) & ground & ~shadow):
        if is_adjoining[rect.slices][component].any() and np.count_nonzero(component) <= _MAX_UNLIT_AREA * shape.area:
            unlit[rect.slices] |= component
    return unlit
