"""Separate a series into a piecewise linear trend and noise, by L1 trend filtering."""

import numpy as np

_WINDOW_LENGTH = 96
"""A longer series is filtered in windows that overlap by half, so that the cost is linear."""
_PENALTY_PER_SIGMA = 12
"""The cost of a unit change in the trend's slope, in standard deviations of the noise."""
_SIGMA_PER_MEDIAN_CURVATURE = 0.605
"""The standard deviation of white Gaussian noise, divided by its median absolute second difference."""
_ITERATION_COUNT = 15
_MIN_CURVATURE_PER_SIGMA = 1e-3
_MIN_SIGMA = 1e-6
_MIN_LENGTH = 4


def remove_trend(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return `values`, sampled at the increasing `times`, minus their trend.

    The trend is stiff in proportion to the noise, so it follows a series without noise exactly, corners included.
    """
    totals = np.zeros(len(values))
    weight_sums = np.zeros(len(values))
    hop_length = _WINDOW_LENGTH // 2
    for start in range(0, max(len(values) - hop_length, 1), hop_length):
        window = slice(start, start + _WINDOW_LENGTH)
        weights = np.hanning(len(values[window]) + 2)[1:-1]
        totals[window] += weights * _remove_window_trend(values[window], times[window])
        weight_sums[window] += weights
    return totals / weight_sums


def _remove_window_trend(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Minimize `|values - trend|² / 2 + penalty * |slope changes|₁` by iteratively reweighted least squares."""
    if len(values) < _MIN_LENGTH:
        return np.zeros(len(values))
    identity = np.eye(len(values))
    curvature_matrix = np.diff(np.diff(identity, axis=0) / np.diff(times)[:, None], axis=0)
    sigma = _SIGMA_PER_MEDIAN_CURVATURE * np.median(np.abs(curvature_matrix @ values))
    if sigma < _MIN_SIGMA:
        return np.zeros(len(values))
    trend = values
    for _ in range(_ITERATION_COUNT):
        curvatures = np.maximum(np.abs(curvature_matrix @ trend), _MIN_CURVATURE_PER_SIGMA * sigma)
        weights = _PENALTY_PER_SIGMA * sigma / curvatures
        trend = np.linalg.solve(identity + (curvature_matrix.T * weights) @ curvature_matrix, values)
    return values - trend
