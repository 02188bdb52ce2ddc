"""Measure how often the warnings of `remove-object` are right, on DAVIS labels with injected tracking faults.

    python benchmarks/removal_warnings.py DATA

DATA is a directory that contains davis/. The labels replace the tracker's masks, and a fault starts in the middle of
each clip. Mask growth is a plain margin, so that it does not repair the fault. A warning is right if it names a faulty
frame.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
from tracking import list_clip_names, read_masks

import vinpaint
from vinpaint.bitmaps import bounds, translate_bitmap
from vinpaint.detection.tracking.shot_tracker import ShotTracker

FRAME_COUNT = 10
FAULTY_FRAMES = range(5, FRAME_COUNT)
MARGIN_PX = 6
MISSING_HEIGHT_FRACTION = 0.4


def move_aside(mask: np.ndarray) -> np.ndarray:
    """Return `mask` moved by its width towards the farther side of the frame."""
    box = bounds(mask)
    return translate_bitmap(mask, box.width if box.x + box.right < mask.shape[1] else -box.width, 0)


def drop_upper_part(mask: np.ndarray) -> np.ndarray:
    box = bounds(mask)
    return mask & (np.arange(len(mask))[:, None] >= box.y + MISSING_HEIGHT_FRACTION * box.height)


FAULTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "misses the upper 40 %": drop_upper_part,
    "moves onto the background": move_aside,
    "takes in as much again": lambda mask: mask | move_aside(mask),
}


def list_warned_ranges(clip_path: Path, masks: np.ndarray) -> list[range]:
    """Run the job with `masks` as its track, and return the frames of each warning."""

    def write_masks(tracker, prompts):
        for index, mask in enumerate(masks):
            tracker._masks.write_mask(index, mask)

    options = {"segmenter": "grabcut", "grow": MARGIN_PX, "no_shadow": True, "end": FRAME_COUNT - 1, "trim": True}
    with tempfile.TemporaryDirectory() as directory, patch.object(ShotTracker, "track_object", write_masks):
        report_path = Path(directory, "report.json")
        report = vinpaint.remove_object(
            clip_path, boxes=[bounds(masks[0])], detect_only=True, report=report_path, **options
        )
    return [range(warning["first"], warning["last"] + 1) for warning in report["warnings"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    davis_directory = parser.parse_args().data / "davis"
    names = list_clip_names(davis_directory)
    print("| the track | jobs with a right warning | right warnings | missed on |\n|---|---|---|---|")
    for description, inject_fault in FAULTS.items():
        verdicts = {}
        for name in names:
            masks = read_masks(davis_directory / "objects" / name)[:FRAME_COUNT]
            masks[FAULTY_FRAMES] = [inject_fault(masks[index]) for index in FAULTY_FRAMES]
            ranges = list_warned_ranges(davis_directory / "frames" / name, masks)
            verdicts[name] = [frames[-1] in FAULTY_FRAMES for frames in ranges]
        missed = [name for name in names if not any(verdicts[name])]
        all_verdicts = [verdict for name in names for verdict in verdicts[name]]
        print(
            f"| {description} | {len(names) - len(missed)} of {len(names)} "
            f"| {sum(all_verdicts)} of {len(all_verdicts)} | {', '.join(missed)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
