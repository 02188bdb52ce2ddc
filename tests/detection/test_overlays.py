import json
from dataclasses import asdict
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.clips import write_video
from tests.helpers.overlays import HEIGHT, WIDTH, OverlayClip, render_text
from vinpaint.bitmaps import find_components, find_true_runs, rasterize_rect
from vinpaint.detection.overlay import Overlay, OverlayLayers
from vinpaint.detection.overlays import OverlayDetector, detector
from vinpaint.detection.overlays.listing import list_detections
from vinpaint.detection.overlays.segmentation import Segmentation, WorkView
from vinpaint.detection.overlays.tracks import Track
from vinpaint.detection.protocol import DetectionContext
from vinpaint.execution.checkpoints import Checkpoint
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.store import MaskStore
from vinpaint.media import ArrayClip, open_clip
from vinpaint.utils.geometry import Rect

FRAME_COUNT = 24
ALL_FRAMES = range(FRAME_COUNT)
SHORT_TEXT = "Where were you?"
LONG_TEXT = "Bring the map, quickly"


@pytest.fixture
def detect(tmp_path):
    """Return a function that gives the result and the (T, H, W) masks for a clip, or for frames after H.264."""

    def detect_overlays(clip, *kinds, regions=(), frames=None):
        if isinstance(clip, np.ndarray):
            clip = open_clip(write_video(tmp_path / "clip.mp4", clip, preset="veryfast", crf="23"))
        store = MaskStore(tmp_path / "masks", Rect(0, 0, *DisplayGeometry(clip).size), clip.frame_count)
        overlay_detector = OverlayDetector(clip, logo="logo" in kinds, subtitles="subtitles" in kinds, regions=regions)
        context = DetectionContext(clip, frames or range(clip.frame_count), list, tmp_path)
        result = overlay_detector.detect(context, store)
        return result, np.stack([store.read_mask(index) for index in range(clip.frame_count)])

    return detect_overlays


def create_clip(frame_count=FRAME_COUNT, **options):
    return OverlayClip.create(frame_count, **options)


def list_ranges(result):
    return [(detection.kind, detection.first, detection.last) for detection in result.finds]


def assert_masks_fit(masks, truth):
    assert (masks & truth).sum() >= 0.98 * truth.sum()
    assert masks.sum() <= 3 * truth.sum()
    assert np.array_equal(masks.any((1, 2)), truth.any((1, 2)))


@pytest.mark.parametrize(
    ("style", "color", "speed"),
    [
        ("outline", (255, 235, 40), 0),
        ("shadow", (250, 250, 250), 2),
        ("box", (250, 250, 250), 2),
        ("light box", (10, 10, 10), 0),
        ("plain", (250, 250, 250), 2),
    ],
)
def test_consecutive_cues_have_exact_frames_down_to_two(detect, style, color, speed):
    clip = create_clip(speed=speed).add_subtitle(range(3, 15), SHORT_TEXT, 165, style, color)
    clip.add_subtitle(range(15, 17), LONG_TEXT, 165, style, color)
    result, masks = detect(clip.frames, "subtitles")
    assert list_ranges(result) == [("subtitle", 3, 14), ("subtitle", 15, 16)]
    assert_masks_fit(masks, clip.truth)


@pytest.mark.parametrize("speed", [0, 2])
def test_two_lines_with_a_six_frame_fade_are_one_complete_cue(detect, speed):
    clip = create_clip(30, speed=speed).add_subtitle(range(3, 27), "Nobody is inside it", 22, fade=6)
    clip.add_subtitle(range(3, 27), "this time", 44, fade=6)
    # An encoder spreads a fade into the preceding frames.
    result, masks = detect(ArrayClip(clip.frames), "subtitles")
    assert list_ranges(result) == [("subtitle", 3, 26)]
    assert masks[clip.truth].mean() > 0.999
    assert_masks_fit(masks, clip.truth)


