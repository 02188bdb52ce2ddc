"""Copying and transcoding of audio, subtitle and attachment streams, interleaved with the encoded video."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from vinpaint.media.decode.video_decoder import get_codec_name, iter_packets, to_fraction
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.encode.tags import find_withheld_tags, select_output_tags
from vinpaint.media.encode.timing import TimeRange
from vinpaint.media.encode.track_plan import MXF_SAMPLE_RATE, Track
from vinpaint.media.formats.payloads import filter_codec_header
from vinpaint.utils.allocation import is_allocation_failure

# The audio before a trim that decoders need for priming. An edit list hides it.
_PRE_ROLL_SECONDS = Fraction(1, 10)
# A larger backward step is a reset of the source's clock.
_CLOCK_RESET_SECONDS = Fraction(1, 4)
# A larger forward step in decoded audio is a gap rather than timestamp rounding.
_GAP_THRESHOLD_SECONDS = Fraction(1, 50)
# Bounds the silence when the timestamp after an undecodable packet is damaged too.
_MAX_SILENCE_SECONDS_PER_PACKET = 10
_SILENCE_FRAME_SAMPLES = 4096
_LOSSY_BITS_PER_CHANNEL = 128_000
# Used if the encoder does not support the source's rate.
_DEFAULT_SAMPLE_RATE = 48000
_SUBTITLE_TIME_BASE = Fraction(1, 1000)


class StreamCopier:
    """Retimes the packets of one stream and copies them. Subclasses transcode them instead."""

    def __init__(self, source: Stream, target: Stream, container: ContainerFormat, time_range: TimeRange) -> None:
        self.target = target
        self._time_base = to_fraction(source.time_base)
        self._is_subtitle = source.type == "subtitle"
        self._origin = round(time_range.origin / self._time_base)
        self._start = None if time_range.start is None else round(time_range.start / self._time_base)
        self._end = None if time_range.end is None else round(time_range.end / self._time_base)
        self._pre_roll = round(_PRE_ROLL_SECONDS / self._time_base) if container.has_edit_lists else None
        self._codec_delay = 0
        if container.is_matroska and isinstance(target, av.AudioStream) and target.cctx.initial_padding:
            # Matroska players discard `initial_padding` samples, so that many must precede the start of the trim.
            sample_rate = target.cctx.sample_rate
            target.cctx.initial_padding = min(target.cctx.initial_padding, round(_PRE_ROLL_SECONDS * sample_rate))
            self._codec_delay = math.ceil(Fraction(target.cctx.initial_padding, sample_rate) / self._time_base)
        self._min_pts_step = 0 if container.is_matroska else 1
        self._last_output_pts: int | None = None
        self._clock_offset = 0
        self._expected_pts = 0
        self._last_pts: int | None = None
        self._has_visible_packet = False
        self.is_finished = False
        target.metadata.update(select_output_tags(source.metadata))
        target.disposition = source.disposition

    def retime_packet(self, packet: av.Packet) -> Fraction | None:
        """Shift `packet` to output time and return that in seconds, or None if the packet is dropped."""
        pts = self._repair_timestamp(packet)
        duration = packet.duration or 0
        if self._end is not None and pts >= self._end:
            self.is_finished = True
            return None
        start = self._start
        if packet.is_discard:
            # Hidden by the source's edit list: a tail is dropped, and a head is treated like audio before a trim.
            if self._has_visible_packet:
                return None
            start = self._origin if start is None else start
        else:
            self._has_visible_packet = True
        if self._is_subtitle:
            end = pts + duration if self._end is None else min(pts + duration, self._end)
            if start is not None and pts < start:
                if end <= start:
                    return None
                pts = start
            packet.duration = end - pts
        elif start is not None and self._is_before_start(pts, duration, start):
            return None
        packet.pts = pts - self._origin
        packet.dts = packet.pts
        return packet.pts * self._time_base

    def _is_before_start(self, pts: int, duration: int, start: int) -> bool:
        if self._pre_roll is not None:
            return pts + duration < start - self._pre_roll
        if self._codec_delay or self._start is not None:
            return pts + self._codec_delay < start
        return pts + 2 * duration < start

    def _repair_timestamp(self, packet: av.Packet) -> int:
        """Return the PTS of `packet`, corrected if it is missing or decreases, which muxers reject."""
        timestamp = packet.dts if packet.pts is None else packet.pts
        pts = self._expected_pts if timestamp is None else timestamp + self._clock_offset
        if self._last_pts is not None:
            if (self._last_pts - pts) * self._time_base > _CLOCK_RESET_SECONDS:
                self._clock_offset += self._expected_pts - pts
                pts = self._expected_pts
            pts = max(pts, self._last_pts)
        self._last_pts = pts
        self._expected_pts = pts + (packet.duration or 0)
        return pts

    def process_packet(self, packet: av.Packet | None) -> Iterable[av.Packet]:
        """Return the packets to mux for a retimed `packet`. None flushes the stream."""
        if packet is None:
            return []
        assert packet.pts is not None
        scale = self._time_base / to_fraction(self.target.time_base)
        pts = round(packet.pts * scale)
        self._last_output_pts = (
            pts if self._last_output_pts is None else max(pts, self._last_output_pts + self._min_pts_step)
        )
        packet.pts = self._last_output_pts
        packet.dts = self._last_output_pts
        packet.duration = round((packet.duration or 0) * scale)
        packet.stream = self.target
        packet.time_base = self.target.time_base
        return [packet]

    def list_notices(self) -> list[str]:
        """Return a notice for each loss in the packets processed so far."""
        return []


class AudioTranscoder(StreamCopier):
    """Decodes an audio stream and encodes it with `encoder`. Undecodable packets are replaced by silence."""

    def __init__(
        self, source: Any, output: OutputContainer, encoder: str, container: ContainerFormat, time_range: TimeRange
    ) -> None:
        decoder = source.cctx
        supported_rates = [MXF_SAMPLE_RATE] if container.muxer == "mxf" else av.Codec(encoder, "w").audio_rates
        target: Any = output.add_stream(
            encoder,
            rate=_DEFAULT_SAMPLE_RATE if supported_rates and decoder.rate not in supported_rates else decoder.rate,
        )
        # Lossy encoders support only the default layout for each number of channels.
        is_lossy = not av.Codec(encoder, "w").lossless
        target.cctx.layout = f"{decoder.channels}c" if is_lossy or "channels" in decoder.layout.name else decoder.layout
        if is_lossy:
            target.cctx.bit_rate = _LOSSY_BITS_PER_CHANNEL * decoder.channels
        elif encoder == "flac":
            target.cctx.format = "s16" if decoder.format.bits <= 16 else "s32"
        super().__init__(source, target, container, time_range)
        self._decoder = decoder
        self._encoder = target
        self._source_index = source.index
        #: The output time at which the next encoded sample starts.
        self._next_seconds: Fraction | None = None
        self._last_frame: av.AudioFrame | None = None
        self._undecodable_count = 0
        self._first_undecodable_seconds = Fraction(0)
        #: The undecodable packets since the last decoded frame, and the output time at which the last one ends.
        self._unconcealed_count = 0
        self._unconcealed_end_seconds = Fraction(0)

    def process_packet(self, packet: av.Packet | None) -> Iterable[av.Packet]:
        for frame in self._decode_packet(packet):
            self._last_frame = frame
            # Samples are counted, as the source's timestamps can be coarse or missing. Only a real gap is followed.
            timestamp = None if frame.pts is None else frame.pts * self._time_base
            yield from self._encode_silence(timestamp)
            if self._next_seconds is None or (
                timestamp is not None and timestamp - self._next_seconds > _GAP_THRESHOLD_SECONDS
            ):
                self._next_seconds = timestamp or Fraction(0)
            yield from self._encode_frame(frame)
        if packet is None:
            yield from self._encode_silence(None)
            yield from self._encoder.encode(None)

    def list_notices(self) -> list[str]:
        if not self._undecodable_count:
            return []
        return [
            f"audio track {self._source_index} is damaged: {self._undecodable_count} packet(s) cannot be decoded and "
            f"are replaced by silence, the first at {max(float(self._first_undecodable_seconds), 0.0):.2f} s"
        ]

    def _decode_packet(self, packet: av.Packet | None) -> list[av.AudioFrame]:
        """Return the frames of `packet`. If the decoder rejects it, record it for `_encode_silence`."""
        try:
            return self._decoder.decode(packet)
        except av.FFmpegError as error:
            # Decoders report damage with many error codes. Before the first frame, the others mean "unsupported".
            is_damage = isinstance(error, av.InvalidDataError) or self._last_frame is not None
            if not is_damage or is_allocation_failure(error):
                raise
        if packet is not None:
            assert packet.pts is not None
            start_seconds = packet.pts * self._time_base
            if not self._undecodable_count:
                self._first_undecodable_seconds = start_seconds
            if self._next_seconds is None:
                self._next_seconds = start_seconds
            self._undecodable_count += 1
            self._unconcealed_count += 1
            self._unconcealed_end_seconds = start_seconds + (packet.duration or 0) * self._time_base
        return []

    def _encode_silence(self, end_seconds: Fraction | None) -> Iterator[av.Packet]:
        """Replace the pending undecodable packets by silence up to `end_seconds`, or to their own end for None.

        A timestamp gap would not keep the audio in sync, because AVI and MXF store no audio timestamps.
        """
        if not self._unconcealed_count:
            return
        assert self._next_seconds is not None
        gap_seconds = (self._unconcealed_end_seconds if end_seconds is None else end_seconds) - self._next_seconds
        gap_seconds = min(gap_seconds, Fraction(self._unconcealed_count * _MAX_SILENCE_SECONDS_PER_PACKET))
        self._unconcealed_count = 0
        # The encoder's resampler requires one input format for all frames.
        template = self._last_frame or self._decoder
        if template.format is None:
            return
        sample_count = round(gap_seconds * template.sample_rate)
        silent_byte = b"\x80" if template.format.packed.name == "u8" else b"\0"
        for offset in range(0, sample_count, _SILENCE_FRAME_SAMPLES):
            frame = av.AudioFrame(template.format, template.layout, min(_SILENCE_FRAME_SAMPLES, sample_count - offset))
            frame.sample_rate = template.sample_rate
            for plane in frame.planes:
                plane.update(silent_byte * plane.buffer_size)
            yield from self._encode_frame(frame)

    def _encode_frame(self, frame: av.AudioFrame) -> list[av.Packet]:
        assert self._next_seconds is not None
        frame.pts = round(self._next_seconds * frame.sample_rate)
        frame.time_base = Fraction(1, frame.sample_rate)
        self._next_seconds += Fraction(frame.samples, frame.sample_rate)
        return self._encoder.encode(frame)


class SubtitleTranscoder(StreamCopier):
    """Decodes a text subtitle stream and encodes it with `encoder`."""

    def __init__(
        self, source: Any, output: OutputContainer, encoder: str, container: ContainerFormat, time_range: TimeRange
    ) -> None:
        target: Any = output.add_stream(encoder, time_base=_SUBTITLE_TIME_BASE)
        self._decoder = source.cctx
        self._encoder = target.cctx
        self._decoder.open()
        self._encoder.subtitle_header = filter_codec_header("ass", self._decoder.subtitle_header or b"")
        super().__init__(source, target, container, time_range)

    def process_packet(self, packet: av.Packet | None) -> Iterable[av.Packet]:
        if packet is None or not (cue := self._decoder.decode2(packet)) or not any(line.dialogue for line in cue):
            return []
        result = self._encoder.encode_subtitle(cue)
        result.pts = packet.pts
        result.dts = packet.pts
        result.duration = packet.duration
        result.time_base = self._time_base
        result.is_keyframe = True
        return super().process_packet(result)


def _copy_stream(source: Stream, output: OutputContainer) -> Stream:
    """Add a stream with the parameters of `source`, without the payloads that could contain an image."""
    target = output.add_stream_from_template(source)
    for key in find_withheld_tags(target.metadata):
        del target.metadata[key]
    if target.cctx and target.cctx.extradata:
        target.cctx.extradata = filter_codec_header(get_codec_name(source), target.cctx.extradata)
    return target


class TrackMuxer:
    """Adds the planned tracks to `output`, then muxes them in step with the video."""

    def __init__(
        self,
        source: InputContainer,
        output: OutputContainer,
        tracks: list[Track],
        container: ContainerFormat,
        time_range: TimeRange,
    ) -> None:
        self._output = output
        self._copiers: dict[int, StreamCopier] = {}
        # Attachments have no packets, and Matroska numbers its tracks as if they came last.
        for track in sorted(tracks, key=lambda track: track.kind == "attachment"):
            stream = source.streams[track.index]
            if track.encoder:
                transcoder_type = AudioTranscoder if stream.type == "audio" else SubtitleTranscoder
                self._copiers[track.index] = transcoder_type(stream, output, track.encoder, container, time_range)
            elif stream.type == "attachment":
                _copy_stream(stream, output)
            else:
                self._copiers[track.index] = StreamCopier(stream, _copy_stream(stream, output), container, time_range)
        self._packets = iter_packets(source, [source.streams[index] for index in self._copiers])
        self._muxed_seconds = Fraction(-(2**62))

    def mux_until(self, seconds: Fraction | None) -> None:
        """Mux up to the first packet after output time `seconds`, or all remaining packets for None."""
        while (seconds is None or self._muxed_seconds <= seconds) and not all(
            copier.is_finished for copier in self._copiers.values()
        ):
            if (packet := next(self._packets, None)) is None:
                break
            copier = self._copiers[packet.stream_index]
            if (packet_seconds := copier.retime_packet(packet)) is not None:
                self._muxed_seconds = packet_seconds
                self._output.mux(list(copier.process_packet(packet)))

    def finish(self) -> None:
        self.mux_until(None)
        for copier in self._copiers.values():
            self._output.mux(list(copier.process_packet(None)))

    def list_notices(self) -> list[str]:
        return [notice for copier in self._copiers.values() for notice in copier.list_notices()]
