"""The SAM 2 segmenter. It runs on a crop around the object, with a memory of the prompt and of recent keyframes."""

from collections import deque
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate, select_overlapping_components
from vinpaint.detection.tracking.motion_saliency import find_moving_pixels
from vinpaint.detection.tracking.sam_network import (
    BOTTOM_RIGHT_LABEL,
    INPUT_SIDE_PX,
    NEGATIVE_LABEL,
    POSITIVE_LABEL,
    TOP_LEFT_LABEL,
    FrameMemory,
    ImageFeatures,
    MaskProposal,
    SamNetwork,
)
from vinpaint.detection.tracking.segmenter import (
    FrameContext,
    FramePrompt,
    ObjectState,
    Point,
    find_innermost_point,
    rasterize_points,
)
from vinpaint.imaging.resized_crop import ResizedCrop, add_margin
from vinpaint.utils.geometry import Rect

_CROP_MARGIN_FRACTION = 0.3
_CROP_BASE_MARGIN_DIVISOR = 40
"""A crop's base margin is the frame's longer side divided by this."""
_CONFIDENT_SCORE = 0.7
_MIN_MASK_LOGIT = 0.3
"""Above 0, because background that SAM is uncertain about forms speckles with logits near 0."""
_CACHED_EMBEDDING_COUNT = 6

_BOX_SCORE_TOLERANCE = 0.1
_POINT_SCORE_TOLERANCE = 0.75
"""Proposals within this distance of the best score are merged, for a prompt with and without a box."""
_MIN_MOTION_AREA_RATIO = 1.3
"""A box around the moving pixels is tried if it is this much larger than the box of a point prompt's mask."""
_POINT_DISTANCE_DIVISOR = 100
"""A component belongs to a point within the frame's longer side divided by this."""
_MAX_BORDER_COVERAGE = 0.2
"""A proposal that covers more of the crop's border is background, such as a wall or the ground."""

_RECENT_MEMORY_COUNT = 2
_MIN_MEMORY_IOU = 0.5
"""A keyframe enters the memory if its predicted IoU is higher."""
_PRIOR_COVERAGE_BONUS = 0.7
"""The score that a proposal gains by covering the whole propagated mask. It discourages dropping parts."""
_SIZE_DECAY = 0.9
_TRUNCATION_MARGIN_PX = 2
"""A mask this close to the crop's border may be truncated."""
_RETRY_MARGIN_DIVISOR = 4


class _ScoredMask(NamedTuple):
    mask: np.ndarray
    score: float


