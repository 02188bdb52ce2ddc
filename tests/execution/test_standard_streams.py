"""`-` as the clip and as the output."""

import os
import subprocess
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import decode_video, write_video
from vinpaint import InputError, JobError

OPTIONS = {"mask": "masks", "method": "sltpvi"}


@pytest.fixture
def redirect_streams(monkeypatch):
    """Return a function that replaces `sys.stdin` or `sys.stdout` by a path or a descriptor, and returns the file."""
    files = []

    def redirect_stream(name, file):
        files.append(open(file, "r" if name == "stdin" else "w"))  # noqa: SIM115, PTH123
        monkeypatch.setattr(sys, name, files[-1])
        return files[-1]

    yield redirect_stream
    for file in files:
        file.close()


def read_planes(path):
    return np.array([frame.to_ndarray() for frame in decode_video(Path(path))])


@pytest.mark.parametrize(
    ("suffix", "codec", "demuxer"),
    [(".y4m", "rawvideo", "yuv4mpegpipe"), (".nut", "rawvideo", "nut"), (".mkv", "ffv1", "matroska,webm")],
)
def test_streams_keep_the_format_and_give_the_result_of_files(
    working_directory, scene, redirect_streams, suffix, codec, demuxer
):
    source = write_video(Path(f"source{suffix}"), scene.frames, codec, rate=Fraction(30000, 1001))
    vinpaint.inpaint(source, "expected.mkv", lossless=True, **OPTIONS)
    redirect_streams("stdin", source)
    redirect_streams("stdout", "piped")
    report = vinpaint.inpaint("-", "-", **OPTIONS)
    assert (report["settings"]["clip"], report["settings"]["output"], report["notices"]) == ("-", "-", [])
    with av.open("piped") as container:
        assert container.format.name == demuxer
        assert container.streams.video[0].guessed_rate == Fraction(30000, 1001)
    assert_array_equal(read_planes("piped"), read_planes("expected.mkv"))
    assert not list(Path(tempfile.gettempdir()).iterdir())


def test_command_reads_and_writes_pipes_and_prints_only_to_stderr(working_directory, scene):
    source = write_video(Path("source.mp4"), scene.frames)
    command = [sys.executable, "-m", "vinpaint.cli", "inpaint", "-", "--mask", "masks", "-o", "-", "--format", "y4m"]
    result = subprocess.run(command, input=source.read_bytes(), capture_output=True, check=True)
    header, _, frames = result.stdout.partition(b"\n")
    assert header.startswith(b"YUV4MPEG2 W96 H64 F25:1")
    assert len(frames) == 8 * (len(b"FRAME\n") + 96 * 64 * 3 // 2)


def test_failed_job_writes_nothing_and_names_the_stream(working_directory, scene, redirect_streams):
    source = write_video(Path("source.y4m"), scene.frames, "rawvideo")
    source.write_bytes(source.read_bytes()[:-100])
    redirect_streams("stdin", source)
    redirect_streams("stdout", "piped")
    with pytest.raises(InputError, match=r"^the standard input is truncated"):
        vinpaint.inpaint("-", "-", **OPTIONS)
    assert not Path("piped").stat().st_size


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("existing.mp4", {}, "already exists"),
        ("-", {"format": "mp4"}, "expected one of mkv, nut, y4m"),
        ("out.mp4", {"seed": -1}, "--seed"),
        ("out.mp4", {"dry_run": True}, "--dry-run needs paths"),
    ],
)
def test_invalid_options_leave_the_input_unread(working_directory, redirect_streams, output, options, message):
    Path("existing.mp4").write_text("data")
    stream = redirect_streams("stdin", "existing.mp4")
    with pytest.raises(InputError, match=message):
        vinpaint.inpaint("-", output, **OPTIONS, **options)
    assert stream.read() == "data"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("name", "clip", "output"), [("stdin", "-", "out.mp4"), ("stdout", "clip", "-")])
def test_terminal_is_refused(working_directory, redirect_streams, name, clip, output):
    controller, terminal = os.openpty()
    redirect_streams(name, terminal)
    with pytest.raises(InputError, match="is a terminal"):
        vinpaint.inpaint(clip, output, **OPTIONS)
    os.close(controller)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a closed pipe without a write")
@pytest.mark.parametrize("closing_stage", ["survey", "fill"])
def test_closed_pipe_stops_the_job(working_directory, redirect_streams, closing_stage):
    reader, writer = os.pipe()
    redirect_streams("stdout", writer)
    calls = []

    def close_reader(stage, done_count, total_count):
        calls.append((stage, done_count))
        if calls[-1] == (closing_stage, total_count):
            os.close(reader)

    with pytest.raises(JobError, match="has closed it"):
        vinpaint.inpaint("clip", "-", progress=close_reader, **OPTIONS)
    assert calls[-1] == (closing_stage, 8)


def test_stopped_long_job_keeps_nothing_to_resume(long_clip, redirect_streams, caplog):
    redirect_streams("stdin", "long.mp4")

    def stop_halfway(stage, done_count, _):
        if stage == "fill" and done_count == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vinpaint.inpaint("-", "out.mp4", progress=stop_halfway, **long_clip)
    assert not list(Path().glob(".vinpaint*"))
    assert "resumes" not in caplog.text
