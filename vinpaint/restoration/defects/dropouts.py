"""Detect tape dropouts and horizontal scratches: thin segments that follow the scan lines of a uint8 luma frame.

A segment is a defect if it exists for a few frames only, or if it jumps up and down independently of the scene.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.restoration.defects.alignment import AlignedNeighbor, compute_resolution_scale
from vinpaint.restoration.defects.scratches import correlates_with_scene
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import kernel

_COLUMN_STRIDE = 4
"""Segments are searched in the columns at this stride."""
_MAX_RIDGE_RADIUS = 3
"""The largest distance from a ridge pixel to the rows it is compared with, in reference pixels."""
_MIN_RIDGE_CONTRAST = 20
_MIN_LENGTH_FRACTION = 0.08
"""Of the frame's width."""
_MIN_LENGTH_PX = 28
_MAX_SEGMENTS_PER_SIGN = 10
_MAX_SLANT_PX = 0.15
"""The largest vertical distance between the centers of a segment's left and right halves."""
_MAX_RIDGE_DENSITY = 0.3
"""A higher fraction of ridge pixels in the nearby rows indicates a texture, such as blinds or interlace combing."""
_SURROUNDING_ROW_COUNT = 8
_EDGE_CONTRAST_FRACTION = 0.2
"""A segment ends where its contrast falls below this fraction of the median."""
_SAME_LUMA_TOLERANCE = 3
"""A segment also continues through pixels of its own luma, where the scene may be too similar to leave a ridge."""
_MAX_GAP_PX = 6

_MAX_ABSENT_FRACTION = 0.5
"""A neighbor lacks a segment if its pixels reach less than this fraction of the segment's contrast."""
_MAX_LINK_DISTANCE = 24
"""The largest displacement between consecutive frames within one track, in reference pixels."""
_MIN_LINK_OVERLAP = 0.6
"""The intersection over union of the columns of two linked segments."""
_MAX_TRANSIENT_LENGTH = 3
"""In frames."""
_MIN_DISPLACED_FRACTION = 0.5
"""Of the frames of a longer track. It rejects a track that alternates between parallel lines of the scene."""
_MIN_JUMP_PX = 0.7
_MIN_RELATIVE_JUMP_PX = 0.35
"""The smallest jump in the frame, and relative to the scene."""
_MIN_REVERSAL_COUNT = 2


class RowSegment(NamedTuple):
    """A thin horizontal segment in one frame."""

    rect: Rect
    sign: int
    """1 if the segment is brighter than the rows around it, -1 if darker."""
    y: float
    """The subpixel row of its center."""
    contrast: float


class SegmentObservation(NamedTuple):
    """A segment, compared with the aligned previous and next frames."""

    segment: RowSegment
    scene_shift: float
    """The vertical displacement of the scene to the next frame, in pixels."""
    is_absent_before: bool
    is_absent_after: bool
    """Whether that frame lacks the segment in its row and in the adjacent rows."""
    is_displaced: bool
    """Whether either frame lacks the segment in its own row."""


type _ObservationsByFrame = Sequence[Sequence[SegmentObservation]]


