"""Test that `remove-object` names the frames and the cause of a bad result, and is silent about a good one."""

import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import write_images
from tests.helpers.moving_objects import BLUE, ObjectScene, format_box_prompt
from vinpaint.detection.tracking.shot_tracker import ShotTracker

FRAME_COUNT = 12
FIRST_FAULTY_INDEX = 7


def list_warnings(directory, frames, **options):
    write_images(directory / "clip", frames)
    report = vinpaint.remove_object(directory / "clip", directory / "out.mkv", method="sltpvi", **options)
    return [(warning["kind"], warning["first"], warning["last"]) for warning in report["warnings"]]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("none", []), ("part", [("leftover", 7, 11)]), ("other", [("drift", 7, 11)]), ("both", [("drift", 7, 9)])],
)
def test_faulty_track_is_named(tmp_path, monkeypatch, fault, expected):
    scene = ObjectScene(FRAME_COUNT)
    other = scene.add_object(range(140, 116, -2), y=24, colour=BLUE)
    masks = scene.add_object(range(20, 116, 8), y=70)
    faulty = {"none": masks, "part": masks & (np.arange(96)[:, None] > 66), "other": other, "both": masks | other}[
        fault
    ]

    def write_masks(tracker, prompts):
        for index in range(FRAME_COUNT):
            tracker._masks.write_mask(index, (masks if index < FIRST_FAULTY_INDEX else faulty)[index])

    monkeypatch.setattr(ShotTracker, "track_object", write_masks)
    warnings = list_warnings(tmp_path, scene.frames, boxes=[format_box_prompt(masks[0])], segmenter="grabcut", grow=2)
    assert set(expected) <= set(warnings)
    assert bool(warnings) == bool(expected)
    assert all(first >= FIRST_FAULTY_INDEX for kind, first, _ in warnings if kind != "synthesized")


def test_fill_that_no_frame_shows_is_named(tmp_path):
    scene = ObjectScene(6)
    masks = scene.add_object([60] * 6)
    assert list_warnings(tmp_path, scene.frames, mask=masks) == [("synthesized", 0, 5)]


def test_lost_track_is_named_with_allow_missing(tmp_path):
    scene = ObjectScene(8)
    masks = scene.add_object([60, 63, 66, *[-40] * 5])
    options = {"boxes": [format_box_prompt(masks[0])], "segmenter": "grabcut", "allow_missing": True}
    assert [last for kind, _, last in list_warnings(tmp_path, scene.frames, **options) if kind == "lost"] == [7]
