"""Features that predict the error of each candidate for a hole pixel.

There are K candidates: one for each warp and direction, at index 2 * warp + direction, and last a smooth fill.
Features are computed on blocks of 2x2 pixels at motion resolution.
"""

from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import compute_inner_distance
from vinpaint.imaging.blending import diffuse_values
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.pixel_states import FOREGROUND, FOREGROUND_WARP, SYNTHESIZED_COST
from vinpaint.motion.tracing import TRACK_COST, TRACK_DX, TRACK_DY, TRACK_FRAME
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, inline, kernel

SMOOTH_FILL = -1
"""The index of the smooth fill among the candidates."""

FEATURE_NAMES = (
    "bias",  # The constant 1.
    "cost",  # The cost accumulated along the track.
    "boundary_error",  # The error on the nearby boundary. For the smooth fill, the standard deviation of that boundary.
    "strain",  # The distortion of the source by the track.
    "contrast",  # The amount of fine detail, which amplifies any misalignment.
    "direction_difference",  # The difference from the opposite direction of the same warp.
    "smooth_difference",  # The difference from the smooth fill. For that fill, the largest ratio of this
    # feature to "direction_difference" over the tracks.
    "boundary_distance",  # The distance from the boundary.
    "is_foreground",  # Whether the source pixel is foreground.
    "boundary_foreground",  # The fraction of the nearby boundary that is foreground.
    "foreground_vote",  # The cost-weighted fraction of the foreground warp's tracks that end on foreground.
)
_BIAS = FEATURE_NAMES.index("bias")
_COST = FEATURE_NAMES.index("cost")
_BOUNDARY_ERROR = FEATURE_NAMES.index("boundary_error")
_STRAIN = FEATURE_NAMES.index("strain")
_DIRECTION_DIFFERENCE = FEATURE_NAMES.index("direction_difference")
_SMOOTH_DIFFERENCE = FEATURE_NAMES.index("smooth_difference")
_BOUNDARY_DISTANCE = FEATURE_NAMES.index("boundary_distance")
IS_FOREGROUND = FEATURE_NAMES.index("is_foreground")
_BOUNDARY_FOREGROUND = FEATURE_NAMES.index("boundary_foreground")
_FOREGROUND_VOTE = FEATURE_NAMES.index("foreground_vote")
_LOCAL_FEATURE_COUNT = 4
"""The features from "strain" to "smooth_difference", which are averaged over 3x3 blocks."""

# Channels of the boundary sums. A tracked candidate has its error in R, G and B in the first three.
_BRIGHTNESS_SUM = 0  # Smooth fill only.
_SQUARED_BRIGHTNESS_SUM = 1  # Smooth fill only.
_FOREGROUND_SUM = 2  # Smooth fill only.
_ABSOLUTE_ERROR_SUM = 3  # Tracked candidates only.
_PIXEL_COUNT = 4

# A magnitude is encoded as log(gain * magnitude + offset). The gain is the reciprocal of a typical value.
_COST_GAIN = 0.5
_COST_OFFSET = 0.05
_BOUNDARY_ERROR_GAIN = 50
_BOUNDARY_ERROR_OFFSET = 0.2
_SMOOTH_BOUNDARY_ERROR_OFFSET = 1.5  # Higher, as a uniform boundary can surround a textured object.
_STRAIN_GAIN = 4
_STRAIN_OFFSET = 0.4
_DIFFERENCE_GAIN = 25
_DIFFERENCE_OFFSET = 0.2
_DISTANCE_GAIN = 0.2
_DISTANCE_OFFSET = 0.1

_MAX_STRAIN = 2
_MAX_DISTANCE_BLOCKS = 100
_DEFAULT_DIRECTION_DIFFERENCE = 0.05
"""Used where the opposite direction has no source."""
_VOTE_COST_OFFSET = 0.5
"""A track's foreground vote has the weight 1 / (cost + `_VOTE_COST_OFFSET`)."""
_BACKGROUND_PRIOR_WEIGHT = 0.05
_EPSILON = 1e-30


class CandidateFeatures(NamedTuple):
    """The candidates of each block in a rectangle."""

    colors: np.ndarray
    """(rows, columns, K, 3), corrected by the mean error on the nearby boundary."""
    is_valid: np.ndarray
    """(rows, columns, K) bool: the candidate has a source."""
    is_synthesized: np.ndarray
    """(rows, columns, K - 1) bool: the source is synthesized."""
    values: np.ndarray
    """(rows, columns, K, len(FEATURE_NAMES)). Magnitudes are logarithmic."""


