"""Find dirt candidates: connected regions that are brighter or darker than both aligned neighbors.

`gray` is the current uint8 luma frame, and `first` and `second` are its two aligned neighbors.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import cv2
import numpy as np

from vinpaint.detection.differences import compute_range_excess
from vinpaint.restoration.defects.alignment import AlignedNeighbor, compute_resolution_scale
from vinpaint.restoration.defects.features import (
    CONTRAST_FEATURE,
    FEATURE_COUNT,
    LOCAL_FEATURE_COUNT,
    MATCH_FEATURE_COUNT,
    NEIGHBOR_OFFSETS,
    RING_ERROR_FEATURE,
    STEEP_BOUNDARY_FEATURE,
    build_pyramid,
    compute_context_features,
    compute_local_features,
    compute_match_features,
    compute_pixel_contrast,
)
from vinpaint.utils.jit import kernel

_MAX_CANDIDATE_COUNT = 300
_MAX_REGION_COUNT = 3 * _MAX_CANDIDATE_COUNT
"""The limit on the regions that are grown in one frame, including rejected ones."""
_MAX_CANDIDATE_AREA = 4000
"""In square reference pixels."""

_DIFFERENCE_BLUR_SIZE = 11
"""In reference pixels."""
_SEED_DIFFERENCE_WEIGHT = 0.6
_MIN_SEED_EXCESS = 9
"""A seed's range excess exceeds this level plus `_SEED_DIFFERENCE_WEIGHT` times the neighbors' local difference."""

_MIN_OPACITY_RATIO = 0.4
"""A pixel joins a region if it has more than this fraction of the seed's opacity and `_MIN_PIXEL_CONTRAST`."""
_MIN_PIXEL_CONTRAST = 6
_SAME_LUMA_TOLERANCE = 4
_MIN_SAME_LUMA_CONTRAST = 2
"""A pixel within `_SAME_LUMA_TOLERANCE` of the seed joins a region if its contrast exceeds this level."""

_MIN_STEEP_BOUNDARY_FRACTION = 0.4
_MIN_LOG_CONTRAST_RATIO = 0.3
"""A region is a candidate only if the logarithm of its contrast exceeds that of the error around it by this much."""
_UNMATCHED_FEATURE_VALUE = -0.3
"""The match feature of a candidate that has no match in a neighbor."""

type CandidateFilter = Callable[[np.ndarray], np.ndarray]
"""Maps (N, FEATURE_COUNT) features to N flags."""


class DirtCandidates(NamedTuple):
    """The N dirt candidates of one frame."""

    points: np.ndarray
    """(P, 2): the rows and columns of all candidates, concatenated. Each candidate starts with its seed."""
    end_offsets: np.ndarray
    """(N,): the index in `points` at which each candidate ends."""
    properties: np.ndarray
    """(N, 4): x, y, area and signed contrast."""
    features: np.ndarray
    """(N, FEATURE_COUNT): the classifier's input."""

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.empty((0, 2), int), np.empty(0, int), np.empty((0, 4)), np.empty((0, FEATURE_COUNT)))

    def get_points(self, index: int) -> np.ndarray:
        """Return the (area, 2) rows and columns of candidate `index`."""
        return self.points[self.end_offsets[index - 1] if index else 0 : self.end_offsets[index]]


def find_dirt_candidates(
    gray: np.ndarray,
    seed_mask: np.ndarray,
    first: AlignedNeighbor,
    second: AlignedNeighbor,
    is_one_sided: bool,
    candidate_filter: CandidateFilter,
) -> DirtCandidates:
    """Grow candidates from the pixels of `seed_mask` that lie well outside the 3x3 luma range of both neighbors.

    The match features are expensive. They are computed only for candidates that pass `candidate_filter` with
    `_UNMATCHED_FEATURE_VALUE` in their place.
    """
    resolution_scale = compute_resolution_scale(gray.shape)
    upper = cv2.max(first.image, second.image)
    lower = cv2.min(first.image, second.image)
    range_excess = compute_range_excess(gray, lower, upper)
    blur_size = round(_DIFFERENCE_BLUR_SIZE * resolution_scale)
    neighbor_difference = cv2.blur(cv2.subtract(upper, lower), (blur_size, blur_size))
    seed_strength = cv2.addWeighted(range_excess, 1, neighbor_difference, -_SEED_DIFFERENCE_WEIGHT, -_MIN_SEED_EXCESS)
    seeds = np.flatnonzero((seed_strength > 0) & seed_mask)
    seeds = seeds[np.argsort(255 - seed_strength.ravel()[seeds], kind="stable")]
    points, end_offsets, properties, local_features = _grow_candidates(
        gray, first.image, second.image, range_excess, seeds, resolution_scale
    )

    context_features = compute_context_features(properties, neighbor_difference, first, second, is_one_sided)
    match_features = np.full((len(local_features), MATCH_FEATURE_COUNT), _UNMATCHED_FEATURE_VALUE)
    features = np.c_[local_features, match_features, context_features]
    selected = np.flatnonzero(candidate_filter(features))
    pyramids = map(build_pyramid, (gray, first.image, second.image, first.source, second.source))
    match_columns = slice(LOCAL_FEATURE_COUNT, LOCAL_FEATURE_COUNT + MATCH_FEATURE_COUNT)
    features[selected, match_columns] = compute_match_features(points, end_offsets, selected, *pyramids)
    return DirtCandidates(points, end_offsets, properties, features)


