"""The number of cores that this process may use, and the settings that keep native thread pools within it."""

import math
import os
from contextlib import suppress
from pathlib import Path

THREAD_VARIABLES = "VINPAINT_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"
"""The variables that limit thread counts. For torch, MKL_NUM_THREADS takes precedence over OMP_NUM_THREADS."""
_PASSIVE_WAIT_SETTINGS = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER": "0",
    "OPENCV_THREAD_POOL_ACTIVE_WAIT_MAIN": "0",
}
"""An idle thread that spins keeps the thread for which it waits off the core, when other programs are running."""
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")


def read_cpu_quota(root: Path = _CGROUP_ROOT, membership_path: Path = _CGROUP_MEMBERSHIP_PATH) -> float:
    """Return the lowest CPU quota, in cores, of this process's Linux cgroup and its ancestors, or infinity."""
    quotas = [math.inf]
    with suppress(OSError):
        for line in os.fsdecode(membership_path.read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                mount = root
                file_names = ["cpu.max"]
            elif "cpu" in controllers.split(","):  # cgroup v1
                mount = root / "cpu"
                file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            # In a container the group's own directory may be mounted as the root, which is the last ancestor.
            for ancestor in (Path(group), *Path(group).parents):
                directory = mount / ancestor.relative_to("/")
                with suppress(OSError, ValueError):  # The file is missing, or the quota is "max".
                    quota, period = map(int, b" ".join((directory / name).read_bytes() for name in file_names).split())
                    quotas += [quota / period] if quota > 0 else []
    return min(quotas)


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the quota allow, rounded up."""
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota()))


def find_thread_limit() -> int:
    """Return VINPAINT_THREADS, or else `count_usable_cores()`, or 0 if that is the whole machine."""
    setting = os.environ.get("VINPAINT_THREADS", "")
    if setting.isdecimal() and int(setting):
        return int(setting)
    core_count = count_usable_cores()
    return core_count if core_count < (os.cpu_count() or 1) else 0


def configure_thread_pools() -> None:
    """Set the environment variables that OpenMP and OpenCV read as they load. Those that are already set are kept."""
    settings = dict(_PASSIVE_WAIT_SETTINGS)
    if thread_limit := find_thread_limit():
        settings |= dict.fromkeys(("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), str(thread_limit))
    for name, value in settings.items():
        os.environ.setdefault(name, value)
