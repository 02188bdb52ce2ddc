"""Dense optical flow by dense inverse search (DIS), and warping by flow fields.

A flow field is a float32 (h, w, 2) array of (dx, dy) displacements in pixels.
"""

from typing import NamedTuple

import cv2
import numpy as np

_MIN_SIDE_PX = 64
"""The smallest image side that is passed to DIS."""
_COARSE_MEDIAN_SIZE_PX = 5


class _DisSettings(NamedTuple):
    """One of OpenCV's DIS presets, and the values that override it."""

    preset: int = cv2.DISOPTICAL_FLOW_PRESET_MEDIUM
    finest_scale: int = 1
    """The flow is estimated at 1 / 2**`finest_scale` of the image size."""
    patch_stride_px: int | None = None
    descent_iterations: int | None = None
    refinement_iterations: int | None = None


_FAST_SETTINGS = _DisSettings(patch_stride_px=4, descent_iterations=12, refinement_iterations=0)
_COARSE_SETTINGS = _DisSettings(
    cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST, finest_scale=0, patch_stride_px=5, descent_iterations=8
)


def downscale_to_gray(image: np.ndarray, scale: float) -> np.ndarray:
    """Convert a float32 RGB(A) image to uint8 grayscale, `scale` times smaller, with no side below `_MIN_SIDE_PX`."""
    size = [max(round(side / scale), _MIN_SIDE_PX) for side in image.shape[1::-1]]
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
    return cv2.convertScaleAbs(gray, alpha=255)


def compute_dense_flow(source: np.ndarray, target: np.ndarray, full_resolution: bool = False) -> np.ndarray:
    """Return the flow from `source` to `target`, both uint8 grayscale.

    Unless `full_resolution` is set, the flow is estimated at half size and upsampled.
    """
    return _run_dis(source, target, _DisSettings(finest_scale=0 if full_resolution else 1))


def compute_fast_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return a less smooth flow than `compute_dense_flow` in under half the time, with equal alignment error."""
    return _run_dis(source, target, _FAST_SETTINGS)


def compute_coarse_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return a median-filtered flow between two thumbnails. It is too coarse to follow a dirt spot."""
    return cv2.medianBlur(_run_dis(source, target, _COARSE_SETTINGS), _COARSE_MEDIAN_SIZE_PX)


def _run_dis(source: np.ndarray, target: np.ndarray, settings: _DisSettings) -> np.ndarray:
    estimator = cv2.DISOpticalFlow.create(settings.preset)
    estimator.setFinestScale(settings.finest_scale)
    if settings.patch_stride_px is not None:
        estimator.setPatchStride(settings.patch_stride_px)
    if settings.descent_iterations is not None:
        estimator.setGradientDescentIterations(settings.descent_iterations)
    if settings.refinement_iterations is not None:
        estimator.setVariationalRefinementIterations(settings.refinement_iterations)
    return estimator.calc(source, target, None)  # type: ignore[call-overload]


def resize_flow(flow: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize `flow` to an image of `shape`, and scale its displacements accordingly."""
    if flow.shape[:2] == shape[:2]:
        return flow
    return cv2.resize(flow * np.divide(shape[1::-1], flow.shape[1::-1], dtype=np.float32), shape[1::-1])


def warp_by_flow(image: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Warp `image` backward: result(p) = image(p + flow(p)), with a replicated border."""
    return cv2.remap(image, flow, None, interpolation | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)


def compose_flows(first_flow: np.ndarray, second_flow: np.ndarray) -> np.ndarray:
    """Return the flow from frame A to C, given `first_flow` from A to B and `second_flow` from B to C."""
    return first_flow + warp_by_flow(second_flow, first_flow)


def advect_flow(flow: np.ndarray, time_fraction: float) -> np.ndarray:
    """Move each vector from p to p + time_fraction * flow(p), approximated by two fixed-point iterations."""
    return warp_by_flow(flow, -time_fraction * warp_by_flow(flow, -time_fraction * flow))


def make_coordinate_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Return the (x, y) coordinates of each pixel of an image of `shape`, as float32 (h, w, 2)."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in shape[:2])
    return (columns + 1j * rows[:, None]).view(np.float32).reshape(*shape[:2], 2)  # Faster than interleaving planes.
