"""Shading that differs between the samples of a plate, such as a soft shadow.

A pixel that only some samples show gets only their shading, so the plate would show the outline of the others' holes.
"""

import cv2
import numpy as np

from vinpaint.imaging.blending import WEIGHT_EPSILON, fill_with_membrane
from vinpaint.methods.sltpvi.background import average_samples
from vinpaint.utils.threads import map_in_threads

_NOISE_SIGMA_PX = 1.5


def estimate_shading_bias(samples: np.ndarray, is_visible: np.ndarray, is_inlier: np.ndarray) -> np.ndarray:
    """Return (h, w, 3): by how much the mean of each pixel's inliers differs from the mean that all samples would give.

    `samples` is (S, h, w, 3), and the other arrays are (S, h, w). Each sample's difference from the mean is measured
    where all samples are visible, and interpolated across the other pixels.
    """
    is_shared = is_visible.all(axis=0)
    is_biased = is_inlier & ~is_shared
    mean = average_samples(samples, is_inlier)

    def interpolate_difference(index: int) -> np.ndarray:
        is_measured = is_inlier[index] & is_shared
        weights = is_measured.astype(np.float32)
        sums = cv2.GaussianBlur((samples[index] - mean) * weights[..., None], (0, 0), _NOISE_SIGMA_PX)
        difference = sums / (cv2.GaussianBlur(weights, (0, 0), _NOISE_SIGMA_PX)[..., None] + WEIGHT_EPSILON)
        fill_with_membrane(difference, ~is_measured)
        return difference * is_biased[index, ..., None]

    differences = map_in_threads(interpolate_difference, np.flatnonzero(is_biased.any(axis=(1, 2))).tolist())
    return sum(differences, np.zeros_like(mean)) / np.maximum(is_biased.sum(axis=0, dtype=np.float32), 1)[..., None]
