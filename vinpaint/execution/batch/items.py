"""The description of a batch and of its items."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from vinpaint.config.declarations import Role
from vinpaint.config.options import AnyJobOptions
from vinpaint.config.paths import list_paths


@dataclass(frozen=True)
class BatchItem:
    """One clip of a batch, with its job options."""

    name: str
    """The name in the summary: the clip's path relative to the input directory, or its cell in the manifest."""
    options: AnyJobOptions
    error_message: str | None = None
    """Why the item cannot run, if that is known without opening the clip."""
    line_number: int | None = None
    """The item's line in the manifest, counted from 1."""
    row_option_names: Collection[str] = ()
    """The options that the item's manifest row sets. They take precedence over those of the batch."""

    @property
    def clip(self) -> Path:
        return list_paths(self.options, Role.CLIP)[0]

    @property
    def inputs(self) -> list[Path]:
        """The input paths, starting with the clip."""
        return list_paths(self.options, Role.SOURCE)

    @property
    def outputs(self) -> list[Path]:
        """The output paths, starting with the primary output."""
        return list_paths(self.options, Role.OUTPUT)

    def __str__(self) -> str:
        return self.name if self.line_number is None else f"{self.name} (line {self.line_number})"


@dataclass(frozen=True)
class Batch:
    """The items of a batch, and the paths that belong to the batch as a whole."""

    source: Path
    """The input directory or the manifest."""
    items: list[BatchItem]
    state_directory: Path | None
    """Holds the summary's receipt and the default summary. None for a dry run of a single clip."""
    summary_path: Path | None = None
    """The summary file that `--report` requests."""
    notices: Sequence[str] = ()
    """Messages that name the footage in `source` that is not among `items`."""
    input_directories: Collection[Path] = ()
    """The real paths of the input tree, in which only files that vinpaint wrote may be replaced."""
