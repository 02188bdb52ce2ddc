"""Grain synthesis, for a fill that would otherwise be identical in consecutive frames."""

import numpy as np

from vinpaint.utils.jit import f32, kernel

TILE_SIZE_PX = 16

_RANDOM_ROW_STRIDE = 61
"""The distance in `random_codes` between vertically adjacent tiles."""

# The bit fields of a random code. Bit 0 is the sign.
_X_OFFSET_SHIFT = 1
_Y_OFFSET_SHIFT = 5
_TILE_INDEX_SHIFT = 9


@kernel
def add_grain(
    image: np.ndarray,
    hole: np.ndarray,
    strengths: np.ndarray,
    block_size: int,
    tiles: np.ndarray,
    random_codes: np.ndarray,
) -> None:
    """Add grain `tiles` (N, TILE_SIZE_PX, TILE_SIZE_PX, 3) to `image` inside `hole`, in place.

    `strengths` has one gain for each block of `block_size` x `block_size` pixels. At each tile position, an integer
    from `random_codes` selects the tile, its cyclic offset and its sign.
    """
    height, width = hole.shape
    for y in range(height):
        for left in range(0, width, TILE_SIZE_PX):
            code = random_codes[(y // TILE_SIZE_PX * _RANDOM_ROW_STRIDE + left // TILE_SIZE_PX) % len(random_codes)]
            tile_row = tiles[(code >> _TILE_INDEX_SHIFT) % len(tiles), (y + (code >> _Y_OFFSET_SHIFT)) % TILE_SIZE_PX]
            sign = f32(1 - 2 * (code & 1))
            row_strengths = strengths[y // block_size]
            for x in range(left, min(left + TILE_SIZE_PX, width)):
                if hole[y, x]:
                    gain = sign * row_strengths[np.uint32(x) // np.uint32(block_size)]
                    tile_x = (x + (code >> _X_OFFSET_SHIFT)) % TILE_SIZE_PX
                    for channel in range(3):
                        image[y, x, channel] += gain * tile_row[tile_x, channel]
