"""A narrow VGG16 with random weights, which tests can afford to train with."""

import torch

from vinpaint.nn.vgg16 import build_vgg_shapes

CHANNEL_COUNT = 8


def create_narrow_vgg_tensors():
    generator = torch.Generator().manual_seed(0)
    shapes = {name: [min(size, CHANNEL_COUNT) for size in shape] for name, shape in build_vgg_shapes().items()}
    return {name: 0.2 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
