"""Track a masked object into the frames whose masks miss it, forwards or backwards in time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from vinpaint.bitmaps import compute_outer_distance, dilate, select_overlapping_components
from vinpaint.media import Frame
from vinpaint.pipeline.hole_store import HoleStore, reduce_mask
from vinpaint.pipeline.residuals.histograms import FEATURES, HistogramModel, find_surround
from vinpaint.pipeline.residuals.releases import MaskCrop, Release, compute_max_step
from vinpaint.pipeline.residuals.templates import MotionModel, OutlineModel
from vinpaint.utils.geometry import Rect

_MAX_REGION_PIXELS = 20_000
"""A larger released region is examined at a reduced size."""
_SURROUND_SIZE_FRACTION = 0.6
_MIN_SURROUND_PX = 14
"""The width of the surroundings, at the reduced size. A region's size is the square root of its area."""
_MAX_STEP_SIZE_RATIO = 2
"""An object is searched for within this many times its size of where it is expected."""
_MIN_SEARCH_PX = 6
_HULL_MARGIN_SIZE_FRACTION = 0.75
_MIN_HULL_MARGIN_PX = 8
"""Masked pixels this near to the recognised ones may be parts of the object that resemble the background."""
_FOOTPRINT_MARGIN_SIZE_FRACTION = 0.12
_MIN_FOOTPRINT_MARGIN_PX = 3
"""For blur, deformation and errors of position."""
_MIN_START_FRACTION = 0.4
_MIN_CONTINUE_FRACTION = 0.15
"""Of the object's pixel count, how much must be found outside the mask for a track to start, and to continue."""
_MIN_PART_FRACTION = 0.06
"""A deforming mask releases background from its margin all the time, so a part needs stronger evidence: this
fraction of the released pixels must be recognised."""
_MAX_PART_GAP_STEP_FRACTION = 0.25
"""Of `compute_max_step`. A part that is further from the mask has left the object, and so is background."""
_MAX_LOST_FRAMES = 60
_MIN_EXPLAINED_FRACTION = 0.5
"""Once a model has this fraction of a region's pixels, no further model is tried."""


type Model = HistogramModel | OutlineModel | MotionModel


@dataclass
class Track:
    """One object. Its arrays cover `rect`, with `scale` by `scale` pixels of the frame to an element."""

    model: Model
    footprint: np.ndarray
    """Bool: what must not be copied, at the object's present position."""
    rect: Rect
    scale: int
    search_radius: int
    """In elements."""
    origin_index: int
    """The frame in which the object was last masked."""
    is_part: bool
    """It is part of an object whose other parts remain masked."""
    velocity: tuple[int, int] = (0, 0)
    """In pixels a frame."""
    lost_count: int = 0
    """For how many frames in a row the object has not been found."""

    def is_active(self) -> bool:
        """Return whether to search the next frame. A whole object may blink, or be hidden by a passer-by."""
        may_return = not self.is_part and not isinstance(self.model, MotionModel)
        return self.lost_count <= (_MAX_LOST_FRAMES if may_return else 0)

    def advance(self, frame: Frame, holes: HoleStore, origin: Frame | None = None) -> MaskCrop | None:
        """Move to the object's position in `frame`, and return what it covers; None if it is absent or masked.

        `origin` is the masked frame, and is given on the first step, which needs stronger evidence.
        """
        previous_rect = self.rect
        min_fraction = _MIN_START_FRACTION if origin or self.lost_count else _MIN_CONTINUE_FRACTION
        min_count = min_fraction * np.count_nonzero(self.model.pixels)
        self.rect = self.rect._replace(x=self.rect.x + self.velocity[0], y=self.rect.y + self.velocity[1])
        self.lost_count += 1
        search_rect = self.rect.expand(self.search_radius * self.scale)
        if not search_rect.intersection(holes.frame_rect).area:
            return None
        image, eligible = _read_image(frame, search_rect, self.scale)
        covered = _read_covered(holes, frame.index, search_rect, self.scale)
        if origin and isinstance(self.model, HistogramModel):
            origin_covered = _read_covered(holes, origin.index, search_rect, self.scale)
            before = self.model.classify(_read_image(origin, search_rect, self.scale)[0]) & eligible
            after = self.model.classify(image) & eligible
            if np.count_nonzero(before & origin_covered) - np.count_nonzero(after & covered) < min_count:
                return None  # The object has moved within the mask.
            # What looked like the object beside the mask is background, and not where the object has moved.
            eligible &= ~dilate(before & ~dilate(origin_covered, _MIN_FOOTPRINT_MARGIN_PX))
        x, y, candidates = self.model.locate(image, eligible)
        window = Rect(x, y, *self.footprint.shape[::-1])
        candidates = candidates[window.slices]
        covered = covered[window.slices]
        expected = dilate(self.model.pixels, _MIN_FOOTPRINT_MARGIN_PX) if origin and self.is_part else self.footprint
        visible = candidates & expected & ~covered
        if np.count_nonzero(visible) < min_count:
            if np.count_nonzero(candidates & expected) >= min_count:
                self.lost_count += _MAX_LOST_FRAMES  # It is masked again, and the next release starts a new track.
            return None
        if self.is_part and holes.pixel_counts[frame.index]:
            gap = max(round(_MAX_PART_GAP_STEP_FRACTION * compute_max_step(holes.frame_rect) / self.scale), 1)
            if not (dilate(visible, gap) & covered).any():
                return None
        self.rect = window.scale(self.scale).to_absolute(search_rect)
        if self.lost_count == 1:
            self.velocity = self.rect.x - previous_rect.x, self.rect.y - previous_rect.y
        self.lost_count = 0
        footprint = self.footprint | dilate(
            select_overlapping_components(candidates & ~covered, self.footprint), _MIN_FOOTPRINT_MARGIN_PX
        )
        return MaskCrop(self.rect, footprint.repeat(self.scale, axis=0).repeat(self.scale, axis=1))


