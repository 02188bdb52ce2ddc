"""Time and peak memory of the installed command as a clip grows, with a logo box and a subtitle box.

    python benchmarks/length.py CLIP 300 3000 [-- more options for vinpaint]

The clip is played back and forth to reach each length. Needs a POSIX system.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from multiprocessing import Process
from pathlib import Path

import av

LOOP_FRAME_COUNT = 60
REFERENCE_WIDTH = 1920
BOXES = (1600, 50, 270, 110), (360, 940, 1200, 64)
"""A logo and a subtitle, in a frame of `REFERENCE_WIDTH`."""


def write_looped_clip(clip: Path, frame_count: int, output_path: Path) -> None:
    """Write `frame_count` frames to `output_path` by looping the start of `clip` forwards and backwards."""
    with av.open(clip) as source, av.open(output_path, "w") as target:
        frames = list(islice(source.decode(video=0), LOOP_FRAME_COUNT))
        stream = target.add_stream("libx264", 24, {"preset": "ultrafast", "crf": "23"})
        stream.cctx.width = frames[0].width
        stream.cctx.height = frames[0].height
        stream.cctx.thread_type = "AUTO"
        for index, frame in enumerate(islice(cycle(frames + frames[::-1]), frame_count)):
            frame.pts = index
            frame.time_base = 1 / stream.cctx.rate
            frame.pict_type = 0
            target.mux(stream.encode(frame))
        target.mux(stream.encode())


def measure_job(clip: Path, options: list[str]) -> tuple[float, float]:
    """Run `vinpaint inpaint` on `clip`, and return its wall time in seconds and its peak memory in MB."""
    with av.open(clip) as container:
        scale = container.streams.video[0].cctx.width / REFERENCE_WIDTH
    command = [sys.executable, "-m", "vinpaint.cli", "inpaint", clip, "-o", clip.with_name("out.mp4"), "--quiet"]
    for box in BOXES:
        command += ["--box", ",".join(str(round(value * scale)) for value in box)]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*command, *options]).pid, 0)
    if status:
        sys.exit("vinpaint failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("lengths", type=int, nargs="+")
    separator_index = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:separator_index])
    for length in arguments.lengths:
        with tempfile.TemporaryDirectory() as directory:
            long_clip = Path(directory, "clip.mp4")
            # Encode in another process, because a child inherits its parent's peak memory.
            encoder_process = Process(target=write_looped_clip, args=(arguments.clip, length, long_clip))
            encoder_process.start()
            encoder_process.join()
            seconds, peak_mb = measure_job(long_clip, sys.argv[separator_index + 1 :])
        print(f"{length:6} frames  {seconds:7.1f} s  {peak_mb:5.0f} MB", flush=True)
