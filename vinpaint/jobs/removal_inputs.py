"""Validate and open the inputs of `remove-object`: prompts, box files, regions, protected masks and plates."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vinpaint.config.options import Frames, ImageOnFrame, RemovalOptions
from vinpaint.config.values import PathLike, parse_path
from vinpaint.detection.tracking import Prompt, parse_prompts
from vinpaint.errors import InputError
from vinpaint.jobs.configuration import JobConfig
from vinpaint.jobs.inputs import ensure_list, open_source, parse_path_or_array
from vinpaint.jobs.project_inputs import list_project_actions, read_project_prompts
from vinpaint.masks import BoxLike, ClipMasks, open_mask, parse_box
from vinpaint.masks.boxes import Box
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.keyframed_boxes import KeyframedBoxes
from vinpaint.media import Clip
from vinpaint.pipeline import PlateImage
from vinpaint.utils.geometry import Rect
from vinpaint.utils.option_syntax import split_name_and_path, split_path_and_frame

_PLATE_COPY_COUNT = 12
"""A plate is converted to float32 RGBA, which takes this many times its 8-bit RGB size at the peak."""
_BOX_FILE_MEMORY_DIVISOR = 3
"""The rows of --boxes may take a third of --max-memory."""


def split_frame_index(value: object) -> tuple[Any, int | None]:
    """Split `"IMAGE@FRAME"` or `(image, frame_index)`. Any other value, or an existing path, has the index None."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], int | np.integer):
        return value[0], int(value[1])
    if isinstance(value, str | os.PathLike):
        path, frame_index = split_path_and_frame(os.fspath(value))
        if frame_index is not None and not parse_path("", value).exists():
            return path, frame_index
    return value, None


def validate_removal_options(options: RemovalOptions) -> None:
    """Raise `InputError` if `options` select nothing to remove, or if an option lacks another that it depends on."""
    has_prompt = len(options.boxes) or len(options.points) or split_frame_index(options.mask)[1] is not None
    project_actions = list_project_actions(options)
    has_prompt = has_prompt or "remove" in project_actions
    has_object = has_prompt or options.mask is not None or options.box_file is not None or options.moving
    has_overlay = options.logo or options.subtitles
    if not (has_object or has_overlay or options.preview):
        if options.project is not None:
            raise InputError(f"--project {options.project} selects nothing to remove")
        raise InputError("nothing to remove: give --box, --point, --mask, --boxes, --moving, --logo or --subtitles")
    if len(options.excludes) and not (has_prompt or len(options.keep)):
        raise InputError("--exclude needs an object: give --box or --point")
    if options.segmenter != "auto" and not (has_prompt or len(options.keep) or project_actions):
        raise InputError("--segmenter needs an object: give --box or --point")
    if len(options.regions) and not has_overlay:
        raise InputError("--region narrows --logo and --subtitles: give one of those")
    if len(options.skip_overlays) and not has_overlay:
        raise InputError("--skip-overlay needs --logo or --subtitles")
    if options.hold and options.box_file is None:
        raise InputError("--hold needs --boxes")
    if options.shadow and options.no_shadow:
        raise InputError("--shadow and --no-shadow contradict each other: give one of them")
    if options.shadow and not has_object:
        raise InputError("--shadow needs an object: --logo already includes a drop shadow")


def read_prompts(options: RemovalOptions, clip: Clip) -> tuple[list[Prompt], list[Path]]:
    """Return the prompts of the objects to remove and to keep, and the files that were read."""
    image, frame_index = split_frame_index(options.mask)
    mask_prompts = []
    input_paths: list[Path] = []
    if frame_index is not None:
        object_name = None
        if isinstance(image, str) and not parse_path("--mask", image).exists():
            object_name, image = split_name_and_path(image)
        source = open_mask(parse_path_or_array("--mask", image), clip)
        if source.frame_count is not None:
            raise InputError(f"--mask {source.name}@{frame_index} must be one image, painted on that frame")
        ((mask_name, mask),) = (read_mask() for read_mask in source.iter_readers() if read_mask)
        fitted_mask = DisplayGeometry(clip).fit_mask(~mask if options.invert_mask else mask, mask_name)
        mask_prompts.append((object_name, fitted_mask, frame_index))
        input_paths += source.files
    boxes, points, excludes, keep = map(ensure_list, (options.boxes, options.points, options.excludes, options.keep))
    prompts = parse_prompts(boxes, points, excludes, mask_prompts, keep)
    if options.project is not None:
        input_paths.append(parse_path("--project", options.project))
        prompts += read_project_prompts(input_paths[-1], clip)
    return prompts, input_paths


