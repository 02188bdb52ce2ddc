"""The keyword options of `train`, and their validation."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import torch

from vinpaint.config.quantities import parse_duration
from vinpaint.config.values import PathLike, parse_path, validate_non_negative_integer
from vinpaint.errors import InputError

_PRECISIONS = ("auto", "float32", "bfloat16")
_BFLOAT16_CPU_CAPABILITIES = ("amx_bf16", "avx512_bf16")
_WEIGHTS_SUFFIX = ".safetensors"


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Each field but `progress` is the command-line option of that name. None selects the network's default."""

    config: str | None = None
    weights: PathLike | None = None
    validate: PathLike | None = None
    photos: PathLike | None = None
    steps: int | None = None
    time: str | float | None = None
    """In seconds, or a duration such as "2h"."""
    batch: int | None = None
    learning_rate: float | None = None
    pool: int | None = None
    steps_a_scene: int | None = None
    validation_scenes: int | None = None
    precision: str = "auto"
    device: str = "auto"
    seed: int = 0
    cache: PathLike | None = None
    fonts: PathLike | None = None
    vgg_weights: PathLike | None = None
    compile: bool = False
    resume: bool = False
    overwrite: bool = False
    progress: Callable[[str, int, int], None] | None = None
    """Called with the stage name, the completed step count and the estimated total."""

    def __post_init__(self) -> None:
        validate_choice("--precision", self.precision, _PRECISIONS)
        validate_non_negative_integer("--seed", self.seed)

    def parse_time_limit(self) -> float | None:
        """Return `time` in seconds."""
        return None if self.time is None else parse_duration(self.time)

    def validate_positive(self, *names: str) -> None:
        """Require each of the options `names` to be None or finite and positive, and an integer if it is a count."""
        for name in names:
            value = getattr(self, name)
            is_count = name != "learning_rate"
            if value is not None and (not 0 < value < math.inf or (is_count and not isinstance(value, Integral))):
                expected = "a whole number" if is_count else "a number"
                raise InputError(f"{_format_option_name(name)} {value}: expected {expected} above 0")

    def validate_unset(self, method: str, *names: str) -> None:
        """Require each of the options `names`, which `method` does not take, to be None or False."""
        for name in names:
            if (value := getattr(self, name)) is not None and value is not False:
                raise InputError(f"{_format_option_name(name)} does not apply to `train {method}`")

    def uses_mixed_precision(self, device: torch.device) -> bool:
        """Resolve `precision`. `auto` requires hardware bfloat16, since emulation is many times slower than float32."""
        if self.precision != "auto":
            return self.precision == "bfloat16"
        if device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, _BFLOAT16_CPU_CAPABILITIES))


def validate_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{option} {value}: choose from {', '.join(choices)}")


def parse_output_path(output: PathLike) -> Path:
    path = parse_path("--output", output)
    if path.suffix != _WEIGHTS_SUFFIX:
        raise InputError(f"--output {output} must end in {_WEIGHTS_SUFFIX}")
    return path


def _format_option_name(field_name: str) -> str:
    return f"--{field_name.replace('_', '-')}"
