"""Convert mask files, arrays and boxes into one bool array per frame."""

from vinpaint.masks.boxes import BoxLike, parse_box
from vinpaint.masks.clip_masks import ClipMasks
from vinpaint.masks.morphology import compute_object_margin
from vinpaint.masks.sources import MaskSource, open_mask

__all__ = ["BoxLike", "ClipMasks", "MaskSource", "compute_object_margin", "open_mask", "parse_box"]
