"""Execution of tasks in other processes, on this machine or on a Dask cluster."""

from vinpaint.execution.workers.pool import PARENT_PROCESS_BYTES, WorkerPool, create_worker_pool
from vinpaint.execution.workers.tasks import StopCheck, Task, TaskResult, get_cached_method

__all__ = [
    "PARENT_PROCESS_BYTES",
    "StopCheck",
    "Task",
    "TaskResult",
    "WorkerPool",
    "create_worker_pool",
    "get_cached_method",
]
