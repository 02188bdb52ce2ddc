"""Stream selection, demuxing, decoding and format probing for an open container."""

import errno
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Discard, Disposition

from vinpaint.errors import InputError
from vinpaint.media.color import ColorTags, merge_color_tags
from vinpaint.media.conversion import make_editable
from vinpaint.media.ffmpeg_io import capture_errors, open_input
from vinpaint.media.filters import passes_filter
from vinpaint.media.formats.mov_metadata import read_gamma
from vinpaint.media.frame_format import BOTTOM_FIRST, PROGRESSIVE, TOP_FIRST, FrameFormat
from vinpaint.media.orientation import Crop
from vinpaint.media.size_limit import SizeLimit
from vinpaint.utils.allocation import is_allocation_failure
from vinpaint.utils.threads import THREAD_LIMIT

# FFmpeg's own VP8 and VP9 decoders ignore the alpha that WebM stores beside each frame.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_REJECTED_SIZE = re.compile(r"size (\d+)x(\d+) (?:exceeds|is invalid)")
# Containers with color tags of their own. For the others FFmpeg reports those of a frame that it probed.
_TAGGED_DEMUXERS = ("mov", "matroska", "mxf")
STILL_IMAGE_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails
_MAX_DECODER_THREADS = 16


def get_tag(tags: dict[str, str], name: str) -> str | None:
    """Return the tag `name`, ignoring case, because Matroska writes tag names in upper case."""
    return next((value for key, value in tags.items() if key.lower() == name.lower()), None)


def to_fraction(rational: av.AVRational) -> Fraction:
    """Convert an FFmpeg rational. An unset one (0/1 or 0/0) becomes 0."""
    return Fraction(rational.num, rational.den) if rational.den else Fraction(0)


def get_demuxer_name(container: av.container.Container) -> str:
    return container.format.name.split(",")[0]


def get_codec_name(stream: av.stream.Stream) -> str:
    """Return the name of the stream's format, such as "av1", rather than of its decoder."""
    return stream.cctx.codec.canonical_name if stream.cctx else stream.name or "unknown"


def find_main_video(container: InputContainer, name: object) -> av.VideoStream:
    """Return the first video stream that is not cover art, or raise InputError citing `name`."""
    stream = next(
        (stream for stream in container.streams.video if not stream.disposition & STILL_IMAGE_DISPOSITIONS), None
    )
    if stream is None:
        raise InputError(f"{name} has no video{', only audio' if container.streams.audio else ''}")
    if stream.cctx is None:
        raise InputError(f"{name} cannot be decoded: there is no decoder for its video codec")
    return stream


@contextmanager
def open_validated(path: Path, size_limit: SizeLimit) -> Iterator[InputContainer]:
    """Open `path`, and raise InputError if the frame size that its main video declares exceeds `size_limit`."""
    with open_input(path, size_limit) as container:
        decoder = find_main_video(container, path).cctx
        bits_per_pixel = decoder.format.padded_bits_per_pixel if decoder.format else 8
        size_limit.validate(path, decoder.width, decoder.height, bits_per_pixel / 8)
        if not decoder.width:
            # A decoder that rejects a size resets it to 0x0, and only its log has the rejected one.
            with capture_errors() as records, open_input(path, size_limit):
                sizes = _REJECTED_SIZE.findall("".join(message for *_, message in records))
            for width, height in sizes:
                size_limit.validate(path, int(width), int(height))
        yield container


def iter_packets(container: InputContainer, streams: Iterable[av.stream.Stream]) -> Iterator[av.Packet]:
    """Return the packets of `streams` without PyAV's empty flush packets. Other streams are not read."""
    stream_indices = {stream.index for stream in streams}
    for stream in container.streams:
        if stream.index not in stream_indices:
            stream.discard = Discard.all
    # Demuxing only `streams` makes PyAV index past its table when a broadcast adds a stream mid-file.
    return (packet for packet in container.demux() if packet.size and packet.stream_index in stream_indices)


