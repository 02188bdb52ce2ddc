"""Staged outputs: files are written to scratch directories and renamed together, so each is complete or absent."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from filelock import Timeout

from vinpaint.errors import InputError, JobError
from vinpaint.execution.commits import Replacement, commit_replacements
from vinpaint.execution.records import find_stale_files, write_record
from vinpaint.execution.scratch import clean_abandoned_directories, create_scratch_directory, translate_unwritable
from vinpaint.jobs.sinks import OutputSpec
from vinpaint.media.decode.sequence_pattern import parse_sequence_pattern
from vinpaint.utils.files import compute_key, flush_file, translate_disk_full
from vinpaint.utils.threads import create_thread_pool

type _FileId = tuple[int, int]
"""The device and inode numbers, which all links to a file share."""


@dataclass(frozen=True)
class Output(OutputSpec):
    """An output, with the paths of its files before and after the commit."""

    @property
    def target(self) -> Path:
        """The real path of the file or directory. A symbolic link is written through, and stays a link."""
        return Path(os.path.realpath(self.path.parent if self.is_pattern else self.path))

    @property
    def identity(self) -> Path:
        """The path that keys the output's lock, record and checkpoint. Several patterns can share a `target`."""
        return self.target / self.path.name if self.is_pattern else self.target

    @property
    def files(self) -> list[Path]:
        """The final path of each file of the output."""
        target = self.target
        return [target] if self.file_names is None else [target / name for name in self.file_names]

    def list_staged_files(self, staging: Path) -> list[Path]:
        """Return the path under `staging` of each of `files`."""
        return [staging] if self.file_names is None else [staging / name for name in self.file_names]

    def find_stale_files(self) -> list[Path]:
        """Return the unedited frames of earlier jobs that this output supersedes without replacing them."""
        return [] if self.file_names is None else find_stale_files(self.identity, self.file_names)

    def list_other_entries(self) -> list[Path]:
        """Return the results of `list_entries` that are not among `files`."""
        return sorted(set(self.list_entries()) - set(self.files))

    def list_entries(self) -> list[Path]:
        """Return the existing files that match a pattern, or the entries of a directory that are not hidden."""
        if self.file_names is None or not self.target.is_dir():
            return []
        if self.is_pattern and (pattern := parse_sequence_pattern(self.identity)):
            return pattern.list_files()
        return [path for path in self.target.iterdir() if not path.name.startswith(".")]

    def list_existing_ancestors(self) -> list[tuple[Path, str]]:
        """Return the existing directories among `target` and its parents, nearest first.

        Each is paired with a key that identifies this output inside that directory.
        """
        target = self.target
        return [
            (path, compute_key(self.identity.relative_to(path))) for path in (target, *target.parents) if path.is_dir()
        ]


@dataclass(frozen=True)
class Provenance:
    """What `stage_outputs` needs to record a job's outputs, and to delete the frames that they supersede."""

    source: Path | None = None
    """The job's clip. If it is None, nothing is recorded."""
    records_files: bool = False
    """Whether single files are recorded as well as directories."""
    find_stale_files: Callable[[Output], Iterable[Path]] = Output.find_stale_files
    """Returns the files to delete when an output is committed."""


@contextmanager
def stage_outputs(
    outputs: Sequence[Output], inputs: Iterable[Path], overwrite: bool, provenance: Provenance | None = None
) -> Iterator[dict[str, Path]]:
    """Validate and lock `outputs`, and yield the staging file or empty staging directory of each, by its option.

    The staged files are committed if the block exits without an exception, and are deleted otherwise.
    `inputs` are never replaced or deleted.
    """
    _validate_disjoint(outputs)
    inputs_by_id = _index_by_file_id(inputs)
    with ExitStack() as stack:
        staging = {output.option: _reserve_output(output, inputs_by_id, overwrite, stack) for output in outputs}
        yield staging
        for output in outputs:
            with translate_disk_full(str(output)):
                _flush_staged_files(output, staging[output.option])
            if not overwrite and any(file.exists() for file in output.files):
                raise JobError(f"{output} was created by another process while this job ran, and is not replaced")
        # Signals interrupt only the main thread, so a commit on another thread always runs to completion.
        with create_thread_pool(1) as pool:
            pool.submit(int).result()  # The pool would not wait for a thread whose start was interrupted.
            pool.submit(_commit_outputs, outputs, staging, inputs_by_id, provenance or Provenance()).result()


