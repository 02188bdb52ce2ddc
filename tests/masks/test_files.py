"""Test reading masks from images, directories, videos and arrays."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.helpers.clips import write_image, write_images, write_video
from vinpaint import InputError
from vinpaint.media import open_clip

DISC = cv2.circle(np.zeros((64, 96), np.uint8), (37, 29), 14, 1, -1) > 0
LEFT = np.indices(DISC.shape)[1] < 37
NOISE = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)


def draw_disc(inside, outside=0, dtype=np.uint8) -> np.ndarray:
    return np.where(DISC if np.ndim(inside) != 1 else DISC[..., None], inside, outside).astype(dtype)


def clear_corner(image: np.ndarray) -> np.ndarray:
    image[:3, :3] = 0
    return image


LOSSLESS_IMAGES = {
    "grey.png": draw_disc(255),
    "grey.tif": draw_disc(255),
    "grey.bmp": draw_disc(255),
    "lossless.webp": draw_disc(1),
    "zero-one.png": draw_disc(1),
    "labels.png": draw_disc(np.where(LEFT, 1, 255)),
    "16-bit.png": draw_disc(65535, dtype=np.uint16),
    "16-bit-zero-one.png": draw_disc(1, dtype=np.uint16),
    "rgb.png": draw_disc([255, 255, 255]),
    "dark-blue.png": draw_disc([0, 0, 3]),
    "limited-range.png": draw_disc(235, 16),
    "nearly-black.png": draw_disc(255, 2),
    "opaque-rgba.png": draw_disc([255, 255, 255, 255], [0, 0, 0, 255]),
    "black-on-clear.png": draw_disc([0, 0, 0, 255]),
    "white-with-alpha.png": draw_disc([255, 255, 255, 90], [255, 255, 255, 0]),
    "cut-out.png": np.dstack([NOISE, draw_disc(255)]),
    "window-screenshot.png": clear_corner(draw_disc([255, 255, 255, 255], [0, 0, 0, 255])),
}


@pytest.mark.parametrize("name", LOSSLESS_IMAGES)
def test_lossless_image_is_read_exactly(read_masks, tmp_path, name):
    masks = read_masks(write_image(tmp_path / name, LOSSLESS_IMAGES[name]))
    assert_array_equal(masks[0], DISC)
    assert len(masks) == 8
    assert all(mask is masks[0] for mask in masks)


@pytest.mark.parametrize(
    ("indices", "palette", "options"),
    [
        (draw_disc(np.where(LEFT, 1, 2)), [0, 0, 0, 128, 0, 0, 0, 128, 0], {}),
        (draw_disc(0, 1), [255, 255, 255, 0, 0, 0], {}),
        (draw_disc(1), [68, 1, 84, 253, 231, 37], {}),
        (draw_disc(1), [0, 0, 0, 0, 0, 0], {}),
        (draw_disc(1), [255, 255, 255, 0, 0, 0], {"transparency": 0}),
    ],
    ids=["labels", "white first", "coloured background", "no colours", "transparent"],
)
def test_palette_image_is_read(read_masks, tmp_path, indices, palette, options):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    image.save(tmp_path / "mask.png", **options)
    assert_array_equal(read_masks(tmp_path / "mask.png")[0], DISC)


@pytest.mark.parametrize("image", [Image.fromarray(DISC), Image.fromarray(draw_disc([0, 255]))], ids=["1-bit", "LA"])
def test_one_bit_and_gray_alpha_png_are_read(read_masks, tmp_path, image):
    image.save(tmp_path / "mask.png")
    assert_array_equal(read_masks(tmp_path / "mask.png")[0], DISC)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("mask.exr", "exr", "gbrapf32le"), ("mask.dpx", "dpx", "gbrp10le"), ("mask.tif", "tiff", "rgb48le")],
)
def test_high_depth_matte_is_read(read_masks, tmp_path, name, codec, pixel_format):
    assert_array_equal(read_masks(write_video(tmp_path / name, DISC[None], codec, pixel_format))[0], DISC)


@pytest.mark.parametrize("quality", [40, 75, 95])
@pytest.mark.parametrize("is_reencoded", [False, True], ids=["jpeg", "jpeg saved as png"])
def test_ringing_is_not_filled(read_masks, tmp_path, quality, is_reencoded):
    path = write_image(tmp_path / "mask.jpg", DISC, cv2.IMWRITE_JPEG_QUALITY, quality)
    if is_reencoded:
        path = write_image(tmp_path / "mask.png", np.asarray(Image.open(path)))
    mask = read_masks(path)[0]
    assert mask[DISC].all()
    assert mask.sum() <= 1.01 * DISC.sum()


def test_dim_label_beside_a_white_one_survives_jpeg(read_masks, tmp_path):
    mask = read_masks(write_image(tmp_path / "mask.jpg", draw_disc(np.where(LEFT, 90, 255))))[0]
    assert (mask != DISC).sum() < 0.02 * DISC.sum()


def test_transparent_part_of_a_photograph_is_filled_when_inverted(read_masks, tmp_path):
    path = write_image(tmp_path / "erased.png", np.dstack([NOISE, draw_disc(0, 255)]))
    assert_array_equal(read_masks(path, invert=True)[0], DISC)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "colour", "options"),
    [
        ("limited.mp4", "libx264", "yuv420p", [255, 255, 255], {"crf": "28"}),
        ("23.976.mkv", "libx264", "yuv420p10le", [255, 255, 255], {"rate": Fraction(2997, 125)}),
        ("blue.mp4", "libx264", "yuv444p", [0, 0, 255], {}),
        ("labels.mkv", "ffv1", "gray", [1, 1, 1], {}),
        ("alpha.mov", "prores_ks", "yuva444p10le", [0, 0, 0, 255], {}),
    ],
)
def test_mask_video_is_read(read_masks, scene, tmp_path, name, codec, pixel_format, colour, options):
    expected = scene.masks.copy()
    expected[3] = False
    path = write_video(tmp_path / name, expected[..., None] * np.uint8(colour), codec, pixel_format, **options)
    masks = np.stack(read_masks(path))
    assert masks[expected].all()
    assert masks.sum() <= 1.02 * expected.sum()
    assert not masks[3].any()


def test_directory_is_sorted_numerically_and_system_files_are_ignored(read_masks, scene, tmp_path):
    for number, mask in zip([2, 3, 9, 10, 11, 40, 100, 1000], scene.masks, strict=True):
        write_image(tmp_path / f"маска 100% {number}.png", mask)
    for name in (".DS_Store", "._2.png", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"litter")
    assert_array_equal(read_masks(tmp_path), scene.masks)


def test_repeated_file_gives_the_same_object(read_masks, scene, tmp_path):
    masks = read_masks(write_images(tmp_path / "masks", scene.masks[[0, 0, 0, 1, 1, 0, 0, 0]]), margin=2)
    assert [mask is masks[0] for mask in masks[:5]] == [True, True, True, False, False]
    assert masks[4] is masks[3]
    assert_array_equal(masks[7], masks[0])


@pytest.mark.parametrize("scale", [0.5, 2, 3])
def test_mask_with_same_aspect_is_scaled(read_masks, notices, scene, tmp_path, scale):
    source_mask = cv2.resize(scene.masks[0].astype(np.uint8), None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    assert_array_equal(read_masks(write_image(tmp_path / "mask.png", source_mask))[0], scene.masks[0])
    assert "scaled to 96x64" in notices[0]


def test_downscaling_preserves_thin_line(read_masks):
    source_mask = np.zeros((256, 384), bool)
    source_mask[:, 101] = True
    assert read_masks(source_mask)[0][:, 25].all()


def test_aspect_mismatch_error_names_both_sizes(read_masks, tmp_path):
    with pytest.raises(InputError, match=r"mask\.png is 64x64, but the clip is 96x64"):
        read_masks(write_image(tmp_path / "mask.png", DISC[:, :64]))


@pytest.mark.parametrize("write", [write_images, write_video])
def test_frame_count_mismatch_error_names_both_counts(read_masks, scene, tmp_path, write):
    with pytest.raises(InputError, match="has 7 frames, but the clip has 8"):
        read_masks(write(tmp_path / "masks.mp4", scene.masks[:7]))


@pytest.mark.parametrize("shape", [(64, 96), (8, 64, 96)], ids=["still", "moving"])
@pytest.mark.parametrize(("value", "expected_state"), [(False, "empty"), (True, "full")])
def test_empty_or_full_mask_is_rejected(read_masks, shape, value, expected_state):
    with pytest.raises(InputError, match=f"is {expected_state} on every frame"):
        read_masks(np.full(shape, value))


def test_some_frames_may_be_empty_or_full(read_masks, scene, tmp_path):
    scene.masks[0] = False
    scene.masks[7] = True
    assert_array_equal(read_masks(write_images(tmp_path / "masks", scene.masks)), scene.masks)
    with pytest.raises(InputError, match="empty on frames 0 to 0"):
        read_masks(tmp_path / "masks", span=range(1))


def test_probably_inverted_mask_adds_notice(read_masks, notices):
    read_masks(~DISC)
    assert "--invert-mask" in notices[0]


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_mask_of_rotated_clip_uses_display_orientation(read_masks, scene, tmp_path, rotation):
    clip = open_clip(write_video(tmp_path / "phone.mp4", scene.frames, rotation=rotation))
    screenshot = np.rot90(DISC, rotation // 90).repeat(2, 0).repeat(2, 1)
    mask = read_masks(write_image(tmp_path / "mask.png", screenshot), clip=clip)[0]
    assert_array_equal(mask, DISC)
    assert mask.flags.c_contiguous


def test_mask_video_rotation_is_applied(read_masks, scene, tmp_path):
    clip = open_clip(write_video(tmp_path / "phone.mp4", scene.frames, rotation=90))
    assert_array_equal(
        read_masks(write_video(tmp_path / "mask.mp4", scene.masks, rotation=90, qp="0"), clip=clip), scene.masks
    )


@pytest.mark.parametrize("width_factor", [1, 2])
def test_anamorphic_clip_accepts_stored_or_display_width(read_masks, scene, tmp_path, width_factor):
    clip = open_clip(write_video(tmp_path / "wide.mp4", scene.frames, sample_aspect=Fraction(2)))
    assert_array_equal(read_masks(DISC.repeat(width_factor, 1), clip=clip)[0], DISC)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64])
def test_mask_array_is_read(read_masks, scene, dtype):
    assert_array_equal(read_masks(scene.masks.astype(dtype)), scene.masks)
    assert_array_equal(read_masks(scene.masks[..., None].astype(dtype)), scene.masks)
    assert_array_equal(read_masks(np.dstack([DISC] * 3).astype(dtype))[7], DISC)
    assert_array_equal(read_masks(np.asfortranarray(DISC.astype(dtype)))[7], DISC)


def test_error_names_damaged_file_in_directory(read_masks, scene, tmp_path):
    file = write_images(tmp_path / "masks", scene.masks) / "00005.png"
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(InputError, match=r"00005\.png is truncated"):
        read_masks(tmp_path / "masks")
