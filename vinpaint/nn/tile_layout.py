"""The positions and cross-fade weights of overlapping tiles. This module does not import PyTorch."""

import math

import numpy as np


def split_axis(size: int, max_length: int, overlap: int, multiple: int) -> list[slice]:
    """Return the fewest equally long, overlapping spans that cover `size` pixels. All are multiples of `multiple`."""
    span_count = max(math.ceil((size - overlap) / (max_length - overlap)), 1)
    length = math.ceil((size + (span_count - 1) * overlap) / span_count / multiple) * multiple
    last_start = (size - length) // multiple
    starts = [last_start * index // max(span_count - 1, 1) * multiple for index in range(span_count)]
    return [slice(start, start + length) for start in starts]


def compute_tile_weights(
    tile: tuple[slice, slice], shape: tuple[int, ...], overlap: int, stride: int = 1
) -> np.ndarray:
    """Return float32 weights for every `stride` pixels of `tile`, which fall to 0 at its sides inside `shape`."""
    weights = []
    for span, size in zip(tile, shape, strict=True):
        positions = (np.arange((span.stop - span.start) // stride, dtype=np.float32) + 0.5) * stride / overlap
        fade_in = positions if span.start else np.ones_like(positions)
        fade_out = positions[::-1] if span.stop < size else np.ones_like(positions)
        weights.append(np.sin(np.minimum(fade_in, fade_out).clip(max=1) * math.pi / 2) ** 2)
    return np.outer(*weights)
