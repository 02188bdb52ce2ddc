"""The model's two Gaussian processes: from time to latents, and from latents to pixels.

There are n frames, q latent dimensions and m inducing inputs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_JITTER = 1e-6


class TemporalPrior(NamedTuple):
    """For each latent dimension, a kernel of variance 1 that mixes a Matern 3/2 kernel with white noise."""

    length_scale_frames: Tensor
    """(q,)."""
    white_fraction: Tensor
    """(q,). At 1 the frames are independent, as in the Bayesian GP-LVM."""

    def compute_covariance(self, times: Tensor, other_times: Tensor) -> Tensor:
        """Return the covariance matrices, of shape (q, len(times), len(other_times))."""
        distances = (times[:, None] - other_times).abs()
        white_fraction = self.white_fraction[:, None, None]
        scaled = 3**0.5 / self.length_scale_frames[:, None, None] * distances
        return (1 - white_fraction) * (1 + scaled) * torch.exp(-scaled) + white_fraction * (distances == 0)


class LatentPosterior(NamedTuple):
    """q(X): each latent dimension is a Gaussian over `times` with the covariance (K^-1 + diag(precision))^-1."""

    prior: TemporalPrior
    times: Tensor
    """(n,), in frames."""
    mean: Tensor
    """(n, q)."""
    precision: Tensor
    """(n, q)."""

    def compute_marginals(self) -> tuple[Tensor, Tensor]:
        """Return the marginal variances (n, q) of the latents, and KL(q(X) || p(X))."""
        covariance = self.prior.compute_covariance(self.times, self.times)
        root_precision = self.precision.T.sqrt()
        identity = torch.eye(len(self.times), dtype=covariance.dtype)
        factor = torch.linalg.cholesky(identity + root_precision[:, :, None] * covariance * root_precision[:, None])
        inverse_diagonal = torch.linalg.solve_triangular(factor, identity, upper=False).square().sum(dim=1).T
        mahalanobis = (self.mean.T * torch.linalg.solve(covariance, self.mean.T)).sum()
        divergence = (inverse_diagonal.sum() + mahalanobis - inverse_diagonal.numel()) / 2
        divergence = divergence + factor.diagonal(dim1=1, dim2=2).log().sum()
        return (1 - inverse_diagonal) / self.precision, divergence

    def predict_latent(self, time: Tensor, is_source: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance (q,) of the latent at `time`, given those in the mask `is_source` (n,)."""
        times = self.times[is_source]
        covariance = self.prior.compute_covariance(times, times)
        cross_covariance = self.prior.compute_covariance(times, time[None])[:, :, 0]
        mean = (cross_covariance * torch.linalg.solve(covariance, self.mean[is_source].T)).sum(dim=1)
        noisy_covariance = covariance + torch.diag_embed(1 / self.precision[is_source].T)
        return mean, 1 - (cross_covariance * torch.linalg.solve(noisy_covariance, cross_covariance)).sum(dim=1)


class RbfKernel(NamedTuple):
    """The ARD kernel k(x, z) = variance * exp(-sum(relevance * (x - z)^2) / 2), with its inducing inputs z.

    The psi statistics are its expectations under Gaussian latents, whose means and variances are both (n, q).
    Psi0 equals `variance`.
    """

    variance: Tensor
    relevance: Tensor
    """(q,)."""
    inducing_inputs: Tensor
    """(m, q)."""

    def compute_kuu(self) -> Tensor:
        """Return the covariance (m, m) of the inducing inputs."""
        correlation = torch.exp(-self._compute_squared_distances() / 2)
        return self.variance * (correlation + _JITTER * torch.eye(len(self.inducing_inputs)))

    def compute_psi1(self, latent_mean: Tensor, latent_variance: Tensor) -> Tensor:
        """Return (n, m): the expectation of k(x, z)."""
        return self.variance * _compute_expected_rbf(self.relevance, self.inducing_inputs, latent_mean, latent_variance)

    def compute_psi2(self, latent_mean: Tensor, latent_variance: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return (n, m, m): the expectation of k(x, z) k(x, z'). With `weights` (..., n), return sums (..., m, m)."""
        size = len(self.inducing_inputs)
        rows, columns = torch.triu_indices(size, size)
        midpoints = (self.inducing_inputs[rows] + self.inducing_inputs[columns]) / 2
        upper_triangle = _compute_expected_rbf(2 * self.relevance, midpoints, latent_mean, latent_variance)
        if weights is not None:
            upper_triangle = weights @ upper_triangle
        pair_indices = torch.empty(size, size, dtype=torch.long)
        pair_indices[rows, columns] = torch.arange(len(rows))
        pair_indices[columns, rows] = torch.arange(len(rows))
        expectations = upper_triangle.index_select(-1, pair_indices.flatten()).unflatten(-1, (size, size))
        return expectations * (self.variance**2 * torch.exp(-self._compute_squared_distances() / 4))

    def _compute_squared_distances(self) -> Tensor:
        return (self.inducing_inputs[:, None] - self.inducing_inputs).square() @ self.relevance


def _compute_expected_rbf(relevance: Tensor, centers: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Return (n, centers): the expectation of exp(-sum(relevance * (x - center)^2) / 2), as one matrix product."""
    variance_ratio = 1 + relevance * variance
    precision = relevance / variance_ratio
    constant = (precision * mean.square() + variance_ratio.log()).sum(dim=1, keepdim=True)
    latent_terms = torch.cat([precision * mean, -precision / 2, -constant / 2], dim=1)
    center_terms = torch.cat([centers, centers.square(), torch.ones_like(centers[:, :1])], dim=1)
    return torch.exp(latent_terms @ center_terms.T)
