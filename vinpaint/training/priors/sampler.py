"""Seeded random choices for the sample generators.

The bounds and probabilities at the call sites define the training distribution; none is a threshold.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

_BROADCAST_COLORS = (
    (255, 255, 0),
    (250, 205, 50),
    (210, 20, 30),
    (130, 10, 20),
    (40, 210, 70),
    (20, 200, 250),
    (15, 60, 180),
    (10, 20, 70),
    (8, 8, 8),
)


class Sampler:
    """A random generator whose output depends only on the integers in `seed`."""

    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def draw_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw_float(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def draw_int(self, low: int, high: int) -> int:
        """Draw from `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def draw_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.draw_float(math.log(low), math.log(high)))

    def draw_size(self, low: float, high: float) -> int:
        """Draw a log-uniform integer."""
        return round(self.draw_log_uniform(low, high))

    def draw_sign(self) -> int:
        return self.draw_item((-1, 1))

    def draw_item[T](self, items: Sequence[T]) -> T:
        return items[self.draw_int(0, len(items) - 1)]

    def draw_weighted[T](self, weights: Mapping[T, float]) -> T:
        """Draw a key of `weights` with a probability proportional to its value."""
        cumulative = np.cumsum(list(weights.values()))
        return list(weights)[int(cumulative.searchsorted(self.draw_float(0, cumulative[-1])))]

    def draw_color(self, white_probability: float = 0.0) -> np.ndarray:
        """Draw float32 RGB in [0, 255]: near white, a color common in broadcast graphics, or any color."""
        if self.draw_bool(white_probability):
            return np.full(3, min(self.draw_float(205, 275), 255), np.float32)
        if self.draw_bool(0.55):
            return np.array(self.draw_item(_BROADCAST_COLORS), np.float32)
        return 255 * self.rng.random(3, np.float32)

    def draw_polygon(self, center: Sequence[float], radius_px: float) -> np.ndarray:
        """Draw the int32 vertices, (N, 2), of a smooth, elongated blob of about `radius_px` around `center`."""
        angles = np.linspace(0, math.tau, 72, endpoint=False)
        harmonics = np.arange(2, 8)[:, None]
        amplitudes = self.rng.uniform(0, 0.6, harmonics.shape) / harmonics
        phases = self.rng.uniform(0, math.tau, harmonics.shape)
        radii = radius_px * (1 + (amplitudes * np.cos(harmonics * angles + phases)).sum(0))
        elongation = self.draw_log_uniform(0.55, 1.8)
        offsets = np.stack([radii * np.cos(angles) * elongation, radii * np.sin(angles) / elongation], 1)
        return (offsets + center).astype(np.int32)
