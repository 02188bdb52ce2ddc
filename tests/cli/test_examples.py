import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from skimage import data

import vinpaint
from tests.helpers.clips import decode_video, read_images, write_video
from tests.helpers.overlays import OverlayClip
from tests.helpers.paths import REPOSITORY_ROOT

EXAMPLES = REPOSITORY_ROOT / "examples"


def test_demo_removes_the_ball_and_prints_output_paths(tmp_path):
    stdout = subprocess.check_output([sys.executable, EXAMPLES / "demo.py", tmp_path], text=True)
    assert all(str(tmp_path.resolve() / name) in stdout for name in ("before.mp4", "after.mp4"))
    after = np.stack([frame.to_ndarray(format="rgb24") for frame in decode_video(tmp_path / "after.mp4")])
    camera_view = runpy.run_path(str(EXAMPLES / "demo.py"))["camera_view"]
    photograph = data.coffee()
    truth = np.stack([camera_view(photograph, time_fraction) for time_fraction in np.linspace(0, 1, len(after))])
    ball_masks = read_images(tmp_path / "masks") > 0
    assert cv2.PSNR(after[ball_masks], truth[ball_masks]) > 25


def test_array_example_fills_its_logo():
    variables = runpy.run_path(str(EXAMPLES / "arrays.py"))
    assert cv2.PSNR(variables["filled"][:, variables["logo"]], variables["truth"][:, variables["logo"]]) > 25


def test_plugin_is_found_by_its_entry_point(working_directory, scene, monkeypatch):
    """Build the example's metadata, as pip would install it, and run the method that it registers."""
    shutil.copytree(EXAMPLES / "plugin", "plugin")
    build_script = "from setuptools import setup; setup(script_args=['-q', 'egg_info'])"
    subprocess.run([sys.executable, "-c", build_script], cwd="plugin", check=True)
    monkeypatch.syspath_prepend(working_directory / "plugin")
    truth = scene.truth[[0] * 8]
    frames = np.where(scene.masks[..., None], 0, truth)
    filled = vinpaint.inpaint(frames, mask=scene.masks, method="median", report="report.json")
    assert np.array_equal(filled, truth)
    assert json.loads(Path("report.json").read_text())["repairs"].keys() == {"median"}


def test_review_script_saves_the_least_certain_frames(working_directory, scene):
    write_video(working_directory / "clip.mp4", scene.frames)
    runpy.run_path(str(EXAMPLES / "review.py"))["main"]("clip.mp4", "14,18,16,20", "review", "grabcut")
    (image_path,) = Path("review").glob("check-*.jpg")
    before, after = np.hsplit(np.abs(cv2.imread(str(image_path)) - np.array([255, 0, 255])).sum(axis=2) < 100, 2)
    assert before.sum() > 100
    assert not after.any()


def test_batch_script_processes_a_directory_and_reports_the_failed_clip(working_directory, monkeypatch):
    overlay_clip = OverlayClip.create(24).add_subtitle(range(4, 20), "Where were you?")
    Path("clips/day 1").mkdir(parents=True)
    write_video(working_directory / "clips/day 1/a.mp4", overlay_clip.frames, preset="veryfast")
    write_video(working_directory / "clips/b.mp4", overlay_clip.clean, preset="veryfast")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert subprocess.run(["sh", EXAMPLES / "batch.sh", "clips", "out"]).returncode == 1
    outcomes = json.loads(Path("out/summary.json").read_text())["clips"]
    assert {clip["name"]: clip["status"] for clip in outcomes} == {"b.mp4": "failed", "day 1/a.mp4": "done"}
    assert Path("out/sheets/day 1/a.png").is_file()
    result = np.stack(
        [frame.to_ndarray(format="rgb24") for frame in decode_video(working_directory / "out/clean/day 1/a.mp4")]
    )
    assert cv2.PSNR(result[overlay_clip.truth], overlay_clip.clean[overlay_clip.truth]) > 25
