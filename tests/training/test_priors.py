"""The sample generators, optimizer and front end of the overlay segmenter and the image inpainter."""

import math
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import ImageFont
from safetensors.torch import load_file, save_file

import vinpaint
from vinpaint.nn.image_inpainter import load_image_inpainter
from vinpaint.nn.overlay_segmenter import load_overlay_segmenter
from vinpaint.nn.vgg16 import build_vgg_shapes
from vinpaint.training.priors import image_samples
from vinpaint.training.priors.fonts import FontSet
from vinpaint.training.priors.image_objective import compute_energy_loss, compute_structure_loss
from vinpaint.training.priors.image_samples import ImageSamples, crop_image, split_samples
from vinpaint.training.priors.images import MAX_SEQUENCE_COUNT, TrainingImages, generate_cartoon, select_sequence_ranges
from vinpaint.training.priors.loop import TrainingConfig, run_training
from vinpaint.training.priors.overlay_objective import compute_segmentation_loss, split_into_bands
from vinpaint.training.priors.overlay_samples import OverlaySamples
from vinpaint.training.priors.replay_buffer import ReplayBuffer
from vinpaint.training.priors.sampler import Sampler
from vinpaint.training.priors.sprites import blend_sprite, create_sprite
from vinpaint.training.priors.watermark_samples import WatermarkSamples

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("priors")
    for name in ("photos", "fonts", "empty", "broken", "tiny"):
        (directory / name).mkdir()
    cv2.imwrite(str(directory / "photos" / "cartoon.png"), generate_cartoon(Sampler(0)))
    cv2.imwrite(str(directory / "tiny" / "icon.png"), np.zeros((16, 16, 3), np.uint8))
    (directory / "fonts" / "default.ttf").write_bytes(ImageFont.load_default(20).font_bytes)
    (directory / "broken" / "broken.ttf").write_text("not a font")
    return directory


def create_samples(data_directory, seed):
    sequence = np.stack([generate_cartoon(Sampler(index))[:200] for index in range(3)])
    fonts = FontSet([data_directory / "fonts" / "default.ttf"])
    return OverlaySamples(TrainingImages([sequence[0]], [sequence]), fonts, seed, height=96, width=160)


def test_overlay_samples_depend_only_on_seed_and_index(data_directory):
    first, repeated, reseeded = (create_samples(data_directory, seed) for seed in (1, 1, 2))
    expected = [first[index] for index in range(20)]
    for index in reversed(range(20)):
        assert np.array_equal(repeated[index], expected[index])
        assert not np.array_equal(reseeded[index], expected[index])


def test_overlay_labels_cover_every_visibly_changed_pixel(data_directory, monkeypatch):
    module = "vinpaint.training.priors.overlay_samples"
    monkeypatch.setattr(f"{module}.degrade_frames", lambda sampler, frames, downscale: frames)
    monkeypatch.setattr(
        f"{module}.BackgroundGenerator.generate_frames", lambda self: list(np.full((3, 96, 160, 3), 128, np.uint8))
    )
    samples = create_samples(data_directory, 0)
    stacked = np.stack([samples[index] for index in range(40)]).astype(int)
    change = np.abs(stacked[..., 3:6] - 128).max(-1)
    text, overlay, alpha = np.moveaxis(stacked[..., 9:], -1, 0)
    assert overlay[change > 40].all()
    assert (change <= alpha / 2 + 3).all()
    assert 0 < text.sum() < overlay.sum()
    assert 0 < overlay.any((1, 2)).sum() < len(stacked)


def test_watermark_labels_bound_the_change_of_each_pixel(data_directory, monkeypatch):
    monkeypatch.setattr("vinpaint.training.priors.watermark_samples.degrade_frames", lambda _, frames, scale: frames)
    monkeypatch.setattr(WatermarkSamples, "_generate_background", lambda *_: np.full((96, 256, 3), 128, np.uint8))
    samples = WatermarkSamples(TrainingImages([]), FontSet([data_directory / "fonts" / "default.ttf"]), 0)
    stacked = np.stack([samples[index] for index in range(20)]).astype(int)
    _, coverage, alpha = np.moveaxis(stacked[..., 9:], -1, 0)
    assert (np.abs(stacked[..., 3:6] - 128).max(-1) <= alpha / 2 + 3).all()
    assert (alpha <= coverage).all()
    assert 0 < coverage.any((1, 2)).sum() < len(stacked)


