"""Expansion of an input directory or a manifest into batch items, each with its own inputs and outputs."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vinpaint.config.declarations import Role, list_option_specs
from vinpaint.config.options import AnyJobOptions, JobOptions
from vinpaint.config.paths import list_paths
from vinpaint.config.values import PathLike, is_directory_output, is_manifest, parse_path
from vinpaint.errors import InputError
from vinpaint.execution.batch.input_directory import InputDirectory
from vinpaint.execution.batch.items import Batch, BatchItem
from vinpaint.execution.batch.manifest import read_manifest
from vinpaint.execution.batch.matching import match_inputs
from vinpaint.execution.discovery import format_ignored, normalize_name, strip_clip_suffix
from vinpaint.media import IMAGE_SUFFIXES
from vinpaint.media.decode.sequence_pattern import parse_sequence_pattern
from vinpaint.media.encode.containers import CONTAINERS
from vinpaint.utils.files import STATE_DIRECTORY
from vinpaint.utils.text import format_names

_FALLBACK_SUFFIX = ".mkv"
"""The output container for a clip whose own container cannot be written. Matroska accepts the most codecs."""
_UNCOMPRESSED_SUFFIXES = (".nut", ".y4m")
"""These are written only on request."""


def list_batch(options: AnyJobOptions) -> Batch | None:
    """Return the batch that `options` describe, or None if they describe a single clip and no dry run."""
    if not isinstance(options.clip, str | os.PathLike):
        return None
    source = parse_path("CLIP", options.clip)
    output_roots = _find_output_roots(options)
    directory = InputDirectory(source, options, output_roots.values()) if source.is_dir() else None
    cleared_outputs: dict[str, Any] = {spec.name: None for spec in list_option_specs(type(options), Role.OUTPUT)}
    shared_options = replace(options, format=None, **cleared_outputs)
    if is_manifest(source):
        output_directory = output_roots.get("output", source.parent)
        items = read_manifest(source, shared_options, output_directory)
        relative_paths = [_get_row_path(item, source.parent, output_directory) for item in items]
    elif directory and (clips := directory.scan_result.clips) != [source]:
        relative_paths = [clip.relative_to(source) for clip in clips]
        items = [
            BatchItem(path.as_posix(), replace(shared_options, clip=clip))
            for path, clip in zip(relative_paths, clips, strict=True)
        ]
    elif options.dry_run:
        notices = format_ignored(directory.scan_result) if directory else []
        return Batch(source, [BatchItem(str(source), options)], None, notices=notices)
    else:
        return None

    _validate_directory_outputs(options, source, items)
    summary_path = _get_summary_path(options, output_roots)
    clip_paths = [_get_relative_path(item.clip, source) for item in items]
    items = match_inputs(items, clip_paths, options)
    items = list(_assign_outputs(items, relative_paths, output_roots, options))
    _validate_has_outputs(items, summary_path)
    _validate_no_collisions(items, source, summary_path)

    state_parent = next(iter(output_roots.values()), None) or (summary_path or items[0].outputs[0]).parent
    if directory:
        notices = directory.list_notices(path for item in items for path in item.inputs)
        input_directories = directory.scan_result.directories
    else:
        notices = []
        input_directories = {item.clip.resolve().parent for item in items}
    return Batch(source, items, state_parent / STATE_DIRECTORY, summary_path, notices, input_directories)


def _find_output_roots(options: JobOptions) -> dict[str, Path]:
    """Return the directory under which each output option puts the clips' outputs.

    `--preview sheets.png` has the root `sheets`. `--report all.json` has no root, because it names the summary.
    """
    output_roots = {}
    for spec in list_option_specs(type(options), Role.OUTPUT):
        if (value := getattr(options, spec.name)) is None:
            continue
        path = parse_path(spec.label, value)
        if is_directory_output(value):
            output_roots[spec.name] = path
        elif spec.name != "report":
            output_roots[spec.name] = path.with_suffix("")
    return output_roots


def _get_summary_path(options: JobOptions, output_roots: Mapping[str, Path]) -> Path | None:
    if "report" in output_roots:
        return output_roots["report"] / "summary.json"
    return None if options.report is None else parse_path("--report", options.report)


def _get_row_path(item: BatchItem, manifest_directory: Path, output_directory: Path) -> Path:
    """Return the relative path after which a manifest row's outputs are named: its `output`, or else its clip."""
    if "output" in item.row_option_names:
        return _get_relative_path(item.outputs[0], output_directory)
    return _get_relative_path(item.clip, manifest_directory)


def _get_relative_path(path: Path, base: Path) -> Path:
    """Return `path` relative to the directory or manifest `base`, or only its name if it is outside that directory."""
    # `resolve` would follow symbolic links, and `absolute` would keep `..`.
    path = Path(os.path.abspath(path))  # noqa: PTH100
    directory = Path(os.path.abspath(base.parent if is_manifest(base) else base))  # noqa: PTH100
    return path.relative_to(directory) if directory in path.parents else Path(path.name)


