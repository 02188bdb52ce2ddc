"""Name the frames whose fill is mostly synthesized, because no other frame shows the background."""

from collections.abc import Sequence

import numpy as np

from vinpaint.detection.protocol import FrameWarning, create_warnings
from vinpaint.jobs.report import FrameEntry
from vinpaint.media import Clip
from vinpaint.restoration.unblending.rendering import UNBLEND_REPAIR_NAME

_MIN_SYNTHESIZED_FRACTION = 0.5
"""Of the pixels that the method filled."""
_MIN_FRAME_FRACTION = 0.01
"""A synthesized area below this fraction of the frame is rarely noticed."""


def find_synthesized_frames(entries: Sequence[FrameEntry], clip: Clip) -> list[FrameWarning]:
    """Return the warnings for `entries`, which describe consecutive frames."""
    is_flagged = np.zeros(clip.frame_count, bool)
    for entry in entries:
        if entry["found"] is not None:
            synthesized_count = (1 - entry["found"]) * entry["hole_pixels"]
            filled_count = entry["hole_pixels"] - entry["repairs"].get(UNBLEND_REPAIR_NAME, 0)
            min_count = max(_MIN_SYNTHESIZED_FRACTION * filled_count, _MIN_FRAME_FRACTION * clip.width * clip.height)
            is_flagged[entry["index"]] = synthesized_count > min_count
    cause = "the fill is mostly synthesised, because no frame shows that background; --plate can supply it"
    return create_warnings("synthesized", is_flagged, range(clip.frame_count), cause)