def compute_features(
    aligned: AlignedWindow, frame_index: int, rect: Rect, tracks: np.ndarray, illumination: np.ndarray
) -> CandidateFeatures:
    """Return the features of `tracks` (K - 1, h, w, 4), which cover `rect`, and of the smooth fill."""
    hole = aligned.crop_holes(frame_index, rect)
    colors, is_valid, is_synthesized, values, boundary_sums = _sample_candidates(
        aligned.images, aligned.states, tracks, illumination, hole, frame_index, rect.x, rect.y
    )
    shape = is_valid.shape[:2]
    boundary_sums = diffuse_values(boundary_sums.reshape(*shape, -1)).reshape(boundary_sums.shape)
    boundary_distance = compute_inner_distance(np.ascontiguousarray(hole[::2, ::2]))
    local_features = _compare_candidates(colors, is_valid, values, boundary_sums)
    local_features = cv2.blur(local_features.reshape(*shape, -1), (3, 3)).reshape(local_features.shape)
    _encode_magnitudes(values, is_valid, local_features, boundary_distance)
    if not boundary_sums[0, 0, SMOOTH_FILL, _PIXEL_COUNT]:  # A fully masked frame has no boundary to interpolate.
        is_valid[..., SMOOTH_FILL] = False
    return CandidateFeatures(colors, is_valid, is_synthesized, values)


def decode_strains(features: CandidateFeatures) -> np.ndarray:
    """Return the linear strain (rows, columns, K - 1) of the tracks: 0 for a translation, 1 for a twofold zoom."""
    return (np.exp(features.values[..., :SMOOTH_FILL, _STRAIN]) - _STRAIN_OFFSET) / _STRAIN_GAIN


@inline
def _sample_bilinear(
    images: np.ndarray, frame_index: int, x: float, y: float, illumination: np.ndarray
) -> tuple[float, float, float]:
    """Return the RGB color at (`x`, `y`) of a frame, with its brightness mapped by `illumination[frame_index]`."""
    _, height, width, _ = images.shape
    x = min(max(f32(x), f32(0)), f32(width - 1))
    y = min(max(f32(y), f32(0)), f32(height - 1))
    x0 = np.uint32(x)
    y0 = np.uint32(y)
    t = np.uint32(frame_index)
    x1 = np.uint32(min(x0 + 1, width - 1))
    y1 = np.uint32(min(y0 + 1, height - 1))
    fx = x - f32(x0)
    fy = y - f32(y0)
    one = f32(1)
    a = (one - fx) * (one - fy)
    b = fx * (one - fy)
    c = (one - fx) * fy
    d = fx * fy
    red = a * images[t, y0, x0, 0] + b * images[t, y0, x1, 0] + c * images[t, y1, x0, 0] + d * images[t, y1, x1, 0]
    green = a * images[t, y0, x0, 1] + b * images[t, y0, x1, 1] + c * images[t, y1, x0, 1] + d * images[t, y1, x1, 1]
    blue = a * images[t, y0, x0, 2] + b * images[t, y0, x1, 2] + c * images[t, y1, x0, 2] + d * images[t, y1, x1, 2]
    brightness_offset = (illumination[t, 0] - one) * green + illumination[t, 1]
    return red + brightness_offset, green + brightness_offset, blue + brightness_offset


