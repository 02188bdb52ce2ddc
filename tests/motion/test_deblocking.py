"""Test the removal of block edges between different sources."""

import numpy as np
import pytest

from tests.helpers.synthetic import create_texture
from vinpaint.motion.deblocking import measure_source_changes, remove_block_edges


def create_tracks(source_frames):
    tracks = np.zeros((1, *source_frames.shape, 4), np.float32)
    tracks[0, ..., 0] = source_frames
    return tracks, np.ones(tracks.shape[:3], np.float32)


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
@pytest.mark.parametrize("axis", [0, 1])
def test_step_between_sources_becomes_ramp_and_step_within_source_stays(scale, axis):
    positions = np.indices((6 * scale, 6 * scale))[axis]
    image = np.dstack([positions // (2 * scale)] * 3).astype(np.float32)
    changes = measure_source_changes(*create_tracks(np.indices((6, 6))[axis] >= 2))
    remove_block_edges(image, np.ones(positions.shape, bool), changes, scale)
    steps = np.diff(image, axis=axis).swapaxes(0, axis)
    assert steps[: 3 * scale].max() == pytest.approx(1 / scale, abs=1e-5)
    assert steps[4 * scale - 1] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(20))
def test_only_masked_pixels_change_at_any_size(seed):
    rng = np.random.default_rng(seed)
    scale = int(rng.integers(2, 9))
    height, width = rng.integers(1, 40, 2)
    block_colors = rng.random((-(-height // scale), -(-width // scale), 4), np.float32)
    original = block_colors.repeat(scale, 0).repeat(scale, 1)[:height, :width]
    mask = rng.random((height, width)) < 0.8
    image = original.copy()
    remove_block_edges(image, mask, np.ones((2, *block_colors.shape[:2]), np.float32), scale)
    assert np.array_equal(image[~mask], original[~mask])
    assert image.sum() == pytest.approx(original.sum(), rel=1e-5)


def test_aligned_sources_keep_their_texture():
    original = create_texture(48, 48)
    image = original.copy()
    changes = measure_source_changes(*create_tracks(np.arange(144).reshape(12, 12)))
    remove_block_edges(image, np.ones((48, 48), bool), changes, 4)
    assert changes[:, 1:, 1:].min() == 1
    assert np.abs(image - original).mean() < 0.01 * original.std()
