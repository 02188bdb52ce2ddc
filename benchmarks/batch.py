"""Time many one-second clips as one batch, as one command per clip, and as a loop of ffmpeg's delogo.

    python benchmarks/batch.py CLIP [--count 100] [--method auto]

The clips are cut from CLIP at 432x240. Needs a POSIX system, and ffmpeg on the PATH.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av

CLIP_SIZE = 432, 240
FRAME_RATE = 24
FRAME_COUNT = 24
LOGO_BOX = 360, 12, 60, 24
MAX_SOURCE_FRAMES = 120
START_FRAME_STEP = 7
"""Each clip starts this many source frames after the previous clip."""


def write_clips(source: Path, directory: Path, clip_count: int) -> list[Path]:
    """Write `clip_count` clips in `directory`, cut from the start of `source` played forwards and then backwards."""
    with av.open(source) as container:
        source_frames = islice(container.decode(video=0), MAX_SOURCE_FRAMES)
        frames = [frame.reformat(*CLIP_SIZE, "yuv420p") for frame in source_frames]
    frames += frames[::-1]
    clips = [directory / f"{clip_index:03}.mp4" for clip_index in range(clip_count)]
    for clip_index, clip in enumerate(clips):
        with av.open(clip, "w") as container:
            stream = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast", "crf": "18"})
            stream.cctx.width, stream.cctx.height = CLIP_SIZE
            for frame_index in range(FRAME_COUNT):
                frame = frames[(START_FRAME_STEP * clip_index + frame_index) % len(frames)]
                frame.pts = frame_index
                frame.time_base = 1 / stream.cctx.rate
                frame.pict_type = av.video.frame.PictureType.NONE
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return clips


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_commands(commands: list[list]) -> tuple[float, float]:
    """Run `commands` in sequence, and return their total wall-clock and CPU seconds."""
    start_seconds = time.perf_counter()
    start_cpu_seconds = get_child_cpu_seconds()
    for command in commands:
        subprocess.run(command, check=True)
    return time.perf_counter() - start_seconds, get_child_cpu_seconds() - start_cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    inpaint = [sys.executable, "-m", "vinpaint.cli", "inpaint", "-q", "--method", arguments.method]
    inpaint += ["--box", ",".join(map(str, LOGO_BOX))]
    delogo_options = ["-vf", "delogo=x={}:y={}:w={}:h={}".format(*LOGO_BOX), "-c:v", "libx264", "-crf", "16"]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        input_directory = directory / "in"
        input_directory.mkdir()
        clips = write_clips(arguments.clip, input_directory, arguments.count)
        time_commands([[*inpaint, clips[0], "-o", directory / "warm_up.mp4"]])
        commands_by_title = {
            "A command for each": [[*inpaint, clip, "-o", directory / "single" / clip.name] for clip in clips],
            "One batch": [[*inpaint, input_directory, "-o", directory / "serial"]],
            "One batch, `--jobs 2`": [[*inpaint, input_directory, "-o", directory / "parallel", "--jobs", "2"]],
            "The batch again, all skipped": [[*inpaint, input_directory, "-o", directory / "serial"]],
            "A loop of `ffmpeg -vf delogo`": [
                ["ffmpeg", "-nostdin", "-v", "error", "-i", clip, *delogo_options, directory / clip.name]
                for clip in clips
            ],
        }
        print(f"| {len(clips)} clips | seconds | CPU seconds |\n|---|---|---|")
        for title, commands in commands_by_title.items():
            seconds, cpu_seconds = time_commands(commands)
            print(f"| {title} | {seconds:.1f} | {cpu_seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
