"""Batches from directories and manifests."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vinpaint
from tests.helpers.batches import JOB_OPTIONS, get_statuses, list_files
from tests.helpers.clips import decode_video, read_images, snapshot_directory, write_image, write_images, write_video
from vinpaint import InputError, cli, methods
from vinpaint.config.options import RemovalOptions
from vinpaint.execution.batch.manifest import read_manifest
from vinpaint.execution.workers import local

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def count_mask_pixels(directory):
    """Return the number of set pixels in each mask image of `directory`."""
    return [int(count) for count in np.count_nonzero(read_images(Path(directory)), axis=(1, 2))]


def create_square_mask(side_px):
    """Return a 64x96 mask with a square whose top left corner is at (8, 8)."""
    return np.pad(np.ones((side_px, side_px), bool), ((8, 56 - side_px), (8, 88 - side_px)))


def test_the_input_tree_is_mirrored_and_each_output_equals_a_single_job(
    in_process_workers, input_clips, scene, monkeypatch
):
    write_images(Path("in/day/take"), scene.frames[:2])
    write_video(Path("in/a.mov"), scene.frames[:2])
    write_video(Path("in/a.flv"), scene.frames[:2], "flv")
    Path("in/bad.mp4").write_bytes(b"not a video")
    Path("in/notes.txt").touch()
    created_names = []
    create_method = methods.create_method
    monkeypatch.setattr(
        methods, "create_method", lambda name, **options: created_names.append(name) or create_method(name, **options)
    )
    summary = vinpaint.inpaint("in", "out/", report="summary.json", **JOB_OPTIONS)
    assert created_names == ["sltpvi"]
    assert list_files("out") == ["a.flv.mkv", "a.mov", "a.mp4", "day/b.mp4", "day/take/00000.png", "day/take/00001.png"]
    assert (summary["done"], summary["failed"], get_statuses(summary)["bad.mp4"]) == (5, 1, "failed")
    assert json.loads(Path("summary.json").read_text()) == summary
    manual_page = (Path(__file__).parents[2] / "docs/batches.md").read_text("utf-8")
    assert [field for field in (*summary, *summary["clips"][0]) if f"`{field}`" not in manual_page] == []
    vinpaint.inpaint("in/a.mp4", "alone.mp4", **JOB_OPTIONS)
    assert Path("alone.mp4").read_bytes() == Path("out/a.mp4").read_bytes()


def test_masks_are_matched_by_name(in_process_workers, input_clips):
    for name in "c", "d":
        shutil.copy("in/a.mp4", f"in/{name}.mp4")
    Path("in/drawn").mkdir()
    write_image(Path("in/drawn/a.png"), create_square_mask(4))
    write_images(Path("in/drawn/b"), [create_square_mask(5), create_square_mask(6), create_square_mask(7)])
    write_video(Path("in/drawn/c.mkv"), np.stack([create_square_mask(8)] * 3), "ffv1", "gray")
    summary = vinpaint.inpaint("in", "out/", mask="in/drawn", save_mask="saved/", method="sltpvi")
    assert [count_mask_pixels(f"saved/{name}") for name in ("a", "day/b", "c")] == [[16] * 3, [25, 36, 49], [64] * 3]
    assert [clip["error"] for clip in summary["clips"] if clip["error"]] == ["--mask in/drawn has nothing for d.mp4"]


def test_masks_may_be_beside_their_clips_and_a_mask_sequence_is_shared(in_process_workers, input_clips):
    write_images(Path("all"), [create_square_mask(3), create_square_mask(4), create_square_mask(5)])
    vinpaint.inpaint("in", "first/", mask="all", save_mask="first/masks/", method="sltpvi")
    assert count_mask_pixels("first/masks/a") == count_mask_pixels("first/masks/day/b") == [9, 16, 25]
    for name in "a", "cover", "poster", "day/b":
        write_image(Path(f"in/{name}.png"), create_square_mask(6))
    assert vinpaint.inpaint("in", "second/", mask="in", method="sltpvi")["done"] == 2


def test_box_files_protection_masks_and_secondary_outputs_are_per_clip(in_process_workers, input_clips):
    Path("keys/day").mkdir(parents=True)
    for name, side_px in ("a", 10), ("day/b", 12):
        Path(f"keys/{name}.csv").write_text(f"frame,x,y,w,h\n0,8,8,{side_px},{side_px}\n2,8,8,{side_px},{side_px}\n")
        write_image(Path(f"keys/{name}.png"), create_square_mask(side_px - 5))
    options = {"box_file": "keys", "protect": "keys", "grow": 0, "method": "sltpvi"}
    vinpaint.remove_object(
        "in", "out/", save_mask="saved/", fill_layer="layers.mov", report="r/", format="MKV", **options
    )
    assert (count_mask_pixels("saved/a"), count_mask_pixels("saved/day/b")) == ([75] * 3, [95] * 3)
    assert (list_files("out"), list_files("layers")) == (["a.mkv", "day/b.mkv"], ["a.mov", "day/b.mov"])
    assert list_files("r") == ["a.json", "day/b.json", "summary.json"]
    vinpaint.remove_object("in", preview="sheets/", **options)
    assert list_files("sheets") == ["a.png", "day/b.png"]
    assert vinpaint.restore("in", detect_only=True, report="found.json")["clips"][0]["report"]["job"] == "restore"


def test_a_rerun_processes_only_changed_clips(in_process_workers, input_clips, scene):
    def run_batch(**overrides):
        summary = vinpaint.inpaint("in", "in/out/", **{"mask": "drawn", "method": "sltpvi", **overrides})
        return list(get_statuses(summary).values())

    Path("drawn").mkdir()
    for name in "ab":
        write_image(Path(f"drawn/{name}.png"), create_square_mask(6))
    assert run_batch() == ["done", "done"]
    os.utime("in/a.mp4", (0, 0))
    assert run_batch(overwrite=True, max_memory="2GB", jobs=2) == ["skipped", "skipped"]
    write_image(Path("drawn/b.png"), create_square_mask(7))
    assert run_batch() == ["skipped", "done"]
    write_video(Path("in/a.mp4"), scene.frames[:2])
    assert run_batch() == ["done", "skipped"]
    assert len(decode_video(Path("in/out/a.mp4"))) == 2
    Path("in/out/day/b.mp4").unlink()
    assert run_batch() == ["skipped", "done"]
    assert run_batch(seed=1) == ["done", "done"]


def test_changed_weights_and_large_inputs_invalidate_receipts(in_process_workers, input_clips, monkeypatch):
    monkeypatch.setattr("vinpaint.execution.fingerprints._MAX_HASHED_BYTES", 0)
    monkeypatch.setattr(methods, "create_method", lambda *_, **__: methods.sltpvi.Sltpvi())
    Path("mine.safetensors").write_bytes(b"one")
    done_counts = []
    for touched_path in None, None, "mine.safetensors", "in/a.mp4":
        if touched_path:
            os.utime(touched_path, (0, 0))
        done_counts.append(vinpaint.inpaint("in", "out/", weights="mine.safetensors", **JOB_OPTIONS)["done"])
    assert done_counts == [2, 0, 2, 1]


@pytest.mark.parametrize("file_state", ["edited", "foreign", "later version"])
def test_an_edited_or_unrecorded_output_is_kept(in_process_workers, input_clips, file_state):
    vinpaint.inpaint("in", "out/", **JOB_OPTIONS)
    receipt = Path("out/.vinpaint/a.mp4.receipt")
    if file_state == "edited":
        Path("out/a.mp4").write_bytes(b"graded")
    elif file_state == "foreign":
        receipt.unlink()
    else:
        receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"version": 2}))
    initial_state = Path("out/a.mp4").read_bytes()
    summary = vinpaint.inpaint("in", "out/", grow=2, **JOB_OPTIONS)
    assert list(get_statuses(summary).values()) == ["failed", "done"]
    assert "--overwrite" in summary["clips"][0]["error"]
    assert Path("out/a.mp4").read_bytes() == initial_state
    assert list(get_statuses(vinpaint.inpaint("in", "out/", grow=2, overwrite=True, **JOB_OPTIONS)).values()) == [
        "done",
        "skipped",
    ]


def test_an_interrupt_between_receipt_and_commit_is_recovered(in_process_workers, input_clips, monkeypatch):
    vinpaint.inpaint("in", "out/", **JOB_OPTIONS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "vinpaint.execution.outputs._flush_staged_files", lambda *_: signal.default_int_handler(signal.SIGINT, None)
        )
        vinpaint.inpaint("in", "out/", grow=2, **JOB_OPTIONS)
    assert vinpaint.inpaint("in", "out/", grow=2, **JOB_OPTIONS)["done"] == 2


def test_a_dry_run_writes_nothing(in_process_workers, input_clips, working_directory):
    vinpaint.inpaint("in", "out/", **JOB_OPTIONS)
    shutil.copy("in/a.mp4", "in/new.mp4")
    Path("in/empty.mp4").touch()
    initial_state = snapshot_directory(working_directory)
    summary = vinpaint.inpaint("in", "out/", dry_run=True, report="r.json", **JOB_OPTIONS)
    assert list(get_statuses(summary).values()) == ["skipped", "skipped", "failed", "planned"]
    assert vinpaint.inpaint("in/a.mp4", "one.mp4", dry_run=True, **JOB_OPTIONS)["planned"] == 1
    with pytest.raises(InputError, match="already exists"):
        vinpaint.inpaint("in/a.mp4", "out/a.mp4", dry_run=True, **JOB_OPTIONS)
    assert snapshot_directory(working_directory) == initial_state


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method": "magic"}, "no method"),
        ({"crf": 99}, "crf 99"),
        ({"codec": "prores"}, "cannot be written|prores"),
        ({"boxes": ["1,2,3"]}, "X,Y,W,H"),
        ({"boxes": []}, "nothing to fill"),
        ({"mask": "absent.png"}, "does not exist"),
        ({"max_memory": "1GB", "preset": "placebo", "start": "soon"}, "--start soon"),
        ({"jobs": 0}, "--jobs 0"),
        ({"format": "doc"}, "--format doc"),
        ({"output": "out.mp4"}, "must be a directory"),
        ({"output": "in/", "overwrite": True}, "would write to the input"),
        ({"report": "clip/00000.png"}, "already exists"),
    ],
)
def test_an_invalid_shared_setting_raises_one_error(
    in_process_workers, input_clips, working_directory, caplog, overrides, message
):
    initial_state = snapshot_directory(working_directory)
    with pytest.raises(InputError, match=message):
        vinpaint.inpaint(**{"clip": "in", "output": "out/", **JOB_OPTIONS, **overrides})
    assert snapshot_directory(working_directory) == initial_state
    assert not caplog.messages


def test_a_manifest_gives_each_clip_its_settings(in_process_workers, input_clips):
    write_image(Path("in/m.png"), create_square_mask(5))
    rows = [
        "Clip,Mask,--box,grow,output,save mask,notes",
        "a.mp4,m.png,,0,,,hers",
        'a.mp4,,"8,8,4,4; 40,8,2,2",,x/y.mov,own/,',
    ]
    Path("in/list.csv").write_text("\n".join([*rows, "absent.mp4,m.png"]))
    summary = vinpaint.inpaint("in/list.csv", "out/", grow=1, save_mask="saved/", method="sltpvi")
    assert [clip["status"] for clip in summary["clips"]] == ["done", "done", "failed"]
    assert list_files("out") == ["a.mp4", "x/y.mov"]
    assert count_mask_pixels("saved/a") == [25] * 3
    assert min(count_mask_pixels("in/own")) > 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip,output\na.mp4,x.mp4\nday/b.mp4,X.MP4", r"line 2\) and .*line 3\) would both write"),
        ("clip,output\na.mp4,é.mp4\nday/b.mp4,e\u0301.mp4", "would both write"),
        ("clip,output\na.mp4,x/\nday/b.mp4,x/00000.png", "would both write"),
        ("clip,output\na.mp4,day/b.mp4\nday/b.mp4,c.mp4", "would write to the input"),
        ("clip,output\n../clip,x/\na.mp4,../clip/00001.png", "would write to the input"),
        ("clip\na.mp4", "has no output"),
        ("clip,gorw\na.mp4,1", "did you mean grow"),
        ("clip,jobs\na.mp4,1", "whole batch"),
        ("clip,grow\na.mp4,wide", "line 2: grow is 'wide'"),
        ("clip,seed\na.mp4,1.000", "line 2: seed"),
        ("clip,end\na.mp4,120.0", "seconds as 120.0s"),
        ("clip,trim\na.mp4,maybe", "yes or no"),
        ("clip,box\na.mp4,1,2,3,4", "in quotes"),
        ("clip,grow\n,1", "names no clip"),
        ("a.mp4,x.mp4", "no column named clip"),
        ("clip,output\n", "lists no clips"),
    ],
)
def test_an_invalid_manifest_is_rejected_before_any_write(input_clips, working_directory, text, message):
    Path("in/list.csv").write_text(text, "utf-8")
    initial_state = snapshot_directory(working_directory)
    with pytest.raises(InputError, match=message):
        vinpaint.inpaint("in/list.csv", overwrite=True, **JOB_OPTIONS)
    assert snapshot_directory(working_directory) == initial_state


@given(st.sampled_from(",;\t"), st.integers(0, 99), st.sampled_from(["18.5", "18,5"]), st.booleans())
def test_manifest_parsing_is_independent_of_delimiter_and_decimal_mark(delimiter, grow, crf, trim):
    rows = [["Reel list"], [], ["CLIP", "Grow", "crf", "trim", "mask", "point", "point"]]
    rows.append(["a b.mp4", grow, crf, str(trim).upper(), "cat=m.png@3", "1,2", "3,4|5,6"])
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "list.csv")
        path.write_text("\r\n".join(delimiter.join(f'"{cell}"' for cell in row) for row in rows), "utf-8-sig")
        (item,) = read_manifest(path, RemovalOptions(clip=path), path.parent)
    expected = {"clip": str(path.with_name("a b.mp4")), "grow": grow, "crf": 18.5, "trim": trim}
    expected |= {"mask": f"cat={path.with_name('m.png')}@3", "points": ["1,2", "3,4", "5,6"]}
    assert {name: getattr(item.options, name) for name in item.row_option_names} == expected


def test_the_command_prints_a_table_and_exits_1(in_process_workers, input_clips, monkeypatch, capsys):
    Path("in/[bold]bad.mp4").touch()
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.delenv("VINPAINT_TRACEBACK", raising=False)
    monkeypatch.setattr(sys, "argv", "vinpaint inpaint in --box 9,9,9,9 --method sltpvi -o out/".split())  # noqa: SIM905
    with pytest.raises(SystemExit) as exit_info:
        cli.main()
    stdout, stderr = capsys.readouterr()
    assert exit_info.value.code == 1
    assert [line.split()[:2] for line in stdout.splitlines()[2:]] == [
        ["[bold]bad.mp4", "failed"],
        ["a.mp4", "done"],
        ["day/b.mp4", "done"],
    ]
    assert stderr.endswith(f"error: 2 done, 1 failed; the summary is {Path('out/.vinpaint/summary.json')}\n")


@posix_only
def test_a_worker_crash_fails_only_its_clip(input_clips, faulty_methods):
    Path("in/list.csv").write_text("clip,method\na.mp4,crashing\nday/b.mp4,\n")
    summary = vinpaint.inpaint("in/list.csv", "out/", **JOB_OPTIONS)
    assert [clip["error"] for clip in summary["clips"]] == ["its worker crashed twice (Killed)", None]
    assert list_files("out") == ["day/b.mp4"]
    assert not list(Path().rglob(".vinpaint-*"))


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_workers_exit_and_clean_up_when_the_parent_is_signalled(input_clips, faulty_methods, name):
    command = [
        sys.executable,
        "-m",
        "vinpaint.cli",
        "inpaint",
        "in",
        "--box=9,9,9,9",
        "--method=stalling",
        "-j2",
        "-oout/",
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "VINPAINT_THREADS": "2"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            while len(list(Path().glob("stalled-*"))) < 2:
                assert process.poll() is None
                time.sleep(0.02)
            (os.killpg if name == "SIGINT" else os.kill)(process.pid, getattr(signal, name))
            stderr = process.communicate(timeout=60)[1]  # The pipe closes when all workers have exited.
        finally:
            process.kill()
    assert b"Traceback" not in stderr
    assert not snapshot_directory(Path(tempfile.gettempdir()))
    assert list_files("out") == []
    if name == "SIGINT":
        assert process.returncode == 130
        assert not Path("out").exists()


def test_cores_memory_and_gpus_are_divided_among_workers(in_process_workers, input_clips, monkeypatch):
    monkeypatch.setattr(local, "CORE_COUNT", 7)
    environments = [local._create_environment(worker_index, 3) for worker_index in range(3)]
    assert [(environment["VINPAINT_THREADS"], environment["OMP_NUM_THREADS"]) for environment in environments] == [
        ("3", "3"),
        *[("2", "2")] * 2,
    ]
    assert [environment["VINPAINT_WORKER"] for environment in environments] == ["0", "1", "2"]
    monkeypatch.setattr("vinpaint.execution.batch.runner.CORE_COUNT", 7)
    summary = vinpaint.inpaint("in", "out/", jobs=2, max_memory="2.25GB", **JOB_OPTIONS)
    assert [clip["report"]["settings"]["max_memory"] for clip in summary["clips"]] == [10**9] * 2
