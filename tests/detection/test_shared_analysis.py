"""Test that the detectors of a job share one analysis of the clip."""

from collections import Counter

import numpy as np
import pytest

import vinpaint
from tests.helpers.moving_objects import HEIGHT, WIDTH, ObjectScene, format_box_prompt
from vinpaint.detection import background, moving_objects, shared_analysis
from vinpaint.media import ArrayClip

FRAME_COUNT = 10
"""A shot of this length has one background model per frame."""


@pytest.fixture
def counts(monkeypatch):
    """Count the decoded frames, the background models and the frames that are segmented by motion."""
    events = []
    decode_frames = ArrayClip._decode_frames

    def decode_and_count(clip, frame_range):
        for frame in decode_frames(clip, frame_range):
            events.append("decoded")
            yield frame

    def count_calls(module, name, event):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: events.append(event) or function(*arguments))

    monkeypatch.setattr(ArrayClip, "_decode_frames", decode_and_count)
    count_calls(background, "_build_model", "models")
    count_calls(moving_objects, "_segment_moving_pixels", "segmented")
    return lambda: Counter(events)


@pytest.fixture
def scene():
    scene = ObjectScene(FRAME_COUNT)
    scene.add_object(range(30, 30 + 8 * FRAME_COUNT, 8))
    return scene


def test_box_moving_and_shadow_share_one_decode_and_one_background(scene, counts):
    box = format_box_prompt(scene.object_masks[0][0])
    vinpaint.remove_object(scene.frames, boxes=[box], segmenter="grabcut", moving=True, shadow=True, method="sltpvi")
    assert counts()["models"] == counts()["segmented"] == FRAME_COUNT
    # The cuts, the tracker, the shared analysis and the pipeline. The tracker also reads its prompt's neighbors.
    assert counts()["decoded"] // FRAME_COUNT == 4


@pytest.mark.parametrize("cached_frame_count", [0, 3, 100])
def test_result_does_not_depend_on_the_cache_limit(scene, tmp_path, monkeypatch, cached_frame_count):
    max_bytes = cached_frame_count * 3 * WIDTH * HEIGHT
    monkeypatch.setattr(shared_analysis, "_MAX_IMAGE_CACHE_BYTES", max_bytes)
    monkeypatch.setattr(shared_analysis, "_MAX_MODEL_CACHE_BYTES", max_bytes)
    frames = scene.frames[:6]
    analysis = shared_analysis.SharedAnalysis(ArrayClip(frames), tmp_path)
    expected = list(background.attach_backgrounds(frames[1:], background.build_sample_models(frames[1:], 1)))
    for _ in range(2):
        for frame, expected_frame in zip(analysis.iter_frames(range(1, 6)), expected, strict=True):
            np.testing.assert_equal(frame, expected_frame)
    assert all(path.stat().st_size <= max_bytes for path in tmp_path.iterdir())
