"""Test the peak resident memory of subprocesses, which includes FFmpeg's buffers, and failed allocations."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import Scene, write_video
from vinpaint.media.decode.video_clip import VideoClip
from vinpaint.media.decode.video_decoder import decode_packets
from vinpaint.media.ffmpeg_io import open_input
from vinpaint.utils.allocation import OUT_OF_MEMORY_MESSAGE

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")

WIDTH = 1280
HEIGHT = 720
FRAME_BYTES = WIDTH * HEIGHT * 3 // 2
SHORT_FRAME_COUNT = 240  # Enough windows for the queues to fill.
LONG_FRAME_COUNT = 480
LIMIT_BYTES = 480 * 10**6

# getrusage would also count the parent, whose peak a child inherits.
MEASURED_MAIN = """
from pathlib import Path
from vinpaint.cli import main
try:
    main()
finally:
    print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""

# After the analysis pass, the address space cannot grow.
LIMITED_MAIN = """
import resource
from vinpaint.cli import main, terminal

def progress(self, stage, done, total):
    if (stage, done) == ("fill", 0):
        resource.setrlimit(resource.RLIMIT_AS, (0, 0))

terminal._ProgressDisplay.update_progress = progress
main()
"""


def write_panning_clip(path: Path, frame_count: int) -> Path:
    """Encode frame by frame, so that the test process does not hold the clip either."""
    texture = cv2.resize(Scene.create(1, 240, 72).truth[0, ..., 0], (WIDTH + frame_count, HEIGHT))
    samples = np.full((HEIGHT * 3 // 2, WIDTH), 128, np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast"}, width=WIDTH, height=HEIGHT)
        for index in range(frame_count):
            samples[:HEIGHT] = texture[:, index : index + WIDTH]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(samples.copy(), "yuv420p")))
        container.mux(stream.encode())
    return path


def measure_peak_bytes(clip: Path, *options: str, fill_options: str = "--box 600,300,8,8 --method sltpvi") -> int:
    arguments = f"inpaint {clip.name} {fill_options} --preset ultrafast -o out.mp4 --overwrite".split()
    command = [sys.executable, "-c", MEASURED_MAIN, *arguments, *options]
    environment = os.environ | {"VINPAINT_THREADS": "2"}  # The minimum that a job needs depends on it.
    result = subprocess.run(command, cwd=clip.parent, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return int(result.stdout) * 1024


@pytest.fixture(scope="module")
def short_clip(tmp_path_factory):
    # Fill the kernel cache, or the first child's peak would include the compiler.
    vinpaint.inpaint(Scene.create().truth, boxes=["40,20,8,8"], method="sltpvi")
    return write_panning_clip(tmp_path_factory.mktemp("memory") / "short.mp4", SHORT_FRAME_COUNT)


@pytest.fixture(scope="module")
def short_peak_bytes(short_clip):
    return measure_peak_bytes(short_clip)


@linux_only
def test_memory_does_not_grow_with_the_length(tmp_path, short_peak_bytes):
    long_peak_bytes = measure_peak_bytes(write_panning_clip(tmp_path / "long.mp4", LONG_FRAME_COUNT))
    extra_frame_bytes = (LONG_FRAME_COUNT - SHORT_FRAME_COUNT) * FRAME_BYTES
    assert long_peak_bytes - short_peak_bytes < extra_frame_bytes / 4


@linux_only
def test_max_memory_is_respected(short_clip, short_peak_bytes):
    assert measure_peak_bytes(short_clip, "--max-memory", str(LIMIT_BYTES)) <= LIMIT_BYTES < short_peak_bytes


@linux_only
def test_max_memory_is_respected_with_a_watermark_across_a_still_frame(tmp_path, short_clip):
    image = cv2.resize(Scene.create(1, 240, 120).truth[0], (854, 480))
    mask = np.zeros((480, 854), np.uint8)
    mask[np.arange(480) % 60 > 40, 8:-8] = 255
    cv2.imwrite(tmp_path / "mask.png", mask)
    clip = write_video(tmp_path / "still.mp4", np.stack([image] * 30), preset="ultrafast")
    limit_bytes = 730 * 10**6
    assert measure_peak_bytes(clip, "--max-memory", str(limit_bytes), fill_options="--mask mask.png") <= limit_bytes


@pytest.mark.parametrize(
    ("frame_count", "max_memory", "expected_pass_count"), [(8, None, 1), (8, "2GB", 2), (200, None, 2)]
)
def test_analysis_caches_frames_only_of_a_short_clip_without_a_limit(
    working_directory, monkeypatch, frame_count, max_memory, expected_pass_count
):
    write_video(working_directory / "in.mp4", Scene.create(frame_count).truth, preset="ultrafast")
    decode_frames = VideoClip._decode_frames
    last_frames = []

    def record_frames(self, frames):
        for frame in decode_frames(self, frames):
            if frame.index == frame_count - 1:
                last_frames.append(frame)
            yield frame

    monkeypatch.setattr(VideoClip, "_decode_frames", record_frames)
    vinpaint.inpaint(
        "in.mp4", "out.mp4", boxes=["40,20,8,8@0-0"], method="sltpvi", max_memory=max_memory, reencode=True
    )
    assert len(last_frames) == expected_pass_count


def allocate_with_numpy():
    np.empty(2**60, np.uint8)


def allocate_with_opencv():
    cv2.resize(np.zeros((2, 2, 4)), (2**26, 2**26))


def allocate_in_a_reader():
    try:
        raise av.error.MemoryError(12, "Cannot allocate memory")
    except av.FFmpegError:
        raise vinpaint.InputError("the file is damaged") from None


def start_oversized_thread():
    stack_size = threading.stack_size(2**60)
    try:
        threading.Thread().start()
    finally:
        threading.stack_size(stack_size)


@linux_only
@pytest.mark.parametrize(
    "allocate", [allocate_with_numpy, allocate_with_opencv, allocate_in_a_reader, start_oversized_thread]
)
def test_a_failed_allocation_is_a_job_error(working_directory, allocate):
    with pytest.raises(vinpaint.JobError, match=OUT_OF_MEMORY_MESSAGE):
        vinpaint.inpaint("clip", "out.mp4", mask="masks", progress=lambda *_: allocate())
    assert not Path("out.mp4").exists()


def test_a_decoder_that_cannot_start_its_threads_does_not_report_damage(working_directory, scene):
    def fail_to_open(packet):
        raise av.error.BlockingIOError(11, "Resource temporarily unavailable", 'avcodec_open2("h264", {})')

    decoder = SimpleNamespace(decode=fail_to_open, options={}, width=96, height=64)
    with (
        open_input(write_video(working_directory / "in.mp4", scene.frames)) as container,
        pytest.raises(av.error.BlockingIOError),
    ):
        list(decode_packets(SimpleNamespace(cctx=decoder, container=container), [], alpha=False))


@linux_only
def test_an_exhausted_address_space_ends_the_command_with_one_line(working_directory):
    arguments = ["inpaint", "clip", "--mask", "masks", "--method", "sltpvi", "-o", "out/"]
    command = [sys.executable, "-c", LIMITED_MAIN, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (1, f"error: {OUT_OF_MEMORY_MESSAGE}\n")
    assert not Path("out").exists()
