"""Which existing files a job replaces, deletes and ignores."""

import json
import shutil
from pathlib import Path

import pytest

import vinpaint
from tests.helpers.batches import JOB_OPTIONS, get_statuses, list_files
from tests.helpers.clips import snapshot_directory, write_image, write_images, write_video
from vinpaint import InputError

pytestmark = pytest.mark.usefixtures("in_process_workers", "input_clips")


def delete_records():
    """Delete the output records and keep the receipts, which is the state that a batch without records leaves."""
    for path in Path().rglob("*.record"):
        path.unlink()


def test_a_video_beside_photographs_is_filled(scene):
    shutil.rmtree("in/day")
    for name in "IMG_1.jpg", "IMG_2.jpg":
        write_image(Path("in", name), scene.frames[0])
    summary = vinpaint.inpaint("in", "out/", **JOB_OPTIONS)
    assert list_files("out") == ["a.mp4"]
    assert "IMG_2.jpg" in summary["notices"][0]
    with pytest.raises(InputError, match=r"holds a\.mp4"):
        vinpaint.inpaint("in", "out.mp4", **JOB_OPTIONS)


def test_a_video_beside_frames_is_reported():
    shutil.copy("in/a.mp4", "clip/preview.mp4")
    assert "preview.mp4" in vinpaint.inpaint("clip", "out.mp4", **JOB_OPTIONS)["notices"][0]
    Path("list.csv").write_text("clip\n./clip\n")
    assert "preview.mp4" in vinpaint.inpaint("list.csv", "out/", **JOB_OPTIONS)["clips"][0]["report"]["notices"][0]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("in", {"output": "in/raw/"}),
        ("in", {"output": "link/"}),
        ("in", {"output": "in/raw/", "format": "frames"}),
        ("in", {"output": "out/", "save_mask": "in/raw/"}),
        ("in", {"output": "out/", "fill_layer": "in/raw.mov"}),
        ("in", {"output": "out/", "report": "in/raw/"}),
        ("in/list.csv", {"output": "in/raw/"}),
    ],
)
def test_footage_in_the_input_is_never_replaced(scene, source, options):
    Path("in/raw").mkdir()
    write_images(Path("in/raw/a"), scene.frames[:2])
    for name in "a.mp4", "a.mov", "a.json":
        Path("in/raw", name).write_bytes(b"source")
    Path("link").symlink_to("in/raw")
    Path("in/list.csv").write_text("clip\na.mp4\nday/b.mp4\n")
    initial_state = snapshot_directory(Path("in/raw"))
    summary = vinpaint.inpaint(source, overwrite=True, **options, **JOB_OPTIONS)
    assert snapshot_directory(Path("in/raw")).items() >= initial_state.items()
    assert list_files("in/raw/a") == ["00000.png", "00001.png"]
    assert get_statuses(summary) == {"a.mp4": "failed", "day/b.mp4": "done"}
    assert "inside the input directory" in summary["clips"][0]["error"]
    assert source != "in" or str(Path("in/raw/a.mp4")) in summary["notices"][0]


def test_a_clip_in_the_mask_directory_is_reported(scene):
    for name in "a", "c":
        write_image(Path(f"in/day/{name}.png"), scene.masks[0])
    (notice,) = vinpaint.inpaint("in", "out/", mask="in/day", dry_run=True)["notices"]
    assert "b.mp4" in notice


@pytest.mark.parametrize("has_records", [True, False])
def test_earlier_outputs_in_the_input_are_not_filled_again(has_records):
    options = {"save_mask": "in/masks/", "fill_layer": "in/layers.mov"}
    vinpaint.inpaint("in", "in/first/", **options, **JOB_OPTIONS)
    if not has_records:
        delete_records()
    rerun_summary = vinpaint.inpaint("in", "in/first/", **options, **JOB_OPTIONS)
    assert (rerun_summary["skipped"], rerun_summary["notices"]) == (2, [])
    summary = vinpaint.inpaint("in", "in/second/", **JOB_OPTIONS)
    assert list(get_statuses(summary)) == ["a.mp4", "day/b.mp4"]
    assert "earlier outputs" in summary["notices"][0]
    assert vinpaint.inpaint("in/first", "chained/", dry_run=True, **JOB_OPTIONS)["planned"] == 2
    shutil.copy("in/a.mp4", "in/first/a.mp4")
    assert "first/a.mp4" in get_statuses(vinpaint.inpaint("in", "out/", dry_run=True, **JOB_OPTIONS))


