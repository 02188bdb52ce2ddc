"""Completion of the figures in front of the plate, by a recursive filter that runs in both directions of time.

Each frame has an estimate of its own, which interpolates the visible part of the figures. The filter moves the previous
frame's estimate along the foreground warp, and blends the two by their uncertainties. An uncertainty is a distance in
pixels: it rises with the depth in the hole for an interpolated value, and with every step for a propagated one. So a
figure keeps its real pixels while its motion is reliable, and otherwise turns smooth but keeps a definite outline.
"""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import compute_inner_distance, dilate
from vinpaint.imaging.blending import WEIGHT_EPSILON, diffuse_values, fill_with_membrane
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.figure_interpolation import interpolate_figures
from vinpaint.methods.sltpvi.figures import get_figure_mask
from vinpaint.methods.sltpvi.matting import compute_opacity, round_outline
from vinpaint.methods.sltpvi.pixel_states import (
    BACKGROUND_WARP,
    DIRECTIONS,
    FOREGROUND_WARP,
    SYNTHESIZED,
    SYNTHESIZED_COST,
)
from vinpaint.methods.sltpvi.plate import FigureLayer
from vinpaint.motion.dense_flow import make_coordinate_grid
from vinpaint.motion.mesh import interpolate_at_pixels
from vinpaint.motion.tracing import TRACK_COST, TRACK_DX, TRACK_DY, TRACK_FRAME
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

# The channels of `_Estimate.values`.
_COLOR = np.s_[..., :3]
_COVERAGE = np.s_[..., 3]
# The channels of `_Estimate.ratings`.
_COLOR_UNCERTAINTY = np.s_[..., 0]
_COVERAGE_UNCERTAINTY = np.s_[..., 1]
_SOURCE_FRACTION = np.s_[..., 2]  # The part of the color that comes from the end of the track.

_MIN_UNCERTAINTY_PX = 0.5
_MAX_DEPTH_PX = 100
_CONTEXT_PX = 4
_MIN_INTERPOLATED_COVERAGE = 0.1
"""Farther from a figure, its color is extended by a membrane."""
# The uncertainty of an interpolated value, for each pixel of distance from the nearest visible one.
_COLOR_DEPTH_GAIN = 2
_COVERAGE_DEPTH_GAIN = 2.5
_SYNTHESIZED_DEPTH_GAIN = 0.5

# The rise of the uncertainties in one step, for color and for coverage.
_STEP_COSTS_PX = np.array([0.05, 0.2], np.float32)
_SPEED_GAINS = np.array([0.1, 0.05], np.float32)
_STRAIN_GAINS = np.array([0.5, 1], np.float32)
_COLOR_ERROR_GAIN = 50
_COVERAGE_ERROR_GAIN = 3
_NOISE_LEVEL = 0.01
"""A smaller color error on the boundary does not raise the uncertainty."""

_CORRECTION_GAIN = 0.5
"""The fraction of the error on the boundary that is removed from a propagated estimate."""
_BACKGROUND_BOUNDARY_WEIGHT = np.float32(0.1)
"""The weight with which background on the boundary pulls the color correction toward 0."""
_FULL_ROUNDING_UNCERTAINTY_PX = 20
_CUBIC_FRACTION = 2 / 3
"""This mix of OpenCV's cubic and linear kernels amplifies no frequency, so it is stable when it is repeated."""

# A weight is proportional to the uncertainty to the negative of these powers.
_COLOR_POWER = 3
_COVERAGE_POWER = 2
_DIRECTION_POWER = 1.5
_CONFLICT_GAIN = 2
"""Where two equally certain directions disagree completely, a quarter of this is the weight of the interpolation."""
# Where figures enclose a pixel, the plate must not show through, as it may contain an object that has since left.
_MIN_ENCLOSED_COVERAGE = 0.5
_ENCLOSURE_GAIN = 4
_MIN_FIGURE_COVERAGE = 0.5
"""The filter stops in a frame in which no figure touches the holes and no coverage in them reaches this."""