def find_row_segments(gray: np.ndarray) -> list[RowSegment]:
    """Return the dark and then the bright segments of `gray`."""
    max_radius = round(_MAX_RIDGE_RADIUS * compute_resolution_scale(gray.shape))
    min_length = round(max(_MIN_LENGTH_FRACTION * gray.shape[1], _MIN_LENGTH_PX) / _COLUMN_STRIDE) | 1
    samples = np.ascontiguousarray(gray[:, ::_COLUMN_STRIDE])
    segments: list[RowSegment] = []
    for sign, image in (-1, ~samples), (1, samples):
        ridges = _compute_ridge_contrast(image, max_radius)
        # The opening leaves in each run the contrast that all of its samples reach.
        runs = cv2.morphologyEx(ridges, cv2.MORPH_OPEN, np.ones((1, min_length), np.uint8), borderValue=(0,))
        for _ in range(_MAX_SEGMENTS_PER_SIGN):
            y, x = divmod(int(runs.argmax()), runs.shape[1])
            if runs[y, x] < _MIN_RIDGE_CONTRAST:
                break
            threshold = runs[y, x] // 2
            left, right = _find_run(runs[y] > threshold, x)
            nearby_rows = slice(max(y - _SURROUNDING_ROW_COUNT, 0), y + _SURROUNDING_ROW_COUNT + 1)
            is_ridge = ridges[nearby_rows, left:right] > threshold
            core = Rect(left * _COLUMN_STRIDE, y, (right - left - 1) * _COLUMN_STRIDE + 1, 1)
            is_line = right - left >= min_length and is_ridge.mean() < _MAX_RIDGE_DENSITY
            if is_line and (segment := _measure_segment(gray, sign, core, max_radius)):
                segments.append(segment)
                rect = segment.rect
                runs[rect.y : rect.bottom, rect.x // _COLUMN_STRIDE : rect.right // _COLUMN_STRIDE + 1] = 0
            runs[max(y - 1, 0) : y + 2, left:right] = 0
    return segments


def erase_row_segments(gray: np.ndarray, segments: Sequence[RowSegment]) -> np.ndarray:
    """Return a copy of `gray` in which each of `segments` is replaced by the mean of the rows above and below it."""
    result = gray.copy()
    for rect, *_ in segments:
        result[rect.slices] = gray[[rect.y - 1, rect.bottom], rect.x : rect.right].mean(axis=0)
    return result


def observe_segment(
    segment: RowSegment, gray: np.ndarray, previous: AlignedNeighbor | None, following: AlignedNeighbor | None
) -> SegmentObservation:
    """Compare `segment` of `gray` with the adjacent frames, either of which is None at an end of the clip."""
    row = round(segment.y)
    columns = slice(segment.rect.x, segment.rect.right)

    def is_absent(neighbor: AlignedNeighbor | None, radius_px: int = 1) -> bool:
        if neighbor is None:
            return True
        nearby_rows = segment.sign * neighbor.image[max(row - radius_px, 0) : row + radius_px + 1, columns].astype(
            np.int16
        )
        excess = segment.sign * gray[row, columns].astype(np.int16) - nearby_rows.max(axis=0)
        return bool(np.median(excess) > (1 - _MAX_ABSENT_FRACTION) * segment.contrast)

    scene_shift = 0.0
    if following is not None:
        flow = following.flow
        flow_columns = np.arange(columns.start, columns.stop, _COLUMN_STRIDE) * flow.shape[1] // gray.shape[1]
        scene_shift = float(np.median(flow[row * len(flow) // len(gray), flow_columns, 1]))
    is_displaced = any(is_absent(neighbor, 0) for neighbor in (previous, following) if neighbor)
    return SegmentObservation(segment, scene_shift, is_absent(previous), is_absent(following), is_displaced)


def is_dropout(
    observation: SegmentObservation, before: _ObservationsByFrame, after: _ObservationsByFrame, resolution_scale: float
) -> bool:
    """Return whether `observation` is a defect. `before` and `after` hold the surrounding frames, nearest first."""
    earlier, later = (
        _track_segment(observation, side, _MAX_LINK_DISTANCE * resolution_scale) for side in (before, after)
    )
    track = [*reversed(earlier), observation, *later]
    if len(track) <= min(_MAX_TRANSIENT_LENGTH, len(before) + len(after)):
        # At an end of the clip, a segment that stays for two frames may be scene content that stays for longer.
        is_bounded = len(track) == 1 or (len(earlier) < len(before) and len(later) < len(after))
        return is_bounded and track[0].is_absent_before and track[-1].is_absent_after
    if np.mean([item.is_displaced for item in track]) < _MIN_DISPLACED_FRACTION:
        return False
    rows = np.array([item.segment.y for item in track])
    scene_rows = np.cumsum([0, *(item.scene_shift for item in track[:-1])])
    is_erratic = _is_erratic(rows, _MIN_JUMP_PX) and _is_erratic(rows - scene_rows, _MIN_RELATIVE_JUMP_PX)
    return is_erratic and not correlates_with_scene(rows, scene_rows)


def _compute_ridge_contrast(image: np.ndarray, max_radius: int) -> np.ndarray:
    """Return how much brighter each pixel is than two rows at equal distances, with small horizontal gaps closed."""
    contrast = np.zeros_like(image)
    for radius in {1, 2, max_radius}:
        if len(image) > 2 * radius:
            inner = slice(radius, -radius)
            background = cv2.max(image[: -2 * radius], image[2 * radius :])
            contrast[inner] = cv2.max(contrast[inner], cv2.subtract(image[inner], background))
    return cv2.morphologyEx(contrast, cv2.MORPH_CLOSE, np.ones((1, 3), np.uint8))


def _measure_segment(gray: np.ndarray, sign: int, core: Rect, max_radius: int) -> RowSegment | None:
    """Return the segment around the single row `core`, or None unless it is a ridge that follows the scan lines."""
    top = max(core.y - max_radius - 1, 0)
    peak = core.y - top
    rows = sign * gray[top : core.y + max_radius + 2].astype(np.float32)
    core_rows = rows[:, core.x : core.right]
    half_width = core.width // 2
    halves = core_rows[:, : 2 * half_width].reshape(-1, 2, half_width).sum(axis=2).T / half_width
    halves -= np.maximum(halves[:, :peak].min(axis=1), halves[:, peak + 1 :].min(axis=1))[:, None]
    profile = halves.mean(axis=0)
    contrast = float(profile[peak])
    if halves[:, peak].min() < _MIN_RIDGE_CONTRAST:
        return None
    first, stop = _find_run(profile > _EDGE_CONTRAST_FRACTION * contrast, peak)
    if first == 0 or stop == len(profile) or stop - first > max_radius + 1:
        return None
    weights = np.maximum(halves[:, first:stop], 0)
    centers = top + weights @ np.arange(first, stop) / weights.sum(axis=1)
    if np.ptp(centers) > _MAX_SLANT_PX:
        return None
    is_ridge = rows[peak] - np.maximum(rows[first - 1], rows[stop]) > _EDGE_CONTRAST_FRACTION * contrast
    is_inside = is_ridge | (np.abs(rows[peak] - np.median(core_rows[peak])) <= _SAME_LUMA_TOLERANCE)
    is_inside[core.x : core.right] = True
    gap_kernel = np.ones((1, _MAX_GAP_PX + 1), np.uint8)
    is_closed = cv2.morphologyEx(is_inside[None].view(np.uint8), cv2.MORPH_CLOSE, gap_kernel)[0].view(bool)
    left, right = _find_run(is_closed, core.x)
    return RowSegment(Rect(left, top + first, right - left, stop - first), sign, float(centers.mean()), contrast)


@kernel
def _find_run(flags: np.ndarray, index: int) -> tuple[int, int]:
    """Return the start and stop of the run of set bool `flags` at `index`, or before it if that flag is not set."""
    start = index
    while start > 0 and flags[start - 1]:
        start -= 1
    stop = index
    while stop < len(flags) and flags[stop]:
        stop += 1
    return start, stop


def _track_segment(
    start: SegmentObservation, frames: _ObservationsByFrame, max_distance_px: float
) -> list[SegmentObservation]:
    """Return the nearest similar segment in each of `frames`, up to the first frame that has none."""
    track = [start]
    for observations in frames:
        last = track[-1].segment
        matches = [other for other in observations if _can_link(last, other.segment, max_distance_px)]
        if not matches:
            break
        track.append(min(matches, key=lambda match: abs(match.segment.y - last.y)))
    return track[1:]


def _can_link(first: RowSegment, second: RowSegment, max_distance_px: float) -> bool:
    overlap = min(first.rect.right, second.rect.right) - max(first.rect.x, second.rect.x)
    is_overlapping = overlap > _MIN_LINK_OVERLAP * (first.rect.width + second.rect.width - overlap)
    return is_overlapping and first.sign == second.sign and abs(first.y - second.y) <= max_distance_px


def _is_erratic(rows: np.ndarray, min_jump_px: float) -> bool:
    """Return whether the jumps between consecutive `rows` change direction repeatedly."""
    steps = np.diff(rows)
    directions = np.sign(steps[np.abs(steps) > min_jump_px])
    return bool(np.count_nonzero(np.diff(directions)) >= _MIN_REVERSAL_COUNT)
