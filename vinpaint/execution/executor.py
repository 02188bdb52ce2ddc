"""Execute the job for one clip: stage its outputs, open its checkpoint and workers, run it, and commit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from tempfile import mkdtemp
from typing import Protocol

import numpy as np

from vinpaint import methods
from vinpaint.config.declarations import Role
from vinpaint.config.options import AnyJobOptions, RestoreOptions
from vinpaint.config.paths import list_paths
from vinpaint.config.values import STANDARD_STREAM, resolve_work_parent
from vinpaint.errors import InputError
from vinpaint.execution import checkpoints
from vinpaint.execution.cache_directory import open_detection_cache, open_fill_cache
from vinpaint.execution.commits import validate_committed
from vinpaint.execution.discovery import describe_unused_footage
from vinpaint.execution.environment import ResumableEnvironment
from vinpaint.execution.fingerprints import compute_job_fingerprint
from vinpaint.execution.outputs import Output, Provenance, stage_outputs, validate_outputs
from vinpaint.execution.scratch import create_work_directory
from vinpaint.execution.workers import WorkerPool, create_worker_pool
from vinpaint.jobs.factory import create_job
from vinpaint.jobs.report import Report
from vinpaint.jobs.runner import JobRunner
from vinpaint.media import IMAGE_SUFFIXES
from vinpaint.media.decode.sequence_pattern import parse_sequence_pattern
from vinpaint.pipeline import FillCache
from vinpaint.utils.allocation import enable_buffer_reuse
from vinpaint.utils.precompilation import KernelGroup, compile_in_background
from vinpaint.utils.threads import DEFAULT_THREAD_COUNT


class OutputReceipt(Protocol):
    """A batch's record of the files that it wrote for one clip."""

    def validate_replaceable(self, outputs: Sequence[Output]) -> object:
        """Raise if `outputs` would replace a file that may not be replaced."""

    def find_stale_files(self, output: Output) -> Iterable[Path]:
        """Return the files of earlier runs that `output` supersedes."""

    def record_staged_outputs(
        self, outputs: Sequence[Output], staging_paths: Mapping[str, Path], /
    ) -> AbstractContextManager[None]:
        """Return a context that is entered once `outputs` are staged, and exited just before they are committed."""


