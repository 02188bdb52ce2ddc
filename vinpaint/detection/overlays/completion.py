"""Correct the segmenter's mask from the mean and the variance of a track's frames.

All arrays cover the track's band. Luma is from 0 to 255, and RGB from 0 to 1.
"""

from itertools import chain

import cv2
import numpy as np

from vinpaint.bitmaps import (
    bounds,
    compute_inner_distance,
    create_box_kernel,
    dilate,
    find_components,
    select_overlapping_components,
)
from vinpaint.detection.overlays.tracks import Track
from vinpaint.masks.morphology import grow_mask

_SEARCH_RADIUS_PX = 40
_MAX_GAP_PX = 5
_MIN_PART_AREA_PX = 10

_BOUNDARY_QUANTILE = 0.1
_MIN_SCENE_DEVIATION = 9
"""In a calmer scene, a constant pixel can be background."""
_MAX_DEVIATION_RATIO = 0.5
"""The temporal deviation of an opaque pixel, relative to that of the scene around it."""
_MAX_BOUNDARY_RATIO = 0.75
"""The same, relative to the calmest part of the scene at `_SEARCH_RADIUS_PX` from the logo."""
_MAX_STROKE_WIDTH_PX = 31
_UNCLIPPED_LUMA_LIMITS = 12, 245

_MAX_CONSTANT_DEVIATION = 5
_INTERIOR_DEPTH_PX = 3
_COLOR_LEVELS = 12
_MIN_COLOR_FRACTION = 0.03
_MIN_COLOR_RATIO = 10
"""How much more frequent a logo's color is in its interior than in the scene."""

_MAX_FLAT_STEPS = 0.045, 0.025
"""The first tolerates compression noise, and the second separates a badge from a background of a similar color."""
_MAX_MARKED_FRACTION = 0.95
"""A flat area that the segmenter has marked entirely may be a glyph, whose convex hull is not part of the logo."""
_MAX_BADGE_DEVIATION = 3
"""Over time, in luma levels. A moving texture is flat in the temporal mean too."""
_MIN_BADGE_AREA_PX = 100
_MIN_ENCLOSED_FRACTION = 0.25
_BADGE_EDGE_PX = 3

_MIN_SOLID_RADIUS_PX = 28
_SOLID_MARGIN_PER_RADIUS = 0.15
_MAX_SOLID_MARGIN_PX = 9

HALO_RADIUS_PX = 4
_HALO_WINDOW = 15, 15
_MIN_HALO_CONTRAST = 0.025
_HALO_CONTRAST_PER_TEXTURE = 3
_MIN_STROKE_EXCESS = 2.5
_MIN_KNOWN_FRACTION = 0.15

_STROKE_WINDOW = 31, 31
_TEXT_LUMA_QUANTILE = 0.9
_MAX_TEXT_LUMA_DIFFERENCE = 14
_MAX_SCENE_FRACTION = 0.03
"""Of the surroundings, which may have the luma of the text."""


def find_missing_parts(track: Track, mask: np.ndarray, *, is_opaque: bool) -> np.ndarray:
    """Return the opaque parts of the logo at `mask` that lie next to it. The scene must have changed."""
    nearby_mask = dilate(mask, _SEARCH_RADIUS_PX)
    boundary_mask = dilate(nearby_mask) & ~nearby_mask
    if not boundary_mask.any():
        return boundary_mask
    deviation = track.compute_luma_deviation()
    constant_mask = _find_constant_pixels(deviation, track.mean_luma, boundary_mask)
    if is_opaque:
        is_steady = deviation < _MAX_CONSTANT_DEVIATION
        interior_mask = is_steady & ~dilate(~mask, _INTERIOR_DEPTH_PX)
        constant_mask |= is_steady & _find_logo_colors(track.compute_mean_color(), interior_mask, boundary_mask)
    parts_mask = np.zeros_like(mask)
    for rect, part in find_components(constant_mask & ~mask, _MIN_PART_AREA_PX):
        # A streak along the camera's motion continues beyond the logo.
        parts_mask[rect.slices] |= part & nearby_mask[rect.slices][part].all()
    return dilate(parts_mask & select_overlapping_components(dilate(parts_mask | mask, _MAX_GAP_PX), mask))


def _find_constant_pixels(deviation: np.ndarray, mean_luma: np.ndarray, boundary_mask: np.ndarray) -> np.ndarray:
    """Return the strokes and small shapes whose luma stays while the whole scene around them varies."""
    boundary_deviation = np.quantile(deviation[boundary_mask], _BOUNDARY_QUANTILE)
    if boundary_deviation < _MIN_SCENE_DEVIATION:
        return np.zeros_like(boundary_mask)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_MAX_STROKE_WIDTH_PX,) * 2)
    local_deviation = cv2.morphologyEx(cv2.medianBlur(deviation, 3), cv2.MORPH_CLOSE, kernel)
    max_deviation = np.minimum(_MAX_DEVIATION_RATIO * local_deviation, _MAX_BOUNDARY_RATIO * boundary_deviation)
    min_luma, max_luma = _UNCLIPPED_LUMA_LIMITS
    return (deviation < max_deviation) & (mean_luma > min_luma) & (mean_luma < max_luma)


