"""Training samples for the image inpainter: crops with rows of narrow holes, which patch synthesis has filled."""

from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from vinpaint.imaging.synthesis import synthesize_texture
from vinpaint.nn.image_layout import create_inputs
from vinpaint.training.holes import generate_text_mask
from vinpaint.training.priors.images import TrainingImages, generate_cartoon
from vinpaint.training.priors.sampler import Sampler

SAMPLE_SIDE = 128
_BORDER_PX = 2
"""Bicubic interpolation reads this far beyond a crop."""
_SCALE_RANGE = 0.5, 1.4
"""Source pixels per pixel of a crop of `SAMPLE_SIDE`."""
_MAX_ROTATION_RADIANS = 0.25
_EXPOSURE_RANGE = 0.5, 1.1
_CARTOON_PROBABILITY = 0.02
_CHANNEL_SWAP_PROBABILITY = 0.3
_TRANSPOSITION_PROBABILITY = 0.25

_ROW_HEIGHT_RANGE_PX = 14, 52
_ROW_GAP_RANGE_PX = 16, 44
_CAPTION_PROBABILITY = 0.7
_MAX_GROWTH_DIVISOR = 6
"""Letters are dilated by up to the height of their row divided by this."""
_BOX_WIDTH_RANGE_PX = 6, 120
_BOX_GAP_RANGE_PX = 14, 50
_MAX_BOX_HEIGHT_PX = 36


def generate_hole(sampler: Sampler) -> np.ndarray:
    """Return a bool mask, `SAMPLE_SIDE` square, of rows or columns of bold letters and of boxes."""
    hole = np.zeros((SAMPLE_SIDE, SAMPLE_SIDE), bool)
    top = sampler.draw_int(*_ROW_GAP_RANGE_PX) // 2
    while top + _ROW_HEIGHT_RANGE_PX[0] < SAMPLE_SIDE:
        height = sampler.draw_size(*_ROW_HEIGHT_RANGE_PX)
        generate_row = _generate_caption_row if sampler.draw_bool(_CAPTION_PROBABILITY) else _generate_box_row
        hole[top : top + height] = generate_row(sampler, height)[: SAMPLE_SIDE - top]
        top += height + sampler.draw_int(*_ROW_GAP_RANGE_PX)
    return hole.T.copy() if sampler.draw_bool(_TRANSPOSITION_PROBABILITY) else hole


def _generate_caption_row(sampler: Sampler, height: int) -> np.ndarray:
    growth_px = sampler.draw_int(1, height // _MAX_GROWTH_DIVISOR)
    letters = np.pad(generate_text_mask(sampler.rng, height - 2 * growth_px, SAMPLE_SIDE), ((growth_px,), (0,)))
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * growth_px + 1,) * 2)
    return cv2.dilate(letters.view(np.uint8), kernel).view(bool)


def _generate_box_row(sampler: Sampler, height: int) -> np.ndarray:
    row = np.zeros((height, SAMPLE_SIDE), bool)
    left = sampler.draw_int(0, _BOX_GAP_RANGE_PX[1])
    while left < SAMPLE_SIDE:
        right = left + sampler.draw_int(*_BOX_WIDTH_RANGE_PX)
        row[:_MAX_BOX_HEIGHT_PX, left:right] = True
        left = right + sampler.draw_int(*_BOX_GAP_RANGE_PX)
    return row


def crop_image(sampler: Sampler, image: np.ndarray) -> np.ndarray:
    """Return a scaled and sometimes rotated square of `SAMPLE_SIDE` that lies inside `image`."""
    size = np.array(image.shape[1::-1])
    angle = sampler.draw_float(-_MAX_ROTATION_RADIANS, _MAX_ROTATION_RADIANS) * sampler.draw_bool(0.3)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    bounding_side = SAMPLE_SIDE * np.abs(rotation[0]).sum()
    scale = min(sampler.draw_log_uniform(*_SCALE_RANGE), (size.min() - 2 * _BORDER_PX) / bounding_side)
    margin = scale * bounding_side / 2 + _BORDER_PX
    center = margin + sampler.rng.random(2) * (size - 2 * margin)
    matrix = np.column_stack([scale * rotation, center - 0.5 - scale * rotation.sum(1) * (SAMPLE_SIDE - 1) / 2])
    return cv2.warpAffine(image, matrix, (SAMPLE_SIDE, SAMPLE_SIDE), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)


@dataclass(frozen=True)
class ImageSamples(Dataset[np.ndarray]):
    """An unbounded data set in which each sample depends only on `seed` and its index."""

    images: TrainingImages
    seed: int

    def __getitem__(self, index: int) -> np.ndarray:
        """Return float32 (SAMPLE_SIDE, SAMPLE_SIDE, C), with the channels that `split_samples` separates."""
        sampler = Sampler(self.seed, index)
        is_cartoon = sampler.draw_bool(_CARTOON_PROBABILITY)
        crop = crop_image(sampler, generate_cartoon(sampler) if is_cartoon else self.images.draw_image(sampler))
        if sampler.draw_bool(_CHANNEL_SWAP_PROBABILITY):
            crop = crop.take(sampler.rng.permutation(3), -1)
        truth = crop * np.float32(sampler.draw_float(*_EXPOSURE_RANGE) / 255)
        hole = generate_hole(sampler)
        synthesized, interpolation, _ = synthesize_texture(truth * ~hole[..., None], hole, sampler.rng)
        return np.dstack([truth, synthesized, hole, create_inputs(synthesized, interpolation, hole)])


def split_samples(batch: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the truth, the synthesized image and the hole, each (N, C, H, W), and the inputs (N, H, W, C)."""
    channels = batch.movedim(-1, 1)
    return channels[:, :3], channels[:, 3:6], channels[:, 6:7], batch[..., 7:]
