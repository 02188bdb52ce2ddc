"""Rejection of files that are shorter than their container declares, which demuxers do not report."""

import struct
from pathlib import Path
from typing import BinaryIO

from vinpaint.errors import InputError
from vinpaint.media.decode.stream_end import ASF_HEADER_GUID, find_flv_end, read_asf_layout, read_at, skip_gif_blocks
from vinpaint.media.ffmpeg_io import read_input_bytes
from vinpaint.media.formats import matroska, png

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"styp")
_CONTENT_BOXES = (b"moov", b"mdat", b"moof")
_MXF_KEY = b"\x06\x0e\x2b\x34"
_MXF_HEADER_PARTITION = b"\x0d\x01\x02\x01\x01\x02"
_OPEN_RIFF_LENGTHS = (0, 0xFFFFFFFF)
_OGG_PAGE_HEADER_BYTES = 27
_OGG_FIRST_PAGE = 2
_OGG_LAST_PAGE = 4
_OGG_VIDEO_HEADERS = (b"\x80theora", b"OVP80", b"\x01video", b"BBCD")
_FLV_METADATA_BYTES = 2**16
# Tools that inject FLV metadata can misstate `filesize` by about the size of that metadata.
_FLV_FILESIZE_TOLERANCE = 0.01


def validate_declared_length(path: Path) -> None:
    """Raise InputError if the file ends before the length or the end marker that its container declares."""
    signature = read_input_bytes(path, 16)
    file_size = path.stat().st_size
    if signature[4:8] in _FIRST_BOXES:
        read_length = _read_box_length
    elif not (matches := [reader for magic, reader in _LENGTH_READERS.items() if signature.startswith(magic)]):
        return
    else:
        read_length = matches[0]
    with path.open("rb") as file:
        try:
            declared_bytes = read_length(file, file_size)
        except EOFError as error:
            raise InputError(f"{path} is truncated: {error}") from None
        except struct.error:
            raise InputError(f"{path} is truncated: it ends inside a header") from None
    if declared_bytes > file_size:
        raise InputError(f"{path} is truncated: it has {file_size:,} bytes of at least {declared_bytes:,}")


def _read_box_length(file: BinaryIO, file_size: int) -> int:
    """Return the end of the last content box. Some phones append other data, which is not a box."""
    position = 0
    declared_bytes = 0
    while position + 8 <= file_size:
        length, box_type, long_length = struct.unpack(">I4sQ", read_at(file, position, 16).ljust(16, b"\xff"))
        length = long_length if length == 1 else length
        if length < 8:
            break
        position += length
        if box_type in _CONTENT_BOXES:
            declared_bytes = position + 8 * (box_type == b"moof")  # A fragment's header is followed by its mdat box.
    return declared_bytes


def _read_matroska_length(file: BinaryIO, file_size: int) -> int:
    """Return the end of the segment, or of the last element if the segment's length is unknown (live recordings)."""
    end = 0
    try:
        while end < file_size:
            file.seek(end)
            identifier, length = matroska.read_header(file)
            end = file.tell() + (length or 0)
            if identifier == matroska.SEGMENT and length is not None:
                break
    except EOFError:
        return file_size + 1
    return end


