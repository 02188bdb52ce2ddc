"""Allow-lists for the payloads that are copied to an output. Any other could contain an image of the source."""

import re
import string
import struct

from av.sidedata.sidedata import Type as SideDataType

LEFT_OUT_REASON = "could still show what was removed"
# The `type` option of FFmpeg's sidedata filter, which has no name for EXIF.
EXIF_FILTER_TYPE = f"type={SideDataType.EXIF.value}"

# Text with fewer characters of encoded data than this holds no image. Hashes and identifiers stay below it.
_MAX_ENCODED_CHARACTERS = 160
_IMAGE_KEYS = re.compile(r"xmp|exif|raw profile|block_image|coverart", re.IGNORECASE)
_BINARY_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1f]")
# Markup that embeds images, and the base64 of the signatures of PNG, JPEG, GIF and WebP.
_IMAGE_MARKERS = re.compile(r"(?i:data:image/|<svg|<\?xpacket|xmpmeta|<rdf:|/\* XPM)|iVBORw0KGg|/9j/[24]|R0lGOD|UklGR")
_ENCODED_RUNS = re.compile(
    r"[A-Za-z0-9+/_-]{40,}"  # Base64, base32 or hexadecimal.
    r"|(?:(?:0x)?[0-9A-Fa-f]{1,5}[\s,;:\[\]]++){40,}"  # A list of numbers.
    r"|(?:(?:\\x|\\u00|%)[0-9A-Fa-f]{2}[^\\%]{0,16}+){40,}"  # Escaped bytes.
)
_UNBROKEN_RUNS = re.compile(r"[!-~]{60}")
# In 60 characters, base85 and uuencode have at least this many different punctuation marks. JSON and URLs have fewer.
_MIN_ENCODED_PUNCTUATION = 11

_SFNT_SIGNATURES = (b"\0\1\0\0", b"OTTO", b"true", b"typ1")
_IMAGE_TABLES = frozenset({b"sbix", b"CBDT", b"SVG "})
_MAX_COLLECTION_FONTS = 1024

# A line of an embedded file can start with a bracket too, but has no lowercase letters.
_ASS_SECTION_START = re.compile(rb"^(?=\[(?:[\w+ ]*[a-z][\w+ ]*|FONTS|GRAPHICS)\][ \r]*$)", re.MULTILINE)
_ASS_FONTS_SECTION = b"[fonts]"
_ASS_GRAPHICS_SECTION = b"[graphics]"


def is_plain_text(text: str) -> bool:
    """Return whether `text` is readable text, without binary data, image markup or encoded data."""
    if _BINARY_CHARACTERS.search(text) or _IMAGE_MARKERS.search(text):
        return False
    encoded_runs = _ENCODED_RUNS.findall(text)
    encoded_runs += [
        run
        for run in _UNBROKEN_RUNS.findall(text)
        if len(set(run).intersection(string.punctuation)) >= _MIN_ENCODED_PUNCTUATION
    ]
    return sum(map(len, encoded_runs)) < _MAX_ENCODED_CHARACTERS


def is_plain_tag(key: str, value: str) -> bool:
    """Return whether a tag is plain text, under a key that is not defined to hold images, XMP or EXIF."""
    value = value.removeprefix(chr(len(value[1:]) % 256))  # A QuickTime string may start with its length.
    return not _IMAGE_KEYS.search(key) and is_plain_text(f"{key} {value}")


def is_outline_font(data: bytes) -> bool:
    """Return whether `data` is a TrueType, OpenType or WOFF font or collection, with no image table and no suffix."""
    try:
        tables = _read_font_tables(data)
    except struct.error:
        return False
    if not tables or any(tag in _IMAGE_TABLES for tag, _, _ in tables):
        return False
    end = max(offset + length for _, offset, length in tables)
    return end <= len(data) and not any(data[end:])


def _read_font_tables(data: bytes) -> list[tuple[bytes, int, int]]:
    """Return the tag, offset and stored length of each table, or nothing if `data` has no font signature."""
    if data.startswith(b"wOFF"):
        table_count, metadata_offset, metadata_length = struct.unpack_from(">12xH10xII", data)
        tables = [struct.unpack_from(">4sII", data, 44 + 20 * index) for index in range(table_count)]
        return [*tables, (b"meta", metadata_offset, metadata_length)]
    tables = []
    directories: tuple[int, ...] = (0,)
    if data.startswith(b"ttcf"):
        font_count = min(struct.unpack_from(">8xI", data)[0], _MAX_COLLECTION_FONTS)
        *offsets, tag, length, offset = struct.unpack_from(f">12x{font_count}I4sII", data)
        directories = tuple(offsets)
        if tag == b"DSIG":
            tables.append((tag, offset, length))
    for directory in directories:
        signature, table_count = struct.unpack_from(">4sH", data, directory)
        if signature not in _SFNT_SIGNATURES:
            return []
        tables += [struct.unpack_from(">4s4xII", data, directory + 12 + 16 * index) for index in range(table_count)]
    return tables


def filter_codec_header(codec: str, header: bytes) -> bytes:
    """Return the extradata of a audio or text subtitle stream without the parts that could hold an image."""
    if codec == "vorbis":
        return _filter_vorbis_header(header)
    if codec == "ass":
        return b"".join(section for section in _ASS_SECTION_START.split(header) if _is_allowed_ass_section(section))
    if codec == "webvtt" and not is_plain_text(header.decode(errors="replace")):
        return b""
    return header


def _is_allowed_ass_section(section: bytes) -> bool:
    if section.lower().startswith(_ASS_FONTS_SECTION):
        return _holds_only_fonts(section)
    if section.lower().startswith(_ASS_GRAPHICS_SECTION):
        return False
    # Style definitions are lists of numbers, which `is_plain_text` would count as encoded data.
    return section.lower().startswith((b"[script info]", b"[v4", b"[events]")) or is_plain_text(
        section.decode("latin1")
    )


def _holds_only_fonts(section: bytes) -> bool:
    """Decode the start of each file, of which ASS stores 6 bits a character, offset by 33."""
    for first_line in re.findall(rb"^f\w+name:.*\n(.{0,6})", section, re.MULTILINE):
        bits = "".join(f"{(character - 33) & 63:06b}" for character in first_line).ljust(32, "0")
        if int(bits[:32], 2).to_bytes(4) not in (*_SFNT_SIGNATURES, b"ttcf"):
            return False
    return True


def _filter_vorbis_header(header: bytes) -> bytes:
    """Empty the comment packet unless it is plain text. The three header packets are in Xiph lacing."""
    lacing = re.match(rb"\x02(\xff*[^\xff])(\xff*[^\xff])", header)
    if not lacing:
        return header
    comment_start = lacing.end() + sum(lacing[1])
    comment_end = comment_start + sum(lacing[2])
    comment = _BINARY_CHARACTERS.sub(" ", header[comment_start:comment_end].decode("latin1"))
    if is_plain_tag(comment, ""):
        return header
    empty_comment = b"\x03vorbis" + bytes(8) + b"\x01"
    identification = header[lacing.end() : comment_start]
    return b"\x02" + lacing[1] + bytes([len(empty_comment)]) + identification + empty_comment + header[comment_end:]
