"""Run a shipped U-Net with OpenCV. It is as fast as PyTorch, whose import takes two seconds."""

import math
import threading
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from safetensors.numpy import load

from vinpaint.nn.normalization import RMS_EPSILON
from vinpaint.nn.onnx_graph import OnnxGraph
from vinpaint.nn.tile_layout import compute_tile_weights, split_axis


class UNetLayout(NamedTuple):
    """The blocks of each level of a `UNet`, as its constructor takes them."""

    encoder: Sequence[str]
    decoder: Sequence[str]

    @property
    def stride(self) -> int:
        """The stride of the coarsest level, after a stem of stride 2."""
        return 1 << len(self.encoder)


class _UNetGraph(OnnxGraph):
    """The layers of a network with the parameters `weights`: `stem`, of stride 2, then `unet` and `head`."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self._weights = weights

    def encode_network(self, layout: UNetLayout) -> bytes:
        """Return the ONNX model from the input of the stem to the output of the head."""
        features = self._add_convolution(self.input_name, "stem", stride=2)
        skips = []
        for level, blocks in enumerate(layout.encoder[:-1]):
            skips.append(self._add_stage(features, f"unet.encoder.{level}", blocks))
            features = self._add_convolution(skips[-1], f"unet.down.{level}", stride=2)
        features = self._add_stage(features, f"unet.encoder.{len(skips)}", layout.encoder[-1])
        for level, blocks in reversed(list(enumerate(layout.decoder))):
            subpixels = self._add_convolution(features, f"unet.up.{level}")
            upsampled = self.add_node("DepthToSpace", subpixels, blocksize=2, mode="CRD")
            features = self._add_stage(self.add_node("Add", skips[level], upsampled), f"unet.decoder.{level}", blocks)
        output = self._add_convolution(features, "head")
        return self.encode_model(self._weights["stem.weight"].shape[1], output, len(self._weights["head.weight"]))

    def _add_convolution(self, features: str, name: str, stride: int = 1, dilation: int = 1) -> str:
        parameters = [self._weights[key] for key in (f"{name}.weight", f"{name}.bias") if key in self._weights]
        kernel_size = parameters[0].shape[-1]
        return self.add_node(
            "Conv",
            features,
            *map(self.add_constant, parameters),
            kernel_shape=[kernel_size] * 2,
            strides=[stride] * 2,
            dilations=[dilation] * 2,
            pads=[dilation * ((kernel_size - 1) // 2)] * 4,
        )

    def _add_normalization(self, features: str) -> str:
        mean_square = self.add_node("ReduceMean", self.add_node("Mul", features, features), axes=[1])
        regularized = self.add_node("Add", mean_square, self.add_constant(np.array([RMS_EPSILON], np.float32)))
        return self.add_node("Div", features, self.add_node("Sqrt", regularized))

    def _add_stage(self, features: str, name: str, blocks: str) -> str:
        for index, kind in enumerate(blocks.split()):
            hidden = features if kind == "plain" else self._add_normalization(features)
            hidden = self._add_convolution(hidden, f"{name}.{index}.conv1", dilation=2 if kind == "dilated" else 1)
            hidden = self.add_node("Mul", hidden, self.add_node("Sigmoid", hidden))
            features = self.add_node("Add", features, self._add_convolution(hidden, f"{name}.{index}.conv2"))
        return features


class UNetRunner:
    """A shipped U-Net. It holds its weights, and the activations of its largest input."""

    def __init__(self, weights_stem: str, layout: UNetLayout) -> None:
        weights = load((files("vinpaint.models") / f"{weights_stem}.safetensors").read_bytes())
        self._network = cv2.dnn.readNetFromONNX(np.frombuffer(_UNetGraph(weights).encode_network(layout), np.uint8))
        self._output_channel_count = len(weights["head.weight"])
        self._stride = layout.stride
        self._lock = threading.Lock()  # A `cv2.dnn.Net` holds the state of its forward pass.

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return the head's output (C', H' / 2, W' / 2) for `inputs` (C, H, W), whose last row and column are repeated.

        H' and W' are the next multiples of the coarsest level's stride.
        """
        with self._lock:
            self._network.setInput(np.ascontiguousarray(self._pad_inputs(inputs)[None], np.float32))
            return self._network.forward()[0].copy()

    def compute_tiled_outputs(self, inputs: np.ndarray, max_pixels: int, overlap_px: int) -> np.ndarray:
        """Cross-fade `compute_outputs` over tiles of up to `max_pixels`. `overlap_px` is a multiple of the stride."""
        padded = self._pad_inputs(inputs)
        _, height, width = padded.shape
        stride = self._stride
        max_height = max(math.isqrt(max_pixels), max_pixels // width) // stride * stride
        row_spans = split_axis(height, max_height, overlap_px, stride)
        column_spans = split_axis(width, max_pixels // row_spans[0].stop // stride * stride, overlap_px, stride)
        weight_sums = np.zeros((height // 2, width // 2), np.float32)
        sums = np.zeros((self._output_channel_count, *weight_sums.shape), np.float32)
        for tile in product(row_spans, column_spans):
            rows, columns = (slice(span.start // 2, span.stop // 2) for span in tile)
            weights = compute_tile_weights(tile, (height, width), overlap_px, stride=2)
            sums[:, rows, columns] += weights * self.compute_outputs(padded[:, *tile])
            weight_sums[rows, columns] += weights
        return sums / weight_sums

    def _pad_inputs(self, inputs: np.ndarray) -> np.ndarray:
        return np.pad(inputs, [(0, 0), *((0, -side % self._stride) for side in inputs.shape[1:])], "edge")
