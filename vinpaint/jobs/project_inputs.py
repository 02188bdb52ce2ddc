"""Convert a project file into the options and the prompts of `remove-object`."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from vinpaint.config.declarations import list_option_specs
from vinpaint.config.options import RemovalOptions
from vinpaint.config.project import (
    STROKE_KINDS,
    ClipIdentity,
    Project,
    ProjectObject,
    PromptEntry,
    get_prompt_kind,
    read_project,
)
from vinpaint.config.values import parse_path
from vinpaint.detection.tracking import Prompt
from vinpaint.errors import InputError
from vinpaint.jobs.inputs import ensure_list
from vinpaint.masks.boxes import format_numbers
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import Clip

_MAX_SAMPLED_FILES = 16
_SAMPLED_BLOCK_COUNT = 32
_SAMPLED_BLOCK_BYTES = 2**16
_FINGERPRINT_DIGITS = 32


def apply_project_options(options: RemovalOptions) -> RemovalOptions:
    """Return `options` with the values of `options.project` in each field that is at its default."""
    if options.project is None:
        return options
    project = read_project(parse_path("--project", options.project))
    defaults = {spec.name: spec.default for spec in list_option_specs(RemovalOptions)}
    values = {name: value for name, value in project["options"].items() if getattr(options, name) == defaults[name]}
    # The file keeps settings that currently apply to nothing, which would be errors on the command line.
    if not list_project_actions(options):
        values.pop("segmenter", None)
    options = replace(options, **values)
    if options.logo or options.subtitles:
        options = replace(options, skip_overlays=[*ensure_list(options.skip_overlays), *project["kept_overlays"]])
    return options


def list_project_actions(options: RemovalOptions) -> set[str]:
    """Return the actions, "remove" or "keep", of the objects in `options.project` that have prompts."""
    if options.project is None:
        return set()
    project = read_project(parse_path("--project", options.project))
    return {entry["action"] for entry in project["objects"] if entry["prompts"]}


def read_project_prompts(path: Path, clip: Clip) -> list[Prompt]:
    """Return the prompts of the project at `path`, or raise `InputError` if it was made for another clip."""
    project = read_project(path)
    validate_clip_identity(project, compute_clip_identity(clip), path)
    geometry = DisplayGeometry(clip)
    return [prompt for entry in project["objects"] for prompt in create_prompts(entry, geometry)]


def create_prompts(entry: ProjectObject, geometry: DisplayGeometry) -> Iterator[Prompt]:
    """Yield the prompts of one object. The strokes of each frame become at most one paint and one erase prompt."""
    name = entry["name"]
    is_kept = entry["action"] == "keep"
    strokes_by_frame = defaultdict(list)
    for prompt in entry["prompts"]:
        kind = get_prompt_kind(prompt)
        frame_index = prompt["frame"]
        if kind in STROKE_KINDS:
            strokes_by_frame[frame_index].append(prompt)
        else:
            value = f"{name}={format_numbers(kind, prompt[kind], 'numbers')}@{frame_index}"
            yield Prompt(f"--{kind}", value, name, frame_index, tuple(prompt[kind]), is_kept=is_kept)
    for frame_index, strokes in strokes_by_frame.items():
        labels = rasterize_strokes(strokes, geometry)
        for label, kind in enumerate(STROKE_KINDS, 1):
            mask = np.zeros(labels.shape, bool)  # Only the pages that a stroke touches take memory.
            mask[labels == label] = True
            if mask.any():
                value = f"{name}@{frame_index}"
                yield Prompt(f"--{kind}", value, name, frame_index, painted_mask=mask, is_kept=is_kept)


def rasterize_strokes(strokes: Iterable[PromptEntry], geometry: DisplayGeometry) -> np.ndarray:
    """Return uint8 labels of `geometry.size`: 0, or 1 plus the index in `STROKE_KINDS` of a pixel's last stroke."""
    labels = np.zeros(geometry.display_size[::-1], np.uint8)
    for stroke in strokes:
        kind = get_prompt_kind(stroke)
        points = np.floor([stroke[kind][0], *stroke[kind]]).astype(np.int32)  # A single point is then a segment.
        thickness_px = math.ceil(2 * stroke["radius"])
        cv2.polylines(labels, [points], False, (1 + STROKE_KINDS.index(kind),), thickness_px)
    return cv2.resize(labels, geometry.size, interpolation=cv2.INTER_NEAREST_EXACT)


def compute_clip_identity(clip: Clip) -> ClipIdentity:
    """Identify `clip` by its size and by samples of its bytes, so that a copy matches and a long clip is not read."""
    files = clip.input_files
    path = (files[0].absolute().parent if len(files) > 1 else files[0]) if files else Path()
    width, height = DisplayGeometry(clip).display_size
    return ClipIdentity(
        name=path.name, width=width, height=height, frames=clip.frame_count, fingerprint=_hash_samples(files)
    )


def _hash_samples(files: Sequence[Path]) -> str:
    """Hash the size of every file, and evenly spaced blocks of evenly spaced files. This is a stored format."""
    if not files:
        return ""
    digest = hashlib.sha256(" ".join(str(file.stat().st_size) for file in files).encode())
    for file in files[:: math.ceil(len(files) / _MAX_SAMPLED_FILES)]:
        last_offset = max(file.stat().st_size - _SAMPLED_BLOCK_BYTES, 0)
        with file.open("rb") as stream:
            for block_index in range(_SAMPLED_BLOCK_COUNT):
                stream.seek(last_offset * block_index // (_SAMPLED_BLOCK_COUNT - 1))
                digest.update(stream.read(_SAMPLED_BLOCK_BYTES))
    return digest.hexdigest()[:_FINGERPRINT_DIGITS]


def validate_clip_identity(project: Project, actual: ClipIdentity, path: Path) -> None:
    """Raise `InputError` if `project` names another clip. An array has no fingerprint, so only its size counts."""
    expected = project.get("clip")
    if expected is None:
        return
    expected_size, actual_size = ("{width}x{height} with {frames} frames".format(**each) for each in (expected, actual))
    if expected_size != actual_size:
        difference = f"it is {actual_size}, not {expected_size}"
    elif actual["fingerprint"] not in ("", expected["fingerprint"]):
        difference = "its size is the same, but its contents differ"
    else:
        return
    raise InputError(
        f"--project {path} was made for another clip, or for another version of {expected['name']}: {difference}. "
        'Give another --project, or delete the "clip" line from this one to apply it regardless'
    )
