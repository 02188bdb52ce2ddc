"""Output of masks as a white-on-black video with the geometry and the timing of their clip."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.color import ColorTags
from vinpaint.media.encode.companion_clip import CompanionClip, get_prores_encoder
from vinpaint.media.encode.output_plan import EncoderOptions
from vinpaint.media.encode.planning import plan_output
from vinpaint.media.pixel_formats import get_component_views

_H264_CRF = 4
"""Its error is far below the threshold of a lossy mask. Editing programs do not decode lossless H.264."""

type MatteWriter = Callable[[int, np.ndarray | None], None]
"""Takes a frame index, and its bool mask in stored orientation or None for an empty one."""


class MattePlan:
    """The matte of `frame_range` of `clip`: ProRes in a .mov, FFV1 in a .mkv or H.264 in a .mp4."""

    def __init__(self, clip: Clip, target: Path, frame_range: range | None = None) -> None:
        options_by_suffix = {
            ".mov": EncoderOptions(get_prores_encoder(clip.width)),
            ".mkv": EncoderOptions("ffv1"),
            ".mp4": EncoderOptions("h264", _H264_CRF, "veryfast"),
        }
        if (options := options_by_suffix.get(target.suffix.lower())) is None:
            raise InputError(
                f"masks are saved as PNG files or as a matte video: end {target} in /, in %05d.png, "
                f"or in {', '.join(options_by_suffix)}"
            )
        frame_format = replace(
            clip.frame_format,
            pixel_format="gray",
            color_tags=ColorTags(),
            container_color_tags=ColorTags(),
            side_data={},
        )
        self._matte = CompanionClip(clip, frame_format)
        self._plan = plan_output(self._matte, target, False, options, frame_range)
        self.memory_bytes = self._plan.memory_bytes

    @contextmanager
    def open(self, path: Path) -> Iterator[MatteWriter]:
        with self._plan.open(path) as writer:

            def write_mask(index: int, mask: np.ndarray | None) -> None:
                frame = self._matte.create_frame(index)
                if mask is not None:
                    np.multiply(mask, np.uint8(255), out=get_component_views(frame.av_frame)[0])
                writer.write(frame)

            yield write_mask
