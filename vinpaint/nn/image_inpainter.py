"""A network that corrects patch synthesis in the narrow holes of a single image."""

from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.image_layout import FEATURE_COUNT, LAYOUT, OUTPUT_COUNT, WEIGHTS_STEM, compute_correction
from vinpaint.nn.unet import UNet
from vinpaint.nn.weights_file import load_network

WIDTHS = {"compact": (32, 48, 64), "large": (96, 160, 224)}
"""Channels at each level, by configuration."""


class ImageInpainter(nn.Module):
    """The trainable form of the network that `image_inference` runs."""

    method: ClassVar[str] = "image"

    def __init__(self, configuration: str = "compact") -> None:
        super().__init__()
        widths = WIDTHS[configuration]
        self.configuration = configuration
        self.stem = nn.Conv2d(FEATURE_COUNT, widths[0], 4, 2, 1)
        self.unet = UNet(widths, *LAYOUT)
        self.head = nn.Conv2d(widths[0], OUTPUT_COUNT, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the corrections (N, H, W, 3) for results of `create_inputs`. H and W are multiples of 8."""
        outputs = self.head(self.unet(self.stem(inputs[..., :FEATURE_COUNT].movedim(-1, 1)))).float()
        padded = functional.pad(outputs, (1, 1, 1, 1), "replicate")
        blurred = functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)  # A 3x3 binomial kernel.
        upsampled = functional.interpolate(blurred, scale_factor=2, mode="bilinear")
        return compute_correction(inputs, upsampled.movedim(1, -1))


def load_image_inpainter(source: str | None = None) -> ImageInpainter:
    """Load `source`, a file or a Hugging Face name, or the shipped weights, in float32."""
    return load_network(ImageInpainter, ImageInpainter.method, WIDTHS, source, WEIGHTS_STEM)
