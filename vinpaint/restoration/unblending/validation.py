"""Tests of whether a blend explains an overlay, and searches for the pixels that it does not explain."""

from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import create_box_kernel, dilate, select_overlapping_components
from vinpaint.restoration.unblending.blend import (
    BLACK,
    DIRECTIONS,
    WHITE,
    Blend,
    EdgePairs,
    find_edge_pairs,
    find_pairs,
)

_MIN_PAIR_COUNT = 30
_MIN_PAIR_FRACTION = 0.08
"""A test concludes nothing from fewer pairs, or from a smaller fraction of the edge."""

_MAX_HALO_PX = 6
"""In multiples of the width of the edge."""
_HALO_PAIR_GAP_PX = 3
_MIN_HALO_SIDE_COUNT = 2
"""Of the four directions. One side of a panel or of a line of text can run along a line of the background."""
_MIN_HALO_STEP = 0.012
_MAX_OVERSHOOT = 0.2
"""The fraction of the step by which compression or scaling can overshoot at an edge. More is a thin outline."""
_HALO_QUANTILES = 0.3, 0.7
"""A halo must darken or lighten all pairs between these quantiles, which the texture of a background does not."""

_MIN_MOTION = 0.03
"""The temporal standard deviation next to an overlay above which the background is taken to move."""
_MIN_TRANSMITTED_MOTION = 0.4

_MISMATCH_SIGMA_PX = 4
_MAX_RELATIVE_STEP_ERROR = 0.5
_MAX_INVISIBLE_STEP_ERROR = 0.025
_MIN_STEP = 0.004

_GAMUT_TOLERANCE = 0.06

_TEXTURE_SIGMA_PX = 3
_TEXTURE_QUANTILE = 0.9
_STRUCTURE_CONTRAST_PER_TEXTURE = 4
_STRUCTURE_CONTRAST_LIMITS = 0.04, 0.2
_MAX_CHANCE_PAIR_COUNT = 4
_STRUCTURE_GROWTH_FRACTION = 0.5
"""A structure extends over the connected pixels that have this fraction of the contrast that detects it."""


class Halo(NamedTuple):
    """The pixels around a support that the overlay changes too."""

    width_px: int
    is_shadow: bool
    """Whether it is an outline or a shadow, whose step has the opposite sign. If not, it is a blurred edge."""


def measure_halo(
    mean_image: np.ndarray, support: np.ndarray, excluded: np.ndarray, edge_px: int, *, is_panel: bool
) -> Halo:
    """Return the halo around `support`, whose width is 0 if there is none.

    Each ring around `support` is compared with the pixels just outside it, per direction, as a shadow is one-sided.
    """
    inner, outer = find_edge_pairs(support, excluded, edge_px).sample_colors(mean_image)
    step = float((inner - outer).sum()) / max(inner.size, 1)
    step_sign = 1 if step > 0 else -1
    gap_px = _HALO_PAIR_GAP_PX * edge_px
    gray = mean_image.mean(-1).ravel()
    halo = Halo(0, is_shadow=False)
    for radius_px in range(edge_px, _MAX_HALO_PX * edge_px + 1):
        ring = dilate(support, radius_px) & ~dilate(support, radius_px - 1) & ~excluded
        outside = ~dilate(support, radius_px + gap_px - 1) & ~excluded
        is_on_edge = radius_px == edge_px
        min_step = max(_MIN_HALO_STEP, is_on_edge * _MAX_OVERSHOOT * abs(step))
        signs = [_measure_ring_sign(gray, ring, outside, (gap_px * y, gap_px * x), min_step) for y, x in DIRECTIONS]
        # Thin glyphs leave few pairs, so their outline may show on one side only.
        is_shadow = signs.count(-step_sign) >= (1 if is_on_edge and not is_panel else _MIN_HALO_SIDE_COUNT)
        is_blurred = signs.count(step_sign) >= _MIN_HALO_SIDE_COUNT
        if is_shadow or (is_blurred and not is_on_edge):
            halo = Halo(radius_px, halo.is_shadow or is_shadow)
        elif not is_on_edge:
            break
    return halo


def _measure_ring_sign(
    gray: np.ndarray, ring: np.ndarray, outside: np.ndarray, offset: tuple[int, int], min_step: float
) -> int:
    """Return 1 or -1 if `ring` is lighter or darker in the flat `gray` than `outside` is at the offset, or else 0."""
    offset_y, offset_x = offset
    far_pairs = find_pairs(ring, outside, 2 * offset_y, 2 * offset_x)
    pairs = find_pairs(ring, outside, offset_y, offset_x)
    inner, outer = np.compress(np.isin(pairs.inner, far_pairs.inner), pairs, 1)
    if len(inner) < max(_MIN_PAIR_COUNT, _MIN_PAIR_FRACTION * np.count_nonzero(ring)):
        return 0
    # The second difference cancels a ramp in the background.
    low, high = np.quantile(gray[inner] - 2 * gray[outer] + gray[2 * outer - inner], _HALO_QUANTILES)
    return int(low > min_step) - int(high < -min_step)


