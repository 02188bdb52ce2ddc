"""The video Fréchet inception distance (Wang et al. 2018), from one feature vector per clip."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from vinpaint.evaluation.metrics.differences import convert_to_uint8

_NETWORK_INPUT_SIZE = (432, 240)
_MAX_CHUNK_FRAMES = 192


class ClipFeatureAccumulator:
    """Computes a clip's feature vector from frames that are added one at a time.

    A clip longer than `_MAX_CHUNK_FRAMES` is split into chunks of equal length, whose vectors are averaged.
    """

    def __init__(self, network: Callable[[np.ndarray], np.ndarray], frame_count: int) -> None:
        chunk_count = math.ceil(frame_count / _MAX_CHUNK_FRAMES)
        self._chunk_stops = {frame_count * (index + 1) // chunk_count for index in range(chunk_count)}
        self._network = network
        self._frame_count = frame_count
        self._added_count = 0
        self._chunk_frames: list[np.ndarray] = []
        self.vector = np.zeros(1)
        """Valid only after all `frame_count` frames have been added."""

    def add_frame(self, frame: np.ndarray) -> None:
        resized = cv2.resize(frame, _NETWORK_INPUT_SIZE, interpolation=cv2.INTER_AREA)
        self._chunk_frames.append(convert_to_uint8(resized))
        self._added_count += 1
        if self._added_count in self._chunk_stops:
            chunk_weight = len(self._chunk_frames) / self._frame_count
            self.vector = self.vector + self._network(np.stack(self._chunk_frames)) * chunk_weight
            self._chunk_frames.clear()


def compute_frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return |m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^1/2) for the Gaussians fitted to two (clips, features) arrays.

    With C = A'A, the trace of the square root is the sum of the singular values of A1 A2'. That form stays exact with
    fewer clips than features, where the matrix square root is ill-conditioned.
    """
    first_factor = _compute_covariance_factor(first)
    second_factor = _compute_covariance_factor(second)
    mean_difference = first.mean(axis=0) - second.mean(axis=0)
    distance = (
        mean_difference @ mean_difference
        + np.sum(first_factor * first_factor)
        + np.sum(second_factor * second_factor)
        - 2 * np.linalg.norm(first_factor @ second_factor.T, "nuc")
    )
    return max(float(distance), 0.0)


def _compute_covariance_factor(vectors: np.ndarray) -> np.ndarray:
    """Return A such that A'A is the sample covariance of the rows of `vectors`."""
    return (vectors - vectors.mean(axis=0)) / math.sqrt(len(vectors) - 1)
