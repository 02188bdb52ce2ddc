"""Fingerprints of files and of job settings, which show whether stored work is still valid."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from vinpaint.config.declarations import Role, list_option_specs
from vinpaint.config.options import JobOptions
from vinpaint.config.paths import list_value_paths, map_paths
from vinpaint.errors import InputError
from vinpaint.media.decode.sequence_pattern import list_sequence_files

FINGERPRINT_VERSION = "0.1.0"
"""Enters every job fingerprint. Changing it invalidates all receipts and checkpoints.

Change it in a release whose results must not be mixed with, or mistaken for, those of earlier releases.
"""
_MAX_HASHED_BYTES = 32 * 10**6
_HASH_PREFIX = "sha256:"
_DIGEST_LENGTH = 32


def compute_file_fingerprints(files: Sequence[Path]) -> list[str]:
    """Fingerprint `files` by content if they total at most `_MAX_HASHED_BYTES`, and otherwise by size and mtime."""
    hashes_content = sum(file.stat().st_size for file in files) <= _MAX_HASHED_BYTES
    return [_compute_file_fingerprint(file, hashes_content) for file in files]


def matches_fingerprint(file: Path, fingerprint: str | None) -> bool:
    if fingerprint is None or not file.is_file():
        return False
    return _compute_file_fingerprint(file, fingerprint.startswith(_HASH_PREFIX)) == fingerprint


def _compute_file_fingerprint(file: Path, hashes_content: bool) -> str:
    if hashes_content:
        with file.open("rb") as stream:
            return _HASH_PREFIX + hashlib.file_digest(stream, "sha256").hexdigest()
    status = file.stat()
    return f"{status.st_size} bytes at {status.st_mtime_ns}"


def compute_input_fingerprint(path: Path) -> str:
    """Fingerprint a file, an image sequence or a model directory. An unreadable path is left for the job to reject."""
    try:
        if (files := list_sequence_files(path)) is None:
            return compute_file_fingerprints([path])[0] if path.is_file() else "missing"
        files = files or sorted(file for file in path.iterdir() if file.is_file())
        return _compute_digest([[file.name for file in files], compute_file_fingerprints(files)])
    except OSError, InputError:
        return "unreadable"


def compute_model_fingerprints(method_arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """Fingerprint the local model files among the arguments of `methods.create_method`."""
    specs = list_option_specs(JobOptions, Role.MODEL)
    paths = [path for spec in specs for path in list_value_paths(spec, method_arguments.get(spec.name))]
    return tuple(map(compute_input_fingerprint, paths))


def compute_code_fingerprint(*module_names: str) -> str:
    """Fingerprint the files of vinpaint, its shipped weights, and the top-level packages of `module_names`."""
    files: list[Path] = []
    for name in sorted({"vinpaint", "vinpaint.models", *(name.partition(".")[0] for name in module_names)}):
        module = import_module(name)
        paths = [path for directory in getattr(module, "__path__", ()) for path in sorted(Path(directory).rglob("*"))]
        paths = paths or [Path(module.__file__ or "")]
        files += [path for path in paths if "__pycache__" not in path.parts and path.is_file()]
    return _compute_digest(compute_file_fingerprints(files))


def compute_job_fingerprint(
    options: JobOptions,
    roles: Role,
    resolved_settings: Mapping[str, Any] | None = None,
    fingerprint_input: Callable[[Path], str] = compute_input_fingerprint,
) -> str:
    """Fingerprint the options that have one of `roles`.

    An input path counts by `fingerprint_input(path)`, so moving it changes nothing. An option at its default is
    omitted, unless it is declared with `fingerprints_default`. `resolved_settings` replace or add to the values.
    """
    values = dict(resolved_settings or {})
    for spec in list_option_specs(type(options)):
        given_value = getattr(options, spec.name)
        value = values.pop(spec.name, given_value)
        if spec.role in roles and (
            spec.fingerprints_default or _serialize_value(given_value) != _serialize_value(spec.default)
        ):
            values[spec.name] = map_paths(spec, value, fingerprint_input) if spec.role in Role.DEPENDENCY else value
    return _compute_digest([FINGERPRINT_VERSION, options.job_name, values])


def _compute_digest(value: object) -> str:
    return hashlib.sha256(_serialize_value(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def _serialize_value(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=_convert_to_json)


def _convert_to_json(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [value.shape, value.dtype.str, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
    return str(value)
