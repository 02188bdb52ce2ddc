"""`vinpaint eval`."""

from typing import Annotated, Any

import typer

from vinpaint.cli.parameters import create_flag, create_option
from vinpaint.cli.terminal import display_progress, print_message
from vinpaint.config.options import MASK_HELP
from vinpaint.errors import InputError

_CLIP_HELP = "A video, a directory of images, or a directory of such clips. With --method: the clean clips."
_METRICS_HELP = "Of psnr, ssim, mae, warp, outside (the defaults), vmaf, lpips, vfid, flicker, seam; with commas."


def evaluate(
    result: Annotated[str, typer.Argument(metavar="RESULT", help=_CLIP_HELP)],
    reference: Annotated[
        str | None, create_option("TRUTH", "The ground truth for RESULT. Clips are matched by name.")
    ] = None,
    mask: Annotated[str | None, create_option("MASK", MASK_HELP, "--mask")] = None,
    boxes: Annotated[
        list[str] | None, create_option("X,Y,W,H[@FROM-TO]", "A filled rectangle. Repeatable.", "--box")
    ] = None,
    grow: Annotated[int | None, create_option("PX", "Grow the mask and the boxes, as the fill did.")] = None,
    invert_mask: Annotated[bool, create_flag("--invert-mask", "The hole is what --mask does not mark.")] = False,
    metrics: Annotated[list[str] | None, create_option("NAMES", _METRICS_HELP)] = None,
    protocol: Annotated[
        str | None, create_option("NAME", "davis: score as the papers do, on DAVIS or YouTube-VOS.")
    ] = None,
    minimum: Annotated[
        list[str] | None, create_option("METRIC=N", "Exit 1 if any clip is below this.", "--min")
    ] = None,
    maximum: Annotated[
        list[str] | None, create_option("METRIC=N", "Exit 1 if any clip is above this.", "--max")
    ] = None,
    baseline: Annotated[
        str | None, create_option("OLD.json", "Exit 1 if any clip is worse than in this report.")
    ] = None,
    tolerance: Annotated[
        list[str] | None, create_option("METRIC=N[%]", "The allowed regression from the baseline.")
    ] = None,
    json: Annotated[str | None, create_option("FILE", "Write settings and per-frame values; - prints them.")] = None,
    csv: Annotated[str | None, create_option("FILE", "Write a row for each clip.")] = None,
    junit: Annotated[str | None, create_option("FILE", "Write each gate as a JUnit XML test case.")] = None,
    html: Annotated[str | None, create_option("FILE", "Write one page with plots and the worst frames.")] = None,
    input: Annotated[str | None, create_option("CLIP", "The clip before it was filled, to show on that page.")] = None,
    methods: Annotated[
        list[str] | None, create_option("NAME[=WEIGHTS]", "Benchmark a method. Repeatable.", "--method")
    ] = None,
    holes: Annotated[
        list[str] | None, create_option("KINDS", "Benchmark: fixed, object, overlay, block, scattered.")
    ] = None,
    seed: Annotated[
        int | None, create_option("N", "Benchmark: the seed of the holes and the methods (default 0).")
    ] = None,
    frames: Annotated[int | None, create_option("N", "Benchmark: use only each clip's first frames.")] = None,
    vgg_weights: Annotated[str | None, create_option("FILE", "VGG16 for lpips. Default: timm/vgg16.tv_in1k.")] = None,
    i3d_weights: Annotated[str | None, create_option("FILE", "I3D for vfid: a file, or OWNER/MODEL[:FILE].")] = None,
    device: Annotated[
        str | None, create_option("NAME", "Where networks run: auto (the default), cpu, cuda[:N], mps.")
    ] = None,
    work_dir: Annotated[
        str | None, create_option("DIR", "Directory for work files. Default: the temporary directory.")
    ] = None,
    overwrite: Annotated[bool, create_flag("--overwrite", "Replace existing reports.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no progress and no table.")] = False,
) -> None:
    """Score a result, gate on the scores, or benchmark methods.

    \b
    Examples:
      vinpaint eval out.mp4 --reference truth.mp4 --mask masks/ --min psnr=33 --html report.html
      vinpaint eval out.mp4 --mask masks/
      vinpaint eval clean_clips/ --method sltpvi --holes fixed,object
    """
    keywords: dict[str, Any] = {name: value for name, value in locals().items() if value is not None}
    for name in "result", "methods", "quiet":
        keywords.pop(name, None)
    if json == "-":
        del keywords["json"]
    if methods:
        _reject_options(
            "cannot be used with --method, which produces its own results", reference=reference, input=input
        )
    else:
        _reject_options("needs --method", holes=holes, seed=seed, frames=frames)

    from vinpaint import evaluation
    from vinpaint.cli.score_table import print_score_tables
    from vinpaint.evaluation.options import REPORT_FORMATS
    from vinpaint.evaluation.report_formats import format_json

    with display_progress(quiet) as keywords["progress"]:
        report = (
            evaluation.benchmark(result, methods, **keywords) if methods else evaluation.evaluate(result, **keywords)
        )
    if json == "-":
        print(format_json(report), end="")
    elif not quiet:
        print_score_tables(report)
    for report_format in REPORT_FORMATS:
        if report_format in keywords and not quiet:
            print_message("wrote", keywords[report_format])
    for check in report["checks"]:
        if not check["passed"]:
            print_message("error", check["message"])
    if not report["passed"]:
        raise typer.Exit(1)


def _reject_options(reason: str, **options: object) -> None:
    """Raise `InputError` with `reason` for the first of `options` that is not None."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name} {reason}")
