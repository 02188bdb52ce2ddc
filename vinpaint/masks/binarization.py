"""Threshold the samples of an image into a mask: white, non-zero labels or opaque pixels are masked."""

from functools import reduce

import cv2
import numpy as np

from vinpaint.utils.geometry import Rect

_MAX_NOISE_LEVEL = 48
"""The highest 8-bit level that compression produces in a black area."""
_HALF_ALPHA = 127
_LIMITED_RANGE_BLACK = 16
_OPENING_KERNEL = np.ones((5, 5), np.uint8)
"""Ringing artifacts are thinner than this kernel."""


def binarize_samples(samples: np.ndarray, *, lossy: bool) -> np.ndarray:
    """Return a bool (H, W) mask from (H, W) or (H, W, C) samples: gray or RGB, with optional alpha.

    Float samples range from 0 to 1. Low levels are treated as noise if `lossy` is true, or if the histogram shows an
    earlier lossy compression.
    """
    levels = _convert_to_uint8(samples)
    if levels.ndim == 3:
        levels = levels[..., 0] if levels.shape[2] == 1 else _select_mask_plane(levels)
    mask = np.zeros(levels.shape, bool)
    slices = Rect(*cv2.boundingRect(levels)).slices
    cropped = levels[slices]
    if cropped.size:
        is_noisy = lossy or _has_compression_noise(cropped, cropped.size == levels.size)
        mask[slices] = _threshold_noisy_levels(cropped) if is_noisy else cropped > 0
    return mask


def _convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` to uint8, keeping non-zero integer labels non-zero."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype == np.uint16:
        return np.maximum(samples >> 8, samples > 0).astype(np.uint8)
    if samples.dtype.kind == "f":
        return np.rint(np.nan_to_num(samples).clip(0, 1) * 255).astype(np.uint8)
    return (samples > 0) * np.uint8(255)


def _select_mask_plane(levels: np.ndarray) -> np.ndarray:
    """Return the alpha plane if it defines the mask, or else the maximum of the color planes."""
    planes = list(cv2.split(levels))
    alpha = planes.pop() if len(planes) in (2, 4) else None
    colour = reduce(np.maximum, planes)
    if alpha is None or alpha.min() >= 255 - _MAX_NOISE_LEVEL:
        return colour
    # For white on black with a transparent border, as in a window screenshot, the color defines the mask.
    opaque = alpha > _HALF_ALPHA
    white = opaque & (colour >= _MAX_NOISE_LEVEL)
    if white.any() and np.count_nonzero(opaque) - np.count_nonzero(white) > alpha.size / 2:
        return colour * opaque
    return alpha


def _has_compression_noise(levels: np.ndarray, covers_image: bool) -> bool:
    """Return whether the black level is raised, or levels adjacent to both black and white occur.

    Neither is true of a label image. `covers_image` tells whether `levels` is the whole image.
    """
    is_level_used = cv2.calcHist([levels], [0], None, [256], [0, 256]).ravel() > 0
    min_level, max_level = np.flatnonzero(is_level_used)[[0, -1]]
    if covers_image and (
        min_level == _LIMITED_RANGE_BLACK or (0 < min_level < _MAX_NOISE_LEVEL and max_level > 255 - _MAX_NOISE_LEVEL)
    ):
        return True
    return bool(max_level > 255 - _MAX_NOISE_LEVEL and is_level_used[[1, 2, max_level - 2, max_level - 1]].all())


def _threshold_noisy_levels(levels: np.ndarray) -> np.ndarray:
    """Threshold at half the maximum level, and keep dimmer solid areas, which are other labels."""
    bright = levels > max(levels.max() // 2, _MAX_NOISE_LEVEL)
    dim = cv2.morphologyEx(
        (levels > _MAX_NOISE_LEVEL).view(np.uint8),
        cv2.MORPH_OPEN,
        _OPENING_KERNEL,
        borderType=cv2.BORDER_CONSTANT,
        borderValue=0,
    )
    return bright | dim.view(bool)
