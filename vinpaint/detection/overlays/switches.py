"""Compare the frames on both sides of a switch, at which a candidate overlay appears or vanishes."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

_MEDIAN_WINDOW_PX = 5
_MAX_UNCHANGED_LUMA = 10


class Switch(NamedTuple):
    """The luma of a track's band in two nearby frames."""

    absent_luma: np.ndarray
    present_luma: np.ndarray
    is_replaced: bool
    """Whether other text has the candidate's position in `absent_luma`. The two may then share a panel."""


def find_unchanged_pixels(switches: Iterable[Switch], shape: tuple[int, ...]) -> np.ndarray:
    """Return the bitmap of `shape` of the pixels that stay the same at any of `switches`."""
    mask = np.zeros(shape, bool)
    for switch in switches:
        differences = cv2.absdiff(switch.absent_luma, switch.present_luma)
        mask |= cv2.medianBlur(differences, _MEDIAN_WINDOW_PX) < _MAX_UNCHANGED_LUMA
    return mask
