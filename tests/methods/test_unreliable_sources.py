"""Where the sources of a fill do not fit together, its seams are removed and an interpolation is blended in."""

import cv2
import numpy as np
import pytest

from tests.helpers.synthetic import create_box_masks, create_pan, create_texture
from tests.methods.windows import create_static_window
from vinpaint.methods import Reference
from vinpaint.methods.sltpvi import Sltpvi, Stages
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.pixel_states import (
    BACKGROUND_WARP,
    FOREGROUND_WARP,
    GLOBAL_WARP,
    INERTIAL_WARP,
    SYNTHESIZED,
)
from vinpaint.methods.sltpvi.seams import remove_seams
from vinpaint.methods.sltpvi.seeding import seed_reference
from vinpaint.methods.sltpvi.source_weights import collect_candidates
from vinpaint.motion.dense_flow import make_coordinate_grid
from vinpaint.motion.depth import estimate_parallax_depth
from vinpaint.motion.patch_matching import CELL_SIZE_PX


@pytest.mark.parametrize(("inner_age", "expected_step"), [(12, 0), (2, 0.1)])
def test_step_is_removed_only_between_distant_sources(inner_age, expected_step):
    hole = np.zeros((60, 60), bool)
    hole[5:55, 5:55] = True
    image = np.full((60, 60, 3), 0.5, np.float32)
    image[20:40, 20:40] = 0.6
    remove_seams(image, hole, np.where(image[..., 0] > 0.55, np.float32(inner_age), np.float32(1)))
    assert image[30, 20] - image[30, 19] == pytest.approx([expected_step] * 3, abs=0.025)
    assert image[~hole] == pytest.approx(0.5)


def test_limb_too_fast_to_track_is_interpolated_across_subtitle():
    truth = 0.3 * create_pan(10, 0)
    for frame, left in zip(truth[1:], [14, 80, 30, 90, 50, 16, 84, 28, 70], strict=True):
        frame[:, left : left + 10] = 0.9
    holes = create_box_masks(truth, 6, 28, 100, 16)
    holes[0] = False
    results = []
    for interpolation in (False, True):
        fills = Sltpvi(stages=Stages(interpolation=interpolation)).fill(create_static_window(truth, holes))
        fill = next(fill for fill in fills if fill.frame == 5)
        results.append(truth[5].copy())
        results[-1][fill.rect.slices] = fill.pixels
    without, blended = results
    assert blended[34:38, 53:57].mean() > without[34:38, 53:57].mean() + 0.05


@pytest.mark.parametrize("scale", [1, 4])
def test_fill_from_mismatched_frames_shows_neither_blocks_nor_mask_outline(scale):
    truth = np.stack([cv2.resize(create_texture(9, 14, seed), (112 * scale, 72 * scale)) for seed in range(5)])
    holes = np.zeros(truth.shape[:3], bool)
    for index, hole in enumerate(holes):
        hole[16 * scale : 56 * scale, (4 + 16 * index) * scale :][:, : 40 * scale] = True
    fill = list(Sltpvi(stages=Stages(grain=False)).fill(create_static_window(truth, holes, scale=scale)))[2]
    hole = holes[2][fill.rect.slices]
    result = np.where(hole[..., None], fill.pixels, truth[2][fill.rect.slices])
    steps = np.abs(np.diff(result, axis=1)).mean(axis=-1)
    true_step = np.abs(np.diff(truth[2], axis=1)).mean()
    assert steps[hole[:, 1:] != hole[:, :-1]].mean() < 3 * true_step
    assert steps[hole[:, 1:] & hole[:, :-1]].max() < 60 * true_step


def create_revealing_reference(truth, columns):
    """Return a reference for frame 0 in which only `columns` of the box at (26, 16) of 60x40 pixels are visible."""
    hole = create_box_masks(truth[None], 26, 16, 60, 40)[0]
    hole[:, columns] = False
    return Reference(0, truth * ~hole[..., None], hole, np.eye(3))


def seed_references(truth, references):
    frames = np.stack([truth] * 2)
    window = create_static_window(frames, create_box_masks(frames, 26, 16, 60, 40))
    aligned = AlignedWindow(window, estimate_parallax_depth, Stages())
    for reference in references:
        seed_reference(aligned, reference)
    return aligned.images[0]


def test_object_on_boundary_of_reference_does_not_darken_fill():
    truth = 0.3 + 0.2 * create_texture(72, 112)
    reference = create_revealing_reference(truth, np.s_[40:72])
    reference.image[56:60, 48:62] = 1
    errors = seed_references(truth, [reference]) - truth
    assert np.abs(errors[16:54, 42:70]).mean() < 0.01


def test_second_reference_is_blended_with_first():
    truth = 0.3 + 0.2 * create_texture(72, 112)
    references = [create_revealing_reference(truth, columns) for columns in (np.s_[:56], np.s_[50:])]
    references[1].image[22:50, 50:70] += 0.018
    errors = (seed_references(truth, references) - truth)[28:44].mean(axis=(0, 2))
    assert np.abs(np.diff(errors[46:62])).max() < 0.01


def test_synthesized_background_moves_along_background_warp_only():
    truth = create_pan(4, 0)
    holes = create_box_masks(truth, 26, 16, 60, 40)
    aligned = AlignedWindow(create_static_window(truth, holes), estimate_parallax_depth, Stages())
    aligned.complete_warps(is_traced=True)
    aligned.is_layered[:] = True
    aligned.meshes[[GLOBAL_WARP, FOREGROUND_WARP], 0] = 2, 1
    aligned.add_sources(0, truth[0], holes[0], SYNTHESIZED)
    interior_weights = collect_candidates(aligned, 2).weights[6:-6, 6:-6]
    assert interior_weights[..., 2 * BACKGROUND_WARP] == pytest.approx(1)


def test_synthesized_texture_outweighs_tracks_that_converge_on_a_few_real_pixels():
    truth = create_pan(4, 0)
    holes = create_box_masks(truth, 26, 16, 60, 40)
    aligned = AlignedWindow(create_static_window(truth, holes), estimate_parallax_depth, Stages(inertia=True))
    aligned.complete_warps(is_traced=True)
    vertices = CELL_SIZE_PX * make_coordinate_grid(aligned.meshes.shape[3:5])
    aligned.meshes[INERTIAL_WARP, 0, 2] = 0.9 * ((56, 8) - vertices)
    aligned.add_sources(0, truth[0], holes[0], SYNTHESIZED)
    interior_weights = collect_candidates(aligned, 2).weights[6:-6, 6:-6]
    assert interior_weights[..., 2 * BACKGROUND_WARP].mean() > 0.5
