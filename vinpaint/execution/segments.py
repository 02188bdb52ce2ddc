"""Split one clip's work into independent segments. Each is a worker task that leaves its result in the checkpoint."""

import pickle
import tempfile
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from vinpaint import pipeline
from vinpaint.execution.checkpoints import Checkpoint
from vinpaint.execution.scratch import create_work_directory
from vinpaint.execution.workers import StopCheck, get_cached_method
from vinpaint.jobs.protocol import RenderFunction
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip
from vinpaint.utils.allocation import share_heap_between_threads
from vinpaint.utils.geometry import Rect
lazy from vinpaint import restoration
lazy from vinpaint.restoration.defects import FrameDefects

_MIN_DETECTION_FRAMES = 600
_MIN_FILL_FRAMES = 100
# Each segment reads the file from its start, so the segment count is limited and a longer clip has longer segments.
_MAX_DETECTION_SEGMENTS = 40
_MAX_FILL_SEGMENTS = 200


@dataclass(frozen=True)
class DetectionSegment:
    """The detection of defects in `frame_range`."""

    frame_range: range
    clip: Clip
    kinds: Sequence[str]
    sensitivity: float
    checkpoint: Checkpoint

    @property
    def entry_name(self) -> str:
        return f"damage-{self.frame_range.start}-{self.frame_range.stop}"

    def is_saved(self) -> bool:
        return self.checkpoint.has_entry(self.entry_name)

    def load_or_detect(self, work_dir: Path) -> Generator[FrameDefects]:
        """Yield each frame's defects, from the checkpoint if it has them. New ones are saved before the last yield."""
        frame_range = self.frame_range
        store = MaskStore(work_dir / self.entry_name, Rect(0, 0, self.clip.width, self.clip.height), len(frame_range))
        if self.is_saved():
            for offset, counts in enumerate(self.checkpoint.load_entry(self.entry_name, store)):
                yield FrameDefects(store.read_mask(offset), counts)
            return
        frame_counts: list[dict[str, int]] = []
        with closing(restoration.detect_clip_defects(self.clip, frame_range, self.kinds, self.sensitivity)) as detected:
            for defects in islice(detected, frame_range.start, frame_range.stop):
                if self.checkpoint.directory:
                    store.write_mask(len(frame_counts), defects.mask)
                    frame_counts.append(defects.counts)
                if len(frame_counts) == len(frame_range):
                    self.checkpoint.save_entry(self.entry_name, store, frame_counts)
                yield defects

    def __call__(self, check_stop: StopCheck) -> None:
        with (
            create_work_directory(Path(tempfile.gettempdir())) as work_dir,
            closing(self.load_or_detect(work_dir)) as frame_defects,
        ):
            for _ in frame_defects:
                check_stop()


def split_detection_range(frame_range: range) -> list[range]:
    """Split `frame_range` evenly, by its length alone, so that the detections do not depend on the worker count."""
    frame_count = len(frame_range)
    segment_count = min(max(frame_count // _MIN_DETECTION_FRAMES, 1), _MAX_DETECTION_SEGMENTS)
    boundaries = [frame_count * index // segment_count for index in range(segment_count + 1)]
    return [frame_range[start:stop] for start, stop in pairwise(boundaries)]


@dataclass(frozen=True)
class FillSegment:
    """The fill of consecutive windows, the first of which does not continue an earlier window."""

    frame_range: range
    window_slice: slice
    plan_path: Path
    """A pickle of the render function, the plan and the journal."""
    method_arguments: Mapping[str, Any]

    def __call__(self, check_stop: StopCheck) -> None:
        if self.method_arguments["max_memory_bytes"]:
            share_heap_between_threads()
        render, plan, journal = pickle.loads(self.plan_path.read_bytes())
        method = get_cached_method(**self.method_arguments)
        with create_work_directory(Path(tempfile.gettempdir())) as work_dir:
            segment_plan = replace(
                plan,
                windows=plan.windows[self.window_slice],
                reference_specs=plan.reference_specs[self.window_slice],
                work_dir=work_dir,
                unread_indices=self.frame_range,
            )
            with closing(render(segment_plan, method=method, frames=self.frame_range, journal=journal)) as frames:
                for _ in frames:
                    check_stop()


def create_fill_segments(
    clip: Clip,
    render: RenderFunction,
    plan: pipeline.RenderPlan,
    journal: pipeline.Journal,
    method_arguments: Mapping[str, Any],
) -> list[FillSegment]:
    """Return the segments that have a window which `journal` lacks, and pickle `plan` into its private `work_dir`."""
    plan_path = plan.work_dir / "plan.pickle"
    plan_path.write_bytes(pickle.dumps((render, replace(plan, iter_frames=clip.iter_frames), journal)))
    windows = plan.windows
    min_frame_count = max(_MIN_FILL_FRAMES, clip.frame_count // _MAX_FILL_SEGMENTS)
    start_indices = [0]
    for index, window in enumerate(windows):
        if not window.continues and window.core.start - windows[start_indices[-1]].core.start >= min_frame_count:
            start_indices.append(index)
    segments = []
    for start, stop in pairwise([*start_indices, len(windows)]):
        if not all(map(journal.has_window, windows[start:stop])):
            frame_range = range(windows[start].core.start, windows[stop - 1].core.stop)
            segments.append(FillSegment(frame_range, slice(start, stop), plan_path, method_arguments))
    return segments
