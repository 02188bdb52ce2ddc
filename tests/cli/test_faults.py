"""Real processes that are stopped, killed, run concurrently, or out of disk space."""

import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import vinpaint
from tests.helpers.clips import decode_video, snapshot_directory, write_images

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

JOB_ARGUMENTS = "inpaint clip --mask masks --fill-layer layer/ --save-mask saved/ --report report.json --overwrite"

# Runs the real entry point, which after its third frame prints "paused" and waits for a line on stdin.
PAUSE_SCRIPT = """
import select, signal, sys
from vinpaint.cli import main, terminal

def progress(self, stage, done, total):
    if (stage, done) == ("fill", 3):
        print("paused", flush=True)
        # Poll, because a signal that arrives just before a blocking read is not handled until the read returns.
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            pass

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # In case the tests run under nohup.
terminal._ProgressDisplay.update_progress = progress
main()
"""

# When progress reaches `trigger`, files are limited to 100 bytes, so that writes fail as they do on a full disk.
FULL_DISK_SCRIPT = """
import resource
from vinpaint.cli import main, terminal

def progress(self, stage, done, total):
    if (stage, done) == {trigger}:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

terminal._ProgressDisplay.update_progress = progress
main()
"""


@contextmanager
def start_paused_job(output: str):
    command = [sys.executable, "-c", PAUSE_SCRIPT, *JOB_ARGUMENTS.split(), "-o", output]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stdout.readline() == "paused\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def snapshot_visible_files(directory: Path) -> dict:
    return {name: data for name, data in snapshot_directory(directory).items() if ".vinpaint-" not in name}


@pytest.mark.parametrize(
    ("name", "exit_code", "output"), [("SIGINT", 130, "out.mp4"), ("SIGTERM", 143, "out/"), ("SIGHUP", 129, "new.mp4")]
)
def test_signal_leaves_all_files_unchanged(working_directory, scene, name, exit_code, output):
    Path("out.mp4").write_bytes(b"old")
    write_images(working_directory / "out", scene.truth)
    before = snapshot_directory(working_directory)
    with start_paused_job(output) as process:
        process.send_signal(getattr(signal, name))
        assert process.wait() == exit_code
        assert process.stderr.read().endswith(f"stopped: interrupted by {name}\n")
    assert snapshot_directory(working_directory) == before
    assert not snapshot_directory(Path(tempfile.gettempdir()))


def test_killed_job_leaves_no_output_and_the_next_job_deletes_its_files(working_directory):
    before = snapshot_directory(working_directory)
    temporary_directory = Path(tempfile.gettempdir())
    with start_paused_job("out.mp4") as process:
        process.kill()
    assert snapshot_visible_files(working_directory) == before != snapshot_directory(working_directory)
    assert snapshot_directory(temporary_directory)
    vinpaint.inpaint("clip", "another.mp4", mask="masks")
    assert snapshot_directory(working_directory).keys() - before.keys() == {"another.mp4"}
    assert not snapshot_directory(temporary_directory)


def test_concurrent_job_on_the_same_output_fails(working_directory):
    with start_paused_job("out.mp4") as first:
        command = [sys.executable, "-m", "vinpaint.cli", *JOB_ARGUMENTS.split(), "-o", "out.mp4"]
        second = subprocess.run(command, capture_output=True, text=True)
        assert (second.returncode, second.stderr) == (1, "error: another job is writing out.mp4\n")
        first.communicate("\n")
    assert first.returncode == 0
    assert len(decode_video(working_directory / "out.mp4")) == 8
    assert snapshot_visible_files(working_directory) == snapshot_directory(working_directory)


@pytest.mark.parametrize(
    ("trigger", "output", "failed_target"), [(("survey", 1), "out/", "work files"), (("fill", 8), "out.mp4", "out.mp4")]
)
def test_full_disk_fails_with_the_path_and_changes_nothing(working_directory, trigger, output, failed_target):
    vinpaint.inpaint("clip", output, mask="masks")
    before = snapshot_directory(working_directory)
    arguments = ["inpaint", "clip", "--mask", "masks", "-o", output, "--overwrite"]
    result = subprocess.run(
        [sys.executable, "-c", FULL_DISK_SCRIPT.format(trigger=trigger), *arguments], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: cannot write {failed_target}")
    assert "Traceback" not in result.stderr
    assert snapshot_directory(working_directory) == before
    assert not snapshot_directory(Path(tempfile.gettempdir()))
