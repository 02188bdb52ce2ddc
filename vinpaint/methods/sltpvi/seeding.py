"""Sources from outside the window's frames: the previous window's fill, reference frames and synthesized key frames."""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.imaging.blending import blend_seamlessly, fill_with_membrane
from vinpaint.imaging.resampling import downsample_masked
from vinpaint.methods.protocol import Carried, Reference
from vinpaint.methods.sltpvi.alignment import TEXTURE_FLOOR, AlignedWindow, build_gray_pyramid
from vinpaint.methods.sltpvi.compositing import HALF_CONFIDENCE_COST, composite_frame
from vinpaint.methods.sltpvi.figures import get_figure_mask
from vinpaint.methods.sltpvi.pixel_states import (
    BACKGROUND_WARP,
    DIRECTIONS,
    FOREGROUND,
    GLOBAL_WARP,
    HOLE,
    SYNTHESIZED,
    encode_external_state,
)
from vinpaint.methods.sltpvi.synthesis import synthesize_hole
from vinpaint.motion.camera import downscale_transform
from vinpaint.motion.illumination import fit_illumination
from vinpaint.motion.mesh import interpolate_at_pixels
from vinpaint.motion.mesh_flow import MeshFlow, estimate_mesh_flow
from vinpaint.motion.patch_matching import MATCH_COVERAGE, MATCH_ERROR, TENSOR_XX, TENSOR_YY
from vinpaint.motion.tracing import NO_SOURCE_COST, TRACK_COST
from vinpaint.motion.track_sampling import sample_along_tracks
from vinpaint.utils.threads import map_in_threads

_MIN_CARRIED_CONFIDENCE = 0.01

_REFERENCE_STIFFNESS = 10.0
_MIN_MATCH_COVERAGE = 0.3
_MIN_MATCH_COUNT = 8
_MAX_MATCH_ERROR = 1.5
"""A reference is rejected if the median of its patches' errors, relative to their texture, is higher."""
_MIN_REFERENCE_VALIDITY = 0.99
"""The interpolated validity above which a reference pixel is copied."""
_REFERENCE_BASE_COST = 0.2
_REFERENCE_ERROR_WEIGHT = 3
# A boundary pixel is an outlier if it deviates by more than the tolerance plus the gain times the median deviation.
_MIN_BOUNDARY_TOLERANCE = 0.02
_BOUNDARY_DEVIATION_GAIN = 2

_MAX_KEY_FRAMES = 8
_PROBE_STRIDE_PX = 4
"""The spacing of the points at which a frame is tested for missing sources."""
# A frame needs synthesis if the number of probes without a source reaches this count plus this fraction of the hole.
_MIN_MISSING_PROBES = 3
_MIN_MISSING_FRACTION = 0.01
_MAX_USABLE_COST = 8.0
"""A track along the global warp with this cost or more counts as having no source."""
_MAX_FOREGROUND_FRACTION = 0.5
"""Synthesis excludes the foreground only if it is less than this fraction of the visible pixels."""
_SYNTHESIS_CONTEXT_PX = 48
"""At motion resolution."""


def seed_carried_fill(aligned: AlignedWindow, image: np.ndarray, carried: Carried) -> None:
    """Make the previous window's fill of the first frame, `image`, a source."""
    confidence = np.maximum(aligned.downsample_map(carried.confidence), _MIN_CARRIED_CONFIDENCE)
    cost = HALF_CONFIDENCE_COST * (1 / confidence - 1)
    states = np.where(aligned.downsample_map(carried.found), encode_external_state(np.maximum(cost, 0)), SYNTHESIZED)
    aligned.add_sources(0, image, np.ones_like(aligned.holes[0]), states)


