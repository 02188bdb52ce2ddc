"""Test defect detection on synthetic clips, with real defects and with content that resembles defects."""

from collections import Counter

import cv2
import numpy as np
import pytest

from tests.helpers.film_damage import add_dirt_spots, add_line_scratch, create_film_clip
from vinpaint.restoration.defects import DetectorFrame, detect_defects

FRAME_COUNT = 14
MAX_AREA_RATIO = 3.0
"""The limit on the detected area, relative to the true area."""


def run_detector(frames, **options):
    """Return the stacked masks of the RGB `frames`, and the total defect count of each kind."""
    inputs = (DetectorFrame(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)) for frame in frames)
    results = list(detect_defects(inputs, **options))
    assert len(results) == len(frames)
    masks = np.stack([defects.mask for defects in results])
    return masks, sum((Counter(defects.counts) for defects in results), Counter())


def assert_detected(frames, expected_masks, expected_kind, min_recall=1.0):
    masks, counts = run_detector(frames)
    assert masks[expected_masks].mean() >= min_recall
    assert masks.sum() <= MAX_AREA_RATIO * expected_masks.sum()
    assert counts.most_common(1)[0][0] == expected_kind


@pytest.mark.parametrize("seed", range(3))
def test_detects_dirt_at_shot_boundaries(seed):
    frames = np.concatenate([create_film_clip(7, seed=seed), create_film_clip(7, 3, seed + 9)])
    assert_detected(*add_dirt_spots(frames, seed), "dirt", min_recall=0.93)


@pytest.mark.parametrize("speed", [0, 1.5])
@pytest.mark.parametrize("level", [10, 240])
def test_detects_drifting_scratch(speed, level):
    columns = 70 + 3 * np.sin(np.arange(FRAME_COUNT) / 2)
    assert_detected(*add_line_scratch(create_film_clip(speed=speed), columns, level), "scratches")


@pytest.mark.parametrize(
    ("kind", "region", "is_noise"),
    [
        ("dropouts", np.s_[5, 50:52, 20:140], False),
        ("blocks", np.s_[5, 32:64, 48:96], False),
        ("blocks", np.s_[5:7, 32:48, 48:64], False),
        ("blocks", np.s_[5, 60:], False),
        ("blocks", np.s_[5, 32:64, 48:96], True),
        ("frames", np.s_[5], False),
        ("frames", np.s_[5:8], False),
        ("frames", np.s_[5], True),
    ],
)
def test_detects_and_classifies_lost_regions(kind, region, is_noise):
    frames = create_film_clip()
    masks = np.zeros(frames.shape[:3], bool)
    masks[region] = True
    frames[masks] = np.random.default_rng(0).integers(256, size=(masks.sum(), 1)) if is_noise else 0
    assert_detected(frames, masks, kind)
    assert not run_detector(frames, kinds=["scratches"])[0].any()


@pytest.mark.parametrize("cadence", [[1, 1, 1, 2], [2, 3]])
def test_detects_dirt_in_every_duplicate_frame(cadence):
    repeat_counts = np.resize(cadence, FRAME_COUNT)
    frames, masks = (np.repeat(array, repeat_counts, axis=0) for array in add_dirt_spots(create_film_clip()))
    noise = np.random.default_rng(0).integers(2, size=(*frames.shape[:3], 1), dtype=np.uint8)
    assert_detected(frames + noise, masks, "dirt", min_recall=0.93)


@pytest.mark.parametrize(
    ("row_offsets", "columns"),
    [([0, 2, 4, 1, 3], np.s_[30:130]), ([0, 1], np.s_[:]), ([0, 0, 1, 1], np.s_[:])],
)
def test_detects_line_that_jumps_between_rows(row_offsets, columns):
    frames = create_film_clip(20)
    masks = np.zeros(frames.shape[:3], bool)
    for mask, offset in zip(masks, np.resize(row_offsets, 20), strict=True):
        mask[80 + offset, columns] = True
    frames[masks] = 250
    assert_detected(frames, masks, "dropouts", min_recall=0.99)


def create_dirty_sky():
    """Return a clip with a smooth upper half, and with enough obvious dirt in the lower half to count as dirty."""
    frames = create_film_clip(grain_sigma=1)
    frames[:, :60] = np.random.default_rng(0).normal(150, 1, (FRAME_COUNT, 60, 160, 1)).round()
    frames[:, 66:] = add_dirt_spots(frames[:, 66:], spots_per_frame=5)[0]
    return frames


@pytest.mark.parametrize(
    ("region", "contrast"),
    [(np.s_[6, 30:33, 80:83], 12), (np.s_[5:8, 30:33, 80:83], 20), (np.s_[6, 24:36, 74:86], 9)],
    ids=["faint speck", "speck that the codec repeats", "mottle"],
)
def test_detects_faint_mark_on_dirty_reel(region, contrast):
    frames = create_dirty_sky()
    frames[region] += contrast
    masks, _ = run_detector(frames)
    assert masks[region].mean() > 0.9
    assert masks[:, :56].sum() < 8 * masks[region].size


def test_detects_faint_lasting_scratch_on_dirty_reel():
    frames = create_dirty_sky()
    frames[:, :, 80:82] += 4
    masks, _ = run_detector(frames)
    assert masks[:, :45, 80:82].mean() > 0.9
    assert not masks[:, :45, :70].any()