def validate_outputs(outputs: Sequence[Output], inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise InputError for the conditions that `stage_outputs` rejects and that can be detected without writing."""
    _validate_disjoint(outputs)
    inputs_by_id = _index_by_file_id(inputs)
    for output in outputs:
        with translate_unwritable(str(output)):
            _validate_file_types(output)
            _validate_not_input(output, inputs_by_id)
            _validate_overwrite(output, overwrite)


@contextmanager
def lock_output(output: Output, inputs: Iterable[Path], overwrite: bool) -> Iterator[None]:
    """Validate and lock an output file that the caller writes directly and repeatedly, such as training weights."""
    with ExitStack() as stack:
        _reserve_output(output, _index_by_file_id(inputs), overwrite, stack)
        output.target.parent.mkdir(parents=True, exist_ok=True)
        yield


def _reserve_output(output: Output, inputs_by_id: Mapping[_FileId, Path], overwrite: bool, stack: ExitStack) -> Path:
    """Validate `output`, lock it until `stack` exits, and return its staging path."""
    with translate_unwritable(str(output)):
        _validate_file_types(output)
        _validate_not_input(output, inputs_by_id)
        staging = _create_staging_path(output, stack)
        _validate_overwrite(output, overwrite)  # Under the lock, no other job can be writing the same output.
    return staging


def _index_by_file_id(paths: Iterable[Path]) -> dict[_FileId, Path]:
    return {_get_file_id(path): path for path in paths if path.exists()}


def _get_file_id(path: Path) -> _FileId:
    status = path.stat()
    return status.st_dev, status.st_ino


def _validate_disjoint(outputs: Sequence[Output]) -> None:
    """Raise InputError if two outputs have the same target, or a target equals or is under another output's file."""
    for first, second in permutations(outputs, 2):
        paths = {first.target, *first.target.parents, *(first.files if first.is_pattern else ())}
        if first.identity == second.identity or not paths.isdisjoint(second.files):
            raise InputError(f"{first} and {second} would write to the same path")


def _validate_file_types(output: Output) -> None:
    """Raise InputError unless the nearest existing parent is a directory, and each existing file is a regular file."""
    existing_parent = next(path for path in output.files[0].parents if path.exists())
    if not existing_parent.is_dir():
        raise InputError(f"cannot write {output}: {existing_parent} is not a directory")
    for file in output.files:
        with suppress(FileNotFoundError):
            file.stat()  # Raises for a name that is too long, which `exists` and `is_dir` suppress.
        if file.is_dir():
            raise InputError(f"cannot write {output}: {file} is a directory")
        if file.exists() and not file.is_file():
            raise InputError(f"cannot write {output}: {file} is a device or a pipe, not a regular file")


def _validate_not_input(output: Output, inputs_by_id: Mapping[_FileId, Path]) -> None:
    for path in (output.target, *output.files):
        if path.exists() and (input_path := inputs_by_id.get(_get_file_id(path))):
            raise InputError(f"{output} would write to the input {input_path}: choose another name")


def _validate_overwrite(output: Output, overwrite: bool) -> None:
    """Raise InputError if `output` is an existing file or a non-empty directory, and `overwrite` is false."""
    if overwrite or not output.target.exists():
        return
    if output.file_names is None:
        raise InputError(f"{output} already exists: give --overwrite to replace it")
    if output.list_entries() or any(file.exists() for file in output.files):
        state = "matches existing files" if output.is_pattern else "is not empty"
        raise InputError(f"{output} {state}: give --overwrite to replace files of the same name")


def _create_staging_path(output: Output, stack: ExitStack) -> Path:
    """Return a path in a locked scratch directory in the nearest existing ancestor, so on the target's file system."""
    clean_abandoned_directories(output.target.parent)  # Completing a killed job's commit may create the target.
    parent, key = output.list_existing_ancestors()[0]
    try:
        staging = stack.enter_context(create_scratch_directory(parent, key)) / (output.target.name or "frames")
    except Timeout:
        raise JobError(f"another job is writing {output.path}") from None
    if output.file_names is not None:
        staging.mkdir()
    return staging


def _flush_staged_files(output: Output, staging: Path) -> None:
    """Flush a single file, for which only the flush may report a full disk, and each frame that replaces a file."""
    for file, staged_file in zip(output.files, output.list_staged_files(staging), strict=True):
        if staged_file.is_file() and (output.file_names is None or file.exists()):
            flush_file(staged_file)


def _commit_outputs(
    outputs: Sequence[Output], staging: Mapping[str, Path], inputs_by_id: Mapping[_FileId, Path], provenance: Provenance
) -> None:
    """Rename the staged outputs and delete stale frames. An output is recorded first, if its parent already exists."""
    replacements = []
    unrecorded_outputs = []
    # Outermost first, so that a new directory is created by one rename even when other outputs are inside it.
    for output in sorted(outputs, key=lambda output: len(output.target.parts)):
        stale_files = [file for file in provenance.find_stale_files(output) if _get_file_id(file) not in inputs_by_id]
        replacements.append(Replacement(staging[output.option], output.target, stale_files))
        if output.identity.parent.is_dir():
            _record_output(output, output.list_staged_files(staging[output.option]), provenance)
        else:
            unrecorded_outputs.append(output)
    commit_replacements(replacements)
    for output in unrecorded_outputs:
        _record_output(output, output.files, provenance)


def _record_output(output: Output, files: Sequence[Path], provenance: Provenance) -> None:
    """Write the record of `output`, whose contents are currently in `files`, if `provenance` requests one."""
    if provenance.source is not None and (output.file_names is not None or provenance.records_files):
        # The parent of a writable directory may be read-only. Frames without a record are never deleted.
        with suppress(OSError):
            names = [file.name for file in output.files]
            write_record(output.identity, dict(zip(names, files, strict=True)), provenance.source)
