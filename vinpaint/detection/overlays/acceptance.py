"""Tell overlays from parts of the scene, by the segmenter's confidence and by their behavior over time."""

from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.detection.overlays.shapes import MASK_PROBABILITY, Shape
from vinpaint.detection.overlays.tickers import Ticker
from vinpaint.detection.overlays.tilt import is_tilted
from vinpaint.detection.overlays.tracks import Track, contains_text
from vinpaint.utils.geometry import Rect

_MIN_AREA_PX = 60
_MAX_AREA_FRACTION = 0.4
_MIN_LINE_ASPECT = 1.5

# A confidence is the mean probability over a candidate's pixels and over all frames in which it was segmented.
_MIN_POSSIBLE_CONFIDENCE = 0.55
_MIN_MARK_CONFIDENCE = 0.55
"""For a line of letters that the watermark segmenter has found twice, roughly and at its own scale."""
_MIN_CONFIDENCE = 0.62
"""For text that behaves like an overlay, and within a region."""
_MIN_FAINT_TEXT_CONFIDENCE = 0.7
_MIN_CLEAR_CONFIDENCE = 0.78
_MIN_STILL_SHAPE_CONFIDENCE = 0.87

_MIN_CORRELATION = 0.55
_MIN_HELD_CORRELATION = 0.8
_MIN_BRIEF_CORRELATION = 0.85
_MIN_STEADY_CORRELATION = 0.92
_CONTRAST_WINDOW = 9, 9
_MIN_BRIEF_CONTRAST = 4
"""In luma levels. The trace that compression leaves of a cue for a few frames has less."""
_MIN_KEYFRAME_COUNT = 3
_MAX_BRIEF_SECONDS = 0.6
_MIN_LASTING_SECONDS = 4
_MIN_HOLD_SECONDS = 1.0
"""A candidate that moves must have stayed this long in a changing scene, as a lower third does before it slides out."""

_MIN_SAME_RECT_OVERLAP = 0.3
_TOP_FRACTION = 0.16
_BOTTOM_FRACTION = 0.22
_MAX_CENTER_OFFSET_FRACTION = 0.06

_MIN_TICKER_SECONDS = 1.0
_MIN_TICKER_WIDTH_FRACTION = 0.5
_MAX_TICKER_SHIFT_SPREAD_PX = 1


class Verdict(Enum):
    """What a track is."""

    OVERLAY = auto()
    LIKELY = auto()
    """Like `POSSIBLE`, but the user is warned if it is left."""
    POSSIBLE = auto()
    """It keeps its position, and is an overlay if it resembles another."""
    SCENE = auto()


def is_centered(rect: Rect, frame_rect: Rect) -> bool:
    """Return whether `rect` is horizontally centered in `frame_rect`."""
    return abs((rect.x + rect.width / 2) / frame_rect.width - 0.5) < _MAX_CENTER_OFFSET_FRACTION


def is_same_rect(first: Rect, second: Rect) -> bool:
    """Return whether two rectangles overlap in most of their common bounds."""
    return first.intersection(second).area > _MIN_SAME_RECT_OVERLAP * first.union(second).area


