"""The model of n frames: its collapsed variational bound, and fitting. The pixels Y enter only through Y Y^T."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from vinpaint.methods.d2gplvm.gaussian_processes import LatentPosterior, RbfKernel, TemporalPrior
from vinpaint.methods.d2gplvm.optimization import constrain_positive, minimize_loss, use_single_thread

_EFFECTIVE_PIXEL_COUNT = 300
"""The number of independent pixels that a frame counts as against the temporal prior. Neighbors are correlated."""
_TIME_LENGTH_SCALE_FRAMES = 6
"""The kernel's initial length scale along the latent dimension that is initialized with time."""
_RELEVANCE_GAIN = 4
"""A latent dimension's initial relevance is this times the variance of its principal component."""
_MIN_COMPONENT_VARIANCE = 1e-4

# The initial value of each positive parameter, and the number of decades by which it may deviate from that.
_WHITE_FRACTION_RANGE = (0.01, 1.9)
_LENGTH_SCALE_RANGE = (10, 1)
_PRECISION_RANGE = (1e4, 3)
_KERNEL_VARIANCE_RANGE = (1, 1.5)
_NOISE_VARIANCE_RANGE = (0.01, 2)
_RELEVANCE_DECADES = 3


@dataclass(frozen=True)
class Settings:
    """Hyperparameters. `diversity=0` gives the dynamical GP-LVM, and with `dynamics=False` the Bayesian GP-LVM."""

    diversity: float = 0.01
    """Lambda in the paper: the weight of log|Kuu| relative to the bound per pixel."""
    dynamics: bool = True
    """Use a temporal prior on the latents."""
    latent_dimensions: int = 6
    inducing_points: int = 64
    steps: int = 60
    """The maximum number of L-BFGS iterations."""


class Model(NamedTuple):
    """A Gaussian process latent variable model with a temporal prior."""

    kernel: RbfKernel
    noise_variance: Tensor
    """The variance of a pixel around its Gaussian process."""
    posterior: LatentPosterior

    def compute_bound(self, gram: Tensor, pixel_count: float) -> Tensor:
        """Return a lower bound on log p(Y) for Y (n, p), given p = `pixel_count` and `gram` = Y Y^T / p.

        With the noise variance s, A = Kuu + Psi2 / s and W = I / s - Psi1 A^-1 Psi1^T / s^2, the bound is
        -p / 2 * (n log(2 pi s) + log|A| - log|Kuu| + tr(W gram) + (psi0 - tr(Kuu^-1 Psi2)) / s) - KL(q(X) || p(X)).
        """
        kernel, noise_variance, posterior = self
        latent_variance, divergence = posterior.compute_marginals()
        identity = torch.eye(len(kernel.inducing_inputs), dtype=gram.dtype)
        whitening = torch.linalg.solve_triangular(torch.linalg.cholesky(kernel.compute_kuu()), identity, upper=False)
        frame_weights = torch.ones_like(posterior.times)
        whitened_psi2 = whitening @ kernel.compute_psi2(posterior.mean, latent_variance, frame_weights) @ whitening.T
        factor = torch.linalg.cholesky(identity + whitened_psi2 / noise_variance)
        whitened_psi1 = whitening @ kernel.compute_psi1(posterior.mean, latent_variance).T
        projection = torch.linalg.solve_triangular(factor, whitened_psi1, upper=False)
        data_term = gram.trace() - (projection @ gram * projection).sum() / noise_variance
        trace_term = len(gram) * kernel.variance - whitened_psi2.trace()
        log_determinant = len(gram) * torch.log(2 * math.pi * noise_variance) + 2 * factor.diagonal().log().sum()
        return -pixel_count / 2 * (log_determinant + (data_term + trace_term) / noise_variance) - divergence


@use_single_thread()
def fit_model(gram: Tensor, times: Tensor, settings: Settings, tick: Callable[[], None] = lambda: None) -> Model:
    """Maximize the bound per pixel plus lambda log|Kuu|.

    `gram` (n, n) is the Gram matrix of the centered frames at `times` (n,), scaled to a mean diagonal of about 1.
    """
    initial_mean, initial_relevance = _initialize_latents(gram, times, settings)
    inducing_indices = torch.linspace(0, len(gram) - 1, min(settings.inducing_points, len(gram))).round().long()

    def build_model(
        mean: Tensor, inducing_inputs: Tensor, raw_precision: Tensor, raw_scales: Tensor, raw_variances: Tensor
    ) -> Model:
        """Constrain the raw parameters. `raw_scales` (3, q) has the white fraction, length scale and relevance."""
        if settings.dynamics:
            white_fraction = constrain_positive(raw_scales[0], *_WHITE_FRACTION_RANGE)
        else:
            white_fraction = torch.ones_like(raw_scales[0])
        prior = TemporalPrior(constrain_positive(raw_scales[1], *_LENGTH_SCALE_RANGE), white_fraction)
        posterior = LatentPosterior(prior, times, mean, constrain_positive(raw_precision, *_PRECISION_RANGE))
        kernel = RbfKernel(
            constrain_positive(raw_variances[0], *_KERNEL_VARIANCE_RANGE),
            constrain_positive(raw_scales[2], initial_relevance, _RELEVANCE_DECADES),
            inducing_inputs,
        )
        return Model(kernel, constrain_positive(raw_variances[1], *_NOISE_VARIANCE_RANGE), posterior)

    def compute_loss(*parameters: Tensor) -> Tensor:
        model = build_model(*parameters)
        loss_per_pixel = -model.compute_bound(gram, _EFFECTIVE_PIXEL_COUNT) / _EFFECTIVE_PIXEL_COUNT
        return loss_per_pixel - settings.diversity * model.kernel.compute_kuu().logdet()

    initial_parameters = (
        initial_mean,
        initial_mean[inducing_indices],
        torch.zeros_like(initial_mean),
        gram.new_zeros(3, len(initial_relevance)),
        gram.new_zeros(2),
    )
    return build_model(*minimize_loss(compute_loss, initial_parameters, settings.steps, tick))


def _initialize_latents(gram: Tensor, times: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """Return the frames' principal components (n, q) at unit variance, and a relevance (q,) for each.

    With dynamics, time replaces the weakest component, so that distant frames differ even if their components agree.
    """
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    mean = eigenvectors[:, -settings.latent_dimensions :] * len(gram) ** 0.5
    component_variances = eigenvalues[-settings.latent_dimensions :] / len(gram)
    relevance = _RELEVANCE_GAIN * component_variances.clamp(min=_MIN_COMPONENT_VARIANCE)
    if settings.dynamics:
        time_scale = times.std(correction=0).clamp(min=_TIME_LENGTH_SCALE_FRAMES)
        mean[:, 0] = (times - times.mean()) / time_scale
        relevance[0] = (time_scale / _TIME_LENGTH_SCALE_FRAMES) ** 2
    return mean, relevance
