"""The built-in segmenter: GrabCut (Rother et al., 2004), initialized from color, motion and the propagated mask.

Distances are in pixels of the resized crop around the object.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, compute_inner_distance, dilate, rasterize_rect, select_overlapping_components
from vinpaint.detection.tracking.color_histograms import compute_histogram, compute_log_odds, quantize_colors
from vinpaint.detection.tracking.motion_saliency import compute_motion_log_odds, find_moving_pixels
from vinpaint.detection.tracking.segmenter import FrameContext, FramePrompt, ObjectState, rasterize_points
from vinpaint.imaging.resized_crop import ResizedCrop
from vinpaint.utils.geometry import Rect

_CROP_AREA = 180 * 180
_CROP_MARGIN_FRACTION = 0.25
_CERTAIN_LOG_ODDS = 1
"""Pixels beyond this log odds, in either direction, are fixed as foreground or background."""
_TRIMAP_BLUR_SIGMA = 1
_GMM_PARAMETER_COUNT = 65
"""The size of OpenCV's buffer for a color model."""
_CONNECTION_RADIUS = 4
"""A component belongs to the object if it is within this distance of a prompt point or of the prior mask."""

_POINT_RADIUS = 2
_POINT_BOX_DIVISOR = 3
"""Without a box, the search covers the frame's shorter side divided by this around each point."""
_COLOR_MODEL_ITERATIONS = 2
_PROMPT_ITERATIONS = 3
_MIN_MASK_EXTENT = 0.15
"""A mask that spans less than this fraction of the box's width or height is retried without motion."""
_MIN_COLOR_ONLY_FILL_RATIO = 0.4
"""The fraction of the box that the retry must fill."""

_TRACKING_ITERATIONS = 1
_INITIAL_BACKGROUND_MARGIN = 2
_BACKGROUND_MARGIN = 3
_COLOR_WEIGHT = 0.6
_POSITION_WEIGHT = 1.5
_UNTRACKED_POSITION_FACTOR = 0.3
"""Scales `_POSITION_WEIGHT` if the prior mask is only a search region."""
_POSITION_TRANSITION_WIDTH = 3
_OUTSIDE_DISTANCE_PER_LOG_ODDS = 10
_INITIAL_HISTOGRAM_WEIGHT = 0.4
"""The weight of the prompted frame's colors, against those of recent keyframes."""
_LEARNING_RATE = 0.2
_AREA_DECAY = 0.95
_MIN_AREA_RATIO = 0.08
"""A mask below this fraction of the object's recent maximum area is discarded."""


class GrabCutSegmenter:
    """A `Segmenter` that needs no trained model."""

    min_keyframe_interval = 2
    max_keyframe_interval = 2
    supports_global_search = False
    is_coarse = True

    def prepare_frame(self, frame: FrameContext) -> None:
        """Do nothing: all the work depends on the prompt."""

    def segment_prompt(self, frame: FrameContext, prompt: FramePrompt) -> np.ndarray:
        """Segment by color and motion, or by color alone if that gives only a thin strip of the box.

        Flow can miss a textureless or fast object and mark only the background that it uncovers.
        """
        mask = _segment_prompt_once(frame, prompt)
        if box := prompt.box:
            mask_box = bounds(mask)
            if min(mask_box.width / box.width, mask_box.height / box.height) < _MIN_MASK_EXTENT:
                color_mask = _segment_prompt_once(frame._replace(neighbors=[]), prompt)
                if color_mask.sum() > _MIN_COLOR_ONLY_FILL_RATIO * box.area:
                    return color_mask
        return mask

    def create_object_state(self, frame: FrameContext, mask: np.ndarray) -> ObjectState:
        crop = _create_crop(bounds(mask), mask.shape)
        bins = quantize_colors(crop.extract(frame.image))
        return _GrabCutObjectState(bins, crop.extract_mask(mask), int(np.count_nonzero(mask)))


class _GrabCutObjectState:
    """Running color histograms of an object and of its background."""

    def __init__(self, bins: np.ndarray, mask: np.ndarray, area: float) -> None:
        """`bins` and `mask` cover a crop. `area` is the object's pixel count in the frame."""
        self._initial_histogram = compute_histogram(bins, mask)
        self._recent_histogram = self._initial_histogram
        self._background_histogram = compute_histogram(bins, ~dilate(mask, _INITIAL_BACKGROUND_MARGIN))
        self._reference_area = area
        self._last_measurement = self._recent_histogram, self._background_histogram, area

    def segment_frame(self, frame: FrameContext, prior_mask: np.ndarray, *, is_tracked: bool) -> np.ndarray:
        crop = _create_crop(bounds(prior_mask), prior_mask.shape)
        image = crop.extract(frame.image)
        prior = crop.extract_mask(prior_mask)
        bins = quantize_colors(image)
        motion_log_odds = compute_motion_log_odds(frame, crop, prior)
        foreground_histogram = (
            _INITIAL_HISTOGRAM_WEIGHT * self._initial_histogram
            + (1 - _INITIAL_HISTOGRAM_WEIGHT) * self._recent_histogram
        )
        background = ~dilate(prior, _BACKGROUND_MARGIN) | (motion_log_odds < -_CERTAIN_LOG_ODDS)
        background_histogram = (self._background_histogram + compute_histogram(bins, background)) / 2
        color_log_odds = compute_log_odds(foreground_histogram, background_histogram)[bins]
        log_odds = _COLOR_WEIGHT * color_log_odds + motion_log_odds + _compute_position_log_odds(prior, is_tracked)
        mask = _run_grabcut(image, _create_trimap(log_odds), _TRACKING_ITERATIONS)
        mask = select_overlapping_components(mask, dilate(prior, _CONNECTION_RADIUS))

        frame_mask = crop.paste_mask(mask, prior_mask.shape)
        area = int(np.count_nonzero(frame_mask))
        self._last_measurement = (
            compute_histogram(bins, mask & (motion_log_odds >= 0)),
            compute_histogram(bins, ~dilate(mask, _BACKGROUND_MARGIN)),
            area,
        )
        return frame_mask if area > _MIN_AREA_RATIO * self._reference_area else np.zeros_like(frame_mask)

    def accept_last_mask(self) -> None:
        foreground, background, area = self._last_measurement
        self._recent_histogram = _update_running_mean(self._recent_histogram, foreground)
        self._background_histogram = _update_running_mean(self._background_histogram, background)
        self._reference_area = max(area, _AREA_DECAY * self._reference_area)


