"""Detect faint specks, mottling and faint lasting scratches in the smooth areas of a dirty reel.

Each frame is reduced to its residual: the difference from its local median, which flicker does not affect. A mark is
an isolated peak of the residual that lasts for at most three frames, as a codec may repeat it, and follows no path.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vinpaint.restoration.defects.alignment import compute_resolution_scale
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import inline, kernel

COMPARISON_RADIUS = 3
"""The number of frames on each side that a frame is compared with."""

_MOTTLE_DOWNSCALE = 3
"""Mottling is detected as specks in a frame that is this many times smaller."""
_MOTTLE_CONTRAST_RATIO = 0.7
"""The minimum contrast of mottling, relative to that of a speck."""
_MAX_MOTTLE_PEAK_RATIO = 1.3
"""The limit on the speck residual within `_SPECK_PEAK_KERNEL` of mottling, relative to the mottling's contrast."""
_SPECK_PEAK_KERNEL = np.ones((7, 7), np.uint8)
_BACKGROUND_MEDIAN_SIZE = 5
"""At half size."""
_ACTIVITY_SCALE = 32
_MAX_ACTIVITY_RESIDUAL = 5
"""Residuals are clipped to this level in `ResidualFrame.activity`, so that a single speck has little weight."""
_COARSE_ACTIVITY_BLUR_SIZE = (9, 9)
_MAX_ADJACENT_ACTIVITY = 1.6
_MAX_OWN_ACTIVITY = 1.9
"""A mark is searched for where the activity, in levels, is below these limits in the adjacent frames and its own."""
_ACTIVITY_BLUR_SIZE = (17, 17)
_ACTIVITY_WEIGHT = 2
"""A seed exceeds the minimum contrast plus this multiple of the mean absolute residual around it."""
_MAX_CONTRAST = 45
"""A stronger mark is left to the dirt classifier."""
_EDGE_CONTRAST_FRACTION = 0.3
_MAX_MARK_AREA = 200
_PRESENCE_FRACTION = 0.55
"""Another pixel resembles a mark if its residual reaches this fraction of the mark's contrast."""
_FLAT_RADIUS_PX = 3
"""A frame is flat at a mark's position if no pixel within this distance resembles the mark."""
_RING_RADIUS_PX = 6
_MAX_RING_FRACTION = 0.06
"""The fraction of the pixels around a mark that may resemble it."""
_MAX_OBJECT_SPEED = 32
"""In residual pixels per frame, relative to the scene."""
_MAX_SCENE_SPEED = 6
"""In reference pixels per frame. In a faster pan, the scene's own fine texture cannot be told from faint marks."""
_MIN_PATH_FRAME_COUNT = 4
"""A mark is a moving object if this many other frames show it on one straight path."""

_BAND_COUNT = 4
_PROFILE_ROW_STRIDE = 3
_MAX_PROFILE_RESIDUAL = 4
"""Residuals are clipped to this level in column profiles, so that scene detail has little weight."""
_MIN_BAND_CONTRAST = 0.35
_MIN_SCRATCH_CONTRAST = 1.2
"""A scratch exceeds `_MIN_BAND_CONTRAST` in every band, and this level in the smooth areas."""
_MAX_SCRATCH_ACTIVITY = 1.5
"""A faint scratch is measured and masked only where the activity is lower. Elsewhere, texture hides it."""
_MIN_SMOOTH_FRACTION = 0.25
"""Of the pixels in a scratch's column."""
_EDGE_HALO_FRACTION = 0.04
"""Sharpening leaves lines within this fraction of the picture's width from its edges."""


