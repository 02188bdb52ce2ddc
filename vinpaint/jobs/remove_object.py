"""The `remove-object` job: detect objects and overlays, grow their masks, and fill them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from pathlib import Path

import numpy as np

from vinpaint import pipeline
from vinpaint.config.options import RemovalOptions
from vinpaint.detection.protocol import DetectionContext, DetectionResult, FrameWarning
from vinpaint.errors import InputError, JobError
from vinpaint.jobs import removal_inputs
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.detect_only import MaskRenderer, create_detection_config
from vinpaint.jobs.inpaint import FillRenderer
from vinpaint.jobs.mask_streams import iter_stored_masks, unite_masks
from vinpaint.jobs.object_removal import ObjectRemoval
from vinpaint.jobs.overlay_removal import OverlayRemoval
from vinpaint.jobs.protocol import Environment, MaskStream, RenderSetup
from vinpaint.jobs.report import DetectionEntry, Report, create_detection_entry, format_detection
from vinpaint.jobs.runner import JobRunner
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.morphology import grow_mask
from vinpaint.masks.store import MaskStore
from vinpaint.methods import Needs
from vinpaint.pipeline.replaced_frames import pair_with_replacements
from vinpaint.restoration import unblending
from vinpaint.restoration.hidden_figures import render_with_figures
from vinpaint.utils.geometry import Rect

_logger = logging.getLogger("vinpaint")


def create_removal_job(options: RemovalOptions) -> JobRunner:
    removal_inputs.validate_removal_options(options)
    config = create_detection_config(options)
    renderer = MaskRenderer(config) if options.detect_only else RemovalRenderer(config)
    return JobRunner(config, RemovalMaskProvider(config, options), renderer)


class RemovalMaskProvider:
    """Provides the union of the given masks, the detected objects and the detected overlays.

    Object masks are grown past halo and motion blur. Overlay masks are complete as detected, and grow only by `--grow`.
    """

    def __init__(self, config: JobConfig, options: RemovalOptions) -> None:
        self._config = config
        self._options = options
        self._geometry = DisplayGeometry(config.clip)
        self._overlay_margin_px = options.grow or 0
        self._detection_entries: list[DetectionEntry] = []
        self._warnings: list[FrameWarning] = []
        self.objects = ObjectRemoval(config, options, self._record_result)
        self._overlays = OverlayRemoval(config, options, self._create_mask_store, self._record_result)
        self._plates, plate_paths = removal_inputs.read_plates(config, options.plates)
        self.input_paths = self.objects.input_paths + plate_paths
        self.settings = {"grow": self.objects.margin_px, "segmenter": self.objects.segmenter_name}

    @contextmanager
    def open_masks(self, environment: Environment, needs: Needs) -> Iterator[MaskStream]:
        config = self._config
        options = self._options
        if self._plates and not needs.propagates:
            raise InputError(f"--plate is propagated along the motion, which {options.method} does not follow")
        context = self._create_detection_context(environment.work_dir, config.fill_range)
        self._detection_entries = []
        self._warnings = []
        overlays = self._overlays.prepare_masks(environment, context)
        has_detection = self.objects.detectors or self.objects.kept_tracker or self._overlays.detector or options.shadow
        # Without a memory limit, the windows must not depend on the size of the box file, nor shrink for a network.
        reserved_bytes = self.objects.memory_bytes + self._overlays.memory_bytes if config.max_memory_bytes else 0
        if self.objects.frame_range != context.frames:
            context = self._create_detection_context(environment.work_dir, self.objects.frame_range)
        with self.objects.open_masks(environment, context) as objects:
            requires_hole = objects.protected_masks is not None and not options.allow_missing
            matte_sources: list[unblending.MatteSource] = [overlays.unblend_plan] if overlays.unblend_plan else []
            matte_sources += objects.matte_sources

            def inspect_frame(rendered: pipeline.RenderedFrame) -> None:
                if not options.detect_only:
                    overlays.inspect_frame(rendered)
                self.objects.inspect_frame(rendered)

            protecting_option = "--keep" if options.protect is None else "--protect"
            yield MaskStream(
                unite_masks(objects.masks, iter_stored_masks(overlays.store, config.clip, self._overlay_margin_px)),
                known_range=config.fill_range if has_detection else self.objects.known_range,
                protected_masks=objects.protected_masks,
                plates=self._plates,
                reports_residuals=not self.objects.is_only_tracked or self._overlays.detector is not None,
                reserved_bytes=reserved_bytes,
                observe_frame=unblending.create_frame_observer(matte_sources) if matte_sources else None,
                matte_sources=matte_sources,
                hidden_figures=objects.hidden_figures,
                inspect_frame=inspect_frame,
                revise_masks=overlays.revise_masks if self._overlays.detector else None,
                empty_error_message=f"{protecting_option} covers all that was to be removed" if requires_hole else None,
            )

    def extend_report(self, report: Report) -> None:
        report["finds"] = self._detection_entries
        warnings = self._warnings + self.objects.list_warnings(report["frames"])
        report["warnings"] = sorted(warnings, key=itemgetter("first"))

    def detect_previews(self, frame_indices: Sequence[int], work_dir: Path) -> list[dict[int, np.ndarray]]:
        """Return each detector's grown preview masks, by frame index. It may cover other frames than requested."""
        context = self._create_detection_context(work_dir, self.objects.frame_range)
        detectors = [(detector, self.objects.margin_px) for detector in self.objects.detectors]
        if self._overlays.detector:
            detectors.append((self._overlays.detector, self._overlay_margin_px))
        return [
            {
                index: grow_mask(mask, margin_px)
                for index, mask in detector.detect_preview(context, frame_indices).items()
            }
            for detector, margin_px in detectors
        ]

    def detect_kept_previews(self, work_dir: Path) -> dict[int, np.ndarray]:
        """Return the masks of the kept objects on their prompted frames, by frame index."""
        tracker = self.objects.kept_tracker
        context = self._create_detection_context(work_dir, self.objects.frame_range)
        return tracker.detect_preview(context, ()) if tracker else {}

    def _create_detection_context(self, work_dir: Path, frames: range) -> DetectionContext:
        config = self._config
        progress = partial(config.report_progress, "search")
        find_cuts = cache(partial(pipeline.find_cuts, config.clip, frames, work_dir, progress))
        return DetectionContext(config.clip, frames, find_cuts, work_dir, progress)

    def _create_mask_store(self, path: Path) -> MaskStore:
        return MaskStore(path, Rect(0, 0, *self._geometry.size), self._config.clip.frame_count)

    def _record_result(self, result: DetectionResult) -> None:
        """Log and keep the detections, and raise `JobError` for a miss unless `--allow-missing` is set."""
        self._warnings += result.warnings
        for notice in result.notices:
            self._config.notify(notice)
        for detection in result.finds:
            entry = create_detection_entry(detection, self._geometry, self._config.clip)
            if detection in self._overlays.skipped_detections:
                entry["skipped"] = True
            self._detection_entries.append(entry)
            _logger.info("%s", format_detection(entry), extra={"kind": "found"})
        if result.misses and not self._options.allow_missing:
            raise JobError(f"{'; '.join(result.misses)} (--allow-missing continues with what was found)")
        for miss in result.misses:
            self._config.notify(miss)


class RemovalRenderer(FillRenderer):
    """Unblends the translucent overlays and shadows, fills the masks, and completes the hidden figures."""

    def prepare_render(self, mask_stream: MaskStream, work_dir: Path) -> RenderSetup:
        setup = super().prepare_render(mask_stream, work_dir)
        if matte_sources := mask_stream.matte_sources:
            clip = self.config.clip
            mask_pairs = pair_with_replacements(mask_stream.masks, clip.replacement_indices)
            masks = (mask if replacement is None else mask | replacement for mask, replacement in mask_pairs)
            seed = int(self.config.options.seed)
            render = partial(unblending.render_unblended, clip, matte_sources=matte_sources, seed=seed)
            setup = RenderSetup(replace(mask_stream, masks=masks), render)
        if mask_stream.hidden_figures:
            setup = replace(setup, render=partial(render_with_figures, setup.render, mask_stream.hidden_figures))
        return setup
