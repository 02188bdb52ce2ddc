"""Convert between display coordinates, in which masks and boxes are given, and the pixels of a clip."""

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from vinpaint.bitmaps import downscale_bitmap
from vinpaint.errors import InputError
from vinpaint.masks.boxes import Box
from vinpaint.media import Clip
from vinpaint.utils.geometry import Rect

_ASPECT_TOLERANCE = 0.02
"""Covers the common roundings of 16:9, such as 854x480 and 432x240."""
_MIN_ROUNDED_SIDE_PX = 8
"""Limits the rounding tolerance of very small masks."""


class DisplayGeometry:
    """The size of a clip in display orientation.

    `size` is the (width, height) in pixels after cropping and rotation. `display_size` also applies the sample aspect
    ratio. With `cropped=False`, both include the border that the container crops.
    """

    def __init__(self, clip: Clip, *, cropped: bool = True) -> None:
        self.orientation = clip.orientation if cropped else clip.orientation.uncropped
        self.is_cropped = any(self.orientation.crop)
        visible = self.orientation.crop.get_rect(clip.width, clip.height)
        self.size = self._orient_size(visible.width, visible.height)
        self.display_size = self._orient_size(max(round(visible.width * clip.sample_aspect), 1), visible.height)
        self._uncropped = DisplayGeometry(clip, cropped=False) if self.is_cropped else self

    def _orient_size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.orientation.transposed else (width, height)

    def __str__(self) -> str:
        size, display_size = ("{}x{}".format(*pair) for pair in (self.size, self.display_size))
        text = display_size if size == display_size else f"{display_size} ({size} with non-square pixels)"
        return "{}, cropped from {}x{}".format(text, *self._uncropped.size) if self.is_cropped else text

    def resolve_box(self, box: Box) -> Rect:
        """Return `map_box(box)`. Raise `InputError` if `box` is outside the frame."""
        rect = self.map_box(box)
        if not rect.area:
            raise InputError(f"--box {box.text} lies outside the frame, which is {self}")
        return rect

    def map_box(self, box: Box) -> Rect:
        """Return the rectangle of the pixels that `box` overlaps, in display orientation and clipped to the frame."""
        x_scale, y_scale = (
            Fraction(size, display_size) for size, display_size in zip(self.size, self.display_size, strict=True)
        )
        left = math.floor(Fraction(box.x) * x_scale)
        right = math.ceil(Fraction(box.x + box.width) * x_scale)
        top = math.floor(Fraction(box.y) * y_scale)
        bottom = math.ceil(Fraction(box.y + box.height) * y_scale)
        return Rect(left, top, right - left, bottom - top).intersection(Rect(0, 0, *self.size))

    def to_display_box(self, rect: Rect) -> list[int]:
        """Convert `rect` from pixels in display orientation to [x, y, width, height] in display coordinates."""
        return [round(value * self.display_size[axis % 2] / self.size[axis % 2]) for axis, value in enumerate(rect)]

    def rasterize_rects(self, rects: Iterable[Rect]) -> np.ndarray:
        """Return the bool mask of `rects`, in display orientation."""
        mask = np.zeros(self.size[::-1], bool)
        for rect in rects:
            mask[rect.slices] = True
        return mask

    def select_mask_geometry(self, mask: np.ndarray) -> DisplayGeometry:
        """Return this geometry, or the uncropped one if it matches the size of `mask` better."""
        size = mask.shape[1], mask.shape[0]
        # `min` keeps the first of equals, and the cropped frame is the displayed one.
        return min((self, self._uncropped), key=lambda geometry: geometry._measure_mismatch(size))

    def _measure_mismatch(self, size: tuple[int, int]) -> float:
        """Return -1 for an exact match, or else the log aspect difference less one pixel of rounding."""
        if size in (self.size, self.display_size):
            return -1
        ratios = (size[0] * height / (size[1] * width) for width, height in (self.size, self.display_size))
        return max(min(abs(math.log(ratio)) for ratio in ratios) - 1 / min(size), 0)

    def fit_mask(self, mask: np.ndarray, name: str) -> np.ndarray:
        """Resize `mask`, in display orientation, to `size`. Every overlapped pixel is set, preserving thin lines."""
        if (geometry := self.select_mask_geometry(mask)) is not self:
            return self.orientation.to_display(geometry.orientation.to_stored(geometry.fit_mask(mask, name)))
        height, width = mask.shape
        if (width, height) == self.size:
            return mask
        if not any(_has_same_aspect((width, height), size) for size in (self.size, self.display_size)):
            is_transposed = _has_same_aspect((height, width), self.display_size)
            advice = "rotate it to the display orientation" if is_transposed else "its aspect ratio must match"
            raise InputError(f"the mask {name} is {width}x{height}, but the clip is {self}: {advice}")
        return downscale_bitmap(mask, self.size)


def _has_same_aspect(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Return whether two sizes have the same aspect ratio, within the tolerance or half a pixel of rounding."""
    ratio = first[0] * second[1] / (first[1] * second[0])
    return abs(math.log(ratio)) <= max(_ASPECT_TOLERANCE, 0.5 / max(min(*first, *second), _MIN_ROUNDED_SIDE_PX))
