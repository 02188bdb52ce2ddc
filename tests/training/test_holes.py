"""The synthetic hole generators."""

import cv2
import numpy as np
import pytest

from vinpaint.errors import InputError
from vinpaint.training.holes import HOLE_KINDS, generate_holes, iter_holes


def generate_seeded_holes(kind, seed, frame_count=20, height=60, width=108):
    return generate_holes(kind, np.random.default_rng(seed), frame_count, height, width)


@pytest.mark.parametrize("kind", HOLE_KINDS)
def test_any_shape_yields_a_nonempty_hole_of_bounded_area(kind):
    rng = np.random.default_rng(0)
    shapes = [(1, 32, 32), (2, 32, 700), (2, 700, 32), *rng.integers((1, 32, 32), (9, 150, 150), (60, 3)).tolist()]
    for seed, shape in enumerate(shapes):
        holes = generate_seeded_holes(kind, seed, *shape)
        assert (holes.shape, holes.dtype) == (tuple(shape), bool)
        assert 0 < holes.mean(axis=(1, 2)).max() < 0.57


@pytest.mark.parametrize("kind", HOLE_KINDS)
def test_holes_are_determined_by_the_seed(kind):
    assert np.array_equal(generate_seeded_holes(kind, 1), generate_seeded_holes(kind, 1))
    assert not np.array_equal(generate_seeded_holes(kind, 1), generate_seeded_holes(kind, 2))


def test_fixed_holes_are_static_and_span_their_area_range():
    sequences = [generate_seeded_holes("fixed", seed, 3) for seed in range(60)]
    masked_fractions = [holes.mean() for holes in sequences]
    assert all((holes == holes[0]).all() for holes in sequences)
    assert 0.029 < min(masked_fractions) < 0.05 and 0.16 < max(masked_fractions) < 0.181


def test_object_holes_are_connected_and_visible_and_vary_in_speed():
    speeds = []
    for seed in range(20):
        holes = generate_seeded_holes("object", seed, 30)
        assert holes.any(axis=(1, 2)).all()
        assert cv2.connectedComponents(holes[0].view(np.uint8))[0] <= 3  # The frame's border may disconnect a limb.
        centroids = np.array([np.argwhere(hole).mean(axis=0) for hole in holes])
        speeds.append(np.linalg.norm(np.diff(centroids, axis=0), axis=1).mean())
    assert max(speeds) > 4 * min(speeds) > 0


def test_the_logo_is_static_while_subtitles_change():
    holes = generate_seeded_holes("overlay", 0, 200)
    assert holes[0, :30].any() and (holes[:, :30] == holes[0, :30]).all()
    assert 4 < len({hole.tobytes() for hole in holes}) < 26


@pytest.mark.parametrize("kind", ["block", "scattered"])
def test_damage_masks_half_the_pixels_of_two_fifths_of_the_frames(kind):
    masked_fractions = generate_seeded_holes(kind, 3, 50).mean(axis=(1, 2))
    assert np.count_nonzero(masked_fractions) == 20
    assert np.allclose(masked_fractions[masked_fractions > 0], 0.5, atol=0.025)


def test_holes_are_generated_lazily():
    assert next(iter_holes("object", np.random.default_rng(0), 10**9, 1080, 1920)).any()


@pytest.mark.parametrize(("kind", "frame_count", "side"), [("round", 1, 64), ("fixed", 0, 64), ("block", 1, 31)])
def test_invalid_arguments_are_rejected(kind, frame_count, side):
    with pytest.raises(InputError):
        generate_seeded_holes(kind, 0, frame_count, side, side)
