"""The content of a sequence parameter set (SPS), and the part of its VUI that H.264 and HEVC share."""

from dataclasses import dataclass, replace
from fractions import Fraction

from vinpaint.media.color import FULL, LEFT_LOCATION, LIMITED, ColorTags
from vinpaint.media.formats.nal import BitReader

# Table E-1 of both standards, from aspect_ratio_idc 1 on.
_SAMPLE_ASPECTS = "1 12/11 10/11 16/11 40/33 24/11 20/11 32/11 80/33 18/11 15/11 64/33 160/99 4/3 3/2 2".split()  # noqa: SIM905
_EXTENDED_SAMPLE_ASPECT = 255
_MAX_CHROMA_LOCATION_TYPE = 5
MAX_BUFFERED_FRAMES = 16
CHROMA_FORMAT_444 = 3


@dataclass(frozen=True)
class VideoSignal:
    """How the decoded samples are displayed. The defaults apply to a stream without VUI."""

    color_tags: ColorTags = ColorTags(range=LIMITED, chroma_location=LEFT_LOCATION)  # noqa: RUF009
    #: 0 if it is unspecified.
    sample_aspect: Fraction = Fraction(0)


@dataclass(frozen=True)
class CodedFormat:
    """The properties that must not change within a track, as decoders and players are configured once."""

    #: profile_idc, and the constraint flags that select one of HEVC's range extension profiles.
    profile: tuple[int, int]
    chroma_format: int
    bit_depths: tuple[int, int]
    #: The width and height before cropping.
    size: tuple[int, int]
    crop_offsets: tuple[int, ...]
    has_fields: bool
    signal: VideoSignal
    #: The side of a coding tree block or macroblock. libde265 corrupts the frame before a change of it.
    block_size: int


@dataclass(frozen=True)
class SequenceParameters:
    coded_format: CodedFormat
    #: level_idc, which is 10 times the level in H.264 and 30 times in HEVC.
    level: int
    #: The bits per second that the level allows, or None for a level below 3 or an unknown one.
    max_bit_rate: int | None
    #: The size of the decoded picture buffer, in frames. In HEVC it includes the frame that is being decoded.
    buffered_frame_count: int
    #: The number of frames that may precede a frame in decoding order and follow it in display order, if declared.
    reorder_depth: int | None
    is_high_tier: bool = False
    #: The length of an H.264 slice header's frame_num.
    frame_number_bits: int = 0


def read_video_signal(reader: BitReader) -> VideoSignal:
    """Read a VUI from its start through the chroma location."""
    sample_aspect = _read_sample_aspect(reader) if reader.read_flag() else Fraction(0)
    if reader.read_flag():  # overscan_info_present_flag
        reader.read_flag()
    tags = VideoSignal().color_tags
    if reader.read_flag():  # video_signal_type_present_flag
        reader.read_bits(3)
        tags = replace(tags, range=FULL if reader.read_flag() else LIMITED)
        if reader.read_flag():
            primaries, transfer, matrix = (reader.read_bits(8) for _ in range(3))
            tags = replace(tags, primaries=primaries, transfer=transfer, matrix=matrix)
    if reader.read_flag():  # chroma_loc_info_present_flag
        location_type = reader.read_golomb()
        if location_type > _MAX_CHROMA_LOCATION_TYPE:
            raise ValueError(f"chroma_sample_loc_type {location_type} is not defined")
        tags = replace(tags, chroma_location=LEFT_LOCATION + location_type)
        reader.read_golomb()
    return VideoSignal(tags, sample_aspect)


def _read_sample_aspect(reader: BitReader) -> Fraction:
    code = reader.read_bits(8)
    if code == _EXTENDED_SAMPLE_ASPECT:
        width = reader.read_bits(16)
        height = reader.read_bits(16)
        return Fraction(width, height) if height else Fraction(0)
    return Fraction(_SAMPLE_ASPECTS[code - 1] if 1 <= code <= len(_SAMPLE_ASPECTS) else 0)


def read_crop_offsets(reader: BitReader) -> tuple[int, ...]:
    """Read a presence flag and the left, right, top and bottom offsets."""
    is_present = reader.read_flag()
    return tuple(reader.read_golomb() if is_present else 0 for _ in range(4))
