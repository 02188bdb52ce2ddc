"""Detection of burned-in logos and subtitles: a network proposes them, and their behavior over time decides."""

from vinpaint.detection.overlays.detector import OverlayDetector

__all__ = ["OverlayDetector"]
