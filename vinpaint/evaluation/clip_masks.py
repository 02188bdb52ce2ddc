"""The holes of each clip, in display orientation and at the size at which the clip is scored."""

from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from vinpaint.evaluation import davis_protocol
from vinpaint.evaluation.options import EvaluationOptions
from vinpaint.execution.discovery import ClipCollection, ClipSource
from vinpaint.jobs.inputs import parse_path_or_array
from vinpaint.masks import ClipMasks, open_mask, parse_box
from vinpaint.media import ArrayClip, Clip
from vinpaint.utils.text import format_names


class EvaluationMasks:
    """`mask` combined with the boxes, growth, inversion and protocol of `options`, validated against `clip`."""

    def __init__(
        self, clip: Clip, mask: ClipSource | None, options: EvaluationOptions, notify: Callable[[str], None]
    ) -> None:
        source = None if mask is None else open_mask(mask, clip)
        invert = options.invert_mask
        self.input_files = list(source.files) if source else []
        if source and options.uses_protocol:
            source = davis_protocol.preprocess_masks(source, invert)
            invert = False
            width, height = davis_protocol.FRAME_SIZE
            clip = ArrayClip(np.broadcast_to(np.uint8(0), (clip.frame_count, height, width)))
        boxes = [parse_box(box) for box in options.boxes]
        span = range(clip.frame_count)
        self._masks = ClipMasks(clip, source, boxes, invert=invert, margin=options.grow, span=span, notify=notify)
        self._orientation = clip.orientation

    def iter_holes(self) -> Generator[np.ndarray]:
        with closing(self._masks.read_masks()) as masks:
            yield from map(self._orientation.to_display, masks)


class MaskMatcher:
    """Pairs each of `clips` with its part of `options.mask`."""

    def __init__(self, clips: ClipCollection, options: EvaluationOptions, notify: Callable[[str], None]) -> None:
        self._options = options
        self._notify = notify
        self._masks_by_clip_name: dict[str, ClipSource] = {}
        if options.mask is not None:
            masks = ClipCollection("--mask", parse_path_or_array("--mask", options.mask))
            self._masks_by_clip_name = clips.match_masks(masks)
            if extra_names := clips.list_extra_names(masks):
                notify(f"{masks.label} also has masks for clips that are not scored: {format_names(extra_names)}")

    def open_masks(self, clip_name: str, clip: Clip) -> EvaluationMasks | None:
        """Return the masks of `clip`, or None if the options give neither a mask nor a box."""
        if not self._options.has_mask:
            return None
        return EvaluationMasks(clip, self._masks_by_clip_name.get(clip_name), self._options, self._notify)
