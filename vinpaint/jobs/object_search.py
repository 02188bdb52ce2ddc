"""Run the object detectors of `remove-object`, and derive the pixels to fill, to relight and to protect."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import close_with_box, upscale_bitmap
from vinpaint.config.options import RemovalOptions
from vinpaint.detection.mask_expansion import expand_masks, expand_outlines
from vinpaint.detection.protocol import DetectionContext, DetectionResult, Detector, FrameWarning, create_warnings
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.detection.surroundings.detector import SurroundingsSettings, iter_surroundings
from vinpaint.detection.surroundings.leftovers import LeftoverCheck
from vinpaint.detection.tracking import ObjectTracker
from vinpaint.detection.tracking.figures import FigureDetector, subtract_figures
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.mask_streams import iter_stored_masks
from vinpaint.jobs.protocol import Environment
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.morphology import compute_object_margin, grow_mask
from vinpaint.masks.store import MaskStore
from vinpaint.media.color import HLG_TRANSFER, LINEAR_TRANSFER, PQ_TRANSFER
from vinpaint.restoration.hidden_figures import HiddenFigures
from vinpaint.restoration.unblending import ShadowMattes
from vinpaint.utils.geometry import Rect

_COARSE_MARGIN_FACTOR = 2
_SHADOW_MARGIN_DIVISOR = 4
"""A shadow's mask includes its penumbra, so it needs only the object margin divided by this."""
_HALO_DIVISOR = 2
_OUTLINE_ERROR_DIVISOR = 8
"""The width of a figure's halo and the error of an outline are the default object margin divided by these."""


class ObjectDetectors(NamedTuple):
    """The detectors of a job. Each is None if no option selects it."""

    kept: ObjectTracker | None
    tracker: ObjectTracker | None
    moving: Detector | None


