"""The layout of VGG16's convolutions, their pretrained tensors, and their forward pass."""

from collections.abc import Iterator, Mapping
from itertools import islice

from torch import Tensor, nn
from torch.nn import functional

from vinpaint.nn.pretrained_tensors import load_tensors
from vinpaint.nn.tensor_ops import to_channels_last
from vinpaint.nn.unet import normalize_rms, standardize_image
from vinpaint.utils.hub import VGG16_REPOSITORY

VGG_BLOCKS = ((64, (0, 2)), (128, (5, 7)), (256, (10, 12, 14)), (512, (17, 19, 21)), (512, (24, 26, 28)))
"""Each block's channel count, and the indices of its convolutions in torchvision's `features`."""
_LOSS_BLOCK_COUNT = 4


def build_vgg_shapes() -> dict[str, tuple[int, ...]]:
    """Return the name and shape of each convolution's weight and bias."""
    shapes: dict[str, tuple[int, ...]] = {}
    input_channels = 3
    for output_channels, layer_indices in VGG_BLOCKS:
        for layer_index in layer_indices:
            shapes[f"features.{layer_index}.weight"] = (output_channels, input_channels, 3, 3)
            shapes[f"features.{layer_index}.bias"] = (output_channels,)
            input_channels = output_channels
    return shapes


def load_vgg_tensors(source: str) -> dict[str, Tensor]:
    """Return the convolutions of VGG16 from `source`, a file or a Hugging Face name."""
    download_hint = f"download model.safetensors from huggingface.co/{VGG16_REPOSITORY} and give it as --vgg-weights"
    return load_tensors(source, build_vgg_shapes(), "VGG16", download_hint)


def iter_vgg_activations(tensors: Mapping[str, Tensor], images: Tensor) -> Iterator[Tensor]:
    """Yield the output of each block for the standardized `images` (N, 3, H, W), computed on demand."""
    activations = images
    for level, (_, layer_indices) in enumerate(VGG_BLOCKS):
        if level > 0:
            activations = functional.max_pool2d(activations, 2)
        for layer_index in layer_indices:
            weight = tensors[f"features.{layer_index}.weight"]
            bias = tensors[f"features.{layer_index}.bias"]
            activations = functional.conv2d(activations, weight, bias, padding=1).relu_()
        yield activations


class VggFeatures(nn.Module):
    """VGG16 up to relu4_3, for losses. `tensors` has the keys of torchvision and timm, and may omit later layers."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        layer_indices = [index for _, indices in VGG_BLOCKS[:_LOSS_BLOCK_COUNT] for index in indices]
        self._names = [f"features.{index}.{kind}" for index in layer_indices for kind in ("weight", "bias")]
        self.tensors = nn.ParameterList(tensors[name].float() for name in self._names).requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the output of each block for RGB `images` in [0, 1], normalized over channels."""
        tensors = dict(zip(self._names, self.tensors, strict=True))
        activations = iter_vgg_activations(tensors, to_channels_last(standardize_image(images)))
        return [normalize_rms(block) for block in islice(activations, _LOSS_BLOCK_COUNT)]
