"""Encoding of propagation's results for a network: source embeddings, input frames and corrected flow."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.convolutions import FeaturePyramid, zero_parameters
from vinpaint.nn.interface import FEATURE_COUNT, SOURCE_COUNT, NetworkInputs
from vinpaint.nn.tensor_ops import (
    blur_maps,
    compress_range,
    flatten_time,
    halve_maps,
    resize_maps,
    take_first_frames,
    to_channels_last,
)

# Trained weights depend on all constants in this module.
COLOR_SCALE = 0.02
"""The smallest significant color difference, and the scale at which such differences are compressed."""
SOURCE_WEIGHT_OFFSET = 0.02
"""Added to propagation's source weights, so that no source is excluded."""
EMBEDDING_CHANNELS = 16
HINT_CHANNELS = (16, 32)
"""The channel counts of `Guidance.hints`."""

_SOURCE_TYPES = [0, 0, 1, 1, 2, 2, 3, 3, 4, 5]
"""The type index of each source. The two directions of a warp have the same type."""
_UNCERTAINTY_SIGMA_PX = 2
_MIN_UNCERTAINTY = COLOR_SCALE / 10
_DEVIATION_SCALE = COLOR_SCALE / 4
_TEXTURE_SIGMA_PX = 1
_TEXTURE_GAIN = 4
_SOURCE_WEIGHT_GAIN = 2
_HOLE_SIGMA_PX = 4
_CONTRAST_SIGMA_PX = 3
_CONTRAST_SCALE = 2 * COLOR_SCALE
_FLOW_SIGMA_PX = 4
_FLOW_SCALE_PX = 0.5
_FLOW_HIDDEN_CHANNELS = 16


class Guidance(NamedTuple):
    """Maps of the local frames. Sources are differences from the propagated fill, which itself is omitted."""

    fill: Tensor
    """(N, 3, H, W): the frames with the propagated fill."""
    sources: Tensor
    """(N, SOURCE_COUNT - 1, 3, H, W)."""
    holes: Tensor
    half_fill: Tensor
    half_sources: Tensor
    half_holes: Tensor
    source_weights: Tensor
    """(N, SOURCE_COUNT, H / 2, W / 2), as in `NetworkInputs.trust`."""
    uncertainty: Tensor
    """(N, 1, H / 2, W / 2): the local weighted deviation of the sources from the fill."""
    embeddings: Tensor
    """(N, SOURCE_COUNT, EMBEDDING_CHANNELS, H / 4, W / 4)."""
    hints: FeaturePyramid
    """Features that the encoders add to theirs."""


class GuidanceEncoder(nn.Module):
    """Embeds every source's features with one shared two-layer perceptron, which needs little training data."""

    source_types: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(FEATURE_COUNT + 2, EMBEDDING_CHANNELS)
        self.second = nn.Linear(EMBEDDING_CHANNELS, EMBEDDING_CHANNELS)
        self.kinds = nn.Parameter(torch.randn(max(_SOURCE_TYPES) + 1, EMBEDDING_CHANNELS) / 2)
        self.register_buffer("source_types", torch.tensor(_SOURCE_TYPES), persistent=False)
        self.quarter = nn.Linear(SOURCE_COUNT * EMBEDDING_CHANNELS, HINT_CHANNELS[1])
        self.half_size = nn.Conv2d(2 * SOURCE_COUNT + 4, HINT_CHANNELS[0], 3, 1, 1)

    def forward(self, inputs: NetworkInputs) -> Guidance:
        assert inputs.sources is not None and inputs.trust is not None and inputs.signs is not None
        batch_size, local_count = inputs.flows.shape[:2]
        fill = take_first_frames(flatten_time(inputs.frames), batch_size, local_count)
        holes = take_first_frames(flatten_time(inputs.holes), batch_size, local_count)
        sources = flatten_time(inputs.sources)
        source_weights = flatten_time(inputs.trust)
        with torch.no_grad():
            half_fill = halve_maps(fill).contiguous()
            half_holes = halve_maps(holes)
            half_sources = halve_maps(sources).contiguous().unflatten(1, (-1, 3))
            brightness_offsets = half_sources.mean(2)
            deviations = half_sources.abs().mean(2)
            mean_deviation = ((source_weights[:, :-1] + SOURCE_WEIGHT_OFFSET) * deviations).sum(1, keepdim=True)
            uncertainty = blur_maps(mean_deviation, _UNCERTAINTY_SIGMA_PX) + _MIN_UNCERTAINTY
            magnitudes = [
                brightness_offsets,
                uncertainty,
                _TEXTURE_GAIN * _measure_texture(fill),
                COLOR_SCALE * _compute_acceleration(flatten_time(inputs.flows)).abs().sum(1, keepdim=True),
            ]
            half_features = [
                compress_range(torch.cat(magnitudes, 1), COLOR_SCALE),
                _SOURCE_WEIGHT_GAIN * source_weights,
                half_holes,
                blur_maps(half_holes, _HOLE_SIGMA_PX),
            ]
            half_input = to_channels_last(torch.cat(half_features, 1))
            source_features = _append_color_features(flatten_time(inputs.signs), deviations, brightness_offsets)
        hidden = self.first(source_features.permute(0, 3, 4, 1, 2)) + self.kinds.index_select(0, self.source_types)
        embeddings = self.second(functional.relu(hidden))
        hints = FeaturePyramid(
            functional.relu(self.half_size(half_input)),
            self.quarter(functional.relu(embeddings).flatten(-2)).movedim(-1, 1),
        )
        return Guidance(
            fill=fill.contiguous(),
            sources=sources.contiguous().unflatten(1, (-1, 3)),
            holes=holes,
            half_fill=half_fill,
            half_sources=half_sources,
            half_holes=half_holes,
            source_weights=source_weights,
            uncertainty=uncertainty,
            embeddings=embeddings.permute(0, 3, 4, 1, 2),
            hints=hints,
        )