def _find_logo_colors(rgb: np.ndarray, interior_mask: np.ndarray, boundary_mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `rgb` whose color is frequent in `interior_mask` and rare in `boundary_mask`."""
    shape = (_COLOR_LEVELS,) * 3
    bins = np.ravel_multi_index(tuple(cv2.split((rgb * _COLOR_LEVELS).astype(np.uint8))), shape, mode="clip")

    def compute_frequencies(mask: np.ndarray) -> np.ndarray:
        """Return the fraction of `mask` in each bin and its neighbors."""
        counts = np.pad(np.bincount(bins[mask], minlength=_COLOR_LEVELS**3).reshape(shape), 1)
        sums = np.lib.stride_tricks.sliding_window_view(counts, (3, 3, 3)).sum((3, 4, 5))
        return sums.ravel() / max(int(mask.sum()), 1)

    min_frequencies = np.maximum(_MIN_COLOR_RATIO * compute_frequencies(boundary_mask), _MIN_COLOR_FRACTION)
    return (compute_frequencies(interior_mask) > min_frequencies)[bins]


def find_badges(track: Track, mask: np.ndarray) -> np.ndarray:
    """Return the small areas of one color that enclose a part of `mask`, like the disc behind a monogram."""
    window = bounds(mask).expand(_SEARCH_RADIUS_PX + 1).intersection(track.band.to_relative(track.band)).slices
    steps = cv2.morphologyEx(track.compute_mean_color()[window], cv2.MORPH_GRADIENT, create_box_kernel(3, 3))
    inner_mask = dilate(mask, _SEARCH_RADIUS_PX)[window]
    inner_mask[[0, -1]] = False
    inner_mask[:, [0, -1]] = False
    badges_mask = np.zeros_like(mask)
    deviation = track.compute_luma_deviation()[window]
    flat_masks = (steps.max(2) < max_step for max_step in _MAX_FLAT_STEPS)
    for rect, part in chain.from_iterable(find_components(flat_mask, _MIN_BADGE_AREA_PX) for flat_mask in flat_masks):
        is_constant = np.median(deviation[rect.slices][part]) < _MAX_BADGE_DEVIATION
        is_incomplete = mask[window][rect.slices][part].mean() < _MAX_MARKED_FRACTION
        if is_constant and is_incomplete and inner_mask[rect.slices][part].all():
            hull = cv2.convexHull(cv2.findNonZero(part.astype(np.uint8)))
            hull_mask = cv2.fillConvexPoly(np.zeros(part.shape, np.uint8), hull, (1,)) > 0
            if mask[window][rect.slices][hull_mask].mean() > _MIN_ENCLOSED_FRACTION:
                badges_mask[window][rect.slices] |= hull_mask
    return dilate(badges_mask, _BADGE_EDGE_PX)


def find_solid_margin(mask: np.ndarray) -> np.ndarray:
    """Return the thick parts of `mask` with a margin. Their chroma bleeds, and would tint all of a large fill."""
    depths_px = compute_inner_distance(mask)
    margin_px = min(round(_SOLID_MARGIN_PER_RADIUS * float(depths_px.max())), _MAX_SOLID_MARGIN_PX)
    return dilate(mask & dilate(depths_px > _MIN_SOLID_RADIUS_PX, _MIN_SOLID_RADIUS_PX), margin_px)


def find_missing_strokes(track: Track, text_mask: np.ndarray) -> np.ndarray:
    """Return the pixels next to `text_mask` that are as bright as its glyphs, where the scene around them is not."""
    luma = track.mean_luma
    is_bright = luma > np.quantile(luma[text_mask], _TEXT_LUMA_QUANTILE) - _MAX_TEXT_LUMA_DIFFERENCE
    nearby_mask = dilate(text_mask, HALO_RADIUS_PX)
    bright_fraction, scene_fraction = (
        cv2.blur((each & ~nearby_mask).astype(np.float32), _STROKE_WINDOW) for each in (is_bright, True)
    )
    return is_bright & nearby_mask & (bright_fraction <= _MAX_SCENE_FRACTION * scene_fraction)


def find_halo(track: Track, mask: np.ndarray) -> np.ndarray:
    """Return the pixels next to `mask` that stand out from a smooth background: a shadow, ringing or bleeding chroma.

    On a textured background they cannot be told from it, and hardly show.
    """
    halo_mask = np.zeros_like(mask)
    frame_rect = track.band.to_relative(track.band)
    window = bounds(mask).expand(HALO_RADIUS_PX + max(_HALO_WINDOW)).intersection(frame_rect).slices
    rgb = track.compute_mean_color()[window]
    nearby_mask = grow_mask(mask[window], HALO_RADIUS_PX)
    weights = cv2.merge([(~nearby_mask).astype(np.float32)] * 3)
    known_fraction = cv2.blur(weights, _HALO_WINDOW)
    mean, mean_square = (
        cv2.blur(weights * rgb**power, _HALO_WINDOW) / np.maximum(known_fraction, _MIN_KNOWN_FRACTION)
        for power in (1, 2)
    )
    texture = np.sqrt((mean_square - mean * mean).max(2).clip(0))
    excess = np.abs(rgb - mean).max(2) / np.maximum(_HALO_CONTRAST_PER_TEXTURE * texture, _MIN_HALO_CONTRAST)
    stands_out = (excess > 1) & nearby_mask & (known_fraction[..., 0] >= _MIN_KNOWN_FRACTION)
    extended_mask = select_overlapping_components(stands_out | mask[window], mask[window])
    # The mask's margin restores the outermost pixel, but not the tip of a thin stroke.
    halo_mask[window] = (~dilate(~extended_mask) | (extended_mask & (excess > _MIN_STROKE_EXCESS))) & ~mask[window]
    return halo_mask
