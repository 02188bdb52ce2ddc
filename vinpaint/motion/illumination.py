"""Illumination adaptation: a linear map from the brightness of one frame to that of another."""

import numpy as np

from vinpaint.motion.patch_matching import MATCH_COVERAGE, SOURCE_MEAN, TARGET_MEAN
from vinpaint.utils.jit import kernel

_PATCH_STRIDE = 2
"""In vertices. At this stride, patches do not overlap."""
_MIN_PATCH_COVERAGE = 0.5
_MIN_PATCH_COUNT = 8
_MAX_DEVIATION_SIGMAS = 3
_MAD_TO_SIGMA = 1.4826
"""The standard deviation of a normal distribution divided by its median absolute deviation."""
_RIDGE_VARIANCE = 25
"""Added to the variance of the brightness, so that a frame without contrast gets a gain of 1."""
_MAX_GAIN_CHANGE = 0.5
_MIN_RMS_CHANGE = 0.4
"""On a scale of 0 to 255. A smaller change is noise, which would accumulate along a chain of frames."""


@kernel
def fit_illumination(matches: np.ndarray) -> np.ndarray:
    """Return [[gain, offset], [0, 1]], which maps brightness (0 to 1) from the target of `matches` to its source.

    The least-squares line is fitted to patch means, because the noise in single pixels would bias its slope toward 0.
    Patches whose brightness change is more than `_MAX_DEVIATION_SIGMAS` from the median change are excluded. The result
    is the identity if there are too few patches, or if the change is negligible or implausibly large.
    """
    brightness = np.empty(matches[..., 0].size)
    changes = np.empty(matches[..., 0].size)
    patch_count = 0
    for row in range(0, matches.shape[0], _PATCH_STRIDE):
        for column in range(0, matches.shape[1], _PATCH_STRIDE):
            if matches[row, column, MATCH_COVERAGE] > _MIN_PATCH_COVERAGE:
                brightness[patch_count] = matches[row, column, TARGET_MEAN]
                changes[patch_count] = matches[row, column, SOURCE_MEAN] - matches[row, column, TARGET_MEAN]
                patch_count += 1
    illumination = np.eye(2)
    if patch_count < _MIN_PATCH_COUNT:
        return illumination
    deviations = np.abs(changes[:patch_count] - np.median(changes[:patch_count]))
    max_deviation = _MAX_DEVIATION_SIGMAS * _MAD_TO_SIGMA * np.median(deviations)
    inlier_count = 0.0
    brightness_sum = 0.0
    change_sum = 0.0
    squared_sum = 0.0
    product_sum = 0.0
    for index in range(patch_count):
        if deviations[index] <= max_deviation:
            inlier_count += 1
            brightness_sum += brightness[index]
            change_sum += changes[index]
            squared_sum += brightness[index] ** 2
            product_sum += brightness[index] * changes[index]
    variance = max(squared_sum / inlier_count - (brightness_sum / inlier_count) ** 2, 0)
    covariance = product_sum / inlier_count - brightness_sum * change_sum / inlier_count**2
    slope = covariance / (variance + _RIDGE_VARIANCE)
    mean_squared_change = (change_sum / inlier_count) ** 2 + slope**2 * variance
    if mean_squared_change > _MIN_RMS_CHANGE**2 and abs(slope) < _MAX_GAIN_CHANGE:
        illumination[0, 0] = 1 + slope
        illumination[0, 1] = (change_sum - slope * brightness_sum) / inlier_count / 255
    return illumination
