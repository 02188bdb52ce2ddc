"""The detector of other figures that touch the tracked objects, and that must not be filled or copied from."""

import math
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from vinpaint.bitmaps import (
    bounds,
    dilate,
    downscale_bitmap,
    open_with_square,
    rasterize_rect,
    select_overlapping_components,
    upscale_bitmap,
)
from vinpaint.detection.protocol import DetectionContext, DetectionResult
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.detection.surroundings.evidence import split_objects
from vinpaint.detection.tracking.color_histograms import (
    compute_histogram,
    compute_log_odds,
    compute_similarity,
    quantize_colors,
)
from vinpaint.detection.tracking.directional_tracker import DirectionalTracker
from vinpaint.detection.tracking.figure_candidates import CandidateSearch, FigureCandidate, compute_contact_distance
from vinpaint.detection.tracking.segmenter import FrameContext, FramePrompt, find_innermost_point
from vinpaint.detection.tracking.shot_tracker import read_frame_context
from vinpaint.detection.tracking.tracker import ObjectTracker
from vinpaint.masks.store import MaskStore
from vinpaint.utils.geometry import Rect

_MAX_WORK_PER_FRAME = 2
_MIN_WORK = 60
"""In a crowd, the search ends after this many tracked frames plus `_MAX_WORK_PER_FRAME` for each frame of the shot."""
_SEED_WORK = 4
_RETRY_INTERVAL = 8
"""After a rejected candidate, those that overlap it are skipped for this many frames."""
_OUTLINE_WIDTH = 4
"""Moving pixels within this distance of an object may belong to it."""
_MAX_FIGURE_ASPECT = 3
"""A seed may be only the shoulders of a person, who extends above or below it by this multiple of its width."""
_MIN_MOVING_FRACTION = 0.4
"""The fraction of a segmented figure that must be moving. With less, the segmenter has selected background."""
_SURROUND_FRACTION = 0.25
"""The width of a mask's surroundings, relative to the square root of its area."""
_MAX_SURROUND_SIMILARITY = 0.85
"""A mask whose colors are more similar to its surroundings is background."""
_MAX_OBJECT_FRACTION = 0.5
"""A mask that lies within the objects to a larger extent has drifted onto them."""
_MIN_FIGURE_LOG_ODDS = 1
_RELEASE_FACTOR = 2
"""A figure is tracked until it is this many contact distances from the objects."""


