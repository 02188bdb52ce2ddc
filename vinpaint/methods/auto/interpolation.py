"""Motion-compensated interpolation of a short-lived hole from earlier and later frames.

Dense flow is measured between an earlier and a later frame. The motion between them is assumed to be linear in time,
except for camera shake, which is estimated from the visible pixels of the target frame.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.motion.affine_fitting import fit_weighted_affine_flow
from vinpaint.motion.camera import downscale_transform
from vinpaint.motion.dense_flow import (
    advect_flow,
    compose_flows,
    compute_dense_flow,
    downscale_to_gray,
    make_coordinate_grid,
    resize_flow,
    warp_by_flow,
)

type _GaussianMixture = tuple[tuple[float, float], ...]
"""The (weight, sigma) of each term in a sum of Gaussian blurs."""

# Blend weights are relative to 1 for real pixels that agree in both source frames.
_INITIAL_FILL_WEIGHT = 0.001
_FILLED_SOURCE_WEIGHT = 0.02
_ONE_SIDED_WEIGHT = 0.2
"""The factor that remains where only one of the two source pixels is real."""
_AGREEMENT_SCALE = 0.01
"""The gray difference between the two sources, from 0 to 1, at which their weight falls to a quarter."""
_DEFAULT_DIFFERENCE = 0.05
"""Used where one source lies outside its frame."""
_WEIGHT_EPSILON = 1e-9
_LOCAL_SIGMA_PX = 2
"""The window over which texture, matching error and source differences are averaged."""

_SHAKE_HOLE_MARGIN_PX = 4
_MIN_SHAKE_VALIDITY = 0.3
"""The lower limit on the less valid source's factor in the weight of a flow sample."""
_SHAKE_STRIDE_PX = 4
_SHAKE_RESIDUAL_BLURS = ((1, 1), (0.1, 6))
_SHAKE_RESIDUAL_DAMPING = 0.02

_SEAM_BLURS = ((1, 1), (0.1, 3), (0.01, 10))
_SEAM_DAMPING = 0.003


class NeighborFrame(NamedTuple):
    """A source frame, in the crop coordinates of the target frame."""

    image: np.ndarray
    """(h, w, C), with an initial fill in `hole`."""
    hole: np.ndarray
    time_offset: int
    """Its frame index minus that of the target frame."""
    camera: np.ndarray
    """The approximate 3x3 transform from a position in the target frame to the position in `image`."""


class _Endpoint(NamedTuple):
    """A source frame, with its gray levels and its visible fraction at motion resolution."""

    frame: NeighborFrame
    gray: np.ndarray
    validity: np.ndarray


def fill_by_interpolation(
    image: np.ndarray, hole: np.ndarray, earlier: Sequence[NeighborFrame], later: Sequence[NeighborFrame], scale: int
) -> np.ndarray:
    """Return `image` with the initial fill in `hole` replaced by an interpolation between `earlier` and `later`.

    Motion is measured at 1 / `scale` of the resolution.
    """
    gray = downscale_to_gray(image, scale)

    def downscale_mask(mask: np.ndarray) -> np.ndarray:
        return cv2.resize(mask.astype(np.float32), gray.shape[::-1], interpolation=cv2.INTER_AREA)

    def create_endpoint(frame: NeighborFrame) -> _Endpoint:
        return _Endpoint(frame, downscale_to_gray(frame.image, scale), 1 - downscale_mask(frame.hole))

    small_hole = downscale_mask(hole) > 0
    blend = image * np.float32(_INITIAL_FILL_WEIGHT)
    weight_sum = np.full(hole.shape, _INITIAL_FILL_WEIGHT, np.float32)
    for start, end in product(map(create_endpoint, earlier), map(create_endpoint, later)):
        for flows in _generate_flow_hypotheses(gray, small_hole, start, end, scale):
            weights = _compute_endpoint_weights(start, end, flows)
            for endpoint, flow, small_weight in zip((start, end), flows, weights, strict=True):
                weight = cv2.resize(small_weight, hole.shape[::-1])
                warped = warp_by_flow(endpoint.frame.image, resize_flow(flow, hole.shape), cv2.INTER_CUBIC)
                blend += weight[..., None] * warped
                weight_sum += weight
    blend /= weight_sum[..., None]
    return np.where(hole[..., None], blend + _extrapolate_error(image - blend, hole, scale), image)


def _generate_flow_hypotheses(
    gray: np.ndarray, hole: np.ndarray, start: _Endpoint, end: _Endpoint, scale: int
) -> Iterator[list[np.ndarray]]:
    """Yield two estimates of the flows from the target frame to [`start`, `end`].

    The first is initialized with the camera motion, and the second with zero motion.
    """
    phase = start.frame.time_offset / (start.frame.time_offset - end.frame.time_offset)
    grid = make_coordinate_grid(gray.shape)
    camera_transform = downscale_transform(end.frame.camera @ np.linalg.inv(start.frame.camera), scale)
    camera_flow = cv2.transform(grid, camera_transform[:2]) - grid
    forward_flow = compose_flows(compute_dense_flow(start.gray, warp_by_flow(end.gray, camera_flow)), camera_flow)
    backward_flow = compute_dense_flow(end.gray, start.gray)
    total_flows = advect_flow(forward_flow, phase), -advect_flow(backward_flow, 1 - phase)
    hypotheses = [[-phase * flow, (1 - phase) * flow] for flow in total_flows]

    start_flow, end_flow = hypotheses[0]
    predicted = cv2.addWeighted(
        warp_by_flow(start.gray, start_flow), 1 - phase, warp_by_flow(end.gray, end_flow), phase, 0
    )
    validities = warp_by_flow(start.validity, start_flow), warp_by_flow(end.validity, end_flow)
    is_measurable = ~dilate(hole, _SHAKE_HOLE_MARGIN_PX) * _is_in_frame(start_flow) * _is_in_frame(end_flow)
    reliability = is_measurable * np.maximum(*validities) * np.minimum(*validities).clip(_MIN_SHAKE_VALIDITY)
    shake_flow = _estimate_shake(np.where(hole, predicted, gray), predicted, reliability)
    for flows in hypotheses:
        yield [compose_flows(shake_flow, flow) for flow in flows]


