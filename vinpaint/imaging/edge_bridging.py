"""Continuation of straight edges that enter a hole on one side and leave it on the other.

The chords of `directional_fill` have fixed directions, and miss a thin line over a long distance.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import compute_outer_distance

_MIN_SEGMENT_LENGTH_PX = 18
_MAX_END_DISTANCE_PX = 7
_MIN_APPROACH_PX = 2
"""A segment enters the hole if one of its ends is within the distance above, and the other is this much farther."""
_MIN_BRIDGE_LENGTH_PX = 60
"""Patch synthesis continues an edge over a shorter distance."""
_MIN_HIDDEN_FRACTION = 0.7
# The far end of each segment may deviate from a bridge by a constant plus a fraction of the segment's length.
_BASE_DEVIATION_PX = 0.5
_RELATIVE_DEVIATION = 0.03
_HALF_WIDTH_PX = 3
_PROFILE_OFFSETS_PX = np.arange(-_HALF_WIDTH_PX, _HALF_WIDTH_PX + 1)
_PROFILE_DISTANCES_PX = np.arange(7, 12)
"""The distances from the end of a segment at which the colors across it are averaged."""
_MIN_CONTRAST = 0.13
_MAX_RELATIVE_MISMATCH = 0.3


def bridge_edges(image: np.ndarray, hole: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Draw the straight edges that cross `hole` into the RGB of `image`, and return the mask of the drawn pixels.

    `unknown` includes `hole`, and `image` must be smooth in it.
    """
    source = image[..., :3].copy()
    is_bridged = np.zeros_like(hole)
    segments = _find_entering_segments(source, unknown)
    is_used = np.zeros(len(segments), bool)
    for pair in _list_collinear_pairs(segments):
        start, end = segments[pair, 0]
        if is_used[pair].any():
            continue
        length = np.linalg.norm(end - start)
        direction = (end - start) / length
        x, y = np.linspace(start, end, int(length)).round().astype(int).T
        profiles = np.stack([_sample_profile(source, start, direction, -1), _sample_profile(source, end, direction, 1)])
        if unknown[y, x].mean() < _MIN_HIDDEN_FRACTION or not _is_same_edge(profiles):
            continue
        is_used[pair] = True
        y, x = np.nonzero(hole & ~is_bridged)
        along = ((x - start[0]) * direction[0] + (y - start[1]) * direction[1]) / length
        across = (y - start[1]) * direction[0] - (x - start[0]) * direction[1]
        is_inside = (np.abs(across) <= _HALF_WIDTH_PX) & (along >= 0) & (along <= 1)
        y, x, along, across = (values[is_inside] for values in (y, x, along, across))
        for channel in range(3):
            first, last = (np.interp(across, _PROFILE_OFFSETS_PX, profile[:, channel]) for profile in profiles)
            image[y, x, channel] = first + along * (last - first)
        is_bridged[y, x] = True
    return is_bridged


def _is_same_edge(profiles: np.ndarray) -> bool:
    """Return whether two results of `_sample_profile` are both strong, and equal except in brightness."""
    contrast = np.ptp(profiles, axis=1).max(axis=-1).min()
    mismatch = (profiles[0] - profiles[1]).std(axis=0).max()
    return bool(contrast >= _MIN_CONTRAST and mismatch <= _MAX_RELATIVE_MISMATCH * contrast)


def _find_entering_segments(image: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Return the straight edges (N, 2, 2) that end at `unknown`, each as the (x, y) of that end and of the other."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    lines = cv2.createLineSegmentDetector().detect(cv2.convertScaleAbs(gray, alpha=255 / max(float(gray.max()), 1)))[0]
    if lines is None:
        return np.empty((0, 2, 2), np.float32)
    segments = np.clip(lines.reshape(-1, 2, 2), 0, np.subtract(unknown.shape[::-1], 1))
    x, y = np.moveaxis(segments.round().astype(int), -1, 0)
    distances = compute_outer_distance(unknown)[y, x]
    segments = np.take_along_axis(segments, distances.argsort(axis=1)[..., None], axis=1)
    is_long = np.linalg.norm(segments[:, 0] - segments[:, 1], axis=1) >= _MIN_SEGMENT_LENGTH_PX
    return segments[
        is_long & (distances.min(axis=1) <= _MAX_END_DISTANCE_PX) & (np.ptp(distances, axis=1) > _MIN_APPROACH_PX)
    ]


def _list_collinear_pairs(segments: np.ndarray) -> list[list[int]]:
    """Return the index pairs of the segments that point at each other, from the most exact."""
    bridges = segments[None, :, 0] - segments[:, None, 0]
    lengths = np.maximum(np.linalg.norm(bridges, axis=-1), 1)
    dx, dy = np.moveaxis(segments[:, None, 0] - segments[:, None, 1], -1, 0)
    deviations = np.abs(dx * bridges[..., 1] - dy * bridges[..., 0]) / lengths
    deviations /= _BASE_DEVIATION_PX + _RELATIVE_DEVIATION * np.hypot(dx, dy)
    is_valid = (deviations < 1) & (dx * bridges[..., 0] + dy * bridges[..., 1] > 0) & (lengths > _MIN_BRIDGE_LENGTH_PX)
    is_pair = np.triu(is_valid & is_valid.T)
    return np.argwhere(is_pair)[(deviations + deviations.T)[is_pair].argsort()].tolist()


def _sample_profile(image: np.ndarray, end: np.ndarray, direction: np.ndarray, side: int) -> np.ndarray:
    """Return the colors (2 * _HALF_WIDTH_PX + 1, 3) across `direction`, before `end` or after it (`side` -1 or 1)."""
    offsets = _PROFILE_OFFSETS_PX[:, None] * (-direction[1], direction[0])
    positions = end + offsets[:, None] + side * _PROFILE_DISTANCES_PX[:, None] * direction
    return cv2.remap(image, positions.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).mean(
        axis=1
    )
