"""Execution of a batch: skip the clips that are up to date, run the others on workers, and write the summary."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from vinpaint.config.declarations import Role
from vinpaint.config.options import AnyJobOptions, JobOptions
from vinpaint.config.paths import list_paths
from vinpaint.config.quantities import parse_memory
from vinpaint.config.values import resolve_work_parent, validate_process_count
from vinpaint.errors import InputError, VinpaintError
from vinpaint.execution.batch.items import Batch, BatchItem
from vinpaint.execution.batch.receipts import SUMMARY_RECEIPT_NAME, Receipt
from vinpaint.execution.batch.summary import ClipOutcome, ClipStatus, Summary, create_batch_summary, create_outcome
from vinpaint.execution.executor import JobExecutor
from vinpaint.execution.fingerprints import compute_input_fingerprint, compute_job_fingerprint
from vinpaint.execution.outputs import Output, stage_outputs, validate_outputs
from vinpaint.execution.scratch import clean_abandoned_directories, create_work_directory, translate_unwritable
from vinpaint.execution.workers import PARENT_PROCESS_BYTES, StopCheck, create_worker_pool, get_cached_method
from vinpaint.jobs import report
from vinpaint.utils.files import STATE_DIRECTORY
from vinpaint.utils.text import escape_unprintable
from vinpaint.utils.threads import CORE_COUNT, map_in_threads

_MEGABYTE = 10**6
_MIN_WORKER_BYTES = 500 * _MEGABYTE
"""The worker count is reduced until each worker's part of `--max-memory` is at least this."""
_CLIPS_PER_MEGABYTE = 100
"""The parent process holds each clip's options, task and outcome."""

_log = logging.getLogger("vinpaint")


def run_batch(batch: Batch, options: JobOptions) -> Summary:
    """Run the job on each item of `batch`, with the shared `options`, and write and return the summary.

    A clip's failure is recorded in the summary. It is raised only if all clips fail because of one shared setting.
    """
    validate_process_count(options.jobs)
    stopwatch = report.Stopwatch()
    runner = _BatchRunner(batch, options)
    for notice in batch.notices:
        _log.warning("%s", escape_unprintable(notice))
    if options.dry_run or batch.state_directory is None:
        outcomes = runner.run_items(resolve_work_parent(None), scheduler=None)
        return create_batch_summary(
            options.job_name, True, None, stopwatch.read_seconds()["total"], outcomes, batch.notices
        )

    output = Output("--report", batch.summary_path or batch.state_directory / "summary.json")
    receipt = Receipt(
        batch.state_directory / SUMMARY_RECEIPT_NAME,
        fingerprint="",
        outputs=[],
        overwrite=options.overwrite or not batch.summary_path,
        input_directories=_select_input_directories(batch, [output.path]) if batch.summary_path else [],
    )
    validate_outputs([output], [batch.source], overwrite=True)
    receipt.validate_replaceable([output])
    with _create_directories([batch.state_directory, *runner.output_directories]):
        # Completing an interrupted commit makes its clip up to date, so that it is skipped.
        for path in {*runner.output_directories, *(path for item in batch.items for path in item.outputs)}:
            clean_abandoned_directories(path)
        outcomes = runner.run_items(batch.state_directory, options.scheduler)
        seconds = stopwatch.read_seconds()["total"]
        summary = create_batch_summary(options.job_name, False, str(output.path), seconds, outcomes, batch.notices)
        with stage_outputs([output], (), overwrite=True) as staging, receipt.record_staged_outputs([output], staging):
            report.write_report(summary, staging["--report"])
    return summary


