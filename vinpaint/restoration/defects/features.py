"""Compute the feature vector of a dirt candidate: local features, match errors and context features, in that order.

The network in `classifier` is trained on these features. Run benchmarks/fit_dirt.py again after changing any of them
or any constant in this module.

`gray` is the current uint8 luma frame, `first` and `second` are its two aligned neighbors, and `sign` is 1 for a
bright candidate and -1 for a dark one.
"""

import cv2
import numpy as np

from vinpaint.restoration.defects.alignment import AlignedNeighbor, compute_resolution_scale
from vinpaint.restoration.patch_matching import match_patch
from vinpaint.utils.jit import inline, kernel

LOCAL_FEATURE_COUNT = 22
MATCH_FEATURE_COUNT = 4
CONTEXT_FEATURE_COUNT = 9
FEATURE_COUNT = LOCAL_FEATURE_COUNT + MATCH_FEATURE_COUNT + CONTEXT_FEATURE_COUNT

CONTRAST_FEATURE = 1
"""The index of log1p of the candidate's contrast."""
RING_ERROR_FEATURE = 14
"""The index of log1p of the alignment error around the candidate."""
STEEP_BOUNDARY_FEATURE = 20
"""The index of the fraction of the boundary at which the luma step is steep."""

NEIGHBOR_OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))
"""The (dy, dx) of the 8-neighborhood, starting with the 4-neighborhood."""

_HEADROOM_MARGIN = 20
"""Added to the distance to white or black, so that the opacity of a candidate is always defined."""
_RING_RADIUS = 6
"""The margin around a candidate's bounding box that forms its ring, in reference pixels."""
_STEEP_STEP_FRACTION = 0.3
"""A boundary step is steep if it exceeds this fraction of the pixel's contrast."""
_SIMILAR_LUMA_TOLERANCE = 8
"""A ring pixel resembles the candidate if it is within this many levels of the candidate's luma, or beyond it."""

_MAX_FULL_SIZE_SIDE = 6
_MAX_HALF_SIZE_SIDE = 16
"""Candidates whose mean side is below these limits are matched at full and at half size, and others at a quarter."""
_MAX_PATCH_SIDE = 14
_ALIGNED_SEARCH_RADIUS = 4
_UNALIGNED_SEARCH_RADIUS = 7
_BRIGHTNESS_COMPENSATION = 0.5
_NOISE_VARIANCE = 4
_MAX_MATCH_ERROR = 1e5

_CONTEXT_KERNEL = np.ones((11, 11), np.uint8)
_CONTEXT_BLUR_SIZE = (15, 15)
_DENSITY_RADIUS = 40
"""Other candidates are counted within this distance, in reference pixels."""

type Pyramid = tuple[np.ndarray, np.ndarray, np.ndarray]


@inline
def compute_pixel_contrast(
    gray: np.ndarray, first: np.ndarray, second: np.ndarray, y: int, x: int, sign: int
) -> tuple[np.int64, np.int64]:
    """Return how far pixel (y, x) exceeds both neighbors towards `sign`, and the headroom to white or black.

    The ratio of the two estimates the opacity of the dirt.
    """
    background = max(sign * np.int64(first[y, x]), sign * np.int64(second[y, x]))
    limit = 255 + _HEADROOM_MARGIN if sign > 0 else _HEADROOM_MARGIN
    return sign * np.int64(gray[y, x]) - background, limit - background


