"""Conversion of whole frames between pixel formats, color matrices and ranges."""

from dataclasses import replace

import av
import numpy as np
from av.video.reformatter import Interpolation

from vinpaint.errors import InputError
from vinpaint.media.color import (
    BT709,
    BT2020,
    FULL,
    LEFT_LOCATION,
    LIMITED,
    RGB,
    ColorTags,
    compute_rgb_matrices,
    get_peak_value,
)
from vinpaint.media.filters import FilterChain
from vinpaint.media.pixel_formats import (
    SampleFormat,
    array_to_av_frame,
    av_frame_to_array,
    get_component_views,
    get_editable_format,
    get_sample_format,
    has_layout,
)

_SWSCALE_FLAGS = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_SWSCALE_FLAGS |= Interpolation.FULL_CHR_H_INP
_FIELD_BLOCK_ROWS = 4
"""The scale filter rejects interlaced 4:2:0 unless the height is a multiple of this, which NTSC's 486 is not."""
_SWSCALE_MATRICES = {0: None, 1: "ITU709", 4: "FCC", 5: "ITU601", 6: "ITU601", 7: "SMPTE240M", 9: "BT2020"}


def make_editable(frame: av.VideoFrame) -> av.VideoFrame:
    """Return `frame` in a pixel format that `Frame` supports. Most decoded frames are returned unchanged."""
    pixel_format = frame.format.name
    sample_format = get_sample_format(pixel_format)
    if sample_format.is_float and sample_format.depth == 16:
        # swscale would clip these to 0..1.
        samples = av_frame_to_array(frame).astype(np.float32)
        result = array_to_av_frame(samples[..., [0, 0, 0, 1]] if samples.shape[2] == 2 else samples)
    elif not has_layout(pixel_format):
        if frame.format.has_palette:
            sample_format = replace(sample_format, has_alpha=min(bytes(frame.planes[1])[3::4]) < 255)
        return frame.reformat(format=get_editable_format(sample_format), interpolation=_SWSCALE_FLAGS, threads=1)
    elif frame.planes[0].line_size < 0:
        result = copy_frame(frame)
    else:
        return frame
    ColorTags.from_av(frame).apply_to(result)
    return result


def copy_frame(frame: av.VideoFrame) -> av.VideoFrame:
    """Return a copy of the samples of an editable `frame`, without its tags and side data."""
    result = av.VideoFrame(frame.width, frame.height, frame.format.name)
    for target, source in zip(get_component_views(result), get_component_views(frame), strict=True):
        target[...] = source
    return result


