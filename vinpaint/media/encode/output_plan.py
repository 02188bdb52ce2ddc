"""The interfaces that video and image outputs share: options, plan, writer and sink."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import av
import numpy as np

from vinpaint.errors import JobError
from vinpaint.media.ffmpeg_io import describe_error
from vinpaint.media.frame import Frame


@dataclass(frozen=True)
class EncoderOptions:
    """The user's encoder settings. A None value is derived from the source and the container."""

    codec: str | None = None
    crf: float | None = None
    preset: str | None = None
    lossless: bool = False
    #: Whether unchanged frames are encoded too, instead of being copied from the source.
    reencode: bool = False
    #: Whether x264, unless a quality or a preset is set, trades file size for speed.
    prefers_speed: bool = False


class FrameSink(Protocol):
    """Encodes frames. `output_index` counts from the first frame of the output."""

    def write(self, av_frame: av.VideoFrame, output_index: int) -> None: ...

    def copy_frame(self, output_index: int) -> None: ...


class FrameWriter:
    """Writes the frames of an output in order. A frame must not be modified after it is written."""

    def __init__(self, sink: FrameSink, plan: OutputPlan) -> None:
        self._sink = sink
        self._plan = plan
        self.written_count = 0

    def write(self, frame: Frame) -> None:
        """Encode the next frame, which the plan must not copy."""
        with self._track_next_frame(is_copied=False):
            self._sink.write(frame.av_frame, self.written_count)

    def copy_frame(self) -> None:
        """Copy the next frame from the source. It must be in the plan's `copied_indices`."""
        with self._track_next_frame(is_copied=True):
            self._sink.copy_frame(self.written_count)

    @contextmanager
    def _track_next_frame(self, *, is_copied: bool) -> Iterator[None]:
        plan = self._plan
        if self.written_count == len(plan.frames):
            raise ValueError(f"{plan.target} was planned for only {self.written_count} frames")
        if is_copied != ((index := plan.frames[self.written_count]) in plan.copied_indices):
            raise ValueError(f"frame {index} of {plan.target} was planned to be {'encoded' if is_copied else 'copied'}")
        with _convert_write_errors(plan.target):
            yield
        self.written_count += 1


class OutputPlan(ABC):
    """An output that has passed all validation that is possible before rendering.

    `notices` lists what is converted or omitted. `file_names` is empty unless the output is a directory. `memory_bytes`
    estimates the peak memory of a video encoder. `allows_copying` is false if `plan_copying` would copy nothing.
    """

    def __init__(self, target: Path, frame_range: range) -> None:
        self.target = target
        self.frames = frame_range
        self.notices: list[str] = []
        self.file_names: list[str] = []
        self.memory_bytes = 0
        self.allows_copying = False
        self.copied_indices: frozenset[int] = frozenset()

    def plan_copying(self, is_changed: np.ndarray) -> Self:
        """Return a plan that copies frames from the source. `is_changed` marks the clip's frames that are edited."""
        is_unchanged = np.zeros_like(is_changed)
        is_unchanged[self.frames.start : self.frames.stop] = ~is_changed[self.frames.start : self.frames.stop]
        plan = copy.copy(self)
        if self.allows_copying and is_unchanged.any():
            plan.copied_indices = frozenset(plan._select_copied_frames(is_unchanged))
        return plan

    @abstractmethod
    def _select_copied_frames(self, is_unchanged: np.ndarray) -> Iterable[int]:
        """Prepare to copy frames that are marked in `is_unchanged`, and return their indices in the clip."""

    @contextmanager
    def open(self, path: Path) -> Iterator[FrameWriter]:
        """Open a writer for `path`, a file or an existing directory. The output is complete only on a normal exit."""
        with ExitStack() as stack:
            with _convert_write_errors(self.target):
                writer = FrameWriter(stack.enter_context(self._open_sink(path)), self)
            yield writer
            if writer.written_count != len(self.frames):
                raise JobError(f"{self.target} got {writer.written_count} of its {len(self.frames)} frames")
            with _convert_write_errors(self.target):
                stack.close()

    @abstractmethod
    def _open_sink(self, path: Path) -> AbstractContextManager[FrameSink]: ...


@contextmanager
def _convert_write_errors(target: Path) -> Iterator[None]:
    """Re-raise FFmpeg and OS errors as a JobError that names `target`."""
    try:
        yield
    except av.FFmpegError as error:
        raise JobError(f"cannot write {target}: {describe_error(error)}") from error
    except OSError as error:
        raise JobError(f"cannot write {target}: {error.strerror}") from error
