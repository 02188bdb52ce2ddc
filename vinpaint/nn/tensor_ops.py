"""Resizing, blurring and warping of maps (N, C, H, W), and conversion between maps and clips (B, T, C, H, W)."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_GAUSSIAN_RADIUS_SIGMAS = 4
_GAUSSIAN_CACHE_SIZE = 64


def flatten_time(clips: Tensor) -> Tensor:
    """Reshape (B, T, C, H, W) to (B * T, C, H, W)."""
    return clips.flatten(0, 1)


def unflatten_time(maps: Tensor, batch_size: int) -> Tensor:
    """Reshape (B * T, C, H, W) to (B, T, C, H, W)."""
    return maps.unflatten(0, (batch_size, -1))


def take_first_frames(maps: Tensor, batch_size: int, frame_count: int) -> Tensor:
    """Return the maps of the first `frame_count` frames of each clip."""
    return flatten_time(unflatten_time(maps, batch_size)[:, :frame_count])


def shift_frames(maps: Tensor, batch_size: int, direction: int) -> Tensor:
    """Return the maps of each frame's previous (`direction` 0) or next (1) frame, with zeros at the end of a clip."""
    clips = unflatten_time(maps, batch_size)
    zeros = torch.zeros_like(clips[:, :1])
    return flatten_time(torch.cat([clips[:, 1:], zeros] if direction else [zeros, clips[:, :-1]], 1))


def to_channels_last(maps: Tensor) -> Tensor:
    """Return `maps` in the channels-last memory format."""
    return maps.contiguous(memory_format=torch.channels_last)


def resize_maps(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resize `maps` to `shape[-2:]`, by average pooling to reduce and by bilinear interpolation to enlarge."""
    height, width = shape[-2:]
    if (height, width) == maps.shape[-2:]:
        return maps
    if height > maps.shape[-2] or width > maps.shape[-1]:
        return functional.interpolate(maps, (height, width), mode="bilinear")
    return functional.avg_pool2d(maps, (round(maps.shape[-2] / height), round(maps.shape[-1] / width)), ceil_mode=True)


def halve_maps(maps: Tensor) -> Tensor:
    """Return the means of blocks of 2x2 pixels."""
    return functional.avg_pool2d(maps, 2, ceil_mode=True)


def blur_maps(maps: Tensor, sigma: float) -> Tensor:
    """Apply a Gaussian blur of `sigma` pixels, with its weights renormalized at the borders."""
    height, width = maps.shape[-2:]
    with torch.autocast(maps.device.type, enabled=False):
        blurred_rows = maps @ _create_gaussian_matrix(width, sigma, maps.device).T
        return _create_gaussian_matrix(height, sigma, maps.device) @ blurred_rows


@lru_cache(_GAUSSIAN_CACHE_SIZE)
def _create_gaussian_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # A cached inference tensor could not be reused in training.
        positions = torch.arange(size, device=device) / sigma
        distances = (positions - positions[:, None]).abs()
        weights = torch.exp(-0.5 * distances.clamp(max=_GAUSSIAN_RADIUS_SIGMAS) ** 2)
        weights = weights * (distances < _GAUSSIAN_RADIUS_SIGMAS)
        return weights / weights.sum(1, keepdim=True)


def sample_maps(maps: Tensor, offsets: Tensor, stride: int = 1, interpolation: str = "bilinear") -> Tensor:
    """Return samples (N, C, K, h, w) at every `stride`-th pixel plus `offsets` (N, K, 2, h, w).

    Samples outside the maps are 0.
    """
    map_count, tap_count, _, rows, columns = offsets.shape
    x = offsets[:, :, 0].float() + (torch.arange(columns, device=maps.device) * stride + 0.5)
    y = offsets[:, :, 1].float() + (torch.arange(rows, device=maps.device)[:, None] * stride + 0.5)
    grid = torch.stack([x * (2 / maps.shape[-1]), y * (2 / maps.shape[-2])], -1) - 1
    grid = grid.reshape(map_count, -1, columns, 2)
    samples = functional.grid_sample(maps.float(), grid, interpolation, align_corners=False)
    return samples.unflatten(2, (tap_count, rows))


def warp_neighbor(
    maps: Tensor, flows: Tensor, batch_size: int, direction: int, interpolation: str = "bilinear"
) -> Tensor:
    """Warp the previous (`direction` 0) or next (1) frame onto each frame. `flows` (N, 4, H, W) are in map pixels."""
    offsets = flows[:, None, 2 * direction : 2 * direction + 2]
    return sample_maps(shift_frames(maps, batch_size, direction), offsets, 1, interpolation)[:, :, 0]


def compress_range(values: Tensor, scale: float) -> Tensor:
    """Return sign(x) log(1 + |x| / `scale`), which is linear below `scale` and logarithmic above it."""
    return values.sign() * torch.log1p(values.abs() / scale)
