"""Remove flicker and gate weave: the fast, random part of the changes in tone and position between frames.

The changes are accumulated into one path per shot. Its piecewise linear trend is the shot's own motion and lighting,
such as a pan or a fade, and the remainder is removed.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.media import Clip, Frame
from vinpaint.motion.dense_flow import compute_coarse_flow, warp_by_flow
from vinpaint.pipeline.crops import list_fields
from vinpaint.pipeline.rendering import RenderedFrame
from vinpaint.restoration.defects.alignment import create_thumbnail, estimate_tone_change
from vinpaint.restoration.defects.borders import find_picture_rect, measure_borders
from vinpaint.restoration.trend_filter import remove_trend
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

_MAX_ANALYSIS_AREA = 1024 * 768
"""A frame with more pixels is downscaled by an integer factor for the estimates."""
_MIN_ANALYSIS_SIDE = 32
_MAX_TONE_AREA = 160 * 100
"""Of the thumbnails that are aligned to compare tones."""
_MAX_MASKED_FRACTION = 0.25
"""A frame with more defects is not measured."""
_GRID_COLUMN_COUNT = 16
_GRID_ROW_COUNT = 12
_TRACKING_WINDOW = (21, 21)
_MIN_TRACKING_EIGENVALUE = 2e-3
"""A grid point with less texture is not tracked."""
_MIN_TRACKED_POINT_COUNT = 8
_MAX_WEAVE_FRACTION = 0.015
"""The largest correction, relative to the frame's longer side. Larger movements are the camera's."""
_CORRECTION_THREAD_COUNT = 1
"""One thread beside the encoder's. Each holds several float copies of a frame, which the memory budget omits."""


class FrameCorrection(NamedTuple):
    """The deviations of one frame from its shot's trend. Levels range from 0 to 255."""

    dx: float
    dy: float
    log_gain: float
    """Of the contrast around `mean_level`."""
    level_offset: float
    mean_level: float


class UnsteadinessEstimator:
    """Measures the changes between the frames that `observe_frame` receives, in order."""

    def __init__(self, clip: Clip, deflicker: bool, stabilize: bool) -> None:
        self._deflicker = deflicker
        self._stabilize = stabilize
        self._frame_rect = Rect(0, 0, clip.width, clip.height)
        area_factor = int(np.ceil(np.sqrt(self._frame_rect.area / _MAX_ANALYSIS_AREA)))
        self._downscale_factor = min(area_factor, clip.width, clip.height)
        self._changes = np.zeros((clip.frame_count, 4))
        """The first four fields of `FrameCorrection`, since the previous measured frame."""
        self._mean_levels = np.full(clip.frame_count, np.nan)
        """NaN for a frame that is not measured."""
        self._borders = np.zeros((clip.frame_count, 4), int)
        self._previous_luma: np.ndarray | None = None

    def observe_frame(self, frame: Frame, defect_mask: np.ndarray) -> None:
        luma = frame.compute_luma(self._downscale_factor)
        if min(luma.shape) < _MIN_ANALYSIS_SIDE or defect_mask.mean() > _MAX_MASKED_FRACTION:
            return
        self._borders[frame.index] = self._downscale_factor * np.array(measure_borders(luma, includes_edges=False))
        picture = find_picture_rect([measure_borders(luma)], luma.shape)
        self._mean_levels[frame.index] = luma[picture.slices].mean()
        if self._previous_luma is not None:
            previous = self._previous_luma[picture.slices]
            current = luma[picture.slices]
            previous_thumbnail = create_thumbnail(previous, _MAX_TONE_AREA)
            thumbnail = create_thumbnail(current, _MAX_TONE_AREA)
            flow = compute_coarse_flow(thumbnail, previous_thumbnail)
            gain, offset = estimate_tone_change(warp_by_flow(previous_thumbnail, flow), thumbnail)
            mean_level = self._mean_levels[frame.index]
            if self._deflicker:
                self._changes[frame.index, 2:] = np.log(gain), mean_level - (mean_level - offset) / gain
            if self._stabilize:
                shift = _estimate_shift(cv2.addWeighted(previous, gain, previous, 0, offset), current)
                self._changes[frame.index, :2] = self._downscale_factor * shift
        self._previous_luma = luma

    def plan_corrections(self, cuts: Sequence[int], span: range) -> dict[int, tuple[FrameCorrection, Rect]]:
        """Return the correction of each measured frame in `span`, and the area inside its shot's borders."""
        corrections = {}
        max_weave_px = _MAX_WEAVE_FRACTION * max(self._frame_rect.width, self._frame_rect.height)
        for start, stop in pairwise([0, *cuts, len(self._changes)]):
            indices = start + np.flatnonzero(~np.isnan(self._mean_levels[start:stop]))
            if len(indices):
                paths = np.cumsum(self._changes[indices], axis=0)
                deviations = np.column_stack([remove_trend(path, indices) for path in paths.T])
                deviations[:, :2] = deviations[:, :2].clip(-max_weave_px, max_weave_px)
                picture = find_picture_rect(self._borders[indices], (self._frame_rect.height, self._frame_rect.width))
                for index, row in zip(indices.tolist(), np.c_[deviations, self._mean_levels[indices]], strict=True):
                    corrections[index] = FrameCorrection(*row.tolist()), picture
        return {index: correction for index, correction in corrections.items() if index in span}


