"""Frame alignment, and the no-reference metrics."""

import numpy as np
import pytest

from tests.helpers.synthetic import create_box_masks, create_pan
from vinpaint.evaluation.metrics.alignment import FrameAlignment
from vinpaint.evaluation.metrics.differences import compute_mae
from vinpaint.evaluation.metrics.no_reference import compute_flicker, compute_seam


def create_panning_pair(speed, seed, **size):
    return (create_pan(2, speed, seed, **size) * 255).clip(0, 255).round().astype(np.uint8)


@pytest.mark.parametrize("size", [{}, {"height": 400, "width": 800}])
def test_alignment_compensates_motion_and_excludes_newly_visible_pixels(size):
    previous, current = create_panning_pair(5, 0, **size)
    alignment = FrameAlignment(previous, current)
    consistent_mask = alignment.compute_consistent_mask()
    aligned_error = compute_mae(current, alignment.warp_previous(previous), consistent_mask)
    assert aligned_error < compute_mae(current, previous) / 15
    assert consistent_mask.mean() > 0.85 and not consistent_mask[:, -3:].any()


def test_any_frame_size_can_be_aligned():
    rng = np.random.default_rng(0)
    for height, width in (1, 1), (3, 900), (900, 3), (17, 23), (40, 9000):
        frame = rng.integers(0, 65536, (height, width, 3), np.uint16)
        assert np.array_equal(FrameAlignment(frame, frame).warp_previous(frame), frame)


@pytest.mark.parametrize("seed", range(3))
def test_flicker_and_seam_are_near_1_unless_the_hole_is_brightened(seed):
    frames = create_panning_pair(2.5, seed)
    previous, current = frames
    hole = create_box_masks(frames)[0]

    def compute_flicker_and_seam(frame):
        alignment = FrameAlignment(previous, frame)
        flicker = compute_flicker(frame, alignment.warp_previous(previous), hole, alignment.compute_in_view_mask())
        return flicker, compute_seam(frame, hole)

    assert compute_flicker_and_seam(current) == pytest.approx((1, 1), abs=0.25)
    flicker, seam = compute_flicker_and_seam(np.where(hole[..., None], current.clip(0, 225) + 30, current))
    assert flicker > 3
    assert seam == pytest.approx(30 / np.abs(np.diff(current.astype(int), axis=0)).mean(), rel=0.15)


def test_a_full_frame_hole_has_no_score():
    frame = np.zeros((20, 20, 3), np.uint8)
    hole = np.ones((20, 20), bool)
    assert compute_seam(frame, hole) is None
    assert compute_flicker(frame, frame, hole, hole) is None
