"""The keyword options that `evaluate` and `benchmark` share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from vinpaint.config.options import Frames
from vinpaint.config.values import PathLike, validate_keywords, validate_non_negative_integer
from vinpaint.errors import InputError
from vinpaint.evaluation.gates import ScoreAssignments
from vinpaint.jobs.inputs import ensure_list
from vinpaint.masks import BoxLike

REPORT_FORMATS = ("json", "csv", "junit", "html")
"""Each is also the name of the option that takes the report's path."""

_UNRECORDED = {"is_recorded": False}
"""Marks an option that affects no score. Reports omit these, so that equal inputs give byte-identical reports."""


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """Each field is the command-line option of that name, except as noted."""

    mask: PathLike | Frames | None = None
    boxes: Sequence[BoxLike] = ()
    """`--box`."""
    grow: int = 0
    invert_mask: bool = False
    metrics: str | Sequence[str] = ()
    protocol: str | None = None
    vgg_weights: PathLike | None = None
    i3d_weights: PathLike | None = None
    device: str = "auto"
    minimum: ScoreAssignments = ()
    """`--min`."""
    maximum: ScoreAssignments = ()
    """`--max`."""
    baseline: PathLike | None = None
    tolerance: ScoreAssignments = ()
    json: PathLike | None = field(default=None, metadata=_UNRECORDED)
    csv: PathLike | None = field(default=None, metadata=_UNRECORDED)
    junit: PathLike | None = field(default=None, metadata=_UNRECORDED)
    html: PathLike | None = field(default=None, metadata=_UNRECORDED)
    work_dir: PathLike | None = field(default=None, metadata=_UNRECORDED)
    overwrite: bool = field(default=False, metadata=_UNRECORDED)
    progress: Callable[[str, int, int], None] | None = field(default=None, metadata=_UNRECORDED)
    """Called with the stage name, the completed frame count and the total."""

    def __post_init__(self) -> None:
        validate_non_negative_integer("--grow", self.grow)
        if self.tolerance and self.baseline is None:
            raise InputError("--tolerance needs --baseline")
        if self.protocol not in (None, "davis"):
            raise InputError(f"unknown --protocol {self.protocol!r}; use davis, which also applies to YouTube-VOS")
        if self.uses_protocol and (self.boxes or self.grow):
            raise InputError("--protocol defines its own mask dilation: omit --box and --grow")
        if self.invert_mask and self.mask is None:
            raise InputError("--invert-mask needs --mask")
        if self.grow and not self.has_mask:
            raise InputError("--grow needs --mask or --box")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Return the options for a public function's `keywords`, in which `boxes` may be a single box."""
        validate_keywords(keywords, [option.name for option in fields(cls)])
        return cls(**{**keywords, "boxes": ensure_list(keywords.get("boxes", ()))})

    @property
    def has_mask(self) -> bool:
        """Whether `mask` or `boxes` defines holes."""
        return self.mask is not None or len(self.boxes) > 0

    @property
    def uses_protocol(self) -> bool:
        return self.protocol is not None

    def get_recorded_values(self) -> dict[str, Any]:
        """Return the options that belong in a report's `settings`."""
        recorded_options = [option for option in fields(self) if option.metadata.get("is_recorded", True)]
        return {option.name: getattr(self, option.name) for option in recorded_options}
