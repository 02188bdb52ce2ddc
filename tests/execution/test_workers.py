"""The environment of a worker process."""

import os
import pickle
from contextlib import closing
from functools import partial
from types import SimpleNamespace

from vinpaint.execution.workers import cluster, local


def test_a_worker_does_not_read_its_calls_from_the_standard_input():
    """On Windows, a thread that is blocked on descriptor 0 blocks the loading of libraries."""
    with closing(local.LocalWorkers(1)) as workers:
        status = workers.submit(pickle.dumps(partial(os.fstat, 0))).result()
    assert os.path.samestat(status, os.stat(os.devnull))  # noqa: PTH116


def test_the_thread_limits_of_a_dask_nanny_are_replaced(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"})
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr("vinpaint.utils.cores.read_cpu_quota", lambda: 8)
    set_up_worker = cluster._create_worker_setup([], [])
    assert set_up_worker({"worker": (0, 2)}, SimpleNamespace(address="worker")) == ""
    assert os.environ["MKL_NUM_THREADS"] == os.environ["OMP_NUM_THREADS"] == os.environ["VINPAINT_THREADS"] == "4"
