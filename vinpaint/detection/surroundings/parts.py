"""Find the parts of an object that its segmenter missed: what it holds, thin limbs, and motion blur."""

import math
from collections import deque

import numpy as np

from vinpaint.bitmaps import close_with_box, dilate, find_components, open_with_square, select_overlapping_components
from vinpaint.detection.differences import select_regions_with_edges
from vinpaint.detection.surroundings.evidence import FrameEvidence, ObjectShape

_OUTLINE_WIDTH = 1.5
"""Changed pixels this near to the mask would connect all parts, and are covered by the margin anyway."""
_MAX_GAP_FRACTION = 0.04
_MIN_GAP = 3
"""A part is at most this far from the object, plus `_MAX_GAP_FRACTION` of the object's longer side."""
_SWEEP_FRACTION = 0.25
"""Between two frames, a part moves by up to this fraction of the object's longer side."""
_MAX_LENGTH_FRACTION = 0.65
_MAX_AREA_FRACTION = 0.2
"""The limits of a part, relative to the object's longer side and area."""
_MAX_COARSE_LENGTH_FRACTION = 1.2
_MAX_COARSE_AREA_FRACTION = 0.8
"""A coarse segmenter misses larger parts."""
_MAX_TRAIL_FACTOR = 2
"""A part such as a lead may trail to this multiple of the length limit."""
_MAX_CLUTTER_FRACTION = 0.08
"""If more of the surroundings differs from the background model, as with parallax, no part can be identified."""

_FOREIGN_GAP_FACTOR = 2
"""A region is apart beyond this multiple of the largest gap of a part."""
_MIN_FOREIGN_AREA_FRACTION = 0.02
"""Of the smallest object's area. A smaller region, such as a ball, is not followed."""
_FOREIGN_STEP = 4
_MIN_FOREIGN_OVERLAP = 0.3
_FOREIGN_MEMORY_FRAME_COUNT = 4
"""A region continues those within `_FOREIGN_STEP` on this many earlier frames, so that it may pass behind a post."""


class ForeignRegions:
    """Follows the changed regions that have been apart from every object, so that they never become its parts."""

    def __init__(self) -> None:
        self._recent_masks: deque[np.ndarray] = deque(maxlen=_FOREIGN_MEMORY_FRAME_COUNT)

    def add_frame(
        self, evidence: FrameEvidence, shapes: list[ObjectShape], shadows: np.ndarray, swept: np.ndarray
    ) -> np.ndarray:
        """Return the mask of these regions on the next frame, which has the objects `shapes` and their `shadows`.

        `swept` is the result of `find_swept_area`.
        """
        foreign = np.zeros_like(shadows)
        if shapes:
            distance = np.minimum.reduce([shape.distance for shape in shapes])
            distance[swept] = np.minimum(distance[swept], _MIN_GAP)
            recent = np.logical_or.reduce([foreign, *self._recent_masks])
            min_distance = _FOREIGN_GAP_FACTOR * _compute_max_gap(shapes[0])
            # A lead, or the shadow that it crosses, may be all that links a part to its object.
            is_linked = select_overlapping_components(evidence.changed, distance <= _OUTLINE_WIDTH)
            changed = open_with_square(evidence.changed & ~shadows & (distance > _OUTLINE_WIDTH))
            for rect, component in find_components(changed, _MIN_FOREIGN_AREA_FRACTION * shapes[-1].area):
                is_followed = recent[rect.slices][component].mean() > _MIN_FOREIGN_OVERLAP
                is_apart = distance[rect.slices][component].min() > min_distance
                if is_followed or (is_apart and not is_linked[rect.slices][component].any()):
                    foreign[rect.slices] |= component
        self._recent_masks.append(dilate(foreign, _FOREIGN_STEP))
        return foreign


def _compute_max_gap(shape: ObjectShape) -> float:
    return _MIN_GAP + _MAX_GAP_FRACTION * shape.size


def find_swept_area(shapes: list[ObjectShape], neighbor_shapes: list[ObjectShape]) -> np.ndarray:
    """Return the area that the objects cross between the adjacent frames. `shapes`, the current ones, is not empty."""
    union = np.logical_or.reduce([shape.mask for shape in shapes + neighbor_shapes])
    side = _SWEEP_FRACTION * shapes[0].size
    return close_with_box(union, side, side)


def find_parts(
    evidence: FrameEvidence, shape: ObjectShape, excluded: np.ndarray, links: np.ndarray, *, is_coarse: bool
) -> np.ndarray:
    """Return the mask of the small regions outside `excluded` that differ from the background and touch the object.

    Touching the mask `links` is enough: a fast part may drop out of the object's mask, or a lead cross its shadow.
    """
    max_length = shape.size * (_MAX_COARSE_LENGTH_FRACTION if is_coarse else _MAX_LENGTH_FRACTION)
    max_area = shape.area * (_MAX_COARSE_AREA_FRACTION if is_coarse else _MAX_AREA_FRACTION)
    max_gap = _compute_max_gap(shape)
    changed = evidence.changed & ~excluded & (shape.distance > _OUTLINE_WIDTH)
    parts = np.zeros_like(changed)
    for rect, component in find_components(changed):
        distances = shape.distance[rect.slices][component]
        is_near = distances.min() <= max_length and distances.max() <= _MAX_TRAIL_FACTOR * max_length
        if is_near and len(distances) <= max_area:
            parts[rect.slices] |= component
    # A thin handle may be invisible, so parts also link through each other.
    parts &= select_overlapping_components(dilate(parts, round(max_gap / 2)), links | (shape.distance <= max_gap / 2))
    surroundings = (shape.distance > max_gap) & (shape.distance <= max_length) & evidence.is_known & ~excluded & ~parts
    clutter = (changed | evidence.is_moving) & surroundings
    if np.count_nonzero(clutter) > _MAX_CLUTTER_FRACTION * np.count_nonzero(surroundings):
        return np.zeros_like(parts)
    parts = select_regions_with_edges(parts, evidence.image, evidence.background.median) & parts
    # The handle that links a detached part to the object may be too thin to differ from the background.
    detached = parts & ~select_overlapping_components(parts, shape.distance <= max_gap)
    side = _SWEEP_FRACTION * shape.size
    parts |= close_with_box(detached | shape.mask, side, side) & dilate(detached, round(max_gap)) & ~excluded
    return parts | (dilate(parts, math.ceil(_OUTLINE_WIDTH)) & evidence.changed & (shape.distance <= _OUTLINE_WIDTH))


def find_crossed_shadows(shape: ObjectShape, parts: np.ndarray, shadows: np.ndarray) -> np.ndarray:
    """Return the components of `shadows` through which one of `parts` trails. Relighting would leave it in them."""
    max_gap = _compute_max_gap(shape)
    trailing = select_overlapping_components(parts, shape.distance > _FOREIGN_GAP_FACTOR * max_gap)
    trailing &= ~select_overlapping_components(parts, shape.distance <= max_gap / 2)
    return select_overlapping_components(dilate(shadows), dilate(trailing, round(max_gap / 2)))
