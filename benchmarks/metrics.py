"""Compare PSNR and SSIM from `vinpaint eval` with a scikit-image loop, and measure peak memory against clip length.

    python benchmarks/metrics.py CLIP [--frames 60] [--long 600]

The clip is scored against a re-encoded copy. Each row times a whole process, including decoding. Requires POSIX.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from multiprocessing import Process
from pathlib import Path
from typing import NamedTuple

from length import write_looped_clip

SOURCE_FRAME_COUNT = 60
WARM_UP_FRAME_COUNT = 2
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
SCIKIT_IMAGE_SCRIPT = """
import json, sys
import av, numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

scores = []
for frames in zip(*(av.open(path).decode(video=0) for path in sys.argv[1:]), strict=True):
    result, reference = (frame.to_ndarray(format="rgb24") for frame in frames)
    ssim = structural_similarity(reference, result, channel_axis=2, data_range=255)
    scores.append((peak_signal_noise_ratio(reference, result), ssim))
print(json.dumps({"summary": dict(zip(("psnr", "ssim"), np.mean(scores, axis=0)))}))
"""


class Measurement(NamedTuple):
    fps: float
    frames_per_cpu_second: float
    peak_memory_mb: float
    scores: dict[str, float]


def encode_clip(source_path: Path, frame_count: int) -> Path:
    """Return the path of a new encoding of `source_path`, played back and forth for `frame_count` frames.

    The encoder runs in a subprocess, because the peak memory of a measured child starts from this process's peak.
    """
    output_path = Path(tempfile.mkdtemp(dir=source_path.parent), "clip.mp4")
    process = Process(target=write_looped_clip, args=(source_path, frame_count, output_path))
    process.start()
    process.join()
    return output_path


def measure_process(python_arguments: list[str | Path], frame_count: int) -> Measurement:
    """Run Python with `python_arguments`, which must score `frame_count` frames and print a JSON `summary`."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, *python_arguments], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"a measured process exited with status {os.waitstatus_to_exitcode(wait_status)}")
    return Measurement(
        fps=frame_count / (time.perf_counter() - start_time),
        frames_per_cpu_second=frame_count / (usage.ru_utime + usage.ru_stime),
        peak_memory_mb=usage.ru_maxrss * MAXRSS_UNIT_BYTES / 1e6,
        scores=json.loads(output)["summary"],
    )


def build_eval_arguments(result_path: Path, reference_path: Path, *options: str) -> list[str | Path]:
    return [
        "-m",
        "vinpaint.cli",
        "eval",
        result_path,
        "--reference",
        reference_path,
        "--json",
        "-",
        "--quiet",
        *options,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--long", type=int, default=600)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        reference_path = encode_clip(Path(shutil.copy(arguments.clip, work_directory)), SOURCE_FRAME_COUNT)
        result_path = encode_clip(reference_path, SOURCE_FRAME_COUNT)

        def encode_pair(frame_count: int) -> list[Path]:
            return [encode_clip(path, frame_count) for path in (result_path, reference_path)]

        measure_process(build_eval_arguments(*encode_pair(WARM_UP_FRAME_COUNT)), WARM_UP_FRAME_COUNT)
        short_pair = encode_pair(arguments.frames)
        long_pair = encode_pair(arguments.long)
        rows = [
            ("scikit-image loop", arguments.frames, ["-c", SCIKIT_IMAGE_SCRIPT, *short_pair]),
            ("`--metrics psnr,ssim`", arguments.frames, build_eval_arguments(*short_pair, "--metrics", "psnr,ssim")),
            ("`--metrics psnr,ssim`", arguments.long, build_eval_arguments(*long_pair, "--metrics", "psnr,ssim")),
            ("default metrics", arguments.frames, build_eval_arguments(*short_pair)),
        ]
        print("| | frames | fps | times the loop | by CPU time | peak MB | PSNR | SSIM |\n" + "|---" * 8 + "|")
        baseline = None
        for label, frame_count, python_arguments in rows:
            measurement = measure_process(python_arguments, frame_count)
            baseline = baseline or measurement
            speedup = measurement.fps / baseline.fps
            cpu_speedup = measurement.frames_per_cpu_second / baseline.frames_per_cpu_second
            scores = measurement.scores
            print(
                f"| {label} | {frame_count} | {measurement.fps:.1f} | {speedup:.1f} | {cpu_speedup:.1f} "
                f"| {measurement.peak_memory_mb:.0f} | {scores['psnr']:.2f} | {scores['ssim']:.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
