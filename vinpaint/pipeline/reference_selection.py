"""Select reference frames: frames outside a window that show pixels which are hidden throughout the window."""

from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.pipeline.regions import Region
from vinpaint.pipeline.shots import CameraTrack
from vinpaint.pipeline.windows import PlannedWindow
from vinpaint.utils.geometry import Rect

_MAX_REFERENCES_PER_TARGET = 3
_MIN_REVEALED_FRACTION = 0.03
"""The fraction of a hole that a reference frame must reveal."""
_MIN_LOOKAHEAD_FRACTION = 0.1
"""The same fraction for a frame after the window, which needs a second decoder."""
_MAX_CARRY_AGE_FRAMES = 48
"""For this many frames, a carried fill is as accurate as a reference frame."""
_MAX_ATTEMPT_COUNT = 6
"""The number of candidates that are aligned for one target frame."""
_TARGETS_PER_CORE = 3
"""The core length divided by this is the interval between target frames."""
_SAMPLE_POINT_COUNT = 150
_SAMPLE_MARGIN_CELLS = 3
_MAX_LOG_AREA_RATIO = 1
"""Limits the zoom between a target and its reference, as the absolute natural logarithm of their area ratio."""
_HALF_PRIORITY_DISTANCE_FRAMES = 1000
"""The priority of a candidate halves at this distance from the target."""
_RECT_ALIGNMENT_PX = 32


class ReferenceSpec(NamedTuple):
    """The rectangle `rect` of frame `frame_index`, as a source for the frame with index `target`."""

    frame_index: int
    rect: Rect
    target: int
    affine: np.ndarray
    """The 3x3 transform from frame `target` to frame `frame_index`, in full-frame coordinates."""


def select_references(
    window: PlannedWindow, region: Region, search_frames: range, holes: HoleStore, camera: CameraTrack
) -> list[ReferenceSpec]:
    """Greedily select the frames of `search_frames` that reveal most of what `region` hides in all its frames."""
    local_frames = range(
        max(region.frames.start - _MAX_CARRY_AGE_FRAMES * window.continues, search_frames.start), region.frames.stop
    )
    if local_frames == search_frames or not (
        unrevealed := find_unrevealed_points(window, region, local_frames, holes, camera)
    ):
        return []

    affines = camera.compute_affines_to_first(search_frames)
    grids = holes.read_hidden_grids(search_frames)
    frame_indices = np.array(search_frames)
    min_fractions = np.where(frame_indices < window.frames.stop, _MIN_REVEALED_FRACTION, _MIN_LOOKAHEAD_FRACTION)
    specs: list[ReferenceSpec] = []
    for target, (points, in_hole, hidden) in unrevealed.items():
        to_reference = np.linalg.inv(affines) @ affines[target - search_frames.start]
        frame_offsets = frame_indices - target
        is_external = (frame_indices < local_frames.start) | (frame_indices >= local_frames.stop)
        is_eligible = (np.abs(np.log(np.abs(np.linalg.det(to_reference)))) < _MAX_LOG_AREA_RATIO) & is_external
        # Aligning each target cancels the drift along the window. Frames that are already selected have priority.
        is_selected = np.isin(frame_indices, [spec.frame_index for spec in specs])
        priorities = (1 + is_selected) / (_HALF_PRIORITY_DISTANCE_FRAMES + np.abs(frame_offsets))
        max_spec_count = len(specs) + _MAX_REFERENCES_PER_TARGET
        for _ in range(_MAX_ATTEMPT_COUNT):
            visible = _compute_visibility(points, to_reference, grids, holes)
            revealed_counts = visible[:, hidden].sum(axis=1)
            min_counts = min_fractions * in_hole.sum()
            # For equal counts, prefer a near frame, and one with visible surroundings for the alignment.
            scores = (
                revealed_counts * (revealed_counts > min_counts) * is_eligible * (1 + visible.mean(axis=1)) * priorities
            )
            best = int(scores.argmax())
            if not scores[best] or len(specs) == max_spec_count:
                break
            affine = camera.align_frames(target, search_frames[best], to_reference[best])
            if affine is None:
                is_eligible &= np.abs(frame_indices - search_frames[best]) > _MAX_CARRY_AGE_FRAMES / 2
                continue
            # Drift grows with the distance, so frames in the same direction get a proportional correction.
            correction_weights = np.clip(frame_offsets / frame_offsets[best], 0, 1)[:, None, None]
            to_reference = to_reference @ (
                np.eye(3) + correction_weights * (np.linalg.inv(to_reference[best]) @ affine - np.eye(3))
            )
            visible_after_alignment = _compute_visibility(points, affine[None], grids[best : best + 1], holes)[0]
            if (visible_after_alignment & hidden).sum() > max(min_counts[best], revealed_counts[best] / 2):
                hidden &= ~visible_after_alignment
                rect = compute_reference_rect(region.get_crop_rect(target), affine).intersection(holes.frame_rect)
                specs.append(ReferenceSpec(search_frames[best], rect, target, affine))
    return specs


