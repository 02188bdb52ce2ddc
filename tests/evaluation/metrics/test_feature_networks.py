"""LPIPS and VFID, with random weights in the published layouts. The reference test downloads the real VGG16 once."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import linalg
from skimage import data

from tests.helpers.clips import write_images
from vinpaint.errors import InputError
from vinpaint.evaluation import evaluate
from vinpaint.evaluation.metrics import i3d, lpips, vfid
from vinpaint.nn.vgg16 import build_vgg_shapes


def create_random_tensors(shapes):
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator) * (2 / np.prod(shape[1:])) ** 0.5
        for name, shape in shapes.items()
    }


@pytest.fixture(scope="module")
def weights_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    (directory / "lpips/weights/v0.1").mkdir(parents=True)
    (directory / "lpips/__init__.py").write_text("raise ImportError('needs torchvision')")
    calibration = {
        name: tensor.abs() for name, tensor in create_random_tensors(lpips.build_calibration_shapes()).items()
    }
    torch.save(calibration, directory / "lpips/weights/v0.1/vgg.pth", _use_new_zipfile_serialization=False)
    save_file(create_random_tensors(build_vgg_shapes()), directory / "vgg.safetensors")
    torch.save(
        create_random_tensors(i3d.build_i3d_shapes()), directory / "i3d.pt", _use_new_zipfile_serialization=False
    )
    return directory


def test_lpips_matches_the_reference_implementation():
    image = data.astronaut()[:131, 150:301]
    # The expected value is from lpips.LPIPS(net="vgg") of lpips 0.1.4.
    assert lpips.Lpips("", "cpu")(image, image // 32 * 32)[0] == pytest.approx(0.239818, abs=1e-5)


def test_tiled_lpips_equals_untiled_lpips(weights_directory, monkeypatch):
    monkeypatch.syspath_prepend(weights_directory)
    compute_lpips = lpips.Lpips(str(weights_directory / "vgg.safetensors"), "cpu")
    first, second = np.random.default_rng(0).integers(0, 256, (2, 17, 299, 3), np.uint8)
    untiled_distance = compute_lpips(first, second)[0]
    monkeypatch.setattr(lpips, "_TILE_SIZE_PX", 160)
    assert compute_lpips(first, second)[0] == pytest.approx(untiled_distance, rel=1e-6)
    assert compute_lpips(first.swapaxes(0, 1), first.swapaxes(0, 1))[0] == 0


def test_lpips_and_vfid_score_a_directory_of_clips(weights_directory, working_directory, scene, monkeypatch):
    monkeypatch.syspath_prepend(weights_directory)
    monkeypatch.setattr(vfid, "_NETWORK_INPUT_SIZE", (48, 40))
    for directory, frames in {"results": scene.frames, "truths": scene.truth, "holes": scene.masks}.items():
        (working_directory / directory).mkdir()
        write_images(working_directory / directory / "a", frames[:2])
        write_images(working_directory / directory / "b", frames[6:])
    options = {
        "mask": "holes",
        "vgg_weights": weights_directory / "vgg.safetensors",
        "i3d_weights": weights_directory / "i3d.pt",
    }
    report = evaluate("results", "truths", metrics="lpips", maximum="vfid=0.0001", device="cpu", **options)
    assert report["summary"]["hole_lpips"] > report["summary"]["lpips"] > 0
    assert report["summary"]["hole_vfid"] > 0
    assert [(check["clip"], check["passed"]) for check in report["checks"]] == [("all clips", False)]
    assert evaluate("truths", "truths", metrics="vfid", device="cpu", **options)["summary"] == {
        "vfid": 0,
        "hole_vfid": 0,
    }


def test_frechet_distance_matches_the_matrix_square_root_formula():
    rng = np.random.default_rng(0)
    first = rng.normal(0, 1, (30, 6))
    second = rng.normal(0.3, 1, (40, 6)) @ rng.normal(0, 1, (6, 6))
    first_covariance = np.cov(first.T)
    second_covariance = np.cov(second.T)
    product_root = linalg.sqrtm(first_covariance @ second_covariance).real
    mean_term = np.sum((first.mean(0) - second.mean(0)) ** 2)
    expected = mean_term + np.trace(first_covariance + second_covariance - 2 * product_root)
    assert vfid.compute_frechet_distance(first, second) == pytest.approx(expected)


def test_a_long_clip_is_split_into_equal_chunks():
    chunk_lengths = []

    def compute_mean_color(frames):
        chunk_lengths.append(len(frames))
        return frames.mean(axis=(0, 1, 2))

    accumulator = vfid.ClipFeatureAccumulator(compute_mean_color, 400)
    for index in range(400):
        accumulator.add_frame(np.full((2, 2, 3), index // 2, np.uint8))
    assert chunk_lengths == [133, 133, 134]
    assert accumulator.vector == pytest.approx([99.5] * 3)


def test_missing_weights_errors_include_a_download_hint(weights_directory, monkeypatch):
    for source, message in (
        ("", "--i3d-weights"),
        ("models/i3d.pt", "no such file"),
        (weights_directory / "vgg.safetensors", "no tensor"),
    ):
        with pytest.raises(InputError, match=f"{message}.*pytorch-i3d"):
            i3d.I3d(str(source), "cpu")
    monkeypatch.setattr(lpips, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="'lpips' extra"):
        lpips.Lpips("", "cpu")
