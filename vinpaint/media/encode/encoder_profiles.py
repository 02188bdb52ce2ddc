"""The capabilities of each video encoder, and the FFmpeg options that configure it."""

import struct
from dataclasses import dataclass, field, replace
from fractions import Fraction

from vinpaint.errors import InputError
from vinpaint.media.color import BT601, BT709, BT2020, BT2020_CONSTANT_LUMINANCE, FULL, LIMITED
from vinpaint.media.encode.output_plan import EncoderOptions
from vinpaint.media.formats.side_data import (
    CHROMATICITY_SCALE,
    LUMINANCE_SCALE,
    parse_light_level,
    parse_mastering_display,
)
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.pixel_formats import SampleFormat
from vinpaint.utils.threads import THREAD_LIMIT


def _format_hdr_parameters(frame_format: FrameFormat, encoder: str) -> list[str]:
    """Return the static HDR10 metadata as "key=value" items for x264, x265 or SVT-AV1."""
    display_key, light_key = {
        "libx264": ("mastering-display", "cll"),
        "libx265": ("master-display", "max-cll"),
        "libsvtav1": ("mastering-display", "content-light"),
    }[encoder]
    parameters = []
    if data := frame_format.side_data.get("MASTERING_DISPLAY_METADATA"):
        display = parse_mastering_display(data)
        values = [*display.chromaticities, display.min_luminance, display.max_luminance]
        # SVT-AV1 takes real numbers, the others the integer units of SMPTE ST 2086.
        scales = [CHROMATICITY_SCALE] * 8 + [LUMINANCE_SCALE] * 2
        fields = [
            f"{value:.6f}" if encoder == "libsvtav1" else round(value * scale)
            for value, scale in zip(values, scales, strict=True)
        ]
        parameters.append(display_key + "=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*fields))
    if data := frame_format.side_data.get("CONTENT_LIGHT_LEVEL"):
        parameters.append(light_key + "={},{}".format(*parse_light_level(data)))
    return parameters


def is_single_layer_dolby_vision(frame_format: FrameFormat) -> bool:
    """Return whether the source is Dolby Vision profile 8, the only one that x265 accepts through PyAV."""
    data = frame_format.side_data.get("DOVI_METADATA")
    if not data:
        return False
    # AVDOVIMetadata starts with the offset of its AVDOVIRpuDataHeader.
    (header_offset,) = struct.unpack_from("N", data)
    vdr_rpu_profile = data[header_offset + 4]
    disable_residual_flag = data[header_offset + 16]
    return vdr_rpu_profile == 1 and disable_residual_flag == 1


@dataclass(frozen=True)
class EncoderProfile:
    """The options and limitations of one FFmpeg video encoder."""

    base_options: dict[str, str] = field(default_factory=dict)
    #: The option that `crf` sets, its visually transparent default, and its largest value.
    quality: tuple[str, int, int] | None = None
    #: None if there is no lossless mode.
    lossless_options: dict[str, str] | None = None
    #: The valid presets, or None if the encoder validates them itself.
    presets: tuple[str, ...] | None = ()
    #: The option that takes the library's own "key=value:key=value" list, in which HDR10 metadata goes.
    params_option: str | None = None
    supports_interlacing: bool = True
    #: The range that samples must have, if the codec cannot declare one.
    required_range: int | None = None
    #: The matrices that the codec can declare, if not all. Any other is converted to the first.
    matrices: tuple[int, ...] = ()
    #: The encoder's peak memory at its default preset, in raw frames.
    buffered_frame_count: int = 30
    #: The "key=value" item that limits the library's thread pool to `THREAD_LIMIT`.
    thread_pool_param: str | None = None

    @property
    def is_always_lossless(self) -> bool:
        return self.lossless_options is not None and self.quality is None


# In the order of the color volume field of a DNxHR frame header. Its fourth value refers to the container.
DNXHD_MATRICES = (BT709, BT2020, BT2020_CONSTANT_LUMINANCE)
_X26X_PRESETS = (
    "ultrafast",
    "superfast",
    "veryfast",
    "faster",
    "fast",
    "medium",
    "slow",
    "slower",
    "veryslow",
    "placebo",
)
_MEMORY_FACTOR_BY_PRESET = dict(zip(_X26X_PRESETS, (0.5, 0.5, 0.55, 0.75, 0.9, 1, 1.3, 1.6, 2, 2.2), strict=True))
_MAX_SVT_PARALLELISM_LEVEL = 6
_X264 = EncoderProfile({}, ("crf", 16, 51), {"qp": "0"}, _X26X_PRESETS, "x264-params", buffered_frame_count=150)
# Together they reach the fidelity of the default x264 settings sooner, in a larger file.
_FAST_X264_OPTIONS = {"crf": "14", "preset": "superfast"}
_MIN_QUANTIZER_OPTIONS = {"qmin": "1", "qmax": "1"}
_SOFTWARE_PROFILES = {
    "libx264": _X264,
    "libx264rgb": replace(_X264, params_option=None),
    "libx265": EncoderProfile(
        {"a53cc": "1", "x265-params": "log-level=none"},
        ("crf", 16, 51),
        {"x265-params": "log-level=none:lossless=1"},
        _X26X_PRESETS,
        "x265-params",
        supports_interlacing=False,
        buffered_frame_count=150,
        thread_pool_param=f"pools={THREAD_LIMIT}",
    ),
    "libsvtav1": EncoderProfile(
        {"preset": "8"},
        ("crf", 16, 63),
        None,
        tuple(map(str, range(14))),
        "svtav1-params",
        supports_interlacing=False,
        buffered_frame_count=140,
        # Each level approximately doubles the thread count.
        thread_pool_param=f"lp={min(THREAD_LIMIT.bit_length(), _MAX_SVT_PARALLELISM_LEVEL)}",
    ),
    "libvpx-vp9": EncoderProfile(
        {"cpu-used": "4", "row-mt": "1"},
        ("crf", 14, 63),
        {"lossless": "1"},
        supports_interlacing=False,
        buffered_frame_count=100,
    ),
    **dict.fromkeys(("mpeg4", "mpeg2video"), EncoderProfile(_MIN_QUANTIZER_OPTIONS, required_range=LIMITED)),
    "mjpeg": EncoderProfile(_MIN_QUANTIZER_OPTIONS, supports_interlacing=False, required_range=FULL, matrices=(BT601,)),
    "ffv1": EncoderProfile({"level": "3", "g": "1"}, lossless_options={}),
    **dict.fromkeys(("prores", "prores_aw", "prores_ks"), EncoderProfile(required_range=LIMITED)),
    "dnxhd": EncoderProfile(required_range=LIMITED, matrices=DNXHD_MATRICES),
    "gif": EncoderProfile(),
    **dict.fromkeys(
        ("png", "qtrle", "utvideo", "huffyuv", "ffvhuff", "magicyuv", "v210", "rawvideo"),
        EncoderProfile(lossless_options={}),
    ),
}
_HARDWARE_PROFILES = {
    "nvenc": EncoderProfile({"rc": "vbr"}, ("cq", 16, 51), presets=None),
    "qsv": EncoderProfile({}, ("global_quality", 16, 51), presets=None),
}
# The bit rate for an encoder without a profile. It is several times that of a camera.
_DEFAULT_BITS_PER_PIXEL = 1
_MAX_BIT_RATE = 2**31 - 1
# Encoder memory above 8 bits, relative to 8 bits.
_HIGH_DEPTH_MEMORY_FACTOR = 1.65

_PRORES_PROFILES = ("Proxy", "LT", "Standard", "HQ", "4444", "XQ")


def get_encoder_profile(encoder: str) -> EncoderProfile:
    return (
        _SOFTWARE_PROFILES.get(encoder)
        or _HARDWARE_PROFILES.get(encoder.rpartition("_")[2])
        or EncoderProfile(presets=None)
    )


def estimate_encoder_memory(encoder: str, preset: str | None, sample_format: SampleFormat, pixel_count: int) -> int:
    """Estimate the encoder's peak bytes, excluding per-thread frames. Slower presets have a longer lookahead."""
    factor = _MEMORY_FACTOR_BY_PRESET.get(preset or "", 1) if encoder.startswith("libx26") else 1
    frame_count = get_encoder_profile(encoder).buffered_frame_count * (
        max(factor, 1) if encoder == "libx265" else factor
    )
    samples_per_pixel = (
        1 + 2 / (sample_format.chroma_block[0] * sample_format.chroma_block[1]) + sample_format.has_alpha
    )
    return int(
        frame_count * pixel_count * samples_per_pixel * (_HIGH_DEPTH_MEMORY_FACTOR if sample_format.depth > 8 else 1)
    )


def create_speed_options(encoder: str, requested: EncoderOptions) -> dict[str, str]:
    """Return the options that trade file size for speed. There are none if `requested` sets a quality or a preset."""
    has_default_quality = requested.crf is None and requested.preset is None and not requested.lossless
    return _FAST_X264_OPTIONS if encoder == "libx264" and has_default_quality else {}


def keeps_prores_profile(options: dict[str, str], source_profile: str | None) -> bool:
    """Return whether the ProRes encoder's `options` select the profile of the source."""
    return _PRORES_PROFILES[int(options["profile"])] == source_profile


def create_encoder_options(
    encoder: str,
    sample_format: SampleFormat,
    frame_format: FrameFormat,
    rate: Fraction,
    source_profile: str | None,
    requested: EncoderOptions,
) -> dict[str, str]:
    """Return the FFmpeg options for encoding `sample_format`. ProRes and DNxHR keep `source_profile` if it fits."""
    profile = get_encoder_profile(encoder)
    options = (
        profile.base_options
        | _create_quality_options(encoder, profile, requested)
        | _create_profile_options(encoder, sample_format, source_profile)
        | (create_speed_options(encoder, requested) if requested.prefers_speed else {})
    )
    if encoder not in _SOFTWARE_PROFILES and profile.quality is None:
        bit_rate = str(
            min(round(frame_format.width * frame_format.height * rate * _DEFAULT_BITS_PER_PIXEL), _MAX_BIT_RATE)
        )
        options |= {"b": bit_rate, "bt": bit_rate}
    if requested.preset is not None:
        if profile.presets is not None and requested.preset not in profile.presets:
            preset_hint = f"its presets are {', '.join(profile.presets)}" if profile.presets else "it has none"
            raise InputError(f"{requested.preset!r} is not a preset of the {encoder} encoder: {preset_hint}")
        options["preset"] = requested.preset
    pool_params = [profile.thread_pool_param] if THREAD_LIMIT and profile.thread_pool_param else []
    if profile.params_option and (extra_params := [*_format_hdr_parameters(frame_format, encoder), *pool_params]):
        options[profile.params_option] = ":".join(filter(None, [options.get(profile.params_option), *extra_params]))
    if frame_format.interlaced and profile.supports_interlacing:
        options["flags"] = "+ildct+ilme" if encoder.startswith(("libx264", "mpeg")) else "+ildct"
    return options


def _create_quality_options(encoder: str, profile: EncoderProfile, requested: EncoderOptions) -> dict[str, str]:
    if requested.lossless:
        return profile.lossless_options or {}
    if profile.quality is None:
        if requested.crf is not None:
            raise InputError(f"the {encoder} encoder has no crf; leave it out, or name a codec such as h264")
        return {}
    option_name, default_crf, max_crf = profile.quality
    if requested.crf is not None and not 0 <= requested.crf <= max_crf:
        raise InputError(f"crf {requested.crf:g} is outside the range of the {encoder} encoder, 0 to {max_crf}")
    crf = default_crf if requested.crf is None else requested.crf
    # To these encoders 0 means "not set", which selects their default quality.
    return {option_name: f"{crf if encoder.startswith(('libx26', 'libvpx')) else max(crf, 1):g}"}


def _create_profile_options(encoder: str, sample_format: SampleFormat, source_profile: str | None) -> dict[str, str]:
    is_444 = sample_format.chroma_block == (1, 1)
    if encoder.startswith("prores"):
        compatible_profiles, default_profile = (
            (_PRORES_PROFILES[4:], "4444") if is_444 else (_PRORES_PROFILES[:4], "HQ")
        )
        return {
            "profile": str(
                _PRORES_PROFILES.index(source_profile if source_profile in compatible_profiles else default_profile)
            )
        }
    if encoder == "dnxhd":
        profile_8_bit = {"DNXHR LB": "lb", "DNXHR SQ": "sq"}.get(source_profile or "", "hq")
        return {"profile": f"dnxhr_{'444' if is_444 else 'hqx' if sample_format.depth > 8 else profile_8_bit}"}
    return {}
