"""Filling of scattered pixels by locally fitted linear filters.

Each pixel is first estimated from its visible neighbors. The residual of that estimate is known at the visible pixels.
It is regressed on the same residual in the aligned neighboring frames, and on directional estimates.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from vinpaint.motion.dense_flow import compute_dense_flow, downscale_to_gray, resize_flow, warp_by_flow

_BLOCK_SIZE_PX = 4
"""One filter is fitted for each square block of this side."""
# A filter's training samples are weighted by the sum of a narrow and a wide Gaussian.
_NARROW_SIGMA_BLOCKS = 1.2
_WIDE_SIGMA_BLOCKS = 4
_WIDE_WEIGHT = 0.1

# The ridge penalty is a constant plus fractions of the target's second moment and of the largest moment.
_MIN_RIDGE = 1e-5
_TARGET_RIDGE_FRACTION = 0.005
_MAX_MOMENT_RIDGE_FRACTION = 1e-5

_INITIAL_FILL_WEIGHT = 1e-6
"""The weight of a hole pixel, relative to a visible one. It only matters where no visible pixel is nearby."""
_STRIP_HEIGHT_PX = 256
"""A frame is processed in horizontal strips to limit memory use."""
_STRIP_MARGIN_PX = 32
_KERNEL_RADIUS_PX = 3


def _create_kernel(xx: float, yy: float, xy: float = 0, power: float = 2.5) -> np.ndarray:
    """Return the inverse-distance kernel (`xx` x^2 + `yy` y^2 + `xy` x y) ^ -`power`, with 0 at its center."""
    y, x = np.mgrid[-_KERNEL_RADIUS_PX : _KERNEL_RADIUS_PX + 1, -_KERNEL_RADIUS_PX : _KERNEL_RADIUS_PX + 1]
    return (np.where(x | y, xx * x * x + yy * y * y + xy * x * y, np.inf) ** -power).astype(np.float32)


_BASE_KERNEL = _create_kernel(1, 1)
_PREDICTOR_KERNELS = (
    _create_kernel(1, 4),  # Horizontal.
    _create_kernel(4, 1),  # Vertical.
    _create_kernel(2, 2, 3),  # Antidiagonal.
    _create_kernel(2, 2, -3),  # Diagonal.
    _create_kernel(1, 1, power=1),  # Isotropic, and wider than the base kernel.
)


def fill_by_regression(image: np.ndarray, hole: np.ndarray, neighbors: Sequence[np.ndarray], scale: int) -> np.ndarray:
    """Return `image` with the initial fill in `hole` replaced by a regression on the neighboring frames.

    `scale` is `Window.scale`. Flow is measured at twice the motion resolution, or at most at full resolution.
    """
    flow_scale = max(scale // 2, 1)
    gray = downscale_to_gray(image, flow_scale)

    def warp_neighbor(neighbor: np.ndarray) -> np.ndarray:
        flow = compute_dense_flow(gray, downscale_to_gray(neighbor, flow_scale), full_resolution=True)
        return warp_by_flow(neighbor, resize_flow(flow, hole.shape), cv2.INTER_CUBIC)

    warped_neighbors = [warp_neighbor(neighbor) for neighbor in neighbors]
    result = image.copy()
    for top in range(0, len(image), _STRIP_HEIGHT_PX):
        rows = np.s_[top : top + _STRIP_HEIGHT_PX]
        top_margin = min(top, _STRIP_MARGIN_PX)
        context = np.s_[top - top_margin : top + _STRIP_HEIGHT_PX + _STRIP_MARGIN_PX]
        prediction = _predict_strip(image[context], hole[context], [warped[context] for warped in warped_neighbors])
        np.copyto(result[rows], prediction[top_margin : top_margin + _STRIP_HEIGHT_PX], where=hole[rows][..., None])
    return result


def _predict_strip(image: np.ndarray, hole: np.ndarray, neighbors: Sequence[np.ndarray]) -> np.ndarray:
    """Return the prediction of every pixel of `image` from its visible pixels and the aligned `neighbors`."""
    validity = np.where(hole, np.float32(_INITIAL_FILL_WEIGHT), np.float32(1))[..., None]

    def interpolate_visible(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        return cv2.filter2D(values * validity, -1, kernel) / cv2.filter2D(validity, -1, kernel)[..., None]

    base_estimate = interpolate_visible(image, _BASE_KERNEL)
    predictors = [neighbor - interpolate_visible(neighbor, _BASE_KERNEL) for neighbor in neighbors]
    predictors += [interpolate_visible(image, kernel) - base_estimate for kernel in _PREDICTOR_KERNELS]
    if neighbors:  # This predictor compensates for neighbors that are sharper or blurrier than `image`.
        neighbor_mean = np.mean(neighbors, axis=0)
        predictors.append(cv2.GaussianBlur(neighbor_mean, (3, 3), 0) - neighbor_mean)
    variables = np.stack([*predictors, image - base_estimate], axis=-1)
    return base_estimate + np.einsum("hwcn,hwn->hwc", variables[..., :-1], _fit_filters(variables, validity))


def _fit_filters(variables: np.ndarray, validity: np.ndarray) -> np.ndarray:
    """Return the ridge regression coefficients (h, w, n - 1) of the last of `variables` (h, w, C, n) on the others."""
    height, width, _, variable_count = variables.shape
    padding = (0, -height % _BLOCK_SIZE_PX), (0, -width % _BLOCK_SIZE_PX), (0, 0), (0, 0)
    samples = np.pad(variables * validity[..., None], padding)
    rows = samples.shape[0] // _BLOCK_SIZE_PX
    columns = samples.shape[1] // _BLOCK_SIZE_PX
    samples = samples.reshape(rows, _BLOCK_SIZE_PX, columns, -1).swapaxes(1, 2)
    samples = samples.reshape(rows, columns, -1, variable_count)
    block_moments = (samples.swapaxes(-1, -2) @ samples).reshape(rows, columns, -1)
    wide_moments = _WIDE_WEIGHT * cv2.GaussianBlur(block_moments, (0, 0), _WIDE_SIGMA_BLOCKS)
    moments = cv2.GaussianBlur(block_moments, (0, 0), _NARROW_SIGMA_BLOCKS) + wide_moments
    moments = moments.reshape(rows, columns, variable_count, variable_count)
    ridge = (
        _MIN_RIDGE
        + _TARGET_RIDGE_FRACTION * moments[..., -1:, -1:]
        + _MAX_MOMENT_RIDGE_FRACTION * moments.max(axis=(-1, -2), keepdims=True)
    )
    normal_matrices = moments[..., :-1, :-1] + ridge * np.eye(variable_count - 1, dtype=np.float32)
    filters = np.linalg.solve(normal_matrices, moments[..., :-1, -1:])
    return cv2.resize(filters[..., 0], None, fx=_BLOCK_SIZE_PX, fy=_BLOCK_SIZE_PX)[:height, :width]
