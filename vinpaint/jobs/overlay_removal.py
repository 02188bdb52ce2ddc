"""The part of `remove-object` for logos and subtitles: detect, select and unblend them, and check the output."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vinpaint.config.options import RemovalOptions
from vinpaint.detection.overlay import Overlay
from vinpaint.detection.overlays import OverlayDetector
from vinpaint.detection.overlays.detector import store_overlay_masks
from vinpaint.detection.overlays.listing import group_overlays, list_detections
from vinpaint.detection.overlays.output_check import OutputCheck
from vinpaint.detection.overlays.segmentation import SEGMENTER_MEMORY_BYTES
from vinpaint.detection.protocol import Detection, DetectionContext, DetectionResult
from vinpaint.jobs import removal_inputs
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.protocol import Environment
from vinpaint.jobs.sinks import FrameConsumer
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.store import MaskStore
from vinpaint.restoration.unblending import UnblendPlan, plan_unblending

_MIN_SKIPPED_FRACTION = 0.8
"""The fraction of a detection's rectangle that must lie in a box of `--skip-overlay`."""


class OverlayMasks(NamedTuple):
    """The overlays of one attempt. The fields other than `store` are those of `MaskStream`."""

    store: MaskStore
    """The pixels to fill, in display orientation."""
    unblend_plan: UnblendPlan | None
    inspect_frame: FrameConsumer
    revise_masks: Callable[[], bool]


class OverlayRemoval:
    """Provides the overlays for a first attempt and, if the output check finds remains, wider ones for a second.

    `record_result` receives the detections, notices and misses. `create_store` returns an empty store at a path.
    """

    def __init__(
        self,
        config: JobConfig,
        options: RemovalOptions,
        create_store: Callable[[Path], MaskStore],
        record_result: Callable[[DetectionResult], None],
    ) -> None:
        self._config = config
        self._create_store = create_store
        self._record_result = record_result
        geometry = DisplayGeometry(config.clip)
        self._regions = removal_inputs.resolve_regions(options.regions, geometry)
        self._skipped_boxes = removal_inputs.resolve_boxes("--skip-overlay", options.skip_overlays, geometry)
        self._result = DetectionResult([])
        self._skipped_overlays: list[Overlay] = []
        self._widened_overlays: list[Overlay] | None = None
        self.skipped_detections: list[Detection] = []
        self.detector = None
        if options.logo or options.subtitles:
            self.detector = OverlayDetector(
                config.clip, logo=options.logo, subtitles=options.subtitles, regions=self._regions
            )
        self.memory_bytes = SEGMENTER_MEMORY_BYTES if self.detector else 0

    def prepare_masks(self, environment: Environment, context: DetectionContext) -> OverlayMasks:
        """Detect the overlays, unless they have been widened, and estimate the mattes of the translucent ones."""
        config = self._config
        store = self._create_store(environment.work_dir / "overlays")
        if self._widened_overlays:
            self._result = replace(self._result, finds=[], overlays=[*self._widened_overlays, *self._skipped_overlays])
        elif self.detector:
            self._result = environment.detect_objects(self.detector, context, store)
        overlays = self._select_overlays(self._result)
        check_stop = partial(config.report_progress, "survey", 0, len(context.frames))
        unblend_plan = plan_unblending(config.clip, overlays, environment.work_dir, check_stop)
        # A checkpoint of vinpaint 0.1 has masks, but no overlays.
        if self._result.overlays:
            store = self._create_store(environment.work_dir / "overlay-holes")
            store_overlay_masks(unblend_plan.holes if unblend_plan else overlays, store)
        output_check = OutputCheck(config.clip, overlays, self._regions, self._skipped_overlays)
        return OverlayMasks(
            store,
            unblend_plan,
            lambda rendered: output_check.inspect_frame(rendered.frame, lambda: rendered.mask),
            partial(self._revise_overlays, output_check),
        )

    def _select_overlays(self, result: DetectionResult) -> list[Overlay]:
        """Record `result`, and return those of its overlays that `--skip-overlay` does not name."""
        groups = group_overlays(result.overlays)
        self.skipped_detections = [detection for detection in groups if self._is_skipped(detection)]
        self._skipped_overlays = [overlay for detection in self.skipped_detections for overlay in groups[detection]]
        skipped_overlays = set(self._skipped_overlays)
        self._record_result(replace(result, finds=result.finds or list(groups)))
        return [overlay for overlay in result.overlays if overlay not in skipped_overlays]

    def _is_skipped(self, detection: Detection) -> bool:
        return any(
            box.is_active(detection.first)
            and box.is_active(detection.last)
            and rect.intersection(detection.rect).area >= _MIN_SKIPPED_FRACTION * detection.rect.area
            for box, rect in self._skipped_boxes
        )

    def _revise_overlays(self, output_check: OutputCheck) -> bool:
        """Return whether to fill again on wider masks. After that second attempt, a visible overlay is a miss."""
        if self._widened_overlays is None:
            self._widened_overlays = output_check.widen_overlays()
            if self._widened_overlays:
                self._config.notify("parts of an overlay were left, so its mask was widened and filled again")
            return self._widened_overlays is not None
        misses = [
            f"the {detection.kind} in frames {detection.first}-{detection.last} is still visible in the output"
            for detection in list_detections(output_check.list_visible_overlays())
        ]
        self._record_result(DetectionResult([], misses))
        return False
