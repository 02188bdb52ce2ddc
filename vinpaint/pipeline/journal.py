"""Store finished windows on disk, so that a later run or another process can reuse their fills."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from vinpaint.methods import Fill
from vinpaint.pipeline.crops import FieldSelector, PlacedFill
from vinpaint.pipeline.windows import PlannedWindow
from vinpaint.utils.files import write_atomically
from vinpaint.utils.geometry import Rect

_CARRIED_ARRAY_NAMES = "plate", "found", "confidence"


class FillStats(NamedTuple):
    """The statistics of one fill of one frame."""

    frame_index: int
    method_name: str
    pixel_count: int
    found_count: int
    confidence_sum: float


class JournalEntry(NamedTuple):
    """The result of filling one window."""

    samples: list[np.ndarray]
    """The masked samples of each of the window's `filled_frames`, from `compress_samples`."""
    stats: list[FillStats]
    carry: list[tuple[FieldSelector, PlacedFill]]
    """The fills of the last core frame, from which the next window starts."""


def compress_samples(samples: np.ndarray) -> np.ndarray:
    """Return the flat array `samples` delta-encoded and deflated, as uint8."""
    integers = samples.view(f"u{samples.itemsize}")
    return np.frombuffer(isal_zlib.compress(np.diff(integers, prepend=integers[:1] * 0).data, 1), np.uint8)


def decompress_samples(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Invert `compress_samples` for samples of type `dtype`."""
    deltas = np.frombuffer(isal_zlib.decompress(data.data), f"u{dtype.itemsize}")
    return np.cumsum(deltas, dtype=deltas.dtype).view(dtype)


class Journal:
    """One npz file per window, named by a hash of the window layout and of the `settings` that affect the fill.

    The constructor deletes files with another hash. The hashed repr and the array names are a stored format.
    """

    def __init__(self, directory: Path, windows: Sequence[PlannedWindow], settings: object = None) -> None:
        layout = [(window.frames, window.core, window.filled_frames, window.continues) for window in windows]
        self._directory = directory
        self._key = hashlib.sha256(repr((layout, settings)).encode()).hexdigest()[:16]
        self._core_lengths = {self._get_path(window): len(window.core) for window in windows}
        for path in directory.glob("window-*"):
            if path not in self._core_lengths:
                path.unlink()

    def has_window(self, window: PlannedWindow) -> bool:
        return self._get_path(window).exists()

    def count_frames(self) -> int:
        """Return the total core length of the stored windows."""
        return sum(self._core_lengths.get(path, 0) for path in self._directory.iterdir())

    def write_entry(self, window: PlannedWindow, entry: JournalEntry) -> None:
        save_entry(self._get_path(window), entry)

    def read_entry(self, window: PlannedWindow) -> JournalEntry:
        return load_entry(self._get_path(window))

    def _get_path(self, window: PlannedWindow) -> Path:
        return self._directory / f"window-{self._key}-{window.core.start}.npz"


def save_entry(path: Path, entry: JournalEntry) -> None:
    """Write `entry` to the npz file `path`, atomically."""
    arrays = {f"samples{index}": data for index, data in enumerate(entry.samples)}
    for index, (_, (_, fill, hole)) in enumerate(entry.carry):
        arrays |= {f"{name}{index}": getattr(fill, name)[hole] for name in _CARRIED_ARRAY_NAMES}
        arrays[f"hole{index}"] = np.packbits(hole)
    placements = [[*field, *map(int, placed_fill.rect)] for field, placed_fill in entry.carry]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, json.dumps([entry.stats, placements]).encode(), allow_pickle=False, **arrays)


def load_entry(path: Path) -> JournalEntry:
    """Invert `save_entry`. The carried fills are 0 outside their holes."""
    with np.load(path) as arrays:
        stats, placements = json.loads(arrays["arr_0"].item())
        carry = []
        for index, placement in enumerate(placements):
            rect = Rect(*placement[2:])
            hole = np.unpackbits(arrays[f"hole{index}"], count=rect.area).view(bool).reshape(rect.height, -1)
            plate, found, confidence = (
                _scatter_values(arrays[f"{name}{index}"], hole) for name in _CARRIED_ARRAY_NAMES
            )
            fill = Fill(0, rect, plate, found, confidence, plate)
            carry.append((FieldSelector(*placement[:2]), PlacedFill(rect, fill, hole)))
        sample_count = sum(name.startswith("samples") for name in arrays)
        samples = [arrays[f"samples{index}"] for index in range(sample_count)]
    return JournalEntry(samples, [FillStats(*values) for values in stats], carry)


def _scatter_values(values: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return an image that has `values` at the pixels of `hole` and zero elsewhere."""
    image = np.zeros((*hole.shape, *values.shape[1:]), values.dtype)
    image[hole] = values
    return image
