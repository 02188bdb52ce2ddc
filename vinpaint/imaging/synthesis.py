"""Patch-based texture synthesis, for pixels that are visible in no frame.

At a resolution that suits the hole, `quilting` lays out the structure with blocks. From there to full resolution, each
pyramid level refines the seams between the blocks: it alternates a randomized search for the most similar known patch
(PatchMatch, Barnes et al. 2009) with voting among the overlapping patches (Wexler et al. 2007). Finally each pixel is
copied from a single source, which preserves the contrast, and the seams are removed in the gradient domain.

A directional interpolation with sharpened outlines guides the layout, and supplies the low frequencies where the blocks
do not fit together.

Patches are also compared by their roughness, the local amplitude of fine texture, which a coarse level would lose.
`offsets` is int32 (h, w, 2): the (dy, dx) from each pixel to its source.
"""

from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, compute_inner_distance, dilate
from vinpaint.imaging.blending import blend_seamlessly, fill_with_membrane
from vinpaint.imaging.directional_fill import interpolate_directionally
from vinpaint.imaging.edge_bridging import bridge_edges
from vinpaint.imaging.outlines import rate_outlines, sharpen_outlines
from vinpaint.imaging.poisson import integrate_gradients
from vinpaint.imaging.quilting import FEATURE_COUNT, quilt_hole
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, inline, kernel, u64

_PATCH_RADIUS_PX = 3
_PATCH_SIZE_PX = 2 * _PATCH_RADIUS_PX + 1
_MIN_SOURCE_PATCH_COUNT = 200
"""A coarser level is added only if it has this many fully known patches."""
_MAX_QUILTED_RADIUS_PX = 40
_MAX_QUILTED_PIXELS = 20_000
"""Levels are added until the inner radius and the area of the hole are within these limits."""

_RGB_TO_FEATURES = np.array([[0.3, 0.59, 0.11], [0.7, -0.59, -0.11], [-0.3, -0.59, 0.89]], np.float32)
_FEATURES_TO_RGB = np.array([[1, 1, 0], [1, -0.3 / 0.59, -0.11 / 0.59], [1, 0, 1]], np.float32)
_ROUGHNESS_WEIGHT = 1
_ROUGHNESS_SIGMA_PX = 1.2
_ROUGHNESS_WINDOW = (5, 5)
_ROUGHNESS_MARGIN_PX = 1
"""The roughness is interpolated within this distance of the hole, where the smooth fill biases it."""

_MAX_SEARCH_POINT_COUNT = 60_000
"""A level with at least this many target patches only upsamples the offsets of the coarser level."""
_SWEEP_COUNT = 2
_VOTE_RADIUS_PX = 2

_PROPAGATION_CANDIDATE_COUNT = 2
_RANDOM_CANDIDATE_COUNT = 3
# A candidate is accepted if its cost is below a factor times the current cost. Both favor coherent regions of texture.
_PROPAGATION_COST_FACTOR = 1.0
_RANDOM_COST_FACTOR = 0.6
_MAX_DISTANCE = f32(1e30)

_BLEND_MARGIN_PX = 8
# The remaining lengths are at the quilting level.
_GUIDE_SIGMA_PX = 3.5
_OUTLINE_SIGMA_PX = 1.0
"""On its outlines, the guide supplies finer structure, which the Poisson solve would turn into haze."""
_OUTLINE_FEATHER_PX = 2
_GUIDE_GAIN = 0.8
"""Where the seams are strong, this fraction of the low frequencies comes from the guide."""
_SEAM_WINDOW_PX = 33
_FULL_SEAM_RATIO = 0.3
_ENERGY_FLOOR = 1e-7


class Synthesis(NamedTuple):
    """The result of `synthesize_texture`."""

    image: np.ndarray
    interpolation: np.ndarray
    """(h, w, 3): the directional interpolation from which the guide is made."""
    seams: np.ndarray
    """(h, w): from 0 where the copied pieces fit together, as in a repeating pattern, to 1 where they do not."""


class _Level(NamedTuple):
    """One level of the pyramid."""

    features: np.ndarray
    """(h, w, FEATURE_COUNT)."""
    hole: np.ndarray
    unknown: np.ndarray
    """`hole` and the excluded pixels."""


