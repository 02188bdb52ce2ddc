"""Separation of the background from passing figures, in a stack of aligned frames.

The support of a sample is the fraction of its pixel's samples that agree with it. Support alone would accept the
uniform interior of a figure that moves little, and a figure at a pixel with few samples. So a color is also rejected if
most of its samples, anywhere in the stack, have little support.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import close_with_box, dilate, open_with_square, select_overlapping_components
from vinpaint.imaging.blending import WEIGHT_EPSILON, fill_with_membrane
from vinpaint.methods.sltpvi.plate import compute_tolerances
from vinpaint.utils.jit import f32, inline, kernel

_BIN_COUNT = 16
"""For each color channel."""
_CERTAIN_SUPPORT = 0.8
_MIN_SUPPORT = 0.25
_MIN_SCORE = 0.1
"""A sample can be background if its support exceeds the figure probability of its color by this much."""
_MAX_FIGURE_PROBABILITY = 0.5
_PROBABILITY_WINDOW = (5, 5)
_MIN_REGION_RADIUS_PX = 4
"""Thinner regions of background between figure pixels are parts of the figure."""
_FIGURE_MARGIN_PX = 1
_OUTLIER_MARGIN_PX = 5
_SLIVER_CONTACT_PX = 2
_MAX_ENCLOSED_RADIUS_PX = 50
_MIN_ENCLOSED_FRACTION = 0.7

_MIN_SEED_RADIUS_PX = 1
_MIN_SEED_AREA_PX = 150
"""Interiors are found only if the figures and the distant background both have this area."""
_SEED_CONTACT_PX = 3
_INTERIOR_MARGIN_PX = 2
_MIN_COLOR_FREQUENCY = 1e-5
_COLOR_SIGMA_BINS = 1.2
_MIN_LIKELIHOOD_RATIO = 6
"""The color of an interior is this many times as frequent on the figures as on the distant background."""
_MAX_INTERIOR_DISTANCE_PX = 32


def average_samples(samples: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Return the mean (h, w, 3) of the `samples` (S, h, w, 3) in `is_selected` (S, h, w), or 0 where there is none."""
    counts = is_selected.sum(axis=0, dtype=np.float32)
    return np.einsum("shwc,shw->hwc", samples, is_selected) / (counts[..., None] + WEIGHT_EPSILON)


