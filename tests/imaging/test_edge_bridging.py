"""A straight edge is drawn across a wide hole only if it continues on the other side."""

import cv2
import numpy as np
import pytest

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.edge_bridging import bridge_edges
from vinpaint.imaging.synthesis import synthesize_texture


def create_line_scene(right_shift_px, channel_count=3):
    """Return a gray image with a thin slanted line, shifted vertically to the right of its hole, and that hole."""
    image = np.full((120, 240, channel_count), 70, np.uint8)
    cv2.line(image, (0, 40), (240, 80), (230,) * 4, 2, cv2.LINE_AA)
    image[:, 120:] = np.roll(image[:, 120:], right_shift_px, axis=0)
    hole = np.zeros(image.shape[:2], bool)
    hole[25:100, 50:190] = True
    return image / np.float32(255), hole


@pytest.mark.parametrize("channel_count", [3, 4])
def test_thin_line_crosses_wide_hole(channel_count):
    image, hole = create_line_scene(0, channel_count)
    result = synthesize_texture(image * ~hole[..., None], hole, np.random.default_rng(0)).image
    columns = np.arange(50, 190)
    assert result[np.rint(40 + columns / 6).astype(int), columns, 0].min() > 0.7
    assert np.array_equal(result[~hole], image[~hole])


def test_lines_that_are_not_collinear_are_not_joined():
    image, hole = create_line_scene(20)
    fill_with_membrane(image, hole)
    assert not bridge_edges(image, hole, hole).any()
