"""The packets of an output that mixes copied groups with newly encoded ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import av
from av.container import InputContainer

from vinpaint.errors import JobError
from vinpaint.media.decode.video_decoder import iter_packets
from vinpaint.media.encode.copying.packet_plan import PacketPlan
from vinpaint.media.timeline import Timeline


class PacketSplicer:
    """Executes `plan` on the open `source`. Each frame of the output `timeline` is encoded or copied, in order.

    Each run of encoded frames has its own encoder, so it starts with a key frame and refers to no other frame.
    """

    def __init__(self, plan: PacketPlan, source: InputContainer, timeline: Timeline) -> None:
        self.extradata = plan.encoder.extradata
        self._plan = plan
        self._timeline = timeline
        self._copied_packets = self._iter_copied_packets(source)
        self._encoder: av.VideoCodecContext | None = None
        self._adjacent_packet_indices: list[int] = []
        self._packet_count = 0

    def encode(self, av_frame: av.VideoFrame | None) -> list[av.Packet]:
        """Return the packets that are complete after `av_frame`. None ends the run."""
        if av_frame is not None and self._encoder is None:
            self._start_run()
        if (encoder := self._encoder) is None:
            return []
        if av_frame is None:
            self._encoder = None
        convert_packet = self._plan.bitstream.convert_encoded_packet
        return [
            self._create_packet(
                convert_packet(bytes(packet), packet.is_keyframe, self._adjacent_packet_indices),
                packet.pts,
                packet.is_keyframe,
            )
            for packet in encoder.encode(av_frame)
        ]

    def copy_packet(self) -> list[av.Packet]:
        """End any run of encoded frames, and return its last packets and the next copied one."""
        packets = self.encode(None)
        if (copied_packet := next(self._copied_packets, None)) is None:
            raise JobError(f"{self._plan.clip.path} changed while the job ran")
        return [*packets, copied_packet]

    def _start_run(self) -> None:
        groups = self._plan.groups
        self._encoder = self._plan.encoder.setup.open_encoder()
        position = bisect_right(groups, self._plan.frames[self._packet_count], key=lambda group: group.frames.start)
        self._adjacent_packet_indices = [
            *(group.packet_indices[-1] for group in groups[max(position - 1, 0) : position]),
            *(group.packet_indices[0] for group in groups[position : position + 1]),
        ]

    def _iter_copied_packets(self, source: InputContainer) -> Iterator[av.Packet]:
        plan = self._plan
        source_packets = enumerate(iter_packets(source, [source.streams[plan.clip.stream_index]]))
        for packet_indices, frames in plan.groups:
            for index, packet in source_packets:
                if index not in packet_indices:
                    continue
                frame_index = frames[0] if len(frames) == 1 else bisect_left(plan.clip.timeline.edges, packet.pts or 0)
                is_keyframe = packet.is_keyframe or index == packet_indices[0]
                data = plan.bitstream.convert_copied_packet(bytes(packet), is_keyframe)
                yield self._create_packet(data, self._timeline.edges[frame_index - plan.frames.start], is_keyframe)
                if index == packet_indices[-1]:
                    break

    def _create_packet(self, data: bytes, pts: int | None, is_keyframe: bool) -> av.Packet:
        """Return the next packet. Its DTS is the start of the frame `decoding_delay` positions before its own."""
        edges = self._timeline.edges
        delay = self._plan.decoding_delay
        position = self._packet_count
        self._packet_count += 1
        packet: av.Packet = av.Packet(len(data))
        packet.update(data)
        packet.pts = pts
        packet.dts = edges[position - delay] if position >= delay else edges[position] - (edges[delay] - edges[0])
        packet.time_base = self._timeline.time_base
        packet.is_keyframe = is_keyframe
        return packet
