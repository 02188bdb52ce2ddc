"""A real Dask scheduler and two workers, on loopback."""

import os
import signal
import sys
from pathlib import Path

import pytest

import vinpaint
from tests.helpers.clips import snapshot_directory, write_video
from tests.helpers.dask_cluster import start_cluster
from vinpaint import InputError

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs SIGKILL, and /proc for a path that is not shared"
)


@pytest.fixture
def cluster(faulty_methods, tmp_path_factory):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with start_cluster(sys.executable, tmp_path_factory.mktemp("cluster"), environment, worker_count=2) as cluster:
        yield cluster


def test_a_cluster_validates_its_workers_and_recovers_from_a_crash(cluster, long_clip, scene, monkeypatch):
    address, workers = cluster
    initial_state = snapshot_directory(Path())
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"runs vinpaint .*, not 0\.0"):
        patch.setattr(vinpaint, "__version__", "0.0")
        vinpaint.inpaint("long.mp4", "out.mp4", scheduler=address, **long_clip)
    with Path("long.mp4").open("rb") as file, pytest.raises(InputError, match="cannot read /proc/self/fd"):
        vinpaint.inpaint(f"/proc/self/fd/{file.fileno()}", "out.mp4", scheduler=address, **long_clip)
    assert snapshot_directory(Path()) == initial_state

    vinpaint.inpaint("long.mp4", "expected.mp4", **long_clip)
    vinpaint.inpaint("long.mp4", "out.mp4", scheduler=address, **long_clip | {"method": "crashing-once"})
    assert Path("out.mp4").read_bytes() == Path("expected.mp4").read_bytes()
    assert {path.name for path in Path().glob("filled-by-*")} == {f"filled-by-{worker.pid}" for worker in workers}
    assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    assert not list(Path().glob(".vinpaint-*"))

    Path("in").mkdir()
    write_video(Path("in/a.mp4"), scene.frames)
    Path("in/bad.mp4").touch()
    summary = vinpaint.inpaint("in", "out/", scheduler=address, **long_clip)
    assert [clip["status"] for clip in summary["clips"]] == ["done", "failed"]
    assert vinpaint.inpaint("in", "out/", **long_clip, dry_run=True)["skipped"] == 1


def test_an_invalid_scheduler_address_is_rejected(long_clip):
    with pytest.raises(InputError, match="cannot connect"):
        vinpaint.inpaint("long.mp4", "out.mp4", scheduler="nonsense://", **long_clip)
