"""Extraction of grain samples from the motion-compensated difference between two frames."""

from collections.abc import Sequence

import cv2
import numpy as np

from vinpaint.imaging.grain import TILE_SIZE_PX
from vinpaint.imaging.resampling import sample_bicubic
from vinpaint.motion.mesh import interpolate_displacement
from vinpaint.utils.jit import f32, kernel

_CANDIDATE_TILE_COUNT = 32
_MIN_TILE_COUNT = 4
_MARGIN_PX = 2
"""The radius of the bicubic kernel, which must be unmasked around a tile in the neighbor frame."""
_PADDED_SIZE_PX = TILE_SIZE_PX + 2 * _MARGIN_PX

# Of N tiles sorted by energy, those from N // _START_RANK_DIVISOR up to N // _STOP_RANK_DIVISOR are kept.
_START_RANK_DIVISOR = 16
_STOP_RANK_DIVISOR = 4
_MAX_ENERGY_RATIO = 3
"""A tile with this many times the energy of the first one that is kept contains motion."""
_LUMA_SELECTION_DIVISOR = 3
"""The third of the luma tiles with the lowest variance is kept."""
_DIFFERENCE_GAIN = np.sqrt(0.5)
"""A difference of two frames has twice the noise variance of one."""


def extract_grain_tiles(
    frames: np.ndarray,
    holes: np.ndarray,
    background: np.ndarray,
    frame_index: int,
    neighbor_index: int,
    mesh: np.ndarray,
    scale: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (N, TILE_SIZE_PX, TILE_SIZE_PX, 3) samples of the noise in frame `frame_index`. N may be 0.

    `mesh` maps the bitmap `background` of that frame to frame `neighbor_index`, both downscaled by `scale`. The samples
    are differences between the two frames, so they have the grain size and color of the footage. Only low-energy tiles
    are kept, because the others contain motion compensation errors.
    """
    side = -(-TILE_SIZE_PX // scale) + 1
    is_corner = cv2.erode(background.view(np.uint8), np.ones((side, side)), None, (0, 0), 1, cv2.BORDER_CONSTANT, (0,))
    corner_indices = np.flatnonzero(is_corner)
    corner_indices = rng.choice(corner_indices, min(_CANDIDATE_TILE_COUNT, len(corner_indices)))
    corners = scale * np.column_stack(np.unravel_index(corner_indices, background.shape))
    tiles = _compute_difference_tiles(frames, holes, frame_index, neighbor_index, mesh, scale, corners)
    if len(tiles) < _MIN_TILE_COUNT:
        return tiles[:0]
    energies = np.square(tiles).sum(axis=(1, 2, 3))
    selected = energies.argsort()[len(tiles) // _START_RANK_DIVISOR : len(tiles) // _STOP_RANK_DIVISOR]
    selected = selected[energies[selected] <= _MAX_ENERGY_RATIO * energies[selected[0]]]
    return tiles[selected] * f32(_DIFFERENCE_GAIN)


def extract_luma_grain_tiles(patch_pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return gray samples like those of `extract_grain_tiles`, from one or more pairs of aligned uint8 luma tiles."""
    differences = (first.astype(np.float32) - second for first, second in patch_pairs)
    tiles = [(difference - difference.mean()) * f32(_DIFFERENCE_GAIN / 255) for difference in differences]
    tiles.sort(key=np.std)
    return np.repeat(np.stack(tiles[: len(tiles) // _LUMA_SELECTION_DIVISOR + 1])[..., None], 3, axis=-1)


@kernel
def _compute_difference_tiles(
    frames: np.ndarray,
    holes: np.ndarray,
    frame_index: int,
    neighbor_index: int,
    mesh: np.ndarray,
    scale: int,
    corners: np.ndarray,
) -> np.ndarray:
    """Return zero-mean difference tiles at `corners` (N, 2: y, x), omitting tiles that touch a hole in either frame."""
    _, height, width = holes.shape
    tiles = np.empty((len(corners), TILE_SIZE_PX, TILE_SIZE_PX, 3), np.float32)
    tile_count = 0
    for corner_index in range(len(corners)):
        top = corners[corner_index, 0]
        left = corners[corner_index, 1]
        dx, dy = interpolate_displacement(mesh, (left + TILE_SIZE_PX / 2) / scale, (top + TILE_SIZE_PX / 2) / scale)
        dx = dx * scale
        dy = dy * scale
        is_visible = (
            _MARGIN_PX <= left + dx < width - TILE_SIZE_PX - _MARGIN_PX
            and _MARGIN_PX <= top + dy < height - TILE_SIZE_PX - _MARGIN_PX
        )
        for index in range(_PADDED_SIZE_PX**2):
            y = index // _PADDED_SIZE_PX - _MARGIN_PX
            x = index % _PADDED_SIZE_PX - _MARGIN_PX
            if not is_visible:
                break
            clamped_y = min(max(y, 0), TILE_SIZE_PX - 1)
            clamped_x = min(max(x, 0), TILE_SIZE_PX - 1)
            is_visible = not holes[neighbor_index, int(top + dy + y + 0.5), int(left + dx + x + 0.5)]
            is_visible &= not holes[frame_index, top + clamped_y, left + clamped_x]
        if is_visible:
            means = np.zeros(3, np.float32)
            for y in range(TILE_SIZE_PX):
                for x in range(TILE_SIZE_PX):
                    color = sample_bicubic(frames, neighbor_index, left + x + dx, top + y + dy)
                    for channel in range(3):
                        difference = frames[frame_index, top + y, left + x, channel] - color[channel]
                        tiles[tile_count, y, x, channel] = difference
                        means[channel] += tiles[tile_count, y, x, channel] / TILE_SIZE_PX**2
            for index in range(TILE_SIZE_PX**2):
                for channel in range(3):
                    tiles[tile_count, index // TILE_SIZE_PX, index % TILE_SIZE_PX, channel] -= means[channel]
            tile_count += 1
    return tiles[:tile_count]
