"""Labelled training samples for the segmenter's `watermark` configuration: one picture with translucent marks."""

from dataclasses import dataclass

import cv2
import numpy as np
from torch.utils.data import Dataset

from vinpaint.nn.overlay_inference import create_watermark_inputs
from vinpaint.nn.overlay_layout import ALPHA_CHANNEL, OUTPUT_CHANNELS, OVERLAY_CHANNEL, TEXT_CHANNEL
from vinpaint.training.priors.backgrounds import BackgroundGenerator
from vinpaint.training.priors.degradation import degrade_frames
from vinpaint.training.priors.fonts import FontSet
from vinpaint.training.priors.images import TrainingImages
from vinpaint.training.priors.sampler import Sampler
from vinpaint.training.priors.sprites import (
    ALPHA_PLANE,
    TEXT_PLANE,
    blend_sprite,
    blur_sprite,
    find_overlap,
    generate_label,
    generate_logo,
    generate_silhouette,
)


@dataclass(frozen=True)
class WatermarkSamples(Dataset[np.ndarray]):
    """An unbounded data set in which each sample depends only on `seed` and its index."""

    images: TrainingImages
    fonts: FontSet
    seed: int
    height: int = 96
    width: int = 256

    def __getitem__(self, index: int) -> np.ndarray:
        """Return uint8 (height, width, 12): the three input images, then fractional labels, scaled to 255."""
        sampler = Sampler(self.seed, index)
        image = self._generate_background(sampler)
        labels = np.zeros((OUTPUT_CHANNELS, self.height, self.width), np.float32)
        x = sampler.draw_int(-10, self.width // 4)
        for _ in range(sampler.draw_weighted({0: 0.17, 1: 0.2, 2: 0.28, 3: 0.35})):
            sprite = self._generate_mark(sampler)
            y = round(sampler.draw_float(0, 1) * (self.height - sprite.shape[1]))
            opacity = sampler.draw_float(0.14, 0.62)
            blend_sprite(image, sprite, x, y, opacity)
            (rows, columns), visible = find_overlap(image.shape, sprite, x, y)
            labels[TEXT_CHANNEL, rows, columns] = visible[TEXT_PLANE]
            labels[OVERLAY_CHANNEL, rows, columns] = visible[ALPHA_PLANE]
            labels[ALPHA_CHANNEL, rows, columns] = opacity * visible[ALPHA_PLANE]
            x += sprite.shape[2] + sampler.draw_int(0, 40)
        if sampler.draw_bool(0.35):  # A temporal mean that was scaled down keeps little of the compression noise.
            (image,) = degrade_frames(sampler, [image], 1)
        return cv2.convertScaleAbs(cv2.merge([*create_watermark_inputs(image / np.float32(255)), *labels]), alpha=255)

    def _generate_background(self, sampler: Sampler) -> np.ndarray:
        """Return a uint8 RGB picture that is often scaled down, and sometimes overexposed."""
        scale = sampler.draw_float(1, 1.8)
        size = round(scale * self.height), round(scale * self.width)
        frame = BackgroundGenerator(sampler, self.images, self.fonts, *size).generate_frames()[1]
        image = cv2.resize(frame, (self.width, self.height), interpolation=cv2.INTER_AREA)
        if sampler.draw_bool(0.25):
            gain = sampler.draw_log_uniform(0.12, 0.8)
            return cv2.convertScaleAbs(image, alpha=gain, beta=(1 - gain) * sampler.draw_float(225, 265))
        return image

    def _generate_mark(self, sampler: Sampler) -> np.ndarray:
        """Return the sprite of a word, an icon or a logo, which is mostly white or gray."""
        size_px = sampler.draw_size(15, 68)
        if sampler.draw_bool(0.8):
            sprite = generate_silhouette(sampler, self.fonts, size_px)
        else:
            if sampler.draw_bool(0.5):
                sprite = generate_logo(sampler, self.fonts, size_px)
            else:
                sprite = generate_label(sampler, self.fonts, size_px, sampler.draw_float(1.5, 7), 0.05)
            if sampler.draw_bool(0.6):
                sprite[:ALPHA_PLANE] = sprite[:ALPHA_PLANE].max(0)
        return blur_sprite(sprite, sampler.draw_float(0.3, 0.9)) if sampler.draw_bool(0.3) else sprite
