"""OpenH264 and libde265, which share no code with FFmpeg. Debian's `libopenh264-7` and `libde265-0` provide them."""

import ctypes
import ctypes.util
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_uint8, c_uint64, c_void_p

import numpy as np

LIBRARY_NAMES = {"h264": "openh264", "hevc": "de265"}
_START_CODE = b"\0\0\0\1"


class _BufferInfo(ctypes.Structure):
    """OpenH264's SBufferInfo."""

    _fields_ = (
        ("status", c_int),
        ("timestamps", c_uint64 * 2),
        ("width", c_int),
        ("height", c_int),
        ("format", c_int),
        ("strides", c_int * 2),
        ("planes", POINTER(c_uint8) * 3),
    )


def find_decoder_library(codec: str) -> str | None:
    return ctypes.util.find_library(LIBRARY_NAMES[codec])


def read_openh264_version() -> tuple[int, ...]:
    version = (c_int * 4)()
    ctypes.CDLL(find_decoder_library("h264")).WelsGetCodecVersionEx(version)
    return tuple(version)


def decode_luma(codec: str, access_units: list[list[bytes]]) -> list[np.ndarray]:
    """Return the luma of each output frame, as rows of bytes. An error or a warning of the decoder fails the test."""
    library = ctypes.CDLL(find_decoder_library(codec))
    return (_decode_h264 if codec == "h264" else _decode_hevc)(library, access_units)


def _copy_plane(pointer, stride: int, row_bytes: int, height: int) -> np.ndarray:
    return np.ctypeslib.as_array(pointer, (height, stride))[:, :row_bytes].copy()


def _decode_h264(library, access_units):
    decoder = POINTER(POINTER(c_void_p))()
    assert library.WelsCreateDecoder(byref(decoder)) == 0

    def call_method(index, *arguments):
        """Call entry `index` of ISVCDecoderVtbl."""
        return ctypes.CFUNCTYPE(c_int, *[c_void_p] * (1 + len(arguments)))(decoder[0][index])(decoder, *arguments)

    def read_output(index, *arguments):
        info = _BufferInfo()
        assert call_method(index, *arguments, (c_void_p * 3)(), byref(info)) == 0
        return [_copy_plane(info.planes[0], info.strides[0], info.width, info.height)] if info.status else []

    assert call_method(0, (c_uint8 * 64)()) == 0  # Initialize. An SDecodingParam of zeros disables concealment.
    frames = []
    for units in access_units:
        data = b"".join(_START_CODE + unit for unit in units)
        frames += read_output(3, data, len(data))  # DecodeFrameNoDelay
    call_method(8, 1, byref(c_int(1)))  # SetOption(DECODER_OPTION_END_OF_STREAM)
    while remaining_frames := read_output(5):  # FlushFrame
        frames += remaining_frames
    library.WelsDestroyDecoder(decoder)
    return frames


def _decode_hevc(library, access_units):
    library.de265_new_decoder.restype = c_void_p
    library.de265_get_next_picture.restype = c_void_p
    library.de265_get_image_plane.restype = POINTER(c_uint8)
    library.de265_push_NAL.argtypes = c_void_p, c_char_p, c_int, c_int64, c_void_p
    decoder = c_void_p(library.de265_new_decoder())
    for units in access_units:
        for unit in units:
            assert library.de265_push_NAL(decoder, unit, len(unit), 0, None) == 0
    library.de265_flush_data(decoder)
    frames = []
    has_more = c_int(1)
    while has_more:
        assert library.de265_decode(decoder, byref(has_more)) == 0
        assert library.de265_get_warning(decoder) == 0
        while picture := c_void_p(library.de265_get_next_picture(decoder)):
            stride = c_int()
            plane = library.de265_get_image_plane(picture, 0, byref(stride))
            row_bytes = library.de265_get_image_width(picture, 0) * -(
                -library.de265_get_bits_per_pixel(picture, 0) // 8
            )
            frames.append(_copy_plane(plane, stride.value, row_bytes, library.de265_get_image_height(picture, 0)))
    library.de265_free_decoder(decoder)
    return frames