def test_a_sprite_is_clipped_at_any_position():
    rng = np.random.default_rng(0)
    sprite = create_sprite(rng.random((5, 14), np.float32), np.full(3, 255, np.float32))
    for x, y in rng.integers(-20, 20, (200, 2)).tolist():
        image = np.zeros((8, 10, 3), np.uint8)
        padded = np.zeros((68, 70, 3), np.uint8)
        blend_sprite(image, sprite, x, y)
        blend_sprite(padded, sprite, x + 30, y + 30)
        assert np.array_equal(image, padded[30:38, 30:40])


def test_sequences_lie_inside_their_clip_and_are_bounded_in_number():
    rng = np.random.default_rng(0)
    for frame_count, clip_count in rng.integers(1, (400, MAX_SEQUENCE_COUNT), (200, 2), endpoint=True).tolist():
        ranges = select_sequence_ranges(frame_count, clip_count)
        assert 0 < len(ranges) * clip_count <= MAX_SEQUENCE_COUNT
        assert all(0 <= indices[0] <= indices[-1] < frame_count for indices in ranges)
        assert all(earlier.start < later.start for earlier, later in pairwise(ranges))


def test_crops_lie_inside_their_image():
    rng = np.random.default_rng(0)
    for seed, shape in enumerate(rng.integers(64, 512, (60, 2)).tolist()):
        assert (crop_image(Sampler(seed), np.full((*shape, 3), 200, np.uint8)) == 200).all()


def test_image_inputs_are_independent_of_the_truth_in_the_hole(monkeypatch):
    monkeypatch.setattr(image_samples, "SAMPLE_SIDE", 64)
    samples = ImageSamples(TrainingImages([generate_cartoon(Sampler(0))]), 0)
    for index in range(8):
        truth, synthesized, hole, inputs = split_samples(torch.from_numpy(samples[index])[None])
        assert 0 < hole.mean() < 0.8
        assert torch.equal(truth * (1 - hole), synthesized * (1 - hole))
        bits = 255 * hole[0, 0, ..., None].numpy().astype(np.uint8)
        with monkeypatch.context() as patch:
            # Inverts the truth in the hole.
            patch.setattr(image_samples, "crop_image", lambda *args, bits=bits: crop_image(*args) ^ bits)
            other_truth, _, _, other_inputs = split_samples(torch.from_numpy(samples[index])[None])
        assert not torch.equal(other_truth, truth)
        assert torch.equal(other_inputs, inputs)


def test_image_losses_prefer_the_truth_to_a_blur_and_to_noise():
    torch.manual_seed(0)
    truth = torch.rand(2, 3, 32, 32)
    hole = torch.ones(2, 1, 32, 32)
    for compute_loss in (compute_structure_loss, compute_energy_loss):
        assert compute_loss(truth, truth, hole) == pytest.approx(0, abs=1e-4)
        for result in (torch.nn.functional.avg_pool2d(truth, 3, 1, 1), truth + torch.randn_like(truth) / 2):
            assert compute_loss(result, truth, hole) > 0.1


def test_the_replay_buffer_draws_only_generated_and_recent_samples(monkeypatch):
    class IndexSamples:
        def __getitem__(self, index):
            return np.full((1, 1, 1), index + 1, np.uint8)

    monkeypatch.setattr("vinpaint.training.priors.replay_buffer._BUFFER_STEP_COUNT", 4)
    buffer = ReplayBuffer(IndexSamples(), TrainingConfig(CPU, 6, 1.0), uses_per_sample=3)
    for sample_count in range(2, 40, 2):
        values = buffer.draw_batch().ravel().tolist()
        assert len(values) == 6
        assert all(max(sample_count - 8, 0) < value <= sample_count for value in values)


def test_bands_are_consecutive_rows():
    batch = torch.rand(2, 288, 4, 3)
    assert torch.equal(split_into_bands(batch)[4], batch[1, 96:192])


def test_the_alpha_of_a_small_overlay_counts_in_the_loss():
    labels = torch.zeros(1, 3, 200, 200)
    labels[..., :20, :20] = torch.tensor([1, 1, 0.5])[:, None, None]
    exact = labels.logit(1e-6)
    inexact = exact.clone()
    inexact[:, 2, :20, :20] = math.log(0.7 / 0.3)
    assert compute_segmentation_loss(inexact, labels) > compute_segmentation_loss(exact, labels) + 0.1


