"""Find the ranges of frames that have a mask, and format such ranges for messages."""

from vinpaint.bitmaps import find_true_runs
from vinpaint.masks.store import MaskStore


def find_frame_ranges(masks: MaskStore, frames: range, *, present: bool) -> list[range]:
    """Return the maximal ranges within `frames` that have a mask if `present` is true, or that have none otherwise."""
    has_mask = masks.pixel_counts[frames.start : frames.stop] > 0
    return [frames[run.start : run.stop] for run in find_true_runs(has_mask == present)]


def format_frame_range(frames: range) -> str:
    """Return "frame 3" or "frames 3-7", with both ends included."""
    return f"frame {frames[0]}" if len(frames) == 1 else f"frames {frames[0]}-{frames[-1]}"
