"""The video inpainting papers' evaluation protocol, as ProPainter's evaluation script implements it."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from vinpaint.errors import InputError
from vinpaint.masks import MaskSource
from vinpaint.masks.sources import MaskReader

FRAME_SIZE = (432, 240)
"""The width and height at which frames are scored."""
SSIM_WINDOW_SIZE = 65

_DILATION_COUNT = 4
_FRAME_DIRECTORIES = ("JPEGImages/480p", "JPEGImages/Full-Resolution", "JPEGImages")
_MASK_DIRECTORY = "test_masks"


def find_dataset_directories(root: Path) -> tuple[Path, Path | None]:
    """Return the clip directory and, if present, the mask directory of a copy of DAVIS or a split of YouTube-VOS.

    For any other layout, the clip directory is `root`.
    """
    if split_directories := sorted(root.glob("*/JPEGImages")):
        raise InputError(f"{root} contains whole data sets or splits: give one, such as {split_directories[0].parent}")
    clip_directory = next((root / name for name in _FRAME_DIRECTORIES if (root / name).is_dir()), root)
    mask_directory = root / _MASK_DIRECTORY
    return clip_directory, mask_directory if mask_directory.is_dir() else None


def resize_frame(frame: np.ndarray) -> np.ndarray:
    return cv2.resize(frame, FRAME_SIZE, interpolation=cv2.INTER_LINEAR)


def preprocess_masks(source: MaskSource, invert: bool) -> MaskSource:
    """Return `source` with each mask resized to `FRAME_SIZE`, inverted if `invert`, and dilated with a 3x3 cross."""

    def read_preprocessed(read_mask: MaskReader) -> tuple[str, np.ndarray]:
        name, mask = read_mask()
        rows = _compute_nearest_indices(mask.shape[0], FRAME_SIZE[1])
        columns = _compute_nearest_indices(mask.shape[1], FRAME_SIZE[0])
        resized = np.ascontiguousarray(mask[rows][:, columns] != invert).view(np.uint8)
        cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
        return name, cv2.dilate(resized, cross, iterations=_DILATION_COUNT).view(bool)

    def iter_readers() -> Generator[MaskReader | None]:
        with closing(source.iter_readers()) as readers:
            yield from (reader and partial(read_preprocessed, reader) for reader in readers)

    return replace(source, iter_readers=iter_readers)


def _compute_nearest_indices(source_length: int, target_length: int) -> np.ndarray:
    """Return Pillow's nearest-neighbor indices. Pillow accumulates its step, so it rounds ties unlike OpenCV."""
    step = source_length / target_length
    return np.cumsum([step / 2] + [step] * (target_length - 1)).astype(int)
