"""Texture for the parts of figures that move too slowly to leave a hole."""

import numpy as np

from vinpaint.bitmaps import bounds, compute_inner_distance, dilate, select_overlapping_components
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.figure_interpolation import interpolate_figures
from vinpaint.methods.sltpvi.figures import get_figure_mask
from vinpaint.methods.sltpvi.pixel_states import BACKGROUND_WARP, FOREGROUND_WARP, SYNTHESIZED
from vinpaint.methods.sltpvi.synthesis import synthesize_hole
from vinpaint.motion.mesh import interpolate_at_pixels

_KEY_FRAME_INTERVAL = 48
_CANDIDATE_OFFSETS = (12, 24, 36)
"""The frames of each interval among which its key frame is selected."""
_MIN_COVERAGE = 0.4
_MAX_EXIT_FRAMES = 6
"""A pixel is slow if it needs more frames to reach the boundary of the hole."""
_MIN_DEPTH_PX = 3
_MIN_SLOW_FRACTION = 0.15
_MIN_SLOW_AREA_PX = 200
_CONTEXT_PX = 32


def synthesize_figures(aligned: AlignedWindow) -> None:
    """Synthesize the hidden parts of slow figures in key frames, from their visible parts, and make them sources."""
    rng = np.random.default_rng([aligned.window.seed, aligned.window.start])
    frame_count = len(aligned.holes)
    for interval in np.array_split(np.arange(frame_count), max(round(frame_count / _KEY_FRAME_INTERVAL), 1)):
        candidates = interval[np.array(_CANDIDATE_OFFSETS) * len(interval) // _KEY_FRAME_INTERVAL].tolist()
        regions = {
            index: _find_slow_figures(aligned, index) for index in candidates if aligned.has_figure_contact[index]
        }
        index = max(regions, key=lambda index: np.count_nonzero(regions[index]), default=None)
        if index is not None and np.count_nonzero(regions[index]) >= _MIN_SLOW_AREA_PX:
            _synthesize_region(aligned, index, regions[index], rng)


def _find_slow_figures(aligned: AlignedWindow, frame_index: int) -> np.ndarray:
    """Return the hole pixels of a frame that are on figures with over `_MIN_SLOW_FRACTION` of slow pixels."""
    hole = aligned.holes[frame_index]
    visible_figure = get_figure_mask(aligned, frame_index, aligned.bounds)
    figure = hole & (interpolate_figures(aligned.images[frame_index], visible_figure, hole)[..., 3] > _MIN_COVERAGE)
    motion = aligned.meshes[FOREGROUND_WARP, :, frame_index] - aligned.meshes[BACKGROUND_WARP, :, frame_index]
    speed = interpolate_at_pixels(np.linalg.norm(motion, axis=-1).mean(axis=0), aligned.bounds)
    is_slow = figure & (compute_inner_distance(hole) > _MIN_DEPTH_PX + _MAX_EXIT_FRAMES * speed)
    return select_overlapping_components(figure, is_slow, _MIN_SLOW_FRACTION)


def _synthesize_region(aligned: AlignedWindow, frame_index: int, region: np.ndarray, rng: np.random.Generator) -> None:
    aligned.window.tick()
    full_region = aligned.upsample_map(region, aligned.full_bounds) & aligned.window.holes[frame_index]
    # The outermost pixels of a figure are mixed with the background.
    figure = get_figure_mask(aligned, frame_index, aligned.bounds)
    background = dilate(~(figure | aligned.holes[frame_index]))
    excluded = aligned.upsample_map(background, aligned.full_bounds) | aligned.window.holes[frame_index]
    context = bounds(full_region).expand(_CONTEXT_PX * aligned.scale).intersection(aligned.full_bounds).slices
    if excluded[context].all():
        return
    image = aligned.window.frames[frame_index].copy()
    context_region = np.ascontiguousarray(full_region[context])
    synthesized = synthesize_hole(aligned, image[context], context_region, rng, excluded[context])
    np.copyto(image[context], synthesized, where=context_region[..., None])
    aligned.add_sources(frame_index, image, region, SYNTHESIZED)
