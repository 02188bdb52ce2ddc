"""Find the picture inside a frame's dark border: letterbox bars, the camera gate, or film base with perforations."""

from collections.abc import Sequence

import numpy as np

from vinpaint.restoration.defects.alignment import compute_resolution_scale
from vinpaint.utils.geometry import Rect

_MAX_BORDER_FRACTION = 0.25
"""Of the frame's width or height, on each side."""
_SAMPLE_COUNT = 48
"""The number of rows on which a vertical border is measured, and the reverse."""
_MAX_BORDER_LUMA = 45
_MIN_DARK_FRACTION = 0.9
"""The fraction of the samples that must be dark in the border's innermost line."""
_MIN_BORDER_DARK_FRACTION = 0.5
"""The same fraction for the whole border, which may contain perforations and a sound track."""
_MIN_EDGE_STEP = 20
_MIN_EDGE_FRACTION = 0.4
"""The fraction of the samples at which the picture is `_MIN_EDGE_STEP` levels brighter than the border."""
_EDGE_WIDTH = 5
"""The width of the gate's soft and unsteady edge, in reference pixels."""


def measure_borders(gray: np.ndarray, includes_edges: bool = True) -> list[int]:
    """Return the widths of the left, top, right and bottom borders of the uint8 luma `gray`."""
    edge_width_px = round(_EDGE_WIDTH * compute_resolution_scale(gray.shape))
    widths = [_measure_left_border(view, edge_width_px) for view in (gray, gray.T, gray[:, ::-1], gray.T[:, ::-1])]
    return [width + edge_width_px if width and includes_edges else width for width in widths]


def find_picture_rect(borders: Sequence[Sequence[int]] | np.ndarray, shape: tuple[int, ...]) -> Rect:
    """Return the rectangle inside the median of the `borders` of several frames, which a lost block does not affect."""
    left, top, right, bottom = np.median(borders, axis=0).astype(int).tolist()
    return Rect(left, top, shape[1] - left - right, shape[0] - top - bottom)


def _measure_left_border(gray: np.ndarray, edge_width_px: int) -> int:
    height, width = gray.shape
    samples = gray[:: max(height // _SAMPLE_COUNT, 1), : int(_MAX_BORDER_FRACTION * width)].astype(np.int16)
    dark_fractions = (samples[:, :-edge_width_px] < _MAX_BORDER_LUMA).mean(axis=0)
    outer_dark_fractions = np.cumsum(dark_fractions) / np.arange(1, len(dark_fractions) + 1)
    edge_fractions = (samples[:, edge_width_px:] - samples[:, :-edge_width_px] > _MIN_EDGE_STEP).mean(axis=0)
    columns = np.flatnonzero(
        (dark_fractions >= _MIN_DARK_FRACTION)
        & (outer_dark_fractions >= _MIN_BORDER_DARK_FRACTION)
        & (edge_fractions >= _MIN_EDGE_FRACTION)
    )
    return int(columns[-1]) + 1 if len(columns) else 0
