"""The methods dgdvi and hstvi. test_contract.py covers the behavior that all methods share."""

import pickle
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.helpers.synthetic import (
    compute_masked_psnr,
    create_box_masks,
    create_pan,
    create_texture,
    crop_view,
    run_pipeline,
)
from tests.methods.windows import create_static_window
from vinpaint import methods
from vinpaint.errors import InputError, JobError
from vinpaint.methods.networks.catalog import NETWORK_CLASSES, load_video_network
from vinpaint.methods.networks.method import NetworkMethod
from vinpaint.methods.sltpvi import Sltpvi, Stages
from vinpaint.motion.depth import estimate_parallax_depth
from vinpaint.nn.runner import NetworkRunner
from vinpaint.nn.weights_file import serialize_weights

parametrize_networks = pytest.mark.parametrize("name", NETWORK_CLASSES)


def create_crossing_clip(frame_count=20, height=96, width=160):
    """Return the frames and holes of a clip in which a dark disk crosses a hole against the camera's pan."""
    frames = create_pan(frame_count, 2, height=height, width=width)
    disk_texture = 0.5 * create_texture(height, 2 * width, 5)
    rows, columns = np.indices((height, width))
    for index, frame in enumerate(frames):
        disk = np.hypot(rows - height / 2, columns - width / 2 - 5 * (index - frame_count / 2)) < height / 4
        frame[disk] = crop_view(disk_texture, width - 5 * index, 0, height, width)[disk]
    return frames, create_box_masks(frames, 3 * width // 8, height // 4, width // 4, height // 2)


def create_network_method(network, tile_side_px=None):
    runner = NetworkRunner(network, "cpu", None)
    runner.tile_side_px = tile_side_px or runner.tile_side_px
    return NetworkMethod(runner, estimate_parallax_depth)


def compute_clip_psnr(method, truth, holes):
    return compute_masked_psnr(run_pipeline(truth, holes, method)[0], truth, holes)


def compute_second_frame_psnr(method, truth, holes):
    """Fill the clip as one window, and return the PSNR of frame 1."""
    fill = list(method.fill(create_static_window(truth, holes)))[1]
    return compute_masked_psnr(fill.pixels, truth[1][fill.rect.slices], holes[1][fill.rect.slices])


@parametrize_networks
@pytest.mark.parametrize(("configuration", "min_psnr"), [("compact", 55), ("compact2", 40)])
def test_untrained_compact_network_returns_propagated_fill(name, configuration, min_psnr):
    """An untrained `compact2` gives about a fifth of the weight to the other sources and the adjacent frames."""
    truth, holes = create_crossing_clip(10)
    propagated = run_pipeline(truth, holes, Sltpvi(stages=Stages(inertia=True, temporal_smoothing=False)))[0]
    result = run_pipeline(truth, holes, create_network_method(NETWORK_CLASSES[name](configuration)))[0]
    assert compute_masked_psnr(result, propagated, holes) > min_psnr


@parametrize_networks
def test_shipped_weights_outperform_propagation_on_crossing_foreground(name):
    truth, holes = create_crossing_clip()
    network_psnr = compute_clip_psnr(methods.create_method(name), truth, holes)
    assert network_psnr > compute_clip_psnr(Sltpvi(stages=Stages(inertia=True)), truth, holes) + 0.1
    assert network_psnr > compute_clip_psnr(Sltpvi(), truth, holes) + 0.3


@parametrize_networks
def test_network_leaves_a_plate_without_figures_unchanged(name):
    truth = create_pan(4, 0, height=64, width=96)
    holes = create_box_masks(truth, 30, 20, 24, 20)
    propagated = run_pipeline(truth, holes, Sltpvi(stages=Stages(inertia=True)))[0]
    np.testing.assert_allclose(run_pipeline(truth, holes, methods.create_method(name))[0], propagated, atol=1e-5)


@parametrize_networks
def test_tiling_changes_psnr_by_less_than_0_2_db(name):
    truth, holes = create_crossing_clip(8, 208, 400)
    untiled = run_pipeline(truth, holes, create_network_method(load_video_network(name, None), 512))[0]
    tiled = run_pipeline(truth, holes, create_network_method(load_video_network(name, None), 96))[0]
    assert not np.array_equal(untiled, tiled)
    assert abs(compute_masked_psnr(untiled, truth, holes) - compute_masked_psnr(tiled, truth, holes)) < 0.2


@parametrize_networks
def test_paper_configuration_loads_from_file_and_accepts_odd_size(name, tmp_path):
    torch.manual_seed(0)
    weights_path = tmp_path / "weights.safetensors"
    weights_path.write_bytes(serialize_weights(NETWORK_CLASSES[name]("paper"), {}))
    method = methods.create_method(name, weights=str(weights_path))
    truth = create_pan(3, 1, height=27, width=45)
    holes = create_box_masks(truth, 10, 8, 12, 9)
    result, _, rendered = run_pipeline(truth, holes, method, needs=method.needs)
    assert np.isfinite(result).all()
    assert result[holes].std() > 0
    assert np.array_equal(result[~holes], truth[~holes])
    assert [frame.found for frame in rendered] == [0, 0, 0]


def test_hstvi_enhances_only_windows_with_holes():
    network = load_video_network("hstvi", None)
    window_widths = []
    network.enhancement.register_forward_pre_hook(
        lambda _, arguments: window_widths.append(arguments[0].encoded_frames.shape[-1])
    )
    truth = create_pan(3, 2, height=232, width=232)
    holes = create_box_masks(truth, 14, 14, 12, 204) | create_box_masks(truth, 14, 206, 204, 12)
    psnrs = []
    for window_side_px in (256, 104):
        network.window_side_px = window_side_px
        psnrs.append(compute_second_frame_psnr(create_network_method(network, 256), truth, holes))
    assert window_widths == [232, *[104] * 5]
    assert psnrs[1] == pytest.approx(psnrs[0], abs=0.2)


def test_network_skips_area_between_holes():
    network = load_video_network("hstvi", None)
    input_sizes = []
    network.register_forward_pre_hook(lambda _, arguments: input_sizes.append(tuple(arguments[0].frames.shape[-2:])))
    truth = create_pan(3, 2, height=150, width=230)
    holes = create_box_masks(truth, 14, 14, 12, 12) | create_box_masks(truth, 201, 133, 13, 15)
    assert compute_second_frame_psnr(create_network_method(network), truth, holes) > 22
    assert input_sizes == [(40, 40), (32, 40)]


def create_memory_limited_method(max_side_px):
    """Return hstvi with allocations that fail above `max_side_px`, and a list that records each tile's side."""
    network = load_video_network("hstvi", None)
    tile_sides = []

    def allocate_memory(_, arguments):
        tile_sides.append(max(arguments[0].frames.shape[-2:]))
        torch.empty(2**60 if tile_sides[-1] > max_side_px else 1, dtype=torch.uint8)

    network.register_forward_pre_hook(allocate_memory)
    return create_network_method(network), tile_sides


def test_out_of_memory_shrinks_tiles_until_they_fit():
    truth, holes = create_crossing_clip(4, 208, 400)
    method, tile_sides = create_memory_limited_method(110)
    expected_psnr = compute_clip_psnr(methods.create_method("hstvi"), truth, holes)
    assert compute_clip_psnr(method, truth, holes) == pytest.approx(expected_psnr, abs=0.2)
    assert tile_sides[0] > 110 >= tile_sides[-1]


def test_out_of_memory_at_smallest_tile_is_job_error():
    truth, holes = create_crossing_clip(4, 208, 400)
    method, _ = create_memory_limited_method(0)
    with pytest.raises(JobError, match="too little free memory"):
        run_pipeline(truth, holes, method)


def test_memory_limit_reduces_declared_memory():
    unlimited_needs = methods.create_method("dgdvi").needs
    limited_needs = methods.create_method("dgdvi", max_memory_bytes=700 * 10**6).needs
    assert limited_needs.memory_bytes < unlimited_needs.memory_bytes


class UnpickleDetector:
    """Creates the file "unpickled" when it is unpickled."""

    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_invalid_weights_are_reported_and_never_unpickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    valid_content = (files("vinpaint.models") / "hstvi.safetensors").read_bytes()
    nan_network = load_video_network("hstvi", None)
    next(nan_network.parameters()).data.fill_(torch.nan)
    save_file({"weight": torch.zeros(1)}, "other.safetensors")
    cases = {
        "pickle.pt": (pickle.dumps(UnpickleDetector()), "not a complete safetensors file"),
        "truncated.safetensors": (valid_content[:-100], "not a complete safetensors file"),
        "later.safetensors": (valid_content.replace(b'\\"version\\": 1', b'\\"version\\": 9'), "later vinpaint"),
        "nan.safetensors": (serialize_weights(nan_network, {}), "not finite"),
        "dgdvi.safetensors": (serialize_weights(load_video_network("dgdvi", None), {}), "for dgdvi, not hstvi"),
        "other.safetensors": (None, "not a weights file made by"),
        "missing.safetensors": (None, "no such file"),
    }
    for file_name, (content, expected_cause) in cases.items():
        if content:
            Path(file_name).write_bytes(content)
        with pytest.raises(InputError, match=f"{file_name}: .*{expected_cause}"):
            methods.create_method("hstvi", weights=file_name)
    assert not Path("unpickled").exists()
