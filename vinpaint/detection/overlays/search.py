"""One pass over the frames, which decides where to run the segmenter and turns its output into tracks.

The segmenter sees one whole frame a second, and in between only the rows in which new, steady edges appeared or a
track ended. The watermark segmenter sees a temporal mean every four seconds, which shows faint logos.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import cv2
import numpy as np

from vinpaint.bitmaps import close_with_box, dilate, find_components, find_true_runs, select_overlapping_components
from vinpaint.detection.overlays.segmentation import (
    Segmentation,
    WorkFrame,
    WorkView,
    replace_luma,
    segment_images,
    segment_watermarks,
)
from vinpaint.detection.overlays.tickers import Ticker, find_scrolling_rects
from vinpaint.detection.overlays.tracks import Track
from vinpaint.media import Clip
from vinpaint.utils.geometry import Rect
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import prefetch

_NEIGHBOR_DISTANCE = 2
"""In frames, from the segmented frame to the earlier and the later one."""
_MIN_KEYFRAME_INTERVAL = 8
_MAX_KEYFRAME_INTERVAL = 60
_HISTORY_INTERVALS = 2
"""The length of the luma history and of a temporal mean, in keyframe intervals."""
_MEAN_STRIDE = 2
"""From one temporal mean to the next, in their lengths."""
_WATERMARK_SCALE = 0.5
_MIN_MEAN_DIFFERENCE = 2.0
"""In luma levels. A temporal mean that is closer to the latest frame shows nothing new."""

_SEED_PROBABILITY = 0.6
_MIN_PROBABILITY = 0.4
_MIN_SEED_AREA_PX = 24
_MAX_WORD_GAP_HEIGHTS = 1.5
_MIN_ROW_OVERLAP = 0.6
_MAX_TRACK_COUNT = 48
_MIN_EXPLAINED_FRACTION = 0.85
"""A candidate starts no track if existing tracks cover this much of it."""
_MIN_PERMANENT_FRACTION = 0.6
"""The same for tracks that are longer than the history, of which variants would pile up."""
_EXPLAINED_RADIUS_PX = 4

_ONSET_DISTANCE = 4
"""In frames. It lets the end of a fade count as an onset."""
_MIN_ONSET_GRADIENT = 120
_MIN_STEADINESS = 8
"""The ratio of a steady edge's gradient to its change in the next frame."""
_ONSET_CELL_PX = 8
_ONSET_WINDOW_CELLS = 6, 2
_ONSET_DENSITY_LIMITS = 0.09, 0.35
"""With a full and with an empty row budget. Thin or faint text has about the first, and a busy scene stays below the
second, so its false onsets cannot use up the passes that a clear cue needs."""
_CUE_ROW_DENSITY_FACTOR = 0.6
"""In the rows in which a cue has been."""
_CONTEXT_ROWS = 24
_MAX_ONSET_HEIGHT_FRACTION = 0.45
"""New edges in more rows are a cut or a camera that stopped."""
_MAX_ROW_BUDGET_FRAMES = 2
"""The rows that may be segmented between keyframes, saved or owed, in frame heights."""
_ROW_BUDGET_FRAMES_PER_INTERVAL = 0.4


