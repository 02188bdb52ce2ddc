from pathlib import Path

import cv2
import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import decode_video, write_video
from vinpaint import InputError

CAPTION_HEIGHT_PX = 32


def read_panels(path, panel_count, size):
    """Return the panels of each frame as (frames, panel_count, height, width, 3), scaled to `size`."""
    images = [frame.to_ndarray(format="rgb24")[CAPTION_HEIGHT_PX:] for frame in decode_video(path)]
    panels = [np.split(image, panel_count, axis=1) for image in images]
    return np.array([[cv2.resize(panel, size, interpolation=cv2.INTER_AREA) for panel in row] for row in panels], int)


def test_review_shows_source_mask_and_result_of_the_trimmed_range(working_directory, scene):
    vinpaint.inpaint("clip", mask="masks", grow=4, review="review.mp4", method="sltpvi", start=2, end=5, trim=True)
    before, masked, after = read_panels("review.mp4", 3, (96, 64)).swapaxes(0, 1)
    masks = scene.masks[2:6]
    assert np.abs(before - scene.frames[2:6])[masks].mean() < 15
    assert np.abs(after - scene.truth[2:6])[masks].mean() < 15
    is_tinted = np.abs(masked - before).max(axis=3) > 20
    assert is_tinted[:, 17, :][masks[:, 20, :]].all()
    assert not is_tinted[:, 45:].any()


def test_review_of_a_detection_has_two_upright_panels(working_directory, scene):
    write_video(Path("rotated.mp4"), scene.frames, rotation=90, crf="10")
    masks = np.rot90(scene.masks, axes=(1, 2))
    vinpaint.remove_object("rotated.mp4", mask=masks, grow=6, detect_only=True, review="review.mp4")
    before, masked = read_panels("review.mp4", 2, (64, 96)).swapaxes(0, 1)
    assert np.abs(before - np.rot90(scene.frames, axes=(1, 2))).mean() < 6
    is_tinted = np.abs(masked - before).max(axis=3) > 20
    assert is_tinted[:, :, 16][masks[:, :, 20]].all()


def test_review_needs_a_video_name(working_directory):
    with pytest.raises(InputError, match=r"--review review.png is an H\.264 video"):
        vinpaint.inpaint("clip", mask="masks", review="review.png")
