"""Complete the figures that pass behind a removed object, which the fill would replace with background.

A figure is copied from the nearest frame on which it is clear of the object, and translated along its path. Its pose is
therefore frozen while it is hidden. Everything here is in stored orientation.
"""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import batched, product
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate, find_components
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip, Frame
from vinpaint.pipeline import RenderedFrame
from vinpaint.pipeline.crops import list_fields, read_frame_rect, write_frame_rect
from vinpaint.utils.disk_cache import DiskCache
from vinpaint.utils.geometry import Rect

_MAX_HIDDEN_SECONDS = 1.2
_CONTACT_DIVISOR = 240
"""A figure touches an object within the frame's shorter side divided by this."""
_MIN_FIGURE_AREA = 40
_VELOCITY_FRAME_COUNT = 3
_VELOCITY_UPDATE_RATE = 0.3
_SEARCH_RADIUS_DIVISOR = 12
"""The figure is searched within the square root of its area divided by this of its predicted position."""
_SEARCH_STEP_COUNT = 3
"""The number of tested offsets on each side of the prediction."""
_SAMPLE_COUNT = 600
_MIN_VISIBLE_FRACTION = 0.25
"""With less of the figure visible, its position is extrapolated instead of matched."""
_DEVIATION_PENALTY = 0.15
"""The relative increase of the matching error at the search radius."""
_MAX_MATCH_ERROR = 0.15
_ERROR_QUANTILE = 0.3
"""If this quantile of the absolute differences (0 to 1) is larger, the figure is lost. Its limbs need not match."""
_MAX_VISIBLE_FRACTION = 0.88
"""A figure whose mask has more than this fraction of the template's area is in front of the object."""
_POSE_MARGIN_DIVISOR = 4
"""That mask is measured in the template's rectangle, expanded by its shorter side divided by this."""
_ALIGNMENT_PX = 8
"""A multiple of every chroma block, also in the fields of an interlaced frame."""
_DECODE_CHUNK_LENGTH = 6
_EDGE_KERNEL_SIZE = 3, 3


class _Template(NamedTuple):
    """A figure on a frame on which it is clear of the objects."""

    frame_index: int
    rect: Rect
    mask: np.ndarray
    pixels: np.ndarray


class _Patch(NamedTuple):
    """A template on another frame. The arrays cover `rect`, which lies inside the frame."""

    frame_distance: int
    rect: Rect
    opacity: np.ndarray
    pixels: np.ndarray


