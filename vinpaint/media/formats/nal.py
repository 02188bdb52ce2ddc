"""The syntax that H.264 and HEVC share: NAL units, their framing and escaping, bit fields and SEI messages.

Every parser raises ValueError for malformed input.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

_START_CODE = b"\0\0\1"
_ESCAPED_ZEROS = b"\0\0\3"
_ZEROS_TO_ESCAPE = re.compile(rb"\x00\x00(?=[\x00-\x03]|\Z)")
_MAX_GOLOMB_PREFIX_BITS = 32
_RBSP_TRAILING_BYTE = b"\x80"
_SEI_CONTINUATION_BYTE = 255
SLICE_HEADER_BYTES = 32
"""The fields of a slice header that are read or edited are within this many bytes."""


class UnitKind(Enum):
    IDR_SLICE = auto()
    SLICE = auto()
    VPS = auto()
    SPS = auto()
    PPS = auto()
    SEI = auto()
    DELIMITER = auto()
    FILLER = auto()
    DOLBY_VISION = auto()
    #: Another layer or view, the end of a sequence, a broken link, or a reserved type.
    UNSUPPORTED = auto()


SLICE_KINDS = (UnitKind.IDR_SLICE, UnitKind.SLICE)
PARAMETER_SET_KINDS = (UnitKind.VPS, UnitKind.SPS, UnitKind.PPS)


class Field(NamedTuple):
    """A value, and the range of bits that stores it in an unescaped NAL unit."""

    value: int
    start: int
    stop: int


class SeiMessage(NamedTuple):
    payload_type: int
    payload: bytes


class BitReader:
    """Reads the NAL unit `unit` from the first bit after its `header_size` bytes of header."""

    def __init__(self, unit: bytes, header_size: int) -> None:
        self._bits = _format_bits(unescape_unit(unit))
        self.position = 8 * header_size

    def read_bits(self, bit_count: int) -> int:
        start = self.position
        self.position += bit_count
        if self.position > len(self._bits):
            raise ValueError(f"a NAL unit of {len(self._bits)} bits ends before bit {self.position}")
        return int(self._bits[start : self.position] or "0", 2)

    def read_flag(self) -> bool:
        return bool(self.read_bits(1))

    def read_golomb(self) -> int:
        """Read an unsigned Exp-Golomb code, ue(v). It also skips a signed one."""
        prefix_end = self._bits.index("1", self.position, self.position + _MAX_GOLOMB_PREFIX_BITS + 1)
        zero_count = prefix_end - self.position
        self.position = prefix_end
        return self.read_bits(zero_count + 1) - 1

    def read_signed_golomb(self) -> int:
        code = self.read_golomb()
        return (code + 1) // 2 if code % 2 else -code // 2

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.read_golomb()

    def read_field(self, bit_count: int | None = None) -> Field:
        """Read `bit_count` bits, or an Exp-Golomb code for None, and return the value with its position."""
        start = self.position
        value = self.read_golomb() if bit_count is None else self.read_bits(bit_count)
        return Field(value, start, self.position)


def format_golomb(value: int) -> str:
    """Return the bits of `value` as an unsigned Exp-Golomb code."""
    return f"{value + 1:0{2 * (value + 1).bit_length() - 1}b}"


def list_aligned_values(value: int) -> range:
    """Return the values whose Exp-Golomb code is one byte longer than that of `value`."""
    bit_length = (value + 1).bit_length() + 4
    return range(2 ** (bit_length - 1) - 1, 2**bit_length - 1)


def _format_bits(data: bytes) -> str:
    return f"{int.from_bytes(b'\1' + data):b}"[1:]


def _replace_fields(bits: str, replacements: dict[Field, str]) -> bytes:
    """Return `bits` with the given bits in place of each field, padded with zeros to whole bytes."""
    for field in sorted(replacements, key=lambda field: -field.start):
        bits = bits[: field.start] + replacements[field] + bits[field.stop :]
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def edit_parameter_set(unit: bytes, replacements: dict[Field, str]) -> bytes:
    """Return `unit` with the given bits in place of each field, and with new padding after its stop bit."""
    return escape_unit(_replace_fields(_format_bits(unescape_unit(unit)).rstrip("0"), replacements))


def edit_slice_header(unit: bytes, field: Field, value: int) -> bytes:
    """Return `unit` with `value` in the Exp-Golomb `field`. The slice data must stay aligned to bytes."""
    if value not in list_aligned_values(field.value):
        raise ValueError(f"replacing {field.value} by {value} would misalign the slice data")
    data = unescape_unit(unit)
    header = _replace_fields(_format_bits(data[:SLICE_HEADER_BYTES]), {field: format_golomb(value)})
    return escape_unit(header + data[SLICE_HEADER_BYTES:])


def unescape_unit(unit: bytes) -> bytes:
    """Remove the emulation prevention bytes."""
    return unit.replace(_ESCAPED_ZEROS, b"\0\0")


def escape_unit(data: bytes) -> bytes:
    """Insert emulation prevention bytes, so that `data` contains no start code."""
    return _ZEROS_TO_ESCAPE.sub(_ESCAPED_ZEROS, data)


def is_annex_b(data: bytes) -> bool:
    return data.startswith((_START_CODE, b"\0" + _START_CODE))


def split_units(data: bytes, length_size: int) -> list[bytes]:
    """Return the NAL units of a packet. Each has a length of `length_size` bytes, or a start code if that is 0."""
    if not length_size:
        padding, *units = (unit.rstrip(b"\0") for unit in data.split(_START_CODE))
        if padding:
            raise ValueError("a packet does not begin with a start code")
        return list(filter(None, units))
    units = []
    position = 0
    while position < len(data):
        unit, position = read_prefixed_unit(data, position, length_size)
        units.append(unit)
    return units


def read_prefixed_unit(data: bytes, position: int, length_size: int) -> tuple[bytes, int]:
    """Return the NAL unit whose length is at `position`, and the position after it."""
    start = position + length_size
    stop = start + int.from_bytes(data[position:start])
    if not start < stop <= len(data):
        raise ValueError(f"the NAL unit at byte {position} is empty or exceeds the {len(data)} bytes of its packet")
    return data[start:stop], stop


def join_units(units: Iterable[bytes]) -> bytes:
    """Return `units` with four-byte start codes, the format of Annex B."""
    return b"".join(part for unit in units for part in (b"\0" + _START_CODE, unit))


def has_start_code(unit: bytes) -> bool:
    """Return whether a length-prefixed `unit` is not escaped, so that it would be split in Annex B."""
    return _START_CODE in unit


def iter_sei_messages(unit: bytes, header_size: int) -> Iterator[SeiMessage]:
    data = unescape_unit(unit)[header_size:].rstrip(b"\0")
    position = 0
    while position < len(data) - len(_RBSP_TRAILING_BYTE):
        payload_type, position = _read_sei_number(data, position)
        size, position = _read_sei_number(data, position)
        if position + size >= len(data):
            raise ValueError(f"an SEI message of type {payload_type} exceeds its NAL unit")
        yield SeiMessage(payload_type, data[position : position + size])
        position += size


def create_sei_unit(header: bytes, messages: Iterable[SeiMessage]) -> bytes:
    data = b"".join(
        _format_sei_number(payload_type) + _format_sei_number(len(payload)) + payload
        for payload_type, payload in messages
    )
    return escape_unit(header + data + _RBSP_TRAILING_BYTE)


def _read_sei_number(data: bytes, position: int) -> tuple[int, int]:
    """Return the sum of the bytes from `position` through the first that is not 255, and the position after it."""
    for end in range(position, len(data)):
        if data[end] != _SEI_CONTINUATION_BYTE:
            return sum(data[position : end + 1]), end + 1
    raise ValueError("an SEI message header exceeds its NAL unit")


def _format_sei_number(value: int) -> bytes:
    continuation_count, remainder = divmod(value, _SEI_CONTINUATION_BYTE)
    return bytes([_SEI_CONTINUATION_BYTE] * continuation_count + [remainder])
