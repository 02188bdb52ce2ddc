"""Worker processes on this machine.

They are plain child processes. A `multiprocessing` pool would run the caller's script again, and would fail all its
tasks when one process died.
"""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock

from vinpaint.errors import JobError
from vinpaint.execution.workers.tasks import TaskResult
from vinpaint.utils.cores import THREAD_VARIABLES
from vinpaint.utils.threads import CORE_COUNT

SHUTDOWN_TIMEOUT_SECONDS = 20
"""The time that a stopped worker has to delete its temporary files."""
_MAX_ATTEMPTS = 2
# The parent handles the terminal's signals, so a worker ignores them before it imports any library.
_WORKER_SCRIPT = """
import gc, signal
for name in {"SIGINT", "SIGHUP"} & vars(signal).keys():
    signal.signal(getattr(signal, name), signal.SIG_IGN)
gc.set_threshold(200_000)
from vinpaint.execution.workers.server import serve_requests
serve_requests()
"""


class LocalWorkers:
    """`worker_count` child processes that divide the cores between them. One thread waits for each process."""

    def __init__(self, worker_count: int) -> None:
        self._workers = [_WorkerProcess(_create_environment(index, worker_count)) for index in range(worker_count)]
        self._thread_pool = ThreadPoolExecutor(worker_count)
        self._idle_workers = SimpleQueue[_WorkerProcess]()
        for worker in self._workers:
            self._idle_workers.put(worker)

    def count_workers(self) -> int:
        return len(self._workers)

    def submit(self, pickled_call: bytes) -> Future[TaskResult]:
        """Run `pickled_call`, a pickled callable without arguments, on the next idle worker."""

        def run_on_idle_worker() -> TaskResult:
            worker = self._idle_workers.get()
            try:
                return worker.run_call(pickled_call)
            finally:
                self._idle_workers.put(worker)

        return self._thread_pool.submit(run_on_idle_worker)

    def close(self) -> None:
        """Stop all workers, and kill any that has not exited after `SHUTDOWN_TIMEOUT_SECONDS`."""
        processes = [process for worker in self._workers if (process := worker.request_shutdown())]
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(SHUTDOWN_TIMEOUT_SECONDS)
            process.kill()
        self._thread_pool.shutdown()
        for worker in self._workers:
            worker.reap_process()


def _create_environment(worker_index: int, worker_count: int) -> dict[str, str]:
    """Return the environment of one worker. The first `CORE_COUNT % worker_count` workers get one more thread."""
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    if worker_count > 1:
        thread_count = CORE_COUNT // worker_count + (worker_index < CORE_COUNT % worker_count)
        environment |= dict.fromkeys(THREAD_VARIABLES, str(thread_count))
        environment["VINPAINT_WORKER"] = str(worker_index)
    return environment


class _WorkerProcess:
    """One child process, which is started by the first call and restarted after a crash."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._lock = Lock()
        self._is_shut_down = False
        self._process: subprocess.Popen[bytes] | None = None

    def run_call(self, pickled_call: bytes) -> TaskResult:
        """Send `pickled_call` to the process and return its result. A crash is retried once, in a new process."""
        for _ in range(_MAX_ATTEMPTS):
            with self._lock:
                if self._is_shut_down:
                    return TaskResult(error=JobError("the job was stopped"))
                self._process = self._process or subprocess.Popen(
                    [sys.executable, "-P", "-c", _WORKER_SCRIPT],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=self._environment,
                )
            assert self._process.stdin and self._process.stdout
            with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
                pickle.dump(pickled_call, self._process.stdin)
                self._process.stdin.flush()
                return pickle.load(self._process.stdout)
            exit_code = self.reap_process()
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
        return TaskResult(error=JobError(f"its worker crashed twice ({cause})"))

    def request_shutdown(self) -> subprocess.Popen[bytes] | None:
        """Close the process's standard input, which makes it exit. Return the process, or None if there is none."""
        with self._lock, suppress(OSError):
            self._is_shut_down = True
            if self._process and self._process.stdin:
                self._process.stdin.close()
        return self._process

    def reap_process(self) -> int:
        """Close the pipes of the process, wait for it to exit, and return its exit code."""
        if not (process := self._process):
            return 0
        with suppress(OSError), process:
            self._process = None
        return process.wait()
