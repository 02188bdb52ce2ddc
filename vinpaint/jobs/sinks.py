"""The destinations of rendered frames: the output clip, the fill layer, the saved masks, a review or an array."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from vinpaint.config.values import PathLike, is_directory_output, parse_file_path, parse_path
from vinpaint.errors import JobError
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.review import ReviewPlan
from vinpaint.masks.sources import list_mask_stems
from vinpaint.media import Clip, EncoderOptions, OutputPlan, plan_fill_layer, plan_output
from vinpaint.media.decode.sequence_pattern import is_png_pattern, parse_sequence_pattern
from vinpaint.media.encode.matte import MattePlan
from vinpaint.pipeline import RenderedFrame
from vinpaint.utils.files import translate_disk_full

type FrameConsumer = Callable[[RenderedFrame], None]

_FILL_LAYER_BYTES_PER_PIXEL = 120
"""The RGBA frames that a fill layer's encoder buffers."""


@dataclass(frozen=True)
class OutputSpec:
    """A file, or a directory of files with known names, that a job will write."""

    option: str
    """The command-line option that requested the output. It labels messages, and is the output's staging key."""
    path: Path
    file_names: Sequence[str] | None = None
    """The names of the files in the directory `path`, or None if `path` is a single file."""
    is_pattern: bool = False
    """Whether `path` is a pattern such as `out/%05d.png`, so that the files are in its parent."""

    def __str__(self) -> str:
        return f"{self.option} {self.path}"


@dataclass(frozen=True)
class Sink:
    """An output that has been validated against the clip. `open` takes the staging path to write in its place."""

    output: OutputSpec
    notices: list[str]
    open: Callable[[Path], AbstractContextManager[FrameConsumer]]
    memory_bytes: int = 0
    reads_unchanged_frames: bool = True
    """False if it needs only the index of a frame without a mask."""
    plan_copying: Callable[[np.ndarray], Sink] | None = None
    """If it can copy frames from the source: takes the flags of the changed frames, and returns the sink to use."""
    copied_indices: frozenset[int] = frozenset()


def plan_sinks(config: JobConfig, *, fast_x264: bool = False, is_filled: bool = True) -> list[Sink]:
    """Return a sink for each of `output`, `fill_layer`, `save_mask` and `review` that is set.

    With `fast_x264`, an x264 output uses a faster preset unless `crf`, `preset` or `lossless` is set. `is_filled` is
    False if the rendered frames are those of the source.
    """
    options = config.options
    trim_range = config.fill_range if options.trim else None
    sinks = []
    if options.output is not None:
        encoder = EncoderOptions(
            options.codec, options.crf, options.preset, options.lossless, options.reencode, fast_x264
        )
        sinks.append(_plan_clip_sink(config.clip, options.output, encoder, trim_range))
    if options.fill_layer is not None:
        sinks.append(_plan_fill_layer_sink(config.clip, options.fill_layer, trim_range))
    if options.save_mask is not None:
        is_png = is_directory_output(options.save_mask) or is_png_pattern(parse_path("--save-mask", options.save_mask))
        plan_sink = _plan_mask_sink if is_png else _plan_matte_sink
        sinks.append(plan_sink(config.clip, options.save_mask, config.output_range))
    if options.review is not None:
        path = parse_file_path("--review", options.review)
        review = ReviewPlan(config.clip, path, trim_range, shows_result=is_filled)
        sinks.append(Sink(OutputSpec("--review", path), [], review.open, review.memory_bytes))
    return sinks


def _create_output_spec(option: str, output: PathLike, file_names: Sequence[str]) -> OutputSpec:
    """Return the spec of `output`. `file_names` is empty for a single file."""
    is_pattern = bool(file_names) and not is_directory_output(output)
    return OutputSpec(option, parse_path(option, output), file_names or None, is_pattern)


def _plan_clip_sink(clip: Clip, output: PathLike, encoder: EncoderOptions, trim_range: range | None) -> Sink:
    path = parse_path("--output", output)
    is_directory = is_directory_output(output)
    plan = plan_output(clip, path, is_directory, encoder, trim_range)
    return _create_clip_sink(_create_output_spec("--output", output, plan.file_names), plan)


def _create_clip_sink(spec: OutputSpec, plan: OutputPlan) -> Sink:
    @contextmanager
    def open_writer(staging_path: Path) -> Iterator[FrameConsumer]:
        with plan.open(staging_path) as writer:

            def write_frame(rendered: RenderedFrame) -> None:
                if rendered.index not in plan.copied_indices:
                    writer.write(rendered.frame)
                elif rendered.hole_pixel_count:
                    raise JobError(f"frame {rendered.index} is filled, but was planned as a copy; use --reencode")
                else:
                    writer.copy_frame()

            yield write_frame

    def plan_copying(is_changed: np.ndarray) -> Sink:
        return _create_clip_sink(spec, plan.plan_copying(is_changed))

    return Sink(
        spec,
        plan.notices,
        open_writer,
        plan.memory_bytes,
        plan_copying=plan_copying if plan.allows_copying else None,
        copied_indices=plan.copied_indices,
    )


