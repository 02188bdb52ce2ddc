"""Estimate the camera motion between frames on thumbnails, and detect cuts."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.media import Clip, Frame
from vinpaint.motion.camera import downscale_transform, estimate_camera_motion
from vinpaint.motion.pyramid import PyramidLevel, build_pyramid
from vinpaint.utils.geometry import Rect

_THUMBNAIL_PIXELS = 120 * 68
_MIN_CUT_MISMATCH = 0.4
_DEFINITE_CUT_MISMATCH = 0.9
_CUT_OFFSET = 0.3
_CUT_BASELINE_GAIN = 1.7
"""A cut must exceed `_CUT_OFFSET + _CUT_BASELINE_GAIN * baseline`, so that a whip pan is not a cut."""
_CUT_CONTEXT_FRAMES = 4
_BASELINE_RANK = 3
"""The baseline is the mismatch of this rank, from the largest, among the context frames on both sides."""
_MAX_ALIGNMENT_MISMATCH = 0.6
_MIN_WARP_COVERAGE = 0.99
_SCATTERED_GAIN = 1.2
_SCATTERED_OFFSET = 0.2
"""A mask is scattered if its fraction of cells exceeds `_SCATTERED_GAIN * pixel_fraction + _SCATTERED_OFFSET`."""
_MIN_VISIBLE_CELL_FRACTION = 0.3
"""Under a scattered mask, a cell with fewer visible pixels is a hole."""
_MIN_DIVISOR = 0.1
_MIN_VISIBLE_THUMBNAIL_FRACTION = 0.1
"""A thumbnail with fewer visible pixels is not compared with later frames."""
_RECENT_PYRAMID_COUNT = 4
_PYRAMID_LEVEL_COUNT = 3
_PREFETCH_FRAME_COUNT = 8


def create_thumbnail(
    frame: Frame, mask: np.ndarray, grid: np.ndarray, masked_pixel_count: int, cell_px: int
) -> np.ndarray:
    """Return the uint8 luma of `frame` with one pixel per cell: 0 in holes, and independent of masked pixels.

    `grid` is `mask` reduced to cells of `cell_px`.
    """
    row_count = frame.height // cell_px
    column_count = frame.width // cell_px
    hole = np.ascontiguousarray(grid[:row_count, :column_count])
    if hole.mean() > _SCATTERED_GAIN * masked_pixel_count / mask.size + _SCATTERED_OFFSET:
        # Scattered damage touches nearly every cell, so average the visible pixels of each.
        visible = ~mask[: row_count * cell_px, : column_count * cell_px]
        luma = frame.compute_luma(1)[: row_count * cell_px, : column_count * cell_px] * visible
        luma_sum, visible_fraction = (
            cv2.resize(image.astype(np.float32), (column_count, row_count), interpolation=cv2.INTER_AREA)
            for image in (luma, visible)
        )
        gray = luma_sum / np.maximum(visible_fraction, _MIN_DIVISOR)
        hole = visible_fraction < _MIN_VISIBLE_CELL_FRACTION
    else:
        gray = frame.compute_luma(cell_px)
    return np.where(hole, 0, np.maximum(gray, 1)).astype(np.uint8)


def create_unmasked_thumbnail(frame: Frame, cell_px: int) -> np.ndarray:
    """Return the result of `create_thumbnail` for an empty mask."""
    return np.maximum(frame.compute_luma(cell_px), 1)


def build_thumbnail_pyramid(thumbnail: np.ndarray) -> list[PyramidLevel]:
    gray = thumbnail.astype(np.float32)
    hole = thumbnail == 0
    fill_with_membrane(gray[..., None], hole)
    return build_pyramid(gray, (~hole).astype(np.float32), _PYRAMID_LEVEL_COUNT)


class CameraTrack:
    """The camera motion through a clip, in full-resolution pixels."""

    def __init__(self, directory: Path, frame_count: int, cell_px: int) -> None:
        self._cell_px = cell_px
        self._thumbnail_path = directory / "thumbnails"
        self.has_thumbnail = np.zeros(frame_count, bool)
        self._previous_index = -1
        self._thumbnail_offsets = np.zeros(frame_count, np.int64)
        self._shape = (0, 0)
        self._affines_to_previous = np.tile(np.eye(3), (frame_count, 1, 1))
        self._mismatch = np.full(frame_count, np.nan)
        self._recent_pyramids: deque[tuple[int, list[PyramidLevel]]] = deque(maxlen=_RECENT_PYRAMID_COUNT)

    def add_thumbnail(self, index: int, thumbnail: np.ndarray) -> None:
        """Store `thumbnail` and estimate its motion. Frames may be skipped, and added later in ascending order."""
        self._shape = thumbnail.shape
        with self._thumbnail_path.open("ab") as file:
            self._thumbnail_offsets[index] = file.tell()
            file.write(thumbnail.tobytes())
        self.has_thumbnail[index] = True
        if index != self._previous_index + 1:
            self._recent_pyramids.clear()
            if index > 0 and self.has_thumbnail[index - 1]:
                self._estimate_motion(index - 1, self._read_thumbnail(index - 1))
        self._previous_index = index
        self._estimate_motion(index, thumbnail)
        if self.has_thumbnail[index + 1 : index + 2].any():
            self._estimate_motion(index + 1, self._read_thumbnail(index + 1))

    def _read_thumbnail(self, index: int) -> np.ndarray:
        offset = self._thumbnail_offsets[index]
        return np.fromfile(self._thumbnail_path, np.uint8, math.prod(self._shape), offset=offset).reshape(self._shape)

    def _estimate_motion(self, index: int, thumbnail: np.ndarray) -> None:
        """Estimate the motion from frame `index` to the latest frame with which it shares unmasked pixels."""
        pyramid = build_thumbnail_pyramid(thumbnail)
        for previous_index, previous_pyramid in reversed(self._recent_pyramids):
            motion = estimate_camera_motion(pyramid, previous_pyramid)
            if not np.isnan(motion.mismatch):
                # Distribute the motion evenly over the intermediate frames that have no estimate.
                measured_offsets = np.flatnonzero(~np.isnan(self._mismatch[previous_index + 1 : index]))
                last_measured_index = previous_index + (measured_offsets[-1] + 1 if len(measured_offsets) else 0)
                to_previous = self.compute_affines_to_first(range(previous_index, last_measured_index + 1))[-1]
                affine = np.linalg.inv(to_previous) @ downscale_transform(motion.affine, 1 / self._cell_px)
                self._affines_to_previous[last_measured_index + 1 : index + 1] = np.eye(3) + (affine - np.eye(3)) / (
                    index - last_measured_index
                )
                self._mismatch[index] = motion.mismatch
                break
        if np.count_nonzero(thumbnail) > _MIN_VISIBLE_THUMBNAIL_FRACTION * thumbnail.size:
            self._recent_pyramids.append((index, pyramid))

    def compute_affines_to_first(self, frames: range) -> np.ndarray:
        """Return the (len(frames), 3, 3) transforms from each of `frames` to the first."""
        return np.stack(
            list(accumulate(self._affines_to_previous[frames.start + 1 : frames.stop], np.matmul, initial=np.eye(3)))
        )

    def align_frames(self, source_index: int, target_index: int, initial_affine: np.ndarray) -> np.ndarray | None:
        """Refine `initial_affine` between two distant frames to remove drift. Return None if they do not match."""
        source = self._read_thumbnail(source_index)
        target = self._read_thumbnail(target_index)
        thumbnail_affine = downscale_transform(initial_affine, self._cell_px)
        warped, coverage = (
            cv2.warpAffine(
                image, thumbnail_affine[:2], self._shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            )
            for image in (target, (target > 0).astype(np.float32))
        )
        motion = estimate_camera_motion(
            build_thumbnail_pyramid(source), build_thumbnail_pyramid(warped * (coverage > _MIN_WARP_COVERAGE))
        )
        return (
            downscale_transform(thumbnail_affine @ motion.affine, 1 / self._cell_px)
            if motion.mismatch < _MAX_ALIGNMENT_MISMATCH
            else None
        )

    def detect_cuts(self) -> list[int]:
        """Return the indices of the frames that start a new shot."""
        cuts = []
        for index in np.flatnonzero(self._mismatch > _MIN_CUT_MISMATCH).tolist():
            neighbors = np.r_[
                self._mismatch[max(index - _CUT_CONTEXT_FRAMES, 0) : index],
                self._mismatch[index + 1 :][:_CUT_CONTEXT_FRAMES],
            ]
            neighbors = np.sort(neighbors[~np.isnan(neighbors)])
            baseline = neighbors[max(len(neighbors) - _BASELINE_RANK, 0)] if len(neighbors) else 0
            if self._mismatch[index] > min(_CUT_OFFSET + _CUT_BASELINE_GAIN * baseline, _DEFINITE_CUT_MISMATCH):
                cuts.append(index)
        return cuts


def compute_thumbnail_cell(frame_rect: Rect) -> int:
    """Return the side, in pixels, of the block that becomes one thumbnail pixel."""
    return int(
        np.clip(round(np.sqrt(frame_rect.area / _THUMBNAIL_PIXELS)), 1, min(frame_rect.width, frame_rect.height))
    )


def find_cuts(clip: Clip, frames: range, work_dir: Path, progress: Callable[[int, int], None]) -> list[int]:
    """Return the indices of the cuts in `frames`, without using masks. `progress` takes the done and total counts."""
    cell_px = compute_thumbnail_cell(Rect(0, 0, clip.width, clip.height))
    with (
        TemporaryDirectory(dir=work_dir) as directory,
        closing(clip.prefetch_frames(frames, _PREFETCH_FRAME_COUNT)) as decoded_frames,
    ):
        camera = CameraTrack(Path(directory), clip.frame_count, cell_px)
        for frame in decoded_frames:
            camera.add_thumbnail(frame.index, create_unmasked_thumbnail(frame, cell_px))
            progress(frame.index - frames.start + 1, len(frames))
    return camera.detect_cuts()
