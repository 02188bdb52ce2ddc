"""The test whether an image file may be copied: it must hold its image and nothing that a re-encoded file lacks."""

import io
import struct
from pathlib import Path

from vinpaint.errors import InputError
from vinpaint.media.decode.image_clip import detect_image_codec
from vinpaint.media.encode.image_metadata import DPX_HEADER_BYTES, TARGA_FOOTER
from vinpaint.media.ffmpeg_io import read_input_bytes
from vinpaint.media.formats import exr, png
from vinpaint.media.formats.image_headers import ImageSize, read_image_size
from vinpaint.media.formats.payloads import is_plain_text

_MAX_UNUSED_BYTES = 64
"""For alignment. That is too little for an image."""
_PNG_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
# The size, layout, compression, strips, tiles and resolution. Orientation and alpha are checked by value.
_TIFF_LAYOUT_TAGS = {254, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 282, 283, 284, 296, 297, 317, 320, 339}
_TIFF_LAYOUT_TAGS |= {322, 323, 324, 325}
_TIFF_DEFAULT_VALUES = {274: 1, 338: (2,)}
_TIFF_ENTRY_BYTES = 12
_TIFF_INLINE_VALUE_BYTES = 4
_EXR_LAYOUT_ATTRIBUTES = {
    *(b"channels", b"compression", b"dataWindow", b"displayWindow", b"lineOrder", b"tiles", b"type", b"chunkCount"),
    *(b"screenWindowCenter", b"screenWindowWidth", b"framesPerSecond", b"timeCode"),
}
_EXR_DEFAULT_VALUES = dict.fromkeys((b"pixelAspectRatio", b"gamma"), struct.pack("<f", 1))
_EXR_TEXT_ATTRIBUTES = {b"writer", b"software", b"owner", b"comments", b"capDate"}
_DPX_COMPONENT_COUNTS = {6: 1, 50: 3, 51: 4}
_BMP_INFO_HEADER_END = 54
_BMP_PALETTE_BYTES = 1024
_TARGA_HEADER_BYTES = 18
_TARGA_UNCOMPRESSED_TYPES = (2, 3)
_TARGA_EMPTY_FOOTER = bytes(8) + TARGA_FOOTER


def is_copyable_image(path: Path, codec: str, width: int, height: int) -> bool:
    """Return whether `path` is a complete `codec` image of this size, with no thumbnail, layer or trailing data."""
    try:
        data = read_input_bytes(path)
        if detect_image_codec(path, data) != codec:
            return False
        size = read_image_size(path, data, codec)
        return (size.width, size.height) == (width, height) and _CONTENT_TESTS[codec](data, size)
    except InputError, ValueError, LookupError, struct.error:
        return False  # Decoding it reports the fault.


def _is_plain_png(data: bytes, size: ImageSize) -> bool:
    chunks = list(png.iter_chunks(data))
    return (
        data.endswith(_PNG_END_CHUNK)
        and [chunk_type for chunk_type, _ in chunks].index(b"IEND") == len(chunks) - 1
        and all(chunk[0] in png.PIXEL_CHUNKS or png.is_allowed_chunk(chunk) for chunk in chunks)
    )


def _is_plain_tiff(data: bytes, size: ImageSize) -> bool:
    from tifffile import TiffFile

    with TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        used_bytes = sum(page.databytecounts)
        for tag in page.tags:
            is_text = isinstance(tag.value, str) and is_plain_text(tag.value)
            is_default = tag.code in _TIFF_DEFAULT_VALUES and tag.value == _TIFF_DEFAULT_VALUES[tag.code]
            if not (tag.code in _TIFF_LAYOUT_TAGS or is_text or is_default):
                return False
            used_bytes += _TIFF_ENTRY_BYTES + tag.valuebytecount * (tag.valuebytecount > _TIFF_INLINE_VALUE_BYTES)
        return not file.pages.is_multipage and 0 <= len(data) - used_bytes <= _MAX_UNUSED_BYTES


def _is_plain_exr(data: bytes, size: ImageSize) -> bool:
    (part,) = exr.read_parts(data)
    has_plain_header = all(
        name in _EXR_LAYOUT_ATTRIBUTES
        or _EXR_DEFAULT_VALUES.get(name) == value
        or (name in _EXR_TEXT_ATTRIBUTES and is_plain_text(value.decode("latin1")))
        for name, value in part.attributes.items()
    )
    channel_names = "".join(sorted(channel.name for channel in part.channels))
    return (
        has_plain_header
        and channel_names in ("Y", "BGR", "ABGR")
        and part.data_window == part.display_window == (0, 0, size.width, size.height)
        and not (part.is_deep or part.is_tiled)
        and part.header_end + exr.count_chunk_bytes(data, [part]) == len(data)
    )


def _is_plain_dpx(data: bytes, size: ImageSize) -> bool:
    (offset,) = struct.unpack_from(">I" if data.startswith(b"SDPX") else "<I", data, 4)
    depth = data[803]
    sample_count = size.width * _DPX_COMPONENT_COUNTS[data[800]]
    # Rows are padded to 32-bit words. A word holds three 10-bit samples, and a 12-bit sample takes 16 bits.
    row_word_count = -(-sample_count // {8: 4, 10: 3, 12: 2, 16: 2}[depth])
    has_user_data = data[DPX_HEADER_BYTES:offset].strip(b"\0\xff")
    return not has_user_data and len(data) == offset + 4 * row_word_count * size.height


def _is_plain_bmp(data: bytes, size: ImageSize) -> bool:
    offset, depth, compression = struct.unpack_from("<10xI14xHI", data)
    pixel_bytes = -(-size.width * depth // 32) * 4 * size.height
    max_offset = _BMP_INFO_HEADER_END + _BMP_PALETTE_BYTES * (depth <= 8)
    return not compression and offset <= max_offset and len(data) == offset + pixel_bytes


def _is_plain_targa(data: bytes, size: ImageSize) -> bool:
    end = _TARGA_HEADER_BYTES + size.width * size.height * size.bytes_per_pixel
    return data[2] in _TARGA_UNCOMPRESSED_TYPES and end <= len(data) and data[end:] in (b"", _TARGA_EMPTY_FOOTER)


_CONTENT_TESTS = {
    "png": _is_plain_png,
    "tiff": _is_plain_tiff,
    "exr": _is_plain_exr,
    "dpx": _is_plain_dpx,
    "bmp": _is_plain_bmp,
    "targa": _is_plain_targa,
}
