"""Decide which frames the analysis pass decodes, if it skips those that are far from any mask."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.pipeline.reference_selection import is_fully_revealed
from vinpaint.pipeline.shots import CameraTrack
from vinpaint.pipeline.windows import PlannedWindow

MARGIN_FRAMES = 32
"""Analyzed on both sides of a mask. It covers a window's context, and the lost frames that a masked one can replace."""


class MaskLookahead(Iterator[np.ndarray]):
    """Iterates over `masks`, and reads ahead to the next one that is not empty. Empty masks share one array."""

    def __init__(self, masks: Iterable[np.ndarray]) -> None:
        self._masks = iter(masks)
        self._pending: deque[np.ndarray] = deque()
        self._empty_mask: np.ndarray | None = None

    def __next__(self) -> np.ndarray:
        return self._pending.popleft() if self._pending else next(self._masks)

    def has_hole_within(self, frame_count: int) -> bool:
        """Return whether any of the next `frame_count` masks is not empty."""
        pending = self._pending
        while not pending or pending[-1] is self._empty_mask:
            if len(pending) >= frame_count or (mask := next(self._masks, None)) is None:
                return False
            if mask is self._empty_mask or not mask.any():
                mask = self._empty_mask = mask if self._empty_mask is None else self._empty_mask
            pending.append(mask)
        return len(pending) <= frame_count


def get_search_range(window: PlannedWindow, search_radius: int, limits: range) -> range:
    """Return the frames of `limits` that are at most `search_radius` from `window`."""
    start = max(window.frames.start - search_radius, limits.start)
    return range(start, min(window.frames.stop + search_radius, limits.stop))


def find_missing_frames(
    shot_windows: Iterable[tuple[range, PlannedWindow]],
    cuts: Sequence[int],
    limits: range,
    search_radius: int,
    holes: HoleStore,
    camera: CameraTrack,
) -> list[int]:
    """Return the skipped frames of `limits` that could be reference frames for a hole which no analyzed frame reveals.

    Each window is paired with the analyzed part of its shot.
    """
    is_missing = np.zeros_like(camera.has_thumbnail)
    for shot, window in shot_windows:
        start = shot.start if shot.start in cuts else limits.start
        stop = shot.stop if shot.stop in cuts else limits.stop
        possible_range = get_search_range(window, search_radius, range(start, stop))
        analyzed_range = get_search_range(window, search_radius, shot)
        if possible_range != analyzed_range and not is_fully_revealed(window, holes, camera, analyzed_range):
            is_missing[possible_range.start : possible_range.stop] = True
    return np.flatnonzero(is_missing & ~camera.has_thumbnail).tolist()