@dataclass(frozen=True)
class AcceptanceRules:
    """The rules for a search of `frame_count` frames of `frame_rect`, in work pixels."""

    frame_rect: Rect
    frame_count: int
    frame_rate: float
    has_regions: bool

    def lasts_at_least(self, track: Track | Ticker, seconds: float) -> bool:
        """Return whether `track` lasts for `seconds` or for the whole search."""
        return track.last - track.first + 1 >= min(seconds * self.frame_rate, self.frame_count)

    def accepts_ticker(self, ticker: Ticker) -> bool:
        """Return whether `ticker` is wide, near the top or the bottom, and has scrolled evenly for some time."""
        if not ticker.shifts or not self.lasts_at_least(ticker, _MIN_TICKER_SECONDS):
            return False
        extent = ticker.compute_extent()
        is_even = np.median(np.abs(np.subtract(ticker.shifts, np.median(ticker.shifts)))) <= _MAX_TICKER_SHIFT_SPREAD_PX
        is_wide = extent.width >= _MIN_TICKER_WIDTH_FRACTION * self.frame_rect.width
        return bool(is_even) and is_wide and (self.has_regions or self._is_near_border(extent))

    def classify_track(self, track: Track, shape: Shape) -> Verdict:
        """Return whether `shape`, which covers the band of `track`, is an overlay."""
        maps, mask, is_watermark = shape
        if not _MIN_AREA_PX <= mask.sum() <= _MAX_AREA_FRACTION * self.frame_rect.area:
            return Verdict.SCENE
        rect = bounds(mask).to_absolute(track.band)
        confidence = float(maps.overlay[mask].mean())
        text_mask = mask & (maps.text > MASK_PROBABILITY)
        has_text = contains_text(mask, text_mask)
        is_line = has_text and rect.width >= _MIN_LINE_ASPECT * rect.height
        min_confidence = self._get_min_confidence(
            track, rect, has_text=has_text, is_line=is_line, is_watermark=is_watermark
        )
        if confidence > min_confidence and (
            is_watermark or not self._is_tilted_sign(track, text_mask if has_text else mask)
        ):
            return Verdict.OVERLAY
        is_fixed = not track.has_moved and track.last > track.first and track.mean_correlation > _MIN_CORRELATION
        if not is_fixed or confidence < _MIN_POSSIBLE_CONFIDENCE:
            return Verdict.SCENE
        if not self.lasts_at_least(track, _MAX_BRIEF_SECONDS):
            contrast = np.median(np.abs(track.mean_luma - cv2.blur(track.mean_luma, _CONTRAST_WINDOW))[mask])
            return Verdict.POSSIBLE if contrast > _MIN_BRIEF_CONTRAST else Verdict.SCENE
        is_likely = confidence > _MIN_FAINT_TEXT_CONFIDENCE and (is_line or self._is_near_border(rect))
        return Verdict.LIKELY if is_likely else Verdict.POSSIBLE

    def _is_tilted_sign(self, track: Track, mask: np.ndarray) -> bool:
        """Return whether `mask` is tilted, and has shown no independence of the scene."""
        if self.has_regions or track.has_switched or track.is_surrounded_by_motion():
            return False
        return is_tilted(track.mean_luma, mask)

    def _get_min_confidence(
        self, track: Track, rect: Rect, *, has_text: bool, is_line: bool, is_watermark: bool
    ) -> float:
        """Return the confidence that `track` needs, which is infinite if it behaves like the scene."""
        is_steady = track.mean_correlation > _MIN_STEADY_CORRELATION
        is_held = track.outlasts_scene and self.lasts_at_least(track, _MIN_HOLD_SECONDS)
        if track.has_moved:
            return _MIN_CLEAR_CONFIDENCE if is_held and is_line and is_steady else np.inf
        if not self.lasts_at_least(track, _MAX_BRIEF_SECONDS):
            return _MIN_CLEAR_CONFIDENCE if is_line and track.mean_correlation > _MIN_BRIEF_CORRELATION else np.inf

        is_near_border = self._is_near_border(rect)
        is_cue = is_line and is_near_border and is_centered(rect, self.frame_rect)
        is_partial = track.last - track.first + 1 < self.frame_count
        if is_partial and not (self.has_regions or is_cue or track.outlasts_scene or track.has_switched):
            return np.inf  # It comes and goes with a still shot, as a sign does.
        if not (self.has_regions or is_near_border or track.has_switched or track.is_surrounded_by_motion()):
            return np.inf  # It stands in the middle of a still shot.
        is_matched = track.mean_correlation > _MIN_CORRELATION
        is_reliable = is_steady or self.lasts_at_least(track, _MIN_LASTING_SECONDS)
        is_independent = track.outlasts_scene and is_reliable and is_matched
        is_repeated = track.outlasts_scene and track.keyframe_count >= _MIN_KEYFRAME_COUNT
        is_cropped = rect.expand(1).intersection(self.frame_rect) != rect.expand(1)
        rules = [
            (self.has_regions, _MIN_CONFIDENCE),
            (is_line and is_independent, _MIN_CONFIDENCE),
            (is_watermark and (is_matched or is_repeated) and is_near_border and not is_cropped, _MIN_MARK_CONFIDENCE),
            (is_cue and is_steady and track.has_switched, _MIN_CONFIDENCE),
            (has_text and is_steady and is_near_border and not is_cropped, _MIN_FAINT_TEXT_CONFIDENCE),
            (is_line and is_repeated and is_matched, _MIN_FAINT_TEXT_CONFIDENCE),
            (is_independent, _MIN_CLEAR_CONFIDENCE),
            (is_held and is_near_border and track.mean_correlation > _MIN_HELD_CORRELATION, _MIN_CLEAR_CONFIDENCE),
            (is_cue and is_matched, _MIN_CLEAR_CONFIDENCE),
            (is_line and is_repeated, _MIN_CLEAR_CONFIDENCE),
            (is_line and is_steady and track.has_switched, _MIN_CLEAR_CONFIDENCE),
            (has_text and is_reliable and is_near_border, _MIN_CLEAR_CONFIDENCE),
            (is_reliable and is_near_border, _MIN_STILL_SHAPE_CONFIDENCE),
        ]
        return min((confidence for applies, confidence in rules if applies), default=np.inf)

    def _is_near_border(self, rect: Rect) -> bool:
        """Return whether `rect` reaches into the top or the bottom of the frame, where overlays usually are."""
        height = self.frame_rect.height
        return rect.y < _TOP_FRACTION * height or rect.bottom > (1 - _BOTTOM_FRACTION) * height
