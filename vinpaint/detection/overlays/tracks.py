"""Follow one candidate overlay through time, by comparing each frame's luma gradients with a template."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.detection.overlays.glyph_changes import find_changed_columns
from vinpaint.detection.overlays.segmentation import Segmentation, replace_luma
from vinpaint.detection.overlays.switches import Switch
from vinpaint.utils.geometry import Rect

_MARGIN_PX = 24
"""The width of the surroundings of a candidate, and the largest motion that is searched for."""
_BAND_MARGIN_PX = 44
_SURROUNDINGS_GAP_PX = 4
_MIN_TEXT_FRACTION = 0.15
_MIN_TEXT_AREA_PX = 500
_MIN_CORRELATION = 0.5
_MIN_CORRELATION_IN_MOTION = 0.3
"""The first template holds the texture behind the overlay too, which a moving scene takes away."""
_MIN_GAIN = 0.5
_MAX_GAIN = 3
_MIN_CORRELATION_AT_FULL_GAIN = 0.15
"""Texture behind a translucent overlay lowers the correlation, but not the gain."""
_MAX_CORRELATION_DROP = 0.3
"""A larger drop from one frame to the next ends a track, unless the surroundings change and the gain stays."""
_MIN_FADE_STEP = 0.03
_MAX_FADE_GAIN = 0.9
_MIN_SHIFTED_CORRELATION = 0.6
_MIN_SHIFT_ADVANTAGE = 0.1
_MIN_REST_FRAMES = 8
_MIN_REST_CORRELATION = 0.9
_MAX_FIRST_STEP_PX = 8
_NOISE_ENERGY = 150.0
"""The squared Sobel response of a flat area with compression noise."""
_MAX_STILL_CHANGE = 0.2
"""Surroundings with a lower `_compute_change` are the same."""
_MIN_SCENE_CHANGE = 0.5
_MAX_NOISE_DEVIATION = 3
_MIN_MOVING_FRACTION = 0.8
_MAX_FADE_CORRELATION = 0.55
_MIN_CUE_CORRELATION = 0.8
_MAX_ABSENT_ENERGY_RATIO = 0.25


class _Match(NamedTuple):
    """The least-squares factor from the template's gradients to a frame's, and their normalized correlation."""

    gain: float
    correlation: float
    gradients: np.ndarray
    surroundings: np.ndarray
    """The frame's gradients around the candidate."""


@dataclass
class _Walk:
    """The state of following a track in one direction of time."""

    last_match: _Match
    steady_luma: np.ndarray
    """The luma of the track's band in the latest frame that is not in a fade."""
    frame_count: int = 0
    fade_match: _Match | None = None
    """The latest frame after the overlay stopped matching. It belongs to a fade if the next one has a lower gain."""
    is_finished: bool = False
    has_switched: bool = False
    """Whether the overlay stopped matching while its surroundings stayed."""


def _compute_gradients(luma: np.ndarray) -> np.ndarray:
    """Return the horizontal and vertical Sobel responses, float32 (2, height, width)."""
    return np.stack([cv2.Sobel(luma, cv2.CV_32F, 1, 0), cv2.Sobel(luma, cv2.CV_32F, 0, 1)])


def _compute_change(first: np.ndarray, second: np.ndarray) -> float:
    """Return 0 for equal gradient vectors, and up to about 1 for unrelated ones that are well above the noise."""
    difference = first - second
    return float(difference @ difference / (first @ first + second @ second + _NOISE_ENERGY * len(first) + 1))


def contains_text(mask: np.ndarray, text: np.ndarray) -> bool:
    """Return whether `text`, a part of the bitmap `mask`, is large enough to be more than a false response."""
    return bool(text.sum() >= min(_MIN_TEXT_FRACTION * mask.sum(), _MIN_TEXT_AREA_PX))


