"""Parse boxes, points and painted masks, and group them by object."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.errors import InputError
from vinpaint.masks.boxes import Box, BoxLike, format_numbers, parse_numbers
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.utils.geometry import Rect
from vinpaint.utils.option_syntax import parse_frame_index, split_frame_suffix

type PaintedMask = tuple[str | None, np.ndarray, int]
"""An object name, a bool mask of `DisplayGeometry.size` in display orientation, and a frame index."""


@dataclass(frozen=True)
class Prompt:
    """One box, point or painted mask, as the user gave it."""

    option: str
    """`--box`, `--point`, `--exclude`, `--keep` or `--mask`, or a brush correction: `--paint` or `--erase`."""
    value: str
    """The option's argument, for messages."""
    name: str | None
    """The object's name."""
    frame_index: int | None
    """None stands for the first frame of the job."""
    coordinates: tuple[float, ...] = ()
    """X, Y for a point and X, Y, W, H for a box, in display coordinates."""
    painted_mask: np.ndarray | None = field(default=None, compare=False, repr=False)
    is_kept: bool = False
    """Whether the object must stay in the output."""

    @property
    def text(self) -> str:
        """The prompt as written on the command line."""
        return f"{self.option} {self.value}"

    @property
    def is_point(self) -> bool:
        return len(self.coordinates) == 2

    @property
    def is_exclusion(self) -> bool:
        return self.option in ("--exclude", "--erase")

    @property
    def is_correction(self) -> bool:
        """Whether `painted_mask` is added to or subtracted from the mask that the other prompts give."""
        return self.option in ("--paint", "--erase")

    @property
    def is_region(self) -> bool:
        """Whether it is a box or a painted mask that replaces the object's mask on its frame."""
        return not self.is_point and not self.is_correction

    def resolve_rect(self, geometry: DisplayGeometry) -> Rect:
        """Return the prompt's bounding box within `geometry.size`, which is one pixel for a point.

        Raise `InputError` if a box or point lies outside the frame.
        """
        if self.painted_mask is not None:
            return bounds(self.painted_mask)
        if not self.is_point:
            x, y, width, height = self.coordinates
            rect = geometry.map_box(Box(self.value, x, y, width, height))
            if not rect.area:
                raise InputError(f"{self.text} lies outside the frame, which is {geometry}")
            return rect
        x, y = self.coordinates
        width, height = geometry.size
        display_width, display_height = geometry.display_size
        if not (0 <= x < display_width and 0 <= y < display_height):
            raise InputError(f"{self.text} lies outside the frame, which is {geometry}")
        return Rect(int(x * width / display_width), int(y * height / display_height), 1, 1)


def parse_prompts(
    boxes: Iterable[BoxLike] = (),
    points: Iterable[BoxLike] = (),
    excludes: Iterable[BoxLike] = (),
    painted: Iterable[PaintedMask] = (),
    keep: Iterable[BoxLike] = (),
) -> list[Prompt]:
    """Parse the prompts of a job, and raise `InputError` for an invalid one.

    A box is `"[NAME=]X,Y,W,H[@FRAME]"` or four numbers. A point or exclusion is `"[NAME=]X,Y[@FRAME]"` or two numbers.
    Each of `keep` is a box or a point.
    """
    prompts = [_parse_prompt("--box", box, "X,Y,W,H", "20,20,200,80", {4}) for box in boxes]
    for name, mask, frame_index in painted:
        value = f"{name + '=' if name else ''}IMAGE@{frame_index}"
        prompt = Prompt("--mask", value, name, frame_index, painted_mask=mask)
        if not mask.any():
            raise InputError(f"{prompt.text}: nothing is painted; mark the object as white, non-zero labels or opaque")
        prompts.append(prompt)
    for option, arguments in ("--point", points), ("--exclude", excludes):
        prompts += [_parse_prompt(option, argument, "X,Y", "120,80", {2}) for argument in arguments]
    prompts += [_parse_prompt("--keep", argument, "X,Y[,W,H]", "20,20,200,80", {2, 4}) for argument in keep]
    return prompts


