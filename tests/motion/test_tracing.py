import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vinpaint.motion.mesh import compute_mesh_shape
from vinpaint.motion.tracing import NO_SOURCE_COST, TRACK_COST, TRACK_DX, TRACK_FRAME, trace_points
from vinpaint.motion.track_sampling import sample_along_tracks


@given(st.sampled_from([1, 2, 3, 5]), st.sampled_from([-1, 1]))
def test_track_ends_in_the_first_frame_where_its_point_is_visible(speed_px, frame_step):
    hole = np.zeros((64, 96), bool)
    hole[20:44, 30:66] = True
    meshes = np.zeros((81, *compute_mesh_shape(*hole.shape), 2), np.float32)
    meshes[..., 0] = speed_px
    motion_costs = np.full(meshes.shape[:-1], 0.5, np.float32)
    states = np.stack([hole] * 81).astype(np.uint8)
    state_costs = np.array([0, NO_SOURCE_COST], np.float32)
    tracks = trace_points(meshes, motion_costs, states, state_costs, 40, frame_step, hole, 0, 0, 1)[hole]
    step_counts = np.ceil((66 - np.nonzero(hole)[1]) / speed_px)
    expected = np.stack([40 + frame_step * step_counts, speed_px * step_counts, step_counts / 2], 1)
    assert np.array_equal(tracks[:, [TRACK_FRAME, TRACK_DX, TRACK_COST]], expected)


@given(st.integers(1, 4), st.integers(-3, 3), st.integers(-3, 3), st.sampled_from([3, 4]))
def test_integer_displacement_samples_exact_pixels(scale, dx, dy, channel_count):
    frames = np.random.default_rng(0).random((2, 48, 48, channel_count), np.float32)
    tracks = np.tile(np.array([1, dx, dy, 0], np.float32), (1, 24 // scale, 24 // scale, 1))
    weights = np.ones(tracks.shape[:3], np.float32)
    illumination = np.array([[1, 0]] * 2, np.float32)
    sums = sample_along_tracks(frames, tracks, weights, illumination, np.ones((24, 24), bool), 12, 12, scale)
    x = 12 + scale * dx
    y = 12 + scale * dy
    assert np.allclose(sums[..., :-1], frames[1, y : y + 24, x : x + 24], atol=1e-5)