@dataclass(frozen=True)
class ClipTask:
    """The worker task that runs the job on one clip."""

    options: AnyJobOptions
    receipt: Receipt | None
    dry_run: bool

    def __call__(self, check_stop: StopCheck) -> dict[str, Any] | None:
        """Return the job's report without its `frames`.

        The result is None for a dry run, and for a retry whose first worker died after it had committed the outputs.
        """
        receipt = self.receipt
        if receipt and receipt.is_up_to_date():
            return None
        options = replace(self.options, jobs=1, scheduler=None, dry_run=False, progress=check_stop)
        if receipt and receipt.read() is not None:
            options = replace(options, overwrite=True)  # The receipt decides which files may be replaced.
        executor = JobExecutor(options, get_cached_method, receipt)
        if self.dry_run:
            executor.validate()
            return None
        return {name: value for name, value in cast(report.Report, executor.run()).items() if name != "frames"}


class _BatchRunner:
    """Runs the items of one batch, and collects and logs their outcomes."""

    def __init__(self, batch: Batch, options: JobOptions) -> None:
        self._batch = batch
        self._options = options
        self._items = batch.items
        self.output_directories = {path.parent for item in self._items for path in item.outputs}
        self._shared_inputs = set.intersection(*(set(item.inputs) for item in self._items))
        self._compute_input_fingerprint = cache(compute_input_fingerprint)
        self._outcomes: dict[int, ClipOutcome] = {}
        self._deferred_errors: list[tuple[BatchItem, InputError]] | None = []
        """Unlogged errors that a shared setting may have caused. None once a clip has shown the settings are valid."""

        self._worker_count = min(options.jobs, CORE_COUNT, len(self._items))
        self._worker_max_memory = options.max_memory
        self._reserved_bytes = PARENT_PROCESS_BYTES + len(self._items) // _CLIPS_PER_MEGABYTE * _MEGABYTE
        if options.max_memory is not None and options.scheduler is None:
            available_bytes = max(parse_memory(options.max_memory) - self._reserved_bytes, _MEGABYTE)
            self._worker_count = min(self._worker_count, max(available_bytes // _MIN_WORKER_BYTES, 1))
            self._worker_max_memory = available_bytes // self._worker_count

    def run_items(self, work_parent: Path, scheduler: str | None) -> list[ClipOutcome]:
        """Return the outcome of each item, in order. The pool's work directory is created in `work_parent`."""
        pending_tasks = {}
        with closing(map_in_threads(self._create_task, self._items)) as tasks:
            for index, (item, task) in enumerate(zip(self._items, tasks, strict=True)):
                if task:
                    pending_tasks[index] = task
                elif item.error_message:
                    self._record_failure(index, InputError(item.error_message))
                else:
                    self._record_success(index, create_outcome(item, "skipped"))
        if pending_tasks:
            self._run_tasks(pending_tasks, work_parent, scheduler)
        errors = self._deferred_errors
        if errors and len({_strip_output_paths(item, error) for item, error in errors}) == 1:
            raise errors[0][1]
        self._log_deferred_errors()
        return [self._outcomes[index] for index in range(len(self._items))]

    def _create_task(self, item: BatchItem) -> ClipTask | None:
        """Return the task for `item`, or None if `item` is up to date or has an `error_message`."""
        options = replace(item.options, max_memory=self._worker_max_memory, progress=None)
        receipt = None
        if self._batch.state_directory and item.outputs:
            receipt = Receipt(
                item.outputs[0].parent / STATE_DIRECTORY / f"{item.outputs[0].name}.receipt",
                compute_job_fingerprint(
                    options, Role.AFFECTS_OUTPUTS, fingerprint_input=self._compute_input_fingerprint
                ),
                item.outputs,
                options.overwrite,
                _select_input_directories(self._batch, item.outputs),
            )
        if item.error_message or (receipt and receipt.is_up_to_date()):
            return None
        return ClipTask(options, receipt, self._options.dry_run)

    def _run_tasks(self, tasks: Mapping[int, ClipTask], work_parent: Path, scheduler: str | None) -> None:
        """Run `tasks`, which are keyed by item index, and record each outcome as it arrives."""
        item_indices = list(tasks)
        dry_run = self._options.dry_run
        success_status: ClipStatus = "planned" if dry_run else "done"
        inputs = {path for task in tasks.values() for path in list_paths(task.options, Role.DEPENDENCY)}
        directories = sorted(self.output_directories)
        with ExitStack() as stack:
            work_directory = stack.enter_context(create_work_directory(work_parent))
            pool = stack.enter_context(
                create_worker_pool(self._worker_count, scheduler, work_directory, sorted(inputs), directories)
            )
            results = stack.enter_context(closing(pool.run_tasks(list(tasks.values()), self._report_progress)))
            for task_index, (job_report, error) in results:
                index = item_indices[task_index]
                if error:
                    self._record_failure(index, error)
                else:
                    self._record_success(index, create_outcome(self._items[index], success_status, report=job_report))
            self._report_progress()

    def _report_progress(self) -> None:
        if callback := self._options.progress:
            callback("clips", len(self._outcomes), len(self._items))

    def _record_success(self, index: int, outcome: ClipOutcome) -> None:
        self._outcomes[index] = outcome
        self._log_deferred_errors()
        job_report = outcome["report"] or {}
        for detection in job_report.get("finds", ()):
            _log.info("%s: %s", outcome["name"], report.format_detection(detection), extra={"kind": "found"})
        for notice in job_report.get("notices", ()):
            if notice not in self._batch.notices:
                _log.warning("%s: %s", outcome["name"], notice)

    def _record_failure(self, index: int, error: VinpaintError) -> None:
        """Record `error`, and log it unless a shared setting may be its cause. A single clip's error is raised."""
        item = self._items[index]
        if self._batch.state_directory is None:
            raise error
        if self._worker_max_memory != self._options.max_memory and str(error).startswith("--max-memory"):
            reserved_megabytes = self._reserved_bytes // _MEGABYTE
            error = type(error)(
                f"{error}, for each worker ({self._worker_count} here), plus {reserved_megabytes} MB for their parent"
            )
        self._outcomes[index] = create_outcome(item, "failed", str(error))
        if not isinstance(error, InputError):
            self._log_deferred_errors()
        elif self._deferred_errors is not None and not self._is_item_specific(item, error):
            self._deferred_errors.append((item, error))
            return
        _log.error("%s: %s", item, error, extra={"kind": "failed"})

    def _is_item_specific(self, item: BatchItem, error: InputError) -> bool:
        """Return whether `error` comes from the matching of `item`'s inputs, or names its clip or an unshared input."""
        item_inputs = [item.clip, *(set(item.inputs) - self._shared_inputs)]
        message = _strip_output_paths(item, error)
        return bool(item.error_message) or any(str(path) in message for path in item_inputs)

    def _log_deferred_errors(self) -> None:
        """Log the deferred errors, and stop deferring."""
        for item, error in self._deferred_errors or ():
            _log.error("%s: %s", item, error, extra={"kind": "failed"})
        self._deferred_errors = None


def _select_input_directories(batch: Batch, outputs: Iterable[Path]) -> list[Path]:
    """Return the entries of `batch.input_directories` that contain one of `outputs`."""
    targets = [path.resolve() for path in outputs]
    return [path for target in targets for path in (target, *target.parents) if path in batch.input_directories]


def _strip_output_paths(item: BatchItem, error: Exception) -> str:
    """Return the message of `error` without `item`'s output paths, so that different items' messages compare equal."""
    message = str(error)
    for path in item.outputs:
        message = message.replace(os.path.realpath(path), "").replace(str(path), "")
    return message


@contextmanager
def _create_directories(directories: Iterable[Path]) -> Iterator[None]:
    """Create `directories`. On exit, delete crashed workers' temporary files, and new directories that are empty."""
    requested = {directory.absolute() for directory in directories}
    created = {path for directory in requested for path in (directory, *directory.parents) if not path.exists()}
    try:
        for directory in sorted(requested):
            with translate_unwritable(f"in {directory}"):
                directory.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for directory in filter(Path.is_dir, requested):
            clean_abandoned_directories(directory)
        for directory in sorted(created, reverse=True):
            with suppress(OSError):
                directory.rmdir()
