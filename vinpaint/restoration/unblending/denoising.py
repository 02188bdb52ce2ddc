"""Remove the compression noise that inverting a blend amplifies, with a local Wiener filter on luma and chroma."""

import cv2
import numpy as np

_TO_LUMA_CHROMA = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_TO_RGB = np.linalg.inv(_TO_LUMA_CHROMA)
_WINDOW_SIDES_PX = 7, 13, 13
"""Per channel. Chroma is coded at half the resolution and more coarsely."""
_MAX_SOURCE_NOISE = 0.008
"""The largest standard deviation of the noise before inversion. Any more variance is taken to be detail."""
_FLAT_QUANTILE = 0.4
_NOISE_OVERESTIMATE = 3
"""Ringing is concentrated near edges, so its variance there is a multiple of that in flat areas."""
_EPSILON = 1e-9


def _compute_local_moments(channel: np.ndarray, weights: np.ndarray, side_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of `channel` in each square window, with float32 `weights` per pixel."""
    weighted = channel * weights
    window = side_px, side_px
    weight_sum = cv2.blur(weights, window) + _EPSILON
    mean = cv2.blur(weighted, window) / weight_sum
    return mean, cv2.blur(weighted * channel, window) / weight_sum - mean * mean


def _split_channels(image: np.ndarray) -> list[np.ndarray]:
    return list(cv2.split(cv2.transform(image, _TO_LUMA_CHROMA)))


def estimate_noise_variances(
    backgrounds: list[np.ndarray], inner_mask: np.ndarray, outer_mask: np.ndarray, opacity: float
) -> list[float]:
    """Return, per channel, how much more the flat areas of the unblended `backgrounds` vary inside than outside."""
    max_variance = (_MAX_SOURCE_NOISE * opacity / (1 - opacity)) ** 2
    variances = []
    for side_px, *channels in zip(_WINDOW_SIDES_PX, *map(_split_channels, backgrounds), strict=True):
        inner, outer = (
            np.quantile(
                [_compute_local_moments(channel, mask.astype(np.float32), side_px)[1][mask] for channel in channels],
                _FLAT_QUANTILE,
            )
            for mask in (inner_mask, outer_mask)
        )
        variances.append(float(np.clip(inner - outer, 0, max_variance)))
    return variances


def denoise_background(background: np.ndarray, hole: np.ndarray, noise_variances: list[float]) -> np.ndarray:
    """Return the unblended RGB `background` denoised, without reading the pixels of `hole`."""
    channels = _split_channels(background)
    weights = (~hole).astype(np.float32)
    for index, (side_px, noise_variance) in enumerate(zip(_WINDOW_SIDES_PX, noise_variances, strict=True)):
        mean, variance = _compute_local_moments(channels[index], weights, side_px)
        gain = np.maximum(1 - _NOISE_OVERESTIMATE * noise_variance / np.maximum(variance, _EPSILON), 0)
        channels[index] = mean + gain * (channels[index] - mean)
    return cv2.transform(cv2.merge(channels), _TO_RGB)
