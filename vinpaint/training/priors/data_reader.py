"""Reading the photographs, videos and fonts for `train overlay` and `train image`."""

import logging
import math
from collections.abc import Collection
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from vinpaint.errors import InputError
from vinpaint.execution.scanning import VIDEO_SUFFIXES
from vinpaint.media import IMAGE_SUFFIXES, open_clip
from vinpaint.media.decode.rgb_readers import SdrReader
from vinpaint.training.priors.images import (
    MAX_FRAME_SIDE,
    MAX_PHOTOGRAPH_SIDE,
    MAX_SEQUENCE_COUNT,
    TrainingImages,
    limit_size,
    select_sequence_ranges,
)
from vinpaint.utils.threads import map_in_threads

MAX_PHOTOGRAPH_COUNT = 6000
_MIN_SIDE_PX = 64
_FONT_SUFFIXES = ".ttf", ".otf", ".ttc"


def find_font_paths(directory: Path) -> list[Path]:
    if paths := find_files("--fonts", directory, _FONT_SUFFIXES):
        return paths
    raise InputError(f"--fonts {directory} has no font files ({', '.join(_FONT_SUFFIXES)})")


def load_training_images(directory: Path) -> TrainingImages:
    """Read each image file under `directory` as a photograph, and short sequences from each video."""
    photograph_paths = _limit_count(find_files("FOOTAGE", directory, IMAGE_SUFFIXES), MAX_PHOTOGRAPH_COUNT, "images")
    video_paths = _limit_count(find_files("FOOTAGE", directory, VIDEO_SUFFIXES), MAX_SEQUENCE_COUNT, "videos")
    if not photograph_paths and not video_paths:
        raise InputError(f"{directory} has no videos and no images")
    photographs = list(map_in_threads(read_photograph, photograph_paths))
    sequences_by_video = map_in_threads(partial(_read_sequences, video_count=len(video_paths)), video_paths)
    return TrainingImages(photographs, [sequence for sequences in sequences_by_video for sequence in sequences])


def find_files(option: str, directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files at any depth under `directory` that have one of `suffixes` and are not hidden."""
    if not directory.is_dir():
        raise InputError(f"{option} {directory} is not a directory")
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and path.is_file()
    )


def _limit_count(paths: list[Path], max_count: int, kind: str) -> list[Path]:
    """Keep at most `max_count` evenly spaced paths, because all training images are held in memory."""
    if len(paths) <= max_count:
        return paths
    logging.getLogger("vinpaint").warning("using %d of the %d %s", max_count, len(paths), kind)
    return [paths[math.floor(index * len(paths) / max_count)] for index in range(max_count)]


def _open_reader(path: Path) -> SdrReader:
    reader = SdrReader(open_clip(path))
    width, height = reader.size
    scale = min(MAX_PHOTOGRAPH_SIDE / max(width, height), 1)
    if scale * min(width, height) < _MIN_SIDE_PX:
        raise InputError(
            f"{path} is {width}x{height}; training needs {_MIN_SIDE_PX} pixels a side "
            f"when the longer side is at most {MAX_PHOTOGRAPH_SIDE}"
        )
    return reader


def read_photograph(path: Path) -> np.ndarray:
    reader = _open_reader(path)
    return np.array(limit_size(reader.convert_frame(reader.clip.read_frame(0)), MAX_PHOTOGRAPH_SIDE), order="C")


def _read_sequences(path: Path, video_count: int) -> list[np.ndarray]:
    reader = _open_reader(path)
    sequences = []
    for indices in select_sequence_ranges(reader.clip.frame_count, video_count):
        with closing(reader.iter_images(indices)) as images:
            sequences.append(np.stack([limit_size(image, MAX_FRAME_SIDE) for image in images]))
    return sequences
