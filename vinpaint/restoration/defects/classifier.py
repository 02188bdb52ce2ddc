"""Classify dirt candidates: a small network scores each one, and rules over the neighboring frames decide.

A score is the log odds that a candidate is dirt.
"""

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from statistics import median
from typing import NamedTuple

import numpy as np

from vinpaint.restoration.defects.alignment import compute_resolution_scale
from vinpaint.restoration.defects.candidates import DirtCandidates
from vinpaint.utils.jit import kernel

_CONFIDENT_SCORE = 2.5
_CONFIDENT_COUNTS = (0, 2, 6)
_SCORE_THRESHOLDS = (4.0, 1.0, -0.7)
"""The score that dirt must exceed, by the median number of confident candidates per frame in `_CONFIDENT_COUNTS`."""
_THRESHOLD_PER_SENSITIVITY = 4
_PREFILTER_MARGIN = 1
"""The prefilter passes scores down to this far below the lowest threshold."""
_ONE_SIDED_PENALTY = 1.5
"""Applied at the ends of a shot, where disoccluded content is visible in one frame only."""

_MAX_CHROMA_RESIDUAL = 12
"""A candidate is colored if its chroma differs by more from every attenuation of the background's chroma."""
_CHROMA_SAMPLE_COUNT = 8
"""The number of evenly spaced points at which a candidate's chroma is averaged."""
_MAX_CHROMA_GAIN = 1.1
_CHROMA_EPSILON = 1e-3
_COLORED_PENALTY = 12
_MIN_COLORED_DIRT_COUNT = 2
"""`_COLORED_PENALTY` is waived if frames usually have this many confident colored candidates."""

_MIN_CLUSTER_SCORE = -2.0
"""Candidates with a higher score count towards the density of a cluster."""
_CLUSTER_RADIUS = 70
"""In reference pixels."""
_CLUSTER_COUNT_RATIO = 1.5
_CLUSTER_COUNT_OFFSET = 3
"""A neighborhood is a cluster if its count exceeds `_CLUSTER_COUNT_RATIO` times the expected count plus this offset."""
_CLUSTER_PENALTY = 5
"""Multiplies the logarithm of the ratio by which a count exceeds that limit."""

_TRAJECTORY_RADIUS = 3
"""In frames."""
_MAX_OBJECT_SPEED = 120
"""In reference pixels per frame."""
_AREA_SMOOTHING = 3
"""Added to both areas in an area ratio, which is noisy for small candidates."""
_MIN_AREA_RATIO = 0.6
_MAX_AREA_RATIO = 1.7
_MAX_BORDER_AREA_RATIO = 8
"""Replaces `_MAX_AREA_RATIO` for a candidate that the frame border may truncate."""
_MIN_CONTRAST_RATIO = 0.55
_MAX_CONTRAST_RATIO = 1.8
_VELOCITY_TOLERANCE = 2
"""In reference pixels per frame."""
_RELATIVE_VELOCITY_TOLERANCE = 0.15
_PAIR_TOLERANCE_EXPONENT = 0.7
_TRIPLE_TOLERANCE_EXPONENT = 0.3
"""The relative tolerance falls with these powers of the number of combinations, which could align by chance."""
_MAX_UNAMBIGUOUS_PAIR_COUNT = 4
"""With more pairs of similar candidates, a trajectory needs a match in a third frame."""


class ScoredCandidates(NamedTuple):
    """The N dirt candidates of one frame, with their scores."""

    properties: np.ndarray
    """(N, 5): `DirtCandidates.properties`, and 1 if the frame border may truncate the candidate."""
    scores: np.ndarray
    is_colored: np.ndarray


