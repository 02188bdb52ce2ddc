"""Recovery after a process is killed during a commit or an atomic write."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import pytest

import vinpaint
from tests.helpers.clips import snapshot_directory
from vinpaint import InputError
from vinpaint.execution.outputs import Output, Provenance, stage_outputs
from vinpaint.execution.scratch import clean_abandoned_directories
from vinpaint.utils.files import write_atomically

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def changes_file_tree(event, arguments):
    return event in {"os.rename", "os.remove", "os.rmdir"} or (event == "open" and arguments[2] & os.O_CREAT)


def run_until_killed(function, should_kill):
    """Run `function` in a child that gets SIGKILL before the first audit event for which `should_kill` is true."""
    if (pid := os.fork()) == 0:
        try:
            sys.addaudithook(lambda *event: should_kill(*event) and os.kill(os.getpid(), signal.SIGKILL))
            function()
            os._exit(0)
        finally:
            os._exit(1)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert exit_code in (0, -signal.SIGKILL)
    return exit_code != 0


def write_outputs(data, frame_count, overwrite=True, before_commit=lambda: None):
    names = [f"{index}.png" for index in range(frame_count)]
    outputs = [Output("-o", Path("out"), names), Output("-m", Path("saved/masks"), names), Output("-r", Path("r.json"))]
    with stage_outputs(outputs, [], overwrite, Provenance(Path("clip.mp4"))) as staging:
        for output in outputs:
            for file in output.list_staged_files(staging[output.option]):
                file.write_bytes(data)
        before_commit()


def read_files():
    return {
        name: data for name, data in snapshot_directory(Path()).items() if data is not None and ".vinpaint/" not in name
    }


def list_expected_files(data, frame_count):
    frames = [f"{directory}/{index}.png" for directory in ("out", "saved/masks") for index in range(frame_count)]
    return dict.fromkeys([*frames, "r.json"], data) | {"out/notes.txt": b"foreign"}


@pytest.fixture
def prepare_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It is slow, and makes no difference to SIGKILL.

    def create_job_directory(name):
        (tmp_path / name / "out").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name)
        Path("out/notes.txt").write_bytes(b"foreign")
        write_outputs(b"old", 3)

    return create_job_directory


def kill_at_second_frame():
    def should_kill(event, arguments):
        return event == "os.rename" and str(arguments[1]).endswith("out/1.png")

    assert run_until_killed(lambda: write_outputs(b"newer", 2), should_kill)
    assert [Path(f"out/{index}.png").read_bytes() for index in range(3)] == [b"newer", b"old", b"old"]


def test_a_kill_at_any_step_is_recovered_to_all_old_or_all_new_outputs(prepare_directory):
    def write_until_step(step):
        event_counters = []
        return run_until_killed(
            lambda: write_outputs(b"newer", 2, before_commit=lambda: event_counters.append(count())),
            lambda *event: event_counters and changes_file_tree(*event) and next(event_counters[0]) == step,
        )

    old_files = list_expected_files(b"old", 3)
    new_files = list_expected_files(b"newer", 2)
    is_new_by_step = []
    for step in count():
        prepare_directory(str(step))
        if not write_until_step(step):
            break
        # Any one of the output directories is enough to complete them all.
        directories = [Path("out"), Path("saved/masks"), Path()]
        clean_abandoned_directories(directories[step % 3])
        recovered_files = {name: data for name, data in read_files().items() if ".vinpaint-" not in name}
        assert recovered_files in (old_files, new_files), step
        is_new_by_step.append(recovered_files == new_files)
        write_outputs(b"last", 1)
        assert read_files() == list_expected_files(b"last", 1), step
    assert is_new_by_step == sorted(is_new_by_step)
    assert set(is_new_by_step) == {False, True}


def test_a_rejected_rerun_completes_the_commit_and_keeps_later_edits(prepare_directory):
    prepare_directory("job")
    kill_at_second_frame()
    with pytest.raises(InputError, match="partly written"):
        vinpaint.inpaint("out", "again/", boxes=["1,1,2,2"])
    Path("saved/masks/0.png").write_bytes(b"edited")
    Path("saved/masks/2.png").write_bytes(b"edited")
    with pytest.raises(InputError, match="--overwrite"):
        write_outputs(b"last", 2, overwrite=False)
    edits = {"saved/masks/0.png": b"edited", "saved/masks/2.png": b"edited"}
    assert {name: data for name, data in read_files().items() if ".vinpaint-" not in name} == (
        list_expected_files(b"newer", 2) | edits
    )


def test_a_failed_rename_is_completed_later(prepare_directory, monkeypatch):
    def replace_or_fail(source, target):
        if target.name == "1.png":
            raise PermissionError
        os.replace(source, target)  # noqa: PTH105

    prepare_directory("job")
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(Path, "replace", replace_or_fail)
        write_outputs(b"newer", 2)
    for directory in "out", "saved/masks", ".":
        clean_abandoned_directories(Path(directory))
    assert read_files() == list_expected_files(b"newer", 2)


@pytest.mark.parametrize("field", ["target", "deleted"])
def test_a_plan_cannot_modify_files_outside_its_directory(prepare_directory, field):
    prepare_directory("job")
    kill_at_second_frame()
    Path("2.png").hardlink_to("out/2.png")
    (path,) = Path("out").glob(".vinpaint-*/.commit-plan-1.json")
    plan = json.loads(path.read_text())
    path.write_text(json.dumps(plan | {field: ".." if field == "target" else {"../2.png": plan["deleted"]["2.png"]}}))
    clean_abandoned_directories(Path("out"))
    assert Path("2.png").exists()


@pytest.mark.parametrize("next_run", ["write", "cleanup"])
def test_the_partial_file_of_a_killed_write_is_deleted(tmp_path, next_run):
    def write_file(data):
        with write_atomically(tmp_path / "state") as temporary_path:
            temporary_path.write_bytes(data)

    write_file(b"complete")
    assert run_until_killed(lambda: write_file(b"partial"), lambda event, _: event == "os.rename")
    assert b"partial" in snapshot_directory(tmp_path).values()
    if next_run == "write":
        write_file(b"complete")
    else:
        clean_abandoned_directories(tmp_path)
    assert snapshot_directory(tmp_path) == {"state": b"complete"}


def test_a_write_in_progress_survives_a_cleanup_and_another_write(tmp_path):
    with write_atomically(tmp_path / "state") as first:
        first.write_bytes(b"first")
        clean_abandoned_directories(tmp_path)
        with write_atomically(tmp_path / "state") as second:
            second.write_bytes(b"second")
    assert snapshot_directory(tmp_path) == {"state": b"first"}
