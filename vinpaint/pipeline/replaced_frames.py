"""Give an undecodable frame the mask of the later frame that replaces it."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice

import numpy as np

type MaskPair = tuple[np.ndarray, np.ndarray | None]
"""A frame's mask, and its protected pixels if there is a protection mask."""


def pair_with_replacements[T](
    items: Iterable[T], replacement_indices: Mapping[int, int], start: int = 0
) -> Iterator[tuple[T, T | None]]:
    """Yield each of the per-frame `items`, which begin at frame `start`, with its replacement frame's item or None.

    An undecodable frame shows the pixels of a later frame, so it needs that frame's mask too. `replacement_indices`
    grows during decoding, so each frame must be decoded before its pair is requested.
    """
    items = iter(items)
    pending: deque[T] = deque()
    for index in count(start):
        offset = replacement_indices.get(index, index) - index
        pending.extend(islice(items, max(offset + 1 - len(pending), 0)))
        if not pending:
            return
        item = pending.popleft()
        yield item, pending[offset - 1] if 0 < offset <= len(pending) else None


def merge_mask_pairs(masks: MaskPair, replacement_masks: MaskPair | None) -> MaskPair:
    """Return the union of the two items of a result of `pair_with_replacements`."""
    if replacement_masks is None:
        return masks
    mask, protected_mask = masks
    replacement_mask, replacement_protected_mask = replacement_masks
    if protected_mask is not None and replacement_protected_mask is not None:
        protected_mask = protected_mask | replacement_protected_mask
    return mask | replacement_mask, protected_mask
