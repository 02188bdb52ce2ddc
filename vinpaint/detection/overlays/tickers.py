"""Find and follow text that scrolls evenly along fixed rows while the rest of the frame does not."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from vinpaint.bitmaps import find_true_runs
from vinpaint.utils.geometry import Rect

_MIN_TEXT_PROBABILITY = 0.4
_MIN_TEXT_WIDTH_FRACTION = 0.08
_MIN_HEIGHT_PX = 5
_MAX_SHIFT_PX = 48
_MIN_CORRELATION = 0.7
_MIN_SHIFT_ADVANTAGE = 0.15
_MAX_SCENE_CORRELATION = 0.4
"""A frame whose other rows match this well at the text's shift is panning."""
_NOISE_ENERGY = 150.0
_MARGIN_PX = 24
_MIN_ACTIVITY_FRACTION = 0.1


def _compute_gradient(luma: np.ndarray) -> np.ndarray:
    """Return the horizontal gradient, smoothed so that a shift by half a pixel hardly changes it."""
    return cv2.blur(cv2.Sobel(luma, cv2.CV_32F, 1, 0), (3, 1))


def _correlate_shifts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation of two gradient images for each horizontal shift from -_MAX_SHIFT_PX to _MAX_SHIFT_PX."""
    padded = np.pad(second, ((0, 0), (_MAX_SHIFT_PX, _MAX_SHIFT_PX)))
    energy = (np.square(first).sum() + np.square(second).sum()) / 2 + _NOISE_ENERGY * first.size
    return cv2.matchTemplate(padded, first, cv2.TM_CCORR)[0] / energy


def _find_scroll_shift(first: np.ndarray, second: np.ndarray) -> int:
    """Return by how many pixels the gradient image `first` moved right in `second`, or 0 if it did not scroll."""
    correlations = _correlate_shifts(first, second)
    threshold = max(_MIN_CORRELATION, correlations[_MAX_SHIFT_PX] + _MIN_SHIFT_ADVANTAGE)
    return int(correlations.argmax()) - _MAX_SHIFT_PX if correlations.max() > threshold else 0


def find_scrolling_rects(text: np.ndarray, band: Rect, luma: np.ndarray, other_luma: np.ndarray) -> Iterator[Rect]:
    """Yield the rows of each line in `text`, the probability over `band`, that scrolls while the scene does not."""
    for rows in find_true_runs((text > _MIN_TEXT_PROBABILITY).mean(1) > _MIN_TEXT_WIDTH_FRACTION):
        rect = band._replace(y=band.y + rows.start, height=len(rows))
        if rect.height < _MIN_HEIGHT_PX:
            continue
        if shift := _find_scroll_shift(*(_compute_gradient(each[rect.slices]) for each in (luma, other_luma))):
            scene_rows = np.r_[: max(rect.y - rect.height, 0) : 4, rect.bottom + rect.height : len(luma) : 4]
            scenes = (_compute_gradient(each)[scene_rows] for each in (luma, other_luma))
            if len(scene_rows) and _correlate_shifts(*scenes)[_MAX_SHIFT_PX + shift] < _MAX_SCENE_CORRELATION:
                yield rect


class Ticker:
    """Scrolling text in the rows of `rect`. It ends when nothing has scrolled there for `max_pause` frames."""

    def __init__(self, index: int, luma: np.ndarray, rect: Rect, max_pause: int) -> None:
        self.rect = rect
        self.band = rect.pad(0, _MARGIN_PX).intersection(Rect(0, 0, *luma.shape[::-1]))
        self.first = index
        self.last = index
        self.is_finished = False
        self.shifts: list[int] = []
        """The shift in each of the first frames that scrolled."""
        self._index = index
        self._max_pause = max_pause
        self._gradient = _compute_gradient(luma[rect.slices])
        self._activity = np.zeros(rect.width, np.float32)
        self._luma_sum = luma[self.band.slices].astype(np.float32)
        self._luma_count = 1

    @property
    def mean_luma(self) -> np.ndarray:
        return self._luma_sum / self._luma_count

    def compute_extent(self) -> Rect:
        """Return the part of `rect` through which text has passed."""
        columns = np.flatnonzero(self._activity >= _MIN_ACTIVITY_FRACTION * self._activity.mean())
        return self.rect._replace(x=int(columns[0]), width=int(columns[-1] - columns[0]) + 1)

    def extend_backward(self, lumas: Iterable[np.ndarray]) -> None:
        """Move `first` back over `lumas`, the preceding frames with the nearest first."""
        following = self._gradient
        for distance, luma in enumerate(lumas, 1):
            gradient = _compute_gradient(luma[self.rect.slices])
            if self._record_scroll(luma, gradient, following):
                self.first = self._index - distance
            elif self.first - (self._index - distance) > self._max_pause:
                break
            following = gradient

    def extend_forward(self, luma: np.ndarray | None) -> None:
        """Process the next frame, or None at the end of the clip."""
        self._index += 1
        if luma is not None:
            gradient = _compute_gradient(luma[self.rect.slices])
            if self._record_scroll(luma, self._gradient, gradient):
                self.last = self._index
            self._gradient = gradient
        self.is_finished = luma is None or self._index - self.last > self._max_pause

    def _record_scroll(self, luma: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> bool:
        shift = _find_scroll_shift(earlier, later)
        if shift:
            self.shifts += [shift] if len(self.shifts) < 2 * self._max_pause else []
            self._activity += np.abs(later - earlier).sum(0)
            self._luma_sum += luma[self.band.slices]
            self._luma_count += 1
        return bool(shift)