def _assign_outputs(
    items: Sequence[BatchItem],
    relative_paths: Sequence[Path],
    output_roots: Mapping[str, Path],
    options: JobOptions,
) -> Iterator[BatchItem]:
    """Yield each item with the outputs that its row does not set, which mirror `relative_paths` under `output_roots`.

    An output name keeps the clip's extension if its stem is also the stem of another clip, or a directory.
    """
    clips = [item.clip for item in items]
    stems = [strip_clip_suffix(path, clip) for path, clip in zip(relative_paths, clips, strict=True)]
    directories = {directory for path in relative_paths for directory in path.parents}
    stem_counts = Counter(map(_fold_path, [*stems, *directories]))
    requested_suffix = _parse_format(options.format)
    suffixes = {
        spec.name: spec.suffix or _get_given_suffix(getattr(options, spec.name))
        for spec in list_option_specs(type(options), Role.OUTPUT)
        if spec.name in output_roots
    }
    for item, relative_path, stem, clip in zip(items, relative_paths, stems, clips, strict=True):
        name = stem if stem_counts[_fold_path(stem)] == 1 else relative_path
        outputs: dict[str, Any] = {option: f"{root / name}{suffixes[option]}" for option, root in output_roots.items()}
        if "output" in outputs:
            suffix = requested_suffix or get_default_suffix(clip)
            outputs["output"] = f"{output_roots['output'] / (stem if suffix == clip.suffix else name)}{suffix}"
        outputs = {option: path for option, path in outputs.items() if option not in item.row_option_names}
        yield replace(item, options=replace(item.options, **outputs))


def _get_given_suffix(output: PathLike) -> str:
    return "/" if is_directory_output(output) else Path(output).suffix


def _parse_format(format_name: str | None) -> str | None:
    """Return the output suffix for a `--format` value: an extension, or `/` for a directory of frames."""
    if format_name is None:
        return None
    suffix = f".{format_name.lower().removeprefix('.')}"
    if suffix not in (*CONTAINERS, ".frames"):
        container_names = ", ".join(extension.removeprefix(".") for extension in CONTAINERS)
        raise InputError(f"--format {format_name}: expected frames, or one of {container_names}")
    return "/" if suffix == ".frames" else suffix


def get_default_suffix(clip: Path) -> str:
    """Return the output suffix for `clip` when there is no `--format`."""
    if clip.is_dir() or parse_sequence_pattern(clip):
        return "/"
    if clip.suffix.lower() in CONTAINERS and clip.suffix.lower() not in _UNCOMPRESSED_SUFFIXES:
        return clip.suffix
    return ".png" if clip.suffix.lower() in IMAGE_SUFFIXES else _FALLBACK_SUFFIX


def _validate_directory_outputs(options: JobOptions, source: Path, items: Sequence[BatchItem]) -> None:
    for path in (*list_paths(options, Role.OUTPUT), *(path for item in items for path in item.outputs)):
        if parse_sequence_pattern(path):
            raise InputError(f"a batch cannot write to the pattern {path}: name a directory, ending in /")
    for spec in list_option_specs(type(options), Role.OUTPUT):
        value = getattr(options, spec.name)
        if spec.suffix == "/" and value is not None and not is_directory_output(value):
            raise InputError(
                f"{spec.label} {value} must be a directory for a batch: end it with /. "
                f"{source} holds {format_names([item.name for item in items])}"
            )


def _validate_has_outputs(items: Sequence[BatchItem], summary_path: Path | None) -> None:
    """Raise InputError for an item without outputs. For the clips of a directory, `summary_path` is sufficient."""
    for item in items:
        if not item.outputs and (item.line_number or not summary_path):
            alternative = ", or a column named output" if item.line_number else ""
            raise InputError(f"{item} has no output: give --output DIR/{alternative}")


def _validate_no_collisions(items: Sequence[BatchItem], source: Path, summary_path: Path | None) -> None:
    """Raise InputError if an output path is an input, or equals or lies inside an output of another item."""

    def compute_path_key(path: Path) -> Path:
        return _fold_path(Path(os.path.realpath(path)))

    inputs = {compute_path_key(path): path for path in {source, *(path for item in items for path in item.inputs)}}
    directory_keys = {key for key, path in inputs.items() if path.is_dir()}
    inputs |= {key.parent: path for key, path in inputs.items() if key.suffix in IMAGE_SUFFIXES}
    outputs = [(compute_path_key(path), path, item) for item in items for path in item.outputs]
    if summary_path:
        outputs.append((compute_path_key(summary_path), summary_path, BatchItem("the summary", items[0].options)))
    first_writers = {key: item for key, _, item in reversed(outputs)}
    for key, path, item in outputs:
        is_input_frame = key.suffix in IMAGE_SUFFIXES and key.parent in directory_keys
        if input_path := inputs.get(key.parent if is_input_frame else key):
            raise InputError(f"{path}, an output of {item}, would write to the input {input_path}: choose another name")
        for ancestor in (key, *key.parents):
            if (writer := first_writers.get(ancestor, item)) is not item:
                advice = "give each row its own output" if item.line_number else "rename one (case is ignored)"
                raise InputError(f"{writer} and {item} would both write to {path}: {advice}")


def _fold_path(path: Path) -> Path:
    """Return `path` case-folded and Unicode-normalized. Outputs may be written or copied to such a file system."""
    return Path(normalize_name(str(path)).casefold())
