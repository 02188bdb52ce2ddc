"""Rendering of moving, deforming texture layers, with their exact optical flow and inverse depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vinpaint.utils.geometry import Rect

_GRID_SPACING_PX = 4
"""Texture coordinates are computed at this spacing and interpolated."""
_INVERSION_ITERATION_COUNT = 12
_OPAQUE_ALPHA_THRESHOLD = 0.5
"""A layer determines the flow and depth of the pixels where its alpha exceeds this."""


@dataclass(frozen=True)
class Layer:
    """A texture with an affine motion and a sinusoidal deformation.

    In frame t, the point x shows the texture at p + sum over m of wave_amplitudes[t, m] sin(k_m . p + phase_m), where
    p = affines[t] x. The origin of x is the frame's center, and the origin of p is the texture's center.
    """

    texture: Tensor
    """(1 or T, 3 or 4, h, w). A texture without alpha is opaque."""
    affines: Tensor
    """(T, 2, 3)."""
    waves: Tensor
    """(M, 3): the wave vector k and the phase of each wave."""
    wave_amplitudes: Tensor
    """(T, M, 2). The sum of |amplitude| |k| must be well below 1 for the deformation to be invertible."""
    inverse_depth: float
    """From 0 for the background to 1 for the nearest layer."""
    is_tiled: bool
    """If True, the texture is reflected over the whole plane. Otherwise the layer is transparent beyond it."""

    def map_to_texture(self, frame_points: Tensor, frame_indices: Tensor) -> Tensor:
        """Return the texture coordinates of `frame_points`, (n, h, w, 2), in the n frames `frame_indices`."""
        affines = self.affines[frame_indices]
        rigid_points = frame_points @ affines[:, None, :, :2].mT + affines[:, None, None, :, 2]
        return rigid_points + self._compute_displacement(rigid_points, frame_indices)

    def map_to_frame(self, texture_points: Tensor, frame_indices: Tensor) -> Tensor:
        """Invert `map_to_texture` by fixed-point iteration."""
        affines = self.affines[frame_indices]
        rigid_points = texture_points
        for _ in range(_INVERSION_ITERATION_COUNT):
            rigid_points = texture_points - self._compute_displacement(rigid_points, frame_indices)
        return (rigid_points - affines[:, None, None, :, 2]) @ affines[:, None, :, :2].inverse().mT

    def sample_texture(self, texture_points: Tensor, frame_indices: Tensor) -> Tensor:
        """Return the texture sampled bilinearly at `texture_points`, as (n, 3 or 4, h, w)."""
        if len(self.texture) > 1:
            texture = self.texture[frame_indices]
        else:
            texture = self.texture.expand(len(frame_indices), -1, -1, -1)
        grid = texture_points * texture_points.new_tensor([2 / texture.shape[-1], 2 / texture.shape[-2]])
        padding_mode = "reflection" if self.is_tiled else "zeros"
        return functional.grid_sample(texture, grid, padding_mode=padding_mode, align_corners=False)

    @property
    def has_alpha(self) -> bool:
        return self.texture.shape[1] > 3

    def _compute_displacement(self, rigid_points: Tensor, frame_indices: Tensor) -> Tensor:
        wave_values = torch.sin(rigid_points @ self.waves[:, :2].T + self.waves[:, 2])
        return wave_values @ self.wave_amplitudes[frame_indices][:, None]


def render_layers(layers: Sequence[Layer], height: int, width: int) -> Tensor:
    """Composite `layers`, ordered back to front, into (T, 3, `height`, `width`). The first layer must be opaque."""
    frame_indices = torch.arange(len(layers[0].affines))
    spacing = _GRID_SPACING_PX
    grid_points = _create_centered_grid(height // spacing + 2, width // spacing + 2, spacing)
    frames = torch.empty(0)
    for layer in layers:
        coarse_points = layer.map_to_texture(grid_points, frame_indices).movedim(-1, 1)
        texture_points = functional.interpolate(coarse_points, scale_factor=spacing, mode="bilinear")
        texture_points = texture_points[..., spacing:-spacing, spacing:-spacing].movedim(1, -1)
        colors = layer.sample_texture(texture_points, frame_indices)
        frames = frames.lerp_(colors[:, :3], colors[:, 3:]) if layer.has_alpha else colors
    return frames


def compute_flow_and_depth(layers: Sequence[Layer], frame_range: range, height: int, width: int, rect: Rect) -> Tensor:
    """Return the geometry of the frames `frame_range` inside `rect`, a rectangle of the half-size frame.

    The result is (n, 5, rect.height, rect.width). Its channels are the backward flow and the forward flow, each as
    x and y in full-size pixels, and the inverse depth.
    """
    last_index = len(layers[0].affines) - 1
    frame_indices = torch.tensor(frame_range)
    frame_points = _create_centered_grid(height // 2, width // 2, 2)[:, *rect.slices]
    geometry = torch.empty(0)
    for layer in layers:
        texture_points = layer.map_to_texture(frame_points, frame_indices)
        flows = [
            layer.map_to_frame(texture_points, (frame_indices + offset).clamp(0, last_index)) - frame_points
            for offset in (-1, 1)
        ]
        layer_geometry = functional.pad(torch.cat(flows, -1), (0, 1), value=layer.inverse_depth).movedim(-1, 1)
        if layer.has_alpha:
            alpha = layer.sample_texture(texture_points, frame_indices)[:, 3:]
            geometry = layer_geometry.where(alpha > _OPAQUE_ALPHA_THRESHOLD, geometry)
        else:
            geometry = layer_geometry
    return geometry


def _create_centered_grid(row_count: int, column_count: int, spacing_px: int) -> Tensor:
    """Return (1, `row_count`, `column_count`, 2) points as x and y, with the origin at the grid's center."""
    xs = (torch.arange(column_count) - (column_count - 1) / 2) * spacing_px
    ys = (torch.arange(row_count) - (row_count - 1) / 2) * spacing_px
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[None]
