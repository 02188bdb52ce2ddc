"""Quality, time and memory from 240p to 2K, at the sizes of the thesis's Table 5.2.

    python benchmarks/resolutions.py FRAME_DIRECTORY ... --frames 24 [--heights 240 480]

Each clip is resized to each size, and gets the same fixed hole, of a tenth of the frame, at all of them.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

import vinpaint

WIDTHS_BY_HEIGHT = {240: 432, 480: 864, 720: 1296, 1080: 1944, 1200: 2160}
METHODS = "sltpvi", "dgdvi", "hstvi"


def write_case(root: Path, clips: list[Path], frame_count: int, width: int, height: int) -> None:
    """Write `clips` at `width` by `height` to `root`/clips, and an elliptical mask to `root`/mask.png."""
    for clip in clips:
        (directory := root / "clips" / clip.name).mkdir(parents=True)
        for file in sorted(clip.iterdir())[:frame_count]:
            image = cv2.resize(cv2.imread(str(file)), (width, height), interpolation=cv2.INTER_CUBIC)
            cv2.imwrite(str(directory / f"{file.stem}.bmp"), image)
    center = (int(0.4 * width), height // 2)
    axes = (int(0.15 * width), int(0.21 * height))
    cv2.imwrite(
        str(root / "mask.png"), cv2.ellipse(np.zeros((height, width), np.uint8), center, axes, 0, 0, 360, 255, -1)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--heights", type=int, nargs="+", choices=WIDTHS_BY_HEIGHT, default=list(WIDTHS_BY_HEIGHT))
    arguments = parser.parse_args()
    print("| size | method | PSNR, dB | SSIM | frames a second | peak memory, MB |\n|---|---|---|---|---|---|")
    for height in arguments.heights:
        width = WIDTHS_BY_HEIGHT[height]
        with tempfile.TemporaryDirectory() as temporary_directory:
            root = Path(temporary_directory)
            write_case(root, arguments.clips, arguments.frames, width, height)
            report = vinpaint.benchmark(root / "clips", METHODS, mask=root / "mask.png", metrics=["psnr", "ssim"])
        for method, group in zip(METHODS, report["groups"], strict=True):
            cells = "{psnr:.2f} | {ssim:.4f} | {fps:.1f} | {memory_mb:,.0f}".format(**group["summary"])
            print(f"| {width}x{height} | `{method}` | {cells} |", flush=True)
