"""Test the detection of moving objects under several kinds of camera motion."""

import numpy as np
import pytest

from tests.helpers.moving_objects import BLUE, HEIGHT, WIDTH, ObjectScene, run_detection
from tests.helpers.synthetic import create_texture
from vinpaint.detection.moving_objects import MovingObjectDetector
from vinpaint.media import ArrayClip

FRAME_COUNT = 20
CAMERA_OFFSETS = {
    "fixed": None,
    "hand-held": np.random.default_rng(1).normal(0, 1.2, (FRAME_COUNT, 2)).tolist(),
    "panning": [(2.5 * index, 0.3 * index) for index in range(FRAME_COUNT)],
}


def detect_moving_objects(frames, **options):
    """Return the stacked masks and the `DetectionResult` for `frames`."""
    return run_detection(MovingObjectDetector(ArrayClip(frames)).detect, frames, **options)


@pytest.mark.parametrize("camera", CAMERA_OFFSETS)
def test_detects_whole_objects_with_and_without_texture(camera):
    scene = ObjectScene(FRAME_COUNT, CAMERA_OFFSETS[camera])
    textureless_masks = scene.add_object(range(20, 120, 5), y=25, texture_contrast=0)
    expected = textureless_masks | scene.add_object(range(140, 20, -6), 72, BLUE)
    masks, result = detect_moving_objects(scene.frames)
    assert masks[expected].mean() > 0.95
    assert masks.sum() < 2 * expected.sum()
    assert [(item.kind, item.first, item.last) for item in result.finds] == [("moving", 0, FRAME_COUNT - 1)]


@pytest.mark.parametrize("camera", CAMERA_OFFSETS)
def test_ignores_noise_and_exposure_changes(camera):
    scene = ObjectScene(FRAME_COUNT, CAMERA_OFFSETS[camera])
    scene.float_frames *= np.where(np.arange(FRAME_COUNT) < 8, 1.1, 0.7).astype(np.float32)[:, None, None, None]
    scene.float_frames += np.random.default_rng(2).normal(0, 0.015, scene.float_frames.shape)
    masks, result = detect_moving_objects(scene.frames)
    assert not masks.any()
    assert result.misses == ["nothing moves against the background in frames 0-19"]


def test_ignores_parallax():
    scene = ObjectScene(FRAME_COUNT, [(index, 0) for index in range(FRAME_COUNT)])
    foreground = create_texture(HEIGHT, WIDTH + 3 * FRAME_COUNT, 5)
    for index, frame in enumerate(scene.float_frames):
        frame[64:] = foreground[64:, 3 * index : 3 * index + WIDTH]
    masks, _ = detect_moving_objects(scene.frames)
    assert masks.mean() < 0.005


def test_detects_stopped_object_only_after_it_arrives():
    scene = ObjectScene(FRAME_COUNT)
    expected = scene.add_object([-30, 0, 25, 50, *[75] * 16])
    masks, _ = detect_moving_objects(scene.frames)
    assert masks[expected].mean() > 0.95
    assert not masks[0].any()


def test_ignores_cuts():
    frames = np.concatenate([ObjectScene(6, seed=seed).frames for seed in (0, 1)])
    masks, _ = detect_moving_objects(frames, cuts=[6])
    assert not masks.any()


def test_preview_returns_requested_frames():
    scene = ObjectScene(FRAME_COUNT)
    expected = scene.add_object(range(40, 100, 3), texture_contrast=0.8)
    _, masks = run_detection(
        lambda context, _: MovingObjectDetector(context.clip).detect_preview(context, [0, 9]), scene.frames
    )
    assert list(masks) == [0, 9]
    assert all(mask[expected[index]].mean() > 0.7 and mask.mean() < 0.2 for index, mask in masks.items())


@pytest.mark.parametrize(("frame_count", "height", "width"), [(3, 2, 2), (3, 9, 200), (1, 40, 40)])
def test_accepts_extreme_clip_sizes(frame_count, height, width):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    _, result = detect_moving_objects(np.stack([image] * frame_count))
    assert result.misses