def test_two_frame_cue_is_found_after_many_false_onsets(detect):
    clip = create_clip(48, speed=0)
    rng = np.random.default_rng(0)
    for index in range(0, 48, 2):  # Stripes that jump in every other frame, as in animation.
        x, y = rng.integers((20, 10), (280, 110))
        clip.frames[index : index + 2, y : y + 12, x : x + 24] = np.tile([250] * 6 + [10] * 6, 2)[:, None]
    result, _ = detect(ArrayClip(clip.add_subtitle(range(41, 43), LONG_TEXT).frames), "subtitles")
    assert list_ranges(result) == [("subtitle", 41, 42)]


def test_full_width_band_is_covered_with_its_text(detect):
    band = np.zeros((HEIGHT, WIDTH))
    band[144:174] = 0.5
    clip = create_clip().draw_layers(range(5, 19), (band, 0)).add_subtitle(range(5, 19), SHORT_TEXT, style="plain")
    result, masks = detect(clip.frames, "subtitles")
    assert list_ranges(result) == [("subtitle", 5, 18)]
    assert_masks_fit(masks, clip.truth)


def test_constant_text_on_a_noisy_still_shot_is_a_subtitle(detect):
    clip = create_clip(speed=0).add_subtitle(ALL_FRAMES, LONG_TEXT)
    noisy_frames = (clip.frames + np.random.default_rng(0).normal(0, 6, clip.frames.shape)).clip(0, 255)
    result, masks = detect(noisy_frames.astype(np.uint8), "subtitles", "logo")
    assert list_ranges(result) == [("subtitle", 0, 23)]
    assert (result.misses, result.notices) == ([], ["no logo was found"])
    assert_masks_fit(masks, clip.truth)


def test_cue_in_a_black_bar_outlasts_a_cut(detect):
    clip = create_clip()
    clip.frames[12:] = create_clip(seed=1).frames[12:]
    clip.frames[:, :26] = clip.frames[:, -26:] = 0
    result, masks = detect(clip.add_subtitle(range(4, 20), SHORT_TEXT, 173, "plain").frames, "subtitles", "logo")
    assert list_ranges(result) == [("subtitle", 4, 19)]
    assert_masks_fit(masks, clip.truth)


def test_every_digit_of_a_running_clock_is_covered(detect):
    clip = create_clip(speed=0)
    for index in range(0, FRAME_COUNT, 3):
        glyphs = render_text(f"2024-05-17 12:48:{index + 17}", 10, 20, 0.45)
        clip.draw_layers(range(index, index + 3), (cv2.dilate(glyphs, np.ones((3, 3))), 0), (glyphs, 255))
    result, masks = detect(clip.frames, "logo")
    assert list_ranges(result) == [("logo", 0, 23)]
    assert not any(overlay.is_static for overlay in result.overlays)
    assert masks[clip.truth].mean() > 0.999
    assert_masks_fit(masks, clip.truth)


def test_ticker_is_covered_with_its_bar(detect):
    bar = np.zeros((HEIGHT, WIDTH))
    bar[150:172] = 1
    clip = create_clip(30, speed=0)
    for index in range(30):
        glyphs = render_text("Markets close higher as rain delays the harvest again in the north", -3 * index, 166)
        clip.draw_layers(range(index, index + 1), (bar, (20, 30, 90)), (glyphs, 255))
    result, masks = detect(clip.frames, "subtitles")
    assert list_ranges(result) == [("subtitle", 0, 29)]
    assert_masks_fit(masks, clip.truth)


@pytest.mark.parametrize("rest_count", [0, 14])
@pytest.mark.parametrize("speed", [1, 3])
def test_sign_that_moves_with_the_scene_stays(detect, speed, rest_count):
    frames = create_clip(speed=speed, sign_text="CITY MARKET").frames[(np.arange(FRAME_COUNT) - rest_count).clip(0)]
    result, masks = detect(frames, "logo", "subtitles")
    assert not masks.any()
    assert [miss.split(" was found")[0] for miss in result.misses] == ["no logo or subtitle"]


