"""Check that a window's frames reveal its holes, for methods that cannot synthesize pixels."""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.errors import InputError
from vinpaint.pipeline.hole_store import HoleStore

_MAX_HIDDEN_COMPONENT_PIXELS = 16
"""Scattered defects overlap by chance in components up to this size, which can be interpolated from their boundary."""


def validate_holes_visible(frames: range, holes: HoleStore) -> None:
    """Raise `InputError` if masked pixels are hidden in all of `frames`. For methods with `invents=False`."""
    rect = (
        bounds(np.logical_and.reduce(holes.read_hidden_grids(frames)))
        .scale(holes.cell_px)
        .intersection(holes.frame_rect)
    )
    always_hidden = np.ones((rect.height, rect.width), bool)
    ever_masked = np.zeros_like(always_hidden)
    for index in frames:
        mask = holes.read_mask(index, rect)
        ever_masked |= mask
        always_hidden &= mask | holes.residuals.read_mask(index, rect)
        if not always_hidden.any():
            return
    always_hidden &= ever_masked
    _, _, stats, _ = cv2.connectedComponentsWithStats(always_hidden.view(np.uint8))
    if stats[1:, cv2.CC_STAT_AREA].max(initial=0) > _MAX_HIDDEN_COMPONENT_PIXELS:
        location = f"every frame from {frames[0]} to {frames[-1]}"
        if len(frames) == 1:
            location = f"frame {frames[0]}, which is a single-frame shot"
        hidden_count = np.count_nonzero(always_hidden)
        state = "masked"
        if holes.residuals.pixel_counts[frames.start : frames.stop].any():
            state = "masked, or still show the masked object,"
        raise InputError(
            f"this method needs each masked pixel to be visible in a nearby frame, but {hidden_count} pixels are "
            f"{state} in {location}: use --method sltpvi, which can synthesize pixels that are never visible"
        )
