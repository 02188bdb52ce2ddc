"""Perceptual and adversarial losses on VGG16 features, combined by the norms of their gradients."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize

from vinpaint.nn.unet import standardize_image
from vinpaint.nn.vgg16 import VggFeatures
from vinpaint.training.priors.loop import TrainingConfig
from vinpaint.training.priors.optimizer import clip_gradients

_DISCRIMINATOR_LAYOUTS = ((3, 48, 96, 192, 192), 3), ((128, 128, 128), 2), ((256, 192, 192), 1), ((512, 256, 256), 1)
"""The widths and the number of strided layers: for the pixels, then for each VGG stage but the first."""
_DISCRIMINATOR_RATE = 5e-4
_DISCRIMINATOR_BETAS = 0.0, 0.99
_MAX_DISCRIMINATOR_GRADIENT_NORM = 100.0
_LEAKY_SLOPE = 0.2
_PIXEL_RATIO = 0.35
"""The pixel discriminator's gradient norm relative to that of all feature losses, at an adversarial ratio of 1."""
_MIN_NORM = 1e-20


def _create_discriminator(widths: Sequence[int], strided_count: int) -> nn.Sequential:
    layers = nn.Sequential()
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        kernel_size, stride = (4, 2) if index < strided_count else (3, 1)
        layers.append(parametrizations.spectral_norm(nn.Conv2d(inputs, outputs, kernel_size, stride, 1)))
        layers.append(nn.LeakyReLU(_LEAKY_SLOPE))
    return layers.append(parametrizations.spectral_norm(nn.Conv2d(widths[-1], 1, 1)))


def match_norm(gradient: Tensor, reference: Tensor, ratio: float) -> Tensor:
    """Scale `gradient` so that its norm is `ratio` times that of `reference`."""
    norm = torch.linalg.vector_norm(gradient, dtype=torch.float32)
    return gradient * (ratio * torch.linalg.vector_norm(reference, dtype=torch.float32) / norm.clamp(min=_MIN_NORM))


def _compute_perceptual_loss(generated: list[Tensor], real: list[Tensor], hole: Tensor) -> Tensor:
    errors = [(first.float() - second.float()).square().mean() for first, second in zip(generated, real, strict=True)]
    return torch.stack(errors).sum() / hole.mean()


class TextureLoss:
    """Holds VGG16, and four patch discriminators with their optimizer."""

    def __init__(self, vgg: VggFeatures, config: TrainingConfig) -> None:
        self._config = config
        self._discriminators = nn.ModuleList(_create_discriminator(*layout) for layout in _DISCRIMINATOR_LAYOUTS)
        for module in (vgg, self._discriminators):
            module.to(config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._parameters = list(self._discriminators.parameters())
        self._normalized_layers = [layer for layer in self._discriminators.modules() if isinstance(layer, nn.Conv2d)]
        self._optimizer = torch.optim.Adam(self._parameters, _DISCRIMINATOR_RATE, _DISCRIMINATOR_BETAS)
        self._vgg = torch.compile(vgg) if config.compiled else vgg
        self._compute_perceptual_loss = (
            torch.compile(_compute_perceptual_loss) if config.compiled else _compute_perceptual_loss
        )

    def compute_gradient(
        self, result: Tensor, truth: Tensor, hole: Tensor, adversarial_ratio: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Update the discriminators, and return the gradient with respect to `result` and the losses.

        At each VGG stage, the adversarial gradient has `adversarial_ratio` times the norm of the perceptual one.
        """
        image = result.detach().requires_grad_()
        with self._config.create_autocast():
            with torch.no_grad():
                real = self._vgg(truth)
            features = self._vgg(image)
        generated = [feature.detach().requires_grad_() for feature in features]
        perceptual_loss = self._compute_perceptual_loss(generated, real, hole)
        feature_gradients = list(torch.autograd.grad(perceptual_loss, generated))

        generator_loss, discriminator_losses = self._compute_adversarial_losses(
            [standardize_image(image), *generated[1:]], [standardize_image(truth), *real[1:]], hole
        )
        pixel_gradient, *gradients = torch.autograd.grad(generator_loss, [image, *generated[1:]], retain_graph=True)
        discriminator_losses.sum().backward(inputs=self._parameters)
        clip_gradients(self._parameters, _MAX_DISCRIMINATOR_GRADIENT_NORM)
        self._optimizer.step()
        self._optimizer.zero_grad()

        for stage, gradient in enumerate(gradients, 1):
            feature_gradients[stage] += match_norm(gradient, feature_gradients[stage], adversarial_ratio)
        gradient = torch.autograd.grad(features, image, feature_gradients)[0] * hole
        gradient += match_norm(pixel_gradient * hole, gradient, _PIXEL_RATIO * adversarial_ratio)
        metrics = {f"discriminator_{index}": loss for index, loss in enumerate(discriminator_losses.detach())}
        return gradient, {"perceptual": perceptual_loss.detach(), **metrics}

    def _compute_adversarial_losses(
        self, generated: list[Tensor], real: list[Tensor], hole: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the non-saturating generator loss, and each discriminator's loss, averaged over the holes."""
        generator_losses = []
        discriminator_losses = []
        with parametrize.cached():
            for layer in self._normalized_layers:
                _ = layer.weight  # Runs the power iteration once, in float32, and caches the weight.
            for discriminator, generated_input, real_input in zip(self._discriminators, generated, real, strict=True):
                with self._config.create_autocast():
                    generated_logits = discriminator(generated_input).float()
                    real_logits = discriminator(real_input).float()
                weights = functional.adaptive_avg_pool2d(hole, real_logits.shape[2:])
                weights = weights / weights.sum()
                generator_losses.append((weights * functional.softplus(-generated_logits)).sum())
                errors = functional.softplus(generated_logits) + functional.softplus(-real_logits)
                discriminator_losses.append((weights * errors).sum())
        return torch.stack(generator_losses).sum(), torch.stack(discriminator_losses)