def run_linear_training(compute_loss, step_count):
    network = torch.nn.Linear(2, 1)

    def compute_gradients(fraction):
        loss = compute_loss(network, fraction)
        loss.backward()
        return {"loss": loss.detach()}

    objective = SimpleNamespace(network=network, compute_gradients=compute_gradients, get_schedule=lambda _: (1, 0.9))
    return run_training(objective, TrainingConfig(CPU, 1, 1.0, step_count), lambda network, record: None)


def test_a_step_with_non_finite_gradients_does_not_stop_training():
    def compute_loss(network, fraction):
        return (network(torch.ones(2)) - 3).square().sum() * (math.nan if fraction == 0.25 else 1)

    records = run_linear_training(compute_loss, 100)
    assert len(records) == 20
    assert records[-1]["loss"] < records[0]["loss"] / 4


def test_non_finite_weights_end_the_run():
    def compute_loss(network, fraction):
        network.bias.data.fill_(math.inf)
        return network(torch.ones(2)).sum()

    with pytest.raises(vinpaint.JobError, match="diverged"):
        run_linear_training(compute_loss, 2)


def test_train_overlay_writes_weights_that_can_be_trained_further(data_directory, tmp_path):
    options = {"fonts": data_directory / "fonts", "batch": 1, "precision": "float32"}
    first_path = tmp_path / "first.safetensors"
    second_path = tmp_path / "second.safetensors"
    records = vinpaint.train("overlay", data_directory / "photos", first_path, steps=2, **options)
    vinpaint.train("overlay", data_directory / "photos", second_path, weights=first_path, steps=1, seed=1, **options)
    assert [record["step"] for record in records] == [1, 2]
    assert load_file(first_path)["head.weight"].dtype == torch.float16
    first, second = (load_overlay_segmenter(str(path)).head.weight for path in (first_path, second_path))
    assert 0 < (first - second).abs().max() < 1e-3
    with pytest.raises(vinpaint.InputError, match="for overlay, not image"):
        load_image_inpainter(str(first_path))


def test_train_image_runs_both_stages(data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(image_samples, "SAMPLE_SIDE", 64)
    vgg_path = tmp_path / "vgg.safetensors"
    save_file({name: 0.02 * torch.randn(shape).half() for name, shape in build_vgg_shapes().items()}, vgg_path)
    output_path = tmp_path / "image.safetensors"
    options = {"config": "compact", "vgg_weights": vgg_path, "steps": 2, "batch": 1, "precision": "float32"}
    first, second = vinpaint.train("image", data_directory / "photos", output_path, **options)
    assert "perceptual" not in first
    assert second["perceptual"] > 0
    assert second["discriminator_3"] > 0
    assert load_image_inpainter(str(output_path)).head.weight.flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("method", "footage", "options", "message"),
    [
        ("overlay", "photos", {}, "needs --fonts"),
        ("overlay", "photos", {"fonts": "empty"}, "has no font files"),
        ("overlay", "photos", {"fonts": "broken"}, "broken.ttf is not a scalable"),
        ("overlay", "empty", {"fonts": "fonts"}, "has no videos and no images"),
        ("overlay", "missing", {"fonts": "fonts"}, "is not a directory"),
        ("overlay", "tiny", {"fonts": "fonts"}, "icon.png is 16x16"),
        ("overlay", "photos", {"fonts": "fonts", "resume": True}, "--resume does not apply"),
        ("image", "photos", {"config": "paper"}, "choose from compact, large"),
        ("image", "photos", {"weights": "shipped", "config": "compact"}, "does not fit"),
        ("image", "photos", {"steps": 0}, "--steps 0"),
        ("hstvi", "photos", {"fonts": "fonts"}, "--fonts does not apply"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(
    data_directory, tmp_path, monkeypatch, method, footage, options, message
):
    monkeypatch.chdir(data_directory)
    with pytest.raises(vinpaint.InputError, match=message):
        vinpaint.train(method, footage, tmp_path / "weights.safetensors", **options)
    assert not list(tmp_path.glob("*.safetensors"))