def synthesize_texture(
    image: np.ndarray, hole: np.ndarray, rng: np.random.Generator, excluded: np.ndarray | None = None
) -> Synthesis:
    """Return a copy of the float32 (h, w, C) `image` with synthesized texture in `hole`.

    The `excluded` pixels are neither copied nor continued, and those outside `hole` get a membrane fill. If no patch is
    fully known, so does `hole`.
    """
    unknown = hole if excluded is None else hole | excluded
    image = image.copy()
    fill_with_membrane(image, unknown)
    hole_radius_px = float(compute_inner_distance(hole).max())
    is_bridged = bridge_edges(image, hole, unknown)
    if is_bridged.any():
        hole = hole & ~is_bridged
        unknown = unknown & ~is_bridged
        fill_with_membrane(image, unknown)
    if not hole.any() or not _find_source_centers(unknown).any():
        return Synthesis(image, image[..., :3].copy(), np.zeros(hole.shape, np.float32))
    interpolation = interpolate_directionally(np.ascontiguousarray(image[..., :3]), unknown, hole_radius_px)
    outline_scale = max(hole_radius_px / _MAX_QUILTED_RADIUS_PX, np.sqrt(hole.sum() / _MAX_QUILTED_PIXELS), 1)
    guide = sharpen_outlines(interpolation, hole, unknown, outline_scale)
    pyramid = _build_pyramid(_Level(_compute_features(guide, unknown), hole, unknown), hole_radius_px)
    quilting_scale = 2 ** (len(pyramid) - 1)
    outlines = rate_outlines(pyramid[-1].features[..., :3] @ _FEATURES_TO_RGB.T, pyramid[-1].hole)
    offsets = quilt_hole(*pyramid[-1], outlines, hole_radius_px / quilting_scale)
    for level in reversed(pyramid):
        if level is not pyramid[-1]:
            height, width = level.hole.shape
            offsets = 2 * offsets.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
        offsets = _refine_offsets(level, offsets, rng)
    seams = _copy_sources(image, guide, outlines, hole, unknown, offsets, quilting_scale)
    return Synthesis(image, interpolation, seams)


def _copy_sources(
    image: np.ndarray,
    guide: np.ndarray,
    outlines: np.ndarray,
    hole: np.ndarray,
    unknown: np.ndarray,
    offsets: np.ndarray,
    quilting_scale: int,
) -> np.ndarray:
    """Give `hole` in `image` the gradients of its sources, blended with the pixels that are not `unknown`.

    `outlines` is the result of `rate_outlines` for `guide` at the quilting level. Return `Synthesis.seams`.
    """
    rect = bounds(hole).expand(_BLEND_MARGIN_PX).intersection(Rect(0, 0, *hole.shape[::-1]))
    copied, gradients = _sample_sources(image, hole, offsets, *rect)
    crop_hole = np.ascontiguousarray(hole[rect.slices])
    fill = integrate_gradients(copied, gradients, float(compute_inner_distance(crop_hole).max()))
    outlines = cv2.resize(cv2.GaussianBlur(outlines, (0, 0), _OUTLINE_FEATHER_PX), hole.shape[::-1])[rect.slices]
    seams = _rate_seams(copied, gradients, crop_hole, quilting_scale)
    for ratings, sigma_px in ((seams, _GUIDE_SIGMA_PX), (outlines * seams, _OUTLINE_SIGMA_PX)):
        differences = cv2.GaussianBlur(guide[rect.slices] - fill[..., :3], (0, 0), sigma_px * quilting_scale)
        fill[..., :3] += _GUIDE_GAIN * ratings[..., None] * differences
    weights = (crop_hole | (dilate(crop_hole) & ~unknown[rect.slices]))[..., None].astype(np.float32)
    image[rect.slices] = blend_seamlessly(image[rect.slices], crop_hole, np.dstack([fill * weights, weights]))
    all_seams = np.zeros(hole.shape, np.float32)
    all_seams[rect.slices] = seams
    return all_seams