def seed_reference(aligned: AlignedWindow, reference: Reference) -> None:
    """Align `reference` directly to its target frame, and copy the pixels for which it is the lowest-cost source."""
    frame_index = reference.target
    shape = aligned.holes.shape[1:]
    image, validity = downsample_masked(reference.image, reference.hole, aligned.scale)
    fill_with_membrane(image, validity == 0)
    affine = downscale_transform(reference.affine, aligned.scale)[:2]
    flow = _estimate_reference_flow(aligned, frame_index, image, validity, affine)
    matches = flow.matches[flow.matches[..., MATCH_COVERAGE] > _MIN_MATCH_COVERAGE]
    if len(matches) < _MIN_MATCH_COUNT:
        return
    textures = matches[:, TENSOR_XX] + matches[:, TENSOR_YY] + TEXTURE_FLOOR
    match_error = float(np.median(matches[:, MATCH_ERROR] / textures))
    if match_error > _MAX_MATCH_ERROR:
        return

    grid = np.indices(shape, np.float32)[::-1].transpose(1, 2, 0)
    source_positions = cv2.transform(interpolate_at_pixels(flow.mesh, aligned.bounds) + grid, affine)
    has_source = cv2.remap(validity, source_positions, None, cv2.INTER_LINEAR) > _MIN_REFERENCE_VALIDITY
    states = aligned.states[frame_index]
    new_state = encode_external_state(np.array(_REFERENCE_BASE_COST + _REFERENCE_ERROR_WEIGHT * match_error))
    selection = has_source & ((states == HOLE) | (states == SYNTHESIZED) | (states > new_state))
    tracks = np.dstack([has_source - np.float32(1), source_positions - grid, np.zeros(shape, np.float32)])
    illumination = fit_illumination(flow.matches)[:1].astype(np.float32)
    filled_image = _copy_from_reference(aligned, reference, tracks, illumination, selection)
    aligned.add_sources(frame_index, filled_image, selection, new_state)


