"""Validate and convert single option values: keywords, integers and paths."""

import os
import tempfile
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral
from pathlib import Path

from vinpaint.errors import InputError

PathLike = str | os.PathLike[str]  # Not a `type` alias, as `OptionSpec.types` must see the `str`.
STANDARD_STREAM = "-"
"""As the clip it means the standard input, and as the output the standard output."""


def validate_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Raise `TypeError`, suggesting the closest known name, if a name in `given` is not in `known`."""
    for name in set(given).difference(known):
        hint = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, known, n=1))
        raise TypeError(f"unexpected keyword argument {name!r}{hint}")


def validate_non_negative_integer(option: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"{option} {value}: expected a whole number, 0 or more")


def validate_process_count(jobs: object) -> None:
    if not isinstance(jobs, Integral) or int(jobs) < 1:
        raise InputError(f"--jobs {jobs}: expected a whole number, 1 or more")


def parse_path(option: str, path: PathLike) -> Path:
    """Return `path` with a leading `~` expanded, which a shell does not do in `--mask=~/masks`."""
    text = os.fspath(path)
    if text in ("", STANDARD_STREAM):
        raise InputError(f"{option} needs the name of a file or directory, not {text!r}")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on a name such as ~draft.mp4)


def parse_file_path(option: str, path: PathLike) -> Path:
    """Return `path` as `parse_path` does, but reject a trailing slash."""
    if os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"{option} {path} needs the name of a file, not of a directory")
    return parse_path(option, path)


def resolve_work_parent(work_dir: PathLike | None) -> Path:
    """Return the directory in which work directories are created: `work_dir`, or the system's temporary directory."""
    return parse_path("--work-dir", work_dir or tempfile.gettempdir())


def is_manifest(clip: PathLike) -> bool:
    return Path(clip).suffix.lower() in (".csv", ".tsv") and not Path(clip).is_dir()


def is_directory_output(path: PathLike) -> bool:
    """Return whether the output `path` names a directory: it ends in a slash or has no extension."""
    return os.fspath(path).endswith(("/", os.sep)) or not Path(path).suffix
