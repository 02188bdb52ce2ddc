"""Sample the frames of each detected overlay, estimate its matte, and keep the mattes on disk for the render pass."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.detection.overlay import Overlay
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.masks.morphology import compute_object_margin
from vinpaint.media import Clip, Frame
from vinpaint.pipeline.crops import list_fields, read_frame_rect
from vinpaint.restoration.unblending.estimation import estimate_matte
from vinpaint.restoration.unblending.matte import Matte
from vinpaint.restoration.unblending.pixel_matte import PixelMatte
from vinpaint.utils.geometry import Rect

_SAMPLE_COUNT_LIMITS = 2, 24
_MAX_SAMPLED_PIXELS = 4_000_000
"""Over all samples of one overlay, which bounds the memory of its estimation."""
_MAX_FADE_FRAMES = 12
"""No sample is taken this near either end of an overlay, or in its first or last quarter if that is shorter."""
_MIN_SEEK_DISTANCE_FRAMES = 250
_MIN_SEARCH_PX = 6
_CROP_MARGIN_PER_SEARCH = 2.5
_CROP_ALIGNMENT_PX = 4
"""A whole chroma block of each field."""
_MIN_PANEL_FRACTION = 0.2
"""A subtitle has no panel unless this fraction of its mask is not text."""
_MATTE_CACHE_SIZE = 8


@dataclass(frozen=True)
class StoredMatte:
    """A matte on disk that applies to `rect`, in stored orientation, of `frames`."""

    frames: range
    rect: Rect
    path: Path


@dataclass(frozen=True)
class UnblendPlan:
    """The mattes of a clip's translucent overlays."""

    mattes: list[StoredMatte]
    holes: list[Overlay]
    """What is left to fill: the other overlays, and the opaque parts of the translucent ones."""

    def create_reader(self) -> Callable[[int], list[tuple[Rect, Matte | PixelMatte]]]:
        """Return a function from a frame's index to its mattes and their rectangles, which caches recent mattes."""
        starts = np.array([stored.frames.start for stored in self.mattes])
        stops = np.array([stored.frames.stop for stored in self.mattes])

        @lru_cache(_MATTE_CACHE_SIZE)
        def load_matte(position: int) -> tuple[Rect, Matte | PixelMatte]:
            return self.mattes[position].rect, pickle.loads(self.mattes[position].path.read_bytes())

        return lambda index: list(map(load_matte, np.flatnonzero((starts <= index) & (index < stops)).tolist()))


def plan_unblending(
    clip: Clip, overlays: Sequence[Overlay], directory: Path, check_stop: Callable[[], None]
) -> UnblendPlan | None:
    """Estimate the matte of each of `overlays` that is translucent and store it in `directory`. None if none is."""
    search_px = max(compute_object_margin(clip.width, clip.height), _MIN_SEARCH_PX)
    holes = list(overlays)
    mattes = []
    unblended: list[Overlay] = []
    for position, rect, images in _sample_overlays(clip, overlays, search_px, check_stop):
        overlay = overlays[position]
        layers = overlay.decode_layers()
        mask = _to_stored_crop(clip, layers.mask, overlay.rect, rect)
        text = _to_stored_crop(clip, layers.text, overlay.rect, rect)
        matte = estimate_matte(images, mask, text, search_px, is_subtitle=overlay.kind == "subtitle")
        if matte:
            mattes.append(StoredMatte(overlay.frames, rect, directory / f"matte-{position}.pickle"))
            mattes[-1].path.write_bytes(pickle.dumps(matte))
            holes[position] = overlay.replace_mask(_to_display_frame(clip, matte.hole, rect))
            holes += (_intersect_overlays(overlay, other) for other in unblended if overlay.overlaps_overlay(other))
            unblended.append(overlay)
    return UnblendPlan(mattes, [hole for hole in holes if hole.rect.area]) if mattes else None


def _may_be_translucent(overlay: Overlay) -> bool:
    if not overlay.is_static:
        return False
    layers = overlay.decode_layers()
    has_panel = np.count_nonzero(layers.mask & ~layers.text) >= _MIN_PANEL_FRACTION * np.count_nonzero(layers.mask)
    return overlay.kind != "subtitle" or bool(has_panel)


