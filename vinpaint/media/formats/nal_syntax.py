"""One interface over the H.264 and HEVC parsers, and the filter for the SEI messages that may be copied."""

from collections.abc import Callable
from typing import Protocol

from vinpaint.media.formats import h264, hevc, nal
from vinpaint.media.formats.nal import Field, SeiMessage, UnitKind
from vinpaint.media.formats.payloads import is_plain_text
from vinpaint.media.formats.sequence_parameters import SequenceParameters

UNREGISTERED_DATA_TYPE = 5
_REGISTERED_DATA_TYPE = 4
_UUID_SIZE = 16
# User data of at most this size holds no image. The largest caption packet has 104 bytes.
_MAX_BINARY_PAYLOAD_BYTES = 128
# Messages with a fixed syntax: buffering period, picture timing, pan-scan, recovery point, frame packing, active
# parameter sets, picture hash, timecode, mastering display, content light level, alternative transfer, ambient light.
_FIXED_SYNTAX_TYPES = frozenset({0, 1, 2, 6, 45, 129, 132, 136, 137, 144, 147, 148})


class NalSyntax(Protocol):
    HEADER_SIZE: int

    def get_unit_kind(self, unit: bytes) -> UnitKind: ...
    def parse_config(self, record: bytes) -> tuple[int, list[bytes]]: ...
    def parse_sps(self, unit: bytes) -> SequenceParameters: ...
    def read_parameter_set_id(self, unit: bytes) -> int: ...
    def read_sps_reference(self, pps: bytes) -> int: ...
    def read_pps_reference(self, unit: bytes) -> Field: ...
    def is_first_slice(self, unit: bytes) -> bool: ...


NAL_SYNTAXES: dict[str, NalSyntax] = {"h264": h264, "hevc": hevc}


def parse_extradata(syntax: NalSyntax, extradata: bytes | None) -> tuple[int, list[bytes]]:
    """Return the size of a stream's length prefixes, which is 0 for start codes, and the NAL units of its header."""
    if not extradata or nal.is_annex_b(extradata):
        return 0, nal.split_units(extradata or b"", 0)
    return syntax.parse_config(extradata)


def is_idr_packet(syntax: NalSyntax, extradata: bytes | None, data: bytes) -> bool:
    """Return whether the packet `data` is an IDR frame, from which all later frames decode without earlier ones."""
    try:
        units = nal.split_units(data, parse_extradata(syntax, extradata)[0])
    except ValueError:
        return False
    return UnitKind.IDR_SLICE in map(syntax.get_unit_kind, units)


def is_allowed_message(message: SeiMessage) -> bool:
    """Return whether an SEI message is known to hold no image."""
    payload_type, payload = message
    if payload_type == UNREGISTERED_DATA_TYPE and len(payload) > _MAX_BINARY_PAYLOAD_BYTES:
        return is_plain_text(payload[_UUID_SIZE:].rstrip(b"\0").decode("latin1"))
    is_known_type = payload_type in {*_FIXED_SYNTAX_TYPES, _REGISTERED_DATA_TYPE, UNREGISTERED_DATA_TYPE}
    return is_known_type and len(payload) <= _MAX_BINARY_PAYLOAD_BYTES


def filter_sei_unit(syntax: NalSyntax, unit: bytes, is_kept: Callable[[SeiMessage], bool]) -> list[bytes]:
    """Return the SEI `unit` with only the messages that pass `is_kept`, or no unit if none does."""
    messages = list(filter(is_kept, nal.iter_sei_messages(unit, syntax.HEADER_SIZE)))
    return [nal.create_sei_unit(unit[: syntax.HEADER_SIZE], messages)] if messages else []
