"""The model's formulas, each compared with an independent computation."""

import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from vinpaint.methods.d2gplvm.gaussian_processes import LatentPosterior, RbfKernel, TemporalPrior
from vinpaint.methods.d2gplvm.model import Model, Settings, fit_model
from vinpaint.methods.d2gplvm.optimization import minimize_loss
from vinpaint.methods.d2gplvm.prediction import LatentDecoder, Observations, predict_frames

FRAME_COUNT = 7
LATENT_COUNT = 3
PIXEL_COUNT = 5
IDENTITY = torch.eye(FRAME_COUNT, dtype=torch.float64)


@pytest.fixture(autouse=True, params=[0, 1])
def seed_torch(request):
    with torch.random.fork_rng():
        torch.manual_seed(request.param)
        yield


def sample_normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def sample_positive(*shape):
    return 0.5 + torch.rand(shape, dtype=torch.float64)


def create_random_model(precision_scale=5.0):
    prior = TemporalPrior(3 * sample_positive(LATENT_COUNT), 0.1 * sample_positive(LATENT_COUNT))
    times = torch.tensor([0.0, 1, 2, 4, 5, 8, 9]).double()
    mean = sample_normal(FRAME_COUNT, LATENT_COUNT)
    precision = precision_scale * sample_positive(FRAME_COUNT, LATENT_COUNT)
    kernel = RbfKernel(sample_positive(), sample_positive(LATENT_COUNT), sample_normal(4, LATENT_COUNT))
    return Model(kernel, 0.2 * sample_positive(), LatentPosterior(prior, times, mean, precision))


def create_exact_model():
    """Return a model with deterministic latents and an inducing input at each, which is an exact Gaussian process."""
    kernel, noise_variance, posterior = create_random_model(precision_scale=1e10)
    return Model(kernel._replace(inducing_inputs=posterior.mean), noise_variance, posterior)


def evaluate_rbf(kernel, x, z):
    return kernel.variance * torch.exp(-(kernel.relevance * (x[..., None, :] - z[..., None, :, :]) ** 2).sum(-1) / 2)


def compute_frame_covariance(model):
    latents = model.posterior.mean
    return evaluate_rbf(model.kernel, latents, latents) + model.noise_variance * IDENTITY


def test_psi_statistics_match_monte_carlo():
    kernel = create_random_model().kernel
    mean = sample_normal(FRAME_COUNT, LATENT_COUNT)
    variance = sample_positive(FRAME_COUNT, LATENT_COUNT)
    latents = mean[:, None] + variance.sqrt()[:, None] * sample_normal(FRAME_COUNT, 50_000, LATENT_COUNT)
    values = evaluate_rbf(kernel, latents, kernel.inducing_inputs)
    expected_psi2 = values.mT @ values / values.shape[1]
    assert torch.allclose(kernel.compute_psi1(mean, variance), values.mean(dim=1), rtol=0.02, atol=2e-3)
    assert torch.allclose(kernel.compute_psi2(mean, variance), expected_psi2, rtol=0.02, atol=2e-3)
    summed_psi2 = kernel.compute_psi2(mean, variance, IDENTITY[0] + IDENTITY[3])
    assert torch.allclose(summed_psi2, expected_psi2[0] + expected_psi2[3], rtol=0.02, atol=2e-3)


def test_marginals_match_full_covariance_gaussians():
    posterior = create_random_model().posterior
    prior_covariance = posterior.prior.compute_covariance(posterior.times, posterior.times)
    covariance = torch.linalg.inv(torch.linalg.inv(prior_covariance) + torch.diag_embed(posterior.precision.T))
    expected_divergence = kl_divergence(
        MultivariateNormal(posterior.mean.T, covariance), MultivariateNormal(0 * posterior.mean.T, prior_covariance)
    )
    variance, divergence = posterior.compute_marginals()
    assert torch.allclose(divergence, expected_divergence.sum())
    assert torch.allclose(variance, covariance.diagonal(dim1=1, dim2=2).T)


def test_latent_at_training_time_matches_marginal():
    posterior = create_random_model().posterior
    mean, variance = posterior.predict_latent(posterior.times[3], torch.ones(FRAME_COUNT, dtype=torch.bool))
    assert torch.allclose(mean, posterior.mean[3])
    assert torch.allclose(variance, posterior.compute_marginals()[0][3])


