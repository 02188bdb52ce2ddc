"""Encoding of one frame as an image file."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2

from vinpaint.media.clip import Clip
from vinpaint.media.color import BT709, FULL, RGB, SRGB_TRANSFER, UNSPECIFIED
from vinpaint.media.conversion import compute_conversion_loss, convert_frame
from vinpaint.media.decode.image_clip import detect_image_codec, swap_red_and_blue
from vinpaint.media.encode.image_metadata import copy_dpx_header
from vinpaint.media.ffmpeg_io import read_input_bytes
from vinpaint.media.formats import png, tiff
from vinpaint.media.frame_format import SIDE_DATA_NAMES, FrameFormat
from vinpaint.media.pixel_formats import SampleFormat, array_to_av_frame, av_frame_to_array, get_sample_format

IMAGE_CODECS = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".dpx": "dpx",
    ".exr": "exr",
    ".bmp": "bmp",
    ".tga": "targa",
}

_INTEGER_FORMATS = ("gray", "ya8", "rgb24", "rgba", "gray16le", "ya16le", "rgb48le", "rgba64le")
_FLOAT_FORMATS = ("grayf32le", "gbrpf32le", "gbrapf32le")
# The pixel formats of each codec, in order of increasing capacity.
_PIXEL_FORMATS = {
    "png": _INTEGER_FORMATS,
    "tiff": (*_INTEGER_FORMATS, *_FLOAT_FORMATS),
    "dpx": ("gray", "rgb24", "rgba", "gbrp10le", "gbrp12le", "gray16le", "rgb48le", "rgba64le"),
    "exr": _FLOAT_FORMATS,
    "bmp": ("gray", "bgr24", "bgra"),
    "targa": ("gray", "bgr24", "bgra"),
}


def select_image_pixel_format(codec: str, sample_format: SampleFormat) -> str:
    """Return the smallest pixel format of `codec` with the least loss for `sample_format`."""
    return min(_PIXEL_FORMATS[codec], key=lambda name: compute_conversion_loss(sample_format, get_sample_format(name)))


def list_image_losses(clip: Clip, codec: str) -> list[str]:
    """Return the names of the properties of `clip` that `codec` images do not store."""
    frame_format = clip.frame_format
    is_png_source = bool(clip.image_files) and clip.image_files[0].suffix.lower() == ".png"
    keeps_profile = codec == "png" and (is_png_source or bool(frame_format.side_data.get("ICC_PROFILE")))
    losses = [SIDE_DATA_NAMES[name] for name in frame_format.side_data if not (name == "ICC_PROFILE" and keeps_profile)]
    if codec != "png":
        has_default_colors = frame_format.color_tags.primaries in (
            UNSPECIFIED,
            BT709,
        ) and frame_format.color_tags.transfer in (
            UNSPECIFIED,
            BT709,
            SRGB_TRANSFER,
        )
        if not has_default_colors and not clip.image_files:
            losses.append("the colour tags")
        if frame_format.sample_aspect != 1:
            losses.append("the pixel aspect")
    if clip.image_files and codec in ("tiff", "exr"):
        losses.append("the source's header fields, nor any layer or channel but colour and alpha")
    if clip.codec:
        losses.append("frame times, tags or chapters")
        if clip.start_timecode:
            losses.append("the timecode")
        if clip.interlaced:
            losses.append("interlacing")
    return losses


def encode_image(frame: av.VideoFrame, frame_format: FrameFormat, codec: str, source: Path | None) -> bytes:
    """Encode `frame` in display orientation. Allowed metadata is copied from `source`, its image file, if any."""
    pixel_format = select_image_pixel_format(codec, frame_format.sample_format)
    frame = convert_frame(
        frame, frame_format.color_tags, pixel_format, replace(frame_format.color_tags, matrix=RGB, range=FULL)
    )
    samples = (
        av_frame_to_array(frame)
        if frame_format.orientation.is_upright
        else frame_format.orientation.to_display(av_frame_to_array(frame))
    )
    source_data = read_input_bytes(source) if source and codec in ("png", "dpx", "tiff") else b""
    if source and source_data and detect_image_codec(source, source_data) != codec:
        source_data = b""
    if codec == "png":
        return png.encode_png(
            samples, png.get_allowed_chunks(source_data) if source_data else png.create_format_chunks(frame_format)
        )
    if codec == "tiff" and pixel_format in _FLOAT_FORMATS:
        # OpenCV's default for floats is a lossy encoding.
        write_options = [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_NONE]
        return cv2.imencode(".tif", swap_red_and_blue(samples), write_options)[1].tobytes()
    if not frame_format.orientation.is_upright:
        frame = array_to_av_frame(samples, pixel_format)
    if codec == "dpx" and source_data.startswith(b"SDPX") and pixel_format.endswith("le"):
        frame = frame.reformat(format=pixel_format[:-2] + "be", threads=1)
    encoder = av.Codec(codec, "w").create("video")
    encoder.width = frame.width
    encoder.height = frame.height
    encoder.pix_fmt = frame.format.name
    encoder.thread_count = 1
    encoder.time_base = Fraction(1)
    encoder.sample_aspect_ratio = Fraction(1)
    if codec == "exr":
        encoder.options = {"compression": "zip16", "format": "half" if frame_format.is_half_float else "float"}
    elif codec == "tiff":
        is_uncompressed = source and source_data and not tiff.read_header(source, source_data).is_compressed
        encoder.options = {"compression_algo": "raw" if is_uncompressed else "deflate"}
    data = b"".join(bytes(packet) for packet in encoder.encode(frame) + encoder.encode(None))
    return copy_dpx_header(data, source_data) if source_data and codec == "dpx" else data
