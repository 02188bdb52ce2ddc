"""Store every frame's mask on disk between the analysis pass and the render pass."""

from pathlib import Path

import numpy as np

from vinpaint.masks.store import MaskStore
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import kernel, u64


def reduce_mask(mask: np.ndarray, block_height: int, block_width: int) -> np.ndarray:
    """Max-pool `mask` over blocks of `block_height` by `block_width`. The right and bottom blocks may be partial."""
    return _pool_blocks(np.require(mask, requirements=["C", "W"]), int(block_height), int(block_width))


def expand_to_blocks(mask: np.ndarray, block: tuple[int, int]) -> np.ndarray:
    """Return `mask` expanded to every block of size `block` (height, width) that it touches."""
    return mask if block == (1, 1) else _repeat_blocks(reduce_mask(mask, *block), *block, *mask.shape)


@kernel
def _pool_blocks(mask: np.ndarray, block_height: int, block_width: int) -> np.ndarray:
    height, width = mask.shape
    column_count = -(-width // block_width)
    pooled = np.zeros((-(-height // block_height), column_count), np.bool_)
    line = np.empty(column_count * block_width, np.bool_)
    for row in range(len(pooled)):
        line[:] = False
        for y in range(row * block_height, min((row + 1) * block_height, height)):
            for x in range(width):
                line[x] |= mask[u64(y), x]
        for offset in range(block_width):
            for column in range(column_count):
                pooled[row, column] |= line[u64(column * block_width + offset)]
    return pooled


@kernel
def _repeat_blocks(cells: np.ndarray, block_height: int, block_width: int, height: int, width: int) -> np.ndarray:
    row_count, column_count = cells.shape
    mask = np.empty((height, width), np.bool_)
    line = np.empty(column_count * block_width, np.bool_)
    for row in range(row_count):
        for offset in range(block_width):
            for column in range(column_count):
                line[u64(column * block_width + offset)] = cells[row, column]
        for y in range(row * block_height, min((row + 1) * block_height, height)):
            for x in range(width):
                mask[u64(y), x] = line[x]
    return mask


class HoleStore(MaskStore):
    """Masks at full resolution, and as coarse grids of the `cell_px` by `cell_px` blocks that they touch."""

    def __init__(self, directory: Path, frame_rect: Rect, frame_count: int, cell_px: int) -> None:
        super().__init__(directory / "masks", frame_rect, frame_count)
        self.cell_px = cell_px
        self.grid_shape = (-(-frame_rect.height // cell_px), -(-frame_rect.width // cell_px))
        self._grid_path = directory / "grids"
        self._grid_bytes = -(-self.grid_shape[0] * self.grid_shape[1] // 8)
        self._grid_indices = np.zeros(frame_count, np.int64)
        self.protected = MaskStore(directory / "protected", frame_rect, frame_count)
        """Pixels that are neither filled nor used as sources."""
        self.repaired = MaskStore(directory / "mended", frame_rect, frame_count)
        """All filled pixels, if some are repaired before a method sees the frame: defects, or translucent overlays."""
        self.residuals = MaskStore(directory / "residuals", frame_rect, frame_count)
        """Pixels outside the mask that show a masked object. They are neither filled nor used as sources."""
        self._residual_grids = MaskStore(directory / "residual-grids", Rect(0, 0, *self.grid_shape[::-1]), frame_count)
        self._previous: tuple[int, np.ndarray, np.ndarray] | None = None

    def append_mask(self, index: int, mask: np.ndarray) -> np.ndarray:
        """Store the next frame's mask and return its grid. The same array object as in the last call is stored once."""
        if self._previous and self._previous[1] is mask:
            self.repeat_mask(index, self._previous[0])
            self._grid_indices[index] = self._grid_indices[self._previous[0]]
            return self._previous[2]
        self.write_mask(index, mask)
        rect = self.get_bounds(index).align_origin(self.cell_px)
        grid = np.zeros(self.grid_shape, bool)
        if self.pixel_counts[index]:
            x = rect.x // self.cell_px
            y = rect.y // self.cell_px
            cells = reduce_mask(mask[rect.slices], self.cell_px, self.cell_px)
            grid[y : y + cells.shape[0], x : x + cells.shape[1]] = cells
        with self._grid_path.open("ab") as file:
            self._grid_indices[index] = file.tell() // self._grid_bytes
            file.write(np.packbits(grid).tobytes())
        self._previous = index, mask, grid
        return grid

    def add_residual(self, index: int, mask: np.ndarray) -> None:
        """Add `mask`, which covers the whole frame, to the residuals of frame `index`."""
        self.residuals.merge_mask(index, mask)
        self._residual_grids.merge_mask(index, reduce_mask(mask, self.cell_px, self.cell_px))

    def read_covered(self, index: int, rect: Rect) -> np.ndarray:
        """Return the pixels of `rect` whose decoded values no method sees: masked, protected or repaired."""
        return self._read_union(index, rect, self.protected, self.repaired)

    def read_hidden(self, index: int, rect: Rect) -> np.ndarray:
        """Return the pixels of `rect` that a method may not see: masked, protected or in a residual."""
        return self._read_union(index, rect, self.protected, self.residuals)

    def _read_union(self, index: int, rect: Rect, *stores: MaskStore) -> np.ndarray:
        mask = self.read_mask(index, rect)
        for store in stores:
            if store.pixel_counts[index]:
                mask |= store.read_mask(index, rect)
        return mask

    def read_hidden_grids(self, frames: range) -> np.ndarray:
        """Return `read_grids(frames)` with the cells of the residuals set too."""
        grids = self.read_grids(frames)
        for position in np.flatnonzero(self.residuals.pixel_counts[frames.start : frames.stop]):
            grids[position] |= self._residual_grids.read_mask(frames[position])
        return grids

    def read_grids(self, frames: range) -> np.ndarray:
        """Return the grids of `frames` as a bool array of shape (len(frames), *grid_shape)."""
        grid_indices = self._grid_indices[frames.start : frames.stop : frames.step]
        first_index = grid_indices[0]
        grid_count = grid_indices[-1] - grid_indices[0] + 1
        packed = np.fromfile(
            self._grid_path, np.uint8, grid_count * self._grid_bytes, offset=first_index * self._grid_bytes
        )
        bits = np.unpackbits(
            packed.reshape(grid_count, -1)[grid_indices - first_index],
            axis=1,
            count=self.grid_shape[0] * self.grid_shape[1],
        )
        return bits.view(bool).reshape(-1, *self.grid_shape)
