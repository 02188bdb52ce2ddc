"""The training stages, losses and hyperparameters of each video network in each configuration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from vinpaint.training.examples import ExampleSpec

_FINE_TUNING_RATE_DIVISOR = 4
_STEP_DECAY_FACTOR = 0.1
_WARMUP_FRACTION = 0.02
_LINEAR_DECAY_FRACTION = 0.7
_INITIAL_RATE_FACTOR = 0.05
_FINAL_RATE_FACTOR = 0.01


@dataclass(frozen=True)
class Stage:
    """A part of a training run with constant losses."""

    run_fraction: float
    last_module: str
    """The forward pass stops after this one of the network's `stages`."""
    loss_weights: Mapping[str, float]
    frozen_modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    """Everything that defines a run besides its data. A field that `train` can override has that option's name."""

    example_spec: ExampleSpec
    stages: tuple[Stage, ...]
    steps: int
    batch: int
    learning_rate: float
    step_decay_fraction: float | None
    """The fraction of each stage after which Adam's rate drops. None selects Muon with warm-up and linear decay."""
    discriminator_channels: int
    pool: int
    """The number of consecutive scenes from which a batch is drawn."""
    steps_a_scene: int
    """The number of steps after which the pool advances by one scene."""
    validation_scenes: int = 48

    @property
    def uses_muon(self) -> bool:
        return self.step_decay_fraction is None

    @property
    def uses_vgg(self) -> bool:
        return any("perceptual" in stage.loss_weights for stage in self.stages)

    def adapt_for_fine_tuning(self) -> Self:
        """Return this recipe with a lower learning rate and only the stages that train the whole network."""
        end_to_end_stages = [
            stage for stage in self.stages[:-1] if "frames" in stage.loss_weights and not stage.frozen_modules
        ]
        learning_rate = self.learning_rate / _FINE_TUNING_RATE_DIVISOR
        return replace(self, stages=(*end_to_end_stages, self.stages[-1]), learning_rate=learning_rate)

    def get_schedule(self, completed_fraction: float) -> tuple[Stage, float]:
        """Return the stage and the learning rate after `completed_fraction` of the run."""
        stage_offset = completed_fraction * math.fsum(stage.run_fraction for stage in self.stages)
        for stage in self.stages:
            if stage_offset < stage.run_fraction:
                break
            stage_offset -= stage.run_fraction
        if self.step_decay_fraction is None:
            warmup_factor = completed_fraction / _WARMUP_FRACTION + _INITIAL_RATE_FACTOR
            decay_factor = (1 - completed_fraction) / _LINEAR_DECAY_FRACTION + _FINAL_RATE_FACTOR
            return stage, self.learning_rate * min(warmup_factor, 1, decay_factor)
        is_decayed = stage_offset >= self.step_decay_fraction * stage.run_fraction
        return stage, self.learning_rate * (_STEP_DECAY_FACTOR if is_decayed else 1)


_ADVERSARIAL_WEIGHTS = {"adversarial": 1e-3}
_GUIDED_WEIGHTS = {"frames": 1, "detail": 0.15, "harm": 1, "rough": 0.2, "flow": 0.1}
_SELECTIVE_WEIGHTS = {
    "frames": 1,
    "perceptual": 5,
    "flicker": 0.5,
    "harm": 0.5,
    "estimate": 4,
    "rough": 0.3,
    "flow": 0.5,
}
_DGDVI_PAPER_WEIGHTS = {"frames": 1, "rough": 0.2, "flow": 0.01}


def _create_paper_recipe(
    *stages: Stage,
    local_frame_count: int,
    non_local_frame_count: int,
    steps: int,
    learning_rate: float,
    step_decay_fraction: float,
) -> Recipe:
    return Recipe(
        example_spec=ExampleSpec((36, 240, 432), 240, 432, local_frame_count, non_local_frame_count, is_guided=False),
        stages=stages,
        steps=steps,
        batch=4,
        learning_rate=learning_rate,
        step_decay_fraction=step_decay_fraction,
        discriminator_channels=64,
        pool=100,
        steps_a_scene=1,
    )


def _create_compact_recipe(*stages: Stage) -> Recipe:
    return Recipe(
        example_spec=ExampleSpec((24, 160, 224), 96, 96, local_frame_count=4, non_local_frame_count=1, is_guided=True),
        stages=stages,
        steps=10_000,
        batch=4,
        learning_rate=4e-3,
        step_decay_fraction=None,
        discriminator_channels=4,
        pool=400,
        steps_a_scene=8,
    )


def _create_selective_recipe(*stages: Stage) -> Recipe:
    recipe = _create_compact_recipe(*stages)
    example_spec = replace(recipe.example_spec, is_selective=True)
    return replace(recipe, example_spec=example_spec, learning_rate=2e-3, steps_a_scene=4)


def _create_dgdvi_stages(loss_weights: Mapping[str, float]) -> tuple[Stage, ...]:
    return (
        Stage(0.01, "completion", {"depth": 1}),
        Stage(0.04, "enhancement", loss_weights, ("completion",)),
        Stage(0.9, "enhancement", {**loss_weights, "depth": 0.2}),
        Stage(0.05, "enhancement", {**loss_weights, "depth": 0.2, **_ADVERSARIAL_WEIGHTS}),
    )


def _create_hstvi_stages(loss_weights: Mapping[str, float]) -> tuple[Stage, ...]:
    return (
        Stage(0.04, "reconstruction", {"rough": 1}),
        Stage(0.02, "enhancement", loss_weights, ("reconstruction",)),
        Stage(0.89, "enhancement", loss_weights),
        Stage(0.05, "enhancement", {**loss_weights, **_ADVERSARIAL_WEIGHTS}),
    )


RECIPES = {
    ("dgdvi", "paper"): _create_paper_recipe(
        Stage(3 / 8, "completion", {"depth": 1}),
        Stage(3 / 8, "enhancement", {**_DGDVI_PAPER_WEIGHTS, **_ADVERSARIAL_WEIGHTS}, ("completion",)),
        Stage(2 / 8, "enhancement", {**_DGDVI_PAPER_WEIGHTS, "depth": 0.2, **_ADVERSARIAL_WEIGHTS}),
        local_frame_count=4,
        non_local_frame_count=4,
        steps=800_000,
        learning_rate=1e-4,
        step_decay_fraction=0.5,
    ),
    ("hstvi", "paper"): _create_paper_recipe(
        Stage(1 / 2, "reconstruction", {"rough": 1, **_ADVERSARIAL_WEIGHTS}),
        Stage(1 / 2, "enhancement", {"frames": 1, "flow": 0.01, **_ADVERSARIAL_WEIGHTS}, ("reconstruction",)),
        local_frame_count=6,
        non_local_frame_count=2,
        steps=1_000_000,
        learning_rate=1e-3,
        step_decay_fraction=0.8,
    ),
    ("dgdvi", "compact"): _create_compact_recipe(*_create_dgdvi_stages(_GUIDED_WEIGHTS)),
    ("hstvi", "compact"): _create_compact_recipe(*_create_hstvi_stages(_GUIDED_WEIGHTS)),
    ("dgdvi", "compact2"): _create_selective_recipe(*_create_dgdvi_stages(_SELECTIVE_WEIGHTS)),
    ("hstvi", "compact2"): _create_selective_recipe(*_create_hstvi_stages(_SELECTIVE_WEIGHTS)),
}
"""Keyed by (method, configuration)."""