def test_bound_matches_exact_likelihood_and_is_lower_with_fewer_inducing_inputs():
    model = create_exact_model()
    frames = sample_normal(FRAME_COUNT, PIXEL_COUNT)
    gram = frames @ frames.T / PIXEL_COUNT
    _, divergence = model.posterior.compute_marginals()
    log_likelihood = MultivariateNormal(0 * frames[:, 0], compute_frame_covariance(model)).log_prob(frames.T).sum()
    assert (model.compute_bound(gram, PIXEL_COUNT) + divergence).item() == pytest.approx(
        log_likelihood.item(), abs=1e-3
    )
    sparse_model = model._replace(kernel=model.kernel._replace(inducing_inputs=model.posterior.mean[:4]))
    assert sparse_model.compute_bound(gram, PIXEL_COUNT) + divergence < log_likelihood - 1


def test_prediction_matches_exact_gaussian_process_averaged_over_latent():
    model = create_exact_model()
    kernel, noise_variance, posterior = model
    frames = sample_normal(FRAME_COUNT, PIXEL_COUNT)
    frames -= frames.mean(dim=0)
    mean = sample_normal(1, LATENT_COUNT)
    variance = sample_positive(1, LATENT_COUNT) / 2
    latents = mean + variance.sqrt() * sample_normal(100_000, LATENT_COUNT)
    cross_covariance = evaluate_rbf(kernel, latents, posterior.mean)
    weights = cross_covariance @ torch.linalg.inv(compute_frame_covariance(model))
    conditional_variance = noise_variance + kernel.variance - (weights * cross_covariance).sum(dim=1).mean()
    expected_variance = (weights @ frames).var(dim=0).mean() + conditional_variance
    decoder = LatentDecoder(model, torch.ones(1, FRAME_COUNT).double())
    prediction = decoder.compute_prediction(mean, variance, frames @ frames.T / PIXEL_COUNT)
    assert torch.allclose(prediction.weights[0] @ frames, (weights @ frames).mean(dim=0), atol=5e-3)
    assert prediction.variance.item() == pytest.approx(expected_variance.item(), rel=5e-3)


def create_periodic_frames(times):
    """Return frames of 200 pixels that lie on a closed curve, with a variance of about 1."""
    return 2**0.5 * torch.sin(times[:, None] * 0.4 * torch.arange(200).remainder(2).add(1) + torch.arange(200))


def fit_periodic_frames(times, **settings):
    """Return noisy periodic frames, their centered Gram matrix, and the fitted model."""
    frames = create_periodic_frames(times) + 0.05 * sample_normal(len(times), 200)
    centered = frames - frames.mean(dim=0)
    gram = centered @ centered.T / 200
    return frames, gram, fit_model(gram, times, Settings(steps=25, **settings))


def test_diversity_separates_inducing_inputs():
    def compute_log_determinant(diversity):
        _, _, model = fit_periodic_frames(torch.arange(24).double(), diversity=diversity, inducing_points=12)
        kuu = model.kernel.compute_kuu()
        return torch.logdet(kuu / kuu[0, 0])

    assert compute_log_determinant(0) + 1 < compute_log_determinant(1)


def test_time_predicts_masked_frame_and_visible_pixels_override_it():
    frames, gram, model = fit_periodic_frames(torch.cat([torch.arange(10), torch.arange(11, 24)]).double())
    truth = create_periodic_frames(torch.tensor([10.0, 17]))  # Both are observed at time 10.
    differences = (frames - truth[:, None])[:, :, :100]
    observations = Observations(
        times=torch.tensor([10.0, 10]).double(),
        is_source=torch.ones(2, 23, dtype=bool),
        difference_grams=differences @ differences.mT / 100,
        pixel_counts=torch.tensor([0, 100]),
    )
    predicted = predict_frames(model, gram, observations).weights @ frames
    error_from_time, error_from_pixels = (predicted - truth)[:, 100:].abs().mean(dim=1)
    neighbor_copy_error = (frames[9:11] - truth[0]).abs().mean()
    assert error_from_time < 0.6 * neighbor_copy_error
    assert error_from_pixels < 0.05


def test_minimization_returns_best_point_after_failed_factorization():
    def compute_loss(x):
        torch.linalg.cholesky((3 - x)[None])
        return -x.sum()

    assert 0 < minimize_loss(compute_loss, [torch.zeros(1)], 20, lambda: None)[0] < 3
