"""Selection of the clip class for a path."""

from fractions import Fraction
from os import PathLike
from pathlib import Path

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.decode.image_clip import IMAGE_SUFFIXES, ImageClip, detect_image_codec
from vinpaint.media.decode.sequence_pattern import list_sequence_files
from vinpaint.media.decode.video_clip import VideoClip
from vinpaint.media.ffmpeg_io import read_input_bytes
from vinpaint.media.formats import png, tiff
from vinpaint.media.size_limit import DEFAULT_SIZE_LIMIT, SizeLimit


def open_clip(
    path: str | PathLike[str], fps: Fraction | None = None, size_limit: SizeLimit = DEFAULT_SIZE_LIMIT
) -> Clip:
    """Open a video, one image, or a directory or pattern of images. `fps` applies to sources without timestamps."""
    path = Path(path)
    if (files := list_sequence_files(path)) is not None:
        if not files:
            raise InputError(
                f"{path} has no images ({', '.join(sorted(IMAGE_SUFFIXES))})"
                if path.is_dir()
                else f"no file matches {path}"
            )
        return ImageClip(files, fps, size_limit)
    return ImageClip([path], fps, size_limit) if is_still_image(path) else VideoClip(path, fps, size_limit)


def is_still_image(path: Path) -> bool:
    """Return whether the file `path` is one image rather than a video. A multi-page TIFF raises InputError."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return False
    data = read_input_bytes(path)
    codec = detect_image_codec(path, data)
    if codec == "tiff" and tiff.read_header(path, data).has_more_pages:
        raise InputError(f"{path} has several pages; give them as a directory of numbered images")
    return not (codec == "png" and any(kind == b"acTL" for kind, _ in png.iter_chunks(data)))
