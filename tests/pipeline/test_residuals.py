"""A masked object is not copied back from frames whose mask misses it, and brief damage is still copied over."""

import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import write_images
from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_pan, create_texture
from vinpaint import methods, pipeline
from vinpaint.bitmaps import dilate
from vinpaint.media import ArrayClip
from vinpaint.pipeline import windows
from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.pipeline.residuals import ResidualSearch
from vinpaint.pipeline.residuals.releases import find_releases
from vinpaint.utils.geometry import Rect

RED = np.float32([1, 0, 0])
FRAME_COUNT = 14


def make_background(speed=0, frame_count=FRAME_COUNT):
    """Return a green-grey texture, in which any red is the object's."""
    return create_pan(frame_count, speed).mean(axis=3, keepdims=True) * np.float32([0.8, 1, 0.8])


def draw_square(background, speed=0):
    """Return the frames with a red square that moves right by `speed` pixels a frame, and its masks."""
    masks = np.stack(
        [create_box_masks(background[:1], 30 + speed * index, 26, 18, 18)[0] for index in range(len(background))]
    )
    return np.where(masks[..., None], RED, background), masks


def select_frames(masks, indices):
    return masks & np.isin(np.arange(len(masks)), indices)[:, None, None]


def measure_redness(frames, masks):
    return (frames[..., 0] - frames[..., 1])[masks].max()


def fill_clip(frames, masks, method="sltpvi", *, interlaced=False, **analysis_options):
    """Return the filled frames, the plan and each frame's confidence."""
    clip = ArrayClip(frames.copy())
    if interlaced:
        clip.interlaced = True
    method = methods.create_method(method) if isinstance(method, str) else method
    span = range(len(frames))
    with tempfile.TemporaryDirectory() as work_directory:
        needs = methods.get_needs(method)
        plan = pipeline.analyze_clip(clip, masks, Path(work_directory), span=span, needs=needs, **analysis_options)
        plan = pickle.loads(pickle.dumps(replace(plan, iter_frames=clip.iter_frames)))  # As a worker receives it.
        rendered = list(pipeline.render_clip(clip, plan, method, frames=span, seed=0))
    result = np.stack([frame.frame.to_array() for frame in rendered])
    assert_array_equal(result[~masks], frames[~masks])
    return result, plan, [frame.confidence for frame in rendered]


def find_residuals(frames, masks, chunk_length=4):
    """Return the residuals outside `masks`, as a bool array of the same shape."""
    clip = ArrayClip(frames)
    with tempfile.TemporaryDirectory() as work_directory:
        holes = HoleStore(Path(work_directory), Rect(0, 0, clip.width, clip.height), len(frames), 2)
        search = ResidualSearch(holes, len(frames))
        for frame, mask in zip(clip.iter_frames(), masks, strict=True):
            holes.append_mask(frame.index, mask)
            search.add_frame(frame)
        search.track_backwards(0, clip.iter_frames, chunk_length)
        return np.stack([holes.residuals.read_mask(index) for index in range(len(frames))]) & ~masks


@pytest.mark.parametrize(
    ("masked_indices", "camera_speed", "object_speed"),
    [
        (range(13), 0, 0),
        (range(1, 14), 0, 0),
        (range(5, 9), 0, 0),
        ([6], 0, 0),
        ([*range(6), *range(7, 14)], 0, 0),
        (range(4, 10), 2, 0),
        (range(4, 10), 2, -2),
        (range(4, 10), 0, 3),
    ],
)
def test_object_is_not_copied_from_unmasked_frames(masked_indices, camera_speed, object_speed):
    frames, masks = draw_square(make_background(camera_speed), object_speed)
    masks = select_frames(masks, masked_indices)
    assert measure_redness(fill_clip(frames, masks)[0], masks) < 0.05
    assert measure_redness(fill_clip(frames, masks, finds_residuals=False)[0], masks) > 0.5


