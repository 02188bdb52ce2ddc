"""Planning of a video output. Losses are detected by encoding one trial frame and reading it back."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.color import LEFT_LOCATION, UNSPECIFIED, has_same_encoding, has_same_matrix
from vinpaint.media.decode.video_clip import VideoClip
from vinpaint.media.decode.video_decoder import (
    add_container_properties,
    find_main_video,
    get_codec_name,
    probe_first_frame,
)
from vinpaint.media.encode.chapters import plan_chapters
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.encode.copying.bitstream import UncopyableStreamError
from vinpaint.media.encode.copying.packet_plan import PacketPlan, has_copyable_codec, plan_packet_copy
from vinpaint.media.encode.cropping import splits_chroma_blocks
from vinpaint.media.encode.encoder_profiles import estimate_encoder_memory
from vinpaint.media.encode.encoder_selection import Encoding, rank_encodings
from vinpaint.media.encode.output_plan import EncoderOptions, FrameSink, OutputPlan
from vinpaint.media.encode.tags import find_missing_keys, select_output_tags
from vinpaint.media.encode.timing import TimeRange, create_output_timeline
from vinpaint.media.encode.track_plan import plan_tracks
from vinpaint.media.encode.video_writer import MuxerConfig, write_video
from vinpaint.media.ffmpeg_io import describe_error, enable_error_details, open_input, read_input_bytes
from vinpaint.media.frame_format import SIDE_DATA_NAMES, FrameFormat
from vinpaint.media.pixel_formats import get_sample_format
from vinpaint.utils.timecode import offset_timecode

_TRIAL_AUDIO_SECONDS = Fraction(1, 5)
_BROADCAST_FORMATS = ("mpegts", "mpeg")
_BDAV_AUDIO_CODECS = ("ac3", "eac3", "dts", "truehd")
# Bytes 13 and 14 of an MXF operational pattern label, as FFmpeg prints it. Atom has several values of byte 14.
_OP1A = "0101"
_OP_ATOM = "10"
# The values of AVChromaLocation that are horizontally between two luma samples.
_CENTERED_LOCATIONS = (2, 4, 6)
# The relative error up to which a stored sample aspect ratio counts as preserved.
_SAMPLE_ASPECT_TOLERANCE = 0.001
# A GIF's loop extension follows its header and global palette, within this many bytes.
_GIF_HEADER_BYTES = 4096


class VideoPlan(OutputPlan):
    def __init__(
        self, clip: Clip, target: Path, container: ContainerFormat, requested: EncoderOptions, frame_range: range
    ) -> None:
        super().__init__(target, frame_range)
        if requested.lossless and not container.stores_orientation and splits_chroma_blocks(clip.frame_format):
            raise InputError(
                f"{container.muxer} cannot store the source's cropping, and applying it resamples chroma; "
                "for a lossless output use .mkv, .mp4 or .mov"
            )
        self._clip = clip
        self._requested = requested
        self._packet_plan: PacketPlan | None = None
        self._chapter_losses: list[str] = []
        self._config = self._create_muxer_config(clip, container)
        self.encoding, trial_file = self._select_encoding(clip, requested)
        sample_format = get_sample_format(self.encoding.pixel_format)
        preset = self.encoding.options.get("preset")
        self.memory_bytes = estimate_encoder_memory(
            self.encoding.encoder, preset, sample_format, clip.width * clip.height
        )
        if requested.codec is None and clip.codec not in (None, self.encoding.codec):
            self.notices.append(f"the video is written as {self.encoding.codec}, not as {clip.codec} like the source")
        source_format = clip.frame_format.sample_format
        if sample_format != source_format and self.encoding.codec != "gif":
            self.notices.append(f"the source's {source_format} is encoded as {sample_format}")
        if self.encoding.codec == "gif":
            self.notices.append("each frame is reduced to the 256 colours that gif allows")
        if sample_format.model == "yuv" == source_format.model and self._changes_color_encoding():
            self.notices.append(f"colours are converted to the only range and matrix that {self.encoding.codec} has")
        if not container.stores_orientation and not clip.orientation.uncropped.is_upright:
            self.notices.append(f"frames are turned upright, as {container.muxer} cannot store a rotation")
        self._trial_losses = self._find_trial_losses(trial_file)
        if losses := self._trial_losses + self._chapter_losses:
            output_name = " in ".join(dict.fromkeys([self.encoding.codec, container.muxer]))
            self.notices.append(f"{output_name} does not carry {', '.join(losses)}")
        self.allows_copying = (
            isinstance(clip, VideoClip)
            and not (requested.reencode or requested.lossless or requested.crf is not None)
            and not self._changes_color_encoding()
            and has_copyable_codec(clip, self.encoding, container)
        )

    def _select_copied_frames(self, is_unchanged: np.ndarray) -> Iterable[int]:
        clip = self._clip
        config = self._config
        assert isinstance(clip, VideoClip)
        is_unchanged[list(clip.concealed_indices)] = False
        setup = config.create_encoder_setup(self.encoding)
        try:
            packet_plan = plan_packet_copy(clip, self.frames, is_unchanged, setup, config.container, self._requested)
            if packet_plan:
                self._validate_packet_plan(packet_plan)
        except (UncopyableStreamError, ValueError, av.FFmpegError) as error:
            clip.add_notice(f"all frames are re-encoded, as the source's cannot be copied: {describe_error(error)}")
            return ()
        self._packet_plan = packet_plan
        return (index for group in packet_plan.groups for index in group.frames) if packet_plan else ()

    def _validate_packet_plan(self, packet_plan: PacketPlan) -> None:
        """Raise UncopyableStreamError if a file with one copied frame loses more than one with an encoded frame."""
        file = io.BytesIO()
        with write_video(file, self._create_trial_config(), self.encoding, packet_plan.limit_to_first_packet()) as sink:
            sink.copy_frame(0)
        try:
            losses = [loss for loss in self._find_trial_losses(file) if loss not in self._trial_losses]
        except InputError:
            raise UncopyableStreamError("its first copied frame does not decode") from None
        if losses:
            raise UncopyableStreamError(f"{self._config.container.muxer} would lose {', '.join(losses)}")

    @contextmanager
    def _open_sink(self, path: Path) -> Iterator[FrameSink]:
        with write_video(path, self._config, self.encoding, self._packet_plan) as sink:
            yield sink
        for notice in sink.list_notices():
            self._clip.add_notice(notice)

    def _changes_color_encoding(self) -> bool:
        source_format = self._config.frame_format
        output_format = self._config.get_output_format(self.encoding)
        return not has_same_encoding(source_format.resolved_color_tags, output_format.resolved_color_tags)

    def _create_muxer_config(self, clip: Clip, container: ContainerFormat) -> MuxerConfig:
        """Return the configuration for the planned frames of `clip`, and record its notices."""
        start = clip.timeline.get_start_seconds(self.frames.start)
        end = clip.timeline.get_start_seconds(self.frames.stop)
        is_trimmed = len(self.frames) < clip.frame_count
        time_range = (
            TimeRange(start, start, end if is_trimmed else None)
            if is_trimmed or not container.has_timestamps
            else TimeRange(min(start, Fraction(0)))
        )
        config = MuxerConfig(container, clip.frame_format, clip.timeline, time_range, is_bdav=container.is_bdav)
        if isinstance(clip, VideoClip):
            config = self._add_source_content(config, clip)
        timeline, notices = create_output_timeline(clip.timeline, self.frames, config.time_range.origin, container)
        self.notices += notices
        if clip.start_timecode:
            timecode = offset_timecode(clip.start_timecode, self.frames.start, clip.frame_rate)
            (config.tags if container.muxer == "mxf" else config.video_tags)["timecode"] = timecode
        return replace(config, timeline=timeline)

    def _add_source_content(self, config: MuxerConfig, clip: VideoClip) -> MuxerConfig:
        """Return `config` with the tracks, tags and chapters of the source file."""
        container = config.container
        time_range = config.time_range
        with open_input(clip.path) as source:
            if (
                time_range.start is None
                and source.format.name in _BROADCAST_FORMATS
                and container.muxer not in _BROADCAST_FORMATS
            ):
                # Broadcast timestamps start at an arbitrary value, and players would show black until that time.
                time_range = TimeRange(
                    min(Fraction(source.start_time or 0, av.time_base), clip.timeline.get_start_seconds(0))
                )
            tracks, notices = plan_tracks(source, clip.stream_index, container)
            self.notices += notices
            for track in tracks:
                if (
                    not container.has_timestamps
                    and (delay := track.start_seconds - time_range.origin) > 1 / clip.frame_rate
                ):
                    self.notices.append(
                        f"audio track {track.index} will play {float(delay):.2f} s early: "
                        f"{container.muxer} cannot store its late start"
                    )
            chapters, self._chapter_losses = plan_chapters(source, clip.path, time_range, container)
            is_bdav = container.is_bdav and all(
                get_codec_name(source.streams[track.index]) in _BDAV_AUDIO_CODECS for track in tracks
            )
            if container.is_bdav and not is_bdav:
                self.notices.append("the output is plain MPEG-TS, as Blu-ray's 192-byte format cannot hold its tracks")
            pattern = source.metadata.get("operational_pattern_ul", "").rpartition(".")[2]
            is_op_atom = container.muxer == "mxf" and pattern.startswith(_OP_ATOM) and not tracks
            if container.muxer == "mxf" and pattern and not pattern.startswith(_OP1A) and not is_op_atom:
                self.notices.append("the output has the MXF operational pattern OP1a, unlike the source")
            return replace(
                config,
                is_op_atom=is_op_atom,
                is_bdav=is_bdav,
                time_range=time_range,
                source=clip.path,
                tracks=tracks,
                tags=select_output_tags(source.metadata),
                video_tags=select_output_tags(source.streams[clip.stream_index].metadata),
                chapters=chapters,
                muxer_options={"loop": str(_read_gif_loop_count(clip.path))}
                if clip.codec == container.muxer == "gif"
                else {},
            )

    def _create_trial_config(self) -> MuxerConfig:
        """Return the configuration of a file with one frame."""
        config = self._config
        timeline = replace(config.timeline, edges=config.timeline.edges[:2])
        # The trial has the first audio packets and no subtitles, whose first packet can be at any position.
        start = self._clip.timeline.get_start_seconds(0)
        audio_tracks = [track for track in config.tracks if track.kind == "audio"]
        end = max([start, *(track.start_seconds for track in audio_tracks)]) + _TRIAL_AUDIO_SECONDS
        return replace(config, timeline=timeline, tracks=audio_tracks, time_range=TimeRange(start, start, end))

    def _select_encoding(self, clip: Clip, requested: EncoderOptions) -> tuple[Encoding, io.BytesIO]:
        """Return the best-ranked encoding that can write one frame, and the resulting trial file."""
        trial_config = self._create_trial_config()
        failures = []
        (frame,) = clip.iter_frames(0, 1)
        for encoding in rank_encodings(clip, trial_config.container, requested):
            file = io.BytesIO()
            try:
                with enable_error_details(), write_video(file, trial_config, encoding) as sink:
                    sink.write(frame.av_frame, 0)
            except (ValueError, av.FFmpegError) as error:
                failures.append(
                    f"{self.target} cannot be written with {encoding.encoder} video: {describe_error(error)}"
                )
            else:
                return encoding, file
        if not failures or (requested.lossless and requested.codec is None):
            codec = f" as {requested.codec}" if requested.codec else ""
            size = f"{clip.width}x{clip.height}"
            raise InputError(
                f"{size} {clip.frame_format.sample_format} cannot be written to {self.target}{codec} without loss; "
                "use .mkv with ffv1, or a directory of images"
            )
        raise InputError(failures[0])

    def _find_trial_losses(self, trial_file: io.BytesIO) -> list[str]:
        """Return the names of the properties that were written to `trial_file` but cannot be read back."""
        config = self._config
        trial_file.seek(0)
        try:
            with open_input(trial_file) as trial_container:
                stream = find_main_video(trial_container, self.target)
                actual_format = probe_first_frame(trial_container, stream, "it")[1]
                actual_format = add_container_properties(actual_format, stream, io.BytesIO(trial_file.getvalue()))
                losses = _find_format_losses(config.get_output_format(self.encoding), actual_format)
                if config.chapters.entries and not trial_container.chapters():
                    losses.append("the chapters")
                # A track's creation time repeats the file's, which is the only one that most containers store.
                shared_keys = trial_container.metadata.keys() & {"creation_time"}
                missing_keys = find_missing_keys(config.tags, trial_container.metadata)
                missing_keys += find_missing_keys(config.video_tags, [*stream.metadata, *shared_keys])
                audio_tracks = (track for track in config.tracks if track.kind == "audio")
                for track, output_stream in zip(audio_tracks, trial_container.streams.audio, strict=False):
                    lost_keys = find_missing_keys(track.tags, [*output_stream.metadata, *shared_keys])
                    missing_keys += [f"{key} of track {track.index}" for key in lost_keys]
        except InputError:
            muxer = config.container.muxer
            raise InputError(f"{self.encoding.codec} in {muxer} would not play; choose another codec") from None
        if "STEREO3D" in config.frame_format.side_data:
            missing_keys = [key for key in missing_keys if key != "stereo_mode"]  # Matroska's form of that side data.
        if "timecode" in missing_keys:
            losses.append("the timecode")
        if missing_keys := sorted(set(missing_keys) - {"timecode"}):
            losses.append(f"the tags ({', '.join(missing_keys)})")
        return losses


def _find_format_losses(expected: FrameFormat, actual: FrameFormat) -> list[str]:
    """Return the names of the properties of `expected` that `actual` lacks."""
    expected_tags = expected.resolved_color_tags
    actual_tags = actual.resolved_color_tags
    checks = {
        "the alpha channel": expected.sample_format.has_alpha and not actual.sample_format.has_alpha,
        f"the pixel aspect {expected.sample_aspect.numerator}:{expected.sample_aspect.denominator}": (
            abs(actual.sample_aspect / expected.sample_aspect - 1) > _SAMPLE_ASPECT_TOLERANCE
        ),
        "the rotation": expected.orientation.uncropped != actual.orientation.uncropped,
        "the cropping": expected.orientation.crop != actual.orientation.crop,
        "the interlacing flag": expected.interlaced and not actual.interlaced,
        "the colour matrix": expected.sample_format.model == "yuv" and not has_same_matrix(expected_tags, actual_tags),
        "the colour range": expected_tags.range != actual_tags.range,
        "the colour primaries": expected_tags.primaries not in (UNSPECIFIED, actual_tags.primaries),
        "the transfer curve": expected_tags.transfer not in (UNSPECIFIED, actual_tags.transfer),
        "the chroma siting": _loses_chroma_siting(expected, actual),
        "the colour tags in which the source's container differs from its video": (
            expected.container_color_tags.fill_unspecified(expected.color_tags)
            not in (expected.color_tags, actual.container_color_tags)
        ),
    }
    lost_side_data = [SIDE_DATA_NAMES[name] for name in expected.side_data if name not in actual.side_data]
    return [name for name, is_lost in checks.items() if is_lost] + lost_side_data


def _loses_chroma_siting(expected: FrameFormat, actual: FrameFormat) -> bool:
    """Compare the siting on the subsampled axes. Players read an unspecified siting as left."""
    if not expected.color_tags.chroma_location or expected.sample_format.chroma_block == (1, 1):
        return False
    locations = {expected.color_tags.chroma_location, actual.color_tags.chroma_location or LEFT_LOCATION}
    if expected.sample_format.chroma_block[0] == 1:
        return len({location in _CENTERED_LOCATIONS for location in locations}) > 1
    return len(locations) > 1


def _read_gif_loop_count(path: Path) -> int:
    """Return the muxer's `loop` value for the GIF `path`: 0 repeats indefinitely and -1 plays once."""
    _, found, remainder = read_input_bytes(path, _GIF_HEADER_BYTES).partition(b"NETSCAPE2.0\x03\x01")
    return int.from_bytes(remainder[:2], "little") if found else -1
