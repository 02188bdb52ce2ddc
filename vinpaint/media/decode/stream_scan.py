"""Measurement of a video stream's exact frame count and timestamps, for which headers are unreliable."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import av.logging
import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.decode.video_decoder import (
    decode_packets,
    get_codec_name,
    get_demuxer_name,
    iter_packets,
    to_fraction,
)
from vinpaint.media.ffmpeg_io import enable_error_details, open_input
from vinpaint.media.formats import isobmff
from vinpaint.media.formats.nal_syntax import NAL_SYNTAXES, is_idr_packet
from vinpaint.media.size_limit import SizeLimit
from vinpaint.media.timeline import Timeline

# Containers that keep one frame in each packet, with the time at which it is shown.
_PACKET_PER_FRAME_DEMUXERS = {"mov", "matroska"}
# Codecs with packets that output no frame: hidden reference frames and "not coded" frames.
_HIDDEN_FRAME_CODECS = {"vp8", "mpeg4"}
# Broadcast streams have no defined end, so a partial last packet is damage and not truncation.
_BROADCAST_DEMUXERS = {"mpegts", "mpeg", "flv"}
# With B-frames, the last packet holds one of this many last frames.
_REORDERED_FRAME_COUNT = 4
_AVI_CHUNK_HEADER_SIZE = 8
# A stream with more packets per frame than this stores each field in its own packet.
_FIELD_PACKET_RATIO_THRESHOLD = 1.5
# A backward step of more than this many frame intervals is a clock reset rather than one wrong timestamp.
_CLOCK_RESET_INTERVALS = 4


class KeyFrame(NamedTuple):
    packet_index: int
    pts: int
    #: Whether decoding can start here. Otherwise it may begin an open GOP or an intra refresh.
    is_idr: bool


@dataclass
class StreamScan:
    timeline: Timeline
    #: Whether the timeline holds the packets' own timestamps, so that decoded frames can be matched to it.
    has_packet_timestamps: bool
    key_frames: list[KeyFrame] = field(default_factory=list)
    damaged_indices: set[int] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)
    #: False for a damaged stream, in which threads would lose frames and conceal differently each time.
    allows_threads: bool = True

    @property
    def ends_damaged(self) -> bool:
        """Whether damage is confined to the last frames, as it is when a stream is cut inside a packet."""
        return bool(self.damaged_indices) and min(self.damaged_indices) >= len(self.timeline) - _REORDERED_FRAME_COUNT


def scan_stream(
    path: Path, stream_index: int, first_pts: int | None, interlaced: bool, fps: Fraction | None, size_limit: SizeLimit
) -> StreamScan:
    """Return the frames of stream `stream_index`: from packets if each is one frame, or else by decoding all.

    `first_pts` is that of the first decodable frame. `fps` applies only if the stream has no timestamps.
    """
    initial_error_count, _ = av.logging.get_last_error()
    with enable_error_details(), open_input(path, size_limit) as container:
        stream = _get_video_stream(container, stream_index)
        codec = get_codec_name(stream)
        demuxer = get_demuxer_name(container)
        # Interlaced H.264 may keep each field in a packet of its own.
        has_packet_per_frame = (
            demuxer in _PACKET_PER_FRAME_DEMUXERS
            and codec not in _HIDDEN_FRAME_CODECS
            and not (interlaced and codec == "h264")
        )
        result = (
            _scan_packets(path, container, stream, first_pts)
            if has_packet_per_frame and first_pts is not None
            else None
        )
        if result is None and demuxer == "matroska":
            deque(iter_packets(container, [stream]), maxlen=0)
        error_count, last_error = av.logging.get_last_error()
    # Outside `enable_error_details`: PyAV's log callback can crash the process when a decoder's own thread calls it.
    result = result or _scan_by_decoding(path, stream_index, fps, size_limit)
    # This demuxer skips what it cannot parse, and says so only in the log.
    if error_count > initial_error_count and last_error and last_error[1].startswith("matroska"):
        result.notices.append(f"the source is damaged, and frames or audio may be missing: {last_error[2].strip()}")
    return result


def _scan_by_decoding(path: Path, stream_index: int, fps: Fraction | None, size_limit: SizeLimit) -> StreamScan:
    """Scan with decoder threads, and again without them if the stream is damaged."""
    for use_threads in (True, False):
        with open_input(path, size_limit) as container:
            result, is_intact = _scan_frames(
                path, container, _get_video_stream(container, stream_index), fps, use_threads
            )
        if is_intact:
            break
    return result


def _get_video_stream(container: av.container.InputContainer, index: int) -> av.VideoStream:
    return next(stream for stream in container.streams.video if stream.index == index)


def _iter_complete_packets(
    path: Path, container: av.container.InputContainer, stream: av.VideoStream
) -> Iterator[av.Packet]:
    """Yield the packets of `stream`, then raise InputError if the last one is incomplete."""
    is_truncated = False
    is_y4m = get_demuxer_name(container) == "yuv4mpegpipe"
    file_size = path.stat().st_size
    for packet in iter_packets(container, [stream]):
        # This demuxer drops a partial frame without an error.
        is_truncated = packet.is_corrupt or (is_y4m and (packet.pos or 0) + packet.size < file_size)
        yield packet
    if is_truncated and get_demuxer_name(container) not in _BROADCAST_DEMUXERS:
        raise InputError(f"{path} is truncated: it ends in the middle of a frame")


def _create_timeline(path: Path, stream: av.VideoStream, start_ticks: list[int], durations: list[int]) -> Timeline:
    """Create the timeline of frames at `start_ticks`, for which the demuxer reports `durations`."""
    header_rates = map(to_fraction, (stream.guessed_rate, stream.average_rate))
    # Durations that are derived from the header's rate differ only by rounding.
    is_duration_stored = max(durations) - min(durations) > 1
    timeline = Timeline.from_timestamps(
        to_fraction(stream.time_base), start_ticks, durations[-1], header_rates, is_duration_stored
    )
    return timeline.with_end(_find_end(path, stream, timeline))


def _find_end(path: Path, stream: av.VideoStream, timeline: Timeline) -> int:
    """Return the end of the last frame in ticks, for the two cases in which its packet's duration is wrong."""
    end = timeline.edges[-1]
    demuxer = get_demuxer_name(stream.container)
    if demuxer == "mov" and stream.cctx.has_b_frames:
        # Durations are stored in decoding order, so only the edit list gives that of the last frame shown.
        with path.open("rb") as file:
            edit_list_end = isobmff.get_edit_list_end(isobmff.read_movie(file), stream.id)
        if edit_list_end:
            seconds, resolution = edit_list_end
            if abs(seconds - end * timeline.time_base) > resolution:
                return round(seconds / timeline.time_base)
    elif demuxer == "avi" and 0 < (stream.frames - end) * _AVI_CHUNK_HEADER_SIZE < path.stat().st_size:
        return stream.frames  # Empty chunks, which the demuxer skips, hold the last frame.
    return end


