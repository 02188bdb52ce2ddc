"""Training footage, independent of any decoder, and random crops of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vinpaint.utils.geometry import Rect

_TEXTURES_PER_CLIP = 6
_MAX_TEXTURE_SIDE_PX = 720
_TEXTURE_CACHE_SIZE = 128
_PHOTOGRAPH_PROBABILITY = 0.8
"""The probability that a texture is a photograph, if there are any."""


@dataclass(frozen=True)
class TrainingClip:
    name: str
    frame_count: int
    width: int
    height: int
    read_crop: Callable[[range, Rect], np.ndarray]
    """Takes frame indices and a rectangle, and returns float32 RGB (T, h, w, 3)."""


class FootageSampler:
    """Draws random frame sequences from `clips`, and textures from them and from `photographs`.

    Each of `photographs` is a function that reads one uint8 RGB image.
    """

    def __init__(self, clips: Sequence[TrainingClip], photographs: Sequence[Callable[[], np.ndarray]] = ()) -> None:
        self._clips = clips
        self._photographs = photographs

    def sample_sequence(
        self, rng: np.random.Generator, frame_count: int, max_stride: int, max_height: int, max_width: int
    ) -> np.ndarray:
        """Return a crop of `frame_count` frames of one clip, as (T, h, w, 3). A shorter clip is reflected in time."""
        clip = self._clips[int(rng.integers(len(self._clips)))]
        stride = max(min(max_stride, clip.frame_count // frame_count), 1)
        start = int(rng.integers(max(clip.frame_count - stride * (frame_count - 1), 1)))
        frame_indices = range(clip.frame_count)[start::stride][:frame_count]
        frames = clip.read_crop(frame_indices, _sample_crop_rect(clip, rng, max_height, max_width))
        return frames[np.pad(np.arange(len(frames)), (0, frame_count - len(frames)), "reflect")]

    def sample_texture(self, rng: np.random.Generator) -> np.ndarray:
        """Return a photograph, or one of `_TEXTURES_PER_CLIP` fixed crops of a clip, as float32 (h, w, 3)."""
        if self._photographs and rng.random() < _PHOTOGRAPH_PROBABILITY:
            return self._photographs[int(rng.integers(len(self._photographs)))]() / np.float32(255)
        clip = self._clips[int(rng.integers(len(self._clips)))]
        return _read_texture(clip, int(rng.integers(_TEXTURES_PER_CLIP))).astype(np.float32)


@lru_cache(_TEXTURE_CACHE_SIZE)
def _read_texture(clip: TrainingClip, texture_index: int) -> np.ndarray:
    """Return the texture as float16, which halves the memory of the cache."""
    frame_index = clip.frame_count * (2 * texture_index + 1) // (2 * _TEXTURES_PER_CLIP)
    rect = _sample_crop_rect(clip, np.random.default_rng(texture_index), _MAX_TEXTURE_SIDE_PX, _MAX_TEXTURE_SIDE_PX)
    return clip.read_crop(range(frame_index, frame_index + 1), rect)[0].astype(np.float16)


def _sample_crop_rect(clip: TrainingClip, rng: np.random.Generator, max_height: int, max_width: int) -> Rect:
    """Return a random rectangle in the frame. A Beta(2, 2) offset favors the center, where subjects usually are."""
    height = min(max_height, clip.height)
    width = min(max_width, clip.width)
    x, y = (rng.beta(2, 2, 2) * (clip.width - width, clip.height - height)).astype(int).tolist()
    return Rect(x, y, width, height)
