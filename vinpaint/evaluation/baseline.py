"""Regression checks against the scores in an earlier JSON report."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vinpaint.errors import InputError
from vinpaint.evaluation.gates import CheckResult, Tolerance, create_clip_failure
from vinpaint.evaluation.metrics.catalog import SCORES, get_metric_name
from vinpaint.evaluation.report import REPORT_VERSION, ClipScores, ClipShape, GroupScores, ScoreValues
from vinpaint.execution.discovery import normalize_name
from vinpaint.media.ffmpeg_io import read_input_bytes
from vinpaint.utils.text import format_names

_REQUIRED_EQUAL_SETTINGS = ("protocol", "grow", "seed")
"""Scores are comparable only between runs that agree on these settings."""


class _BaselineClip(NamedTuple):
    scores: dict[str, float]
    shape: ClipShape


class Baseline:
    """The report at `path`. `tolerances`, keyed by score name, override the metrics' default tolerances."""

    def __init__(self, path: Path, tolerances: Mapping[str, Tolerance]) -> None:
        self.path = path
        self._label = f"--baseline {path}"
        self._tolerances = tolerances
        try:
            report = json.loads(read_input_bytes(path))
            self._job = report["job"]
            version = report["version"]
            if self._job not in ("eval", "benchmark"):
                raise InputError(
                    f"{self._label} is the report of the job {self._job!r}: give one that eval --json wrote"
                )
            if version != REPORT_VERSION:
                raise InputError(
                    f"{self._label} has format version {version!r}, but this program reads {REPORT_VERSION}"
                )
            self._settings = dict(report["settings"])
            self._clips = {normalize_name(clip["name"]): _parse_clip(clip) for clip in report["clips"]}
            self._group_scores = {normalize_name(group["name"]): _parse_scores(group) for group in report["groups"]}
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{self._label} is not a report that eval --json wrote: {reason}") from None
        self.score_names = set().union(*(clip.scores for clip in self._clips.values()), *self._group_scores.values())

    def match_run(
        self,
        job: str,
        settings: Mapping[str, Any],
        clip_shapes: Mapping[str, ClipShape],
        score_names: Collection[str],
        notify: Callable[[str], None],
    ) -> None:
        """Pair the baseline's clips with those of the run that the arguments describe, before anything is scored.

        Clips are paired by name, except that a single result is paired with a single baseline clip of any name.

        Raises:
            InputError: The run differs in job, settings or clip shape, or has no clip or score in common.
        """
        label = self._label
        if job != self._job:
            raise InputError(f"{label} was made {'with' if job == 'eval' else 'without'} --method, unlike this run")
        for key in _REQUIRED_EQUAL_SETTINGS:
            if (baseline_value := self._settings.get(key)) != (run_value := settings.get(key)):
                raise InputError(f"{label} was made with --{key} {baseline_value}, but this run has {run_value}")
        if job == "eval" and len(clip_shapes) == len(self._clips) == 1:
            self._clips = dict(zip(clip_shapes, self._clips.values(), strict=True))
        if self._clips.keys().isdisjoint(clip_shapes):
            raise InputError(f"{label} has none of these clips: {format_names(clip_shapes)}")
        for name, shape in clip_shapes.items():
            if name in self._clips and (baseline_shape := self._clips[name].shape) != shape:
                raise InputError(
                    f"{name} is {_format_shape(shape)}, but in {label} it is {_format_shape(baseline_shape)}"
                )
        if not any(name in score_names and self._get_tolerance(name) for name in self.score_names):
            raise InputError(f"{label} has none of this run's metrics")
        if unknown_score_names := self._tolerances.keys() - self.score_names:
            raise InputError(f"--tolerance: {label} has no {min(unknown_score_names)}")
        if new_clip_names := [name for name in clip_shapes if name not in self._clips]:
            notify(f"{label} does not have {format_names(new_clip_names)}, so those clips are not compared")

    def iter_checks(
        self, clips: list[ClipScores], groups: list[GroupScores], score_names: Collection[str]
    ) -> Iterator[CheckResult]:
        """Yield a check for each of `score_names` that the baseline has, and a failure for each missing clip."""
        summaries = {clip["name"]: clip["summary"] for clip in clips}
        for name, baseline_clip in self._clips.items():
            if name in summaries:
                yield from self._compare_scores(name, baseline_clip.scores, summaries[name], score_names)
            else:
                yield create_clip_failure(name, "baseline", "is in the baseline, but not in this run")
        group_score_names = [name for name in score_names if not SCORES[name].is_per_clip]
        for group in groups:
            baseline_scores = self._group_scores.get(group["name"], {})
            yield from self._compare_scores(group["name"], baseline_scores, group["summary"], group_score_names)

    def _compare_scores(
        self, row_name: str, baseline_scores: Mapping[str, float], scores: ScoreValues, score_names: Collection[str]
    ) -> Iterator[CheckResult]:
        for score_name in score_names:
            if score_name in baseline_scores and (tolerance := self._get_tolerance(score_name)):
                value = scores.get(score_name)
                limit = tolerance.compute_limit(score_name, baseline_scores[score_name], value)
                yield limit.check_value(row_name, value)

    def _get_tolerance(self, score_name: str) -> Tolerance | None:
        """Return the tolerance given for `score_name`, else the one given for its metric, else the default."""
        explicit_tolerance = self._tolerances.get(score_name) or self._tolerances.get(get_metric_name(score_name))
        default_amount = SCORES[score_name].default_tolerance
        return explicit_tolerance or (None if default_amount is None else Tolerance(default_amount))


def _parse_clip(clip: Any) -> _BaselineClip:
    return _BaselineClip(_parse_scores(clip), (int(clip["width"]), int(clip["height"]), int(clip["frames"])))


def _parse_scores(row: Any) -> dict[str, float]:
    """Return the measured scores of a clip or group. Unknown names, which a newer version may write, are ignored."""
    scores = {name: value for name, value in row["summary"].items() if name in SCORES and value is not None}
    for name, value in scores.items():
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"{name} of {row['name']} is {value!r}, not a number")
    return scores


def _format_shape(shape: ClipShape) -> str:
    width, height, frame_count = shape
    return f"{width}x{height} with {frame_count} frames"
