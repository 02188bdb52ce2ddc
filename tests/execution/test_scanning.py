"""Classification of a directory's files into clips and ignored files."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.clips import write_video
from vinpaint.execution.scanning import Scanner


def list_frames(pattern, frame_count):
    return [pattern.format(index) for index in range(1, frame_count + 1)]


def scan_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    result = Scanner().scan(directory)
    ignored = [path for paths in result.ignored.values() for path in paths]
    return [sorted(path.relative_to(directory).as_posix() for path in paths) for paths in (result.clips, ignored)]


@pytest.mark.parametrize(
    ("names", "expected_clips", "ignored_count"),
    [
        (["a.mp4", "beach.jpg", "dog.jpg"], ["a.mp4"], 2),
        (["a.mp4", *list_frames("IMG_{:04}.JPG", 12)], ["a.mp4"], 12),
        (["IMG_0031.MOV", *list_frames("IMG_{:04}.JPG", 30), "IMG_0032.JPG"], ["IMG_0031.MOV"], 31),
        (["day/one/a.mp4", *list_frames("{}.png", 3)], ["day/one/a.mp4"], 3),
        (["day/a.mp4", *list_frames("day/{}.png", 2), "b.mov"], ["b.mov", "day/a.mp4"], 2),
        ([*list_frames("take/{}.png", 9), *list_frames("photo{}.jpg", 3)], ["take"], 3),
        (["preview.mp4", *list_frames("shot2_{}.exr", 24)], ["."], 1),
        ([*list_frames("masks/{}.png", 4), *list_frames("{}.png", 4)], ["."], 1),
        (["a.f4v", "b.M2T", "c.asf", "notes.txt", "a.png"], ["a.f4v", "b.M2T", "c.asf"], 0),
        (["a.mp4", "b.braw", ".c.mp4", "._a.mp4", ".DS_Store", ".old/d.mov"], ["a.mp4"], 3),
    ],
)
def test_clips_are_found_and_other_footage_is_reported(tmp_path, names, expected_clips, ignored_count):
    clips, ignored = scan_files(tmp_path, names)
    assert clips == expected_clips
    assert len(ignored) == ignored_count


def test_a_video_is_recognised_under_any_name(tmp_path, scene):
    write_video(tmp_path / "a.mp4", scene.frames[:2], preset="ultrafast")
    for name in "b", "c.xyz":
        shutil.copy(tmp_path / "a.mp4", tmp_path / name)
    assert scan_files(tmp_path, []) == [["a.mp4", "b", "c.xyz"], []]


@given(
    st.sets(
        st.tuples(
            st.sampled_from(["", "x/", "x/y/", "z/"]),
            st.sampled_from(["a.mp4", ".b.mov", "c.r3d", "cover.jpg", "1.png", "2.png", "3.png", "4.png"]),
        )
    )
)
def test_every_file_is_in_a_clip_or_is_reported(parts):
    names = {directory + name for directory, name in parts}
    with tempfile.TemporaryDirectory() as directory:
        clips, ignored = scan_files(Path(directory), names)
    for name in names:
        sequence = Path(name).parent.as_posix() if name.endswith((".png", ".jpg")) else None
        assert {name, sequence} & {*clips, *ignored}