class _Estimate(NamedTuple):
    """The figures of one frame, at motion resolution."""

    values: np.ndarray
    """(h, w, 4). The color extends beyond the outline."""
    ratings: np.ndarray
    """(h, w, 3)."""
    tracks: np.ndarray
    """(h, w, 4): to the source of the color. The cost only tells a real source from a synthesized one."""

    def crop_to_rect(self, rect: Rect) -> _Estimate:
        """Return a view of `rect`."""
        return _Estimate(*(array[rect.slices] for array in self))

    def convert_depth(self, depth: int) -> _Estimate:
        """Return a copy with the OpenCV element type `depth`."""
        return _Estimate(*(_convert_array(array, depth) for array in self))


def complete_figures(aligned: AlignedWindow) -> dict[int, FigureLayer]:
    """Return the figures inside the holes, by the index of each frame that has any."""
    contact_indices = np.flatnonzero(aligned.has_figure_contact).tolist()
    interpolations = dict(
        zip(contact_indices, map_in_threads(partial(_interpolate_holes, aligned), contact_indices), strict=True)
    )
    forward, backward = map_in_threads(partial(_run_filter, aligned, interpolations), DIRECTIONS)
    layers = {}
    for index in sorted(forward.keys() | backward.keys()):
        estimates = [
            results.pop(index).convert_depth(cv2.CV_32F) for results in (forward, backward) if index in results
        ]
        hole = aligned.crop_holes(index, aligned.find_hole_rect(index))
        layer = _merge_directions(estimates, interpolations.pop(index, None), hole)
        if layer.opacity[hole].any():
            layers[index] = layer
    return layers


def _interpolate_holes(aligned: AlignedWindow, frame_index: int) -> np.ndarray:
    """Return `interpolate_figures` for the hole rectangle of a frame."""
    aligned.window.tick()
    rect = aligned.find_hole_rect(frame_index)
    context = rect.expand(_CONTEXT_PX).intersection(aligned.bounds)
    image = aligned.images[frame_index][context.slices]
    figure = get_figure_mask(aligned, frame_index, context)
    values = interpolate_figures(image, figure, aligned.crop_holes(frame_index, context))
    return _convert_array(values[rect.to_relative(context).slices], cv2.CV_16F)


def _convert_array(array: np.ndarray, depth: int) -> np.ndarray:
    """Return a copy with the OpenCV element type `depth`. OpenCV converts half precision faster than NumPy."""
    return cv2.addWeighted(array, 1, array, 0, 0, dtype=depth)


def _run_filter(aligned: AlignedWindow, interpolations: dict[int, np.ndarray], direction: int) -> dict[int, _Estimate]:
    """Return the estimate in each frame's hole rectangle, from that frame and those in `direction` from it."""
    results = {}
    previous = None
    frame_indices = range(len(aligned.holes))[:: 1 - 2 * direction]
    for index, next_index in zip(frame_indices, [*frame_indices[1:], frame_indices[-1]], strict=True):
        if previous is None and not aligned.has_figure_contact[[index, next_index]].any():
            continue
        aligned.window.tick()
        rect = aligned.find_hole_rect(index)
        current = _create_estimate(aligned, index, interpolations.get(index))
        if previous is not None and rect.area:
            prediction = _predict_frame(aligned, previous, index, direction, rect)
            _update_estimate(current.crop_to_rect(rect), prediction, aligned.crop_holes(index, rect))
        if rect.area:
            results[index] = current.crop_to_rect(rect).convert_depth(cv2.CV_16F)
        has_figure = (current.values[_COVERAGE][aligned.holes[index]] >= _MIN_FIGURE_COVERAGE).any()
        previous = current if has_figure or aligned.has_figure_contact[[index, next_index]].any() else None
    return results


