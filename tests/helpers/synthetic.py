"""Synthetic float32 clips with ground truth, for tests of fill quality."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from vinpaint import pipeline
from vinpaint.media import ArrayClip
from vinpaint.methods.sltpvi import Sltpvi, Stages

MIN_SQUARED_ERROR = 1e-12
"""Added to a mean squared error, so that the PSNR of identical arrays is finite."""
_TEXTURE_SIGMAS_PX = 1, 3, 8


def create_texture(height, width, seed=0):
    """Return multi-scale noise as float32 RGB of shape (height, width, 3), mostly between 0.1 and 0.9."""
    rng = np.random.default_rng(seed)
    octaves = [
        cv2.GaussianBlur(rng.standard_normal((height, width, 3), np.float32), (0, 0), sigma) * sigma
        for sigma in _TEXTURE_SIGMAS_PX
    ]
    return np.clip(0.5 + 0.25 * sum(octaves), 0, 1)


def crop_view(background, x, y=0, height=72, width=112):
    """Return the crop of `background` whose top left corner is at the subpixel position (x, y)."""
    matrix = np.array([[1, 0, -x], [0, 1, -y]], float)
    return cv2.warpAffine(background, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def create_pan(frame_count, speed, seed=0, height=72, width=112):
    """Return a pan over a texture at `speed` pixels per frame, of shape (frame_count, height, width, 3)."""
    background = create_texture(height, width + int(frame_count * speed) + 8, seed)
    return np.stack([crop_view(background, index * speed, 0, height, width) for index in range(frame_count)])


def create_box_masks(frames, x=44, y=24, width=24, height=24):
    """Return one bool mask for each of `frames`, all with the same rectangle set."""
    masks = np.zeros(frames.shape[:3], bool)
    masks[:, y : y + height, x : x + width] = True
    return masks


def compute_masked_psnr(result, truth, masks):
    """Return the PSNR in dB over the pixels in `masks`, for values from 0 to 1."""
    return -10 * np.log10(np.mean((result - truth)[masks] ** 2) + MIN_SQUARED_ERROR)


def run_pipeline(truth, masks, method=None, *, disabled_stages=(), **analysis_options):
    """Set the masked pixels of `truth` to white, and fill them with `method`, by default `sltpvi`.

    Returns:
        The filled frames as one array, the plan, and the list of `RenderedFrame`.
    """
    clip = ArrayClip(np.where(masks[..., None], np.float32(1), truth).astype(np.float32))
    method = method or Sltpvi(stages=Stages(**dict.fromkeys(disabled_stages, False)))
    frame_range = range(len(truth))
    with tempfile.TemporaryDirectory() as work_directory:
        plan = pipeline.analyze_clip(clip, masks, Path(work_directory), **{"span": frame_range} | analysis_options)
        rendered_frames = list(pipeline.render_clip(clip, plan, method, frames=frame_range, seed=0))
    return np.stack([rendered.frame.to_array() for rendered in rendered_frames]), plan, rendered_frames