def classify_samples(samples: np.ndarray, is_visible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels (h, w) that show the background in some of `samples` (S, h, w, 3), and in which (S, h, w)."""
    counts = is_visible.sum(axis=0, dtype=np.float32)
    is_sampled = counts > 0
    mean = average_samples(samples, is_visible)
    fill_with_membrane(mean, ~is_sampled)
    tolerances = compute_tolerances(mean)
    agreeing_counts, histograms = _count_agreeing_samples(samples, is_visible, tolerances)
    figure_probabilities = histograms[0] / (histograms.sum(axis=0) + WEIGHT_EPSILON)
    supports, probabilities, is_inlier = _select_background(
        samples, agreeing_counts, counts, tolerances, figure_probabilities
    )
    probabilities = cv2.blur(probabilities, _PROBABILITY_WINDOW) / (
        cv2.blur(is_sampled.astype(np.float32), _PROBABILITY_WINDOW) + WEIGHT_EPSILON
    )
    is_figure = (supports < np.maximum(probabilities + _MIN_SCORE, _MIN_SUPPORT)) | (
        probabilities > _MAX_FIGURE_PROBABILITY
    )
    is_figure = dilate(~dilate(~is_figure & is_sampled) & is_sampled, 1 + _FIGURE_MARGIN_PX)
    is_figure = ~dilate(~dilate(is_figure, _MIN_REGION_RADIUS_PX), _MIN_REGION_RADIUS_PX)
    is_sliver = (counts == 1) & ~open_with_square(counts == 1)
    for inliers, visible in zip(is_inlier, is_visible, strict=True):
        # The blurred edge of a figure, and its continuation into pixels with few samples, agree by chance.
        inliers &= ~dilate(~dilate(inliers | ~visible), _OUTLIER_MARGIN_PX) & ~is_figure
        # A sliver between a figure and a hole has no other sample to disagree with, and synthesis would spread it.
        contact = dilate(visible & ~inliers, _SLIVER_CONTACT_PX)
        inliers &= open_with_square(inliers) | ~contact
        if (slivers := is_sliver & visible).any():
            inliers &= ~select_overlapping_components(slivers, contact)
    return is_inlier.any(axis=0), is_inlier


def find_enclosed_regions(is_background: np.ndarray, is_sampled: np.ndarray) -> np.ndarray:
    """Return the components of `is_background` that lie between the pixels which only ever show figures.

    They are the parts of a person that stay still while the outline moves, and would tint the plate around them. If
    they are most of the background, they are rather the wall between two people, and none is returned.
    """
    radius = _MAX_ENCLOSED_RADIUS_PX
    is_figure = np.pad(is_sampled & ~is_background, radius + 1)
    is_figure = dilate(~dilate(~is_figure, _MIN_REGION_RADIUS_PX), _MIN_REGION_RADIUS_PX)
    is_enclosed = close_with_box(is_figure, 2 * radius, 2 * radius)[radius + 1 : -radius - 1, radius + 1 : -radius - 1]
    enclosed = select_overlapping_components(is_background, is_enclosed, _MIN_ENCLOSED_FRACTION)
    return enclosed & (2 * np.count_nonzero(enclosed) < np.count_nonzero(is_background))


def find_figure_interiors(samples: np.ndarray, is_visible: np.ndarray, is_inlier: np.ndarray) -> np.ndarray:
    """Return the background pixels that adjoin a figure, and whose color is more typical of figures than of background.

    An object that rests or sways leaves its uniform interior in the background, but not its outline.
    """
    is_background = is_inlier.any(axis=0)
    is_figure = dilate(~dilate(is_background | ~is_visible.any(axis=0), _MIN_SEED_RADIUS_PX), _MIN_SEED_RADIUS_PX)
    is_near = dilate(is_figure, _MAX_INTERIOR_DISTANCE_PX)
    is_far = is_background & ~is_near
    if min(np.count_nonzero(is_figure), np.count_nonzero(is_far)) < _MIN_SEED_AREA_PX:
        return np.zeros_like(is_background)
    colors = np.take_along_axis(samples, is_inlier.argmax(axis=0)[None, ..., None], axis=0)[0]
    bins = _quantize_colors(colors)
    figure_density, background_density = (
        _estimate_color_density(values) + _MIN_COLOR_FREQUENCY
        for values in (_quantize_colors(samples[is_visible & is_figure]), bins[is_far])
    )
    scores = np.log(figure_density / background_density / _MIN_LIKELIHOOD_RATIO).astype(np.float32)
    is_candidate = cv2.blur(scores[bins] * is_background, _PROBABILITY_WINDOW) > 0
    interiors = select_overlapping_components(is_candidate & is_near, dilate(is_figure, _SEED_CONTACT_PX))
    return dilate(interiors, _INTERIOR_MARGIN_PX) & is_background


def _estimate_color_density(bins: np.ndarray) -> np.ndarray:
    """Return the flat histogram of `bins`, normalized, and blurred along each color channel."""
    counts = np.bincount(bins, minlength=_BIN_COUNT**3).reshape(3 * [_BIN_COUNT])
    levels = np.arange(_BIN_COUNT)
    blur = np.exp(-np.square((levels - levels[:, None]) / _COLOR_SIGMA_BINS) / 2)
    density = np.einsum("rgb,ri,gj,bk->ijk", counts, blur, blur, blur, optimize=True).ravel()
    return density / (density.sum() + WEIGHT_EPSILON)


def _quantize_colors(colors: np.ndarray) -> np.ndarray:
    """Return the index of each of `colors` (..., 3) in a flat histogram, as `_find_bin` does."""
    return np.clip(colors * _BIN_COUNT, 0, _BIN_COUNT - 1).astype(np.int32) @ _BIN_COUNT ** np.arange(3)[::-1]


def find_seams(is_inlier: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Return the pixels (h, w) around two adjacent ones that are visible together, but never both as background.

    An edge that sways has two backgrounds, and a choice for each pixel would leave it ragged.
    """
    is_seam = np.zeros(is_inlier.shape[1:], bool)
    is_background = is_inlier.any(axis=0)
    for first, second in ((np.s_[..., 1:, :], np.s_[..., :-1, :]), (np.s_[..., 1:], np.s_[..., :-1])):
        share_view, share_inlier = ((flags[first] & flags[second]).any(axis=0) for flags in (is_visible, is_inlier))
        is_seam[first] |= is_background[first] & is_background[second] & share_view & ~share_inlier
    return dilate(is_seam)


@inline
def _find_bin(samples: np.ndarray, index: int, y: int, x: int) -> int:
    """Return the index of a sample's color in a flat histogram."""
    bin_index = 0
    for channel in range(3):
        level = int(min(max(samples[index, y, x, channel] * _BIN_COUNT, 0), _BIN_COUNT - 1))
        bin_index = bin_index * _BIN_COUNT + level
    return bin_index


@inline
def _measure_distance(samples: np.ndarray, first_index: int, second_index: int, y: int, x: int) -> float:
    """Return the largest difference in any channel between two samples of a pixel."""
    distance = f32(0)
    for channel in range(3):
        distance = max(distance, abs(samples[first_index, y, x, channel] - samples[second_index, y, x, channel]))
    return distance


@kernel
def _count_agreeing_samples(
    samples: np.ndarray, is_visible: np.ndarray, tolerances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how many samples agree with each sample (S, h, w), and the color histograms of figures and background."""
    sample_count, height, width = is_visible.shape
    agreeing_counts = np.zeros(is_visible.shape, np.uint8)
    histograms = np.zeros((2, _BIN_COUNT**3), np.float32)
    for y in range(height):
        for index in range(sample_count):
            for other in range(index + 1):
                for x in range(width):
                    agrees = _measure_distance(samples, index, other, y, x) < tolerances[y, x]
                    agrees &= is_visible[index, y, x] & is_visible[other, y, x]
                    agreeing_counts[index, y, x] += agrees
                    agreeing_counts[other, y, x] += agrees & (other != index)
        for x in range(width):
            visible_count = 0
            for index in range(sample_count):
                visible_count += is_visible[index, y, x]
            for index in range(sample_count):
                if is_visible[index, y, x]:
                    support = agreeing_counts[index, y, x] / visible_count
                    # A pixel with few samples has a high support by chance, and so little weight.
                    weight = (visible_count / sample_count) ** 2
                    bin_index = _find_bin(samples, index, y, x)
                    if support < _CERTAIN_SUPPORT:
                        histograms[0, bin_index] += weight * (1 - support)
                    histograms[1, bin_index] += weight * support**4
    return agreeing_counts, histograms


@kernel
def _select_background(
    samples: np.ndarray,
    agreeing_counts: np.ndarray,
    visible_counts: np.ndarray,
    tolerances: np.ndarray,
    figure_probabilities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Select for each pixel the sample with the highest support minus figure probability.

    Returns:
        Its support (h, w), its figure probability (h, w), and whether each sample (S, h, w) agrees with it.
    """
    sample_count, height, width = agreeing_counts.shape
    supports = np.zeros((height, width), np.float32)
    probabilities = np.zeros((height, width), np.float32)
    is_inlier = np.zeros(agreeing_counts.shape, np.bool_)
    for y in range(height):
        for x in range(width):
            best_index = -1
            for index in range(sample_count):
                if agreeing_counts[index, y, x]:
                    support = agreeing_counts[index, y, x] / visible_counts[y, x]
                    probability = figure_probabilities[_find_bin(samples, index, y, x)]
                    if best_index < 0 or support - probability > supports[y, x] - probabilities[y, x]:
                        best_index = index
                        supports[y, x] = support
                        probabilities[y, x] = probability
            for index in range(sample_count):
                if agreeing_counts[index, y, x]:
                    is_inlier[index, y, x] = _measure_distance(samples, index, best_index, y, x) < tolerances[y, x]
    return supports, probabilities, is_inlier
