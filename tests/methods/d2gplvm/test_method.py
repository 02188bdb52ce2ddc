"""The d2gplvm method on realistic damage patterns."""

import numpy as np
import pytest
import torch

import vinpaint
from tests.helpers.clips import decode_video, write_images, write_video
from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_texture, crop_view, run_pipeline
from tests.methods.windows import create_static_window
from vinpaint.errors import InputError
from vinpaint.methods.d2gplvm import D2gplvm, Settings


def create_oscillating_clip(frame_count):
    """Return a texture that oscillates horizontally with an amplitude of two pixels."""
    texture = create_texture(80, 120)
    return np.stack([crop_view(texture, 4 + 2 * np.sin(index * 0.45), 4) for index in range(frame_count)])


def create_half_frame_masks(truth, frame_indices):
    holes = np.zeros(truth.shape[:3], bool)
    holes[frame_indices, :, 56:] = True
    return holes


def run_d2gplvm(truth, holes, **settings):
    method = D2gplvm("cpu", Settings(steps=25, **settings))
    return run_pipeline(truth, holes, method, needs=method.needs)


def compute_fill_psnr(truth, holes, **settings):
    return compute_masked_psnr(run_d2gplvm(truth, holes, **settings)[0], truth, holes)


def compute_gain_over_mean_frame(truth, holes, **settings):
    return compute_fill_psnr(truth, holes, **settings) - compute_masked_psnr(truth.mean(axis=0), truth, holes)


def decode_gray_frames(path):
    return np.stack([frame.to_ndarray(format="gray") for frame in decode_video(path)]) / 255


@pytest.mark.parametrize("dynamics", [True, False])
def test_long_dropout_is_predicted_from_visible_half(dynamics):
    truth = create_oscillating_clip(40)
    holes = create_half_frame_masks(truth, [0, *range(14, 24), 39])
    assert compute_gain_over_mean_frame(truth, holes, dynamics=dynamics) > 12


def test_fully_masked_frame_requires_dynamics():
    truth = create_oscillating_clip(24)
    holes = np.zeros(truth.shape[:3], bool)
    holes[10] = True
    assert compute_fill_psnr(truth, holes, dynamics=True) > max(
        40, compute_fill_psnr(truth, holes, dynamics=False) + 10
    )


@pytest.mark.parametrize(("masked_fraction", "min_gain"), [(0.01, 12), (0.5, 3)])
def test_clip_without_intact_frames_is_filled(masked_fraction, min_gain):
    truth = create_oscillating_clip(24)
    holes = np.random.default_rng(0).random(truth.shape[:3]) < masked_fraction
    assert compute_gain_over_mean_frame(truth, holes) > min_gain


def test_frames_with_same_hole_are_not_sources():
    truth = create_oscillating_clip(40)
    holes = create_box_masks(truth, width=12, height=12)
    holes[:14] = False
    holes[24:] = False
    assert compute_fill_psnr(truth, holes) > 42


def test_every_window_of_long_shot_is_filled():
    truth = create_oscillating_clip(130)
    is_damaged = np.arange(130) % 3 == 1
    holes = create_half_frame_masks(truth, is_damaged)
    result, plan, _ = run_d2gplvm(truth, holes)
    assert len(plan.windows) > 1
    assert min(compute_masked_psnr(result[i], truth[i], holes[i]) for i in np.flatnonzero(is_damaged)) > 38


def test_brightness_jump_leaves_no_seam():
    truth = create_oscillating_clip(12)
    truth[6] += 0.1
    result = run_d2gplvm(truth, create_half_frame_masks(truth, [6]))[0]
    assert np.abs(result - truth)[6, :, 56].mean() < 0.01


def test_noise_reduces_confidence():
    clean = create_oscillating_clip(16)
    noisy = clean + np.random.default_rng(0).normal(0, 0.05, clean.shape).astype(np.float32)
    holes = create_half_frame_masks(clean, [8])
    assert run_d2gplvm(clean, holes)[2][8].confidence > 0.7
    assert run_d2gplvm(noisy, holes)[2][8].confidence < 0.4


def test_small_never_visible_hole_is_filled_but_not_reported_as_found():
    truth = create_oscillating_clip(2)
    holes = create_box_masks(truth, width=3, height=3)
    result, _, rendered = run_d2gplvm(truth, holes)
    assert compute_masked_psnr(result, truth, holes) > 22
    assert [(frame.found, frame.confidence) for frame in rendered] == [(0, 0)] * 2


def test_cancellation_stops_fit_and_restores_thread_count():
    truth = create_oscillating_clip(12)
    remaining_calls = iter(range(10))
    thread_count = torch.get_num_threads()

    def raise_after_ten_calls():
        if next(remaining_calls, None) is None:
            raise InterruptedError

    window = create_static_window(truth, create_half_frame_masks(truth, [6]), tick=raise_after_ten_calls)
    with pytest.raises(InterruptedError):
        next(D2gplvm("cpu").fill(window))
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize(
    ("pixel_format", "options"), [("gray", {}), ("yuv420p", {"flags": "+ildct+ilme"})], ids=["gray", "interlaced"]
)
def test_video_file_is_filled_and_static_box_is_rejected(tmp_path, pixel_format, options):
    truth = (create_oscillating_clip(10) * 255).astype(np.uint8)
    holes = create_half_frame_masks(truth, [3, 7])
    clip_path = write_video(tmp_path / "clip.mkv", truth, pixel_format=pixel_format, crf="5", **options)
    mask_directory = write_images(tmp_path / "masks", holes)
    output_path = tmp_path / "out.mkv"
    with pytest.raises(InputError, match="use --method sltpvi"):
        vinpaint.inpaint(clip_path, output_path, boxes=["10,10,20,20"], method="d2gplvm")
    assert not output_path.exists()
    vinpaint.inpaint(clip_path, output_path, mask=mask_directory, method="d2gplvm", lossless=True)
    assert decode_video(clip_path)[0].interlaced_frame == bool(options)
    assert 35 < compute_masked_psnr(decode_gray_frames(output_path), decode_gray_frames(clip_path), holes) < 100
