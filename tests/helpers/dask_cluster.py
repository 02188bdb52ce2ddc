"""A Dask cluster on the loopback interface."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager

_LOOPBACK_OPTIONS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@contextmanager
def start_cluster(python, directory, environment, worker_count):
    """Yield the scheduler's address and the worker processes, which are not restarted."""
    from distributed import Client

    scheduler_file = directory / "scheduler.json"
    with ExitStack() as stack:

        def start_process(*arguments):
            command = [python, "-m", "dask", *arguments, *_LOOPBACK_OPTIONS, "--scheduler-file", scheduler_file]
            process = subprocess.Popen(command, cwd=directory, env=environment | {"TMPDIR": str(directory)})
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start_process("scheduler", "--port", "0")
        workers = [start_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(worker_count)]
        while not scheduler_file.exists() or not scheduler_file.read_text().rstrip().endswith("}"):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(scheduler_file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=120)
        yield address, workers