@pytest.mark.parametrize(("method", "interlaced"), [("auto", False), ("hstvi", False), ("sltpvi", True)])
def test_other_methods_and_fields_do_not_copy_the_object(method, interlaced):
    frames, masks = draw_square(make_background(frame_count=6))
    masks = select_frames(masks, [2, 3])
    result, _, confidences = fill_clip(frames, masks, method, interlaced=interlaced)
    assert measure_redness(result, masks) < 0.1
    assert max(confidences[2:4]) < 0.2


def test_brief_broad_mask_is_not_tweened_from_the_object():
    background = create_texture(140, 160).mean(axis=2, keepdims=True) * np.float32([0.8, 1, 0.8])
    masks = create_box_masks(np.stack([background] * 5), 40, 30, 80, 80)
    frames = np.where(masks[..., None], RED, background)
    masks = select_frames(masks, [2])
    assert measure_redness(fill_clip(frames, masks, "auto")[0], masks) < 0.05


def test_method_that_cannot_invent_uses_frames_without_the_object_or_fails():
    background = make_background()
    frames, masks = draw_square(background)
    masks = select_frames(masks, range(4, 8))
    with pytest.raises(vinpaint.InputError, match="still show the masked object"):
        fill_clip(frames, masks, "d2gplvm")
    frames[9:] = background[9:]
    assert compute_masked_psnr(fill_clip(frames, masks, "d2gplvm")[0], background, masks) > 35


def test_windows_and_references_skip_the_object_and_use_the_background(monkeypatch):
    monkeypatch.setattr(windows, "_MAX_WINDOW_FRAMES", 10)
    background = make_background(frame_count=50)
    frames, masks = draw_square(background)
    frames[45:] = background[45:]
    masks = select_frames(masks, range(12, 30))
    result, plan, _ = fill_clip(frames, masks)
    assert len(plan.windows) > 1
    assert min(spec.frame_index for window in plan.reference_specs for region in window for spec in region) >= 45
    assert compute_masked_psnr(result, background, masks) > 35


def test_background_in_a_large_box_is_still_copied():
    background = make_background()
    objects = create_box_masks(background, 50, 32, 8, 8)
    masks = select_frames(create_box_masks(background, 20, 14, 72, 44), range(4, 10))
    result, _, _ = fill_clip(np.where(objects[..., None], RED, background), masks)
    assert measure_redness(result, masks) < 0.05
    assert compute_masked_psnr(result, background, masks & ~create_box_masks(background, 36, 18, 36, 36)) > 35


def test_part_that_the_mask_misses_is_not_copied():
    background = make_background()
    frames, masks = draw_square(background, 3)
    parts = np.stack([create_box_masks(background[:1], 48 + 3 * index, 30, 14, 8)[0] for index in range(FRAME_COUNT)])
    frames[parts] = RED
    masks |= select_frames(parts, [*range(4), *range(7, FRAME_COUNT)])
    assert measure_redness(fill_clip(frames, masks)[0], select_frames(masks, range(7, FRAME_COUNT))) < 0.05
    assert find_residuals(frames, masks)[parts & ~masks].all()


@pytest.mark.parametrize("level", [1.0, 0.0])
def test_running_timestamp_is_a_residual_whatever_its_digits(level):
    background = make_background()
    glyphs = np.zeros(background.shape[:3], np.uint8)
    for index, glyph in enumerate(glyphs):
        cv2.putText(glyph, f"{index // 5}:{37 * index % 60:02}", (30, 42), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255, 2)
    frames = background + (glyphs[..., None] / np.float32(255)) * (level - background)
    masks = select_frames(create_box_masks(background, 26, 24, 56, 24), range(5, 9))
    assert find_residuals(frames, masks)[(glyphs > 0) & ~masks].all()


@pytest.mark.parametrize(("speed", "margin_px"), [(0, 0), (0, 4), (2, 16)])
def test_object_with_the_colours_of_its_background_is_a_residual(speed, margin_px):
    frames = create_pan(8, 0)
    objects = np.stack(
        [create_box_masks(frames[:1], 36 + speed * index, 24, 24, 24)[0] for index in range(len(frames))]
    )
    for frame, mask in zip(frames, objects, strict=True):
        frame[mask] = frames[0, :24, :24].reshape(-1, 3)
    masks = select_frames(np.stack([dilate(mask, margin_px) for mask in objects]), [3, 4])
    assert find_residuals(frames, masks)[objects & ~masks].mean() > 0.99


