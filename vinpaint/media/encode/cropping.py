"""Applying a container's cropping to the frames, for outputs that cannot store it."""

from dataclasses import replace

import av

from vinpaint.media.conversion import convert_frame
from vinpaint.media.filters import FilterChain
from vinpaint.media.frame_format import TOP_FIRST, FrameFormat
from vinpaint.media.pixel_formats import get_editable_format


def crop_frame_format(frame_format: FrameFormat) -> FrameFormat:
    """Return the format of the visible part of frames that have `frame_format`."""
    crop = frame_format.orientation.crop
    if not any(crop):
        return frame_format
    visible = crop.get_rect(frame_format.width, frame_format.height)
    # Removing an odd number of rows at the top swaps the fields. AVFieldOrder pairs the two orders in its lowest bit.
    field_order = frame_format.field_order ^ (crop.top & 1) if frame_format.interlaced else frame_format.field_order
    return replace(
        frame_format,
        width=visible.width,
        height=visible.height,
        color_tags=frame_format.resolved_color_tags,  # An untagged matrix is inferred from the size, which changes.
        orientation=frame_format.orientation.uncropped,
        field_order=field_order,
    )


def splits_chroma_blocks(frame_format: FrameFormat) -> bool:
    """Return whether the visible frame starts inside a chroma block, so that cropping must resample chroma."""
    block_height, block_width = frame_format.sample_format.chroma_block
    if frame_format.interlaced and block_height > 1:
        block_height *= 2  # Each field has its own chroma rows.
    return bool(frame_format.orientation.crop.top % block_height or frame_format.orientation.crop.left % block_width)


class FrameCropper:
    """Crops frames that have `frame_format`. The result is 4:4:4 if `splits_chroma_blocks`."""

    def __init__(self, frame_format: FrameFormat) -> None:
        self._colour = frame_format.color_tags
        self._pixel_format = frame_format.pixel_format
        if splits_chroma_blocks(frame_format):
            self._pixel_format = get_editable_format(replace(frame_format.sample_format, chroma_block=(1, 1)))
        rect = frame_format.orientation.crop.get_rect(frame_format.width, frame_format.height)
        steps = [("crop", f"{rect.width}:{rect.height}:{rect.x}:{rect.y}:exact=1")]
        if frame_format.interlaced:
            steps.append(("setfield", "tff" if crop_frame_format(frame_format).field_order in TOP_FIRST else "bff"))
        self._filters = FilterChain(steps)

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        return self._filters(convert_frame(frame, self._colour, self._pixel_format))
