"""Declare an option as a dataclass field with metadata, and query the declarations.

The command line, manifest columns, fingerprints and the report's settings are all derived from these declarations.
"""

from annotationlib import get_annotations
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import Flag, auto
from functools import cache
from typing import Any, Union, get_args, get_origin


class Role(Flag):
    """What an option controls. Each option has one of the single roles, and queries may combine them."""

    CLIP = auto()
    """The clip to process."""
    INPUT = auto()
    """Another input file. A batch may match one to each clip by name."""
    MODEL = auto()
    """A path if it exists, and otherwise the name of a model."""
    OUTPUT = auto()
    """A path that the job writes."""
    FILL = auto()
    """A value that determines the masks or the filled pixels."""
    ENCODER = auto()
    """A value that determines only how the filled frames are encoded."""
    TOLERANCE = auto()
    """Whether an incomplete result counts as a success."""
    OVERWRITE = auto()
    """Whether existing outputs may be replaced."""
    EXECUTION = auto()
    """How and where a job or a whole batch runs."""
    CALLBACK = auto()
    """A Python callable, which has no text form."""

    SOURCE = CLIP | INPUT
    """Paths that must exist."""
    DEPENDENCY = SOURCE | MODEL
    """Paths that a job reads. They are fingerprinted by content rather than by name."""
    PATH = DEPENDENCY | OUTPUT
    BATCH_WIDE = EXECUTION | CALLBACK
    """Options that a manifest row cannot set."""
    AFFECTS_FRAMES = DEPENDENCY | FILL
    """Options whose change invalidates a checkpoint."""
    AFFECTS_OUTPUTS = AFFECTS_FRAMES | ENCODER | TOLERANCE
    """Options whose change invalidates a receipt."""


ANY_ROLE = ~Role(0)


@dataclass(frozen=True)
class OptionSpec:
    """The declaration of one option. `declare_option` describes the attributes."""

    name: str
    annotation: Any
    default: Any
    role: Role
    metavar: str | None
    help_text: str | None
    flags: tuple[str, ...]
    suffix: str | None
    accepts_frame_index: bool
    fingerprints_default: bool

    @property
    def label(self) -> str:
        """The option's name in messages: its long flag, or the metavar of a positional argument."""
        return self.flags[0] if self.flags else str(self.metavar)

    @property
    def types(self) -> set[Any]:
        """The members of the annotation, without type arguments. An alias made with `type` is a single member."""
        members = get_args(self.annotation) if get_origin(self.annotation) is Union else [self.annotation]
        return {get_origin(member) or member for member in members}

    @property
    def is_repeatable(self) -> bool:
        return Sequence in self.types

    @property
    def text_type(self) -> type:
        """The type to which a command-line word or a manifest cell is converted: bool, str, float or int."""
        return next((value_type for value_type in (bool, str, float, int) if value_type in self.types), str)


def declare_option(
    role: Role,
    metavar: str | None = None,
    help_text: str | None = None,
    *,
    default: Any = None,
    flags: tuple[str, ...] | None = None,
    suffix: str | None = None,
    accepts_frame_index: bool = False,
    fingerprints_default: bool = False,
) -> Any:
    """Return a dataclass field that declares an option.

    Args:
        role: What the option controls.
        metavar: The value's placeholder in `--help`. A boolean flag has none.
        help_text: The description in `--help`.
        default: The default value, or `dataclasses.MISSING` for a required option.
        flags: The command-line spellings, long one first. By default the field name; `()` for a positional argument.
        suffix: The extension of each clip's file in a batch directory, or "/" if each clip has a directory.
        accepts_frame_index: Whether a path may be written as `[NAME=]PATH@FRAME`.
        fingerprints_default: Whether the option enters fingerprints even at its default. Leave it False for a new
            option, so that the receipts and checkpoints that were written before it existed stay valid.
    """
    metadata = {
        "role": role,
        "metavar": metavar,
        "help_text": help_text,
        "flags": flags,
        "suffix": suffix,
        "accepts_frame_index": accepts_frame_index,
        "fingerprints_default": fingerprints_default,
    }
    return field(default=default, metadata=metadata)


def list_option_specs(options_type: type, roles: Role = ANY_ROLE) -> tuple[OptionSpec, ...]:
    """Return the declarations of the fields of the dataclass `options_type` that have one of `roles`.

    The order is that of `--help`: the clip, the main output, the fields of `options_type`, then the inherited ones.
    """
    return _collect_option_specs(options_type, roles)


@cache  # A batch queries the declarations several times for each clip.
def _collect_option_specs(options_type: type, roles: Role) -> tuple[OptionSpec, ...]:
    specs = []
    for option_field in fields(options_type):
        metadata = dict(option_field.metadata)
        if metadata["flags"] is None:
            metadata["flags"] = (f"--{option_field.name.replace('_', '-')}",)
        specs.append(OptionSpec(option_field.name, option_field.type, option_field.default, **metadata))
    inherited_names = {name for base in options_type.__mro__[1:] for name in get_annotations(base)}
    specs.sort(key=lambda spec: (spec.name not in ("clip", "output"), spec.name in inherited_names))
    return tuple(spec for spec in specs if spec.role in roles)
