"""A decoded frame whose rectangles can be read and written as float RGB."""

import copy
import threading
from collections.abc import Sequence

import av
import cv2
import numpy as np

from vinpaint.media.color import ColorTags, compute_rgb_matrices, get_peak_value
from vinpaint.media.filters import FilterChain
from vinpaint.media.pixel_formats import (
    av_frame_to_array,
    get_component_views,
    get_plane_views,
    get_sample_format,
    get_sample_layout,
)
from vinpaint.utils.geometry import Rect

_FLOAT16_MAX = 65504.0
# Keyed by (samples per pixel, red offset, green offset, blue offset).
_GRAY_CONVERSION_CODES: dict[tuple[int, ...], int] = {
    (3, 0, 1, 2): cv2.COLOR_RGB2GRAY,
    (3, 2, 1, 0): cv2.COLOR_BGR2GRAY,
    (4, 0, 1, 2): cv2.COLOR_RGBA2GRAY,
    (4, 2, 1, 0): cv2.COLOR_BGRA2GRAY,
}


class Frame:
    """The decoded samples of the frame at `index`, in stored orientation. Instances are thread-safe.

    Pixels are read and written as unclipped float32 RGB or RGBA, nominally 0 to 1, in the source's transfer function.
    """

    def __init__(self, av_frame: av.VideoFrame, color_tags: ColorTags, index: int) -> None:
        self.av_frame = av_frame
        self.index = index
        self._sample_format = get_sample_format(av_frame.format.name)
        self._layout = get_sample_layout(av_frame.format.name)
        self._to_rgb, self._from_rgb = compute_rgb_matrices(
            self._sample_format, color_tags.resolve_defaults(self._sample_format, av_frame.width, av_frame.height)
        )
        self.width = av_frame.width
        self.height = av_frame.height
        self.channels = 4 if self._sample_format.has_alpha else 3
        self.chroma_block = self._sample_format.chroma_block
        self.sample_type: np.dtype = np.dtype(self._layout.dtype)
        self._row_selection = (0, 1)  # (first row, row step), which differs for a field.
        # The first write moves the samples to a new buffer, so no other thread may hold a view of the old one.
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum(plane.buffer_size for plane in self.av_frame.planes) // self._row_selection[1]

    def copy(self) -> Frame:
        """Return a frame with the same samples and side data, which shares the samples until either is written to."""
        with self._lock:
            duplicate = copy.copy(self)
            duplicate.av_frame = FilterChain([("null", "")])(self.av_frame)
        duplicate._lock = threading.Lock()
        return duplicate

    def split_fields(self) -> tuple[Frame, Frame]:
        """Return views of the even and of the odd rows. Writing to a view modifies this frame."""
        first_row, step = self._row_selection
        even = copy.copy(self)
        odd = copy.copy(self)
        even._row_selection = (first_row, 2 * step)
        even.height = (self.height + 1) // 2
        odd._row_selection = (first_row + step, 2 * step)
        odd.height = self.height // 2
        return even, odd

    def compute_luma(self, scale: int, rect: Rect | None = None) -> np.ndarray:
        """Return full-range uint8 luma of `rect` (default: the whole frame), averaged over `scale` x `scale` blocks."""
        rect = rect or Rect(0, 0, self.width, self.height)
        height = rect.height // scale
        width = rect.width // scale
        if not height or not width:
            return np.zeros((height, width), np.uint8)
        with self._lock:
            gray = self._compute_gray()[rect.slices][: height * scale, : width * scale]
            # Halving is OpenCV's one vectorised box filter.
            while scale > 1:
                scale = scale // 2 if scale % 2 == 0 else 1
                gray = cv2.resize(gray, (width * scale, height * scale), interpolation=cv2.INTER_AREA)
            gain = float(self._to_rgb[0, 0]) * 255
            black_level = float(self._from_rgb[0, 3])
            return cv2.addWeighted(gray, gain, gray, 0, -black_level * gain, dtype=cv2.CV_8U)

    def read(self, rect: Rect, out: np.ndarray | None = None) -> np.ndarray:
        """Return `rect` as (height, width, channels), in `out` if given. Chroma is repeated, never interpolated."""
        from vinpaint.media import frame_kernels

        if out is None:
            out = np.empty((rect.height, rect.width, self.channels), np.float32)
        self._validate_rect(rect, out)
        if out.dtype != np.float32 or not out.flags.c_contiguous:
            raise ValueError("out must be a C-contiguous float32 array")
        with self._lock:
            frame_kernels.read_rgb(*self._get_kernel_arguments(rect), self._to_rgb, out)
            if self._sample_format.has_alpha:
                np.multiply(
                    self._get_component_views()[-1][rect.slices],
                    np.float32(1 / get_peak_value(self._sample_format)),
                    out=out[..., 3],
                )
        if self._sample_format.is_float:
            np.nan_to_num(out, copy=False, posinf=_FLOAT16_MAX, neginf=-_FLOAT16_MAX)
        return out

    def write(self, rect: Rect, pixels: np.ndarray, mask: np.ndarray) -> None:
        """Store `pixels` where `mask` is set. A chroma sample that the mask touches becomes the mean of its block."""
        from vinpaint.media import frame_kernels

        self._validate_rect(rect, pixels)
        if mask.shape != pixels.shape[:2]:
            raise ValueError(f"a mask of shape {mask.shape} does not fit {rect}")
        pixels = np.require(pixels, np.float32, ["C", "W"])
        mask = np.require(mask, np.bool_, ["C", "W"])
        peak = get_peak_value(self._sample_format)
        float_max = np.finfo(np.float32).max
        bias, min_sample, max_sample = np.array(
            (0, -float_max, float_max) if self._sample_format.is_float else (0.5, 0, peak), np.float32
        )
        with self._lock:
            self.av_frame.make_writable()
            frame_kernels.write_rgb(
                *self._get_kernel_arguments(rect), self._from_rgb, (bias, min_sample, max_sample), pixels, mask
            )
            if self._sample_format.has_alpha:
                alpha = np.clip(pixels[..., 3] * np.float32(peak) + bias, 0, peak)
                np.copyto(self._get_component_views()[-1][rect.slices], alpha, casting="unsafe", where=mask)

    def get_components(self, rect: Rect) -> list[np.ndarray]:
        """Return writable views of the stored samples of `rect`, which must start on a chroma block.

        The views must not be modified after the frame is passed to an encoder.
        """
        block_height, block_width = self.chroma_block
        chroma_slices = (
            slice(rect.y // block_height, -(-rect.bottom // block_height)),
            slice(rect.x // block_width, -(-rect.right // block_width)),
        )
        with self._lock:
            self.av_frame.make_writable()
            return [
                component[chroma_slices if index in (1, 2) else rect.slices]
                for index, component in enumerate(self._get_component_views())
            ]

    def to_array(self) -> np.ndarray:
        """Return a copy of the stored samples of an RGB or gray frame, as (height, width, components)."""
        if self._sample_format.model == "yuv":
            raise ValueError("a YUV frame has no single array of samples; use read()")
        with self._lock:
            return self._select_rows([av_frame_to_array(self.av_frame)])[0].copy()

    def _validate_rect(self, rect: Rect, pixels: np.ndarray) -> None:
        """Raise ValueError unless `rect` is inside the frame and matches `pixels`. The kernels check no bounds."""
        if min(rect) < 0 or rect.right > self.width or rect.bottom > self.height:
            raise ValueError(f"{rect} is not inside a {self.width}x{self.height} frame")
        if pixels.shape != (rect.height, rect.width, self.channels):
            raise ValueError(f"pixels of shape {pixels.shape} do not fit {rect} with {self.channels} channels")

    def _select_rows(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [array[self._row_selection[0] :: self._row_selection[1]] for array in arrays]

    def _get_component_views(self) -> list[np.ndarray]:
        return self._select_rows(get_component_views(self.av_frame))

    def _get_kernel_arguments(
        self, rect: Rect
    ) -> tuple[tuple, tuple, int, tuple[int, int], tuple[int, int], tuple[int, int]]:
        """Return (planes, offsets, step, shifts, rows, origin), as defined in `frame_kernels`."""
        layout = self._layout
        planes = get_plane_views(self.av_frame)
        component_indices = (0, 0, 0) if self._sample_format.model == "grey" else (0, 1, 2)
        block_height, block_width = self.chroma_block
        return (
            tuple(planes[layout.plane[component]] for component in component_indices),
            tuple(layout.offset[component] for component in component_indices),
            layout.step,
            (block_height.bit_length() - 1, block_width.bit_length() - 1),
            self._row_selection,
            (int(rect.x), int(rect.y)),
        )

    def _compute_gray(self) -> np.ndarray:
        """Return full-size luma in the value range of the stored samples."""
        if self._sample_format.model != "rgb":
            return self._get_component_views()[0]
        step = self._layout.step
        if (code := _GRAY_CONVERSION_CODES.get((step, *self._layout.offset[:3]))) is not None:
            rows = self._select_rows(get_plane_views(self.av_frame))[0][:, : self.width * step]
            return cv2.cvtColor(rows.reshape(self.height, self.width, step), code)
        return cv2.cvtColor(cv2.merge(self._get_component_views()[:3]), cv2.COLOR_RGB2GRAY)
