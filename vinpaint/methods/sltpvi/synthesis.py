"""Synthesis in one image, a plate or a key frame: patches, which the image inpainter corrects in narrow holes."""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, compute_inner_distance, create_box_kernel
from vinpaint.imaging.blending import WEIGHT_EPSILON
from vinpaint.imaging.synthesis import Synthesis, synthesize_texture
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.nn.image_inference import predict_correction
from vinpaint.utils.geometry import Rect

_MAX_NETWORK_PIXELS = 80_000
# All lengths are at the network's resolution.
_FULL_CORRECTION_RADIUS_PX = 16
_MAX_RADIUS_PX = 22
"""The correction fades out as the hole's local radius rises to this. The network would leave a wider hole hazy."""
_FADE_WINDOW_PX = 15
_FULL_SEAM_RATING = 0.7
"""The correction also fades out below this rating, as patches continue a repeating pattern better."""
_MIN_WEIGHT = 0.05
_CONTEXT_PX = 32
_MIN_DEEP_RADIUS_PX = 3
_MIN_DEEP_AREA_PX = 50
_MIN_DEEP_FRACTION = 0.04
"""The network runs only if the pixels deeper than `_MIN_DEEP_RADIUS_PX` have that area and this part of its input."""

_CORRECTION_SIGMA_PX = 4
_TEXTURE_SIGMA_PX = 4
_TEXTURE_ENERGY_SIGMA_PX = 2
_TEXTURE_RADIUS_PX = 25
_MIN_TEXTURE_ENERGY = 4e-5
"""This fades out a correction of about one 8-bit level, which would only mark a plain surface."""
_HALF_WEIGHT_ENERGY_RATIO = 0.45
"""A correction with this fraction of the texture's energy is halved."""


def synthesize_hole(
    aligned: AlignedWindow, image: np.ndarray, hole: np.ndarray, rng: np.random.Generator, excluded: np.ndarray
) -> np.ndarray:
    """Return a copy of the full-resolution `image` with new pixels in `hole`, as `synthesize_texture` does."""
    synthesis = synthesize_texture(image, hole, rng, excluded)
    if aligned.stages.image_prior:
        aligned.window.tick()
        correct_narrow_holes(synthesis, hole, hole | excluded, aligned.scale)
    return synthesis.image


def correct_narrow_holes(synthesis: Synthesis, hole: np.ndarray, unknown: np.ndarray, max_scale: int) -> None:
    """Correct the synthesized RGB in `hole`, in place. `unknown` contains `hole`, and its width is what counts.

    The network sees the image up to `max_scale` times smaller, as far as the hole's radius or area requires.
    """
    image, interpolation, seams = synthesis
    depths = compute_inner_distance(unknown)
    radius_px = depths[hole].max(initial=0)
    required_scale = max(radius_px / _FULL_CORRECTION_RADIUS_PX, np.sqrt(bounds(hole).area / _MAX_NETWORK_PIXELS), 1)
    scale = min(int(np.ceil(required_scale)), max_scale)
    depths = depths[::scale, ::scale] / scale
    radii = cv2.dilate(np.minimum(depths, _MAX_RADIUS_PX), create_box_kernel(*[2 * _MAX_RADIUS_PX + 1] * 2))
    weights = np.interp(radii, (_FULL_CORRECTION_RADIUS_PX, _MAX_RADIUS_PX), (1, 0)).astype(np.float32)
    weights = np.minimum(weights, cv2.blur(weights, (_FADE_WINDOW_PX,) * 2))
    weights *= np.minimum(seams[::scale, ::scale] / _FULL_SEAM_RATING, 1)
    is_narrow = (weights > _MIN_WEIGHT) & hole[::scale, ::scale]
    rect = bounds(is_narrow).expand(_CONTEXT_PX).intersection(Rect(0, 0, *depths.shape[::-1]))
    deep_area_px = np.count_nonzero(is_narrow & (depths > _MIN_DEEP_RADIUS_PX))
    if deep_area_px < max(_MIN_DEEP_AREA_PX, _MIN_DEEP_FRACTION * rect.area):
        return
    slices = rect.scale(scale).slices
    synthesized = image[slices][..., :3].copy()
    crop_unknown = np.ascontiguousarray(unknown[slices])
    correction = predict_correction(synthesized, interpolation[slices], crop_unknown, scale)

    height, width = crop_unknown.shape
    weights = cv2.resize(weights[rect.slices], None, fx=scale, fy=scale)
    weights = weights[:height, :width] * hole[slices] * _rate_correction(synthesized, correction, crop_unknown, scale)
    corrected = synthesized + correction * weights[..., None]
    # Beside a highlight in linear light, the correction could overshoot to below black.
    image[slices][..., :3] = corrected.clip(synthesized.min(), synthesized.max())


def _rate_correction(synthesized: np.ndarray, correction: np.ndarray, hole: np.ndarray, scale: int) -> np.ndarray:
    """Return weights (h, w): near 0 where `correction` is weaker than the texture, which it would only distort."""

    def blur_image(image: np.ndarray, sigma_px: float) -> np.ndarray:
        return cv2.GaussianBlur(image, (0, 0), sigma_px * scale)

    energy = blur_image(np.square(correction).mean(-1), _CORRECTION_SIGMA_PX)
    energy /= blur_image(hole.astype(np.float32), _CORRECTION_SIGMA_PX) + WEIGHT_EPSILON
    texture = synthesized - blur_image(synthesized, _TEXTURE_SIGMA_PX)
    local_energy = blur_image(np.square(texture).mean(-1), _TEXTURE_ENERGY_SIGMA_PX) + _MIN_TEXTURE_ENERGY
    # Unlike the arithmetic mean, the geometric mean ignores a few strong edges.
    window = (2 * _TEXTURE_RADIUS_PX * scale + 1,) * 2
    texture_energy = np.exp(cv2.blur(np.log(local_energy), window))
    return 1 - 1 / (1 + np.square(energy / (_HALF_WEIGHT_ENERGY_RATIO * texture_energy)))
