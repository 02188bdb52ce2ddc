"""Compare two uint8 images, either already aligned or under a flow. Differences are in 8-bit levels."""

import cv2
import numpy as np

from vinpaint.bitmaps import close_with_disk, dilate, fill_enclosed_holes
from vinpaint.motion.dense_flow import (
    compute_dense_flow,
    compute_fast_flow,
    downscale_to_gray,
    resize_flow,
    warp_by_flow,
)

MIN_COMPONENT_AREA = 8
"""Smaller regions of change are noise."""
_MIN_CHANGE_THRESHOLD = 12
_NOISE_PERCENTILE = 70
_NOISE_FACTOR = 3.0
"""A change must exceed this multiple of the image's noise level plus this multiple of the pixel's usual deviation."""
_CLOSING_RADIUS_PX = 2
_BOUNDARY_WIDTH_PX = 2
_EDGE_RATIO = 1.2
_EDGE_OFFSET = 4
"""A boundary is an edge of an image if its gradient exceeds `_EDGE_RATIO` times the other image's plus this offset."""
_FOOTPRINT = np.ones((3, 3), np.uint8)


def compute_range_excess(image: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return how far each pixel of `image` is below the 3x3 minimum of `lower` or above the 3x3 maximum of `upper`."""
    return cv2.add(
        cv2.subtract(image, cv2.dilate(upper, _FOOTPRINT)), cv2.subtract(cv2.erode(lower, _FOOTPRINT), image)
    )


def compute_tolerant_difference(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return how far each pixel of `image` lies outside the 3x3 range of `reference`, as the maximum over channels."""
    image = cv2.GaussianBlur(image, (3, 3), 0)
    reference = cv2.GaussianBlur(reference, (3, 3), 0)
    return np.maximum.reduce(cv2.split(compute_range_excess(image, reference, reference)))


def find_changed_regions(difference: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return the filled regions in which `difference` exceeds both the noise and each pixel's usual `deviation`."""
    noise_level = float(np.percentile(difference[::4, ::4], _NOISE_PERCENTILE))
    threshold = max(_MIN_CHANGE_THRESHOLD, _NOISE_FACTOR * noise_level)
    is_changed = difference > threshold + _NOISE_FACTOR * deviation
    return fill_enclosed_holes(close_with_disk(is_changed, _CLOSING_RADIUS_PX), MIN_COMPONENT_AREA)


def select_regions_with_edges(regions: np.ndarray, image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the components of the mask `regions` whose boundary is a stronger edge in `image` than in `reference`.

    This rejects objects that only `reference` shows, and changes of lighting, which have no edge.
    """
    image_gradient = _compute_gradient_magnitude(image)
    reference_gradient = _compute_gradient_magnitude(reference)
    label_count, labels = cv2.connectedComponents(regions.view(np.uint8))
    boundary = regions & dilate(~regions, _BOUNDARY_WIDTH_PX)
    edge_scores = image_gradient[boundary] - _EDGE_RATIO * reference_gradient[boundary] - _EDGE_OFFSET
    return (np.bincount(labels[boundary], edge_scores, label_count) > 0).take(labels.astype(np.intp))


def _compute_gradient_magnitude(image: np.ndarray) -> np.ndarray:
    """Return the int16 morphological gradient of `image`, as the maximum over channels."""
    return np.maximum.reduce(cv2.split(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _FOOTPRINT))).astype(np.int16)


def estimate_rgb_flow(source: np.ndarray, target: np.ndarray, *, fine: bool = True) -> np.ndarray:
    """Return the (height, width, 2) flow from `source` to `target`. Without `fine`, it is faster and coarser."""
    source_gray = downscale_to_gray(source / np.float32(255), 1)
    target_gray = downscale_to_gray(target / np.float32(255), 1)
    if fine:
        return resize_flow(compute_dense_flow(source_gray, target_gray, full_resolution=True), source.shape)
    return resize_flow(compute_fast_flow(source_gray, target_gray), source.shape)


def compute_warp_error(source: np.ndarray, target: np.ndarray, flow: np.ndarray | None) -> np.ndarray:
    """Return the float32 mean absolute difference, over channels and 3x3 pixels, of `source` and warped `target`.

    A `flow` of None is zero.
    """
    difference = cv2.absdiff(source, target if flow is None else warp_by_flow(target, flow)).astype(np.float32)
    return cv2.blur(cv2.transform(difference, np.full((1, 3), 1 / 3)), (3, 3))


def compute_magnitude(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean length of the first two components on the last axis of `vectors`."""
    return np.sqrt(np.square(vectors[..., 0]) + np.square(vectors[..., 1]))
