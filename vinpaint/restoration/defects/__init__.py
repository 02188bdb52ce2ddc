"""Detect dirt, scratches, dropouts, corrupt blocks and lost frames in a stream of arrays."""

from vinpaint.restoration.defects.alignment import compute_resolution_scale
from vinpaint.restoration.defects.detector import CONTEXT_FRAME_COUNT, DEFECT_KINDS, detect_defects
from vinpaint.restoration.defects.distinct_frames import DetectorFrame
from vinpaint.restoration.defects.rasterization import FrameDefects

__all__ = [
    "CONTEXT_FRAME_COUNT",
    "DEFECT_KINDS",
    "DetectorFrame",
    "FrameDefects",
    "compute_resolution_scale",
    "detect_defects",
]
