"""Inference of a damaged frame's latent from its time and visible pixels, and prediction of the frame from it.

There are F damaged frames, n training frames and q latent dimensions.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from vinpaint.methods.d2gplvm.model import Model
from vinpaint.methods.d2gplvm.optimization import constrain_positive, minimize_loss, use_single_thread

_MAX_STEPS = 30
_MAX_EFFECTIVE_PIXEL_COUNT = 100
"""The limit on the visible pixels that count against the temporal prior. They say little about a distant hole."""
_MIN_SQUARED_ERROR = 1e-4
_VARIANCE_DECADES = 4
"""A latent's variance stays within this many decades of its prior variance."""
_INITIAL_RAW_VARIANCE = -2
"""About the logarithm of the initial ratio of a latent's variance to its prior variance."""


class Observations(NamedTuple):
    """The observed data of the damaged frames."""

    times: Tensor
    """(F,), in frames."""
    is_source: Tensor
    """(F, n) bool: the training frames from which each frame is predicted."""
    difference_grams: Tensor
    """(F, n, n): the mean of (Y - y) (Y - y)^T over the visible pixels of frame y, for the training frames Y."""
    pixel_counts: Tensor
    """(F,): the number of pixels in that mean."""


class Prediction(NamedTuple):
    """The predictive distribution of the damaged frames."""

    weights: Tensor
    """(F, n): each frame's mean is this linear combination of the training frames."""
    variance: Tensor
    """(F,): the mean variance of a pixel, including noise."""


class LatentDecoder:
    """Maps each damaged frame's latent to pixels, using the training frames that are 1 in `source_mask` (F, n)."""

    def __init__(self, model: Model, source_mask: Tensor) -> None:
        self._model = model
        kernel, noise_variance, posterior = model
        latent_variance, _ = posterior.compute_marginals()
        kuu = kernel.compute_kuu()
        psi2 = kernel.compute_psi2(posterior.mean, latent_variance, source_mask)
        inverse = torch.linalg.inv(noise_variance * kuu + psi2)
        self._mean_weights = source_mask / source_mask.sum(dim=1, keepdim=True)
        basis = source_mask[:, :, None] * kernel.compute_psi1(posterior.mean, latent_variance) @ inverse
        self._basis = basis - self._mean_weights[:, :, None] * basis.sum(dim=1, keepdim=True)
        self._variance_reduction = torch.linalg.inv(kuu) - noise_variance * inverse

    def compute_weights(self, latent_mean: Tensor, latent_variance: Tensor) -> Tensor:
        """Return `Prediction.weights` for latents whose mean and variance are (F, q)."""
        psi1 = self._model.kernel.compute_psi1(latent_mean, latent_variance)
        return self._mean_weights + (self._basis @ psi1[:, :, None])[:, :, 0]

    def compute_prediction(self, latent_mean: Tensor, latent_variance: Tensor, gram: Tensor) -> Prediction:
        """Return the mean and variance of the pixels. `gram` is the Gram matrix of the training frames."""
        kernel, noise_variance, _ = self._model
        psi1 = kernel.compute_psi1(latent_mean, latent_variance)
        psi2 = kernel.compute_psi2(latent_mean, latent_variance)
        latent_term = self._basis.mT @ gram @ self._basis * (psi2 - psi1[:, :, None] * psi1[:, None])
        variance = noise_variance + kernel.variance + (latent_term - self._variance_reduction * psi2).sum(dim=(1, 2))
        return Prediction(self.compute_weights(latent_mean, latent_variance), variance)


@use_single_thread()
def predict_frames(
    model: Model, gram: Tensor, observations: Observations, tick: Callable[[], None] = lambda: None
) -> Prediction:
    """Fit each damaged frame's latent to its visible pixels, under the temporal prior. `gram` is as for `fit_model`.

    A latent is parameterized by its offset from the prior mean, in prior standard deviations, and a raw variance.
    """
    decoder = LatentDecoder(model, observations.is_source.to(gram.dtype))
    priors = list(map(model.posterior.predict_latent, observations.times, observations.is_source, strict=True))
    prior_mean, prior_variance = (torch.stack(moment) for moment in zip(*priors, strict=True))
    pixel_counts = observations.pixel_counts.clamp(max=_MAX_EFFECTIVE_PIXEL_COUNT)[:, None]

    def compute_deviance(squared_error: Tensor) -> Tensor:
        """Return twice the negative log likelihood of a mean squared error, at the maximum-likelihood noise level."""
        return pixel_counts * torch.log(squared_error.clamp(min=0) + _MIN_SQUARED_ERROR)

    def compute_latent(offset: Tensor, raw_variance: Tensor) -> tuple[Tensor, Tensor]:
        mean = prior_mean + prior_variance.sqrt() * offset
        return mean, constrain_positive(raw_variance, prior_variance, _VARIANCE_DECADES)

    def compute_data_loss(offset: Tensor, raw_variance: Tensor) -> Tensor:
        weights = decoder.compute_weights(*compute_latent(offset, raw_variance))
        return compute_deviance((weights[:, None] @ observations.difference_grams @ weights[:, :, None])[:, 0])[:, 0]

    def compute_loss(offset: Tensor, raw_variance: Tensor) -> Tensor:
        variance_ratio = compute_latent(offset, raw_variance)[1] / prior_variance
        data_loss = compute_data_loss(offset, raw_variance).sum()
        return data_loss + (offset.square() + variance_ratio - variance_ratio.log()).sum()

    # After a discontinuity, or without dynamics, a training frame's latent is a better start than the prior mean.
    training_offsets = (model.posterior.mean - prior_mean[:, None]) / prior_variance.sqrt()[:, None]
    copy_errors = observations.difference_grams.diagonal(dim1=1, dim2=2)
    copy_losses = compute_deviance(copy_errors) + training_offsets.square().sum(dim=2)
    best_copy_loss, best_index = copy_losses.masked_fill(~observations.is_source, torch.inf).min(dim=1)
    initial_variance = torch.full_like(prior_variance, _INITIAL_RAW_VARIANCE)
    is_copy_better = best_copy_loss < compute_data_loss(torch.zeros_like(prior_mean), initial_variance)
    initial_offset = training_offsets[torch.arange(len(training_offsets)), best_index] * is_copy_better[:, None]
    parameters = minimize_loss(compute_loss, (initial_offset, initial_variance), _MAX_STEPS, tick)
    return decoder.compute_prediction(*compute_latent(*parameters), gram)
