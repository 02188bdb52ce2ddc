"""Repair small defects one tile at a time from the nearest frames, so that the cost follows the defect area."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.imaging.grain import TILE_SIZE_PX, add_grain
from vinpaint.media import Frame
from vinpaint.motion.grain_estimation import extract_luma_grain_tiles
from vinpaint.pipeline.hole_store import expand_to_blocks
from vinpaint.restoration.defects import compute_resolution_scale
from vinpaint.restoration.patch_matching import NO_MATCH_ERROR, MaskedPyramid, build_masked_pyramid, estimate_rect_shift
from vinpaint.restoration.poisson_fill import fill_hole, resample_patch
from vinpaint.utils.geometry import Rect

SPOT_REPAIR_NAME = "mend"
"""The key of this repair in reports."""

_MAX_TILE_SIDE = 64
_CONTEXT_MARGIN = 6
"""The side of a tile and the initial margin around it are in reference pixels."""
_MAX_MASKED_FRACTION = 0.75
_MIN_SOURCE_COUNT = 2
_RESAMPLING_MARGIN_PX = 3
_MIN_FOUND_GRAIN = 0.25
"""A pixel counts as found in another frame if it retains more than this fraction of a frame's grain."""

_GRAIN_SAMPLE_COUNT = 10
_MAX_GRAIN_TO_NOISE_RATIO = 1.2
"""The limit on the added grain, relative to the noise around the hole."""
_GRAIN_CHOICE_COUNT = 256
_GRAIN_CHOICE_OFFSET_COUNT = 200
"""Each tile starts at one of this many offsets in the frame's random choices."""


@dataclass(frozen=True)
class RepairFrame:
    """A frame or field that is prepared as the target or the source of a repair."""

    frame: Frame
    mask: np.ndarray
    """The defect mask, expanded to whole chroma blocks."""
    pyramid: MaskedPyramid

    @classmethod
    def from_frame(cls, frame: Frame, mask: np.ndarray) -> Self:
        """Prepare `frame`, whose defects are marked in `mask`."""
        return cls(frame, expand_to_blocks(mask, frame.chroma_block), build_masked_pyramid(frame.compute_luma(1), mask))

    @property
    def bounds(self) -> Rect:
        return Rect(0, 0, self.frame.width, self.frame.height)


type RepairSource = tuple[RepairFrame, np.ndarray]
"""A neighboring frame, and the 3x3 camera transform from the target to it."""


def repair_frame(
    target: RepairFrame, mask: np.ndarray, sources: Sequence[RepairSource], rng: np.random.Generator
) -> np.ndarray:
    """Repair the pixels of `mask` in `target.frame` in place, from `sources`, which are ordered nearest first.

    Return two values: the number of pixels that were found in a source, and the sum of their confidences.
    """
    totals = np.zeros(2)
    remaining = mask.copy()
    resolution_scale = compute_resolution_scale(mask.shape)
    grain_tiles = _sample_grain(target, sources[0], rng) if sources else None
    grain_choices = rng.integers(1 << 30, size=_GRAIN_CHOICE_COUNT)
    grain_std = 0 if grain_tiles is None else float(grain_tiles.std())
    for tile in _iter_tiles(mask, round(_MAX_TILE_SIDE * resolution_scale)):
        if not remaining[tile.slices].any():
            continue
        rect = _find_context_rect(target, tile, round(_CONTEXT_MARGIN * resolution_scale))
        image = target.frame.read(rect)
        hole = target.mask[rect.slices].copy()
        tile_mask = np.zeros((rect.height, rect.width), bool)
        tile_mask[tile.to_relative(rect).slices] = remaining[tile.slices]
        remaining[tile.slices] = False
        source_images, source_valid = _align_sources(target, rect, tile_mask, sources)
        retained_grain, confidence, noise_level = fill_hole(image, hole, source_images, source_valid)
        if grain_tiles is not None and grain_std:
            # Blending reduces the grain's variance, so the missing variance is added.
            gain = np.float32(min(_MAX_GRAIN_TO_NOISE_RATIO * noise_level / grain_std, 1))
            amount = np.sqrt(np.maximum(1 - retained_grain * retained_grain, 0)) * gain
            choices = grain_choices[(rect.x + rect.y) % _GRAIN_CHOICE_OFFSET_COUNT :]
            add_grain(image, hole, amount, 1, grain_tiles, choices)
        target.frame.write(rect, image, tile_mask)
        found_count = np.count_nonzero(tile_mask & (retained_grain > _MIN_FOUND_GRAIN))
        totals += found_count, confidence * found_count
    return totals


