"""Alignment of a window's adjacent frames: layers, mesh warps, illumination, and tracks along the warps.

Alignment runs at motion resolution, which is the window's resolution divided by `Window.scale`.
"""

from itertools import accumulate

import cv2
import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.resampling import downsample_masked, upsample_like
from vinpaint.methods.protocol import Window
from vinpaint.methods.sltpvi.pixel_states import (
    BACKGROUND_WARP,
    DIRECTIONS,
    FOREGROUND,
    FOREGROUND_MARGIN,
    FOREGROUND_WARP,
    GLOBAL_WARP,
    HOLE,
    INERTIAL_WARP,
    OTHER_LAYER_STATES,
    SOURCE_COSTS,
)
from vinpaint.methods.sltpvi.plate import FigureLayer, Plate
from vinpaint.methods.sltpvi.stages import Stages
from vinpaint.motion.camera import downscale_transform
from vinpaint.motion.depth import DepthEstimator
from vinpaint.motion.figure_motion import rate_matches
from vinpaint.motion.flow_completion import complete_flow_temporally
from vinpaint.motion.illumination import fit_illumination
from vinpaint.motion.layers import fit_layer_mesh, has_layers, segment_foreground, select_foreground_vertices
from vinpaint.motion.mesh import compute_mesh_shape, make_affine_mesh, sample_at_vertices
from vinpaint.motion.mesh_flow import MeshFlow, estimate_mesh_flow
from vinpaint.motion.patch_matching import MATCH_COVERAGE, MATCH_ERROR, TENSOR_XX, TENSOR_YY
from vinpaint.motion.pyramid import PyramidLevel, build_pyramid
from vinpaint.motion.tracing import dilate_tracks, trace_points, upsample_tracks
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import f32, kernel
from vinpaint.utils.threads import map_in_threads

TEXTURE_FLOOR = 4
"""Added to the trace of a patch's structure tensor before the patch's match error is divided by it."""

_PYRAMID_LEVEL_COUNT = 4
_BOUNDARY_MARGIN_PX = 2
_FOREGROUND_MARGIN_PX = 2
_MAX_LOG_GAIN = 1
"""An illumination gain with a larger absolute logarithm is a failed estimate, and is replaced by the identity."""

_BASE_STEP_COST = 0.02
_STATIC_STEP_COST = 0.002
_MATCH_ERROR_WEIGHT = 0.3

_MIN_DRIFT_COVERAGE = 0.5
"""The visible fraction above which a patch contributes to the camera drift."""
_MAX_STATIC_MEAN_DRIFT_PX = 0.03
_MAX_STATIC_DRIFT_RANGE_PX = 0.25
"""The camera is static if the mean drift per frame and the range of the cumulative drift are within these limits."""
_STATIC_MOTION_THRESHOLD_PX = 0.2
"""With a static camera, a smaller displacement of a vertex is noise."""


def build_gray_pyramid(
    image: np.ndarray, validity: np.ndarray, level_count: int = _PYRAMID_LEVEL_COUNT
) -> list[PyramidLevel]:
    """Return the matching pyramid of an RGB or gray `image`. `validity` (h, w) is 0 in the holes and 1 elsewhere."""
    gray = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return build_pyramid(gray * f32(255), validity, level_count)


