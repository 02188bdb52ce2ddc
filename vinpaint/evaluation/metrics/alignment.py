"""Motion compensation of the previous frame, so that temporal metrics do not count motion as error."""

import math

import cv2
import numpy as np

from vinpaint.evaluation.metrics.differences import convert_to_uint8
from vinpaint.motion.dense_flow import compute_fast_flow

_MAX_FLOW_PIXELS = 640 * 360
_MIN_FLOW_SIDE_PX = 64
"""DIS fails on an image that is only a few patches wide."""
_CONSISTENCY_RELATIVE_TOLERANCE = 0.01
_CONSISTENCY_ABSOLUTE_TOLERANCE = 0.5
"""In squared pixels. With the relative tolerance, the bound of Sundaram et al. 2010 on the forward-backward error."""
_IN_VIEW_THRESHOLD = 191
"""A pixel is in view if more than this, of 255, of its bilinear weight lies inside the previous frame."""


class FrameAlignment:
    """Dense inverse search flow (Kroeger et al. 2016) between two frames, estimated at up to `_MAX_FLOW_PIXELS`."""

    def __init__(self, previous: np.ndarray, current: np.ndarray) -> None:
        height, width = current.shape[:2]
        scale = min(math.sqrt(_MAX_FLOW_PIXELS / (height * width)), 1)
        flow_size = (max(round(width * scale), _MIN_FLOW_SIDE_PX), max(round(height * scale), _MIN_FLOW_SIDE_PX))
        self._frame_size = (width, height)
        self._previous_gray = _resize_to_gray(previous, flow_size)
        self._current_gray = _resize_to_gray(current, flow_size)
        self._backward_flow = compute_fast_flow(self._current_gray, self._previous_gray)
        flow_scale = np.diag([width / flow_size[0], height / flow_size[1]])
        self._full_size_flow = cv2.resize(cv2.transform(self._backward_flow, flow_scale), self._frame_size)

    def warp_previous(self, previous: np.ndarray) -> np.ndarray:
        """Return `previous` warped bilinearly onto the current frame. It may be from another clip with this motion."""
        return _warp_image(previous, self._full_size_flow, cv2.BORDER_REPLICATE)

    def compute_in_view_mask(self) -> np.ndarray:
        """Return the mask of the current pixels whose source lies inside the previous frame."""
        return self._upscale_mask(self._compute_small_in_view_mask())

    def compute_consistent_mask(self) -> np.ndarray:
        """Return the mask of the pixels that are in view and unoccluded, by the forward-backward consistency check."""
        backward_flow = self._backward_flow
        forward_flow = compute_fast_flow(self._previous_gray, self._current_gray)
        forward_flow = _warp_image(forward_flow, backward_flow, cv2.BORDER_REPLICATE)
        squared_motion = _compute_squared_norms(backward_flow) + _compute_squared_norms(forward_flow)
        max_squared_error = _CONSISTENCY_RELATIVE_TOLERANCE * squared_motion + _CONSISTENCY_ABSOLUTE_TOLERANCE
        is_consistent = _compute_squared_norms(backward_flow + forward_flow) <= max_squared_error
        return self._upscale_mask(is_consistent & self._compute_small_in_view_mask())

    def _compute_small_in_view_mask(self) -> np.ndarray:
        coverage = np.full(self._current_gray.shape, 255, np.uint8)
        return _warp_image(coverage, self._backward_flow, cv2.BORDER_CONSTANT) > _IN_VIEW_THRESHOLD

    def _upscale_mask(self, mask: np.ndarray) -> np.ndarray:
        return cv2.resize(mask.view(np.uint8), self._frame_size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def _resize_to_gray(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(convert_to_uint8(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)), size, interpolation=cv2.INTER_AREA)


def _warp_image(image: np.ndarray, flow: np.ndarray, border_mode: int) -> np.ndarray:
    return cv2.remap(image, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, borderMode=border_mode)


def _compute_squared_norms(flow: np.ndarray) -> np.ndarray:
    return flow[..., 0] ** 2 + flow[..., 1] ** 2
