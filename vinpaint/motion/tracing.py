"""Tracing of masked points along meshes to a frame in which they are visible.

`states` (T, h, w) assigns each pixel an integer state, and `state_costs[state]` is the cost of copying such a pixel:
0 for a visible pixel, NO_SOURCE_COST for a pixel that must not be copied.
"""

import numpy as np

from vinpaint.motion.mesh import interpolate_displacement
from vinpaint.motion.patch_matching import CELL_SIZE_PX
from vinpaint.utils.jit import f32, kernel, u64
from vinpaint.utils.simd import ZEROS, add_scaled, load_float4

# The channels of a track.
TRACK_FRAME = 0  # The index of the source frame, or -1 if there is none.
TRACK_DX = 1  # The displacement to the source frame, in pixels.
TRACK_DY = 2
TRACK_COST = 3  # The accumulated motion cost plus the cost of the source pixel.
_TRACK_CHANNEL_COUNT = 4

NO_SOURCE_COST = f32(1e9)

# The columns of a point that is still being traced.
_POINT_X = 0
_POINT_Y = 1
_PATH_COST = 2
_BEST_COST = 3
_POINT_COLUMN_COUNT = 4

_BORDER_MARGIN_PX = 0.51
"""A coordinate below the image size minus this margin rounds to a valid index, even with float32 rounding error."""


