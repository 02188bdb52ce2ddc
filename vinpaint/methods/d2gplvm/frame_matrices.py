"""Conversion between a window's pixels and the small matrices on which the model operates."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.methods.d2gplvm.optimization import use_single_thread
from vinpaint.methods.d2gplvm.prediction import Observations
from vinpaint.methods.protocol import Window
from vinpaint.utils.jit import f32, kernel

_MASKED_FRACTION_TOLERANCE = 0.1
"""A training frame's masked fraction exceeds the median frame's by at most this."""
_HOLE_OVERLAP_TOLERANCE = 0.25
"""A source frame's overlap with a hole exceeds the smallest overlap by at most this fraction of the hole."""
_PIXEL_SAMPLE_COUNT = 4096
"""The number of positions at which a damaged frame is compared with the training frames."""
_HOLE_SAMPLE_COUNT = 256
"""The number of positions at which the overlap of holes is estimated."""
_GRAM_CHUNK_COLUMNS = 2**12


def select_training_frames(holes: np.ndarray) -> np.ndarray:
    """Return the indices of the frames whose masked fraction is near or below the median.

    Fully masked frames are excluded from the median.
    """
    masked_fractions = np.array([np.count_nonzero(hole) / hole.size for hole in holes])
    median = np.median(masked_fractions[masked_fractions < 1]) if masked_fractions.min() < 1 else 1
    return np.flatnonzero(masked_fractions <= min(median + _MASKED_FRACTION_TOLERANCE, (median + 1) / 2))


def prefill_training_frames(window: Window, training_indices: np.ndarray, never_visible: np.ndarray) -> None:
    """Fill the training frames' holes in place: along time, and from the boundary where `never_visible` (h, w)."""
    if any(window.holes[index].any() for index in training_indices):
        is_training = np.isin(np.arange(len(window.frames)), training_indices)
        _interpolate_in_time(window.frames, window.holes, is_training)
    if never_visible.any():
        for index in training_indices:
            window.tick()
            fill_with_membrane(window.frames[index], never_visible)


@kernel
def _interpolate_in_time(frames: np.ndarray, holes: np.ndarray, is_selected: np.ndarray) -> None:
    """Interpolate each hole pixel of the selected frames linearly between the nearest frames in which it is visible."""
    frame_count, height, width, channel_count = frames.shape
    for y in range(height):
        last_visible = np.full(width, -1)
        for t in range(frame_count + 1):
            for x in range(width):
                if t < frame_count and holes[t, y, x]:
                    continue
                previous = last_visible[x]
                last_visible[x] = t
                if previous + 1 == t or (previous < 0 and t == frame_count):
                    continue
                start_index = previous if previous >= 0 else t
                end_index = t if t < frame_count else previous
                for index in range(previous + 1, t):
                    fraction = f32((index - previous) / (t - previous))
                    for c in range(channel_count if is_selected[index] else 0):
                        start_value = frames[start_index, y, x, c]
                        frames[index, y, x, c] = start_value + fraction * (frames[end_index, y, x, c] - start_value)


@use_single_thread()
def compute_centered_gram(frame_matrix: Tensor, training_indices: np.ndarray, tick: Callable[[], None]) -> Tensor:
    """Return Y Y^T / p as float64 on the CPU. Y is the training rows of `frame_matrix` (T, p) minus their mean."""
    gram = torch.zeros(len(training_indices), len(training_indices), dtype=torch.float64)
    row_indices = torch.from_numpy(training_indices)
    for chunk in frame_matrix.split(_GRAM_CHUNK_COLUMNS, dim=1):
        tick()
        centered = chunk.index_select(0, row_indices.to(frame_matrix.device))
        centered -= centered.mean(dim=0)
        gram += (centered @ centered.T).cpu()
    return gram / frame_matrix.shape[1]


@use_single_thread()
def combine_frames(frame_matrix: Tensor, training_indices: np.ndarray, weights: Tensor) -> np.ndarray:
    """Return (F, p): the linear combinations, with `weights` (F, n), of the training rows of `frame_matrix` (T, p)."""
    padded_weights = frame_matrix.new_zeros(len(weights), len(frame_matrix))  # Avoids a copy of the training rows.
    padded_weights[:, training_indices] = weights.float().to(frame_matrix.device)
    return (padded_weights @ frame_matrix).cpu().numpy()


@use_single_thread()
def collect_observations(
    window: Window, training_indices: np.ndarray, damaged_indices: list[int], pixel_variance: float
) -> Observations:
    """Compare each damaged frame with the training frames at random positions, in units of `pixel_variance`."""
    holes = window.holes.reshape(len(window.holes), -1)
    pixel_count = holes.shape[1]
    rng = np.random.default_rng(window.seed)
    positions = np.sort(rng.choice(pixel_count, min(_PIXEL_SAMPLE_COUNT, pixel_count), replace=False))
    samples = torch.from_numpy(window.frames.reshape(*holes.shape, -1).take(positions, axis=1))
    training_samples = samples[training_indices]
    source_masks = []
    grams = []
    visible_counts = []
    for index in damaged_indices:
        window.tick()
        hole_positions = rng.choice(np.flatnonzero(holes[index]), _HOLE_SAMPLE_COUNT)
        overlaps = holes[np.ix_(training_indices, hole_positions)].mean(axis=1)
        source_masks.append(overlaps <= overlaps.min() + _HOLE_OVERLAP_TOLERANCE)
        visible = torch.from_numpy(np.flatnonzero(~holes[index, positions]))
        differences = (training_samples.index_select(1, visible) - samples[index, visible]).flatten(1)
        grams.append((differences @ differences.T).double() / (max(differences.shape[1], 1) * pixel_variance))
        visible_counts.append(len(visible))
    return Observations(
        times=torch.tensor(damaged_indices, dtype=torch.float64),
        is_source=torch.from_numpy(np.stack(source_masks)),
        difference_grams=torch.stack(grams),
        pixel_counts=torch.tensor(visible_counts),
    )
