"""Reference frames from another shot of the same camera setup, as in an interview that cuts back and forth.

A wrong reference is worse than synthesis, so every test here must pass. They compare luma thumbnails, in which a hidden
pixel is 0.
"""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate, rasterize_rect
from vinpaint.media import Frame
from vinpaint.motion.camera import downscale_transform, estimate_camera_motion
from vinpaint.pipeline.hole_store import HoleStore, reduce_mask
from vinpaint.pipeline.reference_selection import ReferenceSpec, compute_reference_rect, find_unrevealed_points
from vinpaint.pipeline.regions import Region
from vinpaint.pipeline.shots import CameraTrack, build_thumbnail_pyramid, create_unmasked_thumbnail
from vinpaint.pipeline.windows import PlannedWindow
from vinpaint.utils.geometry import Rect

_THUMBNAIL_SIDE_PX = 240
"""A larger frame is reduced to about the area of a square with this side."""
_PROBE_INTERVAL_FRAMES = 48
_MAX_PROBE_COUNT = 12
_CONFIRMATION_DISTANCE_FRAMES = 12
"""The frame at this distance from a probe must show the same, which excludes whatever passes through the hole."""
_CACHED_THUMBNAIL_COUNT = 64

_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_BLUR_SIGMA_PX = 1.0
_HIDDEN_MARGIN_PX = 2
_SOBEL_GAIN = 8
_NOISE_LEVEL = 3
_MISALIGNMENT_PX = 0.7
"""Two pixels agree if they differ by less than the noise level plus this times their gradient."""
_MIN_EDGE_GRADIENT = 3
_MIN_EDGE_FRACTION = 0.02
_MIN_EDGE_AGREEMENT = 0.5
"""Of the edges in the entire frame. The remainder may be people."""
_BOUNDARY_WIDTH_PX = 6
_MIN_AGREEMENT = 0.95
"""On the boundary of the hole, and in the hole between a probe and its confirmation."""

_MIN_CHANGED_FRACTION = 0.1
_MAX_OBJECT_CORRELATION = 0.6
_MIN_OBJECT_DEVIATION = 2
_CONTRAST_QUANTILE = 0.98
_MAX_CONTRAST_RATIO = 1.5
"""Stronger edges in the hole than around it may be another overlay that has no mask."""