def is_fully_revealed(
    window: PlannedWindow, holes: HoleStore, camera: CameraTrack, frames: range | None = None
) -> bool:
    """Return whether `frames`, by default its own, reveal all holes of `window`, so that it needs no synthesis."""
    return not any(
        find_unrevealed_points(window, region, frames or region.frames, holes, camera) for region in window.regions
    )


def find_unrevealed_points(
    window: PlannedWindow, region: Region, local_frames: range, holes: HoleStore, camera: CameraTrack
) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return the sampled core frames whose holes `local_frames` do not reveal, by frame index.

    Each value holds sample points (3, N), a bool (N,) array of the points in a hole, and one of the points in a hole
    that are visible in none of `local_frames`.
    """
    core = range(max(region.frames.start, window.core.start), min(region.frames.stop, window.core.stop))
    affines = camera.compute_affines_to_first(local_frames)
    grids = holes.read_hidden_grids(local_frames)
    unrevealed = {}
    for target in core[:: -max(len(core) // _TARGETS_PER_CORE, 1)]:
        points, in_hole = _sample_points(
            holes.read_grids(range(target, target + 1))[0], region.get_crop_rect(target), holes.cell_px
        )
        hidden = in_hole & ~_compute_visibility(
            points, np.linalg.inv(affines) @ affines[target - local_frames.start], grids, holes
        ).any(axis=0)
        if hidden.sum() > _MIN_REVEALED_FRACTION * in_hole.sum():
            unrevealed[target] = points, in_hole, hidden
    return unrevealed


def _sample_points(grid: np.ndarray, crop: Rect, cell_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Return homogeneous points (3, N) in and around the holes in `crop`, and whether each is in a hole."""
    y, x = np.nonzero(dilate(grid, _SAMPLE_MARGIN_CELLS))
    x_px = (x + 0.5) * cell_px
    y_px = (y + 0.5) * cell_px
    selected = np.flatnonzero(
        (crop.x <= x_px) & (x_px < crop.right + cell_px) & (crop.y <= y_px) & (y_px < crop.bottom + cell_px)
    )
    selected = np.random.default_rng(0).permutation(selected)[:_SAMPLE_POINT_COUNT]
    return np.stack([x_px[selected], y_px[selected], np.ones(len(selected))]), grid[y[selected], x[selected]]


def _compute_visibility(points: np.ndarray, affines: np.ndarray, grids: np.ndarray, holes: HoleStore) -> np.ndarray:
    """Return bool (T, N): whether each point, transformed by each of `affines`, is in the frame and outside `grids`."""
    x, y = np.moveaxis(affines[:, :2] @ points, 1, 0)
    in_frame = (x >= 0) & (x < holes.frame_rect.width) & (y >= 0) & (y < holes.frame_rect.height)
    column, row = (np.where(in_frame, coordinate / holes.cell_px, 0).astype(np.intp) for coordinate in (x, y))
    return in_frame & ~grids[np.arange(len(grids))[:, None], row, column]


def compute_reference_rect(crop: Rect, affine: np.ndarray) -> Rect:
    """Return the bounding rectangle of `crop` under `affine`, with a margin for the drift of `affine`."""
    corners = affine[:2] @ [[crop.x, crop.right] * 2, [crop.y, crop.y, crop.bottom, crop.bottom], [1] * 4]
    x, y = (int(value // _RECT_ALIGNMENT_PX - 1) * _RECT_ALIGNMENT_PX for value in corners.min(axis=1))
    right, bottom = (int(value // _RECT_ALIGNMENT_PX + 2) * _RECT_ALIGNMENT_PX for value in corners.max(axis=1))
    return Rect(x, y, right - x, bottom - y)
