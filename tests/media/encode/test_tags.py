"""Preservation of container tags and chapters."""

from fractions import Fraction

import av
import pytest

from tests.media.helpers import create_video, transcode_clip
from vinpaint.media.formats import matroska

CREATION_TIME = "2020-01-02T03:04:05.000000Z"
# Matroska element IDs.
CHAPTERS = 0x1043A770
ATOM = 0xB6
DISPLAY = 0x80


def read_tags(path):
    with av.open(path) as container:
        return dict(container.metadata)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_tag_that_is_not_utf8_is_copied_byte_for_byte(tmp_path, suffix):
    title = b"caf\xe9".decode(errors="surrogateescape")
    source = create_video(tmp_path / f"in{suffix}", prepare=lambda container, _: container.metadata.update(title=title))
    assert transcode_clip(source, tmp_path / f"out{suffix}") == []
    assert b"caf\xe9" in (tmp_path / f"out{suffix}").read_bytes()


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_creation_time_stored_twice_is_written_once(tmp_path, suffix):
    source = create_video(
        tmp_path / "in.mov",
        prepare=lambda container, _: container.metadata.update(creation_time=CREATION_TIME),
        muxer_options={"movflags": "use_metadata_tags"},
    )
    assert read_tags(source)["creation_time"] == f"{CREATION_TIME};{CREATION_TIME}"
    assert transcode_clip(source, tmp_path / f"out{suffix}") == []
    assert read_tags(tmp_path / f"out{suffix}")["creation_time"] == CREATION_TIME


def test_key_list_keeps_other_tags_and_does_not_repeat_the_creation_time(tmp_path):
    tags = {"com.example.first": "1", "creation_time": CREATION_TIME, "com.example.last": "2"}
    source = create_video(tmp_path / "in.mkv", prepare=lambda container, _: container.metadata.update(tags))
    assert transcode_clip(source, tmp_path / "out.mov") == []
    assert read_tags(tmp_path / "out.mov").items() >= tags.items()


def create_display(title, language):
    return DISPLAY, matroska.serialize_elements([(0x85, title.encode()), (0x437C, language.encode())])


def write_chapters(path, *atom_children):
    """Write a Matroska file with one 200 ms chapter for each list of elements."""
    placeholder = {"id": 1, "start": 0, "end": 1, "time_base": Fraction(1), "metadata": {"title": " " * 400}}
    create_video(path, prepare=lambda container, _: container.set_chapters([placeholder]))
    atoms = []
    for index, children in enumerate(atom_children):
        uid = (0x73C4, (2**63 + index).to_bytes(8))
        times = [(0x91, (index * 200_000_000).to_bytes(4)), (0x92, ((index + 1) * 200_000_000).to_bytes(4))]
        atoms.append((ATOM, matroska.serialize_elements([uid, *times, *children])))
    with path.open("r+b") as file:
        matroska.edit_top_level(file, CHAPTERS, lambda _: [(0x45B9, matroska.serialize_elements(atoms))])
    return path


def contains_elements(path, elements):
    return matroska.serialize_elements(elements) in path.read_bytes()


def test_matroska_chapters_keep_translations_and_flags(tmp_path):
    first = [create_display("One", "eng"), create_display("Un", "fre")]
    second = [(0x98, b"\1"), create_display("Zwei", "ger")]
    source = write_chapters(tmp_path / "in.mkv", first, second)
    assert transcode_clip(source, tmp_path / "out.mkv") == []
    assert contains_elements(tmp_path / "out.mkv", first)
    assert contains_elements(tmp_path / "out.mkv", second)
    with av.open(tmp_path / "out.mkv") as container:
        assert [chapter["metadata"] for chapter in container.chapters()] == [{"title": "Un"}, {"title": "Zwei"}]
    transcode_clip(source, tmp_path / "trimmed.mkv", frame_range=range(5, 10))
    assert not contains_elements(tmp_path / "trimmed.mkv", first)
    assert contains_elements(tmp_path / "trimmed.mkv", second)
    (notice,) = transcode_clip(source, tmp_path / "out.mp4")
    assert "the translations of the chapter titles, the chapter languages, the flags of hidden chapters" in notice


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
def test_chapter_language_round_trips_through_mp4(tmp_path, suffix):
    displays = [[create_display("Un", "fra")], [create_display("Deux", "fra")]]
    source = write_chapters(tmp_path / "in.mkv", *displays)
    assert transcode_clip(source, tmp_path / f"middle{suffix}") == []
    with av.open(tmp_path / f"middle{suffix}") as container:
        assert container.streams.data[0].language == "fra"
    assert transcode_clip(tmp_path / f"middle{suffix}", tmp_path / "out.mkv") == []
    assert all(contains_elements(tmp_path / "out.mkv", display) for display in displays)


def test_loss_of_nested_chapters_is_reported(tmp_path):
    nested = (ATOM, matroska.serialize_elements([(0x73C4, b"\7"), (0x91, b"\0")]))
    source = write_chapters(tmp_path / "in.mkv", [create_display("One", "eng"), nested])
    assert transcode_clip(source, tmp_path / "out.mkv") == ["h264 in matroska does not carry the nested chapters"]
