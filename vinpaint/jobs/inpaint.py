"""The `inpaint` job: fill exactly the given mask and boxes. The other jobs build on its parts."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from vinpaint import pipeline
from vinpaint.config.options import Frames, InpaintOptions
from vinpaint.config.values import PathLike
from vinpaint.errors import InputError
from vinpaint.jobs import sinks
from vinpaint.jobs.configuration import JobConfig, create_job_config
from vinpaint.jobs.inputs import ensure_list, parse_path_or_array
from vinpaint.jobs.protocol import Environment, MaskStream, RenderSetup
from vinpaint.jobs.report import Report
from vinpaint.jobs.runner import JobRunner
from vinpaint.masks import ClipMasks, compute_object_margin, open_mask, parse_box
from vinpaint.masks.boxes import Box
from vinpaint.methods import Needs


def create_inpaint_job(options: InpaintOptions) -> JobRunner:
    if options.mask is None and not len(options.boxes):
        raise InputError("nothing to fill: give --mask or --box")
    boxes = [parse_box(box) for box in ensure_list(options.boxes)]
    config = create_job_config(options)
    mask_provider = GivenMaskProvider(config, options.mask, boxes, resolve_margin(config, options.grow))
    return JobRunner(config, mask_provider, FillRenderer(config))


def resolve_margin(config: JobConfig, grow: int | None) -> int:
    """Return `grow` in pixels, or for None the margin that covers an object's halo at the clip's size."""
    return compute_object_margin(config.clip.width, config.clip.height) if grow is None else int(grow)


class GivenMaskProvider:
    """Provides the union of `mask` and `boxes`, grown by `margin_px`."""

    def __init__(
        self,
        config: JobConfig,
        mask: PathLike | Frames | None,
        boxes: Sequence[Box],
        margin_px: int,
        *,
        may_be_empty: bool = False,
    ) -> None:
        path_or_array = None if mask is None else parse_path_or_array("--mask", mask)
        source = None if path_or_array is None else open_mask(path_or_array, config.clip)
        self.clip_masks = ClipMasks(
            config.clip,
            source,
            boxes,
            invert=config.options.invert_mask and source is not None,
            margin=margin_px,
            span=config.fill_range,
            notify=config.notify,
            may_be_empty=may_be_empty,
        )
        self.input_paths = [path_or_array] if isinstance(path_or_array, Path) else []
        self.input_paths += source.files if source else ()
        self.settings = {"mask": path_or_array, "boxes": [box.text for box in boxes], "grow": margin_px}

    @contextmanager
    def open_masks(self, environment: Environment, needs: Needs) -> Iterator[MaskStream]:
        with closing(self.clip_masks.read_masks()) as masks:
            yield MaskStream(masks, self.clip_masks.known_range)

    def extend_report(self, report: Report) -> None:
        """Add nothing, as nothing is detected."""


@dataclass(frozen=True)
class FillRenderer:
    """Fills every masked pixel with the inpainting method."""

    config: JobConfig

    def plan_sinks(self) -> list[sinks.Sink]:
        return sinks.plan_sinks(self.config)

    def create_array_result(self, source: np.ndarray) -> tuple[np.ndarray, sinks.FrameConsumer]:
        return sinks.create_frame_array(source, self.config.output_range)

    def prepare_render(self, mask_stream: MaskStream, work_dir: Path) -> RenderSetup:
        render = partial(pipeline.render_clip, self.config.clip, seed=int(self.config.options.seed))
        return RenderSetup(mask_stream, render)
