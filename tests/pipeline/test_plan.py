"""Test the hole store, regions and window planning on arbitrary masks."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_pan, run_pipeline
from vinpaint.errors import InputError
from vinpaint.media import ArrayClip
from vinpaint.methods import Needs
from vinpaint.pipeline import analyze_clip
from vinpaint.pipeline.hole_store import HoleStore, expand_to_blocks
from vinpaint.pipeline.shots import CameraTrack
from vinpaint.pipeline.windows import MemoryBudget, plan_windows
from vinpaint.utils.geometry import Rect

SEEDS = st.integers(0, 10**6)
LEARNING_NEEDS = Needs(propagates=False, invents=False, context_frames=12, shortest_window=16)


def create_random_masks(rng, frame_count):
    """Return masks of random size with boxes that appear, translate and disappear."""
    height, width = rng.integers(1, 300, 2)
    masks = np.zeros((frame_count, height, width), bool)
    for _ in range(rng.integers(5)):
        start = rng.integers(frame_count)
        corner = rng.random(2) * (height, width)
        speed = rng.normal(0, 1, 2)
        for index in range(start, min(start + rng.integers(1, 2 * frame_count + 1), frame_count)):
            y, x = np.maximum(corner + speed * (index - start), 0).astype(int)
            masks[index, y : y + 9, x : x + 14] = True
    return masks


def create_hole_store(directory, masks, cell_px):
    holes = HoleStore(Path(directory), Rect(0, 0, masks.shape[2], masks.shape[1]), len(masks), cell_px)
    for index, mask in enumerate(masks):
        holes.append_mask(index, mask)
    return holes


@given(SEEDS)
def test_hole_store_round_trips_masks(seed):
    rng = np.random.default_rng(seed)
    masks = create_random_masks(rng, 4)
    cell_px = int(rng.integers(1, 20))
    x = rng.integers(masks.shape[2])
    y = rng.integers(masks.shape[1])
    rect = Rect(x, y, masks.shape[2] - x, masks.shape[1] - y)
    with tempfile.TemporaryDirectory() as directory:
        holes = create_hole_store(directory, masks, cell_px)
        for index, grid in enumerate(holes.read_grids(range(4))):
            assert np.array_equal(holes.read_mask(index, rect), masks[index][rect.slices])
            assert np.array_equal(grid, expand_to_blocks(masks[index], (cell_px, cell_px))[::cell_px, ::cell_px])
            assert set(map(tuple, np.argwhere(grid))) == set(map(tuple, np.argwhere(masks[index]) // cell_px))


@pytest.mark.parametrize("needs", [Needs(), LEARNING_NEEDS], ids=["propagating", "learning"])
@given(SEEDS)
def test_every_hole_pixel_is_in_one_crop_of_one_core(needs, seed):
    rng = np.random.default_rng(seed)
    masks = create_random_masks(rng, rng.integers(1, 60))
    shot = range(len(masks))
    span = range(*sorted(rng.integers(0, len(masks) + 1, 2)))
    # A frame size that allows windows of only a few frames.
    budget = MemoryBudget(None, int(rng.choice([0, 10**10])), 1, int(rng.choice([1, 10**8])), 3)
    with tempfile.TemporaryDirectory() as directory:
        holes = create_hole_store(directory, masks, int(rng.integers(1, 20)))
        windows = list(plan_windows(shot, span, holes, CameraTrack(Path(directory), len(masks), 1), budget, needs))
    coverage_counts = np.zeros(masks.shape, np.uint8)
    for window in windows:
        assert (
            0
            <= window.frames.start
            <= window.core.start
            < window.filled_frames.stop
            <= window.frames.stop
            <= len(masks)
        )
        assert window.filled_frames.stop <= span.stop
        for region in window.regions:
            assert needs.propagates or (region.origins == region.origins[0]).all()
            for index in set(region.frames) & set(window.core):
                crop = region.get_crop_rect(index)
                assert crop.intersection(holes.frame_rect) == crop
                assert crop.x % 8 == crop.y % 8 == 0
                coverage_counts[index][crop.slices] += 1
    expected = masks.copy()
    expected[: span.start] = expected[span.stop :] = False
    assert (coverage_counts[expected] == 1).all()
    for earlier, later in pairwise(windows):
        assert later.continues == (needs.propagates and later.core.start == earlier.core.stop)
        assert earlier.frames.start <= later.frames.start
        assert earlier.filled_frames.stop <= later.core.stop


def test_a_memory_limit_shortens_the_windows_and_keeps_the_fill():
    truth = create_pan(60, 3)
    with pytest.raises(InputError, match=r"need at least (\d+) MiB") as error_info:
        run_pipeline(truth, create_box_masks(truth), max_memory_bytes=2**20)
    min_bytes = int(str(error_info.value).split()[-2]) * 2**20
    result, plan, _ = run_pipeline(truth, create_box_masks(truth), max_memory_bytes=min_bytes + 6 * 2**20)
    assert len(plan.windows) > len(run_pipeline(truth, create_box_masks(truth))[1].windows)
    assert compute_masked_psnr(result, truth, create_box_masks(truth)) > 30


def create_plan(directory, truth, masks, needs, **options):
    return analyze_clip(
        ArrayClip(truth), masks, Path(tempfile.mkdtemp(dir=directory)), span=range(len(truth)), needs=needs, **options
    )


def test_requested_context_extends_past_unmasked_frames(tmp_path):
    truth = create_pan(60, 0)
    masks = create_box_masks(truth)
    masks[:30] = masks[31:] = False
    for needs, frames in (Needs(), range(28, 33)), (LEARNING_NEEDS, range(18, 43)):
        (window,) = create_plan(tmp_path, truth, masks, needs).windows
        assert window.frames == window.regions[0].frames == frames


def test_references_are_selected_only_for_propagating_methods(tmp_path):
    truth = create_pan(170, 0)
    masks = create_box_masks(truth)
    masks[160:] = False
    assert any(create_plan(tmp_path, truth, masks, Needs()).reference_specs[0])
    assert not any(create_plan(tmp_path, truth, masks, Needs(propagates=False)).reference_specs[0])
    with pytest.raises(InputError, match=r"576 pixels are masked in every frame from 0 to 111: use --method sltpvi"):
        create_plan(tmp_path, truth, masks, LEARNING_NEEDS)


def test_method_without_synthesis_rejects_thin_line_but_accepts_small_component(tmp_path):
    truth = create_pan(5, 0)
    assert create_plan(tmp_path, truth, create_box_masks(truth, width=4, height=4), LEARNING_NEEDS).windows
    with pytest.raises(InputError, match="17 pixels"):
        create_plan(tmp_path, truth, create_box_masks(truth, width=1, height=17), LEARNING_NEEDS)
    with pytest.raises(InputError, match="frame 0, which is a single-frame shot"):
        create_plan(tmp_path, truth[:1], create_box_masks(truth), LEARNING_NEEDS)


def test_budget_includes_declared_method_memory(tmp_path):
    truth = create_pan(40, 0)

    def measure_min_mib(**needs):
        with pytest.raises(InputError, match="need at least") as error_info:
            create_plan(tmp_path, truth, create_box_masks(truth), Needs(**needs), max_memory_bytes=1)
        return int(str(error_info.value).split()[-2])

    assert measure_min_mib(memory_bytes=100 * 2**20) == measure_min_mib() + 100
    assert measure_min_mib(crop_pixel_bytes=2**20) > measure_min_mib() + 24 * 24
    assert measure_min_mib(shortest_window=30) > measure_min_mib() > measure_min_mib(propagates=False)


@pytest.mark.parametrize("block", [(1, 2), (2, 2), (4, 4), (5, 3)])
def test_mask_expands_to_each_block_that_it_touches(block):
    mask = np.random.default_rng(0).random((23, 17)) < 0.1
    rows, columns = np.indices(mask.shape)
    block_indices = rows // block[0] * mask.shape[1] + columns // block[1]
    assert np.array_equal(expand_to_blocks(mask, block), np.isin(block_indices, block_indices[mask]))
