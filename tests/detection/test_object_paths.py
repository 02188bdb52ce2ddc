"""Test how objects are linked into paths, and how frames are aligned on them."""

import numpy as np
import pytest

from vinpaint.detection.surroundings.object_paths import PathLinker, Pose, compute_alignment, estimate_ground_rows


def test_poses_keep_their_paths_when_their_order_changes():
    linker = PathLinker()
    left, right = linker.link_poses([Pose(20, 50, 10), Pose(90, 50, 10)], np.eye(3))
    linked = linker.link_poses([Pose(85, 50, 10), Pose(25, 50, 10), Pose(200, 50, 10)], np.eye(3))
    assert list(linked)[:2] == [right, left]
    assert len(linked) == 3


def test_ground_row_follows_camera_and_slope_but_not_jump():
    jump = np.array([0, 0, 0, 10, 20, 25, 20, 10, 0, 0, 0, 0])
    tilt = np.array([0, 3, 9, 4, -2, -8, -3, 2, 6, 1, 0, 0])
    ground = 100 + tilt + 0.5 * np.arange(len(jump))
    linker = PathLinker()
    poses = []
    for row, step in zip(ground - jump, np.diff(tilt, append=0), strict=True):
        poses += linker.link_poses([Pose(50, row, 30)], np.array([[1.0, 0, 0], [0, 1, step], [0, 0, 1]])).values()
    assert estimate_ground_rows(poses, 7) == pytest.approx(ground, abs=2.5)


@pytest.mark.parametrize("seed", range(5))
def test_alignment_keeps_offset_in_units_of_object_size(seed):
    rng = np.random.default_rng(seed)
    source, target = (Pose(*rng.uniform(10, 200, 3)) for _ in range(2))
    offset = rng.normal(size=2)
    matrix = compute_alignment(source, source.bottom, target, target.bottom)
    aligned = matrix @ [*(source[:2] + source.scale * offset), 1]
    assert aligned == pytest.approx(target[:2] + target.scale * offset)
