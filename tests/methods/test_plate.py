"""Where the camera never reveals a hole, sltpvi fills it from one plate, and moves only the figures that cross it."""

import cv2
import numpy as np
import pytest

from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_pan, create_texture, run_pipeline
from tests.methods.windows import create_static_window
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.methods import Carried
from vinpaint.methods.sltpvi import Sltpvi, Stages
from vinpaint.methods.sltpvi.background import classify_samples, find_enclosed_regions, find_figure_interiors
from vinpaint.methods.sltpvi.figure_interpolation import interpolate_figures
from vinpaint.methods.sltpvi.matting import compute_opacity
from vinpaint.motion.camera import make_translation_matrix
from vinpaint.motion.rigid_alignment import is_camera_still, refine_camera

HOLE_INTERIOR = np.s_[26:46, 46:66]


def create_passing_figure(frame_count, top, speed, left=0):
    """Return a still shot of a green texture, in which a reddish figure of 20x18 pixels moves to the right."""
    frames = create_pan(frame_count, 0) * np.float32([0.2, 1, 0.5])
    figure = create_texture(18, 20, seed=1) * np.float32([0.4, 1, 1]) + np.float32([0.6, 0, 0])
    for index, frame in enumerate(frames):
        frame[top : top + 18, left + speed * index : left + speed * index + 20] = figure
    return frames


def test_figure_beside_hole_neither_moves_nor_colors_the_fill():
    truth = create_passing_figure(24, top=5, speed=2, left=22)
    result, _, rendered = run_pipeline(truth, create_box_masks(truth))
    fills = result[:, *HOLE_INTERIOR]
    assert fills[..., 0].max() < 0.3
    assert np.ptp(fills, axis=0).max() < 0.02
    assert rendered[12].found == 0


def test_figure_that_crosses_hole_is_kept_and_leaves_no_trail():
    truth = create_passing_figure(30, top=27, speed=3)
    fills = run_pipeline(truth, create_box_masks(truth))[0]
    assert fills[12, 30:42, 45:53, 0].mean() > 0.6
    assert fills[np.r_[:6, 25:30], *HOLE_INTERIOR, 0].max() < 0.3
    assert np.abs(fills[0] - fills[-1])[HOLE_INTERIOR].max() < 0.02


@pytest.mark.parametrize("scale", [1, 2])
def test_crossing_figure_keeps_its_texture_and_alpha(scale):
    colors = create_passing_figure(24, top=27, speed=3)
    colors = np.stack([cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC) for frame in colors])
    truth = np.concatenate([colors, np.where(colors[..., :1] > 0.4, np.float32(1), np.float32(0.2))], axis=-1)
    holes = create_box_masks(truth, *[side * scale for side in (44, 24, 24, 24)])
    fill = list(Sltpvi().fill(create_static_window(truth, holes, scale=scale)))[12]
    result = truth[12].copy()
    result[fill.rect.slices] = fill.pixels
    interior = np.s_[30 * scale : 42 * scale, 45 * scale : 53 * scale]
    assert np.corrcoef(result[interior][..., 1].ravel(), truth[12][interior][..., 1].ravel())[0, 1] > 0.9
    assert result[interior][..., 3].mean() > 0.8


def test_figure_does_not_tint_plate_at_reduced_motion_resolution():
    truth = np.stack([cv2.resize(frame, None, fx=2, fy=2) for frame in create_passing_figure(24, top=8, speed=3)])
    holes = create_box_masks(truth, 89, 49, 46, 46)
    fill = list(Sltpvi().fill(create_static_window(truth, holes, scale=2)))[15]
    assert fill.plate[holes[0][fill.rect.slices], 0].max() < 0.3


def test_still_interior_of_swaying_person_is_not_background():
    is_background = np.ones((60, 240), bool)
    is_background[:, 70:170] = False
    is_background[:25, 95:145] = True
    expected = is_background & (np.abs(np.arange(240) - 120) < 40)
    assert np.array_equal(find_enclosed_regions(is_background, np.ones_like(is_background)), expected)


def test_figure_that_is_briefly_all_inside_hole_keeps_moving():
    truth = create_passing_figure(24, top=27, speed=4)
    fill = run_pipeline(truth, create_box_masks(truth, 36, 20, 40, 32))[0][12]
    assert fill[31:41, 52:64, 0].min() > 0.5
    assert fill[20:52, 36:43, 0].max() < 0.3


def test_grain_is_not_sampled_on_figures():
    truth = create_pan(12, 0) * np.float32([0.2, 1, 0.5])
    truth[:, :, :30] = np.random.default_rng(0).uniform(0.5, 1, (12, 72, 30, 3))
    truth[:, :, 88:] = truth[:, :, :24]
    fills = run_pipeline(truth, create_box_masks(truth))[0][:, *HOLE_INTERIOR]
    assert np.ptp(fills, axis=0).max() < 0.02


