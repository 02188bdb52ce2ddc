"""Chapters with their languages, which FFmpeg neither reads nor writes.

A Matroska chapter has one ChapterDisplay element, a title with its languages, for each translation. MP4 and MOV have
one language for the whole chapter track.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from av.container import InputContainer

from vinpaint.media.decode.video_decoder import get_demuxer_name
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.encode.tags import trim_chapters
from vinpaint.media.encode.timing import TimeRange
from vinpaint.media.formats import isobmff
from vinpaint.media.formats.matroska import Element, edit_top_level, parse_elements, read_top_level, serialize_elements
from vinpaint.media.formats.matroska_metadata import SPARE_BYTES

# Element IDs of RFC 9559.
_CHAPTERS = 0x1043A770
_EDITION = 0x45B9
_ORDERED = 0x45DD
_ATOM = 0xB6
_UID = 0x73C4
_HIDDEN = 0x98
_ENABLED = 0x4598
_DISPLAY = 0x80
_STRING = 0x85
_LANGUAGE = 0x437C
# The children of a ChapterAtom that are copied.
_COPIED_IDS = (_DISPLAY, _HIDDEN, _ENABLED)
_DEFAULT_LANGUAGE = b"eng"
_UNDETERMINED = "und"


@dataclass(frozen=True)
class Chapters:
    #: PyAV's chapter dictionaries.
    entries: Sequence[Any] = ()
    #: For each entry, the Matroska elements with its titles and flags. Empty where the muxer's own are complete.
    elements: Sequence[list[Element]] = ()

    @property
    def languages(self) -> set[str]:
        """The languages of the titles in `entries`. FFmpeg reads each chapter's last translation."""
        return {languages[-1] for elements in self.elements if (languages := _get_languages(elements))}

    @property
    def track_language(self) -> str:
        """The ISO 639-2 code for an MP4 chapter track, which is "und" unless all titles have the same."""
        language, *other_languages = self.languages or {_UNDETERMINED}
        return language if not other_languages and re.fullmatch("[a-z]{3}", language) else _UNDETERMINED

    def get_muxer_entries(self, container: ContainerFormat) -> list[Any]:
        """Return `entries`. For Matroska, padded titles reserve the space that `write_elements` uses."""
        if not container.is_matroska:
            return list(self.entries)
        result = []
        for entry, elements in zip(self.entries, self.elements, strict=True):
            padding = {"title": " " * (len(serialize_elements(elements)) + SPARE_BYTES)} if elements else {}
            result.append(entry | {"metadata": entry["metadata"] | padding})
        return result

    def write_elements(self, file: BinaryIO) -> None:
        """Replace the padded titles in a finished Matroska file."""

        def edit_edition(edition: bytes) -> Iterator[Element]:
            remaining = iter(self.elements)
            for identifier, payload in parse_elements(edition):
                if identifier == _ATOM and (elements := next(remaining)):
                    kept_children = [child for child in parse_elements(payload) if child[0] not in _COPIED_IDS]
                    payload = serialize_elements(kept_children + elements)
                yield identifier, payload

        if any(self.elements):
            edit_top_level(
                file, _CHAPTERS, lambda editions: [(_EDITION, serialize_elements(edit_edition(editions[0][1])))]
            )


def plan_chapters(
    source: InputContainer, path: Path, time_range: TimeRange, container: ContainerFormat
) -> tuple[Chapters, list[str]]:
    """Return the chapters of `source` within `time_range`, and the names of their properties that `container` loses."""
    entries = trim_chapters(source.chapters(), time_range)
    demuxer = get_demuxer_name(source)
    elements_by_id: dict[int, list[Element]] = {}
    losses: list[str] = []
    if entries and demuxer == "matroska":
        with path.open("rb") as file:
            elements_by_id, losses = _read_matroska_elements(file)
    elif entries and demuxer == "mov" and (language := _read_track_language(source, path)) != _UNDETERMINED:
        for entry in entries:
            title = entry["metadata"].get("title", "").encode(errors="surrogateescape")
            elements_by_id[entry["id"]] = [
                (_DISPLAY, serialize_elements([(_STRING, title), (_LANGUAGE, language.encode())]))
            ]
    # FFmpeg holds Matroska's unsigned 64-bit UID in a signed integer.
    chapters = Chapters(entries, [elements_by_id.get(entry["id"] % 2**64, []) for entry in entries])
    if container.has_edit_lists:
        if any(len(_get_languages(elements)) > 1 for elements in chapters.elements):
            losses.append("the translations of the chapter titles")
        if chapters.languages - {chapters.track_language}:
            losses.append("the chapter languages")
        if any(map(_is_hidden, chapters.elements)):
            losses.append("the flags of hidden chapters")
        if keys := sorted({key.lower() for entry in entries for key in entry["metadata"]} - {"title"}):
            losses.append(f"the chapter tags ({', '.join(keys)})")
    return chapters, losses


def _read_matroska_elements(file: BinaryIO) -> tuple[dict[int, list[Element]], list[str]]:
    """Return each chapter's copied elements by UID, and the names of the structure that FFmpeg flattens."""
    editions = [
        parse_elements(payload)
        for identifier, payload in parse_elements(read_top_level(file, _CHAPTERS))
        if identifier == _EDITION
    ]
    atoms = [parse_elements(payload) for edition in editions for identifier, payload in edition if identifier == _ATOM]
    checks = {
        "the chapter editions": len(editions) > 1,
        "the chapter playback order": any(int.from_bytes(dict(edition).get(_ORDERED, b"")) for edition in editions),
        "the nested chapters": any(_ATOM in dict(atom) for atom in atoms),
    }
    elements_by_id = {
        int.from_bytes(dict(atom).get(_UID, b"")): [child for child in atom if child[0] in _COPIED_IDS]
        for atom in atoms
    }
    return elements_by_id, [name for name, is_lost in checks.items() if is_lost]


def _read_track_language(source: InputContainer, path: Path) -> str:
    """Return the language of the MP4 track that another track references as its chapters."""
    with path.open("rb") as file:
        tracks = isobmff.get_tracks(isobmff.read_movie(file)).values()
    references = filter(None, (track.find(b"tref", b"chap") for track in tracks))
    track_ids = {int.from_bytes(reference.data[:4]) for reference in references}
    return next((stream.language for stream in source.streams if stream.id in track_ids), None) or _UNDETERMINED


def _get_languages(elements: list[Element]) -> list[str]:
    displays = (dict(parse_elements(payload)) for identifier, payload in elements if identifier == _DISPLAY)
    return [display.get(_LANGUAGE, _DEFAULT_LANGUAGE).rstrip(b"\0").decode(errors="replace") for display in displays]


def _is_hidden(elements: list[Element]) -> bool:
    flags = dict(elements)
    return any(flags.get(_HIDDEN, b"")) or not any(flags.get(_ENABLED, b"\1"))
