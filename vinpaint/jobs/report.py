"""The JSON report of a job. docs/report.md describes each field."""

import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

import vinpaint
from vinpaint.detection.protocol import Detection, FrameWarning
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip
from vinpaint.pipeline import RenderedFrame

REPORT_VERSION = 1
"""Incremented when a field is removed or changes its meaning, but not when one is added."""
_MAX_LEAST_CERTAIN_FRAMES = 10
_MIN_LEAST_CERTAIN_SPACING_FRAMES = 12
"""Closer frames tend to show the same artifact."""


class FrameEntry(TypedDict):
    index: int
    hole_pixels: int
    found: float | None
    confidence: float | None
    repairs: dict[str, int]
    defects: NotRequired[dict[str, int]]
    repeats: NotRequired[bool]


class DetectionEntry(TypedDict):
    kind: str
    name: str
    box: list[int]
    first: int
    last: int
    seconds: list[float]
    skipped: NotRequired[bool]


class MethodRange(TypedDict):
    method: str
    first: int
    last: int


class Report(TypedDict):
    version: int
    vinpaint: str
    job: str
    settings: dict[str, Any]
    clip: dict[str, Any]
    notices: list[str]
    cuts: list[int]
    concealed_frames: list[int]
    copied_frames: int
    seconds: dict[str, float]
    stage_seconds: dict[str, float]
    peak_memory_bytes: int | None
    frames: list[FrameEntry]
    repairs: dict[str, int]
    stretches: list[MethodRange]
    least_certain: list[int]
    reused_frames: NotRequired[int]
    defects: NotRequired[dict[str, int]]
    corrected_frames: NotRequired[int]
    finds: NotRequired[list[DetectionEntry]]
    warnings: NotRequired[list[FrameWarning]]


class Stopwatch:
    """Accumulates wall time by stage name."""

    def __init__(self) -> None:
        self._start_time = time.perf_counter()
        self._stage_seconds: dict[str, float] = {}

    @contextmanager
    def measure(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self._stage_seconds[stage] = self._stage_seconds.get(stage, 0) + time.perf_counter() - start_time

    def read_seconds(self) -> dict[str, float]:
        """Return the time of each stage, and under "total" the time since construction."""
        return round_seconds({**self._stage_seconds, "total": time.perf_counter() - self._start_time})


def round_seconds(stage_seconds: Mapping[str, float]) -> dict[str, float]:
    return {stage: round(float(seconds), 4) for stage, seconds in stage_seconds.items()}


def create_empty_report(
    job_name: str, settings: Mapping[str, Any], clip: Clip, notices: list[str], stopwatch: Stopwatch
) -> Report:
    """Return the report of a job that has rendered no frame."""
    return {
        "version": REPORT_VERSION,
        "vinpaint": vinpaint.__version__,
        "job": job_name,
        "settings": {name: to_json_value(value) for name, value in settings.items()},
        "clip": {
            "width": clip.width,
            "height": clip.height,
            "frames": clip.frame_count,
            "frame_rate": str(clip.frame_rate),
            "interlaced": bool(clip.interlaced),
        },
        "notices": notices,
        "cuts": [],
        "concealed_frames": [],
        "copied_frames": 0,
        "seconds": stopwatch.read_seconds(),
        "stage_seconds": {},
        "peak_memory_bytes": get_peak_memory_bytes(),
        "repairs": {},
        "stretches": [],
        "least_certain": [],
        "frames": [],
    }


def create_frame_entry(rendered: RenderedFrame) -> FrameEntry:
    return {
        "index": int(rendered.index),
        "hole_pixels": int(rendered.hole_pixel_count),
        "found": _round_fraction(rendered.found),
        "confidence": _round_fraction(rendered.confidence),
        "repairs": rendered.repairs,
    }


def _round_fraction(fraction: float | None) -> float | None:
    return None if fraction is None else round(float(fraction), 4)


def sum_counts(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for count in counts:
        total.update(count)
    return dict(total)


def find_method_ranges(entries: Iterable[FrameEntry]) -> list[MethodRange]:
    """Return each range of consecutive frames in which a method filled at least one pixel."""
    method_ranges: list[MethodRange] = []
    latest_ranges: dict[str, MethodRange] = {}
    for entry in entries:
        for method in entry["repairs"]:
            if method not in latest_ranges or latest_ranges[method]["last"] < entry["index"] - 1:
                latest_ranges[method] = {"method": method, "first": entry["index"], "last": 0}
                method_ranges.append(latest_ranges[method])
            latest_ranges[method]["last"] = entry["index"]
    return method_ranges


def find_least_certain_frames(entries: Iterable[FrameEntry]) -> list[int]:
    """Return the indices of well-spaced frames with the highest `(1 - confidence) * hole_pixels`, highest first."""
    uncertainties = {
        entry["index"]: (1 - entry["confidence"]) * entry["hole_pixels"]
        for entry in entries
        if entry["confidence"] is not None
    }
    selected_indices: list[int] = []
    for index in sorted(uncertainties, key=lambda index: -uncertainties[index]):
        is_spaced = all(abs(index - selected) >= _MIN_LEAST_CERTAIN_SPACING_FRAMES for selected in selected_indices)
        if is_spaced and len(selected_indices) < _MAX_LEAST_CERTAIN_FRAMES:
            selected_indices.append(index)
    return selected_indices


def create_detection_entry(detection: Detection, geometry: DisplayGeometry, clip: Clip) -> DetectionEntry:
    start_seconds = clip.times_seconds[detection.first]
    end_seconds = clip.times_seconds[detection.last] + 1 / clip.frame_rate
    return {
        "kind": detection.kind,
        "name": detection.name,
        "box": geometry.to_display_box(detection.rect),
        "first": int(detection.first),
        "last": int(detection.last),
        "seconds": [round(float(start_seconds), 3), round(float(end_seconds), 3)],
    }


def format_detection(entry: DetectionEntry) -> str:
    """Return one line such as `object car at 10,20,30,40, frames 0-24 (0.00 to 1.00 s)`."""
    title = entry["name"] if entry["name"].startswith(entry["kind"]) else f"{entry['kind']} {entry['name']}".strip()
    box = ",".join(map(str, entry["box"]))
    start_seconds, end_seconds = entry["seconds"]
    title = f"{title} (skipped)" if entry.get("skipped") else title
    return f"{title} at {box}, frames {entry['first']}-{entry['last']} ({start_seconds:.2f} to {end_seconds:.2f} s)"


def to_json_value(value: object) -> object:
    """Convert an option's value to JSON types. An array is represented by its shape."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return f"array {value.shape}"
    if isinstance(value, Mapping):
        return {str(key): to_json_value(element) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(element) for element in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def get_peak_memory_bytes() -> int | None:
    """Return this process's peak resident size, or None where the standard library cannot read it (Windows)."""
    if sys.platform == "linux":  # On Linux, getrusage also counts the program that started this one.
        match = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return int(match[1]) * 1024 if match else None
    elif sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    else:
        return None


def write_report(report: Mapping[str, object], path: Path) -> None:
    with path.open("w", encoding="ascii") as file:
        json.dump(report, file, indent=1)
        file.write("\n")
