"""The pixels of a finished track: the segmenter's mean output, completed with what the frames themselves show.

All arrays cover the track's band.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import (
    bounds,
    create_box_kernel,
    dilate,
    fill_enclosed_holes,
    rasterize_rect,
    select_overlapping_components,
)
from vinpaint.detection.overlays import completion, refinement
from vinpaint.detection.overlays.panels import fit_panel
from vinpaint.detection.overlays.search import find_candidates
from vinpaint.detection.overlays.segmentation import Segmentation
from vinpaint.detection.overlays.switches import find_unchanged_pixels
from vinpaint.detection.overlays.tickers import Ticker
from vinpaint.detection.overlays.tracks import Track
from vinpaint.utils.geometry import Rect

MASK_PROBABILITY = 0.4
_MIN_SHARP_CONFIDENCE = 0.8
"""Below this mean probability in single frames, a second segmentation is added."""
_MIN_ROUGH_MARK_CONFIDENCE = 0.66
_MIN_MARK_COVERAGE = 0.8
"""The watermark segmenter decides the shape if it marks this fraction of what the general one is certain of."""
_MIN_PART_PEAK_RATIO = 0.9
"""The highest probability of a separate part, relative to the mean of all parts."""
_PART_GAP_PX = 2
_MAX_LETTER_WIDTH_PX = 12
_OUTLINE_PX = 2
_MIN_OPAQUE_ALPHA = 0.6
_FAINT_PROBABILITY_GAIN = 2
"""The letters of a faint logo that lie on a bright or busy background get a lower probability than the others."""

_MIN_PANEL_FRACTION = 0.15
"""Of a mask, farther than `_OUTLINE_PX` from any text."""
_PANEL_TOLERANCE = 0.1
"""Beyond a fitted panel, pixels that are this much less probable than the mean are left out."""
_MIN_PANEL_ROW_FRACTIONS = 0.5, 0.2
"""Of the widest row of a mask, for a row to count as the panel's. They are tried in this order."""
_MIN_PANEL_COVERAGE = 0.7
_MIN_TEXT_ROW_DENSITY = 0.3
_DEFAULT_PANEL_ALPHA = 0.5
_MIN_SENTENCE_ASPECT = 6
_MIN_GRAPHIC_PROBABILITY = 0.9
"""A backing that stays while its text changes needs this probability, unless it is a rectangle."""
_MAX_BLACK_LUMA = 12
_MAX_LETTERBOX_BRIGHT_FRACTION = 0.1

_MAX_CLOCK_PERIOD_SECONDS = 4
_MAX_FAINT_CLOCK_HEIGHT_PX = 40


class Shape(NamedTuple):
    """The segmenters' output for a track, and the bitmap of the candidate in it."""

    maps: Segmentation
    mask: np.ndarray
    is_watermark: bool = False
    """Whether the watermark segmenter found a horizontal line of letters."""


def select_shape(track: Track, *, has_regions: bool) -> Shape:
    """Return the shape of `track` by the general segmenter, the watermark segmenter, or both."""
    frame_maps, mark_maps = track.compute_segmentations()
    mask = _select_mask(frame_maps.overlay, track.seed_mask)
    if not track.has_moved and (mark := _select_mark(track, mark_maps, has_regions=has_regions)):
        nearby_mask = dilate(mark.mask, _OUTLINE_PX)
        certain_mask = mask & (frame_maps.overlay > _MIN_SHARP_CONFIDENCE)
        if mark.is_watermark and (certain_mask & nearby_mask).sum() >= _MIN_MARK_COVERAGE * certain_mask.sum():
            # The general segmenter adds only the outline, and the parts of which it is certain.
            frame_maps.overlay[~nearby_mask & ~dilate(certain_mask)] = 0
            np.minimum(frame_maps.text, frame_maps.overlay, out=frame_maps.text)
            return _unite_maps(track, frame_maps, mark.maps, is_watermark=True)
        if not _is_sharp(frame_maps, mask):
            return _unite_maps(track, frame_maps, mark.maps, is_watermark=mark.is_watermark)
    could_be_logo = not track.has_moved and mark_maps.overlay.any()  # It lasted through a temporal mean.
    if not (could_be_logo and mask.any()) or _is_sharp(frame_maps, mask):
        return Shape(frame_maps, mask)
    return _unite_maps(track, frame_maps, refinement.segment_large_text(track, mask), is_watermark=False)


def _select_mark(track: Track, maps: Segmentation, *, has_regions: bool) -> Shape | None:
    """Return the refined mark that the watermark segmenter's `maps` show, unless it may be a part of the scene."""
    rough_mask = _select_mask(maps.overlay, track.seed_mask)
    if not rough_mask.any():
        return None
    refined_maps = refinement.segment_watermark(track, rough_mask)
    mask = _select_mask(refined_maps.overlay, track.seed_mask)
    is_confident = maps.overlay[rough_mask].mean() > _MIN_ROUGH_MARK_CONFIDENCE
    is_watermark = bool(is_confident) and refinement.is_lettering(refined_maps, mask)
    if mask.any() and (is_watermark or has_regions or track.is_surrounded_by_motion()):
        return Shape(refined_maps, mask, is_watermark)
    return None


