"""Classify lines as scratches or scene content: a scratch drifts slowly in the frame, a pole moves with the scene.

Distances are in reference pixels (see `compute_resolution_scale`).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vinpaint.restoration.defects.alignment import compute_resolution_scale
from vinpaint.restoration.defects.lines import Line

_MAX_LINK_DISTANCE = 7
"""The largest displacement between consecutive frames within one track."""
_MAX_SCENE_LINE_SPEED = 80
"""The largest displacement per frame at which a fast scene line is searched for."""
_MAX_SCRATCH_SPEED = 2.5
"""The largest mean displacement per frame of a scratch."""
_MAX_SHORT_TRACK_LENGTH = 5
"""In frames. The motion of such a short track is not compared with the scene's."""
_MAX_SIDE_MISMATCH = 2.2
"""A line with a higher `Line.side_mismatch` separates two different images, as in a split screen."""

_MIN_BAR_SUPPORT = 0.3
_MAX_BAR_WIDTH = 10
"""Closer lines are the highlight and the shadow of one bar."""
_MIN_GRID_INTERVAL_COUNT = 3
_MIN_REGULAR_FRACTION = 0.6
_GRID_TOLERANCE = 0.12
"""Lines form a grid if that many of their intervals, and that fraction, are equal within this relative tolerance."""
_MAX_GRID_FRAME_FRACTION = 0.25
"""A line is scene content if it belongs to a grid in a larger fraction of its track."""

_SCORE_PER_SENSITIVITY = 0.2
_MAX_HAIRLINE_WIDTH = 3
_WIDTH_PENALTY = 0.14
"""Subtracted from the score for each pixel of width beyond `_MAX_HAIRLINE_WIDTH`."""
_MAX_VERTICAL_SLOPE = 0.004
_SLOPE_PENALTY = 22
"""Subtracted from the score for each unit of slope beyond `_MAX_VERTICAL_SLOPE`, up to `_MAX_SLOPE_PENALTY`."""
_MAX_SLOPE_PENALTY = 0.28
_MIN_SHORT_TRACK_SCORE = 0.6
_MIN_INDEPENDENT_MOTION_SCORE = 0.4
_MIN_HAIRLINE_SCORE = 0.85

_MAX_JITTER = 0.6
"""A line whose position varies by less is stationary."""
_INDEPENDENT_MOTION_RATIO = 0.5
"""A line moves independently if its range relative to the scene exceeds this fraction of the scene's, plus jitter."""
_HAIRLINE_MOTION_RATIO = 0.3
"""The corresponding fraction for a full-height hairline."""
_MAX_SLOW_SCENE_RANGE = 3
"""A known scratch remains one while the scene moves by less than this."""
_MIN_CORRELATED_SCENE_RANGE = 0.5
_MIN_PARALLAX_RATIO = 0.4
_MAX_PARALLAX_RATIO = 4
"""The limits on the range of a scene line's position relative to that of the scene around it."""
_MIN_SCENE_CORRELATION = 0.5


class LineObservation(NamedTuple):
    """A line in one frame, with the scene's motion around it."""

    line: Line
    scene_shift: float
    """The horizontal displacement of the scene to the next frame, in pixels."""
    is_in_grid: bool
    """Whether the lines of its frame stand at regular intervals, as in a cage or a fence."""


type _ObservationsByFrame = Sequence[Sequence[LineObservation]]


def observe_lines(lines: Sequence[Line], flow: np.ndarray | None, shape: tuple[int, ...]) -> list[LineObservation]:
    """Observe the `lines` of a frame of `shape`. `flow`, at any resolution, leads to the next frame."""
    positions = np.sort([line.x for line in lines if line.support > _MIN_BAR_SUPPORT])
    is_grid = _is_grid(positions / compute_resolution_scale(shape))
    return [LineObservation(line, _sample_scene_shift(line, flow, shape), is_grid) for line in lines]


def _is_grid(positions: np.ndarray) -> bool:
    """Return whether the sorted line `positions` form bars at mostly equal intervals."""
    if len(positions) <= _MIN_GRID_INTERVAL_COUNT:
        return False
    bars = np.split(positions, np.flatnonzero(np.diff(positions) > _MAX_BAR_WIDTH) + 1)
    intervals = np.diff([bar.mean() for bar in bars])
    is_similar = np.abs(intervals[:, None] - intervals) < _GRID_TOLERANCE * intervals
    regular_count = is_similar.sum(axis=0).max(initial=0)
    return bool(regular_count >= max(_MIN_GRID_INTERVAL_COUNT, _MIN_REGULAR_FRACTION * len(intervals)))


