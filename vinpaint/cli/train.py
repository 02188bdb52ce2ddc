"""`vinpaint train`."""

import os
from typing import Annotated

import typer

import vinpaint
from vinpaint.cli.parameters import create_flag, create_option
from vinpaint.cli.terminal import display_progress, print_message


def train(
    method: Annotated[str, typer.Argument(metavar="METHOD", help="dgdvi, hstvi, overlay or image.")],
    footage: Annotated[str, typer.Argument(metavar="FOOTAGE", help="A directory of videos and images.")],
    output: Annotated[str, create_option("FILE", "The weights, as .safetensors.", "--output", "-o")],
    config: Annotated[
        str | None, create_option("NAME", "compact (default) or paper; for overlay, watermark; for image, large.")
    ] = None,
    weights: Annotated[
        str | None, create_option("FILE", "Fine-tune these: 'shipped', a file or a Hugging Face name.")
    ] = None,
    validate: Annotated[str | None, create_option("DIR", "Clips to validate on. Default: a tenth of FOOTAGE.")] = None,
    photos: Annotated[
        str | None, create_option("DIR", "For dgdvi and hstvi: photographs for generated scenes.")
    ] = None,
    steps: Annotated[int | None, create_option("N", "Length of the run, in steps.")] = None,
    time: Annotated[
        str | None, create_option("TIME", "Fit the run into this time, such as 90m or 8h.", "--time")
    ] = None,
    batch: Annotated[int | None, create_option("N", "Examples in a step, for each process.")] = None,
    learning_rate: Annotated[float | None, create_option("RATE", "The highest learning rate.")] = None,
    pool: Annotated[int | None, create_option("N", "How many scenes are in use at a time.")] = None,
    steps_a_scene: Annotated[int | None, create_option("N", "Replace the oldest scene after this many steps.")] = None,
    validation_scenes: Annotated[int | None, create_option("N", "How many scenes to validate on.")] = None,
    precision: Annotated[str | None, create_option("NAME", "auto (the default), float32 or bfloat16.")] = None,
    device: Annotated[str | None, create_option("NAME", "auto (the default), cpu, cuda[:N] or mps.")] = None,
    seed: Annotated[int | None, create_option("N", "Seed of the first weights, the scenes and the batches.")] = None,
    cache: Annotated[str | None, create_option("DIR", "Keep the scenes here, for this run and others.")] = None,
    fonts: Annotated[str | None, create_option("DIR", "For overlay: the fonts that text is drawn in.")] = None,
    vgg_weights: Annotated[
        str | None, create_option("FILE", "VGG16 for the loss. Default: timm/vgg16.tv_in1k.")
    ] = None,
    compile: Annotated[bool, create_flag("--compile", "For overlay and image: use torch.compile.")] = False,
    resume: Annotated[bool, create_flag("--resume", "Resume the run that wrote this output.")] = False,
    overwrite: Annotated[bool, create_flag("--overwrite", "Start again, replacing the output.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors.")] = False,
) -> None:
    """Train or fine-tune a network on your own footage.

    \b
    Examples:
      vinpaint train hstvi footage/ --weights shipped --time 1h -o mine.safetensors
      vinpaint train dgdvi footage/ --steps 20000 --cache scenes/ -o new.safetensors
      vinpaint train overlay photos/ --fonts fonts/ --weights shipped --time 1h -o overlay.safetensors
    """
    keywords = {name: value for name, value in locals().items() if value is not None and name != "quiet"}
    quiet = quiet or os.environ.get("RANK", "0") != "0"  # Under torchrun, only the main process prints.
    with display_progress(quiet) as progress:
        vinpaint.train(progress=progress, **keywords)
    if not quiet:
        print_message("wrote", output)