def _select_sample_indices(frames: range, pixel_count: int, clip_frame_count: int) -> list[int]:
    """Return evenly spaced indices in `frames`, without the ends of an overlay that comes and goes."""
    trimmed_count = min(len(frames) // 4, _MAX_FADE_FRAMES)
    steady_frames = frames if len(frames) == clip_frame_count else frames[trimmed_count : len(frames) - trimmed_count]
    sample_count = min(np.clip(_MAX_SAMPLED_PIXELS // pixel_count, *_SAMPLE_COUNT_LIMITS), len(steady_frames))
    return np.linspace(steady_frames[0], steady_frames[-1], sample_count).round().astype(int).tolist()


def _sample_overlays(
    clip: Clip, overlays: Sequence[Overlay], search_px: int, check_stop: Callable[[], None]
) -> Iterator[tuple[int, Rect, np.ndarray]]:
    """Yield the position, the stored crop rectangle and the (T, H, W, 3) samples of each candidate, in one pass."""
    frame_rect = Rect(0, 0, clip.width, clip.height)
    rects = {}
    last_indices = {}
    upper_overlays = {}
    positions_by_frame = defaultdict(list)
    for position, overlay in enumerate(overlays):
        if _may_be_translucent(overlay):
            rect = bounds(_to_stored_crop(clip, overlay.decode_layers().mask, overlay.rect, frame_rect))
            rect = rect.expand(round(_CROP_MARGIN_PER_SEARCH * search_px)).intersection(frame_rect)
            rects[position] = rect.align_origin(_CROP_ALIGNMENT_PX)
            upper_overlays[position] = [other for other in overlays if _is_on_top(other, overlay)]
            for index in _select_sample_indices(overlay.frames, rect.area, clip.frame_count):
                positions_by_frame[index].append(position)
                last_indices[position] = index
    fields = list_fields(clip)
    samples = defaultdict(list)
    for frame in _decode_frames(clip, sorted(positions_by_frame)):
        check_stop()
        for position in positions_by_frame.get(frame.index, ()):
            image = np.ascontiguousarray(read_frame_rect(frame, rects[position], fields)[..., :3])
            # The text on a band that outlasts it is an overlay of its own.
            for other in upper_overlays[position]:
                if frame.index in other.frames:
                    other_mask = _to_stored_crop(clip, other.decode_layers().mask, other.rect, rects[position])
                    fill_with_membrane(image, other_mask)
            samples[position].append(image)
            if frame.index == last_indices[position]:
                yield position, rects[position], np.stack(samples.pop(position))


def _decode_frames(clip: Clip, indices: list[int]) -> Iterator[Frame]:
    """Yield the frames of the ascending `indices` and those between them, but seek across long gaps."""
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > _MIN_SEEK_DISTANCE_FRAMES) + 1) if indices else ():
        with closing(clip.iter_frames(int(run[0]), int(run[-1]) + 1)) as frames:
            yield from frames


def _is_on_top(overlay: Overlay, base: Overlay) -> bool:
    return overlay.rect.area < base.rect.area and overlay.overlaps_overlay(base)


def _intersect_overlays(first: Overlay, second: Overlay) -> Overlay:
    """Return the frames and pixels under both overlays, which are filled, as the order of the two blends is unknown."""
    rect = first.rect.intersection(second.rect)
    mask = first.decode_layers().mask[rect.to_relative(first.rect).slices]
    mask = mask & second.decode_layers().mask[rect.to_relative(second.rect).slices]
    overlay = replace(first, first=max(first.first, second.first), last=min(first.last, second.last))
    return overlay.replace_mask(mask, (rect.x, rect.y))


def _to_stored_crop(clip: Clip, mask: np.ndarray, display_rect: Rect, stored_rect: Rect) -> np.ndarray:
    """Convert `mask`, which covers `display_rect`, to stored orientation and return `stored_rect` of it."""
    frame_mask = np.zeros(clip.orientation.get_display_size(clip.width, clip.height)[::-1], bool)
    frame_mask[display_rect.slices] = mask
    return np.ascontiguousarray(clip.orientation.to_stored(frame_mask)[stored_rect.slices])


def _to_display_frame(clip: Clip, mask: np.ndarray, stored_rect: Rect) -> np.ndarray:
    """Convert `mask`, which covers `stored_rect`, to a mask of the whole frame in display orientation."""
    frame_mask = np.zeros((clip.height, clip.width), bool)
    frame_mask[stored_rect.slices] = mask
    return clip.orientation.to_display(frame_mask)