class ObjectSearch:
    """The search for the objects of one job. All stores are in display orientation."""

    def __init__(
        self,
        config: JobConfig,
        options: RemovalOptions,
        margin_px: int,
        environment: Environment,
        context: DetectionContext,
    ) -> None:
        self._clip = config.clip
        self._options = options
        self._margin_px = margin_px
        self._environment = environment
        self._context = context
        self._size = DisplayGeometry(config.clip).size
        self._tracked = self._create_store("tracked")
        self._tracked_analysis: SharedAnalysis | None = None
        self._tracked_holes = self._create_store("tracked-holes")
        self._untracked = self._create_store("objects")
        self._figures = self._create_store("kept")
        self._has_unreliable_shadow = np.zeros(config.clip.frame_count, bool)
        self.protected = self._create_store("protected")
        self.shadow_mattes = ShadowMattes(config.clip, config.fill_range, environment.work_dir / "shadow-mattes")
        self.hidden_figures = HiddenFigures(config.clip, environment.work_dir / "hidden-figures")
        self.results: list[DetectionResult] = []

    def run(
        self,
        detectors: ObjectDetectors,
        untracked_masks: Iterable[tuple[int, np.ndarray]],
        record_result: Callable[[DetectionResult], None],
    ) -> None:
        """Run `detectors` and pass on their results. `untracked_masks` yields more masks with frame indices."""
        kept = self._figures
        has_outlines = False
        for detector, store in zip(detectors, (kept, self._tracked, self._untracked), strict=True):
            if detector:
                result = self._environment.detect_objects(detector, self._context, store)
                record_result(result)
                self.results.append(result)
                has_outlines |= store is self._tracked and result.is_plain_track
        for index, mask in untracked_masks:
            self._untracked.merge_mask(index, mask)
        if detectors.tracker and has_outlines:
            self._complete_tracked_objects(detectors.tracker, kept)
        else:
            for index in np.flatnonzero(self._tracked.pixel_counts).tolist():
                self._untracked.merge_mask(index, self._tracked.read_mask(index))
        if self._options.shadow and self._untracked.pixel_counts.any():
            analysis = self._create_analysis(self._untracked)
            _, shadows = self._find_surroundings("untracked", analysis, self._untracked, parts=False, shadows=True)
            for index in np.flatnonzero(shadows.pixel_counts).tolist():
                self._untracked.merge_mask(index, shadows.read_mask(index))
        self._protect_figures(kept)

    def list_mask_streams(self) -> list[Iterable[np.ndarray]]:
        """Return one or more streams of grown masks, whose union is to be filled."""
        streams: list[Iterable[np.ndarray]] = [iter_stored_masks(self._tracked_holes, self._clip)]
        if not self._untracked.pixel_counts.any():
            return streams
        if self._options.grow is None:
            return [*streams, expand_masks(iter_stored_masks(self._untracked, self._clip), self._margin_px)]
        return [*streams, iter_stored_masks(self._untracked, self._clip, self._margin_px)]

    def create_leftover_check(self) -> LeftoverCheck | None:
        """Return a check of the output for the tracked objects, or None if there are none."""
        if self._tracked_analysis is None:
            return None
        shots = self._context.list_masked_shots(self._tracked)
        return LeftoverCheck(
            self._tracked_analysis, shots, self._tracked, self._figures, keeps_shadows=self._options.no_shadow
        )

    def list_warnings(self) -> list[FrameWarning]:
        """Return a warning for each range of frames on which a shadow stays."""
        flags = self._has_unreliable_shadow
        cause = "the shadow stays, because too much else moves around it; add a --point or a mask on it"
        return create_warnings("leftover", flags, range(len(flags)), cause)

    def _create_store(self, name: str) -> MaskStore:
        return MaskStore(self._environment.work_dir / name, Rect(0, 0, *self._size), self._clip.frame_count)

    def _create_analysis(self, objects: MaskStore) -> SharedAnalysis:
        """Return an analysis that omits `objects`, or the one that `--moving` has already computed."""
        analysis = self._context.analysis
        return analysis if self._options.moving else analysis.exclude_objects(objects)

    def _complete_tracked_objects(self, tracker: ObjectTracker, kept: MaskStore) -> None:
        """Find the figures near the tracked objects, and store the objects' grown masks with their surroundings."""
        options = self._options
        tracked = self._tracked
        for index in np.flatnonzero(kept.pixel_counts * tracked.pixel_counts).tolist():
            tracked.write_mask(index, tracked.read_mask(index) & ~kept.read_mask(index))
        analysis = self._tracked_analysis = self._create_analysis(tracked)
        if not options.moving:
            self._figures = self._create_store("figures")
            detector = FigureDetector(tracker, analysis, tracked, kept)
            self._environment.detect_objects(detector, self._context, self._figures)
            # `analysis` keeps the store that it was given, so that its models do not depend on a checkpoint.
            self._tracked = self._create_store("tracked-only")
            for shot in self._context.list_masked_shots(tracked):
                for index, mask in zip(shot, subtract_figures(analysis, shot, tracked, self._figures), strict=True):
                    self._tracked.write_mask(index, mask)
            tracked = self._tracked
        is_coarse = tracker.segmenter.is_coarse
        adds_parts = options.grow is None and not any(prompt.is_exclusion for prompt in tracker.prompts)
        outlines, shadows = self._find_surroundings(
            "tracked", analysis, tracked, parts=adds_parts, shadows=not options.no_shadow, is_coarse=is_coarse
        )
        for shot in self._context.list_masked_shots(tracked):
            outline_masks: Iterable[np.ndarray] = map(outlines.read_mask, shot)
            shadow_masks: Iterable[np.ndarray] = map(shadows.read_mask, shot)
            if options.grow is None:
                max_margin_px = self._margin_px * (_COARSE_MARGIN_FACTOR if is_coarse else 1)
                outline_masks = expand_outlines(outline_masks, max_margin_px)
                shadow_masks = expand_masks(shadow_masks, self._margin_px // _SHADOW_MARGIN_DIVISOR)
            for index, outline, shadow in zip(shot, outline_masks, shadow_masks, strict=True):
                self._tracked_holes.write_mask(index, grow_mask(outline | shadow, options.grow or 0))
                self._report_progress(index)
            if not options.detect_only:
                self.hidden_figures.plan_shot(shot, tracked, self._figures, partial(self._report_progress, shot[-1]))
        self._apply_erasures(tracker)

    def _apply_erasures(self, tracker: ObjectTracker) -> None:
        """Remove the growth from the pixels that a brush has erased. They stay masked only within another object."""
        for prompt in tracker.prompts:
            if prompt.is_exclusion and prompt.painted_mask is not None and not prompt.is_kept:
                index = self._context.frames.start if prompt.frame_index is None else prompt.frame_index
                erased = prompt.painted_mask & ~self._tracked.read_mask(index)
                self._tracked_holes.write_mask(index, self._tracked_holes.read_mask(index) & ~erased)
                self.shadow_mattes.clear_gains(index, erased)

    def _find_surroundings(
        self, name: str, analysis: SharedAnalysis, objects: MaskStore, **flags: bool
    ) -> tuple[MaskStore, MaskStore]:
        """Return stores of `objects` with their parts, and of the shadows to fill. Store the other shadows' gains.

        `flags` are fields of `SurroundingsSettings`.
        """
        # The gains are measured on SDR images, and are valid only for samples with a similar transfer function.
        is_sdr = self._clip.frame_format.color_tags.transfer not in (LINEAR_TRANSFER, PQ_TRANSFER, HLG_TRANSFER)
        settings = SurroundingsSettings(relights=is_sdr, **flags)
        outlines = self._create_store(f"{name}-outlines")
        shadows = self._create_store(f"{name}-shadows")
        if not (settings.parts or settings.shadows):
            return objects, shadows
        for shot in self._context.list_masked_shots(objects):
            results = iter_surroundings(analysis, shot, objects, self._figures, settings)
            for index, (parts, ground_hole, gains, has_unreliable_shadow) in zip(shot, results, strict=True):
                outlines.write_mask(index, objects.read_mask(index) | upscale_bitmap(parts, self._size))
                if ground_hole.any():
                    shadows.write_mask(index, upscale_bitmap(ground_hole, self._size))
                self.shadow_mattes.merge_gains(index, gains)
                self._has_unreliable_shadow[index] |= settings.shadows and has_unreliable_shadow
                self._report_progress(index)
        return outlines, shadows

    def _protect_figures(self, kept: MaskStore) -> None:
        """Protect `kept`, and the other figures where they are no tracked object.

        Outside the holes of the tracked objects, the other figures' halo is protected too, so that it is not copied.
        So is a narrow gap between a figure and a hole, which lies in the contact shadows of both.
        """
        margin_px = compute_object_margin(*self._size)
        for index in np.flatnonzero(self._figures.pixel_counts).tolist():
            protected = kept.read_mask(index)
            if self._tracked.pixel_counts[index]:
                figures = self._figures.read_mask(index)
                objects = grow_mask(self._tracked.read_mask(index), max(margin_px // _OUTLINE_ERROR_DIVISOR, 1))
                holes = self._tracked_holes.read_mask(index)
                halo = grow_mask(figures, margin_px // _HALO_DIVISOR)
                halo |= close_with_box(halo | holes, margin_px, margin_px) & grow_mask(halo, margin_px)
                halo &= ~holes
                protected |= ((figures & ~objects) | halo) & ~self._untracked.read_mask(index)
            self.protected.write_mask(index, protected)

    def _report_progress(self, index: int) -> None:
        frames = self._context.frames
        self._context.progress(index - frames.start + 1, len(frames))
