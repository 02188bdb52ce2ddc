"""The interface between the pipeline and an inpainting method.

All images are unclipped float32 RGB or RGBA arrays of shape (height, width, channels).
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vinpaint.utils.geometry import Rect


@dataclass(frozen=True)
class Reference:
    """A crop of a frame outside the window, in which part of a window frame's hole is visible."""

    target: int
    """The index of that frame in the window."""
    image: np.ndarray
    hole: np.ndarray
    """(height, width) bool: the pixels of `image` that must not be copied."""
    affine: np.ndarray
    """The approximate 3x3 transform from a position in the target's crop to the position in `image`."""


@dataclass(frozen=True)
class Carried:
    """`Fill.found` and `Fill.confidence` of the previous window's fill, which the first frame's holes contain."""

    found: np.ndarray
    confidence: np.ndarray


@dataclass(frozen=True)
class Window:
    """Consecutive frames of one shot, cropped around a hole. A method may overwrite the pixels in the holes."""

    frames: np.ndarray
    """(T, h, w, C), 0 in the holes."""
    holes: np.ndarray
    """(T, h, w) bool: the pixels that are unknown and must not be copied.

    These are the masked pixels, the protected pixels, and those where a masked object is visible outside its mask.
    """
    wanted: range
    """The indices of the frames to fill. The other frames are only sources."""
    origins: np.ndarray
    """(T, 2): the x and y of each crop in its frame. The crop follows a moving hole."""
    camera: np.ndarray
    """(T, 3, 3): the approximate affine transform from a position in each crop to the position in the first crop."""
    scale: int
    """The factor by which the crops are downscaled to motion resolution, at which motion is estimated."""
    seed: int = 0
    """The job's random seed."""
    start: int = 0
    """The clip index of the first frame. Seed a frame's noise with its clip index so that overlapping windows agree."""
    references: Sequence[Reference] = ()
    carried: Carried | None = None
    tick: Callable[[], None] = lambda: None
    """Raises an exception if the job has been canceled. Call it often during long work, from any thread."""


@dataclass(frozen=True)
class Fill:
    """The result for one frame. The arrays cover `rect`, and are only read in the holes."""

    frame: int
    """The index of the frame in the window."""
    rect: Rect
    """A rectangle in the crop that contains all of the frame's holes."""
    pixels: np.ndarray
    found: np.ndarray
    """Bool: the pixel was copied from another frame, not synthesized."""
    confidence: np.ndarray
    """Float32, from 0 to 1."""
    plate: np.ndarray
    """`pixels` without effects that must not accumulate, such as grain. The next window starts from it."""
    maker: str = ""
    """The name of the algorithm in the job report, if the method delegates to others."""


@dataclass(frozen=True)
class Needs:
    """A method's requirements on the pipeline, declared in its optional attribute `needs`."""

    memory_bytes: int = 0
    """Memory for libraries, weights and tiles, in addition to that of the window and of propagation."""
    crop_pixel_bytes: int = 0
    """Additional memory for each pixel of one frame's crop."""
    motion_pixel_bytes: int = 0
    """Additional memory for each pixel of one frame's crop at motion resolution."""
    on_top: bool = False
    """Without a user memory limit, this memory is added to the default budget instead of shortening the windows."""
    full_size: bool = False
    """Motion resolution must be the full resolution, so `Window.scale` is 1."""
    propagates: bool = True
    """The method follows motion. If False, the crop is static, and a window has no `references` or `carried`."""
    invents: bool = True
    """The method can fill pixels that are visible in no frame of the window.

    If False, the job fails before rendering when there is more than a negligible area of such pixels.
    """
    context_frames: int = 0
    """The number of frames to include before and after a hole if memory allows, even if nearer frames have no hole."""
    shortest_window: int = 6
    """The minimum number of frames to which a memory limit may shorten a window."""


class Method(Protocol):
    """An inpainting method. It may also have an attribute `needs` of type `Needs`."""

    name: str

    def fill(self, window: Window) -> Generator[Fill]:
        """Yield, in order, a fill for each frame in `window.wanted` that has a hole."""


def get_needs(method: Method) -> Needs:
    """Return `method.needs`, or the defaults if the method declares none."""
    return getattr(method, "needs", Needs())
