"""Segment a finished track again, in the mean of all its frames and at scales that suit it.

All arrays cover the track's band.
"""

from collections.abc import Callable

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.detection.overlays.segmentation import Segmentation, segment_images, segment_watermarks
from vinpaint.detection.overlays.tilt import is_tilted
from vinpaint.detection.overlays.tracks import Track
from vinpaint.nn.overlay_inference import list_watermark_scales

_CONTEXT_PX = 8
_EDGE_PX = 2
_MIN_TEXT_CONFIDENCE = 0.48
_MIN_STROKE_COUNT = 2.2
"""The mean number of strokes that a row of the mark crosses."""


def segment_watermark(track: Track, mask: np.ndarray) -> Segmentation:
    """Return the watermark segmenter's output around `mask`."""
    scales = list_watermark_scales(bounds(mask).height)
    return _segment_surroundings(track, mask, lambda image: segment_watermarks(image, scales))


def segment_large_text(track: Track, mask: np.ndarray) -> Segmentation:
    """Return the text that the general segmenter finds around `mask` at half size, with coarse edges."""

    def segment_half_size(image: np.ndarray) -> Segmentation:
        size = image.shape[1::-1]
        half = cv2.resize(image, [-(-side // 2) for side in size], interpolation=cv2.INTER_AREA)
        text, _, alpha = (cv2.resize(values, size) for values in segment_images([half] * 3))
        return Segmentation(text, text, alpha)

    return _segment_surroundings(track, mask, segment_half_size)


def _segment_surroundings(
    track: Track, mask: np.ndarray, segment: Callable[[np.ndarray], Segmentation]
) -> Segmentation:
    rect = bounds(mask)
    window = rect.pad(2 * rect.height, rect.height // 2).expand(_CONTEXT_PX)
    window = window.intersection(track.band.to_relative(track.band))
    maps = np.zeros((len(Segmentation._fields), *mask.shape), np.float32)
    maps[:, *window.slices] = segment(track.compute_mean_color()[window.slices])
    return Segmentation(*maps)


def is_lettering(maps: Segmentation, mask: np.ndarray) -> bool:
    """Return whether `mask`, in the `maps` of `segment_watermark`, is a horizontal line of letters, unlike a cloud."""
    if not mask.any() or maps.text[mask].mean() < _MIN_TEXT_CONFIDENCE:
        return False
    stroke_count = np.count_nonzero(mask[:, 1:] & ~mask[:, :-1]) / bounds(mask).height
    return bool(stroke_count >= _MIN_STROKE_COUNT) and not is_tilted(maps.overlay * dilate(mask, _EDGE_PX), mask)