def transmits_motion(images: np.ndarray, pairs: EdgePairs, blend: Blend) -> bool:
    """Return whether the changes over time next to the overlay also show through it, as far as there are any."""
    inner, outer = (colors.std(0).mean(-1) for colors in pairs.sample_colors(images))
    inner /= 1 - blend.opacity
    is_moving = np.maximum(inner, outer) > _MIN_MOTION
    if np.count_nonzero(is_moving) < max(_MIN_PAIR_COUNT, _MIN_PAIR_FRACTION * len(inner)):
        return True
    return bool(inner[is_moving].sum() > _MIN_TRANSMITTED_MOTION * outer[is_moving].sum())


def find_mismatched_pairs(mean_image: np.ndarray, pairs: EdgePairs, blend: Blend) -> np.ndarray:
    """Return, for each of `pairs`, whether the mean step around it visibly differs from the step of `blend`."""
    inner, outer = pairs.sample_colors(mean_image)
    expected = blend.composite(outer)
    sums = np.zeros((mean_image.size // 3, 7), np.float32)
    sums[pairs.inner] = np.column_stack([inner - expected, expected - outer, np.ones(len(inner))])
    blurred = cv2.GaussianBlur(sums.reshape(*mean_image.shape[:2], -1), (0, 0), _MISMATCH_SIGMA_PX)
    local_sums = blurred.reshape(sums.shape)[pairs.inner]
    errors, steps = np.abs(local_sums[:, :6] / local_sums[:, 6:]).reshape(-1, 2, 3).mean(-1).T
    return errors > np.maximum(_MAX_RELATIVE_STEP_ERROR * steps, _MAX_INVISIBLE_STEP_ERROR)


def count_explained_pairs(mean_image: np.ndarray, pairs: EdgePairs, blend: Blend) -> float:
    """Return the sum over `pairs` of a score from 1, for the step of `blend`, to -1, for an error twice as large."""
    errors, steps = _measure_step_errors(mean_image, pairs, blend)
    return float(np.maximum(1 - errors / (steps + _MIN_STEP), -1).sum())


def _measure_step_errors(mean_image: np.ndarray, pairs: EdgePairs, blend: Blend) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `pairs`, how far its step is from the step of `blend`, and the size of the latter."""
    inner, outer = pairs.sample_colors(mean_image)
    expected = blend.composite(outer)
    return np.abs(inner - expected).mean(-1), np.abs(expected - outer).mean(-1)


def find_out_of_gamut(images: np.ndarray, blend: Blend) -> np.ndarray:
    """Return the pixels that are, in any of `images`, too bright or too dark to be a background under `blend`."""
    low = blend.composite(BLACK).mean() - _GAMUT_TOLERANCE
    high = blend.composite(WHITE).mean() + _GAMUT_TOLERANCE
    brightness = images @ (WHITE / 3)
    return (brightness.min(0) < low) | (brightness.max(0) > high)


def find_enclosed_structures(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the bright and dark structures of `image` that lie wholly inside `mask` and exceed the texture around it.

    A structure of the background usually continues outside `mask`, whereas a remnant of the overlay cannot.
    """
    if mask.all():
        return mask
    detail = np.abs(image - cv2.GaussianBlur(image, (0, 0), _TEXTURE_SIGMA_PX)).max(-1)
    texture = np.quantile(detail[~mask], _TEXTURE_QUANTILE)
    threshold = np.clip(_STRUCTURE_CONTRAST_PER_TEXTURE * texture, *_STRUCTURE_CONTRAST_LIMITS)
    levels = cv2.convertScaleAbs(image.clip(0, 1), alpha=255)
    contrast = (
        np.maximum(*(_compute_peak_heights(signed, mask).max(-1) for signed in (levels, cv2.bitwise_not(levels)))) / 255
    )
    return select_overlapping_components(contrast > _STRUCTURE_GROWTH_FRACTION * threshold, contrast > threshold)


def _compute_peak_heights(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the uint8 (H, W, 3) `levels` minus their morphological reconstruction from the pixels outside `mask`."""
    kernel = create_box_kernel(3, 3)
    reconstruction = levels * ~mask[..., None]
    while not np.array_equal(grown := np.minimum(cv2.dilate(reconstruction, kernel), levels), reconstruction):
        reconstruction = grown
    return levels - reconstruction


def select_blended_structures(
    structures: np.ndarray, mean_image: np.ndarray, pairs: EdgePairs, blend: Blend
) -> np.ndarray:
    """Return the components of `structures` across which the overlay's edge has its step, so that they lie under it."""
    label_count, labels = cv2.connectedComponents(structures.view(np.uint8))
    errors, steps = _measure_step_errors(mean_image, pairs, blend)
    pair_labels = labels.take(pairs.inner)
    is_inside = (pair_labels == labels.take(pairs.outer)) & (steps > _MAX_INVISIBLE_STEP_ERROR)
    is_explained = is_inside & (errors < _MAX_RELATIVE_STEP_ERROR * steps)
    inside_counts = np.bincount(pair_labels[is_inside], minlength=label_count)
    explained_counts = np.bincount(pair_labels[is_explained], minlength=label_count)
    is_blended = explained_counts > np.maximum(inside_counts / 2, _MAX_CHANCE_PAIR_COUNT)
    return structures & is_blended.take(np.asarray(labels))
