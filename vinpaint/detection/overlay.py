"""One detected overlay: its frames, its position, and what the segmenter estimated for each pixel."""

import base64
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.utils.geometry import Rect

_MASK_BIT = 1
_TEXT_BIT = 2
_ALPHA_SHIFT = 2
_MAX_ALPHA_LEVEL = 15


class OverlayLayers(NamedTuple):
    """Arrays of one shape, (height, width)."""

    mask: np.ndarray
    """Bool: the pixels to remove, with a margin for antialiasing and compression noise."""
    text: np.ndarray
    """Bool: the part of `mask` that is glyphs, with their outline, shadow and margin."""
    alpha: np.ndarray
    """Float32 in [0, 1]: the segmenter's estimate of the opacity between any fades. It is 0 outside `mask`."""

    def encode(self) -> str:
        """Return the layers as compressed ASCII text, with `alpha` quantized to 16 levels."""
        levels = np.rint(self.alpha * _MAX_ALPHA_LEVEL).astype(np.uint8) << _ALPHA_SHIFT
        codes = (levels | self.text * np.uint8(_TEXT_BIT) | np.uint8(_MASK_BIT)) * self.mask
        return base64.b64encode(zlib.compress(codes.tobytes())).decode()


# The field names are keys in checkpoint files.
@dataclass(frozen=True)
class Overlay:
    """An overlay that has one mask from frame `first` to frame `last`, both included. Overlays may overlap."""

    kind: str
    """`logo` or `subtitle`."""
    first: int
    last: int
    rect: Rect
    """The bounds of the mask, in display orientation and in the clip's pixels."""
    is_static: bool
    """Whether only its opacity changes. False for a ticker or a running clock."""
    encoded_layers: str
    """The result of `OverlayLayers.encode`. A film has thousands of overlays, so they are kept compressed."""

    @property
    def frames(self) -> range:
        return range(self.first, self.last + 1)

    def replace_mask(self, mask: np.ndarray, origin: tuple[int, int] = (0, 0)) -> Overlay:
        """Return a copy that is opaque text in `mask`, a bitmap whose first pixel is at `origin`, (x, y)."""
        rect = bounds(mask)
        layers = OverlayLayers(mask[rect.slices], mask[rect.slices], mask[rect.slices].astype(np.float32))
        return replace(self, rect=rect.to_absolute(Rect(*origin, 0, 0)), encoded_layers=layers.encode())

    def overlaps_overlay(self, other: Overlay) -> bool:
        """Return whether the rectangles of both overlays intersect in some frame."""
        return self.first <= other.last and other.first <= self.last and self.rect.intersection(other.rect).area > 0

    def decode_layers(self) -> OverlayLayers:
        """Return the layers, which cover `rect`."""
        data = zlib.decompress(base64.b64decode(self.encoded_layers))
        codes = np.frombuffer(data, np.uint8).reshape(self.rect.height, self.rect.width)
        alpha = (codes >> _ALPHA_SHIFT) / np.float32(_MAX_ALPHA_LEVEL)
        return OverlayLayers(codes & _MASK_BIT > 0, codes & _TEXT_BIT > 0, alpha)
