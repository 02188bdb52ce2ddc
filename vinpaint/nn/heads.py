"""Output heads. An unguided network regresses colors from its features, and a guided one blends real sources."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.convolutions import FeaturePyramid, zero_parameters
from vinpaint.nn.guidance import COLOR_SCALE, EMBEDDING_CHANNELS, SOURCE_WEIGHT_OFFSET, Guidance
from vinpaint.nn.interface import SOURCE_COUNT, NetworkOutputs
from vinpaint.nn.tensor_ops import blur_maps, compress_range, halve_maps, resize_maps, to_channels_last, warp_neighbor

# Trained weights depend on all constants in this module.
_FILL_PRIOR_LOGIT = 5.0
"""The prior logit of the propagated fill, which makes an untrained network return that fill."""
_OUTPUT_GAIN = 3.0
"""The gain of the zero-initialized output layers."""
_BAND_SIGMAS_PX = (1, 2.5, 7)
"""The blurs that separate the frequency bands, in half-resolution pixels."""
_FINEST_BAND_SIGMA_PX = 0.7
"""In full-resolution pixels."""
_MAX_BAND_GAIN = 1.5

_RETOUCH_CONTROL_COUNT = len(_BAND_SIGMAS_PX) + 3
"""One attenuation for each band, then an RGB residual."""
_DETAIL_CONTROL_COUNT = 2
"""One attenuation for each of the two bands above half resolution."""

# `FineBlendHead` weights the sources separately for these frequency ranges.
_HIGH_BAND = 0
_MIDDLE_BAND = 1
_LOW_BAND = 2


class RgbHead(nn.Module):
    """Regresses RGB at twice the resolution of `features.half`, by sub-pixel convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.colours = nn.Conv2d(channels, 3 * 2**2, 3, 1, 1)

    def forward(self, features: FeaturePyramid, shape: torch.Size) -> Tensor:
        """Return frames cropped to `shape[-2:]`."""
        return 0.5 + functional.pixel_shuffle(self.colours(features.half), 2)[..., : shape[-2], : shape[-1]].float()


class FinalRgbHead(RgbHead):
    """An `RgbHead` with the signature of `FineBlendHead`."""

    def forward(  # type: ignore[override]
        self, features: FeaturePyramid, guidance: None, coarse: Tensor, flows: Tensor, batch_size: int
    ) -> NetworkOutputs:
        shape = torch.Size(2 * side for side in features.half.shape)
        return NetworkOutputs(super().forward(features, shape), flows=flows)


class SourceSelector(nn.Module):
    """Predicts, at half resolution, logits over the sources for each frequency band, and additional control maps."""

    def __init__(
        self,
        channels: tuple[int, int],
        band_count: int,
        extra_source_count: int,
        control_count: int,
        fill_prior_logit: float = _FILL_PRIOR_LOGIT,
        weight_offset: float = SOURCE_WEIGHT_OFFSET,
    ) -> None:
        super().__init__()
        self._fill_prior_logit = fill_prior_logit
        self._weight_offset = weight_offset
        self.parts = [band_count * SOURCE_COUNT, band_count * extra_source_count, control_count]
        self.context = nn.Conv2d(channels[1], EMBEDDING_CHANNELS, 1)
        self.verdict = zero_parameters(nn.Linear(EMBEDDING_CHANNELS, band_count))
        self.local = zero_parameters(nn.Conv2d(channels[0], sum(self.parts), 1))

    def forward(self, features: FeaturePyramid, guidance: Guidance) -> tuple[Tensor, Tensor]:
        """Return the logits (N, bands, SOURCE_COUNT + extra sources, h, w) and the controls (N, controls, h, w)."""
        shape = guidance.source_weights.shape
        context = resize_maps(self.context(features.quarter), guidance.embeddings.shape).movedim(1, -1)
        scores = self.verdict(functional.relu(guidance.embeddings.permute(0, 3, 4, 1, 2) + context[..., None, :]))
        scores = resize_maps(_OUTPUT_GAIN * scores.mT.flatten(-2).movedim(-1, 1), shape).contiguous()
        local_outputs = resize_maps(self.local(_OUTPUT_GAIN * features.half), shape).float().contiguous()
        local_logits, extra_logits, controls = local_outputs.split(self.parts, 1)
        prior = torch.log(guidance.source_weights[:, :-1] + self._weight_offset)
        prior = functional.pad(prior, (0, 0, 0, 0, 0, 1), value=self._fill_prior_logit)
        logits = (local_logits + scores).unflatten(1, (-1, SOURCE_COUNT)) + prior[:, None]
        if extra_logits.shape[1]:
            logits = torch.cat([logits, extra_logits.unflatten(1, (logits.shape[1], -1))], 2)
        return logits, controls


def blend_sources(weights: Tensor, sources: Tensor) -> Tensor:
    """Return the sum of `sources` (N, K, 3, h, w) weighted by `weights` (N, K, h, w).

    The sum is accumulated in place, as the product for all K sources would be the network's largest tensor.
    """
    terms = zip(weights.split(1, 1), sources.unbind(1), strict=True)
    total = torch.mul(*next(terms))
    for weight, source in terms:
        total.addcmul_(weight, source)
    return total


