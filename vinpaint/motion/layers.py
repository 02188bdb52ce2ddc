"""Segmentation of a frame into foreground and background layers, and a mesh for each layer.

The frame is divided into superpixels (SLIC, Achanta et al. 2012), which mean shift clusters by color and depth.
"""

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.motion.depth import LAYER_DEPTH_THRESHOLD
from vinpaint.motion.mesh import sample_at_vertices
from vinpaint.motion.mesh_flow import MeshFlow, fit_mesh
from vinpaint.motion.patch_matching import MATCH_COVERAGE
from vinpaint.utils.jit import f32, kernel, u64

SUPERPIXEL_SIZE_PX = 9
"""The spacing of the seeds, which gives superpixels of about 80 pixels."""
_COMPACTNESS = 0.07
"""The color distance that equals a spatial distance of `SUPERPIXEL_SIZE_PX`."""
_MAX_DISTANCE = f32(1e30)

# The channels of a superpixel. Channels 0 to 2 are its mean R, G and B.
_MEAN_X = 3
_MEAN_Y = 4
_MEAN_DEPTH = 5
_PIXEL_COUNT = 6
_CHANNEL_COUNT = 7

_DEPTH_WEIGHT = 1.0
_COLOR_WEIGHT = 85
"""Converts a sum of three channel differences, each 0 to 1, to their mean on a scale of 0 to 255."""
_MEAN_SHIFT_ITERATIONS = 2
_MEAN_SHIFT_RADIUS = 2
"""In superpixels."""
_MIN_DEPTH_DIVISOR = 3
"""Mean shift skips a superpixel whose depth is at most the bandwidth divided by this."""

_EDGE_SEARCH_RADIUS_PX = 12
_EDGE_PIXEL_THRESHOLD = 12
# A foreground vertex must exceed a fraction of the maximum depth in a window of vertices.
_MIN_LOCAL_DEPTH_FRACTION = 0.6
_LOCAL_DEPTH_WINDOW = np.ones((5, 5), np.uint8)
_LAYER_FIT_ITERATIONS = 2


def has_layers(depth: np.ndarray, hole: np.ndarray) -> bool:
    """Return whether `depth` has an edge within `_EDGE_SEARCH_RADIUS_PX` of `hole`."""
    edges = cv2.Canny(cv2.convertScaleAbs(depth), LAYER_DEPTH_THRESHOLD, 2 * LAYER_DEPTH_THRESHOLD) > 0
    return bool(np.count_nonzero(edges & dilate(hole, _EDGE_SEARCH_RADIUS_PX) & ~hole) > _EDGE_PIXEL_THRESHOLD)