def test_outputs_beside_their_clips_are_not_filled_again():
    vinpaint.inpaint("in", "in/", format="mkv", **JOB_OPTIONS)
    assert get_statuses(vinpaint.inpaint("in", "in/", format="mkv", **JOB_OPTIONS)) == {
        "a.mp4": "skipped",
        "day/b.mp4": "skipped",
    }


@pytest.mark.parametrize("has_records", [True, False])
def test_a_shorter_rerun_of_a_batch_deletes_only_its_own_frames(scene, has_records):
    options = {"format": "frames", "save_mask": "saved/", **JOB_OPTIONS}
    vinpaint.inpaint("in", "out/", **options)
    if not has_records:
        delete_records()
    write_image(Path("out/a/slate.png"), scene.frames[0])
    write_image(Path("saved/a/00002.png"), scene.frames[0])
    write_video(Path("in/a.mp4"), scene.frames[:2])
    assert vinpaint.inpaint("in", "out/", **options)["done"] == 1
    assert list_files("out/a") == ["00000.png", "00001.png", "slate.png"]
    assert list_files("saved/a") == ["00000.png", "00001.png", "00002.png"]
    assert vinpaint.inpaint("in", "out/", **options)["skipped"] == 2


def test_a_receipt_with_stale_frames_is_not_up_to_date():
    vinpaint.inpaint("in", "out/", format="frames", **JOB_OPTIONS)
    delete_records()
    path = Path("out/.vinpaint/a.receipt")
    receipt = json.loads(path.read_text())
    shutil.copy("out/a/00002.png", "out/a/00003.png")
    path.write_text(json.dumps(receipt | {"former": {"../a/00003.png": receipt["files"]["../a/00002.png"]}}))
    assert get_statuses(vinpaint.inpaint("in", "out/", format="frames", **JOB_OPTIONS)) == {
        "a.mp4": "done",
        "day/b.mp4": "skipped",
    }
    assert len(list_files("out/a")) == 3


def test_a_shorter_rerun_of_a_single_job_deletes_only_its_own_frames(scene):
    options = {"save_mask": "new/out/saved/", "fill_layer": "layer/", "overwrite": True, **JOB_OPTIONS}
    vinpaint.inpaint("clip", "new/out/", end=3, trim=True, **options)
    write_image(Path("layer/00002.png"), scene.frames[0])
    write_images(Path("short"), scene.frames[:2])
    report = vinpaint.inpaint("short", "new/out/", **options)
    assert sorted(path.name for path in Path("new/out").iterdir()) == ["00000.png", "00001.png", "saved"]
    assert list_files("new/out/saved") == ["00000.png", "00001.png"]
    assert list_files("layer") == ["00000.png", "00001.png", "00002.png"]
    assert any("2 frames of an earlier run are deleted" in notice for notice in report["notices"])


def test_a_trimmed_single_job_deletes_no_frames(scene):
    options = {"save_mask": "saved/", "overwrite": True, **JOB_OPTIONS}
    vinpaint.inpaint("clip", "out/", **options)
    report = vinpaint.inpaint("clip", "out/", start=1, end=2, trim=True, **options)
    assert list_files("out") == list_files("saved") == list_files("clip")
    assert any("keeps 6 images" in notice for notice in report["notices"])
    assert not any("deleted" in notice for notice in report["notices"])
    # The kept frames are still recorded, so an untrimmed rerun deletes them.
    write_images(Path("short"), scene.frames[:2])
    vinpaint.inpaint("short", "out/", **options)
    assert list_files("out") == list_files("saved") == list_files("short")


def test_disjoint_parts_share_a_directory_and_an_input_is_never_stale(scene):
    vinpaint.inpaint("clip", "out/", end=1, trim=True, **JOB_OPTIONS)
    vinpaint.inpaint("clip", "out/", start=2, end=4, trim=True, overwrite=True, **JOB_OPTIONS)
    assert len(list_files("out")) == 5
    for directory, images in ("short", scene.frames), ("short_masks", scene.masks):
        Path(directory).mkdir()
        write_image(Path(directory, "00002.png"), images[2])
    options = {"mask": "short_masks", "plates": ["out/00004.png"], "overwrite": True, "method": "sltpvi"}
    vinpaint.remove_object("short", "out/", **options)
    assert list_files("out") == ["00000.png", "00001.png", "00002.png", "00004.png"]