def _create_estimate(aligned: AlignedWindow, frame_index: int, interpolation: np.ndarray | None) -> _Estimate:
    """Return the estimate that a frame gives by itself, over the entire crop."""
    hole = aligned.holes[frame_index]
    figure = get_figure_mask(aligned, frame_index, aligned.bounds)
    is_synthesized = aligned.states[frame_index] == SYNTHESIZED
    has_source = figure | is_synthesized
    images = aligned.images[frame_index]
    values = cv2.cvtColor(images, cv2.COLOR_RGB2RGBA)
    # The outermost pixels of a figure are mixed with the background.
    interior = has_source & ~dilate(~(figure | hole))
    fill_with_membrane(values, ~(interior if interior.any() else has_source))
    values[_COVERAGE] = figure
    if interpolation is not None:
        slices = aligned.find_hole_rect(frame_index).slices
        inner_values = _convert_array(interpolation, cv2.CV_32F)
        is_covered = hole[slices] & (inner_values[_COVERAGE] > _MIN_INTERPOLATED_COVERAGE)
        cv2.copyTo(inner_values, is_covered.view(np.uint8), values[slices])
    overwritten = np.nonzero(has_source & ~interior | is_synthesized)
    values[_COLOR][overwritten] = images[_COLOR][overwritten]

    figure_distance, depth = (np.minimum(compute_inner_distance(mask), _MAX_DEPTH_PX) for mask in (~figure, hole))
    color_gains = np.where(is_synthesized, np.float32(_SYNTHESIZED_DEPTH_GAIN), np.float32(_COLOR_DEPTH_GAIN))
    uncertainties = (
        _MIN_UNCERTAINTY_PX + rise for rise in (color_gains * figure_distance, _COVERAGE_DEPTH_GAIN * depth)
    )
    tracks = np.zeros_like(values)
    tracks[..., TRACK_FRAME] = frame_index
    tracks[is_synthesized, TRACK_COST] = SYNTHESIZED_COST
    return _Estimate(values, cv2.merge([*uncertainties, has_source.astype(np.float32)]), tracks)


def _predict_frame(
    aligned: AlignedWindow, previous: _Estimate, frame_index: int, direction: int, rect: Rect
) -> _Estimate:
    """Return `previous`, the estimate of the adjacent frame in `direction`, moved to `rect` of a frame."""
    mesh = aligned.meshes[FOREGROUND_WARP, direction, frame_index]
    motion = mesh - aligned.meshes[BACKGROUND_WARP, direction, frame_index]
    speed = np.linalg.norm(motion, axis=-1, keepdims=True)
    strain = sum(np.abs(change).sum(axis=-1, keepdims=True) for change in np.gradient(motion, axis=(0, 1)))
    flow = interpolate_at_pixels(mesh, rect)
    positions = make_coordinate_grid(flow.shape) + flow + np.array(rect[:2], np.float32)

    def sample_array(array: np.ndarray, interpolation: int) -> np.ndarray:
        return cv2.remap(array, positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE)

    cubic_values, linear_values = (sample_array(previous.values, mode) for mode in (cv2.INTER_CUBIC, cv2.INTER_LINEAR))
    values = cv2.addWeighted(cubic_values, _CUBIC_FRACTION, linear_values, 1 - _CUBIC_FRACTION, 0)
    ratings = sample_array(previous.ratings, cv2.INTER_LINEAR)
    ratings[..., :2] += interpolate_at_pixels(_STEP_COSTS_PX + _SPEED_GAINS * speed + _STRAIN_GAINS * strain, rect)
    tracks = sample_array(previous.tracks, cv2.INTER_NEAREST)
    tracks[..., TRACK_DX : TRACK_DY + 1] += flow
    return _Estimate(values, ratings, tracks)


def _update_estimate(current: _Estimate, prediction: _Estimate, hole: np.ndarray) -> None:
    """Correct `prediction` by its error on the boundary of `hole`, and blend it into `hole` in `current`."""
    _correct_prediction(prediction, current, hole)
    color_weights = hole * _compute_weights(prediction, current, _COLOR_UNCERTAINTY, _COLOR_POWER)
    coverage_weights = hole * _compute_weights(prediction, current, _COVERAGE_UNCERTAINTY, _COVERAGE_POWER)
    current.values[:] += (prediction.values - current.values) * cv2.merge([*[color_weights] * 3, coverage_weights])
    predicted_fractions = color_weights * prediction.ratings[_SOURCE_FRACTION]
    current_fractions = (1 - color_weights) * current.ratings[_SOURCE_FRACTION]
    is_predicted = (predicted_fractions > current_fractions).view(np.uint8)
    current.tracks[:] = cv2.copyTo(prediction.tracks, is_predicted, current.tracks.copy())
    np.minimum(current.ratings, prediction.ratings, out=current.ratings)
    current.ratings[_SOURCE_FRACTION] = np.maximum(predicted_fractions, current_fractions)


