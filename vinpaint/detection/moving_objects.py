"""Detect every object that moves relative to the background.

Two cues are combined. The difference from the background model gives whole objects, even slow or textureless ones,
but needs a camera that does not translate. Optical flow that differs from the camera's works with any camera, but
gives coarser boundaries. Distances are in pixels at the analysis resolution.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import close_with_disk, dilate, fill_enclosed_holes, select_overlapping_components, upscale_bitmap
from vinpaint.detection.background import (
    MAX_ANALYSIS_PIXELS,
    MAX_STATIC_DEVIATION,
    FrameWithBackground,
    attach_backgrounds,
    build_sample_models,
)
from vinpaint.detection.differences import (
    MIN_COMPONENT_AREA,
    compute_magnitude,
    compute_tolerant_difference,
    compute_warp_error,
    estimate_rgb_flow,
    find_changed_regions,
    select_regions_with_edges,
)
from vinpaint.detection.protocol import Detection, DetectionContext, DetectionResult, collect_detections
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.frame_ranges import format_frame_range
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip
from vinpaint.media.decode.rgb_readers import SdrReader
from vinpaint.motion.dense_flow import make_coordinate_grid
from vinpaint.motion.homography import Alignment, match_exposure, refine_homography, warp_by_homography
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads

_FLOW_INTERVAL_SECONDS = 0.08
_MAX_CAMERA_SHIFT = 12
"""Flow is measured over a shorter interval if the camera moves farther than this."""
_PERSISTENCE_RADIUS_DIVISOR = 24
"""A component needs a detection in an adjacent frame within the frame's longer side divided by this."""
_CLOSING_RADIUS = 4
_CAMERA_SAMPLE_STRIDE = 8

_MIN_CONFIRMED_FLOW_FRACTION = 0.05
"""The confirmed fraction that a component of independent flow needs."""
_MIN_CONFIRMED_CHANGE_FRACTION = 0.02
"""The confirmed fraction that a changed region needs if there is no parallax."""
_MIN_MOVING_CHANGE_FRACTION = 0.4
"""The fraction of a changed region that must have independent flow if there is parallax."""
_MIN_CHANGE_LEVEL = 2 * MAX_STATIC_DEVIATION

_MIN_RESIDUAL_FLOW = 0.6
_RESIDUAL_FLOW_PER_CAMERA_SHIFT = 0.04
_ALIGNMENT_ERROR_FACTOR = 2
_MAX_ALIGNMENT_TOLERANCE = 1
"""The flow tolerance grows by `_ALIGNMENT_ERROR_FACTOR` times the median reprojection error, up to this limit."""
_CONFIRMATION_ERROR_RATIO = 1.5
_CONFIRMATION_NOISE_FACTOR = 2
_CONFIRMATION_ERROR_OFFSET = 4
"""Flow is confirmed where the camera motion's warp error exceeds ratio * flow's error + factor * noise + offset."""

_PERIPHERY_OFFSET = 0.35
"""A point is peripheral if it is farther than this fraction of the frame size from the center."""
_MIN_PARALLAX_CAMERA_SHIFT = 0.2
_MIN_PARALLAX_OUTLIER_FRACTION = 0.15
"""There is parallax if the homography fails to fit more than this fraction of the peripheral points."""
_MIN_NONRIGID_FRACTION = 0.2
"""With parallax, a whole component is kept if more than this fraction of it cannot be explained by depth."""
_BORDER_WIDTH = 4
_EPIPOLAR_TOLERANCE_PER_RESIDUAL = 0.3
_MAX_FOLLOWED_FLOW_RATIO = 0.35
"""The camera follows a pixel whose flow has less than this fraction of the camera's flow in that direction."""
_EPIPOLAR_EPSILON = 1e-12


class _FlowEvidence(NamedTuple):
    """The evidence of motion from one pair of frames."""

    independent: np.ndarray
    """The mask of the pixels whose flow differs from the camera's."""
    confirmed: np.ndarray
    """The subset of `independent` that the camera motion fails to match."""
    has_parallax: bool