def _read_riff_length(file: BinaryIO, file_size: int) -> int:
    """Return the end of the last RIFF chunk, or of its last child if it was written to a pipe without a length."""
    end = 0
    while (header := read_at(file, end + end % 2, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length in _OPEN_RIFF_LENGTHS:
            return _find_last_chunk_end(file, file.tell() + 4)
        end = file.tell() + length
    return end


def _find_last_chunk_end(file: BinaryIO, end: int) -> int:
    while (header := read_at(file, end + end % 2, 8))[:4].isalnum():
        end += end % 2 + 8 + (4 if header.startswith(b"LIST") else int.from_bytes(header[4:], "little"))
    return end


def _read_mxf_length(file: BinaryIO, file_size: int) -> int:
    """Return the end of the last KLV item, or of the footer's key if the header partition points further."""
    end = 0
    footer_end = 0
    while (header := read_at(file, min(end, file_size), 17)).startswith(_MXF_KEY):
        if len(header) < 17:
            return end + 17
        length_field_bytes = header[16] & 0x7F if header[16] & 0x80 else 0
        end += (
            17
            + length_field_bytes
            + (int.from_bytes(file.read(length_field_bytes)) if length_field_bytes else header[16])
        )
        if header[8:14] == _MXF_HEADER_PARTITION:
            footer_end = struct.unpack(">24xQ", file.read(32))[0] + 16
    return max(end, footer_end)


def _read_asf_length(file: BinaryIO, file_size: int) -> int:
    """Return the end of the data object. The indexes that follow it are optional."""
    layout = read_asf_layout(file)
    return layout.data_end or layout.first_packet


def _read_ogg_length(file: BinaryIO, file_size: int) -> int:
    """Return the end of the last page. Each video stream must have a page with the end-of-stream flag."""
    end = 0
    open_serials = set()
    while end < file_size and (header := read_at(file, end, _OGG_PAGE_HEADER_BYTES)).startswith(b"OggS"):
        flags, serial, segment_count = struct.unpack("<5xB8xI8xB", header)
        end += _OGG_PAGE_HEADER_BYTES + segment_count + sum(file.read(segment_count))
        if flags & _OGG_FIRST_PAGE and file.read(8).startswith(_OGG_VIDEO_HEADERS):
            open_serials.add(serial)
        if flags & _OGG_LAST_PAGE:
            open_serials.discard(serial)
    # If parsing stopped before the end of the file, it reached damage, which the demuxer skips.
    if open_serials and 0 <= file_size - end < len(b"OggS"):
        raise EOFError("its video stream has no end-of-stream page")
    return end


def _read_flv_length(file: BinaryIO, file_size: int) -> int:
    """Return `filesize` of the onMetaData tag, which is absent or 0 in a live stream."""
    _, found, remainder = file.read(_FLV_METADATA_BYTES).partition(b"\x00\x08filesize\x00")
    declared_bytes = struct.unpack_from(">d", remainder)[0] if found else 0
    if not file_size < declared_bytes < 2**63:
        return 0
    return (
        int(declared_bytes)
        if declared_bytes > file_size * (1 + _FLV_FILESIZE_TOLERANCE) or find_flv_end(file) > file_size
        else 0
    )


def _read_ivf_length(file: BinaryIO, file_size: int) -> int:
    (end,) = struct.unpack("<6xH", file.read(8))
    while end < file_size:
        end += 12 + int.from_bytes(read_at(file, end, 4), "little")
    return end


def _read_realmedia_length(file: BinaryIO, file_size: int) -> int:
    """Return the end of the packets that the first DATA chunk counts. A live stream counts none."""
    end = 0
    while (header := read_at(file, end, 8))[:4] != b"DATA":
        end += max(struct.unpack(">4xI", header)[0], 8)
        if header[:4] not in (b".RMF", b"PROP", b"CONT", b"MDPR"):
            return 0
    (packet_count,) = struct.unpack(">2xI4x", file.read(10))
    end = file.tell()
    for _ in range(packet_count):
        version, length = struct.unpack(">HH", read_at(file, end, 4))
        if version > 1 or not length:
            break
        end += length
    return end


def _read_png_length(file: BinaryIO, file_size: int) -> int:
    end = len(png.SIGNATURE)
    while len(header := read_at(file, end, 8)) == 8:
        end += 12 + int.from_bytes(header[:4])
        if header[4:] == b"IEND":
            return end
    return end + 12


def _read_gif_length(file: BinaryIO, file_size: int) -> int:
    skip_gif_blocks(file)
    if file.tell() > file_size:
        raise EOFError("it ends in the middle of a frame")
    return 0


_LENGTH_READERS = {
    b"\x1a\x45\xdf\xa3": _read_matroska_length,
    b"RIFF": _read_riff_length,
    _MXF_KEY: _read_mxf_length,
    ASF_HEADER_GUID: _read_asf_length,
    b"OggS": _read_ogg_length,
    b"FLV\x01": _read_flv_length,
    b"DKIF": _read_ivf_length,
    b".RMF": _read_realmedia_length,
    png.SIGNATURE: _read_png_length,
    b"GIF8": _read_gif_length,
}
