"""Render a restoration: repair small defects, inpaint the others, and copy each repair to duplicate frames."""

from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.media import Clip, Frame
from vinpaint.methods import Method
from vinpaint.pipeline.analysis import RenderPlan
from vinpaint.pipeline.crops import FieldSelector, list_fields
from vinpaint.pipeline.journal import Journal
from vinpaint.pipeline.rendering import RenderedFrame, render_clip
from vinpaint.pipeline.windows import count_budgeted_threads
from vinpaint.restoration.clip_detection import MAX_DETECTION_AREA
from vinpaint.restoration.routing import DefectRouter
from vinpaint.restoration.spot_repair import SPOT_REPAIR_NAME, RepairFrame, repair_frame
from vinpaint.utils.geometry import Rect
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads, prefetch

_SOURCE_RADIUS = 2
"""The number of distinct frames on each side that a spot repair copies from."""
_CONTEXT_FRAME_COUNT = 12
"""A number of frames that always covers a frame's own duplicates and `_SOURCE_RADIUS` more distinct frames."""
_PREFETCH_FRAME_COUNT = 2

_BASE_BUFFERED_FRAME_COUNT = 8
_BUFFERED_FRAMES_PER_THREAD = 2
_WORKING_BYTES_PER_PIXEL = 4
"""For the masks and luma images that accompany each buffered frame."""
_DETECTION_BYTES_PER_PIXEL = 20
"""For the luma images and residuals that the detector keeps until it has classified the surrounding frames."""


class _DuplicateGroup(NamedTuple):
    """A frame and its duplicates."""

    frames: list[Frame]
    repair_fields: list[RepairFrame]
    """The prepared fields of the first frame. Empty if no frame nearby needs a spot repair."""


