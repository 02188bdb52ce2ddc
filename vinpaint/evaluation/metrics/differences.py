"""Metrics on sample differences: MSE, PSNR, MAE and maximum error.

A level is 1/255 of the sample range, at every bit depth. A `mask` selects the pixels that count; None selects all.
"""

import math

import cv2
import numpy as np

MAX_PSNR = 100.0
"""Replaces the infinite PSNR of identical frames, which neither JSON nor a mean can represent."""


def get_max_sample_value(frame: np.ndarray) -> int:
    return np.iinfo(frame.dtype).max


def scale_to_levels(value: float, frame: np.ndarray) -> float:
    """Convert `value` from the sample range of `frame` to levels."""
    return value * 255 / get_max_sample_value(frame)


def convert_to_uint8(frame: np.ndarray) -> np.ndarray:
    return frame if frame.dtype == np.uint8 else cv2.convertScaleAbs(frame, alpha=scale_to_levels(1, frame))


def compute_mse(result: np.ndarray, reference: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return the mean squared error of samples scaled to [0, 1]."""
    return _compute_mean_norm(cv2.NORM_L2SQR, result, reference, mask) / get_max_sample_value(result) ** 2


def compute_psnr(result: np.ndarray, reference: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return -10 log10(MSE) in dB, at most `MAX_PSNR`, with one MSE over all three channels."""
    mse = compute_mse(result, reference, mask)
    return min(-10 * math.log10(mse), MAX_PSNR) if mse else MAX_PSNR


def compute_mae(result: np.ndarray, reference: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return the mean absolute error in levels."""
    return scale_to_levels(_compute_mean_norm(cv2.NORM_L1, result, reference, mask), result)


def compute_max_error(result: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> float:
    """Return the maximum absolute error in levels."""
    return scale_to_levels(cv2.norm(result, reference, cv2.NORM_INF, mask.view(np.uint8)), result)


def compute_max_float_error(result: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> float:
    """Return the maximum absolute error, in levels, of unclipped floats. NaN counts as 0, infinity as the maximum."""
    difference = np.subtract(np.nan_to_num(result), np.nan_to_num(reference), dtype=np.float64)
    return 255 * float(np.abs(difference).max(where=mask[..., None], initial=0))


def _compute_mean_norm(norm_type: int, result: np.ndarray, reference: np.ndarray, mask: np.ndarray | None) -> float:
    """Return the OpenCV norm `norm_type` of `result - reference`, divided by the number of selected samples."""
    if mask is None:
        return cv2.norm(result, reference, norm_type) / result.size
    return cv2.norm(result, reference, norm_type, mask.view(np.uint8)) / (3 * int(np.count_nonzero(mask)))
