"""Compare inpainting methods with OpenCV's frame-by-frame Telea fill, on clean clips with generated holes.

    python benchmarks/quality.py DATA_DIRECTORY --methods sltpvi auto --holes fixed object

The holes and the metrics hole_psnr and flicker are those of `vinpaint eval`. Each cell summarizes one value per clip.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from method_inputs import DATA_DIRECTORY_HELP, list_clips, quantize_frames, read_frames

import vinpaint
from vinpaint.training.holes import HOLE_KINDS, generate_holes

BASELINE_NAME = "Telea"
TELEA_RADIUS_PX = 3


def fill_holes(method_name: str, frames: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Return uint8 RGB `frames` (T, H, W, 3) with the boolean `holes` (T, H, W) filled."""
    if method_name != BASELINE_NAME:
        return vinpaint.inpaint(frames, mask=holes, method=method_name)
    pairs = zip(frames, holes.astype(np.uint8), strict=True)
    return np.stack([cv2.inpaint(frame, hole, TELEA_RADIUS_PX, cv2.INPAINT_TELEA) for frame, hole in pairs])


def score_method(method_name: str, truth: np.ndarray, holes: np.ndarray) -> tuple[float, float]:
    """Erase `holes` in `truth` and fill them. Return the PSNR in the holes and the flicker."""
    result = fill_holes(method_name, truth * ~holes[..., None], holes)
    summary = vinpaint.evaluate(result, truth, mask=holes, metrics=["psnr", "flicker"])["summary"]
    return summary["hole_psnr"], summary["flicker"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path, help=DATA_DIRECTORY_HELP)
    parser.add_argument("--methods", nargs="+", default=["sltpvi", "auto"])
    parser.add_argument("--holes", nargs="+", choices=HOLE_KINDS, default=["fixed", "object"])
    parser.add_argument("--frames", type=int, default=24, help="the number of frames from the start of each clip")
    parser.add_argument("--size", type=int, nargs=2, default=[432, 240], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    paths = list_clips(arguments.data_directory)
    clips = [quantize_frames(read_frames(path, arguments.frames, tuple(arguments.size))) for path in paths]
    print("| holes | method | mean hole PSNR, dB | worst clip, dB | median flicker |\n" + "|---" * 5 + "|")
    for kind in arguments.holes:
        rng = np.random.default_rng(arguments.seed)
        cases = [(truth, generate_holes(kind, rng, *truth.shape[:3])) for truth in clips]
        for method_name in BASELINE_NAME, *arguments.methods:
            psnrs, flickers = np.transpose([score_method(method_name, truth, holes) for truth, holes in cases])
            cells = f"{psnrs.mean():.1f} | {psnrs.min():.1f} | {np.median(flickers):.2f}"
            print(f"| {kind} | {method_name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
