"""Find thin, nearly vertical lines in one uint8 luma frame. `scratches` classifies them over several frames.

The frame is divided into horizontal bands. A ridge pixel is brighter or darker than the pixels on both sides of it,
and a line is a path through the bands with a high fraction of ridge pixels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vinpaint.restoration.defects.alignment import compute_resolution_scale
from vinpaint.utils.jit import f32, kernel, u64

_BAND_HEIGHT = 8
"""In reference pixels."""
_MAX_RIDGE_RADIUS = 4
"""The largest distance from a ridge pixel to the pixels it is compared with, in reference pixels."""
_MIN_BAND_COUNT = 4
_MIN_FRAME_WIDTH_IN_RADII = 8
_MIN_RIDGE_CONTRAST = 5
"""The luma levels by which a ridge pixel must differ from both sides."""
_MAX_LINES_PER_SIGN = 12

_NEUTRAL_RIDGE_FRACTION = 0.5
"""A band adds its ridge fraction minus this value to the score of a path."""
_MIN_BAND_SCORE = -0.25
_COLUMN_CHANGE_COST = 0.7
"""Subtracted from the score whenever a path moves by one column."""
_MIN_PATH_SCORE = 2.5
_MIN_PATH_SCORE_PER_BAND = 0.14
"""The score of a path must also reach this value times the frame's band count."""

_CENTROID_THRESHOLD = 0.3
"""Only the part of a cross-section above this fraction of its peak contributes to its centroid."""
_MIN_CENTROID_WEIGHT = 1e-3
_CENTROID_MEDIAN_RADIUS = 5
"""In bands."""
_MIN_SLANT_PX = 0.8
"""A line whose center varies by more is treated as slanted."""
_EDGE_CONTRAST_FRACTION = 0.12
_MIN_EDGE_LEVEL = 2.5
"""A line ends where its profile falls below this level or below `_EDGE_CONTRAST_FRACTION` of its contrast."""
_VISIBLE_CONTRAST_FRACTION = 0.25
"""A row counts towards `Line.support` if it shows more than this fraction of the line's contrast."""
_MAX_BAR_STD = 1
_MIN_CONTENT_STD = 10
"""A line with a flat bar on one side and image content on the other is ringing at the edge of the bar."""
_SIDE_NOISE_LEVEL = 2
"""Added to the denominator of `Line.side_mismatch`."""
_FULL_HEIGHT_FRACTION = 0.5
"""A longer line is extended to the full height: the remainder is probably invisible against content of its luma."""


@dataclass(frozen=True)
class Line:
    """A thin, nearly vertical line in one frame."""

    sign: int
    """1 if the line is brighter than its surroundings, -1 if darker."""
    top: int
    left_columns: np.ndarray
    """The first column in each row from `top` on."""
    width: int
    core_width: int
    """The full width at half maximum contrast."""
    x: float
    """The mean horizontal position."""
    slope: float
    """The horizontal extent of the center line divided by its length."""
    support: float
    """The fraction of the frame's rows in which the line is visible."""
    side_mismatch: float
    """The luma difference between the two sides, relative to the usual difference over the same distance."""

    @property
    def pixel_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The row indices (length, 1) and column indices (length, width) of the line's pixels."""
        rows = self.top + np.arange(len(self.left_columns))[:, None]
        return rows, self.left_columns[:, None] + np.arange(self.width)


