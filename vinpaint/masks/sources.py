"""Read masks from an image, a directory of images, a video or an array."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from vinpaint.errors import InputError
from vinpaint.masks.binarization import binarize_samples
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import IMAGE_SUFFIXES, Clip, Frame
from vinpaint.media.color import ColorTags
from vinpaint.media.conversion import make_editable
from vinpaint.media.decode.image_clip import decode_image, detect_image_codec
from vinpaint.media.decode.opening import is_still_image
from vinpaint.media.decode.sequence_pattern import list_sequence_files
from vinpaint.media.decode.stream_end import INCOMPLETE_PACKET_NOTICE
from vinpaint.media.decode.video_clip import VideoClip
from vinpaint.media.ffmpeg_io import read_input_bytes
from vinpaint.media.pixel_formats import get_component_views, get_sample_format
from vinpaint.media.size_limit import SizeLimit
from vinpaint.utils.geometry import Rect

type MaskReader = Callable[[], tuple[str, np.ndarray]]
"""Decodes one mask, on any thread. Returns its name for messages, and a bool (H, W) array in display orientation."""

_LOSSLESS_VIDEO_CODECS = frozenset(
    {"apng", "ffv1", "ffvhuff", "gif", "huffyuv", "lagarith", "magicyuv", "png", "qtrle", "rawvideo", "tiff", "utvideo"}
)
_NEUTRAL_CHROMA_TOLERANCE = 6
"""The maximum 8-bit distance from `_NEUTRAL_CHROMA_LEVEL` in a frame that counts as gray."""
_NEUTRAL_CHROMA_LEVEL = 128
_MAX_CHANNEL_COUNT = 4
_MIN_STEM_DIGITS = 5
_STILL_MASK_COPY_COUNT = 6
"""The peak number of arrays of the decoded size during the binarization of one image."""


@dataclass(frozen=True)
class MaskSource:
    """An opened mask input. `name` identifies it in messages."""

    name: str
    files: Sequence[Path]
    frame_count: int | None
    """None for a static mask, which applies to every frame."""
    iter_readers: Callable[[], Generator[MaskReader | None]]
    """Yields a reader per frame, or None for a frame that is known to equal the previous one."""


def open_mask(mask: Path | np.ndarray, clip: Clip) -> MaskSource:
    """Open `mask` for `clip`. Raise `InputError` if it is unreadable."""
    if isinstance(mask, np.ndarray):
        return _open_mask_array(mask, clip)
    if (files := list_sequence_files(mask)) is not None:
        if not files and not mask.is_dir():
            raise InputError(f"no file matches the mask {mask}")
        if not files:
            raise InputError(f"the mask directory {mask} has no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
        return MaskSource(str(mask), files, len(files), partial(_iter_image_readers, files, clip.size_limit))
    if is_still_image(mask):
        size_limit = replace(clip.size_limit, frame_count=_STILL_MASK_COPY_COUNT)
        decode_image(mask, size_limit, as_mask=True)  # An unreadable mask is rejected before the job starts.
        return MaskSource(str(mask), [mask], None, partial(_iter_image_readers, [mask], size_limit))
    video = VideoClip(mask, size_limit=clip.size_limit)
    if INCOMPLETE_PACKET_NOTICE in video.notices:
        raise InputError(f"the mask {mask} is truncated: it ends inside a packet")
    frame_count = video.frame_count if video.frame_count > 1 else None
    if (video.width, video.height) == (clip.width, clip.height):
        video.orientation = video.orientation.uncropped  # It matches the clip pixel for pixel, border included.
    return MaskSource(str(mask), video.input_files, frame_count, partial(_iter_video_readers, video))


def list_mask_stems(clip: Clip) -> list[str]:
    """Return the stem of each frame's saved mask: that of its source image, or else its zero-padded index."""
    stems = [file.stem for file in clip.input_files]
    if len(set(stems)) == clip.frame_count:
        return stems
    digit_count = max(len(str(clip.frame_count - 1)), _MIN_STEM_DIGITS)
    return [f"{index:0{digit_count}}" for index in range(clip.frame_count)]


