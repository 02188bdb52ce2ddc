import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import read_images, write_video
from tests.helpers.moving_objects import BLUE, ObjectScene, format_box_prompt
from vinpaint.errors import JobError
from vinpaint.masks.morphology import grow_mask

FRAME_COUNT = 12


@pytest.mark.parametrize("target", ["box", "moving"])
def test_moving_object_is_removed(target):
    scene = ObjectScene(FRAME_COUNT, [(index, 0) for index in range(FRAME_COUNT)])
    clean_frames = scene.frames
    truth = scene.add_object(range(30, 126, 8))
    options = (
        {"boxes": [format_box_prompt(truth[4], 4)], "segmenter": "grabcut"} if target == "box" else {"moving": True}
    )
    result = vinpaint.remove_object(scene.frames, **options)
    assert np.abs(result.astype(int) - clean_frames)[truth].mean() < 6


def test_default_margin_covers_a_moving_part_that_grabcut_omits(tmp_path):
    scene = ObjectScene(FRAME_COUNT)
    limb = scene.add_object(range(30, 102, 6), y=68, colour=BLUE, radii=(7, 9))
    body = scene.add_object(range(30, 102, 6), y=44)
    covered_fractions = {}
    for margin in None, 4:
        directory = tmp_path / str(margin)
        vinpaint.remove_object(scene.frames, mask=(body[0], 0), segmenter="grabcut", grow=margin, save_mask=directory)
        covered_fractions[margin] = (read_images(directory) > 0)[0][limb[0]].mean()
    assert covered_fractions[4] < 0.5 < 0.9 < covered_fractions[None]


def test_excluded_part_is_not_masked(tmp_path):
    scene = ObjectScene(FRAME_COUNT)
    limb = scene.add_object(range(30, 102, 6), y=68, colour=BLUE, radii=(7, 9))
    body = scene.add_object(range(30, 102, 6), y=44)
    options = {"mask": (body[0], 0), "excludes": [(30, 72)], "segmenter": "grabcut"}
    vinpaint.remove_object(scene.frames, save_mask=tmp_path / "masks", **options)
    assert (read_images(tmp_path / "masks") > 0)[0][limb[0]].mean() < 0.5


def test_larger_adjacent_object_is_not_masked(tmp_path):
    scene = ObjectScene(FRAME_COUNT)
    neighbor = scene.add_object(range(58, 130, 6), colour=BLUE, radii=(24, 36))
    body = scene.add_object(range(26, 98, 6))
    vinpaint.remove_object(scene.frames, mask=(body[0], 0), segmenter="grabcut", save_mask=tmp_path / "masks")
    assert (read_images(tmp_path / "masks") > 0)[0][neighbor[0]].sum() <= (grow_mask(body[0], 6) & neighbor[0]).sum()


def test_prompts_and_saved_masks_use_display_orientation(tmp_path):
    scene = ObjectScene(6)
    truth = np.rot90(scene.add_object(range(30, 60, 5), y=30), axes=(1, 2))
    clip = write_video(tmp_path / "clip.mp4", scene.frames, rotation=90, crf="10")
    box = format_box_prompt(np.ascontiguousarray(truth[0]), name="ball")
    report = vinpaint.remove_object(
        clip, tmp_path / "out.mp4", boxes=[box], segmenter="grabcut", grow=2, save_mask=tmp_path / "masks"
    )
    masks = read_images(tmp_path / "masks") > 0
    assert masks[truth].mean() > 0.99
    assert masks.sum() < 2 * truth.sum()
    assert [detection["name"] for detection in report["finds"]] == ["ball"]


def test_lost_track_fails_unless_allow_missing_is_set():
    scene = ObjectScene(10)
    truth = scene.add_object([60, 63, 66, *[-40] * 7])
    options = {"boxes": [format_box_prompt(truth[0])], "segmenter": "grabcut"}
    with pytest.raises(JobError, match=r"lost in frames \d-9"):
        vinpaint.remove_object(scene.frames, **options)
    result = vinpaint.remove_object(scene.frames, allow_missing=True, **options)
    assert (result != scene.frames)[truth].any(axis=-1).all()


def test_kept_object_is_untouched_where_it_passes_in_front():
    scene = ObjectScene(FRAME_COUNT)
    removed = scene.add_object([80] * FRAME_COUNT, y=40)
    kept = scene.add_object(range(20, 140, 10), y=60, colour=BLUE)
    options = {"mask": removed.any(axis=0), "segmenter": "grabcut", "keep": [format_box_prompt(kept[0])]}
    is_changed = (vinpaint.remove_object(scene.frames, **options) != scene.frames).any(axis=-1)
    assert is_changed[removed].mean() > 0.95
    assert is_changed[kept & grow_mask(removed.any(axis=0), 2)].mean() < 0.1


@pytest.mark.parametrize("is_in_front", [False, True])
def test_crossing_figure_stays_whole_without_a_prompt(is_in_front):
    scene = ObjectScene(16)
    clean_scene = ObjectScene(16)
    figure_arguments = range(148, 20, -8), 50, BLUE, (8, 14)
    figure = clean_scene.add_object(*figure_arguments)
    if not is_in_front:
        scene.add_object(*figure_arguments)
    removed = scene.add_object(range(44, 124, 5), y=44)
    if is_in_front:
        scene.add_object(*figure_arguments)
    result = vinpaint.remove_object(scene.frames, mask=(removed[0], 0), segmenter="grabcut", method="sltpvi")
    is_correct = np.abs(result.astype(int) - clean_scene.frames).max(axis=-1) < 60
    assert is_correct[removed].mean() > 0.95
    assert min(correct[mask].mean() for correct, mask in zip(is_correct, figure, strict=True)) > 0.75