def decode_packets(
    stream: av.VideoStream, packets: Iterable[av.Packet], use_threads: bool = True, alpha: bool = True
) -> Iterator[av.VideoFrame | None]:
    """Yield frames in display order, and None for each packet that the decoder rejects.

    With `alpha`, the alpha plane that WebM stores as side data is decoded too.
    """
    decoder = stream.cctx
    if alpha and _has_side_alpha(stream):
        decoder = av.Codec(_ALPHA_DECODERS[get_codec_name(stream)]).create("video")
    decoder.thread_type = "AUTO"
    decoder.thread_count = min(THREAD_LIMIT, _MAX_DECODER_THREADS) if use_threads else 1
    max_pixels = int(stream.container.options["max_pixels"])
    decoder.options["max_pixels"] = str(max_pixels)
    for packet in _append_flush_packet(packets):
        had_size = decoder.width > 0
        try:
            yield from decoder.decode(packet)
        except av.FFmpegError as error:
            # On a size beyond `max_pixels`, H.264 and HEVC keep it, dav1d gives ERANGE, and the others reset it.
            was_reset = had_size and not decoder.width and error.errno == errno.EINVAL
            if was_reset or decoder.width * decoder.height > max_pixels or error.errno == errno.ERANGE:
                name = stream.container.name.removeprefix("file:")
                raise InputError(f"{name} changes to a frame size beyond the size limit or --max-memory") from None
            if is_allocation_failure(error):
                raise
            yield None


def _append_flush_packet(packets: Iterable[av.Packet]) -> Iterator[av.Packet | None]:
    yield from packets
    yield None


def _has_side_alpha(stream: av.VideoStream) -> bool:
    return get_codec_name(stream) in _ALPHA_DECODERS and get_tag(stream.metadata, "alpha_mode") == "1"


def probe_first_frame(
    container: InputContainer, stream: av.VideoStream, name: object
) -> tuple[av.VideoFrame, FrameFormat]:
    """Decode the first frame and return it with the stream's format, which the header gives only in part."""
    alpha_packets: list[av.Packet] = []
    container_tags = ColorTags.from_av(stream.cctx) if get_demuxer_name(container) in _TAGGED_DEMUXERS else ColorTags()

    def record_packets() -> Iterator[av.Packet]:
        for packet in iter_packets(container, [stream]):
            if _has_side_alpha(stream):
                alpha_packets.append(packet)
            yield packet

    frame = next(filter(None, decode_packets(stream, record_packets(), use_threads=False, alpha=False)), None)
    if frame is None:
        raise InputError(f"{name} cannot be decoded: it has no readable frame")
    field_order = max(stream.cctx.field_order, PROGRESSIVE)
    if frame.interlaced_frame:
        # The header's field order can be missing, and for H.264 it can be wrong.
        frame_field_orders = (
            TOP_FIRST if passes_filter(frame, "select", "eq(interlace_type,TOPFIRST)") else BOTTOM_FIRST
        )
        field_order = field_order if field_order in frame_field_orders else frame_field_orders[0]
    sample_aspect = to_fraction(stream.sample_aspect_ratio or stream.cctx.sample_aspect_ratio) or Fraction(1)
    frame_format = replace(FrameFormat.from_av_frame(frame), sample_aspect=sample_aspect, field_order=field_order)
    frame_format = replace(
        frame_format,
        color_tags=merge_color_tags(frame_format.color_tags, container_tags, get_codec_name(stream)),
        container_color_tags=container_tags,
        dnxhd_header_matrix=frame_format.color_tags.matrix if get_codec_name(stream) == "dnxhd" else None,
    )
    # Only the stream's own decoder has the container's tags, and only libvpx detects whether alpha is present.
    if alpha_packets and (
        alpha_frame := next(filter(None, decode_packets(stream, alpha_packets, use_threads=False)), None)
    ):
        frame_format = replace(frame_format, pixel_format=make_editable(alpha_frame).format.name)
    return frame, frame_format


def add_container_properties(frame_format: FrameFormat, stream: av.VideoStream, file: BinaryIO) -> FrameFormat:
    """Return `frame_format` with the cropping, ICC profile and QuickTime gamma of `stream` in `file`."""
    coded_side_data = stream.cctx.coded_side_data
    side_data = dict(frame_format.side_data)
    if profile := coded_side_data.get("icc_profile"):
        side_data["ICC_PROFILE"] = profile
    if get_demuxer_name(stream.container) == "mov" and (gamma := read_gamma(file, stream.id)):
        side_data["QUICKTIME_GAMMA"] = gamma
    crop = Crop(*struct.unpack_from("<4I", coded_side_data.get("frame_cropping", bytes(16))))
    visible = crop.get_rect(frame_format.width, frame_format.height)
    if min(visible.width, visible.height) < 1:
        crop = Crop()  # Invalid: it would leave no pixels.
    return replace(frame_format, orientation=replace(frame_format.orientation, crop=crop), side_data=side_data)
