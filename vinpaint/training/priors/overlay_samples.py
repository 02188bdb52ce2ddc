"""Labelled training samples for the overlay segmenter."""

from dataclasses import dataclass

import cv2
import numpy as np
from torch.utils.data import Dataset

from vinpaint.nn.overlay_layout import ALPHA_CHANNEL, OUTPUT_CHANNELS, OVERLAY_CHANNEL, TEXT_CHANNEL
from vinpaint.training.priors.backgrounds import BackgroundGenerator
from vinpaint.training.priors.degradation import degrade_frames
from vinpaint.training.priors.fonts import FontSet
from vinpaint.training.priors.images import TrainingImages
from vinpaint.training.priors.overlays import FRAME_COUNT, Layer, OverlayGenerator
from vinpaint.training.priors.sampler import Sampler
from vinpaint.training.priors.sprites import ALPHA_PLANE, TEXT_PLANE, blend_sprite, find_overlap

FRAME_CHANNELS = 3 * FRAME_COUNT
SAMPLE_CHANNELS = FRAME_CHANNELS + OUTPUT_CHANNELS
_MIN_LABELLED_COVERAGE = 0.12
_MIN_TEXT_PX = 8
_MIN_STORED_TEXT_PX = 7
"""The smallest font size in a low-resolution video, before it is scaled up."""


@dataclass(frozen=True)
class OverlaySamples(Dataset[np.ndarray]):
    """An unbounded data set in which each sample depends only on `seed` and its index."""

    images: TrainingImages
    fonts: FontSet
    seed: int
    height: int = 288
    width: int = 512

    def __getitem__(self, index: int) -> np.ndarray:
        """Return uint8 (height, width, 12): three RGB frames, then the middle frame's labels, scaled to 255."""
        sampler = Sampler(self.seed, index)
        downscale = sampler.draw_float(1.2, 2.5) if sampler.draw_bool(0.22) else 1.0
        min_text_px = max(round(_MIN_STORED_TEXT_PX * downscale), _MIN_TEXT_PX)
        frames = BackgroundGenerator(sampler, self.images, self.fonts, self.height, self.width).generate_frames()
        overlays = OverlayGenerator(sampler, self.fonts, self.height, self.width, min_text_px)
        labels = np.zeros((OUTPUT_CHANNELS, self.height, self.width), np.uint8)
        for _ in range(sampler.draw_weighted({0: 0.22, 1: 0.38, 2: 0.28, 3: 0.12})):
            layers = overlays.generate_overlay()
            for frame, layer in zip(frames, layers, strict=True):
                blend_sprite(frame, layer.sprite, layer.x, layer.y, layer.opacity)
            _add_labels(labels, layers[1])
        frames = degrade_frames(sampler, frames, downscale)
        if sampler.draw_bool(0.2):  # Between key frames, the detector has only one neighbor.
            frames[0] = frames[2]
        return cv2.merge([*frames, *labels])


def _add_labels(labels: np.ndarray, layer: Layer) -> None:
    (rows, columns), sprite = find_overlap(labels.shape[1:], layer.sprite, layer.x, layer.y)
    region = labels[:, rows, columns]
    alpha = layer.opacity * sprite[ALPHA_PLANE]
    region[TEXT_CHANNEL][alpha > 1 - _MIN_LABELLED_COVERAGE] = 0
    region[TEXT_CHANNEL][sprite[TEXT_PLANE] > _MIN_LABELLED_COVERAGE] = 255
    region[OVERLAY_CHANNEL][sprite[ALPHA_PLANE] > _MIN_LABELLED_COVERAGE] = 255
    region[ALPHA_CHANNEL] = (region[ALPHA_CHANNEL] * (1 - alpha) + 255 * alpha + 0.5).clip(0, 255)
