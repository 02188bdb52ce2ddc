"""Expand the masks of moving objects to cover motion blur, halos and segmentation jitter."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from vinpaint.bitmaps import bounds, find_components, translate_bitmap
from vinpaint.masks.morphology import grow_mask
from vinpaint.motion.shift_search import estimate_mask_shift
from vinpaint.utils.geometry import Rect
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads

_TEMPORAL_RADIUS = 2
"""The number of frames on each side whose masks are merged in."""
_BLUR_FRACTION = 0.25
"""The extent of motion blur in each direction, as a fraction of one frame's motion: a 180-degree shutter."""
_JITTER_RADIUS_IN_MARGINS = 3
_SEARCH_RADIUS_IN_MARGINS = 8
_BASE_MARGIN_FRACTION = 0.3
_MARGIN_PER_SIZE = 0.05
"""An outline's margin is a fraction of the maximum plus this multiple of the square root of the object's area."""
_MAX_AREA_RATIO = 2
"""That area is the largest among the neighboring frames, so that the margin is steady, but at most this multiple."""


def expand_masks(masks: Iterable[np.ndarray], margin: int) -> Iterator[np.ndarray]:
    """Yield each mask smeared along its motion, merged with its motion-aligned neighbors and grown by `margin` pixels.

    Pixels that are set in both the previous and the next mask are set too.
    """

    def expand_mask(window: tuple[list[np.ndarray], np.ndarray, list[np.ndarray]]) -> np.ndarray:
        before, mask, after = window
        if before and after:
            mask = mask | (before[0] & after[0])
        expanded = mask.copy()
        for region, object_mask, sides in _iter_objects(mask, before, after, margin):
            jitter_region = grow_mask(object_mask, _JITTER_RADIUS_IN_MARGINS * margin)
            blurred, aligned_sides = _align_neighbors(object_mask, mask[region], sides, margin)
            expanded[region] |= blurred | (np.logical_or(*aligned_sides) & jitter_region)
        return grow_mask(expanded, margin)

    yield from map_in_threads(expand_mask, iterate_with_neighbors(masks, _TEMPORAL_RADIUS))


def expand_outlines(masks: Iterable[np.ndarray], max_margin: int) -> Iterator[np.ndarray]:
    """Yield each of a segmenter's `masks` smeared along its motion, and grown in proportion to each object's size.

    A part that drops out for up to `_TEMPORAL_RADIUS` frames is restored from the motion-aligned neighbors.
    """
    for before, mask, after in iterate_with_neighbors(masks, _TEMPORAL_RADIUS):
        if before and after and not mask.any():
            mask = np.logical_or.reduce(before) & np.logical_or.reduce(after)
        expanded = mask.copy()
        for region, object_mask, sides in _iter_objects(mask, before, after, max_margin):
            area = max(np.count_nonzero(layer) for layer in (object_mask, *sides[0], *sides[1]))
            size_margin = _MARGIN_PER_SIZE * math.sqrt(min(area, _MAX_AREA_RATIO * np.count_nonzero(object_mask)))
            margin = min(round(_BASE_MARGIN_FRACTION * max_margin + size_margin), max_margin)
            blurred, aligned_sides = _align_neighbors(object_mask, mask[region], sides, margin)
            expanded[region] |= grow_mask(blurred | np.logical_and(*aligned_sides), margin)
        yield expanded


def _iter_objects(
    mask: np.ndarray, before: list[np.ndarray], after: list[np.ndarray], margin: int
) -> Iterator[tuple[tuple[slice, slice], np.ndarray, list[list[np.ndarray]]]]:
    """Yield a search region for each object of `mask`, with the crops of the object, and of `before` and `after`."""
    frame_rect = Rect(0, 0, *mask.shape[::-1])
    for box in _find_object_boxes(mask, margin):
        search_radius_px = max(box.width, box.height) // 2 + _SEARCH_RADIUS_IN_MARGINS * margin
        search_rect = box.expand(search_radius_px).intersection(frame_rect)
        region = search_rect.slices
        object_mask = np.zeros_like(mask[region])
        object_mask[box.to_relative(search_rect).slices] = mask[box.slices]
        yield region, object_mask, [[neighbor[region] for neighbor in side] for side in (before, after)]


def _find_object_boxes(mask: np.ndarray, margin: int) -> list[Rect]:
    """Return the bounding box of each group of components that connect when grown by twice `margin`."""
    box = bounds(mask)
    if not box.area:
        return []
    return [rect.to_absolute(box) for rect, _ in find_components(grow_mask(mask[box.slices], 2 * margin))]


def _align_neighbors(
    object_mask: np.ndarray, frame_mask: np.ndarray, sides: list[list[np.ndarray]], margin: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return `object_mask` with its motion blur, and for each of `sides` the union of its masks, aligned to the object.

    `frame_mask` holds all objects of the current frame. `sides` holds the earlier and the later masks, nearest first.
    """
    blurred = object_mask.copy()
    aligned_sides = [np.zeros_like(object_mask) for _ in sides]
    for side, aligned in zip(sides, aligned_sides, strict=True):
        for frame_distance, neighbor in enumerate(side, 1):
            if np.array_equal(neighbor, frame_mask) or not neighbor.any():
                continue
            shift = estimate_mask_shift(object_mask, neighbor)
            aligned |= translate_bitmap(neighbor, *-shift)
            if frame_distance == 1:
                step_count = int(np.hypot(*shift) * _BLUR_FRACTION / max(margin, 1)) + 1
                for step in range(1, step_count + 1):
                    blurred |= translate_bitmap(object_mask, *shift * _BLUR_FRACTION * step / step_count)
    return blurred, aligned_sides
