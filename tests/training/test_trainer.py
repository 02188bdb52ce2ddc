"""Generated examples, augmentation, losses and single optimization steps."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage import data

from tests.helpers.synthetic import create_pan
from tests.training.vgg import create_narrow_vgg_tensors
from vinpaint.methods.networks.catalog import NETWORK_CLASSES
from vinpaint.nn.interface import NetworkOutputs, concatenate_batches
from vinpaint.nn.tensor_ops import blur_maps, flatten_time, halve_maps, warp_neighbor
from vinpaint.nn.vgg16 import VggFeatures, load_vgg_tensors
from vinpaint.training import losses
from vinpaint.training.dataset import augment_example
from vinpaint.training.examples import ExampleSpec, generate_examples
from vinpaint.training.footage import FootageSampler, TrainingClip
from vinpaint.training.layers import compute_flow_and_depth, render_layers
from vinpaint.training.muon import Muon, orthogonalize_matrices
from vinpaint.training.perceptual_loss import compute_perceptual_loss
from vinpaint.training.recipes import RECIPES
from vinpaint.training.scene_holes import sample_scene_holes
from vinpaint.training.scenes import SceneGenerator
from vinpaint.training.trainer import Trainer
from vinpaint.utils.geometry import Rect
from vinpaint.utils.hub import VGG16_REPOSITORY

CPU = torch.device("cpu")
SPEC = ExampleSpec((10, 64, 96), 32, 32, local_frame_count=3, non_local_frame_count=1, is_guided=True)


@pytest.fixture(scope="module")
def footage():
    frames = create_pan(5, 3, height=200, width=260)
    return FootageSampler([TrainingClip("pan", 5, 260, 200, lambda indices, rect: frames[indices][:, *rect.slices])])


@pytest.fixture(scope="module")
def example(footage):
    """Return a guided example of a synthetic scene with camera motion."""
    candidates = (generate_examples(footage, SPEC, np.random.default_rng(seed), False)[0] for seed in range(20))
    return next(
        candidate
        for candidate in candidates
        if candidate.targets.has_depth.any() and candidate.targets.flows.abs().mean() > 1
    )


def compute_warp_error(frames, flows):
    """Return the median error of warping by the half-size `flows`, for the worse of the two directions."""
    half_frames = halve_maps(frames)
    warped_neighbors = [warp_neighbor(half_frames, flows / 2, 1, direction) for direction in (0, 1)]
    return max(float((warped - half_frames)[1:-1].abs().median()) for warped in warped_neighbors)


@pytest.mark.parametrize("seed", range(6))
def test_flow_and_depth_of_a_synthetic_scene_match_its_frames(footage, seed):
    layers = SceneGenerator(footage, np.random.default_rng(seed), (5, 96, 128), 0.2).generate_synthetic_scene()
    frames = render_layers(layers, 96, 128)
    flows, depth = compute_flow_and_depth(layers, range(5), 96, 128, Rect(0, 0, 64, 48)).split([4, 1], dim=1)
    assert compute_warp_error(frames, flows) < 0.5 * compute_warp_error(frames, flows + 1.5)
    is_background = halve_maps((frames - render_layers(layers[:1], 96, 128)).abs().amax(1, keepdim=True)) == 0
    assert not depth[is_background].any()
    assert len(layers) == 1 or depth[~is_background].mean() > 0.1


def test_estimated_flow_of_footage_matches_its_frames(footage):
    targets = generate_examples(footage, SPEC, np.random.default_rng(0), True)[0].targets
    frames = flatten_time(targets.frames)
    flows = flatten_time(targets.flows)
    assert not targets.has_depth.any()
    assert compute_warp_error(frames, flows) < 0.5 * compute_warp_error(frames, 0 * flows)


def test_every_scene_has_a_hole_and_visible_pixels():
    for seed in range(150):
        holes = sample_scene_holes(np.random.default_rng(seed), (4, 64, 96), is_large=seed % 5 == 0)
        assert (holes.shape, holes.dtype) == ((4, 64, 96), bool)
        assert 0 < holes.mean() < 0.8


@pytest.mark.parametrize("seed", range(8))
def test_augmentation_preserves_warp_error_and_source_error(example, seed):
    def compute_target_warp_error(targets):
        return compute_warp_error(flatten_time(targets.frames), flatten_time(targets.flows))

    def compute_weighted_source_error(inputs, targets):
        errors = inputs.sources.unflatten(2, (-1, 3)) + (inputs.frames[:, :3] - targets.frames)[:, :, None]
        return float((halve_maps(flatten_time(errors.abs().mean(3))) * flatten_time(inputs.trust)[:, :-1]).sum())

    augmented = augment_example(example, np.random.default_rng(seed))
    expected_warp_error = compute_target_warp_error(example.targets)
    assert compute_target_warp_error(augmented.targets) == pytest.approx(expected_warp_error, rel=0.01)
    assert compute_weighted_source_error(*augmented) == pytest.approx(compute_weighted_source_error(*example), rel=1e-4)


@pytest.mark.parametrize("method", NETWORK_CLASSES)
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_losses_of_a_compact_network_decrease(example, method, mixed_precision):
    torch.manual_seed(0)
    recipe = RECIPES[method, "compact2"]
    trainer = Trainer(
        NETWORK_CLASSES[method]("compact2"), recipe, CPU, mixed_precision, VggFeatures(create_narrow_vgg_tensors())
    )
    batch = concatenate_batches([example])
    step_losses = [trainer.train_batch(batch, recipe.stages[-2], 4e-3) for _ in range(20)]
    for name in ("frames", "perceptual", "estimate", "rough", "flow"):
        assert step_losses[-1][name] < step_losses[0][name] - 0.005, (name, [loss[name] for loss in step_losses])


@pytest.mark.parametrize(("method", "configuration"), RECIPES)
def test_each_stage_updates_exactly_its_unfrozen_modules(example, method, configuration):
    torch.manual_seed(0)
    recipe = replace(RECIPES[method, configuration], discriminator_channels=2)
    network = NETWORK_CLASSES[method](configuration)
    trainer = Trainer(network, recipe, CPU, False, VggFeatures(create_narrow_vgg_tensors()))

    def compute_parameter_sums():
        return {name: [p.sum().item() for p in getattr(network, name).parameters()] for name in network.stages}

    for stage in recipe.stages:
        previous_sums = compute_parameter_sums()
        assert trainer.train_batch(example, stage, 1e-3).keys() == stage.loss_weights.keys()
        executed_modules = set(network.stages[: network.stages.index(stage.last_module) + 1])
        updated_modules = {name for name, sums in compute_parameter_sums().items() if sums != previous_sums[name]}
        assert updated_modules == executed_modules - set(stage.frozen_modules)


def test_harm_loss_penalizes_only_a_result_worse_than_its_input(example):
    def compute_harm(frames):
        return losses.compute_losses(NetworkOutputs(frames), example, is_guided=True)["harm"]

    input_frames = example.inputs.frames[:, :3]
    assert compute_harm(input_frames) == compute_harm(example.targets.frames) == 0
    assert compute_harm(input_frames + 0.3) > 0.2


def test_flicker_loss_ignores_an_error_that_moves_with_the_scene(example):
    def compute_flicker(errors):
        return losses.compute_losses(NetworkOutputs(example.targets.frames + errors), example, True)["flicker"]

    example = example._replace(inputs=example.inputs._replace(holes=torch.ones_like(example.inputs.holes)))
    alternating_errors = torch.tensor([0.1, -0.1, 0.1]).view(1, 3, 1, 1, 1)
    assert compute_flicker(alternating_errors.abs()) < compute_flicker(alternating_errors) - 0.5


def test_perceptual_loss_prefers_displaced_texture_to_blur():
    truth = torch.from_numpy(data.grass()[:48, :48] / np.float32(255)).expand(1, 1, 3, -1, -1)
    holes = torch.zeros(1, 1, 1, 48, 48)
    holes[..., 8:40, 8:40] = 1
    displaced, blurred = (truth.lerp(fill, holes) for fill in (truth.roll(5, -1), blur_maps(truth, 3)))
    assert losses.compute_log_mse(displaced, truth, holes) > losses.compute_log_mse(blurred, truth, holes)
    vgg = VggFeatures(load_vgg_tensors(VGG16_REPOSITORY))
    displaced_loss, blurred_loss = (compute_perceptual_loss(vgg, fill, truth, holes) for fill in (displaced, blurred))
    assert displaced_loss < blurred_loss - 0.1


def test_losses_on_the_result_do_not_train_the_estimate(example):
    network = NETWORK_CLASSES["hstvi"]("compact2")
    head = network.enhancement.head
    network(example.inputs).frames.square().sum().backward()
    assert head.gates.weight.grad.any()
    assert head.residual.weight.grad is head.coefficients.weight.grad is None


def test_muon_updates_each_parameter_as_if_it_were_alone():
    torch.manual_seed(0)
    parameters = [torch.zeros(shape) for shape in ((5, 3, 3, 3), (7, 4, 1, 2), (40, 6), (1, 9, 1, 1))]
    for parameter in parameters:
        parameter.grad = torch.randn(parameter.shape)
    optimizer = Muon(parameters)
    optimizer.param_groups[0]["lr"] = 1
    optimizer.step()
    for parameter in parameters:
        update = orthogonalize_matrices(parameter.grad.flatten(1)[None])[0]
        torch.testing.assert_close(parameter.flatten(1), -0.2 * max(update.shape) ** 0.5 * update, atol=1e-4, rtol=0)


def test_discriminator_loss_is_the_hinge_loss():
    assert losses.compute_discriminator_loss(torch.tensor([3.0, 0.5]), torch.tensor([-2.0, 0.0])) == 0.75


def test_paper_schedule_decays_the_learning_rate_within_each_stage():
    recipe = RECIPES["dgdvi", "paper"]
    learning_rates = [recipe.get_schedule(step / 800)[1] for step in (0, 149, 151, 301)]
    assert learning_rates == pytest.approx([1e-4, 1e-4, 1e-5, 1e-4])
    assert recipe.get_schedule(0.3)[0].last_module == "completion"
    assert recipe.get_schedule(1)[0] is recipe.stages[-1]


def test_training_loop_imports_without_av():
    script = "import sys; sys.modules['av'] = None; import vinpaint.training.loop"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
