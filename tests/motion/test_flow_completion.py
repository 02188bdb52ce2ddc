import numpy as np

from vinpaint.motion.flow_completion import complete_flow_temporally
from vinpaint.motion.mesh import compute_mesh_shape, sample_at_vertices


def test_object_in_a_hole_retains_its_velocity_and_follows_camera_jitter():
    frame_count = 12
    holes = np.zeros((frame_count, 64, 160), bool)
    holes[:, 12:52, 60:140] = True
    jitter = np.random.default_rng(0).normal(0, 0.1, (frame_count, 1, 1, 2)).astype(np.float32)
    expected = np.zeros((frame_count, *compute_mesh_shape(64, 160), 2), np.float32) + jitter
    for index in range(frame_count):
        expected[index, 5:12, 4 + index : 13 + index, 0] -= 4  # The object moves right by one vertex per frame.
    masked_vertices = sample_at_vertices(holes[0])
    measured = np.where(masked_vertices[..., None], jitter, expected)
    completed = complete_flow_temporally(measured, np.zeros_like(expected), holes)
    assert np.abs(completed - expected)[-1, 7:10, 16:20].max() < 0.5
    assert np.abs(completed - expected)[-1, 4:12, 28:34].max() < 0.1
    assert np.array_equal(completed[:, 1, 2:-2], measured[:, 1, 2:-2])
