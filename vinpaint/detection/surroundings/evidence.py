"""Compare one frame with its background model, and split its mask into objects."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import (
    bounds,
    compute_outer_distance,
    create_box_kernel,
    dilate,
    find_components,
    open_with_square,
    select_overlapping_components,
)
from vinpaint.detection.background import UNKNOWN_DEVIATION, FrameWithBackground
from vinpaint.detection.differences import compute_tolerant_difference, find_changed_regions
from vinpaint.utils.geometry import Rect

_OBJECT_MERGE_RADIUS = 5
"""Mask components that connect when dilated by this radius form one object."""
_MAX_OBJECT_COUNT = 16
"""Only the largest objects of a frame are examined, which bounds the cost of a mask of many specks."""
_BASE_HEIGHT_DIVISOR = 4
"""The base of an object is the bottom quarter of its bounding box."""

_GROUND_MEDIAN_SIZE = 21
"""At half the analysis resolution."""
_LINE_MEDIAN_SIZE = 5
_MAX_SHADOW_WIDTH = 81
_LIT_SEARCH_SIZE = 25
_MAX_LIT_TINT = 0.7
_CHROMA_NOISE = 0.02
"""The upper quantile is the median without a shadow if its channel gains differ by less than this plus
`_MAX_LIT_TINT` times their mean excess. Otherwise it shows an object of another color."""
_ROUGHNESS_WINDOW = 15, 15
_MAX_ROUGHNESS_RATIO = 1.2
_ROUGHNESS_NOISE = 0.01
"""A slow shadow adds edges to the median, and a bright object that passes adds them to the upper quantile."""
_LIT_LIMIT_TOLERANCE = 1.02
DARK_LEVEL_OFFSET = np.float32(8)
"""Added to both sides of a brightness ratio, which is noisy in dark pixels."""
_MAX_CHANNEL_RATIO_RANGE = 0.25
"""A pixel whose channels are darkened more unevenly has changed color and is not a shadow."""
_RED_NOISE = 0.06
_MAX_RED_EXCESS = 1.2
"""A shadow is neutral, or blue from the sky. Skin before a white ground is darker too, but redder than this factor."""
MIN_SHADOW_ILLUMINATION = 0.22
"""The sky lights even a shadow in full sun, so a darker pixel shows a dark object."""
_MAX_SHADOW_ILLUMINATION = 0.97
_MIN_OCCLUSION_LEVELS = 12
MIN_MOTION_LEVELS = 15

_MIN_FIGURE_AREA = 16
_MIN_FIGURE_ASPECT = 0.6
"""Height by width. A flatter solid region may be the black core of a shadow."""
_FIGURE_WIDTH_MARGIN = 0.4
_FIGURE_HEIGHT_MARGIN = 1.4
"""A figure extends beyond its solid region by these multiples of that region's width and longer side."""


