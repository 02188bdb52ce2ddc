"""Accept an uncertain candidate if it resembles a certain one: another cue, or the same logo at another time."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from vinpaint.detection.overlays.acceptance import Verdict, is_centered, is_same_rect
from vinpaint.detection.overlays.candidates import Candidate
from vinpaint.detection.overlays.listing import unite_overlays
from vinpaint.detection.overlays.segmentation import WorkView
from vinpaint.utils.geometry import Rect

_MIN_TEXT_FRACTION = 0.3
_MAX_BASELINE_OFFSET = 0.3
"""In heights of the smaller of two lines."""
_MAX_HEIGHT_RATIO = 2.6
"""A cue of two lines, to one of a single line."""
_MAX_JUMP_FRAMES = 12
"""The gap or overlap between a logo's frames at one position and at the next."""
_MIN_LOGO_CORRELATION = 0.5


def resolve_candidates(candidates: Sequence[Candidate], view: WorkView) -> tuple[list[Candidate], list[Candidate]]:
    """Return the candidates that are certain or resemble a certain one, and the likely ones that are elsewhere."""
    frame_rect = view.display_rect
    certain = [candidate for candidate in candidates if candidate.verdict is Verdict.OVERLAY]
    firsts = np.array([candidate.overlay.first for candidate in certain])
    lasts = np.array([candidate.overlay.last for candidate in certain])
    # A film has thousands of cues, but only a few distinct lines.
    lines = {each.overlay.rect._replace(x=0, width=1) for each in certain if _is_cue(each, frame_rect)}
    logo_rects = {each.overlay.rect for each in certain if not _is_cue(each, frame_rect)}
    accepted = []
    likely = []
    for candidate in candidates:
        overlay = candidate.overlay
        is_near = (firsts <= overlay.last + _MAX_JUMP_FRAMES) & (lasts >= overlay.first - _MAX_JUMP_FRAMES)
        neighbors = [certain[position] for position in np.flatnonzero(is_near) if certain[position] is not candidate]
        overlapped = [other.overlay for other in neighbors if overlay.overlaps_overlay(other.overlay)]
        is_certain = candidate.verdict is Verdict.OVERLAY
        if not is_certain and any(other.first <= overlay.first and overlay.last <= other.last for other in overlapped):
            continue
        if completed := next(filter(None, (_transfer_logo(other, candidate, view) for other in neighbors)), None):
            accepted.append(completed)
        elif (
            is_certain
            or (_is_cue(candidate, frame_rect) and any(_is_on_same_line(overlay.rect, line) for line in lines))
            or any(is_same_rect(overlay.rect, logo_rect) for logo_rect in logo_rects)
        ):
            accepted.append(candidate)
        elif candidate.verdict is Verdict.LIKELY and not overlapped:
            likely.append(candidate)
    return accepted, likely


def _is_cue(candidate: Candidate, frame_rect: Rect) -> bool:
    return candidate.text_fraction > _MIN_TEXT_FRACTION and is_centered(candidate.overlay.rect, frame_rect)


def _is_on_same_line(first: Rect, second: Rect) -> bool:
    min_height, max_height = sorted((first.height, second.height))
    offset_px = min(abs(first.y - second.y), abs(first.bottom - second.bottom))
    return offset_px <= _MAX_BASELINE_OFFSET * min_height and max_height <= _MAX_HEIGHT_RATIO * min_height


def _transfer_logo(logo: Candidate, target: Candidate, view: WorkView) -> Candidate | None:
    """Return `target` with the mask of `logo` added, if `logo` jumps to or from there. Otherwise return None."""
    gap = max(target.overlay.first - logo.overlay.last, logo.overlay.first - target.overlay.last) - 1
    if logo.appearance is None or target.appearance is None or abs(gap) > _MAX_JUMP_FRAMES:
        return None
    rect, window, luma = logo.appearance
    target_rect, target_window, target_luma = target.appearance
    if rect.width > target_window.width or rect.height > target_window.height:
        return None
    template = cv2.Laplacian(luma, cv2.CV_32F, ksize=3)[rect.to_relative(window).slices]
    correlations = cv2.matchTemplate(cv2.Laplacian(target_luma, cv2.CV_32F, ksize=3), template, cv2.TM_CCOEFF_NORMED)
    _, correlation, _, (x, y) = cv2.minMaxLoc(correlations)
    matched_rect = rect._replace(x=x, y=y).to_absolute(target_window)
    moved_rect = logo.overlay.rect._replace(
        x=logo.overlay.rect.x + round((matched_rect.x - rect.x) / view.scale),
        y=logo.overlay.rect.y + round((matched_rect.y - rect.y) / view.scale),
    )
    is_in_frame = moved_rect.intersection(view.display_rect) == moved_rect
    if correlation < _MIN_LOGO_CORRELATION or not (is_in_frame and matched_rect.intersection(target_rect).area):
        return None
    moved = replace(logo.overlay, first=target.overlay.first, last=target.overlay.last, rect=moved_rect)
    return replace(target, overlay=unite_overlays(target.overlay, moved))
