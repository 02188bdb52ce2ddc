"""A method from another package, for a fixed camera: each hidden pixel is its median over the frames that show it.

pip install examples/plugin
vinpaint remove-object clip.mp4 --mask masks/ --method median -o out.mp4
"""

from collections.abc import Generator

import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.methods import Fill, Needs, Window


class Median:
    name = "median"
    needs = Needs(propagates=False, invents=False, context_frames=12)
    """So the crop stands still, and a pixel that no frame of a window shows is refused before any work."""

    def __init__(self, depth_model: str | None, device: str) -> None:
        pass

    def fill(self, window: Window) -> Generator[Fill]:
        hidden = np.broadcast_to(window.holes[..., None], window.frames.shape)
        background = np.ma.median(np.ma.array(window.frames, mask=hidden), axis=0).filled(0.5).astype(np.float32)
        seen_share = 1 - window.holes.mean(axis=0, dtype=np.float32)
        for frame in window.wanted:
            if window.holes[frame].any():
                rect = bounds(window.holes[frame])
                pixels, confidence = background[rect.slices], seen_share[rect.slices]
                yield Fill(frame, rect, pixels, found=confidence > 0, confidence=confidence, plate=pixels)
