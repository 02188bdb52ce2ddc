"""The size, pixel format, color tags and display properties that all frames of a clip share."""

import struct
from dataclasses import dataclass, field, replace
from fractions import Fraction

import av

from vinpaint.errors import InputError
from vinpaint.media.color import ColorTags, get_peak_value
from vinpaint.media.conversion import compute_conversion_loss, convert_frame, make_editable
from vinpaint.media.filters import FilterChain, passes_filter
from vinpaint.media.orientation import Orientation
from vinpaint.media.pixel_formats import SampleFormat, get_component_views, get_sample_format

# FFmpeg's AVFieldOrder. Each order has a second value, for fields that are stored interleaved.
PROGRESSIVE = 1
TOP_FIRST = (2, 4)
BOTTOM_FIRST = (3, 5)

# Side data that changes how a frame is displayed, as FFmpeg's name -> the name in notices.
# QUICKTIME_GAMMA is not an FFmpeg type: it is read from the container.
SIDE_DATA_NAMES = {
    "MASTERING_DISPLAY_METADATA": "the HDR mastering display",
    "CONTENT_LIGHT_LEVEL": "the HDR content light level",
    "DOVI_METADATA": "Dolby Vision",
    "DYNAMIC_HDR_PLUS": "HDR10+",
    "DYNAMIC_HDR_VIVID": "HDR Vivid",
    "AMBIENT_VIEWING_ENVIRONMENT": "the ambient viewing environment",
    "ICC_PROFILE": "the ICC profile",
    "A53_CC": "closed captions",
    "SPHERICAL": "the 360-degree projection",
    "STEREO3D": "the stereo 3D layout",
    "AFD": "the active format description",
    "QUICKTIME_GAMMA": "the QuickTime gamma",
}


@dataclass(frozen=True)
class FrameFormat:
    width: int
    height: int
    pixel_format: str
    color_tags: ColorTags = field(default_factory=ColorTags)
    orientation: Orientation = field(default_factory=Orientation)
    sample_aspect: Fraction = Fraction(1)
    field_order: int = PROGRESSIVE
    #: Keyed as `SIDE_DATA_NAMES`. An empty value means that the item is present but unreadable.
    side_data: dict[str, bytes] = field(default_factory=dict)
    #: Whether the source's floats, which are edited at 32 bits, are stored at 16.
    is_half_float: bool = False
    #: The container's own tags. `color_tags` has the bitstream's where the two conflict.
    container_color_tags: ColorTags = field(default_factory=ColorTags)
    #: The matrix in the frame headers of a DNxHD or DNxHR source, which the container can override.
    dnxhd_header_matrix: int | None = None

    @classmethod
    def from_av_frame(cls, frame: av.VideoFrame) -> FrameFormat:
        """Read the properties of a decoded `frame`. Those that only the container declares keep their defaults."""
        # PyAV frees the name of a PNG's ICC profile twice, and crashes, when the frame's side data is listed.
        safe_side_data = FilterChain([("sidedata", "mode=delete:type=ICC_PROFILE")])(frame).side_data
        side_data = {data_type.name: bytes(safe_side_data[data_type]) for data_type in safe_side_data}
        if passes_filter(frame, "sidedata", "mode=select:type=ICC_PROFILE"):
            side_data["ICC_PROFILE"] = b""
        display_matrix = side_data.get("DISPLAYMATRIX")
        return cls(
            frame.width,
            frame.height,
            make_editable(frame).format.name,
            ColorTags.from_av(frame),
            Orientation.from_matrix(struct.unpack("9i", display_matrix)) if display_matrix else Orientation(),
            side_data={name: data for name, data in side_data.items() if name in SIDE_DATA_NAMES},
            is_half_float="f16" in frame.format.name,
        )

    @property
    def sample_format(self) -> SampleFormat:
        return get_sample_format(self.pixel_format)

    @property
    def resolved_color_tags(self) -> ColorTags:
        return self.color_tags.resolve_defaults(self.sample_format, self.width, self.height)

    @property
    def interlaced(self) -> bool:
        return self.field_order > PROGRESSIVE

    def conform_frame(self, frame: av.VideoFrame, name: str) -> av.VideoFrame:
        """Convert `frame` to `pixel_format`. Raise InputError, citing `name`, for another size or a lossy change."""
        if (frame.width, frame.height) != (self.width, self.height):
            raise InputError(f"{name} is {frame.width}x{frame.height}, but the clip is {self.width}x{self.height}")
        frame = make_editable(frame)
        if frame.format.name == self.pixel_format:
            return frame
        sample_format = get_sample_format(frame.format.name)
        is_opaque = not sample_format.has_alpha or get_component_views(frame)[-1].min() >= get_peak_value(sample_format)
        if any(compute_conversion_loss(replace(sample_format, has_alpha=not is_opaque), self.sample_format)):
            raise InputError(f"{name} is {sample_format}, but the clip is {self.sample_format}")
        return convert_frame(frame, ColorTags.from_av(frame), self.pixel_format, self.color_tags)


class FieldMarker:
    """Flags the frames of an interlaced clip as interlaced, which not every decoder does.

    Encoders and `convert_frame` read the flag. One instance serves one thread and one frame format.
    """

    def __init__(self, frame_format: FrameFormat) -> None:
        first_field = "tff" if frame_format.field_order in TOP_FIRST else "bff"
        self._set_field = FilterChain([("setfield", first_field)] if frame_format.interlaced else [])

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        return frame if frame.interlaced_frame else self._set_field(frame)
