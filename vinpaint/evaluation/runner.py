"""The steps that `evaluate` and `benchmark` share: select metrics, collect scores, apply gates and write reports."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vinpaint
from vinpaint.config.values import parse_file_path, parse_path, resolve_work_parent
from vinpaint.errors import InputError
from vinpaint.evaluation import gates
from vinpaint.evaluation.baseline import Baseline
from vinpaint.evaluation.comparison import Comparison
from vinpaint.evaluation.html_report import render_html_report
from vinpaint.evaluation.metrics import catalog
from vinpaint.evaluation.metrics.differences import MAX_PSNR
from vinpaint.evaluation.metrics.vfid import compute_frechet_distance
from vinpaint.evaluation.options import REPORT_FORMATS, EvaluationOptions
from vinpaint.evaluation.report import (
    REPORT_VERSION,
    ClipScores,
    ClipShape,
    EvaluationReport,
    GroupScores,
    ScoreValues,
    normalize_scores,
    summarize_frame_scores,
    summarize_performance,
)
from vinpaint.evaluation.report_formats import format_csv, format_json, format_junit
from vinpaint.evaluation.scoring import ClipMeasurements, ClipScorer, validate_frame_size
from vinpaint.evaluation.worst_frames import WorstFrameCollector
from vinpaint.execution.outputs import Output, stage_outputs
from vinpaint.execution.scratch import create_work_directory
from vinpaint.jobs.notices import NoticeLog
from vinpaint.jobs.report import to_json_value

_MIN_VFID_CLIP_COUNT = 2


class EvaluationRunner:
    """One evaluation. Inside `open_session`, score and record each clip, then call `finish_report`.

    The constructor validates the gates and metrics, and reads no clip.

    Args:
        job: "eval" or "benchmark".
        arguments: The job's arguments other than `options`, for the report's `settings`.
    """

    def __init__(
        self, job: str, arguments: Mapping[str, Any], options: EvaluationOptions, *, has_reference: bool, has_mask: bool
    ) -> None:
        self._job = job
        self.options = options
        self._limits = gates.parse_limits(options.minimum, options.maximum)
        tolerances = gates.parse_tolerances(options.tolerance)
        self._baseline = None
        if options.baseline is not None:
            self._baseline = Baseline(parse_path("--baseline", options.baseline), tolerances)

        requested_names = self._list_requested_scores(has_reference=has_reference, has_mask=has_mask)
        requested_names += [*(limit.score_name for limit in self._limits), *tolerances]
        performance_names = [name for name in requested_names if name in catalog.PERFORMANCE_METRICS]
        if job == "eval" and performance_names:
            raise InputError(f"{performance_names[0]} is measured only in a benchmark: give --method")
        self._metric_names = catalog.select_metrics(requested_names, has_reference=has_reference, has_mask=has_mask)
        self._score_names = catalog.list_metric_scores(self._metric_names, has_mask)
        if job == "benchmark":
            self._score_names += catalog.PERFORMANCE_METRICS

        settings = {**arguments, **options.get_recorded_values(), "metrics": self._metric_names}
        self._settings = {name: to_json_value(value) for name, value in settings.items()}
        self.notify = NoticeLog()
        self._clips: list[ClipScores] = []
        self._vfid_features: dict[tuple[str, str], list[np.ndarray]] = {}
        """Each clip's feature vectors, by group name and score name."""
        self._worst_frames = WorstFrameCollector()
        self._scored_frame_count = 0
        self._total_frame_count = 0

    @contextmanager
    def open_session(
        self, clip_shapes: Mapping[str, ClipShape], clips_per_group: int, input_files: Iterable[Path]
    ) -> Iterator[Path]:
        """Validate the clips and report paths, load the metrics' networks, and yield a work directory.

        The report files are committed only if the block exits without an exception.
        """
        options = self.options
        for name, (width, height, _) in clip_shapes.items():
            validate_frame_size(name, width, height, self._metric_names)
        if "vfid" in self._metric_names and clips_per_group < _MIN_VFID_CLIP_COUNT:
            raise InputError("vfid compares two sets of clips, so it needs a directory of at least two")
        if self._baseline:
            self._baseline.match_run(self._job, self._settings, clip_shapes, self._score_names, self.notify)
            input_files = [*input_files, self._baseline.path]
        report_paths = {f"--{name}": getattr(options, name) for name in REPORT_FORMATS}
        outputs = [
            Output(option, parse_file_path(option, path)) for option, path in report_paths.items() if path is not None
        ]
        work_parent = resolve_work_parent(options.work_dir)
        with (
            stage_outputs(outputs, input_files, options.overwrite) as self._staged_paths,
            create_work_directory(work_parent) as work_directory,
        ):
            self._scorer = ClipScorer(self._metric_names, options, work_directory)
            self._total_frame_count = sum(frame_count for _, _, frame_count in clip_shapes.values())
            self._advance_progress(0)
            yield work_directory

    def score_clip(self, comparison: Comparison) -> ClipMeasurements:
        measurements = self._scorer.score_clip(comparison, self._advance_progress)
        comparison.emit_notices(self.notify)
        return measurements

    def record_clip(
        self, group_name: str, comparison: Comparison, measurements: ClipMeasurements, performance: ScoreValues
    ) -> None:
        """Add a scored clip to the report. `performance` is empty outside a benchmark."""
        clip = self._append_clip_entry(comparison.name, group_name, comparison.shape)
        clip["summary"] = summarize_frame_scores([measurements.per_frame]) | performance
        clip["per_frame"] = measurements.per_frame
        for score_name, vectors in measurements.vfid_features.items():
            self._vfid_features.setdefault((group_name, score_name), []).append(vectors)
        if self.options.html is not None:
            self._worst_frames.add_clip(comparison, measurements.per_frame)

    def record_failure(self, clip_name: str, group_name: str, shape: ClipShape, error_message: str) -> None:
        """Add a clip that a method failed to fill."""
        clip = self._append_clip_entry(clip_name, group_name, shape)
        clip["error"] = error_message
        self._advance_progress(clip["frames"])

    def finish_report(self) -> EvaluationReport:
        """Summarize the recorded clips, apply the gates, and write the requested formats to their staged paths."""
        group_names = list(dict.fromkeys(clip["group"] for clip in self._clips))
        groups = [self._summarize_group(name) for name in group_names]
        self._clips.sort(key=lambda clip: group_names.index(clip["group"]))
        clip_series = [clip["per_frame"] for clip in self._clips]
        psnr_values = [value for series in clip_series for value in series.get("psnr", ())]
        if 0 < (exact_count := psnr_values.count(MAX_PSNR)) < len(psnr_values):
            self.notify(
                f"{exact_count} of {len(psnr_values)} frames match exactly, and lift the mean PSNR as {MAX_PSNR:g} dB"
            )
        checks = list(self._iter_checks(groups))
        report = EvaluationReport(
            version=REPORT_VERSION,
            vinpaint=vinpaint.__version__,
            job=self._job,
            settings=self._settings,
            notices=self.notify.messages,
            passed=all(check["passed"] for check in checks),
            checks=checks,
            summary=groups[0]["summary"] if len(groups) == 1 else summarize_frame_scores(clip_series),
            groups=groups,
            clips=self._clips,
        )
        formatters: dict[str, Callable[[EvaluationReport], str]] = {
            "--json": format_json,
            "--csv": format_csv,
            "--junit": format_junit,
            "--html": partial(render_html_report, worst_frames=self._worst_frames.frames_by_clip_name),
        }
        for option, path in self._staged_paths.items():
            path.write_text(formatters[option](report), encoding="utf-8", newline="")
        return report

    def _list_requested_scores(self, *, has_reference: bool, has_mask: bool) -> list[str]:
        """Return the scores in `--metrics`, else the baseline's, else the defaults and those with given weights."""
        options = self.options
        if texts := gates.split_option_values(options.metrics):
            return [catalog.parse_score_name("--metrics", text) for text in texts]
        default_names = catalog.list_default_metrics(has_reference=has_reference, has_mask=has_mask)
        if options.i3d_weights is not None:
            default_names.append("vfid")
        if options.vgg_weights is not None:
            default_names.append("lpips")
        return sorted(self._baseline.score_names) if self._baseline else default_names

    def _append_clip_entry(self, clip_name: str, group_name: str, shape: ClipShape) -> ClipScores:
        width, height, frame_count = shape
        clip = ClipScores(
            name=clip_name, group=group_name, width=width, height=height, frames=frame_count, summary={}, per_frame={}
        )
        self._clips.append(clip)
        return clip

    def _advance_progress(self, frame_count: int = 1) -> None:
        self._scored_frame_count += frame_count
        if self.options.progress:
            self.options.progress("score", self._scored_frame_count, self._total_frame_count)

    def _summarize_group(self, group_name: str) -> GroupScores:
        clips = [clip for clip in self._clips if clip["group"] == group_name and "error" not in clip]
        summary = summarize_frame_scores([clip["per_frame"] for clip in clips]) | summarize_performance(clips)
        for (feature_group_name, score_name), vectors in self._vfid_features.items():
            if feature_group_name == group_name:
                is_defined = len(vectors) >= _MIN_VFID_CLIP_COUNT
                summary[score_name] = compute_frechet_distance(*np.stack(vectors, axis=1)) if is_defined else None
        frame_count = sum(clip["frames"] for clip in clips)
        return GroupScores(name=group_name, frames=frame_count, summary=normalize_scores(summary))

    def _iter_checks(self, groups: list[GroupScores]) -> Iterator[gates.CheckResult]:
        for clip in self._clips:
            if "error" in clip:
                yield gates.create_clip_failure(clip["name"], "run", clip["error"])
        for limit in self._limits:
            for row in self._clips if catalog.SCORES[limit.score_name].is_per_clip else groups:
                yield limit.check_value(row["name"], row["summary"].get(limit.score_name))
        if self._baseline:
            yield from self._baseline.iter_checks(self._clips, groups, self._score_names)
