"""Run the shipped image inpainter without PyTorch."""

import cv2
import numpy as np

from vinpaint.nn.image_layout import FEATURE_COUNT, LAYOUT, WEIGHTS_STEM, compute_correction, create_inputs
from vinpaint.nn.unet_graph import UNetRunner

_MAX_TILE_PIXELS = 80_000
"""Bounds the memory of the activations, which a job's budget does not include."""
_TILE_OVERLAP_PX = 64


def predict_correction(synthesized: np.ndarray, interpolation: np.ndarray, hole: np.ndarray, scale: int) -> np.ndarray:
    """Return the RGB to add to `synthesized`, which is 0 outside `hole`. The arguments are as for `create_inputs`."""
    height, width = hole.shape
    inputs = create_inputs(synthesized, interpolation, hole, scale)
    padded = cv2.copyMakeBorder(
        inputs[..., :FEATURE_COUNT], 0, -height % scale, 0, -width % scale, cv2.BORDER_REPLICATE
    )
    features = cv2.resize(padded, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    # The network is not cached: it runs once for each plate or key frame, and compositing needs its memory afterwards.
    runner = UNetRunner(WEIGHTS_STEM, LAYOUT)
    outputs = runner.compute_tiled_outputs(features.transpose(2, 0, 1), _MAX_TILE_PIXELS, _TILE_OVERLAP_PX)
    blurred = cv2.GaussianBlur(outputs.transpose(1, 2, 0), (3, 3), 0, borderType=cv2.BORDER_REPLICATE)
    return compute_correction(inputs, cv2.resize(blurred, None, fx=2 * scale, fy=2 * scale)[:height, :width])