@pytest.mark.parametrize("camera_speed", [0, 2])
@pytest.mark.parametrize("content", ["object", "black", "stain", "stale", "background"])
def test_brief_damage_and_plain_background_are_filled_from_adjacent_frames(content, camera_speed):
    background = make_background(camera_speed)
    masks = select_frames(create_box_masks(background), range(5, 8))
    contents = {"object": RED, "black": 0, "stain": 0.6 * background, "stale": background[4], "background": background}
    frames = np.where(masks[..., None], contents[content], background).astype(np.float32)
    result, plan, _ = fill_clip(frames, masks)
    assert plan.notices == []
    assert compute_masked_psnr(result, background, masks) > 35


def test_colorful_texture_has_few_false_positives():
    frames = create_pan(2, 1, height=140, width=200)
    corners = np.random.default_rng(0).integers(10, 80, (20, 2))
    found = [find_residuals(frames, select_frames(create_box_masks(frames, x, y), [0])).any() for x, y in corners]
    assert sum(found) <= 4


def test_residual_ends_with_the_object():
    background = make_background()
    frames, objects = draw_square(background)
    objects = select_frames(objects, range(2, 12))
    residuals = find_residuals(np.where(objects[..., None], frames, background), select_frames(objects, [6, 7]), 2)
    assert np.flatnonzero(residuals.any(axis=(1, 2))).tolist() == [2, 3, 4, 5, 8, 9, 10, 11]


def test_temporarily_occluded_object_is_found_again():
    background = make_background()
    frames, objects = draw_square(background)
    frames[6:9] = background[6:9]
    residuals = find_residuals(frames, select_frames(objects, range(4)))
    assert np.flatnonzero(residuals.any(axis=(1, 2))).tolist() == [4, 5, *range(9, FRAME_COUNT)]


def test_translating_mask_releases_nothing_and_vanishing_mask_releases_all(tmp_path):
    rng = np.random.default_rng(0)
    holes = HoleStore(tmp_path, Rect(0, 0, 161, 123), 60, 2)
    for index in range(0, 60, 3):
        mask = np.zeros((123, 161), np.uint8)
        cv2.ellipse(mask, (rng.integers(50, 70, 2).tolist(), rng.integers(8, 50, 2).tolist(), 30), 1, cv2.FILLED)
        mask = mask.view(bool)
        for offset, frame_mask in enumerate(
            [mask, np.roll(mask, rng.integers(-12, 13, 2), (0, 1)), np.zeros_like(mask)]
        ):
            holes.append_mask(index + offset, frame_mask)
        assert find_releases(holes, index, index + 1) == []
        (release,) = find_releases(holes, index, index + 2)
        assert release.crop.rect == holes.get_bounds(index)
        assert_array_equal(release.crop.mask, mask[release.crop.rect.slices])


@pytest.mark.parametrize(
    ("job", "options", "expected_frames"),
    [
        (vinpaint.inpaint, {"boxes": ["28,24,22,22@5-8"]}, "frames 0-4, frames 9-13:"),
        (vinpaint.remove_object, {"box_file": "keys.csv"}, "frame 13:"),
        (vinpaint.inpaint, {"mask": "gap"}, "frame 6:"),
        (vinpaint.restore, {"mask": "gap"}, "frame 6:"),
    ],
)
def test_report_names_the_frames_and_has_low_confidence(working_directory, job, options, expected_frames):
    frames, masks = draw_square(make_background())
    write_images(working_directory / "red", (frames * 255).astype(np.uint8))
    write_images(working_directory / "gap", select_frames(masks, [*range(6), *range(7, FRAME_COUNT)]))
    (working_directory / "keys.csv").write_text("0,30,26,18,18\n12,30,26,18,18\n")
    report = job("red", "out/", **options)
    assert any(f"visible outside the mask on {expected_frames}" in notice for notice in report["notices"])
    assert max(frame["confidence"] or 0 for frame in report["frames"]) < 0.2
