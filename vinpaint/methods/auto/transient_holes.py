"""Detection and refill of transient holes: scattered pixels, and large holes that last only a few frames.

The refill needs dense flow, so it runs after propagation has given every frame an initial fill.
"""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.methods.auto.interpolation import NeighborFrame, fill_by_interpolation
from vinpaint.methods.auto.regression import fill_by_regression
from vinpaint.methods.protocol import Fill, Window
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

# The names of the two algorithms in job reports.
_REGRESSION = "regress"
_INTERPOLATION = "tween"

_MIN_SCATTERED_SIDE_PX = 48
_MIN_SCATTERED_DENSITY = 0.05
"""The minimum masked fraction of a scattered hole's bounding box."""
_MIN_VISIBLE_NEIGHBOR_FRACTION = 0.37
"""A hole is scattered if the mean visible fraction of its pixels' 3x3 neighborhoods is higher."""
_REGRESSION_RADIUS_FRAMES = 2

_MIN_INTERPOLATION_AREA_PX = 5000
"""At motion resolution. In a smaller hole, the boundary determines the motion as well as the neighboring frames do."""
_FULL_FRAME_FRACTION = 0.9
"""A hole that covers this fraction of the crop is interpolated regardless of its area."""
_SEARCH_RADIUS_FRAMES = 7
_MAX_MEAN_GAP_FRAMES = 7
"""The limit on the mean distance between the previous and the next frame in which a hole pixel is visible."""
_MAX_SOURCES_PER_DIRECTION = 3
"""Interpolation pairs every earlier source with every later one. A hole that needs more is moving, not transient."""
_NEGLIGIBLE_HOLE_FRACTION = 0.03
_MAX_UNCOVERED_FRACTION = 3 * _NEGLIGIBLE_HOLE_FRACTION
"""The limit on the fraction of a hole that is visible in none of the sources in one direction."""


class RefillPlan(NamedTuple):
    """The algorithm that refills a frame, and the indices of its source frames."""

    algorithm: str
    earlier_indices: list[int]
    later_indices: list[int]


def plan_refills(window: Window, frame_indices: Iterable[int]) -> dict[int, RefillPlan]:
    """Return a plan, by frame index, for each of `frame_indices` that has a transient hole."""
    plans = {}
    for index in frame_indices:
        if _is_scattered(window.holes[index]):
            earlier_indices = range(index)[-_REGRESSION_RADIUS_FRAMES:]
            later_indices = range(index + 1, len(window.holes))[:_REGRESSION_RADIUS_FRAMES]
            plans[index] = RefillPlan(_REGRESSION, list(earlier_indices), list(later_indices))
        elif plan := _plan_interpolation(window, index):
            plans[index] = plan
    return plans


def _is_scattered(hole: np.ndarray) -> bool:
    """Return whether `hole` consists of many small regions interleaved with visible pixels."""
    hole = hole[bounds(hole).slices]
    if min(hole.shape) < _MIN_SCATTERED_SIDE_PX or np.count_nonzero(hole) < _MIN_SCATTERED_DENSITY * hole.size:
        return False
    neighborhood_visibility = cv2.blur(~hole * np.uint8(255), (3, 3))
    return cv2.mean(neighborhood_visibility, hole.view(np.uint8))[0] > 255 * _MIN_VISIBLE_NEIGHBOR_FRACTION


def _plan_interpolation(window: Window, frame_index: int) -> RefillPlan | None:
    """Return the nearest frames that cover a frame's hole in each direction, or None if it is small or persistent."""
    rect = bounds(window.holes[frame_index])
    hole = window.holes[frame_index][rect.slices]
    hole_area = np.count_nonzero(hole)
    crop_area = window.holes[frame_index].size
    if hole_area < min(_MIN_INTERPOLATION_AREA_PX * window.scale**2, _FULL_FRAME_FRACTION * crop_area):
        return None
    negligible_area = _NEGLIGIBLE_HOLE_FRACTION * hole_area
    sources_by_direction = []
    mean_gap = 0.0
    for step in (-1, 1):
        source_indices = []
        uncovered = hole
        uncovered_area = hole_area
        stop_index = int(np.clip(frame_index + step * (_SEARCH_RADIUS_FRAMES + 1), -1, len(window.holes)))
        for neighbor_index in range(frame_index + step, stop_index, step):
            mean_gap += uncovered_area / hole_area
            remaining = uncovered & _crop_neighbor(window, window.holes, frame_index, neighbor_index, rect, True)
            remaining_area = np.count_nonzero(remaining)
            if uncovered_area - remaining_area > negligible_area:
                source_indices.append(neighbor_index)
                uncovered = remaining
                uncovered_area = remaining_area
            if uncovered_area < negligible_area or mean_gap > _MAX_MEAN_GAP_FRAMES:
                break
        if (
            uncovered_area > _MAX_UNCOVERED_FRACTION * hole_area
            or mean_gap > _MAX_MEAN_GAP_FRAMES
            or len(source_indices) > _MAX_SOURCES_PER_DIRECTION
        ):
            return None
        sources_by_direction.append(source_indices)
    return RefillPlan(_INTERPOLATION, *sources_by_direction)


