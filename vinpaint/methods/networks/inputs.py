"""Conversion of propagation's results to `NetworkInputs`, at motion resolution."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from vinpaint.bitmaps import dilate
from vinpaint.imaging.blending import blend_seamlessly, fill_with_membrane
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.compositing import (
    CONFIDENCE,
    DOMINANT_WARP,
    REAL_FRACTION,
    SOURCE_AGE,
    Composite,
    composite_candidates,
    composite_plate,
)
from vinpaint.methods.sltpvi.features import SMOOTH_FILL
from vinpaint.methods.sltpvi.pixel_states import (
    BACKGROUND_WARP,
    FOREGROUND,
    FOREGROUND_WARP,
    GLOBAL_WARP,
    INERTIAL_WARP,
)
from vinpaint.methods.sltpvi.source_weights import Candidates, collect_candidates, compute_temporal_distances
from vinpaint.methods.sltpvi.stages import Stages
from vinpaint.motion.mesh import interpolate_at_pixels
from vinpaint.motion.tracing import TRACK_FRAME
from vinpaint.motion.track_sampling import sample_along_tracks
from vinpaint.nn.interface import FEATURE_COUNT, SOURCE_COUNT, NetworkInputs
from vinpaint.utils.geometry import Rect

_TRACK_COUNT = SOURCE_COUNT - 2
_CANDIDATE_COUNT = SOURCE_COUNT - 1
"""The tracks and the smooth fill. The last source is the propagated fill."""
PLATE_SOURCE = SMOOTH_FILL
"""The index of the plate among the candidates of a selective network."""

# Trained weights depend on the order and the encoding of the features.
# The last features of a candidate, after those of `sltpvi`:
_WEIGHT_FEATURE = -4
_AGE_FEATURE = -3
_SYNTHESIZED_FEATURE = -2
_VALID_FEATURE = -1
# The features of the propagated fill, after five motion features:
_MOTION_FEATURE_COUNT = 5
_FILL_REAL_FEATURE = 5
_FILL_CONFIDENCE_FEATURE = 6
_FILL_AGE_FEATURE = 7
_FILL_FOREGROUND_FEATURE = 8
# Only a selective network receives these:
_FILL_HAS_PLATE_FEATURE = 9
_FILL_MATTE_FEATURE = 10
_FILL_REAL_PLATE_FEATURE = 11

# These offsets are added before taking logarithms.
_WEIGHT_OFFSET = 0.01
_CONFIDENCE_OFFSET = 0.05
_SPEED_OFFSET_PX = 0.2
_AGE_OFFSET = 0.1
_AGE_SCALE_FRAMES = 6
_MAX_FILL_AGE_FRAMES = 100


class PropagatedFrame(NamedTuple):
    """The result of propagation for one frame. All arrays cover `candidates.rect`, of size (h, w)."""

    candidates: Candidates
    fill: np.ndarray
    """(h, w, 3)."""
    dominant_warps: np.ndarray
    """(h, w): the warp index of each pixel's highest-weighted source."""
    sources: np.ndarray
    """(h, w, 3 * (SOURCE_COUNT - 1)): each candidate minus `fill`."""
    source_weights: np.ndarray
    """(h / 2, w / 2, SOURCE_COUNT)."""
    source_features: np.ndarray
    """(h / 4, w / 4, SOURCE_COUNT * FEATURE_COUNT)."""


def select_propagation_stages(guided: bool) -> Stages:
    """Return the propagation stages that a network needs. An unguided network uses only flow and depth."""
    return Stages(inertia=guided, far_frames=guided, synthesis=guided, plate=guided)


