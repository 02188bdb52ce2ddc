"""Score pixels by their motion relative to the background, which separates an object from similar colors."""

import cv2
import numpy as np

from vinpaint.bitmaps import dilate, rasterize_rect
from vinpaint.detection.differences import compute_magnitude, compute_warp_error, estimate_rgb_flow
from vinpaint.detection.tracking.segmenter import FrameContext
from vinpaint.imaging.resized_crop import ResizedCrop
from vinpaint.motion.affine_fitting import fit_affine_flow
from vinpaint.utils.geometry import Rect

# Flow bleeds from an object into textureless background, so a high speed is the weakest of the three cues.
_MATCH_WEIGHT = 1.5
_FAST_WEIGHT = 0.7
_SLOW_WEIGHT = 2.0
_SLOW_SPEED_RATIO = 0.4
"""A pixel is slow below this fraction of the object's speed, and fast above it."""
_MAX_LOG_ERROR_RATIO = 1.5
_BACKGROUND_MARGIN_PX = 3
_MAX_AFFINE_SAMPLE_COUNT = 600
_AFFINE_REFINEMENT_ITERATIONS = 3
_MIN_NOISE_LEVEL = 2
_OBJECT_SPEED_PERCENTILE = 75
_MIN_OBJECT_SPEED = 1e-3
_MIN_BACKGROUND_SPEED = 0.1
_MIN_SPEED_RATIO = 2
_SPEED_RATIO_RAMP = 3
"""The log odds fade in as the ratio of object speed to background speed rises this far above `_MIN_SPEED_RATIO`."""

_FLOW_BINS_PER_AXIS = 15
_FLOW_BINS_PER_OBJECT_SPEED = 3
_FLOW_HISTOGRAM_MARGIN_PX = 10
_FLOW_HISTOGRAM_PRIOR_COUNT = 20

_BOX_MARGIN_FRACTION = 0.25
_BOX_CROP_AREA = 200 * 200
_BOX_SPEED_PERCENTILE = 95
_LOG_ODDS_BLUR_SIGMA = 1.5
_MIN_MOVING_LOG_ODDS = _FAST_WEIGHT + 0.2
"""Speed alone cannot reach this value."""
_MIN_MOVING_FRACTION = 0.02


def compute_motion_log_odds(frame: FrameContext, crop: ResizedCrop, prior_mask: np.ndarray) -> np.ndarray:
    """Return for each pixel of `crop` the float32 log odds that it moves with the object and not with the background.

    `prior_mask` approximates the object within the crop. The result is 0 if both move alike.
    """
    image = crop.extract(frame.image)
    background = ~dilate(prior_mask, _BACKGROUND_MARGIN_PX)
    if not (frame.neighbors and prior_mask.any() and background.any()):
        return np.zeros(prior_mask.shape, np.float32)
    errors = []
    relative_flows = []
    for neighbor in map(crop.extract, frame.neighbors):
        flow = estimate_rgb_flow(image, neighbor)
        background_flow = _fit_dominant_flow(flow, background)
        hypotheses = background_flow, flow, _fit_dominant_flow(flow, prior_mask)
        errors.append([compute_warp_error(image, neighbor, hypothesis) for hypothesis in hypotheses])
        relative_flows.append(flow - background_flow)
    background_error, flow_error, object_error = np.min(errors, axis=0)
    noise_level = np.median(background_error[background]) + _MIN_NOISE_LEVEL
    moving_match = np.log((background_error + noise_level) / (flow_error + noise_level)).clip(0, _MAX_LOG_ERROR_RATIO)
    static_match = np.log((object_error + noise_level) / (background_error + noise_level)).clip(0, _MAX_LOG_ERROR_RATIO)

    speed = np.mean([compute_magnitude(flow) for flow in relative_flows], axis=0)
    object_speed = np.percentile(speed[prior_mask], _OBJECT_SPEED_PERCENTILE) + _MIN_OBJECT_SPEED
    background_speed = np.median(speed[background]) + _MIN_BACKGROUND_SPEED
    speed_score = (speed / (_SLOW_SPEED_RATIO * object_speed) - 1).clip(-1, 1)

    uniqueness = _compute_flow_uniqueness(relative_flows[-1] / object_speed, prior_mask)
    object_evidence = uniqueness * (_MATCH_WEIGHT * moving_match + _FAST_WEIGHT * speed_score.clip(0))
    background_evidence = _MATCH_WEIGHT * static_match + _SLOW_WEIGHT * (-speed_score).clip(0)
    reliability = np.clip((object_speed / background_speed - _MIN_SPEED_RATIO) / _SPEED_RATIO_RAMP, 0, 1)
    return (reliability * (object_evidence - background_evidence)).astype(np.float32)