@dataclass(frozen=True)
class ResidualFrame:
    """A frame whose residuals are computed on first use, so that a clean clip does not pay for them."""

    gray: np.ndarray
    scene_shift: np.ndarray
    """The median (dx, dy) of the scene to the next frame, in pixels."""
    picture: Rect
    """The area inside the frame's borders."""

    @cached_property
    def interior(self) -> Rect:
        """`picture` without the halo that sharpening leaves along its vertical edges."""
        margin_px = round(_EDGE_HALO_FRACTION * self.picture.width)
        return self.picture._replace(x=self.picture.x + margin_px, width=self.picture.width - 2 * margin_px)

    @cached_property
    def specks(self) -> np.ndarray:
        """The int8 residual at about the reference resolution."""
        return _compute_residual(self.gray, round(compute_resolution_scale(self.gray.shape)))

    @cached_property
    def mottle(self) -> np.ndarray:
        return _compute_residual(self.gray, round(_MOTTLE_DOWNSCALE * compute_resolution_scale(self.gray.shape)))

    @cached_property
    def activity(self) -> np.ndarray:
        """The local mean magnitude of `mottle`, in units of 1 / `_ACTIVITY_SCALE` levels. It is low in smooth areas."""
        magnitude = np.minimum(np.abs(self.mottle).view(np.uint8), _MAX_ACTIVITY_RESIDUAL)
        scale = magnitude.shape[1] / self.gray.shape[1]
        left, top, width, height = (round(scale * value) for value in self.interior)
        inner = magnitude[top : top + height, left : left + width] * np.uint8(_ACTIVITY_SCALE)
        activity = cv2.blur(inner, _COARSE_ACTIVITY_BLUR_SIZE)
        bottom, right = np.subtract(magnitude.shape, inner.shape) - (top, left)
        return cv2.copyMakeBorder(activity, top, bottom, left, right, cv2.BORDER_REPLICATE)

    @cached_property
    def column_profiles(self) -> np.ndarray:
        """(2, `_BAND_COUNT` + 1, width): the negated and the plain mean of `specks` in each column.

        The mean is taken over each band of rows, and last over the smooth pixels if there are enough.
        """
        rows = self.specks[::_PROFILE_ROW_STRIDE].clip(-_MAX_PROFILE_RESIDUAL, _MAX_PROFILE_RESIDUAL)
        is_smooth = _resize_mask(self.activity < round(_MAX_SCRATCH_ACTIVITY * _ACTIVITY_SCALE), rows.shape)
        smooth_counts = is_smooth.sum(0, np.int16)
        smooth_sums = (rows * is_smooth).sum(0, np.int16) * (smooth_counts > _MIN_SMOOTH_FRACTION * len(rows))
        band_means = [band.sum(0, np.int16) / len(band) for band in np.array_split(rows, _BAND_COUNT)]
        means = np.array([*band_means, smooth_sums / np.maximum(smooth_counts, 1)], np.float32)
        return np.stack([-means, means])


def find_faint_marks(frames: Sequence[ResidualFrame], index: int, min_contrast: float) -> np.ndarray:
    """Return the bool mask of the specks and mottling in `frames[index]`. `frames` are consecutive and of one shot."""
    frame = frames[index]
    shape = frame.gray.shape
    scene_positions = np.cumsum([np.zeros(2), *(other.scene_shift for other in frames[:-1])], axis=0)
    if np.abs(np.diff(scene_positions, axis=0)).max(axis=1).mean() > _MAX_SCENE_SPEED * compute_resolution_scale(shape):
        return np.zeros(shape, bool)
    # The details of a moving object are transient too, but the object leaves activity in the adjacent frames.
    adjacent_activities = [frames[other].activity for other in (index - 1, index + 1) if 0 <= other < len(frames)]
    adjacent_activity = cv2.addWeighted(adjacent_activities[0], 0.5, adjacent_activities[-1], 0.5, 0)
    is_smooth = adjacent_activity < round(_MAX_ADJACENT_ACTIVITY * _ACTIVITY_SCALE)
    is_smooth &= frame.activity < round(_MAX_OWN_ACTIVITY * _ACTIVITY_SCALE)
    speck_magnitude = np.abs(frame.specks).view(np.uint8)
    mottle_magnitude = np.abs(frame.mottle).view(np.uint8)
    is_speck_seed = _find_seeds(speck_magnitude, min_contrast) & _resize_mask(is_smooth, speck_magnitude.shape)
    is_mottle_seed = _find_seeds(mottle_magnitude, _MOTTLE_CONTRAST_RATIO * min_contrast) & is_smooth
    # A strong speck also leaves a peak at the lower resolution, where its mask would be far too large.
    if is_mottle_seed.any():
        speck_peaks = cv2.resize(cv2.dilate(speck_magnitude, _SPECK_PEAK_KERNEL), mottle_magnitude.shape[::-1])
        is_mottle_seed &= speck_peaks <= np.float32(_MAX_MOTTLE_PEAK_RATIO) * mottle_magnitude

    scene_offsets = scene_positions - scene_positions[index]
    mask = np.zeros(shape, bool)
    for residuals, is_seed in (
        ([other.specks for other in frames], is_speck_seed),
        ([other.mottle for other in frames], is_mottle_seed),
    ):
        if len(seeds := np.flatnonzero(is_seed)):
            marks = _select_marks(np.stack(residuals), index, seeds, scene_offsets * is_seed.shape[1] / shape[1])
            mask |= _resize_mask(cv2.dilate(marks, np.ones((3, 3), np.uint8)), shape)
    return mask