def compute_matte(figure, hole):
    image = np.dstack([0.2 + 0.6 * figure] * 3).astype(np.float32)
    fill_with_membrane(image, hole)
    return compute_opacity(interpolate_figures(image, figure, hole)[..., 3].copy(), hole)


def test_outline_does_not_bulge_into_hole():
    hole = create_box_masks(np.zeros((1, 72, 112)), 30, 6, 70, 60)[0]
    figure = np.zeros_like(hole)
    figure[12:60, :30] = True
    assert not compute_matte(figure, hole)[:, 42:].any()


def test_outline_connects_limb_across_band():
    hole = create_box_masks(np.zeros((1, 72, 112)), 4, 20, 104, 30)[0]
    figure = np.zeros_like(hole)
    figure[:, 50:62] = True
    opacity = compute_matte(figure & ~hole, hole)
    assert opacity[20:50, 54:58].min() == 1
    assert not opacity[:, np.r_[:44, 68:112]].any()


def test_figure_inside_hole_is_not_carried_into_next_window():
    truth = create_passing_figure(16, top=27, speed=3)
    fill = list(Sltpvi().fill(create_static_window(truth, create_box_masks(truth))))[12]
    hole = create_box_masks(truth)[0][fill.rect.slices]
    assert fill.pixels[hole, 0].max() > 0.6
    assert fill.plate[hole, 0].max() < 0.3


def test_plate_is_relit_with_the_shot():
    gains = np.linspace(1, 0.6, 12, dtype=np.float32)[:, None, None, None]
    truth = create_pan(12, 0) * gains
    fills = (run_pipeline(truth, create_box_masks(truth))[0] / gains)[:, *HOLE_INTERIOR]
    assert np.abs(fills - fills[0]).mean() < 0.01


def test_plate_follows_slow_pan():
    truth = create_pan(17, 0.25)
    result = run_pipeline(truth, create_box_masks(truth))[0]
    assert np.abs(result[0, 26:46, 50:66] - result[16, 26:46, 46:62]).mean() < 0.015


def test_plate_uses_pixels_that_a_changing_hole_reveals():
    truth = create_pan(12, 0)
    masks = create_box_masks(truth)
    masks[6:, :, 56:] = False
    revealed = masks & ~masks[-1]
    assert compute_masked_psnr(run_pipeline(truth, masks)[0], truth, revealed) > 30


@pytest.mark.parametrize(("speed", "expected"), [(0, True), (0.2, False)])
def test_still_camera_is_detected_behind_large_figure(speed, expected):
    frames = create_pan(12, speed)
    frames[:, :, :50] = create_pan(12, 1, seed=1)[:, :, :50]
    assert is_camera_still(frames, create_box_masks(frames), np.tile(np.eye(3), (12, 1, 1))) == expected


def test_refinement_removes_camera_drift():
    frames = create_pan(20, 0.5)
    drifting = np.stack([make_translation_matrix(0.6 * index, 0.05 * index) for index in range(20)])
    refined = refine_camera(frames, create_box_masks(frames), drifting)
    assert refined[-1] @ (56, 36, 1) == pytest.approx((65.5, 36, 1), abs=0.1)