def _compute_flow_uniqueness(normalized_flow: np.ndarray, prior_mask: np.ndarray) -> np.ndarray:
    """Return values near 0 where a pixel's flow also occurs in the background, as with parallax, and near 1 elsewhere.

    `normalized_flow` is in multiples of the object's speed.
    """
    positions = _FLOW_BINS_PER_OBJECT_SPEED * normalized_flow + _FLOW_BINS_PER_AXIS / 2
    axis_bins = positions.clip(0, _FLOW_BINS_PER_AXIS - 1).astype(np.intp)
    bins = axis_bins[..., 0] * _FLOW_BINS_PER_AXIS + axis_bins[..., 1]
    background = ~dilate(prior_mask, _FLOW_HISTOGRAM_MARGIN_PX)
    object_counts = np.bincount(bins[prior_mask], minlength=_FLOW_BINS_PER_AXIS**2) + _FLOW_HISTOGRAM_PRIOR_COUNT
    background_counts = np.bincount(bins[background], minlength=_FLOW_BINS_PER_AXIS**2)
    return (object_counts / (object_counts + background_counts))[bins]


def find_moving_pixels(frame: FrameContext, box: Rect) -> np.ndarray:
    """Return the mask of the pixels in `box` that clearly move relative to its surroundings.

    The mask is empty unless they cover more than `_MIN_MOVING_FRACTION` of `box`.
    """
    box_mask = rasterize_rect(box, frame.image.shape)
    crop = ResizedCrop.from_box(box, _BOX_MARGIN_FRACTION, box_mask.shape, _BOX_CROP_AREA)
    cropped_box_mask = crop.extract_mask(box_mask)
    if not (frame.neighbors and cropped_box_mask.any()):
        return np.zeros_like(box_mask)
    flow = estimate_rgb_flow(crop.extract(frame.image), crop.extract(frame.neighbors[-1]))
    speed = compute_magnitude(flow - _fit_dominant_flow(flow, ~cropped_box_mask))
    min_speed = _SLOW_SPEED_RATIO * np.percentile(speed[cropped_box_mask], _BOX_SPEED_PERCENTILE)
    log_odds = compute_motion_log_odds(frame, crop, cropped_box_mask & (speed >= min_speed))
    log_odds = crop.paste(cv2.GaussianBlur(log_odds, (0, 0), _LOG_ODDS_BLUR_SIGMA), box_mask.shape)
    moving = box_mask & (log_odds > _MIN_MOVING_LOG_ODDS)
    return moving if moving.sum() > _MIN_MOVING_FRACTION * box.area else np.zeros_like(box_mask)


def _fit_dominant_flow(flow: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the affine flow that fits most of `flow` within `mask`, or zeros if the fit fails."""
    sample_stride = int(np.count_nonzero(mask)) // _MAX_AFFINE_SAMPLE_COUNT + 1
    affine_flow = fit_affine_flow(flow, mask, sample_stride, _AFFINE_REFINEMENT_ITERATIONS)
    return np.zeros_like(flow) if affine_flow is None else affine_flow
