"""Store one compressed mask per frame on disk."""

import shutil
import zlib
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.utils.geometry import Rect


class MaskStore:
    """Bool arrays that cover `frame_rect`, with random access. A frame that was never written has an empty mask."""

    def __init__(self, path: Path, frame_rect: Rect, frame_count: int) -> None:
        self.frame_rect = frame_rect
        self._path = path
        self.pixel_counts = np.zeros(frame_count, np.int64)
        self._records = np.zeros((frame_count, 6), np.int64)  # offset, size, bounding rectangle
        self._decoded_cache: tuple[int, np.ndarray] | None = None

    def write_mask(self, index: int, mask: np.ndarray) -> None:
        mask_rect = bounds(mask)
        data = zlib.compress(np.packbits(mask[mask_rect.slices]).tobytes(), 1)
        with self._path.open("ab") as file:
            self._records[index] = file.tell(), len(data), *mask_rect
            file.write(data)
        self.pixel_counts[index] = np.count_nonzero(mask[mask_rect.slices])

    def merge_mask(self, index: int, mask: np.ndarray) -> None:
        """Set the mask of frame `index` to its union with `mask`."""
        self.write_mask(index, mask | self.read_mask(index) if self.pixel_counts[index] else mask)

    def repeat_mask(self, index: int, other_index: int) -> None:
        """Make frame `index` share the stored mask of frame `other_index`."""
        self._records[index] = self._records[other_index]
        self.pixel_counts[index] = self.pixel_counts[other_index]

    def is_same_mask(self, index: int, other_index: int) -> bool:
        """Return whether both frames share one stored mask, or both are empty."""
        return self.pixel_counts[index] == self.pixel_counts[other_index] and (
            not self.pixel_counts[index] or self._records[index, 0] == self._records[other_index, 0]
        )

    def save_archive(self, archive: ZipFile) -> None:
        self._path.touch()
        archive.write(self._path, "masks")
        archive.writestr("index", np.column_stack([self.pixel_counts, self._records]).astype("<i8").tobytes())

    def load_archive(self, archive: ZipFile) -> None:
        """Replace the contents with those that `save_archive` wrote for a store of the same size."""
        table = np.frombuffer(archive.read("index"), "<i8").reshape(len(self.pixel_counts), -1)
        self.pixel_counts[:] = table[:, 0]
        self._records[:] = table[:, 1:]
        self._decoded_cache = None
        with archive.open("masks") as member, self._path.open("wb") as file:
            shutil.copyfileobj(member, file)

    def get_bounds(self, index: int) -> Rect:
        return Rect(*self._records[index, 2:].tolist())

    def read_mask(self, index: int, rect: Rect | None = None) -> np.ndarray:
        """Return the mask of frame `index` over `rect`, which defaults to the whole frame."""
        rect = rect or self.frame_rect
        mask_rect = self.get_bounds(index)
        result = np.zeros((rect.height, rect.width), bool)
        overlap = mask_rect.intersection(rect)
        if overlap.area:
            (offset, size) = self._records[index, :2].tolist()
            cached = self._decoded_cache
            if not cached or cached[0] != offset:
                data = zlib.decompress(np.fromfile(self._path, np.uint8, size, offset=offset).data)
                bits = np.unpackbits(np.frombuffer(data, np.uint8), count=mask_rect.area)
                cached = self._decoded_cache = offset, bits.view(bool).reshape(mask_rect.height, -1)
            result[overlap.to_relative(rect).slices] = cached[1][overlap.to_relative(mask_rect).slices]
        return result
