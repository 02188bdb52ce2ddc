"""Sharpening turns the haze between two surfaces into an outline, and leaves shading alone."""

import numpy as np
import pytest

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.outlines import rate_outlines, sharpen_outlines


def create_smooth_fill(profile):
    """Return an image whose rows have the brightness `profile`, with a membrane in a central hole, and that hole."""
    image = np.tile(profile.astype(np.float32)[:, None, None], (1, 120, 3))
    hole = np.zeros(image.shape[:2], bool)
    hole[20:60, 20:100] = True
    fill_with_membrane(image, hole)
    return image, hole


@pytest.mark.parametrize("scale", [1, 1.7])
@pytest.mark.parametrize("peak", [0.9, 4])
def test_haze_between_two_surfaces_becomes_outline(scale, peak):
    fill, hole = create_smooth_fill(np.where(np.arange(80) < 40, 0.1, peak))
    sharpened = sharpen_outlines(fill, hole, hole, scale)
    assert sharpened[22:34, 60].max() < 0.2
    assert sharpened[46:58, 60].min() > peak - 0.1
    assert np.array_equal(sharpened[~hole], fill[~hole])
    assert rate_outlines(sharpened, hole)[[24, 40], 60].tolist() == [0, 1]


def test_shading_is_not_posterized():
    fill, hole = create_smooth_fill(np.linspace(0.1, 0.9, 80))
    assert np.abs(sharpen_outlines(fill, hole, hole, 1) - fill).max() < 0.01


def test_fill_without_known_surroundings_is_unchanged():
    fill, hole = create_smooth_fill(np.linspace(0, 1, 80))
    assert np.array_equal(sharpen_outlines(fill, hole, np.ones_like(hole), 1), fill)