@kernel
def compute_local_features(
    gray: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    range_excess: np.ndarray,
    labels: np.ndarray,
    points: np.ndarray,
    sign: int,
    resolution_scale: float,
    out: np.ndarray,
) -> float:
    """Write the local features of one candidate to `out`, and return its mean contrast.

    `points` holds the (N, 2) rows and columns of the candidate, which has one value in `labels`. `range_excess` is the
    result of `compute_range_excess` for the frame.
    """
    height, width = gray.shape
    label = labels[points[0, 0], points[0, 1]]
    area = len(points)
    # Means of: contrast, opacity, difference between the neighbors, luma, squared luma, range excess, inner gradient.
    interior = np.zeros(7)
    # The number of boundary steps, then means of: step over one pixel, step over two pixels, step that the neighbors
    # lack, steepness flag, absolute step.
    boundary = np.zeros(6)
    # The number of ring pixels, then means of: error against `first`, error against `second`, the smaller error, luma,
    # squared luma, similarity flag, range excess.
    ring = np.zeros(8)
    for n in range(area):
        y = points[n, 0]
        x = points[n, 1]
        contrast, headroom = compute_pixel_contrast(gray, first, second, y, x, sign)
        luma = float(gray[y, x])
        first_luma = float(first[y, x])
        interior_terms = (
            float(contrast),
            contrast / headroom,
            abs(first_luma - second[y, x]),
            luma,
            luma**2,
            float(range_excess[y, x]),
            0.0,
        )
        for k, term in enumerate(interior_terms):
            interior[k] += term / area
        for dy, dx in NEIGHBOR_OFFSETS[:4]:
            i = min(max(y + dy, 0), height - 1)
            j = min(max(x + dx, 0), width - 1)
            if labels[i, j] == label:
                interior[6] += abs(luma - gray[i, j]) / (4 * area)
                continue
            step = sign * (luma - gray[i, j])
            long_step = sign * (luma - gray[min(max(i + dy, 0), height - 1), min(max(j + dx, 0), width - 1)])
            new_step = step - max(sign * (first_luma - first[i, j]), sign * (float(second[y, x]) - second[i, j]))
            is_steep = long_step > _STEEP_STEP_FRACTION * contrast
            for k, term in enumerate((1.0, step, long_step, new_step, 1.0 * is_steep, abs(step))):
                boundary[k] += term
    boundary[1:] /= max(boundary[0], 1)

    top = points[:, 0].min()
    bottom = points[:, 0].max() + 1
    left = points[:, 1].min()
    right = points[:, 1].max() + 1
    radius = int(_RING_RADIUS * resolution_scale)
    mean_luma = interior[3]
    for y in range(max(top - radius, 0), min(bottom + radius, height)):
        for x in range(max(left - radius, 0), min(right + radius, width)):
            if labels[y, x] != label:
                luma = float(gray[y, x])
                first_error = abs(luma - first[y, x])
                second_error = abs(luma - second[y, x])
                is_similar = sign * (luma - mean_luma) > -_SIMILAR_LUMA_TOLERANCE
                ring_terms = (
                    1.0,
                    first_error,
                    second_error,
                    min(first_error, second_error),
                    luma,
                    luma**2,
                    1.0 * is_similar,
                    1.0 * range_excess[y, x],
                )
                for k, term in enumerate(ring_terms):
                    ring[k] += term
    ring[1:] /= max(ring[0], 1)

    magnitudes = (
        float(area),
        interior[0],
        interior[2],
        interior[5],
        interior[6],
        np.sqrt(max(interior[4] - mean_luma**2, 0)),
        255 - mean_luma if sign > 0 else mean_luma,
        boundary[0] ** 2 / area,
        boundary[1],
        boundary[2],
        boundary[3],
        boundary[5],
        min(ring[1], ring[2]),
        max(ring[1], ring[2]),
        ring[3],
        sign * (mean_luma - ring[4]),
        np.sqrt(max(ring[5] - ring[4] ** 2, 0)),
        100 * ring[6],
        10 * ring[7],
    )
    for k, magnitude in enumerate(magnitudes):
        out[k] = np.log1p(max(magnitude, 0))
    out[19] = interior[1]
    out[STEEP_BOUNDARY_FEATURE] = boundary[4]
    out[21] = sign
    return interior[0]


def build_pyramid(image: np.ndarray) -> Pyramid:
    """Return `image` at full, half and quarter size."""
    half_size = cv2.pyrDown(image)
    return image, half_size, cv2.pyrDown(half_size)