def propagate_frame(aligned: AlignedWindow, selective: bool, frame_index: int) -> PropagatedFrame:
    """Fill one frame by propagation, and return the fill with its sources. See `InferenceConfig.selective`."""
    aligned.window.tick()
    candidates = collect_candidates(aligned, frame_index)
    composite = composite_candidates(aligned, candidates)
    fill = np.ascontiguousarray(composite.image[..., :3])
    block_stats = composite.source_stats[::2, ::2]
    plate = composite_plate(aligned, aligned.plate, frame_index) if selective and aligned.plate else None
    return PropagatedFrame(
        # The feature values are the largest array, and `source_features` replaces them.
        candidates=candidates._replace(features=candidates.features._replace(values=np.empty(0))),
        fill=fill,
        dominant_warps=composite.source_stats[..., DOMINANT_WARP].astype(np.uint8),
        source_weights=np.dstack([candidates.weights, block_stats[..., CONFIDENCE]]),
        source_features=_encode_source_features(aligned, candidates, block_stats, plate),
        sources=_render_sources(aligned, candidates, fill, selective, plate),
    )


def _render_sources(
    aligned: AlignedWindow, candidates: Candidates, fill: np.ndarray, selective: bool, plate: Composite | None
) -> np.ndarray:
    """Return each candidate, blended with the boundary, minus `fill`. It is 0 where the candidate has no source."""
    rect = candidates.rect
    tracks = candidates.tracks
    image = aligned.images[candidates.frame_index][rect.slices]
    hole = aligned.crop_holes(candidates.frame_index, rect)
    sampled_region = dilate(hole)
    unit_weights = np.ones_like(tracks[:1, ..., 0])
    sources = np.zeros((*hole.shape, _CANDIDATE_COUNT, 3), np.float32)
    # In front of a plate, tracks end on the figure and on the background from pixel to pixel, which shows as speckles.
    for index in range(0 if plate else _TRACK_COUNT):
        global_index = index % 2  # The global warp's track in the same direction.
        if index != global_index and np.array_equal(tracks[index], tracks[global_index]):
            sources[:, :, index] = sources[:, :, global_index]
        elif (has_source := (tracks[index, ..., TRACK_FRAME] >= 0) & hole).any():
            track = tracks[index : index + 1]
            samples = sample_along_tracks(
                aligned.images, track, unit_weights, candidates.illumination, sampled_region, rect.x, rect.y, 1
            )
            blended = blend_seamlessly(image, hole, samples)[..., :3]
            sources[:, :, index] = cv2.subtract(blended, fill, mask=has_source.view(np.uint8))
    if not selective:
        smooth_fill = np.array(image[..., :3])
        fill_with_membrane(smooth_fill, hole)
        sources[:, :, SMOOTH_FILL] = cv2.subtract(smooth_fill, fill, mask=hole.view(np.uint8))
    elif plate:
        sources[:, :, PLATE_SOURCE] = cv2.subtract(plate.image[..., :3], fill, mask=hole.view(np.uint8))
    return sources.reshape(*hole.shape, -1)


