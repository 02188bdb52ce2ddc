"""Frames at the segmenter's resolution, and the segmenter's output for them.

Work pixels are in display orientation, scaled so that a frame has about the area on which the segmenter was trained.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip, Frame
from vinpaint.nn.overlay_inference import run_overlay_segmenter, run_watermark_segmenter
from vinpaint.nn.overlay_layout import ALPHA_CHANNEL, OVERLAY_CHANNEL, TEXT_CHANNEL
from vinpaint.utils.geometry import Rect

SEGMENTER_MEMORY_BYTES = 120 * 2**20
"""The weights, and the activations for one frame."""

_WORK_AREA_PX = 768 * 432
_MAX_UPSCALE = 2
_MIN_UNSCALED_RATIO = 0.87
"""A frame that is only this much too large keeps its size, which gives exact mask edges."""
_MAX_LEVEL = 255


class Segmentation(NamedTuple):
    """Float32 maps in [0, 1] of one shape, (height, width)."""

    text: np.ndarray
    """The probability of a glyph, its outline or its shadow."""
    overlay: np.ndarray
    """The probability of any overlay."""
    alpha: np.ndarray


class WorkView:
    """Converts the frames of `clip` to work pixels. `rect` is a frame in work pixels, `display_rect` in the clip's."""

    def __init__(self, clip: Clip) -> None:
        self._orientation = clip.orientation.uncropped
        self._visible_rect = clip.orientation.crop.get_rect(clip.width, clip.height)
        self.display_rect = Rect(0, 0, *DisplayGeometry(clip).size)
        scale = min(math.sqrt(_WORK_AREA_PX / self.display_rect.area), _MAX_UPSCALE)
        self.scale = 1.0 if _MIN_UNSCALED_RATIO <= scale <= 1 else scale
        self.rect = Rect(0, 0, *(max(round(side * self.scale), 1) for side in self.display_rect[2:]))
        common_divisor = math.gcd(self.display_rect.width, self.display_rect.height)
        self._block_px = math.gcd(common_divisor, 2 ** max(int(-math.log2(self.scale)), 0))

    def read_luma(self, frame: Frame) -> np.ndarray:
        """Return uint8 luma."""
        return self._resize(frame.compute_luma(self._block_px, self._visible_rect))

    def read_rgb(self, frame: Frame) -> np.ndarray:
        """Return float32 RGB in [0, 1], in the source's transfer function."""
        rgb = frame.read(self._visible_rect)
        return self._resize(rgb)[..., :3].clip(0, 1)

    def scale_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return the work pixels that `mask`, a bitmap of `display_rect`, touches."""
        return cv2.resize(mask * np.uint8(_MAX_LEVEL), self.rect[2:], interpolation=cv2.INTER_AREA) > 0

    def to_display_map(self, values: np.ndarray, rect: Rect) -> tuple[np.ndarray, Rect]:
        """Interpolate float32 `values`, which cover `rect`, to the clip's pixels. Return them and their rectangle."""
        scale_x = self.display_rect.width / self.rect.width
        scale_y = self.display_rect.height / self.rect.height
        x = int(rect.x * scale_x)
        y = int(rect.y * scale_y)
        target = Rect(x, y, math.ceil(rect.right * scale_x) - x, math.ceil(rect.bottom * scale_y) - y)
        target = target.intersection(self.display_rect)
        offset_x = (rect.x + 0.5) * scale_x - 0.5 - x
        offset_y = (rect.y + 0.5) * scale_y - 0.5 - y
        matrix = np.array([[scale_x, 0, offset_x], [0, scale_y, offset_y]])
        return cv2.warpAffine(values, matrix, target[2:], borderMode=cv2.BORDER_REPLICATE), target

    def _resize(self, image: np.ndarray) -> np.ndarray:
        width, height = self.rect[:1:-1] if self._orientation.transposed else self.rect[2:]
        # Halving is the only fast case of INTER_AREA, and below a factor of 2 bilinear sampling hardly aliases.
        while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
            image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)
        interpolation = cv2.INTER_CUBIC if self.scale > 1 else cv2.INTER_LINEAR
        return self._orientation.to_display(cv2.resize(image, (width, height), interpolation=interpolation))


class WorkFrame:
    """A decoded frame in work pixels. `rgb` is converted on first use."""

    def __init__(self, view: WorkView, frame: Frame) -> None:
        self._view = view
        self._frame = frame
        self.index = frame.index
        self.luma = view.read_luma(frame)

    @cached_property
    def rgb(self) -> np.ndarray:
        return self._view.read_rgb(self._frame)


def replace_luma(rgb: np.ndarray, luma: np.ndarray) -> np.ndarray:
    """Return float32 RGB in [0, 1] with the chroma of `rgb` and with `luma`, which is float32 from 0 to 255."""
    return (rgb + (luma / _MAX_LEVEL - cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))[..., None]).clip(0, 1)


def segment_images(images: Sequence[np.ndarray]) -> Segmentation:
    """Segment the second of three float32 RGB `images`: an earlier, the current and a later one."""
    return _create_segmentation(run_overlay_segmenter(images))


def segment_watermarks(image: np.ndarray, scales: Collection[float]) -> Segmentation:
    """Segment the translucent marks in the float32 RGB `image`, as a mean over `scales`."""
    return _create_segmentation(run_watermark_segmenter(image, scales))


def _create_segmentation(maps: np.ndarray) -> Segmentation:
    return Segmentation(maps[TEXT_CHANNEL], np.maximum(maps[OVERLAY_CHANNEL], maps[TEXT_CHANNEL]), maps[ALPHA_CHANNEL])