def find_lines(gray: np.ndarray) -> list[Line]:
    """Return the dark and then the bright lines of `gray`."""
    resolution_scale = compute_resolution_scale(gray.shape)
    band_height = round(_BAND_HEIGHT * resolution_scale)
    max_radius = round(_MAX_RIDGE_RADIUS * resolution_scale)
    band_count = len(gray) // band_height
    width = gray.shape[1]
    if band_count < _MIN_BAND_COUNT or width < _MIN_FRAME_WIDTH_IN_RADII * max_radius:
        return []
    ridge_fractions = np.zeros((2, band_count, width), np.float32)
    for radius in {2, (max_radius + 1) // 2, max_radius}:
        _update_ridge_fractions(gray, radius, band_height, ridge_fractions)
    lines = []
    for sign, fractions in zip((-1, 1), ridge_fractions, strict=True):
        for _ in range(_MAX_LINES_PER_SIGN):
            score, first_band, path = _find_best_path(fractions)
            if score < max(_MIN_PATH_SCORE_PER_BAND * band_count, _MIN_PATH_SCORE):
                break
            suppressed_columns = np.clip(path[:, None] + np.arange(-max_radius, max_radius + 1), 0, width - 1)
            fractions[first_band + np.arange(len(path))[:, None], suppressed_columns] = 0
            top = first_band * band_height
            centers = _compute_row_centers(gray, sign, top, path, band_height, max_radius)
            if line := _measure_line(gray, sign, top, centers, max_radius):
                lines.append(line)
    return lines


def erase_lines(gray: np.ndarray, lines: list[Line]) -> np.ndarray:
    """Return a copy of `gray` in which each of `lines` is replaced by linear interpolation between its sides."""
    result = gray.copy()
    last_column = gray.shape[1] - 1
    for line in lines:
        rows, columns = line.pixel_indices
        left = result[rows, np.clip(columns[:, :1] - 1, 0, last_column)]
        right = result[rows, np.clip(columns[:, -1:] + 1, 0, last_column)]
        right_weights = np.arange(1, line.width + 1) / (line.width + 1)
        result[rows, columns] = left * (1 - right_weights) + right * right_weights + 0.5
    return result


@kernel
def _update_ridge_fractions(gray: np.ndarray, radius: int, band_height: int, fractions: np.ndarray) -> None:
    """Raise `fractions` (2, bands, width) to the fraction of dark and of bright ridge pixels at `radius`."""
    width = gray.shape[1]
    dark_counts, bright_counts = np.empty((2, width), np.uint8)
    for band in range(fractions.shape[1]):
        dark_counts[:] = 0
        bright_counts[:] = 0
        for y in range(band * band_height, (band + 1) * band_height):
            row = gray[y]
            for x in range(u64(max(width - 2 * radius, 0))):
                left = np.int16(row[x])
                center = np.int16(row[x + u64(radius)])
                right = np.int16(row[x + u64(2 * radius)])
                dark_counts[x] += min(left, right) - center > _MIN_RIDGE_CONTRAST
                bright_counts[x] += center - max(left, right) > _MIN_RIDGE_CONTRAST
        for x in range(u64(max(width - 2 * radius, 0))):
            column = x + u64(radius)
            fractions[0, band, column] = max(fractions[0, band, column], f32(dark_counts[x]) / f32(band_height))
            fractions[1, band, column] = max(fractions[1, band, column], f32(bright_counts[x]) / f32(band_height))


@kernel
def _find_best_path(fractions: np.ndarray) -> tuple[float, int, np.ndarray]:
    """Return the score, first band and columns of the best downward path through `fractions` (bands, width)."""
    band_count, width = fractions.shape
    scores = np.zeros((band_count + 1, width + 2), np.float32)
    one = u64(1)
    for band in range(band_count):
        previous_scores = scores[band]
        current_scores = scores[band + 1]
        band_fractions = fractions[band]
        for x in range(u64(width)):
            diagonal_score = max(previous_scores[x], previous_scores[x + one + one]) - f32(_COLUMN_CHANGE_COST)
            best_score = max(previous_scores[x + one], diagonal_score)
            band_score = max(band_fractions[x] - f32(_NEUTRAL_RIDGE_FRACTION), f32(_MIN_BAND_SCORE))
            current_scores[x + one] = max(best_score + band_score, f32(0))
    end_index = np.argmax(scores)
    band = end_index // (width + 2)
    x = end_index % (width + 2)
    path_score = scores[band, x]
    stop_band = band
    path = np.empty(band_count, np.int64)
    while scores[band, x] > 0:
        band -= 1
        path[band] = x - 1
        diagonal_x = x - 1 if scores[band, x - 1] > scores[band, x + 1] else x + 1
        x = diagonal_x if scores[band, diagonal_x] - _COLUMN_CHANGE_COST > scores[band, x] else x
    return path_score, band, path[band:stop_band]


def _extract_strip(gray: np.ndarray, sign: int, top: int, columns: np.ndarray, radius: int) -> np.ndarray:
    """Return the float32 (len(columns), 2 * radius + 1) cross-sections centered on `columns`, multiplied by `sign`."""
    strip_columns = np.clip(columns[:, None] + np.arange(-radius, radius + 1), 0, gray.shape[1] - 1)
    return sign * gray[top + np.arange(len(columns))[:, None], strip_columns].astype(np.float32)


def _compute_row_centers(
    gray: np.ndarray, sign: int, top: int, path: np.ndarray, band_height: int, max_radius: int
) -> np.ndarray:
    """Return the subpixel center of the line in each row. `path` may run anywhere within the line's width."""
    strip = _extract_strip(gray, sign, top, np.repeat(path, band_height), max_radius + 1)
    profiles = strip.reshape(len(path), band_height, -1).mean(1)
    profiles -= np.maximum(profiles[:, :1], profiles[:, -1:])
    weights = np.maximum(profiles - _CENTROID_THRESHOLD * profiles.max(1, keepdims=True), _MIN_CENTROID_WEIGHT)
    centroids = path + weights @ np.arange(-max_radius - 1, max_radius + 2) / weights.sum(1)
    padded_centroids = np.pad(centroids, _CENTROID_MEDIAN_RADIUS, "symmetric")
    smoothed = np.median(sliding_window_view(padded_centroids, 2 * _CENTROID_MEDIAN_RADIUS + 1), axis=1)
    return np.interp(np.arange(len(path) * band_height), band_height * (np.arange(len(path)) + 0.5), smoothed)


def _measure_line(gray: np.ndarray, sign: int, top: int, centers: np.ndarray, max_radius: int) -> Line | None:
    """Return the line through `centers`, measured on its median cross-section, or None if that is not a ridge."""
    height, width = gray.shape
    radius = 2 * max_radius
    slant_px = int(np.ptp(centers) > _MIN_SLANT_PX)
    columns = np.round(centers if slant_px else np.full(len(centers), np.median(centers))).astype(int)
    strip = _extract_strip(gray, sign, top, columns, radius)

    profile = np.median(strip - strip[:, radius, None], axis=0)
    search_start = radius - max_radius // 2
    peak = search_start + int(profile[search_start : radius + max_radius // 2 + 1].argmax())
    profile -= np.linspace(np.median(profile[: max_radius + 1]), np.median(profile[-max_radius - 1 :]), len(profile))
    contrast = float(profile[peak])
    background = np.flatnonzero(profile < max(_EDGE_CONTRAST_FRACTION * contrast, _MIN_EDGE_LEVEL))
    if contrast < _MIN_RIDGE_CONTRAST or not len(background) or not background[0] < peak < background[-1]:
        return None
    side_stds = strip[:, [0, -1]].std(axis=0)
    if min(side_stds) < _MAX_BAR_STD and max(side_stds) > _MIN_CONTENT_STD:
        return None

    left = background[background < peak][-1]
    right = background[background > peak][0]
    line_profile = profile[left + 1 : right]
    row_contrasts = strip[:, peak] - np.maximum(strip[:, left], strip[:, right])
    is_visible = row_contrasts > max(_VISIBLE_CONTRAST_FRACTION * contrast, _MIN_RIDGE_CONTRAST / 2)
    side_gradients = np.c_[np.diff(strip[:, : left + 1]), np.diff(strip[:, right:])]
    usual_difference = np.abs(side_gradients).mean() * np.sqrt(right - left)
    side_mismatch = np.abs(strip[:, left] - strip[:, right]).mean() / (usual_difference + _SIDE_NOISE_LEVEL)
    x = columns.mean() - radius + left + 1 + np.average(np.arange(len(line_profile)), weights=line_profile)

    left_columns = columns - radius + left + 1 - slant_px * (centers < columns)  # A slanted line is one column wider.
    if len(columns) > _FULL_HEIGHT_FRACTION * height:
        left_columns = np.pad(left_columns, (top, height - top - len(left_columns)), "edge")
        top = 0
    line_width = int(right - left) - 1 + slant_px
    return Line(
        sign=sign,
        top=top,
        left_columns=np.clip(left_columns, 0, width - line_width),
        width=line_width,
        core_width=int(np.count_nonzero(line_profile > contrast / 2)),
        x=float(x),
        slope=float(np.ptp(centers) / len(centers)),
        support=float(is_visible.sum() / height),
        side_mismatch=float(side_mismatch),
    )
