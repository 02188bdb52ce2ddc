"""Cache the crops of reference frames on disk."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vinpaint.media import Frame
from vinpaint.pipeline.reference_selection import ReferenceSpec
from vinpaint.utils.geometry import Rect

_MIN_SEEK_DISTANCE_FRAMES = 600
"""The lookahead decoder is reopened if the next pending frame is further ahead than this."""


class ReferenceCrop(NamedTuple):
    """The pixels of `spec.rect`, and the mask `hidden` of those that must not be used as sources."""

    spec: ReferenceSpec
    image: np.ndarray
    hidden: np.ndarray


class ReferenceCache:
    """Keeps each planned crop on disk until its last use.

    Crops of earlier frames are stored as the main decoder passes them. A second decoder reads ahead for later ones.
    """

    def __init__(
        self,
        specs: Iterable[ReferenceSpec],
        iter_frames: Callable[[int], Generator[Frame]],
        read_crop: Callable[[Frame, Rect], np.ndarray],
        directory: Path,
    ) -> None:
        self._use_counts = Counter((spec.frame_index, spec.rect) for spec in specs)
        self.pending_rects: dict[int, list[Rect]] = {}
        """The rectangles that are not yet stored, by frame index."""
        for frame_index, rect in self._use_counts:
            self.pending_rects.setdefault(frame_index, []).append(rect)
        self._iter_frames = iter_frames
        self._read_crop = read_crop
        self._directory = directory
        self._lookahead_frames: Generator[Frame] | None = None
        self._lookahead_index = 0

    def store_frame(self, index: int, frame: Frame) -> None:
        """Store the pending crops of `frame`, whose index is `index`."""
        for rect in self.pending_rects.pop(index, ()):
            np.save(self._get_path(index, rect), self._read_crop(frame, rect))

    def pop_crop(self, spec: ReferenceSpec) -> np.ndarray:
        """Return the image of `spec`, decoding ahead if necessary. Its file is deleted after the last use."""
        while spec.frame_index in self.pending_rects:
            if (
                self._lookahead_frames is None
                or min(self.pending_rects) > self._lookahead_index + _MIN_SEEK_DISTANCE_FRAMES
            ):
                self.close()
                self._lookahead_index = min(self.pending_rects)
                self._lookahead_frames = self._iter_frames(self._lookahead_index)
            self.store_frame(self._lookahead_index, next(self._lookahead_frames))
            self._lookahead_index += 1
        path = self._get_path(spec.frame_index, spec.rect)
        image = np.load(path)
        self._use_counts[spec.frame_index, spec.rect] -= 1
        if not self._use_counts[spec.frame_index, spec.rect]:
            path.unlink()
        return image

    def close(self) -> None:
        if self._lookahead_frames:
            self._lookahead_frames.close()

    def _get_path(self, frame_index: int, rect: Rect) -> Path:
        return self._directory / "reference-{}-{}-{}-{}-{}.npy".format(frame_index, *rect)
