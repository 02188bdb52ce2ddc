"""Find the frames on which a track has probably left its object, from the mask's area, position and colors."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vinpaint.bitmaps import find_true_runs
from vinpaint.detection.protocol import FrameWarning, create_warning, create_warnings
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.detection.tracking.color_histograms import compute_histogram, compute_similarity, quantize_colors
from vinpaint.detection.tracking.segmenter import FramePrompt
from vinpaint.masks.store import MaskStore

_JUMP_FRAME_COUNT = 3
"""A jump is measured over this many frames, because a mask between keyframes blends the old and the new."""
_MIN_AREA_JUMP = 1.6
_AREA_HISTORY_FRAME_COUNT = 30
"""An area jumps if it exceeds both the recent area and the maximum over this many frames, which excludes occlusions."""
_MIN_POSITION_JUMP = 1.0
"""The change of the displacement between two frames, in multiples of the object's longer side."""
_MIN_COLOR_SIMILARITY = 0.65
_REFERENCE_UPDATE_RATE = 0.05
"""The reference colors follow a mask that is similar to them, and so adapt to turning and to changing light."""
_MIN_COLOR_FRAME_COUNT = 3
_MIN_COLOR_AREA_FRACTION = 0.35
"""A mask below this fraction of the prompted area shows a part of the object, whose colors may differ."""
_MIN_BOX_FILL = 0.3
"""The area of a mask's bounding box as a fraction of the area of its box prompt."""


def check_track(
    name: str, analysis: SharedAnalysis, masks: MaskStore, shot: range, prompts: Mapping[int, FramePrompt]
) -> list[FrameWarning]:
    """Return the warnings for the object `name`, whose `masks` and `prompts` have the same resolution."""
    prompt_indices = sorted(index for index in prompts if masks.pixel_counts[index])
    if not prompt_indices:
        return []
    advice = "if it has drifted onto something else, add a prompt or --keep there"
    has_jumped = np.zeros(len(shot), bool)
    has_other_colors = np.zeros(len(shot), bool)
    for frames in range(prompt_indices[0], shot.stop), range(prompt_indices[0], shot.start - 1, -1):
        positions = np.array(frames) - shot.start
        is_prompted = np.isin(frames, prompt_indices)
        has_jumped[positions] |= _find_jumps(masks, frames) & ~_extend_flags(is_prompted)
        has_other_colors[positions] |= _find_color_changes(analysis, masks, frames, is_prompted)
    warnings = create_warnings("drift", has_jumped, shot, f"the mask of {name} jumps in area or position; {advice}")
    warnings += create_warnings("drift", has_other_colors, shot, f"the mask of {name} covers other colors; {advice}")
    for index in prompt_indices:
        box = prompts[index].box
        if box and masks.get_bounds(index).area < _MIN_BOX_FILL * box.area:
            cause = f"{name} fills only a small part of its box; if that is not the whole object, add a --point"
            warnings.append(create_warning("leftover", range(index, index + 1), cause))
    return warnings


def _extend_flags(flags: np.ndarray) -> np.ndarray:
    """Return `flags` with the `_JUMP_FRAME_COUNT` elements after each set element set too."""
    return sliding_window_view(np.pad(flags, (_JUMP_FRAME_COUNT, 0)), _JUMP_FRAME_COUNT + 1).any(axis=1)


def _find_jumps(masks: MaskStore, frames: range) -> np.ndarray:
    """Flag each of `frames`, in tracking order, on which the mask suddenly moves, or grows without entering."""
    areas = masks.pixel_counts[frames]
    boxes = np.array([masks.get_bounds(index) for index in frames])
    corners = boxes[:, :2]
    sizes = boxes[:, 2:]
    frame_size = masks.frame_rect.width, masks.frame_rect.height
    is_truncated = ((corners == 0) | (corners + sizes == frame_size)).any(axis=1) | (areas == 0)
    was_truncated = np.pad(is_truncated, (_JUMP_FRAME_COUNT, 0), mode="edge")[: len(frames)]
    history = np.pad(areas, (_AREA_HISTORY_FRAME_COUNT + _JUMP_FRAME_COUNT - 1, 0), mode="edge")
    previous_areas = sliding_window_view(history, _AREA_HISTORY_FRAME_COUNT).max(axis=1)[: len(frames)]
    has_grown = (areas > _MIN_AREA_JUMP * previous_areas) & ~was_truncated
    centers = np.pad(corners + sizes / 2, ((2, 0), (0, 0)), mode="edge")
    accelerations = np.linalg.norm(np.diff(centers, 2, axis=0), axis=1)
    typical_size = np.median(sizes[areas > 0].max(axis=1))
    is_continuous = ~_extend_flags(areas == 0) & (np.arange(len(frames)) > 1)
    return has_grown | (
        is_continuous & (accelerations > _MIN_POSITION_JUMP * np.maximum(sizes.max(axis=1), typical_size))
    )


def _find_color_changes(
    analysis: SharedAnalysis, masks: MaskStore, frames: range, is_prompted: np.ndarray
) -> np.ndarray:
    """Flag each run of `frames`, in tracking order, on which the masked colors differ from those of earlier frames."""
    flags = np.zeros(len(frames), bool)
    for position, (index, image) in enumerate(zip(frames, analysis.iter_images(frames), strict=True)):
        if not masks.pixel_counts[index]:
            continue
        mask = analysis.read_mask(masks, index)
        histogram = compute_histogram(quantize_colors(image), mask)
        if is_prompted[position]:
            reference = histogram
            min_area = _MIN_COLOR_AREA_FRACTION * masks.pixel_counts[index]
        elif compute_similarity(histogram, reference) >= _MIN_COLOR_SIMILARITY:
            reference = reference + _REFERENCE_UPDATE_RATE * (histogram - reference)
        else:
            flags[position] = masks.pixel_counts[index] >= min_area
    for run in find_true_runs(flags):
        flags[run.start : run.stop] = len(run) >= _MIN_COLOR_FRAME_COUNT
    return flags
