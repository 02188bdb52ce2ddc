"""`--detect-only`: write the masks that a job would fill, and fill nothing."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from vinpaint.config.options import RemovalOptions, RestoreOptions
from vinpaint.errors import InputError
from vinpaint.jobs import sinks
from vinpaint.jobs.configuration import JobConfig, create_job_config
from vinpaint.jobs.protocol import MaskStream, RenderSetup
from vinpaint.masks.store import MaskStore
from vinpaint.media import Frame
from vinpaint.pipeline import RenderedFrame, RenderPlan
from vinpaint.pipeline.replaced_frames import pair_with_replacements
from vinpaint.utils.geometry import Rect


def create_detection_config(options: RemovalOptions | RestoreOptions) -> JobConfig:
    """Return the configuration of a job that takes `detect_only`. If that is set, `output` is dropped with a notice."""
    if not options.detect_only:
        return create_job_config(replace(options, detect_only=False))
    if options.fill_layer is not None:
        raise InputError("--detect-only fills nothing, so there is no fill for --fill-layer")
    config = create_job_config(replace(options, output=None, feather=0, detect_only=True), requires_output=False)
    if options.output is not None:
        config.notify(f"--detect-only fills nothing, so {options.output} is not written")
    return config


@dataclass(frozen=True)
class MaskRenderer:
    """Renders the unchanged frames with their masks."""

    config: JobConfig

    def plan_sinks(self) -> list[sinks.Sink]:
        return sinks.plan_sinks(self.config, is_filled=False)

    def create_array_result(self, source: np.ndarray) -> tuple[np.ndarray, sinks.FrameConsumer]:
        return sinks.create_mask_array(source, self.config.output_range)

    def prepare_render(self, mask_stream: MaskStream, work_dir: Path) -> RenderSetup:
        """Present every masked pixel to the analysis pass as already repaired, so that it plans no window."""
        clip = self.config.clip
        store = MaskStore(work_dir / "detected", Rect(0, 0, clip.width, clip.height), clip.frame_count)
        empty_mask = np.zeros((clip.height, clip.width), bool)

        def store_masks() -> Iterator[np.ndarray]:
            mask_pairs = pair_with_replacements(mask_stream.masks, clip.replacement_indices)
            for index, (mask, replacement_mask) in enumerate(mask_pairs):
                store.write_mask(index, mask if replacement_mask is None else mask | replacement_mask)
                yield empty_mask

        def read_mask(frame: Frame) -> np.ndarray:
            mask = store.read_mask(frame.index)
            return mask | mask_stream.observe_frame(frame) if mask_stream.observe_frame else mask

        unfilled_stream = MaskStream(
            store_masks(),
            mask_stream.known_range,
            mask_stream.protected_masks,
            reserved_bytes=mask_stream.reserved_bytes,
            observe_frame=read_mask,
            inspect_frame=mask_stream.inspect_frame,
            empty_error_message=mask_stream.empty_error_message,
        )
        return RenderSetup(unfilled_stream, partial(_render_masks, self.config.fill_range))


def _render_masks(fill_range: range, plan: RenderPlan, frames: range, **_: object) -> Generator[RenderedFrame]:
    masks = plan.holes.repaired
    with closing(plan.iter_frames(frames.start)) as source_frames:
        for index, frame in zip(frames, source_frames, strict=False):
            pixel_count = int(masks.pixel_counts[index]) if index in fill_range else 0
            yield RenderedFrame(index, frame, pixel_count, None, None, masks, {})
