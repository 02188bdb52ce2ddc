"""Keep a long job's intermediate results until it succeeds, so that the same command can resume after a stop."""

import json
import logging
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vinpaint.detection.overlay import Overlay
from vinpaint.detection.protocol import Detection, DetectionResult
from vinpaint.execution.outputs import Output
from vinpaint.execution.scratch import translate_unwritable
from vinpaint.masks.store import MaskStore
from vinpaint.utils.files import OWNER_ONLY_MODE, compute_key, translate_disk_full, write_atomically
from vinpaint.utils.geometry import Rect

CHECKPOINT_VERSION = 1
"""The format of a checkpoint's files, including the journal's. A checkpoint of another version is deleted unread."""
MIN_CHECKPOINT_FRAMES = 200
"""A job that fills fewer frames keeps no checkpoint."""
_METADATA_MEMBER = "facts.json"


@dataclass(frozen=True)
class Checkpoint:
    """Stores named detection results, and the journal's windows. With no `directory` it stores nothing."""

    directory: Path | None = None

    def has_entry(self, name: str) -> bool:
        return self.directory is not None and (self.directory / f"{name}.zip").exists()

    def load_entry(self, name: str, store: MaskStore) -> Any:
        """Replace the masks in `store` by the saved ones, and return the metadata that was saved with them."""
        assert self.directory
        with zipfile.ZipFile(self.directory / f"{name}.zip") as archive:
            store.load_archive(archive)
            return json.loads(archive.read(_METADATA_MEMBER))

    def save_entry(self, name: str, store: MaskStore, metadata: object) -> None:
        """Save the masks in `store` with `metadata`, which may hold JSON types and NumPy scalars."""
        if self.directory:
            with (
                write_atomically(self.directory / f"{name}.zip") as temporary_path,
                zipfile.ZipFile(temporary_path, "w") as archive,
            ):
                store.save_archive(archive)
                archive.writestr(_METADATA_MEMBER, json.dumps(metadata, default=lambda scalar: scalar.item()))

    def load_or_detect(self, name: str, store: MaskStore, detect: Callable[[], DetectionResult]) -> DetectionResult:
        """Load the entry `name` into `store` and return its result, or else call `detect` and save the entry."""
        if not self.has_entry(name):
            result = detect()
            self.save_entry(name, store, asdict(result))
            return result
        metadata = self.load_entry(name, store)
        detections = [Detection(**fields | {"rect": Rect(*fields["rect"])}) for fields in metadata["finds"]]
        overlays = [Overlay(**fields | {"rect": Rect(*fields["rect"])}) for fields in metadata.get("overlays", [])]
        return DetectionResult(**metadata | {"finds": detections, "overlays": overlays})


@contextmanager
def open_checkpoint(output: Output, work_dir: Path | None, fingerprint: str | None) -> Iterator[Checkpoint]:
    """Yield a checkpoint in a hidden directory in `work_dir` or beside `output`, which is kept if the block raises.

    With no `fingerprint` nothing is stored. Checkpoints of the same output with another fingerprint are deleted.
    The caller must hold the output's lock.
    """
    parents = [*([(work_dir, compute_key(output.identity))] if work_dir else []), *output.list_existing_ancestors()]
    resume_directories = [parent / f".vinpaint-{key}.resume" for parent, key in parents]
    directory = None if fingerprint is None else _prepare_directory(resume_directories, fingerprint)
    try:
        with translate_disk_full("the work that is kept for resuming (see --work-dir)"):
            yield Checkpoint(directory)
    except BaseException:
        if directory and any(directory.glob("*")):
            logging.getLogger("vinpaint").warning("the same command resumes from the work kept in %s", directory.parent)
        elif directory:
            shutil.rmtree(directory.parent, ignore_errors=True)
        raise
    for resume_directory in resume_directories:
        shutil.rmtree(resume_directory, ignore_errors=True)


def _prepare_directory(resume_directories: Sequence[Path], fingerprint: str) -> Path:
    """Return the existing checkpoint directory for `fingerprint`, or create it in the first of `resume_directories`.

    Other checkpoints, and files that are incomplete or corrupt, are deleted.
    """
    candidates = [parent / f"v{CHECKPOINT_VERSION}-{fingerprint}" for parent in resume_directories]
    directory = next(filter(Path.is_dir, candidates), candidates[0])
    for resume_directory in filter(Path.is_dir, resume_directories):
        if resume_directory != directory.parent or not directory.is_dir():
            shutil.rmtree(resume_directory, ignore_errors=True)
    with translate_unwritable(f"work files in {directory.parent.parent} (see --work-dir)"):
        directory.parent.mkdir(OWNER_ONLY_MODE, exist_ok=True)
        directory.mkdir(exist_ok=True)
        for path in directory.iterdir():
            if path.is_dir():  # The temporary directory of a write that was killed.
                shutil.rmtree(path)
            elif path.name.startswith(".") or not _is_valid_archive(path):
                path.unlink()
    return directory


def _is_valid_archive(path: Path) -> bool:
    """Return whether a zip file passes its checksums, which it may not after a power failure."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except OSError, EOFError, ValueError, NotImplementedError, RuntimeError, zipfile.BadZipFile:
        return False
