"""The final head of the `compact2` configuration, whose result is a convex combination of five images in each band.

Four of the images consist of real pixels. The fifth is an estimate that only a pixel loss trains. A perceptual loss
therefore reaches nothing but blurred blending weights, with which it cannot draw a pattern.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.convolutions import FeaturePyramid, zero_parameters
from vinpaint.nn.guidance import COLOR_SCALE, Guidance
from vinpaint.nn.heads import FinalRgbHead, FineBlendHead, SourceSelector, blend_sources, compute_neighbor_differences
from vinpaint.nn.interface import SOURCE_COUNT, NetworkOutputs
from vinpaint.nn.network import InferenceConfig
from vinpaint.nn.tensor_ops import blur_maps, compress_range, halve_maps, resize_maps, to_channels_last
from vinpaint.nn.unet import UNet

# Trained weights depend on all constants in this module.
_FILL_PRIOR_LOGIT = 2.5
_SOURCE_WEIGHT_OFFSET = 0.1
"""With `_FILL_PRIOR_LOGIT`, it leaves every source enough initial weight to receive a gradient."""
_LOGIT_SIGMA_PX = 1.25
"""In half-resolution pixels. It removes the checkerboard that transposed and sub-pixel convolutions leave."""
_BAND_SIGMAS_PX = (1.2, 4)
"""The blurs that separate the high, middle and low frequencies."""
_BAND_COUNT = len(_BAND_SIGMAS_PX) + 1
_ALTERNATIVE_COUNT = 4
"""The propagated fill, the previous and the next frame, and the estimate. Each competes with the selected sources."""
_ALTERNATIVE_PRIOR_LOGIT = -3.0
_ESTIMATE_TERM_COUNT = 3
"""The previous and the next frame, and the coarse reconstruction."""

_WIDTHS = (32, 64, 96)
_ENCODER_LAYOUTS = "plain", "normalized", "normalized dilated"
_DECODER_LAYOUTS = "plain", "normalized"
_CONTRAST_SIGMA_PX = 4
_CONTRAST_GAIN = 10.0
_RESIDUAL_GAIN = 0.05
_COEFFICIENT_GAIN = 0.5
_PIXEL_CHANNELS = 10
"""The local contrast, the differences to both adjacent frames, and the holes."""
_BLOCK_CHANNELS = 8
"""The differences to the propagated fill and to the coarse reconstruction, the uncertainty, and the largest weight."""


class SelectionHead(nn.Module):
    """Selects among the sources, estimates the hidden pixels with a U-Net, and blends these in each frequency band."""

    def __init__(self, channels: tuple[int, int]) -> None:
        super().__init__()
        self.selector = SourceSelector(
            channels,
            band_count=1,
            extra_source_count=0,
            control_count=0,
            fill_prior_logit=_FILL_PRIOR_LOGIT,
            weight_offset=_SOURCE_WEIGHT_OFFSET,
        )
        self.stem = nn.Conv2d(4 * _PIXEL_CHANNELS + _BLOCK_CHANNELS, _WIDTHS[0], 3, padding=1)
        self.context = nn.Conv2d(channels[0], _WIDTHS[0], 1)
        self.unet = UNet(_WIDTHS, _ENCODER_LAYOUTS, _DECODER_LAYOUTS)
        self.residual = zero_parameters(nn.Conv2d(_WIDTHS[0], 4 * 3, 3, padding=1))
        self.coefficients = zero_parameters(nn.Conv2d(_WIDTHS[0], _ESTIMATE_TERM_COUNT, 1))
        self.gates = zero_parameters(nn.Conv2d(_WIDTHS[0], _BAND_COUNT * _ALTERNATIVE_COUNT, 1))

    def forward(
        self, features: FeaturePyramid, guidance: Guidance, coarse: Tensor, flows: Tensor, batch_size: int
    ) -> NetworkOutputs:
        """Return the outputs as maps (N, C, H, W). `flows` are in full-resolution pixels."""
        shape = guidance.fill.shape
        source_weights = blur_maps(self.selector(features, guidance)[0][:, 0], _LOGIT_SIGMA_PX).softmax(1)
        selected = guidance.fill + blend_sources(resize_maps(source_weights[:, :-1], shape), guidance.sources)
        neighbors = compute_neighbor_differences(selected, resize_maps(flows, shape), batch_size, "bicubic")

        with torch.no_grad():
            coarse_difference = coarse - halve_maps(selected)
            estimate_terms = torch.stack([*neighbors, resize_maps(coarse_difference, shape)], 1)
            inputs = _encode_inputs(selected, neighbors, coarse_difference, source_weights, guidance)
        hidden = self.unet(self.stem(inputs) + self.context(features.half))
        coefficients = _COEFFICIENT_GAIN * resize_maps(self.coefficients(hidden).float(), shape)
        residual = _RESIDUAL_GAIN * functional.pixel_shuffle(self.residual(hidden), 2).float()
        estimate_difference = residual + blend_sources(coefficients, estimate_terms)

        logits = blur_maps(self.gates(hidden).float(), _LOGIT_SIGMA_PX) + _ALTERNATIVE_PRIOR_LOGIT
        logits = functional.pad(logits.unflatten(1, (_BAND_COUNT, -1)), (0, 0, 0, 0, 0, 1))
        gates = logits.softmax(2)[:, :, :-1]
        alternatives = torch.stack([guidance.fill - selected, *neighbors, estimate_difference.detach()], 1)
        fill_gate = gates[:, 0, :1]
        return NetworkOutputs(
            frames=selected + _blend_bands(gates, alternatives * guidance.holes[:, None]),
            flows=flows,
            choice=source_weights * (1 - fill_gate) + functional.pad(fill_gate, (0, 0, 0, 0, SOURCE_COUNT - 1, 0)),
            estimate=selected.detach() + estimate_difference,
        )


def _encode_inputs(
    selected: Tensor, neighbors: list[Tensor], coarse_difference: Tensor, source_weights: Tensor, guidance: Guidance
) -> Tensor:
    """Return the input of the U-Net, at half resolution. It has no absolute color."""
    contrast = selected - blur_maps(selected, _CONTRAST_SIGMA_PX)
    pixels = torch.cat([_CONTRAST_GAIN * torch.cat([contrast, *neighbors], 1), 2 * guidance.holes - 1], 1)
    differences = [guidance.half_fill - halve_maps(selected), coarse_difference, guidance.uncertainty]
    blocks = [compress_range(torch.cat(differences, 1), COLOR_SCALE), source_weights.amax(1, keepdim=True)]
    return to_channels_last(torch.cat([functional.pixel_unshuffle(pixels, 2), *blocks], 1))


def _blend_bands(gates: Tensor, alternatives: Tensor) -> Tensor:
    """Return the sum of `alternatives` (N, K, 3, H, W), weighted in each band by `gates` (N, bands, K, h, w)."""
    high, middle, low = (blend_sources(resize_maps(gate, alternatives.shape), alternatives) for gate in gates.unbind(1))
    return high + blur_maps(middle - high, _BAND_SIGMAS_PX[0]) + blur_maps(low - middle, _BAND_SIGMAS_PX[1])


def create_final_head(inference: InferenceConfig, channels: tuple[int, int]) -> nn.Module:
    """Return the head that computes a network's result from features with `channels`."""
    if not inference.guided:
        return FinalRgbHead(channels[0])
    return SelectionHead(channels) if inference.selective else FineBlendHead(channels)
