"""Finding and opening the clips of a directory as training footage."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from vinpaint.errors import InputError
from vinpaint.execution.discovery import find_clips
from vinpaint.media import IMAGE_SUFFIXES, Clip, open_clip
from vinpaint.training.footage import TrainingClip
from vinpaint.training.priors.data_reader import find_files, read_photograph
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

_DATASET_FRAME_DIRECTORY = "JPEGImages"
_MIN_FRAME_SIDE_PX = 64
_VALIDATION_CLIP_INTERVAL = 10
_FINGERPRINT_PATCH_SIDE_PX = 16
_FINGERPRINT_HEX_DIGITS = 12


def open_training_clips(path: Path) -> list[TrainingClip]:
    """Return every clip under `path`, sorted by name. In a DAVIS or YouTube-VOS tree, annotations are excluded."""
    paths_by_name = find_clips(path) or {path.name: path}
    dataset_paths = {
        name: clip_path for name, clip_path in paths_by_name.items() if _DATASET_FRAME_DIRECTORY in Path(name).parts
    }
    named_paths = sorted((dataset_paths or paths_by_name).items())
    return list(map_in_threads(lambda named_path: _open_training_clip(*named_path), named_paths))


def open_photographs(directory: Path) -> tuple[list[Callable[[], np.ndarray]], str]:
    """Return a function that reads each image under `directory`, and their fingerprint, which reads them all."""
    paths = find_files("--photos", directory, IMAGE_SUFFIXES)
    if not paths:
        raise InputError(f"--photos {directory} has no images")
    digest = hashlib.sha256()
    for photograph in map_in_threads(read_photograph, paths):
        digest.update(photograph[0].tobytes())
    fingerprint = f"{len(paths)} photographs ({digest.hexdigest()[:_FINGERPRINT_HEX_DIGITS]})"
    return [partial(read_photograph, path) for path in paths], fingerprint


def split_validation_clips(clips: list[TrainingClip]) -> tuple[list[TrainingClip], list[TrainingClip]]:
    """Return the training clips and the validation clips, which are one in every `_VALIDATION_CLIP_INTERVAL`.

    Clips with the same base name, such as copies at several resolutions, are in the same split.
    """
    base_names = sorted({Path(clip.name).name for clip in clips})
    if len(base_names) < 2:
        raise InputError("one clip cannot both train and validate: give more clips, or others with --validate")
    validation_names = set(base_names[::-_VALIDATION_CLIP_INTERVAL])
    training_clips = [clip for clip in clips if Path(clip.name).name not in validation_names]
    validation_clips = [clip for clip in clips if Path(clip.name).name in validation_names]
    return training_clips, validation_clips


def compute_footage_fingerprint(clips: list[TrainingClip]) -> str:
    """Return a digest of each clip's name, its dimensions and a patch of its first frame. Checkpoints store it."""
    digest = hashlib.sha256()
    for clip in clips:
        patch_rect = Rect(clip.width // 2, clip.height // 2, _FINGERPRINT_PATCH_SIDE_PX, _FINGERPRINT_PATCH_SIDE_PX)
        digest.update(repr((clip.name, clip.frame_count, clip.width, clip.height)).encode())
        digest.update(clip.read_crop(range(1), patch_rect).tobytes())
    return f"{len(clips)} clips ({digest.hexdigest()[:_FINGERPRINT_HEX_DIGITS]})"


def _open_training_clip(name: str, path: Path) -> TrainingClip:
    clip = open_clip(path)
    if min(clip.width, clip.height) < _MIN_FRAME_SIDE_PX:
        raise InputError(f"{path} is {clip.width}x{clip.height}; training needs {_MIN_FRAME_SIDE_PX} pixels a side")
    return TrainingClip(name, clip.frame_count, clip.width, clip.height, partial(_read_crop, clip))


def _read_crop(clip: Clip, frame_indices: range, rect: Rect) -> np.ndarray:
    frames = clip.iter_frames(frame_indices.start, frame_indices.stop, frame_indices.step)
    return np.stack([frame.read(rect)[..., :3] for frame in frames])
