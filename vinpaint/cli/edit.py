"""`vinpaint edit`."""

import os
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from vinpaint.cli.parameters import create_flag, create_option
from vinpaint.cli.terminal import display_progress, print_message
from vinpaint.config.project import PROJECT_SUFFIX
from vinpaint.config.values import parse_file_path, parse_path
from vinpaint.errors import InputError

_MAX_PORT = 65535


def edit(
    clip: Annotated[str, typer.Argument(metavar="CLIP", help="A video, an image or a directory of numbered images.")],
    project: Annotated[
        str | None, create_option("FILE", f"The project file. Default: CLIP with the extension {PROJECT_SUFFIX}.")
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=_MAX_PORT, help="The port on 127.0.0.1. 0 selects a free one.")
    ] = 0,
    no_browser: Annotated[bool, create_flag("--no-browser", "Only print the URL, as on a remote machine.")] = False,
    device: Annotated[str | None, create_option("NAME", "auto (the default), cpu, cuda[:N] or mps.")] = None,
    fps: Annotated[str | None, create_option("RATE", "Frame rate of a directory of images.")] = None,
) -> None:
    """Select, correct, render and review a removal in a local page.

    \b
    Examples:
      vinpaint edit clip.mp4
      vinpaint edit clip.mp4 --port 8765 --no-browser
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("`vinpaint edit` needs FastAPI and uvicorn: install vinpaint with its 'ui' extra")
    import webbrowser

    from vinpaint.ui.server import open_server

    clip_path = Path(os.path.abspath(parse_path("CLIP", clip)))  # noqa: PTH100 (`absolute` would keep `..`)
    stem = clip_path.name if clip_path.is_dir() else clip_path.stem
    default_project_path = clip_path.parent / f"{stem}{PROJECT_SUFFIX}"
    project_path = default_project_path if project is None else parse_file_path("--project", project).absolute()
    job_keywords = {name: value for name, value in (("device", device), ("fps", fps)) if value is not None}
    with display_progress(quiet=False), open_server(clip_path, project_path, port, job_keywords) as server:
        print_message("note", f"edits are saved to {project_path}; stop with Ctrl-C")
        print(server.page_url, flush=True)
        if not no_browser:  # On a thread, because some browsers return only when they exit.
            Thread(target=webbrowser.open, args=(server.launch_url,), daemon=True).start()
        server.run()
