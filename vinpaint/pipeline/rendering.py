"""The render pass: decode the clip, fill it window by window, and yield the frames in order."""

import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import numpy as np

from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip, Frame
from vinpaint.media.decode.frame_cursor import DeferredFrame, FrameCursor
from vinpaint.methods import Fill, Method, Window
from vinpaint.pipeline.analysis import RenderPlan
from vinpaint.pipeline.crops import (
    FieldSelector,
    HoleSamples,
    PlacedFill,
    extract_window,
    list_fields,
    paste_fill,
    read_frame_rect,
)
from vinpaint.pipeline.journal import FillStats, Journal, JournalEntry, compress_samples, decompress_samples
from vinpaint.pipeline.reference_cache import ReferenceCache, ReferenceCrop
from vinpaint.pipeline.reference_selection import ReferenceSpec
from vinpaint.pipeline.regions import Region
from vinpaint.pipeline.windows import QUEUED_FRACTION, PlannedWindow
from vinpaint.utils.threads import map_in_threads, prefetch

_MIN_QUEUED_FRAMES = 2
_PREFETCH_FRAME_COUNT = 4


@dataclass(frozen=True)
class RenderedFrame:
    """A filled frame and its statistics. `found` and `confidence` are None if the frame has no hole."""

    index: int
    frame: Frame
    hole_pixel_count: int
    found: float | None
    """The fraction of the hole that was copied from other frames."""
    confidence: float | None
    _holes: MaskStore
    repairs: dict[str, int]
    """The number of filled pixels, by method name."""
    layer: tuple[Frame, np.ndarray] | None = None
    """If the fill in `frame` is feathered: the frame before feathering, and the fill's float32 (H, W) opacity."""

    @cached_property
    def mask(self) -> np.ndarray | None:
        """The bool (H, W) mask of the filled pixels in stored orientation, or None if there are none."""
        return self._holes.read_mask(self.index, self._holes.frame_rect) if self.hole_pixel_count else None

    def add_repair(self, name: str, pixel_count: int, sums: np.ndarray, masks: MaskStore) -> RenderedFrame:
        """Return a copy that also counts the pixels which the step `name` repaired before the method ran.

        `masks` holds all `pixel_count` filled pixels. `sums` is (found, confidence) summed over the repaired ones.
        """
        totals = sums + np.array([self.found or 0, self.confidence or 0]) * self.hole_pixel_count
        found, confidence = (totals / pixel_count).tolist() if pixel_count else (None, None)
        repair_counts = (name, pixel_count - self.hole_pixel_count), *self.repairs.items()
        repairs = {repair_name: count for repair_name, count in repair_counts if count}
        return RenderedFrame(self.index, self.frame, pixel_count, found, confidence, masks, repairs)


def render_clip(
    clip: Clip, plan: RenderPlan, method: Method, *, frames: range, seed: int, journal: Journal | None = None
) -> Generator[RenderedFrame]:
    """Yield the filled `frames`. Decoding and filling run ahead on other threads until the generator is closed.

    Windows that are in `journal` are read from it, and the others are written to it.
    """
    renderer = _Renderer(clip, plan, method, seed, journal)
    queue_size = max([_MIN_QUEUED_FRAMES, *(int(QUEUED_FRACTION * len(window.frames)) for window in plan.windows)])
    with closing(prefetch(renderer.render_frames(frames), queue_size, renderer.stop_event.set)) as results:
        for index, frame, sums, repairs in results:
            pixel_count = int(plan.hole_pixels[index])
            found, confidence = (sums / pixel_count).tolist() if pixel_count else (None, None)
            yield RenderedFrame(index, frame, pixel_count, found, confidence, plan.holes, repairs)


