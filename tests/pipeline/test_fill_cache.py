"""`cache_dir`: a job reuses exactly the fills whose inputs are unchanged."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import Scene, read_images, write_images, write_video
from vinpaint.execution.fingerprints import compute_code_fingerprint
from vinpaint.methods.sltpvi import Sltpvi

OPTIONS = {"method": "sltpvi", "overwrite": True}


@pytest.fixture
def filled_starts(monkeypatch):
    """Return a list of the first frame index of each window that `sltpvi` fills, with windows of 8 frames."""
    monkeypatch.setattr("vinpaint.pipeline.windows._MAX_WINDOW_FRAMES", 8)
    starts = []
    fill = Sltpvi.fill

    def record_and_fill(self, window):
        starts.append(window.start)
        return fill(self, window)

    monkeypatch.setattr(Sltpvi, "fill", record_and_fill)
    return starts


def list_entries():
    return sorted(Path("cache").glob("*/*.npz"))


def test_corrected_mask_refills_only_its_windows_and_equals_a_fresh_job(working_directory, filled_starts):
    scene = Scene.create(20)
    write_video(Path("clip.mp4"), scene.frames)
    masks = scene.masks.copy()
    vinpaint.inpaint("clip.mp4", "out/", mask=masks, cache_dir="cache", **OPTIONS)
    first_starts = filled_starts.copy()
    entry_count = len(list_entries())
    masks[18, 36:40] = masks[18, 20]
    vinpaint.inpaint("clip.mp4", "fresh/", mask=masks, **OPTIONS)
    filled_starts.clear()
    report = vinpaint.inpaint("clip.mp4", "out/", mask=masks, cache_dir="cache", **OPTIONS)
    assert filled_starts == first_starts[-1:] != first_starts
    assert report["reused_frames"] == filled_starts[0] + 1
    assert_array_equal(read_images(Path("out")), read_images(Path("fresh")))
    assert len(list_entries()) == entry_count


@pytest.mark.parametrize("change", ["pixel", "seed", "method", "code", "corruption"])
def test_changed_input_is_filled_again(working_directory, scene, monkeypatch, change):
    options = {"mask": "masks", "cache_dir": "cache", **OPTIONS}
    assert vinpaint.inpaint("clip", "out/", **options)["reused_frames"] == 0
    assert vinpaint.inpaint("clip", "out/", **options)["reused_frames"] == 8
    if change == "pixel":
        scene.frames[4, 37, 44] += 1
        (write_images(Path("edited"), scene.frames) / "00004.png").replace("clip/00004.png")
    elif change == "code":
        monkeypatch.setattr("vinpaint.execution.cache_directory.compute_code_fingerprint", lambda _: "new")
    elif change == "corruption":
        (entry,) = list_entries()
        entry.write_bytes(entry.read_bytes()[:200] + bytes(8) + entry.read_bytes()[208:])
    else:
        options[change] = {"seed": 1, "method": "auto"}[change]
    assert vinpaint.inpaint("clip", "out/", **options)["reused_frames"] == 0


def test_cache_holds_nothing_of_the_masked_pixels(working_directory, scene):
    vinpaint.inpaint(scene.frames, mask=scene.masks, cache_dir="cache", **OPTIONS)
    entries = {path: path.read_bytes() for path in list_entries()}
    vinpaint.inpaint(255 - scene.frames, mask=scene.masks, cache_dir="cache", **OPTIONS)
    assert entries.keys().isdisjoint(list_entries())
    other_frames = np.where(scene.masks[..., None], np.uint8([0, 255, 0]), scene.frames)
    vinpaint.inpaint(other_frames, mask=scene.masks, cache_dir="cache", **OPTIONS)
    assert {path: path.read_bytes() for path in list_entries()} == entries


def test_code_fingerprint_follows_the_source_of_a_plugin(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_plugin").mkdir()
    (tmp_path / "edited_plugin/__init__.py").touch()
    (tmp_path / "edited_plugin/helper.py").write_text("RADIUS = 1")
    fingerprint = compute_code_fingerprint("edited_plugin.method")
    assert compute_code_fingerprint("edited_plugin.method") == fingerprint
    (tmp_path / "edited_plugin/helper.py").write_text("RADIUS = 2")
    assert compute_code_fingerprint("edited_plugin.method") != fingerprint


def test_workers_of_a_job_on_the_standard_input_fill_the_cache(long_clip, monkeypatch):
    monkeypatch.setattr("vinpaint.execution.workers.pool.CORE_COUNT", 2)
    options = {"cache_dir": "cache", "overwrite": True, **long_clip}
    stages = set()
    for jobs, reused_count in (2, 0), (1, 56):
        with Path("long.mp4").open() as stream:
            monkeypatch.setattr("sys.stdin", stream)
            report = vinpaint.inpaint(
                "-", f"{jobs}/", jobs=jobs, progress=lambda stage, *_: stages.add(stage), **options
            )
        assert report["reused_frames"] == reused_count
    assert "workers" in stages
    assert_array_equal(read_images(Path("1")), read_images(Path("2")))
