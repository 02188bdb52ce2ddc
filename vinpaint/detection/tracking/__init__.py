"""Track an object through its shot, starting from a box, a point or a painted mask."""

from vinpaint.detection.tracking.frame_segmenter import FrameSegmenter
from vinpaint.detection.tracking.prompts import Prompt, parse_prompts
from vinpaint.detection.tracking.tracker import ObjectTracker

__all__ = ["FrameSegmenter", "ObjectTracker", "Prompt", "parse_prompts"]
