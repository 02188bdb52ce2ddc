"""Deliver the frames of a clip as JPEG images: exact ones on demand, and small proxies for scrubbing."""

import math
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Lock, Thread

import cv2
import numpy as np

from vinpaint.errors import VinpaintError
from vinpaint.media import Clip, Frame
from vinpaint.media.decode.frame_cursor import FrameCursor
from vinpaint.media.decode.rgb_readers import SdrReader

_MAX_FRAME_PIXELS = 4096 * 2160
_FRAME_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 94),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)
_MAX_CACHE_BYTES = 64 * 2**20
_BACKWARD_CHUNK_FRAMES = 20
"""A step backward caches this many frames, so that the next steps need no seek."""
_IDLE_DELAY_SECONDS = 0.5

_MAX_PROXY_PIXELS = 640 * 360
_PROXY_JPEG_OPTIONS = cv2.IMWRITE_JPEG_QUALITY, 70
_MAX_PROXY_COUNT = 20_000
"""Bounds the proxy file at about 500 MB. A longer clip has a proxy for every n-th frame."""
_MAX_KEY_PROXY_COUNT = 400
_PAUSE_POLL_SECONDS = 0.1


def _encode_jpeg(reader: SdrReader, frame: Frame, options: tuple[int, ...]) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(reader.convert_frame(frame), cv2.COLOR_RGB2BGR), options)[1].tobytes()


class FrameCache:
    """Exact frames in display orientation. It keeps one open decoder and at most `_MAX_CACHE_BYTES` of images."""

    def __init__(self, clip: Clip) -> None:
        self._reader = SdrReader(clip, _MAX_FRAME_PIXELS)
        self._lock = Lock()
        self._images = OrderedDict[int, bytes]()
        self._cached_bytes = 0
        self._cursor = FrameCursor(clip)
        self._requested_index = 0
        self._idle_time = 0.0

    @property
    def is_in_use(self) -> bool:
        """Whether a frame is being read, or was within `_IDLE_DELAY_SECONDS`, as during playback."""
        return self._lock.locked() or time.monotonic() < self._idle_time

    def read_image(self, index: int) -> bytes:
        with self._lock:
            is_stepping_back = 0 < self._requested_index - index <= _BACKWARD_CHUNK_FRAMES
            self._requested_index = index
            if index not in self._images:
                chunk = range(index + 1)[-_BACKWARD_CHUNK_FRAMES if is_stepping_back else -1 :]
                self._decode_frames(each for each in chunk if each not in self._images)
            self._images.move_to_end(index)
            image = self._images[index]
            while self._cached_bytes > _MAX_CACHE_BYTES:
                self._cached_bytes -= len(self._images.popitem(last=False)[1])
            self._idle_time = time.monotonic() + _IDLE_DELAY_SECONDS
            return image

    def close(self) -> None:
        with self._lock:
            self._cursor.close()

    def _decode_frames(self, indices: Iterable[int]) -> None:
        try:
            for index in indices:
                self._images[index] = _encode_jpeg(self._reader, self._cursor.read_frame(index), _FRAME_JPEG_OPTIONS)
                self._cached_bytes += len(self._images[index])
        except BaseException:
            self._cursor.close()  # A decoder that has raised yields no more frames.
            raise


class ProxyStore:
    """Small images in the file `path`, which a thread fills: first the key frames, then the frames between them.

    The second pass waits while `should_pause()` is true.
    """

    def __init__(self, clip: Clip, path: Path, should_pause: Callable[[], bool]) -> None:
        self._reader = SdrReader(clip, _MAX_PROXY_PIXELS)
        self._file = path.open("w+b")
        self._should_pause = should_pause
        self._lock = Lock()
        self._offsets = np.zeros(clip.frame_count, np.int64)
        self._sizes = np.zeros(clip.frame_count, np.int64)
        self._stop_event = Event()
        self._thread = Thread(target=self._store_all, daemon=True)
        self._thread.start()

    @property
    def is_complete(self) -> bool:
        return not self._thread.is_alive()

    def read_nearest_image(self, index: int) -> tuple[int, bytes] | None:
        """Return the index and the image of the stored frame that is nearest to `index`, if there is one."""
        with self._lock:
            stored_indices = np.flatnonzero(self._sizes)
            if not stored_indices.size:
                return None
            nearest_index = int(stored_indices[np.abs(stored_indices - index).argmin()])
            self._file.seek(self._offsets[nearest_index])
            return nearest_index, self._file.read(self._sizes[nearest_index])

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        with self._lock:
            self._sizes[:] = 0
            self._file.close()
        Path(self._file.name).unlink()

    def _store_all(self) -> None:
        clip = self._reader.clip
        # Proxies are optional. A frame that cannot be decoded is reported when the exact frame is requested.
        with suppress(VinpaintError, OSError):
            with closing(clip.iter_key_frames(_MAX_KEY_PROXY_COUNT)) as frames:
                self._store_frames(frames, should_pause=lambda: False)
            with closing(clip.iter_frames(step=math.ceil(clip.frame_count / _MAX_PROXY_COUNT))) as frames:
                self._store_frames(frames, self._should_pause)

    def _store_frames(self, frames: Iterable[Frame], should_pause: Callable[[], bool]) -> None:
        for frame in frames:
            image = _encode_jpeg(self._reader, frame, _PROXY_JPEG_OPTIONS)
            with self._lock:
                self._offsets[frame.index] = self._file.seek(0, os.SEEK_END)
                self._sizes[frame.index] = self._file.write(image)
            while should_pause() and not self._stop_event.wait(_PAUSE_POLL_SECONDS):
                pass
            if self._stop_event.is_set():
                return


class FrameSource:
    """The frames and proxies of `clip`, addressed by the indices of the edited clip, which start at `first_index`."""

    def __init__(self, clip: Clip, proxy_path: Path, is_busy: Callable[[], bool], first_index: int = 0) -> None:
        self.frame_range = range(first_index, first_index + clip.frame_count)
        self._cache = FrameCache(clip)
        self.proxies = ProxyStore(clip, proxy_path, lambda: self._cache.is_in_use or is_busy())

    def read_image(self, index: int, *, allows_proxy: bool) -> tuple[int, bytes]:
        """Return the index and the JPEG image of frame `index`, or with `allows_proxy` of the nearest proxy."""
        clip_index = self.frame_range.index(index)
        if allows_proxy:  # Until there is a proxy, the first frame is the only one that needs no seek.
            clip_index, image = self.proxies.read_nearest_image(clip_index) or (0, self._cache.read_image(0))
        else:
            image = self._cache.read_image(clip_index)
        return self.frame_range[clip_index], image

    def close(self) -> None:
        self.proxies.close()
        self._cache.close()
