"""A matte with its own opacity and color at every pixel, for an outlined or multicolored logo on a moving background.

Each pixel is regressed, over time, on an estimate of its background. The slope is its transmittance, `1 - alpha`.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vinpaint.bitmaps import close_with_disk, dilate
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.directional_fill import interpolate_directionally
from vinpaint.restoration.unblending.denoising import denoise_background, estimate_noise_variances

_MIN_SAMPLE_COUNT = 12
_MAX_STATIC_DETAIL_FRACTION = 0.75
"""The fraction of the detail around the logo that may survive averaging. Under the logo, such detail would be lost."""
_MIN_BACKGROUND_DEVIATION = 0.015
_MIN_CHANGING_FRACTION = 0.75
"""This fraction of the mask must have a background whose standard deviation over time is at least the above."""

_ITERATION_COUNT = 3
_SMOOTHING_SIGMA_PX = 1.2
_FLATNESS_SIGMA_PX = 3
_MIN_GRADIENT = 0.025
"""In the unit of `cv2.Sobel`. A sample's weight is the inverse of the background's gradient, but at most of this."""
_PRIOR_TRANSMITTANCE = 0.8
_PRIOR_VARIANCE = 1e-4
_MIN_TRANSMITTANCE = 0.3
_MAX_OPAQUE_FRACTION = 0.1
"""Of the pixels that the logo covers."""
_OPAQUE_TRANSMITTANCE = 0.15
_HOLE_MARGIN_PX = 2

_MIN_STEADY_STRENGTH = 0.7
"""A frame in which the logo has less of its usual strength is in a fade."""
_MAX_STRENGTH_DEVIATION = 0.15
_COVERED_TRANSMITTANCE = 0.8
_TYPICAL_OPACITY = 0.7
_EPSILON = 1e-6


@dataclass(frozen=True)
class PixelMatte:
    """An overlay that turns a background B into `transmittance * B + offset`. See `Matte` for `mask` and `hole`."""

    transmittance: np.ndarray
    """Float32 (H, W, 1)."""
    offset: np.ndarray
    """Float32 (H, W, 3): the premultiplied color."""
    mask: np.ndarray
    hole: np.ndarray
    noise_variances: list[float]

    def measure_strength(self, image: np.ndarray) -> float:
        """Return the amplitude of the overlay's edges in `image`, which is near 1 except in a fade."""
        background = image.copy()
        fill_with_membrane(background, self.mask)
        pattern = _compute_detail(self.offset + (self.transmittance - 1) * background)[self.mask]
        return float(np.sum(_compute_detail(image)[self.mask] * pattern) / (np.sum(pattern * pattern) + _EPSILON))

    def invert(self, image: np.ndarray, strength: float = 1) -> np.ndarray:
        """Return the background of `image`, (H, W, 3), under the overlay at `strength`."""
        return (image - strength * self.offset) / (1 + strength * (self.transmittance - 1))

    def unblend_image(self, image: np.ndarray) -> np.ndarray:
        """Return the float32 (H, W, 3) `image` without the overlay. The pixels of `hole` are undefined."""
        strength = self.measure_strength(image)
        background = self.invert(image, 1 if strength >= _MIN_STEADY_STRENGTH else max(strength, 0))
        is_covered = dilate(self.transmittance[..., 0] < _COVERED_TRANSMITTANCE)
        cv2.copyTo(cv2.medianBlur(background, 3), is_covered.view(np.uint8), background)
        return denoise_background(background, self.hole, self.noise_variances)


def _compute_detail(image: np.ndarray) -> np.ndarray:
    """Return the gray (H, W) high-pass of the RGB `image`."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return gray - cv2.GaussianBlur(gray, (0, 0), _SMOOTHING_SIGMA_PX)


def estimate_pixel_matte(images: np.ndarray, mask: np.ndarray) -> PixelMatte | None:
    """Return the matte within `mask` of the float32 (T, H, W, 3) `images`.

    Return None if the background does not change enough, or the overlay is largely opaque or not constant.
    """
    surroundings = ~dilate(mask, _HOLE_MARGIN_PX)
    if len(images) < _MIN_SAMPLE_COUNT or not surroundings.any():
        return None
    details = np.stack([_compute_detail(image)[surroundings] for image in images])
    if np.abs(details.mean(0)).mean() > _MAX_STATIC_DETAIL_FRACTION * np.abs(details).mean():
        return None
    # Luma only, as compression leaks the background's chroma into an opaque logo.
    deviation = np.std([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images], 0)
    background_deviation = deviation.copy()
    fill_with_membrane(background_deviation[..., None], mask)
    is_changing = mask & (background_deviation > _MIN_BACKGROUND_DEVIATION)
    opaque = is_changing & (deviation < _OPAQUE_TRANSMITTANCE * background_deviation)
    covered = is_changing & (deviation < _COVERED_TRANSMITTANCE * background_deviation)
    if is_changing[mask].mean() < _MIN_CHANGING_FRACTION or opaque.sum() >= _MAX_OPAQUE_FRACTION * covered.sum():
        return None

    backgrounds = images.copy()
    for background in backgrounds:
        fill_with_membrane(background, mask)
        background[:] = interpolate_directionally(background, mask)
    for _ in range(_ITERATION_COUNT):
        transmittance, offset = _regress_pixels(images, backgrounds, mask)
        unblended = (images - offset) / transmittance
        for background, image in zip(backgrounds, unblended, strict=True):
            background[mask] = cv2.GaussianBlur(cv2.medianBlur(image, 5), (0, 0), _SMOOTHING_SIGMA_PX)[mask]
    hole = close_with_disk(dilate(opaque, _HOLE_MARGIN_PX), _HOLE_MARGIN_PX)
    noise_variances = estimate_noise_variances(list(unblended[::4]), mask, surroundings, _TYPICAL_OPACITY)
    matte = PixelMatte(transmittance, offset, mask | hole, hole, noise_variances)
    errors = [abs(matte.measure_strength(image) - 1) for image in images]
    return matte if np.median(errors) < _MAX_STRENGTH_DEVIATION else None


def _regress_pixels(images: np.ndarray, backgrounds: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's transmittance and offset, from the line that best maps `backgrounds` to `images`.

    An estimate of the background is more exact where it is flat, so those samples have more weight.
    """
    weights = np.stack([_measure_flatness(background)[mask] for background in backgrounds])[..., None]
    weights /= weights.sum(0)
    observed = images[:, mask]
    estimated = backgrounds[:, mask]
    observed_mean = (weights * observed).sum(0)
    estimated_mean = (weights * estimated).sum(0)
    covariance = (weights * (observed - observed_mean) * (estimated - estimated_mean)).sum(0).mean(-1)
    variance = (weights * (estimated - estimated_mean) ** 2).sum(0).mean(-1)
    slope = np.ones(mask.shape, np.float32)
    slope[mask] = (covariance + _PRIOR_TRANSMITTANCE * _PRIOR_VARIANCE) / (variance + _PRIOR_VARIANCE)
    transmittance = slope.clip(_MIN_TRANSMITTANCE, 1)[..., None]
    offset = np.zeros_like(images[0])
    offset[mask] = observed_mean - transmittance[mask] * estimated_mean
    return transmittance, offset


def _measure_flatness(image: np.ndarray) -> np.ndarray:
    squared_gradient = (cv2.Sobel(image, -1, 1, 0) ** 2 + cv2.Sobel(image, -1, 0, 1) ** 2).mean(-1)
    return 1 / np.sqrt(cv2.GaussianBlur(squared_gradient, (0, 0), _FLATNESS_SIGMA_PX) + _MIN_GRADIENT**2)
