"""The H.264 syntax that splicing needs (ITU-T H.264, 7.3 and E.1), and the `avcC` record of ISO/IEC 14496-15."""

import operator
from functools import reduce

from vinpaint.media.formats import nal
from vinpaint.media.formats.nal import BitReader, Field, UnitKind
from vinpaint.media.formats.sequence_parameters import (
    CHROMA_FORMAT_444,
    MAX_BUFFERED_FRAMES,
    CodedFormat,
    SequenceParameters,
    VideoSignal,
    read_crop_offsets,
    read_video_signal,
)

HEADER_SIZE = 1
BASELINE_PROFILE = 66
MAIN_PROFILE = 77
_CONSTRAINT_FLAGS_OFFSET = 2
_UNIT_KINDS = {
    1: UnitKind.SLICE,
    5: UnitKind.IDR_SLICE,
    6: UnitKind.SEI,
    7: UnitKind.SPS,
    8: UnitKind.PPS,
    9: UnitKind.DELIMITER,
    12: UnitKind.FILLER,
}
# The profiles that x264 writes, and their bit rate limits as multiples of those in `_LEVEL_LIMITS`.
_BIT_RATE_FACTORS = {BASELINE_PROFILE: 1000, MAIN_PROFILE: 1000, 100: 1250, 110: 3000, 122: 4000, 244: 4000}
# In a High profile, constraint_set3_flag declares an intra-only stream.
_INTRA_CONSTRAINT_FLAG = 0x10
# Table A-1, as level_idc -> (MaxDpbMbs, MaxBR). MaxBR is omitted below level 3.
_LEVEL_LIMITS = {
    9: (396, 0),
    10: (396, 0),
    11: (900, 0),
    12: (2376, 0),
    13: (2376, 0),
    20: (2376, 0),
    21: (4752, 0),
    22: (8100, 0),
    30: (8100, 10_000),
    31: (18_000, 14_000),
    32: (20_480, 20_000),
    40: (32_768, 20_000),
    41: (32_768, 50_000),
    42: (34_816, 50_000),
    50: (110_400, 135_000),
    51: (184_320, 240_000),
    52: (184_320, 240_000),
    60: (696_320, 240_000),
    61: (696_320, 480_000),
    62: (696_320, 800_000),
}
_MACROBLOCK_PX = 16
_CONFIG_HEADER_SIZE = 5


def get_unit_kind(unit: bytes) -> UnitKind:
    return _UNIT_KINDS.get(unit[0] & 0x9F, UnitKind.UNSUPPORTED)  # The mask includes forbidden_zero_bit.


def parse_config(record: bytes) -> tuple[int, list[bytes]]:
    """Return the size of a packet's length prefixes, and the parameter sets, of an `avcC` record."""
    if len(record) <= _CONFIG_HEADER_SIZE or record[0] != 1:
        raise ValueError("the extradata is not an avcC record")
    units = []
    position = _CONFIG_HEADER_SIZE
    for count_mask in (0x1F, 0xFF):
        unit_count = int.from_bytes(record[position : position + 1]) & count_mask
        position += 1
        for _ in range(unit_count):
            unit, position = nal.read_prefixed_unit(record, position, 2)
            units.append(unit)
    return (record[4] & 3) + 1, units


def read_parameter_set_id(unit: bytes) -> int:
    reader = BitReader(unit, HEADER_SIZE)
    if get_unit_kind(unit) is UnitKind.SPS:
        reader.read_bits(24)
    return reader.read_golomb()


def read_sps_reference(pps: bytes) -> int:
    """Return the ID of the SPS that `pps` refers to."""
    reader = BitReader(pps, HEADER_SIZE)
    reader.read_golomb()
    return reader.read_golomb()


def is_first_slice(unit: bytes) -> bool:
    """Return whether the slice `unit` starts a frame or a field: its first_mb_in_slice is 0."""
    return BitReader(unit[: nal.SLICE_HEADER_BYTES], HEADER_SIZE).read_flag()


def read_pps_reference(unit: bytes) -> Field:
    """Return the pic_parameter_set_id of the slice `unit`."""
    reader = BitReader(unit[: nal.SLICE_HEADER_BYTES], HEADER_SIZE)
    reader.skip_golombs(2)
    return reader.read_field()


def read_idr_id(unit: bytes, sequence: SequenceParameters) -> Field:
    """Return the idr_pic_id of the IDR slice `unit`."""
    reader = BitReader(unit[: nal.SLICE_HEADER_BYTES], HEADER_SIZE)
    reader.position = read_pps_reference(unit).stop + sequence.frame_number_bits
    if sequence.coded_format.has_fields and reader.read_flag():  # field_pic_flag
        reader.read_flag()
    return reader.read_field()


