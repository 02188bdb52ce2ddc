"""The environment of a running job: it loads results from the checkpoint, and has workers compute missing ones."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vinpaint import pipeline
from vinpaint.detection.protocol import DetectionContext, DetectionResult, Detector
from vinpaint.execution.checkpoints import Checkpoint
from vinpaint.execution.detection_cache import DetectionCache
from vinpaint.execution.segments import DetectionSegment, FillSegment, create_fill_segments, split_detection_range
from vinpaint.execution.workers import PARENT_PROCESS_BYTES, WorkerPool
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.protocol import RenderFunction
from vinpaint.masks.store import MaskStore
lazy from vinpaint import restoration
lazy from vinpaint.restoration.defects import FrameDefects

_DETECTION_WORKER_BASE_BYTES = 300 * 2**20
"""The libraries that a worker loads to detect defects."""


@dataclass(frozen=True)
class ResumableEnvironment:
    """Implements `vinpaint.jobs.protocol.Environment`. Without `worker_pool`, all work is done in this process."""

    config: JobConfig
    work_dir: Path
    staging_paths: Mapping[str, Path]
    checkpoint: Checkpoint
    worker_pool: WorkerPool | None
    fill_cache: pipeline.FillCache | None
    detection_cache: DetectionCache | None

    def detect_objects(self, detector: Detector, context: DetectionContext, store: MaskStore) -> DetectionResult:
        name = detector.stored_name
        detect = partial(detector.detect, context, store)
        if self.detection_cache:
            detect = partial(self.detection_cache.load_or_detect, name, context.frames, store, detect)
        return self.checkpoint.load_or_detect(name, store, detect)

    def detect_defects(self, frame_range: range, kinds: Sequence[str], sensitivity: float) -> Generator[FrameDefects]:
        config = self.config
        segments = [
            DetectionSegment(segment_range, config.clip, kinds, sensitivity, self.checkpoint)
            for segment_range in split_detection_range(frame_range)
        ]

        def count_saved_frames() -> int:
            return sum(len(segment.frame_range) for segment in segments if segment.is_saved())

        if saved_count := count_saved_frames():
            config.notify(f"resuming: {saved_count} of {len(frame_range)} frames are already searched")
        frame_bytes = 2 * restoration.estimate_restoration_bytes(config.clip, config.max_memory_bytes)
        pending_segments = [segment for segment in segments if not segment.is_saved()]
        worker_bytes = _DETECTION_WORKER_BASE_BYTES + frame_bytes
        self._run_on_workers(pending_segments, worker_bytes, count_saved_frames, len(frame_range))
        for segment in segments:
            yield from segment.load_or_detect(self.work_dir)

    def open_journal(self, plan: pipeline.RenderPlan, render: RenderFunction) -> pipeline.Journal | None:
        config = self.config
        if self.checkpoint.directory is None or not plan.windows:
            return None
        journal = pipeline.Journal(self.checkpoint.directory, plan.windows, config.max_memory_bytes)
        total_count = sum(len(window.core) for window in plan.windows)
        if filled_count := journal.count_frames():
            config.notify(f"resuming: {filled_count} of {total_count} frames are already filled")
        if self.worker_pool:
            segments = create_fill_segments(config.clip, render, plan, journal, config.method_arguments)
            self._run_on_workers(segments, plan.peak_bytes, journal.count_frames, total_count)
        return journal

    def _run_on_workers(
        self,
        segments: Sequence[DetectionSegment | FillSegment],
        worker_bytes: int,
        count_done_frames: Callable[[], int],
        total_count: int,
    ) -> None:
        """Run `segments` on as many workers of `worker_bytes` each as fit into `--max-memory`.

        If that is a single local worker, do nothing: this process then does the work as it needs the results.
        """
        pool = self.worker_pool
        max_worker_count = len(segments)
        if (max_memory_bytes := self.config.max_memory_bytes) is not None:
            max_worker_count = min(max_worker_count, (max_memory_bytes - PARENT_PROCESS_BYTES) // worker_bytes)
        if not pool or not segments or (not pool.cluster and min(max_worker_count, pool.process_count) < 2):
            return

        def report_progress() -> None:
            self.config.report_progress("workers", count_done_frames(), total_count)

        with closing(pool.run_tasks(segments, report_progress, max_worker_count)) as results:
            for index, (_, error) in results:
                if error:
                    frame_range = segments[index].frame_range
                    raise type(error)(f"frames {frame_range[0]} to {frame_range[-1]}: {error}")
        report_progress()
