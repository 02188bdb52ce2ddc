"""The masks that a project's prompts give on a single frame, without tracking."""

from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import compute_outer_distance, select_overlapping_components
from vinpaint.config.project import Project, ProjectObject, get_prompt_kind
from vinpaint.detection.tracking import FrameSegmenter, Prompt
from vinpaint.jobs.project_inputs import create_prompts
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip

_NEGATIVE_KINDS = "exclude", "erase"


class PreviewMasks(NamedTuple):
    """Bool arrays of `DisplayGeometry.size`."""

    removed: np.ndarray
    kept: np.ndarray


class PromptPreview:
    """Keeps the segmenter, and with it the image embeddings, between calls. It is not thread-safe."""

    def __init__(self, clip: Clip, segmenter: str, device: str) -> None:
        self.segmenter = segmenter
        self._geometry = DisplayGeometry(clip)
        self._frame_segmenter = FrameSegmenter(clip, segmenter=segmenter, device=device)

    def prepare_frame(self, index: int) -> None:
        self._frame_segmenter.prepare_frame(index)

    def compute_masks(
        self, project: Project, index: int, tracked_mask: np.ndarray | None, *, is_tracked_current: bool
    ) -> PreviewMasks:
        """Return the masks of frame `index`, given the union of all masks from the last tracking.

        Unless `is_tracked_current`, each object with prompts on this frame replaces its part of `tracked_mask`.
        """
        empty_mask = self._geometry.rasterize_rects([])
        unprompted_mask = empty_mask if tracked_mask is None else tracked_mask
        masks = {"remove": empty_mask, "keep": empty_mask}
        for entry in project["objects"]:
            is_removed = entry["action"] == "remove"
            frame_entries = [prompt for prompt in entry["prompts"] if prompt["frame"] == index]
            prompts = list(create_prompts(entry | {"prompts": frame_entries}, self._geometry))
            if not prompts or (is_removed and is_tracked_current):
                continue
            is_correction = is_removed and _is_correction(entry, index) and unprompted_mask.any()
            base_mask = self._select_nearest_component(unprompted_mask, prompts) if is_correction else None
            mask = self._frame_segmenter.segment_frame(index, prompts, base_mask)
            masks[entry["action"]] = masks[entry["action"]] | mask
            if is_removed:
                replaced_mask = select_overlapping_components(unprompted_mask, mask) if base_mask is None else base_mask
                unprompted_mask = unprompted_mask & ~replaced_mask
        return PreviewMasks((unprompted_mask | masks["remove"]) & ~masks["keep"], masks["keep"])

    def _select_nearest_component(self, mask: np.ndarray, prompts: list[Prompt]) -> np.ndarray:
        """Return the connected components of the non-empty `mask` that are nearest to `prompts`."""
        prompt_mask = self._geometry.rasterize_rects(prompt.resolve_rect(self._geometry) for prompt in prompts)
        distances = compute_outer_distance(prompt_mask)
        return select_overlapping_components(mask, distances <= distances[mask].min())


def _is_correction(entry: ProjectObject, index: int) -> bool:
    """Return whether tracking starts on another frame than `index`, so that its prompts modify a tracked mask."""
    marked_indices = [prompt["frame"] for prompt in entry["prompts"] if get_prompt_kind(prompt) not in _NEGATIVE_KINDS]
    return min(marked_indices, default=index) != index
