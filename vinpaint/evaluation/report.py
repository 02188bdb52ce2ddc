"""The schema of the JSON evaluation report, and the aggregation of scores into its summaries."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NotRequired, TypedDict

from vinpaint.evaluation.gates import SCORE_DECIMALS, CheckResult
from vinpaint.evaluation.metrics.catalog import SCORES

REPORT_VERSION = 1
"""Incremented when a field is removed or changes its meaning, but not when one is added."""

ALL_CLIPS_GROUP = "all clips"

type ScoreValues = dict[str, float | None]
"""One value per score name. None means that the score could not be measured."""
type ScoreSeries = dict[str, list[float | None]]
"""One value per frame for each score name."""
type ClipShape = tuple[int, int, int]
"""The width, height and frame count."""


class ClipScores(TypedDict):
    name: str
    group: str
    width: int
    height: int
    frames: int
    summary: ScoreValues
    per_frame: ScoreSeries
    error: NotRequired[str]


class GroupScores(TypedDict):
    name: str
    frames: int
    summary: ScoreValues


class EvaluationReport(TypedDict):
    """docs/eval.md describes each field."""

    version: int
    vinpaint: str
    job: str
    settings: dict[str, Any]
    notices: list[str]
    passed: bool
    checks: list[CheckResult]
    summary: ScoreValues
    groups: list[GroupScores]
    clips: list[ClipScores]


def round_score(value: float | None) -> float | None:
    return None if value is None else round(float(value), SCORE_DECIMALS)


def normalize_scores(scores: Mapping[str, float | None]) -> ScoreValues:
    """Return `scores` rounded and in report order."""
    return {name: round_score(scores[name]) for name in SCORES if name in scores}


def summarize_frame_scores(clip_series: Sequence[ScoreSeries]) -> ScoreValues:
    """Return each score's mean over all measured frames of all clips. `outside` takes the maximum instead."""
    summary: ScoreValues = {}
    for name in {name for series in clip_series for name in series}:
        values = drop_missing_values(value for series in clip_series for value in series.get(name, ()))
        aggregate = max if name == "outside" else fmean
        summary[name] = aggregate(values) if values else None
    return normalize_scores(summary)


def summarize_performance(clips: Sequence[ClipScores]) -> ScoreValues:
    """Return the total time, overall frame rate and maximum memory of those `clips` that a benchmark timed."""
    timed_clips = [clip for clip in clips if "seconds" in clip["summary"]]
    if not timed_clips:
        return {}
    total_seconds = sum(drop_missing_values(clip["summary"]["seconds"] for clip in timed_clips))
    peak_memory_mb = max(drop_missing_values(clip["summary"]["memory_mb"] for clip in timed_clips), default=None)
    frame_count = sum(clip["frames"] for clip in timed_clips)
    return {"seconds": total_seconds, "fps": frame_count / total_seconds, "memory_mb": peak_memory_mb}


def drop_missing_values(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
