"""Find corrupt blocks: rectangles of flat color or noise whose edges are absent from the neighboring frames.

Frames are uint8 luma. The edge score of a rectangle's side is the fraction of its pixels that have a sharp step.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.motion.shift_search import locate_template
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import kernel

_MIN_EDGE_SCORE = 0.6
"""At the default sensitivity."""
_EDGE_SCORE_PER_SENSITIVITY = 0.2
_BINARY_EDGE_SCORE_MARGIN = 0.1
"""Added to the minimum edge score where edges are measured on a binary mask."""
_MIN_DIFFERENCE = 12
"""The luma levels by which a corrupt pixel differs from the neighboring frames."""

_MAX_FLAT_LEVEL_COUNT = 2
"""The number of most frequent new flat luma levels that are searched individually."""
_MIN_FLAT_SAMPLE_COUNT = 3
_MAX_UNCHANGED_FLAT_DIFFERENCE = 3
_MIN_FLAT_MASK_MEAN = 250
"""The mean, out of 255, that the mask of one luma level must exceed inside a block."""

_CELL_SIZE = 4
"""Components are found on a grid of cells with this side, in pixels."""
_MIN_CELL_COUNT = 3
_MIN_FILL_RATIO = 0.55
"""The fraction of its bounding box that a component must fill."""
_MIN_PROJECTION_RATIO = 0.35
"""Outer rows and columns of a component are trimmed if they have less than this fraction of the fullest one's cells."""
_MIN_BLOCK_SIDE = 6

_EDGE_SEARCH_RADIUS = 9
_SHARP_STEP_RATIO = 1.5
_SHARP_STEP_OFFSET = 5
"""A step is sharp if it exceeds `_SHARP_STEP_RATIO` times the adjacent outer step plus this many levels."""
_SHORT_EDGE_LENGTH = 12
_SHORT_EDGE_PENALTY = 0.3
"""Added to the minimum score of an edge up to `_SHORT_EDGE_LENGTH`. It falls with the square of a greater length."""

_MAX_UNCHANGED_BLOCK_DIFFERENCE = 4
"""A neighboring frame within this mean difference still shows the block."""
_MATCH_RADIUS_PX = 96
_MATCH_TEMPLATE_SIDE = 24
"""A block is subsampled for matching, but its shorter side keeps at least this many samples."""
_MATCH_TEMPLATE_MARGIN = 3
_MAX_TEXTURE_TOLERANCE = 13
"""The limit on the extra difference that a match of a textured block may have."""
_MIN_MATCH_EDGE_SCORE = 0.4
_MIN_ROUGHNESS_RATIO = 0.7
_MIN_NOISE_ROUGHNESS = 6
"""A neighboring frame shows the same kind of noise if its roughness exceeds that fraction of the block's, and this."""


class _Components(NamedTuple):
    """Connected components on the cell grid, as OpenCV returns them."""

    labels: np.ndarray
    stats: np.ndarray


def find_corrupt_blocks(
    gray: np.ndarray, min_difference: np.ndarray, sides: Sequence[Sequence[np.ndarray]], sensitivity_offset: float
) -> tuple[list[Rect], list[Rect]]:
    """Return the corrupt blocks of `gray`, and the rectangles that resemble them but are animated graphics.

    `min_difference` is each pixel's smaller absolute difference from the two aligned neighbors. `sides` holds the
    earlier frames, the later frames or both, each nearest first.
    """
    min_edge_score = _MIN_EDGE_SCORE - _EDGE_SCORE_PER_SENSITIVITY * sensitivity_offset
    changed_components = _label_dense_cells(min_difference[::2, ::2] > _MIN_DIFFERENCE)
    blocks: list[Rect] = []
    animated_rects: list[Rect] = []
    for rect in *_find_flat_rects(gray, sides, min_edge_score), *_fit_rects(gray, changed_components, min_edge_score):
        if any(2 * rect.intersection(block).area > rect.area for block in blocks):
            continue
        if _is_animation(gray, rect, sides):
            animated_rects.append(rect)
        elif all(_is_transient(gray, rect, side) for side in sides):
            blocks.append(rect)
    return blocks, animated_rects


