"""Figures, which are whatever moves in front of the plate: their visible pixels and their motion."""

from functools import partial
from itertools import pairwise

import cv2
import numpy as np

from vinpaint.bitmaps import close_with_disk, dilate, fill_enclosed_holes
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.pixel_states import (
    BACKGROUND_WARP,
    DIRECTIONS,
    FOREGROUND,
    FOREGROUND_MARGIN,
    FOREGROUND_WARP,
    GLOBAL_WARP,
    HOLE,
)
from vinpaint.methods.sltpvi.plate import Plate, compute_tolerances
from vinpaint.motion.figure_motion import extrapolate_figure_motion
from vinpaint.motion.mesh import sample_at_vertices
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

_CLOSING_RADIUS_PX = 3
_MARGIN_PX = 2
_MIN_CONTACT_PX = 6
"""A figure touches the holes if it covers this many pixels of their boundary."""
_BACKGROUND_STEP_COST = 0.02
_FOREGROUND_STEP_COST = 0.15


def assign_plate(aligned: AlignedWindow, plate: Plate) -> None:
    """Make `plate` the background layer of `aligned`, and the pixels that differ from it the foreground layer."""
    aligned.plate = plate
    if aligned.window.carried:
        # The carried fill is in the plate now, and has no figures for a track to end on.
        aligned.states[0][aligned.holes[0]] = HOLE
        fill_with_membrane(aligned.images[0], aligned.holes[0])
    assign_layers = partial(_assign_layers, aligned, plate, compute_tolerances(plate.image))
    aligned.has_figure_contact[:] = list(map_in_threads(assign_layers, range(len(aligned.holes))))
    for _ in map_in_threads(partial(_assign_warps, aligned, plate), DIRECTIONS):
        pass


def get_figure_mask(aligned: AlignedWindow, frame_index: int, rect: Rect, with_margin: bool = False) -> np.ndarray:
    """Return the visible foreground pixels in `rect` of a frame."""
    states = aligned.states[frame_index][rect.slices]
    return (states == FOREGROUND) | (with_margin & (states == FOREGROUND_MARGIN))


def _assign_layers(aligned: AlignedWindow, plate: Plate, tolerances: np.ndarray, frame_index: int) -> bool:
    """Replace the layers of a frame. Return whether a figure touches its holes."""
    aligned.window.tick()
    hole = aligned.holes[frame_index]
    view = plate.render_view(plate.image, frame_index, aligned.bounds, cv2.INTER_LINEAR)
    red, green, blue, *_ = cv2.split(cv2.absdiff(view, aligned.images[frame_index][..., :3]))
    frame_tolerances = plate.registration.warp_to_frame(tolerances, frame_index, aligned.bounds, cv2.INTER_LINEAR)
    differs = (cv2.max(cv2.max(red, green), blue) > frame_tolerances) & ~hole
    figure = dilate(~dilate(~(differs | hole)) & differs) & differs
    figure = fill_enclosed_holes(close_with_disk(figure, _CLOSING_RADIUS_PX)) & ~hole
    states = np.where(figure, np.uint8(FOREGROUND), dilate(figure, _MARGIN_PX) * np.uint8(FOREGROUND_MARGIN))
    np.copyto(aligned.states[frame_index], states, where=~hole)
    aligned.is_layered[frame_index] = True
    return int(np.count_nonzero(figure & dilate(hole))) >= _MIN_CONTACT_PX


def _assign_warps(aligned: AlignedWindow, plate: Plate, direction: int) -> None:
    """Replace the warps in `direction` by the plate's for the background, and the figures' for the foreground."""
    meshes = aligned.meshes[:, direction]
    frame_indices = range(len(aligned.holes))[:: 1 - 2 * direction]
    for neighbor_index, index in pairwise(frame_indices):
        meshes[BACKGROUND_WARP, index] = plate.registration.compute_mesh(index, neighbor_index, meshes.shape[2:4])
    aligned.step_costs[BACKGROUND_WARP, direction] = _BACKGROUND_STEP_COST
    aligned.step_costs[FOREGROUND_WARP, direction] = _FOREGROUND_STEP_COST
    if not aligned.has_figure_contact.any():
        meshes[FOREGROUND_WARP] = meshes[BACKGROUND_WARP]
        return
    steps = (
        (
            meshes[GLOBAL_WARP, index],
            meshes[BACKGROUND_WARP, index],
            aligned.match_weights[direction, index],
            sample_at_vertices(dilate(get_figure_mask(aligned, index, aligned.bounds))),
        )
        for index in frame_indices[1:]
    )
    for index, mesh in zip(frame_indices[1:], extrapolate_figure_motion(steps), strict=True):
        meshes[FOREGROUND_WARP, index] = mesh
