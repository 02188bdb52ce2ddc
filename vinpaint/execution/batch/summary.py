"""The JSON summary of a batch, with the outcome of each clip."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import vinpaint
from vinpaint.execution.batch.items import BatchItem

SUMMARY_VERSION = 1
"""Incremented when a field is removed or changes its meaning, but not when a field is added."""

type ClipStatus = Literal["done", "skipped", "failed", "planned"]


class ClipOutcome(TypedDict):
    """One entry of the summary's `clips`."""

    name: str
    clip: str
    outputs: list[str]
    status: ClipStatus
    error: str | None
    report: dict[str, Any] | None


class Summary(TypedDict):
    """The result of a batch. docs/batches.md describes each field."""

    version: int
    vinpaint: str
    job: str
    dry_run: bool
    path: str | None
    seconds: float
    done: int
    skipped: int
    failed: int
    planned: int
    notices: list[str]
    clips: list[ClipOutcome]


def create_outcome(
    item: BatchItem, status: ClipStatus, error: str | None = None, report: dict[str, Any] | None = None
) -> ClipOutcome:
    return {
        "name": item.name,
        "clip": str(item.inputs[0]),
        "outputs": list(map(str, item.outputs)),
        "status": status,
        "error": error,
        "report": report,
    }


def create_batch_summary(
    job_name: str, dry_run: bool, path: str | None, seconds: float, outcomes: list[ClipOutcome], notices: Sequence[str]
) -> Summary:
    """Return the summary of `outcomes`. `path` is the file that it will be written to, if any."""
    statuses = [outcome["status"] for outcome in outcomes]
    return {
        "version": SUMMARY_VERSION,
        "vinpaint": vinpaint.__version__,
        "job": job_name,
        "dry_run": dry_run,
        "path": path,
        "seconds": seconds,
        "done": statuses.count("done"),
        "skipped": statuses.count("skipped"),
        "failed": statuses.count("failed"),
        "planned": statuses.count("planned"),
        "notices": list(notices),
        "clips": outcomes,
    }