@pytest.mark.parametrize("speed", [0, 1, 9])
def test_keeps_faint_bird_on_dirty_reel(speed):
    frames = create_dirty_sky()
    for index, frame in enumerate(frames):
        frame[30:33, 15 + speed * index : 18 + speed * index] -= 20
    assert not run_detector(frames)[0][:, :56].any()


def add_ball(frames):
    for index, frame in enumerate(frames):
        cv2.circle(frame, (22 * index - 60, 100 - 14 * index + index * index), 4, (255, 255, 255), -1)
    return frames


def add_spray(frames):
    rng = np.random.default_rng(0)
    for frame in frames:
        for x, y in rng.integers((62, 32), (98, 68), (12, 2)).tolist():
            cv2.circle(frame, (x, y), 1, (230, 230, 230), -1, cv2.LINE_AA)
    return frames


def add_pole(frames, speed):
    return add_line_scratch(frames, 100 - speed * np.arange(FRAME_COUNT), 15)[0]


def add_static_post(frames):
    frames[:, :, 70:76] = 15
    return frames


def add_title(frames):
    for frame in frames[4:10]:
        frame[80:110, 20:140] = 0
        cv2.putText(frame, "THE END", (30, 102), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    return frames


def add_moving_box(frames):
    for index, frame in enumerate(frames):
        frame[40:64, 9 * index : 9 * index + 24] = 250
    return frames


def add_pillarbox(frames):
    frames[:, :, :20] = 0
    frames[:, :, -20:] = 0
    return frames


def add_split_screen(frames):
    frames[:, :, 80:] = create_film_clip(seed=5)[:, :, 80:] // 2
    frames[:, :, 79:81] = 255
    return frames


def add_perforations(frames):
    frames[:, :, :24] = 10
    for frame, y in zip(frames, np.random.default_rng(0).integers(10, 100, FRAME_COUNT), strict=True):
        frame[y : y + 9, 6:16] = 250
    return frames


def add_cage(frames):
    for x in range(15, 150, 36):
        frames = add_line_scratch(frames, x + 3 * np.sin(np.arange(FRAME_COUNT) / 2), 15)[0]
    return frames


def add_noise_square(frames):
    frames[:, 32:56, 48:72] = np.random.default_rng(0).integers(256, size=(FRAME_COUNT, 24, 24, 1))
    return frames


def add_jumping_bar(frames):
    for index, frame in enumerate(frames):
        top = 10 + 37 * index % 90
        frame[top : top + 16, 60 - 13 * (index % 4) : 100 + 13 * (index % 4)] = 250
    return frames


def add_horizontal_rule(frames, speed):
    for index, frame in enumerate(frames):
        frame[90 - int(speed * index), 20:140] = 250
    return frames


def apply_gains(frames, gains):
    """Multiply each frame by its value in `gains`, which repeats to the length of the clip."""
    return np.clip(frames * np.resize(gains, FRAME_COUNT)[:, None, None, None], 0, 255).astype(np.uint8)


DEFECT_FREE_SCENES = {
    "grain": lambda _: create_film_clip(grain_sigma=8),
    "flicker": lambda frames: apply_gains(frames, [1, 0.85, 1.1, 0.95, 1.15]),
    "flash": lambda frames: apply_gains(frames, [1] * 6 + [1.9] + [1] * 7),
    "fade": lambda frames: apply_gains(frames, np.abs(np.arange(FRAME_COUNT) - 6) / 7),
    "cut": lambda frames: np.concatenate([frames[:7], create_film_clip(7, seed=3)]),
    "cut through black": lambda frames: np.concatenate([frames[:6], 0 * frames[:2], create_film_clip(6, seed=3)]),
    "ball": add_ball,
    "spray": add_spray,
    "pole": lambda frames: add_pole(frames, speed=1.5),
    "pole with parallax": lambda _: add_pole(create_film_clip(speed=0.4), speed=1),
    "static post": lambda _: add_static_post(create_film_clip(speed=0)),
    "title": add_title,
    "moving box": add_moving_box,
    "pillarbox": add_pillarbox,
    "split screen": add_split_screen,
    "perforations": add_perforations,
    "cage": add_cage,
    "noise square": add_noise_square,
    "jumping bar": add_jumping_bar,
    "static rule": lambda frames: add_horizontal_rule(frames, speed=0),
    "scrolling rule": lambda frames: add_horizontal_rule(frames, speed=2.5),
}
"""Each function maps the default clip to a clip without defects."""


@pytest.mark.parametrize("scene_name", DEFECT_FREE_SCENES)
def test_reports_no_defects_in_clean_content(scene_name):
    _, counts = run_detector(DEFECT_FREE_SCENES[scene_name](create_film_clip()))
    assert not counts


def test_detected_area_increases_with_sensitivity():
    clean = create_film_clip(grain_sigma=4)
    frames = (0.7 * clean + 0.3 * add_dirt_spots(clean)[0]).astype(np.uint8)
    low_area, default_area, high_area = (run_detector(frames, sensitivity=value)[0].sum() for value in (0, 0.5, 1))
    assert low_area <= default_area <= high_area
    assert low_area < high_area
