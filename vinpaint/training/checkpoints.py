"""The checkpoint from which a training run resumes, stored as one safetensors file."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from vinpaint.errors import InputError
from vinpaint.utils.files import write_atomically

_FORMAT_VERSION = 1
_METADATA_KEY = "vinpaint.state"


@dataclass
class TrainingRecord:
    """The progress of a run. The field names are keys in the checkpoint's metadata."""

    settings: dict[str, Any]
    """Every setting that affects a step. A run resumes only with equal settings."""
    step: int = 0
    seconds: float = 0.0
    validations: list[dict[str, float]] = field(default_factory=list)

    @property
    def best_validation(self) -> dict[str, float] | None:
        return min(self.validations, key=lambda validation: validation["loss"], default=None)


def write_durably(path: Path, data: bytes) -> None:
    """Replace `path` atomically, after `data` has been flushed to disk."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def write_checkpoint(path: Path, record: TrainingRecord, tensors: dict[str, Tensor]) -> None:
    metadata = {_METADATA_KEY: json.dumps({"version": _FORMAT_VERSION, **asdict(record)})}
    write_durably(path, save(tensors, metadata))


def read_checkpoint(path: Path) -> tuple[TrainingRecord, dict[str, Tensor]]:
    """Return the record and the tensors that `write_checkpoint` stored.

    Raises:
        InputError: The file is missing, invalid or of a newer version.
    """
    try:
        # The optimizers keep these tensors, and Windows cannot replace a file that is memory-mapped.
        with safe_open(path, "pt", backend="pread") as file:
            metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            tensors = file.get_tensors()
        if metadata.pop("version") > _FORMAT_VERSION:
            raise InputError(f"cannot resume from {path}: a newer version of vinpaint wrote it")
        record = TrainingRecord(**metadata)
    except FileNotFoundError as error:
        raise InputError(f"there is nothing to resume: {path} does not exist") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot resume from {path}: it is not a complete training state") from error
    return record, tensors


def validate_settings(path: Path, record: TrainingRecord, expected_settings: dict[str, Any]) -> None:
    """Raise `InputError` if a setting of `record`, which was read from `path`, differs from `expected_settings`."""
    for name, expected_value in expected_settings.items():
        if (stored_value := record.settings.get(name)) != expected_value:
            raise InputError(f"cannot resume from {path}: its {name} was {stored_value}, and is now {expected_value}")
