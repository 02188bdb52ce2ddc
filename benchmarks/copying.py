"""Time a two-second fill in a 50-second clip beside `ffmpeg -vf delogo`, and check the copied frames.

    python benchmarks/copying.py CLIP

CLIP is played back and forth, and scaled to 1080p. The mask lies once inside a group of pictures, and once across the
start of one, which leaves the most frames to encode. Needs ffmpeg on PATH and a POSIX system.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

FRAME_RATE = 24
FRAME_COUNT = 50 * FRAME_RATE
GROUP_LENGTH = 250
BOX = 360, 940, 1200, 64
MASKED_RANGES = {"inside a group": range(600, 648), "across a key frame": range(476, 524)}
FFMPEG = ["ffmpeg", "-v", "error", "-y"]
X264_ARGUMENTS = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "18"]


def measure_command(*command: object) -> tuple[float, float]:
    """Run `command`, and return its wall time and its CPU time in seconds."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command))).pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def write_clip(source: Path, path: Path) -> None:
    """Write the looped `source`, with a magenta bar in `BOX` on the frames of `MASKED_RANGES`."""
    x, y, width, height = BOX
    is_masked = "+".join(f"between(n,{frames[0]},{frames[-1]})" for frames in MASKED_RANGES.values())
    graph = "trim=end_frame=40,scale=1920:1080,split[a][b];[b]reverse[r];[a][r]concat,loop=-1:80,"
    graph += (
        f"setpts=N/{FRAME_RATE}/TB,drawbox={x + 4}:{y + 4}:{width - 8}:{height - 8}:magenta:fill:enable='{is_masked}'"
    )
    timing = ["-r", FRAME_RATE, "-frames:v", FRAME_COUNT, "-g", GROUP_LENGTH, "-sc_threshold", 0]
    measure_command(*FFMPEG, "-i", source, "-filter_complex", graph, *timing, *X264_ARGUMENTS, "-an", path)


def hash_frames(path: Path) -> list[int]:
    with av.open(path) as container:
        container.streams.video[0].cctx.thread_type = "AUTO"
        return [hash(frame.to_ndarray().tobytes()) for frame in container.decode(video=0)]


def run_benchmark(source: Path, directory: Path) -> None:
    clip, output, report = (directory / name for name in ("clip.mp4", "out.mp4", "report.json"))
    write_clip(source, clip)
    source_hashes = hash_frames(clip)
    delogo = "delogo=x={}:y={}:w={}:h={}".format(*BOX)
    peer_seconds, peer_cpu_seconds = measure_command(*FFMPEG, "-i", clip, "-vf", delogo, *X264_ARGUMENTS, output)
    print(f"{'delogo':20} {peer_seconds:6.1f} s {peer_cpu_seconds:6.1f} CPU s")
    for name, frames in MASKED_RANGES.items():
        box = f"{','.join(map(str, BOX))}@{frames[0]}-{frames[-1]}"
        options = ["--box", box, "-o", output, "--report", report, "--overwrite", "--quiet"]
        seconds, cpu_seconds = measure_command(sys.executable, "-m", "vinpaint.cli", "inpaint", clip, *options)
        copied_count = json.loads(report.read_text())["copied_frames"]
        identical_count = sum(before == after for before, after in zip(source_hashes, hash_frames(output), strict=True))
        print(
            f"{name:20} {seconds:6.1f} s {cpu_seconds:6.1f} CPU s  ratio {seconds / peer_seconds:.2f}, "
            f"CPU {cpu_seconds / peer_cpu_seconds:.2f}  {copied_count} frames copied, {identical_count} identical"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args().clip, Path(temporary_directory))
