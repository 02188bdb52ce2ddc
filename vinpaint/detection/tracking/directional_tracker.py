"""Track one object in one temporal direction: segment keyframes, and propagate masks to the frames between them."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, rasterize_rect, translate_bitmap
from vinpaint.detection.tracking.color_histograms import compute_histogram, compute_similarity, quantize_colors
from vinpaint.detection.tracking.mask_propagation import SOFT_MASK_THRESHOLD, PropagatedMask, propagate_mask
from vinpaint.detection.tracking.segmenter import FrameContext, Segmenter, compute_iou
from vinpaint.imaging.resized_crop import ResizedCrop
from vinpaint.motion.shift_search import find_best_shift
from vinpaint.utils.sliding_window import iterate_with_neighbors

_MAX_TOTAL_MISMATCH = 0.35
"""If the mismatch fractions since the last keyframe add up to more, the minimum keyframe interval applies."""
_MIN_AGREEMENT_IOU = 0.8
"""The keyframe interval grows if the segmented and the propagated mask have a higher IoU, and shrinks otherwise."""
_INTERVAL_INCREMENT = 2

_HISTOGRAM_CROP_AREA = 96 * 96
_MIN_TRACKED_SIMILARITY = 0.4
"""The color similarity that a mask needs to continue a track."""
_MIN_REDETECTION_SIMILARITY = 0.75
"""The color similarity that a mask needs to resume a lost track, or to count as unoccluded."""
_MIN_UNOCCLUDED_AREA_RATIO = 0.8
_AREA_DECAY = 0.97
_MAX_TEMPLATE_ERROR = 0.4
"""The relative error above which a template match is discarded, unless the segmenter supports a global search."""

_MIN_BLEND_IOU = 0.45
"""Forward and backward masks with a lower IoU are united instead of blended."""
_MIN_INTERPOLATION_IOU = 0.85
"""A frame between two keyframes is segmented too if its forward and backward masks have a lower IoU."""


class TrackedMask(NamedTuple):
    """The tracker's result for one frame."""

    mask: np.ndarray
    is_keyframe: bool


class _Appearance(NamedTuple):
    """The object on one frame."""

    image: np.ndarray
    mask: np.ndarray

    def compute_color_histogram(self) -> np.ndarray:
        crop = ResizedCrop.from_box(bounds(self.mask), 0, self.mask.shape, _HISTOGRAM_CROP_AREA, base_margin_px=0)
        return compute_histogram(quantize_colors(crop.extract(self.image)), crop.extract_mask(self.mask))


