"""Structural similarity (Wang et al. 2004) as scikit-image computes it: a uniform window and sample covariance."""

import cv2
import numpy as np

from vinpaint.evaluation.metrics.differences import get_max_sample_value
from vinpaint.utils.jit import kernel, u64

DEFAULT_WINDOW_SIZE = 7
_K1 = 0.01
"""Stabilizes the luminance term, as a fraction of the sample range."""
_K2 = 0.03
"""Stabilizes the contrast and structure term, as a fraction of the sample range."""


def compute_ssim_map(result: np.ndarray, reference: np.ndarray, window_size: int = DEFAULT_WINDOW_SIZE) -> np.ndarray:
    """Return the SSIM of the window around each pixel, averaged over the channels, as float32 (H, W).

    The frames are reflected at their borders.
    """
    radius = window_size // 2
    result_rows, reference_rows = (
        cv2.copyMakeBorder(frame, radius, radius, radius, radius, cv2.BORDER_REFLECT).reshape(
            len(frame) + 2 * radius, -1
        )
        for frame in (result, reference)
    )
    ssim_map = np.empty(result.shape[:2], np.float32)
    _fill_ssim_map(result_rows, reference_rows, window_size, float(get_max_sample_value(result)), ssim_map)
    return ssim_map


def average_ssim_map(
    ssim_map: np.ndarray, window_size: int = DEFAULT_WINDOW_SIZE, mask: np.ndarray | None = None
) -> float:
    """Return the mean over the windows centered in `mask` or, without a mask, over the windows inside the frame."""
    if mask is not None:
        return cv2.mean(ssim_map, mask.view(np.uint8))[0]
    radius = window_size // 2
    return float(ssim_map[radius:-radius, radius:-radius].mean(dtype=np.float64))


@kernel
def _fill_ssim_map(
    x_rows: np.ndarray, y_rows: np.ndarray, window_size: int, max_value: float, ssim_map: np.ndarray
) -> None:
    """Write `ssim_map` in one pass over the padded frames `x_rows` and `y_rows`, whose rows are interleaved RGB.

    The sliding sums of x, y, x² + y² and xy are integers below 2**53, so they accumulate no rounding error.
    """
    height, width = ssim_map.shape
    row_length = x_rows.shape[1]
    window_length = 3 * window_size
    pixel_count = float(window_size * window_size)
    # The formula is multiplied through by the denominators of its means and variances.
    c1 = (_K1 * max_value * pixel_count) ** 2
    c2 = (_K2 * max_value) ** 2 * pixel_count * (pixel_count - 1)
    column_x = np.zeros(row_length)
    column_y = np.zeros(row_length)
    column_squares = np.zeros(row_length)
    column_xy = np.zeros(row_length)
    sum_x = np.empty(row_length)
    sum_y = np.empty(row_length)
    sum_squares = np.empty(row_length)
    sum_xy = np.empty(row_length)
    channel_ssim = np.empty(3 * width, np.float32)
    for row in range(height + window_size - 1):
        added_x_row = x_rows[row]
        added_y_row = y_rows[row]
        removed_x_row = x_rows[max(row - window_size, 0)]
        removed_y_row = y_rows[max(row - window_size, 0)]
        removed_weight = 1.0 * (row >= window_size)
        for i in range(row_length):
            x = float(added_x_row[i])
            y = float(added_y_row[i])
            removed_x = removed_weight * removed_x_row[i]
            removed_y = removed_weight * removed_y_row[i]
            column_x[i] += x - removed_x
            column_y[i] += y - removed_y
            column_squares[i] += x * x + y * y - removed_x * removed_x - removed_y * removed_y
            column_xy[i] += x * y - removed_x * removed_y
        if row < window_size - 1:
            continue
        _sum_row_windows(column_x, column_y, window_length, sum_x, sum_y)
        _sum_row_windows(column_squares, column_xy, window_length, sum_squares, sum_xy)
        for i in range(3 * width):
            mean_product = 2 * sum_x[i] * sum_y[i]
            mean_squares = sum_x[i] * sum_x[i] + sum_y[i] * sum_y[i]
            covariance = 2 * pixel_count * sum_xy[i] - mean_product
            variance = pixel_count * sum_squares[i] - mean_squares
            channel_ssim[i] = (mean_product + c1) * (covariance + c2) / ((mean_squares + c1) * (variance + c2))
        output_row = ssim_map[row - window_size + 1]
        for column in range(width):
            red = float(channel_ssim[u64(3 * column)])
            output_row[column] = (red + channel_ssim[u64(3 * column + 1)] + channel_ssim[u64(3 * column + 2)]) / 3


@kernel
def _sum_row_windows(
    first_row: np.ndarray, second_row: np.ndarray, window_length: int, first_sums: np.ndarray, second_sums: np.ndarray
) -> None:
    """Write each channel's sliding sum over `window_length` samples of two interleaved RGB rows.

    Two rows are summed together because six independent accumulators hide the latency of addition.
    """
    first_red = first_row[0 : window_length - 3 : 3].sum()
    first_green = first_row[1 : window_length - 3 : 3].sum()
    first_blue = first_row[2 : window_length - 3 : 3].sum()
    second_red = second_row[0 : window_length - 3 : 3].sum()
    second_green = second_row[1 : window_length - 3 : 3].sum()
    second_blue = second_row[2 : window_length - 3 : 3].sum()
    last_offset = u64(window_length - 3)
    for pixel in range((len(first_row) - window_length) // 3 + 1):
        red = u64(3 * pixel)
        green = u64(3 * pixel + 1)
        blue = u64(3 * pixel + 2)
        first_sums[red] = first_red + first_row[red + last_offset]
        first_sums[green] = first_green + first_row[green + last_offset]
        first_sums[blue] = first_blue + first_row[blue + last_offset]
        second_sums[red] = second_red + second_row[red + last_offset]
        second_sums[green] = second_green + second_row[green + last_offset]
        second_sums[blue] = second_blue + second_row[blue + last_offset]
        first_red += first_row[red + last_offset] - first_row[red]
        first_green += first_row[green + last_offset] - first_row[green]
        first_blue += first_row[blue + last_offset] - first_row[blue]
        second_red += second_row[red + last_offset] - second_row[red]
        second_green += second_row[green + last_offset] - second_row[green]
        second_blue += second_row[blue + last_offset] - second_row[blue]
