"""Test the tracking of prompted objects on synthetic scenes."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from tests.helpers.clips import write_video
from tests.helpers.moving_objects import (
    BLUE,
    HEIGHT,
    WIDTH,
    ObjectScene,
    compute_mask_iou,
    format_box_prompt,
    run_detection,
)
from vinpaint.detection.protocol import DetectionContext
from vinpaint.detection.tracking import FrameSegmenter, ObjectTracker, Prompt, frame_segmenter, grabcut, parse_prompts
from vinpaint.errors import InputError
from vinpaint.media import ArrayClip, open_clip
from vinpaint.utils.hub import SAM_REPOSITORY

OFFSCREEN_X = -40
CENTER_Y = 48


def track_objects(frames, *boxes, points=(), excludes=(), painted=(), segmenter="grabcut", **options):
    """Return the stacked masks and the `DetectionResult` for the given prompts."""
    detector = ObjectTracker(
        FrameSegmenter(ArrayClip(frames), segmenter), parse_prompts(boxes, points, excludes, painted)
    )
    return run_detection(detector.detect, frames, **options)


@pytest.mark.parametrize("prompt_kind", ["box", "point", "painted"])
def test_tracks_forward_and_backward_during_pan(prompt_kind):
    scene = ObjectScene(11, [(2 * index, 0) for index in range(11)])
    expected = scene.add_object(range(50, 94, 4))
    boxes = [format_box_prompt(expected[5], 5)] if prompt_kind == "box" else []
    points = ["70,48@5"] if prompt_kind == "point" else []
    painted = [(None, expected[5], 5)] if prompt_kind == "painted" else []
    masks, result = track_objects(scene.frames, *boxes, points=points, painted=painted)
    assert min(map(compute_mask_iou, masks, expected, strict=True)) > 0.75
    assert [(item.name, item.first, item.last) for item in result.finds] == [("object 1", 0, 10)]
    assert not result.misses


def test_tracks_static_object_and_ignores_identical_one():
    scene = ObjectScene(6)
    expected = scene.add_object([40] * 6)
    distractor = scene.add_object([110] * 6)
    masks, _ = track_objects(scene.frames, format_box_prompt(expected[0]))
    assert compute_mask_iou(masks, expected) > 0.85
    assert not masks[distractor].any()


def test_redetects_object_after_occlusion():
    scene = ObjectScene(24)
    expected = scene.add_object(range(22, 142, 5))
    scene.add_occluder(55, 105)
    masks, result = track_objects(scene.frames, format_box_prompt(expected[0]))
    assert masks[expected].mean() > 0.9
    assert not masks[11:13].any()
    assert not result.misses
    assert any("hidden" in notice for notice in result.notices)


def test_exit_and_reentry_at_opposite_edge_is_not_a_miss():
    scene = ObjectScene(26)
    expected = scene.add_object([*range(120, 184, 8), *[OFFSCREEN_X] * 6, *range(-12, 84, 8)])
    masks, result = track_objects(scene.frames, format_box_prompt(expected[0]))
    assert masks[expected].mean() > 0.9
    assert not masks[9:13].any()
    assert len(result.finds) == 2
    assert result.misses == []
    _, exit_only_result = track_objects(scene.frames[:12], format_box_prompt(expected[0]))
    assert not exit_only_result.misses


def test_lost_track_reports_frame_range():
    scene = ObjectScene(12)
    expected = scene.add_object([60, 62, 64, 66, 68, *[OFFSCREEN_X] * 7])
    masks, result = track_objects(scene.frames, format_box_prompt(expected[0]))
    assert not masks[6:].any()
    assert len(result.misses) == 1
    assert "object 1 was lost in frames" in result.misses[0]
    assert "-11" in result.misses[0]


def test_prompt_on_uniform_frame_is_a_miss():
    masks, result = track_objects(np.full((4, 64, 96, 3), 90, np.uint8), "30,20,20,20@1")
    assert not masks.any()
    assert result.misses == ["nothing was found for object 1 on frame 1"]


def test_later_prompt_with_same_name_resumes_track_in_both_directions():
    scene = ObjectScene(14)
    red_masks = scene.add_object([*range(30, 45, 3), *[OFFSCREEN_X] * 9])
    blue_masks = scene.add_object([*[OFFSCREEN_X] * 5, *range(100, 127, 3)], CENTER_Y, BLUE)
    boxes = format_box_prompt(red_masks[0], 0, "a"), format_box_prompt(blue_masks[12], 12, "a")
    masks, result = track_objects(scene.frames, *boxes)
    assert masks[red_masks | blue_masks].mean() > 0.9
    assert not result.misses


def test_exclusion_removes_part_and_preserves_other_tracks():
    scene = ObjectScene(8)
    target = scene.add_object(range(40, 64, 3))
    adjacent = scene.add_object(range(60, 84, 3), CENTER_Y, BLUE)
    distant = scene.add_object(range(130, 138), y=20, radii=(8, 8))
    boxes = format_box_prompt(target[0] | adjacent[0]), format_box_prompt(distant[0])
    masks_without_exclusion, _ = track_objects(scene.frames, *boxes)
    assert masks_without_exclusion[adjacent].mean() > 0.8
    masks, _ = track_objects(scene.frames, *boxes, excludes=["74,48@4"])
    assert masks[4:][adjacent[4:]].mean() < 0.2
    assert masks[target].mean() > 0.85
    assert masks[distant].mean() > 0.8


def test_brush_corrections_modify_the_mask_of_their_frame_and_are_tracked():
    scene = ObjectScene(6)
    target = scene.add_object(range(40, 58, 3))
    erased = scene.add_object(range(60, 78, 3), CENTER_Y, BLUE)
    painted = scene.add_object(range(40, 58, 3), y=72, radii=(8, 9))
    segmenter = FrameSegmenter(ArrayClip(scene.frames), "grabcut")
    prompts = [
        *parse_prompts(painted=[("a", target[0] | erased[0], 0)]),
        Prompt("--paint", "a", "a", 2, painted_mask=painted[2]),
        Prompt("--erase", "a", "a", 2, painted_mask=erased[2]),
    ]
    corrected = segmenter.segment_frame(2, prompts[1:], tracked_mask=target[2] | erased[2])
    assert np.array_equal(corrected, target[2] | painted[2])
    masks, _ = run_detection(ObjectTracker(segmenter, prompts).detect, scene.frames)
    assert masks[2][painted[2]].all()
    assert not masks[2][erased[2]].any()
    assert compute_mask_iou(masks[3:], (target | painted)[3:]) > 0.75


def test_track_ends_at_cut_with_notice():
    scene = ObjectScene(8)
    expected = scene.add_object(range(50, 74, 3))
    masks, result = track_objects(scene.frames, format_box_prompt(expected[0]), cuts=[4])
    assert masks.any(axis=(1, 2)).tolist() == [True] * 4 + [False] * 4
    assert not result.misses
    assert any("frames 0-3" in notice for notice in result.notices)
    box_per_shot = format_box_prompt(expected[0], 0, "a"), format_box_prompt(expected[6], 6, "a")
    masks, _ = track_objects(scene.frames, *box_per_shot, cuts=[4])
    assert compute_mask_iou(masks, expected) > 0.8


def test_prompt_frame_defaults_to_start_of_span():
    scene = ObjectScene(8)
    expected = scene.add_object(range(30, 126, 12))
    masks, _ = track_objects(scene.frames, format_box_prompt(expected[5]), span=range(5, 8))
    assert not masks[:5].any()
    assert compute_mask_iou(masks[5:], expected[5:]) > 0.75


def test_preview_reads_prompts_in_display_coordinates(tmp_path):
    scene = ObjectScene(4)
    expected = scene.add_object(range(50, 66, 4))
    clip = open_clip(write_video(tmp_path / "wide.mp4", scene.frames, sample_aspect=Fraction(2), crf="10"))
    detector = ObjectTracker(FrameSegmenter(clip, "grabcut"), parse_prompts(["88,30,56,38@2"]))
    context = DetectionContext(clip, range(4), lambda: pytest.fail("a preview must not detect cuts"), tmp_path)
    masks = detector.detect_preview(context, [0])
    assert list(masks) == [2]
    assert compute_mask_iou(masks[2], expected[2]) > 0.75


@pytest.mark.parametrize(("height", "width", "frame_count"), [(2, 2, 3), (9, 200, 3), (120, 7, 2), (40, 40, 1)])
def test_accepts_extreme_clip_and_box_sizes(height, width, frame_count):
    frames = np.random.default_rng(0).integers(0, 256, (frame_count, height, width, 3), np.uint8)
    masks, result = track_objects(frames, "-5,-5,999,999", "0,0,1,1", points=[f"a={width - 1},{height - 1}"])
    assert masks.any()
    assert result.finds


def test_memory_is_independent_of_clip_length(monkeypatch):
    monkeypatch.setattr(grabcut, "_CROP_AREA", 48 * 48)

    def measure_peak_bytes(frame_count):
        scene = ObjectScene(frame_count)
        box = format_box_prompt(scene.add_object([60] * frame_count)[0])

        def trace_detection(context, store):
            tracemalloc.start()
            try:
                ObjectTracker(FrameSegmenter(context.clip, "grabcut"), parse_prompts([box])).detect(context, store)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

        _, peak_bytes = run_detection(trace_detection, scene.frames)
        return peak_bytes

    frame_bytes = WIDTH * HEIGHT * 3
    assert measure_peak_bytes(60) < measure_peak_bytes(12) + 12 * frame_bytes


@pytest.mark.parametrize(
    ("point", "options", "message"),
    [
        ("160,5", {}, "outside the frame"),
        ("5,5@4", {}, "the clip has only frames 0-3"),
        ("5,5@0", {"span": range(1, 4)}, "the job covers only frames 1-3"),
    ],
)
def test_rejects_out_of_range_prompts(point, options, message):
    with pytest.raises(InputError, match=message):
        track_objects(ObjectScene(4).frames, points=[point], **options)


def test_without_transformers_auto_reports_grabcut_and_sam_is_rejected(monkeypatch):
    monkeypatch.setattr(frame_segmenter, "find_spec", lambda name: None)
    frames = ObjectScene(1).frames
    _, result = track_objects(frames, "20,20,30,30", segmenter="auto")
    assert "grabcut" in result.notices[0]
    with pytest.raises(InputError, match="'track' extra"):
        track_objects(frames, "20,20,30,30", segmenter="sam")


def test_unloadable_model_raises_instead_of_falling_back(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(InputError, match=r"not SAM 2.*--segmenter grabcut"):
        track_objects(ObjectScene(1).frames, "20,20,30,30", segmenter=str(tmp_path))


def test_sam_tracks_object_without_console_output(capfd):
    pytest.importorskip("transformers")
    scene = ObjectScene(4)
    expected = scene.add_object(range(50, 74, 6))
    masks, result = track_objects(scene.frames, format_box_prompt(expected[0]), segmenter="auto")
    assert min(map(compute_mask_iou, masks, expected, strict=True)) > 0.8
    assert result.notices == [f"objects were segmented by {SAM_REPOSITORY}"]
    assert capfd.readouterr() == ("", "")
