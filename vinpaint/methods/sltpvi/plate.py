"""The plate, which is one background image for a window, its view in each frame, and the layer in front of it."""

from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.motion.camera import downscale_transform, make_translation_matrix
from vinpaint.motion.dense_flow import advect_flow, make_coordinate_grid, warp_by_flow
from vinpaint.motion.mesh import interpolate_at_pixels, make_affine_mesh
from vinpaint.motion.patch_matching import CELL_SIZE_PX
from vinpaint.utils.geometry import Rect

_BASE_TOLERANCE = 0.05
_MISALIGNMENT_TOLERANCE = 0.3
"""The fraction of the contrast in a 3x3 neighborhood that is attributed to misalignment."""
_MAX_LEVEL = np.uint8(255)
_MIN_DEFORMED_LEVEL = 242
_MAX_ROUNDING_ERROR = 1e-6


class Registration(NamedTuple):
    """The positions of the pixels of each frame in the plate, at motion resolution.

    The methods warp arrays whose resolution is `scale` times higher.
    """

    transforms: np.ndarray
    """(T, 3, 3): from each frame to the plate."""
    deformations: np.ndarray | None = None
    """(T, rows, columns, 2): meshes that displace the pixels of each frame before its transform. None if rigid."""

    def warp_to_frame(
        self, values: np.ndarray, frame_index: int, rect: Rect, interpolation: int, scale: int = 1
    ) -> np.ndarray:
        """Return `values`, which cover the plate, in `rect` of a frame. Its origin is a multiple of `scale`."""
        transform = downscale_transform(self.transforms[frame_index], 1 / scale) @ make_translation_matrix(*rect[:2])
        if self.deformations is None:
            return warp_image(values, np.linalg.inv(transform), rect[2:], interpolation)
        flow = _interpolate_flow(self.deformations[frame_index], rect, scale)
        positions = cv2.transform(make_coordinate_grid(flow.shape) + flow, transform[:2])
        return cv2.remap(values, positions, None, interpolation, borderMode=cv2.BORDER_REPLICATE)

    def warp_to_plate(
        self, image: np.ndarray, frame_index: int, size: tuple[int, int], interpolation: int, scale: int = 1
    ) -> np.ndarray:
        """Return `image`, which covers a frame, in the plate of `size` (width, height)."""
        transform = downscale_transform(self.transforms[frame_index], 1 / scale)
        return warp_image(
            self._undo_deformation(image, frame_index, interpolation, scale), transform, size, interpolation
        )

    def warp_mask_to_plate(self, mask: np.ndarray, frame_index: int, size: tuple[int, int]) -> np.ndarray:
        """Return the pixels of the plate that `warp_to_plate` takes from the set pixels of a frame's `mask`."""
        levels = self._undo_deformation(mask * _MAX_LEVEL, frame_index, cv2.INTER_LINEAR, 1)
        return warp_mask(levels > _MIN_DEFORMED_LEVEL, self.transforms[frame_index], size)

    def compute_mesh(self, source_index: int, target_index: int, shape: tuple[int, int]) -> np.ndarray:
        """Return the motion of the plate from one frame to an adjacent one, as a mesh of `shape` (rows, columns)."""
        mesh = make_affine_mesh(
            np.linalg.inv(self.transforms[target_index]) @ self.transforms[source_index], *shape, 1.0
        )
        if self.deformations is None:
            return mesh
        return mesh + self.deformations[source_index] - self.deformations[target_index]

    def _undo_deformation(self, image: np.ndarray, frame_index: int, interpolation: int, scale: int) -> np.ndarray:
        if self.deformations is None or not self.deformations[frame_index].any():
            return image
        inverse_mesh = -CELL_SIZE_PX * advect_flow(self.deformations[frame_index] / CELL_SIZE_PX, 1)
        return warp_by_flow(
            image, _interpolate_flow(inverse_mesh, Rect(0, 0, *image.shape[1::-1]), scale), interpolation
        )


class Plate(NamedTuple):
    """The background of a window, with the brightness of its first frame."""

    full_image: np.ndarray
    image: np.ndarray
    """RGB at motion resolution, like the remaining fields."""
    is_real: np.ndarray
    """Bool: some frame shows the pixel."""
    registration: Registration
    illumination: np.ndarray
    """(T, 2): the gain and offset that map the brightness of each frame to that of the plate."""

    def render_view(self, image: np.ndarray, frame_index: int, rect: Rect, interpolation: int) -> np.ndarray:
        """Return `self.image` or `self.full_image` with the position and brightness that it has in a frame."""
        gain, offset = self.illumination[frame_index]
        warped = self.registration.warp_to_frame(image, frame_index, rect, interpolation, len(image) // len(self.image))
        return relight_image(warped, np.array([1 / gain, -offset / gain]))


class FigureLayer(NamedTuple):
    """The figures inside the holes of one frame, as float16 arrays that cover `AlignedWindow.find_hole_rect`."""

    colors: np.ndarray
    """(h, w, 3), without the finest detail."""
    opacity: np.ndarray
    tracks: np.ndarray
    """(directions, h, w, 4): to the sources of that detail."""
    source_weights: np.ndarray
    """(directions, h, w): the part of `colors` that each track supplies. The remainder is interpolated."""


def _interpolate_flow(mesh: np.ndarray, rect: Rect, scale: int) -> np.ndarray:
    """Return the flow of `mesh` in `rect` of an image with `scale` times its resolution."""
    small_rect = Rect(rect.x // scale, rect.y // scale, -(-rect.width // scale), -(-rect.height // scale))
    flow = interpolate_at_pixels(scale * mesh, small_rect)
    return cv2.resize(flow, None, fx=scale, fy=scale)[: rect.height, : rect.width]


def warp_image(image: np.ndarray, transform: np.ndarray, size: tuple[int, int], interpolation: int) -> np.ndarray:
    """Return `image` under the 3x3 affine `transform`, with `size` (width, height) and a replicated border."""
    if np.abs(transform[:2] - np.column_stack([np.eye(2), transform[:2, 2].round()])).max() < _MAX_ROUNDING_ERROR:
        interpolation = cv2.INTER_NEAREST  # Exact for a translation by whole pixels, and faster.
    return cv2.warpAffine(image, transform[:2], size, flags=interpolation, borderMode=cv2.BORDER_REPLICATE)


def warp_mask(mask: np.ndarray, transform: np.ndarray, size: tuple[int, int], outside: bool = False) -> np.ndarray:
    """Return the pixels that bilinear interpolation under `transform` takes entirely from set pixels of `mask`.

    `outside` is the value beyond the borders of `mask`.
    """
    levels = cv2.warpAffine(mask * _MAX_LEVEL, transform[:2], size, borderValue=(int(outside * _MAX_LEVEL),))
    return levels == _MAX_LEVEL


def relight_image(image: np.ndarray, illumination: np.ndarray) -> np.ndarray:
    """Return `image` with its RGB mapped by `illumination`, a gain and an offset."""
    gain, offset = illumination
    channel_count = image.shape[2]
    matrix = np.eye(channel_count, channel_count + 1, dtype=np.float32)
    matrix[:3, :3] *= gain
    matrix[:3, -1] = offset
    return cv2.transform(image, matrix)


def compute_tolerances(image: np.ndarray) -> np.ndarray:
    """Return, for each pixel of the RGB `image`, the largest difference in any channel between two views of it."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    contrast = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return _BASE_TOLERANCE + _MISALIGNMENT_TOLERANCE * contrast
