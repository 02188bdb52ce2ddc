"""The capabilities and default codecs of the supported output containers."""

from dataclasses import dataclass, replace
from fractions import Fraction


@dataclass(frozen=True)
class ContainerFormat:
    muxer: str
    #: Video encoders in order of preference. The source's is first if it is here or in `source_encoders`.
    encoders: tuple[str, ...]
    lossless_encoders: tuple[str, ...] = ()
    #: Encoders that are selected by default only if the source has their codec.
    source_encoders: tuple[str, ...] = ()
    #: Audio and subtitle codecs that can be copied. None where the muxer itself rejects unsupported ones.
    copyable_codecs: tuple[str, ...] | None = None
    #: The encoders for tracks that cannot be copied. "pcm" is 16 or 24 bit, as the source needs.
    audio_encoder: str | None = None
    subtitle_encoder: str | None = None
    stores_attachments: bool = False
    #: Whether it stores a rotation and a cropping. Otherwise they are applied to the frames.
    stores_orientation: bool = False
    has_edit_lists: bool = False
    #: False if times are only counted in frames from zero.
    has_timestamps: bool = True
    #: The fixed time base in seconds, if the container has one.
    time_base: Fraction | None = None
    #: Whether it is the MPEG-TS of Blu-ray and AVCHD, whose 192-byte packets start with an arrival time.
    is_bdav: bool = False
    #: The pixel formats that it can declare for raw video, if not all.
    raw_pixel_formats: tuple[str, ...] = ()

    @property
    def is_matroska(self) -> bool:
        return self.muxer in ("matroska", "webm")


_DELIVERY_ENCODERS = ("libx264", "libx264rgb", "libx265", "libvpx-vp9")
_INTERMEDIATE_LOSSLESS_ENCODERS = ("png", "utvideo", "huffyuv", "ffvhuff", "magicyuv")
_PCM_CODECS = ("pcm_s16le", "pcm_s24le")
_MILLISECOND = Fraction(1, 1000)

_MP4 = ContainerFormat(
    "mp4",
    _DELIVERY_ENCODERS,
    (*_DELIVERY_ENCODERS, "ffv1"),
    source_encoders=("libsvtav1",),
    audio_encoder="flac",
    subtitle_encoder="mov_text",
    stores_orientation=True,
    has_edit_lists=True,
)
_MOV = replace(
    _MP4,
    muxer="mov",
    encoders=("libx264", "prores_aw", "prores_ks", "libx265", "png"),
    lossless_encoders=("libx264", "png", "libx265"),
    source_encoders=("libx264rgb", "dnxhd", "mjpeg", "qtrle", "v210"),
    audio_encoder="pcm",
)
_MATROSKA = ContainerFormat(
    "matroska",
    (*_DELIVERY_ENCODERS, "ffv1"),
    ("ffv1", *_DELIVERY_ENCODERS),
    source_encoders=("libsvtav1", "prores_aw", "dnxhd", "mjpeg", *_INTERMEDIATE_LOSSLESS_ENCODERS),
    audio_encoder="flac",
    subtitle_encoder="ass",
    stores_attachments=True,
    stores_orientation=True,
    time_base=_MILLISECOND,
)
_MPEG_TS = ContainerFormat(
    "mpegts",
    ("libx264", "libx265"),
    ("libx264", "libx264rgb", "libx265"),
    copyable_codecs=("aac", "aac_latm", "mp2", "mp3", "ac3", "eac3", "dts", "truehd", "opus", "dvb_subtitle"),
    audio_encoder="aac",
    time_base=Fraction(1, 90000),
)
_BDAV = replace(_MPEG_TS, is_bdav=True)
_Y4M_PIXEL_FORMATS = (
    *(f"yuv{chroma}p{depth}" for chroma in (420, 422, 444) for depth in ("", "9le", "10le", "12le", "14le", "16le")),
    *(f"yuvj{chroma}p" for chroma in (420, 422, 444)),
    *(f"gray{depth}" for depth in ("", "9le", "10le", "12le", "16le")),
    "yuv411p",
    "yuva444p",
)

CONTAINERS = {
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": _MOV,
    ".mkv": _MATROSKA,
    ".webm": ContainerFormat(
        "webm",
        ("libvpx-vp9", "libsvtav1"),
        ("libvpx-vp9",),
        audio_encoder="libopus",
        subtitle_encoder="webvtt",
        stores_orientation=True,
        time_base=_MILLISECOND,
    ),
    ".ts": _MPEG_TS,
    ".mts": _BDAV,
    ".m2ts": _BDAV,
    ".avi": ContainerFormat(
        "avi",
        ("libx264", "ffv1"),
        ("ffv1",),
        source_encoders=("mpeg4", "mjpeg", *_INTERMEDIATE_LOSSLESS_ENCODERS),
        copyable_codecs=(
            "mp2",
            "mp3",
            "ac3",
            "pcm_u8",
            "pcm_s32le",
            "pcm_f32le",
            "pcm_alaw",
            "pcm_mulaw",
            *_PCM_CODECS,
        ),
        audio_encoder="pcm",
        has_timestamps=False,
    ),
    ".mxf": ContainerFormat(
        "mxf",
        ("dnxhd", "prores_aw"),
        ("ffv1",),
        source_encoders=("ffv1",),
        copyable_codecs=_PCM_CODECS,
        audio_encoder="pcm",
        has_timestamps=False,
    ),
    ".nut": ContainerFormat(
        "nut",
        ("rawvideo",),
        ("rawvideo",),
        source_encoders=("ffv1", *_INTERMEDIATE_LOSSLESS_ENCODERS),
        audio_encoder="pcm",
    ),
    ".y4m": ContainerFormat(
        "yuv4mpegpipe",
        ("rawvideo",),
        ("rawvideo",),
        copyable_codecs=(),
        has_timestamps=False,
        raw_pixel_formats=_Y4M_PIXEL_FORMATS,
    ),
    ".gif": ContainerFormat("gif", ("gif",), copyable_codecs=(), has_timestamps=False, time_base=Fraction(1, 100)),
}
