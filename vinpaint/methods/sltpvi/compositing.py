"""Compositing of one frame's fill from its weighted candidates."""

from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.imaging.blending import blend_seamlessly, fill_with_membrane
from vinpaint.imaging.resampling import downsample_masked, upsample_like
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.fallback import blend_interpolation
from vinpaint.methods.sltpvi.features import SMOOTH_FILL
from vinpaint.methods.sltpvi.figures import get_figure_mask
from vinpaint.methods.sltpvi.pixel_states import BACKGROUND_WARP, FOREGROUND_WARP, SYNTHESIZED_COST
from vinpaint.methods.sltpvi.plate import FigureLayer, Plate
from vinpaint.methods.sltpvi.seams import remove_seams
from vinpaint.methods.sltpvi.source_weights import Candidates, collect_candidates, find_fill_rects
from vinpaint.motion.deblocking import measure_source_changes, remove_block_edges
from vinpaint.motion.tracing import TRACK_COST, TRACK_DX, TRACK_DY, TRACK_FRAME
from vinpaint.motion.track_sampling import sample_along_tracks
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, kernel

# Channels of `Composite.source_stats`.
REAL_FRACTION = 0  # The total weight of the sources that are not synthesized.
CONFIDENCE = 1
SOURCE_AGE = 2  # The mean temporal distance of the sources, in frames.
DOMINANT_WARP = 3  # The warp index of the source with the highest weight.

HALF_CONFIDENCE_COST = 8.0
"""The track cost at which confidence = HALF_CONFIDENCE_COST / (HALF_CONFIDENCE_COST + cost) is 0.5."""
SYNTHESIZED_CONFIDENCE = 0.1

_SYNTHESIZED_AGE_FRAMES = 1000
_PRUNING_THRESHOLD = 0.1
"""A source is not selected if its squared weight is below this fraction of the highest squared weight."""
_DUPLICATE_DISTANCE_PX = 0.15
"""Two tracks to the same frame are merged if the L1 distance between their endpoints is smaller."""
_BOUNDARY_WEIGHT_GAIN = 0.05
"""The gain of a blurred copy of the weights, which extends them to the boundary pixels."""
_MAX_MISSING_WEIGHT_RATIO = 0.5
"""A boundary pixel is not sampled if its tracks without a source have more weight, relative to those with one."""
_WEIGHT_EPSILON = 1e-9
_COLOR_CORRECTION_SIGMA_BLOCKS = 1

_REAL_PLATE_CONFIDENCE = 0.9
_PLATE_AGE_FRAMES = 20
_PLATE_STATS = np.array(
    [
        [0, SYNTHESIZED_CONFIDENCE, _PLATE_AGE_FRAMES, BACKGROUND_WARP],
        [1, _REAL_PLATE_CONFIDENCE, _PLATE_AGE_FRAMES, BACKGROUND_WARP],
    ],
    np.float32,
)
"""The source statistics of a synthesized pixel of the plate, and of a real one."""
_FIGURE_SUPPORT_GAIN = 3
_DETAIL_SIGMA_PX = 1.0
"""At motion resolution. Finer detail of a figure is copied from its sources, as the filter has blurred it."""


class Composite(NamedTuple):
    """A frame's fill before temporal smoothing and grain."""

    frame_index: int
    rect: Rect
    """At motion resolution."""
    full_rect: Rect
    full_image: np.ndarray
    """The selected sources blended with the boundary, covering `full_rect`."""
    selected_image: np.ndarray
    """`full_image` at motion resolution, covering `rect`."""
    image: np.ndarray
    """`selected_image` with the low frequencies of the weighted mean of all candidates."""
    source_stats: np.ndarray
    """(h, w, 4): statistics of each pixel's selected sources."""
    figure_support: np.ndarray | None
    """(h, w): 1 on figures and 0 on the plate, which later stages must not change. None without a plate."""
    carried_image: np.ndarray
    """`full_image` without the figures in front of the plate."""


def composite_frame(aligned: AlignedWindow, frame_index: int) -> Composite:
    """Composite the candidates of a frame or, if there is a plate, its figures in front of that."""
    if aligned.plate is None:
        candidates = collect_candidates(aligned, frame_index)
        composite = composite_tracks(aligned, candidates)
        if aligned.stages.interpolation and aligned.stages.source_weights:
            blend_interpolation(aligned, candidates, composite.image, composite.source_stats[..., SOURCE_AGE])
        return composite
    background = composite_plate(aligned, aligned.plate, frame_index)
    layer = aligned.figure_layers.get(frame_index)
    if layer is None:
        return background
    layer = FigureLayer(*(array.astype(np.float32) for array in layer))
    return overlay_figures(aligned, background, _composite_layer(aligned, background, layer), layer.opacity)


