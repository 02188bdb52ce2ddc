"""Reading and editing the EBML elements of a Matroska file (RFC 9559)."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from typing import BinaryIO

SEGMENT = 0x18538067
_VOID = 0xEC
_CRC = 0xBF
_CRC_ELEMENT_SIZE = 6
_VOID_HEADER_SIZE = 9

#: An element's ID and payload.
type Element = tuple[int, bytes]


def read_header(file: BinaryIO) -> tuple[int, int | None]:
    """Read an element's ID and payload length. The length is None if it is unknown, as in a live recording."""
    identifier, _ = _read_vint(file)
    number, width = _read_vint(file)
    all_ones = (1 << 7 * width) - 1
    return identifier, None if number & all_ones == all_ones else number & all_ones


def _read_vint(file: BinaryIO) -> tuple[int, int]:
    """Read a variable-length integer. Return its value, including the marker bit, and its width in bytes."""
    first = file.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    data = first + file.read(width - 1)
    if len(data) < width:
        raise EOFError
    return int.from_bytes(data), width


def _iter_headers(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yield each element's ID and payload length, with `file` at its payload. Enter the segment, and stop at damage."""
    end = file.seek(0, os.SEEK_END)
    position = 0
    while position < end:
        file.seek(position)
        try:
            identifier, length = read_header(file)
        except EOFError:
            return
        length = 0 if identifier == SEGMENT else length or 0
        position = file.tell() + length
        if position <= end:
            yield identifier, length


def read_top_level(file: BinaryIO, identifier: int) -> bytes:
    """Return the payload of the segment's first child with this ID, which is empty if there is none."""
    return next((file.read(length) for element_id, length in _iter_headers(file) if element_id == identifier), b"")


def edit_top_level(file: BinaryIO, identifier: int, edit: Callable[[list[Element]], Iterable[Element]]) -> None:
    """Replace the children of a top-level element in place. `edit` must shorten them by 9 bytes or more."""
    old_payload = read_top_level(file, identifier)
    children = parse_elements(old_payload)
    has_crc = children[0][0] == _CRC
    new_payload = serialize_elements(edit(children[has_crc:]))
    void_size = len(old_payload) - len(new_payload) - _CRC_ELEMENT_SIZE * has_crc - _VOID_HEADER_SIZE
    new_payload += _serialize_element(_VOID, bytes(void_size), _VOID_HEADER_SIZE - 1)
    file.seek(-len(old_payload), os.SEEK_CUR)
    file.write(_serialize_element(_CRC, zlib.crc32(new_payload).to_bytes(4, "little")) * has_crc + new_payload)


def parse_elements(payload: bytes) -> list[Element]:
    file = BytesIO(payload)
    return [(identifier, file.read(length)) for identifier, length in _iter_headers(file)]


def serialize_elements(elements: Iterable[Element]) -> bytes:
    return b"".join(_serialize_element(*element) for element in elements)


def _serialize_element(identifier: int, payload: bytes, width: int | None = None) -> bytes:
    """Encode one element with a length field of `width` bytes (default: the minimum)."""
    width = width or -(-(len(payload) + 1).bit_length() // 7)
    size = (len(payload) | 1 << 7 * width).to_bytes(width)
    return identifier.to_bytes((identifier.bit_length() + 7) // 8) + size + payload
