"""Run the experiment of the D2GPLVM paper, in which 40 % of the frames lose half their pixels, and time it.

    python benchmarks/d2gplvm.py DATA_DIRECTORY --seed 1

`--only restore` compares the method with the default repairs of `restore`, on lost halves and lost macroblocks.
The method is meant for footage from a fixed camera. The speed test uses the first clip, or --speed-clip.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
from method_inputs import DATA_DIRECTORY_HELP, fill_clip, list_clips, quantize_frames, read_frames

import vinpaint
from vinpaint import methods
from vinpaint.methods.d2gplvm import D2gplvm, Settings

DAMAGE_KINDS = "block", "scattered"
DAMAGED_FRAME_FRACTION = 0.4
SCATTERED_PIXEL_FRACTION = 0.5
MACROBLOCK_SIDE = 16
LOST_MACROBLOCK_FRACTION = 0.05
SPEED_FRAME_COUNT = 200
SPEED_WIDTH = 854
SPEED_HEIGHT = 480
SPEED_FRAME_RATE = 25


def generate_holes(shape: tuple[int, ...], kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return holes (T, H, W) in which each damaged frame loses one half, some macroblocks or random pixels."""
    frame_count, height, width = shape[:3]
    halves = np.s_[: height // 2], np.s_[height // 2 :], np.s_[:, : width // 2], np.s_[:, width // 2 :]
    holes = np.zeros((frame_count, height, width), bool)
    for index in rng.choice(frame_count, int(DAMAGED_FRAME_FRACTION * frame_count), replace=False):
        if kind == "block":
            holes[index][halves[rng.integers(len(halves))]] = True
        elif kind == "macroblocks":
            is_lost = (
                rng.random((height // MACROBLOCK_SIDE + 1, width // MACROBLOCK_SIDE + 1)) < LOST_MACROBLOCK_FRACTION
            )
            holes[index] = is_lost.repeat(MACROBLOCK_SIDE, 0).repeat(MACROBLOCK_SIDE, 1)[:height, :width]
        else:
            holes[index] = rng.random((height, width)) < SCATTERED_PIXEL_FRACTION
    return holes


def compute_hole_error(result: np.ndarray, truth: np.ndarray, holes: np.ndarray) -> float:
    """Return the mean absolute error in the holes, in 8-bit levels, averaged over the damaged frames."""
    errors = [
        cv2.norm(image, expected, cv2.NORM_L1, hole.view(np.uint8)) / (3 * hole.sum())
        for image, expected, hole in zip(result, truth, holes, strict=True)
        if hole.any()
    ]
    return float(np.mean(errors))


def compute_mean_frames(truth: np.ndarray, holes: np.ndarray, cuts: list[int]) -> np.ndarray:
    """Return, for each frame, the mean of the intact frames of its shot."""
    is_intact = ~holes.any(axis=(1, 2))
    mean_frames = np.empty_like(truth)
    for start, stop in pairwise([0, *cuts, len(truth)]):
        mean_frames[start:stop] = truth[start:stop][is_intact[start:stop]].mean(axis=0).round()
    return mean_frames


def score_clip(truth: np.ndarray, holes: np.ndarray, variants: dict[str, methods.Method]) -> dict[str, float]:
    """Return the error of each variant, and that of filling with each shot's mean frame."""
    errors = {}
    for name, method in variants.items():
        result, plan = fill_clip(truth, holes, method)
        errors[name] = compute_hole_error(result, truth, holes)
    errors["mean frame"] = compute_hole_error(compute_mean_frames(truth, holes, plan.cuts), truth, holes)
    return errors


def print_quality_table(paths: list[Path], frame_count: int, rng: np.random.Generator) -> None:
    variants = {
        "`d2gplvm`": D2gplvm("cpu"),
        "DGPLVM (λ = 0)": D2gplvm("cpu", Settings(diversity=0)),
        "BGPLVM (λ = 0, no dynamics)": D2gplvm("cpu", Settings(diversity=0, dynamics=False)),
        "`sltpvi`": methods.create_method("sltpvi"),
    }
    print(f"| damage | fill | {' | '.join(path.stem for path in paths)} | mean |\n{'|---' * (len(paths) + 3)}|")
    for kind in DAMAGE_KINDS:
        clips = (quantize_frames(read_frames(path, frame_count)) for path in paths)
        columns = [score_clip(truth, generate_holes(truth.shape, kind, rng), variants) for truth in clips]
        for name in columns[0]:
            errors = [column[name] for column in columns]
            cells = " | ".join(f"{error:.2f}" for error in [*errors, np.mean(errors)])
            print(f"| {kind} | {name} | {cells} |", flush=True)


def print_restore_table(paths: list[Path], frame_count: int, rng: np.random.Generator) -> None:
    """Print the error and the CPU time of `restore` with its default repairs and with `d2gplvm`, on the same holes."""
    print("| clip | damage | `auto`: error | CPU seconds | `d2gplvm`: error | CPU seconds |\n|---|---|---|---|---|---|")
    for path in paths:
        truth = quantize_frames(read_frames(path, frame_count))
        for kind in "block", "macroblocks":
            holes = generate_holes(truth.shape, kind, rng)
            cells = []
            for name in "auto", "d2gplvm":
                start_time = time.process_time()
                result = vinpaint.restore(truth * ~holes[..., None], mask=holes, method=name, device="cpu")
                cells += [f"{compute_hole_error(result, truth, holes):.2f}", f"{time.process_time() - start_time:.1f}"]
            print(f"| {path.stem} | {kind} | {' | '.join(cells)} |", flush=True)


def write_video(path: Path, frames: np.ndarray) -> None:
    _, height, width, _ = frames.shape
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", SPEED_FRAME_RATE, {"preset": "veryfast"}, width=width, height=height)
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def print_speed_table(path: Path, rng: np.random.Generator) -> None:
    """Time the complete command, from H.264 to H.264, including start-up."""
    truth = quantize_frames(read_frames(path, SPEED_FRAME_COUNT, (SPEED_WIDTH, SPEED_HEIGHT)))
    print(f"| {len(truth)} frames of {SPEED_WIDTH}x{SPEED_HEIGHT} | method | seconds | peak memory, MiB |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_video(directory / "clip.mp4", truth)
        for kind in DAMAGE_KINDS:
            (directory / kind).mkdir()
            for index, hole in enumerate(generate_holes(truth.shape, kind, rng)):
                cv2.imwrite(str(directory / kind / f"{index:03}.png"), hole * np.uint8(255))
            for name in "d2gplvm", "sltpvi":
                command = [Path(sys.executable).with_name("vinpaint"), "inpaint", "clip.mp4", "--mask", kind]
                command += ["--method", name, "-o", "out.mp4", "--report", "out.json", "--overwrite", "--quiet"]
                start_time = time.perf_counter()
                subprocess.run(command, cwd=directory, check=True)
                seconds = time.perf_counter() - start_time
                peak_bytes = json.loads((directory / "out.json").read_text())["peak_memory_bytes"]
                print(f"| {kind} | `{name}` | {seconds:.1f} | {peak_bytes >> 20} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path, help=DATA_DIRECTORY_HELP)
    parser.add_argument("--frames", type=int, default=80, help="the number of frames from the start of each clip")
    parser.add_argument("--speed-clip", type=Path, help="the clip for the speed test")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["quality", "speed", "restore"])
    arguments = parser.parse_args()
    paths = list_clips(arguments.data_directory)
    if arguments.only == "restore":
        print_restore_table(paths, arguments.frames, np.random.default_rng(arguments.seed))
        return
    if arguments.only != "speed":
        print_quality_table(paths, arguments.frames, np.random.default_rng(arguments.seed))
        print()
    if arguments.only != "quality":
        print_speed_table(arguments.speed_clip or paths[0], np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
