"""Draw the classified defects of one frame into a mask, and count them by kind."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vinpaint.restoration.defects.lines import Line
from vinpaint.utils.geometry import Rect

_MAX_NEW_SCRATCH_OVERLAP = 0.5
"""A scratch counts as a separate defect if less than this fraction of its rows is already marked."""
_MARGIN_KERNEL = np.ones((3, 3), np.uint8)
_STREAK_ASPECT_RATIO = 8
_MIN_STREAK_THICKNESS_PX = 3
"""The aspect ratio of a thinner candidate is computed with this thickness."""
_MIN_BLOCK_SIDE_PX = 8
_MIN_BLOCK_FILL_RATIO = 0.95
"""The fraction of its bounding box that a candidate must fill to be reported as a block."""


@dataclass(frozen=True)
class FrameDefects:
    """The defects of one frame."""

    mask: np.ndarray
    """(height, width) bool."""
    counts: dict[str, int]
    """The number of defects of each kind that occurs."""


class DefectCanvas:
    """Accumulates the defects of `kinds` in a frame of `shape`. Defects outside `picture` are ignored."""

    def __init__(self, shape: tuple[int, ...], picture: Rect, kinds: Collection[str]) -> None:
        self._mask = np.zeros(shape, bool)
        self._counts = Counter[str]()
        self._picture = picture
        self._kinds = kinds

    def add_rects(self, kind: str, rects: Sequence[Rect], margin_px: int) -> None:
        frame_rect = Rect(0, 0, *self._mask.shape[::-1])
        for rect in rects:
            if kind in self._kinds and rect.intersection(self._picture).area:
                self._mask[rect.expand(margin_px).intersection(frame_rect).slices] = True
                self._counts[kind] += 1

    def add_spots(self, spots: Sequence[np.ndarray], excluded_rects: Sequence[Rect]) -> None:
        """Add each of `spots`, (N, 2) int32 rows and columns, with a margin, unless centered in `excluded_rects`."""
        for points in spots:
            top, left, height, width = cv2.boundingRect(points)
            x = left + width / 2
            y = top + height / 2
            if not _contains_point(self._picture, x, y) or any(_contains_point(rect, x, y) for rect in excluded_rects):
                continue
            if (kind := _classify_shape(height, width, len(points))) in self._kinds:
                region = self._mask[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
                self._counts[kind] += not region.any()
                spot = np.zeros(region.shape, np.uint8)
                spot[points[:, 0] - max(top - 1, 0), points[:, 1] - max(left - 1, 0)] = 1
                region |= cv2.dilate(spot, _MARGIN_KERNEL).view(bool)

    def add_scratches(self, lines: Sequence[Line]) -> None:
        for line in lines:
            if "scratches" in self._kinds and self._picture.x <= line.x < self._picture.right:
                overlap = self._mask[line.pixel_indices].any(axis=1).mean()
                self._counts["scratches"] += bool(overlap < _MAX_NEW_SCRATCH_OVERLAP)
                self._mask[line.pixel_indices] = True

    def add_faint_marks(self, mask: np.ndarray) -> None:
        """Add `mask`, and count as dirt each component whose bounding box has no known defect."""
        marks = mask[self._picture.slices]
        known = self._mask[self._picture.slices]
        for contour in cv2.findContours(marks.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            self._counts["dirt"] += not known[Rect(*cv2.boundingRect(contour)).slices].any()
        known |= marks

    def add_faint_scratches(self, mask: np.ndarray, columns: np.ndarray) -> None:
        """Add `mask`, and count each of `columns` that is not yet marked."""
        for x in columns.astype(int).tolist():
            self._counts["scratches"] += bool(self._mask[:, x].mean() < _MAX_NEW_SCRATCH_OVERLAP)
        self._mask[self._picture.slices] |= mask[self._picture.slices]

    def get_defects(self) -> FrameDefects:
        return FrameDefects(self._mask, dict(+self._counts))


def _contains_point(rect: Rect, x: float, y: float) -> bool:
    return rect.x <= x < rect.right and rect.y <= y < rect.bottom


def _classify_shape(height: int, width: int, area: int) -> str:
    """Return the defect kind of a spot with `area` pixels in a bounding box of `height` and `width`."""
    if max(height, width) >= _STREAK_ASPECT_RATIO * max(min(height, width), _MIN_STREAK_THICKNESS_PX):
        return "scratches" if height > width else "dropouts"
    is_block = min(height, width) >= _MIN_BLOCK_SIDE_PX and area > _MIN_BLOCK_FILL_RATIO * height * width
    return "blocks" if is_block else "dirt"
