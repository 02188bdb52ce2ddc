"""Encoding and muxing one video file."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import av
from av.codec.context import Flags
from av.container import InputContainer, OutputContainer
from av.stream import Disposition
from av.video.frame import PictureType

from vinpaint.media.color import UNSPECIFIED
from vinpaint.media.conversion import convert_frame, get_converted_color_tags
from vinpaint.media.encode.chapters import Chapters
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.encode.copying.intra_bitstream import DNXHD_COLOR_OFFSET
from vinpaint.media.encode.copying.packet_plan import PacketPlan
from vinpaint.media.encode.copying.splicer import PacketSplicer
from vinpaint.media.encode.cropping import FrameCropper, crop_frame_format
from vinpaint.media.encode.encoder_profiles import DNXHD_MATRICES, get_encoder_profile
from vinpaint.media.encode.encoder_selection import Encoding
from vinpaint.media.encode.encoder_setup import EncoderSetup, start_encoder
from vinpaint.media.encode.tags import STANDARD_MOV_TAGS, list_significant_keys
from vinpaint.media.encode.timing import TimeRange
from vinpaint.media.encode.track_muxer import TrackMuxer
from vinpaint.media.encode.track_plan import Track
from vinpaint.media.ffmpeg_io import open_input, open_output
from vinpaint.media.filters import FilterChain, get_upright_filters
from vinpaint.media.formats import matroska_metadata, mov_metadata
from vinpaint.media.formats.payloads import EXIF_FILTER_TYPE
from vinpaint.media.formats.side_data import parse_stereo_layout
from vinpaint.media.frame_format import FieldMarker, FrameFormat
from vinpaint.media.orientation import Orientation
from vinpaint.media.pixel_formats import get_sample_format
from vinpaint.media.timeline import Timeline

# EXIF can hold a thumbnail of the source frame, and the PNG encoder copies it from each frame's side data.
_DELETE_EXIF = ("sidedata", f"mode=delete:{EXIF_FILTER_TYPE}")
# With at most this many frames, x265 computes the DTS from uninitialized memory.
_MAX_FRAMES_WITHOUT_DTS = 2
# Edit lists use the movie timescale, whose default of 1000 would round a start offset to a millisecond.
_MIN_MOVIE_TIMESCALE = 10_000


@dataclass(frozen=True)
class MuxerConfig:
    """The content of a video file, except the video encoding and the samples."""

    container: ContainerFormat
    frame_format: FrameFormat
    timeline: Timeline
    time_range: TimeRange = field(default_factory=TimeRange)
    source: Path | None = None
    tracks: list[Track] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    video_tags: dict[str, str] = field(default_factory=dict)
    chapters: Chapters = field(default_factory=Chapters)
    muxer_options: dict[str, str] = field(default_factory=dict)
    #: Whether an MXF file has operational pattern Atom, which holds one track, instead of OP1a.
    is_op_atom: bool = False
    #: Whether an MPEG-TS file has 192-byte packets.
    is_bdav: bool = False

    @property
    def cropped_format(self) -> FrameFormat:
        """The frame format after cropping, which is applied if the container cannot store it."""
        return self.frame_format if self.container.stores_orientation else crop_frame_format(self.frame_format)

    def create_encoder_setup(self, encoding: Encoding) -> EncoderSetup:
        return EncoderSetup(encoding, self.get_output_format(encoding), self.timeline)

    def get_output_format(self, encoding: Encoding) -> FrameFormat:
        """Return the format that the file must declare. Without a display matrix, frames are stored rotated."""
        frame_format = self.cropped_format
        sample_format = get_sample_format(encoding.pixel_format)
        color_tags = get_converted_color_tags(frame_format.color_tags, frame_format.sample_format, sample_format)
        profile = get_encoder_profile(encoding.encoder)
        # DNxHR that stays DNxHR keeps its samples and its tags, also those that only the container can declare.
        if not (encoding.codec == "dnxhd" and frame_format.dnxhd_header_matrix is not None):
            if (
                profile.required_range
                and profile.required_range
                != color_tags.resolve_defaults(sample_format, frame_format.width, frame_format.height).range
            ):
                color_tags = replace(color_tags, range=profile.required_range)
            if profile.matrices and color_tags.matrix not in profile.matrices:
                color_tags = replace(color_tags, matrix=profile.matrices[0])
        if sample_format.model != "yuv":
            color_tags = color_tags.resolve_defaults(sample_format, frame_format.width, frame_format.height)
        # Players differ in whether container or bitstream tags take precedence, so conflicting tags are both kept.
        container_tags = (
            frame_format.container_color_tags.fill_unspecified(color_tags)
            if color_tags == frame_format.color_tags
            else color_tags
        )
        frame_format = replace(
            frame_format, pixel_format=encoding.pixel_format, color_tags=color_tags, container_color_tags=container_tags
        )
        if self.container.stores_orientation:
            return frame_format
        if frame_format.orientation.transposed:
            # An untagged matrix is guessed from the size, which is about to change.
            color_tags = color_tags.resolve_defaults(sample_format, frame_format.width, frame_format.height)
            sample_aspect = 1 / frame_format.sample_aspect
            frame_format = replace(
                frame_format, width=frame_format.height, height=frame_format.width, sample_aspect=sample_aspect
            )
            frame_format = replace(frame_format, color_tags=color_tags, container_color_tags=color_tags)
        return replace(frame_format, orientation=Orientation())


class VideoSink:
    """Encodes frames and muxes them into `output`, interleaved with the planned tracks of `source`.

    With `splicer`, all packets come from that, and the stream's own encoder only describes the stream to the muxer.
    """

    def __init__(
        self,
        output: OutputContainer,
        source: InputContainer | None,
        config: MuxerConfig,
        encoding: Encoding,
        splicer: PacketSplicer | None,
    ) -> None:
        self._splicer = splicer
        self._output = output
        self._config = config
        frame_format = config.frame_format
        container = config.container
        self._stream = _add_video_stream(output, config, encoding)
        self._track_muxer = TrackMuxer(source, output, config.tracks, container, config.time_range) if source else None
        output.metadata.update(config.tags)
        output.set_chapters(config.chapters.get_muxer_entries(container))
        output_format = config.get_output_format(encoding)
        encoder = self._stream.cctx
        if splicer and splicer.extradata:
            encoder.flags &= ~Flags.global_header  # The encoder then leaves the extradata as it is.
            encoder.extradata = splicer.extradata
        # The encoder reads its tags as it opens and for each frame, and the muxer reads them in between.
        start_encoder(encoder)
        self._encode = splicer.encode if splicer else self._stream.encode
        output_format.container_color_tags.apply_to(encoder)
        output.start_encoding()
        output_format.color_tags.apply_to(encoder)
        self.dolby_vision_config = encoder.coded_side_data.get("dovi_conf")
        use_palette = encoding.pixel_format == "pal8"
        self._pixel_format = "bgra" if use_palette else encoding.pixel_format
        self._output_tags = output_format.color_tags
        self._input_tags = config.cropped_format.color_tags
        self._cropper = (
            FrameCropper(frame_format)
            if any(frame_format.orientation.crop) and not container.stores_orientation
            else None
        )
        self._color_volume = _get_color_volume(output_format) if encoding.codec == "dnxhd" else 0
        edges = config.timeline.edges
        # MP4 stores durations in decoding order. At a variable rate they sum to the clip's length only if the last
        # frame is decoded last, and as far ahead of its display time as the first.
        self._aligns_end = container.has_edit_lists and len({end - start for start, end in pairwise(edges)}) > 1
        self._first_dts: int | None = None
        rotation_filters = [] if container.stores_orientation else get_upright_filters(frame_format.orientation)
        self._filters = FilterChain([_DELETE_EXIF, *rotation_filters], use_palette)
        self._mark_fields = FieldMarker(frame_format)
        self._packet_count = 0

    def write(self, av_frame: av.VideoFrame, output_index: int) -> None:
        timeline = self._config.timeline
        start = timeline.edges[output_index]
        end = timeline.edges[output_index + 1]
        av_frame = self._mark_fields(av_frame)
        if self._cropper:
            av_frame = self._cropper(av_frame)
        av_frame = convert_frame(av_frame, self._input_tags, self._pixel_format, self._output_tags)
        self._output_tags.apply_to(av_frame)  # ProRes takes its tags from each frame.
        av_frame.pts = start
        av_frame.duration = end - start
        av_frame.time_base = timeline.time_base
        av_frame = self._filters(av_frame)
        # The encoder would otherwise reuse the frame types of the source.
        ends_reordering = self._aligns_end and 0 < output_index == len(timeline) - 2
        av_frame.pict_type = PictureType.P if ends_reordering else PictureType.NONE
        self._mux_packets(self._encode(av_frame))

    def copy_frame(self, output_index: int) -> None:
        assert self._splicer is not None
        self._mux_packets(self._splicer.copy_packet())

    def finish(self) -> None:
        self._mux_packets(self._encode(None))
        if self._track_muxer:
            self._track_muxer.finish()

    def list_notices(self) -> list[str]:
        """Return the losses that occurred while the tracks were written."""
        return self._track_muxer.list_notices() if self._track_muxer else []

    def _mux_packets(self, packets: list[av.Packet]) -> None:
        edges = self._config.timeline.edges
        for packet in packets:
            self._packet_count += 1
            packet.stream = self._stream
            index = bisect_left(edges, packet.pts or 0, hi=len(edges) - 2)
            packet.duration = edges[index + 1] - edges[index]
            if len(self._config.timeline) <= _MAX_FRAMES_WITHOUT_DTS:
                packet.dts = packet.pts
            if self._aligns_end:
                self._align_last_dts(packet)
            if self._color_volume:
                memoryview(packet)[DNXHD_COLOR_OFFSET] |= self._color_volume << 1
            if self._track_muxer and packet.dts is not None:
                self._track_muxer.mux_until(packet.dts * self._config.timeline.time_base)
            self._output.mux(packet)

    def _align_last_dts(self, packet: av.Packet) -> None:
        edges = self._config.timeline.edges
        if packet.dts is None:
            return
        if self._first_dts is None:
            self._first_dts = packet.dts
        if packet.pts == edges[-2] and self._packet_count == len(edges) - 1:
            packet.dts = max(packet.dts, packet.pts - (edges[0] - self._first_dts))


def _get_color_volume(frame_format: FrameFormat) -> int:
    """Return the DNxHR header field that declares the matrix. FFmpeg's encoder always writes 0, which is BT.709."""
    if frame_format.sample_format.model != "yuv":
        return 0
    matrix = frame_format.dnxhd_header_matrix or frame_format.resolved_color_tags.matrix
    return DNXHD_MATRICES.index(matrix) if matrix in DNXHD_MATRICES else len(DNXHD_MATRICES)


