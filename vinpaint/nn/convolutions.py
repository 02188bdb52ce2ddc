"""Convolutional layers: deformable convolutions, and the encoder and decoder of a network stage.

Equation numbers refer to S. Li's thesis (Glasgow, 2024).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.tensor_ops import (
    compress_range,
    flatten_time,
    resize_maps,
    sample_maps,
    shift_frames,
    to_channels_last,
    unflatten_time,
    warp_neighbor,
)


def zero_parameters(layer: nn.Module) -> nn.Module:
    """Set all parameters of `layer` to zero, and return it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class DeformableConv(nn.Module):
    """Modulated deformable convolution: y(p) = sum over taps k of W_k m_k(p) x(p + r_k + o_k(p)).

    The base offsets r_k lie on a circle of radius `radius_px`, or at its center if there is a single tap.
    """

    ring: Tensor

    def __init__(self, in_channels: int, out_channels: int, tap_count: int, radius_px: float, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        angles = torch.arange(tap_count) * math.tau / tap_count
        base_offsets = torch.stack([angles.cos(), angles.sin()], 1) * radius_px * (tap_count > 1)
        self.register_buffer("ring", base_offsets[..., None, None], persistent=False)
        self.mix = nn.Conv2d(tap_count * in_channels, out_channels, 1)

    def forward(self, maps: Tensor, tap_parameters: Tensor, flow: Tensor | None = None) -> Tensor:
        """Convolve `maps`. `tap_parameters` (N, 3 * taps, h, w) holds each tap's x and y offset and modulation logit.

        `flow` (N, 2, h, w) is added to every offset.
        """
        tap_parameters = tap_parameters.unflatten(1, (-1, 3))
        offsets = tap_parameters[:, :, :2] + (self.ring if flow is None else self.ring + flow[:, None])
        samples = sample_maps(maps, offsets, self.stride) * (2 * tap_parameters[:, None, :, 2].sigmoid())
        return self.mix(to_channels_last(samples.flatten(1, 2)))


class HybridConv(nn.Module):
    """Hybrid focal kernel (Eqs. 5.1, 5.2): a dense convolution, and a deformable one for a quarter of the outputs."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int, tap_count: int) -> None:
        super().__init__()
        sparse_channels = out_channels // 4
        self.dense = nn.Conv2d(in_channels, out_channels - sparse_channels, kernel_size, stride, kernel_size // 2)
        self.steer = zero_parameters(nn.Conv2d(in_channels, 3 * tap_count, 3, stride, 1))
        self.sparse = DeformableConv(in_channels, sparse_channels, tap_count, kernel_size, stride)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([self.dense(maps), self.sparse(maps, self.steer(maps))], 1)


class NeighborFusion(nn.Module):
    """Flow-guided deformable warping of both adjacent frames, fused with the current frame (Eqs. 4.11 to 4.14)."""

    def __init__(self, channels: int, tap_count: int) -> None:
        super().__init__()
        self.steer = nn.Sequential(
            nn.Conv2d(3 * channels + 4, channels, 1),
            nn.ReLU(),
            zero_parameters(nn.Conv2d(channels, 6 * tap_count, 3, 1, 1)),
        )
        self.align = DeformableConv(channels, channels, tap_count, 1)
        self.fuse = nn.Sequential(nn.Conv2d(3 * channels, channels, 1), nn.ReLU(), nn.Conv2d(channels, channels, 1))

    def forward(self, maps: Tensor, flows: Tensor, batch_size: int) -> Tensor:
        """Return the fused features. `flows` (N, 4, H, W) are in the pixels of `maps`."""
        neighbors = [warp_neighbor(maps, flows, batch_size, direction) for direction in (0, 1)]
        tap_parameters = self.steer(torch.cat([maps, *neighbors, compress_range(flows, 1)], 1)).chunk(2, 1)
        aligned_neighbors = [
            self.align(shift_frames(maps, batch_size, direction), parameters, flows.chunk(2, 1)[direction])
            for direction, parameters in enumerate(tap_parameters)
        ]
        return self.fuse(torch.cat([maps, *aligned_neighbors], 1))


class FeaturePyramid(NamedTuple):
    """Feature maps at half and at a quarter of the input resolution."""

    half: Tensor
    quarter: Tensor


class Encoder(nn.Module):
    """Two convolutions of stride 2, followed by residual convolutions.

    Args:
        in_channels: The channel count of the input.
        channels: The channel counts at half and at quarter resolution.
        layer_count: The total number of convolutions.
        tap_count: If positive, the residual convolutions use hybrid focal kernels with this many deformable taps.
        temporal: Use 3D convolutions over three frames.
        hint_channels: The channel counts of `Guidance.hints`, which are added to the features of the local frames.
    """

    def __init__(
        self,
        in_channels: int,
        channels: tuple[int, int],
        layer_count: int,
        *,
        tap_count: int = 0,
        temporal: bool = False,
        hint_channels: Sequence[int] = (),
    ) -> None:
        super().__init__()
        half_channels, quarter_channels = channels

        def create_layer(input_count: int, output_count: int, stride: int) -> nn.Module:
            if temporal:
                return nn.Conv3d(input_count, output_count, 3, (1, stride, stride), 1)
            if tap_count and stride == 1:
                return HybridConv(input_count, output_count, 3, 1, tap_count)
            return nn.Conv2d(input_count, output_count, 3, stride, 1)

        self.down = nn.ModuleList(
            [create_layer(in_channels, half_channels, 2), create_layer(half_channels, quarter_channels, 2)]
        )
        self.body = nn.ModuleList(create_layer(quarter_channels, quarter_channels, 1) for _ in range(layer_count - 2))
        self.hints = nn.ModuleList(nn.Conv2d(*counts, 1) for counts in zip(hint_channels, channels, strict=False))

    def forward(self, maps: Tensor, batch_size: int, hints: FeaturePyramid | None = None) -> FeaturePyramid:
        maps = to_channels_last(maps)
        levels = []
        for level, layer in enumerate(self.down):
            maps = _apply_layer(layer, maps, batch_size)
            if hints is not None:
                hint = unflatten_time(self.hints[level](resize_maps(hints[level], maps.shape)), batch_size)
                local_count = hint.shape[1]
                clips = unflatten_time(maps, batch_size)
                maps = flatten_time(torch.cat([clips[:, :local_count] + hint, clips[:, local_count:]], 1))
            maps = to_channels_last(functional.relu(maps))
            levels.append(maps)
        for layer in self.body:
            maps = maps + functional.relu(_apply_layer(layer, maps, batch_size))
        return FeaturePyramid(levels[0], maps)


def _apply_layer(layer: nn.Module, maps: Tensor, batch_size: int) -> Tensor:
    """Apply `layer`. A 3D convolution runs as a 2D one over three frames, which is faster on the CPU for one clip."""
    if not isinstance(layer, nn.Conv3d):
        return layer(maps)
    triplets = torch.cat([shift_frames(maps, batch_size, 0), maps, shift_frames(maps, batch_size, 1)], 1)
    triplets = to_channels_last(triplets)
    return functional.conv2d(triplets, layer.weight.transpose(1, 2).flatten(1, 2), layer.bias, layer.stride[1:], 1)


class Decoder(nn.Module):
    """Three convolutions from quarter to half resolution. The stage's head computes the output from their result."""

    def __init__(self, channels: tuple[int, int]) -> None:
        super().__init__()
        half_channels, quarter_channels = channels
        self.first = nn.Conv2d(quarter_channels, quarter_channels, 3, 1, 1)
        self.up = nn.Conv2d(quarter_channels, half_channels, 1)
        self.last = nn.Conv2d(half_channels, half_channels, 3, 1, 1)

    def forward(self, half: Tensor, quarter: Tensor) -> FeaturePyramid:
        """Decode `quarter`, with the encoder's half-resolution features `half` as a skip connection."""
        quarter = quarter + functional.relu(self.first(quarter))
        half = half + resize_maps(self.up(quarter), half.shape)
        return FeaturePyramid(half + functional.relu(self.last(half)), quarter)
