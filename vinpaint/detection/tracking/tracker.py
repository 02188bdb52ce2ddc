"""The detector of prompted objects: load a segmenter, track each object, and widen the masks."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from vinpaint.bitmaps import upscale_bitmap
from vinpaint.detection.protocol import DetectionContext, DetectionResult, collect_detections, create_warning
from vinpaint.detection.tracking.frame_segmenter import FrameSegmenter
from vinpaint.detection.tracking.prompts import Prompt, group_prompts_by_object
from vinpaint.detection.tracking.shot_tracker import ShotTracker, report_gaps
from vinpaint.detection.tracking.track_check import check_track
from vinpaint.errors import InputError
from vinpaint.masks.frame_ranges import format_frame_range
from vinpaint.masks.store import MaskStore
from vinpaint.utils.geometry import Rect


class ObjectTracker:
    """The `Detector` of the objects that `prompts` mark for removal, or with `tracks_kept`, of those that they keep."""

    def __init__(
        self,
        segmenter: FrameSegmenter,
        prompts: Sequence[Prompt],
        *,
        tracks_kept: bool = False,
    ) -> None:
        self.stored_name = "Kept" if tracks_kept else "Tracker"
        self.segmenter = segmenter
        self.prompts = prompts
        self._tracks_kept = tracks_kept
        self._geometry = segmenter.geometry
        self._reader = segmenter.reader
        self._validate_frame_indices(range(self._reader.clip.frame_count), "the clip has")
        for prompt in prompts:
            prompt.resolve_rect(self._geometry)  # Raises for a prompt outside the frame.

    def detect(self, context: DetectionContext, masks: MaskStore) -> DetectionResult:
        """Track each object through the shots in which it is prompted, and merge its masks into `masks`."""
        prompts_by_object = {
            name: {index: self.segmenter.merge_prompts(prompts) for index, prompts in prompts_by_frame.items()}
            for name, prompts_by_frame in self._group_prompts(context.frames).items()
        }
        segmenter = self.segmenter.model
        kind = "kept" if self._tracks_kept else "object"
        result = DetectionResult([], notices=list(self.segmenter.notices), is_plain_track=True)
        shots_by_object = {
            name: {context.get_shot(index) for index, prompt in prompts.items() if prompt.marks_object}
            for name, prompts in prompts_by_object.items()
        }
        total_frame_count = sum(len(shot) for shots in shots_by_object.values() for shot in shots)
        frame_counter = count(1)

        def report_progress() -> None:
            context.progress(next(frame_counter), total_frame_count)

        for object_index, (name, prompts) in enumerate(prompts_by_object.items()):
            path = context.work_dir / f"track-{kind}-{object_index}"
            object_masks = MaskStore(path, Rect(0, 0, *self._reader.size), len(masks.pixel_counts))
            for shot in sorted(shots_by_object[name], key=lambda shot: shot.start):
                tracker = ShotTracker(segmenter, self._reader, shot, object_masks, report_progress)
                shot_prompts = {index: prompt for index, prompt in prompts.items() if index in shot}
                tracker.track_object(shot_prompts)
                result.warnings.extend(check_track(name, context.analysis, object_masks, shot, shot_prompts))
                for index in tracker.failed_prompt_indices:
                    result.misses.append(f"nothing was found for {name} on frame {index}")
                    cause = f"the prompt for {name} selects nothing"
                    result.warnings.append(create_warning("lost", range(index, index + 1), cause))
                report_gaps(name, object_masks, shot, result)
                if shot != context.frames:
                    result.notices.append(
                        f"{name} was tracked through its shot, {format_frame_range(shot)}; "
                        "each other shot needs its own prompt"
                    )
                for index in shot:
                    if object_masks.pixel_counts[index]:
                        masks.merge_mask(index, upscale_bitmap(object_masks.read_mask(index), self._geometry.size))
                result.finds.extend(collect_detections(object_masks, shot, kind, name, self._geometry.size))
        return result

    def detect_preview(self, context: DetectionContext, frames: Sequence[int]) -> dict[int, np.ndarray]:
        """Return the masks of the prompted frames. `frames` is ignored."""
        masks: dict[int, np.ndarray] = {}
        for prompts_by_frame in self._group_prompts(context.frames).values():
            for index, prompts in prompts_by_frame.items():
                mask = self.segmenter.segment_frame(index, prompts, frames=context.frames)
                masks[index] = mask | masks.get(index, False)
        return masks

    def _validate_frame_indices(self, frames: range, description: str) -> None:
        for prompt in self.prompts:
            if prompt.frame_index is not None and prompt.frame_index not in frames:
                raise InputError(
                    f"{prompt.text} is on frame {prompt.frame_index}, "
                    f"but {description} only {format_frame_range(frames)}"
                )

    def _group_prompts(self, frames: range) -> dict[str, dict[int, list[Prompt]]]:
        """Return the prompts of this tracker's objects, by object name and frame index."""
        self._validate_frame_indices(frames, "the job covers")
        objects: dict[str, dict[int, list[Prompt]]] = {}
        for name, prompts in group_prompts_by_object(self.prompts, self._geometry, frames.start).items():
            if prompts[0].is_kept == self._tracks_kept:
                for prompt in prompts:
                    assert prompt.frame_index is not None
                    objects.setdefault(name, {}).setdefault(prompt.frame_index, []).append(prompt)
        return objects
