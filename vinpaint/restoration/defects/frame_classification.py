"""Decide which of the possible defects in one frame's analysis are real, given the surrounding frames."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from vinpaint.restoration.defects import classifier, dropouts, faint_marks
from vinpaint.restoration.defects.alignment import compute_resolution_scale
from vinpaint.restoration.defects.borders import find_picture_rect
from vinpaint.restoration.defects.candidates import DirtCandidates
from vinpaint.restoration.defects.lines import Line
from vinpaint.restoration.defects.rasterization import DefectCanvas, FrameDefects
from vinpaint.restoration.defects.scratches import LineObservation
from vinpaint.utils.geometry import Rect

_FAINT_MARK_DIRT_COUNTS = (1.5, 3)
_FAINT_MARK_CONTRASTS = (9, 4)
"""The minimum contrast of a faint mark, by `count_confident_dirt`. On a cleaner reel, none is searched for."""
_DIRT_COUNT_PER_SENSITIVITY = 2


@dataclass(frozen=True)
class FrameAnalysis:
    """The possible defects of one distinct frame, before classification."""

    shape: tuple[int, ...]
    frame_count: int
    """The number of consecutive input frames that show this image."""
    lost_frame_count: int
    """The number of lost frames that follow them."""
    borders: Sequence[int] = (0, 0, 0, 0)
    """The result of `measure_borders`."""
    line_observations: Sequence[LineObservation] = ()
    segment_observations: Sequence[dropouts.SegmentObservation] = ()
    residuals: faint_marks.ResidualFrame | None = None
    cut_side: int | None = None
    """0 if the previous frame belongs to another shot, and 1 if the next one does."""
    candidates: DirtCandidates = field(default_factory=DirtCandidates.create_empty)
    is_colored: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """One flag for each candidate."""
    is_one_sided: bool = False
    """Whether both aligned neighbors lie on the same side in time, as at either end of a shot."""
    blocks: Sequence[Rect] = ()
    animated_rects: Sequence[Rect] = ()


type ScoredFrame = tuple[FrameAnalysis, classifier.ScoredCandidates]


def collect_defects(
    before: Sequence[ScoredFrame],
    current: ScoredFrame,
    after: Sequence[ScoredFrame],
    scratches: Sequence[Line],
    kinds: Collection[str],
    sensitivity_offset: float,
) -> FrameDefects:
    """Classify the remaining candidates of `current`, and draw those of `kinds` together with `scratches`."""
    analysis, scored = current
    scale = compute_resolution_scale(analysis.shape)
    analyses_before, analyses_after = ([other for other, _ in side] for side in (before, after))
    scored_before, scored_after = ([other for _, other in side] for side in (before, after))
    segments_before, segments_after = ([other.segment_observations for other, _ in side] for side in (before, after))
    dropout_rects = [
        observation.segment.rect
        for observation in analysis.segment_observations
        if dropouts.is_dropout(observation, segments_before, segments_after, scale)
    ]
    dirt_indices = classifier.select_dirt(scored, scored_before, scored_after, scale, sensitivity_offset)
    borders = [other.borders for other in (*analyses_before, analysis, *analyses_after)]
    picture = find_picture_rect(borders, analysis.shape)
    canvas = DefectCanvas(analysis.shape, picture, kinds)
    # The bars of a cage are erased in the current frame only, so parts of them become dirt candidates.
    has_grid = any(
        item.is_in_grid for other in (*analyses_before, analysis, *analyses_after) for item in other.line_observations
    )
    bar_rects = [
        Rect(
            int(line.left_columns.min()), line.top, line.width + int(np.ptp(line.left_columns)), len(line.left_columns)
        )
        for line, *_ in (analysis.line_observations if has_grid else ())
        if not any(line is scratch for scratch in scratches)
    ]
    spots = [analysis.candidates.get_points(index) for index in dirt_indices]
    canvas.add_spots(spots, excluded_rects=[*analysis.blocks, *analysis.animated_rects, *dropout_rects, *bar_rects])
    canvas.add_rects("blocks", analysis.blocks, margin_px=1)
    canvas.add_rects("dropouts", dropout_rects, margin_px=0)
    canvas.add_scratches(scratches)

    dirt_count = classifier.count_confident_dirt([*scored_before, scored, *scored_after])
    dirt_count += _DIRT_COUNT_PER_SENSITIVITY * sensitivity_offset
    if dirt_count >= _FAINT_MARK_DIRT_COUNTS[0] and analysis.residuals:
        earlier = _list_shot_residuals(analysis, analyses_before, side_index=0)
        frames = [*reversed(earlier), analysis.residuals, *_list_shot_residuals(analysis, analyses_after, side_index=1)]
        if len(frames) > faint_marks.COMPARISON_RADIUS and "dirt" in kinds:
            min_contrast = float(np.interp(dirt_count, _FAINT_MARK_DIRT_COUNTS, _FAINT_MARK_CONTRASTS))
            canvas.add_faint_marks(faint_marks.find_faint_marks(frames, len(earlier), min_contrast))
        if len(frames) > faint_marks.COMPARISON_RADIUS and "scratches" in kinds:
            canvas.add_faint_scratches(*faint_marks.find_faint_scratches(frames, len(earlier)))
    return canvas.get_defects()


def _list_shot_residuals(
    analysis: FrameAnalysis, side: Sequence[FrameAnalysis], side_index: int
) -> list[faint_marks.ResidualFrame]:
    """Return the residuals of the nearest frames of `side`, up to a cut. `side_index` is 0 for the earlier frames."""
    residuals = []
    for nearer, farther in pairwise([analysis, *side[: faint_marks.COMPARISON_RADIUS]]):
        if nearer.cut_side == side_index or farther.residuals is None:
            break
        residuals.append(farther.residuals)
    return residuals
