"""Geometry and morphology of bitmaps, which are bool arrays of shape (height, width)."""

from itertools import compress

import cv2
import numpy as np

from vinpaint.utils.geometry import Rect

_MAX_LEVEL = np.uint8(255)
_MID_LEVEL = 127
_PARENT_COLUMN = 3
"""In the hierarchy of `cv2.findContours`. It is -1 for an outer contour."""


def bounds(mask: np.ndarray) -> Rect:
    """Return the bounding rectangle of the set pixels of `mask`. Its area is 0 if no pixel is set."""
    return Rect(*cv2.boundingRect(mask.view(np.uint8)))


def rasterize_rect(rect: Rect, shape: tuple[int, ...]) -> np.ndarray:
    """Return a bitmap of shape `shape[:2]` that is set inside `rect`, which may extend past its edges."""
    mask = np.zeros(shape[:2], bool)
    mask[rect.intersection(Rect(0, 0, shape[1], shape[0])).slices] = True
    return mask


def round_to_odd(size: float) -> int:
    """Return `int(size)` if that is odd, and otherwise the next integer."""
    return int(size) // 2 * 2 + 1


def create_box_kernel(width: float, height: float) -> np.ndarray:
    """Return a rectangular structuring element for OpenCV. Its sides are rounded to odd, so it has a centre pixel."""
    return np.ones((round_to_odd(height), round_to_odd(width)), np.uint8)


def dilate(mask: np.ndarray, radius_px: int = 1) -> np.ndarray:
    """Return `mask` dilated by a square of side `2 * radius_px + 1`."""
    return cv2.dilate(mask.view(np.uint8), create_box_kernel(2 * radius_px, 2 * radius_px)).view(bool)


def open_with_square(mask: np.ndarray) -> np.ndarray:
    """Return the morphological opening of `mask` by a 3x3 square, which removes specks and thin lines."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, create_box_kernel(3, 3)).view(bool)


def close_with_disk(mask: np.ndarray, radius_px: int) -> np.ndarray:
    """Return the morphological closing of `mask` by a disk, which fills gaps of up to `2 * radius_px`."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, disk).view(bool)


def close_with_box(mask: np.ndarray, width: float, height: float) -> np.ndarray:
    """Return the morphological closing of `mask` by a box of `width` by `height` pixels, each rounded to odd."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, create_box_kernel(width, height)).view(bool)


def fill_enclosed_holes(mask: np.ndarray, min_area_px: int = 0) -> np.ndarray:
    """Return the interiors of the outer contours of `mask` whose polygon area is at least `min_area_px`."""
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    large_contours = [contour for contour in contours if cv2.contourArea(contour) >= min_area_px]
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), large_contours, -1, (1,), cv2.FILLED).view(bool)


def find_components(mask: np.ndarray, min_area_px: float = 0) -> list[tuple[Rect, np.ndarray]]:
    """Return the bounding rectangle and cropped bitmap of each 8-connected component of at least `min_area_px`."""
    components = []
    for rows in find_true_runs(np.asarray(mask.any(1))):  # Empty rows are skipped for speed.
        band = mask[rows.start : rows.stop]
        if np.count_nonzero(band) >= min_area_px:
            # Tracing the outlines is several times faster than `cv2.connectedComponentsWithStats`.
            labels = cv2.connectedComponents(band.view(np.uint8))[1]
            contours, hierarchy = cv2.findContours(band.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
            outlines = compress(contours, hierarchy[0, :, _PARENT_COLUMN] < 0)
            rects = {labels[outline[0, 0, 1], outline[0, 0, 0]]: cv2.boundingRect(outline) for outline in outlines}
            for label in sorted(rects):
                rect = Rect(*rects[label])
                if rect.area >= min_area_px and np.count_nonzero(crop := labels[rect.slices] == label) >= min_area_px:
                    components.append((rect._replace(y=rect.y + rows.start), crop))
    return components


def select_overlapping_components(mask: np.ndarray, seed_mask: np.ndarray, min_fraction: float = 0) -> np.ndarray:
    """Return the 8-connected components of `mask` that have more than `min_fraction` of their area in `seed_mask`."""
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    thresholds_px = min_fraction * np.bincount(labels[mask], minlength=label_count) if min_fraction else 0
    overlaps_px = np.bincount(labels[mask & seed_mask], minlength=label_count)
    return (overlaps_px > thresholds_px).take(np.asarray(labels))


def compute_outer_distance(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's Euclidean distance to the nearest set pixel, as float32, to within 2 %."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def compute_inner_distance(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's Euclidean distance to the nearest unset pixel, as float32, to within 5 %.

    It is faster than `compute_outer_distance(~mask)`.
    """
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)


def downscale_bitmap(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `mask` to `size`, a (width, height). An output pixel is set if its 8-bit area average is not 0."""
    return cv2.resize(mask * _MAX_LEVEL, size, interpolation=cv2.INTER_AREA) > 0


def upscale_bitmap(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `mask` to `size`, a (width, height), by bilinear interpolation, which gives a smooth outline."""
    return cv2.resize(mask * _MAX_LEVEL, size) > _MID_LEVEL


def translate_bitmap(mask: np.ndarray, offset_x: float, offset_y: float) -> np.ndarray:
    """Return `mask` moved right by `offset_x` and down by `offset_y`, each rounded to whole pixels."""
    matrix = np.array([[1.0, 0, round(offset_x)], [0, 1, round(offset_y)]])
    return cv2.warpAffine(mask.view(np.uint8), matrix, mask.shape[::-1], flags=cv2.INTER_NEAREST).view(bool)


def find_true_runs(flags: np.ndarray) -> list[range]:
    """Return the index range of each run of True values in the one-dimensional bool array `flags`."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2], strict=True))
