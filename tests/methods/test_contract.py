"""The contract between the pipeline and every registered method."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_pan, run_pipeline
from tests.methods.windows import create_static_window
from vinpaint import methods
from vinpaint.errors import InputError

parametrize_methods = pytest.mark.parametrize("name", methods.list_method_names())


def get_method_needs(name):
    return methods.get_needs(methods.create_method(name))


def fill_clip(name, truth, holes):
    method = methods.create_method(name)
    return run_pipeline(truth, holes, method, needs=methods.get_needs(method))[0]


@parametrize_methods
@pytest.mark.parametrize("scale", [1, 2, 3])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_requested_frames_are_filled_accurately_and_in_order(name, scale, has_alpha):
    method = methods.create_method(name)
    truth = create_pan(12, 4 if methods.get_needs(method).propagates else 0)
    if has_alpha:
        truth = np.concatenate([truth, 1 - truth[..., :1]], axis=-1)
    holes = create_box_masks(truth)
    holes[5] = False
    fills = list(method.fill(create_static_window(truth, holes, first_requested_index=1, scale=scale)))
    assert [fill.frame for fill in fills] == [1, 2, 3, 4, *range(6, 12)]
    for fill in fills:
        hole = holes[fill.frame][fill.rect.slices]
        assert hole.sum() == holes[fill.frame].sum()
        assert compute_masked_psnr(fill.pixels, truth[fill.frame][fill.rect.slices], hole) > 28
        assert fill.found[hole].all()
        assert 0 < fill.confidence[hole].min() <= fill.confidence[hole].max() <= 1


@parametrize_methods
def test_fill_is_deterministic(name):
    truth = create_pan(8, 0.5)
    holes = create_box_masks(truth)
    holes[::3] &= get_method_needs(name).invents
    assert np.array_equal(fill_clip(name, truth, holes), fill_clip(name, truth, holes))


@parametrize_methods
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6))
def test_random_sizes_and_holes_give_finite_pixels(name, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 6), *np.exp(rng.uniform(0, 4.5, 2)).astype(int)
    truth = rng.random((*shape, rng.choice([3, 4])), np.float32) * rng.choice([0, 1, 1000]).astype(np.float32)
    holes = rng.random(shape) < rng.choice([0.02, 0.5, 0.98], (shape[0], 1, 1))
    holes[rng.integers(shape[0]), : rng.integers(shape[1] + 1)] = True
    try:
        result = fill_clip(name, truth, holes)
    except InputError as error:
        first_index, last_index = map(int, re.search(r"frame (?:from )?(\d+)(?: to (\d+))?", str(error)).groups(-1))
        assert not get_method_needs(name).invents
        assert holes[first_index : max(first_index, last_index) + 1].all(axis=0).any()
        return
    assert np.isfinite(result).all()
    assert np.array_equal(result[~holes], truth[~holes])