@kernel
def trace_points(
    meshes: np.ndarray,
    motion_costs: np.ndarray,
    states: np.ndarray,
    state_costs: np.ndarray,
    frame_index: int,
    frame_step: int,
    mask: np.ndarray,
    left: int,
    top: int,
    stride: int,
) -> np.ndarray:
    """Return the (rows, columns, 4) track to the lowest-cost source of each point in the bool `mask`.

    Point (row, column) is the pixel (left + stride * column, top + stride * row) of frame `frame_index`. `meshes[t]`
    maps frame t to frame t + `frame_step` (1 or -1), at the per-vertex cost `motion_costs[t]`. Only positions are
    chained, so that each pixel is resampled once.
    """
    frame_count, height, width = states.shape
    row_count, column_count = mask.shape
    tracks = np.zeros((row_count, column_count, _TRACK_CHANNEL_COUNT), np.float32)
    flat_tracks = tracks.reshape(-1, _TRACK_CHANNEL_COUNT)
    points = np.empty((row_count * column_count, _POINT_COLUMN_COUNT), np.float32)
    track_indices = np.empty(row_count * column_count, np.uint32)
    active_count = 0
    for row in range(row_count):
        for column in range(column_count):
            tracks[row, column, TRACK_FRAME] = -1
            tracks[row, column, TRACK_COST] = NO_SOURCE_COST
            if mask[row, column]:
                start_x = left + stride * column
                start_y = top + stride * row
                start_cost = state_costs[states[frame_index, start_y, start_x]]
                if 0 < start_cost < NO_SOURCE_COST:
                    tracks[row, column, TRACK_FRAME] = frame_index
                    tracks[row, column, TRACK_COST] = start_cost
                points[active_count, _POINT_X] = start_x
                points[active_count, _POINT_Y] = start_y
                points[active_count, _PATH_COST] = 0
                points[active_count, _BEST_COST] = tracks[row, column, TRACK_COST]
                track_indices[active_count] = row * column_count + column
                active_count += 1
    half = f32(0.5)
    cells_per_px = f32(1 / CELL_SIZE_PX)
    max_x = f32(width - _BORDER_MARGIN_PX)
    max_y = f32(height - _BORDER_MARGIN_PX)
    while active_count and 0 <= frame_index + frame_step < frame_count:
        mesh = meshes[frame_index]
        vertex_costs = motion_costs[frame_index]
        frame_index += frame_step
        frame_states = states[frame_index]
        kept_count = u64(0)
        for index in range(active_count):
            x = points[index, _POINT_X]
            y = points[index, _POINT_Y]
            best_cost = points[index, _BEST_COST]
            track_index = track_indices[index]
            vertex_row = np.uint32((y + half) * cells_per_px + half)
            vertex_column = np.uint32((x + half) * cells_per_px + half)
            path_cost = points[index, _PATH_COST] + vertex_costs[vertex_row, vertex_column]
            dx, dy = interpolate_displacement(mesh, x, y)
            x += dx
            y += dy
            if not (-half < x < max_x and -half < y < max_y and path_cost < best_cost):
                continue
            source_cost = state_costs[frame_states[np.uint32(y + half), np.uint32(x + half)]]
            if source_cost < NO_SOURCE_COST and path_cost + source_cost < best_cost:
                best_cost = path_cost + source_cost
                flat_tracks[track_index, TRACK_FRAME] = frame_index
                flat_tracks[track_index, TRACK_COST] = best_cost
                flat_tracks[track_index, TRACK_DX] = x - (left + stride * (track_index % column_count))
                flat_tracks[track_index, TRACK_DY] = y - (top + stride * (track_index // column_count))
                if source_cost == 0:
                    continue
            points[kept_count, _POINT_X] = x
            points[kept_count, _POINT_Y] = y
            points[kept_count, _PATH_COST] = path_cost
            points[kept_count, _BEST_COST] = best_cost
            track_indices[kept_count] = track_index
            kept_count += u64(1)
        active_count = int(np.int64(kept_count))
    return tracks


@kernel
def upsample_tracks(
    coarse_tracks: np.ndarray, mask: np.ndarray, states: np.ndarray, state_costs: np.ndarray, left: int, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate the tracks of `mask`, whose corner is at (left, top), from `coarse_tracks` traced at stride 2.

    Of its adjacent coarse tracks, a point averages those that end in the source frame with the highest cost, provided
    that the point is visible in that frame. Return the tracks, and a bool mask of the points that must still be traced.
    """
    row_count, column_count = mask.shape
    _, height, width = states.shape
    tracks = np.zeros((row_count, column_count, _TRACK_CHANNEL_COUNT), np.float32)
    unresolved = np.zeros((row_count, column_count), np.bool_)
    for row in range(row_count):
        for column in range(column_count):
            tracks[row, column, TRACK_FRAME] = -1
            tracks[row, column, TRACK_COST] = NO_SOURCE_COST
            if not mask[row, column]:
                continue
            source_frame = f32(-1)
            cost = f32(-1)
            track_sum = ZEROS
            track_count = 0
            is_resolved = True
            for y in range(row // 2, (row + 1) // 2 + 1):
                for x in range(column // 2, (column + 1) // 2 + 1):
                    if not (2 * y < row_count and 2 * x < column_count and mask[2 * y, 2 * x]):
                        is_resolved = False
                        continue
                    if track_count and coarse_tracks[y, x, TRACK_FRAME] != source_frame:
                        is_resolved &= source_frame >= 0 and coarse_tracks[y, x, TRACK_FRAME] >= 0
                        if coarse_tracks[y, x, TRACK_COST] < cost:
                            continue
                        track_sum = ZEROS
                        track_count = 0
                    source_frame = coarse_tracks[y, x, TRACK_FRAME]
                    cost = coarse_tracks[y, x, TRACK_COST]
                    track = load_float4(coarse_tracks, _TRACK_CHANNEL_COUNT * (y * coarse_tracks.shape[1] + x))
                    track_sum = add_scaled(track_sum, track, f32(1))
                    track_count += 1
            if is_resolved and source_frame >= 0:
                dx = track_sum[TRACK_DX] / track_count
                dy = track_sum[TRACK_DY] / track_count
                # `int` truncates toward 0; the offset of 1 makes coordinates down to -1.5 round to nearest too.
                source_x = int(left + column + dx + 1.5) - 1
                source_y = int(top + row + dy + 1.5) - 1
                is_resolved = (
                    0 <= source_x < width
                    and 0 <= source_y < height
                    and state_costs[states[int(source_frame), source_y, source_x]] <= cost
                )
                if is_resolved:
                    tracks[row, column, TRACK_FRAME] = source_frame
                    tracks[row, column, TRACK_DX] = dx
                    tracks[row, column, TRACK_DY] = dy
                    tracks[row, column, TRACK_COST] = cost
            unresolved[row, column] = not is_resolved
    return tracks, unresolved


@kernel
def dilate_tracks(
    tracks: np.ndarray, mask: np.ndarray, states: np.ndarray, excluded_states: np.ndarray, left: int, top: int
) -> None:
    """Copy tracks one pixel outward from `mask`, in place, so that a fill overlaps the boundary of its hole.

    The corner of `mask` is at (left, top). A track is not copied if it would end on a pixel for which
    `excluded_states[state]` is true.
    """
    row_count, column_count = mask.shape
    _, height, width = states.shape
    for row in range(row_count):
        for column in range(column_count):
            if not mask[row, column] or tracks[row, column, TRACK_FRAME] < 0:
                continue
            if (
                0 < row < row_count - 1
                and 0 < column < column_count - 1
                and mask[row - 1, column] & mask[row + 1, column] & mask[row, column - 1] & mask[row, column + 1]
            ):
                continue
            # Odd indices of the 3x3 neighborhood share an edge with the center, and take precedence over diagonals.
            for neighbor in range(9):
                y = row + neighbor // 3 - 1
                x = column + neighbor % 3 - 1
                if (
                    0 <= y < row_count
                    and 0 <= x < column_count
                    and not mask[y, x]
                    and (neighbor % 2 or tracks[y, x, TRACK_FRAME] < 0)
                ):
                    source_y = min(max(int(top + y + tracks[row, column, TRACK_DY] + 0.5), 0), height - 1)
                    source_x = min(max(int(left + x + tracks[row, column, TRACK_DX] + 0.5), 0), width - 1)
                    if not excluded_states[states[int(tracks[row, column, TRACK_FRAME]), source_y, source_x]]:
                        for channel in range(_TRACK_CHANNEL_COUNT):
                            tracks[y, x, channel] = tracks[row, column, channel]