class _FlowTarget(NamedTuple):
    """The frame to which flow is measured."""

    image: np.ndarray
    distance: int
    """In frames."""
    camera: Alignment | None
    """From the current frame to `image`. None if they cannot be aligned."""


type _LinkedFrame = tuple[FrameWithBackground, _FlowTarget | None]
"""A frame and its later target, which the last frame lacks."""


class MovingObjectDetector:
    """The `Detector` of moving objects."""

    stored_name = "Moving"

    def __init__(self, clip: Clip) -> None:
        self._reader = SdrReader(clip, MAX_ANALYSIS_PIXELS)
        self._output_size = DisplayGeometry(clip).size
        self._frame_radius = _compute_frame_radius(clip)

    def detect(self, context: DetectionContext, masks: MaskStore) -> DetectionResult:
        """Merge the moving pixels into `masks`. It is a miss if nothing moves."""
        small_masks = context.analysis.moving_masks
        detections: list[Detection] = []
        for shot in context.list_shots():
            for index, mask in zip(shot, iter_moving_masks(context.analysis, shot), strict=True):
                if mask.any():
                    masks.merge_mask(index, upscale_bitmap(mask, self._output_size))
                context.progress(index - context.frames.start + 1, len(context.frames))
            detections += collect_detections(small_masks, shot, "moving", "moving things", self._output_size)
        if detections:
            return DetectionResult(detections)
        return DetectionResult([], [f"nothing moves against the background in {format_frame_range(context.frames)}"])

    def detect_preview(self, context: DetectionContext, frames: Sequence[int]) -> dict[int, np.ndarray]:
        """Segment each of `frames` from its nearest neighbors only, which misses slow objects."""
        masks = {}
        for index in frames:
            start = max(index - self._frame_radius, context.frames.start)
            stop = min(index + self._frame_radius + 1, context.frames.stop)
            images = list(self._reader.iter_images(range(start, stop)))
            window = list(attach_backgrounds(images, build_sample_models(images, sample_step=len(images))))
            offset = index - start
            before = [(frame, None) for frame in reversed(window[:offset])]
            mask = _segment_moving_pixels(before, _link_frame(window[offset], window[offset + 1 :]))
            masks[index] = upscale_bitmap(mask, self._output_size)
        return masks


