"""Algorithm selection by the `auto` method."""

import numpy as np

from tests.helpers.synthetic import (
    compute_masked_psnr,
    create_box_masks,
    create_pan,
    create_texture,
    crop_view,
    run_pipeline,
)
from vinpaint import methods
from vinpaint.jobs import report


def create_crossing_clip(frame_count=10, camera_speed=2):
    """Return a pan with a small object that moves against it, so that no single warp fits the frame."""
    frames = create_pan(frame_count, camera_speed, height=96, width=160)
    object_texture = create_texture(60, 60, seed=3)[..., ::-1] ** 2
    for index, frame in enumerate(frames):
        frame[30:54, 50 + 3 * index : 70 + 3 * index] = object_texture[:24, :20]
    return frames


def fill_clip(truth, holes, name="auto"):
    """Return the filled frames, and each frame's pixel counts by algorithm."""
    result, _, rendered = run_pipeline(truth, holes, methods.create_method(name))
    return result, [frame.repairs for frame in rendered]


def compute_gain_over_propagation(result, truth, holes):
    propagated, _ = fill_clip(truth, holes, "sltpvi")
    return compute_masked_psnr(result, truth, holes) - compute_masked_psnr(propagated, truth, holes)


def test_interpolation_outperforms_propagation_on_short_large_holes():
    truth = create_crossing_clip()
    holes = np.zeros(truth.shape[:3], bool)
    holes[[3, 6, 7], :60] = True
    result, repairs = fill_clip(truth, holes)
    assert [list(algorithms) for algorithms in repairs] == [["tween"] * bool(hole.any()) for hole in holes]
    assert compute_gain_over_propagation(result, truth, holes) > 2


def test_regression_outperforms_propagation_on_scattered_pixels():
    truth = create_crossing_clip(6)
    holes = np.zeros(truth.shape[:3], bool)
    holes[[0, 2, 3]] = np.random.default_rng(0).random(holes[:3].shape) < 0.5
    result, repairs = fill_clip(truth, holes)
    assert repairs[2] == {"regress": holes[2].sum()}
    assert compute_gain_over_propagation(result, truth, holes) > 1


def test_transient_hole_is_detected_in_moving_crop():
    background = create_texture(200, 900)
    truth = np.stack([crop_view(background, 1.5 * index, 0, 200, 840) for index in range(9)])
    holes = np.stack([create_box_masks(truth[:1], 20 + 90 * index, 60, 75, 75)[0] for index in range(9)])
    result, repairs = fill_clip(truth, holes)
    assert list(repairs[4]) == ["tween"]
    assert compute_masked_psnr(result[4], truth[4], holes[4]) > 38


def test_persistent_hole_is_filled_by_propagation():
    truth = create_crossing_clip(20, camera_speed=0)
    _, repairs = fill_clip(truth, create_box_masks(truth, 72, 10, 26, 70))
    assert set().union(*repairs) == {"sltpvi"}


def test_report_lists_algorithm_ranges_and_least_certain_frames():
    frames = [
        {"index": n, "hole_pixels": 9, "confidence": 0.9 - 0.01 * (n % 20), "repairs": {"a" if n % 30 < 25 else "b": 9}}
        for n in range(40)
    ]
    ranges = [tuple(method_range.values()) for method_range in report.find_method_ranges(frames)]
    assert ranges == [("a", 0, 24), ("b", 25, 29), ("a", 30, 39)]
    assert report.find_least_certain_frames(frames) == [19, 39, 7]