class MatchingShots:
    """Finds frames of other shots that show the background of a hole. `read_frame` returns a frame by its index."""

    def __init__(self, read_frame: Callable[[int], Frame], holes: HoleStore, camera: CameraTrack) -> None:
        self._holes = holes
        self._camera = camera
        self._cell_px = max(round(np.sqrt(holes.frame_rect.area) / _THUMBNAIL_SIDE_PX), 1)
        self._read_thumbnail = lru_cache(_CACHED_THUMBNAIL_COUNT)(
            lambda index: create_unmasked_thumbnail(read_frame(index), self._cell_px)
        )

    def select_references(
        self, window: PlannedWindow, region: Region, shot_frames: range, search_frames: range
    ) -> list[ReferenceSpec]:
        """Return references from `search_frames` for the holes of `region` that `shot_frames` do not reveal."""
        if search_frames == shot_frames:
            return []
        specs: list[ReferenceSpec] = []
        for target in find_unrevealed_points(window, region, shot_frames, self._holes, self._camera):
            crop = region.get_crop_rect(target)
            probes = [specs[0].frame_index] if specs else self._list_probes(target, crop, shot_frames, search_frames)
            for probe in probes:
                if (affine := self._match_frames(target, crop, probe)) is not None:
                    rect = compute_reference_rect(crop, affine).intersection(self._holes.frame_rect)
                    specs.append(ReferenceSpec(probe, rect, target, affine))
                    break
            if not specs:
                break
        return specs

    def _list_probes(self, target: int, crop: Rect, shot_frames: range, search_frames: range) -> list[int]:
        """Return the nearest regularly spaced frames outside the shot that hide none of the holes in `crop`."""
        hole_grid = reduce_mask(self._read_hole(target, crop), self._holes.cell_px, self._holes.cell_px)
        indices = [
            index
            for index in search_frames[:-_CONFIRMATION_DISTANCE_FRAMES]
            if index % _PROBE_INTERVAL_FRAMES == 0
            and index not in shot_frames
            and not (self._holes.read_hidden_grids(range(index, index + 1))[0] & hole_grid).any()
        ]
        return sorted(sorted(indices, key=lambda index: abs(index - target))[:_MAX_PROBE_COUNT])

    def _read_hole(self, index: int, crop: Rect) -> np.ndarray:
        """Return the full-frame mask of the holes in `crop`."""
        mask = self._holes.read_mask(index, self._holes.frame_rect)
        return mask & rasterize_rect(crop, mask.shape)

    def _reduce_mask(self, mask: np.ndarray) -> np.ndarray:
        row_count, column_count = (side // self._cell_px for side in mask.shape)
        return np.ascontiguousarray(reduce_mask(mask, self._cell_px, self._cell_px)[:row_count, :column_count])

    def _read_visible(self, index: int) -> np.ndarray:
        return self._read_thumbnail(index) * ~self._reduce_mask(self._holes.read_hidden(index, self._holes.frame_rect))

    def _match_frames(self, target: int, crop: Rect, probe: int) -> np.ndarray | None:
        """Return the transform from frame `target` to frame `probe`, if that shows the background of `crop`."""
        hole = self._reduce_mask(self._read_hole(target, crop))
        visible = self._read_visible(target)
        match = _align_thumbnail(visible, self._read_visible(probe), hole)
        if match is None or _may_show_object(match[1], self._read_thumbnail(target), hole):
            return None
        confirmation = _align_thumbnail(visible, self._read_visible(probe + _CONFIRMATION_DISTANCE_FRAMES), hole)
        if confirmation is None or _compare_images(match[1], confirmation[1])[0][hole].mean() < _MIN_AGREEMENT:
            return None
        return downscale_transform(match[0], 1 / self._cell_px)


def _align_thumbnail(target: np.ndarray, probe: np.ndarray, hole: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the transform from `target` to `probe`, and `probe` with the position and exposure of `target`.

    Return None unless they show the same scene, and the same boundary of `hole`.
    """
    affine = estimate_camera_motion(build_thumbnail_pyramid(target), build_thumbnail_pyramid(probe)).affine
    warped, hidden_fraction = (
        cv2.warpAffine(image.astype(np.float32), affine[:2], hole.shape[::-1], None, _WARP_FLAGS, cv2.BORDER_REPLICATE)
        for image in (probe, probe == 0)
    )
    is_shared = ~dilate((target == 0) | (hidden_fraction > 0), _HIDDEN_MARGIN_PX)
    boundary = dilate(hole, _HIDDEN_MARGIN_PX + _BOUNDARY_WIDTH_PX) & is_shared
    if not hole.any() or not boundary.any() or hidden_fraction[hole].any():
        return None
    warped *= np.median(target[is_shared] / warped[is_shared])
    agrees, gradients = _compare_images(target.astype(np.float32), warped)
    edges = is_shared & (gradients > _MIN_EDGE_GRADIENT)
    is_match = (
        edges.mean() > _MIN_EDGE_FRACTION
        and agrees[edges].mean() > _MIN_EDGE_AGREEMENT
        and agrees[boundary].mean() > _MIN_AGREEMENT
    )
    return (affine, warped) if is_match else None


def _compare_images(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where two float32 thumbnails agree, and the larger of their gradient magnitudes."""
    gradients = [_compute_gradients(image) for image in (first, second)]
    differences = np.abs(cv2.GaussianBlur(first - second, (5, 5), _BLUR_SIGMA_PX))
    return differences < _NOISE_LEVEL + _MISALIGNMENT_PX * np.minimum(*gradients), np.maximum(*gradients)


def _compute_gradients(image: np.ndarray) -> np.ndarray:
    return cv2.magnitude(cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1)) / _SOBEL_GAIN


def _may_show_object(probe: np.ndarray, unmasked_target: np.ndarray, hole: np.ndarray) -> bool:
    """Return whether the aligned `probe` may have the masked object, or another overlay, in `hole`.

    The masked pixels are read only to reject the probe.
    """
    target = unmasked_target.astype(np.float32)
    is_changed = hole & ~_compare_images(target, probe)[0]
    if is_changed[hole].mean() < _MIN_CHANGED_FRACTION:
        return True
    gradients = _compute_gradients(probe)
    boundary = dilate(hole, _BOUNDARY_WIDTH_PX) & ~hole
    hole_contrast, boundary_contrast = (np.quantile(gradients[mask], _CONTRAST_QUANTILE) for mask in (hole, boundary))
    if hole_contrast > _MAX_CONTRAST_RATIO * boundary_contrast + _NOISE_LEVEL:
        return True
    if target[is_changed].std() < _MIN_OBJECT_DEVIATION:
        return False
    # The object may have moved within the hole.
    rect = bounds(hole)
    margin = max(min(rect.width, rect.height) // 2, 1)
    surroundings = np.pad(probe, margin, "edge")[rect.y : rect.bottom + 2 * margin, rect.x : rect.right + 2 * margin]
    weights = is_changed[rect.slices].astype(np.float32)
    correlations = cv2.matchTemplate(surroundings, target[rect.slices], cv2.TM_CCOEFF_NORMED, None, weights)
    return bool((correlations[np.isfinite(correlations)] > _MAX_OBJECT_CORRELATION).any())
