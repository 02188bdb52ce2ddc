"""Direct affine alignment of frames to a key frame, which removes the drift of a chain of frame-to-frame estimates."""

from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import dilate

_BLUR_SIGMA_PX = 1.0
_HOLE_MARGIN_PX = 2
_MAXIMUM_WINDOW_PX = 3
_MAX_POINT_COUNT = 1000
_MIN_POINT_COUNT = 16
_MIN_KEY_FRAME_OVERLAP = 0.7
"""A frame becomes the key frame if it shows a smaller fraction of the key frame's points."""
_ITERATION_COUNT = 4
_OUTLIER_SCALE_PX = 0.3
_NOISE_LEVEL = 0.008
"""A point has half the weight if its residual is this plus `_OUTLIER_SCALE_PX` times its gradient magnitude."""
_HISTORY_RATE = 0.2
"""The rate at which a point's prior weight follows its weight in each frame. It suppresses points on moving objects."""
_PRIOR_PRECISIONS = np.array([30, 30, 10, 30, 30, 10, 1])
"""The pull of the six affine parameters, in pixels at the image border, and of a brightness offset, toward 0."""

_STILLNESS_PROBE_COUNT = 6
_MIN_EDGE_GRADIENT = 0.006
_MIN_STILL_FRACTION = 0.3


class _KeyFrame(NamedTuple):
    """The N points of a frame that other frames are aligned to."""

    to_first: np.ndarray
    points: np.ndarray
    """(N, 3): homogeneous positions."""
    values: np.ndarray
    jacobian: np.ndarray
    """(N, 7): the derivatives of `values` by the parameters."""
    tolerances: np.ndarray
    prior_weights: np.ndarray


