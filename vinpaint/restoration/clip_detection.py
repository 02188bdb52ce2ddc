"""Run defect detection on a clip: in display orientation, field by field, and downscaled if it is larger than 2K."""

from collections import Counter
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import repeat, tee

import cv2
import numpy as np

from vinpaint.media import Clip, Frame
from vinpaint.media.color import get_peak_value
from vinpaint.media.pixel_formats import get_component_views, get_sample_format
from vinpaint.pipeline.crops import FieldSelector, list_fields
from vinpaint.restoration.defects import CONTEXT_FRAME_COUNT, DetectorFrame, FrameDefects, detect_defects

MAX_DETECTION_AREA = 2048 * 1556
"""A frame with more pixels is downscaled by an integer factor."""
_MIN_CHROMA_ROWS = 160
"""Chroma is subsampled with the largest stride that leaves this many rows."""
_PREFETCH_FRAME_COUNT = 2
_CR_GREEN_WEIGHT = 0.42
_CR_BLUE_WEIGHT = 0.08


def detect_clip_defects(clip: Clip, span: range, kinds: Collection[str], sensitivity: float) -> Generator[FrameDefects]:
    """Yield the defects of every frame of `clip`, in stored orientation. Frames outside `span` have none."""
    fields = list_fields(clip)
    area_factor = int(np.ceil(np.sqrt(clip.width * clip.height / MAX_DETECTION_AREA)))
    downscale_factor = min(area_factor, clip.width, clip.height // len(fields))
    first_index = max(span.start - CONTEXT_FRAME_COUNT, 0)
    no_defects = FrameDefects(np.zeros((clip.height, clip.width), bool), {})
    to_display = clip.orientation.uncropped.to_display

    def detect_in_field(frames: Iterable[Frame], field: FieldSelector) -> Generator[FrameDefects]:
        inputs = (
            DetectorFrame(
                to_display(field.select_frame(frame).compute_luma(downscale_factor)), to_display(_sample_chroma(frame))
            )
            for frame in frames
        )
        return detect_defects(inputs, kinds, sensitivity)

    yield from repeat(no_defects, span.start)
    with ExitStack() as stack:
        frame_range = range(first_index, span.stop + CONTEXT_FRAME_COUNT)
        frames = stack.enter_context(closing(clip.prefetch_frames(frame_range, _PREFETCH_FRAME_COUNT)))
        streams = tee(frames, len(fields)) if len(fields) > 1 else [frames]
        detectors = [
            stack.enter_context(closing(detect_in_field(stream, field)))
            for stream, field in zip(streams, fields, strict=True)
        ]
        for index, field_defects in zip(range(first_index, span.stop), zip(*detectors, strict=True), strict=False):
            if index in span:
                yield _merge_fields(clip, fields, field_defects, downscale_factor)
    yield from repeat(no_defects, clip.frame_count - span.stop)


def _merge_fields(
    clip: Clip, fields: Sequence[FieldSelector], field_defects: Sequence[FrameDefects], downscale_factor: int
) -> FrameDefects:
    """Interleave the fields' masks at full size in stored orientation, and keep the larger count of each kind."""
    mask = np.empty((clip.height, clip.width), bool)
    counts = Counter[str]()
    for field, defects in zip(fields, field_defects, strict=True):
        field_rows = mask[field.first :: field.step]
        field_mask: np.ndarray = clip.orientation.uncropped.to_stored(defects.mask).view(np.uint8)
        if downscale_factor != 1:
            field_mask = cv2.resize(field_mask, field_rows.shape[::-1], interpolation=cv2.INTER_NEAREST)
        field_rows[...] = field_mask
        counts |= Counter(defects.counts)
    return FrameDefects(mask, dict(counts))


def _sample_chroma(frame: Frame) -> np.ndarray:
    """Approximate `DetectorFrame.chroma` from a subsample of the stored values, which avoids a color conversion."""
    sample_format = get_sample_format(frame.av_frame.format.name)
    planes = get_component_views(frame.av_frame)[:3]
    if sample_format.model == "grey":
        return np.zeros((1, 1, 2), np.float32)
    stride = max(len(planes[1]) // _MIN_CHROMA_ROWS, 1)
    peak_value = get_peak_value(sample_format)
    gain = np.float32(255 / peak_value)
    if sample_format.model == "yuv":
        return np.dstack([plane[::stride, ::stride] * gain - 128 for plane in planes[1:]])
    red, green, blue = (np.nan_to_num(plane[::stride, ::stride].clip(0, peak_value)) * gain for plane in planes)
    return np.dstack([blue / 2 - green / 3 - red / 6, red / 2 - green * _CR_GREEN_WEIGHT - blue * _CR_BLUE_WEIGHT])
