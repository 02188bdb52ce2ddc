"""Indexed access to the frames of a video file, with concealment of damage and of mid-stream format changes."""

import math
import shutil
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.color import HLG_TRANSFER, PQ_TRANSFER, UNSPECIFIED, ColorTags, has_same_encoding, merge_color_tags
from vinpaint.media.conversion import convert_frame, copy_frame, make_editable
from vinpaint.media.decode.frame_spool import FrameSpool
from vinpaint.media.decode.stream_end import INCOMPLETE_PACKET_NOTICE, find_end_notices
from vinpaint.media.decode.stream_scan import KeyFrame, scan_stream
from vinpaint.media.decode.truncation import validate_declared_length
from vinpaint.media.decode.video_decoder import (
    add_container_properties,
    decode_packets,
    find_main_video,
    get_codec_name,
    get_tag,
    iter_packets,
    open_validated,
    probe_first_frame,
    to_fraction,
)
from vinpaint.media.ffmpeg_io import describe_error, open_input
from vinpaint.media.filters import passes_filter
from vinpaint.media.formats.payloads import EXIF_FILTER_TYPE, LEFT_OUT_REASON
from vinpaint.media.frame import Frame
from vinpaint.media.frame_format import FieldMarker, FrameFormat
from vinpaint.media.size_limit import DEFAULT_SIZE_LIMIT, SizeLimit

_HDR_TRANSFERS = {PQ_TRANSFER, HLG_TRANSFER}
# H.273 code points that differ only in name: the BT.709 curve, and the SMPTE C primaries.
_BT709_TRANSFERS = {1, 6, 14, 15}
_SMPTE_C_PRIMARIES = {6, 7}
# A file with more consecutive undecodable frames than this is rejected.
_MAX_CONSECUTIVE_LOST_FRAMES = 30
_MAX_SPOOL_BYTES = 2**30
# The spool takes at most this fraction of the free space, which may be memory or hold the output.
_MAX_SPOOL_FRACTION = 0.1
# A decoder is closed once the spool has this many of its next frames.
_MIN_SPOOL_LEAD = 8


def conform_frame_colors(
    av_frame: av.VideoFrame, frame_format: FrameFormat, codec: str, name: str, notify: Callable[[str], None]
) -> av.VideoFrame:
    """Convert `av_frame` to the pixel format, matrix and range of `frame_format`, preserving its appearance.

    Tags change mid-stream where clips were joined without re-encoding. `name` identifies the frame in errors.
    """
    color_tags = merge_color_tags(ColorTags.from_av(av_frame), frame_format.container_color_tags, codec)
    if color_tags == frame_format.color_tags:
        return frame_format.conform_frame(av_frame, name)
    transfers = {color_tags.transfer, frame_format.color_tags.transfer}
    if len(transfers) > 1 and transfers & _HDR_TRANSFERS:
        raise InputError(
            f"{name} has transfer curve {color_tags.transfer} of ITU-T H.273, "
            f"but the clip has {frame_format.color_tags.transfer}: a clip that changes to or from HDR must be split"
        )
    primaries = {color_tags.primaries, frame_format.color_tags.primaries}
    if _has_conflict(primaries, _SMPTE_C_PRIMARIES) or _has_conflict(transfers, _BT709_TRANSFERS):
        notify("the source changes its colour primaries or transfer curve part way; all frames get frame 0's tags")
    av_frame = make_editable(av_frame)
    color_tags.apply_to(av_frame)
    if av_frame.format.name != frame_format.pixel_format or (av_frame.width, av_frame.height) != (
        frame_format.width,
        frame_format.height,
    ):
        return frame_format.conform_frame(av_frame, name)
    resolved_tags = color_tags.resolve_defaults(frame_format.sample_format, frame_format.width, frame_format.height)
    if has_same_encoding(resolved_tags, frame_format.resolved_color_tags):
        return av_frame
    notify("the source changes its colour matrix or range part way; those frames are converted to frame 0's")
    return convert_frame(av_frame, color_tags, frame_format.pixel_format, frame_format.color_tags)


def _has_conflict(code_points: set[int], synonyms: set[int]) -> bool:
    """Return whether the specified `code_points` differ and are not all `synonyms`."""
    return len(code_points - {UNSPECIFIED}) > 1 and not code_points <= synonyms


