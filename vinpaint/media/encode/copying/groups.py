"""Selection of the packets to copy: the longest unchanged, self-contained start of each closed group of pictures."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vinpaint.media.encode.copying.bitstream import PacketKind

MIN_PARTIAL_GROUP_FRAMES = 16
"""A shorter start of a group is not worth the additional key frame that follows it."""


class SourcePacket(NamedTuple):
    #: None for a frame that is not displayed.
    frame_index: int | None
    kind: PacketKind
    is_keyframe: bool
    size: int


class CopiedGroup(NamedTuple):
    """Consecutive source packets that decode without any other, to exactly the consecutive `frames`."""

    packet_indices: range
    frames: range


def select_groups(packets: Sequence[SourcePacket], is_unchanged: np.ndarray) -> Iterator[CopiedGroup]:
    """Yield the groups of `packets`, in decoding order, that hold only frames for which `is_unchanged` is true."""
    start_indices = [
        index
        for index, (_, kind, is_keyframe, _) in enumerate(packets)
        if kind is PacketKind.ENTRY_POINT or (kind is PacketKind.UNCOPYABLE and is_keyframe)
    ]
    min_frame_index = 0
    for start, stop in pairwise([*start_indices, len(packets)]):
        group = _find_longest_prefix(packets, range(start, stop), is_unchanged)
        min_length = min(stop - start, MIN_PARTIAL_GROUP_FRAMES)
        if group and len(group.frames) >= min_length and group.frames.start >= min_frame_index:
            min_frame_index = group.frames.stop
            yield group


def _find_longest_prefix(
    packets: Sequence[SourcePacket], indices: range, is_unchanged: np.ndarray
) -> CopiedGroup | None:
    """A packet depends only on earlier ones, so every prefix decodes. It must also leave no gap in display order."""
    prefix = None
    first_frame = len(is_unchanged)
    last_frame = 0
    for count, index in enumerate(indices, 1):
        frame_index, kind, *_ = packets[index]
        if kind is PacketKind.UNCOPYABLE or frame_index is None or not is_unchanged[frame_index]:
            break
        first_frame = min(first_frame, frame_index)
        last_frame = max(last_frame, frame_index)
        if last_frame - first_frame + 1 == count:
            prefix = CopiedGroup(indices[:count], range(first_frame, last_frame + 1))
    return prefix