def composite_candidates(aligned: AlignedWindow, candidates: Candidates) -> Composite:
    """Composite the candidates of a frame. If there is a plate, they only supply the detail of the figures."""
    figures = composite_tracks(aligned, candidates)
    if aligned.plate is None or candidates.matte is None:
        return figures
    background = composite_plate(aligned, aligned.plate, candidates.frame_index)
    composite = overlay_figures(aligned, background, figures, candidates.matte)
    return composite._replace(image=composite_frame(aligned, candidates.frame_index).image)


def _composite_layer(aligned: AlignedWindow, background: Composite, layer: FigureLayer) -> Composite:
    """Return the figures of `layer` at full resolution, as a composite of the same frame as `background`."""
    frame_index, rect, full_rect, *_ = background
    weights = layer.source_weights * (layer.opacity > 0)
    smooth_image = upsample_like(layer.colors, aligned.scale, background.full_image)
    region = np.ones(smooth_image.shape[:2], bool)
    illumination = aligned.compute_illumination(frame_index)
    samples = sample_along_tracks(
        aligned.window.frames, layer.tracks, weights, illumination, region, full_rect.x, full_rect.y, aligned.scale
    )
    sample_weights = samples[..., -1:]
    differences = samples[..., :-1] - sample_weights * smooth_image
    blurred_differences, blurred_weights = (
        cv2.GaussianBlur(array, (0, 0), _DETAIL_SIGMA_PX * aligned.scale) for array in (differences, sample_weights)
    )
    detail = differences - blurred_differences * (sample_weights / (blurred_weights[..., None] + _WEIGHT_EPSILON))
    if aligned.scale > 1:
        remove_block_edges(detail, region, measure_source_changes(layer.tracks, weights), aligned.scale)
    full_image = smooth_image + detail
    if full_image.shape[2] > 3:  # The filter has no alpha channel.
        alpha = aligned.window.frames[frame_index][full_rect.slices][..., 3:].copy()
        is_figure = aligned.upsample_map(get_figure_mask(aligned, frame_index, rect), full_rect)
        fill_with_membrane(alpha, ~is_figure)
        full_image[..., 3:] = alpha if is_figure.any() else background.full_image[..., 3:]
    full_image = _blend_with_frame(aligned, frame_index, full_rect, full_image, layer.opacity == 1)
    image = downsample_masked(full_image, ~region, aligned.scale)[0]

    costs = layer.tracks[..., TRACK_COST]
    real_weights = weights * (costs < SYNTHESIZED_COST)
    real_ages = real_weights * np.abs(layer.tracks[..., TRACK_FRAME] - frame_index)
    real_fractions = real_weights.sum(axis=0)
    real_confidences = real_weights * HALF_CONFIDENCE_COST / (HALF_CONFIDENCE_COST + costs)
    source_stats = np.empty_like(background.source_stats)
    source_stats[..., REAL_FRACTION] = real_fractions
    source_stats[..., CONFIDENCE] = real_confidences.sum(axis=0) + (1 - real_fractions) * SYNTHESIZED_CONFIDENCE
    source_stats[..., SOURCE_AGE] = real_ages.sum(axis=0) + (1 - real_fractions) * _PLATE_AGE_FRAMES
    source_stats[..., DOMINANT_WARP] = FOREGROUND_WARP
    return background._replace(full_image=full_image, selected_image=image, image=image, source_stats=source_stats)


def overlay_figures(aligned: AlignedWindow, background: Composite, figures: Composite, matte: np.ndarray) -> Composite:
    """Return `figures` over `background`, with the opacity `matte` at motion resolution."""
    full_matte = cv2.resize(matte, None, fx=aligned.scale, fy=aligned.scale)
    full_matte = full_matte[: figures.full_rect.height, : figures.full_rect.width]
    source_stats = _mix_layers(background.source_stats, figures.source_stats, matte)
    source_stats[..., DOMINANT_WARP] = np.where(matte > 0, figures.source_stats[..., DOMINANT_WARP], BACKGROUND_WARP)
    return background._replace(
        full_image=_mix_layers(background.full_image, figures.full_image, full_matte),
        selected_image=_mix_layers(background.image, figures.selected_image, matte),
        image=_mix_layers(background.image, figures.image, matte),
        source_stats=source_stats,
        figure_support=np.clip(_FIGURE_SUPPORT_GAIN * cv2.blur(matte, (5, 5)), matte > 0, 1),
    )