def _correct_prediction(prediction: _Estimate, current: _Estimate, hole: np.ndarray) -> None:
    """Interpolate the error of `prediction` from the boundary of `hole`, reduce it, and add it to the uncertainties."""
    boundary = np.nonzero(dilate(hole) & ~hole)
    errors = current.values[boundary] - prediction.values[boundary]
    is_figure = current.values[_COVERAGE][boundary] > _MIN_FIGURE_COVERAGE
    errors[_COLOR] *= is_figure[:, None]
    magnitudes = np.abs(errors)
    terms = [errors, magnitudes[_COLOR].mean(axis=-1), magnitudes[_COVERAGE], is_figure, np.ones(len(errors))]
    # Half resolution suffices for a smooth interpolation.
    height, width = hole.shape
    sums = np.zeros((-(-height // 2), -(-width // 2), 8), np.float32)
    np.add.at(sums, (boundary[0] // 2, boundary[1] // 2), np.column_stack(terms).astype(np.float32))
    *color_sums, coverage_sum, color_error, coverage_error, figure_count, count = cv2.split(diffuse_values(sums))
    count += WEIGHT_EPSILON
    figure_count += _BACKGROUND_BOUNDARY_WEIGHT * count
    corrections = cv2.merge([*(color_sum / figure_count for color_sum in color_sums), coverage_sum / count])
    color_rise = _COLOR_ERROR_GAIN * np.maximum(color_error / figure_count - _NOISE_LEVEL, 0)
    rises = cv2.merge([color_rise, _COVERAGE_ERROR_GAIN * coverage_error / count, np.zeros_like(count)])

    prediction.values[:] += cv2.resize(_CORRECTION_GAIN * corrections, (width, height))
    coverage = np.clip(prediction.values[_COVERAGE], 0, 1)
    rounding = np.minimum(prediction.ratings[_COVERAGE_UNCERTAINTY] / _FULL_ROUNDING_UNCERTAINTY_PX, 1)
    prediction.values[_COVERAGE] = coverage + rounding * (round_outline(coverage) - coverage)
    prediction.ratings[:] += cv2.resize(rises, (width, height))


def _compute_weights(first: _Estimate, second: _Estimate, channel: tuple, power: float) -> np.ndarray:
    """Return the weight of `first` in a blend with `second`, from the uncertainties in `channel`."""
    return 1 / (1 + cv2.pow(first.ratings[channel] / second.ratings[channel], power))


def _merge_directions(estimates: list[_Estimate], interpolation: np.ndarray | None, hole: np.ndarray) -> FigureLayer:
    """Return the layer from the estimates of one or both directions, and the frame's own `interpolation`."""
    first, last = estimates[0], estimates[-1]
    color_weights = _compute_weights(first, last, _COLOR_UNCERTAINTY, _DIRECTION_POWER)
    coverage_weights = _compute_weights(first, last, _COVERAGE_UNCERTAINTY, _COVERAGE_POWER)
    values = last.values + (first.values - last.values) * cv2.merge([*[color_weights] * 3, coverage_weights])
    coverage = np.ascontiguousarray(values[_COVERAGE])
    interpolated = 0 if interpolation is None else _convert_array(interpolation, cv2.CV_32F)[_COVERAGE]
    conflict = np.abs(first.values[_COVERAGE] - last.values[_COVERAGE]) * coverage_weights * (1 - coverage_weights)
    coverage += _CONFLICT_GAIN * conflict * (interpolated - coverage)
    np.maximum(coverage, _ENCLOSURE_GAIN * (interpolated - _MIN_ENCLOSED_COVERAGE), out=coverage)
    tracks = np.stack([first.tracks, last.tracks])
    tracks[..., TRACK_COST] += [first.ratings[_COLOR_UNCERTAINTY], last.ratings[_COLOR_UNCERTAINTY]]
    source_weights = [
        color_weights * first.ratings[_SOURCE_FRACTION],
        (1 - color_weights) * last.ratings[_SOURCE_FRACTION],
    ]
    opacity = compute_opacity(np.minimum(coverage, 1), hole)
    return FigureLayer(
        *(array.astype(np.float16) for array in (values[_COLOR], opacity, tracks, np.stack(source_weights)))
    )