@cache
def _load_layers() -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the weights and biases of each layer. benchmarks/fit_dirt.py writes the file."""
    layers = json.loads(files(__package__).joinpath("dirt.json").read_text("ascii"))
    return [(np.array(layer["weights"], np.float32), np.array(layer["biases"], np.float32)) for layer in layers]


def _predict_scores(features: np.ndarray) -> np.ndarray:
    """Run the multilayer perceptron on (N, FEATURE_COUNT) `features` and return N scores."""
    activations = features
    for index, (weights, biases) in enumerate(_load_layers()):
        activations = np.einsum("ni,oi->no", np.maximum(activations, 0) if index else activations, weights) + biases
    return activations[:, 0]


def prefilter_candidates(features: np.ndarray, sensitivity_offset: float) -> np.ndarray:
    """Return for each row of `features` whether its score is near enough to the lowest threshold to be refined."""
    threshold = _SCORE_THRESHOLDS[-1] - _THRESHOLD_PER_SENSITIVITY * sensitivity_offset - _PREFILTER_MARGIN
    return _predict_scores(features) > threshold


def score_candidates(
    candidates: DirtCandidates, is_colored: np.ndarray, shape: tuple[int, ...], is_one_sided: bool
) -> ScoredCandidates:
    """Score the `candidates` of a frame of `shape` with the network."""
    positions = candidates.properties[:, :2]
    radii = np.sqrt(candidates.properties[:, 2:3])
    is_at_border = ((positions < radii) | (positions > np.subtract(shape[::-1], 1) - radii)).any(axis=1)
    scores = _predict_scores(candidates.features) - _ONE_SIDED_PENALTY * is_one_sided
    return ScoredCandidates(np.c_[candidates.properties, is_at_border].astype(float), scores, is_colored)


def flag_colored_candidates(
    candidates: DirtCandidates,
    shape: tuple[int, ...],
    chroma: np.ndarray,
    neighbor_chroma: np.ndarray,
    flow: np.ndarray,
) -> np.ndarray:
    """Return for each candidate whether its chroma rules out black or white dirt over the neighbor's content.

    `flow` leads to the neighbor. The chroma arrays and `flow` cover a frame of `shape` at any resolution.
    """

    def sample_nearest(image: np.ndarray, points: np.ndarray) -> np.ndarray:
        indices = (points * np.divide(image.shape[:2], shape)).astype(int)
        return image[tuple(np.clip(indices, 0, np.subtract(image.shape[:2], 1)).T)]

    def average_per_candidate(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, _CHROMA_SAMPLE_COUNT, 2).mean(axis=1)

    if not len(candidates.end_offsets):
        return np.empty(0, bool)
    areas = np.diff(candidates.end_offsets, prepend=0)
    sample_offsets = (areas[:, None] * (np.arange(_CHROMA_SAMPLE_COUNT) / _CHROMA_SAMPLE_COUNT)).astype(int)
    points = candidates.points[((candidates.end_offsets - areas)[:, None] + sample_offsets).ravel()]
    neighbor_points = points + sample_nearest(flow, points)[:, ::-1]
    foreground = average_per_candidate(sample_nearest(chroma, points))
    background = average_per_candidate(sample_nearest(neighbor_chroma, neighbor_points))
    gains = (foreground * background).sum(1) / ((background * background).sum(1) + _CHROMA_EPSILON)
    residuals = foreground - np.clip(gains, 0, _MAX_CHROMA_GAIN)[:, None] * background
    return np.hypot(*residuals.T) > _MAX_CHROMA_RESIDUAL


def penalize_clusters(
    current: ScoredCandidates, neighbors: Sequence[ScoredCandidates], shape: tuple[int, ...]
) -> ScoredCandidates:
    """Lower the scores of `current` where the candidates of `neighbors` are unusually dense, as in water spray."""
    positions = np.concatenate(
        [np.empty((0, 2)), *(frame.properties[frame.scores > _MIN_CLUSTER_SCORE, :2] for frame in neighbors)]
    )
    radius_px = min(_CLUSTER_RADIUS * compute_resolution_scale(shape), min(shape) / 4)
    distances = np.maximum(*(np.abs(current.properties[:, axis, None] - positions[:, axis]) for axis in (0, 1)))
    counts = np.count_nonzero(distances < radius_px, axis=1)
    area_fraction = 4 * radius_px**2 / np.prod(shape)
    expected_counts = (len(positions) - counts) * area_fraction / (1 - area_fraction)
    excess_ratios = np.maximum(counts / (_CLUSTER_COUNT_RATIO * expected_counts + _CLUSTER_COUNT_OFFSET), 1)
    return current._replace(scores=current.scores - _CLUSTER_PENALTY * np.log(excess_ratios))


def count_confident_dirt(frames: Sequence[ScoredCandidates]) -> float:
    """Return the median number of confident candidates in `frames`, which measures how dirty the reel is."""
    return float(median([int(np.count_nonzero(frame.scores > _CONFIDENT_SCORE)) for frame in frames]))


def select_dirt(
    current: ScoredCandidates,
    before: Sequence[ScoredCandidates],
    after: Sequence[ScoredCandidates],
    resolution_scale: float,
    sensitivity_offset: float,
) -> list[int]:
    """Return the indices of the candidates of `current` that are dirt. `before` and `after` are nearest first.

    The threshold is lower in footage with much dirt, and higher for a colored candidate unless those are frequent.
    """
    frames = (*before, current, *after)
    colored_count = median(
        [int(np.count_nonzero(frame.is_colored & (frame.scores > _CONFIDENT_SCORE))) for frame in frames]
    )
    thresholds = (
        np.interp(count_confident_dirt(frames), _CONFIDENT_COUNTS, _SCORE_THRESHOLDS)
        - _THRESHOLD_PER_SENSITIVITY * sensitivity_offset
        + _COLORED_PENALTY * current.is_colored * (colored_count < _MIN_COLORED_DIRT_COUNT)
    )
    neighbor_tables = [
        np.c_[frame.properties[:, :4], np.full(len(frame.scores), direction * distance)]
        for direction, side in ((1, after), (-1, before))
        for distance, frame in enumerate(side[:_TRAJECTORY_RADIUS], 1)
    ]
    neighbor_candidates = np.concatenate([np.empty((0, 5)), *neighbor_tables])
    return [
        index
        for index in np.flatnonzero(current.scores > thresholds).tolist()
        if not _is_on_trajectory(current.properties[index], neighbor_candidates, resolution_scale)
    ]


@kernel
def _is_on_trajectory(candidate: np.ndarray, neighbor_candidates: np.ndarray, resolution_scale: float) -> bool:
    """Return whether similar candidates lie on a constant-velocity path through `candidate`, as for a ball or a bird.

    `candidate` is a row of `ScoredCandidates.properties`. The rows of `neighbor_candidates` are x, y, area, contrast
    and frame offset.
    """
    # Both arrays are indexed by the frame offset, which may be negative. Velocities are complex: x + iy.
    velocities = np.empty((2 * _TRAJECTORY_RADIUS + 1, len(neighbor_candidates)), np.complex128)
    counts = np.zeros(2 * _TRAJECTORY_RADIUS + 1, np.int64)
    for neighbor in neighbor_candidates:
        velocity = complex(neighbor[0] - candidate[0], neighbor[1] - candidate[1]) / neighbor[4]
        offset = int(neighbor[4])
        area_ratio = (neighbor[2] + _AREA_SMOOTHING) / (candidate[2] + _AREA_SMOOTHING)
        contrast_ratio = neighbor[3] / candidate[3]
        if (
            _MIN_AREA_RATIO < area_ratio < (_MAX_BORDER_AREA_RATIO if candidate[4] else _MAX_AREA_RATIO)
            and _MIN_CONTRAST_RATIO < contrast_ratio < _MAX_CONTRAST_RATIO
            and abs(velocity) < _MAX_OBJECT_SPEED * resolution_scale
        ):
            velocities[offset, counts[offset]] = velocity
            counts[offset] += 1
    for first, second, third in (1, -1, 2), (-1, 1, -2), (1, 2, 3), (-1, -2, -3):
        pair_count = max(counts[first] * counts[second], 1)
        triple_count = max(pair_count * counts[third] / _MAX_UNAMBIGUOUS_PAIR_COUNT, 1)
        pair_tolerance = _RELATIVE_VELOCITY_TOLERANCE / pair_count**_PAIR_TOLERANCE_EXPONENT
        triple_tolerance = _RELATIVE_VELOCITY_TOLERANCE / triple_count**_TRIPLE_TOLERANCE_EXPONENT
        for velocity in velocities[first, : counts[first]]:
            tolerance_px = _VELOCITY_TOLERANCE * resolution_scale
            second_errors = np.abs(velocities[second, : counts[second]] - velocity) - tolerance_px
            third_errors = np.abs(velocities[third, : counts[third]] - velocity) - tolerance_px
            if pair_count <= _MAX_UNAMBIGUOUS_PAIR_COUNT and (second_errors < pair_tolerance * abs(velocity)).any():
                return True
            max_error = triple_tolerance * abs(velocity)
            if (second_errors < max_error).any() and (third_errors < max_error).any():
                return True
    return False