def parse_sps(unit: bytes) -> SequenceParameters:
    """Parse an SPS. Raise ValueError also for a profile or a coding tool that x264 lacks."""
    reader = BitReader(unit, HEADER_SIZE)
    profile, constraint_flags, level = (reader.read_bits(8) for _ in range(3))
    if profile not in _BIT_RATE_FACTORS or level not in _LEVEL_LIMITS:
        raise ValueError(f"profile_idc {profile} at level_idc {level} is not supported")
    reader.read_golomb()
    chroma_format, bit_depths = _read_sample_format(reader) if profile > MAIN_PROFILE else (1, (8, 8))
    frame_number_bits = reader.read_golomb() + 4
    _skip_picture_order(reader)
    reference_count = reader.read_golomb()
    reader.read_flag()  # gaps_in_frame_num_value_allowed_flag
    column_count = reader.read_golomb() + 1
    row_count = reader.read_golomb() + 1
    has_fields = not reader.read_flag()
    if has_fields:
        row_count *= 2
        reader.read_flag()  # mb_adaptive_frame_field_flag
    reader.read_flag()  # direct_8x8_inference_flag
    crop_offsets = read_crop_offsets(reader)
    signal = VideoSignal()
    buffering = None
    if reader.read_flag():
        signal = read_video_signal(reader)
        buffering = _read_buffering(reader)
    max_buffered_macroblocks, max_kilobit_rate = _LEVEL_LIMITS[level]
    if profile > MAIN_PROFILE and constraint_flags & _INTRA_CONSTRAINT_FLAG:
        buffering = buffering or (0, 0)
    level_frame_count = min(max_buffered_macroblocks // (column_count * row_count), MAX_BUFFERED_FRAMES)
    reorder_depth, buffered_frame_count = buffering or (None, max(level_frame_count, reference_count))
    size = column_count * _MACROBLOCK_PX, row_count * _MACROBLOCK_PX
    return SequenceParameters(
        CodedFormat((profile, 0), chroma_format, bit_depths, size, crop_offsets, has_fields, signal, _MACROBLOCK_PX),
        level,
        max_kilobit_rate * _BIT_RATE_FACTORS[profile] or None,
        buffered_frame_count,
        reorder_depth,
        frame_number_bits=frame_number_bits,
    )


def intersect_constraints(sps_units: list[bytes]) -> list[bytes]:
    """Return `sps_units` with only the constraint flags that all of them have."""
    offset = _CONSTRAINT_FLAGS_OFFSET
    flags = reduce(operator.and_, (unit[offset] for unit in sps_units))
    return [unit[:offset] + bytes([flags]) + unit[offset + 1 :] for unit in sps_units]


def _read_sample_format(reader: BitReader) -> tuple[int, tuple[int, int]]:
    """Read the fields that only High profiles have, and return chroma_format_idc and the two bit depths."""
    chroma_format = reader.read_golomb()
    if chroma_format == CHROMA_FORMAT_444 and reader.read_flag():
        raise ValueError("separately coded colour planes are not supported")
    bit_depths = reader.read_golomb() + 8, reader.read_golomb() + 8
    reader.read_flag()  # qpprime_y_zero_transform_bypass_flag
    if reader.read_flag():
        for list_index in range(12 if chroma_format == CHROMA_FORMAT_444 else 8):
            if reader.read_flag():
                _skip_scaling_list(reader, 16 if list_index < 6 else 64)
    return chroma_format, bit_depths


def _skip_scaling_list(reader: BitReader, size: int) -> None:
    scale = 8
    for _ in range(size):
        scale = (scale + reader.read_signed_golomb()) % 256
        if not scale:
            return


def _skip_picture_order(reader: BitReader) -> None:
    order_type = reader.read_golomb()
    if order_type == 0:
        reader.read_golomb()
    elif order_type == 1:
        reader.read_flag()
        reader.skip_golombs(2)
        reader.skip_golombs(reader.read_golomb())


def _read_buffering(reader: BitReader) -> tuple[int, int] | None:
    """Read a VUI from its timing on. Return max_num_reorder_frames and max_dec_frame_buffering, if it has them."""
    if reader.read_flag():  # timing_info_present_flag
        reader.read_bits(65)
    has_hrd = False
    for _ in ("NAL", "VCL"):
        if reader.read_flag():
            has_hrd = True
            schedule_count = reader.read_golomb() + 1
            reader.read_bits(8)
            for _ in range(schedule_count):
                reader.skip_golombs(2)
                reader.read_flag()
            reader.read_bits(20)
    reader.read_bits(has_hrd + 1)  # low_delay_hrd_flag and pic_struct_present_flag
    if not reader.read_flag():  # bitstream_restriction_flag
        return None
    reader.read_flag()
    reader.skip_golombs(4)
    return reader.read_golomb(), reader.read_golomb()