@pytest.mark.parametrize(("style", "speed"), [("panel", 0), ("shadow", 2), ("watermark", 2)])
def test_logo_has_one_mask_that_is_listed(detect, style, speed):
    clip = create_clip(speed=speed).add_logo(ALL_FRAMES, style=style)
    result, masks = detect(clip.frames, "logo")
    assert list_ranges(result) == [("logo", 0, 23)]
    assert_masks_fit(masks, clip.truth)
    assert result.finds[0].rect == Rect(*cv2.boundingRect(masks[0].view(np.uint8)))


def test_logo_is_followed_to_another_corner(detect):
    clip = create_clip(40).add_logo(range(19)).add_logo(range(19, 40), 14, 165)
    result, masks = detect(clip.frames, "logo")
    assert list_ranges(result) == [("logo", 0, 18), ("logo", 19, 39)]
    assert_masks_fit(masks, clip.truth)


@pytest.fixture
def limit_probability(monkeypatch):
    """Return a function that caps the probabilities of the tracks that start at or after a frame."""

    def set_limit(first_index, max_probability):
        compute_segmentations = Track.compute_segmentations

        def compute_limited(track):
            limit = np.float32(max_probability if track.first >= first_index else 1)
            return tuple(
                Segmentation(np.minimum(text, limit), np.minimum(overlay, limit), alpha)
                for text, overlay, alpha in compute_segmentations(track)
            )

        monkeypatch.setattr(Track, "compute_segmentations", compute_limited)

    return set_limit


@pytest.mark.parametrize(("y", "expected_count"), [(165, 2), (100, 1)])
def test_faint_cue_is_removed_only_on_the_line_of_another(detect, limit_probability, y, expected_count):
    limit_probability(10, 0.61)
    clip = create_clip(16).add_subtitle(range(1, 8), LONG_TEXT).add_subtitle(range(10, 15), SHORT_TEXT, y)
    assert (
        list_ranges(detect(clip.frames, "subtitles")[0]) == [("subtitle", 1, 7), ("subtitle", 10, 14)][:expected_count]
    )


def test_logo_that_jumps_gets_its_whole_mask_where_it_is_partly_seen(detect, limit_probability):
    limit_probability(16, 0.61 * (np.arange(2 * WIDTH) < 90))
    clip = create_clip().add_logo(range(16)).add_logo(range(16, 24), 14, 165)
    result, masks = detect(clip.frames, "logo")
    assert list_ranges(result) == [("logo", 0, 15), ("logo", 16, 23)]
    assert_masks_fit(masks, clip.truth)


def test_sign_that_lasts_for_one_still_shot_is_left_with_a_warning(detect):
    clip = create_clip(speed=0).add_logo(range(18))
    clip.frames[18:] = create_clip(speed=0, seed=1).frames[18:]
    result, masks = detect(clip.frames, "logo")
    assert not masks.any()
    assert [(warning["first"], warning["last"]) for warning in result.warnings] == [(0, 17)]
    assert "but what may be a logo at 24" in result.misses[0]
    assert list_ranges(detect(clip.frames, "logo", regions=[Rect(220, 0, 100, 60)])[0]) == [("logo", 0, 17)]


@pytest.mark.parametrize(("angle_degrees", "expected_count"), [(0, 1), (2.5, 0)])
def test_text_on_a_still_shot_is_left_if_it_is_tilted(detect, angle_degrees, expected_count):
    rotation = cv2.getRotationMatrix2D((70, 20), angle_degrees, 1)
    text = cv2.warpAffine(render_text("Harbour Hotel", 16, 24, thickness=2), rotation, (WIDTH, HEIGHT))
    clip = create_clip(4, speed=0).draw_layers(range(4), (text, 250))
    result, _ = detect(ArrayClip(clip.frames), "logo")
    assert len(result.finds) == expected_count
    assert len(result.warnings) == 1 - expected_count


