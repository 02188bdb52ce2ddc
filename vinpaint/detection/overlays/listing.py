"""Merge the parts of each overlay, tell logos from subtitles, and list them for the user."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from vinpaint.detection.overlay import Overlay, OverlayLayers
from vinpaint.detection.overlays.acceptance import is_centered, is_same_rect
from vinpaint.detection.overlays.candidates import MAX_CUE_SECONDS, MAX_GAP_SECONDS, Candidate
from vinpaint.detection.protocol import Detection
from vinpaint.utils.geometry import Rect

LOGO = "logo"
SUBTITLE = "subtitle"

_MAX_TIMING_DIFFERENCE = 1
"""In frames, between the parts of one overlay."""
_MIN_COVERED_FRACTION = 0.8
_MIN_TEXT_FRACTION = 0.1
_MIN_PLAIN_TEXT_FRACTION = 0.7
_MAX_CORNER_FRACTION = 0.35
_MIN_WIDE_FRACTION = 0.5
_MIN_LINE_ASPECT = 4
_MIN_OPAQUE_ALPHA = 0.55

type _Group = tuple[Detection, list[Overlay]]


def _is_adjacent(first: Rect, second: Rect) -> bool:
    return first.expand(min(first.height, second.height) * 2 // 3).intersection(second).area > 0


def _merge_related[T](
    items: Iterable[T],
    get_overlay: Callable[[T], Overlay | Detection],
    merge: Callable[[T, T], T | None],
    max_gap: int = 0,
) -> list[T]:
    """Replace each pair of `items` that are at most `max_gap` frames apart by `merge` of them, unless that is None."""
    finished: list[T] = []
    active: list[T] = []
    for item in sorted(items, key=lambda item: get_overlay(item).first):
        first = get_overlay(item).first - max_gap
        finished += [other for other in active if get_overlay(other).last < first - 1]
        unmerged = []
        for other in (other for other in active if get_overlay(other).last >= first - 1):
            if (merged := merge(other, item)) is None:
                unmerged.append(other)
            else:
                item = merged
        active = [*unmerged, item]
    return sorted(finished + active, key=lambda item: (get_overlay(item).first, get_overlay(item).rect.y))


def unite_overlays(first: Overlay, second: Overlay) -> Overlay:
    """Return an overlay of the kind of `first` that covers the frames and the pixels of both."""
    rect = first.rect.union(second.rect)
    layers = OverlayLayers(*(np.zeros((rect.height, rect.width), dtype) for dtype in (bool, bool, np.float32)))
    for overlay in first, second:
        for united, part in zip(layers, overlay.decode_layers(), strict=True):
            window = united[overlay.rect.to_relative(rect).slices]
            np.maximum(window, part, out=window)
    frames = min(first.first, second.first), max(first.last, second.last)
    return Overlay(first.kind, *frames, rect, first.is_static and second.is_static, layers.encode())


def _is_covered(part: Overlay, whole: Overlay) -> bool:
    """Return whether `whole` has nearly all the pixels of `part`."""
    overlap = part.rect.intersection(whole.rect)
    if not overlap.area:
        return False
    part_mask = part.decode_layers().mask
    shared_mask = (
        part_mask[overlap.to_relative(part.rect).slices]
        & whole.decode_layers().mask[overlap.to_relative(whole.rect).slices]
    )
    return bool(shared_mask.sum() >= _MIN_COVERED_FRACTION * part_mask.sum())


def merge_candidates(candidates: Iterable[Candidate], frame_rate: float) -> list[Candidate]:
    """Unite adjacent candidates with the same frames, like the lines of a cue, and a lost one with its successor."""

    def merge(first: Candidate, second: Candidate) -> Candidate | None:
        for part, whole in (first, second), (second, first):
            has_all_frames = whole.overlay.first <= part.overlay.first and part.overlay.last <= whole.overlay.last
            if has_all_frames and _is_covered(part.overlay, whole.overlay):
                return replace(whole, overlay=unite_overlays(whole.overlay, part.overlay))
        if (
            first.is_lost
            and is_same_rect(first.overlay.rect, second.overlay.rect)
            and (_is_covered(first.overlay, second.overlay) or _is_covered(second.overlay, first.overlay))
        ):
            earlier, later = sorted((first, second), key=lambda candidate: candidate.overlay.last)
            return replace(later, overlay=unite_overlays(earlier.overlay, later.overlay))
        smaller, larger = sorted((first, second), key=lambda candidate: candidate.overlay.rect.area)
        a = smaller.overlay
        b = larger.overlay
        if max(abs(a.first - b.first), abs(a.last - b.last)) > _MAX_TIMING_DIFFERENCE or not _is_adjacent(
            a.rect, b.rect
        ):
            return None
        return replace(larger, overlay=unite_overlays(a, b))

    return _merge_related(candidates, lambda candidate: candidate.overlay, merge, round(MAX_GAP_SECONDS * frame_rate))


def _rank_kinds(candidate: Candidate, frame_rect: Rect, max_cue_frames: float) -> tuple[str, ...]:
    """Return the kind of `candidate`, followed by the other kind if it could be that too."""
    overlay = candidate.overlay
    rect = overlay.rect
    is_central = is_centered(rect, frame_rect)
    is_line = rect.width >= _MIN_LINE_ASPECT * rect.height
    is_wide = is_line and rect.width > _MIN_WIDE_FRACTION * frame_rect.width
    is_brief = len(overlay.frames) < max_cue_frames
    if candidate.text_fraction < _MIN_TEXT_FRACTION and not is_wide:
        return (SUBTITLE, LOGO) if is_brief and is_central else (LOGO,)
    if is_brief:
        if is_central:
            return (SUBTITLE,)
        side_distance_px = min(rect.x, frame_rect.width - rect.right)
        is_in_corner = side_distance_px + rect.width < _MAX_CORNER_FRACTION * frame_rect.width
        return (SUBTITLE, LOGO) if is_line and not is_in_corner else (LOGO, SUBTITLE)
    if (is_central or is_wide) and candidate.opacity >= _MIN_OPAQUE_ALPHA:
        return SUBTITLE, LOGO
    is_text_line = is_line and candidate.text_fraction > _MIN_PLAIN_TEXT_FRACTION
    return (LOGO, SUBTITLE) if is_central or is_text_line or not overlay.is_static else (LOGO,)


def select_overlays(
    candidates: Sequence[Candidate], kinds: Collection[str], frame_rect: Rect, frame_count: int, frame_rate: float
) -> list[Overlay]:
    """Return the candidates of `kinds`, or without any, those that could be of one of `kinds`."""
    max_cue_frames = min(MAX_CUE_SECONDS * frame_rate, frame_count)
    rankings = [_rank_kinds(candidate, frame_rect, max_cue_frames) for candidate in candidates]
    for rank in 0, -1:
        pairs = zip(candidates, rankings, strict=True)
        if overlays := [replace(each.overlay, kind=ranking[rank]) for each, ranking in pairs if ranking[rank] in kinds]:
            return overlays
    return []


def group_overlays(overlays: Iterable[Overlay]) -> dict[Detection, list[Overlay]]:
    """Return numbered detections that cover exactly the frames of `overlays`, each with its overlays.

    An overlay is listed with an adjacent one that contains its frames, and a logo with its direct continuation.
    """
    groups = [(Detection(each.kind, "", each.first, each.last, each.rect), [each]) for each in overlays]
    counts = Counter[str]()
    named_groups = {}
    for detection, members in _merge_related(groups, lambda group: group[0], _merge_groups):
        counts[detection.kind] += 1
        named_groups[replace(detection, name=f"{detection.kind} {counts[detection.kind]}")] = members
    return named_groups


def _merge_groups(first_group: _Group, second_group: _Group) -> _Group | None:
    first, first_members = first_group
    second, second_members = second_group
    is_part = (second.last <= first.last or second.first <= first.first) and _is_adjacent(first.rect, second.rect)
    if first.kind != second.kind or not (is_part or (first.kind == LOGO and is_same_rect(first.rect, second.rect))):
        return None
    frames = min(first.first, second.first), max(first.last, second.last)
    return Detection(first.kind, "", *frames, first.rect.union(second.rect)), first_members + second_members


def list_detections(overlays: Iterable[Overlay]) -> list[Detection]:
    """Return the detections of `group_overlays`."""
    return list(group_overlays(overlays))
