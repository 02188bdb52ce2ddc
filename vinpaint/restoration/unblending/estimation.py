"""Estimate the matte of an overlay from a few frames, and reject it unless it explains the overlay."""

from itertools import count

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, close_with_disk, dilate, rasterize_rect, select_overlapping_components
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.nn.overlay_inference import list_watermark_scales, run_overlay_segmenter, run_watermark_segmenter
from vinpaint.nn.overlay_layout import OVERLAY_CHANNEL
from vinpaint.restoration.unblending import validation
from vinpaint.restoration.unblending.blend import (
    BLACK,
    MIN_OPACITY,
    WHITE,
    Blend,
    EdgePairs,
    erode,
    find_edge_pairs,
    fit_blend,
)
from vinpaint.restoration.unblending.denoising import estimate_noise_variances
from vinpaint.restoration.unblending.matte import MAX_OPACITY, Matte
from vinpaint.restoration.unblending.pixel_matte import PixelMatte, estimate_pixel_matte
from vinpaint.restoration.unblending.support import find_panel, guess_support, solve_coverage

_MAX_UNIFORM_SAMPLE_COUNT = 12
_MIN_PANEL_FILL_FRACTION = 0.8
"""The fraction of its bounding rectangle that the mask of a logo's panel covers."""
_MAX_SOLVER_PIXELS = 50_000
"""A larger crop is downscaled for `solve_coverage`, which bounds its time."""
_SOLVE_COUNT = 2
"""The first solution uses a blend that was fitted to a rough support."""
_TYPICAL_OPACITY = 0.4
_MIN_SUPPORT_PRIOR = 0.35
_MIN_MEAN_PRIOR = 0.4
_DOMAIN_MARGIN_PX = 2
_MIN_PAIR_COUNT = 60
_MAX_STORED_PAIR_COUNT = 2000
_MAX_SHAPE_OPACITY = 0.68
"""Above this, a free choice of shape and color can also fit a part of an opaque logo."""
_MAX_SIDE_MISMATCH = 0.6
_MAX_PANEL_MISMATCH = 0.15
_MAX_SHAPE_MISMATCH = 0.3
"""The fraction of the edge on which the step may differ from the blend's. A rectangle is held to a tighter limit."""
_MIN_RECOVERED_FRACTION = 0.25
"""The fraction of the support that must be neither a hole nor an edge. Thinner strokes are filled as well."""
_MAX_REMAINING_PROBABILITY = 0.12
_MIN_GLYPH_OVERLAP = 0.15
_HOLE_MARGIN_PX = 2
_RINGING_PER_STEP = 0.15
_MIN_RINGING_STEP = 0.01
_NOISE_SAMPLE_STRIDE = 4
_MIN_SQUARED_CONTRAST = 1e-4


