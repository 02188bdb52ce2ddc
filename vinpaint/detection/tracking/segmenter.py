"""The interface between the tracker and a segmenter. Images are uint8 RGB and masks are bool, all of one size."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike

from vinpaint.bitmaps import compute_inner_distance
from vinpaint.utils.geometry import Rect

type Point = tuple[int, int]
"""(x, y)."""


class FrameContext(NamedTuple):
    """A frame to segment."""

    image: np.ndarray
    neighbors: list[np.ndarray]
    """Up to two nearby frames, from which motion is estimated."""


@dataclass
class FramePrompt:
    """All of the user's prompts for one object on one frame."""

    box: Rect | None = None
    painted_mask: np.ndarray | None = None
    positive_points: list[Point] = field(default_factory=list)
    negative_points: list[Point] = field(default_factory=list)
    added_mask: np.ndarray | None = None
    erased_mask: np.ndarray | None = None
    """These two are applied to the mask that the other prompts give."""

    @property
    def marks_object(self) -> bool:
        """Whether there is a prompt other than negative points and `erased_mask`."""
        regions = self.box, self.painted_mask, self.added_mask
        return any(region is not None for region in regions) or bool(self.positive_points)

    @property
    def is_correction(self) -> bool:
        """Whether it has no box, painted mask or positive point, and therefore modifies a tracked mask."""
        return self.box is None and self.painted_mask is None and not self.positive_points


class ObjectState(Protocol):
    """A segmenter's model of one object, which is updated as the object is tracked."""

    def segment_frame(self, frame: FrameContext, prior_mask: np.ndarray, *, is_tracked: bool) -> np.ndarray:
        """Return the object's mask near `prior_mask`, or an empty mask.

        `is_tracked` is true if `prior_mask` was propagated from the previous frame. Otherwise it is only a search
        region, and a detection needs stronger evidence.
        """

    def accept_last_mask(self) -> None:
        """Update the model from the last result of `segment_frame`."""


class Segmenter(Protocol):
    """Segments objects from prompts and on keyframes."""

    min_keyframe_interval: int
    max_keyframe_interval: int
    supports_global_search: bool
    """Whether `ObjectState.segment_frame` can find the object when the prior mask is the whole frame."""
    is_coarse: bool
    """Whether its masks often omit a limb or a part of another color."""

    def prepare_frame(self, frame: FrameContext) -> None:
        """Do the work for a click on `frame` that does not depend on its position."""

    def segment_prompt(self, frame: FrameContext, prompt: FramePrompt) -> np.ndarray:
        """Return the mask of the object that the box or points of `prompt` indicate."""

    def create_object_state(self, frame: FrameContext, mask: np.ndarray) -> ObjectState:
        """Return a model of the object that the non-empty `mask` covers in `frame`."""


def find_innermost_point(mask: np.ndarray) -> Point:
    """Return the point of `mask` that is farthest from its boundary."""
    x, y = cv2.minMaxLoc(compute_inner_distance(np.pad(mask, 1)))[3]
    return x - 1, y - 1


def rasterize_points(points: ArrayLike, shape: tuple[int, ...], radius_px: int = 0) -> np.ndarray:
    """Return a mask of `shape` with a disk of `radius_px` at each (x, y) of `points`."""
    mask = np.zeros(shape, np.uint8)
    for x, y in np.asarray(points).round().astype(int).tolist():
        cv2.circle(mask, (x, y), radius_px, (1,), cv2.FILLED)
    return mask.view(bool)


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two masks, or 0 if both are empty."""
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)