def test_large_faint_watermark_on_a_still_shot_is_covered(detect):
    clip = create_clip(4, speed=0)
    clip.frames[:] = clip.frames // 2 + 120
    clip.draw_layers(range(4), (0.25 * render_text("DEMO", 30, 50, 1.6, 6), 255))
    assert_masks_fit(detect(ArrayClip(clip.frames), "logo")[1], clip.truth)


def test_logo_part_with_the_mean_color_of_the_scene_is_covered(detect):
    stroke = rasterize_rect(Rect(250, 36, 48, 4), (HEIGHT, WIDTH))
    clip = create_clip(speed=5)
    clip.frames[:] = (1.5 * clip.frames - 52).clip(0, 255)  # Every pixel of the scene must change clearly.
    clip.add_logo(ALL_FRAMES, style="shadow").draw_layers(ALL_FRAMES, (stroke * 1.0, 105))
    assert_masks_fit(detect(clip.frames, "logo")[1], clip.truth)


def test_soft_shadow_on_a_flat_background_is_covered(detect):
    clip = create_clip(6, speed=0)
    clip.frames[:] = 150
    shadow = cv2.GaussianBlur(np.roll(render_text(SHORT_TEXT, None, 165, thickness=2), (2, 2), (0, 1)), (0, 0), 1.2)
    clip.draw_layers(range(6), (0.4 * shadow, 0)).add_subtitle(range(6), SHORT_TEXT, style="plain")
    masks = detect(ArrayClip(clip.frames), "subtitles")[1]
    assert np.abs(clip.frames[~masks] - 150.0).max() <= 5


def test_each_kind_leaves_the_other_and_regions_limit_both(detect):
    logo = create_clip().add_logo(ALL_FRAMES)
    cue = create_clip().add_subtitle(range(3, 20), LONG_TEXT)
    frames = create_clip().add_logo(ALL_FRAMES).add_subtitle(range(3, 20), LONG_TEXT).frames
    assert_masks_fit(detect(frames, "logo")[1], logo.truth)
    assert_masks_fit(detect(frames, "subtitles")[1], cue.truth)
    assert_masks_fit(detect(frames, "logo", "subtitles", regions=[Rect(0, 120, WIDTH, 60)])[1], cue.truth)


def test_rotated_clip_is_searched_upright_in_the_requested_frames(detect, tmp_path):
    clip = create_clip().add_logo(ALL_FRAMES).add_subtitle(range(8, 18), SHORT_TEXT)
    path = write_video(tmp_path / "phone.mp4", np.rot90(clip.frames, -1, (1, 2)).copy(), rotation=90, preset="veryfast")
    result, masks = detect(open_clip(path), "logo", "subtitles", frames=range(3, 22))
    assert list_ranges(result) == [("logo", 3, 21), ("subtitle", 8, 17)]
    clip.truth[:3] = clip.truth[22:] = False
    assert_masks_fit(masks, clip.truth)


