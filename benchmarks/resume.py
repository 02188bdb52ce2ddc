"""Measure the cost of checkpointing a long clip, and the time that resuming and a second process save.

    python benchmarks/resume.py CLIP [--frames 900] [--method auto]

CLIP is played forwards and backwards to reach --frames. A logo box and a subtitle box are filled. Needs a POSIX system.
"""

import argparse
import hashlib
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import av
from length import write_looped_clip

import vinpaint

REFERENCE_WIDTH = 1920
REFERENCE_BOXES = (1600, 50, 270, 110), (360, 940, 1200, 64)
"""A logo and a subtitle, as (x, y, width, height) in a frame of `REFERENCE_WIDTH`."""


def get_cpu_seconds() -> float:
    """Return the user and system time of this process and of its finished children."""
    return sum(os.times()[:4])


def time_job(title: str, output: Path, **options: object) -> None:
    """Run `inpaint`, and print a table row with its wall-clock seconds, CPU seconds and output hash."""
    start_seconds = time.perf_counter()
    start_cpu_seconds = get_cpu_seconds()
    vinpaint.inpaint(output=output, **options)
    seconds = time.perf_counter() - start_seconds
    cpu_seconds = get_cpu_seconds() - start_cpu_seconds
    digest = hashlib.sha256(output.read_bytes()).hexdigest()[:8]
    print(f"| {title} | {seconds:.1f} | {cpu_seconds:.1f} | {digest} |", flush=True)


def interrupt_before_last_frame(stage: str, completed_count: int, total_count: int) -> None:
    if stage == "fill" and completed_count == total_count - 1:
        raise KeyboardInterrupt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--frames", type=int, default=900)
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    with av.open(arguments.clip) as container:
        scale = container.streams.video[0].width / REFERENCE_WIDTH
    boxes = [[round(value * scale) for value in box] for box in REFERENCE_BOXES]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_looped_clip(arguments.clip, arguments.frames, directory / "long.mp4")
        options = {"clip": directory / "long.mp4", "boxes": boxes, "method": arguments.method}
        vinpaint.inpaint(output=directory / "warm_up.mp4", end=9, trim=True, **options)
        print("| run | seconds | CPU seconds | output's hash |\n|---|---|---|---|")
        with patch("vinpaint.execution.checkpoints.MIN_CHECKPOINT_FRAMES", arguments.frames + 1):
            time_job("Without a checkpoint", directory / "no_checkpoint.mp4", **options)
        time_job("With a checkpoint, the default", directory / "default.mp4", **options)
        time_job("`--jobs 2`", directory / "parallel.mp4", jobs=2, **options)
        with suppress(KeyboardInterrupt):
            vinpaint.inpaint(output=directory / "resumed.mp4", progress=interrupt_before_last_frame, **options)
        checkpoint_bytes = sum(file.stat().st_size for file in directory.glob(".vinpaint-*.resume/*/*"))
        time_job("Resumed with every frame filled", directory / "resumed.mp4", **options)
        output_bytes = (directory / "default.mp4").stat().st_size
    hole_pixel_count = arguments.frames * sum(width * height for _, _, width, height in boxes)
    print(
        f"\nCheckpoint: {checkpoint_bytes / 1e6:.1f} MB, {checkpoint_bytes / hole_pixel_count:.2f} bytes per hole "
        f"pixel. Output: {output_bytes / 1e6:.1f} MB."
    )


if __name__ == "__main__":
    main()
