"""Align neighboring frames to the current frame, compensating for motion and flicker. Frames are uint8 luma."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.motion.dense_flow import warp_by_flow
from vinpaint.utils.jit import kernel, u64

_REFERENCE_AREA = 854 * 480
"""The frame area at which `compute_resolution_scale` is 1."""
_MAX_THUMBNAIL_AREA = 2.5 * 214 * 120
"""A frame is halved until it has at most this many pixels."""
_MIN_THUMBNAIL_SIDE = 32
"""OpenCV's DIS flow rejects or misreads smaller images."""
_TONE_CELL_SIZE = 5
"""Tones are compared on cells with this side, in thumbnail pixels."""
_CLIPPED_LUMA = 250
_TONE_ITERATION_COUNT = 3
_TONE_INLIER_RATIO = 2
"""Each iteration drops the cells whose error exceeds this multiple of the mean error by more than one level."""
_TONE_NOISE_VARIANCE = 4
"""Added to both variances, so that the gain between flat frames is 1."""
_MIN_LOG_FLICKER_GAIN = 0.02
_MAX_LOG_FLICKER_GAIN = 0.4
"""A global gain is compensated between these limits. The local offset absorbs a smaller one, and a larger is a cut."""
_MAX_FLICKER = 30
"""The largest local brightness offset that is compensated, in luma levels."""
_FLICKER_MEDIAN_SIZE = 13
"""The window of the flicker estimate, in samples. It is wide enough that a blotch does not affect the estimate."""
_CUT_ERROR_RATIO = 2.5
_CUT_ERROR_OFFSET = 4
"""A neighbor is across a cut if its error exceeds `_CUT_ERROR_RATIO` times the other neighbor's plus this offset."""


class AlignedNeighbor(NamedTuple):
    """A neighboring frame and its alignment to the current frame."""

    source: np.ndarray
    """The neighbor before alignment."""
    image: np.ndarray
    """The neighbor after motion and flicker compensation."""
    flow: np.ndarray
    """(h, w, 2) at thumbnail size: the displacement from the current frame to the neighbor, in full-size pixels."""
    error: float
    """The mean absolute luma difference after alignment, at thumbnail size."""


def compute_resolution_scale(shape: tuple[int, ...]) -> float:
    """Return the linear size of a frame of `shape` relative to 854x480, and at least 1.

    Lengths that are given in "reference pixels" are multiplied by this factor.
    """
    return max(float(np.sqrt(shape[0] * shape[1] / _REFERENCE_AREA)), 1.0)


def create_thumbnail(gray: np.ndarray, max_area: float = _MAX_THUMBNAIL_AREA) -> np.ndarray:
    """Return `gray` resized to the resolution at which motion is estimated."""
    while gray.size > max_area and min(gray.shape) >= 2 * _MIN_THUMBNAIL_SIDE:
        gray = cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(gray, (max(gray.shape[1], _MIN_THUMBNAIL_SIDE), max(gray.shape[0], _MIN_THUMBNAIL_SIDE)))


