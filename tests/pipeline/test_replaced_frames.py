"""Test the holes of frames that the decoder rejects and replaces with a later frame."""

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import read_images, write_video
from vinpaint.media import open_clip
from vinpaint.pipeline import analyze_clip

FRAME_COUNT = 10
BACKGROUND_LEVEL = 60


def write_damaged_clip(path, lost_indices):
    """Write a clip of a moving white square in which `lost_indices` cannot be decoded, and return its masks."""
    frames = np.full((FRAME_COUNT, 48, 192, 3), BACKGROUND_LEVEL, np.uint8)
    masks = np.zeros(frames.shape[:3], bool)
    for index in range(FRAME_COUNT):
        x = 16 * index + 16
        frames[index, 20:28, x + 4 : x + 12] = 255
        masks[index, 16:32, x : x + 16] = True
    write_video(path, frames, g="1", crf="10")
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux(video=0) if packet.size]
    with path.open("r+b") as file:
        for index in lost_indices:
            file.seek(offsets[index])
            file.write(b"\xff" * 16)
    return masks


@pytest.mark.parametrize("lost_indices", [[4], [3, 4]])
@pytest.mark.parametrize("job", [vinpaint.inpaint, vinpaint.restore])
def test_replaced_frame_is_filled_under_the_mask_of_its_source(tmp_path, job, lost_indices):
    masks = write_damaged_clip(tmp_path / "in.mp4", lost_indices)
    report = job(tmp_path / "in.mp4", f"{tmp_path}/out/", mask=masks, save_mask=f"{tmp_path}/filled/")
    assert report["concealed_frames"] == lost_indices
    assert read_images(tmp_path / "out").max() < BACKGROUND_LEVEL + 10
    expected = masks.copy()
    expected[lost_indices] |= masks[5]
    assert_array_equal(read_images(tmp_path / "filled") > 0, expected)


def test_replaced_frame_inherits_protection_from_a_source_beyond_the_analyzed_frames(tmp_path):
    masks = write_damaged_clip(tmp_path / "in.mp4", [4])
    protected = masks.copy()
    protected[:, 24:] = False
    plan = analyze_clip(
        open_clip(tmp_path / "in.mp4"), masks, tmp_path, span=range(5), known_range=range(5), protected=protected
    )
    expected_protected = protected[4] | protected[5]
    assert_array_equal(plan.holes.protected.read_mask(4), expected_protected)
    assert_array_equal(plan.holes.read_mask(4), (masks[4] | masks[5]) & ~expected_protected)
