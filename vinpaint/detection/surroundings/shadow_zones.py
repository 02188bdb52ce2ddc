"""Find the zone in which an object's shadow lies, from the frames around it.

In one frame, a shadow resembles a dark car, a passer-by or a misaligned background. Only the shadow keeps its position
relative to the object, so sampled frames are aligned on the object and vote for the ground that is dark in them.
"""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import create_box_kernel, dilate, rasterize_rect, select_overlapping_components
from vinpaint.detection.background import FrameWithBackground, compute_sample_step
from vinpaint.detection.surroundings.evidence import FrameEvidence, ObjectShape, split_objects
from vinpaint.detection.surroundings.ground import (
    compute_attachment_radius,
    find_dark_ground,
    find_obstacles,
    find_own_ground,
)
from vinpaint.detection.surroundings.object_paths import (
    PathLinker,
    Pose,
    compute_alignment,
    estimate_ground_rows,
    measure_pose,
)
from vinpaint.detection.surroundings.shadows import ShadowZone
from vinpaint.utils.geometry import Rect
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads

_WINDOW_RADIUS_SECONDS = 1.4
_SAMPLE_INTERVAL_SECONDS = 0.2
_MIN_SAMPLE_COUNT = 8
_MAX_JUMP_SECONDS = 1.2
_MAX_GROUND_GAP = 0.3
"""An object without an attached zone may hover. Its zone may then lie this many object heights below it."""
_MIN_VOTE_FRACTION = 0.6
"""Of the samples that show a position."""
_PRIOR_VOTES = np.float32(0.5)
"""Counted against every position, so that a single sample cannot decide."""
_UMBRA_PERCENTILE = 20
_RING_RADIUS_FACTOR = 3
_MOVING_FRACTIONS = 0.07, 0.11
"""The reliability falls from 1 to 0 between these fractions of moving pixels in the ring around the zone, which
extends from one to `_RING_RADIUS_FACTOR` attachment radii."""
_MAX_LEVEL = 255


class MaskedFrame(NamedTuple):
    """A frame with the masks of the objects to remove and of the other figures."""

    frame: FrameWithBackground
    objects: np.ndarray
    figures: np.ndarray


class _ObservedFrame(NamedTuple):
    source: MaskedFrame
    poses: dict[int, Pose]
    """By path number, in the order of `split_objects`."""
    samples: dict[int, np.ndarray]
    """By path number, the results of `_sample_ground`. Empty unless the frame is sampled."""


def iter_shadow_zones(
    frames: Iterable[MaskedFrame], frame_count: int, frame_rate: Fraction
) -> Iterator[tuple[MaskedFrame, list[tuple[ObjectShape, ShadowZone]]]]:
    """Yield each of a shot's `frames` with its objects and their shadow zones."""
    sample_step = compute_sample_step(frame_count, frame_rate, _SAMPLE_INTERVAL_SECONDS, _MIN_SAMPLE_COUNT)
    max_jump_frame_count = math.ceil(_MAX_JUMP_SECONDS * frame_rate)
    radius = math.ceil(_WINDOW_RADIUS_SECONDS * frame_rate)
    for before, current, after in iterate_with_neighbors(_iter_observed_frames(frames, sample_step), radius):
        zones = []
        for path, shape in zip(current.poses, split_objects(current.source.objects), strict=True):
            window = [frame for frame in (*reversed(before), current, *after) if path in frame.poses]
            rows = estimate_ground_rows([frame.poses[path] for frame in window], max_jump_frame_count)
            ground_row = rows[sum(path in frame.poses for frame in before)]
            samples = [
                cv2.warpAffine(
                    frame.samples[path],
                    compute_alignment(frame.poses[path], row, current.poses[path], ground_row),
                    shape.mask.shape[::-1],
                    flags=cv2.INTER_NEAREST,
                )
                for frame, row in zip(window, rows, strict=True)
                if frame.samples
            ]
            zones.append((shape, _compute_zone(samples, shape, round(ground_row))))
        yield current.source, zones


def _iter_observed_frames(frames: Iterable[MaskedFrame], sample_step: int) -> Iterator[_ObservedFrame]:
    def measure_frame(item: tuple[int, MaskedFrame]) -> tuple[MaskedFrame, list[Pose], list[np.ndarray]]:
        index, source = item
        shapes = split_objects(source.objects)
        samples = []
        if shapes and index % sample_step == 0:
            evidence = FrameEvidence(source.frame)
            samples = [_sample_ground(evidence, shape, source) for shape in shapes]
        return source, [measure_pose(shape) for shape in shapes], samples

    linker = PathLinker()
    for source, poses, samples in map_in_threads(measure_frame, enumerate(frames)):
        linked = linker.link_poses(poses, source.frame.transform_to_next)
        yield _ObservedFrame(source, linked, dict(zip(linked, samples, strict=False)))


def _sample_ground(evidence: FrameEvidence, shape: ObjectShape, source: MaskedFrame) -> np.ndarray:
    """Return uint8 (h, w, 3): the darkening of the dark ground nearby, 1 where the ground is visible, 1 where it moves.

    The darkening is 1 minus the illumination, scaled to `_MAX_LEVEL`.
    """
    ground = find_own_ground(evidence, shape, source.objects, source.figures) & ~find_obstacles(evidence, shape)
    dark = find_dark_ground(evidence, shape, ground)
    illumination = np.minimum(evidence.illumination, evidence.slow_illumination)
    darkening = dark * np.maximum(cv2.convertScaleAbs(1 - illumination.clip(max=1), alpha=_MAX_LEVEL), 1)
    radius = compute_attachment_radius(shape)
    darkening = cv2.dilate(darkening, create_box_kernel(radius, radius))
    is_visible = (darkening > 0) | (evidence.is_known & ~source.objects & ~source.figures)
    is_moving = evidence.is_moving & (shape.distance > radius)
    return np.dstack([darkening, is_visible, is_moving & is_visible])


def _compute_zone(samples: list[np.ndarray], shape: ObjectShape, ground_row: int) -> ShadowZone:
    """Return the regions that are dark in most of the aligned `samples`, and that lie at the base of `shape`."""
    totals = np.zeros((*shape.mask.shape, 3), np.uint8)
    for sample in samples:
        totals += sample > 0
    dark_counts, visible_counts, moving_counts = cv2.split(totals)
    is_persistent = dark_counts > _MIN_VOTE_FRACTION * (visible_counts + _PRIOR_VOTES)

    box = shape.box
    radius = compute_attachment_radius(shape)
    below = Rect(box.x, box.bottom, box.width, max(ground_row - box.bottom, 0) + radius)
    mask = select_overlapping_components(
        is_persistent, dilate(shape.base, radius) | rasterize_rect(below, totals.shape)
    )
    if not mask.any():
        below = below._replace(height=below.height + round(_MAX_GROUND_GAP * box.height))
        mask = select_overlapping_components(is_persistent, rasterize_rect(below, totals.shape))
    if not mask.any():
        return ShadowZone(mask, umbra_level=1.0, reliability=1.0)

    positions = np.nonzero(mask)
    levels = 1 - np.median([sample[..., 0][positions] for sample in samples], axis=0) / _MAX_LEVEL
    ring = dilate(mask, _RING_RADIUS_FACTOR * radius) & ~dilate(mask, radius)
    moving_fraction = moving_counts[ring].sum() / max(visible_counts[ring].sum(), 1)
    reliability = np.interp(moving_fraction, _MOVING_FRACTIONS, (1, 0))
    return ShadowZone(mask, float(np.percentile(levels, _UMBRA_PERCENTILE)), float(reliability))
