"""The part of `remove-object` for objects: given masks, boxes, tracked and moving objects, and what must stay."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import reduce
from itertools import repeat
from typing import NamedTuple

import numpy as np

from vinpaint.config.options import RemovalOptions
from vinpaint.config.values import parse_path
from vinpaint.detection.moving_objects import MovingObjectDetector
from vinpaint.detection.protocol import DetectionContext, DetectionResult, Detector, FrameWarning
from vinpaint.detection.surroundings.leftovers import LeftoverCheck
from vinpaint.detection.tracking import FrameSegmenter, ObjectTracker
from vinpaint.jobs import removal_inputs
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.inpaint import GivenMaskProvider, resolve_margin
from vinpaint.jobs.mask_streams import iter_stored_masks, unite_masks
from vinpaint.jobs.object_search import ObjectDetectors, ObjectSearch
from vinpaint.jobs.protocol import Environment
from vinpaint.jobs.report import FrameEntry
from vinpaint.jobs.synthesis_check import find_synthesized_frames
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.morphology import grow_mask
from vinpaint.pipeline import RenderedFrame
from vinpaint.restoration.hidden_figures import HiddenFigures
from vinpaint.restoration.unblending import ShadowMattes
from vinpaint.utils.geometry import Rect


class ObjectMasks(NamedTuple):
    """The fields of `MaskStream` for the objects."""

    masks: Iterable[np.ndarray]
    protected_masks: Iterable[np.ndarray] | None
    matte_sources: list[ShadowMattes]
    hidden_figures: HiddenFigures


class ObjectRemoval:
    """Provides the masks of the objects to remove, grown past halo and motion blur, and of those to protect.

    `record_result` receives the detections, notices and misses.
    """

    def __init__(
        self,
        config: JobConfig,
        options: RemovalOptions,
        record_result: Callable[[DetectionResult], None],
    ) -> None:
        self._config = config
        self._options = options
        self._record_result = record_result
        self._geometry = DisplayGeometry(config.clip)
        self.margin_px = resolve_margin(config, options.grow)

        # A mask on one frame is a prompt for the tracker. With --shadow, masks are grown after shadows are added.
        mask, prompt_frame_index = removal_inputs.split_frame_index(options.mask)
        mask = mask if prompt_frame_index is None else None
        margin_px = 0 if options.shadow else self.margin_px
        given_masks = GivenMaskProvider(config, mask, (), margin_px, may_be_empty=mask is None)
        self._given_masks = given_masks.clip_masks
        self.input_paths = list(given_masks.input_paths)

        self._keyframed_boxes = None
        if options.box_file is not None:
            box_path = parse_path("--boxes", options.box_file)
            self._keyframed_boxes = removal_inputs.read_box_file(config, box_path, options.hold)
            self.input_paths.append(box_path)
        self.memory_bytes = self._keyframed_boxes.memory_bytes if self._keyframed_boxes else 0
        self._protected_masks = None
        if options.protect is not None:
            self._protected_masks, protect_paths = removal_inputs.open_protected_masks(config, options.protect)
            self.input_paths += protect_paths
        mask_ranges = [masks.known_range for masks in (self._given_masks, self._protected_masks) if masks]
        self.known_range = min(mask_ranges, key=len)
        """The frames that both `--mask` and `--protect` cover."""

        prompts, prompt_paths = removal_inputs.read_prompts(options, config.clip)
        self.input_paths += prompt_paths
        self.frame_range = config.fill_range
        """The frames to search. A project's range may be set later than its prompts, and need not contain them."""
        if options.project is not None:
            indices = [prompt.frame_index for prompt in prompts if prompt.frame_index is not None]
            indices += [config.fill_range[0], config.fill_range[-1]]
            self.frame_range = range(min(indices), max(indices) + 1)
        tracker = None
        self.kept_tracker = None
        self.segmenter_name = None
        if prompts:
            segmenter = FrameSegmenter(config.clip, options.segmenter, options.device)
            self.segmenter_name = segmenter.name
            if not all(prompt.is_kept or prompt.is_exclusion for prompt in prompts):
                tracker = ObjectTracker(segmenter, prompts)
            if any(prompt.is_kept for prompt in prompts):
                self.kept_tracker = ObjectTracker(segmenter, prompts, tracks_kept=True)
            if config.max_memory_bytes and segmenter.name != "grabcut":
                config.notify("--max-memory does not count the segmenter's network; --segmenter grabcut has none")
        moving_detector = MovingObjectDetector(config.clip) if options.moving else None
        self._detectors = ObjectDetectors(self.kept_tracker, tracker, moving_detector)
        self.detectors: list[Detector] = [detector for detector in (tracker, moving_detector) if detector]
        """The detectors of objects to remove."""
        has_untracked = options.moving or self._keyframed_boxes is not None or mask is not None
        self._has_objects = has_untracked or tracker is not None
        self.is_only_tracked = tracker is not None and not has_untracked
        self._search: ObjectSearch | None = None
        self._leftover_check: LeftoverCheck | None = None

    @contextmanager
    def open_masks(self, environment: Environment, context: DetectionContext) -> Iterator[ObjectMasks]:
        """Run the detectors and provide the masks, which are valid until the context exits."""
        clip = self._config.clip
        with ExitStack() as stack:
            # With --shadow, the search stores the given masks and grows them with their shadows.
            given_masks = stack.enter_context(closing(self._given_masks.read_masks()))
            if self._search is None:
                self._search = ObjectSearch(self._config, self._options, self.margin_px, environment, context)
                self._search.run(self._detectors, self._iter_untracked_masks(given_masks), self._record_result)
            else:
                for result in self._search.results:
                    self._record_result(result)
            search = self._search
            streams = search.list_mask_streams() + ([] if self._options.shadow else [given_masks])
            protected_streams: list[Iterable[np.ndarray]] = []
            if search.protected.pixel_counts.any():
                protected_streams.append(iter_stored_masks(search.protected, clip))
            if self._protected_masks:
                protected_streams.append(stack.enter_context(closing(self._protected_masks.read_masks())))
            self._leftover_check = search.create_leftover_check()
            yield ObjectMasks(
                reduce(unite_masks, streams),
                reduce(unite_masks, protected_streams) if protected_streams else None,
                [search.shadow_mattes] if len(search.shadow_mattes) else [],
                search.hidden_figures,
            )

    def inspect_frame(self, rendered: RenderedFrame) -> None:
        """Examine the next output frame for leftovers of the tracked objects."""
        if self._leftover_check and rendered.mask is not None:
            self._leftover_check.inspect_frame(rendered.frame, rendered.mask, is_filled=not self._options.detect_only)

    def list_warnings(self, entries: Sequence[FrameEntry]) -> list[FrameWarning]:
        """Return the warnings about the output, whose frames have the report entries `entries`."""
        warnings = self._leftover_check.list_warnings() if self._leftover_check else []
        warnings += self._search.list_warnings() if self._search else []
        return warnings + find_synthesized_frames(entries, self._config.clip) if self._has_objects else warnings

    def sample_given_masks(self, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the grown union of `--mask` and `--boxes` for each of `frame_indices`, in display orientation."""
        remaining_margin_px = self.margin_px if self._options.shadow else 0
        frame_rects = (
            self._keyframed_boxes.iterate_rects(frame_indices) if self._keyframed_boxes else repeat(list[Rect]())
        )
        for mask, rects in zip(self._given_masks.sample_masks(frame_indices), frame_rects, strict=False):
            box_mask = grow_mask(self._geometry.rasterize_rects(rects), self.margin_px)
            yield grow_mask(mask, remaining_margin_px) | box_mask

    def sample_protected_masks(self, frame_indices: Sequence[int]) -> Iterator[np.ndarray | None]:
        """Yield the `--protect` mask, or None, for each of `frame_indices`, in display orientation."""
        if self._protected_masks is None:
            return repeat(None, len(frame_indices))
        return self._protected_masks.sample_masks(frame_indices)

    def _iter_untracked_masks(self, given_masks: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the masks of `--boxes`, and with `--shadow` also `given_masks`, with their frame indices."""
        clip = self._config.clip
        if self._keyframed_boxes:
            for index, rects in enumerate(self._keyframed_boxes.iterate_rects(range(clip.frame_count))):
                if rects:
                    yield index, self._geometry.rasterize_rects(rects)
        if self._options.shadow:
            yield from enumerate(map(clip.orientation.to_display, given_masks))
