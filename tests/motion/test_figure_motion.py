"""Extrapolation of the motion of figures."""

import numpy as np

from vinpaint.motion.figure_motion import extrapolate_figure_motion


def test_hidden_figure_keeps_its_velocity_beside_one_that_stands_still():
    camera_mesh = np.zeros((12, 60, 2), np.float32)
    steps = []
    for index in range(14):
        mesh = camera_mesh.copy()
        is_figure = np.zeros(mesh.shape[:2], bool)
        is_figure[4:8, [*range(index, index + 4), *range(56, 60)]] = True
        match_weights = np.ones(mesh.shape[:2], np.float32)
        match_weights[:, 10:40] = 0
        mesh[4:8, index : min(index + 4, 10), 0] = -4
        steps.append((mesh, camera_mesh, match_weights, is_figure))
    *_, last_mesh = extrapolate_figure_motion(steps)
    assert np.abs(last_mesh[4:8, 13:17] - (-4, 0)).max() < 1
    assert np.abs(last_mesh[4:8, 56:]).max() < 0.1
