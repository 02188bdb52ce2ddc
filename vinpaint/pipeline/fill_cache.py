"""A content-addressed cache of fills, so that a job with corrected masks fills only the windows that changed."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from vinpaint.pipeline.crops import HoleSamples
from vinpaint.pipeline.journal import JournalEntry, compress_samples, decompress_samples, load_entry, save_entry
from vinpaint.utils.files import OWNER_ONLY_MODE, translate_disk_full
from vinpaint.utils.hashing import compute_content_digest

_ENTRY_NAME = re.compile(r"(\d+)-(\d+)-[0-9a-f]{64}\.npz")
"""The first frame, the frame after the last, and the digest."""


class FillCache:
    """Stores the result of each call of a method in `directory`, under a digest of all its inputs.

    An entry holds only filled samples. `method_digest` identifies the method, its code and the sample format. The
    modification time of an entry is the time of its last use, by any process.
    """

    def __init__(self, directory: Path, method_digest: str = "") -> None:
        directory.mkdir(OWNER_ONLY_MODE, parents=True, exist_ok=True)
        self.directory = directory
        self._method_digest = method_digest
        self._initial_paths = {path for path, _ in self._list_entries()}
        os.utime(directory)  # A network file system has its own clock.
        self._start_time_ns = directory.stat().st_mtime_ns

    def load_or_fill(
        self,
        frames: range,
        inputs: object,
        iter_hole_samples: Callable[[], Iterable[HoleSamples]],
        fill: Callable[[], JournalEntry],
    ) -> JournalEntry:
        """Paste the stored samples for `inputs` and return their entry, or else call `fill` and store its result.

        Args:
            frames: The frames that are final after this fill.
            inputs: Every value on which `fill` depends.
            iter_hole_samples: Yields the samples that `fill` writes.
            fill: Writes those samples, and returns the statistics and the carry.
        """
        digest = compute_content_digest([self._method_digest, inputs])
        path = self.directory / f"{frames.start}-{frames.stop}-{digest}.npz"
        try:
            os.utime(path)
            entry = load_entry(path)
        except OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile:  # It is missing or fails its checksum.
            entry = fill()
            entry.samples.extend(compress_samples(samples.read()) for samples in iter_hole_samples())
            self._initial_paths.discard(path)
            with translate_disk_full(f"the cache of fills in {self.directory}"):
                save_entry(path, entry)
        else:
            for samples, data in zip(iter_hole_samples(), entry.samples, strict=True):
                samples.write(decompress_samples(data, samples.dtype))
        return entry

    def count_reused_frames(self) -> int:
        """Return the number of frames whose fills since construction all came from earlier entries."""
        reused_indices: set[int] = set()
        filled_indices: set[int] = set()
        for path, frames in self._list_entries():
            if self._is_used(path):
                (reused_indices if path in self._initial_paths else filled_indices).update(frames)
        return len(reused_indices - filled_indices)

    def delete_superseded_entries(self, fill_range: range) -> None:
        """Delete the entries that have not been used since construction and lie within `fill_range`."""
        for path, frames in self._list_entries():
            if fill_range.start <= frames.start and frames.stop <= fill_range.stop and not self._is_used(path):
                path.unlink(missing_ok=True)

    def _is_used(self, path: Path) -> bool:
        with suppress(FileNotFoundError):  # Another job has deleted it.
            return path.stat().st_mtime_ns >= self._start_time_ns
        return False

    def _list_entries(self) -> Iterator[tuple[Path, range]]:
        for path in self.directory.iterdir():
            if match := _ENTRY_NAME.fullmatch(path.name):
                yield path, range(int(match[1]), int(match[2]))