@kernel
def _flood_fill(
    gray: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    labels: np.ndarray,
    label: int,
    sign: int,
    queue: np.ndarray,
) -> int:
    """Grow a region of similar opacity or luma from the seed `queue[0]`, and return its area.

    The region's points are appended to `queue` and set to `label` in `labels`.
    """
    y = queue[0, 0]
    x = queue[0, 1]
    contrast, headroom = compute_pixel_contrast(gray, first, second, y, x, sign)
    seed_opacity = contrast / headroom
    seed_luma = np.int64(gray[y, x])
    area = 1
    head = 0
    labels[y, x] = label
    while head < area <= len(queue) - len(NEIGHBOR_OFFSETS):
        for dy, dx in NEIGHBOR_OFFSETS:
            y = queue[head, 0] + dy
            x = queue[head, 1] + dx
            if 0 <= y < gray.shape[0] and 0 <= x < gray.shape[1] and not labels[y, x]:
                contrast, headroom = compute_pixel_contrast(gray, first, second, y, x, sign)
                luma = np.int64(gray[y, x])
                difference = min(abs(luma - first[y, x]), abs(luma - second[y, x]))
                unsigned_contrast = max(contrast, difference - _MIN_PIXEL_CONTRAST)
                if contrast > max(_MIN_OPACITY_RATIO * seed_opacity * headroom, _MIN_PIXEL_CONTRAST) or (
                    abs(luma - seed_luma) < _SAME_LUMA_TOLERANCE and unsigned_contrast > _MIN_SAME_LUMA_CONTRAST
                ):
                    labels[y, x] = label
                    queue[area, 0] = y
                    queue[area, 1] = x
                    area += 1
        head += 1
    return area


@kernel
def _grow_candidates(
    gray: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    range_excess: np.ndarray,
    seeds: np.ndarray,
    resolution_scale: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `DirtCandidates`, with local features only. `seeds` holds flat indices, strongest first."""
    labels = np.zeros(gray.shape, np.int16)
    max_area = int(_MAX_CANDIDATE_AREA * resolution_scale * resolution_scale)
    points = np.empty((gray.size + max_area, 2), np.int32)
    end_offsets = np.empty(_MAX_CANDIDATE_COUNT, np.int64)
    properties = np.empty((_MAX_CANDIDATE_COUNT, 4), np.float32)
    features = np.empty((_MAX_CANDIDATE_COUNT, LOCAL_FEATURE_COUNT), np.float32)
    candidate_count = 0
    point_count = 0
    region_count = 0
    for seed in seeds:
        y = seed // gray.shape[1]
        x = seed % gray.shape[1]
        if labels[y, x] or candidate_count == _MAX_CANDIDATE_COUNT or region_count == _MAX_REGION_COUNT:
            continue
        sign = 1 if gray[y, x] > first[y, x] else -1
        queue = points[point_count : point_count + max_area]
        queue[0, 0] = y
        queue[0, 1] = x
        region = queue[: _flood_fill(gray, first, second, labels, region_count + 1, sign, queue)]
        region_features = features[candidate_count]
        contrast = compute_local_features(
            gray, first, second, range_excess, labels, region, sign, resolution_scale, region_features
        )
        properties[candidate_count] = region[:, 1].mean(), region[:, 0].mean(), float(len(region)), sign * contrast
        region_count += 1
        # This test rejects most regions.
        if (
            region_features[STEEP_BOUNDARY_FEATURE] > _MIN_STEEP_BOUNDARY_FRACTION
            and region_features[CONTRAST_FEATURE] > region_features[RING_ERROR_FEATURE] + _MIN_LOG_CONTRAST_RATIO
        ):
            point_count += len(region)
            end_offsets[candidate_count] = point_count
            candidate_count += 1
    return (
        points[:point_count].copy(),
        end_offsets[:candidate_count],
        properties[:candidate_count],
        features[:candidate_count],
    )
