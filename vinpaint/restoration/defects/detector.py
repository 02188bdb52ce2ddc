"""Run the stages of defect detection on a stream of frames.

`sensitivity_offset`, which the stages share, is the user's sensitivity mapped from 0..1 to -1..1.
"""

from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

import cv2
import numpy as np

from vinpaint.motion.dense_flow import advect_flow, compute_coarse_flow
from vinpaint.restoration.defects import classifier, dropouts, faint_marks
from vinpaint.restoration.defects.alignment import (
    AlignedNeighbor,
    align_neighbor,
    compute_resolution_scale,
    create_thumbnail,
    find_neighbor_across_cut,
)
from vinpaint.restoration.defects.blocks import find_corrupt_blocks
from vinpaint.restoration.defects.borders import find_picture_rect, measure_borders
from vinpaint.restoration.defects.candidates import CandidateFilter, find_dirt_candidates
from vinpaint.restoration.defects.distinct_frames import DetectorFrame, DistinctFrame, iter_distinct_frames
from vinpaint.restoration.defects.frame_classification import FrameAnalysis, ScoredFrame, collect_defects
from vinpaint.restoration.defects.lines import Line, erase_lines, find_lines
from vinpaint.restoration.defects.rasterization import FrameDefects
from vinpaint.restoration.defects.scratches import is_scratch, observe_lines
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads

DEFECT_KINDS = ("dirt", "scratches", "dropouts", "blocks", "frames")
DEFAULT_SENSITIVITY = 0.5

_COMPARISON_RADIUS = 3
"""The number of distinct frames on each side that a frame is compared with."""
_TRACKING_RADIUS = 6
"""The number of distinct frames on each side through which candidates and lines are tracked."""
CONTEXT_FRAME_COUNT = 2 * _TRACKING_RADIUS
"""The number of frames that the detector needs on each side of a frame range."""

_MIN_FRAME_SIDE = 32
"""In a smaller frame, only the loss of the whole frame is detected."""
_LONG_LINE_SUPPORT = 0.45
"""Lines with more `Line.support` are erased before motion estimation. Shorter ones become dirt candidates."""
_SHIFT_STRIDE = 12
"""The scene's shift is the median of the flow at this stride."""


@dataclass(frozen=True)
class _PreparedFrame:
    source: DistinctFrame
    lines: list[Line]
    segments: list[dropouts.RowSegment]
    gray_without_lines: np.ndarray
    thumbnail: np.ndarray
    """Of `gray_without_lines`, with `segments` erased too."""
    forward_flow: np.ndarray | None = None
    """The flow from `thumbnail` to the next frame's thumbnail."""


def detect_defects(
    frames: Iterable[DetectorFrame], kinds: Collection[str] = DEFECT_KINDS, sensitivity: float = DEFAULT_SENSITIVITY
) -> Generator[FrameDefects]:
    """Yield the defects of `kinds` in each of `frames`. Duplicate frames share one result.

    `sensitivity` ranges from 0 to 1; a higher value detects more.
    """
    sensitivity_offset = 2 * sensitivity - 1
    candidate_filter = partial(classifier.prefilter_candidates, sensitivity_offset=sensitivity_offset)
    scratches: list[Line] = []
    with closing(analyze_frames(frames, candidate_filter, sensitivity_offset)) as analyses:
        for before, (analysis, scored), after in iterate_with_neighbors(_score_frames(analyses), _TRACKING_RADIUS):
            scale = compute_resolution_scale(analysis.shape)
            lines_before, lines_after = ([other.line_observations for other, _ in side] for side in (before, after))
            scratches = [
                observation.line
                for observation in analysis.line_observations
                if is_scratch(observation, lines_before, lines_after, scratches, scale, sensitivity_offset)
            ]
            defects = collect_defects(before, (analysis, scored), after, scratches, kinds, sensitivity_offset)
            yield from repeat(defects, analysis.frame_count)
            if analysis.lost_frame_count:
                is_requested = "frames" in kinds
                lost_frame = FrameDefects(np.full(analysis.shape, is_requested), {"frames": 1} if is_requested else {})
                yield from repeat(lost_frame, analysis.lost_frame_count)


def analyze_frames(
    frames: Iterable[DetectorFrame], candidate_filter: CandidateFilter, sensitivity_offset: float = 0
) -> Generator[FrameAnalysis]:
    """Yield the analysis of each distinct frame. `candidate_filter` is passed to `find_dirt_candidates`."""
    with (
        closing(map_in_threads(_prepare_frame, iter_distinct_frames(frames))) as prepared_frames,
        closing(
            map_in_threads(lambda window: _add_forward_flow(*window[1:]), iterate_with_neighbors(prepared_frames, 1))
        ) as frames_with_flow,
    ):
        yield from map_in_threads(
            lambda window: _analyze_frame(*window, candidate_filter, sensitivity_offset),
            iterate_with_neighbors(frames_with_flow, _COMPARISON_RADIUS),
        )


