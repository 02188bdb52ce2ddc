"""Detection of the source image metadata that an output omits, and copying of DPX headers."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from vinpaint.media.decode.image_clip import detect_image_codec
from vinpaint.media.ffmpeg_io import read_input_bytes
from vinpaint.media.formats import png, tiff
from vinpaint.media.formats.image_headers import JPEG_APPLICATION_MARKERS, JPEG_COMMENT_MARKER, iter_jpeg_segments

_MAX_LISTED_NAMES = 12
# The generic and the industry header. User data follows, which is where SMPTE 268M places a postage stamp.
DPX_HEADER_BYTES = 2048
# Where a DPX header describes the layout of its pixels: orientation to size, then descriptor, depth and packing.
_DPX_LAYOUT = (slice(768, 780), slice(800, 801), slice(803, 808))
_DPX_FILE_SIZE_OFFSET = 16
_JPEG_SEGMENT_NAMES = {
    b"Exif": "EXIF",
    b"http://ns.adobe.com/x": "XMP",
    b"Photoshop": "Photoshop resources",
    b"MPF": "additional images",
    b"JFXX": "the JFIF thumbnail",
    b"JP": "content credentials",
}
_WEBP_FLAG_NAMES = {0x08: "EXIF", 0x04: "XMP"}
TARGA_FOOTER = b"TRUEVISION-XFILE.\0"


def find_metadata_notices(files: Iterable[Path], output_codecs: Iterable[str]) -> list[str]:
    """Return a notice that names the metadata which is left out when each file is written with its codec."""
    pairs = zip(files, output_codecs, strict=False)
    names = list(dict.fromkeys(name for file, codec in pairs for name in _find_omitted_metadata(file, codec)))
    listed_names = ", ".join(names[:_MAX_LISTED_NAMES]) + ", ..." * (len(names) > _MAX_LISTED_NAMES)
    return [f"image metadata is left out: {listed_names}"] if names else []


def _find_omitted_metadata(path: Path, output_codec: str) -> Iterator[str]:
    """Yield the name of each metadata block of the image `path` that an `output_codec` image does not get."""
    signature = read_input_bytes(path, 32)
    codec = detect_image_codec(path, signature)
    # For TIFF and EXR output, `list_image_losses` reports these.
    if codec in ("tiff", "exr", "dpx") and output_codec not in (codec, "tiff", "exr"):
        yield f"the {codec.upper()} header fields" + " and additional channels" * (codec == "exr")
    if codec == "png":
        for chunk in png.iter_chunks(read_input_bytes(path)):
            is_copied = png.is_allowed_chunk(chunk) and (output_codec == "png" or chunk[0] not in png.TEXT_CHUNKS)
            if not is_copied and chunk[0] not in png.PIXEL_CHUNKS:
                yield png.describe_chunk(chunk)
    elif codec == "jpeg":
        for marker, payload in iter_jpeg_segments(read_input_bytes(path)):
            if marker == JPEG_COMMENT_MARKER and not payload.startswith(b"Lavc"):
                yield "the comment"
            elif marker in JPEG_APPLICATION_MARKERS:
                yield from (name for prefix, name in _JPEG_SEGMENT_NAMES.items() if payload.startswith(prefix))
    elif codec == "webp" and signature[12:16] == b"VP8X":
        yield from (name for flag, name in _WEBP_FLAG_NAMES.items() if int.from_bytes(signature[20:21]) & flag)
    elif codec == "tiff" and tiff.read_header(path, read_input_bytes(path)).has_more_pages:
        yield "the TIFF pages after the first"
    elif codec == "dpx":
        offset = int.from_bytes(signature[4:8], "big" if signature.startswith(b"SDPX") else "little")
        if read_input_bytes(path, min(offset, path.stat().st_size) or 1)[DPX_HEADER_BYTES:].strip(b"\0\xff"):
            yield "the DPX user data"
    elif codec == "targa" and (data := read_input_bytes(path)).endswith(TARGA_FOOTER) and any(data[-26:-18]):
        yield "the Targa extension area"


def has_same_dpx_layout(data: bytes, original: bytes) -> bool:
    return data[:4] == original[:4] and all(data[part] == original[part] for part in _DPX_LAYOUT)


def copy_dpx_header(data: bytes, original: bytes) -> bytes:
    """Return the pixels of the DPX `data` under the header of `original`, if their layouts agree.

    The timecode, key code and density are kept. User data is zeroed, and whatever follows the pixels is dropped.
    """
    byte_order = ">" if original.startswith(b"SDPX") else "<"
    if not has_same_dpx_layout(data, original):
        return data
    (offset,) = struct.unpack_from(f"{byte_order}I", original, 4)
    pixels = data[struct.unpack_from(f"{byte_order}I", data, 4)[0] :]
    if len(original) - offset < len(pixels):
        return data
    header = bytearray(original[: min(offset, DPX_HEADER_BYTES)].ljust(offset, b"\0"))
    struct.pack_into(f"{byte_order}I", header, _DPX_FILE_SIZE_OFFSET, offset + len(pixels))
    return bytes(header) + pixels
