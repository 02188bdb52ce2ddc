"""The `restore` job: detect film defects, or take them from a mask, and choose a repair for each."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from numbers import Real
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vinpaint import restoration
from vinpaint.config.options import RestoreOptions
from vinpaint.errors import InputError
from vinpaint.jobs import sinks
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.detect_only import MaskRenderer, create_detection_config
from vinpaint.jobs.inpaint import GivenMaskProvider, resolve_margin
from vinpaint.jobs.protocol import Environment, MaskProvider, MaskStream, RenderFunction, RenderSetup
from vinpaint.jobs.report import Report, sum_counts
from vinpaint.jobs.runner import JobRunner
from vinpaint.masks.morphology import grow_mask
from vinpaint.media import Frame
from vinpaint.methods import Needs
from vinpaint.pipeline import RenderedFrame, RenderPlan
from vinpaint.restoration.defects import DEFECT_KINDS

_DEFAULT_SENSITIVITY = 0.5
_CONTEXT_FRAMES = 12
"""Detection also covers this many frames before `--start` and after `--end`, so that they can be copied from."""
_KINDS_BY_SPELLING = (
    {kind.removesuffix("s"): kind for kind in DEFECT_KINDS}
    | {kind: kind for kind in DEFECT_KINDS}
    | {"scratch": "scratches"}
)

type _DefectCounts = dict[int, dict[str, int]]
"""The number of defects of each kind, by frame index."""


def create_restore_job(options: RestoreOptions) -> JobRunner:
    if options.mask is not None and (
        options.detect is not None or options.sensitivity is not None or options.detect_only
    ):
        raise InputError("--mask is repaired exactly as given: leave out --detect, --sensitivity and --detect-only")
    kinds = parse_defect_kinds(options.detect)
    sensitivity = _DEFAULT_SENSITIVITY if options.sensitivity is None else options.sensitivity
    if not isinstance(sensitivity, Real) or not 0 <= sensitivity <= 1:
        raise InputError(f"--sensitivity {sensitivity}: expected a number from 0 to 1")
    corrects_frames = options.deflicker or options.stabilize
    if corrects_frames and (options.detect_only or options.fill_layer is not None):
        raise InputError("--deflicker and --stabilize change the whole frame: leave out --detect-only and --fill-layer")
    config = create_detection_config(options)
    if corrects_frames:
        config.notify("--deflicker and --stabilize change every pixel, so samples outside the mask are not preserved")
    margin_px = resolve_margin(config, options.grow)
    mask_provider: MaskProvider
    if options.mask is None:
        mask_provider = DetectedDefectProvider(config, kinds, float(sensitivity), margin_px)
    else:
        given_masks = GivenMaskProvider(config, options.mask, (), margin_px, may_be_empty=True)
        mask_provider = MarkedDefectProvider(given_masks, config.fill_range)
    if options.detect_only:
        return JobRunner(config, mask_provider, DefectMaskRenderer(config))
    return JobRunner(config, mask_provider, RepairRenderer(config, options.deflicker, options.stabilize))


def parse_defect_kinds(detect: str | Sequence[str] | None) -> list[str]:
    """Return the kinds that `detect` names, in the order of `DEFECT_KINDS`. None means all.

    Names may have any case, be singular or plural, and be listed or joined by commas.
    """
    if detect is None:
        return list(DEFECT_KINDS)
    text = detect if isinstance(detect, str) else ",".join(detect)
    names = text.lower().replace(",", " ").split()
    if not names or not set(names) <= {"all", *_KINDS_BY_SPELLING}:
        raise InputError(f"--detect {text!r}: expected all, or any of {', '.join(DEFECT_KINDS)}, joined by commas")
    return [kind for kind in DEFECT_KINDS if "all" in names or kind in map(_KINDS_BY_SPELLING.get, names)]


class DetectedDefectProvider:
    """Provides the masks of the detected defects of `kinds`, grown by `margin_px`."""

    def __init__(self, config: JobConfig, kinds: list[str], sensitivity: float, margin_px: int) -> None:
        self._config = config
        self._kinds = kinds
        self._sensitivity = sensitivity
        self._margin_px = margin_px
        self._defect_counts: _DefectCounts = {}
        self.input_paths: list[Path] = []
        # `restore` takes no boxes, but the key is in version 1 of its report and of its checkpoint's fingerprint.
        self.settings: dict[str, Any] = {"detect": kinds, "sensitivity": sensitivity, "grow": margin_px, "boxes": []}

    @contextmanager
    def open_masks(self, environment: Environment, needs: Needs) -> Iterator[MaskStream]:
        fill_range = self._config.fill_range
        stop = min(fill_range.stop + _CONTEXT_FRAMES, self._config.clip.frame_count)
        detection_range = range(max(fill_range.start - _CONTEXT_FRAMES, 0), stop)
        with closing(self._detect_masks(environment, detection_range)) as masks:
            # A detected defect that continues in the next frame is a false detection, which that frame repairs best.
            yield MaskStream(masks, detection_range, finds_residuals=False)

    def _detect_masks(self, environment: Environment, detection_range: range) -> Generator[np.ndarray]:
        clip = self._config.clip
        empty_mask = np.zeros((clip.height, clip.width), bool)
        yield from repeat(empty_mask, detection_range.start)
        with closing(environment.detect_defects(detection_range, self._kinds, self._sensitivity)) as frame_defects:
            for index, defects in zip(detection_range, frame_defects, strict=True):
                self._defect_counts[index] = defects.counts
                yield grow_mask(defects.mask, self._margin_px)
        yield from repeat(empty_mask, clip.frame_count - detection_range.stop)

    def extend_report(self, report: Report) -> None:
        _add_defect_counts(report, self._defect_counts)


class MarkedDefectProvider:
    """Provides the given masks, and counts each connected component in `fill_range` as a defect of kind "marked"."""

    def __init__(self, given_masks: GivenMaskProvider, fill_range: range) -> None:
        self._clip_masks = given_masks.clip_masks
        self._fill_range = fill_range
        self._defect_counts: _DefectCounts = {}
        self.input_paths = given_masks.input_paths
        self.settings = given_masks.settings

    @contextmanager
    def open_masks(self, environment: Environment, needs: Needs) -> Iterator[MaskStream]:
        with closing(self._read_masks()) as masks:
            yield MaskStream(masks, self._clip_masks.known_range)

    def _read_masks(self) -> Generator[np.ndarray]:
        with closing(self._clip_masks.read_masks()) as masks:
            for index, mask in enumerate(masks):
                if index in self._fill_range and (count := cv2.connectedComponents(mask.view(np.uint8))[0] - 1):
                    self._defect_counts[index] = {"marked": count}
                yield mask

    def extend_report(self, report: Report) -> None:
        _add_defect_counts(report, self._defect_counts)


def _add_defect_counts(report: Report, defect_counts: _DefectCounts) -> None:
    for entry in report["frames"]:
        entry["defects"] = defect_counts.get(entry["index"], {})
    report["defects"] = sum_counts(entry["defects"] for entry in report["frames"])


@dataclass(frozen=True)
class RepairRenderer:
    """Repairs each defect. With `--method auto` only broad defects go to the method, and otherwise all do."""

    config: JobConfig
    deflicker: bool
    stabilize: bool

    def plan_sinks(self) -> list[sinks.Sink]:
        return sinks.plan_sinks(self.config, fast_x264=True)

    def create_array_result(self, source: np.ndarray) -> tuple[np.ndarray, sinks.FrameConsumer]:
        corrected_range = self.config.fill_range if self.deflicker or self.stabilize else range(0)
        return sinks.create_frame_array(source, self.config.output_range, corrected_range)

    def prepare_render(self, mask_stream: MaskStream, work_dir: Path) -> RenderSetup:
        config = self.config
        is_automatic = config.options.method == "auto"
        router = restoration.DefectRouter(config.clip, work_dir, config.fill_range, "broad" if is_automatic else "all")
        render = partial(restoration.render_restored, config.clip, router=router, seed=int(config.options.seed))
        setup = _create_routed_setup(config, mask_stream, router, render)
        return self._add_corrections(setup, router) if self.deflicker or self.stabilize else setup

    def _add_corrections(self, setup: RenderSetup, router: restoration.DefectRouter) -> RenderSetup:
        """Return `setup` with flicker and weave measured in the analysis pass and removed after the repairs."""
        config = self.config
        estimator = restoration.UnsteadinessEstimator(config.clip, self.deflicker, self.stabilize)
        corrected_indices: set[int] = set()

        def observe_frame(frame: Frame) -> np.ndarray:
            mask = router.observe_frame(frame)
            estimator.observe_frame(frame, mask)
            return mask

        def correct_frames(plan: RenderPlan, frames: Generator[RenderedFrame]) -> Generator[RenderedFrame]:
            corrections = estimator.plan_corrections(plan.cuts, config.fill_range)
            corrected_indices.update(corrections)
            return restoration.correct_frames(frames, config.clip, corrections)

        def extend_report(report: Report) -> None:
            setup.extend_report(report)
            report["corrected_frames"] = len(corrected_indices)

        mask_stream = replace(setup.mask_stream, observe_frame=observe_frame)
        return RenderSetup(mask_stream, setup.render, extend_report, correct_frames)


@dataclass(frozen=True)
class DefectMaskRenderer(MaskRenderer):
    """Renders the defect masks and repairs nothing, for `--detect-only`."""

    def prepare_render(self, mask_stream: MaskStream, work_dir: Path) -> RenderSetup:
        router = restoration.DefectRouter(self.config.clip, work_dir, self.config.fill_range, "none")
        # The plan has no windows, so the function is never pickled for a worker.
        return _create_routed_setup(
            self.config,
            mask_stream,
            router,
            lambda plan, frames, **_: restoration.render_defect_masks(plan, router, frames),
        )


def _create_routed_setup(
    config: JobConfig, mask_stream: MaskStream, router: restoration.DefectRouter, render: RenderFunction
) -> RenderSetup:
    """Return a setup in which the method receives only the masks that `router` assigns to it."""

    def mark_duplicates(report: Report) -> None:
        for entry in report["frames"]:
            entry["repeats"] = router.is_duplicate(entry["index"])

    restoration_bytes = restoration.estimate_restoration_bytes(config.clip, config.max_memory_bytes)
    routed_stream = replace(
        mask_stream,
        masks=router.route_masks(mask_stream.masks),
        observe_frame=router.observe_frame,
        reserved_bytes=mask_stream.reserved_bytes + restoration_bytes,
    )
    return RenderSetup(routed_stream, render, mark_duplicates)
