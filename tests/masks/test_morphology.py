import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from vinpaint.masks.morphology import OBJECT_MARGIN_AT_480P, compute_object_margin, grow_mask


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 59)), max_size=5), st.integers(0, 25) | st.just(10**9))
def test_dilation_adds_a_disc_around_every_pixel(points, margin_px):
    rows, columns = np.indices((40, 60))
    mask, expected = np.zeros((2, 40, 60), bool)
    for y, x in points:
        mask[y, x] = True
        expected |= np.hypot(rows - y, columns - x) < margin_px + 0.5
    assert_array_equal(grow_mask(mask, margin_px), expected)
    assert mask.sum() == len(set(points))


def test_object_margin_is_proportional_to_the_shorter_side():
    assert compute_object_margin(854, 480) == compute_object_margin(480, 854) == OBJECT_MARGIN_AT_480P
    assert compute_object_margin(1708, 960) == 2 * OBJECT_MARGIN_AT_480P
    assert compute_object_margin(16, 16) > 0
