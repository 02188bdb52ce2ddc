"""Selection of the streams, other than the main video, that are copied, transcoded or omitted."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import av
from av.container import InputContainer
from av.stream import AttachmentStream, Stream

from vinpaint.media.decode.video_decoder import STILL_IMAGE_DISPOSITIONS, get_codec_name, to_fraction
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.encode.tags import find_withheld_tags, select_output_tags
from vinpaint.media.ffmpeg_io import open_output
from vinpaint.media.formats.payloads import LEFT_OUT_REASON, filter_codec_header, is_outline_font

_LOSSY_AUDIO_ENCODERS = ("libopus", "aac")
MXF_SAMPLE_RATE = 48000


@dataclass(frozen=True)
class Track:
    """A source stream that is written to the output: transcoded with `encoder`, or copied if that is None."""

    index: int
    kind: str
    start_seconds: Fraction
    tags: dict[str, str]
    encoder: str | None = None


def plan_tracks(
    source: InputContainer, video_index: int, container: ContainerFormat | None
) -> tuple[list[Track], list[str]]:
    """Return the tracks for `container` (None for images), and a notice for each transcoded or omitted stream."""
    tracks = []
    notices = []
    output_name = container.muxer if container else "an image"
    for stream in source.streams:
        if stream.index == video_index or _is_regenerated(stream):
            continue
        kind = "data" if stream.type == "unknown" else stream.type
        track = Track(
            stream.index,
            kind,
            (stream.start_time or 0) * to_fraction(stream.time_base),
            select_output_tags(stream.metadata),
        )
        name = f"{kind} track {stream.index} ({get_codec_name(stream)})"
        if stream.type == "video":
            name = "the cover art" if stream.disposition & STILL_IMAGE_DISPOSITIONS else name
            notices.append(f"{name} is left out, as it {LEFT_OUT_REASON}")
        elif isinstance(stream, AttachmentStream) and not is_outline_font(stream.data):
            notices.append(f"{name} is left out: it is not a font, so it {LEFT_OUT_REASON}")
        elif kind == "data":
            notices.append(f"{name} is left out: data tracks are not carried")
        elif container and _can_copy(stream, container):
            tracks.append(track)
        elif container and (encoder := _select_encoder(stream, container)):
            tracks.append(replace(track, encoder=encoder))
            loss_text = ", which is lossy" if encoder in _LOSSY_AUDIO_ENCODERS else ""
            loss_text = ", without its styling" if get_codec_name(stream) == "ass" else loss_text
            notices.append(
                f"{name} is converted to {encoder.removeprefix('lib')}{loss_text}: {output_name} cannot hold it"
            )
        elif kind != "attachment" and not _is_readable(stream):
            notices.append(f"{name} is left out: it is empty, or its format is unknown")
        else:
            notices.append(f"{name} is left out: {output_name} cannot hold it")
    if container:
        notices += _find_payload_notices(source, video_index, tracks)
    return tracks, notices


def _find_payload_notices(source: InputContainer, video_index: int, tracks: list[Track]) -> list[str]:
    """Name the tags and the parts of codec headers that are not carried because they could contain an image."""
    streams = [source.streams[track.index] for track in tracks]
    tag_sets = {
        "the file": source.metadata,
        **{f"track {stream.index}": stream.metadata for stream in (source.streams[video_index], *streams)},
        **{f"chapter {number}": chapter["metadata"] for number, chapter in enumerate(source.chapters(), 1)},
    }
    names = [f"the tag {key!r} of {owner}" for owner, tags in tag_sets.items() for key in find_withheld_tags(tags)]
    for stream in streams:
        header = stream.cctx.extradata if stream.cctx else None
        if header and filter_codec_header(get_codec_name(stream), header) != header:
            names.append(f"the data embedded in the header of track {stream.index}")
    return [f"{name} is left out, as it {LEFT_OUT_REASON}" for name in names]


def _is_regenerated(stream: Stream) -> bool:
    """Return whether `stream` is an MP4 timecode or chapter track, which the muxer creates from metadata."""
    if stream.type != "data":
        return False
    is_chapter_track = stream.name == "bin_data" and stream.frames == len(stream.container.chapters()) > 0
    return is_chapter_track or "timecode" in stream.metadata


def _is_readable(stream: Stream) -> bool:
    if stream.cctx is None:
        return False
    return not isinstance(stream, av.AudioStream) or bool(stream.cctx.rate and stream.cctx.format)


def _can_copy(stream: Stream, container: ContainerFormat) -> bool:
    """Return whether `container` accepts `stream` unchanged. Without a codec list, a trial header decides."""
    if stream.type == "attachment":
        return container.stores_attachments
    if not _is_readable(stream):
        return False
    if container.copyable_codecs is not None:
        has_unsupported_rate = (
            container.muxer == "mxf" and isinstance(stream, av.AudioStream) and stream.cctx.rate != MXF_SAMPLE_RATE
        )
        return get_codec_name(stream) in container.copyable_codecs and not has_unsupported_rate
    trial_output = open_output(io.BytesIO(), container.muxer, {})
    try:
        trial_output.add_stream_from_template(stream)
        trial_output.start_encoding()
    except ValueError, av.FFmpegError:
        return False
    finally:
        with suppress(av.FFmpegError):
            trial_output.close()
    return True


def _select_encoder(stream: Stream, container: ContainerFormat) -> str | None:
    """Return the encoder with which `stream` can be transcoded for `container`, or None."""
    if not _is_readable(stream):
        return None
    if not isinstance(stream, av.AudioStream):
        return container.subtitle_encoder if stream.cctx and stream.cctx.codec.text_sub else None
    if container.audio_encoder == "pcm":
        return "pcm_s16le" if stream.cctx.format and stream.cctx.format.bits <= 16 else "pcm_s24le"
    return container.audio_encoder