class _Renderer:
    """Executes a `RenderPlan`, buffering only the frames of the current window."""

    def __init__(self, clip: Clip, plan: RenderPlan, method: Method, seed: int, journal: Journal | None) -> None:
        self.stop_event = Event()
        self._clip = clip
        self._plan = plan
        self._method = method
        self._seed = seed
        self._journal = journal
        self._fields = list_fields(clip)
        self._frames: dict[int, Frame] = {}
        self._sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))  # (found, confidence)
        self._repairs: dict[int, Counter[str]] = defaultdict(Counter)
        self._carry: list[tuple[FieldSelector, PlacedFill]] = []
        self._crossfade_frames = range(0)
        # One buffer serves every region, as mapping new memory of this size is slower than writing it.
        max_region_pixels = max(
            (len(region.frames) * region.width * region.height for window in plan.windows for region in window.regions),
            default=0,
        )
        self._crop_buffer = np.empty(max_region_pixels * clip.channels, np.float32)
        self._journaled_cores = {window.core for window in plan.windows if journal and journal.has_window(window)}
        pending_specs = (
            specs
            for window, specs in zip(plan.windows, plan.reference_specs, strict=True)
            if window.core not in self._journaled_cores
        )
        self._reference_cache = self._create_reference_cache(chain.from_iterable(pending_specs), plan.work_dir)

    def _create_reference_cache(self, region_specs: Iterable[list[ReferenceSpec]], directory: Path) -> ReferenceCache:
        return ReferenceCache(
            chain.from_iterable(region_specs),
            lambda start: self._iter_until_stopped(self._plan.iter_frames(start)),
            lambda frame, rect: read_frame_rect(frame, rect, self._fields),
            directory,
        )

    def render_frames(self, frames: range) -> Iterator[tuple[int, Frame, np.ndarray, dict[str, int]]]:
        """Yield each frame's index, the frame, its found and confidence sums, and its pixel counts by method."""
        plan = self._plan
        plan.seconds["fill"] = 0.0
        next_index = min(
            [frames.start, *(window.frames.start for window in plan.windows), *self._reference_cache.pending_rects]
        )
        tasks = iter(zip(plan.windows, plan.reference_specs, strict=True))
        task = next(tasks, None)
        source = FrameCursor(
            self._clip, lambda start: self._iter_until_stopped(prefetch(plan.iter_frames(start), _PREFETCH_FRAME_COUNT))
        )
        with closing(self._reference_cache), closing(source):
            for index in frames:
                first_needed_index = min(task[0].frames.start, index) if task else index
                self._frames = {
                    frame_index: buffered
                    for frame_index, buffered in self._frames.items()
                    if frame_index >= first_needed_index
                }
                current_task = task if task and task[0].core.start == index else None
                while next_index < (current_task[0].frames.stop if current_task else index + 1):
                    is_in_window = task is not None and next_index >= task[0].frames.start
                    is_read = next_index in frames and next_index not in plan.unread_indices
                    if is_in_window or is_read or next_index in self._reference_cache.pending_rects:
                        frame = source.read_frame(next_index)
                        self._reference_cache.store_frame(next_index, frame)
                        if next_index >= first_needed_index:
                            self._frames[next_index] = frame
                    next_index += 1
                if current_task:
                    start_time = time.perf_counter()
                    self._render_window(*current_task)
                    plan.seconds["fill"] += time.perf_counter() - start_time
                    task = next(tasks, None)
                self._raise_if_stopped()
                frame = self._frames.get(index) or DeferredFrame(self._clip, index)
                yield index, frame, self._sums.pop(index, np.zeros(2)), {**self._repairs.pop(index, {})}

    def _iter_until_stopped(self, frames: Generator[Frame]) -> Generator[Frame]:
        with closing(frames):
            for frame in frames:
                self._raise_if_stopped()
                yield frame

    def _raise_if_stopped(self) -> None:
        if self.stop_event.is_set():
            raise InterruptedError

    def _render_window(self, planned: PlannedWindow, reference_specs: list[list[ReferenceSpec]]) -> None:
        """Fill `planned` or read it from the journal, then crossfade from the previous window's fill.

        The journal stores the fill before the crossfade, so a window depends only on the previous window's carry.
        """
        previous_fills = {index: self._select_samples(planned, index).read() for index in self._crossfade_frames}
        if planned.core not in self._journaled_cores:
            entry = self._fill_and_store(planned, reference_specs, self._reference_cache)
        elif stored_entry := self._paste_stored_entry(planned):
            entry = stored_entry
        else:  # The main cache has no references for a stored window.
            with (
                TemporaryDirectory(dir=self._plan.work_dir) as directory,
                closing(self._create_reference_cache(reference_specs, Path(directory))) as reference_cache,
            ):
                entry = self._fill_and_store(planned, reference_specs, reference_cache)
        for step, (index, previous_samples) in enumerate(previous_fills.items(), 1):
            self._select_samples(planned, index).blend_with(previous_samples, step / (len(previous_fills) + 1))
        for stats in entry.stats:
            self._sums[stats.frame_index] += stats.found_count, stats.confidence_sum
            self._repairs[stats.frame_index] += Counter({stats.method_name: stats.pixel_count})
        self._carry = entry.carry
        self._crossfade_frames = range(planned.core.stop, planned.filled_frames.stop)

    def _paste_stored_entry(self, planned: PlannedWindow) -> JournalEntry | None:
        """Paste the journal's samples and return its entry, or None if they were stored for a hole of another size."""
        assert self._journal is not None
        entry = self._journal.read_entry(planned)
        for index, data in zip(planned.filled_frames, entry.samples, strict=True):
            samples = self._select_samples(planned, index)
            stored_samples = decompress_samples(data, samples.dtype)
            if len(stored_samples) != len(samples):
                return None  # The frames pasted so far changed only inside their holes, which a fill does not read.
            samples.write(stored_samples)
        return entry

    def _fill_and_store(
        self, planned: PlannedWindow, reference_specs: list[list[ReferenceSpec]], reference_cache: ReferenceCache
    ) -> JournalEntry:
        entry = self._fill_window(planned, reference_specs, reference_cache)
        if self._journal:

            def compress_frame(index: int) -> np.ndarray:
                return compress_samples(self._select_samples(planned, index).read())

            entry.samples.extend(map_in_threads(compress_frame, planned.filled_frames))
            self._journal.write_entry(planned, entry)
        return entry

    def _select_samples(self, planned: PlannedWindow, index: int) -> HoleSamples:
        holes = self._plan.holes
        crops = [
            region.get_crop_rect(index)
            for region in planned.regions
            if index in region.frames and holes.pixel_counts[index]
        ]
        return HoleSamples(self._frames[index], holes, crops, self._fields)

    def _fill_window(
        self, planned: PlannedWindow, reference_specs: list[list[ReferenceSpec]], reference_cache: ReferenceCache
    ) -> JournalEntry:
        """Run the method on each region and field of `planned`, and return an entry without samples."""
        holes = self._plan.holes
        entry = JournalEntry([], [], [])
        for region, specs in zip(planned.regions, reference_specs, strict=True):
            reference_crops = [
                ReferenceCrop(spec, reference_cache.pop_crop(spec), holes.read_hidden(spec.frame_index, spec.rect))
                for spec in specs
            ]
            reference_crops += [
                crop for plate in self._plan.plates for crop in plate.extract_crops(region, self._plan.camera)
            ]
            camera = self._plan.camera.compute_affines_to_first(region.frames)
            carry = self._carry if planned.continues and region.frames.start == planned.frames.start else []
            for field in self._fields:
                carried_fills = [placed_fill for carried_field, placed_fill in carry if carried_field == field]
                window = extract_window(
                    region,
                    field,
                    self._frames,
                    holes,
                    camera,
                    planned.filled_frames,
                    reference_crops,
                    carried_fills,
                    self._crop_buffer,
                )
                if window.holes[window.wanted.start : window.wanted.stop].any():
                    window = replace(window, seed=2 * self._seed + field.first, tick=self._raise_if_stopped)
                    region_entry = self._load_or_fill_region(window, planned, region, field)
                    entry.stats.extend(region_entry.stats)
                    entry.carry.extend(region_entry.carry)
        return entry

    def _load_or_fill_region(
        self, window: Window, planned: PlannedWindow, region: Region, field: FieldSelector
    ) -> JournalEntry:
        """Paste the method's fills of `window`, which the plan's cache may hold, and return their entry."""

        def fill_region() -> JournalEntry:
            entry = JournalEntry([], [], [])
            with closing(self._method.fill(window)) as fills:
                for fill in fills:
                    self._raise_if_stopped()
                    self._apply_fill(fill, window.holes[fill.frame], planned.core, region, field, entry)
            return entry

        if self._plan.fill_cache is None:
            return fill_region()
        holes = self._plan.holes
        filled_frames = region.frames[window.wanted.start : window.wanted.stop]
        crops = {index: region.get_crop_rect(index) for index in filled_frames if holes.pixel_counts[index]}
        masks = [np.packbits(field.read_mask(holes, index, crop)) for index, crop in crops.items()]
        return self._plan.fill_cache.load_or_fill(
            range(filled_frames.start, min(filled_frames.stop, planned.core.stop)),
            [vars(window) | {"tick": None}, planned.core, field, crops, masks],
            lambda: (HoleSamples(self._frames[index], holes, [crop], [field]) for index, crop in crops.items()),
            fill_region,
        )

    def _apply_fill(
        self, fill: Fill, hole: np.ndarray, core: range, region: Region, field: FieldSelector, entry: JournalEntry
    ) -> None:
        """Paste `fill`, and add its statistics to `entry`. A fill of the last core frame is added to the carry."""
        index = region.frames[fill.frame]
        crop = field.map_rect(region.get_crop_rect(index))
        mask = field.read_mask(self._plan.holes, index, region.get_crop_rect(index))
        paste_fill(field.select_frame(self._frames[index]), crop, fill, mask)
        if index in core:
            inside = mask[fill.rect.slices]
            pixel_count = int(np.count_nonzero(inside))
            found_count = int(np.count_nonzero(fill.found & inside))
            confidence = float(fill.confidence[inside].sum())
            entry.stats.append(FillStats(index, fill.maker or self._method.name, pixel_count, found_count, confidence))
        if index == core[-1]:
            rect = fill.rect._replace(x=crop.x + fill.rect.x, y=crop.y + fill.rect.y)
            entry.carry.append((field, PlacedFill(rect, fill, hole[fill.rect.slices].copy())))
