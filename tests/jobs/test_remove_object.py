from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import read_images, write_image
from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_pan, create_texture, crop_view
from vinpaint import InputError


def test_key_framed_boxes_are_filled(working_directory, scene):
    Path("boxes.csv").write_text("frame,x,y,w,h\n0,16,20,12,16\n7,58,20,12,16\n")
    vinpaint.remove_object("clip", "out/", box_file="boxes.csv", grow=0, save_mask="filled/")
    assert_array_equal(read_images(working_directory / "filled") > 0, scene.masks)
    assert compute_masked_psnr(read_images(working_directory / "out") / 255, scene.truth / 255, scene.masks) > 35


def test_protected_pixels_are_kept_and_never_copied():
    truth = create_pan(10, 3)
    masks = create_box_masks(truth)
    protected = create_box_masks(truth, x=62, y=0, width=12, height=72)
    results = []
    for color in (0, 1):
        frames = np.where(protected[..., None], np.float32(color), truth)
        results.append(vinpaint.remove_object(frames, mask=masks, protect=protected, grow=0))
        assert_array_equal(results[-1][protected], frames[protected])
    assert_array_equal(results[0][~protected], results[1][~protected])
    assert compute_masked_psnr(results[0], truth, masks & ~protected) > 30


@pytest.fixture(scope="module")
def occluded_pan():
    """Return the background, clean frames, masks and masked frames of a slow pan whose mask follows the background."""
    background = create_texture(260, 400)
    truth = np.stack([crop_view(background, 40 + 2 * index, 30, 180, 280) for index in range(10)])
    masks = np.stack([create_box_masks(truth[:1], 120 - 2 * index, 60, 50, 50)[0] for index in range(10)])
    return background, truth, masks, np.where(masks[..., None], np.float32(1), truth)


@pytest.mark.parametrize("kind", ["painted", "layer", "photographed"])
def test_plate_supplies_pixels_that_no_frame_shows(occluded_pan, kind):
    background, truth, masks, frames = occluded_pan
    rotated = cv2.warpAffine(background, cv2.getRotationMatrix2D((60, 40), 3, 1.3), (480, 320), flags=cv2.INTER_CUBIC)
    plate = {
        "painted": (truth[4], 4),
        "layer": (np.dstack([truth[4], create_box_masks(truth[:1], 104, 52, 66, 66)[0]]), 4),
        "photographed": rotated * np.float32([0.6, 0.7, 0.8]) + 0.05,
    }[kind]
    assert compute_masked_psnr(vinpaint.remove_object(frames, mask=masks, plates=plate, grow=0), truth, masks) > 30
    if kind == "painted":
        assert compute_masked_psnr(vinpaint.remove_object(frames, mask=masks, grow=0), truth, masks) < 22


def test_unrelated_plate_is_rejected(occluded_pan):
    _, _, masks, frames = occluded_pan
    with pytest.raises(InputError, match="does not line up with frame 4"):
        vinpaint.remove_object(frames, mask=masks, plates=[(create_texture(180, 280, seed=5), 4)])


def test_preview_shows_the_mask_and_writes_nothing_else(working_directory, scene):
    vinpaint.remove_object("clip", preview="bare.png")
    report = vinpaint.remove_object("clip", "out/", mask="masks", grow=0, preview="sheet.png")
    assert report["notices"] == ["--preview writes the sheet and nothing else"]
    assert not Path("out").exists()
    marked = (cv2.imread("sheet.png") != cv2.imread("bare.png")).any(axis=2).view(np.uint8)
    boxes = cv2.connectedComponentsWithStats(cv2.dilate(marked, np.ones((3, 3))))[2][1:, :4]
    assert len(boxes) == 8
    assert np.allclose(boxes[0], np.array([16, 20, 12, 16]) * 640 / 96 + [38, 38, 4, 4], atol=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to remove"),
        ({"mask": "masks", "regions": ["0,0,9,9"]}, "--region narrows"),
        ({"logo": True, "regions": ["0,0,9"]}, "--region 0,0,9: expected"),
        ({"mask": "masks", "hold": True}, "--hold needs"),
        ({"mask": "masks", "excludes": ["1,1"]}, "--exclude needs"),
        ({"mask": "masks@2"}, "must be one image"),
        ({"mask": "masks", "plates": "clip"}, "must be one image"),
        ({"mask": "masks", "plates": "plate.png@8"}, "frames to fill are 0 to 7"),
        ({"mask": "masks", "plates": "plate.png", "method": "d2gplvm"}, "does not follow"),
        ({"mask": "masks", "protect": "masks", "grow": 0}, "covers all"),
        ({"box_file": "absent.csv"}, "cannot read --boxes absent.csv"),
        ({"preview": "sheet.mp4"}, "PNG"),
        ({"preview": "plate.png", "plates": "plate.png", "overwrite": True}, "would write to the input"),
    ],
)
def test_invalid_arguments_raise_with_the_cause(working_directory, scene, options, message):
    write_image(working_directory / "plate.png", scene.truth[0])
    with pytest.raises(InputError, match=message):
        vinpaint.remove_object("clip", "out/", **options)
    assert not Path("out").exists()


def test_key_framed_boxes_outside_the_frame_range_are_not_copied_from(tmp_path):
    truth = create_pan(10, 3)
    (tmp_path / "boxes.csv").write_text("0,40,20,24,20\n9,40,20,24,20\n")
    masks = create_box_masks(truth, 40, 20, 24, 20)
    frames = np.where(masks[..., None], np.float32([1, 0, 1]), truth)
    result = vinpaint.remove_object(frames, box_file=tmp_path / "boxes.csv", start=4, end=5, trim=True)
    assert compute_masked_psnr(result, truth[4:6], masks[4:6]) > 25
