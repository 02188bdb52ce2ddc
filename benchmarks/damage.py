"""Add synthetic film damage to real clips, for restore.py and fit_dirt.py.

Clips are uint8 RGB arrays of shape (T, H, W, 3). A coverage array is float32 from 0 to 1. A pair of constants whose
name ends in `_RANGE` gives the bounds of a uniform distribution.
"""

import io
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

HELD_OUT_VIDEOS = ("flutter_butterfly.mp4", "ibm_baseball.mp4", "intel_walk.mkv", "vedit_d008.mp4", "vedit_p010.mp4")
"""The evaluation footage, which is excluded from training."""

_FRAME_RATE = 24
_REFERENCE_HEIGHT = 480
"""Lengths are in pixels at this frame height."""
_MIN_DIRT_SCALE = 0.6

_SHAPE_PROBABILITIES = {"blob": 0.82, "hair": 0.13, "streak": 0.05}
_SHAPE_PADDING_PX = 6
_SHAPE_BLUR_SIGMA_RANGE = (0.4, 1.6)
_PHASE_RANGE = (0, 7)
"""In radians; it covers a full turn."""
_BLOB_VERTEX_COUNT = 40
_BLOB_HARMONICS = range(2, 6)
_BLOB_HARMONIC_AMPLITUDE = 0.5
_MIN_BLOB_RADIUS = 0.8
_MAX_SMALL_BLOB_RADIUS = 12
_MAX_LARGE_BLOB_RADIUS = 24
_SMALL_BLOB_PROBABILITY = 0.95
_HAIR_SEGMENT_COUNT = 16
_STREAK_SEGMENT_COUNTS = (16, 48)
_HAIR_CURVATURE_SIGMA = 0.1
_HAIR_JITTER_SIGMA = 0.15
_SEGMENT_LENGTH_RANGE = (0.8, 5)
_DIRT_LEVEL_RANGE = (0, 40)
"""The distance of a spot's level from black or white."""
_DIRT_OPACITY_RANGE = (0.4, 1.5)
"""Clipped to 1, so that many spots are opaque."""

_SCRATCH_WIDTH_RANGE = (1, 3)
_SCRATCH_OPACITY_RANGE = (0.4, 1)
_SCRATCH_FLICKER_RANGE = (0.85, 1)
_SCRATCH_LEVELS = (10.0, 245.0)
_SCRATCH_SLANT_SIGMA_PX = 3
_SCRATCH_POSITION_RANGE = (0.15, 0.85)
_SCRATCH_OSCILLATION_AMPLITUDE_RANGE = (1, 6)
_SCRATCH_FRAMES_PER_RADIAN_RANGE = (3, 12)
_SCRATCH_DRIFT_SIGMA = 0.3
_SCRATCH_RADIUS_PX = 20
"""The half-width of the strip in which a scratch is drawn."""


def read_frames(path: Path, count: int, start: int = 0, step: int = 1) -> np.ndarray:
    """Read up to `count` frames of a video or a directory of images: every `step`-th frame from index `start`."""
    if path.is_dir():
        files = sorted(path.iterdir())[start::step][:count]
        return np.stack([cv2.imread(str(file), cv2.IMREAD_COLOR_RGB) for file in files])
    with av.open(path) as container:
        frames = islice(container.decode(video=0), start, start + count * step, step)
        return np.stack([frame.to_ndarray(format="rgb24") for frame in frames])


def write_video(frames: np.ndarray, target: Path | io.BytesIO, crf: float) -> None:
    """Encode `frames` to `target` as H.264 in MP4. The width and height must be even."""
    with av.open(target, "w", format="mp4") as container:
        stream = container.add_stream("libx264", _FRAME_RATE, {"preset": "veryfast", "crf": str(crf)})
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def apply_compression(frames: np.ndarray, crf: float) -> np.ndarray:
    """Return `frames` after H.264 encoding at `crf` and decoding."""
    file = io.BytesIO()
    write_video(frames, file, crf)
    with av.open(io.BytesIO(file.getvalue())) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def add_dirt(
    frames: np.ndarray, rng: np.random.Generator, spots_per_frame: float = 15, scale: float = 1, opacity: float = 1
) -> np.ndarray:
    """Draw dark and bright spots on `frames` in place, and return their (T, H, W) coverage.

    `spots_per_frame` is the mean of a Poisson distribution. `scale` and `opacity` multiply each spot's own values.
    """
    frame_count, height, width = frames.shape[:3]
    coverage = np.zeros(frames.shape[:3], np.float32)
    for index in range(frame_count):
        for _ in range(rng.poisson(spots_per_frame)):
            spot = _create_spot(rng, scale * max(height / _REFERENCE_HEIGHT, _MIN_DIRT_SCALE))
            y = rng.integers(height)
            x = rng.integers(width)
            spot = spot[: height - y, : width - x]
            region = np.s_[index, y : y + spot.shape[0], x : x + spot.shape[1]]
            level = abs(rng.choice([0.0, 255.0]) - rng.uniform(*_DIRT_LEVEL_RANGE))
            blend_level(frames[region], spot * opacity * min(rng.uniform(*_DIRT_OPACITY_RANGE), 1), level)
            coverage[region] = np.maximum(coverage[region], spot)
    return coverage


