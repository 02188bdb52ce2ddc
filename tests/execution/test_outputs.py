"""Staging and committing of outputs, without any video."""

import errno
import os
import signal
import stat
import sys
from pathlib import Path

import pytest

from tests.helpers.clips import snapshot_directory
from vinpaint import InputError, JobError
from vinpaint.execution.outputs import Output, stage_outputs

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes or modes")
FRAME_NAMES = ["0.png", "1.png"]


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_file_output(path: str, option: str = "--output") -> Output:
    return Output(option, Path(path))


def create_directory_output(path: str, option: str = "--output") -> Output:
    return Output(option, Path(path), FRAME_NAMES)


def write_outputs(*outputs: Output, inputs=(), overwrite=False, before_commit=lambda: None) -> None:
    with stage_outputs(outputs, [Path(path) for path in inputs], overwrite) as staging:
        for output in outputs:
            for path in output.list_staged_files(staging[output.option]):
                path.write_bytes(b"new")
        before_commit()


def raise_interrupt() -> None:
    raise KeyboardInterrupt


def test_outputs_may_nest_and_their_parents_are_created(tmp_path):
    write_outputs(
        create_file_output("a/b/report.json", "--report"),
        create_directory_output("a/b/masks", "--save-mask"),
        create_directory_output("a/b"),
    )
    written = {Path(name).as_posix() for name, data in snapshot_directory(tmp_path).items() if data is not None}
    assert written == {"a/b/0.png", "a/b/1.png", "a/b/report.json", "a/b/masks/0.png", "a/b/masks/1.png"}


def test_a_failure_changes_no_files(tmp_path):
    Path("old.mp4").write_bytes(b"old")
    initial_state = snapshot_directory(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write_outputs(
            create_file_output("old.mp4"),
            create_directory_output("new/masks", "--save-mask"),
            create_directory_output(".", "--fill-layer"),
            overwrite=True,
            before_commit=raise_interrupt,
        )
    assert snapshot_directory(tmp_path) == initial_state


def test_an_existing_file_needs_overwrite():
    Path("out.mp4").write_bytes(b"old")
    with pytest.raises(InputError, match="--overwrite"):
        write_outputs(create_file_output("out.mp4"))
    write_outputs(create_file_output("out.mp4"), overwrite=True)
    assert snapshot_directory(Path()) == {"out.mp4": b"new"}


def test_overwriting_a_directory_keeps_its_other_files():
    Path("out").mkdir()
    for name in ("0.png", "7.png", "notes.txt"):
        Path("out", name).write_bytes(b"old")
    with pytest.raises(InputError, match="--overwrite"):
        write_outputs(create_directory_output("out"))
    write_outputs(create_directory_output("out"), overwrite=True)
    assert snapshot_directory(Path("out")) == {"0.png": b"new", "1.png": b"new", "7.png": b"old", "notes.txt": b"old"}


def test_an_empty_directory_needs_no_overwrite():
    Path(".DS_Store").write_bytes(b"old")
    write_outputs(create_directory_output("."))
    assert snapshot_directory(Path()) == {".DS_Store": b"old", "0.png": b"new", "1.png": b"new"}


def test_a_file_created_during_the_job_is_not_replaced():
    with pytest.raises(JobError, match="while this job ran"):
        write_outputs(create_file_output("out.mp4"), before_commit=lambda: Path("out.mp4").write_bytes(b"foreign"))
    assert snapshot_directory(Path()) == {"out.mp4": b"foreign"}


@posix_only
@pytest.mark.parametrize(
    "output",
    [
        create_file_output("in/0.png"),
        create_file_output("in/../in/0.png"),
        create_file_output("soft.png"),
        create_file_output("hard.png"),
        create_directory_output("linked"),
        create_directory_output("links"),
    ],
    ids=str,
)
def test_an_input_is_never_an_output(tmp_path, output):
    Path("in").mkdir()
    Path("links").mkdir()
    Path("in/0.png").write_bytes(b"input")
    Path("soft.png").symlink_to("in/0.png")
    Path("hard.png").hardlink_to("in/0.png")
    Path("linked").symlink_to("in")
    Path("links/1.png").symlink_to("../in/0.png")
    initial_state = snapshot_directory(tmp_path)
    with pytest.raises(InputError, match="would write to the input"):
        write_outputs(output, inputs=["in", "in/0.png"], overwrite=True)
    assert snapshot_directory(tmp_path) == initial_state


@pytest.mark.parametrize(
    "outputs",
    [
        (create_file_output("a.mp4"), create_file_output("./a.mp4", "--report")),
        (create_directory_output("a"), create_directory_output("a", "--save-mask")),
        (create_directory_output("a"), create_file_output("a/1.png", "--report")),
        (create_file_output("a.mp4"), create_directory_output("a.mp4/masks", "--save-mask")),
    ],
)
def test_two_outputs_cannot_share_a_path(outputs):
    with pytest.raises(InputError, match="the same path"):
        write_outputs(*outputs, overwrite=True)


@posix_only
@pytest.mark.parametrize(
    ("output", "message"),
    [
        (create_file_output("directory.mp4"), "is a directory"),
        (create_directory_output("plain"), "is not a directory"),
        (create_file_output("plain/a.mp4"), "is not a directory"),
        (create_file_output("pipe"), "not a regular file"),
        (create_file_output("n" * 300 + ".mp4"), "too long"),
    ],
)
def test_an_invalid_output_path_is_rejected(output, message):
    Path("directory.mp4").mkdir()
    Path("plain").touch()
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=message):
        write_outputs(output, overwrite=True)


@posix_only
def test_a_link_is_written_through_and_a_private_file_stays_private():
    Path("real.mp4").touch(0o600)
    Path("link.mp4").symlink_to("real.mp4")
    write_outputs(create_file_output("link.mp4"), overwrite=True)
    assert Path("link.mp4").is_symlink()
    assert Path("real.mp4").read_bytes() == b"new"
    assert stat.S_IMODE(Path("real.mp4").stat().st_mode) == 0o600


def test_an_unwritable_directory_is_rejected(monkeypatch):
    def deny_permission(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "mkdir", deny_permission)  # File modes do not restrict root, and CI often runs as root.
    with pytest.raises(InputError, match=r"cannot write --output out\.mp4: Permission denied"):
        write_outputs(create_file_output("out.mp4"))


@posix_only
def test_sigint_cannot_interrupt_the_commit(monkeypatch):
    def interrupt_and_replace(source: Path, target: Path) -> None:
        if target.name == FRAME_NAMES[0]:
            os.kill(os.getpid(), signal.SIGINT)
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", interrupt_and_replace)
    previous_handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background shell job ignores SIGINT.
    try:
        with pytest.raises(KeyboardInterrupt):
            write_outputs(create_directory_output("."))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert snapshot_directory(Path()) == {"0.png": b"new", "1.png": b"new"}


def test_a_concurrent_job_is_rejected_only_if_it_has_the_same_output():
    def run_concurrent_jobs():
        with pytest.raises(JobError, match="another job is writing"):
            write_outputs(create_file_output("a.mp4"), overwrite=True)
        write_outputs(create_file_output("b.mp4"))

    write_outputs(create_file_output("a.mp4"), before_commit=run_concurrent_jobs)
    assert snapshot_directory(Path()) == {"a.mp4": b"new", "b.mp4": b"new"}
