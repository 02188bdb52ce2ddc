"""The settings of a video encoder, for the stream of an output or for an encoder that has no container."""

import os
import sys
from dataclasses import dataclass

import av
from av.codec.context import Flags

from vinpaint.media.encode.encoder_selection import Encoding
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.timeline import Timeline
from vinpaint.utils.threads import THREAD_LIMIT

_MAX_ENCODER_THREADS = 15  # x265 rejects more.


def start_encoder(encoder: av.VideoCodecContext) -> None:
    """Open `encoder`, and restore the scheduling policy of the calling thread.

    Run as root, SVT-AV1 gives that thread real-time priority, which all its later threads and processes would inherit.
    """
    if sys.platform != "linux":
        encoder.open()
        return
    policy = os.sched_getscheduler(0)
    parameters = os.sched_getparam(0)
    try:
        encoder.open()
    finally:
        if os.sched_getscheduler(0) != policy:
            os.sched_setscheduler(0, policy, parameters)


@dataclass(frozen=True)
class EncoderSetup:
    encoding: Encoding
    frame_format: FrameFormat
    timeline: Timeline

    def configure_encoder(self, encoder: av.VideoCodecContext) -> None:
        """Set all but the options and the timing. Raise ValueError if `encoder` lacks one of the options."""
        encoding = self.encoding
        frame_format = self.frame_format
        if encoding.encoder == "libsvtav1":
            os.environ.setdefault("SVT_LOG", "0")  # SVT-AV1 has no option that suppresses its banner.
        supported = encoder.supported_options
        supported_names = {option.name for option in supported.generic + supported.private}
        if unknown_options := encoding.options.keys() - supported_names:
            raise ValueError(f"it has no option {', '.join(sorted(unknown_options))}")
        encoder.width = frame_format.width
        encoder.height = frame_format.height
        encoder.pix_fmt = encoding.pixel_format
        encoder.sample_aspect_ratio = frame_format.sample_aspect
        encoder.field_order = frame_format.field_order
        # With frame threads, FFmpeg's own encoders report any fault as a failure to start a thread.
        encoder.thread_type = "AUTO" if len(self.timeline) > 1 else "SLICE"
        encoder.thread_count = min(THREAD_LIMIT, _MAX_ENCODER_THREADS)
        frame_format.color_tags.apply_to(encoder)

    def open_encoder(self) -> av.VideoCodecContext:
        """Return an encoder without a container. Its parameter sets are in its extradata."""
        encoder = av.Codec(self.encoding.encoder, "w").create("video")
        encoder.options = dict(self.encoding.options)
        encoder.time_base = self.timeline.time_base
        encoder.framerate = self.timeline.rate
        encoder.flags |= Flags.global_header
        self.configure_encoder(encoder)
        start_encoder(encoder)
        return encoder
