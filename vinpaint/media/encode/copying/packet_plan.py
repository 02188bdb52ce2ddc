"""The decision which packets of a video are copied, and how the other frames are encoded to match them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import av
import numpy as np

from vinpaint.media.decode.video_clip import VideoClip
from vinpaint.media.decode.video_decoder import get_demuxer_name, iter_packets
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.encode.copying.bitstream import (
    Bitstream,
    MatchedEncoder,
    PacketKind,
    SourceStatistics,
    UncopyableStreamError,
)
from vinpaint.media.encode.copying.groups import CopiedGroup, SourcePacket, select_groups
from vinpaint.media.encode.copying.intra_bitstream import INTRA_SYNTAXES, IntraBitstream
from vinpaint.media.encode.copying.nal_bitstream import NalBitstream
from vinpaint.media.encode.encoder_profiles import create_speed_options, keeps_prores_profile
from vinpaint.media.encode.encoder_selection import Encoding
from vinpaint.media.encode.encoder_setup import EncoderSetup
from vinpaint.media.encode.output_plan import EncoderOptions
from vinpaint.media.ffmpeg_io import open_input
from vinpaint.media.formats import isobmff

# If this fraction of the frames is copied, the size of the others matters less than the time to encode them.
_MIN_COPIED_FRACTION_FOR_SPEED = 0.5
_MATCHABLE_ENCODERS = ("libx264", "libx265")
_SPLICING_MUXERS = ("mp4", "mov", "matroska", "mpegts")
# Re-encoded frames lose these, and would be displayed with another brightness than their neighbors.
_DYNAMIC_SIDE_DATA = {"DYNAMIC_HDR_PLUS", "DYNAMIC_HDR_VIVID"}
# Other side data can hold an alpha plane, a new header or a palette.
_IGNORED_PACKET_SIDE_DATA = {"mpegts_stream_id"}


@dataclass(frozen=True)
class PacketPlan:
    clip: VideoClip
    #: The frames of the output.
    frames: range
    groups: list[CopiedGroup]
    bitstream: Bitstream
    encoder: MatchedEncoder
    #: The number of positions by which decoding times precede display times.
    decoding_delay: int

    def limit_to_first_packet(self) -> PacketPlan:
        """Return the plan of a one-frame trial output."""
        packet_indices, frames = self.groups[0]
        return replace(self, frames=frames[:1], groups=[CopiedGroup(packet_indices[:1], frames[:1])], decoding_delay=0)


def has_copyable_codec(clip: VideoClip, encoding: Encoding, container: ContainerFormat) -> bool:
    """Return whether `encoding` writes the codec of `clip` into `container` in a way that can be mixed with it."""
    if encoding.codec != clip.codec or not (container.stores_orientation or clip.orientation.is_upright):
        return False
    if clip.codec == "prores":
        return keeps_prores_profile(encoding.options, clip.profile)
    return clip.codec in INTRA_SYNTAXES or (
        encoding.encoder in _MATCHABLE_ENCODERS
        and container.muxer in _SPLICING_MUXERS
        and _DYNAMIC_SIDE_DATA.isdisjoint(clip.frame_format.side_data)
    )


def plan_packet_copy(
    clip: VideoClip,
    frames: range,
    is_unchanged: np.ndarray,
    setup: EncoderSetup,
    container: ContainerFormat,
    requested: EncoderOptions,
) -> PacketPlan | None:
    """Return the plan for an output of `frames`, or None if no group consists of frames marked in `is_unchanged`.

    Raise UncopyableStreamError if the stream as a whole cannot be mixed with new frames.
    """
    with open_input(clip.path, clip.size_limit) as source:
        stream = source.streams[clip.stream_index]
        assert isinstance(stream, av.VideoStream)
        if get_demuxer_name(source) == "mov":
            with clip.path.open("rb") as file:
                if isobmff.count_media_edits(isobmff.read_movie(file), stream.id) > 1:
                    raise UncopyableStreamError("its edit list joins several parts")
        bitstream: Bitstream = (
            IntraBitstream(setup)
            if clip.codec in INTRA_SYNTAXES
            else NalBitstream(setup.encoding, stream.cctx.extradata, repeats_header=container.muxer == "mpegts")
        )
        packets = _scan_packets(clip, stream, bitstream)
    if not (groups := list(select_groups(packets, is_unchanged))):
        return None
    statistics = _compute_statistics(clip, packets, groups)
    encoding = setup.encoding
    if sum(len(group.frames) for group in groups) >= _MIN_COPIED_FRACTION_FOR_SPEED * len(frames):
        encoding = replace(encoding, options=encoding.options | create_speed_options(encoding.encoder, requested))
    encoder = bitstream.match_encoder(replace(setup, encoding=encoding), statistics)
    decoding_delay = min(max(statistics.decoding_delay, encoder.decoding_delay), len(frames) - 1)
    return PacketPlan(clip, frames, groups, bitstream, encoder, decoding_delay)


def _scan_packets(clip: VideoClip, stream: av.VideoStream, bitstream: Bitstream) -> list[SourcePacket]:
    """Classify every packet. Raise UncopyableStreamError unless each frame of `clip` has exactly one."""
    indices_by_pts = {pts: index for index, pts in enumerate(clip.timeline.edges[:-1])}
    packets = []
    assert isinstance(stream.container, av.container.InputContainer)
    for packet in iter_packets(stream.container, [stream]):
        if side_data := {data.data_type for data in packet.iter_sidedata()} - _IGNORED_PACKET_SIDE_DATA:
            raise UncopyableStreamError(f"its packets have the side data {', '.join(sorted(side_data))}")
        if packet.is_corrupt:
            raise UncopyableStreamError("it has incomplete packets")
        try:
            kind = bitstream.classify_packet(bytes(packet))
        except ValueError:
            kind = PacketKind.UNCOPYABLE
        frame_index = None if packet.is_discard or packet.pts is None else indices_by_pts.get(packet.pts)
        packets.append(SourcePacket(frame_index, kind, packet.is_keyframe, packet.size))
    if clip.codec in INTRA_SYNTAXES and len(packets) == clip.frame_count:  # A raw stream has no timestamps.
        return [packet._replace(frame_index=index) for index, packet in enumerate(packets)]
    frame_indices = [packet.frame_index for packet in packets if packet.frame_index is not None]
    if sorted(frame_indices) != list(range(clip.frame_count)):
        raise UncopyableStreamError("its timestamps do not assign one packet to each frame")
    return packets


def _compute_statistics(clip: VideoClip, packets: list[SourcePacket], groups: list[CopiedGroup]) -> SourceStatistics:
    decoding_delay = max(
        frame_position - (packets[packet_index].frame_index or 0)
        for group in groups
        for packet_index, frame_position in zip(*group, strict=True)
    )
    key_indices = [index for index, packet in enumerate(packets) if packet.is_keyframe]
    key_interval = max(stop - start for start, stop in pairwise([0, *key_indices, len(packets)]))
    copied_indices = {index for group in groups for index in group.packet_indices}
    replaced_sizes = [packet.size for index, packet in enumerate(packets) if index not in copied_indices]
    return SourceStatistics(decoding_delay, key_interval, 8 * float(np.mean(replaced_sizes or [0]) * clip.frame_rate))
