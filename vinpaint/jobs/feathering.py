"""`--feather`: fade the fill into the source frame over the outermost pixels of the mask."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, create_box_kernel
from vinpaint.config.options import JobOptions, RemovalOptions
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip
from vinpaint.media.decode.frame_cursor import FrameCursor
from vinpaint.pipeline import RenderedFrame
from vinpaint.pipeline.crops import list_fields, read_frame_rect, write_frame_rect

_ALIGNMENT_PX = 8
"""A multiple of every chroma block, also in the fields of an interlaced frame."""


def list_feather_notices(options: JobOptions, margin_px: int) -> list[str]:
    """Return a notice if the fade extends past `margin_px`, the growth of the object masks, or that of the overlays."""
    if isinstance(options, RemovalOptions) and (options.logo or options.subtitles):
        margin_px = options.grow or 0
    if options.feather <= margin_px:
        return []
    return [
        f"--feather {options.feather} exceeds --grow {margin_px}, so the source shows through in the outer "
        f"{options.feather - margin_px} pixels of what is masked"
    ]


def feather_frames(
    rendered_frames: Generator[RenderedFrame], clip: Clip, protected_masks: MaskStore, feather_px: int
) -> Generator[RenderedFrame]:
    """Yield `rendered_frames` with each fill blended into a new copy of the source frame.

    The rendered frames are not modified, because later fills still read them.
    """
    fields = list_fields(clip)
    with closing(rendered_frames), closing(FrameCursor(clip)) as source_frames:
        for rendered in rendered_frames:
            if (mask := rendered.mask) is None:
                yield rendered
                continue
            rect = bounds(mask).expand(feather_px + _ALIGNMENT_PX).intersection(protected_masks.frame_rect)
            rect = rect.align_origin(_ALIGNMENT_PX)
            rect_mask = mask[rect.slices]
            rect_opacity = compute_opacity(rect_mask, protected_masks.read_mask(rendered.index, rect), feather_px)
            frame = source_frames.read_frame(rendered.index)
            # A chroma sample is the mean of its block, so the block's unmasked pixels need a weight too.
            weights = np.where(rect_mask, rect_opacity, cv2.dilate(rect_opacity, create_box_kernel(3, 3)))[..., None]
            pixels = weights * read_frame_rect(rendered.frame, rect, fields)
            pixels += (1 - weights) * read_frame_rect(frame, rect, fields)
            write_frame_rect(frame, rect, fields, pixels, rect_mask)
            opacity = np.zeros(mask.shape, np.float32)
            opacity[rect.slices] = rect_opacity
            yield replace(rendered, frame=frame, layer=(rendered.frame, opacity))


def compute_opacity(mask: np.ndarray, protected_mask: np.ndarray, feather_px: int) -> np.ndarray:
    """Return `min(distance / (feather_px + 1), 1)` in `mask` and 0 elsewhere, as float32.

    `distance` is measured to the nearest pixel in neither mask. The removed object reaches the edges of the array and
    of `protected_mask`, so there is no fade along them.
    """
    distance = cv2.distanceTransform((mask | protected_mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return np.minimum(distance / np.float32(feather_px + 1), 1) * mask
