"""The image inpainter's correction of synthesized texture."""

import weakref

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from tests.helpers.synthetic import compute_masked_psnr, create_texture, run_pipeline
from vinpaint.imaging.synthesis import synthesize_texture
from vinpaint.methods import create_method
from vinpaint.methods.sltpvi.synthesis import correct_narrow_holes
from vinpaint.nn import image_inference
from vinpaint.nn.image_inference import predict_correction
from vinpaint.nn.image_inpainter import load_image_inpainter
from vinpaint.nn.image_layout import create_inputs
from vinpaint.nn.unet_graph import UNetRunner


def create_band_mask(shape, height):
    mask = np.zeros(shape[:2], bool)
    top = (shape[0] - height) // 2
    mask[top : top + height, 12:-12] = True
    return mask


def fill_band(truth, height, max_scale=1):
    """Return a band of `height`, and `truth` with patch synthesis in it, before and after the correction."""
    hole = create_band_mask(truth.shape, height)
    synthesis = synthesize_texture(truth * ~hole[..., None], hole, np.random.default_rng(0))
    synthesized = synthesis.image.copy()
    correct_narrow_holes(synthesis, hole, hole, max_scale)
    return hole, synthesized, synthesis.image


def list_photograph_strips():
    """Return strips of photographs that are not in the training data."""
    photographs = data.astronaut(), data.coffee(), data.chelsea()
    return [image[top : top + 91, :443] / np.float32(255) for image in photographs for top in (20, 110)]


@pytest.mark.parametrize("scale", [1, 2])
def test_correction_lowers_the_error_in_a_narrow_hole_and_changes_nothing_else(scale):
    gains_db = []
    for strip in list_photograph_strips():
        truth = cv2.resize(strip[:, : 331 // scale], None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)[:, 1:]
        hole, synthesized, corrected = fill_band(truth, 22 * scale, max_scale=4)
        assert np.array_equal(corrected[~hole], truth[~hole])
        gains_db.append(compute_masked_psnr(corrected, truth, hole) - compute_masked_psnr(synthesized, truth, hole))
    assert np.mean(gains_db) > 0.1


def test_auto_applies_the_correction_to_a_still_shot():
    truth = np.stack([list_photograph_strips()[1]] * 6)
    masks = np.stack([create_band_mask(truth.shape[1:], 22)] * 6)
    with_prior, without_prior = (run_pipeline(truth, masks, create_method(name))[0] for name in ("auto", "sltpvi"))
    assert compute_masked_psnr(with_prior, truth, masks) > compute_masked_psnr(without_prior, truth, masks) + 0.1


def test_random_texture_keeps_its_contrast():
    truth = np.dstack([data.grass()[:96, :256]] * 3) / np.float32(255)
    hole, *fills = fill_band(truth, 24)
    before, after = ((fill - cv2.GaussianBlur(fill, (0, 0), 4))[hole].std() for fill in fills)
    assert after > 0.93 * before


def test_bricks_get_no_haze():
    truth = np.dstack([data.brick()[:96, :256]] * 3) / np.float32(255)
    hole, synthesized, corrected = fill_band(truth, 24)
    assert (corrected - synthesized)[hole].std() < 0.02


def test_a_wide_hole_is_left_as_synthesized():
    _, synthesized, corrected = fill_band(data.astronaut()[:160, 100:300] / np.float32(255), 60)
    assert np.array_equal(corrected, synthesized)


def test_highlights_in_linear_light_cause_no_overshoot_and_alpha_is_kept():
    truth = np.dstack([create_texture(80, 160) / 50, np.ones((80, 160), np.float32)])
    truth[:45, 60:70, :3] = 200
    _, synthesized, corrected = fill_band(truth, 20)
    assert not np.array_equal(corrected, synthesized)
    assert corrected[..., :3].min() >= synthesized[..., :3].min()
    assert np.array_equal(corrected[..., 3], synthesized[..., 3])


def test_opencv_and_pytorch_predict_the_same_correction():
    synthesized = create_texture(48, 80)
    hole = create_band_mask(synthesized.shape, 16)
    guide = np.where(hole[..., None], cv2.blur(synthesized, (9, 9)), synthesized)
    with torch.no_grad():
        expected = load_image_inpainter()(torch.from_numpy(create_inputs(synthesized, guide, hole))[None])[0].numpy()
    assert np.abs(expected).max() > 0.005
    assert np.abs(predict_correction(synthesized, guide, hole, 1) - expected).max() < 1e-4


@pytest.fixture
def network_calls(monkeypatch):
    """Record a weak reference to the runner and the pixel count of each forward pass."""
    calls = []
    compute_outputs = UNetRunner.compute_outputs

    def record_call(runner, inputs):
        calls.append((weakref.ref(runner), inputs[0].size))
        return compute_outputs(runner, inputs)

    monkeypatch.setattr(UNetRunner, "compute_outputs", record_call)
    return calls


def test_tiles_are_bounded_and_agree_with_one_pass(network_calls, monkeypatch):
    truth = data.coffee()[100:250, 200:401] / np.float32(255)
    hole = create_band_mask(truth.shape, 20)
    image, interpolation, _ = synthesize_texture(truth * ~hole[..., None], hole, np.random.default_rng(0))
    expected = predict_correction(image, interpolation, hole, 1)
    monkeypatch.setattr(image_inference, "_MAX_TILE_PIXELS", 22_000)
    tiled = predict_correction(image, interpolation, hole, 1)
    whole_count, *tile_counts = (pixel_count for _, pixel_count in network_calls)
    assert max(tile_counts) <= 22_000 < whole_count
    assert (tiled - expected)[hole].std() < 0.1 * expected[hole].std()


def test_network_is_released_after_use(network_calls):
    """Its weights and activations, of over 100 MB, are not part of a job's memory budget."""
    _, synthesized, corrected = fill_band(list_photograph_strips()[1][:, :160], 22)
    assert not np.array_equal(corrected, synthesized)
    assert [reference() for reference, _ in network_calls] == [None]


def test_scattered_slivers_are_left_as_synthesized():
    truth = list_photograph_strips()[1]
    hole = np.zeros(truth.shape[:2], bool)
    hole[30:50, 20:40] = hole[30:50, 400:420] = True
    synthesis = synthesize_texture(truth * ~hole[..., None], hole, np.random.default_rng(0))
    synthesized = synthesis.image.copy()
    correct_narrow_holes(synthesis, hole, hole, 1)
    assert np.array_equal(synthesis.image, synthesized)
