"""Small synthetic shots of moving objects with their true masks, and a harness that runs a detector on them."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from tests.helpers.synthetic import create_texture, crop_view
from vinpaint.bitmaps import bounds
from vinpaint.detection.protocol import DetectionContext
from vinpaint.masks.store import MaskStore
from vinpaint.media import ArrayClip
from vinpaint.utils.geometry import Rect

WIDTH = 160
HEIGHT = 96
RED = (0.9, 0.15, 0.1)
BLUE = (0.1, 0.2, 0.9)
_OCCLUDER_TINT = np.float32([0.3, 0.8, 0.3])
_NOISE_SIGMA = 1.5
_PROMPT_MARGIN_PX = 2


class ObjectScene:
    """A shot of a wide, nearly grey background. `camera_offsets` is the camera's (x, y) in pixels, per frame."""

    def __init__(self, frame_count, camera_offsets=None, seed=0):
        background = create_texture(HEIGHT + 40, WIDTH + 200, seed)
        background = 0.75 * background[..., :1] + 0.25 * background
        self.float_frames = np.stack(
            [crop_view(background, x + 20, y + 20, HEIGHT, WIDTH) for x, y in camera_offsets or [(0, 0)] * frame_count]
        )
        self.object_masks = []

    def add_object(self, x_positions, y=48, colour=RED, radii=(11, 16), texture_contrast=0.3):
        """Draw a textured ellipse centred at (`x_positions[index]`, `y`) in each frame, in front of everything else.

        Returns:
            The object's bool masks. Objects and occluders that are added later clear their pixels in this array.
        """
        masks = np.zeros(self.float_frames.shape[:3], np.uint8)
        texture = create_texture(HEIGHT, WIDTH, 7)[..., :1] - 0.5
        for frame, mask, x in zip(self.float_frames, masks, x_positions, strict=True):
            cv2.ellipse(mask, (int(x), y), radii, 0, 0, 360, 1, cv2.FILLED)
            frame[mask > 0] = (np.float32(colour) + texture_contrast * np.roll(texture, int(x), 1))[mask > 0]
        for earlier_masks in self.object_masks:
            earlier_masks &= masks == 0
        self.object_masks.append(masks.view(bool))
        return self.object_masks[-1]

    def add_occluder(self, left, right):
        """Draw a static green band over columns `left` to `right - 1`, in front of all objects."""
        self.float_frames[:, :, left:right] = create_texture(HEIGHT, WIDTH, 3)[:, left:right] * _OCCLUDER_TINT
        for earlier_masks in self.object_masks:
            earlier_masks[:, :, left:right] = False

    @property
    def frames(self):
        """The shot as uint8 RGB, with sensor noise."""
        noise = np.random.default_rng(0).normal(0, _NOISE_SIGMA, self.float_frames.shape)
        return (self.float_frames * 255 + noise).clip(0, 255).astype(np.uint8)


def format_box_prompt(mask, frame=None, name=None):
    """Return the `--box` value `[NAME=]X,Y,W,H[@FRAME]` that encloses `mask`."""
    text = ",".join(map(str, bounds(mask).expand(_PROMPT_MARGIN_PX)))
    return (f"{name}=" if name else "") + text + ("" if frame is None else f"@{frame}")


def compute_mask_iou(masks, truth):
    return (masks & truth).sum() / (masks | truth).sum()


def run_detection(detect, frames, *, cuts=(), span=None, initial_masks=()):
    """Call `detect(context, store)` on a store that holds `initial_masks`. Return the store's masks and the result."""
    clip = ArrayClip(frames)
    with tempfile.TemporaryDirectory() as directory:
        store = MaskStore(Path(directory, "masks"), Rect(0, 0, clip.width, clip.height), len(frames))
        for index, mask in enumerate(initial_masks):
            store.write_mask(index, mask)
        result = detect(DetectionContext(clip, span or range(len(frames)), lambda: cuts, Path(directory)), store)
        return np.stack([store.read_mask(index) for index in range(len(frames))]), result