def segment_foreground(image: np.ndarray, depth: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Return a bool mask of the pixels outside `hole` whose cluster has a depth above `LAYER_DEPTH_THRESHOLD`."""
    labels, superpixels = compute_superpixels(image, depth, ~hole)
    mode_depths = _find_mode_depths(superpixels, _DEPTH_WEIGHT, LAYER_DEPTH_THRESHOLD)
    return (mode_depths > LAYER_DEPTH_THRESHOLD).ravel().take(labels) & ~hole


def select_foreground_vertices(foreground: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return a bool mask of the mesh vertices in the pixel mask `foreground` that are near the local maximum depth.

    The depth test is needed because foreground superpixels extend slightly onto the background.
    """
    vertex_depths = sample_at_vertices(depth)
    local_maximum = cv2.dilate(vertex_depths, _LOCAL_DEPTH_WINDOW)
    return sample_at_vertices(foreground) & (vertex_depths > _MIN_LOCAL_DEPTH_FRACTION * local_maximum)


def fit_layer_mesh(flow: MeshFlow, layer_vertices: np.ndarray) -> np.ndarray | None:
    """Fit a mesh to the matches in the bool mask `layer_vertices`, and extrapolate it smoothly to all other vertices.

    Return None if the layer has no match.
    """
    is_excluded = ~layer_vertices | (flow.matches[..., MATCH_COVERAGE] == 0)
    if is_excluded.all():
        return None
    residual = flow.mesh - flow.prior
    fill_with_membrane(residual, is_excluded)
    matches = np.where(is_excluded[..., None], np.float32(0), flow.matches)
    return fit_mesh(matches, residual + flow.prior, flow.prior, 1.0, _LAYER_FIT_ITERATIONS)


@kernel
def compute_superpixels(image: np.ndarray, depth: np.ndarray, known_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (h, w) superpixel index of each pixel, and the superpixels as (rows, columns, `_CHANNEL_COUNT`).

    Each pixel is assigned to one of the four seeds around it. The seeds are updated once, from a quarter of the
    pixels. Only pixels in `known_mask` contribute to the means.
    """
    height, width = depth.shape
    row_count = height // SUPERPIXEL_SIZE_PX + 2
    column_count = width // SUPERPIXEL_SIZE_PX + 2
    means = np.zeros((row_count * column_count, _CHANNEL_COUNT), np.float32)
    labels = np.zeros((height, width), np.int32)
    for row in range(row_count):
        for column in range(column_count):
            y = min(row * SUPERPIXEL_SIZE_PX, height - 1)
            x = min(column * SUPERPIXEL_SIZE_PX, width - 1)
            for channel in range(3):
                means[row * column_count + column, channel] = image[y, x, channel]
            means[row * column_count + column, _MEAN_X] = x
            means[row * column_count + column, _MEAN_Y] = y
    spatial_weight = f32((_COMPACTNESS / SUPERPIXEL_SIZE_PX) ** 2)
    for stride in (2, 1):
        sums = np.zeros_like(means)
        for y in range(0, height, stride):
            for x in range(0, width, stride):
                red = image[u64(y), u64(x), 0]
                green = image[u64(y), u64(x), 1]
                blue = image[u64(y), u64(x), 2]
                top_left_seed = y // SUPERPIXEL_SIZE_PX * column_count + x // SUPERPIXEL_SIZE_PX
                label = u64(top_left_seed)
                min_distance = _MAX_DISTANCE
                for corner in range(4):
                    seed = u64(top_left_seed + corner % 2 + corner // 2 * column_count)
                    distance = (
                        (red - means[seed, 0]) ** 2 + (green - means[seed, 1]) ** 2 + (blue - means[seed, 2]) ** 2
                    )
                    dx = f32(x) - means[seed, _MEAN_X]
                    dy = f32(y) - means[seed, _MEAN_Y]
                    distance += spatial_weight * (dx**2 + dy**2)
                    if distance < min_distance:
                        label = seed
                        min_distance = distance
                labels[u64(y), u64(x)] = label
                if known_mask[u64(y), u64(x)]:
                    for channel, value in enumerate((red, green, blue, f32(x), f32(y), depth[y, x], f32(1))):
                        sums[label, channel] += value
        for index in range(row_count * column_count):
            means[index, _PIXEL_COUNT] = sums[index, _PIXEL_COUNT]
            for channel in range(_PIXEL_COUNT):
                if sums[index, _PIXEL_COUNT] > 0:
                    means[index, channel] = sums[index, channel] / sums[index, _PIXEL_COUNT]
    return labels, means.reshape(row_count, column_count, _CHANNEL_COUNT)


@kernel
def _find_mode_depths(superpixels: np.ndarray, depth_weight: float, bandwidth: float) -> np.ndarray:
    """Run mean shift from each superpixel over its neighbors, and return the (rows, columns) depths of the modes.

    The kernel is flat: it includes the neighbors with |color difference| + `depth_weight` |depth difference| of at
    most `bandwidth`, with color on a scale of 0 to 255.
    """
    row_count, column_count, _ = superpixels.shape
    mode_depths = np.zeros((row_count, column_count), np.float32)
    radius = _MEAN_SHIFT_RADIUS
    for row in range(row_count):
        for column in range(column_count):
            red = superpixels[row, column, 0]
            green = superpixels[row, column, 1]
            blue = superpixels[row, column, 2]
            depth = superpixels[row, column, _MEAN_DEPTH]
            for _ in range(_MEAN_SHIFT_ITERATIONS if depth > bandwidth / _MIN_DEPTH_DIVISOR else 0):
                red_sum = f32(0)
                green_sum = f32(0)
                blue_sum = f32(0)
                depth_sum = f32(0)
                total_count = f32(0)
                for neighbor_row in range(max(row - radius, 0), min(row + radius + 1, row_count)):
                    for neighbor_column in range(max(column - radius, 0), min(column + radius + 1, column_count)):
                        neighbor = superpixels[neighbor_row, neighbor_column]
                        pixel_count = neighbor[_PIXEL_COUNT]
                        color_distance = abs(neighbor[0] - red) + abs(neighbor[1] - green) + abs(neighbor[2] - blue)
                        depth_distance = abs(neighbor[_MEAN_DEPTH] - depth)
                        if _COLOR_WEIGHT * color_distance + depth_weight * depth_distance <= bandwidth:
                            red_sum += pixel_count * neighbor[0]
                            green_sum += pixel_count * neighbor[1]
                            blue_sum += pixel_count * neighbor[2]
                            depth_sum += pixel_count * neighbor[_MEAN_DEPTH]
                            total_count += pixel_count
                if total_count > 0:
                    red = red_sum / total_count
                    green = green_sum / total_count
                    blue = blue_sum / total_count
                    depth = depth_sum / total_count
            mode_depths[row, column] = depth
    return mode_depths
