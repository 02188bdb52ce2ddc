"""A network that segments burned-in subtitles, logos, timestamps and panels."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from vinpaint.nn.normalization import INPUT_GAIN
from vinpaint.nn.overlay_layout import LAYOUT, OUTPUT_CHANNELS, WEIGHTS_STEM
from vinpaint.nn.unet import UNet, standardize_image
from vinpaint.nn.weights_file import load_network

WATERMARK_CONFIGURATION = "watermark"
"""The same layers, for the translucent marks in one picture. Its inputs come from `create_watermark_inputs`."""
CONFIGURATIONS = "compact", WATERMARK_CONFIGURATION
_WIDTHS = 24, 40, 64, 96, 96


class OverlaySegmenter(nn.Module):
    """Segments the overlays of one frame, given an earlier and a later frame."""

    method: ClassVar[str] = "overlay"

    def __init__(self, configuration: str = "compact") -> None:
        super().__init__()
        self.configuration = configuration
        self.stem = nn.Conv2d(9, _WIDTHS[0], 4, 2, 1)
        self.unet = UNet(_WIDTHS, *LAYOUT)
        self.head = nn.Conv2d(_WIDTHS[0], 4 * OUTPUT_CHANNELS, 3, padding=1)

    def forward(self, frames: Tensor) -> Tensor:
        """Return float32 logits, (N, 3, H, W), indexed by the `*_CHANNEL` constants of `overlay_layout`.

        Args:
            frames: (N, 9, H, W): the earlier, the current and the later frame, each RGB in [0, 1].
        """
        earlier, current, later = frames.chunk(3, 1)
        inputs = [standardize_image(current), INPUT_GAIN * (earlier - current), INPUT_GAIN * (later - current)]
        features = self.unet(self.stem(torch.cat(inputs, 1)))
        return torch.pixel_shuffle(self.head(features), 2).float()


def load_overlay_segmenter(source: str | None = None) -> OverlaySegmenter:
    """Load `source`, a file or a Hugging Face name, or the shipped weights, in float32."""
    return load_network(OverlaySegmenter, OverlaySegmenter.method, CONFIGURATIONS, source, WEIGHTS_STEM)
