"""MP4 and MOV metadata that PyAV cannot pass to or from FFmpeg. It is added to the file after the muxer closes it."""

import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import BinaryIO

from vinpaint.media.formats import isobmff, side_data
from vinpaint.media.formats.isobmff import Box
from vinpaint.media.formats.side_data import CHROMATICITY_SCALE, LUMINANCE_SCALE
from vinpaint.media.frame_format import FrameFormat

# The muxer numbers tracks in stream order, and the video is the first stream.
_VIDEO_TRACK_ID = 1
_STEREO_MODES = {"top_bottom": 1, "left_right": 2}
_MAX_UINT16 = 2**16 - 1
_MAX_UINT32 = 2**32 - 1


def read_gamma(file: BinaryIO, track_id: int) -> bytes | None:
    """Return the content of a video track's `gama` box, a 16.16 fixed-point number."""
    track = isobmff.get_tracks(isobmff.read_movie(file)).get(track_id)
    entry = isobmff.get_sample_entry(track) if track else None
    gamma = entry.find(b"gama") if entry else None
    return gamma.data if gamma else None


def write_metadata(
    file: BinaryIO, frame_format: FrameFormat, chapter_language: str, dolby_vision_config: bytes | None
) -> None:
    """Add the cropping and side data of `frame_format` and the chapters' ISO 639-2 language to a finished file.

    `dolby_vision_config` is the encoder's AVDOVIDecoderConfigurationRecord, which the muxer omits from MOV.
    """
    movie = isobmff.read_movie(file)
    tracks = isobmff.get_tracks(movie)
    video_track = tracks[_VIDEO_TRACK_ID]
    entry = isobmff.get_sample_entry(video_track)
    assert entry is not None
    boxes = list(_create_sample_entry_boxes(frame_format))
    if dolby_vision_config:
        boxes.append(_create_dolby_vision_box(dolby_vision_config))
    # An ICC profile is a second `colr` box, beside the one with the color tags.
    replaced_types = {box.kind for box in boxes} - {b"colr"}
    entry.children = [box for box in entry.children if box.kind not in replaced_types] + boxes
    if any(frame_format.orientation.crop):
        _crop_presentation_size(video_track, frame_format)
    if reference := video_track.find(b"tref", b"chap"):
        _set_language(tracks[int.from_bytes(reference.data[:4])], chapter_language)
    _remove_creation_time_key(movie)
    isobmff.replace_movie(file, movie)


def _create_sample_entry_boxes(frame_format: FrameFormat) -> Iterator[Box]:
    items = frame_format.side_data
    if any(crop := frame_format.orientation.crop):
        visible = crop.get_rect(frame_format.width, frame_format.height)
        # Four rationals: the size, and the offset of its center from the frame's center.
        offsets = (crop.left - crop.right, 2, crop.top - crop.bottom, 2)
        yield Box(b"clap", struct.pack(">8i", visible.width, 1, visible.height, 1, *offsets))
    if data := items.get("QUICKTIME_GAMMA"):
        yield Box(b"gama", data)
    if data := items.get("ICC_PROFILE"):
        yield Box(b"colr", b"prof" + data)
    if data := items.get("MASTERING_DISPLAY_METADATA"):
        display = side_data.parse_mastering_display(data)
        points = display.chromaticities
        green_blue_red_white = [*points[2:6], *points[:2], *points[6:]]
        yield Box(b"mdcv", _pack_st2086_values(green_blue_red_white, [display.max_luminance, display.min_luminance]))
    if data := items.get("CONTENT_LIGHT_LEVEL"):
        yield Box(b"clli", struct.pack(">2H", *(min(nits, _MAX_UINT16) for nits in side_data.parse_light_level(data))))
    if data := items.get("AMBIENT_VIEWING_ENVIRONMENT"):
        illuminance, *white_point = side_data.parse_rationals(data, 3)
        yield Box(b"amve", _pack_st2086_values([], [illuminance]) + _pack_st2086_values(white_point, []))
    if (data := items.get("STEREO3D")) and (mode := _STEREO_MODES.get(side_data.parse_stereo_layout(data) or "")):
        yield Box(b"st3d", struct.pack(">IB", 0, mode))
    if (data := items.get("SPHERICAL")) and (projection := side_data.parse_projection(data)):
        pose = Box(b"prhd", struct.pack(">4i", 0, *projection.pose))
        mapping = Box(b"cbmp" if projection.is_cubemap else b"equi", projection.parameters)
        yield Box(b"sv3d", children=[Box(b"svhd", bytes(4) + b"vinpaint\0"), Box(b"proj", children=[pose, mapping])])


def _create_dolby_vision_box(config: bytes) -> Box:
    """Return the 24-byte `dvvC` box, which profiles 8 to 10 use."""
    major, minor, profile, level, has_rpu, has_enhancement, has_base, compatibility, compression = config[:9]
    layers = profile << 9 | level << 3 | has_rpu << 2 | has_enhancement << 1 | has_base
    return Box(b"dvvC", struct.pack(">BBHB19x", major, minor, layers, compatibility << 4 | compression << 2))


def _pack_st2086_values(chromaticities: list[float], luminances: list[float]) -> bytes:
    """Encode 16-bit chromaticities and then 32-bit luminances, in the units of SMPTE ST 2086."""
    chromaticity_codes = (min(max(round(value * CHROMATICITY_SCALE), 0), _MAX_UINT16) for value in chromaticities)
    luminance_codes = (min(max(round(value * LUMINANCE_SCALE), 0), _MAX_UINT32) for value in luminances)
    return struct.pack(f">{len(chromaticities)}H{len(luminances)}I", *chromaticity_codes, *luminance_codes)


def _crop_presentation_size(track: Box, frame_format: FrameFormat) -> None:
    """Scale the display size at the end of `tkhd` and of QuickTime's `clef` to the cropped frame."""
    visible = frame_format.orientation.crop.get_rect(frame_format.width, frame_format.height)
    for box in filter(None, (track.find(b"tkhd"), track.find(b"tapt", b"clef"))):
        width, height = struct.unpack(">2I", box.data[-8:])
        width = round(width * Fraction(visible.width, frame_format.width))
        height = round(height * Fraction(visible.height, frame_format.height))
        box.data = box.data[:-8] + struct.pack(">2I", width, height)


def _set_language(track: Box, language: str) -> None:
    """Store three lower-case letters in `mdhd`, at five bits each."""
    header = track.find(b"mdia", b"mdhd")
    assert header is not None
    code = sum(ord(letter) - 0x60 << shift for letter, shift in zip(language, (10, 5, 0), strict=True))
    header.data = header.data[:-4] + code.to_bytes(2) + header.data[-2:]


def _remove_creation_time_key(movie: Box) -> None:
    """Remove the muxer's second copy of the time in `mvhd` from the key list. Readers would join the two with ";"."""
    if not (meta := movie.find(b"udta", b"meta")):
        return
    meta.expand(4)
    keys = meta.find(b"keys")
    values = meta.find(b"ilst")
    if not keys or not values or b"creation_time" not in (names := [key.data for key in keys.expand(8)]):
        return
    index = names.index(b"creation_time")
    del keys.children[index], values.expand()[index]
    keys.data = struct.pack(">2I", 0, len(keys.children))
    # The type of each value's box is the number of its key, counted from 1.
    for number, value in enumerate(values.children, 1):
        value.kind = number.to_bytes(4)
