"""Grayscale image pyramids with a validity weight for each pixel."""

from typing import NamedTuple

import cv2
import numpy as np

PADDING_PX = 12
"""The border of weight 0 around every level, which lets patches be read without bounds checks."""

_MIN_SIDE_PX = 12


class PyramidLevel(NamedTuple):
    """One level of a pyramid. Both arrays are float32, and padded by `PADDING_PX` on every side."""

    image: np.ndarray
    """Brightness, 0 to 255."""
    weight: np.ndarray
    """0 for a masked pixel to 1 for a known pixel."""

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) without padding."""
        return self.image.shape[0] - 2 * PADDING_PX, self.image.shape[1] - 2 * PADDING_PX


def build_pyramid(gray: np.ndarray, weight: np.ndarray, max_level_count: int) -> list[PyramidLevel]:
    """Return up to `max_level_count` levels, finest first. Pixel i of a level is centered on pixel 2 i of the previous.

    `gray` must be smooth where `weight` is 0, because gradients and coarser levels read those pixels.
    """
    padding = (PADDING_PX, PADDING_PX, PADDING_PX, PADDING_PX)
    pyramid: list[PyramidLevel] = []
    while True:
        # The fourth power suppresses partly masked pixels, where the hole's edge would match as static content.
        sharpened_weight = np.square(np.square(weight))
        pyramid.append(
            PyramidLevel(
                cv2.copyMakeBorder(gray, *padding, cv2.BORDER_REPLICATE),
                cv2.copyMakeBorder(sharpened_weight, *padding, cv2.BORDER_CONSTANT, value=0),
            )
        )
        if len(pyramid) == max_level_count or min(gray.shape) < 2 * _MIN_SIDE_PX:
            return pyramid
        gray = cv2.pyrDown(gray)
        weight = cv2.pyrDown(weight)