def is_camera_still(images: np.ndarray, holes: np.ndarray, crop_motion: np.ndarray) -> bool:
    """Return whether enough edges of both orientations stay in position, whatever moves in front of them.

    `crop_motion` (T, 3, 3) maps each of the RGB `images` to the first under a still camera.
    """
    key_frame = _create_key_frame(*_prepare_frame(images[0], holes[0]), crop_motion[0], np.eye(3))
    if key_frame is None:
        return False
    gradients = np.abs(key_frame.jacobian[:, [2, 5]])
    is_edge = gradients > np.maximum(gradients[:, ::-1], _MIN_EDGE_GRADIENT)
    visible_counts = np.zeros(2)
    still_counts = np.zeros(2)
    for index in np.linspace(len(images) // 3, len(images) - 1, _STILLNESS_PROBE_COUNT).astype(int):
        frame = _prepare_frame(images[index], holes[index])
        differences, is_visible = _sample_differences(key_frame, *frame, np.linalg.inv(crop_motion[index]))
        if is_visible.any():
            residuals = np.abs(differences - np.median(differences[is_visible]))
            is_still = is_visible & (residuals < _OUTLIER_SCALE_PX * gradients.max(axis=1))
            visible_counts += is_edge[is_visible].sum(axis=0)
            still_counts += is_edge[is_still].sum(axis=0)
    min_counts = np.maximum(_MIN_STILL_FRACTION * visible_counts, _MIN_POINT_COUNT * _STILLNESS_PROBE_COUNT / 2)
    return bool((still_counts > min_counts).all())


def refine_camera(images: np.ndarray, holes: np.ndarray, camera: np.ndarray) -> np.ndarray:
    """Return (T, 3, 3) transforms from each of the RGB `images` to the first, starting from the estimates `camera`."""
    height, width = holes.shape[1:]
    normalization = np.array([[2 / width, 0, -1], [0, 2 / height, -1], [0, 0, 1]])
    refined = camera.copy()
    key_frame = None
    for index, (image, hole) in enumerate(zip(images, holes, strict=True)):
        gray, validity = _prepare_frame(image, hole)
        if index:
            refined[index] = refined[index - 1] @ np.linalg.inv(camera[index - 1]) @ camera[index]
        overlap = 0.0
        if key_frame is not None:
            refined[index], overlap = _align_frame(key_frame, gray, validity, refined[index], normalization)
        if overlap < _MIN_KEY_FRAME_OVERLAP:
            key_frame = _create_key_frame(gray, validity, refined[index], normalization)
    return refined


def _prepare_frame(image: np.ndarray, hole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the blurred luma of `image`, and a uint8 map that is 1 where `hole` does not affect it."""
    gray = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (0, 0), _BLUR_SIGMA_PX)
    return gray, (~dilate(hole, _HOLE_MARGIN_PX)).view(np.uint8)


def _sample_differences(
    key_frame: _KeyFrame, gray: np.ndarray, validity: np.ndarray, transform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of the points minus `gray` at their positions under `transform`, and their visibility there."""
    positions = (key_frame.points @ transform[:2].T).astype(np.float32)[None]
    samples = cv2.remap(gray, positions, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0]
    return key_frame.values - samples, cv2.remap(validity, positions, None, cv2.INTER_NEAREST)[0] > 0


def _create_key_frame(
    gray: np.ndarray, validity: np.ndarray, to_first: np.ndarray, normalization: np.ndarray
) -> _KeyFrame | None:
    """Select the local maxima of the gradient magnitude. Return None if there are too few."""
    if min(gray.shape) < _MAXIMUM_WINDOW_PX:
        return None
    gradient_y, gradient_x = np.gradient(gray)
    magnitudes = np.hypot(gradient_x, gradient_y) * validity
    local_maxima = cv2.dilate(magnitudes, np.ones((_MAXIMUM_WINDOW_PX, _MAXIMUM_WINDOW_PX), np.uint8))
    y, x = np.nonzero((magnitudes == local_maxima) & (magnitudes > 0))
    if len(y) < _MIN_POINT_COUNT:
        return None
    selection = np.linspace(0, len(y) - 1, min(len(y), _MAX_POINT_COUNT)).astype(int)
    y = y[selection]
    x = x[selection]
    points = np.column_stack([x, y, np.ones(len(y))])
    normalized = points @ normalization.T
    jacobian = np.hstack([gradient_x[y, x, None] * normalized, gradient_y[y, x, None] * normalized, points[:, 2:]])
    tolerances = _NOISE_LEVEL + _OUTLIER_SCALE_PX * magnitudes[y, x]
    return _KeyFrame(to_first.copy(), points, gray[y, x], jacobian, tolerances, np.ones(len(y)))


def _align_frame(
    key_frame: _KeyFrame, gray: np.ndarray, validity: np.ndarray, to_first: np.ndarray, normalization: np.ndarray
) -> tuple[np.ndarray, float]:
    """Refine `to_first` by reweighted Gauss-Newton steps. Return it with the visible fraction of the points."""
    initial_transform = np.linalg.inv(to_first) @ key_frame.to_first
    transform = initial_transform
    parameters = np.zeros(len(_PRIOR_PRECISIONS))
    for iteration in range(_ITERATION_COUNT):
        differences, is_visible = _sample_differences(key_frame, gray, validity, transform)
        if np.count_nonzero(is_visible) < _MIN_POINT_COUNT:
            return to_first, 0.0
        if iteration == 0:
            parameters[-1] = np.median(differences[is_visible])
        residuals = differences - parameters[-1]
        inlier_weights = 1 / (1 + np.square(residuals / key_frame.tolerances))
        weights = is_visible * key_frame.prior_weights**2 * inlier_weights / key_frame.tolerances**2
        weighted_jacobian = key_frame.jacobian.T * weights
        parameters += np.linalg.solve(
            weighted_jacobian @ key_frame.jacobian + np.diag(_PRIOR_PRECISIONS),
            weighted_jacobian @ residuals - _PRIOR_PRECISIONS * parameters,
        )
        correction = np.eye(3)
        correction[:2] += parameters[:-1].reshape(2, 3) @ normalization
        transform = initial_transform @ correction
    key_frame.prior_weights[:] += _HISTORY_RATE * is_visible * (inlier_weights - key_frame.prior_weights)
    return key_frame.to_first @ np.linalg.inv(transform), float(is_visible.mean())
