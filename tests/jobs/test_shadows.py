"""Test that an object's shadow and reflection are removed with it, and no other."""

import json

import cv2
import numpy as np
import pytest

import vinpaint
from tests.helpers.moving_objects import ObjectScene
from vinpaint.masks.morphology import grow_mask

FRAME_COUNT = 14
X_POSITIONS = range(25, 25 + 8 * FRAME_COUNT, 8)


def create_scene(camera_speed=0):
    scene = ObjectScene(FRAME_COUNT, [(camera_speed * index, 0) for index in range(FRAME_COUNT)])
    scene.float_frames = 0.45 + 0.3 * scene.float_frames
    return scene


def draw_shadow(scene, x_positions, y=66, radii=(18, 5), illumination=0.5, blur_sigma=0.1):
    """Darken an ellipse in each frame of `scene`, centered at its value in `x_positions`, and return the masks."""
    masks = np.zeros(scene.float_frames.shape[:3], np.float32)
    for frame, mask, x in zip(scene.float_frames, masks, x_positions, strict=True):
        cv2.ellipse(mask, (x, y), radii, 0, 0, 360, 1, cv2.FILLED)
        frame *= 1 - (1 - illumination) * cv2.GaussianBlur(mask, (0, 0), blur_sigma)[..., None]
    return masks > 0


def detect_masks(scene, object_masks, **options):
    return vinpaint.remove_object(scene.frames, mask=object_masks, shadow=True, detect_only=True, **options)


@pytest.mark.parametrize(("object_speed", "camera_speed"), [(6, 0), (3, 3), (0, 0)])
def test_given_mask_gains_only_attached_shadow(object_speed, camera_speed):
    scene = create_scene(camera_speed)
    x_positions = [25 + object_speed * index for index in range(FRAME_COUNT)]
    attached_shadow = draw_shadow(scene, [x + 14 for x in x_positions])
    unrelated_shadow = draw_shadow(scene, [140 - 6 * index for index in range(FRAME_COUNT)], y=90)
    object_masks = scene.add_object(x_positions)
    masks = detect_masks(scene, object_masks, grow=1)
    assert masks[object_masks].all()
    assert masks[attached_shadow].mean() > 0.95
    assert not masks[unrelated_shadow].any()


def draw_dark_box(scene, x_positions, top, size, illumination):
    """Darken a rectangle of `size`, a (width, height), in each frame of `scene`, and return the masks."""
    masks = np.zeros(scene.float_frames.shape[:3], bool)
    for mask, x in zip(masks, x_positions, strict=True):
        mask[top : top + size[1], max(x, 0) : max(x + size[0], 0)] = True
    scene.float_frames[masks] *= illumination
    return masks


def test_dark_vehicle_that_touches_shadow_is_not_masked():
    scene = create_scene()
    shadow = draw_shadow(scene, [x + 14 for x in X_POSITIONS])
    vehicle = draw_dark_box(scene, [150 - 12 * index for index in range(FRAME_COUNT)], 70, (22, 14), 0.5)
    masks = detect_masks(scene, scene.add_object(X_POSITIONS), grow=0)
    assert masks[shadow].mean() > 0.9
    assert masks[:, 78:][vehicle[:, 78:]].mean() < 0.02


def test_shadow_in_dense_traffic_stays_with_warning(tmp_path):
    scene = create_scene()
    draw_shadow(scene, [x + 14 for x in X_POSITIONS])
    for start in range(0, 360, 45):
        draw_dark_box(scene, [start - 13 * index for index in range(FRAME_COUNT)], 70, (14, 14), 0.4)
    object_masks = scene.add_object(X_POSITIONS)
    masks = detect_masks(scene, object_masks, grow=0, report=tmp_path / "report.json")
    assert masks.sum() < 1.05 * object_masks.sum()
    (warning,) = json.loads((tmp_path / "report.json").read_text())["warnings"]
    assert (warning["kind"], warning["first"], warning["last"]) == ("leftover", 0, FRAME_COUNT - 1)
    assert "the shadow stays" in warning["message"]


def test_mask_of_object_without_shadow_is_almost_unchanged():
    scene = create_scene()
    object_masks = scene.add_object(X_POSITIONS)
    object_masks[-3:] = False
    masks = detect_masks(scene, object_masks, grow=0)
    assert masks.sum() < 1.05 * object_masks.sum()
    assert not masks[-3:].any()


def test_soft_shadow_of_tracked_object_is_relit_unless_no_shadow_is_set():
    scene = create_scene()
    scene.float_frames[:, 70] = 0.95  # A line on the ground.
    expected = scene.frames
    shadow = draw_shadow(scene, X_POSITIONS, y=68, radii=(22, 9), illumination=0.7, blur_sigma=3)
    object_masks = scene.add_object(X_POSITIONS)
    shadow &= ~np.stack([grow_mask(mask, 6) for mask in object_masks])
    options = {"mask": (object_masks[0], 0), "segmenter": "grabcut", "method": "sltpvi"}
    result = vinpaint.remove_object(scene.frames, **options)
    assert np.abs(result.astype(int) - expected)[shadow].mean() < 3
    assert vinpaint.remove_object(scene.frames, no_shadow=True, detect_only=True, **options)[shadow].mean() < 0.1


def test_relighting_keeps_what_only_the_shadowed_frame_shows():
    scene = create_scene()
    scene.float_frames[6, 72, 78] = 0.98
    draw_shadow(scene, X_POSITIONS, y=68, radii=(22, 9), illumination=0.7, blur_sigma=3)
    object_masks = scene.add_object(X_POSITIONS)
    result = vinpaint.remove_object(scene.frames, mask=object_masks, shadow=True, grow=1)
    assert result[6, 72, 78].min() > 230


def test_reflection_is_masked():
    scene = create_scene()
    object_masks = scene.add_object(X_POSITIONS, y=30)
    reflection = np.zeros_like(object_masks)
    reflection[:, 47:94] = object_masks[:, 46::-1]
    scene.float_frames[reflection] += 0.25 * (np.float32([1, 0, 0]) - scene.float_frames[reflection]) + [0.1, 0, 0]
    assert detect_masks(scene, object_masks, grow=1)[reflection].mean() > 0.95
