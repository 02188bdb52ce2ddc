"""The shipped overlay segmenter, on pictures that it was not trained on."""

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from vinpaint.nn.overlay_inference import run_overlay_segmenter
from vinpaint.nn.overlay_layout import OVERLAY_CHANNEL, TEXT_CHANNEL
from vinpaint.nn.overlay_segmenter import load_overlay_segmenter


def convert_to_tensor(image):
    return torch.from_numpy(np.atleast_3d(image) / np.float32(255)).permute(2, 0, 1)[None]


@pytest.mark.parametrize("has_caption", [True, False])
@torch.inference_mode()
def test_the_segmenter_marks_a_caption_and_nothing_else(has_caption):
    glyphs = np.zeros((160, 320), np.uint8)
    cv2.putText(glyphs, "Where were you?", (60, 130), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    frames = []
    for time in (-1, 0, 1):
        frame = data.chelsea()[60:220, 60 + 6 * time :][:, :320] // 4 * 3
        if has_caption:
            frame[glyphs > 127] = 255
        frames.append(convert_to_tensor(frame))
    masks = (load_overlay_segmenter()(torch.cat(frames, 1))[0] > 0).numpy()
    if has_caption:
        assert masks[[TEXT_CHANNEL, OVERLAY_CHANNEL]][:, glyphs > 127].mean() > 0.99
        assert not masks[OVERLAY_CHANNEL][cv2.dilate(glyphs, np.ones((11, 11))) == 0].any()
    else:
        assert not masks[OVERLAY_CHANNEL].any()


@pytest.mark.parametrize(("height", "width"), [(96, 192), (32, 32), (70, 150), (1, 1)])
@torch.inference_mode()
def test_opencv_gives_the_probabilities_of_pytorch_at_any_size(height, width):
    frames = [data.chelsea()[60:, offset:][:height, :width].copy() for offset in (0, 5, 12)]
    for frame in frames:
        cv2.putText(frame, "Caption", (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    inputs = torch.cat([convert_to_tensor(frame) for frame in frames], 1)
    padded = torch.nn.functional.pad(inputs, (0, -width % 32, 0, -height % 32), "replicate")
    expected = load_overlay_segmenter()(padded)[0, :, :height, :width].sigmoid().numpy()
    probabilities = run_overlay_segmenter([frame / np.float32(255) for frame in frames])
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)
