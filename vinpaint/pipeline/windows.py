"""Split a shot into windows that fit the memory budget."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from vinpaint.errors import InputError
from vinpaint.methods import Needs
from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.pipeline.regions import Region, find_regions
from vinpaint.pipeline.shots import CameraTrack
from vinpaint.utils.threads import CORE_COUNT, DEFAULT_THREAD_COUNT

_MAX_WINDOW_FRAMES = 112
_MAX_CHAIN_FRAMES = 400
"""After a chain of dependent windows of this length, the next independent window starts a new chain."""
QUEUED_FRACTION = 0.4
"""The size of the encoder queue, as a fraction of the window length."""
_SHRINK_FACTOR_LIMITS = 0.5, 0.95
"""The range of the factor by which a window that exceeds the budget is shortened in one iteration."""
_LOOKAHEAD_DIVISOR = 5
"""The window length divided by this is the number of context frames after the core."""
_MIN_LOOKAHEAD_FRAMES = 2
_MAX_CROSSFADE_FRAMES = 5

_NOMINAL_THREAD_COUNT = 2
_MIB = 2**20
_LIBRARY_BYTES = 270 * _MIB
_BASE_BUFFERED_FRAMES = 26
_BUFFERED_FRAMES_PER_THREAD = 4
_BUFFERED_FRAMES_PER_CORE = 2

# Without a limit, the target for the whole process is linear in the frame area, with a minimum.
_MIN_TARGET_BYTES = 1350e6
_BASE_TARGET_BYTES = 610e6
_TARGET_BYTES_PER_PIXEL = 355
# Without a limit, windows always get this much memory plus this many frames.
_MIN_SPARE_BYTES = 150e6
_MIN_SPARE_FRAMES = 22

# The memory of propagation, per pixel of a crop or per pixel at the motion scale.
_REFERENCE_BYTES_PER_PIXEL = 120
_FRAME_BYTES_PER_MOTION_PIXEL = 32
_THREAD_BYTES_PER_PIXEL = 45
_THREAD_BYTES_PER_MOTION_PIXEL = 400


@dataclass(frozen=True)
class PlannedWindow:
    """The frame ranges and regions of one window."""

    frames: range
    """The frames that are passed to the method."""
    core: range
    """The frames that are final after this window."""
    filled_frames: range
    """The core, and the frames after it over which this window's fill fades into the next one's."""
    continues: bool
    """Whether the first frame is the last of the previous window's core, and its fill is carried over."""
    regions: list[Region]


def count_budgeted_threads(limit_bytes: int | None, thread_count: int = DEFAULT_THREAD_COUNT) -> int:
    """Return the thread count for memory estimates. It is constant without a limit, so plans are reproducible."""
    return _NOMINAL_THREAD_COUNT if limit_bytes is None else thread_count


@dataclass(frozen=True)
class MemoryBudget:
    """Estimates the peak memory of the process. `frame_bytes` is the size of one decoded frame."""

    limit_bytes: int | None
    reserved_bytes: int
    frame_pixel_count: int
    frame_bytes: int
    channels: int

    @property
    def fixed_bytes(self) -> int:
        """The memory of the libraries, the encoders, and two decoders with their queues."""
        buffered_frame_count = (
            _BASE_BUFFERED_FRAMES
            + _BUFFERED_FRAMES_PER_THREAD * count_budgeted_threads(self.limit_bytes)
            + _BUFFERED_FRAMES_PER_CORE * count_budgeted_threads(self.limit_bytes, CORE_COUNT)
        )
        return _LIBRARY_BYTES + self.reserved_bytes + buffered_frame_count * self.frame_bytes

    @property
    def spare_bytes(self) -> int:
        """The memory available for windows. Without a limit, the total is 1.35 GB up to 1080p and 3.5 GB at 4K."""
        if self.limit_bytes is not None:
            return self.limit_bytes - self.fixed_bytes
        target_bytes = max(_MIN_TARGET_BYTES, _BASE_TARGET_BYTES + _TARGET_BYTES_PER_PIXEL * self.frame_pixel_count)
        return int(max(target_bytes - self.fixed_bytes, _MIN_SPARE_BYTES + _MIN_SPARE_FRAMES * self.frame_bytes))

    def create_limit_error(self, window_bytes: int) -> InputError:
        return InputError(
            f"--max-memory allows {(self.limit_bytes or 0) // _MIB} MiB, but this frame size and mask need "
            f"at least {-(-(window_bytes + self.fixed_bytes) // _MIB)} MiB"
        )

    def estimate_window_bytes(self, frame_count: int, regions: list[Region], needs: Needs) -> int:
        """Return the memory of a window's frames, the encoder queue, and the method's work on the largest region."""
        max_region_bytes = 0.0
        thread_count = count_budgeted_threads(self.limit_bytes)
        for region in regions:
            area_ratio = 1 / region.scale**2
            crop_bytes = (
                len(region.frames) * (4 * self.channels + 1)
                + needs.crop_pixel_bytes
                + needs.motion_pixel_bytes * area_ratio
            )
            propagation_bytes = (
                len(region.frames) * _FRAME_BYTES_PER_MOTION_PIXEL * area_ratio
                + _REFERENCE_BYTES_PER_PIXEL
                + thread_count * (_THREAD_BYTES_PER_PIXEL + _THREAD_BYTES_PER_MOTION_PIXEL * area_ratio)
            )
            max_region_bytes = max(
                max_region_bytes, region.width * region.height * (crop_bytes + needs.propagates * propagation_bytes)
            )
        return int((1 + QUEUED_FRACTION) * frame_count * self.frame_bytes + max_region_bytes)


