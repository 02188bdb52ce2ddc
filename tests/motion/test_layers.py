import numpy as np
import pytest

import vinpaint
from tests.helpers.depth_model import save_tiny_depth_model
from tests.helpers.synthetic import compute_masked_psnr, create_box_masks, create_pan, create_texture, crop_view
from tests.motion.test_mesh_flow import BACKGROUND, build_masked_pyramid
from vinpaint.bitmaps import dilate
from vinpaint.errors import InputError
from vinpaint.motion.depth import estimate_parallax_depth
from vinpaint.motion.depth_model import MonocularDepthEstimator
from vinpaint.motion.layers import (
    SUPERPIXEL_SIZE_PX,
    fit_layer_mesh,
    has_layers,
    segment_foreground,
    select_foreground_vertices,
)
from vinpaint.motion.mesh import sample_at_vertices
from vinpaint.motion.mesh_flow import estimate_mesh_flow

HOLE = create_box_masks(np.zeros((1, 72, 112)), x=52)[0]


def analyze_frame_pair(has_object):
    """Return (frame, flow, depth) for a background that moves by -1 px and an optional object that moves by 3 px."""
    source = crop_view(BACKGROUND, 20, 20)
    target = crop_view(BACKGROUND, 21, 20)
    if has_object:
        moving_object = create_texture(32, 32, seed=1) * (1, 0.5, 0.3)
        source[20:52, 20:52] = moving_object
        target[20:52, 23:55] = moving_object
    camera_affine = np.array([[1, 0, -1], [0, 1, 0], [0, 0, 1.0]])
    flow = estimate_mesh_flow(build_masked_pyramid(source, HOLE), build_masked_pyramid(target, HOLE), camera_affine)
    return source, flow, estimate_parallax_depth(source, [flow])


def test_uniform_motion_has_one_layer():
    _, _, depth = analyze_frame_pair(has_object=False)
    assert not has_layers(depth, HOLE)


def test_each_layer_gets_a_separate_mesh_inside_the_hole():
    image, flow, depth = analyze_frame_pair(has_object=True)
    assert has_layers(depth, HOLE)
    foreground = segment_foreground(image, depth, HOLE)
    object_mask = np.zeros_like(HOLE)
    object_mask[20:52, 20:52] = True
    assert foreground[object_mask].mean() > 0.95
    assert foreground[~dilate(object_mask, SUPERPIXEL_SIZE_PX)].mean() < 0.02
    masked_vertices = sample_at_vertices(HOLE)
    foreground_mesh = fit_layer_mesh(flow, select_foreground_vertices(foreground, depth))
    background_mesh = fit_layer_mesh(flow, sample_at_vertices(~foreground))
    assert np.median(foreground_mesh[masked_vertices], axis=0) == pytest.approx((3, 0), abs=0.4)
    assert np.median(background_mesh[masked_vertices], axis=0) == pytest.approx((-1, 0), abs=0.2)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return str(save_tiny_depth_model(tmp_path_factory.mktemp("depth")))


def test_depth_model_loads_from_a_directory_and_depends_on_the_image(model_directory):
    estimator = MonocularDepthEstimator(model_directory, "auto")
    first_depth = estimator(crop_view(BACKGROUND, 0), [])
    second_depth = estimator(crop_view(BACKGROUND, 50), [])
    assert first_depth.shape == (72, 112)
    assert 0 <= first_depth.min() < first_depth.max() <= 255
    assert not np.allclose(first_depth, second_depth)


def test_job_runs_the_depth_model_on_every_frame(model_directory, monkeypatch):
    calls = []
    original_call = MonocularDepthEstimator.__call__

    def record_call(*arguments):
        calls.append(arguments)
        return original_call(*arguments)

    monkeypatch.setattr(MonocularDepthEstimator, "__call__", record_call)
    frames = create_pan(12, 4)
    masks = create_box_masks(frames)
    result = vinpaint.inpaint(frames, mask=masks, depth_model=model_directory)
    assert len(calls) == 12
    assert compute_masked_psnr(result, frames, masks) > 28


def test_invalid_model_or_device_raises_input_error(model_directory, tmp_path):
    with pytest.raises(InputError, match="cannot load the depth model"):
        MonocularDepthEstimator(str(tmp_path), "cpu")
    with pytest.raises(InputError, match="no device 'abacus'"):
        MonocularDepthEstimator(model_directory, "abacus")
