"""Estimation of one background image, the plate, for a window whose camera never reveals all of the holes."""

from functools import partial, reduce

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.imaging.blending import WEIGHT_EPSILON
from vinpaint.imaging.resampling import downsample_masked, upsample_like
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.background import (
    classify_samples,
    find_enclosed_regions,
    find_figure_interiors,
    find_seams,
)
from vinpaint.methods.sltpvi.pixel_states import GLOBAL_WARP, HOLE, SYNTHESIZED
from vinpaint.methods.sltpvi.plate import Plate, Registration, relight_image, warp_mask
from vinpaint.methods.sltpvi.plate_continuation import continue_plate
from vinpaint.methods.sltpvi.plate_deformation import estimate_plate_deformations
from vinpaint.methods.sltpvi.shading import estimate_shading_bias
from vinpaint.methods.sltpvi.synthesis import synthesize_hole
from vinpaint.motion.camera import downscale_transform, make_translation_matrix
from vinpaint.motion.mesh import sample_at_vertices
from vinpaint.motion.rigid_alignment import is_camera_still, refine_camera
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

_MIN_FRAME_COUNT = 4
_MAX_AREA_RATIO = 2
"""Limits the area of the plate, relative to the area of a crop."""
_MIN_UNREVEALED_FRACTION = 0.03
"""A plate is used if more than this fraction of the mean hole area is visible in no frame."""
_UNREVEALED_FRACTION_PER_PX = 0.005
"""That fraction rises with the camera's travel, as parallax then favors the nearest frames over one image."""
_MAX_STILL_TRAVEL_PX = 0.35
"""The camera is still if it displaces no corner of the crop by more."""
_CONTEXT_PX = 48
_REGULAR_SAMPLE_COUNT = 12
_MAX_REVEALING_SAMPLE_COUNT = 4
_MIN_REVEALED_FRACTION = 0.01
_SEAM_SIGMA_PX = 1.2
_BOUNDARY_WIDTH_PX = 6
_MIN_BACKGROUND_FRACTION = 0.3
"""A plate is used if this fraction of the pixels around the unrevealed ones is background."""
_MAX_MOTION_ERROR_PX = 0.6
_MOTION_ERROR_PERCENTILE = 20
"""A plate is used if, in the median frame, this percentage of the holes' boundary follows it to within that error."""
_MAX_UNVERIFIED_TRAVEL_PX = 3
"""A steadier camera is exempt, as the motion on a featureless boundary is only extrapolated from the figures."""


def estimate_plate(aligned: AlignedWindow, frame_indices: list[int]) -> Plate | None:
    """Return the plate for the holes of `frame_indices`, or None if they are revealed or have no rigid background."""
    window = aligned.window
    if len(window.frames) < _MIN_FRAME_COUNT or not frame_indices:
        return None
    camera = downscale_transform(window.camera, aligned.scale)
    crop_motion = _compute_crop_motion(aligned)
    travel_px = _measure_travel(aligned, camera)
    if travel_px <= _MAX_STILL_TRAVEL_PX or is_camera_still(aligned.images, aligned.holes, crop_motion):
        camera = crop_motion
    elif _find_plate_area(aligned, frame_indices, camera) is None:
        return None
    else:
        camera = refine_camera(aligned.images, aligned.holes, camera)
    area = _find_plate_area(aligned, frame_indices, camera)
    if area is None:
        return None
    transforms, required, unrevealed = area
    registration = Registration(transforms)
    if travel_px > _MAX_UNVERIFIED_TRAVEL_PX and not _follows_boundary_motion(aligned, registration, frame_indices):
        return None
    sample_indices = _select_samples(aligned, transforms, required)
    samples, is_visible = _warp_samples(aligned, registration, sample_indices, required.shape)
    deformations = estimate_plate_deformations(aligned, samples, is_visible, transforms)
    if deformations is not None:
        del samples
        registration = Registration(transforms, deformations)
        samples, is_visible = _warp_samples(aligned, registration, sample_indices, required.shape)
        required = dilate(required, int(np.ceil(np.abs(deformations).max())))
    is_background, is_inlier = classify_samples(samples, is_visible)
    is_sampled = is_visible.any(axis=0)
    boundary = dilate(unrevealed, _BOUNDARY_WIDTH_PX) & is_sampled
    if np.count_nonzero(boundary & is_background) <= _MIN_BACKGROUND_FRACTION * np.count_nonzero(boundary):
        return None

    window.tick()
    is_background &= ~find_figure_interiors(samples, is_visible, is_inlier)
    is_background &= ~find_enclosed_regions(is_background, is_sampled)
    is_inlier &= is_background
    shading_bias = estimate_shading_bias(samples, is_visible, is_inlier)
    del samples
    size = required.shape[::-1]
    upsample = partial(aligned.upsample_map, full_rect=Rect(0, 0, *size).scale(aligned.scale))
    image = _average_frames(aligned, registration, sample_indices, is_inlier)
    image -= upsample_like(shading_bias, aligned.scale, image) * upsample(is_background)[..., None]
    _blur_seams(image, upsample(is_background), upsample(find_seams(is_inlier, is_visible)), aligned.scale)
    is_known = is_background.copy()
    is_real = is_background.copy()
    if window.carried:
        image, is_carried = continue_plate(aligned, registration, image, is_background, is_visible[0] & ~is_inlier[0])
        is_known |= is_carried
        is_real |= is_carried & warp_mask(aligned.states[0] != SYNTHESIZED, transforms[0], size)
    rng = np.random.default_rng([window.seed, window.start])
    image = synthesize_hole(aligned, image, upsample(required & ~is_known), rng, upsample(~is_known))
    small_image = downsample_masked(image, np.zeros(image.shape[:2], bool), aligned.scale)[0]
    return Plate(image, small_image, is_real, registration, aligned.compute_illumination(0))


