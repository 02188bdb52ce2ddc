"""The `auto` method: propagation with inertia and the image prior, then a refill of transient holes."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from vinpaint.methods.auto.transient_holes import plan_refills, refill_transient_holes
from vinpaint.methods.protocol import Fill, Window
from vinpaint.methods.sltpvi import Sltpvi, Stages
from vinpaint.motion.depth import DepthEstimator


class Auto:
    """Selects propagation, interpolation or regression for each hole."""

    name = "auto"

    def __init__(self, estimate_depth: DepthEstimator) -> None:
        self._propagation = Sltpvi(estimate_depth, Stages(image_prior=True, inertia=True))

    def fill(self, window: Window) -> Generator[Fill]:
        aligned, frame_indices = self._propagation.prepare_window(window, always_traced=False)
        refill_plans = plan_refills(window, frame_indices)
        with closing(self._propagation.fill_aligned(aligned, frame_indices)) as fills:
            del aligned  # Releases its memory before the refill starts.
            labeled_fills = (replace(fill, maker=self._propagation.name) for fill in fills)
            yield from refill_transient_holes(window, labeled_fills, refill_plans) if refill_plans else labeled_fills
