"""Measure object detection on the DAVIS clips: tracking from the first frame's box, or detection by motion.

    python benchmarks/tracking.py DATA sam
    python benchmarks/tracking.py DATA grabcut
    python benchmarks/tracking.py DATA moving
    python benchmarks/tracking.py DATA sam --shadow --clips tennis

DATA is a directory that contains davis/. By default tennis is omitted, because its label includes the shadow. The frame
rate is that of `remove-object --detect-only`, and includes loading the model.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cv2
import numpy as np

import vinpaint
from vinpaint.bitmaps import bounds
from vinpaint.detection.moving_objects import MovingObjectDetector
from vinpaint.detection.tracking import ObjectTracker

ROW_FORMAT = "| {} | {:.3f} | {:.2f} | {:.2f} | {:.1f} |"


class Measurement(NamedTuple):
    """The result for one clip."""

    mean_iou: float
    """Of the detector's masks, before any growth."""
    recall_percent: float
    """Of the masks to fill."""
    area_ratio: float
    """The area of the masks to fill divided by that of the ground truth."""
    frames_per_second: float


def list_clip_names(davis_directory: Path) -> list[str]:
    return sorted(path.name for path in (davis_directory / "frames").iterdir() if path.name != "tennis")


def read_masks(directory: Path) -> np.ndarray:
    return np.stack([cv2.imread(path, cv2.IMREAD_GRAYSCALE) > 0 for path in sorted(directory.iterdir())])


def measure_clip(davis_directory: Path, clip_name: str, method: str, include_shadows: bool) -> Measurement:
    """Run `method`, which is `moving` or a segmenter, on one clip and compare its masks with the ground truth."""
    expected = read_masks(davis_directory / "objects" / clip_name)
    if method == "moving":
        detector_type = MovingObjectDetector
        options = {"moving": True, "shadow": include_shadows}
    else:
        detector_type = ObjectTracker
        options = {"boxes": [bounds(expected[0])], "segmenter": method, "no_shadow": not include_shadows}
    detect = detector_type.detect
    outlines = np.zeros_like(expected)

    def detect_and_record(detector, context, masks):
        result = detect(detector, context, masks)
        outlines[:] = [masks.read_mask(index) for index in context.frames]
        return result

    with tempfile.TemporaryDirectory() as directory, patch.object(detector_type, "detect", detect_and_record):
        mask_directory = Path(directory, "masks")
        start_time = time.perf_counter()
        clip_path = davis_directory / "frames" / clip_name
        report = vinpaint.remove_object(
            clip_path, save_mask=mask_directory, detect_only=True, allow_missing=True, **options
        )
        frames_per_second = len(expected) / (time.perf_counter() - start_time)
        holes = read_masks(mask_directory)
    for warning in report["warnings"]:
        print(f"{clip_name}: {warning['message']}")
    ious = (outlines & expected).sum(axis=(1, 2)) / (outlines | expected).sum(axis=(1, 2))
    return Measurement(ious.mean(), 100 * holes[expected].mean(), holes.sum() / expected.sum(), frames_per_second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("method", choices=["sam", "grabcut", "moving"])
    parser.add_argument("--shadow", action="store_true", help="include shadows in the masks")
    parser.add_argument("--clips", nargs="+", help="names of the clips to measure")
    arguments = parser.parse_args()
    davis_directory = arguments.data / "davis"
    measurements = []
    print("| clip | IoU | covered, % | area filled / object | fps |\n|---|---|---|---|---|")
    for name in arguments.clips or list_clip_names(davis_directory):
        measurements.append(measure_clip(davis_directory, name, arguments.method, arguments.shadow))
        print(ROW_FORMAT.format(name, *measurements[-1]), flush=True)
    print(ROW_FORMAT.format("mean", *np.mean(measurements, axis=0)))


if __name__ == "__main__":
    main()