def _segment_prompt_once(frame: FrameContext, prompt: FramePrompt) -> np.ndarray:
    """Run GrabCut within the prompt's box or around its points, seeded by the pixels that move."""
    shape = frame.image.shape[:2]
    box = prompt.box or bounds(rasterize_points(prompt.positive_points, shape, min(shape) // _POINT_BOX_DIVISOR))
    crop = _create_crop(box, shape)
    image = crop.extract(frame.image)
    moving = crop.extract_mask(find_moving_pixels(frame, box))
    box_mask = crop.extract_mask(rasterize_rect(box, shape))
    positive = rasterize_points(crop.map_points(prompt.positive_points), box_mask.shape, _POINT_RADIUS)
    negative = rasterize_points(crop.map_points(prompt.negative_points), box_mask.shape, _POINT_RADIUS)
    bins = quantize_colors(image)
    motion_log_odds = compute_motion_log_odds(frame, crop, moving)

    seed = moving
    if not prompt.box:
        seed = positive | (select_overlapping_components(dilate(moving, _CONNECTION_RADIUS), positive) & moving)
    labels = np.full(box_mask.shape, cv2.GC_PR_FGD, np.uint8)
    if seed.any():
        background_histogram = compute_histogram(bins, ~box_mask | (motion_log_odds < -_CERTAIN_LOG_ODDS))
        for _ in range(_COLOR_MODEL_ITERATIONS):
            color_log_odds = compute_log_odds(compute_histogram(bins, seed), background_histogram)[bins]
            labels = _create_trimap(color_log_odds + motion_log_odds)
            seed = box_mask & _get_foreground(labels)
    if negative.any():
        negative_log_odds = compute_log_odds(compute_histogram(bins, negative), compute_histogram(bins, box_mask))[bins]
        labels[_get_foreground(labels) & select_overlapping_components(negative_log_odds > 0, negative)] = cv2.GC_BGD
    if box_mask.all():  # GrabCut needs background samples, so the outermost pixels become background.
        box_mask = ~dilate(~np.pad(box_mask, 1))[1:-1, 1:-1]
    labels[~box_mask | negative] = cv2.GC_BGD
    labels[positive] = cv2.GC_FGD

    mask = _run_grabcut(image, labels, _PROMPT_ITERATIONS)
    if not prompt.box:
        mask &= select_overlapping_components(dilate(mask, _POINT_RADIUS), positive)
    return crop.paste_mask(mask, shape)


def _create_crop(box: Rect, frame_shape: tuple[int, ...]) -> ResizedCrop:
    return ResizedCrop.from_box(box, _CROP_MARGIN_FRACTION, frame_shape, _CROP_AREA)


def _update_running_mean(mean: np.ndarray, value: np.ndarray) -> np.ndarray:
    return mean + _LEARNING_RATE * (value - mean)


def _compute_position_log_odds(prior: np.ndarray, is_tracked: bool) -> np.ndarray:
    """Return log odds that saturate inside the mask `prior` and fall with the distance outside it."""
    max_distance = max(prior.shape)
    inner_distance = compute_inner_distance(prior).clip(max=max_distance)
    signed_distance = inner_distance - compute_inner_distance(~prior).clip(max=max_distance)
    factor = 1 if is_tracked else _UNTRACKED_POSITION_FACTOR
    transition = _POSITION_WEIGHT * np.tanh(signed_distance / _POSITION_TRANSITION_WIDTH) * factor
    return transition + signed_distance.clip(max=0) / _OUTSIDE_DISTANCE_PER_LOG_ODDS


def _create_trimap(log_odds: np.ndarray) -> np.ndarray:
    """Convert foreground `log_odds` to OpenCV's four GrabCut labels."""
    labels = np.array([cv2.GC_BGD, cv2.GC_PR_BGD, cv2.GC_PR_FGD, cv2.GC_FGD], np.uint8)
    smoothed = cv2.GaussianBlur(log_odds.astype(np.float32), (0, 0), _TRIMAP_BLUR_SIGMA)
    return labels[np.digitize(smoothed, (-_CERTAIN_LOG_ODDS, 0, _CERTAIN_LOG_ODDS))]


def _get_foreground(labels: np.ndarray) -> np.ndarray:
    return (labels == cv2.GC_FGD) | (labels == cv2.GC_PR_FGD)


def _run_grabcut(image: np.ndarray, labels: np.ndarray, iteration_count: int) -> np.ndarray:
    """Refine `labels` in place and return the foreground mask. Labels of a single class are left unchanged."""
    if 0 < _get_foreground(labels).mean() < 1:
        cv2.setRNGSeed(0)  # GrabCut initializes its mixture models with k-means.
        background_model = np.zeros((1, _GMM_PARAMETER_COUNT))
        foreground_model = np.zeros((1, _GMM_PARAMETER_COUNT))
        cv2.grabCut(
            image, labels, (0, 0, 0, 0), background_model, foreground_model, iteration_count, cv2.GC_INIT_WITH_MASK
        )
    return _get_foreground(labels)
