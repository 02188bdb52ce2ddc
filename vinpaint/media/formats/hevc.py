"""The HEVC syntax that splicing needs (ITU-T H.265, 7.3 and E.2), and the `hvcC` record of ISO/IEC 14496-15."""

from typing import NamedTuple

from vinpaint.media.formats import nal
from vinpaint.media.formats.nal import BitReader, Field, UnitKind, format_golomb
from vinpaint.media.formats.sequence_parameters import (
    CHROMA_FORMAT_444,
    CodedFormat,
    SequenceParameters,
    VideoSignal,
    read_crop_offsets,
    read_video_signal,
)

HEADER_SIZE = 2
_CRA_TYPE = 21
_UNIT_KINDS = {
    **dict.fromkeys((*range(10), _CRA_TYPE), UnitKind.SLICE),
    **dict.fromkeys((19, 20), UnitKind.IDR_SLICE),
    32: UnitKind.VPS,
    33: UnitKind.SPS,
    34: UnitKind.PPS,
    35: UnitKind.DELIMITER,
    38: UnitKind.FILLER,
    **dict.fromkeys((39, 40), UnitKind.SEI),
    62: UnitKind.DOLBY_VISION,
}
_RANDOM_ACCESS_TYPES = range(16, 24)
# The bits of a NAL unit header that hold forbidden_zero_bit and nuh_layer_id.
_LAYER_MASK = 0x81F8
_RANGE_EXTENSIONS_PROFILE = 4
# MaxBR of the Main profiles in kilobits per second, as level_idc -> (main tier, high tier), from level 3 on.
_MAX_KILOBIT_RATES = {
    90: (6000, 6000),
    93: (10_000, 10_000),
    120: (12_000, 30_000),
    123: (20_000, 50_000),
    150: (25_000, 100_000),
    153: (40_000, 160_000),
    156: (60_000, 240_000),
    180: (60_000, 240_000),
    183: (120_000, 480_000),
    186: (240_000, 800_000),
}
_PROFILE_BITS = 88
_MAX_LOG2_BLOCK_SIZE = 6
_CONFIG_HEADER_SIZE = 23


class _ProfileFields(NamedTuple):
    profile: tuple[int, int]
    tier: Field
    level: Field


class _BufferingFields(NamedTuple):
    """The limits of the highest temporal sub-layer."""

    buffered_frames_minus_1: Field
    reorder_depth: Field


class _SpsFields(NamedTuple):
    """The start of an SPS, through its buffering limits."""

    vps_id: Field
    profile_fields: _ProfileFields
    sps_id: Field
    chroma_format: int
    size: tuple[int, int]
    crop_offsets: tuple[int, ...]
    bit_depths: tuple[int, int]
    picture_order_bits: int
    buffering: _BufferingFields


class ParameterSetIds(NamedTuple):
    vps: int
    sps: int
    pps: int


def get_unit_kind(unit: bytes) -> UnitKind:
    if len(unit) <= HEADER_SIZE or int.from_bytes(unit[:HEADER_SIZE]) & _LAYER_MASK:
        return UnitKind.UNSUPPORTED
    kind = _UNIT_KINDS.get(unit[0] >> 1, UnitKind.UNSUPPORTED)
    # With no_output_of_prior_pics_flag, a decoder discards the frames that it has not yet displayed.
    return UnitKind.UNSUPPORTED if kind is UnitKind.IDR_SLICE and unit[HEADER_SIZE] & 0x40 else kind


def parse_config(record: bytes) -> tuple[int, list[bytes]]:
    """Return the size of a packet's length prefixes, and the NAL units, of an `hvcC` record."""
    if len(record) < _CONFIG_HEADER_SIZE or record[0] != 1:
        raise ValueError("the extradata is not an hvcC record")
    units = []
    position = _CONFIG_HEADER_SIZE
    for _ in range(record[_CONFIG_HEADER_SIZE - 1]):
        unit_count = int.from_bytes(record[position + 1 : position + 3])
        position += 3
        for _ in range(unit_count):
            unit, position = nal.read_prefixed_unit(record, position, 2)
            units.append(unit)
    return (record[_CONFIG_HEADER_SIZE - 2] & 3) + 1, units


