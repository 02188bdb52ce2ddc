"""Test the search for parts and shadows, given an object's masks."""

import cv2
import numpy as np
import pytest

from tests.helpers.moving_objects import BLUE, HEIGHT, RED, WIDTH, ObjectScene
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.detection.surroundings.detector import SurroundingsSettings, iter_surroundings
from vinpaint.masks.store import MaskStore
from vinpaint.media import ArrayClip
from vinpaint.utils.geometry import Rect

FRAME_COUNT = 12


def create_scene():
    scene = ObjectScene(FRAME_COUNT)
    scene.float_frames = 0.45 + 0.3 * scene.float_frames
    return scene


def find_surroundings(scene, object_masks, directory, shadows=True):
    objects, figures = (MaskStore(directory / name, Rect(0, 0, WIDTH, HEIGHT), FRAME_COUNT) for name in "ab")
    for index, mask in enumerate(object_masks):
        objects.write_mask(index, mask)
    analysis = SharedAnalysis(ArrayClip(scene.frames), directory).exclude_objects(objects)
    settings = SurroundingsSettings(parts=True, shadows=shadows, relights=False)
    return list(iter_surroundings(analysis, range(FRAME_COUNT), objects, figures, settings))


def test_detached_part_that_drops_out_for_one_frame_is_found(tmp_path):
    scene = create_scene()
    body = scene.add_object(range(50, 110, 5), radii=(12, 30))
    held = scene.add_object(range(78, 138, 5), y=30, colour=BLUE, radii=(4, 4))
    object_masks = body | held
    object_masks[6] = body[6]
    assert find_surroundings(scene, object_masks, tmp_path)[6].parts[held[6]].mean() > 0.9


def test_shadow_between_legs_is_found_during_a_wide_stride(tmp_path):
    scene = create_scene()
    object_masks, shadows = np.zeros((2, FRAME_COUNT, HEIGHT, WIDTH), np.uint8)
    for index, (mask, shadow) in enumerate(zip(object_masks, shadows, strict=True)):
        x = 30 + 9 * index
        stride = 24 if index == 6 else 4
        cv2.polylines(mask, [np.array([(x - stride, 75), (x, 35), (x, 10), (x, 35), (x + stride, 75)])], False, 1, 7)
        shadow[74:80, x - stride : x + 30] = 1
    object_masks, shadows = object_masks > 0, shadows > object_masks
    scene.float_frames[shadows] *= 0.5
    scene.float_frames[object_masks] = RED
    assert find_surroundings(scene, object_masks, tmp_path)[6].ground_hole[shadows[6]].mean() > 0.85


def test_lead_that_trails_across_shadow_is_filled_with_its_handle(tmp_path):
    scene = create_scene()
    x_positions = range(65, 65 + 7 * FRAME_COUNT, 7)
    leads = np.zeros((FRAME_COUNT, HEIGHT, WIDTH), np.uint8)
    for frame, lead, x in zip(scene.float_frames, leads, x_positions, strict=True):
        frame[55:66, x - 20 : x + 20] *= 0.75
        cv2.line(lead, (x, 55), (x - 30, 84), 1, 2)
        cv2.circle(lead, (x - 30, 84), 4, 1, cv2.FILLED)
    leads = leads > 0
    scene.float_frames[leads] = 0.1
    object_masks = scene.add_object(x_positions, y=30, radii=(16, 26))
    result = find_surroundings(scene, object_masks, tmp_path)[6]
    assert (result.parts | result.ground_hole | object_masks[6])[leads[6]].mean() > 0.9


@pytest.mark.parametrize(("min_reliability", "expected"), [(0, False), (2, True)])
def test_shadow_that_is_kept_is_still_rated(tmp_path, monkeypatch, min_reliability, expected):
    monkeypatch.setattr("vinpaint.detection.surroundings.detector._MIN_RELIABILITY", min_reliability)
    scene = create_scene()
    object_masks = scene.add_object(range(50, 110, 5), radii=(12, 30))
    assert find_surroundings(scene, object_masks, tmp_path, shadows=False)[6].has_unreliable_shadow == expected
