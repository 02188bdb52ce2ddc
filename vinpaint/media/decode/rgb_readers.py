"""Conversion of whole frames to integer RGB in display orientation, for metrics, detection and previews."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cache

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.media.clip import Clip
from vinpaint.media.color import HLG_TRANSFER, LINEAR_TRANSFER, PQ_TRANSFER
from vinpaint.media.conversion import convert_frame, downscale_frame
from vinpaint.media.frame import Frame
from vinpaint.media.pixel_formats import av_frame_to_array, get_component_views
from vinpaint.utils.geometry import Rect

_BAND_ROWS = 32  # Few enough for the floats to stay in the cache.
_BACKGROUND_LEVEL = 0.5  # The gray level behind transparent pixels.
_BICUBIC_RADIUS = 2  # In chroma samples.

_DIFFUSE_WHITE_NITS = 203  # ITU-R BT.2408.
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
_DISPLAY_GAMMA = 2.2
# Linear light above this level, with diffuse white at 1, is compressed.
_TONE_MAP_KNEE = 0.5
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)

_PREFETCH_FRAME_COUNT = 4
# Reverse iteration decodes forwards in chunks of this many output bytes, but no fewer than this many frames.
_REVERSE_CHUNK_BYTES = 100e6
_MIN_REVERSE_CHUNK_FRAMES = 8


class RgbReader:
    """Converts frames of `clip` for comparison with `compared_clips`: to 8 bits if all have 8, and otherwise to 16.

    Chroma is repeated over its block unless `interpolate` is set or the clips differ in subsampling.
    """

    def __init__(self, clip: Clip, compared_clips: Sequence[Clip] = (), *, interpolate: bool = False) -> None:
        self.clip = clip
        self.size = clip.orientation.get_display_size(clip.width, clip.height)
        self.is_16_bit = any(source.frame_format.sample_format.depth > 8 for source in (clip, *compared_clips))
        has_mixed_subsampling = any(other.chroma_block != clip.chroma_block for other in compared_clips)
        self.interpolates = clip.chroma_block != (1, 1) and (interpolate or has_mixed_subsampling)

    def read_rgb(self, frame: Frame) -> np.ndarray:
        """Return `frame` as (H, W, 3) integers, clipped to the nominal range and composited over mid-gray."""
        if self.interpolates:
            pixel_formats = ("rgb48le", "rgba64le") if self.is_16_bit else ("rgb24", "rgba")
            color_tags = self.clip.frame_format.color_tags
            frame = Frame(
                convert_frame(frame.av_frame, color_tags, pixel_formats[frame.channels - 3]), color_tags, frame.index
            )
        is_target_format = frame.av_frame.format.name == ("rgb48le" if self.is_16_bit else "rgb24")
        return self.clip.orientation.to_display(
            av_frame_to_array(frame.av_frame).copy() if is_target_format else self._convert_in_bands(frame)
        )

    def read_luma(self, frame: Frame) -> np.ndarray:
        """Return the stored luma samples of a YUV `frame` in display orientation."""
        return self.clip.orientation.to_display(get_component_views(frame.av_frame)[0].copy())

    def expand_to_chroma_support(self, mask: np.ndarray) -> np.ndarray:
        """Add to `mask` (display orientation) the pixels that depend on a chroma sample which it covers."""
        block_height, block_width = self.clip.chroma_block
        if self.clip.chroma_block == (1, 1):
            return mask
        block_height *= 2 if self.clip.interlaced and block_height > 1 else 1
        stored_mask = self.clip.orientation.to_stored(mask).view(np.uint8)
        blocks = cv2.dilate(stored_mask, np.ones((block_height, block_width), np.uint8), anchor=(0, 0))[
            ::block_height, ::block_width
        ].view(bool)
        blocks = dilate(blocks, _BICUBIC_RADIUS) if self.interpolates else blocks
        support = cv2.resize(
            blocks.view(np.uint8), None, fx=block_width, fy=block_height, interpolation=cv2.INTER_NEAREST
        ).view(bool)
        return self.clip.orientation.to_display(support[: self.clip.height, : self.clip.width])

    def _convert_in_bands(self, frame: Frame) -> np.ndarray:
        out = np.empty((frame.height, frame.width, 3), np.uint16 if self.is_16_bit else np.uint8)
        peak, depth = (65535, cv2.CV_16U) if self.is_16_bit else (255, cv2.CV_8U)
        for top in range(0, frame.height, _BAND_ROWS):
            rect = Rect(0, top, frame.width, min(_BAND_ROWS, frame.height - top))
            band = frame.read(rect)
            if frame.channels == 4:
                band = (band[..., :3].clip(0, 1) - _BACKGROUND_LEVEL) * band[..., 3:].clip(0, 1) + _BACKGROUND_LEVEL
            elif self.clip.frame_format.sample_format.is_float:
                band = band.clip(0, 1)
            cv2.addWeighted(band, peak, band, 0, 0, out[rect.slices], depth)
        return out


class SdrReader:
    """Converts frames to uint8 SDR RGB in display orientation, downscaled to at most `max_pixels`.

    `size` is the (width, height) of the result. The sample aspect ratio is not applied.
    """

    def __init__(self, clip: Clip, max_pixels: float = np.inf) -> None:
        self.clip = clip
        self._reader = RgbReader(clip)
        scale = min(np.sqrt(max_pixels / np.prod(self._reader.size)), 1)
        width, height = (max(round(side * scale), 1) for side in self._reader.size)
        self.size = width, height

    def convert_frame(self, frame: Frame) -> np.ndarray:
        """Return `frame` as a (height, width, 3) image. HDR and linear input is tone-mapped."""
        frame_format = self.clip.frame_format
        is_downscaled = self.size != self._reader.size
        # Scaling first leaves far fewer pixels to convert, but a crop is measured at full size.
        if is_downscaled and frame_format.sample_format.model == "yuv" and not any(self.clip.orientation.crop):
            width, height = self.size[::-1] if self.clip.orientation.transposed else self.size
            frame = Frame(downscale_frame(frame.av_frame, width, height), frame_format.resolved_color_tags, frame.index)
        rgb = self._reader.read_rgb(frame)
        transfer = frame_format.color_tags.transfer
        if self.size != rgb.shape[1::-1]:
            rgb = cv2.resize(rgb, self.size, interpolation=cv2.INTER_AREA)
        peak = np.iinfo(rgb.dtype).max
        if transfer not in (LINEAR_TRANSFER, PQ_TRANSFER, HLG_TRANSFER):
            return cv2.convertScaleAbs(rgb, alpha=255 / peak) if self._reader.is_16_bit else rgb
        linear = _create_linear_lookup_table(transfer, peak)[rgb]
        if transfer != LINEAR_TRANSFER:
            linear = cv2.transform(linear, _BT2020_TO_BT709).clip(0)
            excess = (linear - _TONE_MAP_KNEE).clip(0)
            linear -= excess * excess / (excess + 1 - _TONE_MAP_KNEE)  # The slope is 1 at the knee, and the limit is 1.
        return cv2.convertScaleAbs(cv2.pow(linear, 1 / _DISPLAY_GAMMA), alpha=255)

    def iter_images(self, frame_range: range) -> Generator[np.ndarray]:
        """Yield the converted frames of `frame_range`, whose step is positive or -1."""
        if frame_range.step > 0:
            with closing(self.clip.prefetch_frames(frame_range, _PREFETCH_FRAME_COUNT)) as frames:
                yield from map(self.convert_frame, frames)
            return
        chunk_length = max(int(_REVERSE_CHUNK_BYTES / (3 * self.size[0] * self.size[1])), _MIN_REVERSE_CHUNK_FRAMES)
        for start in range(0, len(frame_range), chunk_length):
            yield from reversed(list(self.iter_images(frame_range[start : start + chunk_length][::-1])))


@cache
def _create_linear_lookup_table(transfer: int, peak: int) -> np.ndarray:
    """Return the linear light of each code value up to `peak`, with diffuse white at 1.

    The literals are the constants of the PQ and HLG transfer functions in ITU-R BT.2100.
    """
    signal = np.linspace(0, 1, peak + 1)
    if transfer == PQ_TRANSFER:
        power = signal ** (1 / 78.84375)
        signal = (
            10000
            / _DIFFUSE_WHITE_NITS
            * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.159301758)
        )
    elif transfer == HLG_TRANSFER:
        scene_light = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
        signal = _HLG_PEAK_NITS / _DIFFUSE_WHITE_NITS * scene_light**_HLG_SYSTEM_GAMMA
    return signal.astype(np.float32)
