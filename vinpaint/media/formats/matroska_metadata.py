"""Properties of a Matroska video track that PyAV cannot pass to the muxer.

The muxer is given a padded track name. Once the file is closed the track list is rewritten at the same length, with
the new elements in place of the padding.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from vinpaint.media.formats import side_data
from vinpaint.media.formats.matroska import Element, edit_top_level, parse_elements, serialize_elements
from vinpaint.media.frame_format import FrameFormat

# Element IDs of RFC 9559. The IDs in a tuple are in the order in which their values are listed below.
_TRACKS = 0x1654AE6B
_TRACK = 0xAE
_NAME = 0x536E
_VIDEO = 0xE0
_CROP_MARGINS = (0x54BB, 0x54AA, 0x54CC, 0x54DD)
_DISPLAY_SIZE_AND_UNIT = (0x54B0, 0x54BA, 0x54B2)
_COLOR = 0x55B0
_LIGHT_LEVELS = (0x55BC, 0x55BD)
_MASTERING = 0x55D0
_MASTERING_VALUES = range(0x55D1, 0x55DB)
_PROJECTION = 0x7670
_PROJECTION_TYPE = 0x7671
_PROJECTION_PRIVATE = 0x7672
_PROJECTION_POSE = (0x7673, 0x7674, 0x7675)

_UNIT_ASPECT_RATIO = 3
_MAX_ASPECT_DENOMINATOR = 65535
# Padding for the void element's header, and for the length fields of parents that grow.
SPARE_BYTES = 16


def create_video_elements(frame_format: FrameFormat) -> list[Element]:
    """Return the children of the Video element for the cropping, pixel aspect, HDR10 metadata and projection."""
    elements: list[Element] = []
    crop = frame_format.orientation.crop
    if any(crop):
        elements += _encode_integers(_CROP_MARGINS, crop)
    if any(crop) or frame_format.sample_aspect != 1:
        visible = crop.get_rect(frame_format.width, frame_format.height)
        aspect = (frame_format.sample_aspect * visible.width / visible.height).limit_denominator(
            _MAX_ASPECT_DENOMINATOR
        )
        elements += _encode_integers(_DISPLAY_SIZE_AND_UNIT, (*aspect.as_integer_ratio(), _UNIT_ASPECT_RATIO))
    if color_payload := serialize_elements(_create_hdr_elements(frame_format)):
        elements.append((_COLOR, color_payload))
    if (data := frame_format.side_data.get("SPHERICAL")) and (projection := side_data.parse_projection(data)):
        type_element = (_PROJECTION_TYPE, bytes([2 if projection.is_cubemap else 1]))
        pose = (struct.pack(">d", angle / 2**16) for angle in projection.pose)
        children = [
            type_element,
            (_PROJECTION_PRIVATE, projection.parameters),
            *zip(_PROJECTION_POSE, pose, strict=True),
        ]
        elements.append((_PROJECTION, serialize_elements(children)))
    return elements


def create_name_padding(elements: list[Element]) -> str:
    """Return the suffix of the track name that reserves space for `elements`."""
    return " " * (len(serialize_elements(elements)) + SPARE_BYTES)


def write_video_elements(file: BinaryIO, elements: list[Element]) -> None:
    """Add `elements` to the first track, whose name must end in their padding."""
    padding = create_name_padding(elements).encode()

    def edit_track(track: bytes) -> Iterator[Element]:
        for identifier, payload in parse_elements(track):
            if identifier == _NAME and not (payload := payload.removesuffix(padding)):
                continue
            yield identifier, _merge_elements(payload, elements) if identifier == _VIDEO else payload

    edit_top_level(file, _TRACKS, lambda tracks: [(_TRACK, serialize_elements(edit_track(tracks[0][1]))), *tracks[1:]])


def _merge_elements(payload: bytes, elements: list[Element]) -> bytes:
    """Set `elements` among the children in `payload`. Color is merged with the muxer's, and the others replace it."""
    children = dict(parse_elements(payload))
    for identifier, value in elements:
        if identifier == _COLOR:
            value = _merge_elements(children.get(_COLOR, b""), parse_elements(value))
        children[identifier] = value
    return serialize_elements(children.items())


def _create_hdr_elements(frame_format: FrameFormat) -> Iterator[Element]:
    if data := frame_format.side_data.get("CONTENT_LIGHT_LEVEL"):
        yield from _encode_integers(_LIGHT_LEVELS, side_data.parse_light_level(data))
    if data := frame_format.side_data.get("MASTERING_DISPLAY_METADATA"):
        display = side_data.parse_mastering_display(data)
        values = (*display.chromaticities, display.max_luminance, display.min_luminance)
        floats = (struct.pack(">d", value) for value in values)
        yield _MASTERING, serialize_elements(zip(_MASTERING_VALUES, floats, strict=True))


def _encode_integers(identifiers: tuple[int, ...], values: tuple[int, ...]) -> list[Element]:
    return [(identifier, value.to_bytes(4)) for identifier, value in zip(identifiers, values, strict=True)]
