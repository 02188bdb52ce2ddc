"""Restore damaged footage: detect defects, repair small ones directly, and route large ones to an inpainting method."""

from vinpaint.restoration.clip_detection import detect_clip_defects
from vinpaint.restoration.rendering import estimate_restoration_bytes, render_defect_masks, render_restored
from vinpaint.restoration.routing import DefectRouter
from vinpaint.restoration.steadying import UnsteadinessEstimator, correct_frames

__all__ = [
    "DefectRouter",
    "UnsteadinessEstimator",
    "correct_frames",
    "detect_clip_defects",
    "estimate_restoration_bytes",
    "render_defect_masks",
    "render_restored",
]