def _compute_features(guide: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Return luma, chroma and the local mean of the absolute high-pass luma, which is interpolated across `unknown`."""
    colors = cv2.transform(guide, _RGB_TO_FEATURES)
    luma = np.ascontiguousarray(colors[..., 0])
    high_pass = np.abs(luma - cv2.GaussianBlur(luma, (0, 0), _ROUGHNESS_SIGMA_PX))
    roughness = cv2.blur(high_pass, _ROUGHNESS_WINDOW)[..., None] * _ROUGHNESS_WEIGHT
    fill_with_membrane(roughness, dilate(unknown, _ROUGHNESS_MARGIN_PX))
    return np.dstack([colors, roughness])


def _build_pyramid(finest_level: _Level, hole_radius_px: float) -> list[_Level]:
    """Return the levels, finest first, until the hole is small enough to quilt or too few source patches remain."""
    pyramid = [finest_level]
    while hole_radius_px > _MAX_QUILTED_RADIUS_PX or np.count_nonzero(pyramid[-1].hole) > _MAX_QUILTED_PIXELS:
        features, *masks = pyramid[-1]
        hole, unknown = (np.ascontiguousarray(dilate(mask)[::2, ::2]) for mask in masks)
        if np.count_nonzero(_find_source_centers(unknown)) < _MIN_SOURCE_PATCH_COUNT:
            break
        pyramid.append(_Level(cv2.pyrDown(features), hole, unknown))
        hole_radius_px /= 2
    return pyramid


def _find_source_centers(unknown: np.ndarray) -> np.ndarray:
    """Return a bool mask of the centers of fully known patches, except on the outermost pixels."""
    return np.pad(~dilate(unknown, _PATCH_RADIUS_PX)[1:-1, 1:-1], 1)[: unknown.shape[0], : unknown.shape[1]]


def _refine_offsets(level: _Level, initial_offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return offsets from each pixel of the level's hole to a known pixel, and vote them into its features."""
    source_mask = np.pad(~dilate(level.unknown)[1:-1, 1:-1], 1)
    points = np.argwhere(level.hole)
    offsets = _snap_offsets(initial_offsets, source_mask, points)
    patch_centers = _find_source_centers(level.unknown)
    for sweep in range(_SWEEP_COUNT if len(points) < _MAX_SEARCH_POINT_COUNT else 0):
        _vote_pixels(level.features, level.hole, level.unknown, offsets, _VOTE_RADIUS_PX)
        random_steps = rng.random((len(points), _RANDOM_CANDIDATE_COUNT, 2), np.float32) * 2 - 1
        direction = -1 if sweep % 2 else 1
        _search_patches(_pack_features(level.features), patch_centers, points, offsets, random_steps, direction)
    return offsets


def _snap_offsets(offsets: np.ndarray, source_mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return offsets from `points` (N, 2: y, x) to the pixels of `source_mask` nearest to where `offsets` end."""
    _, nearest_labels = cv2.distanceTransformWithLabels(
        (~source_mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    y, x = points.T
    sources = np.clip(points + offsets[y, x], 0, np.array(source_mask.shape) - 1)
    snapped = np.zeros((*source_mask.shape, 2), np.int32)
    snapped[y, x] = np.argwhere(source_mask)[nearest_labels[sources[:, 0], sources[:, 1]] - 1] - points
    return snapped


def _rate_seams(copied: np.ndarray, gradients: np.ndarray, hole: np.ndarray, scale: int) -> np.ndarray:
    """Return (h, w), from 0 where the pieces of `copied` fit together to 1 where its seams outweigh its `gradients`.

    The pieces of a repeating pattern fit, and the guide, which has no pattern, must not weaken it.
    """
    errors = [np.diff(copied, axis=axis, append=copied.take([-1], axis)) - gradients[axis] for axis in range(2)]
    energies = np.dstack([np.square(terms).sum(axis=(0, 3)) * hole for terms in (errors, gradients)])
    seam_energy, gradient_energy = cv2.split(cv2.stackBlur(energies, (_SEAM_WINDOW_PX * scale | 1,) * 2))
    return np.clip(seam_energy * scale / (_FULL_SEAM_RATIO * gradient_energy + _ENERGY_FLOOR), 0, 1)


@kernel
def _sample_sources(
    image: np.ndarray, hole: np.ndarray, offsets: np.ndarray, left: int, top: int, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source pixels (h, w, C) of a rectangle, and their forward differences (2, h, w, C) along y and x.

    A difference that involves `hole` is the mean of the differences at the sources of its hole pixels.
    """
    channel_count = image.shape[2]
    copied = np.empty((height, width, channel_count), np.float32)
    gradients = np.zeros((2, height, width, channel_count), np.float32)
    for y in range(top, top + height):
        for x in range(left, left + width):
            for channel in range(channel_count):
                copied[y - top, x - left, channel] = image[y + offsets[y, x, 0], x + offsets[y, x, 1], channel]
            for axis in range(2):
                next_y = y + 1 - axis
                next_x = x + axis
                if next_y == top + height or next_x == left + width:
                    continue
                first_y, first_x = (y, x) if hole[y, x] else (next_y, next_x)
                second_y, second_x = (next_y, next_x) if hole[next_y, next_x] else (y, x)
                for owner_y, owner_x in ((first_y, first_x), (second_y, second_x)):
                    dy = offsets[owner_y, owner_x, 0]
                    dx = offsets[owner_y, owner_x, 1]
                    for channel in range(channel_count):
                        difference = image[next_y + dy, next_x + dx, channel] - image[y + dy, x + dx, channel]
                        gradients[axis, y - top, x - left, channel] += difference / 2
    return copied, gradients


def _pack_features(features: np.ndarray) -> np.ndarray:
    """Return `features` padded by `_PATCH_RADIUS_PX`, with flattened rows."""
    padding = (_PATCH_RADIUS_PX, _PATCH_RADIUS_PX, _PATCH_RADIUS_PX, _PATCH_RADIUS_PX)
    padded = cv2.copyMakeBorder(features, *padding, cv2.BORDER_REFLECT_101)
    return padded.reshape(len(padded), -1)


@inline
def _compute_patch_distance(
    features: np.ndarray, y: int, x: int, source_y: int, source_x: int, max_distance: float
) -> float:
    """Return the sum of squared differences between two patches, or a partial sum once that exceeds `max_distance`."""
    total = f32(0)
    for row in range(_PATCH_SIZE_PX):
        for index in range(FEATURE_COUNT * _PATCH_SIZE_PX):
            difference = (
                features[u64(y + row), u64(FEATURE_COUNT * x + index)]
                - features[u64(source_y + row), u64(FEATURE_COUNT * source_x + index)]
            )
            total += difference * difference
        if total > max_distance:
            break
    return total


@kernel
def _search_patches(
    features: np.ndarray,
    source_mask: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    random_steps: np.ndarray,
    direction: int,
) -> None:
    """Update `offsets` by one PatchMatch sweep over `points` (N, 2: y, x), forward or backward (`direction` 1 or -1).

    `features` is the result of `_pack_features`. `random_steps` (N, K, 2) is uniform in [-1, 1), and is scaled by a
    search radius that halves from 2^K to 2 pixels.
    """
    height, width = source_mask.shape
    candidate_count = random_steps.shape[1] + _PROPAGATION_CANDIDATE_COUNT
    for index in range(len(points)):
        point_index = index if direction > 0 else len(points) - 1 - index
        y = points[point_index, 0]
        x = points[point_index, 1]
        source_y = y + offsets[y, x, 0]
        source_x = x + offsets[y, x, 1]
        best_cost = _compute_patch_distance(features, y, x, source_y, source_x, _MAX_DISTANCE)
        for candidate in range(candidate_count):
            if candidate < _PROPAGATION_CANDIDATE_COUNT:
                neighbor_y = min(max(y - direction * candidate, 0), height - 1)
                neighbor_x = min(max(x - direction * (1 - candidate), 0), width - 1)
                candidate_y = y + offsets[neighbor_y, neighbor_x, 0]
                candidate_x = x + offsets[neighbor_y, neighbor_x, 1]
                max_cost = best_cost * _PROPAGATION_COST_FACTOR
            else:
                radius = 2.0 ** (candidate_count - candidate)
                step_index = candidate - _PROPAGATION_CANDIDATE_COUNT
                candidate_y = source_y + int(random_steps[index, step_index, 0] * radius)
                candidate_x = source_x + int(random_steps[index, step_index, 1] * radius)
                max_cost = best_cost * _RANDOM_COST_FACTOR
            if (
                0 <= candidate_y < height
                and 0 <= candidate_x < width
                and source_mask[candidate_y, candidate_x]
                and (candidate_y != source_y or candidate_x != source_x)
            ):
                cost = _compute_patch_distance(features, y, x, candidate_y, candidate_x, f32(max_cost))
                if cost < max_cost:
                    best_cost = cost
                    source_y = candidate_y
                    source_x = candidate_x
        offsets[y, x, 0] = source_y - y
        offsets[y, x, 1] = source_x - x


@kernel
def _vote_pixels(level: np.ndarray, hole: np.ndarray, unknown: np.ndarray, offsets: np.ndarray, radius: int) -> None:
    """Set each pixel p in `hole` to the mean of level[p + offsets[q]] over all patch centers q within `radius` of p."""
    height, width, channel_count = level.shape
    total = np.empty(channel_count, np.float32)
    for y in range(height):
        for x in range(width):
            if hole[y, x]:
                total[:] = 0
                vote_count = 0
                for neighbor_y in range(max(y - radius, 0), min(y + radius + 1, height)):
                    for neighbor_x in range(max(x - radius, 0), min(x + radius + 1, width)):
                        source_y = y + offsets[neighbor_y, neighbor_x, 0]
                        source_x = x + offsets[neighbor_y, neighbor_x, 1]
                        if 0 <= source_y < height and 0 <= source_x < width and not unknown[source_y, source_x]:
                            vote_count += 1
                            for channel in range(channel_count):
                                total[channel] += level[source_y, source_x, channel]
                if vote_count:
                    for channel in range(channel_count):
                        level[y, x, channel] = total[channel] / vote_count
