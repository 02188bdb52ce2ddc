"""Small uint8 clips with synthetic film damage, for the tests of restoration."""

import cv2
import numpy as np

from tests.helpers.synthetic import MIN_SQUARED_ERROR, create_pan

_SPOT_LEVELS = 5, 250
_SPOT_BORDER_PX = 8
"""The minimum distance from a spot's centre to the frame's edge."""
_SCRATCH_WIDTH_PX = 2


def create_film_clip(frame_count=14, speed=1.5, seed=0, grain_sigma=1.5):
    """Return a pan over a mid-tone texture, of shape (frame_count, 120, 160, 3), with independent grain per frame."""
    frames = 40 + 170 * create_pan(frame_count, speed, seed, height=120, width=160)
    grain = np.random.default_rng(seed).normal(0, grain_sigma, (*frames.shape[:3], 1))
    return (frames + grain).round().astype(np.uint8)


def add_dirt_spots(frames, seed=0, spots_per_frame=3):
    """Return a copy of `frames` with dark and bright disks of radius 2 to 4 pixels, and the disks' bool masks."""
    rng = np.random.default_rng(seed)
    damaged_frames = frames.copy()
    masks = np.zeros(frames.shape[:3], np.uint8)
    for frame, mask in zip(damaged_frames, masks, strict=True):
        for _ in range(spots_per_frame):
            centre = rng.integers(_SPOT_BORDER_PX, np.array(mask.shape[::-1]) - _SPOT_BORDER_PX).tolist()
            radius_px = int(rng.integers(2, 5))
            cv2.circle(frame, centre, radius_px, (int(rng.choice(_SPOT_LEVELS)),) * 3, cv2.FILLED)
            cv2.circle(mask, centre, radius_px, 1, cv2.FILLED)
    return damaged_frames, masks > 0


def add_line_scratch(frames, columns, level=240):
    """Return a copy of `frames` with a vertical line at `columns[index]` in frame `index`, and the line's masks."""
    masks = np.zeros(frames.shape[:3], bool)
    for index, x in enumerate(columns):
        masks[index, :, int(x) : int(x) + _SCRATCH_WIDTH_PX] = True
    damaged_frames = frames.copy()
    damaged_frames[masks] = level
    return damaged_frames, masks


def compute_uint8_psnr(frames, truth):
    """Return the PSNR in dB over all pixels, for values from 0 to 255."""
    return -10 * np.log10(np.mean((frames / 255 - truth / 255) ** 2) + MIN_SQUARED_ERROR)
