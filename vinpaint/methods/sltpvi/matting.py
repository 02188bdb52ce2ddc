"""The outline of figures inside a hole. A coverage map is float32 (h, w), from 0 on the background to 1 on a figure."""

import cv2
import numpy as np

from vinpaint.bitmaps import find_components

_ROUNDING_SIGMA_PX = 3
_ROUNDING_CONTRAST = 1.2

_OUTLINE_COVERAGE = 0.45
_OUTLINE_SIGMA_PX = 0.7
_OUTLINE_WIDTH_PX = 5
_MIN_TRANSITION_COVERAGE = 0.02
_SOBEL_GAIN = 8
_MIN_DETACHED_AREA_PX = 80
"""A smaller piece that lies entirely in the hole has been torn off a figure by an error in its motion."""


def round_outline(coverage: np.ndarray) -> np.ndarray:
    """Return `coverage` with its corners rounded and its specks shrunk."""
    return _raise_contrast(cv2.GaussianBlur(coverage, (0, 0), _ROUNDING_SIGMA_PX), _ROUNDING_CONTRAST)


def compute_opacity(coverage: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return a matte with an edge of constant width, however uncertain `coverage` is, so that it shows no haze."""
    coverage = cv2.GaussianBlur(coverage, (0, 0), _OUTLINE_SIGMA_PX)
    slope = cv2.magnitude(cv2.Sobel(coverage, -1, 1, 0), cv2.Sobel(coverage, -1, 0, 1)) / _SOBEL_GAIN
    transition = _OUTLINE_WIDTH_PX * slope + _MIN_TRANSITION_COVERAGE
    opacity = np.clip(0.5 + (coverage - _OUTLINE_COVERAGE) / transition, 0, 1)
    for rect, component in find_components(opacity > 0):
        if opacity[rect.slices][component].sum() < _MIN_DETACHED_AREA_PX and hole[rect.slices][component].all():
            opacity[rect.slices][component] = 0
    return opacity


def _raise_contrast(coverage: np.ndarray, gain: float) -> np.ndarray:
    return np.clip(gain * coverage + (1 - gain) / 2, 0, 1)
