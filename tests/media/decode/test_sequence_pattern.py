"""Patterns such as `%05d.png`, as inputs and as outputs."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import read_images, write_image, write_video
from vinpaint import InputError
from vinpaint.execution.fingerprints import compute_input_fingerprint
from vinpaint.media.decode.sequence_pattern import list_sequence_files, parse_sequence_pattern

OPTIONS = {"boxes": ["10,10,8,8"], "method": "sltpvi"}


def list_names(pattern):
    return sorted(path.name for path in Path().glob(pattern))


@given(st.text("ab1._ [", max_size=4), st.sampled_from(["%d", "%01d", "%04d", "%09d"]), st.integers(0, 10**6))
def test_names_are_formatted_as_by_printf(prefix, placeholder, number):
    name = f"{prefix}{placeholder}_1.png"
    assert parse_sequence_pattern(Path("absent", name)).format_name(number) == name % number


@pytest.mark.parametrize("name", ["50%done.png", "my%20dog.png", "%d_%d.png", "%05d.mp4", "%05d/a.png", "%03d.png"])
def test_other_names_and_existing_files_are_not_patterns(tmp_path, name):
    (tmp_path / "%03d.png").touch()
    assert parse_sequence_pattern(tmp_path / name) is None


def test_pattern_lists_its_own_files_in_numeric_order_and_fingerprints_them(tmp_path):
    for name in ["a100.png", "a99.png", "a07.png", "a7.png", "a007.png", "b08.png", "a08.tif", "a09x.png"]:
        (tmp_path / name).touch()
    pattern = tmp_path / "a%02d.png"
    assert [path.name for path in list_sequence_files(pattern)] == ["a07.png", "a99.png", "a100.png"]
    fingerprint = compute_input_fingerprint(pattern)
    (tmp_path / "a99.png").write_text("edited")
    assert compute_input_fingerprint(pattern) != fingerprint


def test_patterns_share_a_directory_and_keep_the_source_numbers(working_directory, scene):
    vinpaint.inpaint("clip", "expected/", mask="masks", method="sltpvi")
    for index in range(8):
        write_image(Path(f"shot.{1001 + index}.png"), scene.frames[index])
        write_image(Path(f"matte{index}.png"), scene.masks[index])
    outputs = {"output": "out/a%d.png", "save_mask": "saved.%05d.png", "fill_layer": "layer.%04d.png"}
    vinpaint.inpaint("shot.%04d.png", mask="matte%d.png", method="sltpvi", **outputs)
    assert_array_equal(read_images(Path("out")), read_images(Path("expected")))
    assert list_names("saved.*") == [f"saved.0{number}.png" for number in range(1001, 1009)]
    assert list_names("layer.*") == [f"layer.{number}.png" for number in range(1001, 1009)]


def test_rerun_needs_overwrite_and_deletes_only_its_own_stale_frames(working_directory, scene):
    vinpaint.inpaint("clip", "a%03d.png", **OPTIONS)
    vinpaint.inpaint("clip", "b%03d.png", **OPTIONS)
    write_video(Path("short.mp4"), scene.frames[:3])
    with pytest.raises(InputError, match="matches existing files"):
        vinpaint.inpaint("short.mp4", "a%03d.png", **OPTIONS)
    vinpaint.inpaint("short.mp4", "a%03d.png", overwrite=True, **OPTIONS)
    assert list_names("a*.png") == ["a000.png", "a001.png", "a002.png"]
    assert len(list_names("b*.png")) == 8


@pytest.mark.parametrize(
    ("clip", "options", "message"),
    [
        ("clip/%04d.png", {"output": "out/"}, "no file matches"),
        ("clip/%05d.png", {"output": "clip/%05d.png", "overwrite": True}, "would write to the input"),
        ("clip", {"output": "out/", "save_mask": "out/%05d.png"}, "would write to the same path"),
        ("list.csv", {"output": "out/", "save_mask": "%05d.png"}, "a batch cannot write to the pattern"),
    ],
)
def test_invalid_patterns_are_refused(working_directory, clip, options, message):
    Path("list.csv").write_text("clip\n./clip\n")
    with pytest.raises(InputError, match=message):
        vinpaint.inpaint(clip, **OPTIONS, **options)
