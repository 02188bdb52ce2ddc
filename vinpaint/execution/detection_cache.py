"""Keep each detector's latest result in `--cache-dir`, so that only detections with changed inputs are repeated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from vinpaint.config.declarations import Role, list_option_specs
from vinpaint.config.options import RemovalOptions
from vinpaint.config.project import read_project
from vinpaint.config.values import parse_path
from vinpaint.detection.protocol import DetectionResult
from vinpaint.execution.checkpoints import Checkpoint
from vinpaint.execution.fingerprints import compute_code_fingerprint, compute_job_fingerprint
from vinpaint.masks.store import MaskStore
lazy from vinpaint.detection.overlays import OverlayDetector

_OVERLAY_OPTIONS = {"logo", "subtitles", "regions"}
_CLIP_OPTIONS = {"clip", "fps", "device"}
_IGNORED_OPTIONS = {
    *("method", "weights", "depth_model", "seed", "plates", "feather", "skip_overlays", "detect_only", "trim"),
    *("grow", "shadow", "no_shadow"),  # They apply to the detectors' results.
    *("start", "end", "project"),  # The frame range and the project's objects are fingerprinted in their place.
}
"""Every option that is not listed here counts as an input of the object detectors."""


@dataclass(frozen=True)
class DetectionCache:
    """The detections of one clip in `directory`. `segmenter_name` is the resolved value of `--segmenter`."""

    directory: Path
    options: RemovalOptions
    segmenter_name: str | None

    def load_or_detect(
        self, name: str, frames: range, store: MaskStore, detect: Callable[[], DetectionResult]
    ) -> DetectionResult:
        """Load the result of the detector `name` into `store`, or call `detect` and replace the previous result."""
        entry_name = f"{name}-{self._compute_fingerprint(name, frames)}"
        self.directory.mkdir(parents=True, exist_ok=True)
        result = Checkpoint(self.directory).load_or_detect(entry_name, store, detect)
        for path in self.directory.glob(f"{name}-*.zip"):
            if path.stem != entry_name:
                path.unlink(missing_ok=True)
        return result

    def _compute_fingerprint(self, name: str, frames: range) -> str:
        options = self.options
        defaults = {spec.name: spec.default for spec in list_option_specs(RemovalOptions)}
        settings: dict[str, object] = {"frames": frames, "code": compute_code_fingerprint()}
        if name == OverlayDetector.stored_name:
            ignored_names = defaults.keys() - _OVERLAY_OPTIONS - _CLIP_OPTIONS
        else:
            ignored_names = _IGNORED_OPTIONS | _OVERLAY_OPTIONS
            settings["segmenter"] = self.segmenter_name
            if options.project is not None:
                settings["objects"] = read_project(parse_path("--project", options.project))["objects"]
        detector_options = replace(options, **{option_name: defaults[option_name] for option_name in ignored_names})
        return compute_job_fingerprint(detector_options, Role.AFFECTS_FRAMES, settings)
