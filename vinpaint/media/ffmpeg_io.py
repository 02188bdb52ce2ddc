"""Opening files for FFmpeg with a restricted set of protocols and demuxers, and reporting FFmpeg's errors."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import av
import av.logging
from av.container import InputContainer, OutputContainer

from vinpaint.errors import InputError
from vinpaint.media.size_limit import DEFAULT_SIZE_LIMIT, SizeLimit

# Demuxers that read the one file they are given. Playlists (hls, concat, sdp, image2, mlv, ...) are not among them.
_VIDEO_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,mxf,gxf,lxf,flv,asf,ogg,nut,rm,wtv,dv,ivf,gif,apng,yuv4mpegpipe,cine,ser,dhav,bink,"
    "smk,flic,h261,h263,h264,hevc,vvc,m4v,mpegvideo,vc1,dirac,dnxhd,obu,av1,mjpeg,mpjpeg,jpeg_pipe,png_pipe"
)
# Allowed only so that the error can state that the file has no video.
_AUDIO_DEMUXERS = "wav,w64,mp3,aac,flac,aiff,caf,ac3,eac3,dts,au,amr,wv,ape"
_INPUT_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": f"{_VIDEO_DEMUXERS},{_AUDIO_DEMUXERS}"}


def _to_av_file(file: Path | BinaryIO) -> str | BinaryIO:
    """Return the argument for `av.open`. The "file:" prefix stops "http:x" or "concat:a|b" selecting a protocol."""
    return f"file:{file.absolute()}" if isinstance(file, Path) else file


def read_input_bytes(path: Path, max_bytes: int = -1) -> bytes:
    """Return up to `max_bytes` of `path` (default: all). Raise InputError unless it is a non-empty regular file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a regular file")
        with path.open("rb") as file:
            data = file.read(max_bytes)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist (inputs are local files and directories)") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not data:
        raise InputError(f"{path} is empty")
    return data


def open_input(file: Path | BinaryIO, size_limit: SizeLimit = DEFAULT_SIZE_LIMIT) -> InputContainer:
    """Open a container. FFmpeg decodes its first frames to probe it, but allocates none beyond `size_limit`."""
    decoder_options = {"max_pixels": str(size_limit.decoder_max_pixels)}
    try:
        return av.open(_to_av_file(file), "r", options=decoder_options, container_options=_INPUT_OPTIONS)
    except av.error.ArgumentError:
        raise InputError(f"{file} is not a self-contained video file (playlists are never followed)") from None
    except av.FFmpegError as error:
        raise InputError(f"{file} is not a video that can be read: {describe_error(error)}") from None


def open_output(file: Path | BinaryIO, muxer: str, options: dict[str, str]) -> OutputContainer:
    return av.open(_to_av_file(file), "w", format=muxer, container_options=options)


def describe_error(error: Exception) -> str:
    """Return FFmpeg's log message for `error`, or else its error string, without the file name."""
    if not isinstance(error, av.FFmpegError):
        return str(error)
    log: Any = error.log  # (level, component, message), which PyAV's stubs misdeclare.
    return str(log[2] if log else error.strerror).strip().rstrip(".")


@contextmanager
def capture_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect the (level, component, message) of each error that FFmpeg logs on this thread."""
    level = av.logging.get_level()
    skip_repeated = av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as records:
            yield records
    finally:
        av.logging.set_skip_repeated(skip_repeated)
        av.logging.set_level(level)


@contextmanager
def enable_error_details() -> Iterator[None]:
    """Attach FFmpeg's log message to its exceptions, most of which otherwise say only "Invalid argument".

    Do not run threaded decoders in this context: PyAV's log callback can crash when their threads call it.
    """
    level = av.logging.get_level()
    av.logging.set_level(av.logging.PANIC if level is None else level)
    try:
        yield
    finally:
        av.logging.set_level(level)
