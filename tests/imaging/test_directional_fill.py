"""Directional interpolation continues the edges that enter a hole."""

import cv2
import numpy as np
import pytest

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.directional_fill import interpolate_directionally


@pytest.mark.parametrize("slope", [0, 0.4, -1.3])
def test_thin_line_is_continued_across_band(slope):
    y, x = np.indices((70, 140))
    line = np.abs(x - 70 - slope * (y - 35)) < 3
    truth = cv2.GaussianBlur(np.dstack([0.2 + 0.6 * line] * 3).astype(np.float32), (0, 0), 1)
    hole = (np.abs(y - 35) < 12) & (np.abs(x - 70) < 60)
    membrane = truth.copy()
    fill_with_membrane(membrane, hole)
    membrane_error, error = (
        np.abs(image - truth).sum() for image in (membrane, interpolate_directionally(membrane, hole))
    )
    assert error < 0.25 * membrane_error
