"""Interpolation across a narrow hole, as the fallback where a frame's tracks are unreliable.

The tracks of a fast limb end on unrelated pixels, while its outline is still visible on both sides of a subtitle.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, compute_inner_distance
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.resampling import upsample_like
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.features import SMOOTH_FILL
from vinpaint.methods.sltpvi.figure_interpolation import interpolate_figures
from vinpaint.methods.sltpvi.source_weights import Candidates
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, kernel

FALLBACK_COEFFICIENTS = np.array(
    [-1.5, 0.7, 2.25, 0.87, -0.18, 0.0, -1.43, 0.53, 0.01, -0.04, 0.01, -0.1, -0.45], np.float32
)
"""Of a logistic model of the result of `summarize_candidates`. benchmarks/fit_source_weights.py fits them."""

_RADIUS_RANGE_BLOCKS = (16, 21)
"""The fallback fades out over this range of the hole's inner radius, as it would be a smear in a wider hole."""
_MIN_MEAN_DEPTH_BLOCKS = 1.1
"""In a thinner hole, such as scattered pixels, the smooth candidate is as good."""
_WEIGHT_SIGMA_BLOCKS = 1.5
_MIN_WEIGHT = 0.12
"""This is subtracted from the weights, so that reliable pixels stay exact and need no interpolation."""
_CONTEXT_PX = 24
_DETAIL_SIGMA_PX = 1.0
_DISPERSION_GAIN = f32(25)
_DISPERSION_OFFSET = f32(0.2)
_MAX_AGE_FRAMES = f32(50)
_WEIGHT_EPSILON = f32(1e-6)


def blend_interpolation(
    aligned: AlignedWindow, candidates: Candidates, image: np.ndarray, source_ages: np.ndarray
) -> None:
    """Blend an interpolation into the unreliable hole pixels of `image`, which covers `candidates.rect`."""
    frame_index, rect = candidates[:2]
    hole = aligned.crop_holes(frame_index, rect)
    block_hole = np.ascontiguousarray(hole[::2, ::2])
    depths = compute_inner_distance(block_hole)
    gain = float(np.interp(depths.max(), _RADIUS_RANGE_BLOCKS, (1, 0)))
    if not gain or depths.sum() <= _MIN_MEAN_DEPTH_BLOCKS * np.count_nonzero(block_hole):
        return
    logits = summarize_candidates(candidates, source_ages) @ FALLBACK_COEFFICIENTS
    is_masked = candidates.features.is_valid[..., SMOOTH_FILL]
    weights = (1 + np.tanh(logits / 2)) / 2 * is_masked
    weight_sums, counts = (
        cv2.GaussianBlur(array, (0, 0), _WEIGHT_SIGMA_BLOCKS) for array in (weights, is_masked.astype(np.float32))
    )
    weights = gain * np.maximum(weight_sums / (counts + _WEIGHT_EPSILON) - _MIN_WEIGHT, 0) / (1 - _MIN_WEIGHT)
    weights = upsample_like(weights[..., None], 2, hole[..., None]).reshape(hole.shape) * hole
    if not weights.any():
        return
    inner_rect = bounds(weights > 0)
    interpolation = interpolate_hole(
        aligned, frame_index, inner_rect._replace(x=rect.x + inner_rect.x, y=rect.y + inner_rect.y)
    )
    weights = weights[inner_rect.slices][..., None]
    differences = interpolation - image[inner_rect.slices]
    # Fine detail is kept longer, as a misplaced texture looks better than none.
    coarse_differences = cv2.GaussianBlur(differences, (0, 0), _DETAIL_SIGMA_PX)
    image[inner_rect.slices] += weights * (coarse_differences + weights * (differences - coarse_differences))


def interpolate_hole(aligned: AlignedWindow, frame_index: int, rect: Rect) -> np.ndarray:
    """Return `rect` of a frame as RGB, with the holes interpolated along their chords."""
    context = rect.expand(_CONTEXT_PX).intersection(aligned.bounds)
    hole = aligned.crop_holes(frame_index, context)
    image = aligned.images[frame_index][context.slices][..., :3].copy()
    fill_with_membrane(image, hole)
    return interpolate_figures(image, ~hole, hole)[rect.to_relative(context).slices][..., :3]


def summarize_candidates(candidates: Candidates, source_ages: np.ndarray) -> np.ndarray:
    """Return (rows, columns, len(FEATURE_NAMES) + 2): the tracks' mean features, dispersion and age, all encoded."""
    features = candidates.features
    return _summarize_tracks(features.values, features.colors, candidates.weights, np.ascontiguousarray(source_ages))


@kernel
def _summarize_tracks(values: np.ndarray, colors: np.ndarray, weights: np.ndarray, ages: np.ndarray) -> np.ndarray:
    rows, columns, candidate_count, feature_count = values.shape
    summary = np.zeros((rows, columns, feature_count + 2), np.float32)
    for i in range(rows):
        for j in range(columns):
            weight_sum = weights[i, j, :SMOOTH_FILL].sum() + _WEIGHT_EPSILON
            dispersion = f32(0)
            for k in range(candidate_count - 1):
                if weights[i, j, k] > 0:
                    for n in range(feature_count):
                        summary[i, j, n] += weights[i, j, k] / weight_sum * values[i, j, k, n]
                    for n in range(k):
                        for c in range(3):
                            dispersion += (
                                weights[i, j, k] * weights[i, j, n] * abs(colors[i, j, k, c] - colors[i, j, n, c])
                            )
            summary[i, j, feature_count] = np.log(_DISPERSION_GAIN * dispersion + _DISPERSION_OFFSET)
            summary[i, j, feature_count + 1] = np.log(min(ages[2 * i, 2 * j], _MAX_AGE_FRAMES) + 1)
    return summary
