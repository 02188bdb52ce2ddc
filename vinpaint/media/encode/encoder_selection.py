"""Ranking of the encoders and pixel formats that can write a clip."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import av
from av.codec.codec import UnknownCodecError

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.conversion import compute_conversion_loss
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.encode.cropping import crop_frame_format
from vinpaint.media.encode.encoder_profiles import (
    create_encoder_options,
    get_encoder_profile,
    is_single_layer_dolby_vision,
)
from vinpaint.media.encode.output_plan import EncoderOptions
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.pixel_formats import SampleFormat, get_sample_format

_ALIASES = {"h265": "libx265", "x264": "libx264", "x265": "libx265", "dnxhr": "dnxhd", "prores": "prores_aw"}
# x265 writes Dolby Vision only with a bounded bit rate. These bounds are those of HEVC level 5.1, high tier.
_DOLBY_VISION_OPTIONS = {"dolbyvision": "1", "maxrate": "160M", "bufsize": "160M"}
# The maximum depth of video that is encoded from images or arrays, and the depth that ProRes encoders accept.
_MAX_DELIVERY_DEPTH = 10
_PRORES_ENCODER_DEPTH = 10


@dataclass(frozen=True)
class Encoding:
    encoder: str
    pixel_format: str
    options: dict[str, str]

    @property
    def codec(self) -> str:
        return av.Codec(self.encoder, "w").canonical_name


def rank_encodings(clip: Clip, container: ContainerFormat, requested: EncoderOptions) -> Iterator[Encoding]:
    """Yield encodings by increasing loss, with the source's codec first among equals. Any may fail to open."""
    frame_format = clip.frame_format if container.stores_orientation else crop_frame_format(clip.frame_format)
    candidates = []
    for preference_index, encoder in enumerate(_list_encoders(clip, container, requested)):
        profile = get_encoder_profile(encoder)
        target_format = _get_target_format(clip, frame_format.sample_format, encoder, requested)
        for pixel_format in _list_pixel_formats(encoder, target_format, frame_format, container):
            sample_format = get_sample_format(pixel_format)
            if requested.lossless and sample_format != frame_format.sample_format:
                continue
            loses_fields = frame_format.interlaced and not profile.supports_interlacing
            loses_hdr = (
                requested.lossless
                and "MASTERING_DISPLAY_METADATA" in frame_format.side_data
                and not profile.params_option
            )
            rank = (
                compute_conversion_loss(target_format, sample_format),
                loses_fields,
                loses_hdr,
                sample_format != target_format,
                preference_index,
            )
            candidates.append((rank, encoder, pixel_format))
    for _, encoder, pixel_format in sorted(candidates):
        options = create_encoder_options(
            encoder, get_sample_format(pixel_format), frame_format, clip.frame_rate, clip.profile, requested
        )
        if container.muxer == "avi" and encoder.startswith("libx264"):
            options["bf"] = "0"  # AVI cannot signal frame reordering.
        if encoder == "libx265" and is_single_layer_dolby_vision(frame_format) and not requested.lossless:
            yield Encoding(encoder, pixel_format, options | _DOLBY_VISION_OPTIONS)
        yield Encoding(encoder, pixel_format, options)


def _find_encoder(codec: str) -> str | None:
    """Return the name of the video encoder for a codec name or alias, or None."""
    try:
        av_codec = av.Codec(_ALIASES.get(codec.lower(), codec.lower()), "w")
    except UnknownCodecError:
        return None
    return av_codec.name if av_codec.type == "video" else None


def _list_encoders(clip: Clip, container: ContainerFormat, requested: EncoderOptions) -> list[str]:
    """Return the candidate encoders in order of preference. Raise InputError for an invalid requested codec."""
    if requested.codec is not None:
        if (requested_encoder := _find_encoder(requested.codec)) is None:
            raise InputError(
                f"there is no video encoder {requested.codec!r}; name h264, hevc, av1, vp9, prores, dnxhr, ffv1, gif, "
                "or an FFmpeg encoder such as h264_nvenc"
            )
        if requested.lossless and get_encoder_profile(requested_encoder).lossless_options is None:
            raise InputError(
                f"the {requested_encoder} encoder has no lossless mode; h264, hevc, vp9, ffv1 and png have one"
            )
        return [requested_encoder]
    default_encoders = container.lossless_encoders if requested.lossless else container.encoders
    source_encoder = _find_encoder(clip.codec) if clip.codec else None
    if source_encoder in container.encoders + container.source_encoders and not (
        requested.lossless and get_encoder_profile(source_encoder).lossless_options is None
    ):
        return list(dict.fromkeys([source_encoder, *default_encoders]))
    return list(default_encoders)


def _get_target_format(
    clip: Clip, sample_format: SampleFormat, encoder: str, requested: EncoderOptions
) -> SampleFormat:
    """Return the sample format to approximate: the source's, except for RGB or gray images and for ProRes."""
    if requested.lossless or get_encoder_profile(encoder).is_always_lossless:
        return sample_format
    if clip.codec in (None, "gif", "apng") and sample_format.model != "yuv" and encoder != "gif":
        # Most players reject RGB, gray and 4:4:4 video.
        return SampleFormat(
            "yuv", min(sample_format.depth, _MAX_DELIVERY_DEPTH), False, sample_format.has_alpha, (2, 2)
        )
    if clip.codec == "prores" and encoder.startswith("prores"):
        # ProRes 4444 decodes to 12 bit and its encoders take 10, but editors require ProRes output.
        return replace(sample_format, depth=_PRORES_ENCODER_DEPTH)
    return sample_format


def _list_pixel_formats(
    encoder: str, target_format: SampleFormat, frame_format: FrameFormat, container: ContainerFormat
) -> set[str]:
    """Return the format closest to `target_format`, and the closest whose chroma block divides the frame size."""
    if encoder == "gif":
        return {"pal8"}
    supported_formats = av.Codec(encoder, "w").video_formats or map(
        av.VideoFormat, container.raw_pixel_formats or [frame_format.pixel_format]
    )
    names = [
        video_format.name
        for video_format in supported_formats
        if video_format.components and not video_format.has_palette
    ]
    if encoder == "libx265" or (encoder.startswith("libvpx") and not container.is_matroska):
        # These list alpha formats, but players or this container would drop the alpha.
        names = [name for name in names if not get_sample_format(name).has_alpha]

    def compute_distance(name: str) -> tuple:
        sample_format = get_sample_format(name)
        storage_cost = (
            sample_format.has_alpha,
            sample_format.is_float,
            abs(sample_format.depth - target_format.depth),
            -sum(sample_format.chroma_block),
        )
        # A "yuvj" format is tagged full range, whatever the samples are.
        return (
            compute_conversion_loss(target_format, sample_format),
            sample_format.model != target_format.model,
            storage_cost,
            name != frame_format.pixel_format,
            "yuvj" in name,
        )

    def divides_frame_size(name: str) -> bool:
        block_height, block_width = get_sample_format(name).chroma_block
        return (
            frame_format.width % block_width == 0
            and frame_format.height % (block_height * (1 + frame_format.interlaced)) == 0
        )

    return {min(group, key=compute_distance) for group in (names, list(filter(divides_frame_size, names))) if group}
