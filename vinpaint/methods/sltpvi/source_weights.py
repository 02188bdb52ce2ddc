"""Collection of a frame's candidate sources, and their weights under a log-linear model of their features."""

from typing import NamedTuple

import numpy as np

from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.features import (
    IS_FOREGROUND,
    SMOOTH_FILL,
    CandidateFeatures,
    compute_features,
    decode_strains,
)
from vinpaint.methods.sltpvi.pixel_states import (
    BACKGROUND_WARP,
    DIRECTIONS,
    FOREGROUND_WARP,
    GLOBAL_WARP,
    INERTIAL_WARP,
    SYNTHESIZED_COST,
)
from vinpaint.motion.tracing import TRACK_COST, TRACK_FRAME
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, kernel

COEFFICIENTS = np.array(
    [
        [0.01, -1.0, -1.13, -0.14, -0.25, -0.43, -0.33, -0.61, -0.69, 0.0, -0.03],
        [-0.29, -0.92, -1.52, -1.0, -0.24, -0.04, -0.3, -0.02, 0.0, -0.05, -0.7],
        [-2.28, -0.94, -0.8, 0.45, -0.9, 0.02, -0.49, 0.03, 0.07, 0.35, 0.09],
        [1.66, 0.0, -2.92, 0.0, 0.0, 0.0, -1.48, 0.0, 0.0, -0.01, 1.23],
    ],
    np.float32,
)
"""One row for each of the first three warps and for the smooth fill, and one column for each of `FEATURE_NAMES`.

benchmarks/fit_source_weights.py fits and prints them.
"""

_BACKGROUND_SOURCE_PENALTY = 0.9
"""Inside a figure, a track that ends on the background loses this fraction of its weight."""
_MAX_UNPENALIZED_STRAIN = 0.45
_STRAIN_PENALTY = 3
"""A track's penalty is this times its excess strain. The fitted coefficients minimize the error, and so accept tracks
that converge on a few pixels, which are stretched into a flat patch."""
_MAX_LOGIT = 30
_MIN_WEIGHT_SUM = 1e-30
_NORMALIZATION_EPSILON = 1e-20
_SYNTHESIZED_DISTANCE_FRAMES = 1e4
"""Added to the temporal distance of a synthesized source, if weights depend on that distance alone."""
_DISTANCE_OFFSET_FRAMES = 0.01


class Candidates(NamedTuple):
    """The K candidate sources of each hole pixel of one frame. All arrays but `illumination` cover `rect`."""

    frame_index: int
    rect: Rect
    """The holes and their boundary at motion resolution. The origin has even coordinates."""
    full_rect: Rect
    """`rect` at full resolution."""
    tracks: np.ndarray
    """(K - 1, h, w, 4)."""
    illumination: np.ndarray
    """(T, 2), from `AlignedWindow.compute_illumination`."""
    features: CandidateFeatures
    weights: np.ndarray
    """(rows, columns, K), for blocks of 2x2 pixels."""
    matte: np.ndarray | None
    """(h, w): the opacity of the candidates in front of the plate, if there is one."""


def find_fill_rects(aligned: AlignedWindow, frame_index: int) -> tuple[Rect, Rect]:
    """Return `Candidates.rect` and `Candidates.full_rect` of a frame."""
    rect = aligned.find_hole_rect(frame_index)
    return rect, rect.scale(aligned.scale).intersection(aligned.full_bounds)


def collect_candidates(aligned: AlignedWindow, frame_index: int) -> Candidates:
    """Trace the hole pixels of a frame along every warp in both directions, and weight the sources."""
    rect, full_rect = find_fill_rects(aligned, frame_index)
    tracks = _trace_all_warps(aligned, frame_index, rect)
    illumination = aligned.compute_illumination(frame_index)
    features = compute_features(aligned, frame_index, rect, tracks, illumination)
    if aligned.stages.source_weights:
        coefficients = COEFFICIENTS[list_coefficient_rows(len(aligned.meshes))]
        synthesized_warp = FOREGROUND_WARP if aligned.plate else BACKGROUND_WARP
        penalties = _STRAIN_PENALTY * np.maximum(decode_strains(features) - _MAX_UNPENALIZED_STRAIN, 0)
        weights = _compute_weights(
            features.values, features.is_valid, features.is_synthesized, coefficients, penalties, synthesized_warp
        )
    else:
        weights = _compute_distance_weights(tracks, features, frame_index)
    matte = None
    if aligned.plate:
        layer = aligned.figure_layers.get(frame_index)
        matte = layer.opacity.astype(np.float32) if layer else np.zeros((rect.height, rect.width), np.float32)
        weights = normalize_weights(weights * _rate_figure_sources(features, matte))
    return Candidates(frame_index, rect, full_rect, tracks, illumination, features, weights, matte)


def list_coefficient_rows(warp_count: int) -> list[int]:
    """Return the row of `COEFFICIENTS` for each candidate. The inertial warp uses the row of the global warp."""
    rows = [GLOBAL_WARP if warp == INERTIAL_WARP else warp for warp in range(warp_count) for _ in DIRECTIONS]
    return [*rows, SMOOTH_FILL]


