"""Detect glyphs that are replaced while the rest of an overlay stays, like the digits of a clock."""

import numpy as np

_MIN_GLYPH_GRADIENT = 200
_MIN_CHANGED_EDGE_COUNT = 12
_MIN_EDGE_CHANGE_FACTOR = 4
_MIN_CHANGE_BALANCE = 0.25
_MAX_SURROUNDING_CHANGE_RATIO = 0.1


def find_changed_columns(
    gradients: np.ndarray, previous_gradients: np.ndarray, mask: np.ndarray, surroundings: np.ndarray, glyph_px: int
) -> np.ndarray | None:
    """Return the columns in which strong edges both vanished and appeared in `mask`, but not in `surroundings`.

    The gradients are the horizontal Sobel responses of two consecutive frames, and edges are counted over `glyph_px`
    columns. Return None if no glyph changed.
    """
    current = np.abs(gradients)
    previous = np.abs(previous_gradients)
    has_appeared = current > np.maximum(_MIN_GLYPH_GRADIENT, _MIN_EDGE_CHANGE_FACTOR * previous)
    has_vanished = previous > np.maximum(_MIN_GLYPH_GRADIENT, _MIN_EDGE_CHANGE_FACTOR * current)
    has_changed = has_appeared | has_vanished
    inner_changes = has_changed & mask
    if np.count_nonzero(inner_changes) < _MIN_CHANGED_EDGE_COUNT:
        return None
    kernel = np.ones(min(glyph_px, mask.shape[1]))
    inner_counts, appeared_counts, outer_counts = (
        np.convolve(changes.sum(0), kernel, "same")
        for changes in (inner_changes, has_appeared & mask, has_changed & surroundings)
    )
    is_balanced = np.minimum(appeared_counts, inner_counts - appeared_counts) > _MIN_CHANGE_BALANCE * inner_counts
    columns = is_balanced & (inner_counts >= _MIN_CHANGED_EDGE_COUNT)
    if not columns.any() or outer_counts.sum() > _MAX_SURROUNDING_CHANGE_RATIO * inner_counts.sum():
        return None
    return columns & inner_changes.any(0)
