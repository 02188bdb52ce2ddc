"""Find and replace the paths in option values, including those inside text such as `car=painted.png@12`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from vinpaint.config.declarations import OptionSpec, Role, list_option_specs
from vinpaint.config.options import JobOptions
from vinpaint.config.values import parse_path
from vinpaint.utils.option_syntax import split_name_and_path, split_path_and_frame


class _EmbeddedPath(NamedTuple):
    prefix: str
    path: Path
    suffix: str


def map_paths(spec: OptionSpec, value: Any, transform: Callable[[Path], object], base: Path = Path()) -> Any:
    """Return `value` with each path in it replaced by the text of `transform(base / path)`.

    Lists and tuples are mapped element by element. Arrays, None and model names are returned unchanged.
    """
    if isinstance(value, list | tuple):
        elements = [map_paths(spec, element, transform, base) for element in value]
        return elements if isinstance(value, list) else tuple(elements)
    if not isinstance(value, str | os.PathLike):
        return value
    candidates = _list_candidate_paths(spec, os.fspath(value), base)
    existing = [candidate for candidate in candidates if os.path.exists(candidate.path)]  # noqa: PTH110 (never raises)
    if spec.role is Role.MODEL and not existing:
        return value
    prefix, path, suffix = existing[0] if existing else candidates[-1]
    return f"{prefix}{transform(path)}{suffix}"


def _list_candidate_paths(spec: OptionSpec, text: str, base: Path) -> list[_EmbeddedPath]:
    """Return the possible parses of `text`, longest path first. A file's name may itself contain `=` or `@`."""
    parses = [("", text, "")]
    named_path, frame_index = split_path_and_frame(text)
    if spec.accepts_frame_index and frame_index is not None:
        bare_path = split_name_and_path(named_path)[1]
        frame_suffix = text.removeprefix(named_path)
        parses += [("", named_path, frame_suffix), (named_path.removesuffix(bare_path), bare_path, frame_suffix)]
    return [_EmbeddedPath(prefix, base / parse_path(spec.label, path), suffix) for prefix, path, suffix in parses]


def list_value_paths(spec: OptionSpec, value: Any, base: Path = Path()) -> list[Path]:
    """Return the paths in `value`, a value of the option `spec`. Relative paths start from `base`."""
    paths: list[Path] = []
    map_paths(spec, value, paths.append, base)
    return paths


def list_paths(options: JobOptions, roles: Role) -> list[Path]:
    """Return the paths in the options that have one of `roles`. The clip, or the main output, comes first."""
    specs = list_option_specs(type(options), roles)
    return [path for spec in specs for path in list_value_paths(spec, getattr(options, spec.name))]
