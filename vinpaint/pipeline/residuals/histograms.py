"""Detect an object by a feature that its surroundings lack. Images are uint8 RGB crops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import create_box_kernel, dilate, select_overlapping_components
from vinpaint.motion.shift_search import locate_mask

_HALO_PX = 2
"""Around a mask, blur and chroma subsampling may still carry the object's colours."""
_MIN_SURROUND_PIXELS = 64
MIN_OBJECT_PIXELS = 12

_COLOUR_BIN_LEVELS = 16
_CONTRAST_BIN_LEVELS = 32
_CONTRAST_BIN_COUNT = 5
_CONTRAST_KERNEL = 7, 7
_TONE_BIN_LEVELS = 4
_MAX_TONE_BIN_COUNT = 32
"""The bin count of each chroma axis. Values beyond it are clipped."""
_STROKE_WIDTH_PX = 7
_STROKE_BINS = np.digitize(np.arange(256), [4, 7, 12, 20, 32, 48, 72, 108, 160]).astype(np.uint8)
"""By how many levels a thin stroke stands out from its background, on a roughly logarithmic scale."""
_MAX_WEAK_DENSITY_RATIO = 0.25
_WEAK_GAP_PX = 4
"""Pixels with this weaker evidence belong to the object if they are linked to it over gaps of twice this width."""
_PEAK_TOLERANCE = 0.02


class Match(NamedTuple):
    """The position of a model's crop in a larger image, and the pixels of that image that look like the object."""

    x: int
    y: int
    candidates: np.ndarray


class Feature(NamedTuple):
    """A histogram in which an object may differ from its surroundings."""

    quantise: Callable[[np.ndarray], list[np.ndarray]]
    """Maps an image to each pixel's bin along each axis."""
    shape: tuple[int, ...]
    max_density_ratio: float
    """A bin is the object's if its density in the surroundings is below this fraction of that in the region."""
    min_fraction: float
    """The fraction of the region's pixels that must be in the object's bins."""
    min_pixels_per_bin: float = 0
    """The minimum mean count of the surroundings' occupied bins. In a sparser histogram, bins are empty by chance."""

    def compute_bins(self, image: np.ndarray) -> np.ndarray:
        """Return each pixel's index into the flattened histogram."""
        return np.ravel_multi_index(self.quantise(image), self.shape, mode="clip")

    def compute_density(self, bins: np.ndarray) -> np.ndarray:
        """Return, for each bin of the flattened histogram, the fraction of `bins` in it or in an adjacent bin."""
        counts = np.bincount(bins, minlength=np.prod(self.shape)).astype(np.float32).reshape(self.shape)
        for axis in range(counts.ndim):
            source = counts.swapaxes(0, axis).copy(order="K")
            counts.swapaxes(0, axis)[1:] += source[:-1]
            counts.swapaxes(0, axis)[:-1] += source[1:]
        return counts.ravel() / len(bins)


def _quantise_colour(image: np.ndarray) -> list[np.ndarray]:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    contrast = cv2.absdiff(grey, cv2.blur(grey, _CONTRAST_KERNEL))
    return [contrast // _CONTRAST_BIN_LEVELS, *cv2.split(image // _COLOUR_BIN_LEVELS)]


def _quantise_tone(image: np.ndarray) -> list[np.ndarray]:
    luma, *differences = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb) // _TONE_BIN_LEVELS)
    offset = (256 // _TONE_BIN_LEVELS - _MAX_TONE_BIN_COUNT) // 2
    return [luma, *(difference.astype(np.int16) - offset for difference in differences)]


def _quantise_strokes(image: np.ndarray) -> list[np.ndarray]:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    kernel = create_box_kernel(_STROKE_WIDTH_PX, _STROKE_WIDTH_PX)
    strokes = [cv2.morphologyEx(grey, kind, kernel) for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT)]
    return [grey // _COLOUR_BIN_LEVELS, *(cv2.LUT(stroke, _STROKE_BINS) for stroke in strokes)]


_COLOUR_BIN_COUNT = 256 // _COLOUR_BIN_LEVELS
_STROKE_BIN_COUNT = int(_STROKE_BINS[-1]) + 1
FEATURES = (
    # Any object of a distinct colour, however small in its mask.
    Feature(_quantise_colour, (_CONTRAST_BIN_COUNT, *[_COLOUR_BIN_COUNT] * 3), 0.03, 0.0),
    # Lettering whose colour is also in the surroundings.
    Feature(_quantise_strokes, (_COLOUR_BIN_COUNT, _STROKE_BIN_COUNT, _STROKE_BIN_COUNT), 0.12, 0.03),
    # A faint object on a plain background.
    Feature(_quantise_tone, (256 // _TONE_BIN_LEVELS, _MAX_TONE_BIN_COUNT, _MAX_TONE_BIN_COUNT), 0.02, 0.04, 8),
)


@dataclass(frozen=True)
class HistogramModel:
    """An object with a feature that is rare around it. It may deform, as people and running digits do."""

    pixels: np.ndarray
    """Bool: the object's recognisable pixels in the crop in which it was found."""
    extent: np.ndarray
    """Bool: those, and the pixels that probably belong to it too."""
    feature: Feature
    is_object_bin: np.ndarray

    @classmethod
    def fit(
        cls, feature: Feature, image: np.ndarray, region: np.ndarray, surround: np.ndarray
    ) -> HistogramModel | None:
        """Return the model of what distinguishes `region` from `surround`, or None if `feature` does not."""
        bins = feature.compute_bins(image)
        if np.count_nonzero(surround) < feature.min_pixels_per_bin * np.count_nonzero(np.bincount(bins[surround])):
            return None
        density = feature.compute_density(bins[region])
        surround_density = feature.compute_density(bins[surround])
        is_object_bin = surround_density < feature.max_density_ratio * density
        pixels = is_object_bin[bins] & region
        if np.count_nonzero(pixels) < max(MIN_OBJECT_PIXELS, feature.min_fraction * np.count_nonzero(region)):
            return None
        weak = (surround_density < _MAX_WEAK_DENSITY_RATIO * density)[bins] & region
        return cls(
            pixels, weak & select_overlapping_components(dilate(weak, _WEAK_GAP_PX), pixels), feature, is_object_bin
        )

    def classify(self, image: np.ndarray) -> np.ndarray:
        """Return the pixels of `image` that look like the object."""
        return self.is_object_bin[self.feature.compute_bins(image)]

    def locate(self, image: np.ndarray, eligible: np.ndarray) -> Match:
        """Return where `pixels` covers most `eligible` pixels of the object's colours in the larger `image`."""
        candidates = self.classify(image) & eligible
        return Match(*locate_mask(candidates, self.pixels, _PEAK_TOLERANCE), candidates)


def find_surround(region: np.ndarray, excluded: np.ndarray, width_px: int) -> np.ndarray | None:
    """Return the pixels within `width_px` of `region` and clear of `excluded`, or None if there are too few."""
    surround = dilate(region, width_px) & ~dilate(excluded, _HALO_PX)
    return surround if np.count_nonzero(surround) >= _MIN_SURROUND_PIXELS else None
