"""Masks that a job has saved, given back as `mask`."""

from fractions import Fraction
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import read_images, write_images, write_video
from vinpaint import InputError
from vinpaint.media import open_clip
from vinpaint.methods.sltpvi import Sltpvi


@pytest.mark.parametrize("suffix", [".mov", ".mkv", ".mp4"])
def test_matte_video_gives_back_the_same_masks(working_directory, scene, read_masks, suffix):
    write_video(Path("clip.mp4"), scene.frames, rotation=90, sample_aspect=Fraction(4, 3))
    masks = np.random.default_rng(0).random(scene.masks.shape) < 0.02
    masks |= scene.masks
    masks[3] = False
    displayed_masks = np.rot90(masks, axes=(1, 2))
    vinpaint.remove_object("clip.mp4", mask=displayed_masks, grow=0, detect_only=True, save_mask=f"matte{suffix}")
    clip = open_clip("clip.mp4")
    matte = open_clip(f"matte{suffix}")
    assert (matte.orientation, matte.sample_aspect, matte.frame_rate) == (clip.orientation, Fraction(4, 3), 25)
    assert_array_equal(read_masks(Path(f"matte{suffix}"), clip=clip), masks)


@pytest.mark.parametrize("job", [vinpaint.inpaint, vinpaint.remove_object, vinpaint.restore])
def test_masks_of_a_trimmed_range_fill_that_range_from_its_own_frames(working_directory, scene, monkeypatch, job):
    frame_range = {"start": 3, "end": 6, "grow": 0}
    vinpaint.remove_object("clip", mask="masks", detect_only=True, save_mask="saved/", trim=True, **frame_range)
    fill = create_autospec(Sltpvi.fill, side_effect=Sltpvi.fill)
    monkeypatch.setattr(Sltpvi, "fill", fill)
    job("clip", "out/", mask="saved", save_mask="filled/", method="sltpvi", **frame_range)
    in_range = np.isin(range(8), range(3, 7))
    assert_array_equal(read_images(Path("filled")) > 0, scene.masks & in_range[:, None, None])
    window = fill.call_args.args[1]
    assert (window.start, len(window.frames), window.references) == (3, 4, [])


@pytest.mark.parametrize("frame_range", [{}, {"start": 2, "end": 5}])
def test_masks_of_another_range_are_refused_with_their_range(working_directory, frame_range):
    vinpaint.remove_object("clip", mask="masks", detect_only=True, save_mask="saved/", start=3, end=6, trim=True)
    with pytest.raises(InputError, match="named after frames 3 to 6"):
        vinpaint.inpaint("clip", "out/", mask="saved", **frame_range)


def test_renumbered_masks_apply_to_the_range(working_directory, scene, read_masks):
    masks = read_masks(write_images(Path("renumbered"), scene.masks[4:7]), span=range(4, 7))
    assert_array_equal(masks[4:7], scene.masks[4:7])
    assert len(masks) == 8
    assert not np.any([*masks[:4], masks[7]])
