"""Postprocessing of a composite: temporal smoothing, upsampling to full resolution, and grain."""

import cv2
import numpy as np

from vinpaint.bitmaps import compute_inner_distance, dilate
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.grain import add_grain
from vinpaint.imaging.resampling import sample_bicubic, upsample_like
from vinpaint.methods.protocol import Fill
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.compositing import CONFIDENCE, DOMINANT_WARP, REAL_FRACTION, SOURCE_AGE, Composite
from vinpaint.methods.sltpvi.figures import get_figure_mask
from vinpaint.methods.sltpvi.pixel_states import BACKGROUND_WARP
from vinpaint.motion.grain_estimation import extract_grain_tiles
from vinpaint.motion.mesh import interpolate_displacement
from vinpaint.utils.jit import f32, kernel

# A neighbor's blend weight is min(gain * (1 - confidence) - offset, 1) / 3.
_SMOOTHING_GAIN = 8
_SMOOTHING_OFFSET = 0.2
_SMOOTHING_SIGMA_PX = 0.6
"""The blur of the temporal correction, which preserves the finest detail."""
_BOUNDARY_DECAY_PX = 12
"""The offset that cancels the corrections on the boundary of a hole falls by e over this depth."""
_FIGURE_BOUNDARY_DECAY_PX = 2
"""The same in front of a plate, where a figure would flicker without its temporal smoothing."""

_FOUND_THRESHOLD = 0.5
"""The real fraction of a pixel's sources above which it is reported as copied."""

# The grain of an old source looks static. The strength of new grain rises from 0 to 1 between these source ages.
_GRAIN_START_AGE_FRAMES = 6
_GRAIN_FULL_AGE_FRAMES = 18
_MIN_GRAIN_STRENGTH = 0.1
_GRAIN_RANDOM_LIMIT = 2**20
_GRAIN_RANDOM_COUNT = 1021


def postprocess_composite(
    aligned: AlignedWindow, previous: list[Composite], composite: Composite, following: list[Composite]
) -> Fill:
    """Smooth `composite` with the composites of the adjacent frames, if they are given, and return its fill."""
    frame_index = composite.frame_index
    if composite.figure_support is not None and not composite.figure_support.any():
        return create_fill(aligned, composite, composite.image)
    correction = np.zeros_like(composite.image)
    hole = aligned.crop_holes(frame_index, composite.rect)
    for neighbor in (*previous, *following) if aligned.stages.temporal_smoothing else ():
        if abs(neighbor.frame_index - frame_index) == 1:
            direction = int(neighbor.frame_index > frame_index)
            _add_temporal_correction(
                correction,
                composite.image,
                hole,
                composite.source_stats,
                np.ascontiguousarray(aligned.meshes[:, direction, frame_index]),
                composite.rect[:2],
                neighbor.image[None],
                neighbor.rect[:2],
            )
    image = composite.image + cv2.GaussianBlur(correction, (3, 3), _SMOOTHING_SIGMA_PX)
    if aligned.stages.fusion:
        decay_px = _FIGURE_BOUNDARY_DECAY_PX if aligned.plate else _BOUNDARY_DECAY_PX
        image -= _extend_boundary_values(image - composite.selected_image, hole, decay_px)
    return create_fill(aligned, composite, image)


def _extend_boundary_values(correction: np.ndarray, hole: np.ndarray, decay_px: float) -> np.ndarray:
    """Return the values of `correction` on the outermost pixels of `hole`, interpolated and faded inward.

    The selected sources already meet the boundary, so a correction that is not 0 there would show the mask's outline.
    """
    fill_with_membrane(correction, ~dilate(~hole))
    depths = np.maximum(compute_inner_distance(hole) - 1, 0)
    return correction * np.exp(-depths / decay_px)[..., None]


