"""The commit of a job's staged outputs: one transaction, which a later job completes if this job is killed.

Each output is staged in its own scratch directory. A plan is written into each, and then a marker into the first.
Before the marker exists no output has changed. Once it exists, any job that finds one directory applies all plans.
"""

import json
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from vinpaint.errors import InputError
from vinpaint.utils.files import LOCK_PATTERN, create_random_key, flush_file

_PLAN_NAME = ".commit-plan-1.json"
"""The number is the format's version."""
_MARKER_PREFIX = ".committed-"


@dataclass(frozen=True)
class Replacement:
    """A staged file or directory, directly inside its scratch directory, and the path that it is renamed to."""

    staging: Path
    target: Path
    stale_files: Sequence[Path] = ()
    """Files directly inside `target` to delete."""


@dataclass(frozen=True)
class _Plan:
    """The renames and deletions of one output, as stored in its scratch directory.

    Paths are relative to the parent of the scratch directory, so the tree may be moved before recovery.
    """

    transaction_id: str
    scratch_directories: list[str]
    staging_name: str
    target: str
    replaced: dict[str, list[int] | None]
    """The state of each target file, by name, when the plan was written. A file that has changed since is kept."""
    deleted: dict[str, list[int] | None]
    """The same for each stale file."""


def commit_replacements(replacements: Sequence[Replacement]) -> None:
    """Apply `replacements` in order. The caller holds the locks of their scratch directories."""
    transaction_id = create_random_key()
    directories = [replacement.staging.parent for replacement in replacements]
    plans = [_create_plan(replacement, transaction_id, directories) for replacement in replacements]
    if len(plans) == 1 and not replacements[0].target.is_dir():  # One rename is atomic by itself.
        _apply_plan(directories[0], plans[0])
    elif plans:
        for directory, plan in zip(directories, plans, strict=True):
            (directory / _PLAN_NAME).write_text(json.dumps(asdict(plan)), "ascii")
            flush_file(directory / _PLAN_NAME)
        marker = _get_marker_path(directories[0], plans[0])
        marker.touch()
        flush_file(marker)
        for directory, plan in zip(directories, plans, strict=True):
            _apply_plan(directory, plan)
        marker.unlink()


def is_pending(scratch_directory: Path) -> bool:
    """Return whether `scratch_directory` belongs to a transaction that is committed but not completely applied."""
    plan = _read_plan(scratch_directory)
    return plan is not None and _get_marker_path(scratch_directory, plan).exists()


def complete_commit(scratch_directory: Path) -> None:
    """Apply the rest of the transaction of an abandoned `scratch_directory`, if it has one."""
    if (plan := _read_plan(scratch_directory)) is None or not is_pending(scratch_directory):
        return
    for name in plan.scratch_directories:
        directory = (scratch_directory.parent / name).resolve()
        member_plan = _read_plan(directory)
        if member_plan is not None and member_plan.transaction_id == plan.transaction_id:
            _apply_plan(directory, member_plan)
    _get_marker_path(scratch_directory, plan).unlink(missing_ok=True)


def validate_committed(directory: Path) -> None:
    """Raise InputError if a commit into `directory` is pending, because it may then hold frames of two jobs."""
    for lock in directory.glob(LOCK_PATTERN):
        plan = _read_plan(lock.with_suffix(""))
        if plan is not None and plan.target == "." and is_pending(lock.with_suffix("")):
            raise InputError(f"{directory} is only partly written: run the job that writes it again, to complete it")


def _create_plan(replacement: Replacement, transaction_id: str, directories: Sequence[Path]) -> _Plan:
    parent = replacement.staging.parent.parent
    return _Plan(
        transaction_id,
        [_get_relative_path(directory, parent) for directory in directories],
        replacement.staging.name,
        replacement.target.relative_to(parent).as_posix(),
        {target.name: _read_file_state(target) for _, target in _list_renames(replacement.staging, replacement.target)},
        {file.name: _read_file_state(file) for file in replacement.stale_files},
    )


def _get_relative_path(path: Path, start: Path) -> str:
    """Return `path` relative to `start`, in POSIX form. A path on another Windows drive stays absolute."""
    return (path.relative_to(start, walk_up=True) if path.anchor == start.anchor else path).as_posix()


def _get_marker_path(scratch_directory: Path, plan: _Plan) -> Path:
    return scratch_directory.parent / plan.scratch_directories[0] / f"{_MARKER_PREFIX}{plan.transaction_id}"


def _read_plan(scratch_directory: Path) -> _Plan | None:
    """Return the plan, or None if it is missing or incomplete, or names a path outside the directory's parent."""
    parent = scratch_directory.parent.resolve()
    try:
        # In a shared directory such as /tmp, another user's plan must not run with this user's permissions.
        if parent.stat().st_mode & stat.S_ISVTX and scratch_directory.lstat().st_uid != os.geteuid():
            return None
        plan = _Plan(**json.loads((scratch_directory / _PLAN_NAME).read_bytes()))
        target = (parent / plan.target).resolve()
        paths = [target, (scratch_directory / plan.staging_name).resolve()]
        is_confined = all(path.is_relative_to(parent) for path in paths)
        has_plain_names = all(Path(name).name == name for name in (plan.transaction_id, *plan.deleted))
        return plan if is_confined and has_plain_names and plan.scratch_directories else None
    except OSError, ValueError, TypeError:
        return None


def _read_file_state(path: Path) -> list[int] | None:
    """Return the size and modification time of `path`, or None if it does not exist."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _list_renames(staging: Path, target: Path) -> list[tuple[Path, Path]]:
    """Return the remaining (source, destination) pairs. An existing directory is updated file by file."""
    if staging.is_dir() and target.is_dir():
        return [(file, target / file.name) for file in sorted(staging.iterdir())]
    return [(staging, target)] if staging.exists() else []


def _apply_plan(scratch_directory: Path, plan: _Plan) -> None:
    """Apply `plan`. Every step is idempotent, so recovery may itself be killed, or run in two processes at once."""
    target = scratch_directory.parent / plan.target
    target.parent.mkdir(parents=True, exist_ok=True)
    for source, destination in _list_renames(scratch_directory / plan.staging_name, target):
        if _read_file_state(destination) in (None, plan.replaced.get(destination.name)):
            _replace_file(source, destination)
    for name, state in plan.deleted.items():
        if _read_file_state(target / name) == state:
            (target / name).unlink(missing_ok=True)


def _replace_file(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`, keeping the permissions of `destination` so that a private file stays so."""
    with suppress(FileNotFoundError):  # `destination` is new.
        shutil.copymode(destination, source)
    try:
        source.replace(destination)
    except FileNotFoundError:
        if source.exists() or not destination.exists():  # Otherwise another process has just renamed it.
            raise