def _parse_prompt(
    option: str, argument: BoxLike, coordinate_format: str, example: str, coordinate_counts: set[int]
) -> Prompt:
    expected = f"[NAME=]{coordinate_format}[@FRAME] in pixels, as in {example} or dog={example}@12"
    value = format_numbers(option, argument, expected)
    name, name_separator, remainder = value.rpartition("=")
    coordinate_text, suffix = split_frame_suffix(remainder)
    coordinates = parse_numbers(coordinate_text)
    if len(coordinates) not in coordinate_counts or (name_separator and not name.strip()):
        raise InputError(f"{option} {value}: expected {expected}")
    if any(side <= 0 for side in coordinates[2:]):
        raise InputError(f"{option} {value}: the width and the height must be above 0")
    frame_index = None if suffix is None else parse_frame_index(suffix)
    if suffix is not None and frame_index is None:
        raise InputError(f"{option} {value}: expected a single frame index after @, such as @12")
    return Prompt(option, value, name.strip() or None, frame_index, tuple(coordinates), is_kept=option == "--keep")


def group_prompts_by_object(
    prompts: Sequence[Prompt], geometry: DisplayGeometry, default_frame_index: int
) -> dict[str, list[Prompt]]:
    """Return the prompts by object name, with `default_frame_index` in those that have no frame index.

    Each unnamed prompt starts a new object, with two exceptions: a point joins the box or painted mask that contains
    it on the same frame, and an exclusion applies to every object that is removed.
    """
    prompts = [
        replace(prompt, frame_index=default_frame_index) if prompt.frame_index is None else prompt for prompt in prompts
    ]
    used_names = {prompt.name for prompt in prompts}
    removed_names = _generate_names("object", used_names)
    kept_names = _generate_names("kept object", used_names)
    objects: dict[str, list[Prompt]] = {}
    for prompt in sorted(prompts, key=lambda prompt: (prompt.is_exclusion, prompt.is_point)):
        if prompt.is_exclusion:
            names = [
                name
                for name, (first_prompt, *_) in objects.items()
                if prompt.name == name or (prompt.name is None and first_prompt.is_kept == prompt.is_kept)
            ]
            if not names:
                suffix = f" named {prompt.name}" if prompt.name else ""
                raise InputError(
                    f"{prompt.text}: there is no --box, --point or painted mask{suffix} to exclude it from"
                )
        else:
            generated_names = kept_names if prompt.is_kept else removed_names
            names = [prompt.name or _find_enclosing_object(prompt, objects, geometry) or next(generated_names)]
        for name in names:
            _validate_no_conflict(prompt, objects.setdefault(name, []))
            objects[name].append(prompt)
    return objects


def _generate_names(prefix: str, used_names: set[str | None]) -> Iterator[str]:
    return (name for number in count(1) if (name := f"{prefix} {number}") not in used_names)


def _find_enclosing_object(prompt: Prompt, objects: dict[str, list[Prompt]], geometry: DisplayGeometry) -> str | None:
    """Return the name of the object whose box or painted mask contains the point `prompt` on the same frame, if any."""
    if not prompt.is_point:
        return None
    names = [
        name
        for name, object_prompts in objects.items()
        for region in object_prompts
        if region.is_region and region.frame_index == prompt.frame_index and region.is_kept == prompt.is_kept
        if region.resolve_rect(geometry).intersection(prompt.resolve_rect(geometry)).area
    ]
    if len(names) > 1:
        raise InputError(f"{prompt.text} lies in {len(names)} boxes: give it and its box one name, as in dog=X,Y")
    return names[0] if names else None


def _validate_no_conflict(prompt: Prompt, object_prompts: list[Prompt]) -> None:
    """Raise `InputError` if `prompt` and one of `object_prompts` are regions on one frame, or only one is kept."""
    for existing in object_prompts:
        if existing.is_kept != prompt.is_kept and not prompt.is_exclusion:
            raise InputError(f"{existing.text} and {prompt.text} remove and keep the same object: rename one")
        if existing.frame_index == prompt.frame_index and existing.is_region and prompt.is_region:
            raise InputError(f"{existing.text} and {prompt.text} mark one object on one frame: remove or rename one")
