"""OpenEXR headers, the selection of channels, and decoding of the files that FFmpeg rejects or misreads."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.pixel_formats import array_to_av_frame
from vinpaint.media.size_limit import MAX_PIXELS, SizeLimit
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import DEFAULT_THREAD_COUNT

_HALF = 1
_FLOAT = 2
_FIRST_HEADER_OFFSET = 8
_MULTIPART_FLAG = 0x1000
_CHANNEL_FIELDS_BYTES = 16
# FFmpeg returns a black frame for most DWAA and DWAB files, and lacks the later compressions.
_FIRST_DWA_COMPRESSION = 8
_MAX_DECODED_BYTES = 32 * MAX_PIXELS
_MAX_LISTED_CHANNELS = 24
_ALIASES = {"red": "r", "green": "g", "blue": "b", "alpha": "a", "depth": "z"}
# The components that a layer can be read as, in output order.
_LAYOUTS = ("rgba", "rgb", "xyz", "ya", "y")
_HALF_FORMATS = {1: "grayf16le", 3: "gbrpf16le", 4: "gbrapf16le"}


@dataclass(frozen=True)
class Channel:
    name: str
    pixel_type: int
    part_index: int

    @property
    def layer(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def component(self) -> str:
        suffix = self.name.rpartition(".")[2].lower()
        return _ALIASES.get(suffix, suffix)


@dataclass(frozen=True)
class Part:
    name: str
    channels: list[Channel]
    data_window: Rect
    display_window: Rect
    compression: int
    is_tiled: bool
    is_deep: bool
    header_end: int
    attributes: dict[bytes, bytes]


def read_parts(data: bytes) -> list[Part]:
    """Parse the header of each part. A malformed header raises ValueError, LookupError or struct.error."""
    parts: list[Part] = []
    position = _FIRST_HEADER_OFFSET
    while not parts or (_is_multipart(data) and data[position]):
        attributes = {}
        while data[position]:
            name_end = data.index(0, position)
            type_end = data.index(0, name_end + 1)
            (size,) = struct.unpack_from("<I", data, type_end + 1)
            attributes[data[position:name_end]] = data[type_end + 5 : type_end + 5 + size]
            position = type_end + 5 + size
        position += 1
        parts.append(
            Part(
                name=attributes.get(b"name", b"").decode(errors="replace"),
                channels=list(_read_channels(attributes[b"channels"], len(parts))),
                data_window=_read_window(attributes[b"dataWindow"]),
                display_window=_read_window(attributes[b"displayWindow"]),
                compression=attributes[b"compression"][0],
                is_tiled=b"tiles" in attributes,
                is_deep=attributes.get(b"type", b"").startswith(b"deep"),
                header_end=position,
                attributes=attributes,
            )
        )
    return parts


def _is_multipart(data: bytes) -> bool:
    return bool(int.from_bytes(data[4:8], "little") & _MULTIPART_FLAG)


def _read_window(value: bytes) -> Rect:
    left, top, right, bottom = struct.unpack("<4i", value)
    if right < left or bottom < top:
        raise ValueError("empty window")
    return Rect(left, top, right - left + 1, bottom - top + 1)


def _read_channels(value: bytes, part_index: int) -> Iterator[Channel]:
    position = 0
    while value[position]:
        name_end = value.index(0, position)
        (pixel_type,) = struct.unpack_from("<i", value, name_end + 1)
        yield Channel(value[position:name_end].decode(), pixel_type, part_index)
        position = name_end + 1 + _CHANNEL_FIELDS_BYTES


def validate_chunks(path: Path, data: bytes, parts: Sequence[Part]) -> None:
    """Raise InputError unless every chunk in the offset tables lies inside the file. FFmpeg blackens missing ones."""
    if any(part.is_deep for part in parts):
        raise InputError(f"{path} is a deep EXR, which cannot be read; flatten it first")
    try:
        count_chunk_bytes(data, parts)
    except ValueError, LookupError, struct.error:
        raise InputError(f"{path} is truncated or damaged") from None


def count_chunk_bytes(data: bytes, parts: Sequence[Part]) -> int:
    """Return the size of the offset tables and all chunks. Raise as `read_parts` does for one outside the file."""
    is_multipart = _is_multipart(data)
    position = parts[-1].header_end + is_multipart
    first_chunk = len(data)
    byte_count = 0
    while position < first_chunk:
        (offset,) = struct.unpack_from("<Q", data, position)
        position += 8
        if not position <= offset < len(data):
            raise ValueError("chunk offset outside the file")
        first_chunk = min(first_chunk, offset)
        part = parts[struct.unpack_from("<I", data, offset)[0] if is_multipart else 0]
        size_offset = offset + 4 * is_multipart + (16 if part.is_tiled else 4)
        chunk_end = size_offset + 4 + struct.unpack_from("<I", data, size_offset)[0]
        if chunk_end > len(data):
            raise ValueError("chunk ends outside the file")
        byte_count += 8 + chunk_end - offset
    return byte_count


def select_channels(path: Path, parts: Sequence[Part], as_mask: bool) -> list[Channel]:
    """Return the image channels: RGB or luminance with optional alpha, or a single channel of any name.

    Depth is ignored unless it is the only channel. A clip is read from the first part's unnamed layer if that has an
    image. In a mask any other channel could be the matte, so the selection must cover all of them.
    """
    all_channels = [channel for part in parts for channel in part.channels]
    layers: dict[tuple[int, str], dict[str, Channel]] = {}
    for channel in all_channels:
        layers.setdefault((channel.part_index, channel.layer), {})[channel.component] = channel
    for components in layers.values():
        if "x" not in components:
            components.pop("z", None)
    candidates = [channel for components in layers.values() for channel in components.values()] or all_channels
    if len(candidates) == 1:
        return candidates
    if not as_mask and (selected := _match_layout(layers.get((0, ""), {}))):
        return selected
    for components in layers.values():
        if (selected := _match_layout(components)) and len(selected) == len(candidates):
            return selected
    names = [
        f"{channel.name} (part {parts[channel.part_index].name})" if len(parts) > 1 else channel.name
        for channel in all_channels[:_MAX_LISTED_CHANNELS]
    ]
    listed_names = ", ".join(names) + ", ..." * (len(all_channels) > _MAX_LISTED_CHANNELS)
    raise InputError(
        f"{path} is ambiguous: it has the channels {listed_names or '(none)'}; "
        f"save the {'matte' if as_mask else 'image'} alone, as one channel or one RGB layer"
    )


def _match_layout(components: dict[str, Channel]) -> list[Channel]:
    if "ry" in components:  # Luminance with chroma differences, of which Y alone would be a gray image.
        return []
    layout = next((layout for layout in _LAYOUTS if components.keys() >= set(layout)), "")
    return [components[name] for name in layout]


def can_decode_with_ffmpeg(parts: Sequence[Part], channels: Sequence[Channel]) -> bool:
    """Return whether FFmpeg decodes exactly `channels`. It is preferred because it stores no other channel."""
    names = [channel.name for channel in channels]
    unnamed_layer = {channel.name for channel in parts[0].channels if not channel.layer}
    is_rgb = names in (list("RGB"), list("RGBA")) and unnamed_layer <= set("RGBAZ")
    return (
        len(parts) == 1
        and parts[0].compression < _FIRST_DWA_COMPRESSION
        and {channel.pixel_type for channel in channels} in ({_HALF}, {_FLOAT})
        and (is_rgb or unnamed_layer == {*names} == {"Y"})
    )


def decode_channels(
    path: Path, data: bytes, parts: Sequence[Part], channels: Sequence[Channel], size_limit: SizeLimit
) -> av.VideoFrame:
    """Decode `channels` in the display window with the OpenEXR library, which loads all channels of the file."""
    import OpenEXR  # type: ignore[import-not-found]

    decoded_bytes = sum(
        part.data_window.area * (2 if channel.pixel_type == _HALF else 4) for part in parts for channel in part.channels
    )
    if decoded_bytes > _MAX_DECODED_BYTES:
        raise InputError(f"{path} has {decoded_bytes:,} bytes of channels; the limit is {_MAX_DECODED_BYTES:,}")
    replace(size_limit, frame_count=2 * DEFAULT_THREAD_COUNT).validate_memory(
        f"{path} has many channels", decoded_bytes
    )
    try:
        decoded_parts = OpenEXR.File(io.BytesIO(data), separate_channels=True).parts
    except RuntimeError, ValueError:
        decoded_parts = []
    if len(decoded_parts) != len(parts):  # The library omits a part that it cannot decode.
        raise InputError(f"{path} is truncated or damaged")
    part = parts[channels[0].part_index]
    planes = [decoded_parts[channel.part_index].channels[channel.name].pixels for channel in channels]
    if any(plane.shape != (part.data_window.height, part.data_window.width) for plane in planes):
        raise InputError(f"{path} has subsampled channels, which cannot be read")
    if len(planes) == 2:  # No editable pixel format has float luminance with alpha.
        planes = [planes[0]] * 2 + planes
    is_half = all(channel.pixel_type == _HALF for channel in channels)
    display_window = part.display_window
    samples = np.zeros(
        (display_window.height, display_window.width, len(planes)), np.float16 if is_half else np.float32
    )
    visible = part.data_window.intersection(display_window)
    for index, plane in enumerate(planes if visible.area else []):
        samples[..., index][visible.to_relative(display_window).slices] = plane[
            visible.to_relative(part.data_window).slices
        ]
    return array_to_av_frame(samples, _HALF_FORMATS[len(planes)] if is_half else None)