def _sample_scene_shift(line: Line, flow: np.ndarray | None, shape: tuple[int, ...]) -> float:
    if flow is None:
        return 0.0
    rows, columns = line.pixel_indices
    shifts = flow[rows[::4, 0] * flow.shape[0] // shape[0], columns[::4, 0] * flow.shape[1] // shape[1], 0]
    return float(np.median(shifts))


def is_scratch(
    observation: LineObservation,
    before: _ObservationsByFrame,
    after: _ObservationsByFrame,
    previous_scratches: Sequence[Line],
    resolution_scale: float,
    sensitivity_offset: float,
) -> bool:
    """Return whether `observation` is a scratch.

    `before` and `after` hold the lines of the surrounding frames, nearest first. `previous_scratches` holds the lines
    that were classified as scratches in the previous frame.
    """
    earlier = _track_line(observation, before, _MAX_LINK_DISTANCE * resolution_scale)
    later = _track_line(observation, after, _MAX_LINK_DISTANCE * resolution_scale)
    track = [*reversed(earlier), observation, *later]
    support, core_width, slope, side_mismatch = np.median(
        [(line.support, line.core_width / resolution_scale, line.slope, line.side_mismatch) for line, *_ in track],
        axis=0,
    )
    if side_mismatch > _MAX_SIDE_MISMATCH or np.mean([item.is_in_grid for item in track]) > _MAX_GRID_FRAME_FRACTION:
        return False
    # A wide or slanted line is more likely to be scene content, such as a rope or a door frame.
    width_penalty = _WIDTH_PENALTY * max(core_width - _MAX_HAIRLINE_WIDTH, 0)
    slope_penalty = np.clip(_SLOPE_PENALTY * (slope - _MAX_VERTICAL_SLOPE), 0, _MAX_SLOPE_PENALTY)
    score = support + (_SCORE_PER_SENSITIVITY * sensitivity_offset - width_penalty - slope_penalty)

    if len(track) <= min(_MAX_SHORT_TRACK_LENGTH, len(before) + len(after)):
        # A fast scene line reappears at a greater distance in the frame beyond either end of the track.
        track_ends = (track[0], before[len(earlier) :]), (track[-1], after[len(later) :])
        return score > _MIN_SHORT_TRACK_SCORE and not any(
            _track_line(end, frames[:1], _MAX_SCENE_LINE_SPEED * resolution_scale) for end, frames in track_ends
        )

    line_positions = np.array([line.x for line, *_ in track]) / resolution_scale
    scene_positions = np.cumsum([0, *(item.scene_shift / resolution_scale for item in track[:-1])])
    if abs(line_positions[-1] - line_positions[0]) > _MAX_SCRATCH_SPEED * (len(track) - 1):
        return False
    is_known = any(line is scratch for line, *_ in track for scratch in previous_scratches)
    if not is_known and correlates_with_scene(line_positions, scene_positions):
        return False
    scene_range = np.ptp(scene_positions)
    relative_range = np.ptp(line_positions - scene_positions)
    moves_independently = relative_range > _MAX_JITTER + _INDEPENDENT_MOTION_RATIO * scene_range
    if moves_independently or (is_known and scene_range < _MAX_SLOW_SCENE_RANGE):
        return score > _MIN_INDEPENDENT_MOTION_SCORE
    # Without clear relative motion, only a full-height hairline can be distinguished from scene content.
    return (
        score > _MIN_HAIRLINE_SCORE
        and core_width <= _MAX_HAIRLINE_WIDTH
        and (np.ptp(line_positions) < _MAX_JITTER or relative_range > _HAIRLINE_MOTION_RATIO * scene_range)
    )


def _track_line(start: LineObservation, frames: _ObservationsByFrame, max_distance_px: float) -> list[LineObservation]:
    """Return the nearest line of the same sign in each of `frames`, up to the first frame that has none."""
    track = [start]
    for observations in frames:
        x = track[-1].line.x
        matches = [
            other
            for other in observations
            if other.line.sign == start.line.sign and abs(other.line.x - x) <= max_distance_px
        ]
        if not matches:
            break
        track.append(min(matches, key=lambda match: abs(match.line.x - x)))
    return track[1:]


def correlates_with_scene(line_positions: np.ndarray, scene_positions: np.ndarray) -> bool:
    """Return whether the line moves in proportion to the scene, as an object at another depth does."""
    scene_range = np.ptp(scene_positions)
    if scene_range < _MIN_CORRELATED_SCENE_RANGE:
        return False
    if not _MIN_PARALLAX_RATIO < np.ptp(line_positions) / scene_range < _MAX_PARALLAX_RATIO:
        return False
    return bool(np.corrcoef(line_positions, scene_positions)[0, 1] > _MIN_SCENE_CORRELATION)
