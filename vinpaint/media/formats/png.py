"""PNG chunk parsing and encoding. ISA-L deflates several times faster than zlib, to the same size."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np
from isal import isal_zlib

from vinpaint.media.color import BT709, HLG_TRANSFER, PQ_TRANSFER, UNSPECIFIED
from vinpaint.media.formats.payloads import is_plain_tag
from vinpaint.media.frame_format import FrameFormat

#: A chunk's type and body.
type Chunk = tuple[bytes, bytes]

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_SUB_FILTER = 1
_HDR_TRANSFERS = (PQ_TRANSFER, HLG_TRANSFER)
_MAX_TEXT_BYTES = 2**20
_MAX_KEYWORD_BYTES = 80
_COLOR_AND_SIZE_CHUNKS = {b"cHRM", b"gAMA", b"iCCP", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"pHYs", b"oFFs"}
TEXT_CHUNKS = {b"tEXt", b"zTXt", b"iTXt"}
# Chunks that hold the samples, or describe only how they are stored.
PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"sBIT", b"bKGD", b"hIST", b"sPLT", b"iDOT", b"tIME"}


def iter_chunks(data: bytes) -> Iterator[Chunk]:
    """Yield the chunks of the PNG file `data`. IDAT bodies are replaced by empty bytes to avoid copying."""
    position = len(SIGNATURE)
    while position + 12 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, position)
        yield chunk_type, b"" if chunk_type == b"IDAT" else data[position + 8 : position + 8 + length]
        position += length + 12


def is_allowed_chunk(chunk: Chunk) -> bool:
    """Return whether a chunk is known to hold no image: a color or size chunk, or plain text."""
    chunk_type, body = chunk
    if chunk_type not in TEXT_CHUNKS:
        return chunk_type in _COLOR_AND_SIZE_CHUNKS
    keyword, _, text = body.partition(b"\0")
    is_compressed = chunk_type == b"zTXt" or (chunk_type == b"iTXt" and text.startswith(b"\1"))
    if chunk_type == b"iTXt":
        *labels, text = text[2:].split(b"\0", 2)  # The language and the translated keyword.
        keyword = b" ".join([keyword, *labels])
    if is_compressed:
        decompressor = zlib.decompressobj()
        try:
            text = decompressor.decompress(text[1:] if chunk_type == b"zTXt" else text, _MAX_TEXT_BYTES)
        except zlib.error:
            return False
        if not decompressor.eof or decompressor.unused_data:
            return False
    return is_plain_tag(keyword.decode("latin1"), text.rstrip(b"\0").decode("latin1"))


def describe_chunk(chunk: Chunk) -> str:
    chunk_type, body = chunk
    if chunk_type in TEXT_CHUNKS:
        return f"the text {body[:_MAX_KEYWORD_BYTES].partition(b'\0')[0].decode('latin1')!r}"
    return f"the {chunk_type.decode('latin1')!r} chunk"


def get_allowed_chunks(data: bytes) -> list[Chunk]:
    return list(filter(is_allowed_chunk, iter_chunks(data)))


def create_format_chunks(frame_format: FrameFormat) -> list[Chunk]:
    """Return the color and pixel aspect chunks for display-oriented frames of a non-PNG source."""
    result = []
    color_tags = frame_format.color_tags
    if profile := frame_format.side_data.get("ICC_PROFILE"):
        result.append((b"iCCP", b"ICC\0\0" + isal_zlib.compress(profile)))
    elif color_tags.primaries not in (BT709, UNSPECIFIED) or color_tags.transfer in _HDR_TRANSFERS:
        result.append((b"cICP", bytes([color_tags.primaries, color_tags.transfer, 0, 1])))
    aspect = (
        Fraction(1) / frame_format.sample_aspect if frame_format.orientation.transposed else frame_format.sample_aspect
    )
    if aspect != 1:
        result.append((b"pHYs", struct.pack(">IIB", aspect.denominator, aspect.numerator, 0)))
    return result


def encode_png(samples: np.ndarray, ancillary_chunks: Iterable[Chunk]) -> bytes:
    """Encode uint8 or uint16 `samples` of shape (height, width, 1 to 4), with `ancillary_chunks` before IDAT."""
    height, width, channel_count = samples.shape
    rows = samples.astype(samples.dtype.newbyteorder(">"), order="C").view(np.uint8).reshape(height, -1)
    bytes_per_pixel = channel_count * samples.itemsize
    filtered = np.empty((height, 1 + width * bytes_per_pixel), np.uint8)
    filtered[:, 0] = _SUB_FILTER
    filtered[:, 1 : 1 + bytes_per_pixel] = rows[:, :bytes_per_pixel]
    np.subtract(rows[:, bytes_per_pixel:], rows[:, :-bytes_per_pixel], out=filtered[:, 1 + bytes_per_pixel :])
    header = struct.pack(">IIBBBBB", width, height, 8 * samples.itemsize, _COLOR_TYPES[channel_count], 0, 0, 0)
    parts = [SIGNATURE]
    for chunk_type, body in [
        (b"IHDR", header),
        *ancillary_chunks,
        (b"IDAT", isal_zlib.compress(filtered.data, 1)),
        (b"IEND", b""),
    ]:
        parts += [
            struct.pack(">I4s", len(body), chunk_type),
            body,
            struct.pack(">I", isal_zlib.crc32(body, isal_zlib.crc32(chunk_type))),
        ]
    return b"".join(parts)