def _measure_texture(frames: Tensor) -> Tensor:
    """Return (N, 1, H / 2, W / 2): the magnitude of the high-pass filtered brightness."""
    gray = frames.mean(1, keepdim=True)
    return halve_maps((gray - blur_maps(gray, _TEXTURE_SIGMA_PX)).abs())


def _compute_acceleration(flows: Tensor) -> Tensor:
    """Return (N, 2, h, w): the sum of the flows to both adjacent frames, which is 0 at constant velocity."""
    return flows[:, :2] + flows[:, 2:]


def _append_color_features(features: Tensor, deviations: Tensor, brightness_offsets: Tensor) -> Tensor:
    """Return (N, SOURCE_COUNT, FEATURE_COUNT + 2, H / 4, W / 4). The two new features are 0 for the propagated fill."""
    deviation_feature = compress_range(halve_maps(deviations), _DEVIATION_SCALE) - 1
    brightness_feature = compress_range(halve_maps(brightness_offsets), COLOR_SCALE)
    color_features = torch.stack([deviation_feature, brightness_feature], 2)
    color_features = torch.cat([color_features, torch.zeros_like(color_features[:, :1])], 1)
    return torch.cat([features.unflatten(1, (SOURCE_COUNT, -1)), color_features], 2)


def encode_frames(frames: Tensor, holes: Tensor, guided: bool) -> Tensor:
    """Return the encoder input (N, 4, H, W): three color channels and `holes`.

    A guided network receives only local contrast, which makes it independent of exposure and of the training colors.
    An unguided network receives colors from -1 to 1, and 0 in the holes.
    """
    if not guided:
        return torch.cat([(2 * frames - 1) * (1 - holes), holes], 1)
    frames = frames.contiguous()
    local_mean = resize_maps(blur_maps(halve_maps(frames), _CONTRAST_SIGMA_PX), frames.shape)
    return torch.cat([compress_range(frames - local_mean, _CONTRAST_SCALE), holes], 1)


class FlowCorrection(nn.Module):
    """Adds a residual, predicted from feature maps, to the completed flows."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels + 6, _FLOW_HIDDEN_CHANNELS, 3, 1, 1),
            nn.ReLU(),
            zero_parameters(nn.Conv2d(_FLOW_HIDDEN_CHANNELS, 4, 3, 1, 1)),
        )

    def forward(self, features: Tensor, flows: Tensor) -> Tensor:
        """Return the corrected `flows` at the resolution of `features`, in unchanged units."""
        flows = resize_maps(flows, features.shape)
        irregularity = torch.cat([flows - blur_maps(flows, _FLOW_SIGMA_PX), _compute_acceleration(flows)], 1)
        return flows + self.layers(torch.cat([features, compress_range(irregularity, _FLOW_SCALE_PX)], 1)).float()
