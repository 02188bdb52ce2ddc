import json
import tempfile
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import decode_video, read_images, snapshot_directory, write_images, write_video
from tests.helpers.paths import REPOSITORY_ROOT
from vinpaint import InputError
from vinpaint.masks.morphology import compute_object_margin, grow_mask


def test_array_and_path_inputs_give_the_same_accurate_fill(working_directory, scene):
    filled = vinpaint.inpaint(scene.frames, mask=scene.masks)
    vinpaint.inpaint(Path("clip"), Path("out"), mask="masks")
    assert_array_equal(read_images(working_directory / "out"), filled)
    assert cv2.PSNR(filled[scene.masks], scene.truth[scene.masks]) > 25


@pytest.mark.parametrize(
    "convert",
    [
        lambda frames: frames[..., 1],
        lambda frames: frames * np.uint16(257),
        lambda frames: frames / np.float32(255),
        lambda frames: frames / 255,
        lambda frames: np.concatenate([frames, frames[..., :1]], -1),
        lambda frames: frames[:1],
    ],
    ids=["grey", "uint16", "float32", "float64", "rgba", "one frame"],
)
def test_array_result_keeps_shape_and_dtype(scene, convert):
    frames = convert(scene.frames)
    filled = vinpaint.inpaint(list(frames), boxes=(14, 18, 16, 20))
    assert (filled.shape, filled.dtype) == (frames.shape, frames.dtype)
    assert (filled[0, 20:36, 16:28] != frames[0, 20:36, 16:28]).any()
    filled[:, 18:38, 14:30] = frames[:, 18:38, 14:30]
    assert_array_equal(filled, frames)


@pytest.mark.parametrize(
    ("options", "margin"), [({}, compute_object_margin(96, 64)), ({"grow": 5}, 5), ({"grow": 0}, 0)]
)
def test_remove_object_grows_the_mask(working_directory, scene, options, margin):
    vinpaint.remove_object(scene.frames, mask="masks", save_mask="filled/", **options)
    assert_array_equal(
        read_images(working_directory / "filled"), [grow_mask(mask, margin) * 255 for mask in scene.masks]
    )


def test_start_and_end_keep_all_frames_unless_trim_is_set(scene):
    untrimmed = vinpaint.inpaint(scene.frames, mask=scene.masks, start=2, end="0.5s", fps=10)
    assert [index for index in range(8) if (untrimmed[index] != scene.frames[index]).any()] == [2, 3, 4]
    assert_array_equal(vinpaint.inpaint(scene.frames, mask=scene.masks, start=2, end=4, trim=True), untrimmed[2:5])


def test_trim_applies_to_every_output_and_keeps_source_names(working_directory, scene):
    write_images(working_directory / "shot", scene.frames, "take 1_10{}.jpg")
    vinpaint.inpaint("shot", "out/", mask="masks", start=6, trim=True, save_mask="out/masks/", fill_layer="layer/")
    for directory in ("out", "out/masks", "layer"):
        assert sorted(path.name for path in Path(directory).glob("*.*")) == ["take 1_106.png", "take 1_107.png"]
    layer = read_images(working_directory / "layer")
    masks = scene.masks[6:]
    assert_array_equal(layer[..., 3] > 0, masks)
    assert_array_equal(layer[masks][:, :3], read_images(working_directory / "out")[masks])


def test_saved_mask_has_display_orientation_and_is_a_valid_input(working_directory, scene):
    write_video(working_directory / "phone.mp4", scene.frames, rotation=-90)
    vinpaint.inpaint("phone.mp4", "a.mp4", boxes=["10,70,20,16"], save_mask="first/")
    vinpaint.inpaint("phone.mp4", "b.mp4", mask="first", save_mask="second/")
    expected = np.zeros((8, 96, 64), np.uint8)
    expected[:, 70:86, 10:30] = 255
    assert_array_equal(read_images(working_directory / "first"), expected)
    assert snapshot_directory(working_directory / "first") == snapshot_directory(working_directory / "second")


def test_image_sequence_is_encoded_at_fps_with_a_prores_layer(working_directory):
    vinpaint.inpaint("clip", "out.mp4", mask="masks", fps="23.976", fill_layer="layer.mov")
    for name in ("out.mp4", "layer.mov"):
        frames = decode_video(working_directory / name)
        assert [frame.pts * frame.time_base for frame in frames] == [
            Fraction(1001 * index, 24000) for index in range(8)
        ]
    assert frames[0].format.name.startswith("yuva444")