def plan_windows(
    shot: range,
    span: range,
    holes: HoleStore,
    camera: CameraTrack,
    budget: MemoryBudget,
    needs: Needs,
    is_independent: Callable[[PlannedWindow], bool] = lambda window: False,
) -> Iterator[PlannedWindow]:
    """Yield windows whose cores contain every masked frame that is in both `shot` and `span`.

    A long chain of windows is split at a window for which `is_independent` is true, so that the parts can be filled in
    parallel.
    """
    first_index = max(shot.start, span.start)
    stop_index = min(shot.stop, span.stop)
    masked_indices = first_index + np.flatnonzero(holes.pixel_counts[first_index:stop_index])
    continues = False
    min_length = needs.shortest_window
    chain_start = first_index

    def fit_window(continues: bool) -> PlannedWindow:
        length = _MAX_WINDOW_FRAMES
        while True:
            frames, core, filled_frames = _compute_window_ranges(
                shot, masked_indices, holes, length, continues, needs.context_frames
            )
            regions = find_regions(holes, frames, camera.compute_affines_to_first(frames), needs)
            required_bytes = budget.estimate_window_bytes(len(frames), regions, needs)
            if required_bytes <= budget.spare_bytes or (length == min_length and budget.limit_bytes is None):
                return PlannedWindow(frames, core, filled_frames, continues, regions)
            if length == min_length:
                raise budget.create_limit_error(required_bytes)
            length = max(
                min_length, int(len(frames) * np.clip(budget.spare_bytes / required_bytes, *_SHRINK_FACTOR_LIMITS))
            )

    while len(masked_indices):
        window = fit_window(continues)
        if continues and masked_indices[0] - chain_start >= _MAX_CHAIN_FRAMES:
            with suppress(InputError):  # The preceding context frames may exceed the budget.
                window = independent if is_independent(independent := fit_window(False)) else window
        yield window
        chain_start = chain_start if window.continues else window.core.start
        masked_indices = masked_indices[np.searchsorted(masked_indices, window.core.stop) :]
        continues = needs.propagates and len(masked_indices) > 0 and masked_indices[0] == window.core.stop
        shot = range(window.frames.start, shot.stop)  # The renderer has released the earlier frames.


def _compute_window_ranges(
    shot: range, masked_indices: np.ndarray, holes: HoleStore, length: int, continues: bool, min_context: int
) -> tuple[range, range, range]:
    """Return `frames`, `core` and `filled_frames` of a window whose core starts at `masked_indices[0]`.

    The window has at most `length` frames.
    """
    first_index = int(masked_indices[0])
    lookahead_count = max(length // _LOOKAHEAD_DIVISOR, _MIN_LOOKAHEAD_FRAMES)

    def count_context_frames(frames: range) -> int:
        """Return how many of `frames` to include. A frame with no hole and no residual is a complete source."""
        source_distances = [
            count
            for count, index in enumerate(frames, 2)
            if not (holes.pixel_counts[index] or holes.residuals.pixel_counts[index])
        ]
        return min(max(source_distances[0], min_context), len(frames)) if source_distances else len(frames)

    # The last window of a shot may use its unused length for preceding context.
    lookbehind_count = max(lookahead_count, min(min_context, first_index + length - shot.stop))
    preceding_frames = range(first_index - 1, max(first_index - 1 - lookbehind_count, shot.start - 1), -1)
    start = first_index - (1 if continues else count_context_frames(preceding_frames))
    max_stop = min(start + length, shot.stop)
    core_indices = masked_indices[: np.searchsorted(masked_indices, max_stop)]
    if max_stop < shot.stop and holes.pixel_counts[max_stop - 1]:
        core_indices = core_indices[core_indices < max_stop - lookahead_count]
    core = range(first_index, int(core_indices[-1]) + 1)
    stop = core.stop + count_context_frames(range(core.stop, max_stop))
    crossfade_indices = masked_indices[len(core_indices) :][: min(lookahead_count // 2, _MAX_CROSSFADE_FRAMES)]
    crossfade_indices = crossfade_indices[crossfade_indices == core.stop + np.arange(len(crossfade_indices))]
    return range(start, stop), core, range(first_index, core.stop + len(crossfade_indices))