def estimate_tone_change(source: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """Return the gain and offset that map the luma of the thumbnail `source` to that of the aligned `target`."""
    size = (source.shape[1] // _TONE_CELL_SIZE, source.shape[0] // _TONE_CELL_SIZE)
    source_cells, target_cells = (
        cv2.resize(cv2.blur(image, (_TONE_CELL_SIZE, _TONE_CELL_SIZE)), size).ravel().astype(np.float32)
        for image in (source, target)
    )
    is_inlier = np.maximum(source_cells, target_cells) < _CLIPPED_LUMA
    gain = 1.0
    offset = 0.0
    for _ in range(_TONE_ITERATION_COUNT if is_inlier.any() else 0):
        source_inliers = source_cells[is_inlier]
        target_inliers = target_cells[is_inlier]
        gain = float(
            np.sqrt((target_inliers.var() + _TONE_NOISE_VARIANCE) / (source_inliers.var() + _TONE_NOISE_VARIANCE))
        )
        offset = float(target_inliers.mean() - gain * source_inliers.mean())
        errors = np.abs(gain * source_cells + offset - target_cells)
        is_inlier &= errors <= _TONE_INLIER_RATIO * errors[is_inlier].mean() + 1
    return gain, offset


def align_neighbor(
    thumbnail: np.ndarray, neighbor_thumbnail: np.ndarray, neighbor: np.ndarray, flow: np.ndarray
) -> AlignedNeighbor:
    """Align the full-size `neighbor` to the current frame, given the `flow` from `thumbnail` to the neighbor's."""
    warped_thumbnail = warp_by_flow(neighbor_thumbnail, flow)
    gain, offset = estimate_tone_change(warped_thumbnail, thumbnail)
    relit_neighbor = neighbor
    if _MIN_LOG_FLICKER_GAIN < abs(np.log(gain)) < _MAX_LOG_FLICKER_GAIN:
        warped_thumbnail, relit_neighbor = (
            cv2.addWeighted(image, gain, image, 0, offset) for image in (warped_thumbnail, neighbor)
        )
    difference = cv2.subtract(thumbnail, warped_thumbnail, dtype=cv2.CV_16S)[2::4, 2::4]
    biased_difference = (np.clip(difference, -_MAX_FLICKER, _MAX_FLICKER) + 128).astype(np.uint8)
    biased_flicker = cv2.medianBlur(biased_difference, _FLICKER_MEDIAN_SIZE)
    height, width = neighbor.shape
    flow = cv2.transform(flow, np.diag([width / thumbnail.shape[1], height / thumbnail.shape[0]]))
    image = _warp_cells(relit_neighbor, flow, cv2.resize(biased_flicker, thumbnail.shape[::-1]))
    error = float(np.abs(difference + (128 - biased_flicker.astype(np.int16))).mean())
    return AlignedNeighbor(neighbor, image, flow, error)


@kernel
def _warp_cells(image: np.ndarray, flow: np.ndarray, biased_flicker: np.ndarray) -> np.ndarray:
    """Warp `image` with one bilinear translation for each cell of `flow`, and add `biased_flicker` - 128.

    The result is clamped to 1..255, because patch matching reads 0 as unknown.
    """
    height, width = image.shape
    row_count, column_count = biased_flicker.shape
    one = u64(1)
    warped = np.empty(image.size, np.uint8)
    pixels = image.ravel()
    for i in range(row_count):
        top = i * height // row_count
        bottom = (i + 1) * height // row_count
        for j in range(column_count):
            left = j * width // column_count
            right = (j + 1) * width // column_count
            # The source position has four fractional bits and is clamped to the image.
            x = max(min(int(16 * (left + flow[i, j, 0]) + 0.5), 16 * (width - right + left) - 1), 0)
            y = max(min(int(16 * (top + flow[i, j, 1]) + 0.5), 16 * (height - bottom + top) - 1), 0)
            x_fraction = x & 15
            y_fraction = y & 15
            offset = 256 * (np.int64(biased_flicker[i, j]) - 128) + 128
            top_left_weight = (16 - x_fraction) * (16 - y_fraction)
            top_right_weight = x_fraction * (16 - y_fraction)
            bottom_left_weight = (16 - x_fraction) * y_fraction
            bottom_right_weight = x_fraction * y_fraction
            for row in range(bottom - top):
                upper_start = u64(((y >> 4) + row) * width + (x >> 4))
                target_start = u64((top + row) * width + left)
                lower_start = upper_start + u64(width)
                for n in range(u64(right - left)):
                    total = (
                        top_left_weight * pixels[upper_start + n]
                        + top_right_weight * pixels[upper_start + n + one]
                        + bottom_left_weight * pixels[lower_start + n]
                        + bottom_right_weight * pixels[lower_start + n + one]
                    )
                    warped[target_start + n] = min(max((total + offset) >> 8, 1), 255)
    return warped.reshape(image.shape)


def find_neighbor_across_cut(neighbors: Sequence[AlignedNeighbor]) -> int | None:
    """Return the index of the one of two `neighbors` that belongs to another shot, or None if neither does."""
    min_error, max_error = sorted(neighbor.error for neighbor in neighbors)
    if max_error > _CUT_ERROR_RATIO * min_error + _CUT_ERROR_OFFSET:
        return int(neighbors[1].error == max_error)
    return None