@contextmanager
def write_video(
    file: Path | BinaryIO, config: MuxerConfig, encoding: Encoding, packet_plan: PacketPlan | None = None
) -> Iterator[VideoSink]:
    """Open a sink for `file`. On a normal exit, flush it and add the metadata that the muxer cannot write."""
    with ExitStack() as stack:
        source = stack.enter_context(open_input(config.source)) if config.source and config.tracks else None
        splicer = None
        if packet_plan:
            packet_source = stack.enter_context(open_input(packet_plan.clip.path, packet_plan.clip.size_limit))
            splicer = PacketSplicer(packet_plan, packet_source, config.timeline)
        muxer = "mxf_opatom" if config.is_op_atom else config.container.muxer
        output = open_output(file, muxer, _create_muxer_options(config, encoding))
        try:
            sink = VideoSink(output, source, config, encoding, splicer)
            yield sink
            sink.finish()
        except BaseException:
            with suppress(av.FFmpegError):
                output.close()
            raise
        output.close()
        output_file = stack.enter_context(file.open("r+b")) if isinstance(file, Path) else file
        _write_metadata(output_file, config, config.get_output_format(encoding), sink.dolby_vision_config)


def _write_metadata(
    file: BinaryIO, config: MuxerConfig, frame_format: FrameFormat, dolby_vision_config: bytes | None
) -> None:
    """Add to the finished file what PyAV cannot pass to the muxer."""
    if config.container.has_edit_lists:
        mov_metadata.write_metadata(file, frame_format, config.chapters.track_language, dolby_vision_config)
    elif config.container.is_matroska:
        if elements := matroska_metadata.create_video_elements(frame_format):
            matroska_metadata.write_video_elements(file, elements)
        config.chapters.write_elements(file)


