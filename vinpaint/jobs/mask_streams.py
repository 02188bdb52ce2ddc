"""Streams with one mask for each frame of a clip, in stored orientation.

A mask that has not changed is the same object as the previous one, which lets the analysis pass store it once.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vinpaint.masks.morphology import grow_mask
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip


def iter_stored_masks(store: MaskStore, clip: Clip, margin_px: int = 0) -> Iterator[np.ndarray]:
    """Yield the masks of `store`, which are in display orientation, grown by `margin_px`."""
    mask = None
    for index in range(clip.frame_count):
        if mask is None or not store.is_same_mask(index, index - 1):
            mask = clip.orientation.to_stored(grow_mask(store.read_mask(index), margin_px))
        yield mask


def unite_masks(first_masks: Iterable[np.ndarray], second_masks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the union of each pair of masks."""
    previous_pair: Sequence[np.ndarray] = ()
    for first, second in zip(first_masks, second_masks, strict=True):
        if not previous_pair or first is not previous_pair[0] or second is not previous_pair[1]:
            previous_pair = (first, second)
            union = first | second
        yield union
