"""Run the residual tracks over a clip: forwards during the analysis pass, and backwards after it."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future

import numpy as np

from vinpaint.bitmaps import find_true_runs
from vinpaint.masks.frame_ranges import format_frame_range
from vinpaint.media import Frame
from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.pipeline.residuals.releases import MaskCrop, find_releases, may_release
from vinpaint.pipeline.residuals.tracking import Track, create_tracks
from vinpaint.utils.threads import DEFAULT_THREAD_COUNT, create_thread_pool

_MAX_TRACK_COUNT = 48
"""Beyond it the oldest tracks end, so that the work for each frame is bounded."""
_MAX_PENDING_TESTS = 4
_MAX_LISTED_RANGES = 8
_MIN_PART_FRACTION = 0.04
"""A smaller part of a mask is often background or an occluder from its margin. It is hidden, but not reported."""


class ResidualSearch:
    """Stores the residuals that it finds in `holes`. A track ends `max_distance` frames from its masked frame."""

    def __init__(self, holes: HoleStore, max_distance: int) -> None:
        self._holes = holes
        self._max_distance = max_distance
        self._is_significant = np.zeros(len(holes.pixel_counts), bool)
        self._tracks: list[Track] = []
        self._previous: Frame | None = None
        self._onset_indices: set[int] = set()
        """Frames with a masked object that is visible in the frame before."""
        self._pool = create_thread_pool(DEFAULT_THREAD_COUNT)
        self._onset_tests: deque[Future[None]] = deque()

    @property
    def is_tracking(self) -> bool:
        """Whether an object is being followed into the next frame."""
        return bool(self._tracks)

    def add_frame(self, frame: Frame) -> None:
        """Examine the next frame, whose mask must be in `holes`. Frames may be skipped between two without a mask."""
        if self._previous:
            if may_release(self._holes, frame.index, self._previous.index):
                self._onset_tests.append(self._pool.submit(self._test_onset, frame, self._previous))
            self._advance_tracks(self._previous, frame, starts_tracks=True)
            self._wait_for_onset_tests(_MAX_PENDING_TESTS)
        self._previous = frame

    def close(self) -> None:
        """Stop the threads that advance the tracks and test for onsets."""
        self._pool.shutdown(cancel_futures=True)

    def _test_onset(self, frame: Frame, previous: Frame) -> None:
        if self._start_tracks(frame, previous):
            self._onset_indices.add(frame.index)

    def _wait_for_onset_tests(self, max_pending: int) -> None:
        while len(self._onset_tests) > max_pending:
            self._onset_tests.popleft().result()

    def track_backwards(
        self, first_index: int, read_frames: Callable[[int, int], Iterable[Frame]], chunk_length: int
    ) -> None:
        """Follow the objects whose masks start late back to `first_index` at most. Call it after the last frame.

        `read_frames(start, stop)` decodes again, at most `chunk_length` frames at a time and only where needed.
        """
        self._wait_for_onset_tests(0)
        self._tracks = []
        self._previous = None
        index = max(self._onset_indices, default=first_index)
        while index > first_index:
            frames = list(read_frames(max(index + 1 - chunk_length, first_index), index + 1))
            while len(frames) > 1:
                later = frames.pop()
                self._advance_tracks(later, frames[-1], starts_tracks=later.index in self._onset_indices)
            index = frames.pop().index
            if not self._tracks:
                index = max((onset for onset in self._onset_indices if onset <= index), default=first_index)

    def _advance_tracks(self, source: Frame, target: Frame, *, starts_tracks: bool) -> None:
        """Advance the tracks from `source` to the adjacent `target`, and store what they cover there."""
        residuals = self._pool.map(lambda track: track.advance(target, self._holes), self._tracks)
        started = self._start_tracks(source, target) if starts_tracks else []
        found = [(track, residual) for track, residual in zip(self._tracks, residuals, strict=True) if residual]
        found += started
        self._tracks = [
            track
            for track in (*self._tracks, *(track for track, _ in started))
            if track.is_active() and abs(target.index - track.origin_index) < self._max_distance
        ][-_MAX_TRACK_COUNT:]
        if found:
            frame_rect = self._holes.frame_rect
            mask = np.zeros((frame_rect.height, frame_rect.width), bool)
            for _, residual in found:
                inside = residual.rect.intersection(frame_rect)
                mask[inside.slices] |= residual.mask[inside.to_relative(residual.rect).slices]
            self._holes.add_residual(target.index, mask)
            self._is_significant[target.index] |= not all(self._is_minor(track) for track, _ in found)

    def _is_minor(self, track: Track) -> bool:
        pixel_count = np.count_nonzero(track.model.pixels) * track.scale**2
        return track.is_part and bool(pixel_count < _MIN_PART_FRACTION * self._holes.pixel_counts[track.origin_index])

    def _start_tracks(self, source: Frame, target: Frame) -> list[tuple[Track, MaskCrop]]:
        """Return the objects that are masked in `source` and visible in `target`, and what they cover in `target`."""
        return [
            (track, residual)
            for release in find_releases(self._holes, source.index, target.index)
            for track in create_tracks(source, target, release, self._holes)
            if (residual := track.advance(target, self._holes, source))
        ]

    def list_notices(self, span: range) -> list[str]:
        """Return a notice that names the frames of `span` with a significant residual, or none if there are none."""
        ranges = [span[run.start : run.stop] for run in find_true_runs(self._is_significant[span.start : span.stop])]
        if not ranges:
            return []
        listed = ", ".join(map(format_frame_range, ranges[:_MAX_LISTED_RANGES]))
        if len(ranges) > _MAX_LISTED_RANGES:
            listed += f" and {len(ranges) - _MAX_LISTED_RANGES} more ranges up to frame {ranges[-1][-1]}"
        return [
            f"what is masked seems to remain visible outside the mask on {listed}: it is not copied from there, "
            "and is removed there only if the mask is extended"
        ]
