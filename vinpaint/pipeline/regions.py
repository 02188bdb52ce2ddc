"""Group a window's holes into regions, each with a fixed-size crop that is static or follows its holes."""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.methods import Needs
from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.utils.geometry import Rect

_CROP_ALIGNMENT_PX = 8
"""Crop origins are multiples of this, which aligns them to chroma blocks, also within a field."""
_MIN_MARGIN_PX = 32
"""The margin around a hole, in addition to the camera's displacement."""
_MIN_MOTION_MARGIN_PX = 12
"""The same margin, in pixels at the motion scale."""
_MAX_REGION_COUNT = 12
"""More groups than this are merged into one region."""
_MAX_MOTION_PIXELS = 250_000
"""The maximum area of a crop at the motion scale."""
_MAX_UNSCALED_FRAME_PIXELS = 600_000
_MOTION_SIDE_PX = 360
"""The square root of the area to which a larger frame is reduced for motion estimation."""
_MAX_STEP_DIVISOR = 10
"""The camera's displacement is limited to the frame's longer side divided by this."""
_MIN_CONTEXT_FRAMES = 2
_INTERIOR_DEPTH_PX = 3
"""The depth at which the interior of a mask starts, at the motion scale."""
_MIN_INTERIOR_FRACTION = 0.2
"""A mask with a smaller interior consists of thin strokes."""


@dataclass(frozen=True)
class Region:
    """A crop of `width` by `height` in each of `frames`. Motion is estimated at 1 / `scale` of that size."""

    frames: range
    origins: np.ndarray
    """(len(frames), 2): the crop's x and y in each frame."""
    width: int
    height: int
    scale: int

    def get_crop_rect(self, index: int) -> Rect:
        x, y = self.origins[index - self.frames.start].tolist()
        return Rect(x, y, self.width, self.height)


def compute_motion_scale(frame_rect: Rect) -> int:
    """Return the downscale factor for motion estimation: 1 up to SD, and 4 for 1080p."""
    return (
        1
        if frame_rect.area <= _MAX_UNSCALED_FRAME_PIXELS
        else max(2, round(np.sqrt(frame_rect.area) / _MOTION_SIDE_PX))
    )


def find_regions(holes: HoleStore, frames: range, camera: np.ndarray, needs: Needs) -> list[Region]:
    """Return regions that together contain every hole of `frames`, such that no crop overlaps another's holes.

    `camera` holds the (T, 3, 3) transforms from each of `frames` to the first.
    """
    grids = holes.read_grids(frames)
    scale = compute_motion_scale(holes.frame_rect)
    margin_px = max(_MIN_MARGIN_PX, _MIN_MOTION_MARGIN_PX * scale) + _compute_max_camera_step(camera, holes.frame_rect)
    _, _, stats, _ = cv2.connectedComponentsWithStats(
        dilate(grids.max(axis=0), margin_px // holes.cell_px // 2).view(np.uint8)
    )
    groups = [Rect(*row[:4]) for row in stats[1:].tolist()]
    while True:
        if len(groups) > _MAX_REGION_COUNT:
            groups = [reduce(Rect.union, groups)]
        regions = [_create_region(grids, group, holes, frames, margin_px, scale, needs) for group in groups]
        swept_rects = [reduce(Rect.union, map(region.get_crop_rect, region.frames)) for region in regions]
        for first_index, second_index in combinations(range(len(groups)), 2):
            if any(
                swept_rects[i].intersection(groups[j].scale(holes.cell_px)).area
                for i, j in ((first_index, second_index), (second_index, first_index))
            ):
                groups[first_index] = groups[first_index].union(groups.pop(second_index))
                break
        else:
            return regions


def _compute_max_camera_step(camera: np.ndarray, frame_rect: Rect) -> int:
    """Return the largest mean displacement of the frame corners between consecutive frames, in pixels."""
    corners = np.array(
        [[0, frame_rect.width, 0, frame_rect.width], [0, 0, frame_rect.height, frame_rect.height], [1, 1, 1, 1]]
    )
    displacements = np.linalg.inv(camera[:-1]) @ camera[1:] @ corners - corners
    return int(
        min(
            np.abs(displacements).mean(axis=2).max(initial=0),
            max(frame_rect.width, frame_rect.height) / _MAX_STEP_DIVISOR,
        )
    )


def _create_region(
    grids: np.ndarray, group: Rect, holes: HoleStore, frames: range, margin_px: int, scale: int, needs: Needs
) -> Region:
    """Return a region whose crop contains the holes in `group` of each frame and of its neighbors.

    `group` is in grid cells. For a method that does not propagate, all frames are neighbors, so the crop is static.
    """
    group_grids = grids[:, group.y : group.bottom, group.x : group.right]
    masked_offsets = np.flatnonzero(group_grids.any(axis=(1, 2)))
    context_count = max(needs.context_frames, _MIN_CONTEXT_FRAMES)
    # A frame with a residual is not a source, so the context starts beyond such frames.
    residuals = np.flatnonzero(holes.residuals.pixel_counts[frames.start : frames.stop])
    first_offset = min([masked_offsets[0], *residuals])
    last_offset = max([masked_offsets[-1], *residuals])
    offsets = np.arange(max(first_offset - context_count, 0), min(last_offset + 1 + context_count, len(frames)))
    # Each frame uses the nearest masked frames on both sides, so an unmasked frame gets a crop too.
    before = np.maximum(np.searchsorted(masked_offsets, offsets - 1, "right") - 1, 0)
    after = np.minimum(np.searchsorted(masked_offsets, offsets + 1), len(masked_offsets) - 1)
    neighbors = np.stack([before, np.minimum(np.searchsorted(masked_offsets, offsets), len(masked_offsets) - 1), after])
    if not needs.propagates:
        neighbors = np.indices((len(masked_offsets), len(offsets)))[0]
    origins = []
    sizes = []
    for axis, start, limit in ((1, group.x, holes.frame_rect.width), (2, group.y, holes.frame_rect.height)):
        projection = group_grids[masked_offsets].max(axis=axis)
        low = (start + projection.argmax(axis=1))[neighbors].min(axis=0) * holes.cell_px - margin_px
        high = (start + projection.shape[1] - projection[:, ::-1].argmax(axis=1))[neighbors].max(
            axis=0
        ) * holes.cell_px + margin_px
        low = np.maximum(low, 0) // _CROP_ALIGNMENT_PX * _CROP_ALIGNMENT_PX
        high = np.minimum(high, limit)
        size = int((high - low).max())
        size += (limit - size) % _CROP_ALIGNMENT_PX
        origins.append(
            np.clip(low - (size - (high - low)) // 2 // _CROP_ALIGNMENT_PX * _CROP_ALIGNMENT_PX, 0, limit - size)
        )
        sizes.append(size)
    # A coarse scale would close the gaps between thin strokes, such as text, and those gaps are the best sources.
    sample_mask = holes.read_mask(
        frames[masked_offsets[len(masked_offsets) // 2]],
        group.expand(1).scale(holes.cell_px).intersection(holes.frame_rect),
    )
    interior = ~dilate(~sample_mask, _INTERIOR_DEPTH_PX * scale)
    if np.count_nonzero(interior) < _MIN_INTERIOR_FRACTION * np.count_nonzero(sample_mask):
        scale = max(scale // 2, 1)
    scale = max(scale, int(np.ceil(np.sqrt(sizes[0] * sizes[1] / _MAX_MOTION_PIXELS))))
    return Region(
        frames[offsets[0] : offsets[-1] + 1],
        np.stack(origins, axis=1),
        sizes[0],
        sizes[1],
        1 if needs.full_size else scale,
    )
