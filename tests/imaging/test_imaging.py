import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.synthetic import create_texture
from vinpaint.bitmaps import dilate
from vinpaint.imaging.blending import blend_seamlessly, fill_with_membrane
from vinpaint.imaging.resampling import downsample_masked
from vinpaint.imaging.synthesis import synthesize_texture

HOLE = np.zeros((64, 96), bool)
HOLE[20:44, 30:66] = True


@given(st.integers(1, 5), st.integers(1, 20), st.integers(1, 20))
def test_downsampling_averages_only_known_pixels(scale, height, width):
    hole = np.random.default_rng(height).random((height, width)) < 0.4
    means, known_fractions = downsample_masked(np.dstack([~hole * np.float32(0.7)] * 3), hole, scale)
    assert np.allclose(means[known_fractions > 0], 0.7)
    assert known_fractions[0, 0] == pytest.approx(1 - hole[:scale, :scale].mean())


@given(st.integers(0, 1000), st.integers(1, 4))
def test_membrane_reproduces_a_constant_boundary_and_ignores_masked_values(seed, channel_count):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(2, 40, 2)
    hole = rng.random((height, width)) < rng.random()
    hole[0, 0] = False
    image = np.where(hole[..., None], np.nan, np.full(channel_count, 0.3)).astype(np.float32)
    fill_with_membrane(image, hole)
    assert np.allclose(image, 0.3, atol=1e-4)


def test_blending_removes_a_brightness_gradient():
    expected = create_texture(*HOLE.shape)
    fill = expected + np.linspace(0.1, 0.2, 96, dtype=np.float32)[:, None]
    blended = blend_seamlessly(expected * ~HOLE[..., None], HOLE, np.dstack([fill, dilate(HOLE)]))
    assert np.abs(blended - expected).max() < 0.01
    assert np.array_equal(blended[~HOLE], expected[~HOLE])


def measure_detail(image):
    return np.abs(cv2.Laplacian(image, -1))[21:28, 33:63].mean()


def measure_edge_contrast(image):
    return image[34:37, 42:54].mean() - image[27:30, 42:54].mean()


def test_synthesis_matches_the_surrounding_texture_and_continues_an_edge():
    image = create_texture(*HOLE.shape) * np.float32(0.5)
    image[32:] += 0.4
    membrane_fill = image.copy()
    fill_with_membrane(membrane_fill, HOLE)
    result = synthesize_texture(membrane_fill, HOLE, np.random.default_rng(0)).image
    expected_detail = measure_detail(image)
    assert measure_detail(membrane_fill) < 0.5 * expected_detail < measure_detail(result) < 1.5 * expected_detail
    assert measure_edge_contrast(result) > 1.25 * measure_edge_contrast(membrane_fill)
