"""A container's cropping is kept or applied, and users' coordinates refer to the cropped frame."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import vinpaint
from tests.media.helpers import add_boxes, create_video, read_av_frames, transcode_clip
from vinpaint.detection.overlays.segmentation import WorkView
from vinpaint.errors import InputError
from vinpaint.masks import ClipMasks, open_mask, parse_box
from vinpaint.media import open_clip
from vinpaint.media.decode.rgb_readers import SdrReader
from vinpaint.media.orientation import Crop, Orientation
from vinpaint.media.pixel_formats import get_component_views
from vinpaint.utils.geometry import Rect

WIDTH = 96
HEIGHT = 64
# As (top, bottom, left, right). Both leave 80x48; only the first starts on a 4:2:0 chroma block.
ALIGNED = (4, 12, 10, 6)
UNALIGNED = (5, 11, 9, 7)


def create_cropped_video(path, crop=ALIGNED, **options):
    top, bottom, left, right = crop
    create_video(path, size=(WIDTH, HEIGHT), times=range(3), **options)
    aperture = (WIDTH - left - right, 1, HEIGHT - top - bottom, 1, left - right, 2, top - bottom, 2)
    return add_boxes(path, clap=struct.pack(">8i", *aperture))


def read_crop(path):
    with av.open(path) as container:
        data = container.streams.video[0].cctx.coded_side_data.get("frame_cropping")
        return data and struct.unpack("<4I", data)


def read_planes(path):
    return get_component_views(read_av_frames(path)[1])


def get_stored_mask(clip, mask=None, boxes=()):
    source = None if mask is None else open_mask(mask, clip)
    clip_masks = ClipMasks(clip, source, boxes, invert=False, margin=0, span=range(3), notify=lambda _: None)
    return next(clip_masks.read_masks())


@pytest.mark.parametrize("suffix", [".mov", ".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize("aspect", [Fraction(1), Fraction(4, 3)])
def test_cropping_and_pixel_aspect_are_stored(tmp_path, suffix, aspect):
    source = create_cropped_video(tmp_path / "in.mov", UNALIGNED, encoder_attributes={"sample_aspect_ratio": aspect})
    assert read_crop(source) == UNALIGNED
    for target in (tmp_path / f"first{suffix}", tmp_path / "second.mov"):
        notices = transcode_clip(source, target, lossless=True)
        assert [notice for notice in notices if "is written as" not in notice and "the tags" not in notice] == []
        assert read_crop(target) == UNALIGNED
        assert open_clip(target).sample_aspect == aspect
        np.testing.assert_array_equal(read_planes(target)[0], read_planes(source)[0])
        source = target


@pytest.mark.parametrize("suffix", [".ts", ".avi"])
def test_cropping_is_applied_where_it_cannot_be_stored(tmp_path, suffix):
    source = create_cropped_video(tmp_path / "in.mov")
    notices = transcode_clip(source, tmp_path / f"out{suffix}", lossless=True)
    assert any("cropped from 96x64 to the 80x48" in notice for notice in notices)
    assert not any("upright" in notice for notice in notices)
    expected = read_planes(source)
    actual = read_planes(tmp_path / f"out{suffix}")
    np.testing.assert_array_equal(actual[0], expected[0][4:52, 10:90])
    np.testing.assert_array_equal(actual[1], expected[1][2:26, 5:45])


def test_unaligned_crop_keeps_luma_exact_and_swaps_the_fields(tmp_path):
    interlaced = {"options": {"flags": "+ildct"}, "encoder_attributes": {"field_order": 2}}
    source = create_cropped_video(tmp_path / "in.mov", UNALIGNED, **interlaced)
    transcode_clip(source, tmp_path / "out.avi", codec="ffv1")
    np.testing.assert_array_equal(read_planes(tmp_path / "out.avi")[0], read_planes(source)[0][5:53, 9:89])
    before, after = (open_clip(path) for path in (source, tmp_path / "out.avi"))
    assert before.interlaced and after.interlaced
    assert before.frame_format.field_order % 2 != after.frame_format.field_order % 2
    with pytest.raises(InputError, match="resamples chroma"):
        transcode_clip(source, tmp_path / "lossless.avi", lossless=True)


def test_unaligned_crop_keeps_chroma_aligned_with_luma(tmp_path):
    def write_ramps(frame):
        _, blue, red = frame.get_components(Rect(0, 0, WIDTH, HEIGHT))
        blue[...] = 4 * np.arange(WIDTH // 2)
        red[...] = 4 * np.arange(HEIGHT // 2)[:, None]

    transcode_clip(
        create_cropped_video(tmp_path / "in.mov", UNALIGNED), tmp_path / "ramps.mov", edit=write_ramps, lossless=True
    )
    transcode_clip(tmp_path / "ramps.mov", tmp_path / "out.avi", codec="ffv1")
    _, blue, red = read_planes(tmp_path / "out.avi")
    # The ramps rise by 2 for each pixel, and the crop starts at pixel (9, 5).
    np.testing.assert_array_equal(blue[0, 2:-2], 2 * 9 + 4 * np.arange(2, 38))
    np.testing.assert_array_equal(red[2:-2, 0], 2 * 5 + 4 * np.arange(2, 22))


def test_images_previews_and_detectors_use_the_cropped_frame(tmp_path):
    source = create_cropped_video(tmp_path / "in.mov", prepare=lambda _, video: video.set_display_rotation(90))
    assert any("cropped" in notice for notice in transcode_clip(source, tmp_path / "frames"))
    clip = open_clip(source)
    frame = clip.read_frame(0)
    expected = np.rot90(read_av_frames(source)[0].to_ndarray(format="rgb24")[4:52, 10:90]).astype(float)
    assert np.abs(cv2.imread(str(tmp_path / "frames/00000.png"))[..., ::-1] - expected).mean() < 5
    assert np.abs(SdrReader(clip).convert_frame(frame) - expected).mean() < 2
    assert np.abs(SdrReader(clip, 24 * 40).convert_frame(frame) - cv2.resize(expected, (24, 40))).mean() < 2
    view = WorkView(clip)
    assert view.display_rect == Rect(0, 0, 48, 80)
    display_size = view.display_rect[2:]
    luma = cv2.resize(view.read_luma(frame), display_size, interpolation=cv2.INTER_AREA).astype(float)
    assert np.abs(luma - np.rot90(frame.compute_luma(1)[4:52, 10:90])).mean() < 1
    rgb = cv2.resize(view.read_rgb(frame), display_size, interpolation=cv2.INTER_AREA)
    assert np.abs(255 * rgb - expected).mean() < 2


def test_masks_of_the_cropped_and_of_the_stored_frame_both_fit(tmp_path):
    clip = open_clip(create_cropped_video(tmp_path / "in.mov"))
    expected = np.zeros((HEIGHT, WIDTH), bool)
    expected[14:24, 30:50] = True
    visible = expected[4:52, 10:90]
    np.testing.assert_array_equal(get_stored_mask(clip, boxes=[parse_box("20,10,20,10")]), expected)
    for mask in (visible, visible[::2, ::2], expected, expected[::2, ::2]):
        np.testing.assert_array_equal(get_stored_mask(clip, mask), expected)
    expected[:2, :2] = True  # In the hidden border.
    np.testing.assert_array_equal(get_stored_mask(clip, expected), expected)


def test_box_at_the_visible_edge_extends_into_the_hidden_border(tmp_path):
    clip = open_clip(create_cropped_video(tmp_path / "in.mov"))
    expected = np.zeros((HEIGHT, WIDTH), bool)
    expected[14:24, :30] = True
    np.testing.assert_array_equal(get_stored_mask(clip, boxes=[parse_box("0,10,20,10")]), expected)


def test_job_saves_and_scores_the_cropped_frame(tmp_path):
    source = create_cropped_video(tmp_path / "in.mov")
    output = tmp_path / "out.mkv"
    vinpaint.inpaint(source, output, boxes=[(20, 10, 20, 10)], lossless=True, save_mask=f"{tmp_path}/masks/")
    expected = np.zeros((48, 80), np.uint8)
    expected[10:20, 20:40] = 255
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "masks/00001.png"), cv2.IMREAD_GRAYSCALE), expected)
    changed = read_planes(output)[0] != read_planes(source)[0]
    assert changed.sum() == changed[14:24, 30:50].sum() > 0
    uncropped = create_video(tmp_path / "uncropped.mov", size=(WIDTH, HEIGHT), times=range(3))
    summaries = [
        vinpaint.evaluate(output, reference=reference, mask=tmp_path / "masks", metrics=["psnr"])["summary"]
        for reference in (source, uncropped)
    ]
    assert summaries[0] == summaries[1]


def test_to_display_inverts_to_stored():
    rng = np.random.default_rng(0)
    for _ in range(100):
        orientation = Orientation(*rng.integers(0, 2, 3).astype(bool), crop=Crop(*rng.integers(0, 5, 4)))
        width, height = rng.integers(9, 20, 2)
        displayed = rng.random(orientation.get_display_size(width, height)[::-1])
        stored = orientation.to_stored(displayed)
        assert stored.shape == (height, width)
        np.testing.assert_array_equal(orientation.to_display(stored), displayed)