def _scan_packets(
    path: Path, container: av.container.InputContainer, stream: av.VideoStream, first_pts: int
) -> StreamScan | None:
    """Scan without decoding. Return None if the packet timestamps are missing or not unique."""
    durations: dict[int, int] = {}
    key_frames = []
    undecodable_count = 0
    for packet_index, packet in enumerate(_iter_complete_packets(path, container, stream)):
        if packet.pts is None or packet.pts in durations:
            return None
        if packet.is_discard:
            continue
        if packet.pts < first_pts:
            undecodable_count += 1
            continue
        durations[packet.pts] = packet.duration or 0
        if packet.is_keyframe:
            key_frames.append(KeyFrame(packet_index, packet.pts, _is_idr(stream, packet)))
    if first_pts not in durations:
        return None
    start_ticks = sorted(durations)
    timeline = _create_timeline(path, stream, start_ticks, [durations[start] for start in start_ticks])
    return StreamScan(timeline, True, key_frames, notices=_create_lead_in_notices(undecodable_count))


def _is_idr(stream: av.VideoStream, packet: av.Packet) -> bool:
    syntax = NAL_SYNTAXES.get(get_codec_name(stream))
    return syntax is not None and is_idr_packet(syntax, stream.cctx.extradata, bytes(packet))


def _scan_frames(
    path: Path, container: av.container.InputContainer, stream: av.VideoStream, fps: Fraction | None, use_threads: bool
) -> tuple[StreamScan, bool]:
    """Decode the whole stream. Return the scan, and whether it decoded to its end without damage."""
    timestamps: list[int | None] = []
    packet_dts: list[int | None] = []
    sent_pts: list[int] = []
    incomplete_pts: set[int] = set()
    decoded_pts: set[int | None] = set()
    damaged_indices = set()
    durations: list[int] = []

    def record_packets() -> Iterator[av.Packet]:
        follows_corrupt_packet = False
        for packet in _iter_complete_packets(path, container, stream):
            if packet.pts is not None and not packet.is_discard:
                sent_pts.append(packet.pts)
                if follows_corrupt_packet:
                    incomplete_pts.add(packet.pts)
            # Not every decoder notices lost data. The demuxer does, and its parser flags the packet before.
            follows_corrupt_packet = packet.is_corrupt
            packet_dts.append(packet.dts)
            yield packet

    for frame in decode_packets(stream, record_packets(), use_threads):
        if (frame.is_corrupt or frame.pts in incomplete_pts) if frame else timestamps:
            damaged_indices.add(len(timestamps))
        if frame:
            timestamps.append(frame.best_effort_timestamp)
            decoded_pts.add(frame.pts)
            durations.append(frame.duration)
    if not timestamps:
        raise InputError(f"{path} cannot be decoded: it has no readable frame")
    notices = _create_lead_in_notices(next((count for count, pts in enumerate(sent_pts) if pts in decoded_pts), 0))
    if timestamps[0] is None or av.format.Flags.no_timestamps in av.format.Flags(container.format.flags):
        timeline = Timeline.from_rate(len(timestamps), fps or to_fraction(stream.guessed_rate) or None)
    else:
        if get_demuxer_name(container) == "avi" and len(packet_dts) == len(timestamps):
            timestamps = packet_dts  # AVI stores only the DTS, and FFmpeg's derived PTS can be one frame late.
        start_ticks, repair_count = _repair_timestamps(timestamps, durations[-1])
        timeline = _create_timeline(path, stream, start_ticks, durations)
        if repair_count:
            notices.append(
                f"the source's clock stalls or runs backwards {repair_count} time(s), so frames there are retimed"
            )
    damaged_indices = {min(index, len(timestamps) - 1) for index in damaged_indices}
    # With threads, a fault in the last few packets ends the stream early and raises nothing.
    has_packet_per_field = len(sent_pts) > _FIELD_PACKET_RATIO_THRESHOLD * len(timestamps)
    is_intact = not damaged_indices and (has_packet_per_field or decoded_pts.issuperset(sent_pts[-2:]))
    return StreamScan(
        timeline, False, damaged_indices=damaged_indices, notices=notices, allows_threads=use_threads
    ), is_intact


