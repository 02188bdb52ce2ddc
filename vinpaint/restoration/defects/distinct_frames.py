"""Reduce a stream of frames to distinct frames: merge duplicates, and count lost frames instead of passing them on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.motion.dense_flow import compute_coarse_flow
from vinpaint.restoration import duplicates
from vinpaint.restoration.defects.alignment import align_neighbor, create_thumbnail
from vinpaint.restoration.patch_matching import mark_all_known
from vinpaint.utils.sliding_window import iterate_with_neighbors

_MAX_LOST_RUN_LENGTH = 6
"""A longer run of blank frames is treated as content."""
_MAX_FLAT_RANGE = 8
"""A frame is blank if its smoothed thumbnail spans fewer luma levels."""
_MAX_NOISE_CONTRAST_RATIO = 0.25
"""A frame is noise if smoothing leaves less than this fraction of its standard deviation."""
_MIN_CONTRAST = 6
"""The contrast that the frames on both sides of a lost run must have."""
_FADE_CONTRAST_RATIO = 0.8
"""A frame beside a blank run is part of a fade if its contrast is below this fraction of the next frame's."""
_MAX_SAME_SHOT_ERROR_RATIO = 0.65
"""Two frames belong to one shot if their alignment error is below this fraction of their contrast."""


class DetectorFrame(NamedTuple):
    """The detector's input for one frame."""

    gray: np.ndarray
    """(height, width) uint8 luma."""
    chroma: np.ndarray = np.zeros((1, 1, 2), np.float32)
    """(h, w, 2) float32 at any resolution: two color differences on the scale of `gray`, 0 for neutral colors."""


@dataclass
class DistinctFrame:
    """An image that one or more consecutive input frames show."""

    gray: np.ndarray
    chroma: np.ndarray
    thumbnail: np.ndarray
    contrast: float
    """The standard deviation of the smoothed thumbnail."""
    is_blank: bool
    """Whether the image is uniform or noise."""
    frame_count: int = 1
    """The number of input frames that show the image."""
    lost_frame_count: int = 0
    """The number of lost input frames that follow them."""


def iter_distinct_frames(frames: Iterable[DetectorFrame]) -> Iterator[DistinctFrame]:
    """Yield the distinct frames. Their `frame_count` and `lost_frame_count` add up to the number of `frames`."""
    pending = None
    for before, frame, after in iterate_with_neighbors(_merge_duplicates(frames), _MAX_LOST_RUN_LENGTH + 1):
        if pending and frame.is_blank and _is_lost_frame(before, after):
            pending.lost_frame_count += frame.frame_count
            continue
        if pending:
            yield pending
        pending = frame
    if pending:
        yield pending


def _merge_duplicates(frames: Iterable[DetectorFrame]) -> Iterator[DistinctFrame]:
    frames_with_changes = (
        (frame, duplicates.measure_change(before[0].gray, frame.gray) if before else duplicates.MAX_CHANGE)
        for before, frame, _ in iterate_with_neighbors(frames, 1)
    )
    pending = None
    for before, current, after in iterate_with_neighbors(frames_with_changes, duplicates.CONTEXT_RADIUS):
        changes = [change for _, change in (*reversed(before), current, *after)]
        if pending and duplicates.is_duplicate(changes, len(before)):
            pending.frame_count += 1
            continue
        if pending:
            yield pending
        pending = _create_distinct_frame(current[0])
    if pending:
        yield pending


def _create_distinct_frame(frame: DetectorFrame) -> DistinctFrame:
    gray = mark_all_known(frame.gray)
    thumbnail = create_thumbnail(gray)
    smoothed = cv2.blur(thumbnail, (5, 5))[2::3, 2::3]
    contrast = float(smoothed.std())
    is_blank = np.ptp(smoothed) < _MAX_FLAT_RANGE or contrast < _MAX_NOISE_CONTRAST_RATIO * gray[::9, ::9].std()
    return DistinctFrame(gray, frame.chroma, thumbnail, contrast, bool(is_blank))


def _is_lost_frame(before: Sequence[DistinctFrame], after: Sequence[DistinctFrame]) -> bool:
    """Return whether a blank frame is in a short blank run that interrupts one shot without a fade.

    `before` and `after` are the frames around it, nearest first.
    """
    bounding_frames = []
    run_length = 1
    for side in (before, after):
        blank_count = next((index for index, frame in enumerate(side) if not frame.is_blank), len(side))
        if blank_count == len(side):
            return False
        max_contrast = max(frame.contrast for frame in side[blank_count : blank_count + 2])
        if side[blank_count].contrast < max(_MIN_CONTRAST, _FADE_CONTRAST_RATIO * max_contrast):
            return False
        bounding_frames.append(side[blank_count])
        run_length += blank_count
    first, last = bounding_frames
    flow = compute_coarse_flow(first.thumbnail, last.thumbnail)
    error = align_neighbor(first.thumbnail, last.thumbnail, last.thumbnail, flow).error
    max_error = _MAX_SAME_SHOT_ERROR_RATIO * min(first.contrast, last.contrast)
    return run_length <= _MAX_LOST_RUN_LENGTH and error < max_error