def refill_transient_holes(window: Window, fills: Iterable[Fill], plans: Mapping[int, RefillPlan]) -> Generator[Fill]:
    """Write all `fills` into `window.frames`, then yield them, with the frames in `plans` refilled."""
    packed_fills = [_pack_fill(window, fill) for fill in fills]
    for fill in packed_fills:
        window.frames[fill.frame][window.holes[fill.frame]] = fill.pixels
    _, height, width = window.holes.shape
    crop_rect = Rect(0, 0, width, height)

    def refill_frame(packed: Fill) -> Fill:
        window.tick()
        plan = plans.get(packed.frame)
        image = _apply_plan(window, packed.frame, plan, crop_rect) if plan else window.frames[packed.frame]
        hole = window.holes[packed.frame]
        found = np.zeros(hole.shape, bool)
        found[hole] = packed.found
        confidence = np.zeros(hole.shape, np.float32)
        confidence[hole] = packed.confidence
        maker = plan.algorithm if plan else packed.maker
        return Fill(packed.frame, crop_rect, image, found, confidence, image.copy(), maker)

    yield from map_in_threads(refill_frame, packed_fills)


def _pack_fill(window: Window, fill: Fill) -> Fill:
    """Return `fill` with each array reduced to a flat array of its hole pixels, to save memory."""
    hole = window.holes[fill.frame][fill.rect.slices]
    pixels = fill.pixels[hole]
    return replace(fill, pixels=pixels, plate=pixels, found=fill.found[hole], confidence=fill.confidence[hole])


def _apply_plan(window: Window, frame_index: int, plan: RefillPlan, crop_rect: Rect) -> np.ndarray:
    """Return a copy of the frame with its hole refilled according to `plan`."""
    image = window.frames[frame_index]
    hole = window.holes[frame_index]
    earlier = [_extract_neighbor(window, frame_index, index, crop_rect) for index in plan.earlier_indices]
    later = [_extract_neighbor(window, frame_index, index, crop_rect) for index in plan.later_indices]
    if plan.algorithm == _INTERPOLATION:
        return fill_by_interpolation(image, hole, earlier, later, window.scale)
    return fill_by_regression(image, hole, [neighbor.image for neighbor in (*earlier, *later)], window.scale)


def _extract_neighbor(window: Window, frame_index: int, neighbor_index: int, crop_rect: Rect) -> NeighborFrame:
    """Return frame `neighbor_index` in the crop coordinates of frame `frame_index`."""
    image = _crop_neighbor(window, window.frames, frame_index, neighbor_index, crop_rect)
    hole = _crop_neighbor(window, window.holes, frame_index, neighbor_index, crop_rect, True)
    camera = np.linalg.inv(window.camera[neighbor_index]) @ window.camera[frame_index]
    camera[:2, 2] += window.origins[neighbor_index] - window.origins[frame_index]
    return NeighborFrame(image, hole, neighbor_index - frame_index, camera)


def _crop_neighbor(
    window: Window,
    arrays: np.ndarray,
    frame_index: int,
    neighbor_index: int,
    rect: Rect,
    border_value: bool | None = None,
) -> np.ndarray:
    """Return `arrays[neighbor_index]` inside `rect`, which is in the crop coordinates of frame `frame_index`.

    Pixels outside the neighbor's crop are `border_value`, or replicate the edge if that is None.
    """
    dx, dy = (window.origins[frame_index] - window.origins[neighbor_index]).tolist()
    rows = np.arange(rect.y, rect.bottom) + dy
    columns = np.arange(rect.x, rect.right) + dx
    height, width = arrays.shape[1:3]
    if rows[0] >= 0 and columns[0] >= 0 and rows[-1] < height and columns[-1] < width:
        return arrays[neighbor_index][rect._replace(x=rect.x + dx, y=rect.y + dy).slices]
    cropped = arrays[neighbor_index].take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    if border_value is not None:
        cropped[(rows < 0) | (rows >= height)] = border_value
        cropped[:, (columns < 0) | (columns >= width)] = border_value
    return cropped
