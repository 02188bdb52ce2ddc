from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import read_images


def test_detect_only_saves_the_masks_that_the_job_fills(working_directory):
    protected = np.zeros((64, 96), bool)
    protected[:24] = True
    options = {"mask": "masks", "protect": protected, "start": 2, "end": 5}
    filled = vinpaint.remove_object("clip", "out/", save_mask="filled/", method="sltpvi", **options)
    detected = vinpaint.remove_object("clip", "unused/", save_mask="detected/", detect_only=True, **options)
    assert_array_equal(read_images(Path("detected")), read_images(Path("filled")))
    assert [frame["hole_pixels"] for frame in detected["frames"]] == [
        frame["hole_pixels"] for frame in filled["frames"]
    ]
    assert detected["repairs"] == {}
    assert "--detect-only fills nothing, so unused/ is not written" in detected["notices"]
    assert not Path("unused").exists()


def test_detect_only_returns_the_masks_of_an_array(scene):
    masks = vinpaint.remove_object(scene.frames, mask=scene.masks, grow=0, detect_only=True)
    assert_array_equal(masks, scene.masks)
