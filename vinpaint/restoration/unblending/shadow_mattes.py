"""Store the gains that relight shadows. A shadow is a black translucent layer, so it is unblended like an overlay."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate, downscale_bitmap
from vinpaint.detection.surroundings.evidence import DARK_LEVEL_OFFSET
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip
from vinpaint.utils.disk_cache import DiskCache
from vinpaint.utils.geometry import Rect

_LEVELS_PER_GAIN = np.float32(255)
"""A gain from 1 to 2 is stored in 8 bits."""
_MIN_LEVEL = 2
"""A smaller gain changes no 8-bit sample visibly."""
_ALIGNMENT_PX = 8
"""A whole chroma block of each field."""
_SAMPLE_OFFSET = DARK_LEVEL_OFFSET / 255


class ShadowMatte(NamedTuple):
    """The shadows within one rectangle of a frame."""

    levels: np.ndarray
    """Uint8 (H, W, 3): the quantized gains."""
    mask: np.ndarray
    """Bool: the pixels to relight."""

    def unblend_image(self, image: np.ndarray) -> np.ndarray:
        """Return the float32 RGB `image` relit."""
        return image + (image + _SAMPLE_OFFSET) * (self.levels / _LEVELS_PER_GAIN)


class ShadowMattes:
    """The gains of each frame of `clip`, compressed in the scratch file `path`. Only `frames` are relit."""

    def __init__(self, clip: Clip, frames: range, path: Path) -> None:
        self._frames = frames
        self._geometry = DisplayGeometry(clip)
        self._images = DiskCache[np.ndarray](path)

    def __len__(self) -> int:
        return len(self._images)

    def merge_gains(self, index: int, gains: np.ndarray) -> None:
        """Store the float32 (h, w, 3) `gains`, which cover the frame in display orientation at any resolution."""
        levels = cv2.convertScaleAbs(gains, alpha=float(_LEVELS_PER_GAIN), beta=-float(_LEVELS_PER_GAIN))
        if index in self._frames and levels.max() >= _MIN_LEVEL:
            if index in self._images:
                levels = np.maximum(levels, self._read_levels(index))
            self._write_levels(index, levels)

    def clear_gains(self, index: int, mask: np.ndarray) -> None:
        """Do not relight `mask`, which covers frame `index` in display orientation."""
        if index in self._images:
            levels = self._read_levels(index)
            levels[dilate(downscale_bitmap(mask, (levels.shape[1], levels.shape[0])))] = 0
            self._write_levels(index, levels)

    def create_reader(self) -> Callable[[int], list[tuple[Rect, ShadowMatte]]]:
        """Return a function from a frame's index to its mattes and their rectangles, in stored orientation."""
        return self._read_mattes

    def _write_levels(self, index: int, levels: np.ndarray) -> None:
        self._images.write_value(index, cv2.imencode(".png", levels)[1])

    def _read_levels(self, index: int) -> np.ndarray:
        return np.asarray(cv2.imdecode(self._images.read_value(index), cv2.IMREAD_COLOR))

    def _read_mattes(self, index: int) -> list[tuple[Rect, ShadowMatte]]:
        if index not in self._images:
            return []
        levels = self._geometry.orientation.to_stored(cv2.resize(self._read_levels(index), self._geometry.size))
        mask = np.maximum.reduce(cv2.split(levels)) >= _MIN_LEVEL
        rect = bounds(mask).align_origin(_ALIGNMENT_PX)
        return [(rect, ShadowMatte(levels[rect.slices], mask[rect.slices]))] if mask.any() else []
