"""Color tags, and the matrices between stored samples and RGB that they imply."""

from dataclasses import astuple, dataclass, replace
from functools import cache

import av
import numpy as np

from vinpaint.media.pixel_formats import SampleFormat, get_sample_format

# Code points of ITU-T H.273, which FFmpeg uses as they are.
RGB = 0
BT709 = 1
UNSPECIFIED = 2
BT601 = 6
YCGCO = 8
BT2020 = 9
BT2020_CONSTANT_LUMINANCE = 10
LINEAR_TRANSFER = 8
SRGB_TRANSFER = 13
PQ_TRANSFER = 16
HLG_TRANSFER = 18
# FFmpeg's AVColorRange.
UNKNOWN_RANGE = 0
LIMITED = 1
FULL = 2
# FFmpeg's AVChromaLocation.
UNKNOWN_LOCATION = 0
LEFT_LOCATION = 1

_BT470BG = 5  # The second code point of the BT.601 matrix.
_RESERVED = 3
# An untagged frame that exceeds either size is assumed to be BT.709, and any other BT.601.
_MAX_SD_WIDTH = 1279
_MAX_SD_HEIGHT = 576


# The weights of red and blue in luma. Matrices that are not linear in R'G'B' use BT.2020's, which round-trips.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 5: (0.299, 0.114), 6: (0.299, 0.114), 7: (0.212, 0.087)}
_BT2020_LUMA_WEIGHTS = (0.2627, 0.0593)


@dataclass(frozen=True)
class ColorTags:
    matrix: int = UNSPECIFIED
    range: int = UNKNOWN_RANGE
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    chroma_location: int = UNKNOWN_LOCATION

    @classmethod
    def from_av(cls, source: av.VideoFrame | av.VideoCodecContext) -> ColorTags:
        """Read the tags of a frame or a decoder. A decoder has the container's tags until it decodes a frame."""
        pixel_format = source.format.name if source.format else "yuv420p"
        # 0 and 3 are reserved values, which some cameras write for "unspecified".
        primaries, transfer = (
            UNSPECIFIED if tag in (0, _RESERVED) else tag for tag in (source.color_primaries, source.color_trc)
        )
        is_reserved = source.colorspace == _RESERVED or (
            source.colorspace == RGB and get_sample_format(pixel_format).model == "yuv"
        )
        signal_range = FULL if pixel_format.startswith("yuvj") else source.color_range
        location = source.chroma_location if isinstance(source, av.VideoFrame) else source.chroma_sample_location
        return cls(UNSPECIFIED if is_reserved else source.colorspace, signal_range, primaries, transfer, location)

    def apply_to(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        target.colorspace = self.matrix
        target.color_range = self.range
        target.color_primaries = self.primaries
        target.color_trc = self.transfer
        if isinstance(target, av.VideoFrame):
            target.chroma_location = self.chroma_location
        else:
            target.chroma_sample_location = self.chroma_location

    def fill_unspecified(self, defaults: ColorTags) -> ColorTags:
        """Return these tags, with the value of `defaults` for each that is unspecified."""
        fields = zip(astuple(self), astuple(ColorTags()), astuple(defaults), strict=True)
        return ColorTags(*(default if value == unspecified else value for value, unspecified, default in fields))

    def resolve_defaults(self, sample_format: SampleFormat, width: int, height: int) -> ColorTags:
        """Return these tags with an unspecified matrix and range set to the values that players assume."""
        if sample_format.model == "rgb":
            return ColorTags(RGB, FULL, self.primaries, self.transfer)
        matrix = self.matrix
        if matrix in (RGB, UNSPECIFIED):
            matrix = BT709 if width > _MAX_SD_WIDTH or height > _MAX_SD_HEIGHT else BT601
        return replace(self, matrix=matrix, range=self.range or (LIMITED if sample_format.model == "yuv" else FULL))


def merge_color_tags(bitstream: ColorTags, container: ColorTags, codec: str) -> ColorTags:
    """Return the tags that describe a frame: the bitstream's, and the container's where those are absent.

    Two values in a bitstream are only defaults, which the container overrides: left chroma siting, which decoders
    report if nothing is stored, and DNxHD's BT.709, which is the value of a header field that FFmpeg leaves at zero.
    """
    explicit = bitstream
    if bitstream.chroma_location == LEFT_LOCATION:
        explicit = replace(explicit, chroma_location=UNKNOWN_LOCATION)
    if codec == "dnxhd" and bitstream.matrix == BT709:
        explicit = replace(explicit, matrix=UNSPECIFIED)
    return explicit.fill_unspecified(container).fill_unspecified(bitstream)


def has_same_matrix(first: ColorTags, second: ColorTags) -> bool:
    """Compare two resolved colors. BT.601 has two code points."""
    return first.matrix == second.matrix or {first.matrix, second.matrix} == {_BT470BG, BT601}


def has_same_encoding(first: ColorTags, second: ColorTags) -> bool:
    """Return whether two resolved colors store the same RGB value as the same samples."""
    return has_same_matrix(first, second) and first.range == second.range


def get_peak_value(sample_format: SampleFormat) -> float:
    """Return the sample value of full-range white and of opaque alpha."""
    return 1.0 if sample_format.is_float else 2.0**sample_format.depth - 1


@cache
def compute_rgb_matrices(sample_format: SampleFormat, color_tags: ColorTags) -> tuple[np.ndarray, np.ndarray]:
    """Return the affine float32 (3, 4) maps from samples to RGB and from RGB to samples.

    `color_tags` must be resolved. A gray pixel is treated as three equal samples.
    """
    red_weight, blue_weight = _LUMA_WEIGHTS.get(color_tags.matrix, _BT2020_LUMA_WEIGHTS)
    luma_weights = np.array([red_weight, 1 - red_weight - blue_weight, blue_weight])
    depth_scale = 2.0 ** (sample_format.depth - 8)
    is_limited = color_tags.range == LIMITED and not sample_format.is_float
    black_level, gain, chroma_gain = (
        (16 * depth_scale, 219 * depth_scale, 224 * depth_scale)
        if is_limited
        else (0, get_peak_value(sample_format), get_peak_value(sample_format))
    )
    from_rgb = np.eye(4)
    if sample_format.model == "yuv":
        rgb_to_yuv = np.array(
            [
                luma_weights,
                ([0, 0, 1] - luma_weights) / (2 - 2 * blue_weight),
                ([1, 0, 0] - luma_weights) / (2 - 2 * red_weight),
            ]
        )
        if color_tags.matrix == YCGCO:
            rgb_to_yuv = np.array([[0.25, 0.5, 0.25], [-0.25, 0.5, -0.25], [0.5, 0, -0.5]])
        from_rgb[:3, :3] = rgb_to_yuv * [[gain], [chroma_gain], [chroma_gain]]
        from_rgb[:3, 3] = black_level, 128 * depth_scale, 128 * depth_scale
    else:
        from_rgb[:3, :3] *= gain
        from_rgb[:3, 3] = black_level
    to_rgb = np.linalg.inv(from_rgb)
    if sample_format.model == "grey":
        from_rgb[:3, :3] = luma_weights * gain
    return to_rgb[:3].astype(np.float32), from_rgb[:3].astype(np.float32)