def _estimate_reference_flow(
    aligned: AlignedWindow, frame_index: int, image: np.ndarray, validity: np.ndarray, affine: np.ndarray
) -> MeshFlow:
    """Return the residual flow from a frame to the reference `image` after warping that by `affine` (2, 3)."""
    size = aligned.bounds.width, aligned.bounds.height
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped_image = cv2.warpAffine(image, affine, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    warped_validity = cv2.warpAffine(validity, affine, size, flags=flags, borderMode=cv2.BORDER_CONSTANT)
    return estimate_mesh_flow(
        build_gray_pyramid(aligned.images[frame_index], (~aligned.holes[frame_index]).astype(np.float32)),
        build_gray_pyramid(warped_image, warped_validity),
        np.eye(3),
        stiffness=_REFERENCE_STIFFNESS,
    )


def _copy_from_reference(
    aligned: AlignedWindow, reference: Reference, tracks: np.ndarray, illumination: np.ndarray, selection: np.ndarray
) -> np.ndarray:
    """Return the full-resolution target frame with its hole pixels in `selection` sampled along `tracks` (h, w, 4)."""
    full_hole = aligned.window.holes[reference.target]
    copied_region = aligned.upsample_map(selection, aligned.full_bounds) & full_hole
    source = reference.image.copy()
    fill_with_membrane(source, reference.hole)
    # Every real pixel on the boundary constrains the blend, including those of earlier references.
    remaining_hole = (aligned.states[reference.target] == HOLE) & ~selection
    full_remaining_hole = aligned.upsample_map(remaining_hole, aligned.full_bounds) & full_hole
    sampled_region = dilate(copied_region) & ~full_remaining_hole
    weights = np.ones((1, *selection.shape), np.float32)
    samples = sample_along_tracks(
        source[None], tracks[None], weights, illumination, sampled_region, 0, 0, aligned.scale
    )
    frame = aligned.window.frames[reference.target]
    _discard_mismatched_boundary(samples, frame, copied_region)
    image = blend_seamlessly(frame, copied_region, samples)
    fill_with_membrane(image, full_remaining_hole)
    return image


def _discard_mismatched_boundary(samples: np.ndarray, frame: np.ndarray, copied_region: np.ndarray) -> None:
    """Set the weight of `samples` to 0 where, outside `copied_region`, their difference from `frame` is an outlier.

    There the reference is misaligned or shows something else, and blending would spread the difference inward.
    """
    boundary = np.nonzero((samples[..., -1] > 0) & ~copied_region)
    differences = (frame[boundary] - samples[boundary][:, :-1])[:, :3]
    if len(differences):
        deviations = np.abs(differences - np.median(differences, axis=0)).max(axis=-1)
        max_deviation = _MIN_BOUNDARY_TOLERANCE + _BOUNDARY_DEVIATION_GAIN * np.median(deviations)
        samples[(*boundary, -1)] *= deviations <= max_deviation


def seed_key_frames(aligned: AlignedWindow, frame_indices: list[int]) -> None:
    """Synthesize the pixels without a source in the frame that has the most, and repeat until no frame has any."""
    rng = np.random.default_rng([aligned.window.seed, aligned.window.start])
    for _ in range(_MAX_KEY_FRAMES):
        all_scores = map_in_threads(lambda index: _score_key_frame(aligned, index), frame_indices)
        scores = {index: score for index, score in zip(frame_indices, all_scores, strict=True) if score}
        if not scores:
            return
        frame_indices = list(scores)
        _synthesize_key_frame(aligned, max(scores, key=scores.__getitem__), rng)


def _score_key_frame(aligned: AlignedWindow, frame_index: int) -> float:
    """Return the number of probes without a source times the frame's background fraction, or 0 if it is negligible."""
    aligned.window.tick()
    missing_count = np.count_nonzero(_find_missing_sources(aligned, frame_index, _PROBE_STRIDE_PX))
    hole_area = np.count_nonzero(aligned.holes[frame_index])
    if missing_count < _MIN_MISSING_PROBES + _MIN_MISSING_FRACTION * hole_area / _PROBE_STRIDE_PX**2:
        return 0
    probe_states = aligned.states[frame_index, ::_PROBE_STRIDE_PX, ::_PROBE_STRIDE_PX]
    return missing_count * (1 - float(np.mean(probe_states == FOREGROUND)))


def _synthesize_key_frame(aligned: AlignedWindow, frame_index: int, rng: np.random.Generator) -> None:
    """Fill a frame, synthesize its pixels that have no source, and make those a source for the other frames."""
    composite = composite_frame(aligned, frame_index)
    missing = _find_missing_sources(aligned, frame_index, 1)
    image = aligned.window.frames[frame_index].copy()
    image[composite.full_rect.slices] = composite.full_image
    full_missing = aligned.upsample_map(missing, aligned.full_bounds) & aligned.window.holes[frame_index]
    # The missing pixels are background, so the foreground must not contribute patches or color.
    foreground = get_figure_mask(aligned, frame_index, aligned.bounds, with_margin=True)
    excluded = full_missing
    if foreground.sum() < _MAX_FOREGROUND_FRACTION * (~aligned.holes[frame_index]).sum():
        excluded = aligned.upsample_map(foreground, aligned.full_bounds)
    context = (
        bounds(full_missing).expand(_SYNTHESIS_CONTEXT_PX * aligned.scale).intersection(aligned.full_bounds).slices
    )
    synthesized = synthesize_hole(
        aligned, image[context], np.ascontiguousarray(full_missing[context]), rng, excluded[context]
    )
    np.copyto(image[context], synthesized, where=full_missing[context][..., None])
    aligned.add_sources(frame_index, image, missing, SYNTHESIZED)


def _find_missing_sources(aligned: AlignedWindow, frame_index: int, stride: int) -> np.ndarray:
    """Return the hole pixels, at every `stride`, with no source in the background and no other of usable cost."""
    missing = np.ascontiguousarray(aligned.holes[frame_index, ::stride, ::stride])
    cost_limits = {BACKGROUND_WARP: NO_SOURCE_COST, GLOBAL_WARP: _MAX_USABLE_COST}
    for warp, cost_limit in cost_limits.items():
        for direction in DIRECTIONS:
            if missing.any() and (warp != GLOBAL_WARP or aligned.is_layered.any()):
                tracks = aligned.trace_grid(warp, direction, frame_index, missing, 0, 0, stride)
                missing = missing & (tracks[..., TRACK_COST] >= cost_limit)
    return missing
