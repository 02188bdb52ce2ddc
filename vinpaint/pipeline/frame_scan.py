"""The first stage of the analysis pass: read the masks and frames in order, and store what planning needs of them."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, repeat, starmap
from pathlib import Path

import numpy as np

from vinpaint.media import Clip, Frame
from vinpaint.media.decode.frame_cursor import FrameCursor
from vinpaint.pipeline.frame_skipping import MaskLookahead
from vinpaint.pipeline.hole_store import HoleStore, reduce_mask
from vinpaint.pipeline.replaced_frames import merge_mask_pairs, pair_with_replacements
from vinpaint.pipeline.residuals import ResidualSearch
from vinpaint.pipeline.shots import CameraTrack, compute_thumbnail_cell, create_thumbnail, create_unmasked_thumbnail
from vinpaint.pipeline.windows import MemoryBudget
from vinpaint.utils.geometry import Rect

_PREFETCH_FRAME_COUNT = 16
_MAX_BACKWARD_CHUNK = 128
"""Frames buffered for backward tracking. They use at most half of the memory for windows."""
MAX_CACHED_FRAMES = 128
"""About one window, which the render pass holds anyway. A larger cache would make memory grow with the clip length."""
_CACHE_BUDGET_DIVISOR = 5
"""The frame cache must be smaller than the memory for windows divided by this."""


@dataclass(frozen=True)
class ScanSettings:
    """What `FrameScan` reads. The fields without a description are arguments of `analyze_clip`."""

    frames: range
    """The frames to analyze: `span`, and those that may be its sources."""
    span: range
    search_radius: int
    """The maximum distance from a masked frame to its sources and residuals."""
    skip_margin: int | None
    """Frames that are farther than this from any mask are skipped. None skips no frame."""
    max_memory_bytes: int | None
    reserved_bytes: int
    observe_frame: Callable[[Frame], np.ndarray] | None
    finds_residuals: bool
    progress: Callable[[int, int], None]


class FrameScan:
    """The masks, residuals and camera motion of a clip. They are complete when `scan_frames` returns."""

    budget: MemoryBudget
    """Set at the first decoded frame, whose size it needs."""

    def __init__(self, clip: Clip, work_dir: Path, settings: ScanSettings) -> None:
        self.settings = settings
        frame_rect = Rect(0, 0, clip.width, clip.height)
        cell_px = compute_thumbnail_cell(frame_rect)
        self.holes = HoleStore(work_dir, frame_rect, clip.frame_count, cell_px)
        self.camera = CameraTrack(work_dir, clip.frame_count, cell_px)
        self.residual_search = ResidualSearch(self.holes, settings.search_radius)
        self.is_repaired = np.zeros(clip.frame_count, bool)
        """Whether each frame is in the span, and has a mask or a result of `observe_frame` that is not empty."""
        self.cursor = FrameCursor(
            clip, lambda start: clip.prefetch_frames(range(start, settings.frames.stop), _PREFETCH_FRAME_COUNT)
        )
        """Reads the analyzed frames. Each user must close it."""
        self._clip = clip
        self._has_budget = False
        self._frame_cache: list[Frame] | None = None

    def scan_frames(self, masks: Iterable[np.ndarray], protected: Iterable[np.ndarray] | None) -> None:
        """Analyze the frames, given `masks` and any `protected` pixels for every frame of the clip."""
        frames = self.settings.frames
        lookahead = MaskLookahead(islice(masks, frames.start, None))
        protected_masks = repeat(None) if protected is None else islice(protected, frames.start, None)
        # A caller that repairs pixels itself gets exactly its masks, and calls `pair_with_replacements` on them.
        replacement_indices = {} if self.settings.observe_frame else self._clip.replacement_indices
        pairs = pair_with_replacements(zip(lookahead, protected_masks, strict=False), replacement_indices, frames.start)
        decoded = (self.cursor.read_frame(index) if self._is_needed(index, lookahead) else None for index in frames)
        with closing(self.cursor):
            for index, frame, mask_pair in zip(frames, decoded, starmap(merge_mask_pairs, pairs), strict=False):
                mask, protected_mask = mask_pair
                grid = self.holes.append_mask(index, _subtract_mask(mask, protected_mask))
                if frame is not None:
                    self._add_frame(frame, mask, protected_mask, grid)
                self.settings.progress(index + 1 - frames.start, len(frames))
        chunk_length = self.budget.spare_bytes // (2 * self.budget.frame_bytes)
        chunk_length = min(max(chunk_length, _PREFETCH_FRAME_COUNT), _MAX_BACKWARD_CHUNK)
        self.residual_search.track_backwards(frames.start, self._read_chunk, chunk_length)

    def add_skipped_frames(self, indices: Iterable[int]) -> None:
        """Add the thumbnails of the skipped frames at the ascending `indices`."""
        with closing(self.cursor):
            for index in indices:
                self.allow_interruption()
                frame = self.cursor.read_frame(index)
                self.camera.add_thumbnail(index, create_unmasked_thumbnail(frame, self.holes.cell_px))

    def iter_frames(self, start: int, stop: int | None = None) -> Generator[Frame]:
        """Yield the frames of the clip from `start` to `stop - 1`, from the cache if there is one."""
        yield from self._frame_cache[start:stop] if self._frame_cache else self._clip.iter_frames(start, stop)

    def allow_interruption(self) -> None:
        """Report the scan as complete, which lets the progress callback raise."""
        self.settings.progress(len(self.settings.frames), len(self.settings.frames))

    def _read_chunk(self, start: int, stop: int) -> Iterable[Frame]:
        self.allow_interruption()
        return self.iter_frames(start, stop)

    def _is_needed(self, index: int, lookahead: MaskLookahead) -> bool:
        """Return whether to decode frame `index`. At least one frame is decoded, as the budget needs its size."""
        margin = self.settings.skip_margin
        if margin is None or (index == self.settings.frames[-1] and not self._has_budget):
            return True
        recent = slice(max(index - margin, 0), index)
        return bool(
            self.residual_search.is_tracking
            or self.holes.pixel_counts[recent].any()
            or self.holes.residuals.pixel_counts[recent].any()
            or lookahead.has_hole_within(margin + 1)
        )

    def _add_frame(self, frame: Frame, mask: np.ndarray, protected_mask: np.ndarray | None, grid: np.ndarray) -> None:
        """Store the thumbnail and the residuals of `frame`. `grid` is the result of `HoleStore.append_mask`."""
        settings = self.settings
        holes = self.holes
        if not self._has_budget:
            self._plan_memory(frame.nbytes)
        masked_pixel_count = int(holes.pixel_counts[frame.index])
        if settings.observe_frame:
            mask = mask | settings.observe_frame(frame)
            self.is_repaired[frame.index] = frame.index in settings.span and mask.any()
            if settings.finds_residuals:
                holes.repaired.write_mask(frame.index, _subtract_mask(mask, protected_mask))
        if protected_mask is not None:
            holes.protected.write_mask(frame.index, protected_mask)
            mask = mask | protected_mask
        if settings.observe_frame or protected_mask is not None:
            grid = reduce_mask(mask, holes.cell_px, holes.cell_px)
            masked_pixel_count = int(np.count_nonzero(mask))
        self.camera.add_thumbnail(frame.index, create_thumbnail(frame, mask, grid, masked_pixel_count, holes.cell_px))
        if settings.finds_residuals:
            self.residual_search.add_frame(frame)
        if self._frame_cache is not None:
            self._frame_cache.append(frame)

    def _plan_memory(self, frame_bytes: int) -> None:
        """Set `budget`, and start the frame cache if the clip is short and small."""
        clip = self._clip
        settings = self.settings
        self.budget = MemoryBudget(
            settings.max_memory_bytes, settings.reserved_bytes, clip.width * clip.height, frame_bytes, clip.channels
        )
        self._has_budget = True
        # The plan may have no window, so the per-window check is not enough.
        if settings.observe_frame and self.budget.spare_bytes < 0:
            raise self.budget.create_limit_error(0)
        is_short = len(settings.frames) == clip.frame_count <= MAX_CACHED_FRAMES
        fits_budget = clip.frame_count * frame_bytes < self.budget.spare_bytes / _CACHE_BUDGET_DIVISOR
        # The budget does not count the cache, so under a limit the frames are decoded again.
        if is_short and fits_budget and settings.max_memory_bytes is None:
            self._frame_cache = []


def _subtract_mask(mask: np.ndarray, other: np.ndarray | None) -> np.ndarray:
    return mask if other is None else mask & ~other