class DirectionalTracker:
    """Tracks the object that the non-empty `mask` covers in `frame`. It buffers one keyframe interval at most."""

    def __init__(self, segmenter: Segmenter, frame: FrameContext, mask: np.ndarray) -> None:
        self._segmenter = segmenter
        self._object_state = segmenter.create_object_state(frame, mask)
        self._initial = _Appearance(frame.image, mask)
        self._last_unoccluded = self._initial
        self._last_keyframe = self._initial
        self._last_box = bounds(mask)
        self._reference_area = float(np.count_nonzero(mask))
        # While the object is lost, each keyframe takes its prior mask from the next of these functions.
        self._search_strategies = cycle(
            [self._create_nearby_prior, self._match_template, self._create_nearby_prior, self._create_global_prior]
            if segmenter.supports_global_search
            else [self._get_last_unoccluded_mask, self._match_template]
        )

    def track_frames(self, images: Iterable[np.ndarray]) -> Iterator[TrackedMask]:
        """Yield a result for each of `images`, which follow the last keyframe. The last image is always a keyframe."""
        min_interval = self._segmenter.min_keyframe_interval
        interval = min_interval
        pending = [PropagatedMask(self._last_keyframe.image, _to_soft_mask(self._last_keyframe.mask))]
        for _, image, following in iterate_with_neighbors(images, 1):
            propagated = propagate_mask(pending[-1], image, pending[-1].shift)
            pending.append(propagated)
            keyframe_distance = len(pending) - 1
            is_unreliable = sum(item.mismatch_fraction for item in pending) > _MAX_TOTAL_MISMATCH
            if following and keyframe_distance < (min_interval if is_unreliable else interval):
                continue
            prior_mask = propagated.soft_mask > SOFT_MASK_THRESHOLD
            mask = self._segment_keyframe(FrameContext(image, [pending[-2].image, *following]), prior_mask)
            remains_absent = not (mask.any() or prior_mask.any() or self._last_keyframe.mask.any())
            if remains_absent or compute_iou(mask, prior_mask) > _MIN_AGREEMENT_IOU:
                interval = min(keyframe_distance + _INTERVAL_INCREMENT, self._segmenter.max_keyframe_interval)
            else:
                interval = max(keyframe_distance - 1, min_interval)
            self._last_keyframe = _Appearance(image, mask)
            yield from self._interpolate_masks(pending, mask)
            yield TrackedMask(mask, is_keyframe=True)
            pending = [PropagatedMask(image, _to_soft_mask(mask), propagated.shift)]

    def _segment_keyframe(self, frame: FrameContext, prior_mask: np.ndarray) -> np.ndarray:
        """Return the object's mask and update its model, or return an empty mask if nothing of its colors is found."""
        empty_mask = np.zeros_like(prior_mask)
        is_tracked = bool(prior_mask.any())
        if not is_tracked:
            prior_mask = next(self._search_strategies)(frame.image)
            if not prior_mask.any():
                return empty_mask
        mask = self._object_state.segment_frame(frame, prior_mask, is_tracked=is_tracked)
        area = int(np.count_nonzero(mask))
        if not area:
            return empty_mask
        similarity = self._measure_similarity(frame.image, mask)
        if similarity < (_MIN_TRACKED_SIMILARITY if is_tracked else _MIN_REDETECTION_SIMILARITY):
            return empty_mask
        self._object_state.accept_last_mask()
        self._last_box = bounds(mask)
        if area > _MIN_UNOCCLUDED_AREA_RATIO * self._reference_area and similarity > _MIN_REDETECTION_SIMILARITY:
            self._last_unoccluded = _Appearance(frame.image, mask)
        self._reference_area = max(area, _AREA_DECAY * self._reference_area)
        return mask

    def _interpolate_masks(self, forward: list[PropagatedMask], keyframe_mask: np.ndarray) -> list[TrackedMask]:
        """Return the masks between two keyframes, from `forward` and from `keyframe_mask` propagated backward.

        `forward` includes both keyframes. Where the two masks disagree, the frame is segmented, unless the segmenter is
        coarse. Otherwise they are blended, or united if they barely overlap or the frame border may truncate one.
        """
        results = []
        backward = PropagatedMask(forward[-1].image, _to_soft_mask(keyframe_mask))
        touches_border = any(
            mask[[0, -1]].any() or mask[:, [0, -1]].any() for mask in (keyframe_mask, forward[0].soft_mask)
        )
        for index in reversed(range(1, len(forward) - 1)):
            image, forward_mask, _, _ = forward[index]
            dx, dy = forward[index + 1].shift
            backward = propagate_mask(backward, image, (-dx, -dy) if dx or dy else backward.shift)
            iou = compute_iou(backward.soft_mask > SOFT_MASK_THRESHOLD, forward_mask > SOFT_MASK_THRESHOLD)
            mask = np.maximum(backward.soft_mask, forward_mask) > SOFT_MASK_THRESHOLD
            if iou < _MIN_INTERPOLATION_IOU and mask.any() and not self._segmenter.is_coarse:
                segmented = self._object_state.segment_frame(FrameContext(image, []), mask, is_tracked=True)
                if segmented.any() and self._measure_similarity(image, segmented) >= _MIN_TRACKED_SIMILARITY:
                    mask = segmented
                    backward = backward._replace(soft_mask=_to_soft_mask(mask))
            elif iou >= _MIN_BLEND_IOU and not touches_border:
                weight = index / (len(forward) - 1)
                mask = cv2.addWeighted(backward.soft_mask, weight, forward_mask, 1 - weight, 0) > SOFT_MASK_THRESHOLD
            results.append(TrackedMask(mask, is_keyframe=False))
        return results[::-1]

    def _measure_similarity(self, image: np.ndarray, mask: np.ndarray) -> float:
        """Return the color similarity of `mask` to the initial or the last unoccluded appearance, from 0 to 1."""
        histogram = _Appearance(image, mask).compute_color_histogram()
        return max(
            compute_similarity(histogram, reference.compute_color_histogram())
            for reference in (self._initial, self._last_unoccluded)
        )

    def _match_template(self, image: np.ndarray) -> np.ndarray:
        """Return the initial or the last unoccluded mask, moved to its best match in `image`."""
        matches = [
            (*find_best_shift(reference.image, reference.mask, image, max(image.shape)), reference.mask)
            for reference in (self._initial, self._last_unoccluded)
        ]
        shift, error, mask = min(matches, key=lambda match: match[1])
        if error > _MAX_TEMPLATE_ERROR and not self._segmenter.supports_global_search:
            return np.zeros_like(mask)
        return translate_bitmap(mask, *shift)

    def _get_last_unoccluded_mask(self, image: np.ndarray) -> np.ndarray:
        """Return the last unoccluded mask unmoved, which is correct if the camera follows the object."""
        return self._last_unoccluded.mask

    def _create_nearby_prior(self, image: np.ndarray) -> np.ndarray:
        """Return the last bounding box, expanded by the object's unoccluded size."""
        box = bounds(self._last_unoccluded.mask)
        return rasterize_rect(self._last_box.expand(max(box.width, box.height)), image.shape)

    def _create_global_prior(self, image: np.ndarray) -> np.ndarray:
        return np.ones(image.shape[:2], bool)


def _to_soft_mask(mask: np.ndarray) -> np.ndarray:
    return mask * np.uint8(255)
