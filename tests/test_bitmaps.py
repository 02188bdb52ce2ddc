"""Test the bitmap operations that replace simpler, slower ones."""

import cv2
import numpy as np
import pytest

from vinpaint.bitmaps import find_components


@pytest.mark.parametrize("density", [0.1, 0.4, 0.7])
def test_components_match_opencv_including_those_inside_holes(density):
    mask = np.random.default_rng(0).random((30, 40)) < density
    mask[8:19, 8:19] = True
    mask[10:17, 10:17] = False
    mask[12:15, 12:15] = True
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    expected = {label for label in range(1, len(stats)) if stats[label, cv2.CC_STAT_AREA] >= 3}
    found = []
    for rect, component in find_components(mask, 3):
        (label,) = np.unique(labels[rect.slices][component])
        assert (*rect, component.sum()) == tuple(stats[label])
        found.append(label)
    assert sorted(found) == sorted(expected)
