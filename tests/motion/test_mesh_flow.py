import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.synthetic import create_texture, crop_view
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.methods.sltpvi.alignment import build_gray_pyramid
from vinpaint.motion.camera import downscale_transform, estimate_camera_motion
from vinpaint.motion.mesh import compute_mesh_shape, interpolate_at_pixels, make_affine_mesh
from vinpaint.motion.mesh_flow import estimate_mesh_flow, fit_mesh
from vinpaint.motion.patch_matching import MATCH_CHANNEL_COUNT, TENSOR_XX, TENSOR_YY
from vinpaint.utils.geometry import Rect

BACKGROUND = create_texture(140, 200)


def build_masked_pyramid(image, hole=None):
    hole = np.zeros(image.shape[:2], bool) if hole is None else hole
    image = image.copy()
    fill_with_membrane(image, hole)
    return build_gray_pyramid(image, (~hole).astype(np.float32))


@given(st.floats(-5, 5), st.floats(-5, 5))
def test_static_hole_does_not_bias_the_flow_inside_it(dx, dy):
    hole = np.zeros((72, 112), bool)
    hole[20:50, 40:75] = True
    source = build_masked_pyramid(crop_view(BACKGROUND, 20, 20), hole)
    target = build_masked_pyramid(crop_view(BACKGROUND, 20 - dx, 20 - dy), hole)
    flow = estimate_mesh_flow(source, target, np.eye(3))
    assert np.abs(interpolate_at_pixels(flow.mesh, Rect(0, 0, 112, 72))[hole] - (dx, dy)).mean() < 0.1


def test_similarity_term_extrapolates_a_rotation_beyond_the_last_match():
    rotation = np.vstack([cv2.getRotationMatrix2D((20, 20), 0.3, 1), (0, 0, 1)])
    expected = make_affine_mesh(rotation, 11, 11, 1.0)
    matches = np.zeros((11, 11, MATCH_CHANNEL_COUNT), np.float32)
    matches[..., :2] = expected
    matches[:, :9, [TENSOR_XX, TENSOR_YY]] = 1000
    mesh = fit_mesh(matches, np.zeros_like(expected), np.zeros_like(expected), 1.0, 10)
    # Without the similarity term, column 10 would repeat the dy of column 8, the last one with matches.
    membrane_error = np.abs(expected[:, 8, 1] - expected[:, 10, 1]).mean()
    assert np.abs(mesh[:, 10, 1] - expected[:, 10, 1]).mean() < 0.6 * membrane_error


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 9), st.integers(0, 9))
def test_interpolated_affine_mesh_is_exact_at_every_pixel_of_a_rect(height, width, left, top):
    affine = np.array([[1.1, 0, 2], [0, 0.9, -1], [0, 0, 1]])
    mesh = make_affine_mesh(affine, *compute_mesh_shape(top + height, left + width), 1.0)
    displacements = interpolate_at_pixels(mesh, Rect(left, top, width, height))
    y, x = np.mgrid[top : top + height, left : left + width]
    assert np.allclose(displacements, np.dstack([0.1 * x + 2, -0.1 * y - 1]), atol=1e-3)


@given(st.integers(1, 16), st.floats(-20, 20))
def test_downscaled_transform_maps_block_centers(scale, angle_degrees):
    affine = np.vstack([cv2.getRotationMatrix2D((30, 10), angle_degrees, 1.1), (0, 0, 1)])
    block = np.array([3.0, 5.0])
    center_offset = (scale - 1) / 2
    transformed = (downscale_transform(affine, scale) @ [*block, 1])[:2]
    assert np.allclose(transformed * scale + center_offset, (affine @ [*(block * scale + center_offset), 1])[:2])


def test_camera_motion_is_the_dominant_motion():
    source = crop_view(BACKGROUND, 20, 20)
    target = crop_view(BACKGROUND, 23, 19)
    moving_object = create_texture(30, 30, seed=1)
    source[20:50, 10:40] = moving_object
    target[20:50, 14:44] = moving_object
    source_pyramid = build_masked_pyramid(source)
    motion = estimate_camera_motion(source_pyramid, build_masked_pyramid(target))
    unrelated = estimate_camera_motion(source_pyramid, build_masked_pyramid(create_texture(72, 112, seed=2)))
    assert motion.affine @ (56, 36, 1) == pytest.approx((53, 37, 1), abs=0.1)
    assert motion.mismatch < 0.25
    assert unrelated.mismatch > 0.6
