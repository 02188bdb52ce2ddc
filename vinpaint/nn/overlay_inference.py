"""Run the shipped segmenters without PyTorch."""

import math
from collections.abc import Collection, Sequence
from functools import cache

import cv2
import numpy as np

from vinpaint.nn.normalization import INPUT_GAIN, MEAN_INTENSITY
from vinpaint.nn.overlay_layout import LAYOUT, OUTPUT_CHANNELS, WATERMARK_WEIGHTS_STEM, WEIGHTS_STEM
from vinpaint.nn.unet_graph import UNetRunner

_HIGHLIGHT_OFFSET = 0.03
"""Limits the gain on the noise near white."""
_DETAIL_WINDOW = 25, 25
_DETAIL_GAIN = 0.5
_MARK_HEIGHTS_PX = 26, 39, 58

_load_segmenter = cache(UNetRunner)


def create_watermark_inputs(image: np.ndarray) -> list[np.ndarray]:
    """Return the three inputs of the watermark segmenter for `image`. All are float32 RGB in [0, 1].

    A white mark multiplies `1 - image` by a constant, so in its logarithm it has one contrast on any background.
    """
    logarithm = np.log((1 + _HIGHLIGHT_OFFSET) / (1 + _HIGHLIGHT_OFFSET - image))
    detail = 0.5 + _DETAIL_GAIN * (logarithm - cv2.blur(logarithm, _DETAIL_WINDOW))
    return [logarithm / math.log(1 + 1 / _HIGHLIGHT_OFFSET), image, detail.clip(0, 1)]


def list_watermark_scales(mark_height_px: int) -> set[float]:
    """Return the scales at which to segment a mark whose height is known."""
    return {min(height_px / max(mark_height_px, 1), 1) for height_px in _MARK_HEIGHTS_PX}


def run_watermark_segmenter(image: np.ndarray, scales: Collection[float]) -> np.ndarray:
    """Return the coverage by text, the coverage by any mark and alpha, (3, H, W), as a mean over `scales`.

    `image` is float32 RGB, (H, W, 3).
    """
    size = image.shape[1::-1]
    outputs = []
    for scale in scales:
        scaled = cv2.resize(image, [math.ceil(scale * side) for side in size], interpolation=cv2.INTER_AREA)
        maps = run_overlay_segmenter(create_watermark_inputs(scaled.clip(0, 1)), WATERMARK_WEIGHTS_STEM)
        outputs.append([cv2.resize(values, size) for values in maps])
    return np.mean(outputs, 0)


def run_overlay_segmenter(images: Sequence[np.ndarray], weights_stem: str = WEIGHTS_STEM) -> np.ndarray:
    """Return the probabilities, (3, H, W), for the second of three float32 RGB `images`, each (H, W, 3) in [0, 1]."""
    earlier, current, later = (image.transpose(2, 0, 1) for image in images)
    height, width = current.shape[1:]
    inputs = INPUT_GAIN * np.concatenate([current - MEAN_INTENSITY, earlier - current, later - current])
    subpixels = _load_segmenter(weights_stem, LAYOUT).compute_outputs(inputs)
    rows, columns = subpixels.shape[1:]
    logits = subpixels.reshape(OUTPUT_CHANNELS, 2, 2, rows, columns).transpose(0, 3, 1, 4, 2)
    return (1 + np.tanh(logits.reshape(OUTPUT_CHANNELS, 2 * rows, 2 * columns)[:, :height, :width] / 2)) / 2
