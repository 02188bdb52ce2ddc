"""Track one object through one shot from all its prompts, and report the frames on which it is absent."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import pairwise

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.detection.protocol import DetectionResult, create_warning
from vinpaint.detection.tracking.directional_tracker import DirectionalTracker, TrackedMask
from vinpaint.detection.tracking.segmenter import (
    FrameContext,
    FramePrompt,
    Segmenter,
    compute_iou,
    find_innermost_point,
    rasterize_points,
)
from vinpaint.masks.frame_ranges import find_frame_ranges, format_frame_range
from vinpaint.masks.store import MaskStore
from vinpaint.media.decode.rgb_readers import SdrReader

_NEIGHBOR_DISTANCE = 2
"""The distance in frames from a prompted frame to the neighbors that show its motion."""
_ADJACENCY_RADIUS_PX = 4
"""A point's mask extends the tracked mask if it is within this distance, and replaces it otherwise."""
_CONVERGENCE_IOU = 0.95
"""A correction stops at a keyframe whose old and new masks have a higher IoU."""

_EXIT_SPEED_FRAME_COUNT = 4
"""The number of frames over which the speed towards a frame edge is measured."""
_EXIT_EXTRAPOLATION_FRAME_COUNT = 2
_EDGE_TOLERANCE_FRACTION = 0.01
"""Of the frame's longer side."""


def read_frame_context(reader: SdrReader, index: int, frames: range) -> FrameContext:
    """Read frame `index` with one earlier and one later neighbor, as far as `frames` contains them."""
    indices = range(max(index - _NEIGHBOR_DISTANCE, frames.start), min(index + _NEIGHBOR_DISTANCE + 1, frames.stop))
    images = dict(zip(indices, reader.iter_images(indices), strict=True))
    return FrameContext(images[index], [images[end] for end in (indices[0], indices[-1]) if end != index])


def apply_prompt(
    segmenter: Segmenter, frame: FrameContext, prompt: FramePrompt, tracked_mask: np.ndarray
) -> np.ndarray:
    """Return the object's mask on a prompted frame.

    A box or a painted mask replaces `tracked_mask`. Points correct it, unless all positive points are far from it.
    """
    if prompt.box:
        mask = segmenter.segment_prompt(frame, prompt)
    else:
        mask = _apply_points(segmenter, frame, prompt, tracked_mask)
    if prompt.added_mask is not None:
        mask = mask | prompt.added_mask
    return mask if prompt.erased_mask is None else mask & ~prompt.erased_mask


def _apply_points(
    segmenter: Segmenter, frame: FrameContext, prompt: FramePrompt, tracked_mask: np.ndarray
) -> np.ndarray:
    mask = tracked_mask if prompt.painted_mask is None else prompt.painted_mask
    if uncovered_points := [(x, y) for x, y in prompt.positive_points if not mask[y, x]]:
        point_prompt = FramePrompt(positive_points=uncovered_points, negative_points=prompt.negative_points)
        point_mask = segmenter.segment_prompt(frame, point_prompt)
        extends_mask = (
            prompt.painted_mask is not None
            or uncovered_points != prompt.positive_points
            or (dilate(point_mask, _ADJACENCY_RADIUS_PX) & mask).any()
        )
        mask = mask | point_mask if extends_mask else point_mask
    if covered_points := [(x, y) for x, y in prompt.negative_points if mask[y, x]]:
        distance = cv2.distanceTransform((~rasterize_points(covered_points, mask.shape)).view(np.uint8), cv2.DIST_L2, 3)
        distant_point = find_innermost_point(mask & (distance >= distance[mask].max() / 2))
        box_prompt = FramePrompt(bounds(mask), None, prompt.positive_points or [distant_point], prompt.negative_points)
        mask = mask & segmenter.segment_prompt(frame, box_prompt)
    return mask


