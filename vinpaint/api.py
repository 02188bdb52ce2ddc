"""The public functions `inpaint`, `remove_object` and `restore`, on a path, on many clips or on arrays.

The keyword dictionaries repeat the names and types of the fields in `vinpaint.config.options`, because a type checker
can unpack only a `TypedDict` into keyword arguments. A test compares the two.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from vinpaint.config.declarations import list_option_specs
from vinpaint.config.frame_range import Position
from vinpaint.config.options import (
    AnyJobOptions,
    Box,
    Frames,
    ImageOnFrame,
    InpaintOptions,
    ProgressCallback,
    RemovalOptions,
    RestoreOptions,
)
from vinpaint.config.values import PathLike, validate_keywords
from vinpaint.execution.batch import Summary, list_batch, run_batch
from vinpaint.execution.executor import JobExecutor
from vinpaint.execution.scratch import translate_system_errors
from vinpaint.execution.standard_streams import list_streamed_options, run_streamed_job
from vinpaint.jobs.report import Report


class SharedKeywords(TypedDict, total=False):
    invert_mask: bool
    start: Position | None
    end: Position | None
    trim: bool
    method: str
    depth_model: PathLike | None
    weights: PathLike | None
    device: str
    seed: int
    feather: int
    codec: str | None
    crf: float | None
    preset: str | None
    lossless: bool
    reencode: bool
    fps: str | float | Fraction | None
    save_mask: PathLike | None
    fill_layer: PathLike | None
    review: PathLike | None
    report: PathLike | None
    max_memory: str | float | None
    work_dir: PathLike | None
    cache_dir: PathLike | None
    overwrite: bool
    format: str | None
    dry_run: bool
    jobs: int
    scheduler: str | None
    progress: ProgressCallback | None


class InpaintKeywords(SharedKeywords, total=False):
    mask: PathLike | Frames | None
    boxes: Sequence[Box]
    grow: int


class RemovalKeywords(SharedKeywords, total=False):
    project: PathLike | None
    boxes: Sequence[Box]
    points: Sequence[Box]
    excludes: Sequence[Box]
    keep: Sequence[Box]
    mask: PathLike | Frames | ImageOnFrame | None
    box_file: PathLike | None
    hold: bool
    moving: bool
    logo: bool
    subtitles: bool
    regions: Sequence[Box]
    skip_overlays: Sequence[Box]
    shadow: bool
    no_shadow: bool
    grow: int | None
    protect: PathLike | Frames | None
    plates: Sequence[ImageOnFrame]
    segmenter: str
    allow_missing: bool
    detect_only: bool
    preview: PathLike | None


class RestoreKeywords(SharedKeywords, total=False):
    detect: str | Sequence[str] | None
    sensitivity: float | None
    detect_only: bool
    mask: PathLike | Frames | None
    grow: int
    deflicker: bool
    stabilize: bool


def run_job(
    options_type: type[AnyJobOptions], clip: PathLike | Frames, output: PathLike | None, keywords: Mapping[str, Any]
) -> Report | Summary | np.ndarray:
    """Run a job on one clip or on a batch. An unknown keyword raises `TypeError`."""
    validate_keywords(keywords, [spec.name for spec in list_option_specs(options_type)])
    options = options_type(clip=clip, output=output, **keywords)
    with translate_system_errors():
        if list_streamed_options(options):
            return run_streamed_job(options)
        batch = list_batch(options)
        return run_batch(batch, options) if batch else JobExecutor(options).run()


@overload
def inpaint(clip: PathLike, output: PathLike | None = None, **options: Unpack[InpaintKeywords]) -> Report | Summary: ...
@overload
def inpaint(clip: Frames, **options: Unpack[InpaintKeywords]) -> np.ndarray: ...
def inpaint(
    clip: PathLike | Frames, output: PathLike | None = None, **options: Unpack[InpaintKeywords]
) -> Report | Summary | np.ndarray:
    """Fill exactly the pixels that `mask` and `boxes` mark.

    Args:
        clip: A video, an image or a directory of numbered images. Or RGB(A) or grey frames, (T, H, W, C) or (T, H, W).
            Or many clips: a directory of them, or a CSV manifest.
        output: A video by its extension, or a directory. Omitted when `clip` is an array.
        mask: An image, a directory of images or a video. Or an array, (H, W) for every frame or (T, H, W).
            White, non-zero labels or opaque means fill.
        boxes: Rectangles, each `(x, y, width, height)` or `"X,Y,W,H@FROM-TO"`, as a player shows the frame.
        grow: Pixels by which the mask and the boxes grow, by default 0.
        options: The command line's other options, by the same names.

    Returns:
        The report when `clip` is a path. For an array, new frames of the same shape and type. For many clips or a dry
        run, the summary: a clip that fails raises nothing, and is counted in `failed`.

    Raises:
        InputError: An argument or an input cannot be used.
        JobError: The job could not be finished. No output has been written or replaced.
    """
    return run_job(InpaintOptions, clip, output, options)


@overload
def remove_object(
    clip: PathLike, output: PathLike | None = None, **options: Unpack[RemovalKeywords]
) -> Report | Summary: ...
@overload
def remove_object(clip: Frames, **options: Unpack[RemovalKeywords]) -> np.ndarray: ...
def remove_object(
    clip: PathLike | Frames, output: PathLike | None = None, **options: Unpack[RemovalKeywords]
) -> Report | Summary | np.ndarray:
    """Detect objects or overlays, grow their masks past halo and motion blur, and fill them.

    The other arguments, the result and the errors are those of `inpaint`.

    Args:
        project: A file that `vinpaint edit` saved. Its objects are added, and its options fill those not given.
        mask: As for `inpaint`. Or a mask painted on one frame, to be tracked: `"mask.png@12"` or `(array, 12)`.
        boxes: Each holds an object to track: `(x, y, width, height)` or `"[NAME=]X,Y,W,H[@FRAME]"`.
        points: Each is on an object to track: `(x, y)` or `"[NAME=]X,Y[@FRAME]"`. `excludes` are outside it.
        keep: Each is a box or a point, as above, of an object to track and to leave untouched.
        no_shadow: Leave the shadows and reflections of tracked objects. `shadow` removes those of the others too.
        box_file: A CSV file of key-framed rectangles, which are interpolated unless `hold` is set.
        moving: Remove all that moves against the background.
        logo: Detect and remove logos, within `regions` if there are any. `subtitles` does the same for text.
        skip_overlays: Each is `"X,Y,W,H[@FROM-TO]"`. The logos and subtitles within it are listed, but not removed.
        protect: A mask of the pixels that are neither filled nor copied from.
        plates: Clean plates, each an image, `"plate.png@12"` or `(array, 12)`.
        detect_only: Fill nothing. For an array, the result is then the masks, bool (T, H, W).
        preview: Write only a contact sheet, to this PNG file, and return a report without frames.
    """
    return run_job(RemovalOptions, clip, output, options)


@overload
def restore(clip: PathLike, output: PathLike | None = None, **options: Unpack[RestoreKeywords]) -> Report | Summary: ...
@overload
def restore(clip: Frames, **options: Unpack[RestoreKeywords]) -> np.ndarray: ...
def restore(
    clip: PathLike | Frames, output: PathLike | None = None, **options: Unpack[RestoreKeywords]
) -> Report | Summary | np.ndarray:
    """Detect dirt, scratches, dropouts, blocks and lost frames, and repair them.

    The other arguments, the result and the errors are those of `inpaint`.

    Args:
        mask: Repair exactly this mask, and detect nothing.
        detect: The kinds to detect, of "dirt", "scratches", "dropouts", "blocks" and "frames". By default all.
        sensitivity: From 0 to 1, by default 0.5. Higher detects fainter defects, with more false detections.
        detect_only: Repair nothing. For an array, the result is then the masks, bool (T, H, W).
        deflicker: Remove flicker, and keep fades. This changes pixels outside the mask.
        stabilize: Remove gate weave, and keep pans. This changes pixels outside the mask.
    """
    return run_job(RestoreOptions, clip, output, options)
