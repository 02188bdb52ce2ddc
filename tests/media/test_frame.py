"""Reading and writing of frame rectangles in each pixel format, and array clips."""

import numpy as np
import pytest

from tests.media.helpers import create_av_frame, create_image, create_video
from vinpaint.errors import InputError
from vinpaint.media import ArrayClip, Frame, open_clip
from vinpaint.media.color import ColorTags
from vinpaint.media.conversion import make_editable
from vinpaint.media.pixel_formats import get_component_views
from vinpaint.utils.geometry import Rect

FORMATS = [
    *("yuv420p", "yuvj420p", "yuv422p", "yuv444p", "yuv411p", "yuv440p", "yuva420p", "nv12", "uyvy422"),
    *("yuv420p10le", "yuv422p12be", "yuva444p16le", "gray", "gray16be", "ya8"),
    *("rgb24", "bgra", "argb", "bgr0", "gbrp", "gbrp10le", "rgb48be", "rgba64le", "gbrapf32le"),
]
FULL_RECT = Rect(0, 0, 37, 27)


def create_frame(pixel_format: str, size: tuple[int, int] = (37, 27)) -> Frame:
    av_frame = make_editable(create_av_frame(pixel_format, size=size))
    return Frame(av_frame, ColorTags.from_av(av_frame), 0)


def copy_components(frame: Frame) -> list[np.ndarray]:
    return [component.copy() for component in get_component_views(frame.av_frame)]


@pytest.mark.parametrize("pixel_format", FORMATS)
def test_read_returns_the_stored_colors(pixel_format):
    frame = create_frame(pixel_format, (256, 192))
    expected = create_image(0, 256, 192)[..., : frame.channels] / 255
    luma = expected[..., :3] @ [0.299, 0.587, 0.114]
    if pixel_format.startswith(("gray", "ya")):
        expected[..., :3] = luma[..., None]
    assert np.abs(frame.read(Rect(0, 0, 256, 192)) - expected).mean() < 0.01
    assert np.abs(frame.compute_luma(4) / 255 - luma.reshape(48, 4, 64, 4).mean(axis=(1, 3))).max() < 0.015


@pytest.mark.parametrize("pixel_format", FORMATS)
def test_rect_read_matches_full_read_and_round_trips(pixel_format):
    frame = create_frame(pixel_format)
    before = copy_components(frame)
    all_pixels = frame.read(FULL_RECT)
    for rect in (Rect(1, 1, 1, 1), Rect(3, 5, 2, 9), Rect(5, 2, 32, 25), Rect(36, 0, 1, 27), FULL_RECT):
        np.testing.assert_allclose(frame.read(rect), all_pixels[rect.slices], atol=1e-6)
        frame.write(rect, frame.read(rect), np.ones((rect.height, rect.width), bool))
    for original, modified in zip(before, copy_components(frame), strict=True):
        np.testing.assert_array_equal(original, modified)


@pytest.mark.parametrize("pixel_format", FORMATS)
def test_write_changes_only_masked_samples(pixel_format):
    frame = create_frame(pixel_format)
    before = copy_components(frame)
    mask = np.random.default_rng(1).random((27, 37)) < 0.1
    mask[8:16, 8:16] = True
    frame.write(FULL_RECT, np.full((27, 37, frame.channels), 0.95, np.float32), mask)
    for original, modified in zip(before, copy_components(frame), strict=True):
        block_height, block_width = (1, 1) if original.shape == mask.shape else frame.chroma_block
        is_masked = np.zeros(original.shape, bool)
        rows, columns = np.nonzero(mask)
        is_masked[rows // block_height, columns // block_width] = True
        np.testing.assert_array_equal(original[~is_masked], modified[~is_masked])
    np.testing.assert_allclose(frame.read(FULL_RECT)[mask], 0.95, atol=0.005)


@pytest.mark.parametrize(
    ("size", "color_tags", "red_samples"),
    [
        ((720, 576), ColorTags(), (81, 90, 240)),
        ((1280, 720), ColorTags(), (63, 102, 240)),
        ((1280, 720), ColorTags(matrix=6), (81, 90, 240)),
        ((64, 48), ColorTags(matrix=9), (74, 97, 240)),
        ((64, 48), ColorTags(matrix=1, range=2), (54, 99, 255)),
    ],
)
def test_red_has_its_standard_code_values(size, color_tags, red_samples):
    frame = Frame(create_av_frame("yuv420p", size=size), color_tags, 0)
    frame.write(Rect(0, 0, 2, 2), np.tile(np.float32([1, 0, 0]), (2, 2, 1)), np.ones((2, 2), bool))
    assert tuple(component[0, 0] for component in copy_components(frame)) == red_samples


def test_out_of_range_values_are_clipped_only_to_the_sample_range():
    frame = create_frame("yuv444p")
    rect = Rect(0, 0, 3, 1)
    frame.write(rect, np.float32([[[1.05] * 3, [9] * 3, [-9] * 3]]), np.ones((1, 3), bool))
    assert list(copy_components(frame)[0][0, :3]) == [246, 255, 0]
    assert frame.read(rect)[0, 0, 0] == pytest.approx(1.05, abs=0.003)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "rgb24", "gbrapf32le"])
