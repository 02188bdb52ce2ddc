"""Receipts: the fingerprints of a batch item's request and outputs, by which a rerun skips or replaces the outputs.

A receipt is a JSON object with these keys:
    version: `RECEIPT_VERSION`.
    fingerprint: The fingerprint of the job's inputs and settings.
    outputs: The paths of the requested outputs.
    files: The fingerprint of each file that the latest run wrote, by path.
    former: The same for the unedited files of earlier runs that existed when the latest run committed.

Paths are relative to the receipt's directory, so that the outputs can be moved together with the receipt.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vinpaint.errors import InputError, JobError
from vinpaint.execution.fingerprints import compute_file_fingerprints, matches_fingerprint
from vinpaint.execution.outputs import Output
from vinpaint.execution.records import is_unedited_output
from vinpaint.media import list_numbered_images
from vinpaint.utils.files import write_atomically

RECEIPT_VERSION = 1
"""A receipt of another version is ignored, so its outputs are neither skipped nor replaced."""
SUMMARY_RECEIPT_NAME = "summary.receipt"


@dataclass(frozen=True)
class Receipt:
    """The receipt file at `path`, and the current request, with which its contents are compared."""

    path: Path
    fingerprint: str
    outputs: Sequence[Path]
    overwrite: bool
    input_directories: Sequence[Path] = ()
    """Real paths under which `overwrite` does not apply, because they hold the batch's footage."""

    def read(self) -> dict[str, Any] | None:
        """Return the stored receipt, or None if it is missing, malformed or of another version."""
        try:
            stored = json.loads(self.path.read_bytes())
            is_valid = all(isinstance(value, str) for key in ("files", "former") for value in stored[key].values())
            return stored if is_valid and stored["version"] == RECEIPT_VERSION else None
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            return None

    def list_files(self) -> list[tuple[Path, str]]:
        """Return the path and fingerprint of each recorded file, of the latest run and of earlier runs."""
        stored = self.read()
        entries = [*stored["files"].items(), *stored["former"].items()] if stored else []
        return [(self._resolve_name(name), fingerprint) for name, fingerprint in entries]

    def is_up_to_date(self) -> bool:
        """Return whether the outputs come from the same request, are unedited, and include no stale frames."""
        stored = self.read()
        return (
            stored is not None
            and stored.items() >= self._describe_request().items()
            and all(self._is_unedited(name, fingerprint) for name, fingerprint in stored["files"].items())
            and not self._has_stale_files(stored)
        )

    def find_stale_files(self, output: Output) -> list[Path]:
        """Return the unedited files that earlier runs wrote in the directory `output`, and this run does not write."""
        if output.file_names is None:
            return []
        target = output.target
        files = {file for file in map(self._resolve_name, self._find_unedited_files()) if file.parent == target}
        return sorted(files.union(output.find_stale_files()).difference(output.files))

    def validate_replaceable(self, outputs: Sequence[Output]) -> dict[str, str]:
        """Raise an error if `outputs` would replace a file that is not recorded and unedited, without `overwrite`.

        Returns:
            The fingerprints of the recorded files that are unedited, by relative path.
        """
        stored = self.read()
        unedited_files = self._find_unedited_files()
        for output in outputs:
            if not set(self.input_directories).isdisjoint((output.target, *output.target.parents)):
                self._validate_inside_input(output, unedited_files)
        if self.overwrite:
            return unedited_files
        for file in (file for output in outputs for file in output.files):
            if file.exists() and (name := self._get_relative_name(file)) not in unedited_files:
                if stored and name in stored["files"]:
                    raise JobError(f"{file} has changed since vinpaint wrote it: give --overwrite to replace it")
                raise InputError(f"{file} already exists: give --overwrite to replace it")
        return unedited_files

    @contextmanager
    def record_staged_outputs(self, outputs: Sequence[Output], staging: Mapping[str, Path]) -> Iterator[None]:
        """Validate `outputs` on entry, and write the receipt for their files in `staging` on exit.

        The receipt is written before the commit, so that an interruption cannot leave an output unrecorded.
        """
        self.validate_replaceable(outputs)
        yield
        staged_files = {
            self._get_relative_name(file): staged_file
            for output in outputs
            for file, staged_file in zip(output.files, output.list_staged_files(staging[output.option]), strict=True)
        }
        fingerprints = compute_file_fingerprints(list(staged_files.values()))
        stored = {
            "version": RECEIPT_VERSION,
            **self._describe_request(),
            "files": dict(zip(staged_files, fingerprints, strict=True)),
            "former": self.validate_replaceable(outputs),
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_text(json.dumps(stored), "ascii")

    def _validate_inside_input(self, output: Output, unedited_files: Mapping[str, str]) -> None:
        """Raise InputError if `output` would replace footage, or add frames to an image sequence of footage."""
        images = list_numbered_images(output.target) if output.target.is_dir() else []
        existing_files = [file for file in (*output.files, *images) if file.exists()]
        foreign_files = [file for file in existing_files if self._get_relative_name(file) not in unedited_files]
        if foreign_files and not is_unedited_output(output.target):
            raise InputError(
                f"{foreign_files[0]} is inside the input directory and is not as vinpaint wrote it, so it is kept even "
                f"with --overwrite: move it, or choose another {output.option}"
            )

    def _find_unedited_files(self) -> dict[str, str]:
        return {
            self._get_relative_name(file): fingerprint
            for file, fingerprint in self.list_files()
            if matches_fingerprint(file, fingerprint)
        }

    def _has_stale_files(self, stored: Mapping[str, Any]) -> bool:
        """Return whether an output directory still holds a frame that only an earlier run wrote."""
        directories = {path.resolve() for path in self.outputs}
        return any(
            self._resolve_name(name).parent in directories and self._is_unedited(name, fingerprint)
            for name, fingerprint in stored["former"].items()
            if name not in stored["files"]
        )

    def _is_unedited(self, name: str, fingerprint: str) -> bool:
        return matches_fingerprint(self._resolve_name(name), fingerprint)

    def _describe_request(self) -> dict[str, object]:
        output_names = [self._get_relative_name(path.resolve()) for path in self.outputs]
        return {"fingerprint": self.fingerprint, "outputs": output_names}

    def _get_relative_name(self, file: Path) -> str:
        return Path(os.path.relpath(file, self._directory)).as_posix()

    def _resolve_name(self, name: str) -> Path:
        return Path(os.path.normpath(self._directory / name))

    @cached_property
    def _directory(self) -> Path:
        return self.path.parent.resolve()
