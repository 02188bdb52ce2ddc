"""The options of `inpaint`, `remove-object` and `restore`.

To add one, declare its field with `declare_option` and add its keyword to the typed signature in `vinpaint.api`.
Values are held as the caller gave them. Paths stay text, because `Path` drops the slash that marks a directory.
"""

# ruff: noqa: RUF009 (the calls return dataclass fields, not shared default values)

from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from vinpaint.config.declarations import Role, declare_option
from vinpaint.config.frame_range import Position
from vinpaint.config.project import PROJECT_SUFFIX
from vinpaint.config.values import PathLike, validate_non_negative_integer, validate_process_count
from vinpaint.errors import InputError

if TYPE_CHECKING:
    import numpy as np

type Frames = np.ndarray | Sequence[np.ndarray]
type ImageOnFrame = PathLike | np.ndarray | tuple[PathLike | np.ndarray, int]
"""An image, `"IMAGE@FRAME"` or `(image, frame_index)`."""
type Box = str | Sequence[float]
"""A box or a point, as command-line text or as numbers."""
type ProgressCallback = Callable[[str, int, int], None]
"""Receives the stage name, the completed count and the total count."""

MASK_HELP = "An image, a directory of images or a video. White, non-zero labels or opaque means fill."

RESULT_OUTPUT_NAMES = ("output", "fill_layer", "review")
"""The outputs that show the fill. A job that fills a clip on disk needs one of them."""

