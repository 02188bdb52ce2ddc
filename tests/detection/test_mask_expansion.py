"""Test the expansion of object masks over motion blur and segmentation jitter."""

from itertools import islice, repeat

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vinpaint.bitmaps import bounds
from vinpaint.detection.mask_expansion import expand_masks, expand_outlines
from vinpaint.masks.morphology import grow_mask


def create_square_masks(left_columns):
    """Return one mask with a 20x20 square for each of `left_columns`."""
    masks = np.zeros((len(left_columns), 80, 200), bool)
    for mask, x in zip(masks, left_columns, strict=True):
        mask[30:50, x : x + 20] = True
    return masks


@given(arrays(bool, st.tuples(st.integers(0, 4), st.integers(1, 12), st.integers(1, 12))), st.integers(0, 3))
def test_expanded_mask_contains_grown_mask(masks, margin):
    for mask, expanded in zip(masks, expand_masks(masks, margin), strict=True):
        assert expanded[grow_mask(mask, margin)].all()


def test_static_mask_in_infinite_stream_is_only_grown():
    mask = create_square_masks([50])[0]
    assert all(np.array_equal(expanded, grow_mask(mask, 3)) for expanded in islice(expand_masks(repeat(mask), 3), 4))


def test_mask_is_extended_only_along_motion():
    masks = create_square_masks(range(20, 140, 24))
    expanded_box = bounds(list(expand_masks(masks, 4))[2])
    grown_box = bounds(grow_mask(masks[2], 4))
    assert 10 <= expanded_box.width - grown_box.width <= 16
    assert expanded_box.height - grown_box.height <= 2


def test_missing_part_and_missing_frame_are_covered():
    masks = create_square_masks(range(20, 41, 3))
    incomplete_masks = masks.copy()
    incomplete_masks[1, 30:36] = False
    incomplete_masks[4] = False
    assert np.stack(list(expand_masks(incomplete_masks, 3)))[masks].all()


def test_frames_before_object_appears_stay_empty():
    masks = create_square_masks([50] * 4)
    masks[:2] = False
    assert [expanded.any() for expanded in expand_masks(masks, 3)] == [False, False, True, True]


def test_outline_regains_a_part_that_drops_out_for_two_frames_only():
    masks = create_square_masks(range(20, 60, 4))
    parts = np.roll(masks, 20, axis=1) & (np.arange(80)[:, None] < 62)
    parts[7:] = False
    outlines = masks | parts
    outlines[3:5] = masks[3:5]
    expanded = np.stack(list(expand_outlines(outlines, 4)))
    assert expanded[parts].mean() > 0.98
    assert not expanded[7:, 58:].any()


def test_margin_of_an_outline_follows_its_size():
    mask = np.zeros((300, 400), bool)
    mask[20:30, 20:30] = True
    mask[100:260, 200:360] = True
    (expanded,) = expand_outlines([mask], 8)
    assert bounds(expanded[:60]).width == 10 + 2 * 3
    assert bounds(expanded[60:]).width == 160 + 2 * 8
