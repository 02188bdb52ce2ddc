"""A key-value cache in one scratch file."""

import math
import pickle
from collections.abc import Hashable
from pathlib import Path


class DiskCache[T]:
    """Pickles values into one scratch file. It stops at the first that would make the file exceed `max_bytes`."""

    def __init__(self, path: Path, max_bytes: float = math.inf) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._is_full = False
        self._offsets: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def write_value(self, key: Hashable, value: T) -> None:
        if self._is_full:
            return
        with self._path.open("ab") as file:
            offset = file.tell()
            pickle.dump(value, file)  # Unlike `dumps`, this does not copy large arrays.
            self._is_full = file.tell() > self._max_bytes
            if self._is_full:
                file.truncate(offset)
            else:
                self._offsets[key] = offset

    def read_value(self, key: Hashable) -> T:
        with self._path.open("rb") as file:
            file.seek(self._offsets[key])
            return pickle.load(file)