@kernel
def _sample_candidates(
    images: np.ndarray,
    states: np.ndarray,
    tracks: np.ndarray,
    illumination: np.ndarray,
    hole: np.ndarray,
    frame_index: int,
    left: int,
    top: int,
) -> tuple[np.ndarray, ...]:
    """Sample the candidates at the first hole pixel of each block, and sum over each block's boundary pixels.

    Returns:
        The four fields of `CandidateFeatures`, of which `values` is incomplete and linear, and the boundary sums
        (rows, columns, K, 5).
    """
    height, width = hole.shape
    rows = (height + 1) // 2
    columns = (width + 1) // 2
    track_count = len(tracks)
    colors = np.empty((rows, columns, track_count + 1, 3), np.float32)
    is_valid = np.zeros((rows, columns, track_count + 1), np.bool_)
    is_synthesized = np.zeros((rows, columns, track_count), np.bool_)
    values = np.zeros((rows, columns, track_count + 1, len(FEATURE_NAMES)), np.float32)
    boundary_sums = np.zeros((rows, columns, track_count + 1, _PIXEL_COUNT + 1), np.float32)
    for y in range(height):
        for x in range(width):
            i = y // 2
            j = x // 2
            pixel = images[frame_index, top + y, left + x]
            if is_valid[i, j, SMOOTH_FILL] and hole[y, x]:
                continue
            if not is_valid[i, j, SMOOTH_FILL] and (hole[y, x] or not (x | y) & 1):
                for k in range(track_count + 1):
                    colors[i, j, k, 0] = pixel[0]
                    colors[i, j, k, 1] = pixel[1]
                    colors[i, j, k, 2] = pixel[2]
            if hole[y, x]:
                is_valid[i, j, SMOOTH_FILL] = True
            elif (
                hole[max(y - 1, 0), x]
                | hole[min(y + 1, height - 1), x]
                | hole[y, max(x - 1, 0)]
                | hole[y, min(x + 1, width - 1)]
            ):
                gray = (pixel[0] + pixel[1] + pixel[2]) / 3
                foreground = 1.0 * (states[frame_index, top + y, left + x] == FOREGROUND)
                for c, term in enumerate((gray, gray * gray, foreground, 0.0, 1.0)):
                    boundary_sums[i, j, SMOOTH_FILL, c] += term
            else:
                continue
            for k in range(track_count):
                source_index = int(tracks[k, y, x, TRACK_FRAME])
                if source_index < 0:
                    continue
                dx = tracks[k, y, x, TRACK_DX]
                dy = tracks[k, y, x, TRACK_DY]
                r, g, b = _sample_bilinear(images, source_index, left + x + dx, top + y + dy, illumination)
                if not hole[y, x]:
                    r = pixel[0] - r
                    g = pixel[1] - g
                    b = pixel[2] - b
                    for c, term in enumerate((r, g, b, (abs(r) + abs(g) + abs(b)) / f32(3), f32(1))):
                        boundary_sums[i, j, k, c] += term
                    continue
                is_valid[i, j, k] = True
                colors[i, j, k, 0] = r
                colors[i, j, k, 1] = g
                colors[i, j, k, 2] = b
                feature = values[i, j, k]
                cost = tracks[k, y, x, TRACK_COST]
                is_synthesized[i, j, k] = cost >= SYNTHESIZED_COST
                feature[_COST] = cost - SYNTHESIZED_COST * is_synthesized[i, j, k]
                source_state = states[source_index, int(top + y + dy + 0.5), int(left + x + dx + 0.5)]
                feature[IS_FOREGROUND] = source_state == FOREGROUND
                for ny, nx in ((min(y + 1, height - 1), x), (y, min(x + 1, width - 1))):
                    if tracks[k, ny, nx, TRACK_FRAME] == source_index:
                        strain = abs(tracks[k, ny, nx, TRACK_DX] - dx) + abs(tracks[k, ny, nx, TRACK_DY] - dy)
                        feature[_STRAIN] += strain
    return colors, is_valid, is_synthesized, values, boundary_sums


@inline
def _measure_difference(colors: np.ndarray, i: int, j: int, k: int, y: int, x: int, n: int) -> float:
    """Return the mean absolute difference between candidate `k` of block (i, j) and candidate `n` of block (y, x)."""
    total = abs(colors[i, j, k, 0] - colors[y, x, n, 0]) + abs(colors[i, j, k, 1] - colors[y, x, n, 1])
    return (total + abs(colors[i, j, k, 2] - colors[y, x, n, 2])) * f32(1 / 3)


