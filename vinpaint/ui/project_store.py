"""The project file of an editing session, which the user or a second browser tab may also change."""

import hashlib
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from vinpaint.config.project import (
    MAX_PROJECT_BYTES,
    ClipIdentity,
    Project,
    create_empty_project,
    format_project,
    parse_project,
    read_project_bytes,
)
from vinpaint.errors import InputError, VinpaintError
from vinpaint.execution.scratch import translate_unwritable
from vinpaint.jobs.project_inputs import validate_clip_identity
from vinpaint.utils.files import flush_file, write_atomically


class ConflictError(VinpaintError):
    """A request was based on a state that has since changed, or would replace a file without permission."""


class ProjectSnapshot(NamedTuple):
    project: Project
    revision: str
    """A hash of the file's contents, or empty if there is no file."""


class ProjectStore:
    """Reads the file on every access, so that an external edit is neither missed nor overwritten."""

    def __init__(self, path: Path, clip_identity: ClipIdentity) -> None:
        self.path = path
        self._clip_identity = clip_identity
        self._lock = Lock()
        self._snapshot = ProjectSnapshot(create_empty_project(), "")
        self.read_snapshot()

    def read_snapshot(self) -> ProjectSnapshot:
        """Return the current project, or raise `InputError` if the file is invalid or is for another clip."""
        with self._lock:
            return self._refresh_snapshot()

    def save_project(self, data: bytes, base_revision: str) -> str:
        """Write the project in `data` and return its revision. Raise `ConflictError` unless at `base_revision`."""
        project = parse_project(data, self.path)
        project["clip"] = self._clip_identity
        data = format_project(project)
        if len(data) > MAX_PROJECT_BYTES:
            raise InputError(f"the project would exceed {MAX_PROJECT_BYTES // 10**6} MB: delete some brush strokes")
        with self._lock:
            if self._refresh_snapshot().revision != base_revision:
                raise ConflictError(f"{self.path.name} was changed elsewhere, so it was reloaded without the last edit")
            target = self.path.resolve()
            with translate_unwritable(f"--project {self.path}"), write_atomically(target) as temporary_path:
                temporary_path.write_bytes(data)
                flush_file(temporary_path)
                if target.exists():
                    temporary_path.chmod(target.stat().st_mode)
            self._snapshot = ProjectSnapshot(project, _compute_revision(data))
            return self._snapshot.revision

    def _refresh_snapshot(self) -> ProjectSnapshot:
        if not self.path.exists():  # The next edit writes the last known project again.
            self._snapshot = self._snapshot._replace(revision="")
            return self._snapshot
        data = read_project_bytes(self.path)
        revision = _compute_revision(data)
        if revision != self._snapshot.revision:
            project = parse_project(data, self.path)
            validate_clip_identity(project, self._clip_identity, self.path)
            self._snapshot = ProjectSnapshot(project, revision)
        return self._snapshot


def _compute_revision(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
