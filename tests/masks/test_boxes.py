from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.helpers.clips import write_video
from vinpaint import InputError
from vinpaint.masks import parse_box
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import ArrayClip, open_clip


def create_mask(rows: slice, columns: slice) -> np.ndarray:
    mask = np.zeros((64, 96), bool)
    mask[rows, columns] = True
    return mask


@pytest.mark.parametrize(
    "box", ["10,20,30,5", " 10, 20, 30, 5 ", "(10, 20, 30, 5)", "10 20 30 5", "10.4,20,29.5,4.5", (10, 20, 30, 5)]
)
def test_box_formats_are_equivalent(read_masks, box):
    masks = read_masks(None, box)
    assert_array_equal(masks[0], create_mask(np.s_[20:25], np.s_[10:40]))
    assert all(mask is masks[0] for mask in masks)


@pytest.mark.parametrize(
    ("frames", "expected_indices"), [("2-4", [2, 3, 4]), ("3-3", [3]), ("6-", [6, 7]), ("-1", [0, 1]), ("6-99", [6, 7])]
)
def test_frame_ranges_include_both_ends(read_masks, frames, expected_indices):
    assert [index for index, mask in enumerate(read_masks(None, f"1,1,5,5@{frames}")) if mask.any()] == expected_indices


def test_boxes_and_mask_are_merged(read_masks, scene):
    expected = scene.masks | create_mask(np.s_[:4], np.s_[:4])
    expected[2:4, 60:, 90:] = True
    assert_array_equal(read_masks(scene.masks, "-6,-6,10,10", "90,60,50,50@2-3"), expected)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ("1,2,3", "expected X,Y,W,H"),
        ("1,2,3,nan", "expected X,Y,W,H"),
        ("1,2,0,4", "above 0"),
        ("1,2,3,4@5", "FROM-TO"),
        ("1,2,3,4@5-2", "before the first"),
        ("1,2,3,4@8-9", "last frame, which is 7"),
        ("96,0,5,5", "outside the frame, which is 96x64"),
        ("0,0,96,64", "full on every frame"),
        (("a", 2, 3, 4), "four numbers"),
    ],
)
def test_invalid_box_is_rejected(read_masks, box, message):
    with pytest.raises(InputError, match=message):
        read_masks(None, box)


def test_box_on_rotated_anamorphic_clip_uses_display_coordinates(read_masks, notices, scene, tmp_path):
    clip = open_clip(write_video(tmp_path / "clip.mp4", scene.frames, rotation=-90, sample_aspect=Fraction(2)))
    assert_array_equal(
        np.rot90(read_masks(None, "4,100,10,40", clip=clip)[0], -1).nonzero(), np.mgrid[50:70, 4:14].reshape(2, -1)
    )
    assert "64x192" in notices[0]


@given(st.integers(-30, 30), st.integers(-30, 30), st.integers(1, 40), st.integers(1, 40))
def test_box_is_clipped_to_the_frame(x, y, width, height):
    geometry = DisplayGeometry(ArrayClip(np.zeros((1, 16, 24), np.uint8)))
    box = parse_box(f"{x},{y},{width},{height}")
    rows, columns = np.indices((16, 24))
    expected = (x <= columns) & (columns < x + width) & (y <= rows) & (rows < y + height)
    if expected.any():
        rect = geometry.resolve_box(box)
        assert expected[rect.slices].sum() == rect.area == expected.sum()
    else:
        with pytest.raises(InputError, match="outside"):
            geometry.resolve_box(box)


@given(st.text("0123456789,,,@-. e", max_size=16))
def test_any_text_is_a_valid_box_or_an_input_error(text):
    with suppress(InputError):
        box = parse_box(text)
        assert box.width > 0
        assert box.height > 0
        assert 0 <= box.first_frame <= box.last_frame