def resolve_mask_range(source: MaskSource, clip: Clip, span: range) -> range:
    """Return the frames to which `source` applies: all, or `span`. Raise `InputError` if it matches neither."""
    if source.frame_count is None or source.frame_count == clip.frame_count:
        return range(clip.frame_count)
    clip_stems = list_mask_stems(clip)
    stems = [file.stem for file in source.files]
    start = clip_stems.index(stems[0]) if stems and stems[0] in clip_stems else 0
    # Other programs number any range from 0 or 1, so only a later start identifies the frames.
    has_frame_names = start > 1 and clip_stems[start : start + source.frame_count] == stems
    if source.frame_count == len(span) and not (has_frame_names and start != span.start):
        return span
    message = f"the mask {source.name} has {source.frame_count} frames, but the clip has {clip.frame_count}"
    if has_frame_names:
        message += f", and the mask's files are named after frames {start} to {start + source.frame_count - 1}"
    if len(span) < clip.frame_count:
        message += f"; --start and --end select the {len(span)} frames from {span[0]} to {span[-1]}"
    raise InputError(message)


def _iter_image_readers(files: Sequence[Path], size_limit: SizeLimit) -> Generator[MaskReader | None]:
    previous_data = None
    for file in files:
        data = read_input_bytes(file)
        yield None if data == previous_data else partial(_read_image, file, _is_lossy_image(file, data), size_limit)
        previous_data = data


def _is_lossy_image(file: Path, data: bytes) -> bool:
    codec = detect_image_codec(file, data)
    return codec == "jpeg" or (codec == "webp" and b"VP8L" not in data)


def _read_image(file: Path, lossy: bool, size_limit: SizeLimit) -> tuple[str, np.ndarray]:
    av_frame = decode_image(file, size_limit, as_mask=True)
    samples = _read_samples(Frame(make_editable(av_frame), ColorTags.from_av(av_frame), 0))
    mask = binarize_samples(samples, lossy=lossy)
    if av_frame.format.has_palette and mask.all() == mask.any() and samples.min() < 255:
        # The colors give a uniform mask, so the labels are the palette indices.
        indices = av_frame.to_ndarray()[0]
        mask = mask if indices.all() else indices > 0
    return str(file), mask


def _iter_video_readers(video: VideoClip) -> Generator[MaskReader | None]:
    with closing(video.iter_frames()) as frames:
        for frame in frames:
            if video.concealed_indices:
                raise InputError(f"the mask {video.path} is damaged at frame {min(video.concealed_indices)}")
            yield partial(_read_video_frame, video, frame)


def _read_video_frame(video: VideoClip, frame: Frame) -> tuple[str, np.ndarray]:
    mask = binarize_samples(_read_samples(frame), lossy=video.codec not in _LOSSLESS_VIDEO_CODECS)
    return str(video.path), video.orientation.to_display(mask)


def _read_samples(frame: Frame) -> np.ndarray:
    """Return the gray or RGB samples of `frame`, with any alpha, scaled to the full range of their dtype."""
    sample_format = get_sample_format(frame.av_frame.format.name)
    if sample_format.model != "yuv":
        return frame.to_array() << (16 - sample_format.depth) if 8 < sample_format.depth < 16 else frame.to_array()
    # Luma is far cheaper than RGB, but a blue or dark red label has almost none.
    chroma = get_component_views(frame.av_frame)[1:3]
    extremes = (int(extreme) >> (sample_format.depth - 8) for plane in chroma for extreme in (plane.min(), plane.max()))
    if not sample_format.has_alpha and all(
        abs(extreme - _NEUTRAL_CHROMA_LEVEL) <= _NEUTRAL_CHROMA_TOLERANCE for extreme in extremes
    ):
        return frame.compute_luma(1)
    return frame.read(Rect(0, 0, frame.width, frame.height))


def _open_mask_array(masks: np.ndarray, clip: Clip) -> MaskSource:
    has_channels = (
        masks.ndim > 2
        and masks.shape[-1] <= _MAX_CHANNEL_COUNT
        and masks.shape[-2:] != DisplayGeometry(clip).size[::-1]
    )
    axis_count = masks.ndim - has_channels
    if masks.dtype.kind not in "buif" or axis_count not in (2, 3) or not masks.size:
        raise InputError(f"a mask array must hold numbers as (H, W) or (T, H, W), not {masks.dtype} as {masks.shape}")
    frames = masks[None] if axis_count == 2 else masks

    def read_mask(frame: np.ndarray) -> tuple[str, np.ndarray]:
        return "array", binarize_samples(frame, lossy=False)

    frame_count = len(frames) if len(frames) > 1 else None
    return MaskSource("array", [], frame_count, lambda: (partial(read_mask, frame) for frame in frames))