def _blend_with_frame(
    aligned: AlignedWindow, frame_index: int, full_rect: Rect, fill: np.ndarray, is_same_layer: np.ndarray
) -> np.ndarray:
    """Return `full_rect` of a frame with `fill` in its holes, blended with their boundary where `is_same_layer`."""
    full_hole = np.ascontiguousarray(aligned.window.holes[frame_index][full_rect.slices])
    weights = full_hole | (dilate(full_hole) & aligned.upsample_map(is_same_layer, full_rect))
    weighted_fill = cv2.merge([*cv2.split(fill), weights.astype(np.float32)])
    return blend_seamlessly(aligned.window.frames[frame_index][full_rect.slices], full_hole, weighted_fill)


def _mix_layers(background: np.ndarray, foreground: np.ndarray, matte: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(foreground, background, matte, 1 - matte)


def composite_plate(aligned: AlignedWindow, plate: Plate, frame_index: int) -> Composite:
    """Fill the holes of a frame from `plate`, blended with the background on their boundary."""
    rect, full_rect = find_fill_rects(aligned, frame_index)
    # At motion resolution, the boundary may lie inside the outermost pixels of the hole, which have no layer.
    is_figure = dilate(get_figure_mask(aligned, frame_index, rect, with_margin=True))
    view = plate.render_view(plate.full_image, frame_index, full_rect, cv2.INTER_CUBIC)
    full_image = _blend_with_frame(aligned, frame_index, full_rect, view, ~is_figure)
    image = downsample_masked(full_image, np.zeros(full_image.shape[:2], bool), aligned.scale)[0]
    is_real = plate.registration.warp_to_frame(plate.is_real.view(np.uint8), frame_index, rect, cv2.INTER_NEAREST)
    source_stats = _PLATE_STATS.take(is_real, axis=0)
    figure_support = np.zeros(image.shape[:2], np.float32)
    return Composite(frame_index, rect, full_rect, full_image, image, image, source_stats, figure_support, full_image)


def composite_tracks(aligned: AlignedWindow, candidates: Candidates) -> Composite:
    """Take fine detail from the highest-weighted candidates, to keep it sharp, and color from the mean of all."""
    window = aligned.window
    frame_index, rect, full_rect, tracks, illumination, features, weights, _ = candidates
    hole = aligned.crop_holes(frame_index, rect)
    extended_weights = cv2.scaleAdd(cv2.blur(weights, (3, 3)), _BOUNDARY_WEIGHT_GAIN, weights)
    selected_weights, source_stats = _select_sources(tracks, extended_weights, hole, frame_index)

    full_hole = np.ascontiguousarray(window.holes[frame_index][full_rect.slices])
    sampled_region = dilate(full_hole) if aligned.stages.fusion else full_hole
    samples = sample_along_tracks(
        window.frames, tracks, selected_weights, illumination, sampled_region, full_rect.x, full_rect.y, aligned.scale
    )
    full_image = blend_seamlessly(window.frames[frame_index][full_rect.slices], full_hole, samples)
    if aligned.scale > 1:
        remove_block_edges(full_image, full_hole, measure_source_changes(tracks, selected_weights), aligned.scale)
    selected_image = downsample_masked(full_image, np.zeros_like(full_hole), aligned.scale)[0]
    image = selected_image
    if aligned.stages.source_weights:
        correction = _compute_color_correction(features.colors, features.is_valid, weights, selected_weights)
        correction = cv2.GaussianBlur(correction, (5, 5), _COLOR_CORRECTION_SIGMA_BLOCKS)
        image = selected_image.copy()
        cv2.add(selected_image, upsample_like(correction, 2, selected_image), image, hole.view(np.uint8))
        if aligned.stages.fusion:
            remove_seams(image, hole, source_stats[..., SOURCE_AGE])
    return Composite(frame_index, rect, full_rect, full_image, selected_image, image, source_stats, None, full_image)


@kernel
def _select_sources(
    tracks: np.ndarray, block_weights: np.ndarray, hole: np.ndarray, frame_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge duplicate tracks, square their weights and prune the low ones.

    Returns:
        The normalized weights (K - 1, h, w) of the remaining sources, and `Composite.source_stats`.
    """
    track_count, height, width, _ = tracks.shape
    rows, columns, _ = block_weights.shape
    selected_weights = np.zeros((track_count, height, width), np.float32)
    source_stats = np.zeros((height, width, 4), np.float32)
    pixel_weights = np.empty(track_count, np.float32)
    for y in range(height):
        i0 = y // 2
        i1 = min((y + 1) // 2, rows - 1)
        for x in range(width):
            j0 = x // 2
            j1 = min((x + 1) // 2, columns - 1)
            max_weight = f32(0)
            tracked_weight = f32(0)
            missing_weight = f32(0)
            for k in range(track_count):
                pixel_weights[k] = 0
                weight = (
                    block_weights[i0, j0, k]
                    + block_weights[i0, j1, k]
                    + block_weights[i1, j0, k]
                    + block_weights[i1, j1, k]
                    + f32(_WEIGHT_EPSILON)
                )
                if tracks[k, y, x, TRACK_FRAME] < 0:
                    missing_weight += weight
                    continue
                merged_index = k
                for n in range(k - 2, -1, -2):
                    distance = abs(tracks[n, y, x, TRACK_DX] - tracks[k, y, x, TRACK_DX])
                    distance += abs(tracks[n, y, x, TRACK_DY] - tracks[k, y, x, TRACK_DY])
                    if (
                        pixel_weights[n] > 0
                        and tracks[n, y, x, TRACK_FRAME] == tracks[k, y, x, TRACK_FRAME]
                        and distance < _DUPLICATE_DISTANCE_PX
                    ):
                        merged_index = n
                pixel_weights[merged_index] += weight
                max_weight = max(max_weight, pixel_weights[merged_index])
                tracked_weight += weight
            if max_weight == 0 or (missing_weight > _MAX_MISSING_WEIGHT_RATIO * tracked_weight and not hole[y, x]):
                continue  # A boundary pixel is only useful if it has the same sources as the adjacent hole pixels.
            weight_sum = f32(0)
            for k in range(track_count):
                weight = pixel_weights[k]
                pixel_weights[k] = max((weight / max_weight) ** 2 - _PRUNING_THRESHOLD, 0) if weight > 0 else 0
                weight_sum += pixel_weights[k]
            smooth_weight = (
                block_weights[i0, j0, SMOOTH_FILL]
                + block_weights[i0, j1, SMOOTH_FILL]
                + block_weights[i1, j0, SMOOTH_FILL]
                + block_weights[i1, j1, SMOOTH_FILL]
            )
            stats = source_stats[y, x]
            max_weight = f32(0)
            for k in range(track_count):
                if pixel_weights[k] > 0:
                    weight = pixel_weights[k] / weight_sum
                    selected_weights[k, y, x] = weight
                    cost = tracks[k, y, x, TRACK_COST]
                    age = abs(tracks[k, y, x, TRACK_FRAME] - frame_index)
                    is_real = cost < SYNTHESIZED_COST
                    confidence = (
                        HALF_CONFIDENCE_COST / (HALF_CONFIDENCE_COST + cost) if is_real else SYNTHESIZED_CONFIDENCE
                    )
                    stats[REAL_FRACTION] += weight * is_real
                    stats[CONFIDENCE] += weight * confidence * tracked_weight / (tracked_weight + smooth_weight)
                    stats[SOURCE_AGE] += weight * (age if is_real else _SYNTHESIZED_AGE_FRAMES)
                    if weight > max_weight:
                        stats[DOMINANT_WARP] = k // 2
                        max_weight = weight
    return selected_weights, source_stats


@kernel
def _compute_color_correction(
    colors: np.ndarray, is_valid: np.ndarray, block_weights: np.ndarray, selected_weights: np.ndarray
) -> np.ndarray:
    """Return (rows, columns, 3): the weighted mean of all candidates minus that of the selected sources."""
    rows, columns, _ = is_valid.shape
    correction = np.zeros((rows, columns, 3), np.float32)
    for i in range(rows):
        for j in range(columns):
            for k in range(len(selected_weights) if is_valid[i, j, SMOOTH_FILL] else 0):
                weight = block_weights[i, j, k] - selected_weights[k, 2 * i, 2 * j]
                for c in range(3):
                    correction[i, j, c] += weight * (colors[i, j, k, c] - colors[i, j, SMOOTH_FILL, c])
    return correction
