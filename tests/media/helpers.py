"""Writers of small media files, and readers that check outputs with PyAV alone."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from vinpaint.media import EncoderOptions, open_clip, plan_output
from vinpaint.media.formats import isobmff

ASS_HEADER = (
    b"[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\nFormat: Name, Fontname, Fontsize\nStyle: Default,Arial,16\n\n"
    b"[Events]\nFormat: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
)
QUIET_OPTIONS = {"libx265": {"x265-params": "log-level=none"}}


def create_image(index: int, width: int = 64, height: int = 48) -> np.ndarray:
    """Return a smooth RGBA image that is shifted right by 2 pixels per `index`."""
    coarse = np.random.default_rng(0).integers(30, 226, (6, 8, 4), np.uint8)
    return np.roll(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC), 2 * index, axis=1)


def create_av_frame(pixel_format: str, index: int = 0, size: tuple[int, int] = (64, 48)) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(create_image(index, *size), "rgba").reformat(format=pixel_format)


def create_video(
    path: Path,
    codec: str = "libx264",
    pixel_format: str = "yuv420p",
    *,
    size: tuple[int, int] = (64, 48),
    times=range(10),
    time_base: Fraction = Fraction(1, 25),
    options: dict | None = None,
    encoder_attributes: dict | None = None,
    audio_codecs: tuple[str, ...] = (),
    subtitle_codec: str | None = None,
    cues=((40, 80, "Héllo"), (240, 120, "wörld")),
    prepare=None,
    muxer_options: dict | None = None,
) -> Path:
    """Write a synthetic video with one frame for each PTS in `times`.

    `encoder_attributes` are set on the codec context. `prepare(container, video)` runs before the header is written.
    """
    with av.open(f"file:{path}", "w", container_options=muxer_options or {}) as container:
        video = container.add_stream(codec, 25, QUIET_OPTIONS.get(codec, {}) | (options or {}), time_base=time_base)
        context = video.cctx
        context.width, context.height = size
        context.pix_fmt = pixel_format
        for name, value in (encoder_attributes or {}).items():
            setattr(context, name, value)
        tracks = [container.add_stream(name, rate=48000) for name in audio_codecs]
        if subtitle_codec:
            subtitle_stream = container.add_stream(subtitle_codec, time_base=Fraction(1, 1000))
            subtitle_stream.cctx.subtitle_header = ASS_HEADER
        if prepare:
            prepare(container, video)
        packets = []
        for index, pts in enumerate(times):
            frame = create_av_frame(pixel_format, index, size)
            frame.pts = pts
            frame.time_base = time_base
            frame.colorspace = context.colorspace
            frame.color_range = context.color_range
            frame.color_primaries = context.color_primaries
            frame.color_trc = context.color_trc
            packets += video.encode(frame)
        packets += video.encode(None)
        for packet in packets:
            packet.duration = max(round(Fraction(1, 25) / time_base), 1)
        for track in tracks:
            sample_count = int((times[-1] * time_base + Fraction(1, 25)) * 48000)
            packets += track.encode(create_tone(sample_count)) + track.encode(None)
        for start, duration, cue_text in cues if subtitle_codec else ():
            cue = av.subtitles.subtitle.SubtitleSet.create(
                f"0,0,Default,,0,0,0,,{cue_text}".encode(), 0, duration, start
            )
            packet = subtitle_stream.cctx.encode_subtitle(cue)
            packet.stream = subtitle_stream
            packet.time_base = Fraction(1, 1000)
            packets.append(packet)
        container.mux(packets)
    return path


def create_tone(sample_count: int) -> av.AudioFrame:
    """Return a stereo chirp at 48 kHz, so that cross-correlation has a unique peak."""
    seconds = np.arange(sample_count) / 48000
    samples = (8000 * np.sin(2 * np.pi * (300 + 900 * seconds) * seconds)).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(np.repeat(samples, 2)[None], "s16", "stereo")
    frame.sample_rate = 48000
    frame.pts = 0
    frame.time_base = Fraction(1, 48000)
    return frame


def transcode_clip(
    source: Path,
    target: Path,
    frame_range: range | None = None,
    edit=None,
    changed_indices=None,
    copied_indices=None,
    **options,
) -> list[str]:
    """Write each frame after `edit(frame)`, and return the notices. A `target` without a suffix is a directory.

    With `changed_indices`, other frames are copied where possible, and added to the set `copied_indices`.
    """
    clip = open_clip(source)
    is_directory = not target.suffix
    plan = plan_output(clip, target, is_directory, EncoderOptions(**options), frame_range)
    notice_count = len(clip.notices)
    if changed_indices is not None:
        plan = plan.plan_copying(np.array([index in changed_indices for index in range(clip.frame_count)]))
        copied_indices |= plan.copied_indices
    notices = plan.notices + clip.notices[notice_count:]
    if is_directory:
        target.mkdir()
    with plan.open(target) as writer:
        for frame in clip.iter_frames(plan.frames.start, plan.frames.stop):
            if edit:
                edit(frame)
            if frame.index in plan.copied_indices:
                writer.copy_frame()
            else:
                writer.write(frame)
    return notices


def read_av_frames(path: Path) -> list[av.VideoFrame]:
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def read_frame_times(path: Path) -> list[Fraction]:
    return [frame.pts * frame.time_base for frame in read_av_frames(path)]


def read_codec_names(path: Path) -> list[str]:
    with av.open(f"file:{path}") as container:
        return [stream.cctx.codec.canonical_name if stream.cctx else stream.type for stream in container.streams]


def read_packets(path: Path, stream_type: str, index: int = 0) -> list[tuple[float, bytes]]:
    with av.open(f"file:{path}") as container:
        packets = container.demux(getattr(container.streams, stream_type)[index])
        return [(float(packet.pts * packet.time_base), bytes(packet)) for packet in packets if packet.size]


def read_audio(path: Path) -> tuple[float, np.ndarray]:
    """Return the start time in seconds of the first audio track, and its mono samples at 48 kHz."""
    with av.open(f"file:{path}") as container:
        resampler = av.AudioResampler("flt", "mono", 48000)
        frames = [resampled for frame in container.decode(audio=0) for resampled in resampler.resample(frame)]
        return frames[0].time, np.concatenate([frame.to_ndarray()[0] for frame in frames])


def read_cues(path: Path) -> list[tuple[float, float, str]]:
    with av.open(f"file:{path}") as container:
        return [
            (
                round(float(packet.pts * packet.time_base), 3),
                round(float(packet.duration * packet.time_base), 3),
                cue.dialogue.decode(),
            )
            for packet in container.demux(subtitles=0)
            if packet.size
            for cue in packet.decode()
            if cue.dialogue
        ]


def add_boxes(path, **contents):
    """Append one box per keyword, named by its type, to the video sample description of an MP4 or MOV file."""
    with path.open("r+b") as file:
        movie = isobmff.read_movie(file)
        entry = isobmff.get_sample_entry(isobmff.get_tracks(movie)[1])
        entry.children += [isobmff.Box(stream_type.encode(), content) for stream_type, content in contents.items()]
        isobmff.replace_movie(file, movie)
    return path
