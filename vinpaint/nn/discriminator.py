"""The T-PatchGAN discriminator."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

_NEGATIVE_SLOPE = 0.2


class Discriminator(nn.Module):
    """Six spectrally normalized 3D convolutions. Each output element scores one spatiotemporal patch."""

    def __init__(self, base_channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([3, base_channels, 2 * base_channels, *[4 * base_channels] * 4]):
            convolution = nn.Conv3d(in_channels, out_channels, (3, 5, 5), stride=(1, 2, 2), padding=(1, 2, 2))
            layers += [spectral_norm(convolution), nn.LeakyReLU(_NEGATIVE_SLOPE)]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, frames: Tensor) -> Tensor:
        """Return the patch scores of `frames` (B, T, 3, H, W), whose values range from 0 to 1."""
        return self.layers(2 * frames.transpose(1, 2) - 1).float()