def downscale_frame(frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    """Return `frame` scaled to `width` x `height` by area averaging, in the same pixel format."""
    return frame.reformat(width, height, interpolation=Interpolation.AREA, threads=1)


def get_converted_color_tags(color_tags: ColorTags, source: SampleFormat, target: SampleFormat) -> ColorTags:
    """Return the tags of a frame with `color_tags` after `convert_frame` converts it from `source` to `target`."""
    if source.chroma_block == (1, 1) != target.chroma_block:
        # Players assume left siting, and swscale would subsample to the center.
        color_tags = replace(color_tags, chroma_location=LEFT_LOCATION)
    if source.model == target.model:
        return color_tags
    if target.model == "yuv":
        return replace(color_tags, matrix=BT2020 if color_tags.primaries == BT2020 else BT709, range=LIMITED)
    return ColorTags(RGB if target.model == "rgb" else BT709, FULL, color_tags.primaries, color_tags.transfer)


def convert_frame(
    frame: av.VideoFrame, color_tags: ColorTags, pixel_format: str, target_tags: ColorTags | None = None
) -> av.VideoFrame:
    """Convert `frame`, whose tags are `color_tags`, to `pixel_format` and to the range and matrix of `target_tags`.

    `target_tags` defaults to the result of `get_converted_color_tags`. Primaries and transfer never change.
    """
    source_format = get_sample_format(frame.format.name)
    target_format = get_sample_format(pixel_format)
    size = (frame.width, frame.height)
    target_tags = target_tags or get_converted_color_tags(color_tags, source_format, target_format)
    input_tags = color_tags.resolve_defaults(source_format, *size)
    output_tags = target_tags.resolve_defaults(target_format, *size)
    changes_matrix = target_format.model == "yuv" and (
        source_format.model != "yuv" or input_tags.matrix != output_tags.matrix
    )
    if frame.format.name == pixel_format and input_tags.range == output_tags.range and not changes_matrix:
        return frame
    if (
        source_format.model == "grey"
        and input_tags.range == LIMITED
        and (target_format.model != "grey" or output_tags.range == FULL)
    ):
        frame = _expand_gray_range(frame, input_tags)
        input_tags = replace(input_tags, range=FULL)
    if input_tags.matrix not in _SWSCALE_MATRICES:
        if target_format.model == "rgb" or changes_matrix:
            raise InputError(
                f"colour matrix {input_tags.matrix} of ITU-T H.273 cannot be converted; write H.264, HEVC or FFV1"
            )
        input_tags = replace(input_tags, matrix=BT709)
    if source_format.chroma_block == (1, 1):
        # swscale takes the output's siting from the input frame.
        input_tags = replace(input_tags, chroma_location=output_tags.chroma_location)
    input_tags.apply_to(frame)
    if frame.interlaced_frame:
        # `reformat` resamples chroma across both fields. The scale filter converts each field separately.
        arguments = f"interl=1:flags={int(_SWSCALE_FLAGS)}:out_range={output_tags.range}"
        if changes_matrix:
            arguments += f":out_color_matrix={output_tags.matrix}"
        filters = [("scale", arguments)]
        if frame.height % _FIELD_BLOCK_ROWS:
            filters += [("format", pixel_format), ("crop", f"iw:{frame.height}:0:0:exact=1")]
            frame = _pad_fields(frame)
            input_tags.apply_to(frame)
        result = FilterChain(filters, output_format=pixel_format)(frame)
    else:
        matrix = _SWSCALE_MATRICES[output_tags.matrix] if changes_matrix else None
        result = frame.reformat(
            format=pixel_format,
            dst_colorspace=matrix,
            dst_color_range=output_tags.range,
            interpolation=_SWSCALE_FLAGS,
            threads=1,
        )
    target_tags.apply_to(result)
    return result


def _pad_fields(frame: av.VideoFrame) -> av.VideoFrame:
    """Return `frame` extended to a multiple of `_FIELD_BLOCK_ROWS` rows by repeating the last row of each field."""
    result = av.VideoFrame(frame.width, frame.height + -frame.height % _FIELD_BLOCK_ROWS, frame.format.name)
    for target, source in zip(get_component_views(result), get_component_views(frame), strict=True):
        target[: len(source)] = source
        for row in range(len(source), len(target)):
            target[row] = target[max(row - 2, 0)]
    return result


def _expand_gray_range(frame: av.VideoFrame, color_tags: ColorTags) -> av.VideoFrame:
    """Convert limited-range gray to full range, which swscale assumes for all gray input."""
    sample_format = get_sample_format(frame.format.name)
    result = copy_frame(frame)
    gray = get_component_views(result)[0]
    gain, _, _, offset = compute_rgb_matrices(sample_format, color_tags)[0][0]
    gray[...] = np.clip(gray * gain + offset, 0, 1) * get_peak_value(sample_format) + 0.5
    return result


def compute_conversion_loss(source: SampleFormat, target: SampleFormat) -> tuple[bool, bool, int, bool]:
    """Return a sort key for converting `source` to `target`, with the most severe loss first.

    The fields are (loses color, loses alpha, lost bits of depth, loses chroma resolution).
    """
    is_coarser = any(
        target_size > source_size
        for source_size, target_size in zip(source.chroma_block, target.chroma_block, strict=True)
    )
    return (
        target.model == "grey" != source.model,
        source.has_alpha and not target.has_alpha,
        max(source.depth - target.depth, 0),
        is_coarser and source.model != "grey",
    )
