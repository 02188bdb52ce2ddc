"""The sample layouts of FFmpeg's pixel formats, and NumPy views of frames."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import av
import numpy as np

# Formats with one plane, and the order of the samples in a pixel. "0" is padding.
_PACKED_ORDERS = {
    **{name: name for name in ("rgba", "bgra", "argb", "abgr", "rgb0", "bgr0", "0rgb", "0bgr")},
    **{"rgb24": "rgb", "bgr24": "bgr", "rgb48le": "rgb", "rgba64le": "rgba", "ya8": "ya", "ya16le": "ya"},
}
_PLANAR_NAME_PATTERN = re.compile(r"(yuv[aj]?4\d\dp|gbra?p|gray)((9|1\d|f32)le)?")


@dataclass(frozen=True)
class SampleFormat:
    """The color model, bit depth and subsampling of a pixel format, independent of its memory layout.

    `chroma_block` is the (height, width) in pixels that one chroma sample covers.
    """

    model: Literal["yuv", "rgb", "grey"]
    depth: int
    is_float: bool
    has_alpha: bool
    chroma_block: tuple[int, int]

    def __str__(self) -> str:
        subsampling = {(1, 1): "4:4:4", (1, 2): "4:2:2", (2, 2): "4:2:0", (2, 1): "4:4:0", (1, 4): "4:1:1"}
        model = {"yuv": subsampling.get(self.chroma_block, "4:1:0"), "rgb": "RGB", "grey": "grey"}[self.model]
        return f"{self.depth}-bit {'float ' * self.is_float}{model}{' with alpha' * self.has_alpha}"


@dataclass(frozen=True)
class SampleLayout:
    """Component `i` (Y, U, V or R, G, B or gray, then alpha) is `planes[plane[i]][:, offset[i]::step]`."""

    dtype: type
    plane: tuple[int, ...]
    offset: tuple[int, ...]
    step: int


@cache
def get_sample_format(pixel_format: str) -> SampleFormat:
    descriptor = av.VideoFormat(pixel_format)
    if descriptor.has_palette:
        return SampleFormat("rgb", 8, False, True, (1, 1))
    components = descriptor.components
    return SampleFormat(
        "grey" if len(components) < 3 else "rgb" if descriptor.is_rgb else "yuv",
        max(component.bits for component in components),
        "f16" in pixel_format or "f32" in pixel_format,
        len(components) in (2, 4),
        (16 // descriptor.chroma_height(16), 16 // descriptor.chroma_width(16)),
    )


def has_layout(pixel_format: str) -> bool:
    """Return whether the samples of `pixel_format` can be edited in place."""
    return pixel_format in _PACKED_ORDERS or _PLANAR_NAME_PATTERN.fullmatch(pixel_format) is not None


@cache
def get_sample_layout(pixel_format: str) -> SampleLayout:
    sample_format = get_sample_format(pixel_format)
    dtype = np.dtype(f"{'f' if sample_format.is_float else 'u'}{(sample_format.depth + 7) // 8}").type
    if order := _PACKED_ORDERS.get(pixel_format):
        offsets = tuple(order.index(letter) for letter in "yrgba" if letter in order)
        return SampleLayout(dtype, (0,) * len(offsets), offsets, len(order))
    plane_indices = tuple(component.plane for component in av.VideoFormat(pixel_format).components)
    return SampleLayout(dtype, plane_indices, (0,) * len(plane_indices), 1)


def get_editable_format(sample_format: SampleFormat) -> str:
    """Return the pixel format with a layout that holds `sample_format` exactly, or else the next deeper one."""
    depth = max(sample_format.depth, 8)
    if sample_format.is_float:
        return (
            "grayf32le"
            if sample_format.model == "grey" and not sample_format.has_alpha
            else f"gbr{'a' * sample_format.has_alpha}pf32le"
        )
    if sample_format.model == "grey" and sample_format.has_alpha:
        return "ya8" if depth == 8 else "ya16le"
    if sample_format.model == "rgb" and depth == 8:
        return "rgba" if sample_format.has_alpha else "rgb24"
    if sample_format.model == "rgb" and depth >= 16:
        return "rgba64le" if sample_format.has_alpha else "rgb48le"
    subsampling = {(1, 2): "422", (2, 2): "420", (2, 1): "440", (1, 4): "411"}.get(sample_format.chroma_block, "444")
    alpha = "a" * sample_format.has_alpha
    name_prefix = {"yuv": f"yuv{alpha}{subsampling}p", "rgb": f"gbr{alpha}p", "grey": "gray"}[sample_format.model]
    return name_prefix if depth == 8 else f"{name_prefix}{min(depth, 16)}le"


def get_plane_views(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return a (rows, samples) view of each plane, including the row padding."""
    dtype = get_sample_layout(frame.format.name).dtype
    planes: tuple[Any, ...] = frame.planes  # PyAV's stubs do not say that a plane is a buffer.
    return [
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:: 1 if plane.line_size > 0 else -1] for plane in planes
    ]


def get_component_views(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return a (rows, columns) view of each component, in the order of `SampleLayout`."""
    layout = get_sample_layout(frame.format.name)
    planes = get_plane_views(frame)
    widths = [plane.width for plane in frame.planes]
    locations = zip(layout.plane, layout.offset, strict=True)
    return [planes[index][:, offset : widths[index] * layout.step : layout.step] for index, offset in locations]


def _get_packed_view(frame: av.VideoFrame) -> np.ndarray | None:
    """Return a (height, width, components) view of `frame`, or None if it is not stored in that order."""
    layout = get_sample_layout(frame.format.name)
    if layout.offset != tuple(range(layout.step)):
        return None
    return get_plane_views(frame)[0][:, : frame.width * layout.step].reshape(frame.height, frame.width, layout.step)


def av_frame_to_array(frame: av.VideoFrame) -> np.ndarray:
    """Return an RGB or gray `frame` as (height, width, components). The result may be a view."""
    packed_view = _get_packed_view(frame)
    return np.dstack(get_component_views(frame)) if packed_view is None else packed_view


def array_to_av_frame(array: np.ndarray, pixel_format: str | None = None) -> av.VideoFrame:
    """Copy a (height, width, components) gray or RGB `array`, with optional alpha, into a new frame."""
    height, width, component_count = array.shape
    sample_format = SampleFormat(
        "rgb" if component_count > 2 else "grey",
        8 * array.itemsize,
        array.dtype.kind == "f",
        component_count % 2 == 0,
        (1, 1),
    )
    frame = av.VideoFrame(width, height, pixel_format or get_editable_format(sample_format))
    if (packed_view := _get_packed_view(frame)) is not None:
        packed_view[...] = array
    else:
        for index, component in enumerate(get_component_views(frame)):
            component[...] = array[..., index]
    return frame
