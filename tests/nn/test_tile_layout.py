"""Overlapping tiles cover an image of any size."""

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vinpaint.nn.tile_layout import compute_tile_weights, split_axis

MULTIPLE = 8
lengths = st.integers(1, 40).map(lambda count: count * MULTIPLE)


@given(shape=st.tuples(lengths, lengths), overlap=lengths, step=lengths)
def test_tiles_are_bounded_and_give_every_pixel_weight(shape, overlap, step):
    max_length = overlap + step
    weight_sums = np.zeros(shape)
    for tile in product(*(split_axis(size, max_length, overlap, MULTIPLE) for size in shape)):
        weights = compute_tile_weights(tile, shape, overlap)
        assert max(weights.shape) <= max_length
        assert all(span.start % MULTIPLE == span.stop % MULTIPLE == 0 for span in tile)
        weight_sums[tile] += weights
    assert weight_sums.min() > 0.2
