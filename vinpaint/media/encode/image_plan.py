"""Planning and writing of a directory of images, or of a single image."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.clip import Clip
from vinpaint.media.decode.image_clip import detect_image_codec
from vinpaint.media.decode.sequence_pattern import parse_sequence_pattern
from vinpaint.media.decode.video_clip import VideoClip
from vinpaint.media.encode.copying.image_files import is_copyable_image
from vinpaint.media.encode.image_encoder import IMAGE_CODECS, encode_image, list_image_losses, select_image_pixel_format
from vinpaint.media.encode.image_metadata import find_metadata_notices, has_same_dpx_layout
from vinpaint.media.encode.output_plan import EncoderOptions, FrameSink, OutputPlan
from vinpaint.media.encode.track_plan import plan_tracks
from vinpaint.media.ffmpeg_io import open_input, read_input_bytes
from vinpaint.media.pixel_formats import get_sample_format
from vinpaint.utils.threads import DEFAULT_THREAD_COUNT

_SUFFIXES = {"png": ".png", "tiff": ".tif", "dpx": ".dpx", "exr": ".exr", "bmp": ".bmp", "targa": ".tga"}
_MIN_INDEX_DIGITS = 5
_MAX_PENDING_WRITES = 2 * DEFAULT_THREAD_COUNT


class ImagePlan(OutputPlan):
    """An output of lossless images in display orientation. `target` is a directory, a pattern or the only image."""

    def __init__(
        self, clip: Clip, target: Path, is_directory: bool, requested: EncoderOptions, frame_range: range
    ) -> None:
        super().__init__(target, frame_range)
        if requested.crf is not None or requested.preset is not None:
            raise InputError(f"crf and preset are for video, but {target} is written as lossless images")
        if requested.codec is not None and requested.codec not in _SUFFIXES:
            raise InputError(f"images are written as {', '.join(_SUFFIXES)}, not as {requested.codec!r}")
        self._clip = clip
        if is_directory:
            self.file_names = _create_file_names(clip, frame_range, requested.codec)
            self._names = self.file_names
        elif pattern := parse_sequence_pattern(target):
            self.file_names = pattern.list_output_names(clip.image_files, frame_range)
            self._names = self.file_names
        elif len(frame_range) == 1:
            self._names = [target.name]
        else:
            raise InputError(
                f"{target} is one image, but there are {len(frame_range)} frames; name a directory or a video"
            )
        source_codecs = {IMAGE_CODECS.get(file.suffix.lower()) for file in clip.image_files}
        self.allows_copying = (
            _get_codec(self._names[0]) in source_codecs and clip.orientation.is_upright and not requested.reencode
        )
        source_format = clip.frame_format.sample_format
        for codec in sorted({_get_codec(name) for name in self._names}):
            output_format = get_sample_format(select_image_pixel_format(codec, source_format))
            if output_format != source_format:
                if requested.lossless:
                    raise InputError(f"{codec} cannot hold {source_format} bit for bit; use .mkv, or drop lossless")
                self.notices.append(f"the source's {source_format} is written as {output_format}")
            if losses := list_image_losses(clip, codec):
                self.notices.append(f"the {codec} output does not carry {', '.join(losses)}")
        self.notices += find_metadata_notices(
            clip.image_files[frame_range.start : frame_range.stop], map(_get_codec, self._names)
        )
        if clip.image_files and _loses_dpx_header(clip, frame_range.start, _get_codec(self._names[0])):
            self.notices.append("the DPX header, with its timecode, is not carried: the pixel packing changes")
        if isinstance(clip, VideoClip):
            # Encoding one frame raises any conversion error before rendering starts.
            encode_image(clip.read_frame(0).av_frame, clip.frame_format, _get_codec(self._names[0]), None)
            with open_input(clip.path) as source:
                self.notices += plan_tracks(source, clip.stream_index, None)[1]

    def _select_copied_frames(self, is_unchanged: np.ndarray) -> Iterator[int]:
        clip = self._clip
        follows_copy = True
        for index, name in zip(self.frames, self._names, strict=True):
            if not is_unchanged[index]:
                continue
            is_copyable = is_copyable_image(clip.image_files[index], _get_codec(name), clip.width, clip.height)
            if is_copyable:
                yield index
            elif follows_copy:
                clip.read_frame(index)  # If it is damaged or has another size, this raises before the fill starts.
            follows_copy = is_copyable

    @contextmanager
    def _open_sink(self, path: Path) -> Iterator[FrameSink]:
        def write_image(av_frame: av.VideoFrame | None, output_index: int) -> None:
            name = self._names[output_index]
            source = self._clip.image_files[self.frames[output_index]] if self._clip.image_files else None
            if av_frame is None:
                assert source is not None
                data = read_input_bytes(source)
            else:
                data = encode_image(av_frame, self._clip.frame_format, _get_codec(name), source)
            (path / name if self.file_names else path).write_bytes(data)

        pool = ThreadPoolExecutor(DEFAULT_THREAD_COUNT)
        try:
            sink = _ThreadedSink(pool, write_image)
            yield sink
            sink.wait_for_writes(0)
        finally:
            pool.shutdown(cancel_futures=True)


class _ThreadedSink:
    """Calls `write_image` for each frame on `pool`, with a bounded number of pending writes. None is a copy."""

    def __init__(self, pool: ThreadPoolExecutor, write_image: Callable[[av.VideoFrame | None, int], None]) -> None:
        self._pool = pool
        self._write_image = write_image
        self._pending: deque[Future[None]] = deque()

    def copy_frame(self, output_index: int) -> None:
        self.write(None, output_index)

    def write(self, av_frame: av.VideoFrame | None, output_index: int) -> None:
        self._pending.append(self._pool.submit(self._write_image, av_frame, output_index))
        self.wait_for_writes(_MAX_PENDING_WRITES)

    def wait_for_writes(self, max_pending: int) -> None:
        while len(self._pending) > max_pending:
            self._pending.popleft().result()


def _loses_dpx_header(clip: Clip, index: int, output_codec: str) -> bool:
    source = clip.image_files[index]
    if output_codec != "dpx" or detect_image_codec(source, source_data := read_input_bytes(source)) != "dpx":
        return False
    return not has_same_dpx_layout(
        encode_image(clip.read_frame(index).av_frame, clip.frame_format, "dpx", source), source_data
    )


def _get_codec(name: str) -> str:
    return IMAGE_CODECS[Path(name).suffix.lower()]


def _create_file_names(clip: Clip, frame_range: range, codec: str | None) -> list[str]:
    """Return the source's image names, or else zero-padded frame indices. A lossy source format becomes PNG."""
    suffix = _SUFFIXES[codec or ("exr" if clip.frame_format.sample_format.is_float else "png")]
    if not clip.image_files:
        return [f"{index:0{max(len(str(clip.frame_count - 1)), _MIN_INDEX_DIGITS)}}{suffix}" for index in frame_range]
    names = []
    for file in clip.image_files[frame_range.start : frame_range.stop]:
        source_codec = IMAGE_CODECS.get(file.suffix.lower())
        names.append(file.name if source_codec and codec in (None, source_codec) else file.stem + suffix)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} images of the source would all be written as {name}")
    return names
