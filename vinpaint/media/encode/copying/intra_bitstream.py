"""Copying of ProRes, DNxHR and Motion JPEG, in which every packet is an independent frame."""

import struct
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import av

from vinpaint.media.encode.copying.bitstream import MatchedEncoder, PacketKind, SourceStatistics
from vinpaint.media.encode.encoder_setup import EncoderSetup
from vinpaint.media.formats.image_headers import JPEG_APPLICATION_MARKERS, JPEG_COMMENT_MARKER, iter_jpeg_segments
from vinpaint.media.frame_format import FieldMarker
from vinpaint.media.pixel_formats import get_component_views

# Offsets in a ProRes frame (SMPTE RDD 36).
_PRORES_HEADER_OFFSET = 8
_PRORES_SIZE = slice(16, 20)
_PRORES_LAYOUT_OFFSET = 20
_PRORES_CHROMA_MASK = 0xC0
_PRORES_INTERLACE_MASK = 0x0C
_PRORES_DISPLAY_FIELDS = slice(21, 25)  # The aspect ratio, frame rate, primaries, transfer and matrix.
_PRORES_ALPHA_OFFSET = 25
# Offsets in a DNxHR frame (SMPTE ST 2019-1).
_DNXHD_SIZE = slice(0x18, 0x1C)
_DNXHD_DEPTH_OFFSET = 0x21
_DNXHD_COMPRESSION_ID = slice(0x28, 0x2C)
DNXHD_COLOR_OFFSET = 0x2C
"""The byte whose bits 1 and 2 are the color volume. The others select the chroma format and RGB."""
_DNXHD_COLOR_VOLUME_MASK = 0x06
_JPEG_BASELINE_MARKER = 0xC0
_JPEG_START_OF_IMAGE = b"\xff\xd8"
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_JPEG_ADOBE_MARKER = 0xEE
_JPEG_YCBCR_TRANSFORM = b"\1"  # The last byte of an Adobe segment.
# A JFIF or AVI1 header without a thumbnail, or the name of an encoder, is at most this long.
_MAX_JPEG_METADATA_BYTES = 16


class _IntraSyntax(NamedTuple):
    #: Returns the header fields in which a copied frame must equal an encoded one.
    read_layout: Callable[[bytes], tuple]
    #: The header bytes that all copied frames must share, and that encoded frames are given.
    display_fields: slice = slice(0)
    #: Returns a frame without the data that is not part of its image.
    strip_frame: Callable[[bytes], bytes] = bytes


class IntraBitstream:
    """Implements `Bitstream`."""

    def __init__(self, setup: EncoderSetup) -> None:
        self._syntax = INTRA_SYNTAXES[setup.encoding.codec]
        self._layout = self._syntax.read_layout(_encode_blank_frame(setup))
        self._display_fields: bytes | None = None

    def classify_packet(self, data: bytes) -> PacketKind:
        try:
            layout = self._syntax.read_layout(data)
        except (LookupError, ArithmeticError, struct.error) as error:
            raise ValueError(f"a frame header is malformed: {error}") from error
        display_fields = data[self._syntax.display_fields]
        if self._display_fields is None:
            self._display_fields = display_fields
        is_copyable = (layout, display_fields) == (self._layout, self._display_fields)
        return PacketKind.ENTRY_POINT if is_copyable else PacketKind.UNCOPYABLE

    def match_encoder(self, setup: EncoderSetup, statistics: SourceStatistics) -> MatchedEncoder:
        return MatchedEncoder(setup)

    def convert_copied_packet(self, data: bytes, is_keyframe: bool) -> bytes:
        return self._syntax.strip_frame(data)

    def convert_encoded_packet(self, data: bytes, is_keyframe: bool, adjacent_packet_indices: list[int]) -> bytes:
        frame = bytearray(data)
        frame[self._syntax.display_fields] = self._display_fields or b""
        return bytes(frame)


