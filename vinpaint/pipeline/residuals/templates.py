"""Detect an object that has its background's colours, by its outline or its motion. Images are uint8 RGB crops."""

from dataclasses import dataclass

import cv2
import numpy as np

from vinpaint.bitmaps import compute_inner_distance, compute_outer_distance, create_box_kernel
from vinpaint.motion.affine_fitting import fit_affine_flow
from vinpaint.motion.dense_flow import compute_dense_flow, warp_by_flow
from vinpaint.motion.shift_search import locate_template
from vinpaint.pipeline.residuals.histograms import MIN_OBJECT_PIXELS, Match
from vinpaint.utils.geometry import Rect

_MAX_OUTLINE_DEPTH_PX = 14
_OUTLINE_PERCENTILE = 30
"""The gradient is compared at this percentile of a contour, so most of the contour must be an edge."""
_MIN_CONTOUR_PIXELS = 24
_MIN_OUTLINE_RATIO = 1.4
_MIN_OUTLINE_LEVELS = 8
_SURROUND_CONTOURS_PX = 4, 6, 8
_MAX_TEMPLATE_ERROR_LEVELS = 16

_MIN_FLOW_SIDE_PX = 32
_MAX_FULL_FLOW_SIDE_PX = 128
"""The flow of a larger crop is estimated at half size."""
_FLOW_SAMPLE_COUNT = 400
_MIN_RELATIVE_SPEED_PX = 0.5
_ERROR_KERNEL = 5, 5
_MIN_ERROR_RATIO = 2.0
_MIN_ERROR_LEVELS = 3
"""A pixel moves by itself if the background's motion leaves this much more error there than its own flow."""
_MIN_MOVING_FRACTION = 0.02
_MAX_MOVING_RATIO = 0.15
"""The moving fraction of the surroundings divided by that of the region."""
_BORDER_DEPTH_PX = 2
_MAX_BORDER_ERROR_RATIO = 2.0
"""The median error of the background's motion on the region's border, divided by that in the surroundings. A region
that differs from the background up to its border is a stale block of a damaged frame, not an object."""
_MIN_CORRELATION = 0.6


def _compute_gradient(image: np.ndarray) -> np.ndarray:
    """Return the largest range of any channel in each 3x3 neighbourhood, in levels."""
    red, green, blue = cv2.split(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, create_box_kernel(3, 3)))
    return cv2.max(cv2.max(red, green), blue)


def _measure_contour(gradient: np.ndarray, contour: np.ndarray) -> float:
    """Return the gradient that most of `contour` exceeds, or 0 if it is too short to tell."""
    values = gradient[contour]
    return float(np.percentile(values, _OUTLINE_PERCENTILE)) if len(values) >= _MIN_CONTOUR_PIXELS else 0


@dataclass(frozen=True)
class OutlineModel:
    """A rigid object that has its background's colours, and an outline that fits the mask."""

    pixels: np.ndarray
    """Bool: the object's pixels in `image`."""
    image: np.ndarray
    contour: np.ndarray
    min_gradient: float
    """Along `contour`, for the object to count as present."""

    @property
    def extent(self) -> np.ndarray:
        return self.pixels

    @classmethod
    def fit(cls, image: np.ndarray, region: np.ndarray, mask: np.ndarray) -> OutlineModel | None:
        """Return the model of what an edge at a constant depth inside `mask` encloses, or None if there is none.

        `region` is the part of `mask` to examine.
        """
        gradient = _compute_gradient(image)
        depth = np.where(region, compute_inner_distance(mask).round(), 0)
        outside = np.where(mask, 0, compute_outer_distance(region).round())
        baseline = max(_measure_contour(gradient, outside == offset) for offset in _SURROUND_CONTOURS_PX)
        threshold = _MIN_OUTLINE_RATIO * baseline + _MIN_OUTLINE_LEVELS
        for offset in range(1, _MAX_OUTLINE_DEPTH_PX + 1):
            if _measure_contour(gradient, depth == offset) > threshold:
                pixels = depth > offset + 1
                if np.count_nonzero(pixels) < MIN_OBJECT_PIXELS:
                    return None
                return cls(pixels, image, depth == offset, (baseline + threshold) / 2)
        return None

    def locate(self, image: np.ndarray, eligible: np.ndarray) -> Match:
        """Return where the template fits the larger `image` best, and which `eligible` pixels agree with it there."""
        grey, template = (cv2.cvtColor(array, cv2.COLOR_RGB2GRAY) for array in (image, self.image))
        rect = _match_template(grey, template, self.pixels)
        window = rect.slices
        agrees = cv2.absdiff(image[window], self.image).max(axis=2) <= _MAX_TEMPLATE_ERROR_LEVELS
        candidates = np.zeros_like(eligible)
        if _measure_contour(_compute_gradient(image[window]), self.contour) > self.min_gradient:
            candidates[window] = agrees & self.pixels & eligible[window]
        return Match(rect.x, rect.y, candidates)


