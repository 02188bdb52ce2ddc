"""A long job that is resumed, or distributed over processes, gives the outputs of an uninterrupted run."""

import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import vinpaint
from tests.helpers.clips import snapshot_directory, write_image, write_images
from tests.helpers.film_damage import add_dirt_spots, create_film_clip
from tests.helpers.synthetic import create_box_masks, create_pan, run_pipeline
from vinpaint import restoration
from vinpaint.detection.protocol import Detection, DetectionResult
from vinpaint.methods.sltpvi import Sltpvi
from vinpaint.pipeline import windows
from vinpaint.pipeline.journal import compress_samples, decompress_samples

KILL_SCRIPT = """
import os, signal, vinpaint.api
from vinpaint.execution import checkpoints
from vinpaint.pipeline import windows

def progress(stage, done, total):
    if (stage, done) == ("fill", 25):
        os.kill(os.getpid(), signal.SIGKILL)

windows._MAX_WINDOW_FRAMES = 12
windows._MAX_CHAIN_FRAMES = 16
checkpoints.MIN_CHECKPOINT_FRAMES = 30
vinpaint.inpaint("long.mp4", "out.mp4", progress=progress, **{})
"""


def run_until_interrupted(job_function, *arguments, stage="fill", done_count=25, **options):
    """Run a job whose progress callback raises KeyboardInterrupt when `stage` reaches `done_count`."""

    def interrupt_job(*progress):
        if progress[:2] == (stage, done_count):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job_function(*arguments, progress=interrupt_job, **options)


def list_checkpoint_files(directory="."):
    return sorted(Path(directory).glob(".vinpaint-*.resume/*/*"))


def list_temporary_files():
    return [*Path().rglob(".vinpaint-*"), *Path(tempfile.gettempdir()).iterdir()]


@pytest.fixture
def filled_starts(monkeypatch):
    """Return a list that receives the first frame index of each window that this process fills."""
    window_starts = []
    fill = Sltpvi.fill
    monkeypatch.setattr(Sltpvi, "fill", lambda self, window: window_starts.append(window.start) or fill(self, window))
    return window_starts


def test_interrupted_job_resumes_with_identical_outputs(long_clip, filled_starts):
    def create_outputs(name):
        return {"output": f"{name}/out.mp4", "save_mask": f"{name}/masks/", "fill_layer": f"{name}/layer/"}

    uninterrupted = vinpaint.inpaint("long.mp4", **create_outputs("uninterrupted"), **long_clip)
    window_starts = filled_starts.copy()
    assert not list_temporary_files()
    run_until_interrupted(vinpaint.inpaint, "long.mp4", **create_outputs("resumed"), **long_clip)
    finished_count = len(list_checkpoint_files())
    assert not Path("resumed").exists()
    assert 2 < finished_count < len(window_starts)
    filled_starts.clear()
    resumed = vinpaint.inpaint("long.mp4", **create_outputs("resumed"), **long_clip)
    assert filled_starts == window_starts[finished_count:]
    assert snapshot_directory(Path("resumed")) == snapshot_directory(Path("uninterrupted"))
    assert resumed["frames"] == uninterrupted["frames"]
    assert any("resuming" in notice for notice in resumed["notices"])
    assert not list_temporary_files()