def iter_moving_masks(analysis: SharedAnalysis, shot: range) -> Iterator[np.ndarray]:
    """Yield each frame's mask at the analysis resolution, without components that last for one frame only.

    The masks are stored in `analysis`, and a later call for the same `shot` reads them from there.
    """
    if shot in analysis.segmented_shots:
        yield from map(analysis.moving_masks.read_mask, shot)
        return
    radius = _compute_frame_radius(analysis.clip)
    windows = iterate_with_neighbors(analysis.iter_frames(shot), radius)
    linked_windows = iterate_with_neighbors(map_in_threads(lambda window: _link_frame(*window[1:]), windows), radius)
    masks = map_in_threads(lambda window: _segment_moving_pixels(*window[:2]), linked_windows)
    for index, (before, mask, after) in zip(shot, iterate_with_neighbors(masks, 1), strict=True):
        adjacent = np.logical_or.reduce([*before, *after] or [mask])
        persistent = select_overlapping_components(
            mask, dilate(adjacent, max(mask.shape) // _PERSISTENCE_RADIUS_DIVISOR)
        )
        analysis.moving_masks.write_mask(index, persistent)
        yield persistent
    analysis.segmented_shots.add(shot)


def _compute_frame_radius(clip: Clip) -> int:
    """Return the number of frames on each side over which flow is measured."""
    return max(round(_FLOW_INTERVAL_SECONDS * clip.frame_rate), 1)


def _link_frame(frame: FrameWithBackground, after: Sequence[FrameWithBackground]) -> _LinkedFrame:
    """Return `frame` with its target among the later frames `after`."""
    if not after:
        return frame, None
    steps = [neighbor.transform_to_next for neighbor in (frame, *after[:-1])]
    distance, transform = _select_flow_distance(steps, frame.image.shape)
    image = after[distance - 1].image
    return frame, _FlowTarget(image, distance, refine_homography(frame.image, image, transform))


def _find_earlier_target(frame: FrameWithBackground, before: Sequence[_LinkedFrame]) -> _FlowTarget | None:
    """Return the target of `frame` among `before`, nearest first. The alignment is reused if it exists in reverse."""
    if not before:
        return None
    steps = [np.linalg.inv(neighbor.transform_to_next) for neighbor, _ in before]
    distance, transform = _select_flow_distance(steps, frame.image.shape)
    neighbor, reverse_target = before[distance - 1]
    if reverse_target and reverse_target.distance == distance and (reverse := reverse_target.camera):
        camera = Alignment(np.linalg.inv(reverse.matrix), reverse.target_points, reverse.source_points)
        return _FlowTarget(neighbor.image, distance, camera)
    return _FlowTarget(neighbor.image, distance, refine_homography(frame.image, neighbor.image, transform))


def _segment_moving_pixels(before: Sequence[_LinkedFrame], current: _LinkedFrame) -> np.ndarray:
    """Return the mask of the moving pixels of `current`. `before` holds the earlier frames, nearest first."""
    frame, later_target = current
    image = frame.image
    background = frame.compute_background(includes_bright=False)
    is_static = background.is_static
    evidence = [
        _analyze_flow(image, target.image, target.camera, is_static)
        for target in (_find_earlier_target(frame, before), later_target)
        if target and target.camera
    ]
    independent, confirmed = np.zeros((2, *image.shape[:2]), bool)
    if evidence:
        independent = np.logical_and.reduce([side.independent for side in evidence])
        confirmed = fill_enclosed_holes(
            np.logical_and.reduce([side.confirmed for side in evidence]), MIN_COMPONENT_AREA
        )
    difference = compute_tolerant_difference(image, background.median)
    changed = find_changed_regions(difference, background.deviation)
    mask = select_overlapping_components(independent, confirmed, _MIN_CONFIRMED_FLOW_FRACTION)
    # Flow bleeds into textureless background, which a static model shows to be unchanged.
    mask &= np.maximum(difference, background.deviation) > _MIN_CHANGE_LEVEL
    if is_static or (evidence and not any(side.has_parallax for side in evidence)):
        mask |= select_overlapping_components(changed, confirmed, _MIN_CONFIRMED_CHANGE_FRACTION)
        mask |= select_regions_with_edges(changed, image, background.median)
    else:
        mask |= select_overlapping_components(changed, mask, _MIN_MOVING_CHANGE_FRACTION)
    return fill_enclosed_holes(close_with_disk(mask, _CLOSING_RADIUS), MIN_COMPONENT_AREA)


def _select_flow_distance(steps: Sequence[np.ndarray], shape: tuple[int, ...]) -> tuple[int, np.ndarray]:
    """Return the largest number of `steps`, at least 1, that stays within `_MAX_CAMERA_SHIFT`, and their product.

    Each step is the transform from one frame of `shape` to the next in one direction.
    """
    transform = steps[0]
    center = np.array([[shape[1::-1]]]) / 2
    for distance, step in enumerate(steps[1:], 1):
        if np.linalg.norm(cv2.perspectiveTransform(center, step @ transform) - center) > _MAX_CAMERA_SHIFT:
            return distance, transform
        transform = step @ transform
    return len(steps), transform


def _compute_camera_flow(grid: np.ndarray, camera: Alignment) -> np.ndarray:
    return cv2.perspectiveTransform(grid, camera.matrix) - grid


def _analyze_flow(
    image: np.ndarray, neighbor: np.ndarray, camera: Alignment, is_background_static: bool
) -> _FlowEvidence:
    """Compare the flow from `image` to `neighbor` with the `camera` motion between them."""
    grid = make_coordinate_grid(image.shape)
    (stabilized,), valid = warp_by_homography([neighbor], camera.matrix)
    stabilized = cv2.copyTo(match_exposure(stabilized, image, valid), valid.view(np.uint8), image.copy())
    residual_flow = estimate_rgb_flow(image, stabilized, fine=False)

    errors = camera.compute_reprojection_errors()
    sample_points = grid[::_CAMERA_SAMPLE_STRIDE, ::_CAMERA_SAMPLE_STRIDE]
    camera_shift = float(np.median(compute_magnitude(_compute_camera_flow(sample_points, camera))))
    tolerance = _MIN_RESIDUAL_FLOW + _RESIDUAL_FLOW_PER_CAMERA_SHIFT * camera_shift
    alignment_tolerance = min(_ALIGNMENT_ERROR_FACTOR * float(np.median(errors)), _MAX_ALIGNMENT_TOLERANCE)
    independent = compute_magnitude(residual_flow) > tolerance + alignment_tolerance

    peripheral_errors = errors[(abs(camera.source_points / image.shape[1::-1] - 0.5) > _PERIPHERY_OFFSET).any(axis=1)]
    outlier_count = np.count_nonzero(peripheral_errors > tolerance)
    has_parallax = (
        not is_background_static
        and camera_shift > _MIN_PARALLAX_CAMERA_SHIFT
        and bool(outlier_count > _MIN_PARALLAX_OUTLIER_FRACTION * len(peripheral_errors))
    )
    if has_parallax:
        nonrigid = independent & ~_find_parallax_pixels(grid, residual_flow, camera)
        interior = independent[_BORDER_WIDTH:-_BORDER_WIDTH, _BORDER_WIDTH:-_BORDER_WIDTH]
        border = np.pad(np.zeros_like(interior), _BORDER_WIDTH, constant_values=True)
        objects = select_overlapping_components(independent, nonrigid, _MIN_NONRIGID_FRACTION)
        independent = nonrigid | (objects & ~select_overlapping_components(independent, border))

    camera_error = compute_warp_error(image, stabilized, None)
    flow_error = compute_warp_error(image, stabilized, residual_flow)
    noise_level = np.median(camera_error[::4, ::4])
    min_camera_error = (
        _CONFIRMATION_ERROR_RATIO * flow_error + _CONFIRMATION_NOISE_FACTOR * noise_level + _CONFIRMATION_ERROR_OFFSET
    )
    return _FlowEvidence(independent, independent & (camera_error > min_camera_error), has_parallax)


def _find_parallax_pixels(grid: np.ndarray, residual_flow: np.ndarray, camera: Alignment) -> np.ndarray:
    """Return the mask of the pixels whose flow is consistent with a static point at some depth.

    Such a pixel moves along its epipolar line and, unlike an object that the camera follows, with the background.
    """
    fundamental = cv2.findFundamentalMat(camera.source_points, camera.target_points, cv2.FM_LMEDS)[0]
    if fundamental is None:
        return np.zeros(grid.shape[:2], bool)
    lines = cv2.transform(grid, fundamental[:3])
    camera_flow = _compute_camera_flow(grid, camera)
    flow = camera_flow + residual_flow
    algebraic_distance = np.abs(_compute_dot_product(lines, grid + flow) + lines[..., 2])
    epipolar_distance = algebraic_distance / (compute_magnitude(lines) + _EPIPOLAR_EPSILON)
    max_distance = _MIN_RESIDUAL_FLOW + _EPIPOLAR_TOLERANCE_PER_RESIDUAL * compute_magnitude(residual_flow)
    max_projection = _MAX_FOLLOWED_FLOW_RATIO * _compute_dot_product(camera_flow, camera_flow)
    is_slower = compute_magnitude(flow) < compute_magnitude(camera_flow)
    is_followed = (_compute_dot_product(flow, camera_flow) < max_projection) & is_slower
    return (epipolar_distance < max_distance) & ~is_followed


def _compute_dot_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot product of the first two components on the last axis."""
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1]