class Track:
    """A candidate that the segmenter marked as `mask`, which covers `rect`, in frame `index`.

    `band` is the full-width rectangle around it, over which luma and the segmenter's output are averaged.
    """

    def __init__(
        self, index: int, luma: np.ndarray, template: np.ndarray, rect: Rect, mask: np.ndarray, text: np.ndarray
    ) -> None:
        """`luma` is the whole frame, and `template` the luma of the image that was segmented."""
        frame_rect = Rect(0, 0, *luma.shape[::-1])
        self.rect = rect
        self._window = rect.expand(_MARGIN_PX).intersection(frame_rect)
        self.band = rect.pad(frame_rect.width, _BAND_MARGIN_PX).intersection(frame_rect)
        self.seed_mask = np.zeros((self.band.height, self.band.width), bool)
        self.seed_mask[rect.to_relative(self.band).slices] = mask
        self._window_slices = self._window.to_relative(self.band).slices
        matched_mask = np.zeros_like(self.seed_mask)
        # Consecutive cues may share a panel, so only their text is matched.
        matched_mask[rect.to_relative(self.band).slices] = text if contains_text(mask, text) else mask
        self._support = dilate(matched_mask[self._window_slices].copy())
        self._support_indices = np.flatnonzero(self._support)
        self._support_rows = self._support_indices // self._window.width
        self._surrounding_mask = ~dilate(self.seed_mask[self._window_slices].copy(), _SURROUNDINGS_GAP_PX)
        self._surrounding_indices = np.flatnonzero([self._surrounding_mask] * 2)

        self._seed_index = index
        self._seed_luma = template[self._window.slices].astype(np.float32)
        self._luma_sum = template[self.band.slices].astype(np.float64)
        self._luma_square_sum = np.square(self._luma_sum)
        self._luma_count = 1
        self._update_template()
        self._seed_match = self._match_frame(luma)
        self._backward = _Walk(self._seed_match, luma[self.band.slices])
        self._forward = _Walk(self._seed_match, luma[self.band.slices])
        self._segmentation_sums = np.zeros((2, len(Segmentation._fields), *self.seed_mask.shape), np.float32)
        self._segmentation_weights = np.zeros((2, 1, self.band.height, 1), np.float32)
        self._color_sum = np.zeros((*self.seed_mask.shape, 3), np.float32)
        self._color_count = 0
        self._correlation_sum = 0.0

        self.keyframe_count = 0
        self.has_moved = False
        """Whether the template was found at another position."""
        self._scene_change = 0.0
        self.change_count = 0
        """In how many frames some glyphs were replaced, like the digits of a clock."""
        self.changed_columns = np.zeros(self.band.width, bool)
        self.switches: list[Switch] = []
        """At the first and at the last frame, unless the clip ends there."""

    @property
    def first(self) -> int:
        return self._seed_index - self._backward.frame_count

    @property
    def last(self) -> int:
        return self._seed_index + self._forward.frame_count

    @property
    def is_visible(self) -> bool:
        """Whether the candidate matched in the latest frame."""
        return self._forward.fade_match is None

    @property
    def is_finished(self) -> bool:
        return self._forward.is_finished

    @property
    def outlasts_scene(self) -> bool:
        """Whether the surroundings changed while the candidate stayed."""
        return self._scene_change > _MIN_SCENE_CHANGE

    @property
    def is_cue(self) -> bool:
        """Whether the candidate matched closely until the latest frame, in which it vanished entirely."""
        fade_match = self._forward.fade_match
        has_vanished = fade_match is not None and fade_match.gain < _MIN_GAIN and not self.has_moved
        return has_vanished and self.mean_correlation > _MIN_CUE_CORRELATION

    @property
    def has_switched(self) -> bool:
        """Whether the candidate appeared or vanished while its surroundings stayed."""
        return self._backward.has_switched or self._forward.has_switched

    @property
    def is_lost(self) -> bool:
        """Whether the candidate may still be there. At a cut, its contrast with the background can vanish too."""
        return not (self.is_cue and self._forward.has_switched)

    @property
    def mean_correlation(self) -> float:
        return self._correlation_sum / max(self._luma_count - 1, 1)

    @property
    def mean_luma(self) -> np.ndarray:
        return (self._luma_sum / self._luma_count).astype(np.float32)

    def extend_backward(self, lumas: Iterable[np.ndarray]) -> None:
        """Move `first` back over `lumas`, the preceding frames with the nearest first, while the candidate is there."""
        for luma in lumas:
            self._advance_walk(self._backward, luma)
            if self._backward.is_finished:
                break
        else:
            self._finish_at_boundary(self._backward)

    def extend_forward(self, luma: np.ndarray | None) -> None:
        """Process the next frame, or None at the end of the clip."""
        if luma is None:
            self._finish_at_boundary(self._forward)
        else:
            self._advance_walk(self._forward, luma)

    def add_segmentation(self, segmentation: Segmentation, rect: Rect, is_temporal_mean: bool) -> None:
        """Accumulate the segmenter's output for `rect`, which has the full width, in the latest frame."""
        overlap = rect.intersection(self.band)
        if not rect.y <= self.rect.y < self.rect.bottom <= rect.bottom:
            return
        # The squared contrast, so that frames within a fade count less.
        weight = max(self._forward.last_match.gain, _MIN_FADE_STEP) ** 2 * self._template_energy
        rows = overlap.to_relative(self.band).slices[0]
        maps = np.stack([values[overlap.to_relative(rect).slices] for values in segmentation])
        self._segmentation_sums[int(is_temporal_mean), :, rows] += weight * maps
        self._segmentation_weights[int(is_temporal_mean), :, rows] += weight

    def add_colors(self, rgb: np.ndarray) -> None:
        """Accumulate the color in `band` from the latest frame, which was segmented, unless it is in a fade."""
        if self._forward.last_match.gain > _MIN_GAIN:
            self._color_sum += rgb[self.band.slices]
            self._color_count += 1

    def compute_mean_color(self) -> np.ndarray:
        """Return float32 RGB over `band`, with the luma of all frames and the chroma of the segmented ones."""
        return replace_luma(self._color_sum / max(self._color_count, 1), self.mean_luma)

    def count_keyframe(self) -> None:
        """Count the latest frame, which was segmented as a whole, unless the candidate is in a fade."""
        self.keyframe_count += self._forward.last_match.gain > _MIN_GAIN

    def compute_luma_deviation(self) -> np.ndarray:
        """Return the standard deviation over time of each pixel of `band`, in luma levels."""
        variance = self._luma_square_sum / self._luma_count - np.square(self._luma_sum / self._luma_count)
        return np.sqrt(variance.clip(0)).astype(np.float32)

    def is_surrounded_by_motion(self) -> bool:
        """Return whether nearly all of the surroundings have changed, and not only the part where somebody passed."""
        deviations = self.compute_luma_deviation()[self._window_slices][self._surrounding_mask]
        return int((deviations > _MAX_NOISE_DEVIATION).sum()) > _MIN_MOVING_FRACTION * len(deviations)

    def compute_segmentations(self) -> tuple[Segmentation, Segmentation]:
        """Return the mean output over `band` for single frames, and the watermark segmenter's for temporal means."""
        means = self._segmentation_sums / np.maximum(self._segmentation_weights, np.finfo(np.float32).tiny)
        return Segmentation(*means[0]), Segmentation(*means[1])

    def check_motion(self, luma: np.ndarray, radius_px: int = _MARGIN_PX) -> None:
        """Set `has_moved` if the first template matches `luma` clearly better up to `radius_px` away."""
        inner = self.rect.to_relative(self._window)
        support = self._support[inner.slices].astype(np.float32)
        template = cv2.Laplacian(self._seed_luma, cv2.CV_32F, ksize=3)[inner.slices] * support
        detail = cv2.Laplacian(luma[self._window.slices], cv2.CV_32F, ksize=3)
        products = cv2.matchTemplate(detail, template, cv2.TM_CCORR)
        energies = cv2.matchTemplate(detail * detail, support, cv2.TM_CCORR) + _NOISE_ENERGY * support.sum() / 10
        correlations = products / np.sqrt(energies * np.square(template).sum() + 1)
        unshifted = max(correlations[inner.y, inner.x], self._match_frame(luma).correlation - _MIN_SHIFT_ADVANTAGE)
        threshold = max(unshifted + _MIN_SHIFT_ADVANTAGE, _MIN_SHIFTED_CORRELATION)
        shifts = Rect(inner.x, inner.y, 1, 1).expand(radius_px).intersection(Rect(0, 0, *correlations.shape[::-1]))
        self.has_moved |= bool(correlations[shifts.slices].max() > threshold)

    def _extract_features(self, gradients: np.ndarray) -> np.ndarray:
        """Return the candidate's `gradients` without their row means, which all lines of one font have in common."""
        values = gradients.reshape(2, -1).take(self._support_indices, 1)
        row_means = np.bincount(self._support_rows, values[1]) / np.maximum(np.bincount(self._support_rows), 1)
        values[1] -= row_means[self._support_rows]
        return values.ravel()

    def _update_template(self) -> None:
        self._template = self._extract_features(_compute_gradients(self.mean_luma[self._window_slices]))
        self._template_energy = float(self._template @ self._template) + 1

    def _match_frame(self, luma: np.ndarray) -> _Match:
        gradients = _compute_gradients(luma[self._window.slices])
        values = self._extract_features(gradients)
        product = float(values @ self._template)
        correlation = product / (self._template_energy * (float(values @ values) + 1)) ** 0.5
        surroundings = gradients.take(self._surrounding_indices)
        return _Match(product / self._template_energy, correlation, gradients, surroundings)

    def _advance_walk(self, walk: _Walk, luma: np.ndarray) -> None:
        match = self._match_frame(luma)
        if walk.fade_match is not None:
            if _MIN_FADE_STEP + max(match.gain, 0) < walk.fade_match.gain < _MAX_GAIN:
                walk.frame_count += 1
                walk.last_match = walk.fade_match
                walk.fade_match = match
            else:
                walk.is_finished = True
                energy = np.square(self._extract_features(match.gradients)).sum()
                is_replaced = bool(energy >= _MAX_ABSENT_ENERGY_RATIO * self._template_energy)
                self.switches.append(Switch(luma[self.band.slices].copy(), walk.steady_luma, is_replaced))
            return
        is_scene_still = _compute_change(match.surroundings, walk.last_match.surroundings) < _MAX_STILL_CHANGE
        if not self._is_continuation(match, walk, is_scene_still):
            walk.fade_match = match
            walk.has_switched = is_scene_still
            # What has rested starts to move slowly. A match farther away is the same word in another cue.
            has_rested = (
                is_scene_still and self._luma_count > _MIN_REST_FRAMES and self.mean_correlation > _MIN_REST_CORRELATION
            )
            self.check_motion(luma, _MAX_FIRST_STEP_PX if has_rested else _MARGIN_PX)
            walk.is_finished = self.has_moved
            return
        self._record_frame(luma, match, walk.last_match)
        walk.frame_count += 1
        walk.last_match = match
        if match.gain > _MAX_FADE_GAIN:
            walk.steady_luma = luma[self.band.slices]

    def _is_continuation(self, match: _Match, walk: _Walk, is_scene_still: bool) -> bool:
        has_dropped = walk.last_match.correlation - match.correlation > _MAX_CORRELATION_DROP
        has_gain_jumped = match.gain > _MAX_GAIN or (match.gain < _MIN_GAIN and walk.frame_count > 0)
        if has_dropped and (is_scene_still or has_gain_jumped):
            return False
        if match.gain > _MIN_GAIN:
            return match.correlation > _MIN_CORRELATION_AT_FULL_GAIN
        return match.correlation > (_MIN_CORRELATION if is_scene_still else _MIN_CORRELATION_IN_MOTION)

    def _record_frame(self, luma: np.ndarray, match: _Match, previous_match: _Match) -> None:
        if min(match.correlation, previous_match.correlation) > _MAX_FADE_CORRELATION:
            scene_change = _compute_change(match.surroundings, self._seed_match.surroundings)
            self._scene_change = max(self._scene_change, scene_change)
            columns = find_changed_columns(
                match.gradients[0], previous_match.gradients[0], self._support, self._surrounding_mask, self.rect.height
            )
            if columns is not None:
                self.changed_columns[self._window_slices[1]] |= columns
                self.change_count += 1
        cv2.accumulate(luma[self.band.slices], self._luma_sum)
        cv2.accumulateSquare(luma[self.band.slices], self._luma_square_sum)
        self._luma_count += 1
        self._correlation_sum += match.correlation
        if self._luma_count.bit_count() <= 2:
            self._update_template()

    def _finish_at_boundary(self, walk: _Walk) -> None:
        walk.is_finished = True
        if walk.fade_match and _MIN_FADE_STEP < walk.fade_match.gain < walk.last_match.gain < _MAX_FADE_GAIN:
            walk.frame_count += 1
