"""The training loop of both priors."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from vinpaint.errors import JobError
from vinpaint.training.priors.optimizer import AveragingOptimizer

_CHECKPOINT_COUNT = 20
_WARMUP_STEPS = 150

_logger = logging.getLogger("vinpaint")


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of a run, which ends at `max_steps` or `max_seconds`, whichever is reached first."""

    device: torch.device
    batch_size: int
    learning_rate: float
    max_steps: float = math.inf
    max_seconds: float = math.inf
    seed: int = 0
    mixed_precision: bool = False
    compiled: bool = False
    """Whether the networks run through `torch.compile`."""
    worker_count: int = 0
    """The number of processes that generate samples. With 0, the training process does."""

    def create_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision)


class Objective(Protocol):
    """The data, losses and schedule of one network, which it has moved to the training device."""

    @property
    def network(self) -> nn.Module: ...

    def compute_gradients(self, fraction: float) -> dict[str, Tensor]:
        """Backpropagate the next batch, at `fraction` of the run, and return detached scalar metrics."""

    def get_schedule(self, fraction: float) -> tuple[float, float]:
        """Return the factor on the peak learning rate, and the momentum, at `fraction` of the run."""


def run_training(
    objective: Objective,
    config: TrainingConfig,
    save_checkpoint: Callable[[nn.Module, dict[str, float]], None],
    report_progress: Callable[[int, int], None] | None = None,
) -> list[dict[str, float]]:
    """Train `objective.network`, and return the record of each checkpoint.

    After each twentieth of the run, `save_checkpoint` receives the averaged network and its record: the step, the
    elapsed seconds, and the mean of each metric since the previous checkpoint.

    Raises:
        JobError: The weights are no longer finite. They are not passed to `save_checkpoint`.
    """
    optimizer = AveragingOptimizer(objective.network, torch.bfloat16 if config.mixed_precision else torch.float32)
    records = []
    history: dict[str, list[Tensor]] = defaultdict(list)
    start_time = time.monotonic()
    step = 0
    fraction = 0.0
    while fraction < 1:
        step += 1
        for name, value in objective.compute_gradients(fraction).items():
            history[name].append(value)
        rate_factor, momentum = objective.get_schedule(fraction)
        optimizer.apply_gradients(config.learning_rate * rate_factor * min(step / _WARMUP_STEPS, 1), momentum)

        seconds = time.monotonic() - start_time
        checkpoint_index = int(fraction * _CHECKPOINT_COUNT)
        fraction = min(max(step / config.max_steps, seconds / config.max_seconds), 1)
        if report_progress:
            report_progress(step, round(step / fraction))
        if int(fraction * _CHECKPOINT_COUNT) > checkpoint_index:
            metrics = {name: torch.stack(values).nanmean().item() for name, values in history.items()}
            history.clear()
            if not all(parameter.isfinite().all() for parameter in optimizer.average.parameters()):
                raise JobError(f"training diverged before step {step}: give a lower --learning-rate")
            records.append({"step": step, "seconds": round(seconds, 1), **metrics})
            save_checkpoint(optimizer.average, records[-1])
            _logger.info("step %d: %s", step, ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()))
    return records
