"""Resolve a job's shared options against its clip."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vinpaint.config.declarations import Role, list_option_specs
from vinpaint.config.frame_range import FrameRangeResolver
from vinpaint.config.options import RESULT_OUTPUT_NAMES, JobOptions
from vinpaint.config.quantities import parse_memory, parse_rate
from vinpaint.errors import InputError
from vinpaint.jobs.inputs import open_source, parse_path_or_array
from vinpaint.jobs.notices import NoticeLog
from vinpaint.jobs.report import Stopwatch
from vinpaint.media import Clip
from vinpaint.media.size_limit import SizeLimit
from vinpaint.utils.allocation import share_heap_between_threads


@dataclass(frozen=True)
class JobConfig:
    """The options of one job, its opened clip, and the notice log and stopwatch that its parts share."""

    options: JobOptions
    source: Path | np.ndarray
    clip: Clip
    fill_range: range
    """The frames from `--start` to `--end`."""
    max_memory_bytes: int | None
    notify: NoticeLog
    stopwatch: Stopwatch

    @property
    def output_range(self) -> range:
        """The frames that are written."""
        return self.fill_range if self.options.trim else range(self.clip.frame_count)

    @property
    def clip_paths(self) -> list[Path]:
        return [*([self.source] if isinstance(self.source, Path) else []), *self.clip.input_files]

    @property
    def method_arguments(self) -> dict[str, Any]:
        """The keyword arguments of `methods.create_method`."""
        options = self.options
        return {
            "name": options.method,
            "depth_model": None if options.depth_model is None else os.fspath(options.depth_model),
            "weights": None if options.weights is None else os.fspath(options.weights),
            "device": options.device,
            "max_memory_bytes": self.max_memory_bytes,
            "picture_pixels": self.clip.width * self.clip.height,
        }

    def resolve_settings(self, mask_settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value of each option as it takes effect, for the report and the checkpoint's fingerprint."""
        specs = list_option_specs(type(self.options), ~Role.CALLBACK)
        return {
            **{spec.name: getattr(self.options, spec.name) for spec in specs},
            "clip": self.source,
            "start": self.fill_range[0],
            "end": self.fill_range[-1],
            "max_memory": self.max_memory_bytes,
            **mask_settings,
        }

    def report_progress(self, stage: str, done_count: int, total_count: int) -> None:
        if self.options.progress:
            self.options.progress(stage, done_count, total_count)


def create_job_config(options: JobOptions, *, requires_output: bool = True) -> JobConfig:
    """Read the clip's headers and resolve `options`. With `requires_output`, a path needs a result output."""
    stopwatch = Stopwatch()
    notify = NoticeLog()
    source = parse_path_or_array("CLIP", options.clip)
    if isinstance(source, np.ndarray):
        _validate_array_options(options)
    elif requires_output and all(getattr(options, name) is None for name in RESULT_OUTPUT_NAMES):
        raise InputError(f"an output path is needed, as the clip is a path: {source}")
    max_memory_bytes = None if options.max_memory is None else parse_memory(options.max_memory)
    fps = None if options.fps is None else parse_rate(options.fps)
    if max_memory_bytes:
        share_heap_between_threads()  # Before a decoder starts its threads.
    clip = open_source(source, fps, SizeLimit(max_memory_bytes))
    if fps is not None and fps != clip.frame_rate:
        notify(f"--fps is ignored: {source} keeps its own timing")
    resolver = FrameRangeResolver(clip.times_seconds.tolist(), clip.frame_rate, clip.start_timecode)
    fill_range = resolver.resolve_range(options.start, options.end)
    return JobConfig(options, source, clip, fill_range, max_memory_bytes, notify, stopwatch)


def _validate_array_options(options: JobOptions) -> None:
    if options.jobs > 1 or options.scheduler is not None or options.dry_run:
        raise InputError("jobs, scheduler and dry_run need a clip that is a path")
    if options.output is not None:
        raise InputError("a clip given as an array is returned as an array: leave out the output path")
    if options.codec or options.preset or options.crf is not None:
        raise InputError("a clip given as an array is not encoded: leave out codec, crf and preset")
