"""`--review`: a video with the source, the mask and the result of each frame side by side."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from vinpaint.errors import InputError
from vinpaint.jobs.contact_sheet import FILLED_COLOR, draw_mask
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip, EncoderOptions, Frame, plan_output
from vinpaint.media.color import BT709, ColorTags
from vinpaint.media.decode.frame_cursor import FrameCursor
from vinpaint.media.decode.rgb_readers import SdrReader
from vinpaint.media.encode.companion_clip import CompanionClip
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.pixel_formats import array_to_av_frame
from vinpaint.pipeline import RenderedFrame

_SUFFIXES = (".mp4", ".mov", ".mkv")
_ENCODER_OPTIONS = EncoderOptions("h264", 18, "veryfast")
_COLOR_TAGS = ColorTags(primaries=BT709, transfer=BT709)
_PANEL_SIDE_LIMITS_PX = 320, 1280
"""The range of a panel's longer side. Three panels fit the width of a UHD frame, which hardware decoders accept."""
_CAPTION_HEIGHT_PX = 32
_CAPTION_ORIGIN = (8, 22)
_FONT_SCALE = 0.55
_TEXT_COLOR = (235, 235, 235)
_DECODER_FRAME_COUNT = 8
"""The source frames that the additional decoder holds."""
_MAX_BYTES_PER_PIXEL = 6


class ReviewPlan:
    """The review video of `frame_range` of `clip`, as SDR with square pixels. `shows_result` adds the third panel."""

    def __init__(self, clip: Clip, target: Path, frame_range: range | None, *, shows_result: bool) -> None:
        if target.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--review {target} is an H.264 video: end its name in {', '.join(_SUFFIXES)}")
        self._clip = clip
        self._shows_result = shows_result
        display_size = DisplayGeometry(clip).display_size
        scale = np.clip(max(display_size), *_PANEL_SIDE_LIMITS_PX) / max(display_size)
        width, height = (2 * max(round(side * scale / 2), 1) for side in display_size)
        self._panel_size = width, height
        self._reader = SdrReader(clip, width * height)
        frame_format = FrameFormat((2 + shows_result) * width, _CAPTION_HEIGHT_PX + height, "rgb24", _COLOR_TAGS)
        self._plan = plan_output(CompanionClip(clip, frame_format), target, False, _ENCODER_OPTIONS, frame_range)
        decoder_bytes = _DECODER_FRAME_COUNT * _MAX_BYTES_PER_PIXEL * clip.width * clip.height
        self.memory_bytes = self._plan.memory_bytes + decoder_bytes

    @contextmanager
    def open(self, path: Path) -> Iterator[Callable[[RenderedFrame], None]]:
        with self._plan.open(path) as writer, closing(FrameCursor(self._clip)) as source_frames:

            def write_frame(rendered: RenderedFrame) -> None:
                image = self._draw_frame(rendered, source_frames)
                writer.write(Frame(array_to_av_frame(image), _COLOR_TAGS, rendered.index))

            yield write_frame

    def _draw_frame(self, rendered: RenderedFrame, source_frames: FrameCursor) -> np.ndarray:
        result = self._convert_frame(rendered.frame)
        source = masked_source = result
        if rendered.mask is not None:
            if self._shows_result:
                source = self._convert_frame(source_frames.read_frame(rendered.index))
            masked_source = source.copy()
            draw_mask(masked_source, self._clip.orientation.to_display(rendered.mask), FILLED_COLOR)
        seconds = self._clip.times_seconds[rendered.index]
        panels = [_add_caption(source, f"before   frame {rendered.index}   {seconds:.2f} s")]
        panels.append(_add_caption(masked_source, "mask"))
        if self._shows_result:
            panels.append(_add_caption(result, "after"))
        return np.hstack(panels)

    def _convert_frame(self, frame: Frame) -> np.ndarray:
        return cv2.resize(self._reader.convert_frame(frame), self._panel_size, interpolation=cv2.INTER_AREA)


def _add_caption(image: np.ndarray, text: str) -> np.ndarray:
    panel = cv2.copyMakeBorder(image, _CAPTION_HEIGHT_PX, 0, 0, 0, cv2.BORDER_CONSTANT)
    cv2.putText(panel, text, _CAPTION_ORIGIN, cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, _TEXT_COLOR, 1, cv2.LINE_AA)
    return panel