def _score_frames(analyses: Iterable[FrameAnalysis]) -> Iterator[ScoredFrame]:
    """Yield each analysis with the scores of its candidates, including the penalty for clusters."""
    scored_frames = (
        (item, classifier.score_candidates(item.candidates, item.is_colored, item.shape, item.is_one_sided))
        for item in analyses
    )
    for before, (analysis, scored), after in iterate_with_neighbors(scored_frames, _COMPARISON_RADIUS):
        neighbors = [neighbor for _, neighbor in (*before, *after)]
        yield analysis, classifier.penalize_clusters(scored, neighbors, analysis.shape)


def _prepare_frame(frame: DistinctFrame) -> _PreparedFrame:
    lines = find_lines(frame.gray)
    long_lines = [line for line in lines if line.support > _LONG_LINE_SUPPORT]
    gray_without_lines = erase_lines(frame.gray, long_lines)
    segments = dropouts.find_row_segments(frame.gray)
    thumbnail = frame.thumbnail
    if long_lines or segments:
        thumbnail = create_thumbnail(dropouts.erase_row_segments(gray_without_lines, segments))
    return _PreparedFrame(frame, lines, segments, gray_without_lines, thumbnail)


def _add_forward_flow(frame: _PreparedFrame, after: list[_PreparedFrame]) -> _PreparedFrame:
    return replace(frame, forward_flow=compute_coarse_flow(frame.thumbnail, after[0].thumbnail)) if after else frame


def _analyze_frame(
    before: list[_PreparedFrame],
    frame: _PreparedFrame,
    after: list[_PreparedFrame],
    candidate_filter: CandidateFilter,
    sensitivity_offset: float,
) -> FrameAnalysis:
    """Find the lines, blocks and dirt candidates of `frame`. `before` and `after` start with the nearest frame."""
    source = frame.source
    gray = source.gray
    if min(gray.shape) < _MIN_FRAME_SIDE:
        return FrameAnalysis(gray.shape, source.frame_count, source.lost_frame_count)

    def align_frame(neighbor: _PreparedFrame, flow: np.ndarray) -> AlignedNeighbor:
        return align_neighbor(frame.thumbnail, neighbor.thumbnail, neighbor.source.gray, flow)

    aligned = []
    if before and before[0].forward_flow is not None:
        aligned.append(align_frame(before[0], -advect_flow(before[0].forward_flow, 1)))
    if frame.forward_flow is not None:
        aligned.append(align_frame(after[0], frame.forward_flow))
    previous = aligned[0] if before else None
    following = aligned[-1] if after else None
    borders = measure_borders(gray)
    scene_shift = np.median(following.flow[::_SHIFT_STRIDE, ::_SHIFT_STRIDE], axis=(0, 1)) if following else np.zeros(2)
    analysis = FrameAnalysis(
        gray.shape,
        source.frame_count,
        source.lost_frame_count,
        borders,
        observe_lines(frame.lines, following.flow if following else None, gray.shape),
        [dropouts.observe_segment(segment, gray, previous, following) for segment in frame.segments],
        faint_marks.ResidualFrame(gray, scene_shift, find_picture_rect([borders], gray.shape)),
    )

    sides = [side for side in (before, after) if side]
    cut_side = find_neighbor_across_cut(aligned) if len(aligned) == 2 else None
    if cut_side is not None and len(sides[1 - cut_side]) > 1:
        del aligned[cut_side]
        del sides[cut_side]
    is_one_sided = len(sides) == 1
    if is_one_sided:  # At either end of a shot, the two nearest frames of the shot are the neighbors.
        aligned += [
            align_frame(neighbor, compute_coarse_flow(frame.thumbnail, neighbor.thumbnail))
            for neighbor in sides[0][1:2]
        ]
    if len(aligned) < 2:
        return analysis

    first, second = aligned
    min_difference = cv2.min(cv2.absdiff(gray, first.image), cv2.absdiff(gray, second.image))
    side_images = [[neighbor.source.gray for neighbor in side] for side in sides]
    blocks, animated_rects = find_corrupt_blocks(gray, min_difference, side_images, sensitivity_offset)
    is_original = frame.gray_without_lines == gray
    candidates = find_dirt_candidates(
        frame.gray_without_lines, is_original, first, second, is_one_sided, candidate_filter
    )
    is_colored = classifier.flag_colored_candidates(
        candidates, gray.shape, source.chroma, sides[0][0].source.chroma, first.flow
    )
    return replace(
        analysis,
        cut_side=cut_side,
        candidates=candidates,
        is_colored=is_colored,
        is_one_sided=is_one_sided,
        blocks=blocks,
        animated_rects=animated_rects,
    )
