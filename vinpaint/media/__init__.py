"""Lossless frame access, decoding and encoding. This is the only package that imports `av`."""

from vinpaint.media.clip import ArrayClip, Clip
from vinpaint.media.decode.image_clip import IMAGE_SUFFIXES, list_numbered_images
from vinpaint.media.decode.opening import open_clip
from vinpaint.media.encode.fill_layer import FillLayerPlan, FillLayerWriter, plan_fill_layer
from vinpaint.media.encode.output_plan import EncoderOptions, FrameWriter, OutputPlan
from vinpaint.media.encode.planning import plan_output
from vinpaint.media.frame import Frame
from vinpaint.media.orientation import Orientation

__all__ = [
    "IMAGE_SUFFIXES",
    "ArrayClip",
    "Clip",
    "EncoderOptions",
    "FillLayerPlan",
    "FillLayerWriter",
    "Frame",
    "FrameWriter",
    "Orientation",
    "OutputPlan",
    "list_numbered_images",
    "open_clip",
    "plan_fill_layer",
    "plan_output",
]