def normalize_weights(weights: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to sum to 1 over the last axis. All-zero weights remain zero."""
    return weights / (weights.sum(axis=-1, keepdims=True) + f32(_NORMALIZATION_EPSILON))


def compute_temporal_distances(tracks: np.ndarray, frame_index: int) -> np.ndarray:
    """Return (rows, columns, K - 1): the number of frames from `frame_index` to the source of each block's tracks."""
    return np.abs(np.moveaxis(tracks[:, ::2, ::2, TRACK_FRAME], 0, -1) - frame_index)


def _rate_figure_sources(features: CandidateFeatures, matte: np.ndarray) -> np.ndarray:
    """Return a factor for the weight of each candidate, which is low for a background source inside `matte`."""
    is_background = (1 - features.values[..., :SMOOTH_FILL, IS_FOREGROUND]) * ~features.is_synthesized
    factors = np.ones(features.is_valid.shape, np.float32)
    factors[..., :SMOOTH_FILL] -= _BACKGROUND_SOURCE_PENALTY * is_background * matte[::2, ::2, None]
    return factors


def _trace_all_warps(aligned: AlignedWindow, frame_index: int, rect: Rect) -> np.ndarray:
    """Return the tracks (K - 1, h, w, 4) of the holes in `rect`."""
    hole = aligned.crop_holes(frame_index, rect)
    tracks = np.empty((len(aligned.meshes), len(DIRECTIONS), *hole.shape, 4), np.float32)
    for direction in DIRECTIONS:
        global_tracks = tracks[GLOBAL_WARP, direction]
        is_layered = aligned.is_layered[frame_index :: 2 * direction - 1]
        for warp in range(len(tracks)):
            # A layer's tracks differ from the global ones only if those pass through a layered frame.
            is_duplicate = (
                warp in (BACKGROUND_WARP, FOREGROUND_WARP)
                and not is_layered[: _count_traced_steps(global_tracks, hole, frame_index, len(is_layered)) + 1].any()
            )
            if is_duplicate:
                tracks[warp, direction] = global_tracks
            else:
                tracks[warp, direction] = aligned.trace_holes(warp, direction, frame_index, rect)
    return tracks.reshape(-1, *hole.shape, 4)


@kernel
def _count_traced_steps(tracks: np.ndarray, hole: np.ndarray, frame_index: int, max_steps: int) -> int:
    """Return the length in frames of the longest track in `hole`, or `max_steps` if one has no real source."""
    step_count = 0
    for i in range(hole.shape[0]):
        for j in range(hole.shape[1]):
            if hole[i, j]:
                if tracks[i, j, TRACK_COST] >= SYNTHESIZED_COST:
                    return max_steps
                step_count = max(step_count, abs(int(tracks[i, j, TRACK_FRAME]) - frame_index))
    return step_count


@kernel
def _compute_weights(
    features: np.ndarray,
    is_valid: np.ndarray,
    is_synthesized: np.ndarray,
    coefficients: np.ndarray,
    penalties: np.ndarray,
    synthesized_warp: int,
) -> np.ndarray:
    """Return weights (rows, columns, K) that sum to 1: a softmax of `features` times `coefficients` (K, features).

    The smooth fill's weight is then squared, which slightly raises the error but avoids blurring uncertain real pixels.
    Synthesized texture has a higher error than the smooth fill but looks better, so it is excluded from the softmax
    and receives the smooth fill's weight. It moves along `synthesized_warp` wherever that reaches it, as the mean of
    its copies along several warps would be a blur.

    Where there is such texture, the logits of all real tracks fall by the weighted mean of their `penalties`
    (rows, columns, K - 1). A penalty for each track would instead promote others that end on a figure.
    """
    rows, columns, candidate_count = is_valid.shape
    track_count = candidate_count - 1
    weights = np.zeros((rows, columns, candidate_count), np.float32)
    for i in range(rows):
        for j in range(columns):
            real_sum = f32(_MIN_WEIGHT_SUM)
            synthesized_sum = f32(0)
            penalty_sum = f32(0)
            is_reached = is_synthesized[i, j, 2 * synthesized_warp] | is_synthesized[i, j, 2 * synthesized_warp + 1]
            for k in range(candidate_count):
                is_duplicate = is_reached and k < track_count and is_synthesized[i, j, k] and k // 2 != synthesized_warp
                if is_valid[i, j, k] and not is_duplicate:
                    logit = f32(0)
                    for n in range(features.shape[3]):
                        logit += features[i, j, k, n] * coefficients[k, n]
                    weights[i, j, k] = np.exp(min(max(logit, f32(-_MAX_LOGIT)), f32(_MAX_LOGIT)))
                    if k < track_count and is_synthesized[i, j, k]:
                        synthesized_sum += weights[i, j, k]
                    elif k < track_count:
                        real_sum += weights[i, j, k]
                        penalty_sum += weights[i, j, k] * penalties[i, j, k]
            real_gain = np.exp(-penalty_sum / real_sum) if synthesized_sum > 0 else f32(1)
            total_weight = real_gain * real_sum + weights[i, j, SMOOTH_FILL]
            smooth_weight = weights[i, j, SMOOTH_FILL] / total_weight
            fallback_weight = smooth_weight * smooth_weight
            for k in range(track_count):
                if is_synthesized[i, j, k]:
                    weights[i, j, k] *= fallback_weight / synthesized_sum
                else:
                    weights[i, j, k] *= (1 + smooth_weight) * real_gain / total_weight
            weights[i, j, SMOOTH_FILL] = 0 if synthesized_sum > 0 else fallback_weight
    return weights


def _compute_distance_weights(tracks: np.ndarray, features: CandidateFeatures, frame_index: int) -> np.ndarray:
    """Return weights for the global warp's two tracks that fall with the temporal distance of the source."""
    distances = compute_temporal_distances(tracks, frame_index) + _SYNTHESIZED_DISTANCE_FRAMES * features.is_synthesized
    weights = np.zeros(features.is_valid.shape, np.float32)
    # Compositing squares the weights, which cancels the square root.
    weights[..., :2] = features.is_valid[..., :2] / np.sqrt(distances[..., :2] + _DISTANCE_OFFSET_FRAMES)
    return normalize_weights(weights)