def _follows_boundary_motion(aligned: AlignedWindow, registration: Registration, frame_indices: list[int]) -> bool:
    """Return whether `registration` agrees with the measured motion on part of the boundary of the holes.

    The camera's motion may be that of the horizon while the ground passes the holes. Ground of low contrast would still
    be classified as background, and its average would be a blur.
    """
    errors = []
    for index in frame_indices[:: max(len(frame_indices) // _REGULAR_SAMPLE_COUNT, 1)]:
        hole = aligned.holes[index]
        is_boundary = sample_at_vertices(dilate(hole, _BOUNDARY_WIDTH_PX) & ~hole)
        if index and is_boundary.any():
            mesh = registration.compute_mesh(index, index - 1, is_boundary.shape)
            distances = np.linalg.norm((aligned.meshes[GLOBAL_WARP, 0, index] - mesh)[is_boundary], axis=-1)
            errors.append(np.percentile(distances, _MOTION_ERROR_PERCENTILE))
    return not errors or bool(np.median(errors) <= _MAX_MOTION_ERROR_PX)


def _warp_samples(
    aligned: AlignedWindow, registration: Registration, sample_indices: list[int], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames of `sample_indices` in a plate of `shape`, relit (S, h, w, 3), and their real pixels."""
    height, width = shape
    illumination = aligned.compute_illumination(0)
    samples = np.empty((len(sample_indices), height, width, 3), np.float32)
    is_visible = np.empty(samples.shape[:3], bool)
    for position, index in enumerate(sample_indices):
        warped = registration.warp_to_plate(aligned.images[index], index, (width, height), cv2.INTER_LINEAR)
        samples[position] = relight_image(warped, illumination[index])[..., :3]
        is_visible[position] = registration.warp_mask_to_plate(
            _find_real_pixels(aligned, index), index, (width, height)
        )
    return samples, is_visible


def _average_frames(
    aligned: AlignedWindow, registration: Registration, sample_indices: list[int], is_inlier: np.ndarray
) -> np.ndarray:
    """Return the full-resolution mean of the relit frames of `sample_indices` in `is_inlier`, or 0 without any."""
    frames = aligned.window.frames
    illumination = aligned.compute_illumination(0)
    full_rect = Rect(0, 0, *is_inlier.shape[:0:-1]).scale(aligned.scale)
    sums = np.zeros((full_rect.height, full_rect.width, frames.shape[3]), np.float32)

    def warp_frame(index: int) -> np.ndarray:
        warped = registration.warp_to_plate(frames[index], index, full_rect[2:], cv2.INTER_CUBIC, aligned.scale)
        return relight_image(warped, illumination[index])

    for warped, inliers in zip(map_in_threads(warp_frame, sample_indices), is_inlier, strict=True):
        cv2.add(sums, warped, sums, aligned.upsample_map(inliers, full_rect).view(np.uint8))
    counts = aligned.upsample_map(is_inlier.sum(axis=0, dtype=np.float32), full_rect)
    return sums / (counts[..., None] + WEIGHT_EPSILON)


def _blur_seams(image: np.ndarray, is_known: np.ndarray, is_seam: np.ndarray, scale: int) -> None:
    """Replace the pixels of `image` in `is_seam` by a local mean of the known ones. The others must be 0."""
    if is_seam.any():
        sums, weights = (
            cv2.GaussianBlur(array, (0, 0), _SEAM_SIGMA_PX * scale) for array in (image, is_known.astype(np.float32))
        )
        image[is_seam] = sums[is_seam] / (weights[is_seam, None] + WEIGHT_EPSILON)


def _find_real_pixels(aligned: AlignedWindow, frame_index: int) -> np.ndarray:
    """Return the pixels of a frame that are visible, or were copied from a reference."""
    if frame_index == 0 and aligned.window.carried:
        return ~aligned.holes[0]
    return aligned.states[frame_index] != HOLE


def _compute_crop_motion(aligned: AlignedWindow) -> np.ndarray:
    """Return the transforms (T, 3, 3) from each frame to the first under a still camera."""
    offsets = (aligned.window.origins - aligned.window.origins[0]) / aligned.scale
    return np.stack([make_translation_matrix(*offset) for offset in offsets])


def _measure_travel(aligned: AlignedWindow, camera: np.ndarray) -> float:
    """Return the largest distance along either axis by which `camera` displaces a corner of the crop."""
    return float(np.abs((camera - _compute_crop_motion(aligned)) @ _list_corners(aligned.bounds)).max())


def _list_corners(rect: Rect) -> np.ndarray:
    """Return the homogeneous corners (3, 4) of `rect`."""
    return np.array([[rect.x, rect.right] * 2, [rect.y, rect.y, rect.bottom, rect.bottom], [1] * 4])


def _transform_rect(rect: Rect, transform: np.ndarray) -> Rect:
    """Return the bounding rectangle of `rect` under `transform`."""
    corners = transform[:2] @ _list_corners(rect)
    left, top = np.floor(corners.min(axis=1)).astype(int).tolist()
    right, bottom = np.ceil(corners.max(axis=1)).astype(int).tolist()
    return Rect(left, top, right - left, bottom - top)


def _find_plate_area(
    aligned: AlignedWindow, frame_indices: list[int], camera: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the transforms from each frame to the plate, its pixels in any hole, and those in no frame's view.

    Return None if the plate is too large or unnecessary.
    """
    hole_rect = reduce(Rect.union, (_transform_rect(bounds(aligned.holes[i]), camera[i]) for i in frame_indices))
    view_rect = reduce(Rect.union, (_transform_rect(aligned.bounds, transform) for transform in camera))
    rect = hole_rect.expand(_CONTEXT_PX).intersection(view_rect)
    if not 0 < rect.area <= _MAX_AREA_RATIO * aligned.bounds.area:
        return None
    transforms = make_translation_matrix(-rect.x, -rect.y) @ camera
    size = rect.width, rect.height
    required = np.zeros((rect.height, rect.width), bool)
    is_revealed = np.zeros_like(required)
    for index, transform in enumerate(transforms):
        is_revealed |= warp_mask(_find_real_pixels(aligned, index), transform, size)
        if index in frame_indices:
            required |= ~warp_mask(~aligned.holes[index], transform, size, outside=True)
    unrevealed = required & ~is_revealed
    mean_hole_area = np.mean([np.count_nonzero(aligned.holes[index]) for index in frame_indices])
    min_fraction = _MIN_UNREVEALED_FRACTION + _UNREVEALED_FRACTION_PER_PX * _measure_travel(aligned, camera)
    if np.count_nonzero(unrevealed) <= min_fraction * mean_hole_area:
        return None
    return transforms, required, unrevealed


def _select_samples(aligned: AlignedWindow, transforms: np.ndarray, required: np.ndarray) -> list[int]:
    """Return the indices of evenly spaced frames, and of those that show most of the `required` pixels they omit."""
    frame_count = len(transforms)
    selected = set(np.linspace(0, frame_count - 1, _REGULAR_SAMPLE_COUNT).round().astype(int).tolist())
    size = required.shape[::-1]
    visibility = np.stack(
        [
            warp_mask(_find_real_pixels(aligned, index), transforms[index], size)[required]
            for index in range(frame_count)
        ]
    )
    for _ in range(_MAX_REVEALING_SAMPLE_COUNT):
        revealed_counts = visibility[:, ~visibility[sorted(selected)].any(axis=0)].sum(axis=1)
        if revealed_counts.max() > _MIN_REVEALED_FRACTION * visibility.shape[1]:
            selected.add(int(revealed_counts.argmax()))
    return sorted(selected)
