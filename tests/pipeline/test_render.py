"""Test rendering across shots, reference frames, window boundaries and fields."""

import av
import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import decode_video
from tests.helpers.synthetic import (
    compute_masked_psnr,
    create_box_masks,
    create_pan,
    create_texture,
    crop_view,
    run_pipeline,
)


def test_nothing_is_copied_across_a_cut_to_another_scene():
    first = create_pan(10, 0)
    masks = create_box_masks(np.zeros((20, 72, 112)))
    masks[10:] = False
    results = [run_pipeline(np.concatenate([first, create_pan(10, 0, seed)]), masks) for seed in (1, 2)]
    assert [plan.cuts for _, plan, _ in results] == [[10], [10]]
    assert np.array_equal(results[0][0][:10], results[1][0][:10])


@pytest.mark.parametrize("damage", ["half", "scattered", "whole"])
def test_damage_neither_creates_nor_hides_a_cut(damage):
    truth = np.concatenate([create_pan(10, 2, height=144, width=256), create_pan(10, 2, 1, 144, 256)])
    masks = np.zeros(truth.shape[:3], bool)
    if damage == "half":
        masks[4, :, :128] = masks[5, :, 128:] = masks[10, :72] = True
    elif damage == "scattered":
        masks[:] = np.random.default_rng(0).random(masks.shape) < 0.5
    else:
        masks[4:6] = True
    assert run_pipeline(truth, masks)[1].cuts == [10]


@pytest.mark.parametrize("unmasked_index", [0, -1])
@pytest.mark.parametrize("shake_px", [0, 3])
def test_reference_twenty_seconds_away_is_used(unmasked_index, shake_px):
    texture = create_texture(72, 130)
    truth = np.stack([crop_view(texture, 8 + shake_px * np.sin(index / 3)) for index in range(501)])
    masks = create_box_masks(truth)
    masks[unmasked_index] = False
    result, _, rendered = run_pipeline(truth, masks)
    farthest_index = 500 if unmasked_index == 0 else 0
    assert rendered[farthest_index].found == 1
    assert compute_masked_psnr(result[farthest_index], truth[farthest_index], masks[farthest_index]) > 30


def test_references_are_found_after_the_camera_returns():
    texture = create_texture(72, 600)
    camera_offsets = np.r_[np.linspace(0, 450, 150), np.linspace(450, 0, 150), np.zeros(10)]
    truth = np.stack([crop_view(texture, x) for x in camera_offsets])
    masks = np.zeros(truth.shape[:3], bool)
    for index in range(150, len(camera_offsets)):
        masks[index, 24:48, max(int(44 - camera_offsets[index]), 0) : max(int(68 - camera_offsets[index]), 0)] = True
    psnr_with_references, psnr_without_references = (
        compute_masked_psnr(run_pipeline(truth, masks, disabled_stages=stages)[0], truth, masks)
        for stages in ((), ("far_frames",))
    )
    assert psnr_with_references > 32 > 25 > psnr_without_references


def test_fill_is_continuous_across_windows():
    """Pan slowly, so that each window reveals pixels that the previous window synthesized."""
    texture = create_texture(72, 150)
    truth = np.stack([crop_view(texture, index / 12) for index in range(260)])
    result, plan, _ = run_pipeline(truth, create_box_masks(truth))
    assert len(plan.windows) > 2
    changes = np.abs(np.diff(result, axis=0))[:, 24:48, 44:68].mean(axis=(1, 2, 3))
    assert changes.max() < 0.02


def test_frames_outside_the_span_are_neither_filled_nor_copied_from_under_their_masks():
    truth = create_pan(30, 3)
    result, _, rendered = run_pipeline(truth, create_box_masks(truth), span=range(10, 20))
    assert [frame.index for frame in rendered if frame.hole_pixel_count] == list(range(10, 20))
    assert (result[:10, 24:48, 44:68] == 1).all()
    assert compute_masked_psnr(result[10:20], truth[10:20], create_box_masks(truth)[10:20]) > 32


def test_fields_are_filled_separately(tmp_path):
    texture = create_texture(72, 260)[..., 0] * 255
    truth = np.stack([crop_view(texture, 8 * index) for index in range(12)]).astype(np.uint8)
    truth[:, 1::2] = np.stack([255 - crop_view(texture, 200 - 4 * index - 60) for index in range(12)])[:, 1::2]
    with av.open(tmp_path / "in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25)
        stream.cctx.height = 72
        stream.cctx.width = 112
        stream.cctx.pix_fmt = "gray"
        stream.cctx.field_order = 2
        graph = av.filter.Graph()
        source = graph.add_buffer(width=112, height=72, format="gray", time_base=1)
        graph.link_nodes(source, graph.add("setfield", "tff"), graph.add("buffersink")).configure()
        for index, image in enumerate(truth):
            graph.push(av.VideoFrame.from_ndarray(image, "gray"))
            frame = graph.pull()
            frame.pts = index
            frame.time_base = 1 / stream.cctx.rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    vinpaint.inpaint(tmp_path / "in.mkv", tmp_path / "out.mkv", boxes=["44,24,24,24"])
    result = np.stack([frame.to_ndarray() for frame in decode_video(tmp_path / "out.mkv")])
    assert compute_masked_psnr(result / 255, truth / 255, create_box_masks(truth)) > 32