def find_faint_scratches(frames: Sequence[ResidualFrame], index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bool mask and the columns of the full-height lines that stay in place in most of `frames`."""
    frame = frames[index]
    width = frame.specks.shape[1]
    profiles = np.stack([other.column_profiles for other in frames])
    tolerant_profiles = cv2.dilate(profiles.reshape(-1, width), np.ones((1, 3), np.uint8)).reshape(profiles.shape)
    lasting_contrasts = np.sort(tolerant_profiles[:, :, -1], axis=0)[len(frames) // 3]
    positions = np.arange(width) * frame.gray.shape[1] / width
    is_scratch = (
        (tolerant_profiles.mean(axis=0).min(axis=1) > _MIN_BAND_CONTRAST)
        & (lasting_contrasts > _MIN_SCRATCH_CONTRAST)
        & (profiles[index, :, -1] > _MIN_SCRATCH_CONTRAST)
        & (positions > frame.interior.x)
        & (positions < frame.interior.right)
    ).any(axis=0)
    columns = positions[np.diff(np.r_[0, is_scratch]) > 0]
    if not len(columns):
        return np.zeros(frame.gray.shape, bool), columns
    is_visible = _resize_mask(frame.activity < round(_MAX_SCRATCH_ACTIVITY * _ACTIVITY_SCALE), frame.specks.shape)
    mask = cv2.dilate((is_visible & is_scratch).view(np.uint8), np.ones((1, 3), np.uint8))
    return _resize_mask(mask, frame.gray.shape), columns


def _compute_residual(gray: np.ndarray, downscale_factor: int) -> np.ndarray:
    size = (gray.shape[1] // downscale_factor, gray.shape[0] // downscale_factor)
    image = gray if downscale_factor == 1 else cv2.resize(cv2.blur(gray, (downscale_factor, downscale_factor)), size)
    half_size = cv2.resize(image, (size[0] // 2, size[1] // 2))
    background = cv2.resize(cv2.medianBlur(half_size, _BACKGROUND_MEDIAN_SIZE), size)
    return cv2.subtract(cv2.GaussianBlur(image, (3, 3), 0), background, dtype=cv2.CV_8S)


def _find_seeds(magnitude: np.ndarray, min_contrast: float) -> np.ndarray:
    activity = cv2.blur(magnitude, _ACTIVITY_BLUR_SIZE)
    return cv2.addWeighted(magnitude, 1, activity, -_ACTIVITY_WEIGHT, 1 - min_contrast) > 0


def _resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), shape[::-1]).view(bool)


@inline
def _has_peak(residual: np.ndarray, y: int, x: int, radius: int, sign: int, level: float) -> bool:
    """Return whether `sign` times `residual` reaches `level` within `radius` of (y, x)."""
    for i in range(max(y - radius, 0), min(y + radius + 1, residual.shape[0])):
        for j in range(max(x - radius, 0), min(x + radius + 1, residual.shape[1])):
            if sign * residual[i, j] >= level:
                return True
    return False


@inline
def _is_transient(residuals: np.ndarray, index: int, y: int, x: int, sign: int, level: float) -> bool:
    """Return whether a frame on each side lacks the peak at (y, x). One side may end early instead."""
    is_absent_before = False
    is_absent_after = False
    for other in range(len(residuals)):
        if other != index and not _has_peak(residuals[other], y, x, _FLAT_RADIUS_PX, sign, level):
            is_absent_before |= other < index
            is_absent_after |= other > index
    if is_absent_before:
        return is_absent_after or len(residuals) - 1 - index < COMPARISON_RADIUS - 1
    return is_absent_after and index < COMPARISON_RADIUS - 1


@inline
def _is_on_path(
    residuals: np.ndarray, index: int, y: int, x: int, sign: int, level: float, offsets: np.ndarray
) -> bool:
    """Return whether the peak at (y, x) moves at a constant velocity relative to the scene's (T, 2) `offsets`."""
    frame_count, height, width = residuals.shape
    for step in (-1, 1):
        if not 0 <= index + step < frame_count:
            continue
        center_x = x + round(offsets[index + step, 0])
        center_y = y + round(offsets[index + step, 1])
        for i in range(max(center_y - _MAX_OBJECT_SPEED, 0), min(center_y + _MAX_OBJECT_SPEED + 1, height)):
            for j in range(max(center_x - _MAX_OBJECT_SPEED, 0), min(center_x + _MAX_OBJECT_SPEED + 1, width)):
                if sign * residuals[index + step, i, j] < level:
                    continue
                match_count = 0
                for other in range(frame_count):
                    distance = other - index
                    row = y + round(offsets[other, 1]) + step * distance * (i - center_y)
                    column = x + round(offsets[other, 0]) + step * distance * (j - center_x)
                    match_count += distance != 0 and _has_peak(
                        residuals[other], row, column, abs(distance), sign, level
                    )
                if match_count >= min(_MIN_PATH_FRAME_COUNT, frame_count - 1):
                    return True
    return False


@inline
def _grow_mark(residual: np.ndarray, sign: int, level: float, is_visited: np.ndarray, points: np.ndarray) -> int:
    """Append to `points` the pixels that reach `level` and are connected to `points[0]`, and return their number."""
    area = 1
    head = 0
    is_visited[points[0, 0], points[0, 1]] = True
    while head < area:
        for i in range(max(points[head, 0] - 1, 0), min(points[head, 0] + 2, residual.shape[0])):
            for j in range(max(points[head, 1] - 1, 0), min(points[head, 1] + 2, residual.shape[1])):
                if area < len(points) and not is_visited[i, j] and sign * residual[i, j] >= level:
                    is_visited[i, j] = True
                    points[area, 0] = i
                    points[area, 1] = j
                    area += 1
        head += 1
    return area


@inline
def _is_isolated(residual: np.ndarray, points: np.ndarray, level: float) -> bool:
    """Return whether few pixels around `points` reach `level` in magnitude."""
    top = bottom = points[0, 0]
    left = right = points[0, 1]
    peak_count = 0
    for n in range(len(points)):
        top = min(top, points[n, 0])
        bottom = max(bottom, points[n, 0])
        left = min(left, points[n, 1])
        right = max(right, points[n, 1])
        peak_count -= abs(residual[points[n, 0], points[n, 1]]) >= level
    ring_area = -len(points)
    for i in range(max(top - _RING_RADIUS_PX, 0), min(bottom + _RING_RADIUS_PX + 1, residual.shape[0])):
        for j in range(max(left - _RING_RADIUS_PX, 0), min(right + _RING_RADIUS_PX + 1, residual.shape[1])):
            ring_area += 1
            peak_count += abs(residual[i, j]) >= level
    return peak_count <= _MAX_RING_FRACTION * ring_area


@kernel
def _select_marks(residuals: np.ndarray, index: int, seeds: np.ndarray, scene_offsets: np.ndarray) -> np.ndarray:
    """Return the uint8 mask of the marks in `residuals[index]` whose peaks are among the flat indices `seeds`."""
    residual = residuals[index]
    marks = np.zeros(residual.shape, np.uint8)
    is_visited = np.zeros(residual.shape, np.bool_)
    points = np.empty((_MAX_MARK_AREA, 2), np.int64)
    for seed in seeds:
        y = seed // residual.shape[1]
        x = seed % residual.shape[1]
        sign = 1 if residual[y, x] > 0 else -1
        contrast = sign * residual[y, x]
        level = _PRESENCE_FRACTION * contrast
        if marks[y, x] or contrast > _MAX_CONTRAST or _has_peak(residual, y, x, 2, sign, contrast + 1.0):
            continue
        if not _is_transient(residuals, index, y, x, sign, level):
            continue
        points[0, 0] = y
        points[0, 1] = x
        area = _grow_mark(residual, sign, _EDGE_CONTRAST_FRACTION * contrast, is_visited, points)
        is_mark = (
            area < _MAX_MARK_AREA
            and _is_isolated(residual, points[:area], level)
            and not _is_on_path(residuals, index, y, x, sign, level, scene_offsets)
        )
        for n in range(area):
            is_visited[points[n, 0], points[n, 1]] = False
            marks[points[n, 0], points[n, 1]] |= is_mark
    return marks