def create_tracks(frame: Frame, adjacent: Frame, release: Release, holes: HoleStore) -> list[Track]:
    """Return a track for each model that finds an object in the released pixels of `frame`; none for background."""
    scale = int(np.ceil(np.sqrt(release.crop.rect.area / _MAX_REGION_PIXELS)))
    size = np.sqrt(np.count_nonzero(release.crop.mask)) / scale
    surround_px = max(round(_SURROUND_SIZE_FRACTION * size), _MIN_SURROUND_PX)
    rect = release.crop.rect.expand(surround_px * scale)
    rect = rect._replace(width=rect.width + -rect.width % scale, height=rect.height + -rect.height % scale)
    region = _reduce_mask(release.crop.mask, release.crop.rect, rect, scale)
    mask = _read_covered(holes, frame.index, rect, scale)
    image, inside = _read_image(frame, rect, scale)
    surround = find_surround(region, mask | ~inside, surround_px)
    if surround is None:
        return []

    def fit_motion() -> MotionModel | None:
        if release.is_partial:  # The motion of a part reaches the border of its region, where the rest joins.
            return None
        return MotionModel.fit(image, _read_image(adjacent, rect, scale)[0], region, surround)

    min_pixel_count = _MIN_PART_FRACTION * np.count_nonzero(region) if release.is_partial else 0
    models: list[Model] = []
    fits: list[Callable[[], Model | None]] = [
        *(partial(HistogramModel.fit, feature, image, region, surround) for feature in FEATURES),
        partial(OutlineModel.fit, image, region, mask),
        fit_motion,
    ]
    for fit in fits:
        if (model := fit()) and np.count_nonzero(model.pixels) >= min_pixel_count:
            models.append(model)
            if np.count_nonzero(model.pixels) >= _MIN_EXPLAINED_FRACTION * np.count_nonzero(region):
                break
    radius = max(round(min(compute_max_step(holes.frame_rect) / scale, _MAX_STEP_SIZE_RATIO * size)), _MIN_SEARCH_PX)
    return [
        Track(model, _compute_footprint(model.extent, region), rect, scale, radius, frame.index, release.is_partial)
        for model in models
    ]


def _compute_footprint(pixels: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the convex hull of the object's `pixels`, the part of `region` near it, and a margin around both."""
    hull = np.zeros_like(pixels)
    cv2.fillConvexPoly(hull.view(np.uint8), cv2.convexHull(cv2.findNonZero(pixels.view(np.uint8))), (1,))
    size = np.sqrt(np.count_nonzero(hull))
    near_hull = compute_outer_distance(hull) <= max(_HULL_MARGIN_SIZE_FRACTION * size, _MIN_HULL_MARGIN_PX)
    return compute_outer_distance(hull | region & near_hull) <= max(
        _FOOTPRINT_MARGIN_SIZE_FRACTION * size, _MIN_FOOTPRINT_MARGIN_PX
    )


def _read_image(frame: Frame, rect: Rect, scale: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `rect`, which may cross the frame's edge, as uint8 RGB reduced by `scale`, and its part inside."""
    inside = rect.intersection(Rect(0, 0, frame.width, frame.height))
    levels = cv2.convertScaleAbs(frame.read(inside), alpha=255)[..., :3]
    padding = inside.y - rect.y, rect.bottom - inside.bottom, inside.x - rect.x, rect.right - inside.right
    padded = cv2.copyMakeBorder(levels, *padding, cv2.BORDER_REPLICATE)
    image = cv2.resize(padded, (rect.width // scale, rect.height // scale), interpolation=cv2.INTER_AREA)
    return image, _reduce_mask(np.ones(levels.shape[:2], bool), inside, rect, scale)


def _read_covered(holes: HoleStore, index: int, rect: Rect, scale: int) -> np.ndarray:
    return reduce_mask(holes.read_covered(index, rect), scale, scale)


def _reduce_mask(mask: np.ndarray, mask_rect: Rect, rect: Rect, scale: int) -> np.ndarray:
    """Return `mask`, which covers `mask_rect`, on the enclosing `rect` and reduced by `scale`."""
    padded = np.zeros((rect.height, rect.width), bool)
    padded[mask_rect.to_relative(rect).slices] = mask
    return reduce_mask(padded, scale, scale)