class ShotTracker:
    """Writes one object's masks for `shot` to `masks`, which has the size of `reader`.

    `on_frame_done` is called once for each frame of the shot.
    """

    def __init__(
        self, segmenter: Segmenter, reader: SdrReader, shot: range, masks: MaskStore, on_frame_done: Callable[[], None]
    ) -> None:
        self._segmenter = segmenter
        self._reader = reader
        self._shot = shot
        self._masks = masks
        self._on_frame_done = on_frame_done
        self.failed_prompt_indices: list[int] = []
        """The frames whose prompts gave an empty mask."""

    def track_object(self, prompts: dict[int, FramePrompt]) -> None:
        """Track forward and then backward from the first of `prompts`, by frame index, that gives a mask."""
        marked_indices = sorted(
            (index for index, prompt in prompts.items() if prompt.marks_object),
            key=lambda index: (prompts[index].is_correction, index),
        )
        origin = next((index for index in marked_indices if self._update_from_prompt(index, prompts[index])), None)
        if origin is None:
            return
        self._on_frame_done()
        corrections = {index for index in prompts if index != origin and index not in self.failed_prompt_indices}
        for step, end in (1, self._shot[-1]), (-1, self._shot[0]):
            stops = sorted({origin, end, *(index for index in corrections if (index - origin) * step > 0)})[::step]
            tracker = None
            for start, stop in pairwise(stops):
                tracker = tracker or self._create_tracker(start)
                for gap in self._track_range(tracker, range(start + step, stop + step, step)):
                    self._backfill_gap(gap)
                if stop in corrections and self._update_from_prompt(stop, prompts[stop]):
                    self._propagate_correction(range(stop - step, start, -step))
                    tracker = None

    def _update_from_prompt(self, index: int, prompt: FramePrompt) -> bool:
        """Apply `prompt` to frame `index`, and return whether that gave a new non-empty mask."""
        tracked_mask = self._masks.read_mask(index)
        mask = apply_prompt(self._segmenter, read_frame_context(self._reader, index, self._shot), prompt, tracked_mask)
        if mask.any():
            self._masks.write_mask(index, mask)
        elif prompt.marks_object:
            self.failed_prompt_indices.append(index)
        return bool(mask.any()) and not np.array_equal(mask, tracked_mask)

    def _create_tracker(self, index: int) -> DirectionalTracker:
        """Create a tracker that starts from the stored mask of frame `index`."""
        frame = read_frame_context(self._reader, index, self._shot)
        return DirectionalTracker(self._segmenter, frame, self._masks.read_mask(index))

    def _iter_tracked_masks(
        self, frames: range, tracker: DirectionalTracker | None = None
    ) -> Generator[tuple[int, TrackedMask]]:
        """Yield each index of `frames` with its result. By default, tracking starts from the frame before `frames`."""
        if frames:
            tracker = tracker or self._create_tracker(frames.start - frames.step)
            with closing(self._reader.iter_images(frames)) as images:
                yield from zip(frames, tracker.track_frames(images), strict=True)

    def _track_range(self, tracker: DirectionalTracker, frames: range) -> list[range]:
        """Store the masks of `frames`, and return each gap that ends in a redetection, in the reverse direction."""
        gaps = []
        last_visible_index = frames.start - frames.step
        is_lost = False
        for index, (mask, is_keyframe) in self._iter_tracked_masks(frames, tracker):
            self._masks.write_mask(index, mask)
            self._on_frame_done()
            if is_keyframe and mask.any():
                if is_lost:
                    gaps.append(range(index - frames.step, last_visible_index, -frames.step))
                last_visible_index = index
                is_lost = False
            elif is_keyframe:
                is_lost = True
        return gaps

    def _backfill_gap(self, gap: range) -> None:
        """Track from a redetection back to where the object reappeared, which is usually several frames earlier."""
        with closing(self._iter_tracked_masks(gap)) as results:
            for index, (mask, is_keyframe) in results:
                self._masks.merge_mask(index, mask)
                if is_keyframe and not mask.any():
                    return

    def _propagate_correction(self, frames: range) -> None:
        """Track a corrected mask through `frames` until it agrees with the stored masks.

        It replaces the stored masks in the first half of `frames`, and is merged with them in the second half.
        """
        with closing(self._iter_tracked_masks(frames)) as results:
            for position, (index, (mask, is_keyframe)) in enumerate(results):
                has_converged = is_keyframe and compute_iou(mask, self._masks.read_mask(index)) > _CONVERGENCE_IOU
                if 2 * position < len(frames):
                    self._masks.write_mask(index, mask)
                else:
                    self._masks.merge_mask(index, mask)
                if has_converged:
                    return


def report_gaps(object_name: str, masks: MaskStore, shot: range, result: DetectionResult) -> None:
    """Append a notice or a miss to `result` for the ranges of `shot` on which `masks` is empty.

    A gap needs no message if the object crosses a frame edge at each of its ends. It is an occlusion if the object
    both disappears and reappears inside the frame. Any other gap is a miss: an object that disappears inside the frame
    and then enters at an edge may be another object.
    """
    for gap in find_frame_ranges(masks, shot, present=False):
        sides = [side for side in (range(shot.start, gap.start), range(gap.stop, shot.stop)[::-1]) if side]
        exits = [_exits_frame(masks, side) for side in sides]
        if all(exits):
            continue
        frames = format_frame_range(gap)
        if exits == [False, False]:
            result.notices.append(f"{object_name} was not detected in {frames}, and is assumed to be hidden there")
        else:
            result.misses.append(
                f"{object_name} was lost in {frames}; if it is visible there, add a prompt in that range"
            )
            result.warnings.append(create_warning("lost", gap, f"{object_name} was lost"))


def _exits_frame(masks: MaskStore, frames: range) -> bool:
    """Return whether the object leaves across a frame edge at the end of `frames`.

    It does if, extrapolated at its recent speed, it touches an edge and extends less than half as far from that edge
    as it did at most.
    """
    boxes = np.array([masks.get_bounds(index) for index in frames if masks.pixel_counts[index]])
    corners = boxes[:, :2]
    sizes = boxes[:, 2:]
    frame_size = np.array([masks.frame_rect.width, masks.frame_rect.height])
    # The columns are distances from the frame's left, top, right and bottom edge.
    near_distances = np.hstack([corners, frame_size - corners - sizes])
    far_distances = near_distances + np.tile(sizes, 2)
    recent = far_distances[-_EXIT_SPEED_FRAME_COUNT - 1 :]
    speeds = ((recent[0] - recent[-1]) / max(len(recent) - 1, 1)).clip(0)
    displacements = _EXIT_EXTRAPOLATION_FRAME_COUNT * speeds
    is_at_edge = near_distances[-1] <= displacements + _EDGE_TOLERANCE_FRACTION * frame_size.max()
    return bool((is_at_edge & (far_distances[-1] - displacements < far_distances.max(axis=0) / 2)).any())