def _encode_source_features(
    aligned: AlignedWindow, candidates: Candidates, block_stats: np.ndarray, plate: Composite | None
) -> np.ndarray:
    """Return `PropagatedFrame.source_features`. `block_stats` has the source statistics of each 2x2 block."""
    frame_index, rect, _, tracks, _, features, weights, matte = candidates
    encoded = np.zeros((*weights.shape[:2], SOURCE_COUNT, FEATURE_COUNT), np.float32)

    candidate_features = encoded[..., :_CANDIDATE_COUNT, :]
    candidate_features[..., :_WEIGHT_FEATURE] = features.values[..., 1:]
    candidate_features[..., _WEIGHT_FEATURE] = np.log(weights + _WEIGHT_OFFSET) / 2 + 1
    candidate_features[..., :_TRACK_COUNT, _AGE_FEATURE] = _encode_age(compute_temporal_distances(tracks, frame_index))
    candidate_features[..., :_TRACK_COUNT, _SYNTHESIZED_FEATURE] = features.is_synthesized
    candidate_features[..., _VALID_FEATURE] = 1
    candidate_features *= features.is_valid[..., None]

    fill_features = encoded[..., _CANDIDATE_COUNT, :]
    motion_features = _encode_motion(aligned.meshes[:, :, frame_index])
    fill_features[..., :_MOTION_FEATURE_COUNT] = interpolate_at_pixels(motion_features, rect)[::2, ::2]
    fill_features[..., _FILL_REAL_FEATURE] = block_stats[..., REAL_FRACTION]
    fill_features[..., _FILL_CONFIDENCE_FEATURE] = np.log(block_stats[..., CONFIDENCE] + _CONFIDENCE_OFFSET)
    fill_features[..., _FILL_AGE_FEATURE] = _encode_age(np.minimum(block_stats[..., SOURCE_AGE], _MAX_FILL_AGE_FRAMES))
    fill_features[..., _FILL_FOREGROUND_FEATURE] = aligned.states[frame_index][rect.slices][::2, ::2] == FOREGROUND
    if plate and matte is not None:
        fill_features[..., _FILL_HAS_PLATE_FEATURE] = 1
        fill_features[..., _FILL_MATTE_FEATURE] = matte[::2, ::2]
        fill_features[..., _FILL_REAL_PLATE_FEATURE] = plate.source_stats[::2, ::2, REAL_FRACTION]
    fill_features[..., _VALID_FEATURE] = 1
    return _average_blocks(encoded.reshape(*weights.shape[:2], -1), halve_rect(rect))


def _encode_age(age_frames: np.ndarray) -> np.ndarray:
    return np.log(age_frames / _AGE_SCALE_FRAMES + _AGE_OFFSET)


def _encode_motion(meshes: np.ndarray) -> np.ndarray:
    """Return five logarithmic speeds at each vertex of `meshes` (warps, directions, rows, columns, 2)."""
    velocities = [
        meshes[FOREGROUND_WARP] - meshes[BACKGROUND_WARP],
        meshes[GLOBAL_WARP] - meshes[BACKGROUND_WARP],
        meshes[BACKGROUND_WARP],
        meshes[FOREGROUND_WARP],
        meshes[INERTIAL_WARP] - meshes[GLOBAL_WARP],
    ]
    speeds = np.dstack([np.linalg.norm(velocity, axis=-1).mean(axis=0) for velocity in velocities])
    return np.log(speeds + _SPEED_OFFSET_PX)


def _average_blocks(values: np.ndarray, rect: Rect) -> np.ndarray:
    """Return the means of `values`, which cover `rect` and are 0 outside it, over the 2x2 blocks that it overlaps."""
    values = np.pad(values, ((rect.y % 2, rect.bottom % 2), (rect.x % 2, rect.right % 2), (0, 0)))
    row_sums = values[::2] + values[1::2]
    return (row_sums[:, ::2] + row_sums[:, 1::2]) / 4


def build_network_inputs(
    aligned: AlignedWindow,
    rect: Rect,
    local_indices: range,
    distant_indices: Sequence[int],
    propagated_frames: Mapping[int, PropagatedFrame] | None,
) -> NetworkInputs:
    """Return a batch of one clip that covers `rect`.

    Args:
        aligned: The window to read from.
        rect: Its origin is a multiple of 4. Where it extends past the frame, edge pixels are replicated.
        local_indices: The consecutive frames to fill.
        distant_indices: The frames that provide context.
        propagated_frames: By frame index, for the local frames with a hole. None for an unguided network.
    """
    inner_rect = rect.intersection(aligned.bounds)

    def pad_to_rect(image: np.ndarray) -> np.ndarray:
        bottom = rect.height - inner_rect.height
        right = rect.width - inner_rect.width
        return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)

    def crop_image(image: np.ndarray) -> np.ndarray:
        return pad_to_rect(image[inner_rect.slices])

    def compute_half_flows(index: int) -> np.ndarray:
        propagated = propagated_frames.get(index) if propagated_frames else None
        return _halve_image(pad_to_rect(_compute_flows(aligned, index, inner_rect, propagated)))

    frame_indices = [*local_indices, *distant_indices]
    frames = np.stack([crop_image(aligned.images[index])[..., :3] for index in frame_indices])
    holes = np.stack([crop_image(aligned.holes[index].view(np.uint8)) for index in frame_indices])
    depth = np.stack(
        [
            _halve_image(crop_image(aligned.depths[index]) * (1 - hole))
            for index, hole in zip(frame_indices, holes, strict=True)
        ]
    )
    flows = np.stack([compute_half_flows(index) for index in local_indices])
    arrays = [frames, holes[..., None], depth[..., None] / np.float32(255), flows]
    if propagated_frames is not None:
        arrays += _paste_propagated_frames(frames, rect, [propagated_frames.get(index) for index in local_indices])
    return NetworkInputs(*(torch.from_numpy(array).float().movedim(-1, 1)[None] for array in arrays))


