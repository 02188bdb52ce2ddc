"""The inputs and outputs of the image inpainter, which training and inference share. Channels are on the last axis.

The network corrects patch synthesis. It sees only local differences, divided by the local contrast, so one set of
weights serves any exposure and bit depth. Its outputs are blurred at half resolution, so all fine detail comes from
the synthesized texture or the directional interpolation. Otherwise training would reward a pattern of dots.
"""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from vinpaint.nn.unet_graph import UNetLayout

if TYPE_CHECKING:
    from torch import Tensor

WEIGHTS_STEM = "image_inpainter"
LAYOUT = UNetLayout(
    encoder=("plain", "normalized", "normalized dilated normalized"), decoder=("plain", "normalized normalized")
)
FEATURE_COUNT = 8
"""The network reads this many input channels: detail (3), the hole, contrast and the step to the interpolation (3)."""
OUTPUT_COUNT = 5
"""A residual (3), the fraction of the step to the interpolation, and a gain on the fine detail."""

_INTERPOLATION_STEP = np.s_[..., 5:8]
_FINE_DETAIL = np.s_[..., 8:11]
_HOLE_CONTRAST = np.s_[..., 11:]
_HOLE_LEVEL = 2
_FINE_RADIUS_PX = 2
_DETAIL_RADIUS_PX = 7
_CONTRAST_RADIUS_PX = 15
_MIN_CONTRAST = 0.006
_TYPICAL_CONTRAST = 0.03
_MAX_TRAINED_CONTRAST = 0.4
_MAX_DETAIL_GAIN = 0.5
"""A network that cannot draw an edge would otherwise amplify the noise at its position into speckles."""


def create_inputs(synthesized: np.ndarray, interpolation: np.ndarray, hole: np.ndarray, scale: int = 1) -> np.ndarray:
    """Return float32 (h, w, 12), for a network that sees it `scale` times smaller.

    `synthesized` and `interpolation` are one float32 RGB image, with patches and a directional interpolation in `hole`.
    """

    def blur_image(image: np.ndarray, radius_px: int) -> np.ndarray:
        return cv2.blur(image, (2 * radius_px * scale + 1,) * 2)

    detail = synthesized - blur_image(synthesized, _DETAIL_RADIUS_PX)
    variance = blur_image(cv2.transform(detail * detail, np.full((1, 3), 1 / 3)), _CONTRAST_RADIUS_PX)
    contrast = np.sqrt(np.maximum(variance, 0) + _MIN_CONTRAST**2)[..., None]
    detail /= contrast
    return np.dstack(
        [
            detail,
            hole * np.float32(_HOLE_LEVEL),
            np.log(np.minimum(contrast, _MAX_TRAINED_CONTRAST) / _TYPICAL_CONTRAST) / 2,
            (interpolation - synthesized) / contrast,
            detail - blur_image(detail, _FINE_RADIUS_PX),
            contrast * hole[..., None],
        ]
    )


def compute_correction[T: (np.ndarray, Tensor)](inputs: T, outputs: T) -> T:
    """Return the RGB to add to the synthesized image, given the network's `outputs` at the size of its `inputs`."""
    detail_gains = outputs[..., 4:].clip(max=_MAX_DETAIL_GAIN)
    terms = outputs[..., :3] + outputs[..., 3:4] * inputs[_INTERPOLATION_STEP] + detail_gains * inputs[_FINE_DETAIL]
    return terms * inputs[_HOLE_CONTRAST]