def _compute_attenuation(controls: Tensor) -> Tensor:
    """Return the fraction of a band to remove: 0 for a control of 0, and from -0.5 (sharpening) to 1."""
    return 1 - _MAX_BAND_GAIN * (controls + math.log(1 / (_MAX_BAND_GAIN - 1))).sigmoid()


def _retouch_residual(residual: Tensor, controls: Tensor, guidance: Guidance) -> Tensor:
    """Return `residual` with each band of the result attenuated, plus an RGB term proportional to the uncertainty."""
    attenuations = _compute_attenuation(controls[:, : len(_BAND_SIGMAS_PX)])
    image = guidance.half_fill + residual
    finer = image
    for attenuation, sigma in zip(attenuations.split(1, 1), _BAND_SIGMAS_PX, strict=True):
        coarser = blur_maps(image, sigma)
        residual = residual + attenuation * (coarser - finer)
        finer = coarser
    return residual + controls[:, -3:] * (guidance.uncertainty / _OUTPUT_GAIN)


class CoarseBlendHead(nn.Module):
    """Blends the sources into the coarse reconstruction, at half resolution."""

    def __init__(self, channels: tuple[int, int]) -> None:
        super().__init__()
        self.choice = SourceSelector(channels, band_count=1, extra_source_count=0, control_count=_RETOUCH_CONTROL_COUNT)

    def forward(self, features: FeaturePyramid, guidance: Guidance) -> Tensor:
        logits, controls = self.choice(features, guidance)
        residual = blend_sources(logits[:, 0].softmax(1)[:, :-1], guidance.half_sources)
        return guidance.half_fill + guidance.half_holes * _retouch_residual(residual, controls, guidance)


class FineBlendHead(nn.Module):
    """The final head of `compact`. It blends the sources with separate weights for high, middle and low frequencies.

    High frequencies are blended at full resolution. The other two bands have three extra sources: the coarse
    reconstruction of the frame, and those of the two adjacent frames warped by the corrected flow.
    """

    def __init__(self, channels: tuple[int, int]) -> None:
        super().__init__()
        self.compare = nn.Conv2d(3, channels[0], 3, 1, 1)
        control_count = _DETAIL_CONTROL_COUNT + _RETOUCH_CONTROL_COUNT
        self.choice = SourceSelector(channels, band_count=3, extra_source_count=3, control_count=control_count)

    def forward(
        self, features: FeaturePyramid, guidance: Guidance, coarse: Tensor, flows: Tensor, batch_size: int
    ) -> NetworkOutputs:
        """Return the outputs as maps (N, C, H, W). `flows` are in full-resolution pixels."""
        coarse_residual = coarse - guidance.half_fill
        differences = compute_neighbor_differences(coarse, resize_maps(flows, coarse.shape) / 2, batch_size)
        brightness_offsets = torch.stack([coarse_residual, *differences], 1).detach().mean(2)
        comparison = self.compare(to_channels_last(compress_range(brightness_offsets, COLOR_SCALE)))
        logits, controls = self.choice(features._replace(half=features.half + functional.relu(comparison)), guidance)

        neighbor_residuals = [coarse_residual + difference for difference in differences]
        # The zeros are the residual of the propagated fill, which `half_sources` omits.
        extra_sources = torch.stack([torch.zeros_like(coarse_residual), coarse_residual, *neighbor_residuals], 1)
        sources = torch.cat([guidance.half_sources, extra_sources], 1)
        middle_blend = blend_sources(logits[:, _MIDDLE_BAND].softmax(1), sources)
        low_blend = blend_sources(logits[:, _LOW_BAND].softmax(1), sources)
        residual = middle_blend + blur_maps(low_blend - middle_blend, _BAND_SIGMAS_PX[0])
        residual = _retouch_residual(residual, controls[:, _DETAIL_CONTROL_COUNT:], guidance)

        detail_weights = logits[:, _HIGH_BAND, :SOURCE_COUNT].softmax(1)
        detail = _blend_detail(detail_weights, controls[:, :_DETAIL_CONTROL_COUNT], guidance)
        frames = resize_maps(guidance.half_fill + residual, detail.shape) + detail
        return NetworkOutputs(frames, flows=flows, choice=detail_weights)


def compute_neighbor_differences(
    images: Tensor, flows: Tensor, batch_size: int, interpolation: str = "bilinear"
) -> list[Tensor]:
    """Return each warped adjacent frame of `images` minus `images`, and 0 where the flow leaves the frame."""
    with_coverage = functional.pad(images, (0, 0, 0, 0, 0, 1), value=1)
    neighbors = [warp_neighbor(with_coverage, flows, batch_size, direction, interpolation) for direction in (0, 1)]
    return [neighbor[:, :3] - neighbor[:, 3:] * images for neighbor in neighbors]


def _blend_detail(source_weights: Tensor, controls: Tensor, guidance: Guidance) -> Tensor:
    """Blend the full-resolution sources, and return the two attenuated bands above half resolution."""
    weights = resize_maps(torch.cat([source_weights[:, :-1], _compute_attenuation(controls)], 1), guidance.fill.shape)
    image = guidance.fill + blend_sources(weights[:, :-_DETAIL_CONTROL_COUNT], guidance.sources)
    low_pass = resize_maps(halve_maps(image), image.shape)
    blurred = blur_maps(image, _FINEST_BAND_SIGMA_PX)
    return (1 - weights[:, -2:-1]) * (image - blurred) + (1 - weights[:, -1:]) * (blurred - low_pass)
