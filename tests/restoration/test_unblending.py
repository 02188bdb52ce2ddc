"""Unblending: the estimation of a matte from arrays, and its step in `remove_object` with given detections."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vinpaint
from tests.helpers.clips import decode_video, read_images, write_video
from tests.helpers.synthetic import compute_masked_psnr, create_texture, crop_view
from vinpaint.bitmaps import bounds, close_with_disk, dilate, rasterize_rect
from vinpaint.detection.overlay import Overlay, OverlayLayers
from vinpaint.detection.overlays import OverlayDetector
from vinpaint.detection.overlays.output_check import OutputCheck
from vinpaint.media import ArrayClip, open_clip
from vinpaint.restoration.unblending import estimation, plan_unblending
from vinpaint.restoration.unblending.estimation import estimate_matte
from vinpaint.utils.geometry import Rect

SHAPE = 96, 176
WHITE = 1, 1, 1
BLACK = 0, 0, 0
NO_TEXT = np.zeros(SHAPE, bool)
PANEL = rasterize_rect(Rect(30, 28, 116, 40), SHAPE)
BAND = rasterize_rect(Rect(0, 28, SHAPE[1], 40), SHAPE)
ROUNDED_PANEL = ~close_with_disk(~PANEL, 12)


def draw_glyphs(text, size, origin):
    canvas = np.zeros(SHAPE, np.uint8)
    cv2.putText(canvas, text, origin, (255,), cv2.FontFace("sans"), size, 800)
    return canvas / np.float32(255)


LOGO = draw_glyphs("TV8", 60, (28, 70))
LOGO_MASK = dilate(LOGO > 0, 3)
CAPTION = draw_glyphs("Hello", 18, (62, 54))
CAPTION_MASK = dilate(CAPTION > 0, 2)


def create_background(frame_count=6, speed=0):
    texture = 0.2 + 0.6 * cv2.GaussianBlur(create_texture(SHAPE[0], 2 * SHAPE[1]), (0, 0), 1.5)
    return np.stack([crop_view(texture, speed * index, 0, *SHAPE) for index in range(frame_count)])


def composite(frames, alpha, color):
    return frames + np.float32(alpha)[..., None] * (np.float32(color) - frames)


def unblend_frames(matte, frames):
    return np.stack([matte.unblend_image(frame) for frame in frames])


def measure_psnr(result, truth, mask):
    return compute_masked_psnr(result, truth, np.broadcast_to(mask, truth.shape[:3]))


@pytest.mark.parametrize("speed", [0, 7])
@pytest.mark.parametrize(("opacity", "color"), [(0.3, WHITE), (0.5, BLACK), (0.6, (0.1, 0.3, 0.95))])
def test_logo_is_inverted_on_a_still_and_a_moving_background(opacity, color, speed):
    truth = create_background(speed=speed)
    frames = composite(truth, opacity * LOGO, color)
    matte = estimate_matte(frames, LOGO_MASK, LOGO_MASK, 6, is_subtitle=False)
    assert matte.blend.opacity == pytest.approx(opacity, abs=0.05)
    assert matte.blend.color == pytest.approx(color, abs=0.06)
    assert matte.hole.sum() < 0.05 * LOGO_MASK.sum()
    assert measure_psnr(unblend_frames(matte, frames), truth, LOGO_MASK) > 36


@pytest.mark.parametrize("panel", [PANEL, BAND, ROUNDED_PANEL])
def test_panel_is_inverted_and_its_text_is_a_hole(panel):
    truth = create_background()
    frames = composite(composite(truth, 0.6 * panel, BLACK), CAPTION, WHITE)
    incomplete_text = CAPTION_MASK & (np.arange(SHAPE[1]) < 90)
    matte = estimate_matte(frames, dilate(panel, 4), incomplete_text, 6, is_subtitle=True)
    assert matte.hole[CAPTION > 0].all()
    assert not matte.hole[~dilate(CAPTION_MASK, 3)].any()
    assert measure_psnr(unblend_frames(matte, frames), truth, matte.mask & ~matte.hole) > 38


@pytest.mark.parametrize("speed", [0, 7])
@pytest.mark.parametrize("color", [WHITE, (0.7, 0.7, 0.7), (0.15, 0.15, 0.15), (0.8, 0.2, 0.1)])
@pytest.mark.parametrize("alpha", [LOGO, PANEL])
def test_opaque_overlay_has_no_matte(alpha, color, speed):
    frames = composite(create_background(speed=speed), alpha, color)
    assert estimate_matte(frames, dilate(alpha > 0, 3), NO_TEXT, 6, is_subtitle=False) is None


def test_matte_that_leaves_opaque_letters_of_a_logo_is_rejected(monkeypatch):
    badge = rasterize_rect(Rect(20, 30, 36, 36), SHAPE)
    name = draw_glyphs("CHANNEL", 22, (62, 56))
    mask = dilate(badge | (name > 0), 2)
    frames = composite(create_background(), 0.5 * badge, BLACK)
    badge_matte = estimate_matte(frames, dilate(badge, 2), NO_TEXT, 6, is_subtitle=False)
    monkeypatch.setattr(estimation, "_estimate_uniform_matte", lambda *arguments, **keywords: badge_matte)
    assert estimate_matte(frames, mask, NO_TEXT, 6, is_subtitle=False) is badge_matte is not None
    assert estimate_matte(composite(frames, name, WHITE), mask, NO_TEXT, 6, is_subtitle=False) is None


def test_panel_whose_end_lies_on_black_is_inverted_as_a_rectangle():
    truth = create_background() * np.interp(np.arange(SHAPE[1]), (45, 60), (0, 1)).astype(np.float32)[:, None]
    frames = composite(composite(truth, 0.6 * PANEL, BLACK), CAPTION, WHITE)
    mask = dilate(PANEL, 2)
    mask[:42, :110] = mask[58:, 62:100] = False
    matte = estimate_matte(frames, mask, CAPTION_MASK, 6, is_subtitle=True)
    assert (matte.coverage[30:66, 33:144] == 1).all()
    assert measure_psnr(unblend_frames(matte, frames), truth, PANEL & ~matte.hole) > 38


def test_logo_with_a_drop_shadow_has_no_matte_on_a_still_background():
    shadow = cv2.GaussianBlur(np.roll(LOGO, (3, 3), (0, 1)), (0, 0), 2)
    frames = composite(composite(create_background(16), 0.5 * shadow, BLACK), 0.5 * LOGO, WHITE)
    assert estimate_matte(frames, dilate(LOGO_MASK, 3), NO_TEXT, 6, is_subtitle=False) is None


@pytest.mark.parametrize("opacity", [0.5, 1])
def test_outlined_logo_on_a_changing_background_is_inverted_unless_opaque(opacity):
    truth = np.stack([0.1 + 0.8 * cv2.GaussianBlur(create_texture(*SHAPE, seed), (0, 0), 4) for seed in range(16)])
    glyphs = draw_glyphs("watermark", 26, (16, 56))
    outline = dilate(glyphs > 0.5) & (glyphs <= 0.5)
    strengths = np.float32([0, 0.4, *[1] * 14])[:, None, None]
    frames = composite(composite(truth, 0.4 * strengths * outline, BLACK), opacity * strengths * glyphs, WHITE)
    mask = dilate(glyphs > 0, 2)
    matte = estimate_matte(frames[2:], mask, mask, 6, is_subtitle=False)
    if opacity == 1:
        assert matte is None
    else:
        for result, expected in zip(unblend_frames(matte, frames), truth, strict=True):
            assert compute_masked_psnr(result, expected, mask & ~matte.hole) > 33
        assert matte.hole.sum() < 0.05 * mask.sum()


def test_opaque_part_of_a_translucent_logo_is_a_hole():
    dot = rasterize_rect(Rect(152, 56, 10, 10), SHAPE)
    frames = composite(composite(create_background(), 0.4 * LOGO, WHITE), dot, (0.9, 0, 0))
    matte = estimate_matte(frames, LOGO_MASK | dilate(dot, 3), NO_TEXT, 6, is_subtitle=False)
    assert matte.hole[dot].all()
    assert matte.hole[LOGO > 0].mean() < 0.05


def test_object_under_the_logo_and_glyph_outside_the_mask_are_unblended():
    badge = rasterize_rect(Rect(34, 44, 28, 20), SHAPE)
    truth = composite(create_background(), badge, (0.7, 0.1, 0.7))
    frames = composite(truth, 0.4 * LOGO, WHITE)
    mask = (LOGO_MASK | dilate(badge, 3)) & ~rasterize_rect(Rect(110, 40, 40, 14), SHAPE)
    matte = estimate_matte(frames, mask, NO_TEXT, 6, is_subtitle=False)
    assert matte.mask[LOGO > 0].all()
    assert not matte.hole[badge].any()
    assert measure_psnr(unblend_frames(matte, frames), truth, LOGO_MASK) > 33


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(1, 60), st.sampled_from([1, 3, 12]), st.booleans())
def test_any_crop_gives_a_finite_result_or_no_matte(seed, height, width, frame_count, is_subtitle):
    rng = np.random.default_rng(seed)
    x, y = rng.integers((width, height)) // 3
    mask = rasterize_rect(Rect(x, y, *rng.integers(1, 60, 2)), (height, width))
    noise = rng.choice([0, 0.02, 2]) * rng.random((frame_count, height, width, 3))
    frames = composite(np.float32(rng.choice([0, 0.5, 1]) + noise), rng.random() * mask, rng.random(3).round())
    text = mask & (rng.random(mask.shape) < rng.choice([0, 0.01, 1]))
    matte = estimate_matte(frames, dilate(mask), text, 6, is_subtitle=is_subtitle)
    assert matte is None or np.isfinite(unblend_frames(matte, frames)).all()


def create_overlay(kind, frames, mask, text):
    rect = bounds(mask)
    layers = OverlayLayers(mask[rect.slices], text[rect.slices], np.float32(mask[rect.slices]))
    return Overlay(kind, frames[0], frames[-1], rect, True, layers.encode())


@pytest.fixture
def remove_overlays(monkeypatch):
    """Return `remove_object` for a list of overlays, which replaces both uses of the segmenter."""

    def remove(clip, overlays, **options):
        monkeypatch.setattr(OverlayDetector, "_find_overlays", lambda *_: (overlays, []))
        monkeypatch.setattr(OutputCheck, "inspect_frame", lambda *_: None)
        return vinpaint.remove_object(clip, logo=True, subtitles=True, method="sltpvi", **options)

    return remove


def test_fading_panel_is_followed_and_its_text_is_filled(remove_overlays):
    strengths = np.float32([0, 0.25, 0.5, 0.75, *[1] * 8, 0.6, 0.3, 0])[:, None, None]
    truth = create_background(len(strengths), speed=2)
    frames = composite(composite(truth, 0.6 * strengths * PANEL, BLACK), strengths * CAPTION, WHITE)
    mask = dilate(PANEL, 2)
    result = remove_overlays(frames, [create_overlay("subtitle", range(len(frames)), mask, CAPTION_MASK)])
    for index in range(len(frames)):
        assert compute_masked_psnr(result[index], truth[index], mask & ~CAPTION_MASK) > 36
        assert compute_masked_psnr(result[index], truth[index], CAPTION_MASK) > 30
    assert np.array_equal(result[:, ~mask], frames[:, ~mask])


def test_text_that_comes_and_goes_on_a_band_is_filled_only_in_its_frames(tmp_path):
    frames = composite(create_background(8), 0.5 * BAND, BLACK)
    frames[3:6] = composite(frames[3:6], CAPTION, WHITE)
    caption = create_overlay("subtitle", range(3, 6), CAPTION_MASK, CAPTION_MASK)
    overlays = [create_overlay("subtitle", range(8), BAND, NO_TEXT), caption]
    plan = plan_unblending(ArrayClip(frames), overlays, tmp_path, lambda: None)
    assert plan.holes == [caption]
    read_mattes = pickle.loads(pickle.dumps(plan)).create_reader()
    assert [len(read_mattes(index)) for index in (0, 7, 8)] == [1, 1, 0]


def test_two_blends_of_the_same_pixels_are_filled(tmp_path):
    frames = composite(create_background(8), 0.5 * PANEL, BLACK)
    first = create_overlay("subtitle", range(5), PANEL, NO_TEXT)
    plan = plan_unblending(ArrayClip(frames), [first, replace(first, first=4, last=7)], tmp_path, lambda: None)
    assert [(hole.frames, hole.rect) for hole in plan.holes] == [(range(4, 5), first.rect)]


def test_changing_overlay_is_filled(tmp_path):
    frames = composite(create_background(), 0.4 * LOGO, WHITE)
    overlay = replace(create_overlay("logo", range(6), LOGO_MASK, NO_TEXT), is_static=False)
    assert plan_unblending(ArrayClip(frames), [overlay], tmp_path, lambda: None) is None


def test_unblended_pixels_are_saved_reported_and_protected(remove_overlays, tmp_path):
    truth = create_background()
    clip = tmp_path / "clip.mp4"
    write_video(clip, np.uint8(255 * composite(truth, 0.4 * LOGO, WHITE) + 0.5))
    protected = rasterize_rect(Rect(0, 0, 60, SHAPE[0]), SHAPE)
    overlays = [create_overlay("logo", range(6), LOGO_MASK, NO_TEXT)]
    outputs = {"output": tmp_path / "out.mp4", "save_mask": f"{tmp_path}/masks/"}
    report = remove_overlays(clip, overlays, protect=protected, lossless=True, **outputs)
    masks = read_images(tmp_path / "masks") > 0
    assert masks[:, LOGO_MASK & ~protected].all()
    assert not masks[:, protected].any()
    assert sum(report["repairs"].values()) == masks.sum()
    assert report["repairs"]["unblend"] > 0.9 * masks.sum()
    source, result = (decode_video(path) for path in (clip, outputs["output"]))
    for mask, source_frame, result_frame in zip(masks, source, result, strict=True):
        is_changed = (source_frame.to_ndarray() != result_frame.to_ndarray())[: SHAPE[0]]
        assert not is_changed[~mask].any()
    rgb = np.stack([frame.to_ndarray(format="rgb24") for frame in result]) / 255
    assert compute_masked_psnr(rgb, truth, masks) > 30


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le"])
def test_rotated_interlaced_clip_is_unblended(remove_overlays, tmp_path, pixel_format):
    truth = create_background(speed=3)
    frames = np.rot90(np.uint8(255 * composite(truth, 0.4 * LOGO, WHITE) + 0.5), -1, (1, 2)).copy()
    clip = write_video(tmp_path / "clip.mp4", frames, "libx264", pixel_format, rotation=90, crf="8", flags="+ildct")
    assert open_clip(clip).interlaced
    overlays = [create_overlay("logo", range(6), LOGO_MASK, NO_TEXT)]
    report = remove_overlays(clip, overlays, output=tmp_path / "out.mp4", lossless=True)
    assert report["repairs"]["unblend"] > 0.9 * sum(report["repairs"].values())
    rgb = np.stack([frame.to_ndarray(format="rgb24") for frame in decode_video(tmp_path / "out.mp4")]) / 255
    assert measure_psnr(np.rot90(rgb, 1, (1, 2)), truth, LOGO_MASK) > 32


def test_mask_that_overshoots_a_panel_does_not_brighten_the_background():
    shape = 96, 640
    truth = 0.1 + 0.3 * cv2.GaussianBlur(create_texture(*shape), (0, 0), 1.5)[None]
    truth[:, :, :40] += 0.04
    frames = composite(truth, 0.6 * rasterize_rect(Rect(70, 28, 540, 40), shape), BLACK)
    mask = rasterize_rect(Rect(38, 26, 574, 44), shape)
    matte = estimate_matte(frames, mask, np.zeros(shape, bool), 6, is_subtitle=True)
    assert measure_psnr(unblend_frames(matte, frames), truth, mask & ~matte.hole) > 36