def _add_video_stream(output: OutputContainer, config: MuxerConfig, encoding: Encoding) -> av.VideoStream:
    """Add and configure the video stream. Raise ValueError if the encoder lacks one of the options."""
    frame_format = config.get_output_format(encoding)
    timeline = config.timeline
    stream = output.add_stream(encoding.encoder, timeline.rate, dict(encoding.options), time_base=timeline.time_base)
    assert isinstance(stream, av.VideoStream)
    encoder = stream.cctx
    config.create_encoder_setup(encoding).configure_encoder(encoder)
    if encoding.codec == "hevc" and config.container.has_edit_lists:
        encoder.codec_tag = "hvc1"  # Apple's players reject the default, hev1.
    stream.set_display_matrix(frame_format.orientation.matrix)
    stream.metadata.update(config.video_tags)
    if config.container.is_matroska:
        if elements := matroska_metadata.create_video_elements(frame_format):
            padding = matroska_metadata.create_name_padding(elements)
            stream.metadata["title"] = stream.metadata.get("title", "") + padding
        if (stereo := frame_format.side_data.get("STEREO3D")) and (layout := parse_stereo_layout(stereo)):
            stream.metadata.setdefault("stereo_mode", layout)
    stream.disposition = Disposition.default
    return stream


def _create_muxer_options(config: MuxerConfig, encoding: Encoding) -> dict[str, str]:
    options = dict(config.muxer_options)
    if config.container.muxer == "mpegts":
        options["mpegts_m2ts_mode"] = str(int(config.is_bdav))  # By default the file's name decides.
    if config.container.muxer == "yuv4mpegpipe":
        options["strict"] = "unofficial"  # Depths above 8 bits are FFmpeg's extension of the format.
    if config.container.is_matroska:
        # Audio starts with a packet or two before zero, for which the muxer would delay every frame.
        options["avoid_negative_ts"] = "disabled"
    if config.container.has_edit_lists:
        ticks_per_second = config.timeline.time_base.denominator
        options["movie_timescale"] = str(ticks_per_second * -(-_MIN_MOVIE_TIMESCALE // ticks_per_second))
        flags = []
        if not STANDARD_MOV_TAGS.issuperset(list_significant_keys(config.tags)):
            flags.append("use_metadata_tags")
        frame_format = config.get_output_format(encoding)
        color_tags = frame_format.container_color_tags
        tags = {
            color_tags.primaries,
            color_tags.transfer,
            color_tags.matrix if frame_format.sample_format.model == "yuv" else UNSPECIFIED,
        }
        if tags != {UNSPECIFIED}:
            flags.append("write_colr")  # By default the box is written only if all three tags are specified.
        if flags:
            options["movflags"] = "+".join(flags)
    return options
