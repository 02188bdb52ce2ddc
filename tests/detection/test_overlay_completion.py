"""The corrections of the segmenter's mask, on drawn mean images."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from vinpaint.bitmaps import bounds, dilate, rasterize_rect
from vinpaint.detection.overlays import completion
from vinpaint.detection.overlays.segmentation import Segmentation
from vinpaint.detection.overlays.shapes import MASK_PROBABILITY, complete_shape
from vinpaint.detection.overlays.tracks import Track
from vinpaint.utils.geometry import Rect

SHAPE = 160, 200
GLYPH = rasterize_rect(Rect(90, 68, 20, 24), SHAPE)
STROKE_TIP = rasterize_rect(Rect(110, 80, 3, 1), SHAPE)
CUE = cv2.putText(np.zeros(SHAPE, np.uint8), "Some words here", (30, 90), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255, 2) > 127


def create_track(luma, deviation=0):
    """Return a stand-in for a track whose mean is the gray `luma`, from 0 to 255."""
    luma = np.float32(luma)
    band = Rect(0, 0, *SHAPE[::-1])
    return SimpleNamespace(
        band=band,
        mean_luma=luma,
        compute_mean_color=lambda: cv2.merge([luma / 255] * 3),
        compute_luma_deviation=lambda: np.full(SHAPE, deviation),
    )


@pytest.mark.parametrize(("radius_px", "deviation", "is_badge"), [(22, 0, True), (70, 0, False), (22, 6, False)])
def test_flat_area_around_a_glyph_is_a_badge_if_it_is_small_and_constant(radius_px, deviation, is_badge):
    disc = cv2.circle(np.zeros(SHAPE, np.uint8), (100, 80), radius_px, 1, -1) > 0
    texture = np.random.default_rng(0).uniform(60, 180, SHAPE)
    badges = completion.find_badges(create_track(np.where(GLYPH, 255, np.where(disc, 120, texture)), deviation), GLYPH)
    assert (badges[disc] == is_badge).all()
    assert badges.sum() < 1.3 * disc.sum()


def test_partly_marked_badge_is_completed_on_a_background_of_a_similar_color():
    disc = cv2.circle(np.zeros(SHAPE, np.uint8), (100, 80), 22, 1, -1) > 0
    mask = GLYPH | disc & (np.arange(SHAPE[1]) < 108)
    assert completion.find_badges(create_track(np.where(GLYPH, 255, np.where(disc, 129, 120))), mask)[disc].all()


@pytest.mark.parametrize(("scene_luma", "is_stroke"), [(220, True), (250, False)])
def test_bright_pixels_beside_text_are_strokes_unless_the_scene_is_as_bright(scene_luma, is_stroke):
    strokes = completion.find_missing_strokes(create_track(np.where(GLYPH | STROKE_TIP, 250, scene_luma)), GLYPH)
    assert np.array_equal(strokes & ~GLYPH, STROKE_TIP & is_stroke)


def test_halo_includes_the_tip_of_a_thin_stroke():
    halo = completion.find_halo(create_track(np.where(GLYPH | STROKE_TIP, 200, 150)), GLYPH)
    assert np.array_equal(halo, STROKE_TIP)


def complete_cue(scene, overlaid, marked_mask, is_logo=False):
    """Return the mask of a cue that vanishes from `scene`, and in which the segmenter is certain of `marked_mask`."""
    frame_rect = Rect(0, 0, *SHAPE[::-1])
    luma = np.where(CUE, 255, overlaid).astype(np.uint8)
    rect = bounds(CUE)
    track = Track(0, luma, luma, rect, CUE[rect.slices], CUE[rect.slices])
    track.add_colors(np.dstack([luma / np.float32(255)] * 3))
    for frame in [luma] * 3 + [scene.astype(np.uint8)] * 2:
        track.extend_forward(frame)
    maps = Segmentation(*np.float32([CUE, marked_mask, marked_mask])[:, *track.band.slices])
    complete_shape(track, maps, marked_mask[track.band.slices], frame_rect, 24, is_logo=is_logo)
    mask = np.zeros(SHAPE, bool)
    mask[track.band.slices] = maps.overlay > MASK_PROBABILITY
    return mask


def test_marked_scenery_that_stays_when_the_cue_vanishes_is_kept():
    scene = np.full(SHAPE, 120)
    mask = complete_cue(scene, scene, dilate(CUE, 14))
    assert mask[CUE].all()
    assert not mask[~dilate(CUE, 4)].any()


def test_logo_keeps_the_part_that_stays_when_its_letters_are_lost():
    scene = np.full(SHAPE, 120)
    marked_mask = dilate(CUE, 14)
    assert complete_cue(scene, scene, marked_mask, is_logo=True)[marked_mask].all()


def test_panel_does_not_extend_to_a_horizon_above_it():
    scene = np.where(np.arange(SHAPE[0])[:, None] < 54, 220, np.full(SHAPE, 150))
    panel = rasterize_rect(bounds(CUE).expand(7), SHAPE)
    marked_mask = rasterize_rect(bounds(panel).union(bounds(panel)._replace(y=54)), SHAPE)
    mask = complete_cue(scene, np.where(panel, 0.4 * scene, scene), marked_mask)
    assert mask[panel].all()
    assert not mask[~dilate(panel, 2)].any()
