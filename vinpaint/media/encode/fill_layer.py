"""Output of the filled pixels alone, with straight alpha, for compositing over the source in an editor."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from vinpaint.bitmaps import bounds, dilate
from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.color import LIMITED, ColorTags
from vinpaint.media.conversion import get_converted_color_tags
from vinpaint.media.decode.sequence_pattern import is_png_pattern
from vinpaint.media.encode.companion_clip import CompanionClip, get_prores_encoder
from vinpaint.media.encode.output_plan import EncoderOptions, FrameWriter, OutputPlan
from vinpaint.media.encode.planning import plan_output
from vinpaint.media.frame import Frame
from vinpaint.media.pixel_formats import get_sample_format
from vinpaint.utils.geometry import Rect

# ProRes codes color in blocks of this size. Color that stopped at the mask's edge would ring inside it.
_PRORES_MARGIN_PX = 16


def _create_layer_clip(source: Clip, is_png: bool) -> CompanionClip:
    """Return a wholly transparent clip with the source's size, times and color."""
    source_format = source.frame_format
    pixel_format = "yuva444p10le" if not is_png else "rgba" if source_format.sample_format.depth == 8 else "rgba64le"
    color_tags = get_converted_color_tags(
        source_format.resolved_color_tags, source_format.sample_format, get_sample_format(pixel_format)
    )
    color_tags = color_tags if is_png else replace(color_tags, range=LIMITED)
    side_data = {
        name: data for name, data in source_format.side_data.items() if name in ("ICC_PROFILE", "QUICKTIME_GAMMA")
    }
    frame_format = replace(
        source_format,
        pixel_format=pixel_format,
        color_tags=color_tags,
        container_color_tags=ColorTags(),
        side_data=side_data,
    )
    layer = CompanionClip(source, frame_format)
    layer.image_files = source.image_files
    return layer


class FillLayerWriter:
    def __init__(self, layer: CompanionClip, writer: FrameWriter, margin_px: int) -> None:
        self._layer = layer
        self._writer = writer
        self._margin_px = margin_px

    def write(self, frame: Frame, opacity: np.ndarray | None) -> None:
        """Add a filled frame. `opacity` is a bool or float (H, W) array in stored orientation, or None for 0."""
        layer_frame = self._layer.create_frame(frame.index)
        if opacity is not None and (mask := opacity > 0).any():
            rect = bounds(mask).expand(self._margin_px)
            rect = rect.intersection(Rect(0, 0, frame.width, frame.height))
            pixels = frame.read(rect)
            alpha = opacity[rect.slices] * pixels[..., 3] if frame.channels == 4 else opacity[rect.slices]
            color_mask = dilate(mask[rect.slices], self._margin_px)
            layer_frame.write(rect, np.dstack([pixels[..., :3], alpha]), color_mask)
        self._writer.write(layer_frame)


class FillLayerPlan:
    """The counterpart of `OutputPlan` whose writer also takes each frame's mask."""

    def __init__(self, layer: CompanionClip, plan: OutputPlan, margin_px: int) -> None:
        self._layer = layer
        self._plan = plan
        self._margin_px = margin_px
        self.file_names = plan.file_names
        self.notices = [f"fill layer: {notice}" for notice in plan.notices]

    @contextmanager
    def open(self, path: Path) -> Iterator[FillLayerWriter]:
        with self._plan.open(path) as writer:
            yield FillLayerWriter(self._layer, writer, self._margin_px)


def plan_fill_layer(clip: Clip, target: Path, is_directory: bool, frame_range: range | None = None) -> FillLayerPlan:
    """Plan the fill layer of `clip`: ProRes 4444 for a .mov `target`, or PNG for a directory or a pattern."""
    is_png = is_directory or is_png_pattern(target)
    if not is_png and target.suffix.lower() != ".mov":
        raise InputError(f"the fill layer is ProRes 4444 or PNG: end {target} in .mov, in / or in %05d.png")
    layer = _create_layer_clip(clip, is_png)
    options = EncoderOptions("png" if is_png else get_prores_encoder(clip.width))
    plan = plan_output(layer, target, is_directory, options, frame_range)
    source_format = clip.frame_format.sample_format
    layer_format = layer.frame_format.sample_format
    if source_format.is_float or source_format.depth > layer_format.depth:
        plan.notices.append(f"the source's {source_format} is written as {layer_format}")
    return FillLayerPlan(layer, plan, 0 if is_png else _PRORES_MARGIN_PX)
