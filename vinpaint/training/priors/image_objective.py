"""The losses and schedule of the image inpainter."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vinpaint.nn.image_inpainter import ImageInpainter
from vinpaint.nn.vgg16 import VggFeatures
from vinpaint.training.priors.image_samples import ImageSamples, split_samples
from vinpaint.training.priors.loop import TrainingConfig
from vinpaint.training.priors.replay_buffer import ReplayBuffer
from vinpaint.training.priors.texture_loss import TextureLoss, match_norm

_USES_PER_SAMPLE = 8
_ABSOLUTE_ERROR_OFFSET = 0.004
_SQUARED_ERROR_OFFSET = 1e-4
_AREA_EPSILON = 1e-3

_STRUCTURE_WEIGHT = 0.2
_STRUCTURE_WINDOW_PX = 6
_STRUCTURE_STRIDE_PX = 2
_VARIANCE_OFFSET = 4e-4
_ENERGY_WEIGHT = 1.5
_ENERGY_WINDOW_PX = 8
_ENERGY_OFFSET = 9e-6
_ENERGY_KERNELS = torch.tensor(
    [
        [[0, 0, 0], [-1, 1, 0], [0, 0, 0]],
        [[0, -1, 0], [0, 1, 0], [0, 0, 0]],
        [[-0.7, 0, 0], [0, 0.7, 0], [0, 0, 0]],
        [[0, 0, -0.7], [0, 0.7, 0], [0, 0, 0]],
        [[0, 0, 0], [-1, 2, -1], [0, 0, 0]],
        [[0, -1, 0], [0, 2, 0], [0, -1, 0]],
    ]
)[:, None]
"""First differences in four directions, and second differences in two."""

_TEXTURE_START = 0.15
"""The fraction of a run that passes before the texture loss is added."""
_ADVERSARIAL_RAMP_FRACTION = 0.04
_MAX_ADVERSARIAL_RATIO = 0.8
_TEXTURE_RATIO = 2.0
"""The norm of the texture gradient relative to that of the other losses."""
_MOMENTUM = 0.95
_ADVERSARIAL_MOMENTUM = 0.8
_RATE_SCHEDULE = (0, 0.7, 1), (1, 1, 0.02)
"""Fractions of the run, and the factors on the learning rate there."""


def compute_reconstruction_loss(result: Tensor, truth: Tensor, hole: Tensor) -> Tensor:
    """Return a concave function of each sample's mean errors in `hole`, so that hard samples do not dominate."""
    errors = (result - truth).flatten(1)
    value_counts = 3 * hole.flatten(1).sum(1) + _AREA_EPSILON
    absolute_errors = errors.abs().sum(1) / value_counts + _ABSOLUTE_ERROR_OFFSET
    squared_errors = errors.square().sum(1) / value_counts + _SQUARED_ERROR_OFFSET
    return (absolute_errors**0.5 + squared_errors**0.25).mean()


def compute_structure_loss(result: Tensor, truth: Tensor, hole: Tensor) -> Tensor:
    """Return 1 minus the contrast and structure terms of SSIM on luma, averaged over `hole`."""
    first, second = (image.mean(1, keepdim=True) for image in (result, truth))
    terms = torch.cat([first, second, first.square() + second.square(), first * second, hole], 1)
    means = functional.avg_pool2d(terms, _STRUCTURE_WINDOW_PX, _STRUCTURE_STRIDE_PX)
    first, second, square_sum, product, weights = means.chunk(5, 1)
    variance_sum = square_sum - first.square() - second.square()
    similarity = (2 * (product - first * second) + _VARIANCE_OFFSET) / (variance_sum + _VARIANCE_OFFSET)
    return _average_over_hole(1 - similarity, weights)


def compute_energy_loss(result: Tensor, truth: Tensor, hole: Tensor) -> Tensor:
    """Return the difference in the local amplitude of fine detail, by direction. It keeps plausible texture."""

    def pool_values(values: Tensor) -> Tensor:
        return functional.avg_pool2d(values, _ENERGY_WINDOW_PX, _ENERGY_WINDOW_PX // 2)

    kernels = _ENERGY_KERNELS.to(result.device)
    first, second = (
        (pool_values(functional.conv2d(image.mean(1, keepdim=True), kernels).square()) + _ENERGY_OFFSET) ** 0.25
        for image in (result, truth)
    )
    return _average_over_hole((first - second).abs().mean(1, keepdim=True), pool_values(hole[..., 1:-1, 1:-1]))


def _average_over_hole(values: Tensor, weights: Tensor) -> Tensor:
    return ((values * weights).sum((1, 2, 3)) / (weights.sum((1, 2, 3)) + _AREA_EPSILON)).mean()


def _compute_gain_db(result: Tensor, baseline: Tensor, truth: Tensor) -> Tensor:
    result_error, baseline_error = (
        (image - truth).square().sum((1, 2, 3)) + _SQUARED_ERROR_OFFSET for image in (result, baseline)
    )
    return 10 * (baseline_error / result_error).log10().mean()


class ImageObjective:
    """Trains `network` for a low error at the true amount of detail. With `vgg`, a texture loss is added."""

    def __init__(
        self, network: ImageInpainter, samples: ImageSamples, vgg: VggFeatures | None, config: TrainingConfig
    ) -> None:
        self.network = network.to(config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._config = config
        self._run_network = torch.compile(network) if config.compiled else network
        self._buffer = ReplayBuffer(samples, config, _USES_PER_SAMPLE)
        self._texture_loss = None if vgg is None else TextureLoss(vgg, config)

    def compute_gradients(self, fraction: float) -> dict[str, Tensor]:
        mirrored_axes = [axis for axis in (1, 2) if torch.randint(2, ())]
        truth, synthesized, hole, inputs = split_samples(self._buffer.draw_batch().flip(mirrored_axes))
        with self._config.create_autocast():
            result = synthesized + self._run_network(inputs).movedim(-1, 1)
        image = result.detach().requires_grad_()
        loss = compute_reconstruction_loss(image, truth, hole)
        loss = loss + _STRUCTURE_WEIGHT * compute_structure_loss(image, truth, hole)
        loss = loss + _ENERGY_WEIGHT * compute_energy_loss(image, truth, hole)
        gradient = torch.autograd.grad(loss, image)[0] * hole
        metrics = {"loss": loss.detach(), "gain": _compute_gain_db(image.detach(), synthesized, truth)}
        if self._texture_loss and fraction >= _TEXTURE_START:
            ratio = _MAX_ADVERSARIAL_RATIO * min((fraction - _TEXTURE_START) / _ADVERSARIAL_RAMP_FRACTION, 1)
            texture_gradient, losses = self._texture_loss.compute_gradient(image, truth, hole, ratio)
            gradient += match_norm(texture_gradient, gradient, _TEXTURE_RATIO)
            metrics |= losses
        result.backward(gradient)
        return metrics

    def get_schedule(self, fraction: float) -> tuple[float, float]:
        is_adversarial = self._texture_loss and fraction >= _TEXTURE_START
        return float(np.interp(fraction, *_RATE_SCHEDULE)), _ADVERSARIAL_MOMENTUM if is_adversarial else _MOMENTUM
