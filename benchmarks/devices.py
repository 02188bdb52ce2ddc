"""Frames per second and GPU memory of every method and of SAM, from 480p to 4K.

    python benchmarks/devices.py CLIP --box 0.42 0.45 0.14 0.29 --device cuda

The clip is resized in memory, so the times exclude decoding and encoding. They include loading the model. Each method
fills the box in every frame, except d2gplvm, which fills it in every sixth. SAM tracks the object in the box.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from method_inputs import quantize_frames, read_frames

import vinpaint

SIZES = (854, 480), (1920, 1080), (3840, 2160)
JOB_NAMES = "sltpvi", "auto", "dgdvi", "hstvi", "d2gplvm", "sam"
DAMAGE_INTERVAL_FRAMES = 6
WARM_UP_FRAME_COUNT = 8


def create_job(name: str, frames: np.ndarray, arguments: argparse.Namespace) -> Callable[[], object]:
    """Return a function that runs the method or the tracker `name` on `frames`."""
    x, y, width, height = (np.array(arguments.box) * np.tile(frames.shape[2:0:-1], 2)).astype(int).tolist()
    if name == "sam":
        options = {"segmenter": arguments.segmenter, "device": arguments.device, "detect_only": True}
        return partial(vinpaint.remove_object, frames, boxes=[(x, y, width, height)], **options)
    region = np.s_[:: DAMAGE_INTERVAL_FRAMES if name == "d2gplvm" else 1, y : y + height, x : x + width]
    holes = np.zeros(frames.shape[:3], bool)
    holes[region] = True
    frames = frames.copy()
    frames[region] = 0
    device = "cpu" if name == "sltpvi" else arguments.device
    return partial(vinpaint.inpaint, frames, mask=holes, method=name, device=device)


def measure_job(job: Callable[[], object], uses_cuda: bool) -> tuple[float, int]:
    """Return the seconds that `job` takes, and the most CUDA memory that torch reserves for it, in bytes."""
    if uses_cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    job()
    return time.perf_counter() - start, torch.cuda.max_memory_reserved() if uses_cuda else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument(
        "--box", type=float, nargs=4, required=True, metavar=("X", "Y", "W", "H"), help="as fractions of the frame"
    )
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda", "mps"])
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--jobs", nargs="+", choices=JOB_NAMES, default=JOB_NAMES)
    parser.add_argument("--segmenter", default="sam", help="as for remove-object")
    arguments = parser.parse_args()

    source_frames = quantize_frames(read_frames(arguments.clip, arguments.frames))
    for name in arguments.jobs:
        create_job(name, source_frames[:WARM_UP_FRAME_COUNT], arguments)()
    print("| size | job | frames per second | GPU memory, MB |\n|---|---|---|---|")
    for size in SIZES:
        frames = np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in source_frames])
        for name in arguments.jobs:
            seconds, peak_bytes = measure_job(create_job(name, frames, arguments), arguments.device == "cuda")
            print(
                f"| {size[0]}x{size[1]} | {name} | {len(frames) / seconds:.1f} | {peak_bytes / 1e6:,.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