def find_candidates(probability: np.ndarray) -> list[tuple[Rect, np.ndarray]]:
    """Return the rectangle and cropped bitmap of each line of text or other group of probable pixels."""
    mask = select_overlapping_components(probability > _MIN_PROBABILITY, probability > _SEED_PROBABILITY)
    groups: list[Rect] = []
    for rect in sorted(rect for rect, _ in find_components(close_with_box(mask, 9, 3), _MIN_SEED_AREA_PX // 3)):
        while neighbor := next((group for group in groups if _is_same_line(group, rect)), None):
            groups.remove(neighbor)
            rect = rect.union(neighbor)
        groups.append(rect)
    return [(rect, mask[rect.slices]) for rect in groups if mask[rect.slices].sum() >= _MIN_SEED_AREA_PX]


def _is_same_line(first: Rect, second: Rect) -> bool:
    min_height, max_height = sorted((first.height, second.height))
    overlap = first.pad(_MAX_WORD_GAP_HEIGHTS * min(max_height, 2 * min_height), 0).intersection(second)
    return overlap.width > 0 and overlap.height >= _MIN_ROW_OVERLAP * min_height


class TrackSearch:
    """Finds the tracks in `frames` of `clip` that touch `allowed_mask`, a bitmap in work pixels."""

    def __init__(
        self, clip: Clip, view: WorkView, frames: range, allowed_mask: np.ndarray, *, finds_faint_logos: bool
    ) -> None:
        self._finds_faint_logos = finds_faint_logos
        self._clip = clip
        self._view = view
        self._frames = frames
        self._allowed_mask = allowed_mask
        self._allowed_rows = np.asarray(allowed_mask.any(1))
        self._interval = min(max(round(clip.frame_rate), _MIN_KEYFRAME_INTERVAL), _MAX_KEYFRAME_INTERVAL)
        self._history: deque[np.ndarray] = deque(maxlen=_HISTORY_INTERVALS * self._interval)
        self._gradients: deque[np.ndarray] = deque(maxlen=_ONSET_DISTANCE + 2)
        self._segmented_gradient = np.zeros(allowed_mask.shape, np.int16)
        self._row_budget = float(_MAX_ROW_BUDGET_FRAMES)
        self._cue_rows = np.zeros(view.rect.height, bool)
        self._keyframe_rgbs: deque[np.ndarray] = deque(maxlen=2 * _HISTORY_INTERVALS)
        self._last_switch_indices = np.full(allowed_mask.shape, np.iinfo(np.int32).min, np.int32)
        self._tracks: list[Track] = []
        self._tickers: list[Ticker] = []
        self._last_tracked_indices = np.full(allowed_mask.shape, frames.start - 1, np.int32)

    def find_tracks(self, report_progress: Callable[[int, int], None]) -> Iterator[Track | Ticker]:
        """Yield each track when it ends."""
        decoded_frames = self._clip.iter_frames(self._frames.start, self._frames.stop)
        with closing(prefetch((WorkFrame(self._view, frame) for frame in decoded_frames), 2)) as work_frames:
            for preceding, frame, following in iterate_with_neighbors(work_frames, _NEIGHBOR_DISTANCE):
                earlier = (preceding or following or [frame])[-1]
                later = (following or preceding or [frame])[-1]
                self._process_frame((earlier, frame, later), following[0] if following else frame)
                yield from (track for track in self._list_tracks() if track.is_finished)
                self._tickers = [ticker for ticker in self._tickers if not ticker.is_finished]
                self._tracks = [track for track in self._tracks if not track.is_finished]
                report_progress(frame.index - self._frames.start + 1, len(self._frames))
        for track in self._list_tracks():
            track.extend_forward(None)
            yield track

    def _list_tracks(self) -> list[Track | Ticker]:
        return [*self._tracks, *self._tickers]

    def _process_frame(self, triple: Sequence[WorkFrame], next_frame: WorkFrame) -> None:
        frame = triple[1]
        height = self._view.rect.height
        ended_rows = np.zeros(height, bool)
        for track in self._tracks:
            was_visible = track.is_visible
            track.extend_forward(frame.luma)
            if was_visible and not track.is_visible:
                self._last_tracked_indices[track.rect.slices] = frame.index - 1
                if track.is_cue:
                    self._last_switch_indices[track.rect.slices] = frame.index
                    self._cue_rows[track.rect.slices[0]] = True
                ended_rows[track.rect.slices[0]] |= not track.has_moved
        ticker_rows = np.zeros(height, bool)
        for ticker in self._tickers:
            ticker.extend_forward(frame.luma)
            ticker_rows[ticker.rect.expand(ticker.rect.height).intersection(ticker.band).slices[0]] = True
        if not self._gradients:
            self._gradients.append(cv2.Sobel(frame.luma, cv2.CV_16S, 1, 0))
        self._gradients.append(cv2.Sobel(next_frame.luma, cv2.CV_16S, 1, 0))

        position = frame.index - self._frames.start
        self._row_budget = min(
            self._row_budget + _ROW_BUDGET_FRAMES_PER_INTERVAL / self._interval, _MAX_ROW_BUDGET_FRAMES
        )
        is_keyframe = self._is_keyframe(position)
        if is_keyframe:
            rows = self._allowed_rows
            self._keyframe_rgbs.append(frame.rgb)
        elif self._row_budget > -_MAX_ROW_BUDGET_FRAMES:
            rows = ended_rows | (self._find_onset_rows() & ~ticker_rows)
        else:
            rows = ended_rows & (self._row_budget > -2 * _MAX_ROW_BUDGET_FRAMES)
        # Between keyframes something has just changed, so an earlier frame would show another overlay.
        inputs = triple if is_keyframe else (next_frame, frame, next_frame)
        for band in self._list_bands(rows):
            self._row_budget -= 0 if is_keyframe else band.height / height
            self._segmented_gradient[band.slices] = self._gradients[-2][band.slices]
            segmentation = segment_images([each.rgb[band.slices] for each in inputs])
            self._observe_band(frame, frame.luma, segmentation, band)
            self._start_tickers(frame, triple[2], segmentation, band)
        if is_keyframe:
            for track in self._tracks:
                track.count_keyframe()
        mean_length = _HISTORY_INTERVALS * self._interval
        is_mean_due = (position + 1) % (_MEAN_STRIDE * mean_length) == mean_length or position + 1 == len(self._frames)
        if self._finds_faint_logos and is_mean_due:
            self._observe_temporal_mean(frame)
        self._history.append(frame.luma)

    def _is_keyframe(self, position: int) -> bool:
        """The first seconds have twice as many keyframes, so that a short clip gets enough observations too."""
        interval = self._interval // 2 if position < _HISTORY_INTERVALS * self._interval else self._interval
        return position % interval == 0 or position == len(self._frames) - 1

    def _list_bands(self, rows: np.ndarray) -> list[Rect]:
        """Return full-width rectangles that cover the set `rows` and `_CONTEXT_ROWS` around them."""
        padded_rows = dilate((rows & self._allowed_rows)[:, None], _CONTEXT_ROWS)[:, 0]
        return [Rect(0, run.start, self._view.rect.width, len(run)) for run in find_true_runs(padded_rows)]

    def _find_onset_rows(self) -> np.ndarray:
        """Return the rows with many strong edges that are new and that last into the next frame."""
        current = self._gradients[-2]
        magnitude = np.abs(current)
        is_onset = (magnitude > _MIN_ONSET_GRADIENT) & (
            _MIN_STEADINESS * cv2.absdiff(current, self._gradients[-1]) < magnitude
        )
        for earlier in self._gradients[0], self._segmented_gradient:
            is_onset &= 2 * cv2.absdiff(current, earlier) > magnitude
        window_size = tuple(_ONSET_CELL_PX * cells for cells in _ONSET_WINDOW_CELLS)
        counts = cv2.boxFilter(is_onset.view(np.uint8), cv2.CV_16U, window_size, normalize=False)
        min_density = np.interp(-self._row_budget, (-_MAX_ROW_BUDGET_FRAMES, 0), _ONSET_DENSITY_LIMITS)
        min_densities = np.where(self._cue_rows, _CUE_ROW_DENSITY_FACTOR * min_density, min_density)
        rows = counts[:, ::_ONSET_CELL_PX].max(1) > min_densities * np.prod(window_size)
        return rows & (rows.mean() < _MAX_ONSET_HEIGHT_FRACTION)

    def _observe_temporal_mean(self, frame: WorkFrame) -> None:
        luma_sum = frame.luma.astype(np.float32)
        for luma in self._history:
            cv2.accumulate(luma, luma_sum)
        mean_luma = luma_sum / (len(self._history) + 1)
        mean_rgb = replace_luma(np.mean(self._keyframe_rgbs, 0), mean_luma)
        is_still = np.abs(mean_luma - frame.luma).mean() < _MIN_MEAN_DIFFERENCE
        for band in self._list_bands(self._allowed_rows):
            segmentation = segment_watermarks(mean_rgb[band.slices], [_WATERMARK_SCALE])
            if not is_still:
                segmentation = Segmentation(*np.maximum(segmentation, segment_watermarks(mean_rgb[band.slices], [1])))
            self._observe_band(frame, mean_luma, segmentation, band)

    def _observe_band(self, frame: WorkFrame, template: np.ndarray, segmentation: Segmentation, band: Rect) -> None:
        """Add `segmentation`, of `band` in the image with luma `template`, to the visible tracks and start new ones."""
        is_temporal_mean = template is not frame.luma
        # A temporal mean blends consecutive cues, so it describes only what has been there throughout.
        max_first = frame.index - len(self._history) if is_temporal_mean else frame.index
        explained_mask = np.zeros_like(self._allowed_mask)
        permanent_mask = np.zeros_like(self._allowed_mask)
        for track in self._tracks:
            if track.is_visible and track.first < frame.index - _HISTORY_INTERVALS * self._interval:
                permanent_mask[track.band.slices] |= track.seed_mask
                self._last_tracked_indices[track.rect.slices] = frame.index
            if track.is_visible and track.first <= max_first:
                track.check_motion(frame.luma)
                track.add_segmentation(segmentation, band, is_temporal_mean)
                track.add_colors(frame.rgb)
                explained_mask[track.band.slices] |= track.seed_mask
        explained_mask = dilate(explained_mask, _EXPLAINED_RADIUS_PX)
        candidates = sorted(find_candidates(segmentation.overlay), key=lambda candidate: -candidate[1].sum())
        for band_rect, mask in candidates:
            rect = band_rect.to_absolute(band)
            is_new = explained_mask[rect.slices][mask].mean() < _MIN_EXPLAINED_FRACTION
            is_new &= permanent_mask[rect.slices][mask].mean() < _MIN_PERMANENT_FRACTION
            if is_new and self._allowed_mask[rect.slices][mask].any() and len(self._tracks) < _MAX_TRACK_COUNT:
                text = mask & (segmentation.text[band_rect.slices] > _MIN_PROBABILITY)
                track = Track(frame.index, frame.luma, template, rect, mask, text)
                track.add_segmentation(segmentation, band, is_temporal_mean)
                track.add_colors(frame.rgb)
                track.extend_backward(self._iterate_preceding_lumas(frame.index, rect))
                if track.first <= max_first and not (is_temporal_mean and self._overlaps_cue(track)):
                    self._tracks.append(track)

    def _overlaps_cue(self, track: Track) -> bool:
        """Return whether text appeared or vanished by itself at the position of `track` during the history."""
        return bool(np.median(self._last_switch_indices[track.rect.slices]) > track.last - len(self._history))

    def _start_tickers(self, frame: WorkFrame, other: WorkFrame, segmentation: Segmentation, band: Rect) -> None:
        for rect in find_scrolling_rects(segmentation.text, band, frame.luma, other.luma):
            if not any(ticker.rect.intersection(rect).area for ticker in self._tickers):
                ticker = Ticker(frame.index, frame.luma, rect, _HISTORY_INTERVALS * self._interval)
                ticker.extend_backward(self._iterate_preceding_lumas(frame.index, rect))
                self._tickers.append(ticker)

    def _iterate_preceding_lumas(self, index: int, rect: Rect) -> Iterator[np.ndarray]:
        """Yield the luma of the frames before `index`, the nearest first.

        Beyond the history, frames are decoded again, but only back to the end of the latest track at `rect`.
        """
        yield from reversed(self._history)
        min_index = int(np.median(self._last_tracked_indices[rect.slices])) + 1
        for stop in range(index - len(self._history), min_index, -self._interval):
            frames = self._clip.iter_frames(max(stop - self._interval, min_index), stop)
            yield from reversed([self._view.read_luma(frame) for frame in frames])
