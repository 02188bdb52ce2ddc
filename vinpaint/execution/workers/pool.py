"""The worker pool, which distributes tasks over local processes or over a Dask cluster."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vinpaint.errors import JobError
from vinpaint.execution.workers.cluster import DaskWorkers
from vinpaint.execution.workers.local import LocalWorkers
from vinpaint.execution.workers.tasks import Task, TaskResult, run_task
from vinpaint.utils.threads import CORE_COUNT

PARENT_PROCESS_BYTES = 250 * 10**6
"""The memory reserved for the process that waits for the workers."""
_POLL_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerPool:
    """Runs tasks on `cluster` or, if that is None, on up to `process_count` local processes."""

    process_count: int
    cluster: DaskWorkers | None
    liveness_file: Path
    """Exists while the job runs. Tasks stop when it is deleted."""

    def run_tasks(
        self, tasks: Sequence[Task], on_poll: Callable[[], None], max_process_count: int | None = None
    ) -> Generator[tuple[int, TaskResult]]:
        """Yield the index and result of each task, in order of completion.

        Args:
            tasks: The tasks, which are submitted in order, one per idle worker.
            on_poll: Called before each wait for results, so at least every `_POLL_INTERVAL_SECONDS`.
            max_process_count: A further limit on local processes. It does not apply to a cluster.
        """
        pending = deque(enumerate(tasks))
        running: dict[Future[TaskResult], int] = {}
        with ExitStack() as stack:
            process_count = min(self.process_count, len(tasks), max_process_count or self.process_count)
            workers = self.cluster or stack.enter_context(closing(LocalWorkers(max(process_count, 1))))
            while pending or running:
                on_poll()
                idle_count = max(workers.count_workers(), 1) - len(running)
                for _ in range(min(idle_count, len(pending))):
                    index, task = pending.popleft()
                    pickled_call = pickle.dumps(partial(run_task, task, Path.cwd(), self.liveness_file))
                    running[workers.submit(pickled_call)] = index
                for future in wait(running, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                    yield running.pop(future), _get_result(future)


def _get_result(future: Future[TaskResult]) -> TaskResult:
    try:
        return future.result()
    except CancelledError:
        raise JobError("the scheduler cancelled the job, or the connection to the scheduler was lost") from None
    except Exception as error:  # Dask fails a task that repeatedly kills its workers.
        first_sentence = str(error).partition(". ")[0]
        return TaskResult(error=JobError(f"its worker failed: {type(error).__name__}: {first_sentence}"))


@contextmanager
def create_worker_pool(
    process_count: int,
    scheduler: str | None,
    work_directory: Path,
    inputs: Sequence[Path],
    output_directories: Sequence[Path],
) -> Iterator[WorkerPool]:
    """Yield a pool of local processes or, if `scheduler` is an address, of that Dask cluster's workers.

    Cluster workers must be able to read `inputs`, and to write in `output_directories` and `work_directory`.
    No other pool may use `work_directory`.
    """
    liveness_file = work_directory.absolute() / "running"
    with ExitStack() as stack:
        cluster = None
        if scheduler is not None:
            writable_directories = [*output_directories, work_directory]
            cluster = stack.enter_context(closing(DaskWorkers(scheduler, inputs, writable_directories)))
        liveness_file.touch()
        stack.callback(liveness_file.unlink)
        yield WorkerPool(min(process_count, CORE_COUNT), cluster, liveness_file)
