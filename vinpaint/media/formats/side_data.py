"""Parsers for the C structures in FFmpeg's side data."""

import struct
from typing import NamedTuple

# The integer units of SMPTE ST 2086, per chromaticity of 1 and per cd/m².
CHROMATICITY_SCALE = 50_000
LUMINANCE_SCALE = 10_000

# AVSphericalProjection.
_EQUIRECTANGULAR = (0, 2)
_CUBEMAP = 1
# AVStereo3DType.
_STEREO_LAYOUTS = {1: "left_right", 2: "top_bottom"}
_INVERTED_STEREO_LAYOUTS = {1: "right_left", 2: "bottom_top"}


class MasteringDisplay(NamedTuple):
    #: x and y of red, green, blue and white. All are 0 if unknown.
    chromaticities: list[float]
    #: In cd/m². Both are 0 if unknown.
    min_luminance: float
    max_luminance: float


class Projection(NamedTuple):
    is_cubemap: bool
    #: Yaw, pitch and roll in degrees, as 16.16 fixed point.
    pose: tuple[int, int, int]
    #: The content of the `equi` or `cbmp` box of Spherical Video V2, which Matroska stores too.
    parameters: bytes


def parse_rationals(data: bytes, count: int) -> list[float]:
    """Return the first `count` AVRationals of a structure. An unset one is 0."""
    return [num / den if den else 0 for num, den in struct.iter_unpack("2i", data[: 8 * count])]


def parse_mastering_display(data: bytes) -> MasteringDisplay:
    """Decode AVMasteringDisplayMetadata."""
    *chromaticities, min_luminance, max_luminance = parse_rationals(data, 10)
    return MasteringDisplay(chromaticities, min_luminance, max_luminance)


def parse_light_level(data: bytes) -> tuple[int, int]:
    """Decode AVContentLightMetadata into MaxCLL and MaxFALL."""
    return struct.unpack_from("2I", data)


def parse_projection(data: bytes) -> Projection | None:
    """Decode AVSphericalMapping. Return None for a projection that Spherical Video V2 does not define."""
    projection_type, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", data)
    if projection_type in _EQUIRECTANGULAR:
        return Projection(False, (yaw, pitch, roll), struct.pack(">5I", 0, top, bottom, left, right))
    if projection_type == _CUBEMAP:
        return Projection(True, (yaw, pitch, roll), struct.pack(">3I", 0, 0, padding))
    return None


def parse_stereo_layout(data: bytes) -> str | None:
    """Decode AVStereo3D into Matroska's name for it, if the views are side by side or one above the other."""
    stereo_type, flags = struct.unpack_from("2i", data)
    return (_INVERTED_STEREO_LAYOUTS if flags & 1 else _STEREO_LAYOUTS).get(stereo_type)
