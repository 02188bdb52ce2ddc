"""Turn a finished track that is an overlay into a mask in the clip's pixels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, close_with_disk
from vinpaint.detection.overlay import Overlay, OverlayLayers
from vinpaint.detection.overlays import shapes
from vinpaint.detection.overlays.acceptance import AcceptanceRules, Verdict, is_centered
from vinpaint.detection.overlays.segmentation import Segmentation, WorkView
from vinpaint.detection.overlays.tickers import Ticker
from vinpaint.detection.overlays.tracks import Track
from vinpaint.masks.morphology import grow_mask
from vinpaint.utils.geometry import Rect

MAX_CUE_SECONDS = 15
MAX_GAP_SECONDS = 1.5
"""A logo can be lost for this long, while the background has its brightness."""
_MAX_LOGO_WIDTH_FRACTION = 0.45
_APPEARANCE_MARGIN_PX = 120
_MARGIN_WORK_PX = 1.0
"""Around the segmenter's mask, for antialiasing, chroma subsampling and ringing."""
_GAP_RADIUS_WORK_PX = 1.5
"""Narrower gaps between glyphs hold more ringing than background."""
_WIDE_MARGIN_FACTOR = 2
"""The soft shadow of a logo or of permanent text would stay as a constant pattern in a moving picture."""


class Appearance(NamedTuple):
    """The uint8 mean `luma` of a candidate at `rect`, over the larger `window`. Both are in work pixels."""

    rect: Rect
    window: Rect
    luma: np.ndarray


@dataclass(frozen=True)
class Candidate:
    """An overlay whose `kind` is not yet known, and the properties that decide it."""

    overlay: Overlay
    text_fraction: float
    opacity: float
    is_lost: bool = False
    """Whether its track ended without the overlay clearly vanishing."""
    verdict: Verdict = Verdict.OVERLAY
    appearance: Appearance | None = None
    """Only of what could be a logo that changes its position."""


class CandidateBuilder:
    """Builds the candidates that `rules` do not reject, within `region_mask`, a bitmap of `view.display_rect`."""

    def __init__(self, view: WorkView, rules: AcceptanceRules, region_mask: np.ndarray) -> None:
        self._view = view
        self._rules = rules
        self._region_mask = region_mask

    def build_candidate(self, track: Track | Ticker) -> Candidate | None:
        """Return the overlay that `track` followed, or None if it is part of the scene."""
        rules = self._rules
        if isinstance(track, Ticker):
            if not rules.accepts_ticker(track):
                return None
            return self._create_candidate(track, shapes.create_ticker_shape(track, rules.frame_rect), is_static=False)
        shape = shapes.select_shape(track, has_regions=rules.has_regions)
        maps, mask, _ = shape
        verdict = rules.classify_track(track, shape)
        if verdict is Verdict.SCENE:
            return None
        rect = bounds(mask).to_absolute(track.band)
        is_at_side = not is_centered(rect, rules.frame_rect)
        is_logo = is_at_side and rect.width < _MAX_LOGO_WIDTH_FRACTION * rules.frame_rect.width
        has_wide_margin = is_logo or rules.lasts_at_least(track, MAX_CUE_SECONDS)
        is_static = shapes.complete_shape(track, maps, mask, rules.frame_rect, rules.frame_rate, is_logo=is_logo)
        candidate = self._create_candidate(track, maps, is_static=is_static, has_wide_margin=has_wide_margin)
        appearance = None
        # A transferred mask would not be limited to the regions.
        if is_logo and not rules.has_regions and track.last - track.first + 1 < rules.frame_count:
            window = rect.expand(_APPEARANCE_MARGIN_PX).intersection(track.band)
            luma = track.mean_luma[window.to_relative(track.band).slices].astype(np.uint8)
            appearance = Appearance(rect, window, luma)
        is_lost = is_at_side and track.is_lost
        return candidate and replace(candidate, is_lost=is_lost, verdict=verdict, appearance=appearance)

    def _create_candidate(
        self, track: Track | Ticker, maps: Segmentation, *, is_static: bool, has_wide_margin: bool = False
    ) -> Candidate | None:
        margin_px = max(round(_MARGIN_WORK_PX / self._view.scale), 1)
        if has_wide_margin:
            margin_px *= _WIDE_MARGIN_FACTOR
        gap_px = max(round(_GAP_RADIUS_WORK_PX / self._view.scale), 1)
        merged_maps, band = self._view.to_display_map(cv2.merge(list(maps)), track.band)
        display_maps = Segmentation(*cv2.split(merged_maps))
        text = display_maps.text > shapes.MASK_PROBABILITY
        core_mask = display_maps.overlay > shapes.MASK_PROBABILITY
        mask = close_with_disk(grow_mask(core_mask, margin_px), gap_px) & self._region_mask[band.slices]
        rect = bounds(mask)
        if not rect.area:
            return None
        text_mask = close_with_disk(grow_mask(text, margin_px), gap_px)
        layers = OverlayLayers(*(each[rect.slices] for each in (mask, text_mask, display_maps.alpha)))
        overlay = Overlay("", track.first, track.last, rect.to_absolute(band), is_static, layers.encode())
        opacity = float(np.median(display_maps.alpha[text if text.any() else core_mask]))
        return Candidate(overlay, float(text.sum() / core_mask.sum()), opacity)