def _unite_maps(track: Track, first: Segmentation, second: Segmentation, *, is_watermark: bool) -> Shape:
    maps = Segmentation(*np.maximum(first, second))
    return Shape(maps, _select_mask(maps.overlay, track.seed_mask), is_watermark)


def _is_sharp(maps: Segmentation, mask: np.ndarray) -> bool:
    return bool(mask.any() and maps.overlay[mask].mean() > _MIN_SHARP_CONFIDENCE)


def complete_shape(
    track: Track, maps: Segmentation, mask: np.ndarray, frame_rect: Rect, frame_rate: float, *, is_logo: bool
) -> bool:
    """Limit `maps` to the overlay at `mask` and add its missing parts, in place. Return whether it is static."""
    text_mask = mask & (maps.text > MASK_PROBABILITY)
    is_opaque = maps.alpha[mask].mean() > _MIN_OPAQUE_ALPHA
    if text_mask.any():
        is_faint = not is_opaque and not _is_sharp(maps, mask)
        mask = mask | _amplify_faint_letters(maps, text_mask, is_faint=is_faint)
    maps.text[~dilate(mask)] = 0
    maps.overlay[~dilate(mask)] = 0
    if text_mask.any():
        _fit_backing(track, maps, mask, text_mask, frame_rect, is_logo=is_logo)
        strokes_mask = completion.find_missing_strokes(track, text_mask)
        maps.text[strokes_mask] = 1
        maps.overlay[strokes_mask] = 1
    if is_logo:
        parts_mask = completion.find_badges(track, mask)
        if track.outlasts_scene:
            parts_mask |= completion.find_missing_parts(track, mask, is_opaque=bool(is_opaque))
        maps.overlay[parts_mask] = 1
        maps.alpha[parts_mask] = 1
    core_mask = maps.overlay > MASK_PROBABILITY
    halo_mask = completion.find_halo(track, core_mask)
    maps.overlay[halo_mask | (completion.find_solid_margin(core_mask) & is_opaque)] = 1
    maps.text[halo_mask & dilate(text_mask, completion.HALO_RADIUS_PX)] = 1

    change_rate = track.change_count * frame_rate / (track.last - track.first + 1)
    line = bounds(text_mask)
    # What moves behind large, translucent letters changes their edges too.
    is_faint_clock = change_rate > 1 / _MAX_CLOCK_PERIOD_SECONDS and line.height <= _MAX_FAINT_CLOCK_HEIGHT_PX
    if not (track.change_count and text_mask.any() and (is_opaque or is_faint_clock)):
        return True
    columns = dilate(track.changed_columns[None], line.height // 2)
    changed_mask = rasterize_rect(line.pad(line.height // 4, 0), mask.shape) & columns & text_mask.any(1)[:, None]
    for values in maps:
        values[changed_mask] = 1
    return False


def create_ticker_shape(ticker: Ticker, frame_rect: Rect) -> Segmentation:
    """Return maps that are 1 where text scrolls and on the bar behind it."""
    luma = ticker.mean_luma
    extent = ticker.compute_extent().to_relative(ticker.band)
    panel = fit_panel(luma, extent, np.zeros(len(luma), bool), None, _get_borders(ticker.band, frame_rect))
    mask = rasterize_rect(extent.expand(extent.height // 2).union(panel or extent), luma.shape)
    return Segmentation(*np.array([mask] * len(Segmentation._fields), np.float32))


def _select_mask(probability: np.ndarray, seed_mask: np.ndarray) -> np.ndarray:
    """Return the groups of probable pixels that touch `seed_mask`, without distant, much less probable parts."""
    mask = np.zeros_like(seed_mask)
    for rect, group in find_candidates(probability):
        if seed_mask[rect.slices][group].any():
            mask[rect.slices] |= group
    if not mask.any():
        return mask
    peak_mask = mask & (probability > _MIN_PART_PEAK_RATIO * probability[mask].mean())
    strong_mask = select_overlapping_components(dilate(mask, _PART_GAP_PX), peak_mask)
    letter_width_px = min(bounds(mask).height, _MAX_LETTER_WIDTH_PX)
    return mask & cv2.dilate(strong_mask.view(np.uint8), create_box_kernel(2 * letter_width_px, 1)).view(bool)


def _amplify_faint_letters(maps: Segmentation, text_mask: np.ndarray, *, is_faint: bool) -> np.ndarray:
    """Raise `maps` in the gaps and at the ends of the line `text_mask`, or along a faint one. Return the letters."""
    line = bounds(text_mask)
    line_mask = rasterize_rect(line.pad(2 * line.height if is_faint else _MAX_LETTER_WIDTH_PX, 0), text_mask.shape)
    if not is_faint:
        line_mask &= ~dilate(text_mask.any(0)[None], _OUTLINE_PX)
    maps.text[line_mask] *= _FAINT_PROBABILITY_GAIN
    np.maximum(maps.overlay, maps.text, out=maps.overlay)
    letters = line_mask & (maps.text > MASK_PROBABILITY)
    return letters & select_overlapping_components(dilate(letters | text_mask, line.height // 4), text_mask)


def _fit_backing(
    track: Track, maps: Segmentation, mask: np.ndarray, text_mask: np.ndarray, frame_rect: Rect, *, is_logo: bool
) -> None:
    """Complete in `maps` the panel behind the text, or remove what the segmenter took for one."""
    outline_mask = dilate(text_mask, _OUTLINE_PX)
    unchanged_mask = find_unchanged_pixels(track.switches, mask.shape) & ~outline_mask
    # A logo's track also ends where its letters merge with the background, and the rest of it then stays.
    if not is_logo:
        clean_switches = [switch for switch in track.switches if not switch.is_replaced]
        scene_mask = find_unchanged_pixels(clean_switches, mask.shape) & ~outline_mask
        maps.overlay[scene_mask] = 0
        mask = mask & ~scene_mask
    rect = bounds(mask)
    is_sentence = rect.width > _MIN_SENTENCE_ASPECT * rect.height
    panel_mask = mask & ~outline_mask
    has_panel = panel_mask.sum() > _MIN_PANEL_FRACTION * mask.sum()
    certain_mask = mask & (maps.overlay > min(_MIN_SHARP_CONFIDENCE, maps.overlay[mask].mean() - _PANEL_TOLERANCE))
    # Next to text, unchanged pixels can be a panel that the adjacent cue has too.
    distant_mask = unchanged_mask & ~dilate(text_mask, _MAX_LETTER_WIDTH_PX)
    seed_masks = [certain_mask & ~distant_mask, certain_mask, mask] if has_panel else []
    if panel := _find_panel(track, seed_masks, text_mask, frame_rect):
        maps.overlay[~dilate(certain_mask, _OUTLINE_PX) | unchanged_mask] = 0
        added_mask = rasterize_rect(panel, mask.shape) & ~mask
        maps.alpha[added_mask] = np.median(maps.alpha[panel_mask]) if has_panel else _DEFAULT_PANEL_ALPHA
        maps.overlay[panel.slices] = 1
    elif is_sentence and text_mask.sum() > mask.sum() / 2:
        maps.overlay[unchanged_mask] = 0
    else:
        maps.overlay[fill_enclosed_holes(mask) & ~mask & (maps.overlay > MASK_PROBABILITY / 2)] = 1
        if is_sentence:
            maps.overlay[unchanged_mask & (maps.overlay < _MIN_GRAPHIC_PROBABILITY)] = 0
    maps.overlay[_find_letterbox(track, outline_mask) & ~outline_mask] = 0


def _get_borders(band: Rect, frame_rect: Rect) -> tuple[bool, bool]:
    return band.y == 0, band.bottom == frame_rect.height


def _find_panel(track: Track, masks: Sequence[np.ndarray], text_mask: np.ndarray, frame_rect: Rect) -> Rect | None:
    """Return a panel that comes and goes with the text, or else one that the segmenter marked as one of `masks`."""
    borders = _get_borders(track.band, frame_rect)
    text_rows = text_mask.sum(1) > _MIN_TEXT_ROW_DENSITY * bounds(text_mask).width
    for switch in track.switches:
        if panel := fit_panel(track.mean_luma, bounds(text_mask), text_rows, switch.absent_luma, borders):
            return panel
    for mask, min_row_fraction in product(masks, _MIN_PANEL_ROW_FRACTIONS):
        row_sizes = mask.sum(1)
        rect = bounds(mask & (row_sizes > min_row_fraction * row_sizes.max())[:, None])
        is_solid = mask[rect.slices].mean() > _MIN_PANEL_COVERAGE
        if is_solid and (panel := fit_panel(track.mean_luma, rect, text_rows, None, borders)):
            return panel
    return None


def _find_letterbox(track: Track, text_mask: np.ndarray) -> np.ndarray:
    """Return the pixels and the edges of a bar behind `text_mask` that is black from side to side and stays."""
    rows = ((track.mean_luma > _MAX_BLACK_LUMA) & ~text_mask).mean(1) < _MAX_LETTERBOX_BRIGHT_FRACTION
    for switch in track.switches:  # The median ignores another cue.
        rows &= np.median(switch.absent_luma, 1) <= _MAX_BLACK_LUMA
    rows = np.minimum.accumulate(rows) | np.minimum.accumulate(rows[::-1])[::-1]  # It continues to the border.
    bar_mask = rows[:, None] & rows[text_mask.any(1)].any()
    return np.where(bar_mask, track.mean_luma <= 2 * _MAX_BLACK_LUMA, dilate(bar_mask, _OUTLINE_PX))
