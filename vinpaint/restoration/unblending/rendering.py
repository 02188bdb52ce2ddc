"""Render a removal: unblend the translucent overlays and shadows of each decoded frame, and then fill the holes."""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from weakref import WeakSet

import numpy as np

from vinpaint.media import Clip, Frame
from vinpaint.methods import Method
from vinpaint.pipeline import Journal, RenderedFrame, RenderPlan, render_clip
from vinpaint.pipeline.crops import list_fields, read_frame_rect, write_frame_rect
from vinpaint.restoration.unblending.matte import Matte
from vinpaint.restoration.unblending.pixel_matte import PixelMatte
from vinpaint.restoration.unblending.planning import UnblendPlan
from vinpaint.restoration.unblending.shadow_mattes import ShadowMatte, ShadowMattes
from vinpaint.utils.geometry import Rect

UNBLEND_REPAIR_NAME = "unblend"
"""The key of the unblended pixels in the report's `repairs`."""

type MatteSource = UnblendPlan | ShadowMattes


def _create_reader(
    matte_sources: Sequence[MatteSource],
) -> Callable[[int], list[tuple[Rect, Matte | PixelMatte | ShadowMatte]]]:
    """Return a function from a frame's index to the mattes of all `matte_sources`, with their rectangles."""
    readers = [source.create_reader() for source in matte_sources]
    return lambda index: [entry for read_mattes in readers for entry in read_mattes(index)]


def create_frame_observer(matte_sources: Sequence[MatteSource]) -> Callable[[Frame], np.ndarray]:
    """Return the `observe_frame` of the analysis pass, which gives the pixels of a frame that are unblended."""
    read_mattes = _create_reader(matte_sources)

    def read_unblended_mask(frame: Frame) -> np.ndarray:
        mask = np.zeros((frame.height, frame.width), bool)
        for rect, matte in read_mattes(frame.index):
            mask[rect.slices] |= matte.mask
        return mask

    return read_unblended_mask


def render_unblended(
    clip: Clip,
    plan: RenderPlan,
    matte_sources: Sequence[MatteSource],
    method: Method,
    *,
    frames: range,
    seed: int,
    journal: Journal | None = None,
) -> Generator[RenderedFrame]:
    """Yield the frames with indices `frames`. `method` fills the holes of `plan` from the unblended frames."""
    unblender = _Unblender(clip, plan, matte_sources)
    repaired_plan = replace(plan, iter_frames=unblender.iter_frames)
    masks = plan.holes.repaired
    with closing(render_clip(clip, repaired_plan, method, frames=frames, seed=seed, journal=journal)) as inpainted:
        for rendered in inpainted:
            pixel_count = int(masks.pixel_counts[rendered.index])
            # An unblended pixel is not synthesized, so it counts as found, with a confidence of 1.
            sums = np.full(2, pixel_count - rendered.hole_pixel_count)
            yield rendered.add_repair(UNBLEND_REPAIR_NAME, pixel_count, sums, masks)


class _Unblender:
    """Unblends frames in place as they are decoded."""

    def __init__(self, clip: Clip, plan: RenderPlan, matte_sources: Sequence[MatteSource]) -> None:
        self._plan = plan
        self._fields = list_fields(clip)
        self._read_mattes = _create_reader(matte_sources)
        # The frame cache hands the same frames to the main and the lookahead iterator, which run on different threads.
        self._unblended_frames: WeakSet[Frame] = WeakSet()
        self._lock = threading.Lock()

    def iter_frames(self, start: int) -> Generator[Frame]:
        """Yield the unblended frames from index `start` on."""
        with closing(self._plan.iter_frames(start)) as frames:
            for frame in frames:
                with self._lock:
                    if frame not in self._unblended_frames:
                        self._unblend_frame(frame)
                        self._unblended_frames.add(frame)
                yield frame

    def _unblend_frame(self, frame: Frame) -> None:
        holes = self._plan.holes
        for rect, matte in self._read_mattes(frame.index):
            image = read_frame_rect(frame, rect, self._fields)
            image[..., :3] = matte.unblend_image(np.ascontiguousarray(image[..., :3]))
            mask = matte.mask & ~holes.protected.read_mask(frame.index, rect)
            write_frame_rect(frame, rect, self._fields, image, mask)
