"""Route each defect to spot repair or to an inpainting method, and record which frames are duplicates."""

from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from vinpaint.media import Clip, Frame
from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.pipeline.replaced_frames import pair_with_replacements
from vinpaint.restoration import duplicates
from vinpaint.restoration.defects import compute_resolution_scale
from vinpaint.utils.geometry import Rect
from vinpaint.utils.sliding_window import iterate_with_neighbors

_SAMPLE_STRIDE = 2
"""Masks are subsampled with this stride, in reference pixels, to measure the size of a defect."""
_LARGE_DEFECT_SIDE = 24
"""A defect that contains a square of this many samples per side goes to the method."""
_PERSISTENT_DEFECT_SIDE = 5
"""A square with this side suffices if it is also masked `_PERSISTENCE_FRAME_COUNT` frames earlier or later."""
_PERSISTENCE_FRAME_COUNT = 4
_MAX_SPOT_REPAIR_FRACTION = 0.15
"""If a larger fraction of a frame is masked, all its defects go to the method."""
_MAX_COMPARISON_MASKED_FRACTION = 0.75
"""Two frames are compared only if their masks together cover less than this fraction."""
_STORE_CELL_PX = 8

type RoutingPolicy = Literal["none", "broad", "all"]
"""The defects that go to the method: none, the large or persistent ones, or all."""


class DefectRouter:
    """Stores every frame's defect mask and selects the part that an inpainting method fills.

    The analysis pass consumes `route_masks`, and calls `observe_frame` for each frame after taking its mask.
    """

    def __init__(self, clip: Clip, work_dir: Path, span: range, policy: RoutingPolicy) -> None:
        directory = work_dir / "defects"
        directory.mkdir()
        self.defect_masks = HoleStore(directory, Rect(0, 0, clip.width, clip.height), clip.frame_count, _STORE_CELL_PX)
        self._shape = clip.height, clip.width
        self._replacement_indices = clip.replacement_indices
        self._span = span
        self._policy = policy
        self._changes = [duplicates.MAX_CHANGE] * clip.frame_count
        self._previous_luma_and_mask: tuple[np.ndarray, np.ndarray] | None = None

    def route_masks(self, masks: Iterable[np.ndarray]) -> Generator[np.ndarray]:
        """Store each of `masks` and yield the part that goes to the method.

        No spot repair runs outside the span, so the "broad" policy yields the whole mask there. The mask of an
        undecodable frame is merged with that of the frame that replaces it.
        """
        empty_mask = np.zeros(self._shape, bool)
        stride = round(_SAMPLE_STRIDE * compute_resolution_scale(self._shape))
        empty_core = empty_mask[::stride, ::stride]
        masks_with_cores = (
            (mask, _erode_square(mask[::stride, ::stride], _PERSISTENT_DEFECT_SIDE))
            if index in self._span
            else (mask, empty_core)
            for index, mask in enumerate(masks)
        )
        windows = iterate_with_neighbors(masks_with_cores, _PERSISTENCE_FRAME_COUNT)
        for index, (window, replacement) in enumerate(pair_with_replacements(windows, self._replacement_indices)):
            before, (mask, core), after = window
            if replacement:
                replacement_mask, replacement_core = replacement[1]
                mask = mask | replacement_mask
                core = core | replacement_core
            self.defect_masks.append_mask(index, mask)
            if self._policy == "broad" and index in self._span:
                distant_cores = [side[-1][1] for side in (before, after) if side]
                selected = _select_large_defects(mask, core, distant_cores, stride)
                yield empty_mask if selected is None else selected
            else:
                yield empty_mask if self._policy == "none" else mask

    def observe_frame(self, frame: Frame) -> np.ndarray:
        """Measure the change since the previously observed frame, and return the stored defect mask of `frame`."""
        mask = self.defect_masks.read_mask(frame.index)
        if frame.index in self._span:
            luma = frame.compute_luma(1)
            if self._previous_luma_and_mask:
                self._changes[frame.index] = _measure_unmasked_change(*self._previous_luma_and_mask, luma, mask)
            self._previous_luma_and_mask = luma, mask
        return mask

    def count_defect_pixels(self, index: int) -> int:
        """Return the number of pixels to repair in frame `index`, which is 0 outside the span."""
        return int(self.defect_masks.pixel_counts[index]) if index in self._span else 0

    def is_duplicate(self, index: int) -> bool:
        """Return whether frame `index` has the previous frame's mask and, outside the mask, the same content."""
        return duplicates.is_duplicate(self._changes, index)


def _measure_unmasked_change(
    previous_luma: np.ndarray, previous_mask: np.ndarray, luma: np.ndarray, mask: np.ndarray
) -> duplicates.FrameChange:
    """Return the change between two frames, ignoring the pixels in either mask."""
    union = mask | previous_mask
    if np.count_nonzero(union) >= _MAX_COMPARISON_MASKED_FRACTION * mask.size:
        return duplicates.MAX_CHANGE
    unmasked = (~union).view(np.uint8)
    return duplicates.measure_change(previous_luma * unmasked, luma * unmasked, np.array_equal(mask, previous_mask))


def _erode_square(mask: np.ndarray, side: int) -> np.ndarray:
    """Return the centers of all squares with this `side` that fit inside `mask`."""
    return cv2.erode(mask.view(np.uint8), np.ones((side, side), np.uint8), borderValue=(0,)).view(bool)


def _select_large_defects(
    mask: np.ndarray, core: np.ndarray, distant_cores: Sequence[np.ndarray], stride: int
) -> np.ndarray | None:
    """Return the components of `mask` that are too large or persistent for spot repair, or None if there are none.

    `core` is `mask` subsampled by `stride` and eroded by `_PERSISTENT_DEFECT_SIDE`. `distant_cores` are the cores of
    the farthest neighboring frames.
    """
    if np.count_nonzero(mask) > _MAX_SPOT_REPAIR_FRACTION * mask.size:
        return mask
    if not core.any():
        return None
    seeds = _erode_square(core, _LARGE_DEFECT_SIDE - _PERSISTENT_DEFECT_SIDE + 1)
    for distant_core in distant_cores:
        seeds |= core & distant_core
    if not seeds.any():
        return None
    labels = cv2.connectedComponents(mask.view(np.uint8))[1]
    return np.isin(labels, np.unique(labels[::stride, ::stride][seeds]), kind="table")
