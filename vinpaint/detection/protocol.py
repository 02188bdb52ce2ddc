"""The interface of a detector: its input, its result and its methods.

Masks and rectangles are in display orientation and in the clip's own pixels, so their frame is `DisplayGeometry.size`.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Protocol, TypedDict

import numpy as np

from vinpaint.detection.overlay import Overlay
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.masks.frame_ranges import find_frame_ranges, format_frame_range
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip
from vinpaint.utils.geometry import Rect

_MAX_WARNING_GAP_FRAMES = 5


@dataclass(frozen=True)
class DetectionContext:
    """The input that all detectors of a job share."""

    clip: Clip
    frames: range
    """The indices of the frames that need a mask."""
    cuts: Callable[[], Sequence[int]]
    """Returns the indices of the frames that start a new shot. The first call decodes `frames`."""
    work_dir: Path
    progress: Callable[[int, int], None] = lambda done, total: None

    @cached_property
    def analysis(self) -> SharedAnalysis:
        """The results that one detector computes and the others reuse."""
        return SharedAnalysis(self.clip, self.work_dir)

    def get_shot(self, index: int) -> range:
        """Return the part of `frames` that is in the same shot as frame `index`."""
        boundaries = [self.frames.start, *self.cuts(), self.frames.stop]
        stop_position = bisect_right(boundaries, index)
        return range(boundaries[stop_position - 1], boundaries[stop_position])

    def list_shots(self) -> list[range]:
        """Return `frames` split at the cuts."""
        return [self.get_shot(start) for start in (self.frames.start, *self.cuts())]

    def list_masked_shots(self, masks: MaskStore) -> list[range]:
        """Return the shots on which `masks` is not empty."""
        return [shot for shot in self.list_shots() if masks.pixel_counts[shot.start : shot.stop].any()]


# The field names of `Detection` and `DetectionResult` are keys in checkpoint files.
@dataclass(frozen=True)
class Detection:
    """An object that is visible from frame `first` to frame `last`, both included, and stays within `rect`."""

    kind: str
    name: str
    first: int
    last: int
    rect: Rect


class FrameWarning(TypedDict):
    """A probable fault in the result from frame `first` to frame `last`, both included. It is a report entry."""

    kind: str
    first: int
    last: int
    message: str


def create_warning(kind: str, frames: range, cause: str) -> FrameWarning:
    return {"kind": kind, "first": frames[0], "last": frames[-1], "message": f"{format_frame_range(frames)}: {cause}"}


def create_warnings(kind: str, is_flagged: np.ndarray, frames: range, cause: str) -> list[FrameWarning]:
    """Return a warning for each range of `frames` on which `is_flagged` is set. Ranges that are close are joined."""
    indices = np.flatnonzero(is_flagged)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > _MAX_WARNING_GAP_FRAMES + 1) + 1) if len(indices) else []
    return [create_warning(kind, frames[run[0] : run[-1] + 1], cause) for run in runs]


@dataclass(frozen=True)
class DetectionResult:
    """The detections of one detector, and its messages for the user."""

    finds: list[Detection]
    misses: list[str] = field(default_factory=list)
    """One message for each target that was not found or was lost. Any of them fails the job without --allow-missing."""
    notices: list[str] = field(default_factory=list)
    overlays: list[Overlay] = field(default_factory=list)
    """The overlays that make up the masks, ordered by first frame. A checkpoint of vinpaint 0.1 has none."""
    warnings: list[FrameWarning] = field(default_factory=list)
    is_plain_track: bool = False
    """Whether the masks are a segmenter's outlines. A tracker's checkpoint of vinpaint 0.1 holds widened masks."""


class Detector(Protocol):
    """A source of masks. Its constructor validates the arguments against the clip and does no expensive work."""

    stored_name: str
    """Names the detector's file in a resume directory, so it must not change."""

    def detect(self, context: DetectionContext, masks: MaskStore) -> DetectionResult:
        """Merge the detected pixels of each frame of `context.frames` into `masks`."""

    def detect_preview(self, context: DetectionContext, frames: Sequence[int]) -> dict[int, np.ndarray]:
        """Return masks by frame index within a few seconds: for some of `frames`, or for frames that are cheaper."""


def collect_detections(
    masks: MaskStore, frames: range, kind: str, name: str, size: tuple[int, int]
) -> Iterator[Detection]:
    """Yield a detection for each range within `frames` that has masks, scaled to a frame of `size` (width, height)."""
    for frame_range in find_frame_ranges(masks, frames, present=True):
        rect = reduce(Rect.union, map(masks.get_bounds, frame_range))
        left = int(rect.x * size[0] / masks.frame_rect.width)
        top = int(rect.y * size[1] / masks.frame_rect.height)
        right = math.ceil(rect.right * size[0] / masks.frame_rect.width)
        bottom = math.ceil(rect.bottom * size[1] / masks.frame_rect.height)
        yield Detection(kind, name, frame_range[0], frame_range[-1], Rect(left, top, right - left, bottom - top))
