"""Build and compare YCrCb color histograms."""

import cv2
import numpy as np

_BINS_PER_AXIS = 16
_CHROMA_LINEAR_RANGE = 10
_CHROMA_GAIN = 2.8
_CHROMA_BINS = (
    (np.arcsinh((np.arange(256) - 128) / _CHROMA_LINEAR_RANGE) * _CHROMA_GAIN + _BINS_PER_AXIS / 2)
    .clip(0, _BINS_PER_AXIS - 1)
    .astype(np.intp)
)
"""The bin of each chroma value. The bins are narrowest near neutral, where most values lie."""
_SMOOTHING_CENTER_WEIGHT = 4
"""The weight of a bin relative to each of its two neighbors on an axis."""
_PROBABILITY_FLOOR = 5e-5
_MAX_LOG_ODDS = 4


def quantize_colors(image: np.ndarray) -> np.ndarray:
    """Return the histogram bin index of each pixel of a uint8 RGB `image`."""
    luma, cr, cb = np.moveaxis(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb), 2, 0)
    return (_CHROMA_BINS[cr] * _BINS_PER_AXIS + _CHROMA_BINS[cb]) * _BINS_PER_AXIS + luma // (256 // _BINS_PER_AXIS)


def compute_histogram(bin_indices: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the flat histogram of `bin_indices` within `mask`. It sums to 1 unless `mask` is empty.

    The histogram is smoothed, so that it tolerates small changes of lighting.
    """
    flat_counts = np.bincount(bin_indices[mask], minlength=_BINS_PER_AXIS**3)
    counts: np.ndarray = flat_counts.reshape((_BINS_PER_AXIS,) * 3).astype(np.float32)
    for axis in range(3):
        adjacent = sum(counts.take(np.arange(_BINS_PER_AXIS) + step, axis, mode="clip") for step in (-1, 1))
        counts = _SMOOTHING_CENTER_WEIGHT * counts + adjacent
    return counts.ravel() / max(counts.sum(), 1)


def compute_log_odds(foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the clipped log ratio of the histograms `foreground` and `background` for each bin."""
    ratios = (foreground + _PROBABILITY_FLOOR) / (background + _PROBABILITY_FLOOR)
    return np.log(ratios).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)


def compute_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Bhattacharyya coefficient of two histograms: 1 if they are equal, and 0 if they are disjoint."""
    return float(np.sqrt(first * second).sum())
