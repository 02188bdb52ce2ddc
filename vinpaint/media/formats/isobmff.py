"""Reading and editing the `moov` box of MP4 and MOV files (ISO/IEC 14496-12), for what PyAV does not expose."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from io import BytesIO
from typing import BinaryIO

_HEADER_SIZE = 8
# The fixed fields of a VisualSampleEntry, which precede its child boxes.
_VISUAL_ENTRY_SIZE = 78


@dataclass
class Box:
    """A box whose content is `data` followed by `children`. Children stay inside `data` until `expand` is called."""

    kind: bytes
    data: bytes = b""
    children: list[Box] = field(default_factory=list)
    is_expanded: bool = False

    def expand(self, field_size: int = 0) -> list[Box]:
        """Parse and return the child boxes, which follow `field_size` bytes of fields."""
        if not self.is_expanded:
            file = BytesIO(self.data)
            self.children = [Box(kind, file.read(size)) for kind, size in _iter_headers(file, field_size)]
            self.data = self.data[:field_size]
            self.is_expanded = True
        return self.children

    def find(self, *path: bytes) -> Box | None:
        """Return the first descendant at `path`, whose parent boxes must hold only boxes or be expanded."""
        child = next((box for box in self.expand() if box.kind == path[0]), None)
        return child.find(*path[1:]) if child and len(path) > 1 else child

    def serialize(self) -> bytes:
        content = self.data + b"".join(child.serialize() for child in self.children)
        return struct.pack(">I4s", _HEADER_SIZE + len(content), self.kind) + content


def _iter_headers(file: BinaryIO, position: int = 0) -> Iterator[tuple[bytes, int]]:
    """Yield each box's type and content size, with `file` at its content. Stop at the first invalid size."""
    end = file.seek(0, os.SEEK_END)
    while position + _HEADER_SIZE <= end:
        file.seek(position)
        size, kind = struct.unpack(">I4s", file.read(_HEADER_SIZE))
        if size == 1:
            size = int.from_bytes(file.read(8))
        elif size == 0:
            size = end - position
        if not file.tell() <= position + size <= end:
            return
        position += size
        yield kind, position - file.tell()


def read_movie(file: BinaryIO) -> Box:
    """Return the `moov` box, which is empty if there is none."""
    return Box(b"moov", next((file.read(size) for kind, size in _iter_headers(file) if kind == b"moov"), b""))


def replace_movie(file: BinaryIO, movie: Box) -> None:
    """Overwrite the `moov` box. It must be the file's last box, as FFmpeg writes it, so that no sample moves."""
    start = next(file.tell() - _HEADER_SIZE for kind, _ in _iter_headers(file) if kind == b"moov")
    file.seek(start)
    file.write(movie.serialize())
    file.truncate()


def get_tracks(movie: Box) -> dict[int, Box]:
    """Return the `trak` boxes by track ID, which is FFmpeg's stream ID."""
    headers = ((box, box.find(b"tkhd")) for box in movie.expand() if box.kind == b"trak")
    return {_read_field_after_times(header): track for track, header in headers if header}


def get_sample_entry(track: Box) -> Box | None:
    """Return the first sample description of a video track, expanded."""
    descriptions = track.find(b"mdia", b"minf", b"stbl", b"stsd")
    if not descriptions or not (entries := descriptions.expand(8)):
        return None
    entries[0].expand(_VISUAL_ENTRY_SIZE)
    return entries[0]


def get_edit_list_end(movie: Box, track_id: int) -> tuple[Fraction, Fraction] | None:
    """Return the end of a track's edit list and the resolution of that time, both in seconds."""
    header = movie.find(b"mvhd")
    edits = _read_edits(movie, track_id)
    if not edits or not header or not (timescale := _read_field_after_times(header)):
        return None
    return Fraction(sum(duration for duration, _ in edits), timescale), Fraction(1, timescale)


def count_media_edits(movie: Box, track_id: int) -> int:
    """Return the number of entries in a track's edit list that show media, and are not only a delay."""
    return sum(media_time >= 0 for _, media_time in _read_edits(movie, track_id))


def _read_edits(movie: Box, track_id: int) -> list[tuple[int, int]]:
    """Return the duration and the media time of each entry in a track's edit list."""
    track = get_tracks(movie).get(track_id)
    if not track or not (edits := track.find(b"edts", b"elst")):
        return []
    data = edits.data
    width = 8 if data.startswith(b"\1") else 4
    return [
        (
            int.from_bytes(data[offset : offset + width]),
            int.from_bytes(data[offset + width : offset + 2 * width], signed=True),
        )
        for offset in range(8, len(data), 2 * width + 4)
    ]


def _read_field_after_times(header: Box) -> int:
    """Return the timescale of `mvhd` or the track ID of `tkhd`. Version 1 has 64-bit times before it."""
    offset = 20 if header.data.startswith(b"\1") else 12
    return int.from_bytes(header.data[offset : offset + 4])