class ObjectShape(NamedTuple):
    """One object on one frame."""

    mask: np.ndarray
    box: Rect
    distance: np.ndarray
    """Each pixel's distance from `mask`."""

    @property
    def size(self) -> int:
        return max(self.box.width, self.box.height)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def base(self) -> np.ndarray:
        """The lowest part of `mask`, which touches the ground."""
        base = self.mask.copy()
        base[: max(self.box.bottom - self.box.height // _BASE_HEIGHT_DIVISOR - 1, 0)] = False
        return base


def split_objects(mask: np.ndarray) -> list[ObjectShape]:
    """Return the objects of `mask`, largest first."""
    label_count, labels = cv2.connectedComponents(dilate(mask, _OBJECT_MERGE_RADIUS).view(np.uint8))
    areas = np.bincount(labels[mask], minlength=label_count)
    masks = [mask & (labels == label) for label in np.argsort(-areas)[:_MAX_OBJECT_COUNT] if areas[label]]
    return [ObjectShape(mask, bounds(mask), compute_outer_distance(mask)) for mask in masks]


class FrameEvidence:
    """Maps that compare `frame` with its background. Each is computed on first use."""

    def __init__(self, frame: FrameWithBackground) -> None:
        self.image = frame.image
        self.transform_to_next = frame.transform_to_next
        self.background = frame.compute_background()
        self.is_known = self.background.deviation < UNKNOWN_DEVIATION

    @cached_property
    def _median_difference(self) -> np.ndarray:
        """The difference from the median background, in 8-bit levels."""
        return compute_tolerant_difference(self.image, self.background.median)

    @cached_property
    def changed(self) -> np.ndarray:
        """The mask of the pixels that differ from the background by more than they usually vary, and all they enclose.

        That includes the unchanged ground between a figure's legs and its shadow, which `is_moving` does not.
        """
        return find_changed_regions(self._median_difference, self.background.deviation) & self.is_known

    @cached_property
    def is_moving(self) -> np.ndarray:
        """The mask of the regions that differ from the background, also where it varies much, as in traffic."""
        return open_with_square(self._median_difference > MIN_MOTION_LEVELS)

    @cached_property
    def local_ground(self) -> np.ndarray:
        """The spatial median of the unshadowed background, which also covers small areas that are never lit."""
        ground = cv2.medianBlur(cv2.pyrDown(self.background.bright), _GROUND_MEDIAN_SIZE)
        return cv2.resize(ground, self.image.shape[1::-1])

    @cached_property
    def _lit_limit(self) -> np.ndarray:
        """The brightest that each pixel can be without a shadow, given the brightness near it and around it.

        Where the model holds a bright object that has left, the image is darker than the model but is in no shadow.
        """
        smooth = cv2.medianBlur(self.image, _LINE_MEDIAN_SIZE)
        # A bright object in the image says nothing about the ground beside it.
        ground = np.minimum(smooth, cv2.medianBlur(self.background.bright, _LINE_MEDIAN_SIZE))
        closed = cv2.morphologyEx(ground, cv2.MORPH_CLOSE, create_box_kernel(_MAX_SHADOW_WIDTH, _MAX_SHADOW_WIDTH))
        nearby = cv2.dilate(ground, create_box_kernel(_LIT_SEARCH_SIZE, _LIT_SEARCH_SIZE))
        gains = (np.maximum.reduce([closed, nearby, smooth]) + DARK_LEVEL_OFFSET) / (smooth + DARK_LEVEL_OFFSET)
        return cv2.convertScaleAbs(np.maximum(self.image, smooth) * gains, alpha=_LIT_LIMIT_TOLERANCE)

    @cached_property
    def unshadowed(self) -> np.ndarray:
        """The background without slow shadows, and without the bright objects that enter the upper quantile."""
        median, bright, _ = self.background
        smooth_bright, smooth_median = (cv2.blur(image, (3, 3)) + DARK_LEVEL_OFFSET for image in (bright, median))
        ratios = cv2.split(smooth_bright / smooth_median)
        is_neutral = np.ptp(ratios, axis=0) < _MAX_LIT_TINT * (np.mean(ratios, axis=0) - 1) + _CHROMA_NOISE
        is_smooth = _measure_roughness(bright) < _MAX_ROUGHNESS_RATIO * _measure_roughness(median) + _ROUGHNESS_NOISE
        lit = np.minimum(np.where((is_neutral & is_smooth)[..., None], bright, median), self._lit_limit)
        return np.where(self.is_known[..., None], lit, self.image)

    @cached_property
    def illumination(self) -> np.ndarray:
        """The illumination relative to the median background, which misses a shadow that moves slowly."""
        return self._measure_illumination(np.minimum(self.background.median, self._lit_limit))

    @cached_property
    def slow_illumination(self) -> np.ndarray:
        """The illumination relative to `unshadowed`. It shows slow shadows, but also misaligned dark objects."""
        return self._measure_illumination(self.unshadowed)

    def _measure_illumination(self, reference: np.ndarray) -> np.ndarray:
        """Return `compute_illumination` against the local minimum of `reference`, which tolerates misaligned edges."""
        return compute_illumination(self.image, cv2.erode(cv2.blur(reference, (3, 3)), np.ones((3, 3), np.uint8)))

    @cached_property
    def unshadowed_difference(self) -> np.ndarray:
        """The difference from `unshadowed`, in 8-bit levels."""
        return compute_tolerant_difference(self.image, self.unshadowed)

    @cached_property
    def is_shadow_colored(self) -> np.ndarray:
        """The mask of the pixels that have the background's color at a lower brightness."""
        return (self.illumination > MIN_SHADOW_ILLUMINATION) & (self.illumination < _MAX_SHADOW_ILLUMINATION)

    @cached_property
    def is_occluded(self) -> np.ndarray:
        """The mask of the pixels that may show something in front of the background, rather than a shadow on it."""
        return ((self.unshadowed_difference > _MIN_OCCLUSION_LEVELS) | ~self.is_known) & ~self.is_shadow_colored


def _measure_roughness(image: np.ndarray) -> np.ndarray:
    """Return the local mean of the gradient magnitude of the log luma of `image`."""
    log_luma = cv2.log(cv2.blur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (3, 3)) + DARK_LEVEL_OFFSET)
    return cv2.blur(cv2.morphologyEx(log_luma, cv2.MORPH_GRADIENT, create_box_kernel(3, 3)), _ROUGHNESS_WINDOW)


def compute_illumination(image: np.ndarray, unshadowed: np.ndarray) -> np.ndarray:
    """Return the mean ratio of `image` to `unshadowed` over the channels, or 1 where the ratios disagree."""
    ratios = cv2.split((cv2.blur(image, (3, 3)) + DARK_LEVEL_OFFSET) / (unshadowed + DARK_LEVEL_OFFSET))
    red, _, blue = ratios
    is_neutral = (np.ptp(ratios, axis=0) < _MAX_CHANNEL_RATIO_RANGE) & (red < _MAX_RED_EXCESS * blue + _RED_NOISE)
    return np.where(is_neutral, np.mean(ratios, axis=0), np.float32(1))


def find_standing_figures(solid: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Return the upright components of `solid`, with the pixels of `changed` that continue them up and down.

    `solid` holds changed pixels that cannot be a shadow. Dark trousers have a shadow's color, and only their position
    below a solid torso distinguishes them.
    """
    figures = np.zeros_like(solid)
    for rect, component in find_components(solid, _MIN_FIGURE_AREA):
        if rect.height >= _MIN_FIGURE_ASPECT * rect.width:
            length = max(rect.width, rect.height)
            column = rect.pad(_FIGURE_WIDTH_MARGIN * rect.width, _FIGURE_HEIGHT_MARGIN * length)
            column = column.intersection(Rect(0, 0, *solid.shape[::-1]))
            seed = np.zeros((column.height, column.width), bool)
            seed[rect.to_relative(column).slices] = component
            figures[column.slices] |= select_overlapping_components(changed[column.slices] | seed, seed)
    return figures
