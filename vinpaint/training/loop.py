"""The training loop of the video networks, with validation and checkpoints.

Each batch is a function of the seed, the step, the rank and the pool's scenes, so a checkpoint needs no random state.
"""

import logging
import math
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import torch

from vinpaint.nn.weights_file import serialize_weights
from vinpaint.training import losses
from vinpaint.training.checkpoints import TrainingRecord, write_checkpoint, write_durably
from vinpaint.training.dataset import ExampleCache, create_batch
from vinpaint.training.distributed_context import DistributedContext
from vinpaint.training.examples import EXAMPLES_PER_SCENE, Example
from vinpaint.training.recipes import Recipe
from vinpaint.training.scene_pool import ScenePool, SceneWorkers
from vinpaint.training.trainer import Trainer

_VALIDATIONS_PER_RUN = 10
_CHECKPOINT_INTERVAL_SECONDS = 120
_RESIDENT_MEMORY_FRACTION = 0.3
"""The fraction of a GPU's free memory in which recently used examples stay."""
_VALIDATION_LOSSES = "frames", "detail", "harm", "perceptual", "flicker"
"""The losses on the result."""
_VALIDATION_MESSAGE = "step {step}: {psnr:.2f} dB in the holes, {gain:+.2f} over its input, detail {detail:.2f}"

_log = logging.getLogger("vinpaint")


@dataclass(frozen=True)
class TrainingLoop:
    trainer: Trainer
    recipe: Recipe
    context: DistributedContext
    training_examples: ExampleCache
    validation_examples: ExampleCache
    workers: SceneWorkers | None
    record: TrainingRecord
    weights_path: Path
    checkpoint_path: Path
    report_progress: Callable[[int, int], None]
    """Takes the completed step count and the estimated total."""

    def run_to_completion(self) -> None:
        """Train from `record.step` to the end. The weights are written whenever their validation loss is the lowest."""
        record = self.record
        recipe = self.recipe
        start_time = time.monotonic()
        checkpoint_time = start_time
        resumed_seconds = record.seconds
        completed_fraction = self._compute_completed_fraction()
        if not self.weights_path.exists():  # A resumed run must not compete with weights that have been moved away.
            record.validations.clear()
        self._save_checkpoint()
        if self.workers:
            for scene_index in range(recipe.validation_scenes):
                self.workers.submit_scene(self.validation_examples, scene_index)
        if not record.validations and self._is_output_trained(completed_fraction):
            self._validate_and_save_best()
        with closing(self._iter_batches()) as batches:
            while completed_fraction < 1:
                self.trainer.train_batch(next(batches), *recipe.get_schedule(completed_fraction))
                record.step += 1
                (record.seconds,) = self.context.average_values(resumed_seconds + time.monotonic() - start_time)
                previous_period = int(completed_fraction * _VALIDATIONS_PER_RUN)
                completed_fraction = self._compute_completed_fraction()
                self.report_progress(record.step, round(record.step / completed_fraction))
                is_validation_due = int(completed_fraction * _VALIDATIONS_PER_RUN) > previous_period
                if is_validation_due and self._is_output_trained(completed_fraction):
                    self._validate_and_save_best()
                if is_validation_due or time.monotonic() - checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()
                    checkpoint_time = time.monotonic()

    def _save_checkpoint(self) -> None:
        if self.context.is_main_process:
            write_checkpoint(self.checkpoint_path, self.record, self.trainer.export_state())

    def _compute_completed_fraction(self) -> float:
        """Return the larger of the step and time fractions, so that a time limit compresses the whole schedule."""
        time_fraction = self.record.seconds / (self.record.settings["time"] or math.inf)
        return min(max(self.record.step / self.recipe.steps, time_fraction), 1)

    def _is_output_trained(self, completed_fraction: float) -> bool:
        """Return whether the stage at `completed_fraction` runs the network up to its last module."""
        stage, _ = self.recipe.get_schedule(completed_fraction)
        return stage.last_module == self.trainer.network.stages[-1]

    def _iter_batches(self) -> Generator[Example]:
        """Yield the batch of each step from `record.step` on: augmented examples of random scenes from the pool."""
        recipe = self.recipe
        examples = self.training_examples
        device = self.context.device
        free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        resident_count = int(_RESIDENT_MEMORY_FRACTION * free_bytes / examples.example_bytes)
        load_example = lru_cache(min(resident_count, recipe.pool * EXAMPLES_PER_SCENE))(examples.load_example)
        pool = ScenePool(examples, recipe.pool, self.record.step // recipe.steps_a_scene, self.workers)
        for step in count(self.record.step):
            rng = np.random.default_rng([self.record.settings["seed"], step, self.context.rank])
            scene_indices = pool.advance_to(step // recipe.steps_a_scene)
            addresses = rng.integers(
                (scene_indices.start, 0), (scene_indices.stop, EXAMPLES_PER_SCENE), (recipe.batch, 2)
            )
            yield create_batch([load_example(*address, device) for address in addresses.tolist()], rng)

    def _validate_and_save_best(self) -> None:
        record = self.record
        network = self.trainer.network
        loss_weights = self.recipe.stages[-1].loss_weights
        scores = _score_network(
            self.trainer, self.validation_examples, self.recipe.validation_scenes, loss_weights, self.context
        )
        validation = {"step": record.step, "seconds": round(record.seconds, 1), **scores}
        record.validations.append(validation)
        if not self.context.is_main_process:
            return
        is_best = record.best_validation is validation
        if is_best:
            write_durably(self.weights_path, serialize_weights(network, {"settings": record.settings, **validation}))
        _log.info("%s%s", _VALIDATION_MESSAGE.format(**validation), ", the best so far" if is_best else "")


@torch.no_grad()
def _score_network(
    trainer: Trainer,
    examples: ExampleCache,
    scene_count: int,
    loss_weights: Mapping[str, float],
    context: DistributedContext,
) -> dict[str, float]:
    """Return means over the first `scene_count` scenes of `examples`, which are divided among the processes.

    `loss` is the weighted sum of the losses on output pixels, `psnr` is in dB over the holes, `gain` is `psnr` minus
    the PSNR of the network's input, and `detail` is the median detail ratio.
    """
    sums = torch.zeros(4, device=context.device)
    for scene_index in range(context.rank, scene_count, context.world_size):
        batch = create_batch(
            [examples.load_example(scene_index, index, context.device) for index in range(EXAMPLES_PER_SCENE)]
        )
        outputs = trainer.network(batch.inputs)
        terms = trainer.compute_losses(outputs, batch)
        loss = torch.stack(
            [loss_weights[name] * terms[name] for name in _VALIDATION_LOSSES if name in loss_weights]
        ).sum()
        psnr = _compute_hole_psnr(outputs.frames, batch)
        gain = psnr - _compute_hole_psnr(losses.get_local_input_frames(batch), batch)
        detail_ratio = losses.compute_detail_ratio(outputs.frames, batch).median()
        sums += torch.stack([loss, psnr, gain, detail_ratio])
    means = context.average_values(*(sums * context.world_size / scene_count).tolist())
    return dict(zip(("loss", "psnr", "gain", "detail"), means, strict=True))


def _compute_hole_psnr(frames: torch.Tensor, batch: Example) -> torch.Tensor:
    return -10 * losses.compute_log_mse(frames, batch.targets.frames, losses.get_local_holes(batch)).mean()
