"""The masks and the rendered output of a session's latest jobs. They are kept on disk, and survive a restart."""

import json
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vinpaint.execution.fingerprints import compute_input_fingerprint
from vinpaint.jobs.report import Report
from vinpaint.media import list_numbered_images
from vinpaint.utils.files import create_random_key, write_atomically

_RESULTS_VERSION = 1
"""Results are a cache: those of another version are discarded."""
_RUN_PREFIX = "run-"


@dataclass(frozen=True)
class MaskResult:
    run_name: str
    project_key: str
    first_index: int
    """The frame of the first mask file."""
    finds: list[Any]
    warnings: list[Any]
    notices: list[str]


@dataclass(frozen=True)
class RenderResult:
    run_name: str
    project_key: str
    first_index: int
    """The frame of the clip at which the output starts."""
    path: str
    fingerprint: str


class ResultStore:
    """Holds the latest results in `directory`, unless they are for another `clip_fingerprint`."""

    def __init__(self, directory: Path, clip_fingerprint: str) -> None:
        self._directory = directory
        self._index_path = directory / "results.json"
        self._header = [_RESULTS_VERSION, clip_fingerprint]
        self.masks: MaskResult | None = None
        self.render: RenderResult | None = None
        self._mask_files: dict[int, Path] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._index_path.read_bytes())
            if stored["header"] == self._header:
                self._set_masks(MaskResult(**stored["masks"]))
                self.render = RenderResult(**stored["render"])
        self.delete_unused_runs()

    def create_run_directory(self) -> Path:
        directory = self._directory / f"{_RUN_PREFIX}{create_random_key()}"
        directory.mkdir(parents=True)
        return directory

    def get_mask_directory(self, run_name: str) -> Path:
        return self._directory / run_name / "masks"

    def record_run(self, run_name: str, project_key: str, report: Report) -> None:
        """Make the masks of a finished job, and its output if it has one, the latest results."""
        settings = report["settings"]
        first_index = settings["start"] if settings["trim"] else 0
        finds = report.get("finds", [])
        self._set_masks(
            MaskResult(run_name, project_key, first_index, finds, report.get("warnings", []), report["notices"])
        )
        if output := settings["output"]:
            fingerprint = compute_input_fingerprint(Path(output))
            self.render = RenderResult(run_name, project_key, first_index, output, fingerprint)
        results = {"masks": self.masks, "render": self.render}
        stored = {"header": self._header} | {name: asdict(result) for name, result in results.items() if result}
        with write_atomically(self._index_path) as temporary_path:
            temporary_path.write_text(json.dumps(stored), "ascii")

    def read_mask(self, index: int) -> np.ndarray | None:
        """Return the tracked mask of frame `index`, or None if there is none."""
        with suppress(KeyError, FileNotFoundError):  # A finishing job deletes the files of the one before it.
            image = cv2.imdecode(np.fromfile(self._mask_files[index], np.uint8), cv2.IMREAD_GRAYSCALE)
            return None if image is None else image > 0
        return None

    def delete_unused_runs(self) -> None:
        for directory in self._directory.glob(f"{_RUN_PREFIX}*"):
            if self.masks is None or directory.name != self.masks.run_name:
                shutil.rmtree(directory, ignore_errors=True)

    def _set_masks(self, masks: MaskResult) -> None:
        files = list_numbered_images(self.get_mask_directory(masks.run_name))
        self._mask_files = dict(enumerate(files, masks.first_index))
        self.masks = masks
