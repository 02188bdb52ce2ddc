"""Extract a rectangle of a frame at another resolution, and map results back to the frame."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from vinpaint.utils.geometry import Rect

_DEFAULT_BASE_MARGIN_PX = 16
_MAX_UPSCALE_FACTOR = 2
_AREA_INTERPOLATION_RATIO = 0.5
"""Area interpolation replaces linear interpolation when less than this fraction of the pixels remains."""
_MASK_THRESHOLD = 0.5


def add_margin(box: Rect, margin_fraction: float, base_margin_px: int, frame_shape: tuple[int, ...]) -> Rect:
    """Expand `box` by `margin_fraction` of its mean side plus `base_margin_px`, and clip it to `frame_shape`."""
    margin_px = round(margin_fraction * (box.width + box.height) / 2) + base_margin_px
    return box.expand(margin_px).intersection(Rect(0, 0, *frame_shape[1::-1]))


class ResizedCrop(NamedTuple):
    """A rectangle of a frame, and the size to which it is resized."""

    rect: Rect
    size: tuple[int, int]
    """(width, height)."""

    @classmethod
    def from_box(
        cls,
        box: Rect,
        margin_fraction: float,
        frame_shape: tuple[int, ...],
        target_area: float,
        base_margin_px: int = _DEFAULT_BASE_MARGIN_PX,
    ) -> Self:
        """Crop `box` with a margin (see `add_margin`) and scale it towards `target_area` pixels."""
        rect = add_margin(box, margin_fraction, base_margin_px, frame_shape)
        return cls.from_scale(rect, min((target_area / rect.area) ** 0.5, _MAX_UPSCALE_FACTOR))

    @classmethod
    def from_scale(cls, rect: Rect, scale: float) -> Self:
        """Crop `rect` and resize it by the factor `scale`."""
        return cls(rect, (max(round(rect.width * scale), 1), max(round(rect.height * scale), 1)))

    @property
    def scale(self) -> np.ndarray:
        """The horizontal and vertical resize factors."""
        return np.divide(self.size, (self.rect.width, self.rect.height))

    def extract(self, image: np.ndarray, shift: tuple[int, int] = (0, 0)) -> np.ndarray:
        """Return the resized crop of `image`, displaced by `shift` (x, y). Edge pixels repeat outside `image`.

        A bool `image` gives float32 values from 0 to 1.
        """
        rect = self._shift_rect(shift)
        if rect.x >= 0 and rect.y >= 0 and rect.right <= image.shape[1] and rect.bottom <= image.shape[0]:
            region = image[rect.slices]
        else:
            rows = image.take(range(rect.y, rect.bottom), 0, mode="clip")
            region = rows.take(range(rect.x, rect.right), 1, mode="clip")
        return _resize_image(region.astype(np.float32) if region.dtype == bool else region, self.size)

    def extract_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return the resized crop of the bool `mask` as a bool mask."""
        return self.extract(mask) > _MASK_THRESHOLD

    def paste(self, values: np.ndarray, frame_shape: tuple[int, ...], shift: tuple[int, int] = (0, 0)) -> np.ndarray:
        """Invert `extract` for the single-channel `values`: return a frame that is 0 outside the crop."""
        frame = np.zeros(frame_shape[:2], values.dtype)
        rect = self._shift_rect(shift)
        visible = rect.intersection(Rect(0, 0, frame_shape[1], frame_shape[0]))
        if visible.area:
            frame[visible.slices] = _resize_image(values, (rect.width, rect.height))[visible.to_relative(rect).slices]
        return frame

    def paste_mask(self, mask: np.ndarray, frame_shape: tuple[int, ...]) -> np.ndarray:
        """Invert `extract_mask`: return a bool frame that is false outside the crop."""
        return self.paste(mask.astype(np.float32), frame_shape) > _MASK_THRESHOLD

    def map_points(self, points: ArrayLike) -> np.ndarray:
        """Convert (x, y) `points` from frame coordinates to (N, 2) coordinates in the resized crop."""
        return (np.asarray(points).reshape(-1, 2) - (self.rect.x, self.rect.y) + 0.5) * self.scale - 0.5

    def _shift_rect(self, shift: tuple[int, int]) -> Rect:
        return self.rect._replace(x=self.rect.x + shift[0], y=self.rect.y + shift[1])


def _resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    is_reduced = size[0] * size[1] < _AREA_INTERPOLATION_RATIO * image.shape[0] * image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_reduced else cv2.INTER_LINEAR)
