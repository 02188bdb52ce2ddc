"""The blend of a translucent overlay, and its estimation from the step across the overlay's edge.

An overlay turns a background color B into `(1 - opacity) * B + opacity * color`. Two pixels on either side of its edge
have nearly the same background, so they are one noisy sample of that function, even if the camera is still.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import dilate

WHITE = np.ones(3, np.float32)
BLACK = np.zeros(3, np.float32)
DIRECTIONS = (0, 1), (0, -1), (1, 0), (-1, 0)
"""Unit steps as (row, column)."""
MIN_OPACITY = 0.05
"""A fainter overlay cannot be told from the background."""

_MAX_FIT_SAMPLES = 3000
_TRANSMITTANCES = np.geomspace(0.02, 0.97, 48, dtype=np.float32)
"""The values of `1 - opacity` that are tried for an overlay of any color."""
_MAX_COLORED_COST_RATIO = 0.85
"""A color other than black and white must reduce the cost to this fraction, as a flat background fits any color."""
_MIN_SQUARED_DISTANCE = 1e-4
_MAX_OPACITY = 0.98
_MAX_BIAS = 0.008


class Blend(NamedTuple):
    """An opacity in [0, 1) and a float32 RGB color."""

    opacity: float
    color: np.ndarray

    def composite(self, background: np.ndarray) -> np.ndarray:
        """Return the RGB `background`, of shape (..., 3), under the overlay."""
        return background + np.float32(self.opacity) * (self.color - background)

    def invert(self, pixels: np.ndarray, coverage: np.ndarray | float = 1) -> np.ndarray:
        """Return the background of `pixels`, (..., 3), where the overlay's alpha is `opacity * coverage`."""
        alpha = np.asarray(self.opacity * coverage, np.float32)[..., None]
        return pixels + alpha / (1 - alpha) * (pixels - self.color)


class EdgePairs(NamedTuple):
    """Flat pixel indices: `inner[i]` is under the overlay, and `outer[i]` is next to it, across the edge."""

    inner: np.ndarray
    outer: np.ndarray

    def sample_colors(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the inner and the outer colors of `images`, (..., H, W, 3), each as (..., pair count, 3)."""
        pixels = images.reshape(*images.shape[:-3], -1, 3)
        return pixels.take(self.inner, -2), pixels.take(self.outer, -2)


def erode(mask: np.ndarray, radius_px: int) -> np.ndarray:
    """Return `mask` eroded by a square. The border of the array does not erode it."""
    return ~dilate(~mask, radius_px)


def find_pairs(inner_mask: np.ndarray, outer_mask: np.ndarray, offset_y: int, offset_x: int) -> EdgePairs:
    """Return the pixels of `inner_mask` that have a pixel of `outer_mask` at the given offset."""
    height, width = inner_mask.shape
    rows = np.s_[max(-offset_y, 0) : max(height - max(offset_y, 0), 0)]
    columns = np.s_[max(-offset_x, 0) : max(width - max(offset_x, 0), 0)]
    is_paired = np.zeros_like(inner_mask)
    is_paired[rows, columns] = (inner_mask & np.roll(outer_mask, (-offset_y, -offset_x), (0, 1)))[rows, columns]
    inner = np.flatnonzero(is_paired)
    return EdgePairs(inner, inner + offset_y * width + offset_x)


def find_edge_pairs(support: np.ndarray, excluded: np.ndarray, margin_px: int) -> EdgePairs:
    """Return pairs across the edge of `support` that are outside `excluded` and over `margin_px` from that edge."""
    inner_mask = erode(support, margin_px) & ~excluded
    outer_mask = ~dilate(support, margin_px) & ~excluded
    gap_px = 2 * margin_px + 2
    pairs = [find_pairs(inner_mask, outer_mask, gap_px * step_y, gap_px * step_x) for step_y, step_x in DIRECTIONS]
    return EdgePairs(*map(np.concatenate, zip(*pairs, strict=True)))


def compute_opacity_quantiles(
    inner: np.ndarray, outer: np.ndarray, color: np.ndarray, quantiles: Sequence[float]
) -> list[float]:
    """Return `quantiles` of the opacities at which `color` turns each of `outer` into `inner`, both (N, 3).

    A pair is weighted by its distance from `color`, as an overlay leaves a background of its own color unchanged.
    """
    direction = color - outer
    squared_distances = np.vecdot(direction, direction) + _MIN_SQUARED_DISTANCE
    opacities = np.vecdot(inner - outer, direction) / squared_distances
    values = np.quantile(opacities, quantiles, weights=np.sqrt(squared_distances), method="inverted_cdf")
    return values.clip(0, _MAX_OPACITY).tolist()


def fit_blend(inner: np.ndarray, outer: np.ndarray) -> Blend:
    """Return the blend that best turns the colors `outer` into `inner`, both (..., 3). It prefers black and white."""
    sample_count = inner.size // 3
    indices = np.linspace(0, sample_count - 1, min(sample_count, _MAX_FIT_SAMPLES)).astype(int)
    inner = inner.reshape(-1, 3)[indices]
    outer = outer.reshape(-1, 3)[indices]

    def compute_cost(blend: Blend) -> float:
        # The divisor makes the cost symmetric in `inner` and `outer`. Texture would otherwise inflate the opacity.
        return float(np.abs(inner - blend.composite(outer)).mean() / np.sqrt(1 - blend.opacity))

    def fit_color(transmittance: float) -> Blend:
        color = np.median(inner - transmittance * outer, 0) / (1 - transmittance)
        return Blend(1 - transmittance, color.clip(0, 1))

    def fit_opacity(color: np.ndarray) -> Blend:
        return Blend(compute_opacity_quantiles(inner, outer, color, [0.5])[0], color)

    blend = min(map(fit_opacity, (WHITE, BLACK)), key=compute_cost)
    colored = min(map(fit_color, _TRANSMITTANCES.tolist()), key=compute_cost)
    if compute_cost(colored) < _MAX_COLORED_COST_RATIO * compute_cost(blend):
        blend = fit_opacity(colored.color)
    # Rounding and color conversion leave a bias of a level or two, which would show on a flat background.
    bias = np.median(inner - blend.composite(outer), 0).clip(-_MAX_BIAS, _MAX_BIAS)
    return blend._replace(color=blend.color + bias / max(blend.opacity, MIN_OPACITY))