@kernel
def _compare_candidates(
    colors: np.ndarray, is_valid: np.ndarray, values: np.ndarray, boundary_sums: np.ndarray
) -> np.ndarray:
    """Correct `colors` by the boundary error, and write the boundary and foreground features to `values`.

    Returns:
        The local features (rows, columns, K - 1, `_LOCAL_FEATURE_COUNT`).
    """
    rows, columns, candidate_count = is_valid.shape
    track_count = candidate_count - 1
    local_features = np.zeros((rows, columns, track_count, _LOCAL_FEATURE_COUNT), np.float32)
    for i in range(rows):
        for j in range(columns):
            if not is_valid[i, j, SMOOTH_FILL]:
                continue
            sums = boundary_sums[i, j, SMOOTH_FILL]
            inverse_count = 1 / (sums[_PIXEL_COUNT] + f32(_EPSILON))
            variance = sums[_SQUARED_BRIGHTNESS_SUM] * inverse_count - (sums[_BRIGHTNESS_SUM] * inverse_count) ** 2
            values[i, j, SMOOTH_FILL, _BOUNDARY_ERROR] = np.sqrt(max(variance, 0))
            foreground_votes = f32(0)
            total_votes = f32(_BACKGROUND_PRIOR_WEIGHT)
            for k in range(2 * FOREGROUND_WARP, 2 * FOREGROUND_WARP + 2):
                vote = is_valid[i, j, k] / (values[i, j, k, _COST] + f32(_VOTE_COST_OFFSET))
                foreground_votes += vote * values[i, j, k, IS_FOREGROUND]
                total_votes += vote
            for k in range(candidate_count):
                values[i, j, k, _BOUNDARY_FOREGROUND] = sums[_FOREGROUND_SUM] * inverse_count
                values[i, j, k, _FOREGROUND_VOTE] = foreground_votes / total_votes
                if k < track_count and is_valid[i, j, k]:
                    normalizer = 1 / (boundary_sums[i, j, k, _PIXEL_COUNT] + f32(_EPSILON))
                    values[i, j, k, _BOUNDARY_ERROR] = boundary_sums[i, j, k, _ABSOLUTE_ERROR_SUM] * normalizer
                    for c in range(3):
                        colors[i, j, k, c] += boundary_sums[i, j, k, c] * normalizer
    for i in range(rows):
        for j in range(columns):
            for k in range(track_count if is_valid[i, j, SMOOTH_FILL] else 0):
                opposite = k ^ 1
                local_features[i, j, k, 0] = min(values[i, j, k, _STRAIN], _MAX_STRAIN)
                local_features[i, j, k, 1] = _measure_difference(colors, i, j, k, min(i + 1, rows - 1), j, k)
                local_features[i, j, k, 1] += _measure_difference(colors, i, j, k, i, min(j + 1, columns - 1), k)
                local_features[i, j, k, 2] = (
                    _measure_difference(colors, i, j, k, i, j, opposite)
                    if is_valid[i, j, opposite]
                    else _DEFAULT_DIRECTION_DIFFERENCE
                )
                local_features[i, j, k, 3] = _measure_difference(colors, i, j, k, i, j, SMOOTH_FILL)
    return local_features


@inline
def _encode_log(magnitude: float, gain: float, offset: float) -> float:
    return np.log(magnitude * f32(gain) + f32(offset))


@kernel
def _encode_magnitudes(
    values: np.ndarray, is_valid: np.ndarray, local_features: np.ndarray, boundary_distance: np.ndarray
) -> None:
    """Complete `values` in place, with each magnitude replaced by its logarithmic encoding."""
    rows, columns, candidate_count = is_valid.shape
    track_count = candidate_count - 1
    for i in range(rows):
        for j in range(columns):
            log_distance = f32(0)
            if is_valid[i, j, SMOOTH_FILL]:
                distance = min(boundary_distance[i, j], f32(_MAX_DISTANCE_BLOCKS))
                log_distance = _encode_log(distance, _DISTANCE_GAIN, _DISTANCE_OFFSET)
            for k in range(candidate_count):
                if not is_valid[i, j, k]:
                    continue
                feature = values[i, j, k]
                feature[_BIAS] = 1
                feature[_BOUNDARY_DISTANCE] = log_distance
                offset = _BOUNDARY_ERROR_OFFSET if k < track_count else _SMOOTH_BOUNDARY_ERROR_OFFSET
                feature[_BOUNDARY_ERROR] = _encode_log(feature[_BOUNDARY_ERROR], _BOUNDARY_ERROR_GAIN, offset)
                if k < track_count:
                    feature[_COST] = _encode_log(feature[_COST], _COST_GAIN, _COST_OFFSET)
                    feature[_STRAIN] = _encode_log(local_features[i, j, k, 0], _STRAIN_GAIN, _STRAIN_OFFSET)
                    for n in range(1, _LOCAL_FEATURE_COUNT):
                        difference = abs(local_features[i, j, k, n])
                        feature[_STRAIN + n] = _encode_log(difference, _DIFFERENCE_GAIN, _DIFFERENCE_OFFSET)
                    if is_valid[i, j, k ^ 1]:
                        log_ratio = feature[_SMOOTH_DIFFERENCE] - feature[_DIRECTION_DIFFERENCE]
                        previous_ratio = values[i, j, SMOOTH_FILL, _SMOOTH_DIFFERENCE]
                        values[i, j, SMOOTH_FILL, _SMOOTH_DIFFERENCE] = max(previous_ratio, log_ratio)