def _estimate_shake(gray: np.ndarray, predicted: np.ndarray, reliability: np.ndarray) -> np.ndarray:
    """Return the flow from `gray` to `predicted`: measured where `reliability` is high, and affine elsewhere."""
    flow = compute_dense_flow(gray, predicted)
    predicted_levels = predicted.astype(np.float32)
    texture = _blur_map(np.abs(cv2.Laplacian(predicted_levels, -1)), _LOCAL_SIGMA_PX)
    error = _blur_map(np.abs(warp_by_flow(predicted_levels, flow) - gray), _LOCAL_SIGMA_PX)
    samples = np.s_[_SHAKE_STRIDE_PX // 2 :: _SHAKE_STRIDE_PX, _SHAKE_STRIDE_PX // 2 :: _SHAKE_STRIDE_PX]
    weights = (reliability * texture / (texture + error + 1))[samples]
    flow = flow[samples]
    positions = (2 * make_coordinate_grid(gray.shape)[samples] - gray.shape[::-1]) / max(gray.shape)
    affine_flow = fit_weighted_affine_flow(flow, weights, positions)
    residual_sums = np.dstack([(flow - affine_flow) * weights[..., None], weights]).astype(np.float32)
    residual_flow = _convolve_normalized(residual_sums, _SHAKE_RESIDUAL_BLURS, _SHAKE_RESIDUAL_DAMPING)
    return cv2.resize((affine_flow + residual_flow).astype(np.float32), gray.shape[::-1])


def _compute_endpoint_weights(start: _Endpoint, end: _Endpoint, flows: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the blend weights of `start` and `end`.

    Their sum is high where both sources are real and agree. It is split in proportion to validity / temporal distance.
    """
    start_flow, end_flow = flows
    start_in_frame = _is_in_frame(start_flow)
    end_in_frame = _is_in_frame(end_flow)
    start_validity = start_in_frame * (warp_by_flow(start.validity, start_flow) + _FILLED_SOURCE_WEIGHT)
    end_validity = end_in_frame * (warp_by_flow(end.validity, end_flow) + _FILLED_SOURCE_WEIGHT)
    difference = cv2.absdiff(warp_by_flow(start.gray, start_flow), warp_by_flow(end.gray, end_flow))
    difference = _blur_map(difference.astype(np.float32) / 255, _LOCAL_SIGMA_PX)
    difference = np.where(start_in_frame & end_in_frame, difference, _DEFAULT_DIFFERENCE)
    agreement = (_AGREEMENT_SCALE / (difference + _AGREEMENT_SCALE)) ** 2
    pair_weight = (
        agreement
        * (_ONE_SIDED_WEIGHT + np.minimum(start_validity, end_validity))
        * np.maximum(start_validity, end_validity)
        / (end.frame.time_offset - start.frame.time_offset)
    )
    start_score = start_validity / abs(start.frame.time_offset)
    end_score = end_validity / abs(end.frame.time_offset)
    return [pair_weight * score / (start_score + end_score + _WEIGHT_EPSILON) for score in (start_score, end_score)]


def _extrapolate_error(error: np.ndarray, hole: np.ndarray, scale: int) -> np.ndarray:
    """Return the smoothed `error` (h, w, C) of the visible pixels, decaying to 0 inside `hole`."""
    small_size = [-(-side // scale) for side in hole.shape[::-1]]
    validity = (~hole).astype(np.float32)[..., None]
    sums = cv2.resize(np.dstack([error * validity, validity]), small_size, interpolation=cv2.INTER_AREA)
    return cv2.resize(_convolve_normalized(sums, _SEAM_BLURS, _SEAM_DAMPING), hole.shape[::-1])


def _convolve_normalized(sums: np.ndarray, blurs: _GaussianMixture, damping: float) -> np.ndarray:
    """Return blur(weighted values) / (blur(weights) + `damping`). The last channel of `sums` holds the weights."""
    blurred = reduce(np.add, (weight * _blur_map(sums, sigma) for weight, sigma in blurs))
    return blurred[..., :-1] / (blurred[..., -1:] + damping)


def _is_in_frame(flow: np.ndarray) -> np.ndarray:
    """Return (h, w) bool: `flow` points to a position inside the frame."""
    height, width = flow.shape[:2]
    return cv2.inRange(make_coordinate_grid(flow.shape) + flow, (-0.5, -0.5), (width - 0.5, height - 0.5)) > 0


def _blur_map(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)