def create_swaying_scene(frame_count, scale):
    """Return a still shot in which only the region around the default hole sways, by up to 2 pixels."""
    texture = cv2.resize(create_pan(1, 0)[0], None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    y, x = np.indices(texture.shape[:2], np.float32)
    amplitudes = 2 * scale * np.clip(3 - np.abs(x / scale - 56) / 15, 0, 1)
    phases = np.sin(np.linspace(0, 2 * np.pi, frame_count, dtype=np.float32))
    return np.stack([cv2.remap(texture, x, y + phase * amplitudes, cv2.INTER_CUBIC, None, 2) for phase in phases])


@pytest.mark.parametrize("scale", [1, 2])
def test_plate_follows_swaying_surroundings(scale):
    truth = create_swaying_scene(13, scale)
    holes = create_box_masks(truth, *[side * scale for side in (44, 24, 24, 24)])
    results = truth.copy()
    for fill in Sltpvi().fill(create_static_window(truth, holes, scale=scale)):
        results[fill.frame][fill.rect.slices] = fill.plate
    columns = slice(48 * scale, 64 * scale)
    raised = results[3, 26 * scale : 42 * scale, columns]
    lowered = results[9, 30 * scale : 46 * scale, columns]
    assert np.abs(raised - lowered).mean() < 0.5 * raised.std()


def test_uniform_interior_of_resting_object_is_not_background():
    samples = np.full((8, 40, 200, 3), 0.9, np.float32)
    for index, sample in enumerate(samples):
        sample[:, 60 + 2 * index : 110 + 2 * index] = (0.8, 0.1, 0.1)
    samples[:, :, 180:] = (0.1, 0.1, 0.8)
    is_inlier = np.ones(samples.shape[:3], bool)
    is_inlier[:, :, np.r_[58:76, 108:126]] = False
    interiors = find_figure_interiors(samples, np.ones_like(is_inlier), is_inlier)
    assert interiors[:, 76:108].all()
    assert not interiors[:, np.r_[:58, 126:200]].any()


def test_soft_shadow_does_not_imprint_other_hole_on_plate():
    truth = np.full((12, 72, 240, 3), 0.8, np.float32)
    truth[:, :, 120:] = create_texture(72, 120)
    truth[6:] -= np.interp(np.arange(240), (10, 30, 82, 102), (0, 0.04, 0.04, 0)).astype(np.float32)[:, None]
    holes = create_box_masks(truth)
    holes[6:, :, 44:68] &= np.arange(24) < 12
    fill = next(Sltpvi(stages=Stages(illumination=False)).fill(create_static_window(truth, holes)))
    assert np.ptp(fill.pixels[holes[0][fill.rect.slices]]) < 0.004


def test_sliver_of_figure_that_one_sample_shows_is_not_background():
    samples = np.full((8, 40, 60, 3), 0.2, np.float32)
    samples[0, 10:30, 28:30] = 0.9
    samples[0, 10:30, 30] = 0.6
    is_visible = np.ones(samples.shape[:3], bool)
    is_visible[:, :, 31:] = False
    is_visible[1:, :, 30] = False
    is_background, _ = classify_samples(samples, is_visible)
    assert not is_background[12:28, 30].any()
    assert is_background[:, :24].all()


def test_coverage_between_two_figures_is_lower_if_their_colors_differ():
    hole = create_box_masks(np.zeros((1, 72, 112)), 10, 6, 80, 54)[0]
    coverages = []
    for second_color in (0.9, 0.2, 0.2), (0.2, 0.2, 0.9):
        image = np.full((72, 112, 3), 0.2, np.float32)
        image[60:, 40:60] = 0.9, 0.2, 0.2
        image[15:35, 90:] = second_color
        figure = image.max(axis=-1) > 0.5
        fill_with_membrane(image, hole)
        coverages.append(interpolate_figures(image, figure, hole)[42, 70, 3])
    assert coverages[1] < coverages[0] / 3


def test_faint_ground_that_passes_under_distant_horizon_is_not_averaged_into_plate():
    truth = 0.45 + 0.1 * create_pan(16, 3)
    holes = create_box_masks(truth)
    window = create_static_window(truth, holes)
    window.camera[:, 0, 2] = 0.3 * np.arange(16)
    fill = list(Sltpvi().fill(window))[8]
    assert compute_masked_psnr(fill.pixels, truth[8][fill.rect.slices], holes[8][fill.rect.slices]) > 50


@pytest.mark.parametrize("has_figure", [False, True])
def test_sliver_along_hole_that_one_sample_shows_is_background_unless_it_touches_figure(has_figure):
    samples = np.full((12, 40, 80, 3), 0.3, np.float32)
    is_visible = np.ones(samples.shape[:3], bool)
    is_visible[:, 20:] = False
    is_visible[0, 20:22, 10:60] = True
    samples[0, 8:20, 52:64] += 0.5 * has_figure
    assert classify_samples(samples, is_visible)[0][20:22, 10:40].any() != has_figure


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("has_left", [False, True])
def test_resting_figure_in_previous_fill_is_continued_until_it_leaves(has_left, scale):
    rest_frame = np.full((72 * scale, 112 * scale, 3), 0.2, np.float32)
    rest_frame[26 * scale : 46 * scale, : 56 * scale] = 0.8
    truth = np.stack([rest_frame] + [np.full_like(rest_frame, 0.2) if has_left else rest_frame] * 11)
    holes = create_box_masks(truth, *[side * scale for side in (44, 24, 24, 24)])
    carried = Carried(np.zeros_like(holes[0]), np.zeros(holes.shape[1:], np.float32))
    window = create_static_window(truth, holes, 1, scale, carried=carried)
    window.frames[0] = rest_frame
    fill = list(Sltpvi().fill(window))[-1]
    hole = holes[-1][fill.rect.slices]
    assert fill.pixels[hole] == pytest.approx(truth[-1][fill.rect.slices][hole], abs=0.02)
