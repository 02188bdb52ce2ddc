"""Synthesis continues patterns at full contrast, from the permitted pixels only."""

import numpy as np
import pytest

from tests.helpers.synthetic import create_texture
from vinpaint.bitmaps import rasterize_rect
from vinpaint.imaging.poisson import integrate_gradients
from vinpaint.imaging.synthesis import synthesize_texture
from vinpaint.utils.geometry import Rect

Y, X = np.indices((110, 130))
HOLE = rasterize_rect(Rect(40, 35, 50, 40), Y.shape)


@pytest.mark.parametrize(
    "pattern",
    [X % 14 < 6, (X + 2 * Y) % 18 < 9, (X % 23 < 2) | (Y % 19 < 2)],
    ids=["stripes", "diagonal stripes", "tiles"],
)
def test_pattern_is_continued(pattern):
    truth = (0.3 + 0.4 * np.dstack([pattern] * 3)).astype(np.float32)
    result = synthesize_texture(truth * ~HOLE[..., None], HOLE, np.random.default_rng(0)).image
    assert np.abs(result - truth).max() < 0.02


def test_texture_has_full_contrast_in_center_of_hole():
    truth = create_texture(*HOLE.shape)
    result = synthesize_texture(truth * ~HOLE[..., None], HOLE, np.random.default_rng(0)).image
    result_detail, expected_detail = (np.abs(np.diff(image[45:65, 50:80], axis=1)).mean() for image in (result, truth))
    assert result_detail == pytest.approx(expected_detail, rel=0.2)


def test_dark_texture_below_a_bright_wall_is_not_filled_from_the_wall():
    detail_ratios = []
    for seed in range(4):
        truth = np.maximum(create_texture(*HOLE.shape, seed) - 0.25, 0)
        truth[:42] = 0.6
        result = synthesize_texture(truth * ~HOLE[..., None], HOLE, np.random.default_rng(0)).image
        result_detail, true_detail = (np.abs(np.diff(image[52:68, 48:82], axis=1)).mean() for image in (result, truth))
        detail_ratios.append(result_detail / true_detail)
    assert np.mean(detail_ratios) > 0.75


def test_excluded_pixels_do_not_affect_the_result():
    excluded = X < 45
    images = [np.where(excluded[..., None], np.float32(level), create_texture(*HOLE.shape)) for level in (0, 1)]
    assert np.array_equal(
        *(synthesize_texture(image, HOLE, np.random.default_rng(0), excluded).image for image in images)
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_hole_gets_finite_values_and_other_pixels_are_unchanged(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 40, 2)
    image = rng.random((height, width, 3 + seed % 2), np.float32)
    hole = rasterize_rect(Rect(*rng.integers(-5, 20, 2).tolist(), *rng.integers(6, 30, 2).tolist()), image.shape)
    result = synthesize_texture(image, hole, rng).image
    assert np.isfinite(result).all()
    assert np.array_equal(result[~hole], image[~hole])


def test_gradient_integration_removes_step():
    truth = create_texture(30, 40)
    gradients = np.stack([np.diff(truth, axis=axis, append=np.float32(0)) for axis in (0, 1)])
    stepped = truth + np.where(X[:30, :40, None] < 20, np.float32(0.1), np.float32(-0.1))
    assert np.abs(integrate_gradients(stepped, gradients, 300) - truth).max() < 0.001