class AlignedWindow:
    """A window at motion resolution, with each frame aligned to the adjacent frames.

    The constructor writes a smooth fill into the holes of `window.frames`, and sets all warps to the global one.
    `complete_warps` fits the others.

    Attributes:
        bounds: The rectangle of a frame at motion resolution, of size (h, w).
        images: (T, h, w, C) frames.
        holes: (T, h, w) bool. A pixel is a hole if any full-resolution pixel in it is one.
        states: (T, h, w) uint8, as defined in `pixel_states`.
        depths: (T, h, w) uint8 relative depth.
        is_layered: (T,) bool: the frame has a foreground layer.
        meshes: (warps, directions, T, rows, columns, 2) vertex displacements to the adjacent frame.
        step_costs: (warps, directions, T, rows, columns) expected errors of those displacements.
        match_weights: (directions, T, rows, columns), from `rate_matches` for the global warp.
        plate: The background, if it is filled from one image. The foreground is then what differs from it.
        has_figure_contact: (T,) bool: with a plate, the foreground touches the holes.
        figure_layers: By frame index: with a plate, the foreground inside the holes.
    """

    def __init__(self, window: Window, estimate_depth: DepthEstimator, stages: Stages) -> None:
        self.window = window
        self.scale = window.scale
        self.stages = stages
        frame_count, height, width = window.holes.shape
        self.bounds = Rect(0, 0, -(-width // self.scale), -(-height // self.scale))
        shape = self.bounds.height, self.bounds.width
        self.images = window.frames if self.scale == 1 else np.empty((frame_count, *shape, 3), np.float32)
        self.holes = np.empty((frame_count, *shape), bool)
        self.states = np.empty((frame_count, *shape), np.uint8)
        self.depths = np.zeros((frame_count, *shape), np.uint8)
        self.is_layered = np.zeros(frame_count, bool)
        warp_count = INERTIAL_WARP + stages.inertia
        self.meshes = np.zeros((warp_count, len(DIRECTIONS), frame_count, *compute_mesh_shape(*shape), 2), np.float32)
        self.step_costs = np.zeros(self.meshes.shape[:-1], np.float32)
        self.match_weights = np.zeros(self.step_costs.shape[1:], np.float32)
        self.plate: Plate | None = None
        self.has_figure_contact = np.zeros(frame_count, bool)
        self.figure_layers: dict[int, FigureLayer] = {}
        self._estimate_depth = estimate_depth
        self._camera = downscale_transform(window.camera, self.scale)

        self._pyramids = list(map_in_threads(self._prepare_frame, range(frame_count)))
        self._flows = list(map_in_threads(self._estimate_frame_flows, range(frame_count)))
        del self._pyramids
        illumination_steps = [
            np.linalg.inv(fit_illumination(flows[0].matches)) if index and stages.illumination else np.eye(2)
            for index, flows in enumerate(self._flows)
        ]
        self._illumination = np.stack(list(accumulate(illumination_steps, np.matmul)))

    def complete_warps(self, is_traced: bool) -> None:
        """Finish the alignment. Unless `is_traced`, skip what only tracks need: layers, step costs and inertia."""
        if is_traced:
            for _ in map_in_threads(self._fit_layers, range(len(self._flows))):
                pass
        self._suppress_static_noise(np.array([self._measure_drift(index) for index in range(len(self._flows))]))
        del self._flows
        if is_traced and self.stages.inertia:
            self.meshes[INERTIAL_WARP] = list(map_in_threads(self._compute_inertial_meshes, DIRECTIONS))

    @property
    def full_bounds(self) -> Rect:
        """The rectangle of a frame at full resolution."""
        _, height, width = self.window.holes.shape
        return Rect(0, 0, width, height)

    def find_hole_rect(self, frame_index: int) -> Rect:
        """Return the rectangle, with an even origin, of a frame's holes and their boundary, or an empty one."""
        rect = bounds(self.holes[frame_index])
        return rect.expand(_BOUNDARY_MARGIN_PX).intersection(self.bounds).align_origin(2) if rect.area else rect

    def crop_holes(self, frame_index: int, rect: Rect) -> np.ndarray:
        """Return the holes of a frame inside `rect` as a contiguous array."""
        return np.ascontiguousarray(self.holes[frame_index][rect.slices])

    def compute_illumination(self, frame_index: int) -> np.ndarray:
        """Return (T, 2): the gain and offset that map the brightness of each frame to that of `frame_index`."""
        transforms = np.linalg.inv(self._illumination[frame_index]) @ self._illumination
        illumination = transforms[:, 0].astype(np.float32)
        is_valid = np.abs(np.log(illumination[:, :1])) < _MAX_LOG_GAIN
        return np.where(is_valid, illumination, np.array([1, 0], np.float32))

    def trace_grid(
        self, warp: int, direction: int, frame_index: int, selection: np.ndarray, left: int, top: int, stride: int
    ) -> np.ndarray:
        """Return a track for each True point of `selection`, a grid of spacing `stride` with origin (`left`, `top`)."""
        if direction and not self.stages.backward:
            selection = np.zeros_like(selection)
        meshes = self.meshes[warp, direction]
        step_costs = self.step_costs[warp, direction]
        step = 2 * direction - 1
        return trace_points(
            meshes, step_costs, self.states, SOURCE_COSTS[warp], frame_index, step, selection, left, top, stride
        )

    def trace_holes(self, warp: int, direction: int, frame_index: int, rect: Rect) -> np.ndarray:
        """Return the tracks (h, w, 4) of the hole pixels in `rect` and of their boundary.

        Every second row and column is traced. Other pixels are interpolated where possible, and otherwise traced.
        """
        hole = self.crop_holes(frame_index, rect)
        coarse_hole = np.ascontiguousarray(hole[::2, ::2])
        coarse_tracks = self.trace_grid(warp, direction, frame_index, coarse_hole, rect.x, rect.y, 2)
        tracks, remaining = upsample_tracks(coarse_tracks, hole, self.states, SOURCE_COSTS[warp], rect.x, rect.y)
        remaining_tracks = self.trace_grid(warp, direction, frame_index, remaining, rect.x, rect.y, 1)
        cv2.copyTo(remaining_tracks, remaining.view(np.uint8), tracks)
        dilate_tracks(tracks, hole, self.states, OTHER_LAYER_STATES[warp], rect.x, rect.y)
        return tracks

    def downsample_map(self, values: np.ndarray) -> np.ndarray:
        """Return a full-resolution map at motion resolution, by decimation."""
        return values[:: self.scale, :: self.scale]

    def upsample_map(self, values: np.ndarray, full_rect: Rect) -> np.ndarray:
        """Return a motion-resolution map at the size of `full_rect`, by nearest-neighbor interpolation."""
        numeric_values = values.view(np.uint8) if values.dtype == bool else values
        upsampled = cv2.resize(numeric_values, None, None, self.scale, self.scale, cv2.INTER_NEAREST)
        return upsampled[: full_rect.height, : full_rect.width].view(values.dtype)

    def add_sources(self, frame_index: int, image: np.ndarray, selection: np.ndarray, states: np.ndarray | int) -> None:
        """Replace a frame by the full-resolution `image`, and give its hole pixels in `selection` the new `states`."""
        self.window.frames[frame_index] = image
        if self.scale > 1:
            self.images[frame_index] = downsample_masked(image, np.zeros(image.shape[:2], bool), self.scale)[0]
        np.copyto(self.states[frame_index], states, "unsafe", selection & self.holes[frame_index])

    def _prepare_frame(self, frame_index: int) -> list[PyramidLevel]:
        """Downsample a frame, fill its holes smoothly at both resolutions, and return its pyramid."""
        full_image = self.window.frames[frame_index]
        full_hole = self.window.holes[frame_index]
        if self.scale == 1:
            fill_with_membrane(full_image, full_hole)
            image = full_image
            validity = (~full_hole).astype(np.float32)
        else:
            image, validity = downsample_masked(full_image, full_hole, self.scale)
            fill_with_membrane(image, validity == 0)
            rect = bounds(validity < 1).expand(1).intersection(self.bounds)
            full_slices = rect.scale(self.scale).slices
            smooth_fill = upsample_like(image[rect.slices], self.scale, full_image[full_slices])
            cv2.copyTo(smooth_fill, full_hole[full_slices].view(np.uint8), full_image[full_slices])
            if full_image.shape[2] > 3:
                fill_with_membrane(full_image[..., 3:], full_hole)
            self.images[frame_index] = image
        self.holes[frame_index] = validity < 1
        self.states[frame_index] = self.holes[frame_index] * np.uint8(HOLE)
        return build_gray_pyramid(image, validity)

    def _estimate_frame_flows(self, frame_index: int) -> dict[int, MeshFlow]:
        """Store a frame's global warps, and return its flows to the adjacent frames by direction."""
        self.window.tick()
        flows = {
            direction: self._estimate_flow(frame_index, neighbor_index)
            for direction, neighbor_index in enumerate((frame_index - 1, frame_index + 1))
            if 0 <= neighbor_index < len(self.states)
        }
        for direction, flow in flows.items():
            self.meshes[:, direction, frame_index] = flow.mesh
            self.match_weights[direction, frame_index] = rate_matches(flow)
        return flows

    def _fit_layers(self, frame_index: int) -> None:
        """Store the warps of a frame's layers, and the step costs of all its warps."""
        self.window.tick()
        flows = self._flows[frame_index]
        layers = self._segment_layers(frame_index, list(flows.values())) if self.stages.layers and flows else {}
        for direction, flow in flows.items():
            all_vertices = np.ones(flow.mesh.shape[:2], bool)
            self.step_costs[:, direction, frame_index] = _compute_step_costs(flow, flow.mesh, all_vertices)
            for warp, layer_vertices in layers.items():
                if (mesh := fit_layer_mesh(flow, layer_vertices)) is not None:
                    self.meshes[warp, direction, frame_index] = mesh
                    self.step_costs[warp, direction, frame_index] = _compute_step_costs(flow, mesh, layer_vertices)

    def _segment_layers(self, frame_index: int, flows: list[MeshFlow]) -> dict[int, np.ndarray]:
        """Store a frame's depth and foreground states, and return the mesh vertices of each layer by warp index."""
        image = self.images[frame_index]
        hole = self.holes[frame_index]
        depth = self._estimate_depth(image, flows)
        self.depths[frame_index] = depth
        if not has_layers(depth, hole):
            return {}
        foreground = segment_foreground(image, depth, hole)
        if not foreground.any():
            return {}
        dilated_foreground = dilate(foreground, _FOREGROUND_MARGIN_PX)
        self.states[frame_index][dilated_foreground & ~hole] = FOREGROUND_MARGIN
        self.states[frame_index][foreground] = FOREGROUND
        self.is_layered[frame_index] = True
        return {
            BACKGROUND_WARP: sample_at_vertices(~dilated_foreground),
            FOREGROUND_WARP: select_foreground_vertices(foreground, depth),
        }

    def _measure_drift(self, frame_index: int) -> np.ndarray:
        """Return the median background displacement to the previous frame, excluding the motion of the crop."""
        if frame_index == 0:
            return np.zeros(2)
        is_visible = self._flows[frame_index][0].matches[::2, ::2, MATCH_COVERAGE] > _MIN_DRIFT_COVERAGE
        displacements = self.meshes[BACKGROUND_WARP, 0, frame_index, ::2, ::2][is_visible]
        if not len(displacements):
            return np.zeros(2)
        return np.median(displacements, axis=0) - self._compute_crop_offset(frame_index, frame_index - 1)

    def _estimate_flow(self, source_index: int, target_index: int) -> MeshFlow:
        camera_transform = self._compute_camera_transform(source_index, target_index)
        flow = estimate_mesh_flow(self._pyramids[source_index], self._pyramids[target_index], camera_transform)
        return flow if self.stages.mesh else flow._replace(mesh=flow.prior)

    def _compute_inertial_meshes(self, direction: int) -> np.ndarray:
        """Return the meshes of `GLOBAL_WARP` in `direction`, with the flow in the holes propagated through time."""
        order = np.s_[:: 1 - 2 * direction]
        frame_indices = range(len(self.states))[order]
        index_pairs = zip(frame_indices, [frame_indices[0], *frame_indices], strict=False)
        mesh_shape = self.meshes.shape[3:5]
        camera_meshes = np.stack(
            [make_affine_mesh(self._compute_camera_transform(*pair), *mesh_shape, 1.0) for pair in index_pairs]
        )
        meshes = self.meshes[GLOBAL_WARP, direction][order]
        return complete_flow_temporally(meshes, camera_meshes, self.holes[order])[order]

    def _compute_camera_transform(self, source_index: int, target_index: int) -> np.ndarray:
        return np.linalg.inv(self._camera[target_index]) @ self._camera[source_index]

    def _compute_crop_offset(self, source_index: int, target_index: int) -> np.ndarray:
        """Return the displacement of a static point from the source frame's crop to the target frame's."""
        origins = self.window.origins
        return ((origins[source_index] - origins[target_index]) / self.scale).astype(np.float32)

    def _suppress_static_noise(self, drifts: np.ndarray) -> None:
        """Set small displacements to zero if the camera is static, as their noise would slowly distort the fill."""
        drift_range = np.ptp(np.cumsum(drifts, axis=0), axis=0).max()
        if np.abs(drifts).mean() > _MAX_STATIC_MEAN_DRIFT_PX or drift_range > _MAX_STATIC_DRIFT_RANGE_PX:
            return
        for index in range(1, len(self.states)):
            for direction, source_index, target_index in ((0, index, index - 1), (1, index - 1, index)):
                crop_offset = self._compute_crop_offset(source_index, target_index)
                meshes = self.meshes[:, direction, source_index]
                is_static = np.square(meshes - crop_offset).sum(axis=-1) < _STATIC_MOTION_THRESHOLD_PX**2
                meshes[is_static] = crop_offset
                self.step_costs[:, direction, source_index][is_static] = _STATIC_STEP_COST


def _compute_step_costs(flow: MeshFlow, mesh: np.ndarray, layer_vertices: np.ndarray) -> np.ndarray:
    """Return the expected error of one step along `mesh` at each vertex: strain + weighted match error + a constant."""
    match_error, is_unmatched, strain = _measure_mesh_errors(flow.matches, mesh - flow.prior, layer_vertices)
    fill_with_membrane(match_error, is_unmatched)
    return cv2.blur(strain, (3, 3)) + f32(_MATCH_ERROR_WEIGHT) * match_error[..., 0] + f32(_BASE_STEP_COST)


@kernel
def _measure_mesh_errors(
    matches: np.ndarray, motion: np.ndarray, layer_vertices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each vertex, the match error relative to texture, whether there is no match, and the strain.

    The strain is the L1 norm of the central differences of `motion` (rows, columns, 2).
    """
    rows, columns = layer_vertices.shape
    match_error = np.empty((rows, columns, 1), np.float32)
    strain = np.zeros((rows, columns), np.float32)
    is_unmatched = np.empty((rows, columns), np.bool_)
    for i in range(rows):
        for j in range(columns):
            texture = matches[i, j, TENSOR_XX] + matches[i, j, TENSOR_YY] + TEXTURE_FLOOR
            match_error[i, j, 0] = np.sqrt(matches[i, j, MATCH_ERROR] / texture)
            is_unmatched[i, j] = matches[i, j, MATCH_COVERAGE] == 0 or not layer_vertices[i, j]
            for c in range(2):
                strain[i, j] += 0.5 * abs(motion[min(i + 1, rows - 1), j, c] - motion[max(i - 1, 0), j, c])
                strain[i, j] += 0.5 * abs(motion[i, min(j + 1, columns - 1), c] - motion[i, max(j - 1, 0), c])
    return match_error, is_unmatched, strain