class FigureDetector:
    """The `Detector` of the figures near `objects`, which `tracker` has found. `analysis` must exclude those.

    `kept` holds the figures that are already known.
    """

    stored_name = "Figures"

    def __init__(self, tracker: ObjectTracker, analysis: SharedAnalysis, objects: MaskStore, kept: MaskStore) -> None:
        self.segmenter = tracker.segmenter
        self.prompts = tracker.prompts
        self._analysis = analysis
        self._objects = objects
        self._kept = kept

    def detect(self, context: DetectionContext, masks: MaskStore) -> DetectionResult:
        """Merge `kept` into `masks`, and each other figure for as long as it is near an object."""
        for index in np.flatnonzero(self._kept.pixel_counts).tolist():
            masks.merge_mask(index, self._kept.read_mask(index))
        regions = MaskStore(
            context.work_dir / "figure-regions", Rect(0, 0, *self._analysis.size), len(masks.pixel_counts)
        )
        for shot in context.list_masked_shots(self._objects):
            self._search_shot(context, shot, masks, regions)
        return DetectionResult([])

    def detect_preview(self, context: DetectionContext, frames: object) -> dict[int, np.ndarray]:
        """Return no masks: a figure can be identified only from a whole track."""
        return {}

    def _search_shot(self, context: DetectionContext, shot: range, masks: MaskStore, regions: MaskStore) -> None:
        def report_progress(index: int) -> None:
            context.progress(index - shot.start + 1, len(shot))

        is_coarse = self.segmenter.is_coarse
        search = CandidateSearch(self._analysis, shot, self._objects, masks, regions, is_coarse=is_coarse)
        remaining_work = _MIN_WORK + _MAX_WORK_PER_FRAME * len(shot)
        recent_attempts: list[FigureCandidate] = []
        for candidate in search.iter_candidates(report_progress):
            recent_attempts = [
                attempt
                for attempt in recent_attempts
                if candidate.contact_index - attempt.contact_index < _RETRY_INTERVAL
            ]
            if any((attempt.seed_mask & candidate.seed_mask).any() for attempt in recent_attempts):
                continue
            recent_attempts.append(candidate)
            remaining_work -= _SEED_WORK
            frame = read_frame_context(self.segmenter.reader, candidate.seed_index, shot)
            mask = self._segment_candidate(frame, candidate)
            if mask is not None:
                for step in 1, -1:
                    frames = range(candidate.seed_index + step, shot.stop if step > 0 else shot.start - 1, step)
                    for index, tracked_mask in self._track_figure(frame, mask, frames, candidate):
                        masks.merge_mask(index, upscale_bitmap(tracked_mask, self.segmenter.geometry.size))
                        remaining_work -= 1
                        report_progress(shot[-1])
                masks.merge_mask(candidate.seed_index, upscale_bitmap(mask, self.segmenter.geometry.size))
            if remaining_work <= 0:
                return

    def _segment_candidate(self, frame: FrameContext, candidate: FigureCandidate) -> np.ndarray | None:
        """Return the mask of the figure in the box of `candidate`, or None if it is background or an object."""
        size = self.segmenter.reader.size
        seed_box = bounds(candidate.seed_mask)
        # A seed omits the parts that have a shadow's color. They are among the adjoining moving pixels.
        objects = dilate(self._analysis.read_mask(self._objects, candidate.seed_index), _OUTLINE_WIDTH)
        moving = self._analysis.moving_masks.read_mask(candidate.seed_index)
        window = rasterize_rect(seed_box.pad(0, _MAX_FIGURE_ASPECT * seed_box.width), moving.shape)
        if candidate.seed_index != candidate.contact_index:
            window |= rasterize_rect(seed_box.expand(max(seed_box.width, seed_box.height)), moving.shape)
        extent = candidate.seed_mask
        extent = extent | select_overlapping_components(open_with_square(moving & window & ~objects), extent)
        box = bounds(upscale_bitmap(dilate(extent), size))
        point = find_innermost_point(upscale_bitmap(candidate.seed_mask, size))
        mask = self.segmenter.model.segment_prompt(frame, FramePrompt(box, positive_points=[point]))
        if not mask.any():
            return None
        small_mask = downscale_bitmap(mask, self._analysis.size)
        bins = quantize_colors(frame.image)
        surround = dilate(mask, round(_SURROUND_FRACTION * math.sqrt(np.count_nonzero(mask))) + 1) & ~mask
        if (
            compute_similarity(compute_histogram(bins, mask), compute_histogram(bins, surround))
            > _MAX_SURROUND_SIMILARITY
        ):
            return None
        is_moving = moving[small_mask].mean() >= _MIN_MOVING_FRACTION
        return mask if is_moving and not self._has_drifted(candidate.seed_index, small_mask) else None

    def _track_figure(
        self, frame: FrameContext, mask: np.ndarray, frames: range, candidate: FigureCandidate
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each index of `frames` with the figure's mask, until it is lost or has left the objects."""
        is_towards_contact = candidate.contact_index in frames
        if not frames or not (is_towards_contact or candidate.seed_index == candidate.contact_index):
            return
        tracker = DirectionalTracker(self.segmenter.model, frame, mask)
        with closing(self.segmenter.reader.iter_images(frames)) as images:
            for index, (tracked_mask, _) in zip(frames, tracker.track_frames(images), strict=True):
                small_mask = downscale_bitmap(tracked_mask, self._analysis.size)
                if not small_mask.any() or self._has_drifted(index, small_mask):
                    return
                yield index, tracked_mask
                is_near = any(
                    shape.distance[small_mask].min() <= _RELEASE_FACTOR * compute_contact_distance(shape)
                    for shape in split_objects(self._analysis.read_mask(self._objects, index))
                )
                if not is_near and (index - candidate.contact_index) * frames.step > 0:
                    return

    def _has_drifted(self, index: int, small_mask: np.ndarray) -> bool:
        return bool(self._analysis.read_mask(self._objects, index)[small_mask].mean() > _MAX_OBJECT_FRACTION)


def subtract_figures(
    analysis: SharedAnalysis, shot: range, objects: MaskStore, figures: MaskStore
) -> Iterator[np.ndarray]:
    """Yield each mask of `objects` on `shot`, without the pixels of `figures` that have a figure's colors."""
    for index, image in zip(shot, analysis.iter_images(shot), strict=True):
        object_mask = objects.read_mask(index)
        if figures.pixel_counts[index] and (shared := object_mask & figures.read_mask(index)).any():
            bins = quantize_colors(image)
            small_objects = analysis.read_mask(objects, index)
            small_figures = analysis.read_mask(figures, index)
            log_odds = compute_log_odds(
                compute_histogram(bins, small_figures & ~small_objects),
                compute_histogram(bins, small_objects & ~small_figures),
            )
            is_figure = log_odds[bins] > _MIN_FIGURE_LOG_ODDS
            object_mask &= ~(shared & upscale_bitmap(is_figure, (shared.shape[1], shared.shape[0])))
        yield object_mask
