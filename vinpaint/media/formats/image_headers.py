"""The size that an image file declares, read without decoding it."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vinpaint.errors import InputError
from vinpaint.media.formats import exr, tiff

_PNG_CHANNEL_COUNTS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_DPX_CHANNEL_COUNTS = {50: 3, 51: 4, 52: 4}
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKERS_WITHOUT_LENGTH = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xDA)})
_JPEG_START_OF_SCAN = 0xDA
JPEG_APPLICATION_MARKERS = range(0xE0, 0xF0)
JPEG_COMMENT_MARKER = 0xFE
_BMP_CORE_HEADER_BYTES = 12
_WEBP_SIZE_MASK = 0x3FFF


class ImageSize(NamedTuple):
    width: int
    height: int
    bytes_per_pixel: int
    """The size of a decoded pixel."""


def read_image_size(path: Path, data: bytes, codec: str) -> ImageSize:
    """Return the size in the header of `data`, which is the content of `path` in the format `codec`."""
    if codec == "tiff":
        header = tiff.read_header(path, data)
        return ImageSize(header.width, header.height, header.bytes_per_pixel)
    try:
        return _SIZE_READERS[codec](data)
    except ValueError, LookupError, struct.error:
        raise InputError(f"{path} is truncated or damaged") from None


def iter_jpeg_segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and the payload of each segment before the first scan."""
    position = 0
    while 0 <= (position := data.find(b"\xff", position)) <= len(data) - 4:
        marker, length = struct.unpack_from(">BH", data, position + 1)
        if marker == _JPEG_START_OF_SCAN:
            return
        if marker in _JPEG_MARKERS_WITHOUT_LENGTH:
            position += 1
        else:
            yield marker, data[position + 4 : position + 2 + length]
            position += 2 + length


def _read_png_size(data: bytes) -> ImageSize:
    width, height, depth, color_type = struct.unpack_from(">IIBB", data, data.index(b"IHDR", 0, 64) + 4)
    return ImageSize(width, height, _PNG_CHANNEL_COUNTS[color_type] * (1 if depth <= 8 else 2))


def _read_jpeg_size(data: bytes) -> ImageSize:
    for marker, payload in iter_jpeg_segments(data):
        if marker in _JPEG_FRAME_MARKERS:
            height, width, channel_count = struct.unpack_from(">HHB", payload, 1)
            return ImageSize(width, height, channel_count)
    raise ValueError("no start-of-frame segment")


def _read_webp_size(data: bytes) -> ImageSize:
    if data[12:16] == b"VP8X":
        width, height = (int.from_bytes(field, "little") + 1 for field in struct.unpack_from("3s3s", data, 24))
    elif data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height = ((bits >> shift & _WEBP_SIZE_MASK) + 1 for shift in (0, 14))
    elif data[12:16] == b"VP8 ":
        width, height = (field & _WEBP_SIZE_MASK for field in struct.unpack_from("<HH", data, 26))
    else:
        raise ValueError("no WebP bitstream chunk")
    return ImageSize(width, height, 3)


def _read_dpx_size(data: bytes) -> ImageSize:
    width, height = struct.unpack_from(">II" if data.startswith(b"SDPX") else "<II", data, 772)
    return ImageSize(width, height, _DPX_CHANNEL_COUNTS.get(data[800], 1) * (1 if data[803] <= 8 else 2))


def _read_exr_size(data: bytes) -> ImageSize:
    parts = exr.read_parts(data)
    channel_count = min(sum(len(part.channels) for part in parts), 4)
    windows = [window for part in parts for window in (part.data_window, part.display_window)]
    return ImageSize(
        max(window.width for window in windows), max(window.height for window in windows), 4 * channel_count
    )


def _read_bmp_size(data: bytes) -> ImageSize:
    (header_bytes,) = struct.unpack_from("<I", data, 14)
    width, height, _, depth = struct.unpack_from("<4H" if header_bytes == _BMP_CORE_HEADER_BYTES else "<iiHH", data, 18)
    return ImageSize(abs(width), abs(height), max(depth // 8, 1))


def _read_targa_size(data: bytes) -> ImageSize:
    width, height, depth = struct.unpack_from("<HHB", data, 12)
    return ImageSize(width, height, max(depth // 8, 1))


_SIZE_READERS = {
    "png": _read_png_size,
    "jpeg": _read_jpeg_size,
    "webp": _read_webp_size,
    "dpx": _read_dpx_size,
    "exr": _read_exr_size,
    "bmp": _read_bmp_size,
    "targa": _read_targa_size,
}
