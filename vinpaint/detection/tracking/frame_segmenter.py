"""Load a segmenter for a clip, and apply the prompts of one object to one frame."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec

import numpy as np

from vinpaint.bitmaps import bounds, downscale_bitmap, upscale_bitmap
from vinpaint.detection.tracking.grabcut import GrabCutSegmenter
from vinpaint.detection.tracking.prompts import Prompt
from vinpaint.detection.tracking.segmenter import FramePrompt, Segmenter
from vinpaint.detection.tracking.shot_tracker import apply_prompt, read_frame_context
from vinpaint.errors import InputError, JobError, summarize_exception
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip
from vinpaint.media.decode.rgb_readers import SdrReader
from vinpaint.utils.hub import SAM_REPOSITORY

_MAX_TRACKING_PIXELS = 1920 * 1080
"""A frame with more pixels is downscaled for tracking."""


class FrameSegmenter:
    """Segments single frames of `clip`. It keeps the model and the last frame between calls.

    `segmenter` is `auto`, `sam`, `grabcut`, or the Hugging Face repository or local directory of a SAM 2 model.
    """

    def __init__(self, clip: Clip, segmenter: str = "auto", device: str = "auto") -> None:
        self._device = device
        self.geometry = DisplayGeometry(clip)
        self.reader = SdrReader(clip, _MAX_TRACKING_PIXELS)
        self._read_frame_context = lru_cache(maxsize=1)(partial(read_frame_context, self.reader))
        has_transformers = find_spec("transformers") is not None
        aliases = {"auto": SAM_REPOSITORY if has_transformers else "grabcut", "sam": SAM_REPOSITORY}
        self.name = aliases.get(segmenter, segmenter)
        """`grabcut`, or the model's repository or directory."""
        if self.name != "grabcut" and not has_transformers:
            raise InputError(
                f"--segmenter {segmenter} needs transformers: install vinpaint with its 'track' extra, "
                "or use --segmenter grabcut"
            )
        self.is_coarse = self.name == "grabcut"
        """As in `Segmenter`, but known without loading the model."""
        advice = "" if has_transformers else "; the 'track' extra installs SAM 2.1, which is more accurate"
        self.notices = [f"objects were segmented by {self.name}{advice}"] if segmenter == "auto" else []

    @cached_property
    def model(self) -> Segmenter:
        """The segmenter, which is loaded on first use."""
        if self.name == "grabcut":
            return GrabCutSegmenter()
        try:
            from vinpaint.detection.tracking.sam import SamSegmenter

            return SamSegmenter(self.name, self._device)
        except JobError:
            raise
        except Exception as error:  # The download, the configuration and the weights raise unrelated exception types.
            cause = summarize_exception(error)
            raise InputError(
                f"cannot load the segmenter {self.name!r}: {cause}; --segmenter grabcut needs no model"
            ) from error

    def prepare_frame(self, index: int) -> None:
        """Load the model, and decode and encode frame `index`, so that the next `segment_frame` is faster."""
        self.model.prepare_frame(self._read_frame_context(index, range(self.reader.clip.frame_count)))

    def segment_frame(
        self,
        index: int,
        prompts: Sequence[Prompt],
        tracked_mask: np.ndarray | None = None,
        frames: range | None = None,
    ) -> np.ndarray:
        """Return the mask that one object's `prompts` give on frame `index`, whatever their own frame indices.

        Points and brush corrections modify `tracked_mask`. Both masks have `geometry.size`. Motion is estimated within
        `frames`, by default the whole clip.
        """
        size = self.reader.size
        frame = self._read_frame_context(index, frames or range(self.reader.clip.frame_count))
        mask = np.zeros(size[::-1], bool) if tracked_mask is None else downscale_bitmap(tracked_mask, size)
        return upscale_bitmap(apply_prompt(self.model, frame, self.merge_prompts(prompts), mask), self.geometry.size)

    def merge_prompts(self, prompts: Sequence[Prompt]) -> FramePrompt:
        """Return one object's `prompts` on one frame, in the coordinates of `reader`."""
        merged = FramePrompt()
        for prompt in prompts:
            region = prompt.painted_mask
            if region is None:
                region = self.geometry.rasterize_rects([prompt.resolve_rect(self.geometry)])
            region = downscale_bitmap(region, self.reader.size)
            if prompt.is_point:
                x, y, _, _ = bounds(region)
                (merged.negative_points if prompt.is_exclusion else merged.positive_points).append((x, y))
            elif prompt.painted_mask is None:
                merged.box = bounds(region)
            elif prompt.is_region:
                merged.painted_mask = region
            elif prompt.is_exclusion:
                merged.erased_mask = region
            else:
                merged.added_mask = region
        return merged
