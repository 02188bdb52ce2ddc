"""The matte of a translucent overlay, and its removal from one frame."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.restoration.unblending.blend import Blend, EdgePairs, compute_opacity_quantiles
from vinpaint.restoration.unblending.denoising import denoise_background

MAX_OPACITY = 0.8
"""Inversion amplifies compression noise by 1 / (1 - opacity), so a more opaque overlay is filled."""

_FADE_QUANTILES = 0.3, 0.5, 0.7
"""A frame is in a fade only if the matte's opacity is outside the outer two quantiles of the frame's edge pairs."""
_MIN_FADE_FRACTION = 0.06
"""A smaller relative change of the opacity is taken to be noise, which would flicker if it were followed."""
_MIN_FADE_STEP = 0.006
"""So is a smaller change of the step across the edge, which rounding to 8 bits can cause."""
_RINGING_RADIUS_PX = 3
_DENOISE_DIAMETER_PX = 5
_DENOISE_SIGMA_PX = 1.2


@dataclass(frozen=True)
class Matte:
    """A translucent overlay. Its arrays have the shape (H, W) of the crop from which it was estimated."""

    blend: Blend
    coverage: np.ndarray
    """Float32 in [0, 1]. A pixel's alpha is its coverage times the opacity of `blend`."""
    mask: np.ndarray
    """Bool: all pixels of the overlay, with a margin."""
    hole: np.ndarray
    """Bool: the part of `mask` that inversion does not recover, and that must be filled."""
    edge: np.ndarray
    """Bool: the pixels on either side of the overlay's outline."""
    ringing_amplitude: float
    """The compression noise near `edge` and `hole`, after inversion."""
    noise_variances: list[float]
    """The excess noise of luma and chroma under the overlay, after inversion."""
    edge_pairs: EdgePairs

    @cached_property
    def _gain(self) -> np.ndarray:
        return self._compute_gain(self.blend.opacity)

    @cached_property
    def _ringing_mask(self) -> np.ndarray:
        return dilate(self.edge | self.hole, _RINGING_RADIUS_PX)

    @cached_property
    def _noise_mask(self) -> np.ndarray:
        return dilate(self.coverage > 0, _RINGING_RADIUS_PX)

    def _compute_gain(self, opacity: float) -> np.ndarray:
        alpha = np.float32(opacity) * self.coverage
        return cv2.merge([alpha / (1 - alpha)] * 3)

    def measure_opacity(self, image: np.ndarray) -> float:
        """Return the opacity in `image`, (H, W, 3), which differs from that of `blend` only in a fade."""
        inner, outer = self.edge_pairs.sample_colors(image)
        low, median, high = compute_opacity_quantiles(inner, outer, self.blend.color, _FADE_QUANTILES)
        opacity = self.blend.opacity
        contrast = float(np.abs(self.blend.color - outer).mean())
        is_faint = abs(median - opacity) * contrast < _MIN_FADE_STEP
        is_steady = is_faint or low <= opacity <= high or abs(median - opacity) < _MIN_FADE_FRACTION * opacity
        return opacity if is_steady else min(median, MAX_OPACITY)

    def unblend_image(self, image: np.ndarray) -> np.ndarray:
        """Return the float32 (H, W, 3) `image` without the overlay. The pixels of `hole` are undefined."""
        opacity = self.measure_opacity(image)
        gain = self._gain if opacity == self.blend.opacity else self._compute_gain(opacity)
        background = image + gain * (image - np.tile(self.blend.color, (image.shape[1], 1)))
        # Compression moves the edge by a fraction of a pixel from frame to frame, which leaves a thin line.
        cv2.copyTo(cv2.medianBlur(background, 3), self.edge.view(np.uint8), background)
        denoised = cv2.bilateralFilter(background, _DENOISE_DIAMETER_PX, self.ringing_amplitude, _DENOISE_SIGMA_PX)
        cv2.copyTo(denoised, self._ringing_mask.view(np.uint8), background)
        denoised = denoise_background(background, self.hole, self.noise_variances)
        cv2.copyTo(denoised, self._noise_mask.view(np.uint8), background)
        return background
