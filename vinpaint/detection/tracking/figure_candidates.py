"""Find moving regions that touch a tracked object but are another figure, such as a person who passes it.

Distances are in pixels at the analysis resolution.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import (
    bounds,
    close_with_disk,
    compute_outer_distance,
    dilate,
    find_components,
    open_with_square,
    rasterize_rect,
)
from vinpaint.detection.moving_objects import iter_moving_masks
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.detection.surroundings.evidence import FrameEvidence, ObjectShape, find_standing_figures, split_objects
from vinpaint.detection.surroundings.ground import find_ground
from vinpaint.masks.store import MaskStore

_OUTLINE_WIDTH = 2
_CLOSING_RADIUS = 2
_MIN_AREA = 40
_MIN_AREA_FRACTION = 0.03
"""A smaller region, relative to the object, is not examined."""
_CONTACT_FRACTION = 0.08
_MIN_CONTACT_DISTANCE = 5
"""A region is in contact with an object within this distance plus `_CONTACT_FRACTION` of the object's longer side."""
_MIN_SEPARATE_FRAME_COUNT = 2
"""A region is a figure if it is out of contact on this many frames."""
_MAX_TRACE_SECONDS = 2
_MIN_TRACE_AREA_RATIO = 0.25
_MIN_COMPANION_AREA_FRACTION = 0.25
_MIN_COARSE_COMPANION_AREA_FRACTION = 1.0
"""A region that never separates is a figure if it is beside the object and has this fraction of its area."""
_MAX_EXPLAINED_FRACTION = 0.3
"""A region is skipped if known figures cover more of it."""


class FigureCandidate(NamedTuple):
    """A region that may be another figure."""

    contact_index: int
    """A frame on which it touches the object."""
    seed_index: int
    """The frame on which it is best segmented."""
    seed_mask: np.ndarray


def compute_contact_distance(shape: ObjectShape) -> float:
    return _MIN_CONTACT_DISTANCE + _CONTACT_FRACTION * shape.size


class CandidateSearch:
    """Searches `shot` for moving regions near `objects` that `figures` does not cover.

    `regions` is an empty store of the analysis size. `is_coarse` is as in `Segmenter`.
    """

    def __init__(
        self,
        analysis: SharedAnalysis,
        shot: range,
        objects: MaskStore,
        figures: MaskStore,
        regions: MaskStore,
        *,
        is_coarse: bool,
    ) -> None:
        self._analysis = analysis
        self._shot = shot
        self._objects = objects
        self._figures = figures
        self._regions = regions
        self._min_companion_fraction = (
            _MIN_COARSE_COMPANION_AREA_FRACTION if is_coarse else _MIN_COMPANION_AREA_FRACTION
        )

    def iter_candidates(self, report_progress: Callable[[int], None]) -> Iterator[FigureCandidate]:
        """Yield candidates in temporal order. The caller may add to `figures` before it requests the next one."""
        self._store_regions(report_progress)
        for index in self._shot:
            if not (self._objects.pixel_counts[index] and self._regions.pixel_counts[index]):
                continue
            for shape in split_objects(self._analysis.read_mask(self._objects, index)):
                for region in self._iter_regions(index, max(_MIN_AREA, _MIN_AREA_FRACTION * shape.area)):
                    is_in_contact = shape.distance[region].min() <= compute_contact_distance(shape)
                    if is_in_contact and (candidate := self._classify_region(index, region, shape)):
                        yield candidate

    def _store_regions(self, report_progress: Callable[[int], None]) -> None:
        """Store the moving pixels that are neither an object nor a shadow."""
        analysis = self._analysis
        for index, _ in zip(self._shot, iter_moving_masks(analysis, self._shot), strict=True):
            report_progress(index)
        for index, frame in zip(self._shot, analysis.iter_frames(self._shot), strict=True):
            objects = analysis.read_mask(self._objects, index)
            moving = analysis.moving_masks.read_mask(index) & ~dilate(objects, _OUTLINE_WIDTH)
            if objects.any() and np.count_nonzero(moving) >= _MIN_AREA:
                evidence = FrameEvidence(frame)
                ground = np.logical_or.reduce([find_ground(shape) for shape in split_objects(objects)])
                solid = open_with_square(moving & (evidence.is_occluded | (evidence.changed & ~ground)))
                regions = solid | find_standing_figures(solid & evidence.changed, moving & evidence.changed)
                self._regions.write_mask(index, close_with_disk(regions, _CLOSING_RADIUS) & ~objects)
            report_progress(self._shot[-1])

    def _iter_regions(self, index: int, min_area: float) -> Iterator[np.ndarray]:
        """Yield the mask of each stored region of frame `index` that no known figure covers."""
        regions = self._regions.read_mask(index)
        for rect, component in find_components(regions, min_area):
            if self._figures.pixel_counts[index]:
                known = dilate(self._analysis.read_mask(self._figures, index), _OUTLINE_WIDTH)
                if known[rect.slices][component].mean() > _MAX_EXPLAINED_FRACTION:
                    continue
            region = np.zeros_like(regions)
            region[rect.slices] = component
            yield region

    def _classify_region(self, index: int, region: np.ndarray, shape: ObjectShape) -> FigureCandidate | None:
        """Return a candidate if `region` separates from the objects within a few seconds, or is a large companion."""
        max_step_count = round(_MAX_TRACE_SECONDS * self._analysis.clip.frame_rate)
        for frames in range(index - 1, self._shot.start - 1, -1), range(index + 1, self._shot.stop):
            separate_count = 0
            for traced_index, traced in islice(self._trace_region(region, frames), max_step_count):
                if not self._objects.pixel_counts[traced_index]:
                    break  # The region may be the object, which its track has missed.
                objects = self._analysis.read_mask(self._objects, traced_index)
                separate_count += compute_outer_distance(objects)[traced].min() > compute_contact_distance(shape)
                if separate_count == _MIN_SEPARATE_FRAME_COUNT:
                    return FigureCandidate(index, traced_index, traced)
        box = bounds(region)
        is_beside = not shape.box.x <= box.x + box.width // 2 < shape.box.right
        if is_beside and np.count_nonzero(region) >= self._min_companion_fraction * shape.area:
            return FigureCandidate(index, index, region)
        return None

    def _trace_region(self, region: np.ndarray, frames: range) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each index of `frames` with the region that best overlaps the previous one, until there is none."""
        for index in frames:
            box = bounds(region)
            window = rasterize_rect(box.expand(min(box.width, box.height) // 2), region.shape)
            successors = self._iter_regions(index, max(_MIN_AREA, _MIN_TRACE_AREA_RATIO * np.count_nonzero(region)))
            overlaps = [(np.count_nonzero(successor & window), successor) for successor in successors]
            overlap, region = max(overlaps, key=lambda pair: pair[0], default=(0, region))
            if not overlap:
                return
            yield index, region
