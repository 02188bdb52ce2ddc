"""Batches from recently generated samples. Generating a sample takes longer than a GPU needs to train on it."""

import gc
import sys
from itertools import count

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from vinpaint.training.priors.loop import TrainingConfig

_BUFFER_STEP_COUNT = 128
_CUDA_BUFFER_STEP_COUNT = 512


def _initialize_worker(_worker_index: int) -> None:
    gc.freeze()  # A forked process cannot free the CUDA tensors that it inherited.
    cv2.setNumThreads(0)


class ReplayBuffer:
    """A ring buffer of `samples` on the training device. Each is drawn about `uses_per_sample` times."""

    def __init__(self, samples: Dataset[np.ndarray], config: TrainingConfig, uses_per_sample: int) -> None:
        self._config = config
        self._chunk_size = max(config.batch_size // uses_per_sample, 1)
        self._sample_count = 0
        is_cuda = config.device.type == "cuda"
        capacity = self._chunk_size * (_CUDA_BUFFER_STEP_COUNT if is_cuda else _BUFFER_STEP_COUNT)
        first_sample = torch.from_numpy(samples[0])
        loader = DataLoader(
            samples,
            self._chunk_size,
            sampler=count(),
            num_workers=config.worker_count,
            pin_memory=is_cuda,
            worker_init_fn=_initialize_worker,
            # Forked workers share the images, which other start methods copy.
            multiprocessing_context="fork" if config.worker_count and sys.platform == "linux" else None,
        )
        self._chunks = iter(loader)
        self._buffer = first_sample.new_empty(capacity, *first_sample.shape, device=config.device)

    def draw_batch(self) -> Tensor:
        """Replace the oldest samples with new ones, and return `config.batch_size` random samples, (N, H, W, C)."""
        start = self._sample_count % len(self._buffer)
        self._buffer[start : start + self._chunk_size].copy_(next(self._chunks), non_blocking=True)
        self._sample_count += self._chunk_size
        stored_count = min(self._sample_count, len(self._buffer))
        return self._buffer[torch.randint(stored_count, (self._config.batch_size,), device=self._config.device)]
