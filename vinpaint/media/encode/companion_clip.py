"""A clip that describes an output which accompanies a source: a fill layer, a matte or a review video."""

from collections.abc import Generator
from dataclasses import replace

import av

from vinpaint.media.clip import Clip
from vinpaint.media.color import compute_rgb_matrices
from vinpaint.media.frame import Frame
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.pixel_formats import get_component_views


class CompanionClip(Clip):
    """Black, transparent frames of `frame_format`, with the frame times and the timecode of `source`."""

    def __init__(self, source: Clip, frame_format: FrameFormat) -> None:
        # Editors align clips by their first frame or their timecode, so the source's start offset is removed.
        edges = source.timeline.edges
        super().__init__(frame_format, replace(source.timeline, edges=[edge - edges[0] for edge in edges]))
        self.start_timecode = source.start_timecode

    def create_frame(self, index: int) -> Frame:
        av_frame = av.VideoFrame(self.width, self.height, self.frame_format.pixel_format)
        sample_format = self.frame_format.sample_format
        black_samples = compute_rgb_matrices(sample_format, self.frame_format.resolved_color_tags)[1][:, 3]
        for component, value in zip(get_component_views(av_frame), [*black_samples, 0], strict=False):
            component[...] = value
        return Frame(av_frame, self.frame_format.color_tags, index)

    def _decode_frames(self, frame_range: range) -> Generator[Frame]:
        yield from map(self.create_frame, frame_range)


def get_prores_encoder(width: int) -> str:
    """Return the fastest ProRes encoder for frames of `width`. Only prores_ks accepts odd widths."""
    return "prores_ks" if width % 2 else "prores"
