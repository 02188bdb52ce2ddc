"""Selection of the decoder for a TIFF file. FFmpeg misreads float, tiled and JPEG files without an error."""

import io
import logging
import struct
from dataclasses import dataclass
from pathlib import Path

from vinpaint.errors import InputError

_MAX_INTEGER_BITS = 16
_FLOAT_BITS = 32

# Without a handler, tifffile's warnings about damaged files would be printed beside the InputError.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class TiffHeader:
    is_compressed: bool
    needs_opencv: bool
    has_more_pages: bool
    width: int
    """The larger of the image's and a tile's, as is `height`."""
    height: int
    bytes_per_pixel: int


def read_header(path: Path, data: bytes) -> TiffHeader:
    """Parse the first page. Raise InputError for a layout that neither FFmpeg nor OpenCV decodes exactly."""
    from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT, TiffFile

    try:
        with TiffFile(io.BytesIO(data)) as file:
            page = file.pages.first
            has_more_pages = file.pages.is_multipage
            if not has_more_pages:
                # In a file that is truncated before its second page, the offset of that page is still nonzero.
                has_more_pages = any(struct.unpack_from("4B", data, file.pages.next_page_offset or 0))
        # A malformed tag can hold a sequence, which `int` rejects.
        width = max(int(page.imagewidth), int(page.tilewidth))
        height = max(int(page.imagelength), int(page.tilelength))
        channel_count = int(page.samplesperpixel)
        bits = max(page.bitspersample) if isinstance(page.bitspersample, tuple) else int(page.bitspersample)
    except ValueError, TypeError, LookupError, ArithmeticError, struct.error:
        raise InputError(f"{path} is truncated or damaged") from None
    is_float = page.sampleformat == SAMPLEFORMAT.IEEEFP and bits == _FLOAT_BITS
    is_jpeg = page.compression == COMPRESSION.JPEG
    needs_opencv = is_float or is_jpeg or page.is_tiled
    if not is_float and (page.sampleformat != SAMPLEFORMAT.UINT or bits > _MAX_INTEGER_BITS):
        raise InputError(f"{path} cannot be read: TIFF must be unsigned up to 16 bit, or 32-bit float")
    color_models = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
    if not is_jpeg and page.photometric not in color_models:
        raise InputError(f"{path} cannot be read: TIFF must be RGB, grey or a palette, not CMYK, YCbCr or Lab")
    # OpenCV misreads separate planes, drops the alpha of gray, and multiplies 8-bit color by its alpha.
    has_separate_planes = page.planarconfig != PLANARCONFIG.CONTIG
    if needs_opencv and (has_separate_planes or channel_count == 2 or (channel_count, bits) == (4, 8)):
        raise InputError(f"{path} cannot be read exactly; save it in strips, with interleaved channels")
    return TiffHeader(
        is_compressed=page.compression != COMPRESSION.NONE,
        needs_opencv=needs_opencv,
        has_more_pages=has_more_pages,
        width=width,
        height=height,
        bytes_per_pixel=channel_count * max(bits // 8, 1),
    )
