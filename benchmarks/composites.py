"""Composite labelled DAVIS figures with soft shadows onto everyday clips, which gives the true result of a removal."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.media import open_clip
from vinpaint.media.decode.rgb_readers import SdrReader

FRAME_COUNT = 24
SHADOW_SLANT = 0.5
SHADOW_FLATTENING = 0.22
"""A point at height h above the ground casts its shadow this many times h to the right of and below its base."""
SHADOW_BLUR_FRACTION = 0.035
"""Of the figure's height."""
SHADOW_OPACITY = 0.35


class Figure(NamedTuple):
    """The object of a DAVIS clip, which moves its base from `start` to `end`, both (x, y)."""

    clip_name: str
    scale: float
    start: tuple[int, int]
    end: tuple[int, int]


class Scene(NamedTuple):
    """The clip `background_name` from frame `first_index`, a figure to remove, and optionally one in front of it."""

    background_name: str
    first_index: int
    removed: Figure
    foreground: Figure | None = None


SCENES = {
    "walker behind": Scene("street-campus", 18, Figure("camel", 0.24, (380, 322), (520, 330))),
    "dog in front": Scene(
        "street-campus",
        4,
        Figure("horsejump-high", 0.36, (250, 250), (330, 262)),
        Figure("dog", 0.17, (400, 272), (200, 252)),
    ),
    "traffic": Scene("street-highway", 10, Figure("camel", 0.22, (170, 380), (300, 372))),
    "beside a dog": Scene("animal-dog", 10, Figure("camel", 0.42, (330, 400), (440, 420))),
    "oncoming traffic": Scene("street-highway", 20, Figure("soapbox", 0.45, (600, 340), (700, 310))),
    "busy path": Scene("street-campus", 22, Figure("scooter-black", 0.3, (520, 250), (380, 240))),
}


class Composite(NamedTuple):
    """Uint8 RGB frames and bool masks."""

    frames: np.ndarray
    expected: np.ndarray
    """`frames` without the removed figure."""
    figure_masks: np.ndarray
    """The visible part of the removed figure."""
    shadow_masks: np.ndarray
    """The other pixels that it changes."""


def read_images(path: Path, first_index: int = 0) -> np.ndarray:
    return np.stack(list(SdrReader(open_clip(path)).iter_images(range(first_index, first_index + FRAME_COUNT))))


def render_layers(data_directory: Path, figure: Figure, size: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return the float32 premultiplied colors, the opacity and the shadow's opacity of `figure` on each frame."""
    images = read_images(data_directory / "davis/frames" / figure.clip_name)
    labels = read_images(data_directory / "davis/objects" / figure.clip_name).any(axis=3)
    layers = []
    for image, label, (x, y) in zip(images, labels, np.linspace(figure.start, figure.end, FRAME_COUNT), strict=True):
        box = bounds(label)
        sprite = np.dstack([image * label[..., None], label]).astype(np.float32)[box.slices]
        sprite = cv2.resize(sprite, None, fx=figure.scale, fy=figure.scale, interpolation=cv2.INTER_AREA)
        height = len(sprite)
        left = x - figure.scale * (np.nonzero(label)[1].mean() - box.x)
        placed = cv2.warpAffine(sprite, np.array([[1, 0, left], [0, 1, y - height]]), size)
        projection = [
            [1, -SHADOW_SLANT, left + SHADOW_SLANT * height],
            [0, -SHADOW_FLATTENING, y + SHADOW_FLATTENING * height],
        ]
        shadow = cv2.warpAffine(np.ascontiguousarray(sprite[..., 3]), np.array(projection), size)
        shadow = SHADOW_OPACITY * cv2.GaussianBlur(shadow, (0, 0), SHADOW_BLUR_FRACTION * height)
        layers.append((placed[..., :3], placed[..., 3:], shadow[..., None]))
    return tuple(map(np.stack, zip(*layers, strict=True)))


def create_composite(data_directory: Path, scene: Scene) -> Composite:
    expected = read_images(data_directory / "everyday" / f"{scene.background_name}.mp4", scene.first_index)
    size = expected.shape[2], expected.shape[1]
    colors, opacity, shadow = render_layers(data_directory, scene.removed, size)
    frames = expected * (1 - shadow) * (1 - opacity) + colors
    if scene.foreground:
        front_colors, front_opacity, front_shadow = render_layers(data_directory, scene.foreground, size)
        frames = expected * (1 - front_shadow) * (1 - shadow) * (1 - opacity) + colors
        frames = frames * (1 - front_opacity) + front_colors
        expected = expected * (1 - front_shadow) * (1 - front_opacity) + front_colors
        opacity = opacity * (1 - front_opacity)
    frames = np.rint(frames).astype(np.uint8)
    expected = np.rint(expected).astype(np.uint8)
    figure_masks = opacity[..., 0] > 0.5
    return Composite(frames, expected, figure_masks, (frames != expected).any(axis=3) & (opacity[..., 0] == 0))
