"""The keywords with which the page renders, and the equivalent command line."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vinpaint.config.declarations import list_option_specs
from vinpaint.config.options import RemovalOptions
from vinpaint.config.project import Project
from vinpaint.errors import InputError
from vinpaint.execution.batch.listing import get_default_suffix

_OUTPUT_STEM_SUFFIX = "-clean"


def create_default_output_name(clip_path: Path) -> str:
    stem = clip_path.name if clip_path.is_dir() else clip_path.stem
    return f"{stem}{_OUTPUT_STEM_SUFFIX}{get_default_suffix(clip_path)}"


def has_frame_range(project: Project) -> bool:
    return not project["options"].keys().isdisjoint(("start", "end"))


def create_render_keywords(clip_path: Path, project_path: Path, project: Project) -> dict[str, Any]:
    """Return the arguments of `remove_object`. The output is always in the directory of `project_path`."""
    name = project["render"].get("output") or create_default_output_name(clip_path)
    bare_name = name.removesuffix("/")
    if Path(bare_name).name != bare_name or not bare_name or bare_name.startswith(".") or "\0" in name:
        raise InputError(f"the output {name} must be a plain name, such as clean.mp4 or frames/")
    return {
        "clip": str(clip_path),
        "project": str(project_path),
        "trim": project["render"].get("trim", False) and has_frame_range(project),
        "output": str(project_path.with_name(bare_name)) + name.removeprefix(bare_name),
    }


def format_command(keywords: Mapping[str, Any]) -> str:
    """Return the `vinpaint remove-object` command for `keywords`, quoted for this platform's shell."""
    flags = {spec.name: spec.flags[:1] for spec in list_option_specs(RemovalOptions)}
    words = ["vinpaint", RemovalOptions.job_name]
    for name, value in keywords.items():
        if value:
            words += flags[name] if value is True else [*flags[name], value]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
