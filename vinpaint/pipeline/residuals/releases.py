"""Find the parts of a mask that the adjacent frame's mask lacks, without reading any frame."""

from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import bounds, dilate, find_components
from vinpaint.motion.shift_search import locate_mask
from vinpaint.pipeline.hole_store import HoleStore, reduce_mask
from vinpaint.utils.geometry import Rect

_GRID_CELL_COUNT = 100_000
"""Masks are compared on a grid of about this many cells a frame."""
_GROUP_RADIUS_CELLS = 4
"""Components within twice this distance, such as the glyphs of one line of text, form one group."""
_OUTLINE_TOLERANCE_CELLS = 2
"""An outline that moves by this much, beyond the translation of its group, releases nothing."""
_MIN_RELEASED_PIXELS = 20
_MIN_RELEASED_FRACTION = 0.015
"""The minimum released area, as a fraction of the group's area."""
_MIN_WHOLE_FRACTION = 0.7
"""A group that releases less of its area is partly released."""
_MIN_BAND_FRACTION = 0.45
_MIN_BAND_FILL = 0.9
"""A band has this fraction of the frame in its bounding rectangle, and fills this fraction of that."""
_MAX_GROUP_COUNT = 32
"""Only the largest groups of a frame are examined, which bounds the cost of a mask of dust."""
_MAX_STEP_FRACTION = 0.07
_MIN_STEP_PX = 16


class MaskCrop(NamedTuple):
    """A bool array `mask` that covers `rect` of the frame."""

    rect: Rect
    mask: np.ndarray


class Release(NamedTuple):
    """Masked pixels that the adjacent frame's mask lacks."""

    crop: MaskCrop
    is_partial: bool
    """The rest of their group is masked in both frames."""


def compute_max_step(frame_rect: Rect) -> int:
    """Return the largest displacement between adjacent frames that is searched for, in pixels."""
    return max(round(_MAX_STEP_FRACTION * max(frame_rect.width, frame_rect.height)), _MIN_STEP_PX)


def may_release(holes: HoleStore, index: int, adjacent_index: int) -> bool:
    """Return False if the result of `find_releases` is empty whatever the masks' shapes."""
    is_changed = holes.pixel_counts[index] and not holes.is_same_mask(index, adjacent_index)
    return bool(is_changed) and not _is_lost_band(holes, index)


def find_releases(holes: HoleStore, index: int, adjacent_index: int) -> list[Release]:
    """Return the parts of the mask of frame `index` that have no counterpart in that of `adjacent_index`.

    A mask that only translates, or deforms slightly, releases nothing: it is taken to follow its object.
    """
    if not may_release(holes, index, adjacent_index):
        return []
    cell_px = max(round(np.sqrt(holes.frame_rect.area / _GRID_CELL_COUNT)), 1)
    max_step_px = compute_max_step(holes.frame_rect)
    rect = holes.get_bounds(index).expand(max_step_px).intersection(holes.frame_rect)
    mask = holes.read_mask(index, rect)
    adjacent_mask = holes.read_covered(adjacent_index, rect)
    if np.count_nonzero(mask & ~adjacent_mask) < _MIN_RELEASED_PIXELS:
        return []
    grid = reduce_mask(mask, cell_px, cell_px)
    adjacent_grid = reduce_mask(adjacent_mask, cell_px, cell_px)
    groups = sorted(find_components(dilate(grid, _GROUP_RADIUS_CELLS)), key=lambda group: -group[0].area)
    releases = []
    for group_rect, group in groups[:_MAX_GROUP_COUNT]:
        cells = group & grid[group_rect.slices]
        remainder = cells & ~_align_adjacent(cells, group_rect, grid, adjacent_grid, max_step_px // cell_px)
        is_partial = np.count_nonzero(remainder) < _MIN_WHOLE_FRACTION * np.count_nonzero(cells)
        min_cell_count = max(_MIN_RELEASED_PIXELS / cell_px**2, _MIN_RELEASED_FRACTION * np.count_nonzero(cells))
        for part_rect, part in find_components(dilate(remainder, _GROUP_RADIUS_CELLS)):
            if np.count_nonzero(part & remainder[part_rect.slices]) >= min_cell_count:
                pixel_rect = part_rect.to_absolute(group_rect).scale(cell_px)
                pixels = mask[pixel_rect.slices]
                selected = part.repeat(cell_px, axis=0).repeat(cell_px, axis=1)
                pixels = pixels & selected[: pixels.shape[0], : pixels.shape[1]]
                tight_rect = bounds(pixels)
                crop = MaskCrop(tight_rect.to_absolute(pixel_rect).to_absolute(rect), pixels[tight_rect.slices])
                releases.append(Release(crop, bool(is_partial)))
    return releases


def _is_lost_band(holes: HoleStore, index: int) -> bool:
    """Return whether the mask is a broad band across the frame, which has no surroundings to stand out from."""
    rect = holes.get_bounds(index)
    spans_frame = rect.width == holes.frame_rect.width or rect.height == holes.frame_rect.height
    is_broad = rect.area > _MIN_BAND_FRACTION * holes.frame_rect.area
    return spans_frame and is_broad and bool(holes.pixel_counts[index] > _MIN_BAND_FILL * rect.area)


def _align_adjacent(
    cells: np.ndarray, rect: Rect, grid: np.ndarray, adjacent_grid: np.ndarray, radius_cells: int
) -> np.ndarray:
    """Return `adjacent_grid` over `rect`, translated to overlap `cells` best and dilated by the outline tolerance.

    `cells` is one group of `grid` and covers `rect`. The other groups' cells do not count as overlap.
    """
    search_rect = rect.expand(radius_cells)
    inside = search_rect.intersection(Rect(0, 0, *grid.shape[::-1]))
    target = np.zeros((search_rect.height, search_rect.width), bool)
    target[inside.to_relative(search_rect).slices] = (adjacent_grid & ~grid)[inside.slices]
    target[rect.to_relative(search_rect).slices] |= adjacent_grid[rect.slices] & cells
    if not target.any():
        return np.zeros_like(cells)
    x, y = locate_mask(target, cells)
    return dilate(target, _OUTLINE_TOLERANCE_CELLS)[rect._replace(x=x, y=y).slices]