class SamSegmenter:
    """A `Segmenter` that uses SAM 2."""

    min_keyframe_interval = 3
    max_keyframe_interval = 6
    supports_global_search = True
    is_coarse = False

    def __init__(self, model_name: str, device_name: str) -> None:
        self._network = SamNetwork(model_name, device_name)
        # Successive prompts on one frame often give the same crop, and both directions of a track always do.
        self._encode_pixels = lru_cache(_CACHED_EMBEDDING_COUNT)(
            lambda pixels: self._network.encode_image(
                np.frombuffer(pixels, np.uint8).reshape(INPUT_SIDE_PX, INPUT_SIDE_PX, 3)
            )
        )

    def prepare_frame(self, frame: FrameContext) -> None:
        """Cache the embedding of the whole frame, with which `_segment_points` starts."""
        image = frame.image
        self._encode_pixels(_create_crop(Rect(0, 0, *image.shape[1::-1]), image.shape).extract(image).tobytes())

    def segment_prompt(self, frame: FrameContext, prompt: FramePrompt) -> np.ndarray:
        """Segment the prompted object. If a box alone gives a low score, also try the moving object within it."""
        if prompt.box is None:
            return self._segment_points(frame, prompt)
        result = self._segment_region(frame.image, prompt, prompt.box)
        if result.score < _CONFIDENT_SCORE and not prompt.positive_points:
            moving = find_moving_pixels(frame, prompt.box)
            if moving.any():
                box = _find_component_box(moving, [find_innermost_point(moving)])
                moving_result = self._segment_region(frame.image, replace(prompt, box=box), box)
                if moving_result.score > result.score:
                    return moving_result.mask
        return result.mask

    def create_object_state(self, frame: FrameContext, mask: np.ndarray) -> ObjectState:
        box = bounds(mask)
        crop = _create_crop(box, mask.shape)
        features = self._encode_pixels(crop.extract(frame.image).tobytes())
        proposal = self._predict_masks(features, crop, FramePrompt(box, positive_points=[find_innermost_point(mask)]))[
            0
        ]
        return _SamObjectState(self._network, self._network.encode_memory(features, crop.extract(mask), proposal), box)

    def _segment_points(self, frame: FrameContext, prompt: FramePrompt) -> np.ndarray:
        """Derive a box from the points and segment with it, because SAM is much more reliable with a box.

        The box encloses the pixels that move with the points, or else the mask that the points alone give.
        """
        image = frame.image
        points = prompt.positive_points
        frame_rect = Rect(0, 0, *image.shape[1::-1])
        box = _find_component_box(self._segment_region(image, prompt, frame_rect).mask, points)
        region = box.expand(max(box.width, box.height) // 2).intersection(frame_rect)
        box = _find_component_box(self._segment_region(image, prompt, region).mask, points)
        moving = find_moving_pixels(frame, box.expand(max(box.width, box.height)).intersection(frame_rect))
        motion_box = box.union(_find_component_box(moving, points))
        if motion_box.area > _MIN_MOTION_AREA_RATIO * box.area:
            result = self._segment_region(image, replace(prompt, box=motion_box), motion_box)
            if result.score > _CONFIDENT_SCORE:
                return result.mask
        return self._segment_region(image, replace(prompt, box=box), box).mask

    def _segment_region(self, image: np.ndarray, prompt: FramePrompt, region: Rect) -> _ScoredMask:
        """Segment a crop around `region`, and return the union of the high-scoring proposals with the best score.

        A prompt may denote a part or the whole object, and the union favors the whole.
        """
        crop = _create_crop(region, image.shape)
        proposals = self._predict_masks(self._encode_pixels(crop.extract(image).tobytes()), crop, prompt)
        masks = [crop.paste(proposal.logits, image.shape) > _MIN_MASK_LOGIT for proposal in proposals]
        scores = [
            proposal.predicted_iou
            - sum(mask[y, x] for x, y in prompt.negative_points)
            - sum(not mask[y, x] for x, y in prompt.positive_points)
            - (prompt.box is None and _is_background(proposal))
            for proposal, mask in zip(proposals, masks, strict=True)
        ]
        min_score = max(scores) - (_BOX_SCORE_TOLERANCE if prompt.box else _POINT_SCORE_TOLERANCE)
        selected = [mask for mask, score in zip(masks, scores, strict=True) if score >= min_score]
        return _ScoredMask(np.logical_or.reduce(selected), max(scores))

    def _predict_masks(self, features: ImageFeatures, crop: ResizedCrop, prompt: FramePrompt) -> list[MaskProposal]:
        """Run the decoder on `prompt`, omitting negative points outside `crop`."""
        labeled_points: list[tuple[Point, int]] = []
        if box := prompt.box:
            labeled_points += [((box.x, box.y), TOP_LEFT_LABEL), ((box.right - 1, box.bottom - 1), BOTTOM_RIGHT_LABEL)]
        labeled_points += [(point, POSITIVE_LABEL) for point in prompt.positive_points]
        labeled_points += [
            (point, NEGATIVE_LABEL)
            for point in prompt.negative_points
            if crop.rect.intersection(Rect(*point, 1, 1)).area
        ]
        points, labels = zip(*labeled_points, strict=True)
        return self._network.predict_from_points(features, crop.map_points(points), labels)


class _SamObjectState:
    """SAM's memory of one object, and the object's recent maximum size."""

    def __init__(self, network: SamNetwork, prompt_memory: FrameMemory, box: Rect) -> None:
        self._network = network
        self._prompt_memory = prompt_memory
        self._recent_memories: deque[FrameMemory] = deque(maxlen=_RECENT_MEMORY_COUNT)
        self._reference_size = np.array((box.width, box.height), float)
        self._last_prediction: tuple[ImageFeatures, MaskProposal, Rect]

    def segment_frame(self, frame: FrameContext, prior_mask: np.ndarray, *, is_tracked: bool) -> np.ndarray:
        """Segment a crop that has room for occluded parts, and retry with a larger one if the mask is truncated."""
        shape = prior_mask.shape
        box = bounds(prior_mask)
        padding = (self._reference_size - (box.width, box.height)).clip(0).astype(int).tolist()
        crop = _create_crop(box.pad(*padding), shape)
        mask = self._segment_crop(frame.image, crop, prior_mask, is_tracked)
        mask_box = add_margin(bounds(mask), 0, _TRUNCATION_MARGIN_PX, shape)
        if mask.any() and mask_box.intersection(crop.rect) != mask_box:
            crop = _create_crop(mask_box.expand(max(mask_box.width, mask_box.height) // _RETRY_MARGIN_DIVISOR), shape)
            mask = self._segment_crop(frame.image, crop, prior_mask | mask, is_tracked)
        return mask

    def accept_last_mask(self) -> None:
        features, proposal, box = self._last_prediction
        self._reference_size = np.maximum(_SIZE_DECAY * self._reference_size, (box.width, box.height))
        if proposal.predicted_iou > _MIN_MEMORY_IOU:
            mask = (cv2.resize(proposal.logits, (INPUT_SIDE_PX, INPUT_SIDE_PX)) > 0).astype(np.float32)
            self._recent_memories.append(self._network.encode_memory(features, mask, proposal))

    def _segment_crop(
        self, image: np.ndarray, crop: ResizedCrop, prior_mask: np.ndarray, is_tracked: bool
    ) -> np.ndarray:
        features = self._network.encode_image(crop.extract(image))
        proposals = self._network.predict_from_memory(features, self._prompt_memory, self._recent_memories)
        pixel_bonus = crop._replace(size=proposals[0].logits.shape).extract(prior_mask) * is_tracked
        pixel_bonus *= _PRIOR_COVERAGE_BONUS / max(pixel_bonus.sum(), 1)
        best = max(proposals, key=lambda proposal: proposal.predicted_iou + pixel_bonus[proposal.logits > 0].sum())
        if best.presence_logit <= 0 or (not is_tracked and best.predicted_iou < _CONFIDENT_SCORE):
            return np.zeros_like(prior_mask)
        mask = crop.paste(best.logits, prior_mask.shape) > _MIN_MASK_LOGIT
        self._last_prediction = features, best, bounds(mask)
        return mask


def _create_crop(box: Rect, frame_shape: tuple[int, ...]) -> ResizedCrop:
    rect = add_margin(box, _CROP_MARGIN_FRACTION, max(frame_shape) // _CROP_BASE_MARGIN_DIVISOR, frame_shape)
    return ResizedCrop(rect, (INPUT_SIDE_PX, INPUT_SIDE_PX))


def _find_component_box(mask: np.ndarray, points: list[Point]) -> Rect:
    """Return the bounding box of `points` and of the components of `mask` at or near them."""
    point_mask = rasterize_points(points, mask.shape)
    nearby = select_overlapping_components(dilate(mask, max(mask.shape) // _POINT_DISTANCE_DIVISOR), point_mask)
    return bounds((nearby & mask) | point_mask)


def _is_background(proposal: MaskProposal) -> bool:
    """Return whether `proposal` covers more than `_MAX_BORDER_COVERAGE` of the crop's border."""
    mask = proposal.logits > 0
    return bool(np.mean([mask[1], mask[-2], mask[:, 1], mask[:, -2]]) > _MAX_BORDER_COVERAGE)