@pytest.mark.parametrize("scale", [2, 3, 4, 6])
def test_luma_of_a_block_depends_on_that_block_alone(pixel_format, scale):
    frame = create_frame(pixel_format)
    before = frame.compute_luma(scale)
    mask = np.zeros((27, 37), bool)
    mask[scale : 2 * scale, scale : 2 * scale] = True
    mask[:, 37 // scale * scale :] = True
    frame.write(FULL_RECT, np.ones((27, 37, frame.channels), np.float32), mask)
    assert before.shape == (27 // scale, 37 // scale)
    assert np.argwhere(frame.compute_luma(scale) != before).tolist() == [[1, 1]]


@pytest.mark.parametrize("height", [24, 26, 27])
def test_fields_are_read_and_written_independently(height):
    frame = create_frame("yuv420p", (36, height))
    before = copy_components(frame)
    (even, odd) = frame.split_fields()
    np.testing.assert_array_equal(odd.compute_luma(1), frame.compute_luma(1)[1::2])
    assert (even.height, odd.height) == ((height + 1) // 2, height // 2)
    rect = Rect(0, 0, 36, odd.height)
    odd.write(rect, np.tile(np.float32([1, 0, 0]), (odd.height, 36, 1)), np.ones((odd.height, 36), bool))
    for original, modified, red_samples in zip(before, copy_components(frame), (81, 90, 240), strict=True):
        np.testing.assert_array_equal(original[::2], modified[::2])
        assert (modified[1::2] == red_samples).all()
    assert odd.read(rect)[..., 0].min() > 0.99


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.webm", "libvpx-vp9")])
def test_write_does_not_modify_decoder_reference_frames(tmp_path, name, codec):
    clip = open_clip(create_video(tmp_path / name, codec, times=range(30)))
    full_rect = Rect(0, 0, 64, 48)
    expected_frames = [frame.read(full_rect) for frame in clip.iter_frames()]
    for frame, expected in zip(clip.iter_frames(), expected_frames, strict=True):
        np.testing.assert_array_equal(frame.read(full_rect), expected)
        frame.write(full_rect, np.zeros_like(expected), np.ones((48, 64), bool))


def test_out_of_bounds_access_raises():
    frame = create_frame("yuv420p")
    with pytest.raises(ValueError, match="not inside"):
        frame.read(Rect(30, 0, 8, 8))
    with pytest.raises(ValueError, match="do not fit"):
        frame.read(FULL_RECT, np.empty((2, 2, 3), np.float32))
    with pytest.raises(ValueError, match="does not fit"):
        frame.write(FULL_RECT, frame.read(FULL_RECT), np.ones((2, 2), bool))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_array_clip_preserves_layout_and_does_not_modify_its_input(dtype, channels):
    peak = 1 if dtype is np.float32 else np.iinfo(dtype).max
    frames = (np.random.default_rng(0).random((2, 9, 7, *channels)) * peak).astype(dtype)[:, ::-1]
    frames.flags.writeable = False
    clip = ArrayClip(frames)
    expected = frames[1].copy()
    (frame,) = clip.iter_frames(1)
    frame.write(Rect(2, 3, 1, 1), np.ones((1, 1, clip.channels), np.float32), np.ones((1, 1), bool))
    expected[3, 2] = peak
    np.testing.assert_allclose(frame.to_array(), expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((2, 4, 4, 3)), "not float64"),
        (np.zeros((2, 4, 4, 2), np.uint8), r"not \(2, 4, 4, 2\)"),
        (np.zeros((0, 4, 4, 3), np.uint8), "empty"),
        (np.zeros((1, 1, 16385), np.uint8), "16,384 pixels"),
    ],
)
def test_invalid_arrays_are_rejected(frames, message):
    with pytest.raises(InputError, match=message):
        ArrayClip(frames)
