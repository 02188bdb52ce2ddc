"""Output records: which files of an output vinpaint wrote, and from which clip.

A record is stored in the state directory beside its output, never inside a directory of frames, which scripts list with
a wildcard. A rerun uses it to delete stale frames, and a batch uses it to distinguish earlier outputs from footage.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from vinpaint.execution.fingerprints import compute_file_fingerprints, matches_fingerprint
from vinpaint.media import list_numbered_images
from vinpaint.utils.files import STATE_DIRECTORY, compute_key, write_atomically

RECORD_VERSION = 1
"""A record of another version is ignored."""


@dataclass(frozen=True)
class _Entry:
    """The files that one job wrote, together with the unedited files of the jobs that it superseded."""

    source: str
    """The job's clip, relative to the output's parent."""
    files: list[tuple[str, str]]
    """Names and fingerprints. A name may occur twice, because the record is written before the commit."""


def find_stale_files(target: Path, file_names: Sequence[str]) -> list[Path]:
    """Return the unedited frames in `target` of each job that a write of `file_names` supersedes, except those names.

    A job is superseded if it has a frame in common with the new one. Disjoint parts of a clip can share a directory.
    """
    superseded = [entry for entry in _read_unedited_entries(target) if _shares_frame(entry, file_names)]
    names = {name for entry in superseded for name, _ in entry.files}
    return [_get_file_path(target, name) for name in sorted(names.difference(file_names))]


def write_record(target: Path, staged_files: Mapping[str, Path], source: Path) -> None:
    """Record that `staged_files`, by their final names, were made from the clip `source`."""
    names = list(staged_files)
    files = set(zip(names, compute_file_fingerprints(list(staged_files.values())), strict=True))
    entries = []
    for entry in _read_unedited_entries(target):
        if _shares_frame(entry, names):
            files.update(entry.files)
        elif entry.files:
            entries.append(entry)
    source = source.parent.resolve() / source.name
    relative_source = os.path.relpath(source, target.parent) if source.anchor == target.anchor else str(source)
    entries.append(_Entry(Path(relative_source).as_posix(), sorted(files)))
    path = _get_record_path(target)
    path.parent.mkdir(exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps({"version": RECORD_VERSION, "jobs": list(map(asdict, entries))}), "ascii")


def read_sources(clip: Path) -> list[Path]:
    """Return the clips from which the output `clip` was made, or an empty list if it has no record."""
    target = clip.resolve()
    return [Path(os.path.normpath(target.parent / entry.source)) for entry in _read_entries(target)]


def is_unedited_output(clip: Path) -> bool:
    """Return whether a record shows that every file of `clip` is unchanged since vinpaint wrote it."""
    target = clip.resolve()
    files = [
        (_get_file_path(target, name), fingerprint)
        for entry in _read_entries(target)
        for name, fingerprint in entry.files
    ]
    return matches_file_fingerprints(target, files)


def matches_file_fingerprints(clip: Path, fingerprints: Iterable[tuple[Path, str]]) -> bool:
    """Return whether the video `clip`, or every image in the directory `clip`, matches an entry of `fingerprints`."""
    unedited_files = {file for file, fingerprint in fingerprints if matches_fingerprint(file, fingerprint)}
    return bool(unedited_files) and unedited_files.issuperset(list_numbered_images(clip) if clip.is_dir() else [clip])


def _read_entries(target: Path) -> list[_Entry]:
    """Return the entries of the record of `target`, or an empty list if it is missing or malformed."""
    try:
        record = json.loads(_get_record_path(target).read_bytes())
        return [
            _Entry(
                str(job["source"]),
                [(name, str(fingerprint)) for name, fingerprint in job["files"] if Path(name).name == name],
            )
            for job in record["jobs"]
            if record["version"] == RECORD_VERSION
        ]
    except OSError, ValueError, KeyError, TypeError:
        return []


def _read_unedited_entries(target: Path) -> list[_Entry]:
    return [
        _Entry(
            entry.source,
            [
                (name, fingerprint)
                for name, fingerprint in entry.files
                if matches_fingerprint(_get_file_path(target, name), fingerprint)
            ],
        )
        for entry in _read_entries(target)
    ]


def _shares_frame(entry: _Entry, file_names: Sequence[str]) -> bool:
    """Return whether `entry` and `file_names` have a stem in common. A rerun may write another image format."""
    return not {Path(name).stem for name, _ in entry.files}.isdisjoint(Path(name).stem for name in file_names)


def _get_file_path(target: Path, name: str) -> Path:
    return target / name if target.is_dir() else target.with_name(name)


def _get_record_path(target: Path) -> Path:
    """Return the path of the record of `target`.

    The record of an output inside a recorded directory of frames is stored beside that directory's record.
    """
    if target.parent != target and (parent_record := _get_record_path(target.parent)).is_file():
        return parent_record.with_name(f"{compute_key(Path(parent_record.name, target.name))}.record")
    return target.parent / STATE_DIRECTORY / f"{target.name}.record"