def _repair_timestamps(timestamps: list[int | None], duration: int) -> tuple[list[int], int]:
    """Return strictly increasing timestamps, and the number of input values that did not increase.

    A missing value follows the previous one by the median interval, or by `duration` if there is no interval.
    """
    intervals = np.diff([timestamp for timestamp in timestamps if timestamp is not None])
    median_interval = int(np.median(intervals[intervals > 0])) if (intervals > 0).any() else max(duration, 1)
    start_ticks: list[int] = []
    offset = 0
    repair_count = 0
    for timestamp in timestamps:
        start = start_ticks[-1] + median_interval if timestamp is None else timestamp + offset
        if start_ticks and start <= start_ticks[-1]:
            repair_count += 1
            # A clock reset shifts all later frames. A single outlier must not, or the audio would lose sync.
            if start_ticks[-1] - start > _CLOCK_RESET_INTERVALS * median_interval:
                offset += start_ticks[-1] + median_interval - start
                start = start_ticks[-1] + median_interval
            else:
                start = start_ticks[-1] + max(median_interval // 2, 1)
        start_ticks.append(start)
    return start_ticks, repair_count


def _create_lead_in_notices(count: int) -> list[str]:
    if not count:
        return []
    return [f"the first {count} frame(s) of the source cannot be decoded, so frame 0 is the first one that can"]