def _find_flat_rects(gray: np.ndarray, sides: Sequence[Sequence[np.ndarray]], min_edge_score: float) -> Iterator[Rect]:
    """Yield rectangles of one luma level that the farthest frame of each side lacks.

    Edges are also measured on the mask of that level, where they are sharp even beside content of a similar luma.
    """
    half_size = np.ascontiguousarray(gray[::2, ::2])
    is_new_flat = _find_flat_pixels(half_size)
    for side in sides:
        neighbor = np.ascontiguousarray(side[-1][::2, ::2])
        has_changed = cv2.absdiff(half_size, neighbor) > _MAX_UNCHANGED_FLAT_DIFFERENCE
        is_new_flat &= has_changed | ~_find_flat_pixels(neighbor)
    histogram = np.bincount(half_size[::2, ::2][is_new_flat[::2, ::2]], minlength=256)
    for level in np.argsort(-histogram, kind="stable")[:_MAX_FLAT_LEVEL_COUNT].tolist():
        if histogram[level] >= _MIN_FLAT_SAMPLE_COUNT:
            level_mask = cv2.inRange(gray, level - 1, level + 1)
            components = _label_dense_cells(cv2.erode(level_mask[::2, ::2], np.ones((2, 2), np.uint8)) > 0)
            yield from _fit_rects(gray, components, min_edge_score)
            for rect in _fit_rects(level_mask, components, min_edge_score + _BINARY_EDGE_SCORE_MARGIN):
                if level_mask[rect.slices].mean() > _MIN_FLAT_MASK_MEAN and not _is_gradient_step(gray, rect, level):
                    yield rect
    yield from _fit_rects(gray, _label_dense_cells(is_new_flat), min_edge_score)


def _is_gradient_step(gray: np.ndarray, rect: Rect, level: int) -> bool:
    """Return whether the luma beside `rect` continues its `level` on two opposite sides, as in a smooth gradient."""
    for image, (x, y, width, height) in (gray, rect), (gray.T, (rect.y, rect.x, rect.height, rect.width)):
        if x > 0 and x + width < image.shape[1]:
            outer_columns = image[y : y + height, [x - 1, x + width]].astype(np.int16)
            if np.abs(outer_columns - level).mean(axis=0).max() <= _MAX_UNCHANGED_FLAT_DIFFERENCE:
                return True
    return False