# Version 0.1.0 hashed these options even at their defaults, and its receipts and checkpoints must still match.
_declare_v1_option = partial(declare_option, fingerprints_default=True)


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The options that the three jobs share."""

    job_name: ClassVar[str]

    clip: PathLike | Frames = _declare_v1_option(
        Role.CLIP,
        "CLIP",
        "A video, an image, DIR/, %05d.png, or - for stdin. For many clips, their directory or a CSV manifest.",
        default=MISSING,
        flags=(),
    )
    output: PathLike | None = declare_option(
        Role.OUTPUT,
        "OUT",
        "A video by its extension, DIR/, %05d.png, or - for stdout.",
        flags=("--output", "-o"),
        suffix="/",
    )
    invert_mask: bool = _declare_v1_option(Role.FILL, None, "Fill what --mask does not mark.", default=False)
    start: Position | None = _declare_v1_option(
        Role.FILL, "AT", "Fill from this frame (120), time (4.8s, 1:05.2) or timecode."
    )
    end: Position | None = _declare_v1_option(
        Role.FILL, "AT", "Fill through this frame or timecode, or up to this time."
    )
    trim: bool = _declare_v1_option(Role.FILL, None, "Write only the frames from --start to --end.", default=False)
    method: str = _declare_v1_option(
        Role.FILL, "NAME", "auto (the default), sltpvi, dgdvi, hstvi or d2gplvm.", default="auto"
    )
    depth_model: PathLike | None = _declare_v1_option(
        Role.MODEL, "NAME", "A Hugging Face depth model, by name or directory."
    )
    weights: PathLike | None = _declare_v1_option(
        Role.MODEL, "FILE", "Weights for dgdvi or hstvi: a file or a Hugging Face name."
    )
    device: str = _declare_v1_option(
        Role.FILL, "NAME", "Where a model runs: auto (the default), cpu, cuda[:N], mps.", default="auto"
    )
    seed: int = _declare_v1_option(Role.FILL, "N", "Seed of synthesised texture and grain (default 0).", default=0)
    feather: int = declare_option(
        Role.FILL, "PX", "Fade the fill into the source over this many pixels inside the mask.", default=0
    )
    codec: str | None = _declare_v1_option(
        Role.ENCODER, "NAME", "Video encoder. By default the source's codec is kept."
    )
    crf: float | None = _declare_v1_option(
        Role.ENCODER, "N", "Encoder quality; lower is better. The default is transparent."
    )
    preset: str | None = _declare_v1_option(Role.ENCODER, "NAME", "Encoder speed, such as veryfast or slow.")
    lossless: bool = _declare_v1_option(
        Role.ENCODER, None, "Keep every sample outside the mask, bit for bit.", default=False
    )
    reencode: bool = declare_option(
        Role.ENCODER, None, "Encode unchanged frames too, instead of copying them.", default=False
    )
    fps: str | float | Fraction | None = _declare_v1_option(
        Role.FILL, "RATE", "Frame rate of a directory of images: 25, 29.97, 24000/1001."
    )
    save_mask: PathLike | None = declare_option(
        Role.OUTPUT, "OUT", "Also write the filled mask: PNGs in DIR/, or a matte in a .mov, .mkv or .mp4."
    )
    fill_layer: PathLike | None = declare_option(
        Role.OUTPUT, "OUT", "Write the fill alone, with alpha: a .mov or DIR/. Needs no --output."
    )
    review: PathLike | None = declare_option(
        Role.OUTPUT, "FILE.mp4", "Write before, mask and after side by side. Needs no --output.", suffix=".mp4"
    )
    report: PathLike | None = declare_option(
        Role.OUTPUT, "FILE.json", "Also write settings, timings and per-frame statistics.", suffix=".json"
    )
    max_memory: str | float | None = declare_option(
        Role.EXECUTION, "SIZE", "Stay within this much memory, such as 1.5GB."
    )
    work_dir: PathLike | None = declare_option(
        Role.EXECUTION, "DIR", "Directory for work files. Default: the temporary directory."
    )
    cache_dir: PathLike | None = declare_option(
        Role.EXECUTION, "DIR", "Keep the fills here, so that a later job fills only the windows that changed."
    )
    overwrite: bool = declare_option(
        Role.OVERWRITE, None, "Replace existing outputs, once the job has succeeded.", default=False
    )
    format: str | None = declare_option(
        Role.EXECUTION, "KIND", "For many clips: mp4, mov, mkv and so on, or frames. For -o -: mkv, nut or y4m."
    )
    dry_run: bool = declare_option(Role.EXECUTION, None, "List what would be done, and write nothing.", default=False)
    jobs: int = declare_option(
        Role.EXECUTION, "N", "Distribute clips, or a long clip, over N processes.", default=1, flags=("--jobs", "-j")
    )
    scheduler: str | None = declare_option(
        Role.EXECUTION, "ADDRESS", "Distribute clips, or a long clip, over the workers of a Dask scheduler."
    )
    progress: ProgressCallback | None = declare_option(Role.CALLBACK)


@dataclass(frozen=True, kw_only=True)
class InpaintOptions(JobOptions):
    job_name = "inpaint"

    mask: PathLike | Frames | None = _declare_v1_option(Role.INPUT, "MASK", MASK_HELP)
    boxes: Sequence[Box] = _declare_v1_option(
        Role.FILL,
        "X,Y,W,H[@FROM-TO]",
        "A fixed rectangle, as a player shows it; frames count from 0. Repeatable.",
        default=(),
        flags=("--box",),
    )
    grow: int = _declare_v1_option(
        Role.FILL, "PX", "Grow the mask and the boxes by this many pixels (default 0).", default=0
    )


@dataclass(frozen=True, kw_only=True)
class RemovalOptions(JobOptions):
    job_name = "remove-object"

    project: PathLike | None = declare_option(
        Role.INPUT, "FILE", "Remove what this project file of `vinpaint edit` selects.", suffix=PROJECT_SUFFIX
    )
    boxes: Sequence[Box] = _declare_v1_option(
        Role.FILL, "[NAME=]X,Y,W,H[@FRAME]", "Track the object in this box. Repeatable.", default=(), flags=("--box",)
    )
    points: Sequence[Box] = _declare_v1_option(
        Role.FILL, "[NAME=]X,Y[@FRAME]", "Track the object at this point. Repeatable.", default=(), flags=("--point",)
    )
    excludes: Sequence[Box] = _declare_v1_option(
        Role.FILL, "[NAME=]X,Y[@FRAME]", "A point outside the object. Repeatable.", default=(), flags=("--exclude",)
    )
    keep: Sequence[Box] = declare_option(
        Role.FILL,
        "[NAME=]X,Y[,W,H][@FRAME]",
        "Track the object in this box or at this point, and leave it untouched. Repeatable.",
        default=(),
    )
    mask: PathLike | Frames | ImageOnFrame | None = _declare_v1_option(
        Role.INPUT, "MASK", f"{MASK_HELP} IMAGE@FRAME is tracked.", accepts_frame_index=True
    )
    box_file: PathLike | None = _declare_v1_option(
        Role.INPUT, "FILE.csv", "Key-framed boxes: frame, x, y, w, h[, id].", flags=("--boxes",), suffix=".csv"
    )
    hold: bool = _declare_v1_option(
        Role.FILL, None, "Hold each of --boxes until the next, rather than interpolate.", default=False
    )
    moving: bool = _declare_v1_option(Role.FILL, None, "Remove all that moves against the background.", default=False)
    logo: bool = _declare_v1_option(Role.FILL, None, "Detect and remove logos and watermarks.", default=False)
    subtitles: bool = _declare_v1_option(Role.FILL, None, "Detect and remove burned-in text.", default=False)
    regions: Sequence[Box] = _declare_v1_option(
        Role.FILL, "X,Y,W,H", "Detect logos and subtitles only here. Repeatable.", default=(), flags=("--region",)
    )
    skip_overlays: Sequence[Box] = declare_option(
        Role.FILL,
        "X,Y,W,H[@FROM-TO]",
        "Leave the logos and subtitles that lie within this box and these frames. Repeatable.",
        default=(),
        flags=("--skip-overlay",),
    )
    shadow: bool = _declare_v1_option(
        Role.FILL, None, "Also remove the shadows of --mask, --boxes and --moving.", default=False
    )
    no_shadow: bool = declare_option(
        Role.FILL, None, "Leave the shadows and reflections of tracked objects.", default=False
    )
    grow: int | None = _declare_v1_option(
        Role.FILL, "PX", "Grow masks by this many pixels. Default: by frame size and motion."
    )
    protect: PathLike | Frames | None = _declare_v1_option(
        Role.INPUT, "MASK", "Keep these pixels, and never copy from them."
    )
    plates: Sequence[ImageOnFrame] = _declare_v1_option(
        Role.INPUT,
        "IMAGE[@FRAME]",
        "A clean plate of the background. Repeatable.",
        default=(),
        flags=("--plate",),
        accepts_frame_index=True,
    )
    segmenter: str = _declare_v1_option(
        Role.MODEL, "NAME", "auto (the default), sam, grabcut, or a SAM 2 model.", default="auto"
    )
    allow_missing: bool = _declare_v1_option(
        Role.TOLERANCE, None, "Continue if an object or overlay is not found or is lost.", default=False
    )
    detect_only: bool = declare_option(
        Role.FILL, None, "Write --save-mask, --review and --report, and fill nothing.", default=False
    )
    preview: PathLike | None = declare_option(
        Role.OUTPUT, "FILE.png", "Write only a contact sheet, with masks and a grid.", suffix=".png"
    )


@dataclass(frozen=True, kw_only=True)
class RestoreOptions(JobOptions):
    job_name = "restore"

    detect: str | Sequence[str] | None = _declare_v1_option(
        Role.FILL, "KINDS", "Defects to detect, with commas: dirt, scratches, dropouts, blocks, frames. Default: all."
    )
    sensitivity: float | None = _declare_v1_option(Role.FILL, "0..1", "Higher detects fainter defects (default 0.5).")
    detect_only: bool = _declare_v1_option(
        Role.FILL, None, "Write --save-mask, --review and --report, and repair nothing.", default=False
    )
    mask: PathLike | Frames | None = _declare_v1_option(
        Role.INPUT, "MASK", "Repair exactly this mask, and detect nothing."
    )
    grow: int = _declare_v1_option(Role.FILL, "PX", "Grow each defect by this many pixels (default 0).", default=0)
    deflicker: bool = declare_option(
        Role.FILL, None, "Remove flicker, and keep fades. This changes every pixel.", default=False
    )
    stabilize: bool = declare_option(
        Role.FILL, None, "Remove gate weave, and keep pans. This changes every pixel.", default=False
    )


type AnyJobOptions = InpaintOptions | RemovalOptions | RestoreOptions


def validate_options(options: AnyJobOptions) -> None:
    """Raise `InputError` if an option that all jobs take is invalid for a job on a single clip, whatever the clip."""
    validate_process_count(options.jobs)
    if options.format is not None:
        raise InputError("--format is for many clips: the name of a single output determines its format")
    validate_non_negative_integer("--seed", options.seed)
    validate_non_negative_integer("--feather", options.feather)
    if options.trim and options.start is None and options.end is None:
        raise InputError("--trim needs --start or --end, to select the frames to write")
    if options.invert_mask and options.mask is None:
        raise InputError("--invert-mask needs --mask: nothing else is inverted")
    if options.grow is not None:
        validate_non_negative_integer("--grow", options.grow)