def _skip_unreferenced_frames(stream: av.VideoStream, packets: Iterator[av.Packet], pts: int) -> Iterator[av.Packet]:
    """Yield `packets`, and make the decoder skip those before `pts` that no other frame refers to."""
    for packet in packets:
        stream.cctx.skip_frame = "NONREF" if packet.pts is not None and packet.pts < pts else "DEFAULT"
        yield packet


class VideoClip(Clip):
    """The first video stream of a file. `fps` is used only if the file has no timestamps, as a raw stream has none."""

    def __init__(self, path: Path, fps: Fraction | None = None, size_limit: SizeLimit = DEFAULT_SIZE_LIMIT) -> None:
        validate_declared_length(path)
        self.path = path
        try:
            with open_validated(path, size_limit) as container:
                stream = find_main_video(container, path)
                av_frame, frame_format = probe_first_frame(container, stream, path)
                size_limit.validate(path, av_frame.width, av_frame.height)
                end_notices = find_end_notices(path, container.format.name, size_limit)
                with path.open("rb") as file:
                    frame_format = add_container_properties(frame_format, stream, file)
                self.stream_index = stream.index
                codec = get_codec_name(stream)
                profile = stream.profile
                self._is_intra_only = stream.cctx.codec.intra_only
                tag_sets = (
                    stream.metadata,
                    container.metadata,
                    *(data_stream.metadata for data_stream in container.streams.data),
                )
                timecode = next(filter(None, (get_tag(tags, "timecode") for tags in tag_sets)), None)
            self._scan = scan_stream(path, self.stream_index, av_frame.pts, frame_format.interlaced, fps, size_limit)
        except av.FFmpegError as error:
            raise InputError(f"{path} cannot be read: {describe_error(error)}") from None
        super().__init__(frame_format, self._scan.timeline, [path])
        self.codec = codec
        self.profile = profile
        self.start_timecode = timecode
        self.size_limit = size_limit
        if self._scan.ends_damaged and INCOMPLETE_PACKET_NOTICE not in end_notices:
            end_notices = ["the source's last frames are damaged, so it may end inside a packet"]
        self.notices += self._scan.notices + end_notices
        if passes_filter(av_frame, "sidedata", f"mode=select:{EXIF_FILTER_TYPE}"):
            self.notices.append(f"the EXIF data of the frames is left out, as it {LEFT_OUT_REASON}")
        self.concealed_indices |= self._scan.damaged_indices
        self._spool: FrameSpool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spool": None}  # A worker process decodes its own frames.

    @contextmanager
    def spool_frames(self, path: Path) -> Iterator[None]:
        if not self._is_intra_only:  # The others seek exactly, and decode about as fast as their samples are copied.
            max_bytes = min(_MAX_SPOOL_BYTES, int(_MAX_SPOOL_FRACTION * shutil.disk_usage(path.parent).free))
            self._spool = FrameSpool(self.frame_format, path, max_bytes)
        try:
            yield
        finally:
            self._spool = None

    def find_decoding_start(self, index: int) -> int:
        if self._spool and index in self._spool:
            return index
        key_frame = self._find_key_frame(index)
        return bisect_left(self.timeline.edges, key_frame.pts) if key_frame else 0

    def _find_key_frame(self, index: int) -> KeyFrame | None:
        """Return the key frame from which frame `index` is decoded, or None for the start of the stream."""
        edges = self.timeline.edges
        key_frames = self._scan.key_frames
        position = bisect_right(key_frames, edges[index], key=lambda key: key.pts) - 1
        if position > 0 and not key_frames[position].is_idr:
            position -= 1  # The first frames of an open GOP or of an intra refresh are incomplete.
        return key_frames[position] if position > 0 and key_frames[position].pts > edges[0] else None

    def iter_key_frames(self, max_count: int) -> Generator[Frame]:
        edges = self.timeline.edges
        key_frames = self._scan.key_frames if self._scan.has_packet_timestamps else []
        key_frames = key_frames[:: math.ceil(len(key_frames) / max_count) or 1]
        packet_indices = {key.packet_index for key in key_frames}
        with open_input(self.path, self.size_limit) as container, suppress(av.FFmpegError):
            stream = self._get_stream(container)
            indexed_packets = enumerate(iter_packets(container, [stream]))
            packets = (packet for index, packet in indexed_packets if index in packet_indices)
            for av_frame in decode_packets(stream, packets, use_threads=False):
                if av_frame is not None and av_frame.pts is not None and edges[0] <= av_frame.pts < edges[-1]:
                    index = bisect_right(edges, av_frame.pts) - 1
                    yield Frame(self._conform_frame(av_frame, index), self.frame_format.color_tags, index)

    def _get_stream(self, container: av.container.InputContainer) -> av.VideoStream:
        return next(video for video in container.streams.video if video.index == self.stream_index)

    def _conform_frame(self, av_frame: av.VideoFrame, index: int) -> av.VideoFrame:
        name = f"frame {index} of {self.path}"
        return conform_frame_colors(av_frame, self.frame_format, self.codec or "", name, self.add_notice)

    def _decode_frames(self, frame_range: range) -> Generator[Frame]:
        spool = self._spool
        if spool is None:
            yield from self._run_decoder(frame_range)
            return
        # A reader that another has overtaken returns to the spool, but only once, as reopening a decoder is slow.
        for may_return in (True, False):
            for index, av_frame in spool.iter_frames(frame_range):
                frame_range = frame_range[1:]
                yield Frame(av_frame, self.frame_format.color_tags, index)
            if not frame_range:
                return
            with closing(self._run_decoder(frame_range)) as frames:
                for frame in frames:
                    spool.store_frame(frame.index, frame.av_frame)
                    frame_range = frame_range[1:]
                    yield frame
                    if may_return and frame_range and all(index in spool for index in frame_range[:_MIN_SPOOL_LEAD]):
                        break

    def _run_decoder(self, frame_range: range) -> Generator[Frame]:
        mark_fields = FieldMarker(self.frame_format)
        with open_input(self.path, self.size_limit) as container:
            try:
                for index, av_frame in self._iter_indexed_frames(container, frame_range.start):
                    if index >= self.frame_count:
                        raise InputError(f"{self.path} decodes to more than the {self.frame_count} frames it lists")
                    if index >= frame_range.start:
                        av_frame = self._conform_frame(av_frame, index)
                        yield Frame(mark_fields(av_frame), self.frame_format.color_tags, index)
                    if index + 1 == frame_range.stop < self.frame_count:
                        return
            except av.FFmpegError as error:
                raise InputError(f"{self.path} cannot be read: {describe_error(error)}") from None

    def _iter_indexed_frames(
        self, container: av.container.InputContainer, start: int
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield (index, frame) from index `start` or earlier to the end of the stream."""
        edges = self.timeline.edges
        stream = self._get_stream(container)
        key_frame = self._find_key_frame(start)
        index = None if start and self._scan.has_packet_timestamps else 0
        is_damaged = False
        sample_aspects: set[Fraction] = set()
        packets: Iterator[av.Packet] = islice(
            iter_packets(container, [stream]), key_frame.packet_index if key_frame else 0, None
        )
        if index is None and self.codec == "h264":
            packets = _skip_unreferenced_frames(stream, packets, edges[start])
        for av_frame in decode_packets(stream, packets, self._scan.allows_threads):
            if av_frame is None:
                is_damaged = True
                continue
            if index is None:
                is_damaged |= av_frame.is_corrupt
                if av_frame.pts is None or av_frame.pts < edges[start]:
                    continue
                index = start
            is_damaged |= av_frame.is_corrupt
            if is_damaged and self._scan.has_packet_timestamps and av_frame.pts is not None:
                # The next good frame replaces the lost frames before it, which preserves indices and times.
                lost_indices = range(index, min(bisect_left(edges, av_frame.pts), self.frame_count))
                if len(lost_indices) > _MAX_CONSECUTIVE_LOST_FRAMES:
                    raise InputError(
                        f"{self.path} is damaged: frames {lost_indices[0]} to {lost_indices[-1]} cannot be decoded"
                    )
                self.concealed_indices.update(lost_indices)
                self.replacement_indices.update(dict.fromkeys(lost_indices, lost_indices.stop))
                yield from ((lost_index, copy_frame(make_editable(av_frame))) for lost_index in lost_indices)
                index += len(lost_indices)
            if av_frame.is_corrupt:
                self.concealed_indices.add(index)
            if aspect := to_fraction(stream.cctx.sample_aspect_ratio):
                sample_aspects.add(aspect)
            if len(sample_aspects) > 1:
                self.add_notice("the source changes its pixel aspect part way; all frames get frame 0's")
            if av_frame.interlaced_frame and not self.interlaced:
                self.add_notice("the source becomes interlaced part way; all frames are treated as progressive")
            yield index, av_frame
            index += 1
        if (index or 0) < self.frame_count:
            raise InputError(
                f"{self.path} is truncated or damaged: only {index or 0} of its {self.frame_count} frames decode"
            )