def _paste_propagated_frames(
    frames: np.ndarray, rect: Rect, propagated_frames: Sequence[PropagatedFrame | None]
) -> list[np.ndarray]:
    """Write each local frame's fill into `frames`, and return the sources, their weights and their features."""
    local_count = len(propagated_frames)
    sources = np.zeros((local_count, rect.height, rect.width, 3 * _CANDIDATE_COUNT), np.float32)
    weights = np.zeros((local_count, rect.height // 2, rect.width // 2, SOURCE_COUNT), np.float32)
    features = np.zeros((local_count, rect.height // 4, rect.width // 4, SOURCE_COUNT * FEATURE_COUNT), np.float32)
    half_rect = halve_rect(rect)
    for index, propagated in enumerate(propagated_frames):
        if propagated is not None:
            hole_rect = propagated.candidates.rect
            half_hole_rect = halve_rect(hole_rect)
            _paste_overlap(frames[index], rect, propagated.fill, hole_rect)
            _paste_overlap(sources[index], rect, propagated.sources, hole_rect)
            _paste_overlap(weights[index], half_rect, propagated.source_weights, half_hole_rect)
            _paste_overlap(
                features[index], halve_rect(half_rect), propagated.source_features, halve_rect(half_hole_rect)
            )
    return [sources, weights, features]


def halve_rect(rect: Rect) -> Rect:
    """Return the rectangle of the 2x2 blocks that `rect` overlaps."""
    return Rect(rect.x // 2, rect.y // 2, (rect.right + 1) // 2 - rect.x // 2, (rect.bottom + 1) // 2 - rect.y // 2)


def _compute_flows(
    aligned: AlignedWindow, frame_index: int, rect: Rect, propagated: PropagatedFrame | None
) -> np.ndarray:
    """Return the flows (h, w, 4) in `rect`. A hole pixel follows the warp of its highest-weighted source."""

    def interpolate_warp(warp: int) -> np.ndarray:
        return interpolate_at_pixels(np.dstack([*aligned.meshes[warp, :, frame_index]]), rect)

    flows = interpolate_warp(GLOBAL_WARP)
    if propagated is not None:
        dominant_warps = np.full(flows.shape[:2], GLOBAL_WARP, np.uint8)
        _paste_overlap(dominant_warps, rect, propagated.dominant_warps, propagated.candidates.rect)
        layer_warps = (BACKGROUND_WARP, FOREGROUND_WARP) if aligned.is_layered[frame_index] else ()
        for warp in (*layer_warps, INERTIAL_WARP):
            cv2.copyTo(interpolate_warp(warp), (dominant_warps == warp).view(np.uint8), flows)
    return flows


def _halve_image(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _paste_overlap(target: np.ndarray, target_rect: Rect, source: np.ndarray, source_rect: Rect) -> None:
    """Copy `source` into `target` where the rectangles that they cover overlap."""
    overlap = target_rect.intersection(source_rect)
    if overlap.area:
        target[overlap.to_relative(target_rect).slices] = source[overlap.to_relative(source_rect).slices]
