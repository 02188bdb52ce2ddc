"""Seeded synthetic holes, which training and benchmarks apply to clean clips."""

import math
import string
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from vinpaint.errors import InputError

HOLE_KINDS = ("fixed", "object", "overlay", "block", "scattered")
MIN_FRAME_SIDE_PX = 32

_FIXED_AREA_FRACTION_RANGE = (0.03, 0.18)
_BLOB_PROBABILITY = 0.5
"""Otherwise a fixed hole is a stroke."""
_BLOB_STEP_RANGE = (0.01, 0.05)
_STROKE_STEP_RANGE = (0.05, 0.16)
"""Like `_BLOB_STEP_RANGE`, the step length of the random path as a fraction of sqrt(height * width)."""

_OBJECT_RADIUS_RANGE = (0.06, 0.15)
"""As a fraction of sqrt(height * width)."""
_MAX_OBJECT_RADIUS_FRACTION = 0.3
"""Of the frame's shorter side."""
_OBJECT_SPEED_RANGE = (0.002, 0.03)
"""In frame sizes per frame, sampled log-uniformly."""
_OUTLINE_VERTEX_COUNT = 32
_OUTLINE_HARMONICS = np.arange(2, 6)[:, None]
_AXIS_ANGLES = np.array([0, math.pi / 2])
_SUBPIXEL_BITS = 4
"""Fractional bits of drawing coordinates, so that slow motion is not quantized to whole pixels."""

_LEFT_LOGO_PROBABILITY = 0.5
_MIN_LINE_HEIGHT_PX = 5
_SUBTITLE_DURATION_RANGE = (8, 40)
"""In frames."""
_LINE_COUNT_PROBABILITIES = (0.15, 0.55, 0.3)
"""Of 0, 1 and 2 subtitle lines."""
_SUBTITLE_CHARACTERS = list(string.ascii_lowercase * 3 + string.ascii_uppercase + " " * 18)
_TEXT_CANVAS_HEIGHT_PX = 40
_MIN_CHARACTER_WIDTH_PX = 12
_TEXT_COVERAGE_THRESHOLD = 63
"""Of 255."""

_DAMAGED_FRAME_FRACTION = 0.4

type _HoleGenerator = Callable[[np.random.Generator, int, int, int], Iterator[np.ndarray]]


def generate_holes(kind: str, rng: np.random.Generator, frame_count: int, height: int, width: int) -> np.ndarray:
    """Return the masks of `iter_holes` as one bool (T, H, W) array."""
    return np.stack(list(iter_holes(kind, rng, frame_count, height, width)))


def iter_holes(kind: str, rng: np.random.Generator, frame_count: int, height: int, width: int) -> Iterator[np.ndarray]:
    """Return an iterator over one bool (H, W) mask per frame. Equal masks may be the same array object.

    Kinds:
        fixed: a static blob or brush stroke that covers 3 to 18 % of the frame.
        object: a body with swinging limbs that follows a random walk at a varying speed.
        overlay: a logo box in an upper corner, and changing subtitles.
        block, scattered: 40 % of the frames (at least one) lose half their pixels, as a rectangle or independently.
    """
    if kind not in HOLE_KINDS:
        raise InputError(f"unknown hole kind {kind!r}; choose from {', '.join(HOLE_KINDS)}")
    if frame_count < 1 or min(height, width) < MIN_FRAME_SIDE_PX:
        min_size = f"{MIN_FRAME_SIDE_PX}x{MIN_FRAME_SIDE_PX}"
        raise InputError(f"holes need at least one frame of {min_size} pixels, not {frame_count} of {width}x{height}")
    return _GENERATORS[kind](rng, frame_count, height, width)


def _iter_fixed_holes(rng: np.random.Generator, frame_count: int, height: int, width: int) -> Iterator[np.ndarray]:
    """Yield one mask repeatedly: the pixels nearest to a random path, by a distance with a smooth random scale."""
    vertex_count = int(rng.integers(4, 12))
    step_fraction = rng.uniform(*(_BLOB_STEP_RANGE if rng.random() < _BLOB_PROBABILITY else _STROKE_STEP_RANGE))
    headings = rng.uniform(0, math.tau) + np.cumsum(rng.normal(0, 0.8, vertex_count))
    path = np.cumsum(_compute_unit_vectors(headings) * step_fraction * math.sqrt(height * width), axis=0)
    path += rng.uniform(0.2, 0.8, 2) * (width, height) - path.mean(axis=0)
    canvas = np.ones((height, width), np.uint8)
    cv2.polylines(canvas, [path.clip(0, (width - 1, height - 1)).astype(np.int32)], False, 0)
    coarse_log_scale = rng.uniform(-0.6, 0.6, (7, 7)).astype(np.float32)
    log_scale = cv2.resize(coarse_log_scale, (width, height), interpolation=cv2.INTER_CUBIC)
    distance = (cv2.distanceTransform(canvas, cv2.DIST_L2, cv2.DIST_MASK_5) + 1) * np.exp(log_scale)
    hole = distance <= np.quantile(distance, rng.uniform(*_FIXED_AREA_FRACTION_RANGE))
    for _ in range(frame_count):
        yield hole