def create_fill(aligned: AlignedWindow, composite: Composite, image: np.ndarray) -> Fill:
    """Upsample `image`, which covers `composite.rect`, and add the detail of `composite.full_image` and grain."""
    frame_index, _, full_rect, full_image, selected_image, _, source_stats, figure_support, carried_image = composite
    correction = image - selected_image
    if figure_support is not None:
        correction *= figure_support[..., None]
    pixels = full_image + upsample_like(correction, aligned.scale, full_image)
    if aligned.stages.grain:
        age_range = _GRAIN_FULL_AGE_FRAMES - _GRAIN_START_AGE_FRAMES
        strength = np.clip((source_stats[..., SOURCE_AGE] - _GRAIN_START_AGE_FRAMES) / age_range, 0, 1)
        full_hole = np.ascontiguousarray(aligned.window.holes[frame_index][full_rect.slices])
        _add_new_grain(aligned, frame_index, pixels, full_hole, strength)
    found = aligned.upsample_map(source_stats[..., REAL_FRACTION] > _FOUND_THRESHOLD, full_rect)
    confidence = aligned.upsample_map(source_stats[..., CONFIDENCE], full_rect)
    return Fill(frame_index, full_rect, pixels, found, confidence, carried_image)


@kernel
def _add_temporal_correction(
    correction: np.ndarray,
    image: np.ndarray,
    hole: np.ndarray,
    source_stats: np.ndarray,
    meshes: np.ndarray,
    origin: tuple[int, int],
    neighbor_image: np.ndarray,
    neighbor_origin: tuple[int, int],
) -> None:
    """Add to `correction` up to a third of the difference from `image` to the warped `neighbor_image` (1, h, w, C).

    Each frame weights its candidates independently, so a low-confidence fill would otherwise flicker between them.
    `meshes` has one mesh to the neighbor for each warp.
    """
    height, width = hole.shape
    for y in range(height):
        for x in range(width):
            uncertainty = 1 - source_stats[y, x, CONFIDENCE]
            weight = min(f32(_SMOOTHING_GAIN) * uncertainty - f32(_SMOOTHING_OFFSET), f32(1)) / 3
            if hole[y, x] and weight > 0:
                mesh = meshes[int(source_stats[y, x, DOMINANT_WARP])]
                dx, dy = interpolate_displacement(mesh, origin[0] + x, origin[1] + y)
                neighbor_x = origin[0] - neighbor_origin[0] + x + dx
                neighbor_y = origin[1] - neighbor_origin[1] + y + dy
                if 0 <= neighbor_x <= neighbor_image.shape[2] - 1 and 0 <= neighbor_y <= neighbor_image.shape[1] - 1:
                    color = sample_bicubic(neighbor_image, 0, neighbor_x, neighbor_y)
                    for c in range(3):
                        correction[y, x, c] += weight * (color[c] - image[y, x, c])


def _add_new_grain(
    aligned: AlignedWindow, frame_index: int, pixels: np.ndarray, full_hole: np.ndarray, strength: np.ndarray
) -> None:
    """Add grain, extracted from the frame's visible pixels, to `pixels`. `strength` is at motion resolution."""
    window = aligned.window
    if len(window.frames) < 2 or strength.max() < _MIN_GRAIN_STRENGTH:
        return
    direction = int(frame_index == 0)
    neighbor_index = frame_index + 2 * direction - 1
    rng = np.random.default_rng([window.seed, window.start + frame_index])
    mesh = aligned.meshes[BACKGROUND_WARP, direction, frame_index]
    background = ~aligned.holes[frame_index]
    if aligned.plate:
        for index in (frame_index, neighbor_index):
            background &= ~get_figure_mask(aligned, index, aligned.bounds, with_margin=True)
    tiles = extract_grain_tiles(
        window.frames, window.holes, background, frame_index, neighbor_index, mesh, aligned.scale, rng
    )
    if len(tiles):
        random_numbers = rng.integers(0, _GRAIN_RANDOM_LIMIT, _GRAIN_RANDOM_COUNT)
        add_grain(pixels, full_hole, strength, aligned.scale, tiles, random_numbers)