def read_parameter_set_id(unit: bytes) -> int:
    reader = BitReader(unit, HEADER_SIZE)
    match get_unit_kind(unit):
        case UnitKind.VPS:
            return reader.read_bits(4)
        case UnitKind.SPS:
            return _read_sps_fields(reader).sps_id.value
    return reader.read_golomb()


def read_sps_reference(pps: bytes) -> int:
    """Return the ID of the SPS that `pps` refers to. Raise ValueError if its slices can hide their frame."""
    reader = BitReader(pps, HEADER_SIZE)
    reader.read_golomb()
    sps_id = reader.read_golomb()
    reader.read_flag()  # dependent_slice_segments_enabled_flag
    if reader.read_flag():
        raise ValueError("a PPS with output_flag_present_flag allows frames that are not displayed")
    return sps_id


def is_first_slice(unit: bytes) -> bool:
    return bool(unit[HEADER_SIZE] & 0x80)


def read_pps_reference(unit: bytes) -> Field:
    """Return the slice_pic_parameter_set_id of the slice `unit`."""
    reader = BitReader(unit[: nal.SLICE_HEADER_BYTES], HEADER_SIZE)
    reader.read_bits(1 + (unit[0] >> 1 in _RANDOM_ACCESS_TYPES))
    return reader.read_field()


def parse_sps(unit: bytes) -> SequenceParameters:
    reader = BitReader(unit, HEADER_SIZE)
    fields = _read_sps_fields(reader)
    block_size = 1 << min(3 + reader.read_golomb() + reader.read_golomb(), _MAX_LOG2_BLOCK_SIZE)
    _skip_coding_tools(reader, fields.picture_order_bits)
    signal = VideoSignal()
    has_fields = False
    if reader.read_flag():
        signal = read_video_signal(reader)
        reader.read_flag()  # neutral_chroma_indication_flag
        has_fields = reader.read_flag()
    profile, tier, level = fields.profile_fields
    kilobit_rates = _MAX_KILOBIT_RATES.get(level.value)
    return SequenceParameters(
        CodedFormat(
            profile,
            fields.chroma_format,
            fields.bit_depths,
            fields.size,
            fields.crop_offsets,
            has_fields,
            signal,
            block_size,
        ),
        level.value,
        1000 * kilobit_rates[tier.value] if kilobit_rates else None,
        fields.buffering.buffered_frames_minus_1.value + 1,
        fields.buffering.reorder_depth.value,
        bool(tier.value),
    )


def rewrite_parameter_set(unit: bytes, ids: ParameterSetIds, limits: SequenceParameters) -> bytes:
    """Return `unit` with the IDs `ids`, and with a tier, level and buffering at least as high as those of `limits`."""
    reader = BitReader(unit, HEADER_SIZE)
    kind = get_unit_kind(unit)
    if kind is UnitKind.PPS:
        pps_id = reader.read_field()
        sps_id = reader.read_field()
        return nal.edit_parameter_set(unit, {pps_id: format_golomb(ids.pps), sps_id: format_golomb(ids.sps)})
    if kind is UnitKind.VPS:
        replacements = {reader.read_field(4): f"{ids.vps:04b}"}
        reader.read_bits(8)
        sub_layer_count = reader.read_bits(3) + 1
        reader.read_bits(17)
        profile_fields = _read_profile_fields(reader, sub_layer_count)
        buffering = _read_buffering_fields(reader, sub_layer_count)
    else:
        fields = _read_sps_fields(reader)
        replacements = {fields.vps_id: f"{ids.vps:04b}", fields.sps_id: format_golomb(ids.sps)}
        profile_fields = fields.profile_fields
        buffering = fields.buffering
    _, tier, level = profile_fields
    buffered_frames_minus_1, reorder_depth = buffering
    replacements |= {
        tier: f"{max(tier.value, limits.is_high_tier):b}",
        level: f"{max(level.value, limits.level):08b}",
        buffered_frames_minus_1: format_golomb(max(buffered_frames_minus_1.value, limits.buffered_frame_count - 1)),
        reorder_depth: format_golomb(max(reorder_depth.value, limits.reorder_depth or 0)),
    }
    return nal.edit_parameter_set(unit, replacements)