@dataclass
class MotionModel:
    """An object that moves against its surroundings. It may deform, so `locate` renews the template."""

    pixels: np.ndarray
    """Bool: the object's pixels in `template`."""
    template: np.ndarray
    """The uint8 grayscale crop at the last match."""

    @property
    def extent(self) -> np.ndarray:
        return self.pixels

    @classmethod
    def fit(
        cls, image: np.ndarray, adjacent_image: np.ndarray, region: np.ndarray, surround: np.ndarray
    ) -> MotionModel | None:
        """Return the model of what moves inside `region` and not with `surround`, or None if nothing does."""
        if min(region.shape) < _MIN_FLOW_SIDE_PX:
            return None
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        adjacent_grey = cv2.cvtColor(adjacent_image, cv2.COLOR_RGB2GRAY)
        flow = compute_dense_flow(grey, adjacent_grey, full_resolution=min(region.shape) <= _MAX_FULL_FLOW_SIDE_PX)
        sample_stride = max(int(np.count_nonzero(surround)) // _FLOW_SAMPLE_COUNT, 1)
        background_flow = fit_affine_flow(flow, surround, sample_stride)
        if background_flow is None:
            return None
        error, background_error = (
            cv2.blur(cv2.absdiff(grey, warp_by_flow(adjacent_grey, array)), _ERROR_KERNEL)
            for array in (flow, background_flow)
        )
        moving = np.linalg.norm(flow - background_flow, axis=2) > _MIN_RELATIVE_SPEED_PX
        moving &= background_error > _MIN_ERROR_RATIO * error + _MIN_ERROR_LEVELS
        pixels = moving & region
        border_error = np.median(background_error[region & (compute_inner_distance(region) <= _BORDER_DEPTH_PX)])
        fraction = moving[region].mean()
        if (
            np.count_nonzero(pixels) < MIN_OBJECT_PIXELS
            or fraction < _MIN_MOVING_FRACTION
            or moving[surround].mean() > _MAX_MOVING_RATIO * fraction
            or border_error > _MAX_BORDER_ERROR_RATIO * np.median(background_error[surround]) + _MIN_ERROR_LEVELS
        ):
            return None
        return cls(pixels, grey)

    def locate(self, image: np.ndarray, eligible: np.ndarray) -> Match:
        """Return where the template best matches the larger `image`, and its `eligible` pixels on a match."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        window = _match_template(grey, self.template, self.pixels)
        pair = np.stack([grey[window.slices][self.pixels], self.template[self.pixels]])
        (variance, covariance), (_, template_variance) = np.cov(pair)
        candidates = np.zeros_like(eligible)
        if covariance > _MIN_CORRELATION * np.sqrt(variance * template_variance):
            candidates[window.slices] = self.pixels & eligible[window.slices]
            self.template = grey[window.slices].copy()
        return Match(window.x, window.y, candidates)


def _match_template(grey: np.ndarray, template: np.ndarray, pixels: np.ndarray) -> Rect:
    """Return the rectangle of `grey` that differs least from `template` on `pixels`; of equals, the central."""
    return Rect(*locate_template(grey, template, pixels), *pixels.shape[::-1])
