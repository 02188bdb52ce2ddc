"""What counts as a leftover of a removed object."""

import numpy as np
import pytest

from vinpaint.bitmaps import dilate, rasterize_rect
from vinpaint.detection.background import BackgroundModel, FrameWithBackground
from vinpaint.detection.surroundings.evidence import FrameEvidence, split_objects
from vinpaint.detection.surroundings.leftovers import _measure_leftover
from vinpaint.utils.geometry import Rect

SHAPE = 120, 160


@pytest.mark.parametrize(("distance_px", "is_leftover"), [(0, True), (24, False)])
def test_figure_that_touches_only_the_filled_shadow_is_no_leftover(distance_px, is_leftover):
    background = np.random.default_rng(0).integers(170, 190, (*SHAPE, 3), np.uint8)
    object_mask = rasterize_rect(Rect(40, 20, 20, 60), SHAPE)
    remainder = rasterize_rect(Rect(60 + distance_px, 30, 12, 50), SHAPE)
    hole = dilate(object_mask, 2) | (rasterize_rect(Rect(40, 70, 80, 16), SHAPE) & ~remainder)
    source = np.where((object_mask | remainder)[..., None], np.uint8(20), background)
    output = np.where(hole[..., None], background, source)
    model = BackgroundModel(background, background, np.zeros(SHAPE, np.uint8))
    evidence = FrameEvidence(FrameWithBackground(output, np.eye(3), [(model, np.eye(3))]))
    (shape,) = split_objects(object_mask)
    assert (_measure_leftover(source, evidence, shape, evidence.changed & ~hole, hole) > 0) == is_leftover
