"""PSNR, SSIM and absolute errors, checked against scikit-image and NumPy."""

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from vinpaint.evaluation.metrics import differences, ssim

# scikit-image 0.27 recommends `skimage2`, which it does not ship. These calls already use its signature.
pytestmark = pytest.mark.filterwarnings("ignore:`skimage.metrics.structural_similarity` is deprecated")


def generate_case(seed, dtype, min_side_px=7):
    """Return a random result, reference and hole. The reference ranges from nearly flat to saturated."""
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(min_side_px, min_side_px + 40, 2), 3)
    clean = rng.uniform(0.5, 1) + rng.normal(0, 10 ** rng.uniform(-3, 0), shape)
    noisy = clean + rng.normal(0, 10 ** rng.uniform(-2, -0.5), shape)
    result, reference = ((frame.clip(0, 1) * np.iinfo(dtype).max).astype(dtype) for frame in (noisy, clean))
    return result, reference, rng.random(shape[:2]) < 0.3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("window_size", [7, 65])
def test_ssim_matches_scikit_image(dtype, window_size):
    for seed in range(12):
        result, reference, hole = generate_case(seed, dtype, window_size)
        expected_mean, expected_map = structural_similarity(
            result, reference, channel_axis=2, win_size=window_size, data_range=np.iinfo(dtype).max, full=True
        )
        ssim_map = ssim.compute_ssim_map(result, reference, window_size)
        assert ssim.average_ssim_map(ssim_map, window_size) == pytest.approx(expected_mean, abs=1e-6)
        assert ssim.average_ssim_map(ssim_map, window_size, hole) == pytest.approx(expected_map[hole].mean(), abs=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_psnr_matches_scikit_image_and_errors_are_in_8_bit_levels(dtype):
    for seed in range(12):
        result, reference, hole = generate_case(seed, dtype)
        error_levels = np.abs(result.astype(float) - reference) * 255 / np.iinfo(dtype).max
        expected_hole_psnr = peak_signal_noise_ratio(reference[hole], result[hole])
        assert differences.compute_psnr(result, reference) == pytest.approx(peak_signal_noise_ratio(reference, result))
        assert differences.compute_psnr(result, reference, hole) == pytest.approx(expected_hole_psnr)
        assert differences.compute_mae(result, reference) == pytest.approx(error_levels.mean())
        assert differences.compute_mae(result, reference, hole) == pytest.approx(error_levels[hole].mean())
        assert differences.compute_max_error(result, reference, ~hole) == pytest.approx(error_levels[~hole].max())