def _iter_object_holes(rng: np.random.Generator, frame_count: int, height: int, width: int) -> Iterator[np.ndarray]:
    """Yield the silhouette of a deforming body with two-segment limbs. Rates are in radians per frame."""
    frame_size = np.array([width, height], float)
    max_radius = _MAX_OBJECT_RADIUS_FRACTION * frame_size.min()
    radius = min(rng.uniform(*_OBJECT_RADIUS_RANGE) * math.sqrt(height * width), max_radius)
    vertex_angles = np.linspace(0, math.tau, _OUTLINE_VERTEX_COUNT, endpoint=False)
    harmonic_amplitudes = rng.uniform(0, 0.35, _OUTLINE_HARMONICS.shape) / _OUTLINE_HARMONICS
    harmonic_phases = rng.uniform(0, math.tau, _OUTLINE_HARMONICS.shape)
    harmonic_rates = rng.normal(0, 0.12, _OUTLINE_HARMONICS.shape)
    elongation = rng.uniform(1, 1.5)

    limb_count = int(rng.integers(2, 6))
    limb_angles, swing_phases = rng.uniform(0, math.tau, (2, limb_count))
    segment_lengths = rng.uniform(0.5, 1.0, (limb_count, 1)) * radius
    limb_widths = rng.uniform(0.2, 0.45, limb_count) * radius
    swing_rate = rng.uniform(0.1, 0.5)

    initial_rotation = rng.uniform(0, math.tau)
    rotation_rate = rng.normal(0, 0.01)
    scale_phase = rng.normal()
    position = rng.uniform(0.2, 0.8, 2)
    heading = rng.uniform(0, math.tau)
    min_speed, max_speed = _OBJECT_SPEED_RANGE
    base_speed = math.exp(rng.uniform(math.log(min_speed), math.log(max_speed)))
    log_speed_factor = rng.normal(0, 0.5)

    for frame_index in range(frame_count):
        scale = 1 + 0.2 * math.sin(scale_phase + 0.04 * frame_index)
        rotation = initial_rotation + rotation_rate * frame_index
        center = (0.1 + 0.8 * np.abs((position + 1) % 2 - 1)) * frame_size  # Reflected at the frame's borders.
        harmonics = np.sin(_OUTLINE_HARMONICS * vertex_angles + harmonic_phases + harmonic_rates * frame_index)
        vertex_radii = radius * (1 + (harmonic_amplitudes * harmonics).sum(axis=0))
        outline = _compute_unit_vectors(vertex_angles) * vertex_radii[:, None] * (elongation, 1 / elongation)
        outline = outline @ _compute_unit_vectors(rotation + _AXIS_ANGLES)
        canvas = np.zeros((height, width), np.uint8)
        cv2.fillPoly(canvas, [_convert_to_fixed_point(center + scale * outline)], 1, shift=_SUBPIXEL_BITS)

        swing_angles = 0.6 * np.sin(swing_phases + swing_rate * frame_index)
        joints = _compute_unit_vectors(rotation + limb_angles + swing_angles) * (0.5 * radius + segment_lengths)
        tips = joints + _compute_unit_vectors(rotation + limb_angles + 2.5 * swing_angles) * segment_lengths
        for joint, tip, limb_width in zip(joints, tips, limb_widths, strict=True):
            limb = _convert_to_fixed_point(center + scale * np.array([(0, 0), joint, tip]))
            cv2.polylines(canvas, [limb], False, 1, max(round(scale * limb_width), 1), shift=_SUBPIXEL_BITS)
        yield canvas.view(bool)

        heading += rng.normal(0, 0.12)
        log_speed_factor = 0.95 * log_speed_factor + rng.normal(0, 0.16)
        position = position + base_speed * math.exp(log_speed_factor) * _compute_unit_vectors(np.array(heading))


