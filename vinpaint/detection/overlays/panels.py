"""Fit a rectangle to the panel behind text, from its straight edges. The segmenter misses the ends of wide panels."""

import cv2
import numpy as np

from vinpaint.utils.geometry import Rect

_LUMA_OFFSET = 24
_MIN_EDGE_CONTRAST = 0.1
"""In log luma, in which the edge of a dark, translucent panel has one contrast on any background."""
_MIN_EDGE_COVERAGE = 0.7
_MIN_OUTER_EDGE_RATIO = 0.35
_MAX_INWARD_PX = 5
_MAX_OUTWARD_PX = 12
_MAX_PADDING_PX = 30
_MIN_ASPECT = 2
_MAX_BORDER_GAP_PX = 12
_MIN_CONTINUATION_RATIO = 0.2
_MAX_ABSENT_EDGE_RATIO = 0.35


def _compute_row_steps(luma: np.ndarray) -> np.ndarray:
    """Return the log luma of the row below each pixel, minus that of the row above."""
    return cv2.Sobel(np.log(luma.astype(np.float32) + _LUMA_OFFSET), cv2.CV_32F, 0, 1, scale=1 / 4)


def _find_edge_row(contrasts: np.ndarray, rows: range) -> int | None:
    """Return the last of `rows` at which `contrasts` has a strong peak, or None."""
    valid_rows = [row for row in rows if 0 < row < len(contrasts) - 1]
    threshold = max(_MIN_EDGE_CONTRAST, _MIN_OUTER_EDGE_RATIO * contrasts[valid_rows].max(initial=0))
    peaks = [row for row in valid_rows if contrasts[row] >= max(threshold, contrasts[row - 1], contrasts[row + 1])]
    return peaks[-1] if peaks else None


def _measure_continuation(strengths: np.ndarray) -> int:
    """Return over how many leading columns an edge continues. `strengths` are relative to its known part."""
    return int(
        np.r_[0, np.cumsum(np.minimum(strengths, 2 * _MIN_CONTINUATION_RATIO) - _MIN_CONTINUATION_RATIO)].argmax()
    )


def fit_panel(
    luma: np.ndarray,
    rect: Rect,
    text_rows: np.ndarray,
    absent_luma: np.ndarray | None,
    borders: tuple[bool, bool],
) -> Rect | None:
    """Return the rectangle whose upper and lower edges enclose `rect` in `luma`, or None without such edges.

    Args:
        luma: The temporal mean of a full-width band.
        rect: The known part of the overlay.
        text_rows: Whether each row is dense with glyphs, whose aligned tops are no edge.
        absent_luma: The band without the overlay, or None. Edges that it has too are ignored.
        borders: Whether the top and the bottom of the band are those of the frame, which can stand in for one edge.
    """
    if rect.width < _MIN_ASPECT * rect.height:
        return None
    steps = _compute_row_steps(luma)
    columns = rect.slices[1]
    lower, upper = np.quantile(steps[:, columns], (1 - _MIN_EDGE_COVERAGE, _MIN_EDGE_COVERAGE), 1)
    contrasts = np.maximum(lower, -upper) * ~text_rows
    if absent_luma is not None:
        absent_contrasts = np.abs(np.median(_compute_row_steps(absent_luma)[:, columns], 1))
        contrasts *= absent_contrasts < _MAX_ABSENT_EDGE_RATIO * contrasts
    inward_px = min(_MAX_INWARD_PX, rect.height // 4) if absent_luma is None else 0
    outward_px = _MAX_OUTWARD_PX if absent_luma is None else _MAX_PADDING_PX
    top = _find_edge_row(contrasts, range(rect.y + inward_px, rect.y - outward_px, -1))
    bottom = _find_edge_row(contrasts, range(rect.bottom - 1 - inward_px, rect.bottom + outward_px))
    edge_rows = [row for row in (top, bottom) if row is not None]
    if borders[0] and (top or rect.y) <= (outward_px if top is None else _MAX_INWARD_PX):
        top = 0
    if borders[1] and len(luma) - (bottom or rect.bottom) <= (outward_px if bottom is None else _MAX_INWARD_PX):
        bottom = len(luma) - 1
    if top is None or bottom is None or not edge_rows:
        return None
    signs = np.sign(lower + upper)[edge_rows, None]
    strengths = (signs * steps[edge_rows] / contrasts[edge_rows, None]).min(0)
    left = rect.x - _measure_continuation(strengths[: rect.x][::-1])
    right = rect.right + _measure_continuation(strengths[rect.right :])
    left = 0 if left <= _MAX_BORDER_GAP_PX else left
    right = len(strengths) if len(strengths) - right <= _MAX_BORDER_GAP_PX else right
    return Rect(left, top, right - left, bottom - top + 1)