def estimate_restoration_bytes(clip: Clip, limit_bytes: int | None) -> int:
    """Estimate the memory that defect detection or spot repair needs in addition to the pipeline's two passes."""
    sample_bytes = -(-clip.frame_format.sample_format.depth // 8)
    pixel_bytes = sample_bytes * (clip.channels - 2 + 2 / np.prod(clip.chroma_block))
    frame_count = _BASE_BUFFERED_FRAME_COUNT + _BUFFERED_FRAMES_PER_THREAD * count_budgeted_threads(limit_bytes)
    area = clip.width * clip.height
    detection_bytes = min(area, MAX_DETECTION_AREA) * _DETECTION_BYTES_PER_PIXEL
    return int(area * frame_count * (pixel_bytes + _WORKING_BYTES_PER_PIXEL)) + detection_bytes


def render_defect_masks(plan: RenderPlan, router: DefectRouter, frames: range) -> Generator[RenderedFrame]:
    """Yield the frames with indices `frames` unchanged, with their defect masks."""
    with closing(plan.iter_frames(frames.start)) as source_frames:
        for index, frame in zip(frames, source_frames, strict=False):
            yield RenderedFrame(index, frame, router.count_defect_pixels(index), None, None, router.defect_masks, {})


def render_restored(
    clip: Clip,
    plan: RenderPlan,
    router: DefectRouter,
    method: Method,
    *,
    frames: range,
    seed: int,
    journal: Journal | None = None,
) -> Generator[RenderedFrame]:
    """Yield the frames with indices `frames`, repaired. `method` fills the holes of `plan` after the spot repairs."""
    repairer = _SpotRepairer(clip, plan, router, seed)
    repaired_plan = replace(plan, iter_frames=repairer.iter_frames)
    with closing(render_clip(clip, repaired_plan, method, frames=frames, seed=seed, journal=journal)) as inpainted:
        previous = None
        for rendered in inpainted:
            if previous and (mask := rendered.mask) is not None and router.is_duplicate(rendered.index):
                _copy_masked_pixels(previous.frame, rendered.frame, mask, repairer.fields)
            previous = rendered
            pixel_count = router.count_defect_pixels(rendered.index)
            yield rendered.add_repair(
                SPOT_REPAIR_NAME, pixel_count, repairer.totals[rendered.index], router.defect_masks
            )


def _copy_masked_pixels(source: Frame, target: Frame, mask: np.ndarray, fields: list[FieldSelector]) -> None:
    """Copy the pixels of `mask` from `source` to `target`, field by field."""
    block_height, block_width = target.chroma_block
    for field in fields:
        field_mask = mask[field.first :: field.step]
        box = bounds(np.ascontiguousarray(field_mask))
        if box.area:
            left = box.x // block_width * block_width
            top = box.y // block_height * block_height
            rect = Rect(left, top, box.right - left, box.bottom - top)
            field.select_frame(target).write(rect, field.select_frame(source).read(rect), field_mask[rect.slices])


class _SpotRepairer:
    """Applies spot repair to the defects that `router` holds and `plan` does not fill."""

    def __init__(self, clip: Clip, plan: RenderPlan, router: DefectRouter, seed: int) -> None:
        self.fields = list_fields(clip)
        self.totals = np.zeros((clip.frame_count, 2))
        """The result of `repair_frame` for each frame, summed over its fields."""
        self._plan = plan
        self._router = router
        self._seed = seed
        defect_pixel_counts = np.array([router.count_defect_pixels(index) for index in range(clip.frame_count)])
        self._needs_repair = defect_pixel_counts > plan.hole_pixels

    def iter_frames(self, start: int) -> Generator[Frame]:
        """Yield the repaired frames from index `start` on.

        Frames are modified in place. No masked pixel is read, so repairing a cached frame again gives the same result.
        """
        decoded = self._plan.iter_frames(max(start - _CONTEXT_FRAME_COUNT, 0))
        with closing(prefetch(decoded, _PREFETCH_FRAME_COUNT)) as frames:
            groups = map(self._prepare_group, self._group_duplicates(frames))
            with closing(map_in_threads(self._repair_group, iterate_with_neighbors(groups, _SOURCE_RADIUS))) as results:
                yield from (frame for frame in chain.from_iterable(results) if frame.index >= start)

    def _group_duplicates(self, frames: Iterable[Frame]) -> Iterator[list[Frame]]:
        group: list[Frame] = []
        for frame in frames:
            if group and not self._router.is_duplicate(frame.index):
                yield group
                group = []
            group.append(frame)
        yield group

    def _prepare_group(self, frames: list[Frame]) -> _DuplicateGroup:
        index = frames[0].index
        if not self._needs_repair[max(index - _CONTEXT_FRAME_COUNT, 0) : index + _CONTEXT_FRAME_COUNT].any():
            return _DuplicateGroup(frames, [])
        masks = self._router.defect_masks
        repair_fields = [
            RepairFrame.from_frame(field.select_frame(frames[0]), field.read_mask(masks, index, masks.frame_rect))
            for field in self.fields
        ]
        return _DuplicateGroup(frames, repair_fields)

    def _repair_group(
        self, window: tuple[list[_DuplicateGroup], _DuplicateGroup, list[_DuplicateGroup]]
    ) -> list[Frame]:
        """Repair the middle group of `window` from the other groups of its shot, and return its frames."""
        before, group, after = window
        index = group.frames[0].index
        if not self._needs_repair[index]:
            return group.frames
        mask = self._router.defect_masks.read_mask(index) & ~self._plan.holes.read_mask(index)
        neighbors = [
            (neighbor, self._compute_camera_transform(index, neighbor.frames[0].index))
            for neighbor in filter(None, chain.from_iterable(zip_longest(before, after)))
            if bisect_right(self._plan.cuts, neighbor.frames[0].index) == bisect_right(self._plan.cuts, index)
        ]
        rng = np.random.default_rng([self._seed, index])
        totals = np.zeros(2)
        for field, target in zip(self.fields, group.repair_fields, strict=True):
            sources = [
                (neighbor.repair_fields[field.first], field.map_affine(affine)) for neighbor, affine in neighbors
            ]
            totals += repair_frame(target, np.ascontiguousarray(mask[field.first :: field.step]), sources, rng)
        self.totals[index : index + len(group.frames)] = totals
        for duplicate in group.frames[1:]:
            _copy_masked_pixels(group.frames[0], duplicate, mask, self.fields)
        return group.frames

    def _compute_camera_transform(self, from_index: int, to_index: int) -> np.ndarray:
        """Return the 3x3 transform of positions from frame `from_index` to frame `to_index`."""
        indices = range(min(from_index, to_index), max(from_index, to_index) + 1)
        later_to_earlier = self._plan.camera.compute_affines_to_first(indices)[-1]
        return later_to_earlier if to_index < from_index else np.linalg.inv(later_to_earlier)