def _iter_tiles(mask: np.ndarray, max_side_px: int) -> Iterator[Rect]:
    """Split the bounding box of each component of `mask` evenly, and yield the bounds of `mask` within each part."""
    for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        box = Rect(*cv2.boundingRect(contour))
        width = _divide_up(box.width, _divide_up(box.width, max_side_px))
        height = _divide_up(box.height, _divide_up(box.height, max_side_px))
        for y in range(box.y, box.bottom, height):
            for x in range(box.x, box.right, width):
                part = Rect(x, y, width, height).intersection(box)
                yield bounds(mask[part.slices]).to_absolute(part)


def _divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _find_context_rect(target: RepairFrame, tile: Rect, margin_px: int) -> Rect:
    """Return `tile` padded by `margin_px` and aligned to chroma blocks.

    `margin_px` doubles until the masked fraction is below `_MAX_MASKED_FRACTION` or the rectangle covers the frame.
    """
    block_height, block_width = target.frame.chroma_block
    while True:
        left = (tile.x - margin_px) // block_width * block_width
        top = (tile.y - margin_px) // block_height * block_height
        right = _divide_up(tile.right + margin_px, block_width) * block_width
        bottom = _divide_up(tile.bottom + margin_px, block_height) * block_height
        rect = Rect(left, top, right - left, bottom - top).intersection(target.bounds)
        if rect == target.bounds or np.count_nonzero(target.mask[rect.slices]) < _MAX_MASKED_FRACTION * rect.area:
            return rect
        margin_px *= 2


def _align_sources(
    target: RepairFrame, rect: Rect, tile_mask: np.ndarray, sources: Sequence[RepairSource]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (K, h, w, C) content of `rect` in the usable `sources`, and its (K, h, w) validity.

    The search stops once at least `_MIN_SOURCE_COUNT` sources together cover `tile_mask`.
    """
    images = np.empty((len(sources), *tile_mask.shape, target.frame.channels), np.float32)
    valid = np.empty(images.shape[:3], bool)
    uncovered = tile_mask.copy()
    count = 0
    for source, affine in sources:
        if count >= _MIN_SOURCE_COUNT and not np.count_nonzero(uncovered):
            break
        dx, dy, error = estimate_rect_shift(target.pyramid, source.pyramid, rect, affine)
        shifted_rect = rect._replace(x=rect.x + round(dx), y=rect.y + round(dy))
        source_rect = shifted_rect.expand(_RESAMPLING_MARGIN_PX).intersection(source.bounds)
        if error < NO_MATCH_ERROR and source_rect.area:
            patch = source.frame.read(source_rect)
            patch_mask = source.mask[source_rect.slices].copy()
            x = rect.x + dx - source_rect.x
            y = rect.y + dy - source_rect.y
            resample_patch(patch, patch_mask, x, y, images[count], valid[count])
            uncovered &= ~valid[count]
            count += count == 0 or bool(np.count_nonzero(valid[count] & tile_mask))
    return images[:count], valid[:count]


def _sample_grain(target: RepairFrame, source: RepairSource, rng: np.random.Generator) -> np.ndarray | None:
    """Return (N, side, side, 3) grain tiles: differences between `target` and `source` at random positions.

    Return None if no position is usable.
    """
    neighbor, affine = source
    position_limits = np.array([target.frame.width, target.frame.height]) - TILE_SIZE_PX
    if position_limits.min() <= 0:
        return None
    patch_pairs = []
    for x, y in rng.integers(position_limits, size=(_GRAIN_SAMPLE_COUNT, 2)).tolist():
        target_rect = Rect(x, y, TILE_SIZE_PX, TILE_SIZE_PX)
        dx, dy, _ = estimate_rect_shift(target.pyramid, neighbor.pyramid, target_rect, affine)
        source_rect = target_rect._replace(x=x + round(dx), y=y + round(dy))
        if source_rect.intersection(neighbor.bounds) == source_rect:
            target_luma = target.pyramid[1][target_rect.slices]
            source_luma = neighbor.pyramid[1][source_rect.slices]
            if target_luma.all() and source_luma.all() and np.ptp(target_luma):
                patch_pairs.append((target_luma, source_luma))
    return extract_luma_grain_tiles(patch_pairs) if patch_pairs else None