def test_report_fields(working_directory, scene):
    returned_report = vinpaint.inpaint(
        "clip", "out/", mask="masks", end=5, seed=3, max_memory="2GB", report="report.json"
    )
    report = json.loads(Path("report.json").read_text())
    assert report == returned_report
    assert report["version"] == 1
    expected = {"method": "auto", "grow": 0, "start": 0, "end": 5, "seed": 3, "max_memory": 2 * 10**9, "mask": "masks"}
    assert report["settings"].items() >= expected.items()
    assert [frame["hole_pixels"] for frame in report["frames"]] == [192] * 6 + [0] * 2
    assert all(0 <= frame[key] <= 1 for frame in report["frames"][:6] for key in ("found", "confidence"))
    assert report["frames"][7] == {"index": 7, "hole_pixels": 0, "found": None, "confidence": None, "repairs": {}}
    assert report["repairs"] == {"sltpvi": 6 * 192}
    assert report["stretches"] == [{"method": "sltpvi", "first": 0, "last": 5}]
    assert set(report["seconds"]) == {"survey", "render", "write", "total"}
    assert report["stage_seconds"]
    assert all(f"`{field}`" in (REPOSITORY_ROOT / "docs/report.md").read_text("utf-8") for field in report)


@pytest.mark.parametrize("work_dir", [None, "scratch"])
def test_progress_reaches_total_and_work_files_are_deleted(working_directory, work_dir):
    work_parent = Path(work_dir or tempfile.gettempdir())
    progress_calls = []

    def record_progress(stage, done, total):
        progress_calls.append((stage, done, total))
        assert any(work_parent.iterdir())

    vinpaint.inpaint("clip", "out/", mask="masks", work_dir=work_dir, progress=record_progress)
    assert progress_calls[0][0] == "survey"
    assert progress_calls[-1] == ("fill", 8, 8)
    assert not any(work_parent.iterdir())


def test_foreign_images_in_the_output_directory_cause_a_notice(working_directory, scene, caplog):
    write_images(working_directory / "out", scene.frames)
    report = vinpaint.inpaint("clip", "out/", mask="masks", end=5, trim=True, overwrite=True)
    assert "keeps 2 images" in caplog.text
    assert report["notices"] == caplog.messages


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mask": None}, "give --mask or --box"),
        ({"mask": None, "boxes": ["1,1,5,5"], "invert_mask": True}, "needs --mask"),
        ({"mask": "absent.png"}, r"absent\.png does not exist"),
        ({"mask": np.zeros(5)}, r"\(H, W\) or \(T, H, W\)"),
        ({"mask": [np.ones((2, 2)), np.ones((3, 3))]}, "not all of one shape"),
        ({"clip": "absent.mp4"}, r"absent\.mp4 does not exist"),
        ({"clip": np.zeros((8, 64, 96, 3), np.uint8)}, "leave out the output"),
        ({"output": None}, "output path is needed"),
        ({"report": "-"}, "needs the name of a file"),
        ({"output": "clip/", "overwrite": True}, "would write to the input"),
        ({"save_mask": "masks/", "overwrite": True}, "would write to the input"),
        ({"report": "masks/00000.png", "overwrite": True}, "would write to the input"),
        ({"report": "reports/"}, "name of a file"),
        ({"save_mask": "mask.png"}, "as a matte video"),
        ({"work_dir": "clip/00000.png"}, "cannot write work files"),
        ({"grow": -1}, "--grow -1"),
        ({"seed": 1.5}, "--seed 1.5"),
        ({"trim": True}, "--start or --end"),
        ({"method": "magic"}, "sltpvi"),
        ({"max_memory": "2MB"}, "--max-memory"),
    ],
)
def test_invalid_arguments_raise_and_write_nothing(working_directory, overrides, message):
    before = snapshot_directory(working_directory)
    with pytest.raises(InputError, match=message):
        vinpaint.inpaint(**{"clip": "clip", "output": "out/", "mask": "masks", **overrides})
    assert snapshot_directory(working_directory) == before


def test_unknown_keyword_raises_with_a_suggestion(scene):
    with pytest.raises(TypeError, match="did you mean 'overwrite'"):
        vinpaint.inpaint(scene.frames, mask=scene.masks, overwite=True)