@pytest.mark.parametrize("shape", [(1, HEIGHT, WIDTH), (30, 2, 2), (12, 33, 35), (3, 40, 700)])
def test_smallest_clips_have_no_overlay(detect, shape):
    clip = ArrayClip(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    assert not detect(clip, "logo", "subtitles", regions=[Rect(0, 0, 1, 1)])[0].finds
    assert len(detect(clip, "logo", "subtitles")[0].misses) == 1


@pytest.mark.parametrize("max_frame_count", [0, 100])
def test_preview_has_the_masks_of_the_requested_frames(tmp_path, monkeypatch, max_frame_count):
    monkeypatch.setattr(detector, "_MAX_PREVIEW_FRAMES", max_frame_count)
    overlay_clip = create_clip(40).add_subtitle(range(25, 40), SHORT_TEXT)
    clip = ArrayClip(overlay_clip.frames)
    overlay_detector = OverlayDetector(clip, logo=False, subtitles=True, regions=[])
    masks = overlay_detector.detect_preview(DetectionContext(clip, range(40), list, tmp_path), [0, 39])
    assert list(masks) == [0, 39]
    assert_masks_fit(np.stack(list(masks.values())), overlay_clip.truth[[0, 39]])


def test_overlays_are_restored_from_a_checkpoint(detect, tmp_path):
    result, _ = detect(create_clip(6).add_subtitle(range(6), SHORT_TEXT).frames, "subtitles")
    store = MaskStore(tmp_path / "store", Rect(0, 0, WIDTH, HEIGHT), 6)
    Checkpoint(tmp_path).load_or_detect("Overlays", store, lambda: result)
    assert len(result.overlays) == 1
    assert Checkpoint(tmp_path).load_or_detect("Overlays", store, pytest.fail) == result


@pytest.mark.parametrize("size", [(320, 180), (854, 480), (1279, 721), (1080, 1920), (3840, 2160)])
def test_work_pixels_map_back_to_the_clip_pixels(size):
    frames = np.zeros((1, *size[::-1]), np.uint8)
    rect = Rect(size[0] // 2, 3 * size[1] // 4, size[0] // 3, size[1] // 9)
    frames[0][rect.slices] = 255
    clip = ArrayClip(frames)
    view = WorkView(clip)
    band = Rect(0, view.rect.height // 2, view.rect.width, view.rect.height - view.rect.height // 2)
    values, display_band = view.to_display_map(view.read_luma(clip.read_frame(0))[band.slices] / np.float32(255), band)
    restored_rect = Rect(*cv2.boundingRect((values > 0.5).view(np.uint8))).to_absolute(display_band)
    assert np.abs(np.subtract(restored_rect, rect)).max() <= max(size) // 1000 + 1


@given(st.integers(0, 2**32 - 1))
def test_layers_survive_encoding(seed):
    mask, text, alpha = np.random.default_rng(seed).random((3, 5, 7))
    layers = OverlayLayers(mask > 0.3, (mask > 0.3) & (text > 0.5), alpha * (mask > 0.3))
    overlay = Overlay("logo", 0, 1, Rect(2, 3, 7, 5), True, layers.encode())
    assert json.loads(json.dumps(asdict(overlay)))["encoded_layers"] == overlay.encoded_layers
    for decoded, expected in zip(overlay.decode_layers(), layers, strict=True):
        assert np.allclose(decoded, expected, atol=1 / 30 + 1e-6)


@given(st.lists(st.tuples(st.sampled_from(["logo", "subtitle"]), *[st.integers(0, 20)] * 4), max_size=8))
def test_detections_cover_exactly_the_frames_of_the_overlays(rows):
    overlays = [Overlay(kind, first, first + length, Rect(x, y, 9, 5), True, "") for kind, first, length, x, y in rows]
    detections = list_detections(overlays)
    listed_frames = {(each.kind, index) for each in detections for index in range(each.first, each.last + 1)}
    assert listed_frames == {(overlay.kind, index) for overlay in overlays for index in overlay.frames}
    assert len({detection.name for detection in detections}) == len(detections)


@given(st.lists(st.booleans()))
def test_runs_are_the_true_flags_and_never_touch(flags):
    runs = find_true_runs(np.array(flags, bool))
    assert [index for run in runs for index in run] == [index for index, flag in enumerate(flags) if flag]
    assert all(first.stop < second.start for first, second in pairwise(runs))


@given(st.integers(0, 2**32 - 1), st.floats(0, 0.6))
def test_components_add_up_to_the_mask(seed, density):
    mask = np.random.default_rng(seed).random((12, 9)) < density
    total = np.zeros(mask.shape, int)
    for rect, component in find_components(mask, 1):
        total[rect.slices] += component
    assert np.array_equal(total, mask)
