"""Workers of a Dask cluster, which exchange files with the client through shared storage."""

import os
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import vinpaint
from vinpaint.errors import InputError, JobError
from vinpaint.execution.workers.local import SHUTDOWN_TIMEOUT_SECONDS
from vinpaint.execution.workers.tasks import TaskResult
from vinpaint.utils.cores import THREAD_VARIABLES

_CONNECT_TIMEOUT_SECONDS = 10
_NO_WORKER_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.2


class DaskWorkers:
    """A connection to the scheduler at `address`.

    The constructor waits for a worker. Each worker must run this version of vinpaint, be able to read `inputs`, and be
    able to write in `writable_directories`.
    """

    def __init__(self, address: str, inputs: Sequence[Path], writable_directories: Sequence[Path]) -> None:
        try:
            import distributed
        except ImportError as error:
            raise InputError("--scheduler needs Dask: install vinpaint with its 'cluster' extra") from error
        self._label = f"--scheduler {address}"
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{self._label}: cannot connect: {str(error).splitlines()[0]}") from error
        self._set_up_worker = _create_worker_setup(inputs, writable_directories)
        self._validated_addresses: set[str] = set()
        self._futures: list[Future[TaskResult]] = []
        self._last_worker_time = time.monotonic()
        try:
            while not self.count_workers():
                time.sleep(_POLL_INTERVAL_SECONDS)
        except BaseException:
            self._client.close()
            raise

    def count_workers(self) -> int:
        """Return the number of usable workers, after validating those that have joined or restarted.

        Raises:
            InputError: If a worker fails validation.
            JobError: If the connection is lost, or there has been no worker for `_NO_WORKER_TIMEOUT_SECONDS`.
        """
        if self._client.status != "running":
            raise JobError(f"{self._label}: the connection was lost")
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        if new_addresses := sorted(workers.keys() - self._validated_addresses):
            host_slots = _assign_host_slots(workers)
            messages = self._client.run(self._set_up_worker, host_slots, workers=new_addresses, on_error="ignore")
            for address, error_message in messages.items():
                if error_message:
                    raise InputError(f"{self._label}: the worker {address} {error_message}")
                self._validated_addresses.add(address)
        if worker_count := len(workers.keys() & self._validated_addresses):
            self._last_worker_time = time.monotonic()
        elif time.monotonic() - self._last_worker_time > _NO_WORKER_TIMEOUT_SECONDS:
            raise JobError(f"{self._label} has had no worker for {_NO_WORKER_TIMEOUT_SECONDS} seconds")
        return worker_count

    def submit(self, pickled_call: bytes) -> Future[TaskResult]:
        """Submit `pickled_call`. Only the worker unpickles it, so the scheduler does not need vinpaint."""
        future = self._client.get_executor(pure=False).submit(lambda data: pickle.loads(data)(), pickled_call)
        self._futures = [*(earlier for earlier in self._futures if not earlier.done()), future]
        return future

    def close(self) -> None:
        """Wait for the running tasks, which stop because the liveness file has been deleted, and disconnect."""
        wait(self._futures, SHUTDOWN_TIMEOUT_SECONDS if self._client.status == "running" else 0)
        self._client.close()


def _assign_host_slots(workers: Mapping[str, Mapping[str, Any]]) -> dict[str, tuple[int, int]]:
    """Return, by worker address, the worker's index on its host and the number of workers on that host."""
    addresses_by_host = defaultdict(list)
    for address, worker in sorted(workers.items(), key=lambda item: str(item[1]["name"])):
        addresses_by_host[worker["host"]].append(address)
    return {
        address: (index, len(addresses))
        for addresses in addresses_by_host.values()
        for index, address in enumerate(addresses)
    }


def _create_worker_setup(inputs: Sequence[Path], writable_directories: Sequence[Path]) -> Callable[..., str]:
    """Return a function that sets a worker's thread limits and returns why the worker is unusable, or else "".

    The function is nested so that it is pickled by value, and so runs on a worker that has no vinpaint.
    """
    client_version = vinpaint.__version__
    working_directory = Path.cwd()
    input_sizes = {
        working_directory / path: None if path.is_dir() else path.stat().st_size for path in inputs if path.exists()
    }
    directories = [working_directory / directory for directory in writable_directories]

    def set_up_worker(host_slots: dict[str, tuple[int, int]], dask_worker: object) -> str:
        try:
            worker_version = __import__("vinpaint").__version__
            if worker_version != client_version:
                return f"runs vinpaint {worker_version}, not {client_version}"
            from vinpaint.utils.cores import count_usable_cores
        except ImportError, AttributeError:
            return "has no vinpaint"
        worker_index, worker_count = host_slots[dask_worker.address]  # type: ignore[attr-defined]
        thread_count = os.environ.get("VINPAINT_THREADS") or str(max(count_usable_cores() // worker_count, 1))
        # Dask's nanny starts a worker with OMP_NUM_THREADS=1 and MKL_NUM_THREADS=1.
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, thread_count), VINPAINT_WORKER=str(worker_index))
        advice = "put it on storage that every machine mounts at the same path"
        for path, size in input_sizes.items():
            if not os.access(path, os.R_OK) or size not in (None, path.stat().st_size):
                return f"cannot read {path}: {advice}"
        for directory in directories:
            if not os.access(directory, os.W_OK | os.X_OK):
                return f"cannot write in {directory}: {advice}, and run the workers as the same user"
        return ""

    return set_up_worker
