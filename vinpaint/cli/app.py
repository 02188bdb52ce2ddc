"""The typer application, with its subcommands."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import vinpaint
from vinpaint.cli.edit import edit
from vinpaint.cli.evaluate import evaluate
from vinpaint.cli.inpaint import inpaint
from vinpaint.cli.remove_object import remove_object
from vinpaint.cli.restore import restore
from vinpaint.cli.train import train
from vinpaint.cli.warm_up import warm_up

_COMMANDS: dict[str, Callable[..., None]] = {
    "inpaint": inpaint,
    "remove-object": remove_object,
    "restore": restore,
    "edit": edit,
    "eval": evaluate,
    "train": train,
    "warmup": warm_up,
}


def create_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """Return the application. If `arguments` start with a command, it has only that one, which is faster to build."""
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Formatting the help with rich would double the time that it takes.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_parse_global_options)
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        app.command(name)(_COMMANDS[name])
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"vinpaint {vinpaint.__version__}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Remove objects, logos and subtitles from video, and leave the rest of the footage unchanged.

    \b
    Examples:
      vinpaint edit clip.mp4
      vinpaint remove-object clip.mp4 --box 410,120,160,380 -o out.mp4
      vinpaint remove-object clips/ --logo --subtitles -o clean/
      vinpaint restore reel.mov -o clean.mov
    """