def read_box_file(config: JobConfig, path: Path, hold: bool) -> KeyframedBoxes:
    geometry = DisplayGeometry(config.clip)
    max_bytes = None if config.max_memory_bytes is None else config.max_memory_bytes // _BOX_FILE_MEMORY_DIVISOR
    boxes = KeyframedBoxes(path, geometry, config.clip.frame_count, hold, max_bytes)
    if not any(rect.area for rects in boxes.iterate_rects(config.fill_range) for rect in rects):
        raise InputError(f"--boxes {path} has no box inside the frame, {geometry}, on the frames to fill")
    for notice in boxes.notices:
        config.notify(notice)
    return boxes


def open_protected_masks(config: JobConfig, protect: PathLike | Frames) -> tuple[ClipMasks, list[Path]]:
    """Return the masks of `--protect`, and the paths from which they are read."""
    path_or_array = parse_path_or_array("--protect", protect)
    source = open_mask(path_or_array, config.clip)
    masks = ClipMasks(
        config.clip, source, (), invert=False, margin=0, span=config.fill_range, notify=config.notify, protects=True
    )
    return masks, [*source.files, *([path_or_array] if isinstance(path_or_array, Path) else [])]


def resolve_boxes(option: str, values: Sequence[BoxLike], geometry: DisplayGeometry) -> list[tuple[Box, Rect]]:
    """Parse the `values` of `option`, and return each box with its rectangle in the clip's pixels."""
    try:
        return [(box, geometry.resolve_box(box)) for box in map(parse_box, ensure_list(values))]
    except InputError as error:
        raise InputError(str(error).replace("--box", option, 1)) from None


def resolve_regions(regions: Sequence[BoxLike], geometry: DisplayGeometry) -> list[Rect]:
    boxes = resolve_boxes("--region", regions, geometry)
    for box, _ in boxes:
        if "@" in box.text:
            raise InputError(f"--region {box.text} takes no frames: limit the frames with --start and --end")
    return [rect for _, rect in boxes]


def read_plates(config: JobConfig, plates: Sequence[ImageOnFrame]) -> tuple[list[PlateImage], list[Path]]:
    """Return each plate as float32 RGBA in the clip's stored orientation, and the files that were read."""
    clip = config.clip
    fill_range = config.fill_range
    is_single_plate = isinstance(plates, str | os.PathLike | np.ndarray) or split_frame_index(plates)[1] is not None
    size_limit = replace(clip.size_limit, frame_count=_PLATE_COPY_COUNT)
    plate_images = []
    input_paths: list[Path] = []
    for plate, frame_index in map(split_frame_index, [plates] if is_single_plate else plates):
        source = parse_path_or_array("--plate", plate)
        name = str(source) if isinstance(source, Path) else "array"
        plate_clip = open_source(source if isinstance(source, Path) else source[None], None, size_limit)
        if plate_clip.frame_count != 1:
            raise InputError(f"--plate {name} must be one image, but has {plate_clip.frame_count} frames")
        if frame_index is not None and frame_index not in fill_range:
            raise InputError(
                f"--plate {name}@{frame_index}: the frames to fill are {fill_range[0]} to {fill_range[-1]}"
            )
        image = plate_clip.read_frame(0).read(Rect(0, 0, plate_clip.width, plate_clip.height))
        image = plate_clip.orientation.to_display(image)
        image = np.dstack([image, np.ones_like(image[..., : 4 - plate_clip.channels])])
        has_display_size = image.shape[1::-1] == DisplayGeometry(clip).size
        orientation = clip.orientation if has_display_size else clip.orientation.uncropped
        plate_images.append(PlateImage(name, orientation.to_stored(image), frame_index))
        input_paths += plate_clip.input_files
    return plate_images, input_paths
