"""Lift dirt marks off real films and draw them on other clips, for restore.py and fit_dirt.py.

A mark is a float32 (h, w) opacity from 0 to 1, with the soft edge that the film's transfer gave it.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from damage import blend_level, read_frames

from vinpaint.restoration.defects import DetectorFrame, detect_defects
from vinpaint.utils.geometry import Rect

HELD_OUT_FILM = "oldfilm_a-bomb.mp4"
"""It supplies the test marks, and the other films supply the training marks."""

_MAX_FRAME_COUNT = 400
_RING_WIDTH_PX = 3
_MAX_RING_STD = 3
"""A mark is lifted only off a background that is this smooth, in luma levels."""
_MIN_CONTRAST = 10
_MIN_OPACITY = 0.15
"""Relative to the peak. Lower values are the film's noise."""
_SCALE_RANGE = (0.7, 1.8)
_LOG_CONTRAST_RANGE = (np.log(10), np.log(120))
"""Of a drawn mark's peak, in luma levels."""


def lift_marks(films: Sequence[Path]) -> list[np.ndarray]:
    """Return the marks that the detector finds at full sensitivity on the smooth areas of `films`."""
    marks: list[np.ndarray] = []
    for film in films:
        frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in read_frames(film, _MAX_FRAME_COUNT)]
        for frame, defects in zip(frames, detect_defects(map(DetectorFrame, frames), ["dirt"], 1), strict=True):
            marks += _lift_frame_marks(frame, defects.mask)
    return marks


def add_lifted_dirt(
    frames: np.ndarray, marks: Sequence[np.ndarray], rng: np.random.Generator, spots_per_frame: float = 15
) -> np.ndarray:
    """Draw randomly scaled, partly transparent `marks` on `frames` in place, and return their (T, H, W) coverage."""
    frame_count, height, width = frames.shape[:3]
    coverage = np.zeros(frames.shape[:3], np.float32)
    for index in range(frame_count):
        for _ in range(rng.poisson(spots_per_frame)):
            scale = rng.uniform(*_SCALE_RANGE)
            mark = cv2.resize(marks[rng.integers(len(marks))], None, fx=scale, fy=scale)[:, :: rng.choice([-1, 1])]
            y = rng.integers(height)
            x = rng.integers(width)
            mark = mark[: height - y, : width - x]
            region = np.s_[index, y : y + mark.shape[0], x : x + mark.shape[1]]
            level = rng.choice([0.0, 255.0])
            opacity = np.exp(rng.uniform(*_LOG_CONTRAST_RANGE)) / (abs(level - frames[region].mean()) + 1)
            blend_level(frames[region], mark * min(opacity, 1), level)
            coverage[region] = np.maximum(coverage[region], mark)
    return coverage


def _lift_frame_marks(gray: np.ndarray, mask: np.ndarray) -> Iterator[np.ndarray]:
    for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        rect = Rect(*cv2.boundingRect(contour)).expand(_RING_WIDTH_PX).intersection(Rect(0, 0, *gray.shape[::-1]))
        patch = gray[rect.slices].astype(np.float32)
        ring = patch[~mask[rect.slices]]
        residual = (patch - np.median(ring)) * mask[rect.slices]
        peak = residual.flat[np.abs(residual).argmax()]
        if ring.std() < _MAX_RING_STD and abs(peak) >= _MIN_CONTRAST:
            opacity = residual / peak
            yield opacity * (opacity > _MIN_OPACITY)
