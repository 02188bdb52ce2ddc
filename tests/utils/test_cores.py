import math
import os

import pytest

from vinpaint.utils import cores

V1_FILES = {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/job", {"pod/cpu.max": "50000 100000\n", "pod/job/cpu.max": "300000 100000\n"}, 0.5),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1a2b", V1_FILES, 1.5),
        ("1:cpu:/\n0::/", V1_FILES | {"cpu/cpu.cfs_quota_us": "-1\n"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_quota_is_the_lowest_among_the_ancestor_groups(tmp_path, membership, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if membership:
        (tmp_path / "membership").write_text(membership)
    assert cores.read_cpu_quota(tmp_path, tmp_path / "membership") == expected


@pytest.mark.parametrize(
    ("environment", "affinity_count", "quota", "expected"),
    [
        ({}, 16, math.inf, None),
        ({}, 4, math.inf, "4"),
        ({}, 16, 1.5, "2"),
        ({"VINPAINT_THREADS": "3"}, 16, 1.5, "3"),
        ({"OMP_NUM_THREADS": "1"}, 4, math.inf, "1"),
    ],
)
def test_thread_pools_are_passive_and_fit_the_cores(monkeypatch, environment, affinity_count, quota, expected):
    monkeypatch.setattr(os, "environ", dict(environment))
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "process_cpu_count", lambda: affinity_count)
    monkeypatch.setattr(cores, "read_cpu_quota", lambda: quota)
    cores.configure_thread_pools()
    assert os.environ.get("OMP_NUM_THREADS") == expected
    assert os.environ["OMP_WAIT_POLICY"] == "PASSIVE"
