from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import vinpaint
from tests.helpers.clips import decode_video, read_images, write_video
from vinpaint.jobs.feathering import compute_opacity


def test_opacity_rises_from_the_mask_edge_but_not_from_frame_or_protected_edges():
    mask = np.zeros((20, 30), bool)
    mask[:10, 5:20] = True
    protected_mask = np.zeros_like(mask)
    protected_mask[:, 20:] = True
    opacity = compute_opacity(mask, protected_mask, 3)
    assert_allclose(opacity[0, 4:10], [0, 0.25, 0.5, 0.75, 1, 1])
    assert opacity[0, 19] == 1
    assert_array_equal(opacity > 0, mask)


def test_fill_layer_over_the_source_gives_the_feathered_output(working_directory, scene):
    options = {"mask": "masks", "method": "sltpvi", "feather": 3}
    report = vinpaint.inpaint("clip", "out/", **options)
    assert any("--feather 3 exceeds --grow 0" in notice for notice in report["notices"])
    vinpaint.inpaint("clip", fill_layer="layer/", **options)
    output = read_images(Path("out"))
    color, alpha = np.split(read_images(Path("layer")).astype(float), [3], axis=3)
    assert_allclose(alpha[0, 28, 15:21, 0], [0, 64, 128, 191, 255, 255], atol=1)
    assert_allclose(output, alpha / 255 * color + (1 - alpha / 255) * scene.frames, atol=1.5)
    assert_array_equal(output[~scene.masks], scene.frames[~scene.masks])


@pytest.mark.parametrize("flags", ["-ildct", "+ildct"])
def test_only_samples_in_the_feathered_band_differ_from_the_opaque_fill(working_directory, scene, flags):
    write_video(Path("clip.mp4"), scene.frames, flags=flags)
    options = {"boxes": ["21,13,43,37"], "method": "sltpvi", "lossless": True}
    vinpaint.inpaint("clip.mp4", "opaque.mkv", **options)
    vinpaint.inpaint("clip.mp4", "feathered.mkv", feather=4, **options)
    for frames in zip(decode_video(Path("opaque.mkv")), decode_video(Path("feathered.mkv")), strict=True):
        differs = frames[0].to_ndarray() != frames[1].to_ndarray()
        luma = differs[:64]
        assert luma[13:50, 21:64].sum() == luma.sum() > 100
        assert not luma[17:46, 25:60].any()
        chroma = differs[64:].reshape(2, 32, 48)
        assert chroma[:, 6:26, 10:32].sum() == chroma.sum() > 0
        assert not chroma[:, 10:22, 13:30].any()