def _read_sps_fields(reader: BitReader) -> _SpsFields:
    vps_id = reader.read_field(4)
    sub_layer_count = reader.read_bits(3) + 1
    reader.read_flag()  # sps_temporal_id_nesting_flag
    profile_fields = _read_profile_fields(reader, sub_layer_count)
    sps_id = reader.read_field()
    chroma_format = reader.read_golomb()
    if chroma_format == CHROMA_FORMAT_444 and reader.read_flag():
        raise ValueError("separately coded colour planes are not supported")
    size = reader.read_golomb(), reader.read_golomb()
    crop_offsets = read_crop_offsets(reader)
    bit_depths = reader.read_golomb() + 8, reader.read_golomb() + 8
    picture_order_bits = reader.read_golomb() + 4
    buffering = _read_buffering_fields(reader, sub_layer_count)
    return _SpsFields(
        vps_id, profile_fields, sps_id, chroma_format, size, crop_offsets, bit_depths, picture_order_bits, buffering
    )


def _read_profile_fields(reader: BitReader, sub_layer_count: int) -> _ProfileFields:
    """Read a profile_tier_level structure."""
    reader.read_bits(2)  # general_profile_space
    tier = reader.read_field(1)
    profile = reader.read_bits(5)
    reader.read_bits(36)  # The compatibility flags and the source flags.
    constraint_flags = reader.read_bits(8)  # From general_max_12bit_constraint_flag to one_picture_only.
    reader.read_bits(36)
    level = reader.read_field(8)
    if sub_layer_count > 1:
        presence_flags = [(reader.read_flag(), reader.read_flag()) for _ in range(8)]
        for has_profile, has_level in presence_flags[: sub_layer_count - 1]:
            reader.read_bits(_PROFILE_BITS * has_profile + 8 * has_level)
    return _ProfileFields((profile, constraint_flags if profile >= _RANGE_EXTENSIONS_PROFILE else 0), tier, level)


def _read_buffering_fields(reader: BitReader, sub_layer_count: int) -> _BufferingFields:
    if reader.read_flag():  # sub_layer_ordering_info_present_flag
        reader.skip_golombs(3 * (sub_layer_count - 1))
    fields = _BufferingFields(reader.read_field(), reader.read_field())
    reader.read_golomb()  # max_latency_increase_plus1
    return fields


def _skip_coding_tools(reader: BitReader, picture_order_bits: int) -> None:
    """Skip from the transform sizes of an SPS to its vui_parameters_present_flag."""
    reader.skip_golombs(4)
    if reader.read_flag() and reader.read_flag():
        _skip_scaling_lists(reader)
    reader.read_bits(2)  # amp_enabled_flag and sample_adaptive_offset_enabled_flag
    if reader.read_flag():  # pcm_enabled_flag
        reader.read_bits(8)
        reader.skip_golombs(2)
        reader.read_flag()
    _skip_reference_picture_sets(reader)
    if reader.read_flag():  # long_term_ref_pics_present_flag
        reader.read_bits(reader.read_golomb() * (picture_order_bits + 1))
    reader.read_bits(2)  # sps_temporal_mvp_enabled_flag and strong_intra_smoothing_enabled_flag


def _skip_scaling_lists(reader: BitReader) -> None:
    for matrix_count, code_count in ((6, 16), (6, 64), (6, 65), (2, 65)):
        for _ in range(matrix_count):
            reader.skip_golombs(code_count if reader.read_flag() else 1)


def _skip_reference_picture_sets(reader: BitReader) -> None:
    picture_count = 0
    for set_index in range(reader.read_golomb()):
        if set_index and reader.read_flag():  # The set is predicted from the previous one.
            reader.read_flag()
            reader.read_golomb()
            picture_count = sum(reader.read_flag() or reader.read_flag() for _ in range(picture_count + 1))
        else:
            picture_count = reader.read_golomb() + reader.read_golomb()
            for _ in range(picture_count):
                reader.read_golomb()
                reader.read_flag()
