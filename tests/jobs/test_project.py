"""`remove-object --project`, and the detections in `--cache-dir`."""

import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import read_images, write_image, write_images, write_video
from tests.helpers.moving_objects import BLUE, ObjectScene, compute_mask_iou
from tests.helpers.projects import create_project, write_project
from vinpaint.config.options import RemovalOptions
from vinpaint.detection.tracking import ObjectTracker
from vinpaint.errors import InputError
from vinpaint.jobs.project_inputs import apply_project_options, compute_clip_identity, rasterize_strokes
from vinpaint.jobs.prompt_preview import PromptPreview
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import ArrayClip, open_clip

RED_BOX = {"frame": 0, "box": [27, 30, 27, 37]}
BLUE_BOX = {"frame": 0, "box": [107, 30, 27, 37]}


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = ObjectScene(4)
    scene.add_object(range(40, 52, 3))
    scene.add_object(range(120, 108, -3), colour=BLUE)
    return scene


def detect_masks(frames, project, **options):
    return vinpaint.remove_object(frames, project=write_project("clip.vinpaint", project), detect_only=True, **options)


def test_project_equals_its_command_line(scene):
    kept_object = {"name": "blue", "action": "keep", "prompts": [BLUE_BOX]}
    project = create_project([RED_BOX, {"frame": 2, "exclude": [46, 60]}], kept_object, grow=60, end=2)
    options = {"boxes": ["a=27,30,27,37"], "excludes": ["a=46,60@2"], "keep": ["107,30,27,37"], "grow": 60, "end": 2}
    expected = vinpaint.remove_object(scene.frames, segmenter="grabcut", detect_only=True, **options)
    assert expected[0, 48, 40] and not expected[0, 48, 111]
    assert np.array_equal(detect_masks(scene.frames, project), expected)


def test_given_option_takes_precedence(scene):
    masks = detect_masks(scene.frames, create_project([RED_BOX], grow=30), grow=0)
    assert compute_mask_iou(masks, scene.object_masks[0]) > 0.8


def test_kept_overlays_add_to_skip_overlay_and_need_no_detection(scene):
    path = write_project("clip.vinpaint", create_project([RED_BOX]) | {"kept_overlays": ["1,1,5,5@0-3"]})
    options = RemovalOptions(clip=scene.frames, project=path)
    assert not apply_project_options(options).skip_overlays
    options = replace(options, logo=True, skip_overlays="2,2,9,9")
    assert apply_project_options(options).skip_overlays == ["2,2,9,9", "1,1,5,5@0-3"]


def test_range_need_not_contain_the_prompts(scene):
    masks = detect_masks(scene.frames, create_project([RED_BOX], grow=0, start=2))
    assert not masks[:2].any()
    assert compute_mask_iou(masks[2:], scene.object_masks[0][2:]) > 0.8


def test_later_stroke_wins(scene):
    strokes = [
        {"frame": 0, "paint": [[50, 40], [80, 40]], "radius": 5},
        {"frame": 0, "erase": [[70, 40], [80, 40]], "radius": 6},
        {"frame": 0, "erase": [[40, 56]], "radius": 3},
        {"frame": 0, "paint": [[80, 40]], "radius": 3},
    ]
    mask = detect_masks(scene.frames, create_project([RED_BOX, *strokes], grow=0, no_shadow=True))[0]
    assert mask[40, [40, 58, 70, 80]].tolist() == [True, True, False, True]
    assert not mask[56, 40]


def test_stroke_is_round_on_the_display_of_an_anamorphic_clip(scene):
    clip = open_clip(write_video(Path("wide.mp4"), scene.frames, sample_aspect=Fraction(2)))
    rows, columns = rasterize_strokes([{"paint": [[200, 50]], "radius": 20}], DisplayGeometry(clip)).nonzero()
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == pytest.approx((90, 110, 30, 70), abs=1)


def test_copy_of_the_clip_matches_and_a_changed_one_is_refused(scene):
    identity = compute_clip_identity(open_clip(write_images(Path("clip"), scene.frames)))
    write_project("clip.vinpaint", create_project([RED_BOX]) | {"clip": identity})
    shutil.copytree("clip", "copy")
    options = {"project": "clip.vinpaint", "detect_only": True, "save_mask": "masks/", "overwrite": True}
    vinpaint.remove_object("copy", **options)
    assert read_images(Path("masks"))[3, 48, 49]
    write_image(Path("copy/00002.png"), scene.frames[1])
    with pytest.raises(InputError, match="another version of clip: its size is the same, but its contents differ"):
        vinpaint.remove_object("copy", **options)
    Path("copy/00003.png").unlink()
    with pytest.raises(InputError, match="it is 160x96 with 3 frames, not 160x96 with 4 frames"):
        vinpaint.remove_object("copy", **options)


def test_empty_project_is_refused(scene):
    with pytest.raises(InputError, match=r"--project clip\.vinpaint selects nothing to remove"):
        detect_masks(scene.frames, create_project([]))


def test_batch_takes_the_project_beside_each_clip(scene):
    Path("clips").mkdir()
    for name, box in ("red", RED_BOX), ("blue", BLUE_BOX):
        write_video(Path(f"clips/{name}.mp4"), scene.frames)
        write_project(f"clips/{name}.vinpaint", create_project([box]))
    vinpaint.remove_object("clips", project="clips", detect_only=True, save_mask="masks/")
    assert read_images(Path("masks/red"))[0, 48, [40, 120]].tolist() == [255, 0]
    assert read_images(Path("masks/blue"))[0, 48, [40, 120]].tolist() == [0, 255]


def test_cached_detection_is_repeated_only_when_its_inputs_change(scene, monkeypatch):
    calls = []
    detect = ObjectTracker.detect
    monkeypatch.setattr(ObjectTracker, "detect", lambda *arguments: calls.append(None) or detect(*arguments))
    expected = detect_masks(scene.frames, create_project([RED_BOX]), cache_dir="cache")
    project = create_project([RED_BOX], method="sltpvi", allow_missing=True)
    assert np.array_equal(detect_masks(scene.frames, project, cache_dir="cache"), expected)
    ungrown_project = create_project([RED_BOX], grow=0, no_shadow=True)
    cached_masks = detect_masks(scene.frames, ungrown_project, cache_dir="cache")
    assert len(calls) == 1
    assert np.array_equal(cached_masks, detect_masks(scene.frames, ungrown_project))
    assert detect_masks(scene.frames, create_project([BLUE_BOX]), cache_dir="cache")[0, 48, 120]
    detect_masks(scene.frames[::-1], create_project([BLUE_BOX]), cache_dir="cache")
    assert len(calls) == 4
    assert len(list(Path("cache").rglob("Tracker-*"))) == 1


def test_preview_corrects_only_the_nearest_tracked_object(scene):
    red_masks, blue_masks = scene.object_masks
    project = create_project([RED_BOX, {"frame": 2, "erase": [[46, 56]], "radius": 4}], [BLUE_BOX])
    preview = PromptPreview(ArrayClip(scene.frames), "grabcut", "auto")
    tracked_mask = red_masks[2] | blue_masks[2]
    removed_mask = preview.compute_masks(project, 2, tracked_mask, is_tracked_current=False).removed
    assert removed_mask[[56, 40, 48], [46, 46, 114]].tolist() == [False, True, True]
    assert not (removed_mask & ~tracked_mask).any()