def add_scratch(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one drifting, possibly slanted scratch on all `frames` in place, and return its (T, H, W) coverage."""
    frame_count, height, width = frames.shape[:3]
    scale = max(height / _REFERENCE_HEIGHT, 1)
    coverage = np.zeros(frames.shape[:3], np.float32)
    width_px = scale * rng.uniform(*_SCRATCH_WIDTH_RANGE)
    opacity = rng.uniform(*_SCRATCH_OPACITY_RANGE)
    level = rng.choice(_SCRATCH_LEVELS)
    row_offsets = np.linspace(0, rng.choice([0, 0, rng.normal(0, _SCRATCH_SLANT_SIGMA_PX)]), height)[:, None]
    amplitude = rng.uniform(*_SCRATCH_OSCILLATION_AMPLITUDE_RANGE)
    oscillation = amplitude * np.sin(np.arange(frame_count) / rng.uniform(*_SCRATCH_FRAMES_PER_RADIAN_RANGE))
    frame_offsets = oscillation + np.cumsum(rng.normal(0, _SCRATCH_DRIFT_SIGMA, frame_count))
    for index, x in enumerate(rng.uniform(*_SCRATCH_POSITION_RANGE) * width + scale * frame_offsets):
        left = max(int(x) - _SCRATCH_RADIUS_PX, 0)
        right = min(int(x) + _SCRATCH_RADIUS_PX, width)
        strip = np.clip(width_px / 2 + 0.5 - np.abs(np.arange(left, right) - x - row_offsets), 0, 1)
        blend_level(frames[index, :, left:right], strip * opacity * rng.uniform(*_SCRATCH_FLICKER_RANGE), level)
        coverage[index, :, left:right] = strip
    return coverage


def _create_spot(rng: np.random.Generator, scale: float) -> np.ndarray:
    """Return the coverage of one random blob, hair or streak, with hard or soft edges."""
    kind = rng.choice(list(_SHAPE_PROBABILITIES), p=list(_SHAPE_PROBABILITIES.values()))
    vertices = _create_blob_polygon(rng, scale) if kind == "blob" else _create_polyline(rng, scale, kind == "hair")
    points = (vertices - vertices.min(0) + _SHAPE_PADDING_PX).round().astype(np.int32)
    image = np.zeros(points.max(0)[::-1] + _SHAPE_PADDING_PX + 1, np.uint8)
    line_type = int(rng.choice([cv2.LINE_8, cv2.LINE_AA]))
    if kind == "blob":
        cv2.fillPoly(image, [points], 255, line_type)
    else:
        cv2.polylines(image, [points], False, 255, int(rng.integers(1, 3)), line_type)
    blur_sigma = rng.choice([0, rng.uniform(*_SHAPE_BLUR_SIGMA_RANGE)])
    return (cv2.GaussianBlur(image, (0, 0), blur_sigma) if blur_sigma else image) / np.float32(255)


def _create_blob_polygon(rng: np.random.Generator, scale: float) -> np.ndarray:
    """Return the (N, 2) vertices of a circle with a log-uniform radius, perturbed by harmonics half of the time."""
    angles = np.linspace(0, 2 * np.pi, _BLOB_VERTEX_COUNT)
    perturbation = sum(
        rng.uniform(0, _BLOB_HARMONIC_AMPLITUDE / harmonic) * np.cos(harmonic * angles + rng.uniform(*_PHASE_RANGE))
        for harmonic in _BLOB_HARMONICS
    )
    max_radius = _MAX_SMALL_BLOB_RADIUS if rng.random() < _SMALL_BLOB_PROBABILITY else _MAX_LARGE_BLOB_RADIUS
    radius = scale * np.exp(rng.uniform(np.log(_MIN_BLOB_RADIUS), np.log(max_radius)))
    return np.c_[np.cos(angles), np.sin(angles)] * radius * (1 + perturbation * rng.integers(2))[:, None]


def _create_polyline(rng: np.random.Generator, scale: float, is_curved: bool) -> np.ndarray:
    """Return the (N, 2) vertices of a curved hair, or of a horizontal or vertical streak."""
    initial_direction = rng.uniform(*_PHASE_RANGE)
    turns = rng.normal(rng.normal(0, _HAIR_CURVATURE_SIGMA), _HAIR_JITTER_SIGMA, _HAIR_SEGMENT_COUNT)
    if is_curved:
        directions = initial_direction + np.cumsum(turns)
    else:
        directions = np.full(rng.choice(_STREAK_SEGMENT_COUNTS), rng.choice([0, np.pi / 2]))
    return np.cumsum(np.c_[np.cos(directions), np.sin(directions)], 0) * scale * rng.uniform(*_SEGMENT_LENGTH_RANGE)


def blend_level(image: np.ndarray, alpha: np.ndarray, level: float) -> None:
    """Blend the gray `level` over `image` in place, with the (H, W) opacity `alpha`."""
    image[...] = image + (level - image) * alpha[..., None] + 0.5
