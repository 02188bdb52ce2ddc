"""The U-Net of the overlay segmenter and the image inpainter. Tensors are (batch, channels, height, width)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.normalization import INPUT_GAIN, MEAN_INTENSITY, RMS_EPSILON


def standardize_image(image: Tensor) -> Tensor:
    """Map RGB in [0, 1] to about zero mean and unit variance."""
    return INPUT_GAIN * (image - MEAN_INTENSITY)


def normalize_rms(features: Tensor) -> Tensor:
    """Divide `features` by their root mean square over the channels, which is accumulated in float32."""
    mean_square = features.float().square().mean(1, keepdim=True)
    return features * (mean_square + RMS_EPSILON).rsqrt().to(features.dtype)


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions, initialized as the identity."""

    def __init__(self, channels: int, *, normalized: bool = True, dilation: int = 1) -> None:
        super().__init__()
        self.normalized = normalized
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        nn.init.zeros_(self.conv2.weight)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv1(normalize_rms(features) if self.normalized else features)
        return features + self.conv2(functional.silu(hidden))


def _create_block(name: str, channels: int) -> nn.Module:
    return ResidualBlock(channels, normalized=name != "plain", dilation=2 if name == "dilated" else 1)


def _create_stages(widths: Sequence[int], layouts: Sequence[str]) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(*(_create_block(name, width) for name in layout.split()))
        for width, layout in zip(widths, layouts, strict=True)
    )


class UNet(nn.Module):
    """An encoder and a decoder with additive skip connections. Level `i` has `widths[i]` channels at stride `2**i`.

    A layout names the blocks of one level, separated by spaces: `plain`, `normalized` and `dilated` are residual
    blocks. The coarsest level has no decoder layout.
    """

    def __init__(self, widths: Sequence[int], encoder_layouts: Sequence[str], decoder_layouts: Sequence[str]) -> None:
        super().__init__()
        self.encoder = _create_stages(widths, encoder_layouts)
        self.decoder = _create_stages(widths[:-1], decoder_layouts)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 3, 2, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise(widths))

    def forward(self, features: Tensor) -> Tensor:
        """Return features of the same shape."""
        skips = []
        for level, downsample in enumerate(self.down):
            features = self.encoder[level](features)
            skips.append(features)
            features = downsample(features)
        features = self.encoder[-1](features)
        for level in reversed(range(len(skips))):
            features = skips[level] + torch.pixel_shuffle(self.up[level](features), 2)
            features = self.decoder[level](features)
        return features