@pytest.mark.parametrize(("pixel_format", "height"), [("yuv420p10le", 46), ("bgra", 48), ("gray", 47)])
def test_interlaced_clips_of_other_pixel_formats_resume(long_clip, pixel_format, height):
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25)
        stream.cctx.height = height
        stream.cctx.width = 81
        stream.cctx.pix_fmt = pixel_format
        stream.cctx.field_order = 2
        for image in (255 * create_pan(30, 3, height=height, width=81)).astype(np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    options = {"method": "sltpvi", "boxes": [(61, height - 1, 20, 1), (3, 3, 7, 9)]}
    vinpaint.inpaint("in.mkv", "uninterrupted/", **options)
    run_until_interrupted(vinpaint.inpaint, "in.mkv", "resumed/", done_count=12, **options)
    assert list_checkpoint_files()
    vinpaint.inpaint("in.mkv", "resumed/", **options)
    assert snapshot_directory(Path("resumed")) == snapshot_directory(Path("uninterrupted"))


@pytest.mark.parametrize("change", ["seed", "mask", "version", "damage"])
def test_outdated_or_corrupt_checkpoint_is_not_used(long_clip, filled_starts, monkeypatch, change):
    mask = np.zeros((48, 80), bool)
    mask[10:20, 30:40] = True
    options = {"mask": write_image(Path("mask.png"), mask), "method": "sltpvi", "work_dir": "work", "end": 31}
    run_until_interrupted(vinpaint.inpaint, "long.mp4", "out.mp4", done_count=12, **options)
    assert list_checkpoint_files("work")
    if change == "seed":
        options["seed"] = 1
    elif change == "mask":
        write_image(Path("mask.png"), np.roll(mask, 1))
    elif change == "version":
        monkeypatch.setattr("vinpaint.execution.checkpoints.CHECKPOINT_VERSION", 2)
    else:
        for file in list_checkpoint_files("work"):
            file.write_bytes(file.read_bytes()[:300] + bytes(50) + file.read_bytes()[350:])
    filled_starts.clear()
    assert vinpaint.inpaint("long.mp4", "out.mp4", **options)["notices"] == []
    assert filled_starts[0] == 0
    assert not list_temporary_files()


def test_short_job_keeps_no_checkpoint_and_deletes_an_earlier_one(long_clip):
    run_until_interrupted(vinpaint.inpaint, "long.mp4", "out.mp4", done_count=5, end=20, **long_clip)
    assert not list_temporary_files()
    run_until_interrupted(vinpaint.inpaint, "long.mp4", "out.mp4", done_count=5, **long_clip)
    assert list_checkpoint_files()
    vinpaint.inpaint("long.mp4", "out.mp4", end=3, **long_clip)
    assert not list_temporary_files()


def test_object_detection_is_not_repeated(long_clip, monkeypatch):
    class CountingDetector:
        stored_name = "CountingDetector"
        call_count = 0

        def detect(self, context, masks):
            CountingDetector.call_count += 1
            for index in range(20):
                masks.merge_mask(index, create_box_masks(np.zeros((1, 48, 80)), 30 + index, 10, 9, 9)[0])
            return DetectionResult(
                [Detection("object", "cat", 0, np.int64(19), masks.get_bounds(0))], notices=["a notice"]
            )

    monkeypatch.setattr("vinpaint.jobs.object_removal.MovingObjectDetector", lambda clip: CountingDetector())
    options = long_clip | {"boxes": [], "moving": True, "grow": 1}
    uninterrupted = vinpaint.remove_object("long.mp4", "uninterrupted.mp4", **options)
    run_until_interrupted(vinpaint.remove_object, "long.mp4", "resumed.mp4", stage="survey", done_count=3, **options)
    resumed = vinpaint.remove_object("long.mp4", "resumed.mp4", **options)
    assert CountingDetector.call_count == 2
    assert Path("resumed.mp4").read_bytes() == Path("uninterrupted.mp4").read_bytes()
    assert (resumed["finds"], resumed["notices"]) == (uninterrupted["finds"], ["a notice"])


@pytest.fixture
def restore_report(long_clip):
    frames = add_dirt_spots(create_film_clip(36))[0]
    frames[[8, 26], 30:90, 40:110] = 255
    write_images(Path("reel"), frames)
    report = vinpaint.restore("reel", "uninterrupted/", method="sltpvi")
    assert report["defects"]
    return report


def test_restore_resumes_defect_detection(restore_report, monkeypatch):
    run_until_interrupted(vinpaint.restore, "reel", "resumed/", stage="survey", done_count=10, method="sltpvi")
    detected_ranges = []
    detect = restoration.detect_clip_defects
    monkeypatch.setattr(
        restoration,
        "detect_clip_defects",
        lambda clip, frame_range, *arguments: (
            detected_ranges.append(frame_range) or detect(clip, frame_range, *arguments)
        ),
    )
    assert vinpaint.restore("reel", "resumed/", method="sltpvi")["frames"] == restore_report["frames"]
    assert detected_ranges == [range(12, 24), range(24, 36)]
    assert snapshot_directory(Path("resumed")) == snapshot_directory(Path("uninterrupted"))


def test_restore_is_distributed_over_processes(restore_report, filled_starts, monkeypatch):
    monkeypatch.setattr("vinpaint.execution.workers.pool.CORE_COUNT", 2)
    monkeypatch.setattr(restoration, "detect_clip_defects", None)
    filled_starts.clear()
    assert vinpaint.restore("reel", "shared/", method="sltpvi", jobs=2)["frames"] == restore_report["frames"]
    assert not filled_starts
    assert snapshot_directory(Path("shared")) == snapshot_directory(Path("uninterrupted"))
    assert not list_temporary_files()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_killed_job_resumes(long_clip):
    assert subprocess.run([sys.executable, "-c", KILL_SCRIPT.format(long_clip)]).returncode == -signal.SIGKILL
    assert list_checkpoint_files()
    shutil.copy("long.mp4", "copy.mp4")
    assert "resuming" in vinpaint.inpaint("copy.mp4", "out.mp4", **long_clip)["notices"][0]
    vinpaint.inpaint("long.mp4", "uninterrupted.mp4", **long_clip)
    assert Path("out.mp4").read_bytes() == Path("uninterrupted.mp4").read_bytes()
    assert not list_temporary_files()


def test_shot_is_split_only_where_the_background_is_visible_and_without_a_discontinuity(long_clip):
    truth = create_pan(56, 3)
    masks = create_box_masks(truth, width=12)
    result, plan, _ = run_pipeline(truth, masks)
    boundaries = [window.core.start for window in plan.windows[1:] if not window.continues]
    assert len(boundaries) >= 2
    error = np.abs(result - truth)[masks].reshape(len(truth), -1).mean(axis=1)
    assert max(error[boundary - 1 : boundary + 3].max() for boundary in boundaries) < 0.01
    still = create_pan(40, 0)
    assert all(window.continues for window in run_pipeline(still, create_box_masks(still))[1].windows[1:])


def test_memory_budget_does_not_depend_on_the_core_count(monkeypatch):
    budget = windows.MemoryBudget(None, 10**8, 1920 * 1080, 3 * 10**6, 3)
    spare_bytes = budget.spare_bytes
    monkeypatch.setattr(windows, "CORE_COUNT", 64)
    assert budget.spare_bytes == spare_bytes


@given(arrays(st.sampled_from(["u1", "u2", "f4"]), st.integers(0, 50)))
def test_sample_compression_is_lossless(samples):
    assert decompress_samples(compress_samples(samples), samples.dtype).tobytes() == samples.tobytes()
