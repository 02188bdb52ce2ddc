"""Listing and decoding of still images, and the clip that consists of them."""

import re
from collections.abc import Generator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.ffmpeg_io import describe_error, read_input_bytes
from vinpaint.media.formats import exr, tiff
from vinpaint.media.formats.image_headers import read_image_size
from vinpaint.media.frame import Frame
from vinpaint.media.frame_format import FrameFormat
from vinpaint.media.pixel_formats import array_to_av_frame
from vinpaint.media.size_limit import DEFAULT_SIZE_LIMIT, SizeLimit
from vinpaint.media.timeline import Timeline
from vinpaint.utils.threads import map_in_threads

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".dpx", ".exr", ".bmp", ".tga", ".webp"})

# Formats are identified by signature, because file extensions are often wrong. Targa has no signature.
_SIGNATURES = {
    "png": (b"\x89PNG",),
    "jpeg": (b"\xff\xd8",),
    "tiff": (b"II*\0", b"MM\0*"),
    "dpx": (b"SDPX", b"XPDS"),
    "exr": (b"v/1\x01",),
    "bmp": (b"BM",),
    "webp": (b"RIFF",),
}


def list_numbered_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in numeric order (2 before 10), without hidden files and other types."""
    try:
        image_paths = [path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES]
    except OSError as error:
        raise InputError(f"cannot read the directory {directory}: {error.strerror}") from None
    return sorted(
        (path for path in image_paths if not path.name.startswith(".") and not path.is_dir()), key=_get_natural_sort_key
    )


def _get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def detect_image_codec(path: Path, data: bytes) -> str:
    """Return the format of the image `path`, whose content starts with `data`, or raise InputError."""
    for codec, signatures in _SIGNATURES.items():
        if data.startswith(signatures):
            return codec
    if path.suffix.lower() == ".tga":
        return "targa"
    raise InputError(f"{path} is not an image that can be read")


def decode_image(path: Path, size_limit: SizeLimit = DEFAULT_SIZE_LIMIT, as_mask: bool = False) -> av.VideoFrame:
    """Decode an image whose header is within `size_limit`. `as_mask` affects which channels of an EXR are read."""
    data = read_input_bytes(path)
    codec = detect_image_codec(path, data)
    size_limit.validate(path, *read_image_size(path, data, codec))
    if codec in ("jpeg", "webp") or (codec == "tiff" and tiff.read_header(path, data).needs_opencv):
        return _decode_with_opencv(path, data, codec)
    if codec == "exr":
        return _decode_exr(path, data, size_limit, as_mask)
    frame = _decode_with_ffmpeg(path, data, codec, size_limit)
    if codec == "png" and data.rfind(b"IEND") < 0:
        raise InputError(f"{path} is truncated or damaged")
    return frame


def _decode_with_ffmpeg(path: Path, data: bytes, codec: str, size_limit: SizeLimit) -> av.VideoFrame:
    decoder = av.Codec(codec).create("video")
    decoder.thread_count = 1
    decoder.options["max_pixels"] = str(size_limit.decoder_max_pixels)
    # A packet allocated by FFmpeg has the padding that decoders read into.
    packet: av.Packet = av.Packet(len(data))
    packet.update(data)
    try:
        frames = decoder.decode(packet)
    except av.error.PatchWelcomeError:
        raise InputError(f"{path} uses a compression or sample layout that FFmpeg's {codec} decoder lacks") from None
    except av.FFmpegError as error:
        raise InputError(f"{path} is truncated or damaged: {describe_error(error)}") from None
    if not frames:
        raise InputError(f"{path} is truncated or damaged")
    return frames[0]


def _decode_exr(path: Path, data: bytes, size_limit: SizeLimit, as_mask: bool) -> av.VideoFrame:
    parts = exr.read_parts(data)
    exr.validate_chunks(path, data, parts)
    channels = exr.select_channels(path, parts, as_mask)
    if exr.can_decode_with_ffmpeg(parts, channels):
        return _decode_with_ffmpeg(path, data, "exr", size_limit)
    return exr.decode_channels(path, data, parts, channels, size_limit)


def _decode_with_opencv(path: Path, data: bytes, codec: str) -> av.VideoFrame:
    """Decode `data` with OpenCV, which applies a JPEG's EXIF orientation and matches other programs' RGB."""
    if codec == "webp" and data[30:34] == b"ANIM":
        raise InputError(f"{path} is an animated WebP, which cannot be read")
    flags = cv2.IMREAD_ANYCOLOR if codec == "jpeg" else cv2.IMREAD_UNCHANGED
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        raise InputError(f"{path} cannot be decoded: {error.err}") from None
    if image is None:
        raise InputError(f"{path} is truncated or damaged")
    return array_to_av_frame(swap_red_and_blue(np.atleast_3d(image)))


def swap_red_and_blue(image: np.ndarray) -> np.ndarray:
    """Convert a (height, width, channels) `image` between BGR(A) and RGB(A). Gray is returned unchanged."""
    code = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}.get(image.shape[2])
    return image if code is None else cv2.cvtColor(image, code)


def probe_image_format(path: Path, size_limit: SizeLimit) -> FrameFormat:
    """Decode the image `path` and return its format, including the ICC profile of a JPEG or WebP."""
    frame_format = FrameFormat.from_av_frame(decode_image(path, size_limit))
    data = read_input_bytes(path)
    if detect_image_codec(path, data) in ("jpeg", "webp"):
        _, metadata_types, blocks = cv2.imdecodeWithMetadata(
            np.frombuffer(data, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8
        )
        for metadata_type, block in zip(metadata_types, blocks, strict=True):
            if metadata_type == cv2.IMAGE_METADATA_ICCP:
                frame_format = replace(frame_format, side_data={"ICC_PROFILE": block.tobytes()})
    return frame_format


class ImageClip(Clip):
    """A clip with one image file per frame."""

    def __init__(
        self, files: list[Path], fps: Fraction | None = None, size_limit: SizeLimit = DEFAULT_SIZE_LIMIT
    ) -> None:
        # Optimisers store a black or flat frame with fewer channels or bits, so the largest file sets the format.
        largest_file = max(files, key=lambda file: file.stat().st_size if file.exists() else float("inf"))
        super().__init__(probe_image_format(largest_file, size_limit), Timeline.from_rate(len(files), fps), files)
        self.image_files = files
        self.size_limit = size_limit
        patterns = {re.sub(r"\d+", "0", file.stem.casefold()): file.name for file in files}
        if len(patterns) > 1:
            first_name, second_name, *_ = patterns.values()
            self.notices.append(f"images named in different ways ({first_name}, {second_name}) are read as one clip")

    def _decode_frames(self, frame_range: range) -> Generator[Frame]:
        return map_in_threads(self._decode_frame, frame_range)

    def _decode_frame(self, index: int) -> Frame:
        file = self.image_files[index]
        av_frame = self.frame_format.conform_frame(decode_image(file, self.size_limit), str(file))
        return Frame(av_frame, self.frame_format.color_tags, index)