def find_unread_frames(sinks: Sequence[Sink], is_changed: np.ndarray) -> frozenset[int]:
    """Return the indices of the frames whose samples none of `sinks` needs."""
    unchanged_indices = frozenset(np.flatnonzero(~is_changed).tolist())
    return unchanged_indices.intersection(*(sink.copied_indices for sink in sinks if sink.reads_unchanged_frames))


def _plan_fill_layer_sink(clip: Clip, output: PathLike, trim_range: range | None) -> Sink:
    path = parse_path("--fill-layer", output)
    is_directory = is_directory_output(output)
    plan = plan_fill_layer(clip, path, is_directory, trim_range)

    @contextmanager
    def open_writer(staging_path: Path) -> Iterator[FrameConsumer]:
        with plan.open(staging_path) as writer:
            yield lambda rendered: writer.write(*(rendered.layer or (rendered.frame, rendered.mask)))

    spec = _create_output_spec("--fill-layer", output, plan.file_names)
    return Sink(
        spec,
        plan.notices,
        open_writer,
        _FILL_LAYER_BYTES_PER_PIXEL * clip.width * clip.height,
        reads_unchanged_frames=False,
    )


def _plan_mask_sink(clip: Clip, output: PathLike, frame_range: range) -> Sink:
    """Plan one PNG per frame, white on black in display orientation, so that the directory is a valid `--mask`."""
    if not is_directory_output(output) and (pattern := parse_sequence_pattern(parse_path("--save-mask", output))):
        file_names = pattern.list_output_names(clip.image_files, frame_range)
    else:
        file_names = [f"{stem}.png" for stem in list_mask_stems(clip)[frame_range.start : frame_range.stop]]
    spec = _create_output_spec("--save-mask", output, file_names)

    @contextmanager
    def open_writer(staging_path: Path) -> Iterator[FrameConsumer]:
        empty_mask = np.zeros((clip.height, clip.width), bool)
        encoded_mask: np.ndarray | None = None
        png_bytes = b""

        def write_mask(rendered: RenderedFrame) -> None:
            nonlocal encoded_mask, png_bytes
            mask = empty_mask if rendered.mask is None else rendered.mask
            if encoded_mask is None or not np.array_equal(mask, encoded_mask):
                encoded_mask = mask
                png_bytes = cv2.imencode(".png", clip.orientation.to_display(mask) * np.uint8(255))[1].tobytes()
            with translate_disk_full(str(spec)):
                (staging_path / file_names[rendered.index - frame_range.start]).write_bytes(png_bytes)

        yield write_mask

    return Sink(spec, [], open_writer, reads_unchanged_frames=False)


def _plan_matte_sink(clip: Clip, output: PathLike, frame_range: range) -> Sink:
    path = parse_path("--save-mask", output)
    plan = MattePlan(clip, path, frame_range)

    @contextmanager
    def open_writer(staging_path: Path) -> Iterator[FrameConsumer]:
        with plan.open(staging_path) as write_mask:
            yield lambda rendered: write_mask(rendered.index, rendered.mask)

    return Sink(OutputSpec("--save-mask", path), [], open_writer, plan.memory_bytes, reads_unchanged_frames=False)


def create_frame_array(
    source: np.ndarray, frame_range: range, corrected_range: range = range(0)
) -> tuple[np.ndarray, FrameConsumer]:
    """Return a copy of `frame_range` of `source`, and a function that pastes each fill into the copy.

    Only masked pixels are pasted, because `source` may have a higher precision than the rendered frames. The
    frames in `corrected_range` are replaced whole.
    """
    frames = source[frame_range.start : frame_range.stop].copy()

    def paste_fill(rendered: RenderedFrame) -> None:
        if rendered.index in corrected_range:
            frames[rendered.index - frame_range.start] = rendered.frame.to_array()
        elif rendered.mask is not None:
            frames[rendered.index - frame_range.start][rendered.mask] = rendered.frame.to_array()[rendered.mask]

    return frames, paste_fill


def create_mask_array(source: np.ndarray, frame_range: range) -> tuple[np.ndarray, FrameConsumer]:
    """Return a bool (T, H, W) array for `frame_range` of `source`, and a function that stores each mask in it."""
    masks = np.zeros((len(frame_range), *source.shape[1:3]), bool)

    def store_mask(rendered: RenderedFrame) -> None:
        if rendered.mask is not None:
            masks[rendered.index - frame_range.start] = rendered.mask

    return masks, store_mask