def _encode_blank_frame(setup: EncoderSetup) -> bytes:
    frame_format = setup.frame_format
    frame = av.VideoFrame(frame_format.width, frame_format.height, setup.encoding.pixel_format)
    for component in get_component_views(frame):
        component[...] = 0
    frame_format.color_tags.apply_to(frame)
    encoder = setup.open_encoder()
    (packet,) = encoder.encode(FieldMarker(frame_format)(frame)) + encoder.encode(None)
    return bytes(packet)


def _read_prores_layout(data: bytes) -> tuple:
    """Raise ValueError if anything but zeros follows the frame's pictures."""
    layout = data[_PRORES_LAYOUT_OFFSET] & (_PRORES_CHROMA_MASK | _PRORES_INTERLACE_MASK)
    position = _PRORES_HEADER_OFFSET + struct.unpack_from(">H", data, _PRORES_HEADER_OFFSET)[0]
    for _ in range(2 if layout & _PRORES_INTERLACE_MASK else 1):
        position += struct.unpack_from(">xI", data, position)[0]
    if position > len(data) or data[position:].strip(b"\0\xff"):
        raise ValueError(f"the pictures of a ProRes frame end at byte {position} of {len(data)}")
    return data[_PRORES_SIZE], layout, bool(data[_PRORES_ALPHA_OFFSET] & 0x0F)


def _read_dnxhd_layout(data: bytes) -> tuple:
    color_format = data[DNXHD_COLOR_OFFSET] & ~_DNXHD_COLOR_VOLUME_MASK
    return len(data), data[_DNXHD_SIZE], data[_DNXHD_DEPTH_OFFSET] >> 5, data[_DNXHD_COMPRESSION_ID], color_format


def _read_jpeg_layout(data: bytes) -> tuple:
    """Return the depth, the size and each component's subsampling. Raise ValueError unless it is baseline YCbCr."""
    segments = dict(iter_jpeg_segments(data))
    is_ycbcr = segments.get(_JPEG_ADOBE_MARKER, _JPEG_YCBCR_TRANSFORM).endswith(_JPEG_YCBCR_TRANSFORM)
    if not is_ycbcr or _JPEG_BASELINE_MARKER not in segments:
        raise ValueError("a JPEG frame is not baseline YCbCr")
    _strip_jpeg(data)
    header = segments[_JPEG_BASELINE_MARKER]
    factors = [divmod(factor, 16) for factor in header[7::3]]
    luma_columns, luma_rows = factors[0]
    return header[:6], [(Fraction(columns, luma_columns), Fraction(rows, luma_rows)) for columns, rows in factors]


def _strip_jpeg(data: bytes) -> bytes:
    """Remove the application segments and comments that are long enough for a thumbnail, and any trailing data."""
    parts = [_JPEG_START_OF_IMAGE]
    position = len(_JPEG_START_OF_IMAGE)
    for marker, payload in iter_jpeg_segments(data):
        segment = struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload
        position = data.index(segment, position) + len(segment)
        is_metadata = marker in JPEG_APPLICATION_MARKERS or marker == JPEG_COMMENT_MARKER
        if not is_metadata or len(payload) <= _MAX_JPEG_METADATA_BYTES:
            parts.append(segment)
    scan_start = data.index(_JPEG_START_OF_SCAN, position)
    return b"".join([*parts, data[scan_start : data.index(_JPEG_END_OF_IMAGE, scan_start)], _JPEG_END_OF_IMAGE])


INTRA_SYNTAXES = {
    "prores": _IntraSyntax(_read_prores_layout, _PRORES_DISPLAY_FIELDS),
    "dnxhd": _IntraSyntax(_read_dnxhd_layout, slice(DNXHD_COLOR_OFFSET, DNXHD_COLOR_OFFSET + 1)),
    "mjpeg": _IntraSyntax(_read_jpeg_layout, strip_frame=_strip_jpeg),
}