def correct_frames(
    rendered_frames: Generator[RenderedFrame], clip: Clip, corrections: dict[int, tuple[FrameCorrection, Rect]]
) -> Generator[RenderedFrame]:
    """Yield `rendered_frames` with `corrections` applied to new copies, because later fills read the originals."""
    frame_rect = Rect(0, 0, clip.width, clip.height)

    def correct_frame(rendered: RenderedFrame) -> RenderedFrame:
        if rendered.index not in corrections:
            return rendered
        correction, picture = corrections[rendered.index]
        frame = rendered.frame.copy()
        for field in list_fields(clip):
            rect = field.map_rect(frame_rect)
            pixels = field.select_frame(rendered.frame).read(rect)
            region = pixels[picture.y // field.step : -(-picture.bottom // field.step), picture.slices[1]]
            region[...] = _correct_pixels(region, correction._replace(dy=correction.dy / field.step))
            field.select_frame(frame).write(rect, pixels, np.ones(pixels.shape[:2], bool))
        return replace(rendered, frame=frame)

    with closing(rendered_frames):
        yield from map_in_threads(correct_frame, rendered_frames, _CORRECTION_THREAD_COUNT)


def _correct_pixels(pixels: np.ndarray, correction: FrameCorrection) -> np.ndarray:
    """Return the float RGB or RGBA `pixels` without the deviations in `correction`. Edge pixels are replicated."""
    if correction.dx or correction.dy:
        pixels = cv2.warpAffine(
            pixels,
            np.array([[1, 0, correction.dx], [0, 1, correction.dy]]),
            pixels.shape[1::-1],
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
    gain = np.exp(-correction.log_gain)
    tone_matrix = np.eye(pixels.shape[2], pixels.shape[2] + 1)
    tone_matrix[:3] *= gain
    tone_matrix[:3, -1] = ((1 - gain) * correction.mean_level - correction.level_offset) / 255
    return cv2.transform(pixels, tone_matrix)


def _estimate_shift(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Return the median (dx, dy) of a grid of points from `previous` to `current`, or zeros without enough texture."""
    height, width = current.shape
    columns = (np.arange(_GRID_COLUMN_COUNT) + 0.5) * width / _GRID_COLUMN_COUNT
    rows = (np.arange(_GRID_ROW_COUNT) + 0.5) * height / _GRID_ROW_COUNT
    points = np.dstack(np.meshgrid(columns, rows)).reshape(-1, 2).astype(np.float32)
    tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous, current, points, points.copy(), winSize=_TRACKING_WINDOW, minEigThreshold=_MIN_TRACKING_EIGENVALUE
    )
    shifts = (tracked_points - points)[status.ravel() > 0]
    return np.median(shifts, axis=0) if len(shifts) >= _MIN_TRACKED_POINT_COUNT else np.zeros(2)