@kernel
def compute_match_features(
    points: np.ndarray,
    end_offsets: np.ndarray,
    candidate_indices: np.ndarray,
    gray: Pyramid,
    first: Pyramid,
    second: Pyramid,
    first_unaligned: Pyramid,
    second_unaligned: Pyramid,
) -> np.ndarray:
    """Return the (len(candidate_indices), 4) errors of matching each candidate and its boundary in the neighbors.

    An error is log(mean squared error / patch variance). The two errors of the aligned neighbors come first, and each
    pair is sorted. `points` and `end_offsets` are as in `DirtCandidates`.
    """
    errors = np.empty((len(candidate_indices), MATCH_FEATURE_COUNT), np.float32)
    for n, index in enumerate(candidate_indices):
        candidate = points[end_offsets[index - 1] if index else 0 : end_offsets[index]]
        top = candidate[:, 0].min()
        bottom = candidate[:, 0].max()
        left = candidate[:, 1].min()
        right = candidate[:, 1].max()
        mean_side = np.sqrt((bottom + 1 - top) * (right + 1 - left))
        level = 0 if mean_side < _MAX_FULL_SIZE_SIDE else 1 if mean_side < _MAX_HALF_SIZE_SIDE else 2
        # The patch of a large candidate is cropped around the seed, which is its first point.
        top = max((top >> level) - 1, (candidate[0, 0] >> level) - _MAX_PATCH_SIDE // 2, 0)
        left = max((left >> level) - 1, (candidate[0, 1] >> level) - _MAX_PATCH_SIDE // 2, 0)
        region = gray[level][top : (bottom >> level) + 2, left : (right >> level) + 2]
        patch = region[:_MAX_PATCH_SIDE, :_MAX_PATCH_SIDE].copy()
        for k, neighbor in enumerate((first, second, first_unaligned, second_unaligned)):
            radius = _ALIGNED_SEARCH_RADIUS if k < 2 else _UNALIGNED_SEARCH_RADIUS
            error = match_patch(patch, neighbor[level], left, top, radius, _BRIGHTNESS_COMPENSATION)[2]
            errors[n, k] = np.log(
                min(error + _NOISE_VARIANCE, _MAX_MATCH_ERROR) / (patch.astype(np.float32).var() + _NOISE_VARIANCE)
            )
        errors[n, :2].sort()
        errors[n, 2:].sort()
    return errors


def compute_context_features(
    properties: np.ndarray,
    neighbor_difference: np.ndarray,
    first: AlignedNeighbor,
    second: AlignedNeighbor,
    is_one_sided: bool,
) -> np.ndarray:
    """Return (N, 9) features of the alignment quality around each candidate.

    Dirt is distributed uniformly, whereas alignment errors cluster. `properties` is as in `DirtCandidates`, and
    `neighbor_difference` is the blurred full-size absolute difference between the aligned neighbors.
    """
    frame_height, frame_width = neighbor_difference.shape
    height, width = first.flow.shape[:2]
    resolution_scale = compute_resolution_scale(neighbor_difference.shape)
    columns, rows = (properties[:, :2] * (width / frame_width, height / frame_height)).astype(int).T
    velocity = first.flow[rows, columns]
    acceleration = second.flow[rows, columns] + (-2 if is_one_sided else 1) * velocity
    flow_range = cv2.dilate(first.flow, _CONTEXT_KERNEL) - cv2.erode(first.flow, _CONTEXT_KERNEL)
    difference = cv2.resize(neighbor_difference, (width, height))
    distances = np.maximum(*(np.abs(coordinates[:, None] - coordinates) for coordinates in properties.T[:2].copy()))
    magnitudes = (
        np.hypot(*velocity.T) / resolution_scale,
        np.hypot(*acceleration.T) / resolution_scale,
        np.hypot(*flow_range[rows, columns].T) / resolution_scale,
        difference[rows, columns],
        cv2.blur(difference, _CONTEXT_BLUR_SIZE)[rows, columns],
        cv2.dilate(difference, _CONTEXT_KERNEL)[rows, columns],
        (distances < _DENSITY_RADIUS * resolution_scale).sum(axis=1),
        np.full(len(rows), difference.mean()),
        np.full(len(rows), is_one_sided),
    )
    return np.log1p(np.column_stack(magnitudes))
