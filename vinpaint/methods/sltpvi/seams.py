"""Removal of the seams inside a fill, where adjacent pixels come from frames that are far apart in time.

Shading, reflections and blur change between those frames, so the seams would show the hole's outline in earlier frames.
"""

import numpy as np

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.poisson import solve_screened_poisson
from vinpaint.utils.jit import f32, kernel

_MAX_AGE_FRAMES = f32(50)
_MIN_AGE_STEP_FRAMES = f32(1)
_AGE_STEP_RANGE_FRAMES = f32(2)
"""The weight of a seam rises from 0 to 1 over this range of the difference in the age of the sources."""
_OUTLINE_CONTRAST = f32(0.4)
"""A larger step in color is more likely the outline of a figure, and is kept."""
_TEXTURE_GAIN = f32(0.5)
"""A step is texture unless its energy exceeds that of the two adjacent steps times this."""
_ENERGY_FLOOR = f32(1e-8)
_MIN_SEAM_ENERGY = 2e-6
"""For each hole pixel. Weaker seams are not worth the solve."""
_SCREENING_LENGTH_PX = 20


def remove_seams(image: np.ndarray, hole: np.ndarray, source_ages: np.ndarray) -> None:
    """Spread the steps of `image` (h, w, 3) in `hole` that coincide with a step of `source_ages` (h, w), in frames."""
    divergence, energy = _collect_seams(image, hole, np.minimum(source_ages, _MAX_AGE_FRAMES))
    if energy > _MIN_SEAM_ENERGY * np.count_nonzero(hole):
        correction = solve_screened_poisson(divergence, _SCREENING_LENGTH_PX)
        image += correction
        fill_with_membrane(correction, hole)
        image -= correction


@kernel
def _collect_seams(image: np.ndarray, hole: np.ndarray, ages: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the sources (h, w, 3) of the Poisson equation that cancels the seams, and their total energy."""
    height, width = hole.shape
    divergence = np.zeros((height, width, 3), np.float32)
    total_energy = 0.0
    for dy, dx in ((1, 0), (0, 1)):
        for y in range(dy, height - 2 * dy):
            for x in range(dx, width - 2 * dx):
                age_step = abs(ages[y + dy, x + dx] - ages[y, x]) - _MIN_AGE_STEP_FRAMES
                if age_step <= 0 or not (hole[y, x] and hole[y + dy, x + dx]):
                    continue
                energy = _ENERGY_FLOOR
                texture = f32(0)
                for channel in range(3):
                    energy += (image[y + dy, x + dx, channel] - image[y, x, channel]) ** 2
                    texture += (image[y, x, channel] - image[y - dy, x - dx, channel]) ** 2
                    texture += (image[y + 2 * dy, x + 2 * dx, channel] - image[y + dy, x + dx, channel]) ** 2
                weight = min(age_step / _AGE_STEP_RANGE_FRAMES, f32(1)) * energy / (energy + _TEXTURE_GAIN * texture)
                weight /= 1 + energy / _OUTLINE_CONTRAST**2
                total_energy += weight * weight * energy
                for channel in range(3):
                    step = weight * (image[y + dy, x + dx, channel] - image[y, x, channel])
                    divergence[y, x, channel] += step
                    divergence[y + dy, x + dx, channel] -= step
    return divergence, total_energy
