import numpy as np
import pytest

from vinpaint.motion.illumination import fit_illumination
from vinpaint.motion.patch_matching import MATCH_CHANNEL_COUNT, MATCH_COVERAGE, SOURCE_MEAN, TARGET_MEAN


def test_illumination_fit_rejects_outliers():
    rng = np.random.default_rng(0)
    matches = np.zeros((30, 30, MATCH_CHANNEL_COUNT), np.float32)
    matches[..., MATCH_COVERAGE] = 1
    matches[..., TARGET_MEAN] = rng.uniform(20, 200, (30, 30))
    is_outlier = rng.random((30, 30)) < 0.2
    matches[..., SOURCE_MEAN] = np.where(is_outlier, 255, 1.1 * matches[..., TARGET_MEAN] - 5)
    assert fit_illumination(matches)[0] == pytest.approx((1.1, -5 / 255), abs=0.005)