def _iter_overlay_holes(rng: np.random.Generator, frame_count: int, height: int, width: int) -> Iterator[np.ndarray]:
    """Yield a static logo box with subtitles. The first subtitle always has one line."""
    logo = _generate_logo_mask(rng, height, width)
    line_height = max(round(rng.uniform(0.06, 0.1) * height), _MIN_LINE_HEIGHT_PX)
    baseline = round(rng.uniform(0.88, 0.97) * height)
    hole = logo
    next_change_index = 0
    for frame_index in range(frame_count):
        if frame_index == next_change_index:
            hole = logo.copy()
            next_change_index = frame_index + int(rng.integers(*_SUBTITLE_DURATION_RANGE))
            line_count = rng.choice(3, p=_LINE_COUNT_PROBABILITIES) if frame_index else 1
            for line_index in range(line_count):
                line_width = round(rng.uniform(0.3, 0.8) * width)
                bottom = baseline - line_index * line_height
                left = (width - line_width) // 2
                text_mask = generate_text_mask(rng, line_height, line_width)
                hole[bottom - line_height : bottom, left : left + line_width] |= text_mask
        yield hole


def _generate_logo_mask(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    logo_width = round(rng.uniform(0.08, 0.2) * width)
    logo_height = round(rng.uniform(0.07, 0.15) * height)
    side_margin = round(rng.uniform(0.01, 0.06) * width)
    top = round(rng.uniform(0.02, 0.08) * height)
    left = side_margin if rng.random() < _LEFT_LOGO_PROBABILITY else width - side_margin - logo_width
    mask = np.zeros((height, width), bool)
    mask[top : top + logo_height, left : left + logo_width] = True
    return mask


def generate_text_mask(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Return one line of random outlined letters, drawn at a fixed size and resized to bool (`height`, `width`)."""
    canvas_width = max(_TEXT_CANVAS_HEIGHT_PX * width // height, 1)
    canvas = np.zeros((_TEXT_CANVAS_HEIGHT_PX, canvas_width), np.uint8)
    text = "".join(rng.choice(_SUBTITLE_CHARACTERS, canvas_width // _MIN_CHARACTER_WIDTH_PX + 1)).strip()
    cv2.putText(canvas, text, org=(3, 29), fontFace=cv2.FONT_HERSHEY_SIMPLEX, fontScale=1.1, color=255, thickness=2)
    outlined = cv2.dilate(canvas, np.ones((4, 4), np.uint8))
    return cv2.resize(outlined, (width, height), interpolation=cv2.INTER_AREA) > _TEXT_COVERAGE_THRESHOLD


def _iter_damage_holes(
    generate_mask: Callable[[np.random.Generator, int, int], np.ndarray],
    rng: np.random.Generator,
    frame_count: int,
    height: int,
    width: int,
) -> Iterator[np.ndarray]:
    """Yield a mask from `generate_mask` for `_DAMAGED_FRAME_FRACTION` of the frames, and an empty mask for the rest."""
    empty_mask = np.zeros((height, width), bool)
    damaged_count = max(round(_DAMAGED_FRAME_FRACTION * frame_count), 1)
    for is_damaged in rng.permutation(frame_count) < damaged_count:
        yield generate_mask(rng, height, width) if is_damaged else empty_mask


def _generate_block_mask(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Return a rectangle that covers half of the frame."""
    block_width = round(width * 2 ** rng.uniform(-0.9, -0.1))
    block_height = round(height * width / 2 / block_width)
    left, top = rng.integers(0, (width - block_width + 1, height - block_height + 1))
    mask = np.zeros((height, width), bool)
    mask[top : top + block_height, left : left + block_width] = True
    return mask


def _generate_scattered_mask(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    return rng.integers(0, 2, (height, width), dtype=bool)


def _compute_unit_vectors(angles: np.ndarray) -> np.ndarray:
    """Return (cos, sin) of `angles` on a new last axis."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def _convert_to_fixed_point(points: np.ndarray) -> np.ndarray:
    return np.rint(points * (1 << _SUBPIXEL_BITS)).astype(np.int32)


_GENERATORS: dict[str, _HoleGenerator] = {
    "fixed": _iter_fixed_holes,
    "object": _iter_object_holes,
    "overlay": _iter_overlay_holes,
    "block": partial(_iter_damage_holes, _generate_block_mask),
    "scattered": partial(_iter_damage_holes, _generate_scattered_mask),
}
