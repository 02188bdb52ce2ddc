"""Remove the object in a box, then save the least certain frames as before-and-after images.

Usage: python examples/review.py CLIP X,Y,W,H[@FRAME] DIRECTORY [SEGMENTER]
"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np

import vinpaint


def read_frames(path: Path, frame_indices: list[int]) -> dict[int, np.ndarray]:
    with av.open(path) as container:
        frames = enumerate(container.decode(video=0))
        return {index: frame.to_ndarray(format="bgr24") for index, frame in frames if index in frame_indices}


def main(clip: str, box: str, directory: str, segmenter: str = "auto") -> None:
    result = Path(directory, Path(clip).name)
    try:
        report = vinpaint.remove_object(clip, result, boxes=[box], segmenter=segmenter)
    except vinpaint.VinpaintError as error:
        sys.exit(f"{clip}: {error}")
    for stretch in report["stretches"]:
        print("frames {first} to {last}: {method}".format(**stretch))
    before, after = (read_frames(path, report["least_certain"]) for path in (Path(clip), result))
    for index in before:
        cv2.imencode(".jpg", np.hstack([before[index], after[index]]))[1].tofile(Path(directory, f"check-{index}.jpg"))


if __name__ == "__main__":
    main(*sys.argv[1:])
