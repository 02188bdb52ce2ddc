"""The holes of training scenes: those of `vinpaint eval`, and captions and boxes."""

import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.training.holes import generate_holes, generate_text_mask

_KIND_PROBABILITIES = {"fixed": 0.23, "object": 0.26, "caption": 0.3, "box": 0.15, "block": 0.03, "scattered": 0.03}
_SCALE_RANGES = {"fixed": (1, 1.7), "object": (1.3, 3)}
"""The size of the frame on which a hole is generated, relative to the scene. Other kinds use 1."""
_LARGE_SCALE_RANGES = {"fixed": (1.25, 1.7), "object": (1.8, 2.8)}

_BOX_SIDE_RANGE = (0.12, 0.6)
"""As a fraction of the scene's side, like `_CENTER_RANGE`."""
_CENTER_RANGE = (0.3, 0.7)
_CAPTION_HEIGHT_RANGE_PX = (14, 56)
_MAX_CAPTION_GROWTH_FRACTION = 0.14
"""The largest dilation of a caption, as a fraction of its height."""
_CAPTION_DURATION_RANGE = (8, 60)
"""In frames."""


def sample_scene_holes(rng: np.random.Generator, scene_shape: tuple[int, int, int], is_large: bool) -> np.ndarray:
    """Return bool holes of `scene_shape` (T, H, W). With `is_large`, they are large blobs or objects."""
    kind = str(rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values())))
    if is_large:
        kind = "object" if kind == "object" else "fixed"
    if kind == "caption":
        return _generate_caption_holes(rng, scene_shape)
    if kind == "box":
        return _generate_box_holes(rng, scene_shape)
    scale = rng.uniform(*(_LARGE_SCALE_RANGES if is_large else _SCALE_RANGES).get(kind, (1, 1)))
    return _crop_generated_holes(kind, rng, scene_shape, scale)


def _crop_generated_holes(
    kind: str, rng: np.random.Generator, scene_shape: tuple[int, int, int], scale: float
) -> np.ndarray:
    """Generate holes on a frame that is `scale` times as large, and crop around them as the pipeline would."""
    frame_count, height, width = scene_shape
    holes = generate_holes(kind, rng, frame_count, int(height * scale), int(width * scale))
    central_index = min(np.flatnonzero(holes.any(axis=(1, 2))), key=lambda t: abs(t - frame_count // 2))
    center = np.argwhere(holes[central_index]).mean(axis=0).astype(int)
    y, x = np.clip(center - (height // 2, width // 2), 0, np.subtract(holes.shape[1:], (height, width)))
    return np.ascontiguousarray(holes[:, y : y + height, x : x + width])


def _generate_box_holes(rng: np.random.Generator, scene_shape: tuple[int, int, int]) -> np.ndarray:
    size = rng.uniform(*_BOX_SIDE_RANGE, 2) * scene_shape[1:]
    origin = rng.uniform(*_CENTER_RANGE, 2) * scene_shape[1:] - size / 2
    (top, left), (bottom, right) = np.array([origin, origin + size], int).tolist()
    holes = np.zeros(scene_shape, bool)
    holes[:, top:bottom, left:right] = True
    return holes


def _generate_caption_holes(rng: np.random.Generator, scene_shape: tuple[int, int, int]) -> np.ndarray:
    """Return a line of dilated letters across the scene, whose text changes at random frames."""
    frame_count, height, width = scene_shape
    line_height = min(int(rng.integers(*_CAPTION_HEIGHT_RANGE_PX)), height // 2)
    top = int(rng.uniform(*_CENTER_RANGE) * height - line_height / 2)
    growth_px = round(rng.uniform(0, _MAX_CAPTION_GROWTH_FRACTION) * line_height)
    holes = np.zeros(scene_shape, bool)
    start = 0
    while start < frame_count:
        mask = np.zeros((height, width), bool)
        mask[top : top + line_height] = generate_text_mask(rng, line_height, width)
        holes[start:] = dilate(mask, growth_px)
        start += int(rng.integers(*_CAPTION_DURATION_RANGE))
    return holes
