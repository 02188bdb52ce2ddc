"""A hole that its own shot never reveals is filled from another shot, but only from one of the same camera setup."""

import cv2
import numpy as np
import pytest

from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_texture, crop_view
from vinpaint import pipeline
from vinpaint.media import ArrayClip
from vinpaint.methods.sltpvi import Sltpvi

BACKGROUND = create_texture(80, 120)
SCENE = crop_view(BACKGROUND, 4, 4)
HOLE = np.s_[24:48, 44:68]
SHOT_LENGTH = 8
LAST_SHOT = np.s_[40:]


def draw_object(image, offset=0):
    image = image.copy()
    image[27 + offset : 44 + offset, 47 + offset : 64 + offset] = create_texture(17, 17, seed=5)
    return image


def analyze_interview(last_shot, directory):
    """Analyze a masked shot of `SCENE` with an object, a cutaway, and `last_shot`, which is one frame or all 24."""
    frames = np.empty((64, *SCENE.shape), np.float32)
    frames[:] = create_texture(72, 112, seed=1)
    frames[:SHOT_LENGTH] = draw_object(SCENE)
    frames[LAST_SHOT] = last_shot
    masks = create_box_masks(frames)
    masks[SHOT_LENGTH:] = False
    clip = ArrayClip(frames)
    return clip, pipeline.analyze_clip(clip, masks, directory, span=range(len(frames)))


def replace_region(region, replacement):
    image = SCENE.copy()
    image[region] = replacement[region]
    return image


def test_same_setup_fills_hole_despite_shift_exposure_and_a_person(tmp_path):
    last_shot = 0.9 * crop_view(BACKGROUND, 5.5, 3)
    last_shot[30:, 88:] = 0.1
    clip, plan = analyze_interview(last_shot, tmp_path)
    rendered, *_ = pipeline.render_clip(clip, plan, Sltpvi(), frames=range(SHOT_LENGTH), seed=0)
    assert rendered.found == 1
    assert compute_masked_psnr(rendered.frame.to_array(), SCENE, create_box_masks(SCENE[None])[0]) > 30


OTHER_SCENE = create_texture(72, 112, seed=2)
REJECTED_SHOTS = {
    "similar_scene": 0.6 * SCENE + 0.4 * OTHER_SCENE,
    "same_only_near_hole": np.where(create_box_masks(SCENE[None], 30, 10, 52, 52)[0, ..., None], SCENE, OTHER_SCENE),
    "person_in_hole": replace_region(np.s_[36:, 50:75], OTHER_SCENE),
    "object_still_there": draw_object(SCENE),
    "object_moved": draw_object(SCENE, 3),
    "other_caption": cv2.putText((255 * SCENE).astype(np.uint8), "ab", (46, 42), 0, 0.5, (255, 255, 255), 2) / 255,
    "passing_object": np.stack([replace_region(HOLE, OTHER_SCENE)] * 14 + [SCENE] * 10),
}


@pytest.mark.parametrize("name", REJECTED_SHOTS)
def test_nonmatching_shot_is_not_used(name, tmp_path):
    _, plan = analyze_interview(REJECTED_SHOTS[name], tmp_path)
    assert plan.cuts[:2] == [SHOT_LENGTH, LAST_SHOT.start]
    assert plan.reference_specs == [[[]]]
