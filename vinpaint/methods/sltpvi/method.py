"""The `sltpvi` method: alignment, seeding, compositing and postprocessing."""

from collections.abc import Generator
from contextlib import closing
from functools import partial

from vinpaint.methods.protocol import Fill, Window
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.compositing import composite_frame
from vinpaint.methods.sltpvi.figure_filter import complete_figures
from vinpaint.methods.sltpvi.figure_synthesis import synthesize_figures
from vinpaint.methods.sltpvi.figures import assign_plate
from vinpaint.methods.sltpvi.plate_estimation import estimate_plate
from vinpaint.methods.sltpvi.postprocessing import postprocess_composite
from vinpaint.methods.sltpvi.seeding import seed_carried_fill, seed_key_frames, seed_reference
from vinpaint.methods.sltpvi.stages import Stages
from vinpaint.motion.depth import DepthEstimator, estimate_parallax_depth
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads


class Sltpvi:
    """Fills holes by propagating pixels from other frames along layered mesh warps."""

    name = "sltpvi"

    def __init__(self, estimate_depth: DepthEstimator = estimate_parallax_depth, stages: Stages | None = None) -> None:
        self._estimate_depth = estimate_depth
        self._stages = stages or Stages()

    def fill(self, window: Window) -> Generator[Fill]:
        yield from self.fill_aligned(*self.prepare_window(window, always_traced=False))

    def prepare_window(self, window: Window, always_traced: bool = True) -> tuple[AlignedWindow, list[int]]:
        """Align and seed `window`, and return it with the indices of the frames to fill.

        `fill_aligned` traces no tracks if there is a plate. `always_traced` prepares their warps even then.
        """
        carried_image = window.frames[0].copy()
        window.frames[0][window.holes[0]] = 0
        aligned = AlignedWindow(window, self._estimate_depth, self._stages)
        frame_indices = [index for index in window.wanted if window.holes[index].any()]
        if window.carried:
            seed_carried_fill(aligned, carried_image, window.carried)
        if self._stages.far_frames:
            for reference in window.references:
                seed_reference(aligned, reference)
        plate = estimate_plate(aligned, frame_indices) if self._stages.plate else None
        aligned.complete_warps(is_traced=always_traced or plate is None)
        if plate:
            assign_plate(aligned, plate)
            if self._stages.synthesis:
                synthesize_figures(aligned)
            aligned.figure_layers = complete_figures(aligned)
        elif self._stages.synthesis:
            seed_key_frames(aligned, frame_indices)
        return aligned, frame_indices

    def fill_aligned(self, aligned: AlignedWindow, frame_indices: list[int]) -> Generator[Fill]:
        """Yield the fills for a result of `prepare_window`."""
        with closing(map_in_threads(partial(composite_frame, aligned), frame_indices)) as composites:
            neighborhoods = iterate_with_neighbors(composites, 1)
            yield from map_in_threads(lambda neighborhood: postprocess_composite(aligned, *neighborhood), neighborhoods)
