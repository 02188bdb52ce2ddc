"""Test the sampling of full-resolution pixels along tracks."""

import cv2
import numpy as np
import pytest

from vinpaint.motion.track_sampling import sample_along_tracks


@pytest.mark.parametrize(("scale", "channel_count", "zoom"), [(2, 3, 0), (3, 4, 0), (4, 3, 0), (4, 3, 0.2)])
def test_tracks_sample_like_a_bicubic_warp_up_to_the_border(scale, channel_count, zoom):
    frames = np.random.default_rng(0).random((1, 12 * scale, 16 * scale, channel_count), np.float32)
    columns = np.arange(16)
    tracks = np.zeros((1, 12, 16, 4), np.float32)
    tracks[0, ..., 1] = (1.25 - zoom * (scale * columns + (scale - 1) / 2)) / scale
    tracks[0, ..., 2] = -0.75 / scale
    mask = np.ones(frames.shape[1:3], bool)
    weights = np.ones((1, 12, 16), np.float32)
    samples = sample_along_tracks(frames, tracks, weights, np.float32([[1, 0]]), mask, 0, 0, scale)
    matrix = np.array([[1 - zoom, 0, 1.25], [0, 1, -0.75]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    expected = cv2.warpAffine(frames[0], matrix, mask.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    interior = np.s_[1:, scale:-scale]
    assert np.abs(samples[..., :-1] - expected)[interior].max() < 0.01
