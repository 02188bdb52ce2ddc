"""Each stage of sltpvi improves the result on a clip that needs it."""

import cv2
import numpy as np
import pytest

import vinpaint
from tests.helpers.paths import SHARED_DATA
from tests.helpers.synthetic import (
    compute_masked_psnr,
    create_box_masks,
    create_pan,
    create_texture,
    crop_view,
    run_pipeline,
)

DAVIS_DIRECTORY = SHARED_DATA / "davis"


def compute_stage_gain(truth, masks, stage):
    """Return the PSNR, in dB, that is lost by disabling `stage`."""
    with_stage = run_pipeline(truth, masks)[0]
    without_stage = run_pipeline(truth, masks, disabled_stages=[stage])[0]
    return compute_masked_psnr(with_stage, truth, masks) - compute_masked_psnr(without_stage, truth, masks)


def measure_horizontal_detail(image):
    return np.abs(np.diff(image, axis=1)).mean()


def measure_frame_differences(frames):
    return np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3))


def test_mesh_follows_non_affine_motion():
    background = create_texture(72, 200)
    y, x = np.indices((72, 112), np.float32)
    speed = 2 + 2 * (y / 72) ** 2
    truth = np.stack([cv2.remap(background, x + index * speed, y, cv2.INTER_CUBIC) for index in range(16)])
    assert compute_stage_gain(truth, create_box_masks(truth), "mesh") > 2


def test_layers_exclude_foreground_from_background_fill():
    """An object trails the hole, and so occludes the background where the hole first uncovers it."""
    truth = create_pan(30, 0, height=96, width=200)
    masks = np.zeros(truth.shape[:3], bool)
    for index, frame in enumerate(truth):
        masks[index, 30:70, 34 + 4 * index : 64 + 4 * index] = index > 0
        frame[24:76, 10 + 4 * index : 30 + 4 * index] = create_texture(52, 20, seed=1) * (1, 0.3, 0.2)
    assert compute_stage_gain(truth, masks, "layers") > 2


def test_illumination_compensates_for_flicker():
    truth = create_pan(16, 3) * np.where(np.arange(16) % 3, 1, 0.75).astype(np.float32)[:, None, None, None]
    assert compute_stage_gain(truth, create_box_masks(truth), "illumination") > 5


def test_fusion_compensates_for_moving_shading():
    shading = np.sin(np.arange(112) / 25 + np.arange(16)[:, None] / 2).astype(np.float32)
    truth = create_pan(16, 3) + 0.1 * shading[:, None, :, None]
    assert compute_stage_gain(truth, create_box_masks(truth), "fusion") > 2


def test_backward_propagation_copies_from_later_frames():
    truth = create_pan(12, 4)
    assert compute_stage_gain(truth, create_box_masks(truth), "backward") > 10


def test_static_hole_in_static_shot_gets_constant_texture_and_changing_grain():
    truth = create_pan(240, 0) + np.random.default_rng(0).normal(0, 0.02, (240, 72, 112, 3)).astype(np.float32)
    result, plan, rendered = run_pipeline(truth, create_box_masks(truth))
    assert len(plan.windows) > 2
    assert rendered[100].found == 0
    interior = np.s_[:, 26:46, 46:66]
    early_mean = result[interior][:30].mean(axis=0)
    late_mean = result[interior][-30:].mean(axis=0)
    assert np.abs(early_mean - late_mean).mean() < 0.01
    assert 0.6 < measure_horizontal_detail(late_mean) / measure_horizontal_detail(truth[interior].mean(axis=0)) < 1.8
    grain_ratios = measure_frame_differences(result[interior]) / measure_frame_differences(truth[interior])
    assert 0.7 < grain_ratios.min() <= grain_ratios.max() < 1.3


def test_fully_masked_frames_are_reconstructed_from_neighbors():
    truth = np.stack([crop_view(create_texture(90, 160), 2 * index, index) for index in range(12)])
    masks = np.zeros(truth.shape[:3], bool)
    masks[5:7] = True
    assert compute_masked_psnr(run_pipeline(truth, masks)[0], truth, masks) > 35


@pytest.mark.skipif(not DAVIS_DIRECTORY.exists(), reason="needs the shared footage")
def test_real_footage_outperforms_per_frame_inpainting():
    paths = sorted((DAVIS_DIRECTORY / "frames" / "goat").iterdir())[:30]
    truth = np.stack([cv2.resize(cv2.imread(str(path)), (432, 240)) for path in paths])
    masks = create_box_masks(truth, 40, 30, 90, 70)
    baseline = np.stack([cv2.inpaint(frame, masks[0].astype(np.uint8), 3, cv2.INPAINT_TELEA) for frame in truth])
    baseline_psnr = compute_masked_psnr(baseline / 255, truth / 255, masks)
    assert compute_masked_psnr(vinpaint.inpaint(truth, mask=masks) / 255, truth / 255, masks) > baseline_psnr + 8
