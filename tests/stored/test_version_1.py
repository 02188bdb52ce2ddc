"""Files of format version 1 still open.

Everything in version_1/ except inputs/ was written by vinpaint 0.1.0 (commit 94d9776), by the calls that these tests
repeat. Never regenerate it: a failure here means that users' files need a migration. Two kinds of value were
substituted before that release's own writers stored them:

- The filled window in resume/inpaint is magenta, which distinguishes a pasted window from a refilled one.
- The tensors in training/ repeat with a period of 7 elements, so that xz compresses them to a few kilobytes.

Fingerprints include `vinpaint.__version__`, so a new version number invalidates receipts and resume directories.
"""

import json
import lzma
import os
import shutil
import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import vinpaint

STORED = Path(__file__).parent / "version_1"
BOXES = ["30,20,12,12"]
LARGE_CLIP_PADDING_BYTES = 33_000_000
"""An input above 32 MB is fingerprinted by size and modification time instead of by content."""
LARGE_CLIP_MTIME_SECONDS = 1_700_000_000
MAX_MEAN_ERROR_LEVELS = 1
"""Of 255. The shipped weights give a mean error of 10 against the stored outputs."""
TRAINING_OPTIONS = {
    "validate": "other.mp4",
    "steps": 3,
    "batch": 1,
    "pool": 1,
    "steps_a_scene": 100,
    "validation_scenes": 1,
    "precision": "float32",
    "device": "cpu",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(STORED / "inputs", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read_json(path):
    return json.loads(Path(path).read_bytes())


def decompress_file(name):
    Path(name).write_bytes(lzma.decompress((STORED / "training" / f"{name}.xz").read_bytes()))
    return name


def list_key_types(value, path=""):
    """Return the set of (key path, type name) in a JSON value. The elements of a list share one key path.

    So do the entries of `repairs`, whose keys depend on the method that `auto` selects.
    """
    key_types = {(path, type(value).__name__)}
    if isinstance(value, dict) and path.endswith(".repairs"):
        value = list(value.values())
    if isinstance(value, dict):
        return key_types.union(*(list_key_types(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return key_types.union(*(list_key_types(item, f"{path}[]") for item in value))
    return key_types


def assert_schema_kept(stored, current):
    assert sorted(list_key_types(stored) - list_key_types(current)) == []
    assert (current["version"], current["job"]) == (1, stored["job"])


def assert_report_kept(stored, current):
    assert_schema_kept(stored, current)
    assert current["settings"].items() >= stored["settings"].items()
    assert current["clip"].items() >= stored["clip"].items()


def list_hole_pixels(report):
    return [frame["hole_pixels"] for frame in report["frames"]]


def create_clip_directory(*, with_large_clip=False):
    Path("clips").mkdir()
    shutil.copy("short.mp4", "clips/small.mp4")
    if with_large_clip:
        with Path(shutil.copy("other.mp4", "clips/large.mp4")).open("ab") as file:
            size = file.tell() + LARGE_CLIP_PADDING_BYTES
            file.write(struct.pack(">I4s", LARGE_CLIP_PADDING_BYTES, b"free"))
            file.truncate(size)
        os.utime("clips/large.mp4", (LARGE_CLIP_MTIME_SECONDS, LARGE_CLIP_MTIME_SECONDS))


def get_statuses(summary):
    return {Path(clip["clip"]).stem: clip["status"] for clip in summary["clips"]}


def test_job_report_keeps_its_keys():
    vinpaint.inpaint("short.mp4", "out.mp4", boxes=BOXES, report="report.json")
    stored = read_json(STORED / "reports/inpaint.json")
    current = read_json("report.json")
    assert_report_kept(stored, current)
    assert list_hole_pixels(current) == list_hole_pixels(stored) == [12 * 12] * 6


def test_eval_json_keeps_its_keys_and_metric_values():
    shutil.copy("filled.mp4", "out.mp4")
    vinpaint.evaluate("out.mp4", "short.mp4", boxes=BOXES, minimum={"psnr": 20}, json="eval.json")
    stored = read_json(STORED / "eval.json")
    current = read_json("eval.json")
    assert_schema_kept(stored, current)
    assert {name: current["summary"][name] for name in stored["summary"]} == pytest.approx(stored["summary"], rel=0.02)


@pytest.mark.parametrize(("result", "expected"), [("filled.mp4", True), ("other.mp4", False)])
def test_eval_json_is_a_baseline(result, expected):
    report = vinpaint.evaluate(result, "short.mp4", boxes=BOXES, baseline=STORED / "eval.json")
    assert report["passed"] is expected
    assert {check["passed"] for check in report["checks"] if check["metric"] in ("psnr", "ssim")} == {expected}


@pytest.mark.parametrize("method", ["dgdvi", "hstvi"])
def test_weights_give_the_released_output(method):
    """Other frames reveal the hole, so the output does not depend on texture synthesis."""
    weights = decompress_file(f"{method}.safetensors")
    masks = np.zeros((6, 64, 80), bool)
    masks[2:4, 20:40, 30:50] = True
    vinpaint.inpaint("short.mp4", "out/", mask=masks, method=method, weights=weights, device="cpu")
    filled = np.hstack([cv2.imread(str(path))[20:40, 30:50] for path in sorted(Path("out").glob("*.png"))[2:4]])
    expected = cv2.imread(str(STORED / f"training/{method}_output.png"))
    assert cv2.absdiff(filled, expected).mean() < MAX_MEAN_ERROR_LEVELS


def test_training_state_resumes():
    Path("footage").mkdir()
    shutil.copy("short.mp4", "footage")
    weights = decompress_file("hstvi.safetensors")
    state_path = decompress_file("hstvi.resume")
    stored = load_file(state_path)
    with safe_open(state_path, "np") as file:
        record = json.loads(file.metadata()["vinpaint.state"])
    steps = []

    validations = vinpaint.train(
        "hstvi", "footage", weights, resume=True, progress=lambda _, step, __: steps.append(step), **TRAINING_OPTIONS
    )

    assert steps == [3]
    assert validations[:-1] == record["validations"]
    assert validations[-1].keys() >= record["validations"][-1].keys()
    current = load_file(state_path)
    assert {key: current[key].shape for key in stored} == {key: tensor.shape for key, tensor in stored.items()}
    counters = [key for key in stored if key.endswith(".step")]
    assert {float(current[key] - stored[key]) for key in counters} == {1}
    # One step changes the stored parameters slightly. Newly initialised ones would be unrelated to them.
    parameters = [key for key in stored if key.startswith("network.")]
    assert 0 < max(np.abs(current[key] - stored[key]).max() for key in parameters) < 0.02


def test_batch_summary_keeps_its_keys():
    create_clip_directory()
    Path("clips/broken.mp4").write_text("not a video")
    vinpaint.inpaint("clips", "out/", boxes=BOXES)
    current = read_json("out/.vinpaint/summary.json")
    assert_schema_kept(read_json(STORED / "batch/inpaint/.vinpaint/summary.json"), current)
    assert get_statuses(current) == {"broken": "failed", "small": "done"}


def test_receipts_skip_clips_fingerprinted_by_content_or_by_modification_time():
    create_clip_directory(with_large_clip=True)
    shutil.copytree(STORED / "batch/inpaint", "out")
    assert get_statuses(vinpaint.inpaint("clips", "out/", boxes=BOXES)) == {"large": "skipped", "small": "skipped"}
    os.utime("clips/large.mp4")
    summary = vinpaint.inpaint("clips", "out/", boxes=BOXES, dry_run=True)
    assert get_statuses(summary) == {"large": "planned", "small": "skipped"}


@pytest.mark.parametrize(("job", "options"), [("remove_object", {"mask": "mask.png"}), ("restore", {})])
def test_receipts_of_other_jobs_skip_clips(job, options):
    create_clip_directory()
    shutil.copytree(STORED / "batch" / job, "out")
    assert get_statuses(getattr(vinpaint, job)("clips", "out/", **options)) == {"small": "skipped"}


def test_filled_window_is_pasted():
    shutil.copytree(STORED / "resume/inpaint", ".", dirs_exist_ok=True)
    report = vinpaint.inpaint("long.mp4", "out.mkv", boxes=["40,4,6,6@40-199"], lossless=True)
    with av.open("out.mkv") as container:
        pixels = np.stack([frame.to_ndarray(format="rgb24")[7, 43] for frame in container.decode(video=0)])
    is_magenta = np.abs(pixels - [255, 0, 255]).max(axis=1) < 8
    assert np.flatnonzero(is_magenta).tolist() == list(range(40, 130))
    assert "resuming: 90 of 160 frames are already filled" in report["notices"]
    assert not list(Path().glob(".vinpaint-*.resume"))


def test_object_search_is_not_repeated():
    shutil.copytree(STORED / "resume/remove_object", ".", dirs_exist_ok=True)
    stages = set()
    vinpaint.remove_object(
        "long.mp4",
        "out.mp4",
        boxes=["ball=30,30,21,21@30"],
        segmenter="grabcut",
        moving=True,
        logo=True,
        allow_missing=True,
        report="report.json",
        progress=lambda stage, *_: stages.add(stage),
    )
    stored = read_json(STORED / "reports/remove_object.json")
    current = read_json("report.json")
    assert stages == {"survey", "fill"}
    assert_report_kept(stored, current)
    assert current["finds"] == stored["finds"]
    assert set(current["notices"]) >= set(stored["notices"])
    assert list_hole_pixels(current) == list_hole_pixels(stored)


def test_defect_search_is_not_repeated():
    shutil.copytree(STORED / "resume/restore", ".", dirs_exist_ok=True)
    vinpaint.restore("long.mp4", "out.mp4", report="report.json")
    stored = read_json(STORED / "reports/restore.json")
    current = read_json("report.json")
    assert "resuming: 200 of 200 frames are already searched" in current["notices"]
    assert_report_kept(stored, current)
    assert current["defects"] == stored["defects"]
    assert list_hole_pixels(current) == list_hole_pixels(stored)
