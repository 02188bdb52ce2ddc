"""The constants of the overlay segmenter, which its PyTorch module and its ONNX graph share."""

from vinpaint.nn.unet_graph import UNetLayout

TEXT_CHANNEL = 0
"""Glyphs with their outline and shadow."""
OVERLAY_CHANNEL = 1
"""Every overlay pixel: text, panel or logo."""
ALPHA_CHANNEL = 2
"""The overlay's opacity."""
OUTPUT_CHANNELS = 3

WEIGHTS_STEM = "overlay_segmenter"
WATERMARK_WEIGHTS_STEM = "watermark_segmenter"
LAYOUT = UNetLayout(
    encoder=("plain", "normalized", "normalized normalized", "normalized dilated", "normalized dilated"),
    decoder=("plain", "normalized", "normalized", "normalized"),
)
SIZE_MULTIPLE = LAYOUT.stride
"""The height and width of an input are multiples of this."""
