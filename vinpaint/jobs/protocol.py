"""The interfaces around `JobRunner`: its mask provider, its renderer, and the environment in which it runs."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from vinpaint.detection.protocol import DetectionContext, DetectionResult, Detector
from vinpaint.jobs.report import Report
from vinpaint.jobs.sinks import FrameConsumer, Sink
from vinpaint.masks.store import MaskStore
from vinpaint.media import Frame
from vinpaint.methods import Needs
from vinpaint.pipeline import FillCache, Journal, PlateImage, RenderedFrame, RenderPlan

if TYPE_CHECKING:  # A dataclass evaluates its annotations, which would resolve a lazy import.
    from vinpaint.restoration.defects import FrameDefects
    from vinpaint.restoration.hidden_figures import HiddenFigures
    from vinpaint.restoration.unblending import MatteSource

type RenderFunction = Callable[..., Generator[RenderedFrame]]
"""Takes a `RenderPlan` and the keywords `method`, `frames` and `journal`. It is pickled for workers."""


class Environment(Protocol):
    """What `vinpaint.execution` provides to a running job.

    A method may load its result from a checkpoint or have workers compute it. The result is the same either way.
    """

    @property
    def work_dir(self) -> Path:
        """A private directory that is deleted when the job ends."""

    @property
    def staging_paths(self) -> Mapping[str, Path]:
        """The path to write in place of each output, by `OutputSpec.option`."""

    @property
    def fill_cache(self) -> FillCache | None:
        """The cache in `--cache-dir`, if that is set."""

    def detect_objects(self, detector: Detector, context: DetectionContext, store: MaskStore) -> DetectionResult:
        """Return the result of `detector`, with its masks merged into `store`."""

    def detect_defects(self, frame_range: range, kinds: Sequence[str], sensitivity: float) -> Generator[FrameDefects]:
        """Yield the defects of each frame in `frame_range`."""

    def open_journal(self, plan: RenderPlan, render: RenderFunction) -> Journal | None:
        """Return a journal of the windows of `plan` that are already filled, or None if the job keeps no journal."""


@dataclass(frozen=True)
class MaskStream:
    """A job's masks, and the other arguments of `pipeline.analyze_clip` that depend on where they come from."""

    masks: Iterable[np.ndarray]
    """A bool (H, W) array for every frame of the clip, in stored orientation."""
    known_range: range | None = None
    """The frames whose masks are known, if not all. No other frame is copied from."""
    protected_masks: Iterable[np.ndarray] | None = None
    plates: Sequence[PlateImage] = ()
    finds_residuals: bool = True
    reports_residuals: bool = True
    """Whether to give a notice about them. It is redundant if `inspect_frame` checks for leftovers."""
    reserved_bytes: int = 0
    """The part of `--max-memory` that is not available to the pipeline."""
    observe_frame: Callable[[Frame], np.ndarray] | None = None
    """Receives each frame and returns the pixels that are repaired before the method fills `masks`."""
    matte_sources: Sequence[MatteSource] = ()
    """The translucent overlays and shadows, which the renderer unblends. `masks` holds only their opaque parts."""
    hidden_figures: HiddenFigures | None = None
    """The figures that pass behind the masks, which the renderer pastes over the fill."""
    empty_error_message: str | None = None
    """If set, it is an input error that no pixel is left to fill."""
    inspect_frame: FrameConsumer = lambda rendered: None
    """Receives each rendered frame."""
    revise_masks: Callable[[], bool] | None = None
    """Is called after the last frame. If it returns True, the masks are opened, analyzed and rendered again.

    The fills are then cached, so that only the windows that changed are filled again.
    """


class MaskProvider(Protocol):
    """Determines the pixels to fill. Its constructor validates its options and does no long work."""

    @property
    def input_paths(self) -> Sequence[Path]:
        """The files and directories that it reads, which no output may replace."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The resolved values of its options."""

    def open_masks(self, environment: Environment, needs: Needs) -> AbstractContextManager[MaskStream]:
        """Run any detection and provide the masks, which are valid until the context exits."""

    def extend_report(self, report: Report) -> None:
        """Add what was detected to `report`."""


@dataclass(frozen=True)
class RenderSetup:
    """A renderer's parts for one run."""

    mask_stream: MaskStream
    """The masks that the inpainting method is to fill."""
    render: RenderFunction
    extend_report: Callable[[Report], None] = lambda report: None
    correct_frames: Callable[[RenderPlan, Generator[RenderedFrame]], Generator[RenderedFrame]] | None = None
    """The last step of rendering. It may change every pixel in the fill range, so those frames are never copied."""


class Renderer(Protocol):
    """Turns masks into output frames."""

    def plan_sinks(self) -> list[Sink]:
        """Validate the requested outputs against the clip, and return a sink for each."""

    def create_array_result(self, source: np.ndarray) -> tuple[np.ndarray, FrameConsumer]:
        """Return the array that a job on the frames `source` returns, and the function that fills it."""

    def prepare_render(self, mask_stream: MaskStream, work_dir: Path) -> RenderSetup:
        """Select the part of `mask_stream` that the method fills, and create the render function."""
