"""The batches, loss and schedule of the overlay segmenter."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from vinpaint.nn.overlay_layout import ALPHA_CHANNEL, OVERLAY_CHANNEL
from vinpaint.nn.overlay_segmenter import OverlaySegmenter
from vinpaint.training.priors.loop import TrainingConfig
from vinpaint.training.priors.overlay_samples import FRAME_CHANNELS
from vinpaint.training.priors.replay_buffer import ReplayBuffer

_USES_PER_SAMPLE = 3
_BAND_STEP_INTERVAL = 3
_BAND_HEIGHT_PX = 96
"""The detector also runs the network on horizontal bands of a frame, so some steps split their samples into bands."""
_CROSS_ENTROPY_WEIGHT = 4.0
_DICE_WEIGHT = 0.5
_SMOOTHING_PIXELS = 150
_ALPHA_WEIGHT = 1.0
_DECAY_FRACTION = 0.7
_MOMENTUM = 0.95


def compute_segmentation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of all channels, plus each sample's Dice loss on the masks and L1 loss on alpha.

    The L1 loss is a mean over the overlay's pixels, so that a small logo counts as much as a wide panel.
    """
    probabilities = logits[:, :ALPHA_CHANNEL].sigmoid()
    masks = labels[:, :ALPHA_CHANNEL]
    intersection = (probabilities * masks).sum((2, 3))
    total = (probabilities + masks).sum((2, 3))
    dice = (total - 2 * intersection) / (total + _SMOOTHING_PIXELS)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, labels)
    overlay = labels[:, OVERLAY_CHANNEL]
    alpha_errors = overlay * (logits[:, ALPHA_CHANNEL].sigmoid() - labels[:, ALPHA_CHANNEL]).abs()
    alpha_loss = alpha_errors.sum((1, 2)) / (overlay.sum((1, 2)) + _SMOOTHING_PIXELS)
    return _CROSS_ENTROPY_WEIGHT * cross_entropy + _DICE_WEIGHT * dice.mean() + _ALPHA_WEIGHT * alpha_loss.mean()


def split_into_bands(batch: Tensor) -> Tensor:
    """Split samples, (N, H, W, C), into bands of `_BAND_HEIGHT_PX` rows, or of the largest divisor of it and H."""
    return batch.reshape(-1, math.gcd(batch.shape[1], _BAND_HEIGHT_PX), *batch.shape[2:])


class OverlayObjective:
    """Trains `network` on `samples`."""

    def __init__(self, network: OverlaySegmenter, samples: Dataset[np.ndarray], config: TrainingConfig) -> None:
        self._config = config
        self._step_count = 0
        self._buffer = ReplayBuffer(samples, config, _USES_PER_SAMPLE)
        self.network = network.to(config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._compute_loss = (
            torch.compile(self._compute_batch_loss, dynamic=False) if config.compiled else self._compute_batch_loss
        )

    def compute_gradients(self, fraction: float) -> dict[str, Tensor]:
        self._step_count += 1
        batch = self._buffer.draw_batch()
        if self._step_count % _BAND_STEP_INTERVAL == 0:
            batch = split_into_bands(batch)
        with self._config.create_autocast():
            loss = self._compute_loss(batch)
        loss.backward()
        return {"loss": loss.detach()}

    def get_schedule(self, fraction: float) -> tuple[float, float]:
        return min((1 - fraction) / _DECAY_FRACTION, 1), _MOMENTUM

    def _compute_batch_loss(self, batch: Tensor) -> Tensor:
        channels = batch.permute(0, 3, 1, 2) / 255
        return compute_segmentation_loss(self.network(channels[:, :FRAME_CHANNELS]), channels[:, FRAME_CHANNELS:])