def estimate_matte(
    images: np.ndarray, mask: np.ndarray, text: np.ndarray, search_px: int, *, is_subtitle: bool
) -> Matte | PixelMatte | None:
    """Return the matte of the overlay in `images`, or None if it is opaque or no model explains it.

    Args:
        images: Float32 (T, H, W, 3) RGB crops of frames in which the overlay is steady, with a margin around `mask`.
        mask: Bool (H, W): a rough mask of the overlay.
        text: Bool (H, W): its glyphs, which are filled if they are on a panel.
        search_px: How far the side of a panel may be from the bounds of `mask`.
        is_subtitle: Whether `text` is filled in any case. The glyphs of a logo may be what is translucent.
    """
    stride = -(-len(images) // _MAX_UNIFORM_SAMPLE_COUNT)
    matte = _estimate_uniform_matte(
        np.ascontiguousarray(images[::stride]), mask, text, search_px, is_subtitle=is_subtitle
    )
    if is_subtitle:
        return matte
    logo_matte = matte or estimate_pixel_matte(images, mask)
    return None if logo_matte is None or _leaves_logo(logo_matte, images[len(images) // 2], mask) else logo_matte


def _leaves_logo(matte: Matte | PixelMatte, image: np.ndarray, mask: np.ndarray) -> bool:
    """Return whether the segmenter finds an overlay in `mask` after `matte` is removed from `image`.

    The edges of an opaque, light logo on a textured background also fit a dark overlay between its parts.
    """
    background = matte.unblend_image(image).clip(0, 1)
    fill_with_membrane(background, matte.hole)
    size = mask.shape[::-1]
    small_size = [-(-side // _compute_solver_scale(mask)) for side in size]
    small_background = cv2.resize(background, small_size, interpolation=cv2.INTER_AREA)
    probabilities = cv2.resize(run_overlay_segmenter([small_background] * 3)[OVERLAY_CHANNEL], size)[mask & ~matte.hole]
    return bool(probabilities.sum() > _MAX_REMAINING_PROBABILITY * len(probabilities))


def _compute_solver_scale(mask: np.ndarray) -> int:
    return int(np.ceil(np.sqrt(mask.size / _MAX_SOLVER_PIXELS)))


def _estimate_uniform_matte(
    images: np.ndarray, mask: np.ndarray, text: np.ndarray, search_px: int, *, is_subtitle: bool
) -> Matte | None:
    """Return a matte with one opacity and one color, of a panel or else of any shape, or None if neither fits."""
    rect = bounds(mask)
    # The detector misses the parts of a subtitle's panel that lie on black.
    could_be_panel = is_subtitle or np.count_nonzero(mask) >= _MIN_PANEL_FILL_FRACTION * rect.area
    if could_be_panel and (panel := find_panel(images.mean(0), rect, text, search_px)) is not None:
        excluded = text | (mask & ~dilate(panel, search_px))
        if matte := _create_matte(images, mask, text, panel, excluded, edge_px=1, is_panel=True):
            return matte
    excluded = text if is_subtitle else np.zeros_like(text)
    scale = _compute_solver_scale(mask)
    support = _find_support(images, mask, excluded, scale)
    return (
        None if support is None else _create_matte(images, mask, text, support, excluded, edge_px=scale, is_panel=False)
    )


def _is_invertible(blend: Blend, *, is_panel: bool = False) -> bool:
    return MIN_OPACITY <= blend.opacity <= (MAX_OPACITY if is_panel else _MAX_SHAPE_OPACITY)


def _find_support(images: np.ndarray, mask: np.ndarray, excluded: np.ndarray, scale: int) -> np.ndarray | None:
    """Return the support of an overlay of any shape, found at 1 / `scale` of the size, or None if it is opaque."""
    height, width = mask.shape
    size = -(-width // scale), -(-height // scale)
    small_mask, small_excluded = (
        cv2.resize(bitmap.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0 for bitmap in (mask, excluded)
    )
    small_images = np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images])
    for image in small_images:
        fill_with_membrane(image, small_excluded)
    mean_image = small_images.mean(0)
    # The detector can miss the faint parts of a glyph, so the whole bounding rectangle is searched.
    domain = rasterize_rect(bounds(small_mask).expand(_DOMAIN_MARGIN_PX), small_mask.shape)

    def solve_support(
        support: np.ndarray, color: np.ndarray, prior: np.ndarray | None
    ) -> tuple[float, np.ndarray | None]:
        coverage = None
        opaque_score = 0.0
        for solve_count in count():
            pairs = find_edge_pairs(support, small_excluded, 1)
            if len(pairs.inner) < _MIN_PAIR_COUNT:
                return opaque_score, None
            blend = fit_blend(*pairs.sample_colors(small_images))
            if not solve_count and not _is_invertible(blend):  # The guess follows the background's brightness too.
                if blend.opacity > MAX_OPACITY:
                    opaque_score = validation.count_explained_pairs(mean_image, pairs, blend)
                blend = Blend(_TYPICAL_OPACITY, color)
            if solve_count == _SOLVE_COUNT or not _is_invertible(blend):
                break
            coverage = cv2.medianBlur(solve_coverage(small_images, domain, blend, support, prior), 3)
            support = select_overlapping_components(coverage > 0.5, small_mask)
            coverage *= dilate(support)
        score = validation.count_explained_pairs(mean_image, pairs, blend)
        return max(score, opaque_score), coverage if _is_invertible(blend) and score >= opaque_score else None

    prior = run_watermark_segmenter(mean_image, list_watermark_scales(min(bounds(small_mask)[2:])))[OVERLAY_CHANNEL]
    results = [solve_support(domain & (prior > _MIN_SUPPORT_PRIOR), WHITE, prior)]
    if not _is_confirmed(results[0][1], prior, small_mask):
        background = mean_image.copy()
        fill_with_membrane(background, dilate(small_mask))
        for color in WHITE, BLACK:
            results.append(solve_support(guess_support(mean_image, background, small_mask, color), color, None))
    # The gaps between light glyphs look like a dark overlay, but it explains only some of their edges.
    _, coverage = max(results, key=lambda result: result[0])
    return None if coverage is None else cv2.resize(coverage, (width, height)) > 0.5


def _is_confirmed(coverage: np.ndarray | None, prior: np.ndarray, mask: np.ndarray) -> bool:
    """Return whether the segmenter's `prior` agrees with `coverage`. It knows few dark or opaque marks."""
    if coverage is None:
        return False
    mean_prior = prior[mask].mean()
    return bool(mean_prior >= _MIN_MEAN_PRIOR and (coverage * (prior - mean_prior)).sum() >= 0)


def _select_edge(support: np.ndarray, radius_px: int) -> np.ndarray:
    return dilate(support, radius_px) & ~erode(support, radius_px)


def _create_matte(
    images: np.ndarray,
    mask: np.ndarray,
    text: np.ndarray,
    support: np.ndarray,
    excluded: np.ndarray,
    *,
    edge_px: int,
    is_panel: bool,
) -> Matte | None:
    """Return the matte for `support`, whose edge is within `edge_px` of the true one, or None if it does not fit."""
    mean_image = images.mean(0)
    halo = validation.measure_halo(mean_image, support, excluded, edge_px, is_panel=is_panel)
    pairs = find_edge_pairs(support, excluded, max(edge_px, halo.width_px))
    hole = excluded
    if halo.is_shadow:
        hole = hole | (dilate(support, halo.width_px + 1) & ~erode(support, edge_px + halo.width_px // 2))
    else:
        edge_px = max(edge_px, halo.width_px)
    if len(pairs.inner) < _MIN_PAIR_COUNT:
        return None
    blend = fit_blend(*pairs.sample_colors(images))
    if not _is_invertible(blend, is_panel=is_panel) or not validation.transmits_motion(images, pairs, blend):
        return None
    is_mismatched = validation.find_mismatched_pairs(mean_image, pairs, blend)
    if is_mismatched.mean() > (_MAX_PANEL_MISMATCH if is_panel else _MAX_SHAPE_MISMATCH):
        return None
    # A misplaced end of a long panel is only a small fraction of its edge, so each side is tested too.
    offsets = pairs.outer - pairs.inner
    if is_panel and any(is_mismatched[offsets == offset].mean() > _MAX_SIDE_MISMATCH for offset in np.unique(offsets)):
        return None

    edge = _select_edge(support, edge_px)
    interior = support & ~edge
    background = blend.invert(mean_image, support)
    unexplained = interior & validation.find_out_of_gamut(images, blend)
    fill_with_membrane(background, dilate(edge) | hole | unexplained)
    if not is_panel:
        structures = validation.find_enclosed_structures(background, dilate(mask | support))
        # A translucent letter has no opaque parts, so what shows in one is the scene.
        unexplained |= structures & ~select_overlapping_components(structures, support & text, _MIN_GLYPH_OVERLAP)
        unexplained &= ~validation.select_blended_structures(unexplained, mean_image, pairs, blend)
    hole = hole | dilate(unexplained, _HOLE_MARGIN_PX * edge_px)
    hole = close_with_disk(hole, _HOLE_MARGIN_PX)  # Ringing dominates the gaps between glyphs.
    if np.count_nonzero(interior & ~hole) < _MIN_RECOVERED_FRACTION * np.count_nonzero(support):
        return None
    # A shadow also lies under the glyphs, where it is unknown, so only a logo with a large interior is worth inverting.
    if halo.is_shadow and not is_panel and np.count_nonzero(interior & ~hole) < np.count_nonzero(hole):
        return None

    coverage = _estimate_coverage(images, support, edge, hole, blend)
    inner, outer = pairs.sample_colors(mean_image)
    step = max(float(np.median(np.abs(inner - outer).sum(-1))), _MIN_RINGING_STEP)
    ringing = _RINGING_PER_STEP * step / (1 - blend.opacity)
    backgrounds = [blend.invert(image, coverage) for image in images[::_NOISE_SAMPLE_STRIDE]]
    noise_variances = estimate_noise_variances(
        backgrounds, interior & ~hole, ~(support | edge | excluded), blend.opacity
    )
    stride = -(-len(pairs.inner) // _MAX_STORED_PAIR_COUNT)
    stored_pairs = EdgePairs(pairs.inner[::stride], pairs.outer[::stride])
    return Matte(
        blend, coverage, mask | dilate(support | edge) | hole, hole, edge, ringing, noise_variances, stored_pairs
    )


def _estimate_coverage(
    images: np.ndarray, support: np.ndarray, edge: np.ndarray, hole: np.ndarray, blend: Blend
) -> np.ndarray:
    """Return `support` as float32, with the fractional coverage of its antialiased `edge` fitted by least squares."""
    unknown = dilate(edge) | hole
    numerator = _MIN_SQUARED_CONTRAST * support[edge]
    denominator = np.full_like(numerator, _MIN_SQUARED_CONTRAST)
    for image in images:
        background = blend.invert(image, support)
        fill_with_membrane(background, unknown)
        edge_background = background[edge]
        contrast = blend.composite(edge_background) - edge_background
        numerator += np.vecdot(image[edge] - edge_background, contrast)
        denominator += np.vecdot(contrast, contrast)
    coverage = support.astype(np.float32)
    coverage[edge] = (numerator / denominator).clip(0, 1)
    return coverage
