"""The cropping, rotation and flips that map a stored frame to the displayed one."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from vinpaint.utils.geometry import Rect


class Crop(NamedTuple):
    """The number of pixels that the container hides at each edge of the stored frame."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    def get_rect(self, width: int, height: int) -> Rect:
        """Return the visible part of a stored frame of `width` x `height`."""
        return Rect(self.left, self.top, width - self.left - self.right, height - self.top - self.bottom)


@dataclass(frozen=True)
class Orientation:
    """The transform from stored to displayed frame: first `crop`, then the transposition, then the flips."""

    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False
    matrix: tuple[int, ...] | None = field(default=None, compare=False)
    crop: Crop = field(default_factory=Crop)

    @classmethod
    def from_matrix(cls, matrix: tuple[int, ...]) -> Orientation:
        """Round an ISO 14496-12 display matrix, which maps (x, y) to (ax + cy, bx + dy), to a multiple of 90°."""
        a, b, _, c, d = matrix[:5]
        if abs(b) > abs(a):
            return cls(True, c < 0, b < 0, matrix)
        return cls(False, a < 0, d < 0, matrix)

    @property
    def is_upright(self) -> bool:
        """Whether the transform is the identity."""
        return self == Orientation()

    @property
    def uncropped(self) -> Orientation:
        """The transform without its cropping, for arrays that are scaled or cover only part of the frame."""
        return replace(self, crop=Crop())

    def get_display_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the (width, height) of `to_display` for a stored frame of this size."""
        visible = self.crop.get_rect(width, height)
        return (visible.height, visible.width) if self.transposed else (visible.width, visible.height)

    def to_display(self, array: np.ndarray) -> np.ndarray:
        """Transform a stored (rows, columns, ...) `array` of the whole frame to display orientation."""
        array = array[self.crop.get_rect(array.shape[1], array.shape[0]).slices]
        return np.ascontiguousarray(self._flip_array(array.swapaxes(0, 1) if self.transposed else array))

    def to_stored(self, array: np.ndarray) -> np.ndarray:
        """Invert `to_display`.

        The hidden border repeats the visible edge, so a mask at the edge also covers its object in the border.
        """
        array = self._flip_array(array)
        array = array.swapaxes(0, 1) if self.transposed else array
        if any(self.crop):
            array = np.pad(array, [self.crop[:2], self.crop[2:], *[(0, 0)] * (array.ndim - 2)], "edge")
        return np.ascontiguousarray(array)

    def _flip_array(self, array: np.ndarray) -> np.ndarray:
        return array[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