class HiddenFigures:
    """The patches for the frames of `clip`, in the scratch file `path`."""

    def __init__(self, clip: Clip, path: Path) -> None:
        self._clip = clip
        self._patches = DiskCache[list[_Patch]](path)
        self._frame_rect = Rect(0, 0, clip.width, clip.height)
        self._contact_px = max(min(clip.width, clip.height) // _CONTACT_DIVISOR, 1)

    def __len__(self) -> int:
        return len(self._patches)

    def plan_shot(self, shot: range, objects: MaskStore, figures: MaskStore, check_stop: Callable[[], None]) -> None:
        """Store the patches for `figures` behind `objects` on `shot`. Both stores are in display orientation."""
        max_count = round(_MAX_HIDDEN_SECONDS * self._clip.frame_rate)
        for index in shot:
            if not figures.pixel_counts[index]:
                continue
            check_stop()
            for mask in self._iter_clear_figures(index, objects, figures):
                for step in 1, -1:
                    frames = range(index + step, shot.stop if step > 0 else shot.start - 1, step)[:max_count]
                    if not frames or self._follow_clear_figure(mask, frames[0], objects, figures) is not None:
                        continue
                    earlier = range(index - step, shot.start - 1 if step > 0 else shot.stop, -step)
                    velocity = self._measure_velocity(mask, earlier[:_VELOCITY_FRAME_COUNT], objects, figures)
                    self._plan_passage(self._read_template(index, mask), velocity, frames, objects, figures)

    def paste_patches(self, frame: Frame, hole: np.ndarray) -> None:
        """Blend the patches of `frame` into it, within the mask `hole`."""
        fields = list_fields(self._clip)
        for _, patch_rect, patch_opacity, patch_pixels in self._read_patches(frame.index):
            rect = patch_rect.align_origin(_ALIGNMENT_PX)
            inner = patch_rect.to_relative(rect).slices
            image = read_frame_rect(frame, rect, fields)
            image[inner] += patch_opacity[..., None] * (patch_pixels - image[inner])
            mask = np.zeros(image.shape[:2], bool)
            mask[inner] = (patch_opacity > 0) & hole[patch_rect.slices]
            write_frame_rect(frame, rect, fields, image, mask)

    def _read_patches(self, index: int) -> list[_Patch]:
        return self._patches.read_value(index) if index in self._patches else []

    def _read_mask(self, store: MaskStore, index: int) -> np.ndarray:
        return self._clip.orientation.to_stored(store.read_mask(index))

    def _iter_clear_figures(self, index: int, objects: MaskStore, figures: MaskStore) -> Iterator[np.ndarray]:
        """Yield the mask of each figure of frame `index` that touches no object."""
        figure_mask = self._read_mask(figures, index)
        object_mask = self._read_mask(objects, index)
        for rect, group in find_components(dilate(figure_mask, self._contact_px), _MIN_FIGURE_AREA):
            if not (group & object_mask[rect.slices]).any():
                mask = np.zeros_like(figure_mask)
                mask[rect.slices] = group & figure_mask[rect.slices]
                yield mask

    def _follow_clear_figure(
        self, mask: np.ndarray, index: int, objects: MaskStore, figures: MaskStore
    ) -> np.ndarray | None:
        """Return the clear figure of the adjacent frame `index` that overlaps the box of `mask`, if there is one."""
        box = bounds(mask)
        return next(
            (other for other in self._iter_clear_figures(index, objects, figures) if other[box.slices].any()), None
        )

    def _measure_velocity(self, mask: np.ndarray, earlier: range, objects: MaskStore, figures: MaskStore) -> np.ndarray:
        """Return the mean displacement (x, y) per frame from the frames `earlier`, nearest first, to `mask`."""
        centers = [np.argwhere(mask).mean(axis=0)[::-1]]
        for index in earlier:
            if (followed := self._follow_clear_figure(mask, index, objects, figures)) is None:
                break
            mask = followed
            centers.append(np.argwhere(mask).mean(axis=0)[::-1])
        return (centers[0] - centers[-1]) / max(len(centers) - 1, 1)

    def _read_template(self, index: int, mask: np.ndarray) -> _Template:
        rect = bounds(mask).align_origin(_ALIGNMENT_PX)
        pixels = read_frame_rect(self._clip.read_frame(index), rect, list_fields(self._clip))
        return _Template(index, rect, mask[rect.slices], pixels)

    def _plan_passage(
        self, template: _Template, velocity: np.ndarray, frames: range, objects: MaskStore, figures: MaskStore
    ) -> None:
        """Follow `template` through `frames` while an object covers part of it, and store its patches."""
        position = np.array(template.rect[:2], float)
        has_contact = False
        max_visible_count = _MAX_VISIBLE_FRACTION * np.count_nonzero(template.mask)
        for index, image_rect, image in self._iter_crops(template, velocity, frames):
            hidden = dilate(self._read_mask(objects, index), self._contact_px)
            predicted = position + velocity
            matched, error = _match_template(template, predicted - image_rect[:2], image, hidden[image_rect.slices])
            if error > _MAX_MATCH_ERROR:
                break
            position = matched + image_rect[:2]
            velocity = velocity + _VELOCITY_UPDATE_RATE * (position - predicted)
            placed = template.rect._replace(x=round(position[0]), y=round(position[1]))
            rect = placed.intersection(self._frame_rect)
            if not rect.area:
                break
            inner = rect.to_relative(placed).slices
            if not (template.mask[inner] & hidden[rect.slices]).any():
                if has_contact or abs(index - template.frame_index) > _VELOCITY_FRAME_COUNT:
                    break
                continue
            has_contact = True
            pose_rect = rect.expand(min(rect.width, rect.height) // _POSE_MARGIN_DIVISOR).intersection(self._frame_rect)
            if np.count_nonzero(self._read_mask(figures, index)[pose_rect.slices]) <= max_visible_count:
                opacity = cv2.GaussianBlur(template.mask.astype(np.float32), _EDGE_KERNEL_SIZE, 0)[inner]
                opacity *= dilate(hidden[rect.slices], self._contact_px)
                self._add_patch(index, _Patch(abs(index - template.frame_index), rect, opacity, template.pixels[inner]))

    def _iter_crops(
        self, template: _Template, velocity: np.ndarray, frames: range
    ) -> Iterator[tuple[int, Rect, np.ndarray]]:
        """Yield each index of `frames` with a crop that contains the figure's probable path, and its rectangle."""
        x, y, width, height = template.rect
        dx, dy = (len(frames) * velocity).round().astype(int).tolist()
        path_rect = template.rect.union(Rect(x + dx, y + dy, width, height)).expand(max(width, height))
        rect = path_rect.intersection(self._frame_rect).align_origin(_ALIGNMENT_PX)
        fields = list_fields(self._clip)
        for chunk in batched(frames, _DECODE_CHUNK_LENGTH, strict=False):
            with closing(self._clip.iter_frames(min(chunk), max(chunk) + 1)) as decoded:
                crops = {frame.index: read_frame_rect(frame, rect, fields) for frame in decoded}
            yield from ((index, rect, crops[index]) for index in chunk)

    def _add_patch(self, index: int, patch: _Patch) -> None:
        """Store `patch`. Of two that overlap, only the one from the nearer frame is kept."""
        patches = self._read_patches(index)
        rivals = [other for other in patches if other.rect.intersection(patch.rect).area]
        if all(patch.frame_distance < other.frame_distance for other in rivals):
            others = [other for other in patches if not other.rect.intersection(patch.rect).area]
            self._patches.write_value(index, [*others, patch])


def _match_template(
    template: _Template, predicted: np.ndarray, image: np.ndarray, hidden: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the position (x, y) in `image` near `predicted` at which `template` fits best, and its error.

    Only the pixels outside the mask `hidden` are compared. If they are too few, the result is `predicted` and 0.
    """
    points = np.argwhere(template.mask)
    step_px = max(round(len(points) ** 0.5 / (_SEARCH_RADIUS_DIVISOR * _SEARCH_STEP_COUNT)), 1)
    points = points[:: len(points) // _SAMPLE_COUNT + 1]
    colors = template.pixels[*points.T]
    matches = []
    for offset in product(range(-_SEARCH_STEP_COUNT, _SEARCH_STEP_COUNT + 1), repeat=2):
        position = predicted.round() + step_px * np.array(offset)
        rows, columns = (points + position[::-1].astype(int)).clip(0, np.array(hidden.shape) - 1).T
        is_visible = ~hidden[rows, columns]
        if is_visible.mean() >= _MIN_VISIBLE_FRACTION:
            errors = abs(image[rows, columns] - colors)[is_visible].mean(axis=1)
            cost = errors.mean() * (1 + _DEVIATION_PENALTY * math.hypot(*offset) / _SEARCH_STEP_COUNT)
            matches.append((cost, float(np.quantile(errors, _ERROR_QUANTILE)), position))
        elif not any(offset):
            return predicted, 0
    _, error, position = min(matches, key=lambda match: match[0])
    return position, error


def render_with_figures(
    render: Callable[..., Generator[RenderedFrame]], figures: HiddenFigures, *arguments: Any, **keywords: Any
) -> Generator[RenderedFrame]:
    """Yield the frames of `render` with the patches of `figures`. No fill reads them, as they lie inside the holes."""
    with closing(render(*arguments, **keywords)) as rendered_frames:
        for rendered in rendered_frames:
            if rendered.mask is not None:
                figures.paste_patches(rendered.frame, rendered.mask)
            yield rendered
