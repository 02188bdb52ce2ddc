"""Project files of format version 1 still open. Never regenerate the sample: on a failure, write a migration."""

import json
from pathlib import Path

import vinpaint
from tests.helpers.clips import read_images
from vinpaint.config.project import read_project

PROJECT_PATH = Path(__file__).parent / "projects/version_1.vinpaint"
CLIP_PATH = Path(__file__).parent / "version_1/inputs/short.mp4"


def test_every_entry_is_read():
    assert read_project(PROJECT_PATH) == json.loads(PROJECT_PATH.read_bytes())


def test_clip_still_matches_and_every_entry_takes_effect(tmp_path):
    report = vinpaint.remove_object(CLIP_PATH, project=PROJECT_PATH, detect_only=True, save_mask=f"{tmp_path}/masks/")
    project = json.loads(PROJECT_PATH.read_bytes())
    assert report["settings"].items() >= project["options"].items()
    assert report["settings"]["skip_overlays"] == project["kept_overlays"]
    assert {(find["kind"], find["name"]) for find in report["finds"]} == {("object", "Mädchen"), ("kept", "Object 2")}
    masks = read_images(tmp_path / "masks") > 0
    assert masks[1, [27, 6, 6, 6], [22, 10, 20, 30]].tolist() == [True, True, False, True]
    assert not masks[0].any() and not masks[4:].any()
