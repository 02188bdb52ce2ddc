import numpy as np
import pytest

from vinpaint.masks import ClipMasks, open_mask, parse_box
from vinpaint.media import ArrayClip


@pytest.fixture
def notices() -> list[str]:
    return []


@pytest.fixture
def read_masks(scene, notices):
    """Return a function that reads the masks which a job would fill, by default for `scene`."""

    def read_clip_masks(mask=None, *boxes, clip=None, invert=False, margin=0, span=None) -> list[np.ndarray]:
        clip = clip or ArrayClip(scene.frames)
        source = None if mask is None else open_mask(mask, clip)
        span = span or range(clip.frame_count)
        parsed_boxes = [parse_box(box) for box in boxes]
        return list(
            ClipMasks(
                clip, source, parsed_boxes, invert=invert, margin=margin, span=span, notify=notices.append
            ).read_masks()
        )

    return read_clip_masks
