"""Draw the contact sheet of `--preview`: frames with their masks and a coordinate grid."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import dilate, downscale_bitmap
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip
from vinpaint.media.decode.image_clip import swap_red_and_blue
from vinpaint.media.decode.rgb_readers import SdrReader
from vinpaint.utils.threads import map_in_threads

_TILE_SIZE_PX = 640
"""The longer side of a frame on the sheet."""
_LANDSCAPE_COLUMN_COUNT = 3
_PORTRAIT_COLUMN_COUNT = 5
_LABEL_MARGIN_PX = 40
"""Above and to the left of each frame."""
_TILE_GAP_PX = 8
_CAPTION_BASELINE_PX = 16
_FONT_SCALE = 0.45
_MIN_GRID_SPACING_PX = 50
_GRID_OPACITY = 0.5
_MAX_DARK_LEVEL = 160
"""Grid lines are white over pixels below this mean level, and black over the others."""
_MASK_OPACITY = 0.4
FILLED_COLOR = (255, 0, 200)
_PROTECTED_COLOR = (0, 255, 80)
_TEXT_COLOR = (235, 235, 235)
_BACKGROUND_LEVEL = 24


class TileMasks(NamedTuple):
    """The bool masks of one frame, in display orientation."""

    filled: np.ndarray | None
    """None if the frame has not been searched."""
    protected: np.ndarray | None


def encode_contact_sheet(clip: Clip, masks_by_frame: Mapping[int, TileMasks]) -> bytes:
    """Return a PNG file with a tile for each frame index in `masks_by_frame`."""
    reader = SdrReader(clip, 2 * _TILE_SIZE_PX**2)
    display_size = DisplayGeometry(clip).display_size

    def draw_frame(index: int) -> np.ndarray:
        caption = f"frame {index}   {clip.times_seconds[index]:.2f} s"
        if masks_by_frame[index].filled is None:
            caption += "   not searched yet"
        return _draw_tile(reader.convert_frame(clip.read_frame(index)), masks_by_frame[index], display_size, caption)

    tiles = list(map_in_threads(draw_frame, sorted(masks_by_frame)))
    is_landscape = display_size[0] >= display_size[1]
    column_count = min(len(tiles), _LANDSCAPE_COLUMN_COUNT if is_landscape else _PORTRAIT_COLUMN_COUNT)
    tiles += [np.full_like(tiles[0], _BACKGROUND_LEVEL)] * (-len(tiles) % column_count)
    sheet = np.vstack([np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)])
    return cv2.imencode(".png", swap_red_and_blue(sheet))[1].tobytes()


def draw_mask(image: np.ndarray, mask: np.ndarray, color: tuple[int, int, int]) -> None:
    """Tint and outline `mask`, scaled to the size of the uint8 RGB `image`, in place."""
    scaled_mask = downscale_bitmap(mask, (image.shape[1], image.shape[0]))
    image[scaled_mask] = (1 - _MASK_OPACITY) * image[scaled_mask] + _MASK_OPACITY * np.array(color)
    image[dilate(scaled_mask) & ~scaled_mask] = color


def _draw_tile(image: np.ndarray, masks: TileMasks, display_size: tuple[int, int], caption: str) -> np.ndarray:
    """Return the uint8 RGB `image`, scaled to the tile size, with masks, a grid in display pixels and labels."""
    display_width, display_height = display_size
    scale = _TILE_SIZE_PX / max(display_size)
    size = (max(round(display_width * scale), 1), max(round(display_height * scale), 1))
    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    for mask, color in ((masks.filled, FILLED_COLOR), (masks.protected, _PROTECTED_COLOR)):
        if mask is not None:
            draw_mask(image, mask, color)

    steps = (digit * 10**exponent for exponent in range(6) for digit in (1, 2, 5))
    grid_step = next(step for step in steps if step * scale >= _MIN_GRID_SPACING_PX)
    tile_xs = {x: int(x * scale) for x in range(0, display_width, grid_step)}
    tile_ys = {y: int(y * scale) for y in range(0, display_height, grid_step)}
    grid = np.zeros(image.shape[:2], bool)
    grid[:, [x for x in tile_xs.values() if x < size[0]]] = True
    grid[[y for y in tile_ys.values() if y < size[1]]] = True
    is_dark = image[grid].mean(axis=1, keepdims=True) < _MAX_DARK_LEVEL
    image[grid] = (1 - _GRID_OPACITY) * image[grid] + int(255 * _GRID_OPACITY) * is_dark

    padding = (_LABEL_MARGIN_PX, _TILE_GAP_PX)
    tile = np.pad(image, (padding, padding, (0, 0)), constant_values=_BACKGROUND_LEVEL)
    labels = [(caption, (_LABEL_MARGIN_PX, _CAPTION_BASELINE_PX))]
    labels += [(str(x), (_LABEL_MARGIN_PX + tile_x - 4, _LABEL_MARGIN_PX - 4)) for x, tile_x in tile_xs.items()]
    labels += [(str(y), (2, _LABEL_MARGIN_PX + tile_y + 5)) for y, tile_y in tile_ys.items()]
    for text, origin in labels:
        cv2.putText(tile, text, origin, cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, _TEXT_COLOR, 1, cv2.LINE_AA)
    return tile
