"""The perceptual loss of the video networks, on VGG16's features."""

import torch
from torch import Tensor
from torch.nn import functional

from vinpaint.nn.tensor_ops import flatten_time, resize_maps
from vinpaint.nn.vgg16 import VggFeatures

_FRAME_STRIDE = 3
"""Only every this many frames of a batch are compared, since VGG16 costs more than the network."""
_CELL_PX = 8
_WINDOW_CELLS = 3
_WINDOW_WEIGHT = 0.7
_POINTWISE_FLOOR = 0.1
_WINDOW_FLOOR = 0.01
"""Like `_POINTWISE_FLOOR`, the distance below which an improvement is invisible."""
_MIN_HOLE_FRACTION = 0.02
"""A smaller hole counts as this large, since it changes the features of a much larger area."""


def compute_perceptual_loss(vgg: VggFeatures, frames: Tensor, target_frames: Tensor, holes: Tensor) -> Tensor:
    """Return the mean log10 distance of clips (B, L, 3, H, W) that differ only in `holes`.

    It combines two distances: between the features, and between their means over windows. The first alone would prefer
    a blur to the right texture at the wrong position.
    """
    frames, target_frames, holes = (flatten_time(clips)[::_FRAME_STRIDE] for clips in (frames, target_frames, holes))
    with torch.no_grad():
        target_blocks = vgg(target_frames)
    cell_shape = frames.shape[-2] // _CELL_PX, frames.shape[-1] // _CELL_PX
    pointwise_errors = []
    window_errors = []
    for features, target_features in zip(vgg(frames), target_blocks, strict=True):
        differences = features - target_features
        cell_means = resize_maps(differences, cell_shape).float().contiguous()
        window_means = functional.avg_pool2d(cell_means, _WINDOW_CELLS, 1, _WINDOW_CELLS // 2)
        pointwise_errors.append(differences.square().mean((1, 2, 3), dtype=torch.float32))
        window_errors.append(window_means.square().mean((1, 2, 3)))
    hole_fractions = holes.mean((1, 2, 3)).clamp(min=_MIN_HOLE_FRACTION)
    pointwise_distances = torch.stack(pointwise_errors).sum(0) / hole_fractions + _POINTWISE_FLOOR
    window_distances = torch.stack(window_errors).sum(0) / hole_fractions + _WINDOW_FLOOR
    return pointwise_distances.log10().lerp(window_distances.log10(), _WINDOW_WEIGHT).mean()
