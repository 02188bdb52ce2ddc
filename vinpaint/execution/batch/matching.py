"""Assignment of per-clip masks, plates and box files, from directories whose entries are named after the clips."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vinpaint.config.declarations import OptionSpec, Role, list_option_specs
from vinpaint.config.options import Frames, JobOptions
from vinpaint.config.paths import list_value_paths, map_paths
from vinpaint.errors import InputError
from vinpaint.execution.batch.items import BatchItem
from vinpaint.execution.discovery import StemIndex, is_image_sequence, strip_clip_suffix
from vinpaint.media.decode.sequence_pattern import list_sequence_files
from vinpaint.utils.text import format_names


def match_inputs(items: Sequence[BatchItem], relative_paths: Sequence[Path], options: JobOptions) -> list[BatchItem]:
    """Return `items`, each with its own value for every input option that names a directory of per-clip files.

    `relative_paths` are the clips' paths relative to the batch's source. An item with no match, or with several,
    gets an `error_message`. A value that the item's manifest row sets takes precedence.
    """
    stems = [strip_clip_suffix(path, item.clip) for item, path in zip(items, relative_paths, strict=True)]
    candidate_names = _list_candidate_names(relative_paths, stems)
    matched_items = list(items)
    for spec in list_option_specs(type(options), Role.INPUT):
        value = getattr(options, spec.name)
        matches_by_directory = {}
        for path in list_value_paths(spec, value):
            if not path.exists() and not list_sequence_files(path):
                raise InputError(f"{spec.label} {path} does not exist")
            if not path.is_dir():
                continue
            stem_index = StemIndex(path, {spec.suffix} if spec.suffix else None)
            matches = [_find_matches(stem_index, *pair) for pair in zip(candidate_names, items, strict=True)]
            if any(matches):
                matches_by_directory[path] = matches
            elif Frames not in spec.types or not is_image_sequence(path):
                expected_names = format_names([stem.as_posix() for stem in stems])
                raise InputError(f"{spec.label} {path} has no entry named after a clip: {expected_names}")
        if not matches_by_directory:
            continue
        for index, item in enumerate(matched_items):
            if spec.name not in item.row_option_names:
                item_matches = {path: matches[index] for path, matches in matches_by_directory.items()}
                matched_items[index] = _assign_input(item, spec, value, item_matches)
    return matched_items


def _list_candidate_names(relative_paths: Sequence[Path], stems: Sequence[Path]) -> list[list[Path]]:
    """Return the names to look up for each clip, most specific first: path, stem and, if unique, the bare stem."""
    name_counts = Counter(stem.name for stem in set(stems))
    return [
        [path, stem, Path(stem.name)] if name_counts[stem.name] == 1 else [path, stem]
        for path, stem in zip(relative_paths, stems, strict=True)
    ]


def _find_matches(stem_index: StemIndex, names: Sequence[Path], item: BatchItem) -> list[Path]:
    """Return the paths for the first of `names` that has any, excluding the clip, which may be in the directory."""
    clip = item.clip.resolve()
    for name in names:
        if paths := [path for path in stem_index.find_paths(name) if path.resolve() != clip]:
            return paths
    return []


def _assign_input(item: BatchItem, spec: OptionSpec, value: Any, matches: Mapping[Path, list[Path]]) -> BatchItem:
    """Return `item` with `spec` set to `value`, in which each directory is replaced by its entry in `matches`."""
    try:
        item_value = map_paths(spec, value, partial(_select_match, spec, item, matches))
    except InputError as error:
        return replace(item, error_message=str(error))
    return replace(item, options=replace(item.options, **{spec.name: item_value}))


def _select_match(spec: OptionSpec, item: BatchItem, matches: Mapping[Path, list[Path]], path: Path) -> Path:
    """Return the only match in the directory `path`, or `path` itself if all clips share it."""
    candidates = matches.get(path, [path])
    if not candidates:
        raise InputError(f"{spec.label} {path} has nothing for {item.name}")
    if len(candidates) > 1:
        names = format_names(candidates)
        raise InputError(f"{spec.label} {path} has more than one match for {item.name}: {names}")
    return candidates[0]