class JobExecutor:
    """Executes the job that `options` describe. The constructor validates the options and writes nothing.

    A worker passes a caching `create_method`, and a batch passes the clip's `receipt`. `streamed_names` are the
    options whose paths are temporary stand-ins for `-`.
    """

    def __init__(
        self,
        options: AnyJobOptions,
        create_method: Callable[..., methods.Method] = methods.create_method,
        receipt: OutputReceipt | None = None,
        streamed_names: Sequence[str] = (),
    ) -> None:
        for path in list_paths(options, Role.SOURCE):
            validate_committed(path.parent if parse_sequence_pattern(path) else path)
        self._options = options
        self._create_method = create_method
        self._receipt = receipt
        self._streamed_names = streamed_names
        self._job = create_job(options)
        self._config = self._job.config
        self._outputs = [Output(**vars(spec)) for spec in self._job.outputs]
        self._clip_path = self._config.source if isinstance(self._config.source, Path) else None
        if receipt:
            receipt.validate_replaceable(self._outputs)
            self._provenance = Provenance(self._clip_path, True, receipt.find_stale_files)
        elif options.trim:  # It may re-render a range of a finished sequence, whose other frames must stay.
            self._provenance = Provenance(self._clip_path, find_stale_files=lambda _: [])
        else:
            self._provenance = Provenance(self._clip_path)

    def validate(self) -> None:
        """Raise the errors that `run` would raise before its long work, and write nothing."""
        validate_outputs(self._outputs, self._job.input_paths, self._options.overwrite)
        self._create_method(**self._config.method_arguments)

    def run(self) -> Report | np.ndarray:
        """Run the job, and commit its outputs if it succeeds."""
        enable_buffer_reuse()
        job = self._job
        outputs = self._outputs
        with (
            ExitStack() as checkpoint_stack,  # Exits last, so that the checkpoint is deleted only after the commit.
            stage_outputs(outputs, job.input_paths, self._options.overwrite, self._provenance) as staging_paths,
            self._receipt.record_staged_outputs(outputs, staging_paths) if self._receipt else nullcontext(),
            create_work_directory(self._select_work_parent()) as work_dir,
            self._compile_in_background(),
            self._spool_frames(work_dir),
        ):
            if not isinstance(job, JobRunner):
                return job.run(staging_paths, work_dir)
            method = self._create_method(**self._config.method_arguments)
            for notice in (*self._list_footage_notices(), *job.list_format_notices(), *self._list_output_notices()):
                self._config.notify(notice)
            job.settings |= dict.fromkeys(self._streamed_names, STANDARD_STREAM)
            cached_path = None if "clip" in self._streamed_names else self._clip_path
            fill_cache = open_fill_cache(self._config, method, cached_path)
            detection_cache = open_detection_cache(self._config, job.settings.get("segmenter"), cached_path)
            checkpoint = checkpoint_stack.enter_context(self._open_checkpoint(job, work_dir))
            with self._open_worker_pool(checkpoint, fill_cache, work_dir) as worker_pool:
                environment = ResumableEnvironment(
                    self._config, work_dir, staging_paths, checkpoint, worker_pool, fill_cache, detection_cache
                )
                return job.run(method, environment)

    def _compile_in_background(self) -> AbstractContextManager[None]:
        """Return a context in which missing kernels are compiled on every core, or on one under a memory limit."""
        groups: list[KernelGroup] = ["fill", "restore"] if isinstance(self._options, RestoreOptions) else ["fill"]
        return compile_in_background(groups, 0 if self._config.max_memory_bytes else DEFAULT_THREAD_COUNT - 1)

    def _spool_frames(self, work_dir: Path) -> AbstractContextManager[None]:
        """Return a context that spools decoded frames, unless `work_dir` may be remote or count as limited memory."""
        if self._config.max_memory_bytes or self._options.scheduler is not None:
            return nullcontext()
        return self._config.clip.spool_frames(work_dir / "frames")

    def _select_work_parent(self) -> Path:
        """Return the parent of the work directory. For a cluster it defaults to the shared storage of the output."""
        if self._options.scheduler is None or self._options.work_dir:
            return resolve_work_parent(self._options.work_dir)
        if not self._outputs:
            raise InputError("--scheduler needs an output, on storage that the workers share")
        nearest_ancestor, _ = self._outputs[0].list_existing_ancestors()[0]
        return nearest_ancestor

    def _open_checkpoint(self, job: JobRunner, work_dir: Path) -> AbstractContextManager[checkpoints.Checkpoint]:
        """Open the checkpoint. It stores results only for a long or distributed job from a path to an output."""
        options = self._options
        if self._clip_path is None or not self._outputs:
            return nullcontext(checkpoints.Checkpoint())
        if self._streamed_names:  # No later job can resume it, but workers return their results through it.
            has_workers = options.jobs > 1 or options.scheduler is not None
            return nullcontext(checkpoints.Checkpoint(Path(mkdtemp(dir=work_dir)) if has_workers else None))
        fingerprint = None
        if len(self._config.fill_range) >= checkpoints.MIN_CHECKPOINT_FRAMES or options.scheduler is not None:
            fingerprint = compute_job_fingerprint(options, Role.AFFECTS_FRAMES, job.settings)
        work_parent = resolve_work_parent(options.work_dir) if options.work_dir else None
        return checkpoints.open_checkpoint(self._outputs[0], work_parent, fingerprint)

    def _open_worker_pool(
        self, checkpoint: checkpoints.Checkpoint, fill_cache: FillCache | None, work_dir: Path
    ) -> AbstractContextManager[WorkerPool | None]:
        """Open the requested workers, if there is a checkpoint through which they can return their results."""
        options = self._options
        if checkpoint.directory is None or (options.jobs == 1 and options.scheduler is None):
            return nullcontext()
        input_paths = list_paths(options, Role.DEPENDENCY)
        directories = [checkpoint.directory, *([fill_cache.directory] if fill_cache else [])]
        return create_worker_pool(options.jobs, options.scheduler, work_dir, input_paths, directories)

    def _list_footage_notices(self) -> list[str]:
        """Return notices about the footage in the clip's directory that the job does not read."""
        if self._clip_path is None or not self._clip_path.is_dir():
            return []
        output_paths = [output.path for output in self._outputs]
        return describe_unused_footage(self._clip_path, [*self._job.input_paths, *output_paths])

    def _list_output_notices(self) -> list[str]:
        """Return notices about the images in the output directories that the job does not write."""
        notices = []
        for output in self._outputs:
            images = [path for path in output.list_other_entries() if path.suffix.lower() in IMAGE_SUFFIXES]
            if not images:
                continue
            resolved_inputs = (path.resolve() for path in self._job.input_paths)
            stale_files = set(self._provenance.find_stale_files(output)).difference(resolved_inputs)
            if stale_files:
                notices.append(f"{output.path}: {len(stale_files)} frames of an earlier run are deleted on success")
            if kept := [path for path in images if path not in stale_files]:
                notices.append(f"{output.path} keeps {len(kept)} images that are not this job's, from {kept[0].name}")
        return notices