def _find_flat_pixels(image: np.ndarray) -> np.ndarray:
    """Return the mask of the pixels whose 2x2 neighborhood varies by at most one level."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) <= 1


def _label_dense_cells(half_size_mask: np.ndarray) -> _Components:
    """Label the cells in which at least three of the four samples of `half_size_mask` are set."""
    sample_counts = cv2.resize(half_size_mask * np.uint8(4), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    cells = cv2.morphologyEx((sample_counts > 2).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    label_count, labels = cv2.connectedComponents(cells, connectivity=4)
    return _Components(labels, _measure_components(labels, label_count))


@kernel
def _measure_components(labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return the `stats` of `cv2.connectedComponentsWithStats`, in a fifth of its time, but without the background."""
    stats = np.zeros((label_count, 5), np.int32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            if label:
                area = stats[label, 4]
                left = min(stats[label, 0], x) if area else x
                top = stats[label, 1] if area else y
                stats[label, 2] = max(stats[label, 0] + stats[label, 2], x + 1) - left
                stats[label, 0] = left
                stats[label, 1] = top
                stats[label, 3] = y + 1 - top
                stats[label, 4] = area + 1
    return stats


def _fit_rects(image: np.ndarray, components: _Components, min_edge_score: float) -> list[Rect]:
    """Return a rectangle for each of `components` that fills one with sharp edges in `image`."""
    return [Rect(*row) for row in _snap_components(image, *components, min_edge_score).tolist()]


@kernel
def _snap_components(image: np.ndarray, labels: np.ndarray, stats: np.ndarray, min_edge_score: float) -> np.ndarray:
    """Return the rectangles of `_fit_rects` as (N, 4) rows of x, y, width and height."""
    rects = np.empty((len(stats), 4), np.int64)
    rect_count = 0
    for label in range(1, len(stats)):
        x, y, width, height, area = stats[label]
        if area >= max(_MIN_CELL_COUNT, _MIN_FILL_RATIO * width * height):
            component = labels[y : y + height, x : x + width] == label
            column_sums = component.sum(0)
            row_sums = component.sum(1)
            columns = np.flatnonzero(column_sums >= _MIN_PROJECTION_RATIO * column_sums.max())
            rows = np.flatnonzero(row_sums >= _MIN_PROJECTION_RATIO * row_sums.max())
            rects[rect_count] = _snap_to_edges(
                image,
                _CELL_SIZE * (x + columns[0]),
                _CELL_SIZE * (y + rows[0]),
                _CELL_SIZE * (x + columns[-1] + 1),
                _CELL_SIZE * (y + rows[-1] + 1),
                min_edge_score,
            )
            rect_width = rects[rect_count, 2]
            rect_height = rects[rect_count, 3]
            rect_count += min(rect_width, rect_height) >= _MIN_BLOCK_SIDE and rect_width * rect_height < image.size
    return rects[:rect_count]


@kernel
def _snap_to_edges(
    image: np.ndarray, left: int, top: int, right: int, bottom: int, min_edge_score: float
) -> tuple[int, int, int, int]:
    """Move each side to a nearby edge and return x, y, width and height, or zeros if a side has no edge."""
    rows = image[top:bottom, :]
    columns = image[:, left:right].T
    left = _find_edge(rows, left, 1, min_edge_score)
    right = _find_edge(rows, right, -1, min_edge_score)
    if min(left, right) >= 0:
        top = _find_edge(columns, top, 1, min_edge_score)
        bottom = _find_edge(columns, bottom, -1, min_edge_score)
        if min(top, bottom) >= 0:
            return left, top, right - left, bottom - top
    return 0, 0, 0, 0


@kernel
def _find_edge(rows: np.ndarray, initial_column: int, inward_step: int, min_edge_score: float) -> int:
    """Return the column near `initial_column` with the best edge score in `rows`, or -1 if none is high enough.

    `inward_step` is 1 for a left edge and -1 for a right edge. The image border counts as an edge.
    """
    row_count, width = rows.shape
    border = 0 if inward_step > 0 else width
    if abs(initial_column - border) <= _CELL_SIZE:
        return border
    best_column = -1
    best_count = row_count * (min_edge_score + _SHORT_EDGE_PENALTY * min(_SHORT_EDGE_LENGTH / row_count, 1) ** 2)
    start = max(initial_column - _EDGE_SEARCH_RADIUS, 2)
    stop = min(initial_column + _EDGE_SEARCH_RADIUS + 1, width - 1)
    for x in range(start, stop):
        sharp_count = 0
        for row in rows:
            outer_step = abs(np.int64(row[x - inward_step]) - row[x - inward_step - 1])
            step = abs(np.int64(row[x]) - row[x - 1])
            sharp_count += step > _SHARP_STEP_RATIO * outer_step + _SHARP_STEP_OFFSET
        if sharp_count > best_count:
            best_column = x
            best_count = sharp_count
    return best_column


def _is_animation(gray: np.ndarray, rect: Rect, sides: Sequence[Sequence[np.ndarray]]) -> bool:
    """Return whether every frame of `sides` shows a variant of the block: new noise in `rect`, or a resized bar."""
    block = gray[rect.slices]
    neighbors = [neighbor for side in sides for neighbor in side]
    inner_block = block[1:-1, 1:-1]
    if np.ptp(inner_block) <= _MAX_UNCHANGED_FLAT_DIFFERENCE:
        return all(_has_flat_bar(neighbor, rect, round(inner_block.mean())) for neighbor in neighbors)
    min_roughness = _MIN_ROUGHNESS_RATIO * _measure_roughness(block)
    return all(
        abs(neighbor[rect.slices].mean() - block.mean()) < _MIN_DIFFERENCE
        and _measure_roughness(neighbor[rect.slices]) > min_roughness > _MIN_NOISE_ROUGHNESS
        for neighbor in neighbors
    )


def _measure_roughness(block: np.ndarray) -> float:
    """Return the mean absolute difference between vertically adjacent pixels."""
    return float(cv2.absdiff(block[1:], block[:-1]).mean())


def _has_flat_bar(image: np.ndarray, rect: Rect, level: int) -> bool:
    """Return whether `image` has a rectangle of luma `level` with the center line and thickness of `rect`."""
    column = image[:, rect.x + rect.width // 2]
    row = image[rect.y + rect.height // 2]
    for samples, thickness in (column, rect.height), (row, rect.width):
        is_level = np.abs(samples.astype(np.int16) - level) <= 1
        run_lengths = np.diff(np.flatnonzero(np.diff(np.r_[False, is_level, False])))[::2]
        if (np.abs(run_lengths - thickness) <= 1).any():
            return True
    return False


def _is_transient(gray: np.ndarray, rect: Rect, neighbors: Sequence[np.ndarray]) -> bool:
    """Return whether the block at `rect` disappears within `neighbors`. A block that only moves is scene content."""
    block = gray[rect.slices]
    for neighbor in neighbors:
        if cv2.absdiff(block, neighbor[rect.slices]).mean() > _MAX_UNCHANGED_BLOCK_DIFFERENCE:
            break
    else:
        return False
    frame_rect = Rect(0, 0, *gray.shape[::-1])
    stride = max(min(rect.width, rect.height) // _MATCH_TEMPLATE_SIDE, 1)
    template_rect = rect.expand(_MATCH_TEMPLATE_MARGIN * stride).intersection(frame_rect)
    search_rect = rect.expand(_MATCH_RADIUS_PX // stride * stride).intersection(frame_rect)
    template = gray[template_rect.slices][::stride, ::stride]
    x, y = locate_template(neighbor[search_rect.slices][::stride, ::stride], template)
    left = search_rect.x + stride * x + rect.x - template_rect.x
    top = search_rect.y + stride * y + rect.y - template_rect.y
    match = neighbor[top : top + rect.height, left : left + rect.width]
    max_difference = _MIN_DIFFERENCE + min(block.std() / 2, _MAX_TEXTURE_TOLERANCE)
    if match.shape == (rect.height, rect.width) and cv2.absdiff(block, match).mean() > max_difference:
        return True
    return not _snap_to_edges(neighbor, left, top, left + rect.width, top + rect.height, _MIN_MATCH_EDGE_SCORE)[2]
