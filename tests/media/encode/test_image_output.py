"""Output of images, image sequences and fill layers."""

import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import tifffile

from tests.media.helpers import create_av_frame, create_image, create_video, read_av_frames, transcode_clip
from vinpaint.errors import InputError
from vinpaint.media import ArrayClip, open_clip, plan_fill_layer
from vinpaint.media.formats import png
from vinpaint.media.pixel_formats import array_to_av_frame, av_frame_to_array
from vinpaint.utils.geometry import Rect

MASK_RECT = Rect(16, 16, 8, 8)
FULL_RECT = Rect(0, 0, 64, 48)


def save_av_image(path, frame, codec, **options):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width = frame.width
    encoder.height = frame.height
    encoder.pix_fmt = frame.format.name
    encoder.options = options
    encoder.thread_count = 1
    encoder.time_base = Fraction(1)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bytes((encoder.encode(frame) + encoder.encode(None))[0]))
    return path


def fill_mask_rect(frame):
    frame.write(MASK_RECT, np.ones((8, 8, frame.channels), np.float32), np.ones((8, 8), bool))


def read_raw_samples(path) -> np.ndarray:
    """Decode `path` with FFmpeg alone into (height, width, bytes), in the stored order."""
    (frame,) = read_av_frames(path)
    size = frame.format.padded_bits_per_pixel // 8 // len(frame.planes)
    rows = [np.frombuffer(plane, np.uint8).reshape(frame.height, -1)[:, : frame.width * size] for plane in frame.planes]
    return np.dstack([row.reshape(frame.height, frame.width, size) for row in rows])


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        *(
            ("f 7.png", "png", name)
            for name in ("gray", "ya8", "rgb24", "rgba", "gray16be", "ya16be", "rgb48be", "rgba64be")
        ),
        *(("7.TIFF", "tiff", name) for name in ("gray", "rgb24", "rgba", "gray16le", "rgb48le", "rgba64le")),
        *(("7.dpx", "dpx", name) for name in ("rgb24", "gbrp10le", "gbrp10be", "gbrp12be", "rgb48be", "rgba64le")),
        *(("7.exr", "exr", name) for name in ("gbrpf32le", "gbrapf32le", "grayf32le")),
        ("7.bmp", "bmp", "bgr24"),
        ("7.tga", "targa", "bgra"),
    ],
)
def test_sequences_keep_their_names_and_every_bit_outside_the_mask(tmp_path, name, codec, pixel_format):
    frame = av.VideoFrame(37, 27, pixel_format)
    for plane in frame.planes:
        noise = np.random.default_rng(0).random(plane.buffer_size)
        floats = (noise[::4] * 9 - 2).astype(np.float32)
        plane.update(floats if codec == "exr" else (noise * (4 if "gbrp1" in pixel_format else 256)).astype(np.uint8))
    source = save_av_image(tmp_path / "in" / name, frame, codec)
    transcode_clip(tmp_path / "in", tmp_path / "out", edit=fill_mask_rect, lossless=True)
    before = read_raw_samples(source)
    after = read_raw_samples(tmp_path / "out" / name)
    assert (before[MASK_RECT.slices] != after[MASK_RECT.slices]).any()
    after[MASK_RECT.slices] = before[MASK_RECT.slices]
    np.testing.assert_array_equal(after, before, strict=True)


def test_half_float_exr_stays_half_and_unclipped(tmp_path):
    every_finite_half = np.r_[0:0x7C00, 0x8000:0xFC00].astype(np.uint16).view(np.float16)
    linear_pixels = np.resize(every_finite_half, (128, 256, 3))
    save_av_image(tmp_path / "in" / "1.exr", array_to_av_frame(linear_pixels.astype(np.float32)), "exr", format="half")

    def fill_with_hdr_value(frame):
        frame.write(MASK_RECT, np.full((8, 8, 3), 7.125, np.float32), np.ones((8, 8), bool))

    transcode_clip(tmp_path / "in", tmp_path / "out", edit=fill_with_hdr_value)
    linear_pixels[MASK_RECT.slices] = 7.125
    np.testing.assert_array_equal(
        av_frame_to_array(read_av_frames(tmp_path / "out" / "1.exr")[0]), linear_pixels, strict=True
    )


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_float_tiff_is_exact(tmp_path, channels):
    linear_pixels = create_image(0)[..., :channels] / np.float32(17) - 2
    cv2.imwrite(
        str(tmp_path / "1.tif"), linear_pixels, [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_NONE]
    )
    transcode_clip(tmp_path, tmp_path / "out", lossless=True)
    np.testing.assert_array_equal(
        cv2.imread(str(tmp_path / "out" / "1.tif"), cv2.IMREAD_UNCHANGED), linear_pixels.squeeze()
    )


def test_tiled_tiff_is_exact(tmp_path):
    image = create_image(0, 70, 50)[..., :3].astype(np.uint16) * 251
    tifffile.imwrite(tmp_path / "1.tif", image, tile=(16, 16))
    transcode_clip(tmp_path, tmp_path / "out")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out" / "1.tif"), image)


def test_tiff_that_would_be_misread_is_rejected(tmp_path):
    cv2.imwrite(str(tmp_path / "1.tif"), create_image(0)[..., 0].astype(np.int16))
    with pytest.raises(InputError, match="must be unsigned"):
        open_clip(tmp_path)


def test_matrix_without_rgb_conversion_is_accepted_only_for_video(tmp_path):
    source = create_video(tmp_path / "a.ts", options={"x264-params": "colormatrix=ICtCp"})
    transcode_clip(source, tmp_path / "b.mov", codec="prores")
    with pytest.raises(InputError, match=r"matrix 14 .* cannot be converted"):
        transcode_clip(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("pixel_format", ["gbrp10be", "gbrp10le"])
def test_dpx_header_is_preserved(tmp_path, pixel_format):
    source = save_av_image(tmp_path / "in" / "1.dpx", create_av_frame(pixel_format), "dpx")
    data = bytearray(source.read_bytes())
    data[260:267] = b"Project"
    data[801] = 1  # The project's name, and the transfer "printing density".
    source.write_bytes(data)
    transcode_clip(tmp_path / "in", tmp_path / "out", edit=fill_mask_rect)
    assert (tmp_path / "out" / "1.dpx").read_bytes()[:1664] == data[:1664]


def test_png_keeps_its_color_and_text_chunks(tmp_path):
    chunks = [(b"gAMA", (45455).to_bytes(4)), (b"tEXt", b"Author\0Zo\xeb")]
    (tmp_path / "a.png").write_bytes(png.encode_png(create_image(0), chunks))
    transcode_clip(tmp_path / "a.png", tmp_path / "b.png")
    assert list(png.iter_chunks((tmp_path / "b.png").read_bytes()))[1:3] == chunks
    np.testing.assert_array_equal(
        cv2.imread(str(tmp_path / "b.png"), cv2.IMREAD_UNCHANGED), create_image(0)[..., [2, 1, 0, 3]]
    )


@pytest.mark.parametrize("pixel_format", ["pal8", "monob"])
def test_palette_and_one_bit_images_keep_their_colors(tmp_path, pixel_format):
    palette = np.random.default_rng(0).integers(0, 256, (256, 4), np.uint8)
    palette[:, 0] = 255
    frame = av.VideoFrame.from_ndarray((create_image(0)[..., 0].copy(), palette), "pal8")
    source = save_av_image(tmp_path / "in" / "1.png", frame.reformat(format=pixel_format), "png")
    transcode_clip(tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "out" / "1.png")), cv2.imread(str(source)))


def test_jpeg_becomes_upright_png_with_its_profile(tmp_path):
    rotation_exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"
    profile = bytes(range(200))
    metadata_types = [cv2.IMAGE_METADATA_EXIF, cv2.IMAGE_METADATA_ICCP]
    blocks = [rotation_exif, profile]
    _, data = cv2.imencodeWithMetadata(
        ".jpg", create_image(0)[..., :3], metadata_types, [np.frombuffer(block, np.uint8) for block in blocks]
    )
    (tmp_path / "5.jpg").write_bytes(data)
    assert transcode_clip(tmp_path, tmp_path / "out") == ["image metadata is left out: EXIF"]
    assert transcode_clip(tmp_path / "out", tmp_path / "again") == []
    (frame,) = read_av_frames(tmp_path / "again" / "5.png")
    assert (frame.width, frame.height) == (48, 64)
    assert zlib.decompress(dict(png.iter_chunks((tmp_path / "again" / "5.png").read_bytes()))[b"iCCP"][5:]) == profile
    assert "the ICC profile" in transcode_clip(tmp_path / "out", tmp_path / "b.mp4")[-1]
    np.testing.assert_array_equal(frame.to_ndarray(format="bgr24"), cv2.imread(str(tmp_path / "5.jpg")))


def test_colliding_output_names_are_rejected(tmp_path):
    for name in ("1.jpg", "1.png"):
        cv2.imwrite(str(tmp_path / name), create_image(0)[..., :3])
    with pytest.raises(InputError, match=r"would all be written as 1\.png"):
        transcode_clip(tmp_path, tmp_path / "out")


@pytest.mark.parametrize(("pixel_format", "expected_format"), [("yuv444p", "rgb24"), ("yuv444p10le", "rgb48be")])
def test_png_from_video_is_rotated_and_uses_the_source_matrix_and_depth(tmp_path, pixel_format, expected_format):
    def set_rotation(_, video):
        video.set_display_rotation(90)

    source = create_video(
        tmp_path / "a.mp4", "libx264", pixel_format, encoder_attributes={"colorspace": 1}, prepare=set_rotation
    )
    transcode_clip(source, tmp_path / "out", range(3, 5))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["00003.png", "00004.png"]
    (frame,) = read_av_frames(tmp_path / "out" / "00003.png")
    assert frame.format.name == expected_format
    expected = np.rot90(next(open_clip(source).iter_frames(3)).read(FULL_RECT)).clip(0, 1)
    samples = frame.to_ndarray()
    np.testing.assert_allclose(samples / np.iinfo(samples.dtype).max, expected, atol=0.006)
    with pytest.raises(InputError, match="bit for bit"):
        transcode_clip(source, tmp_path / "exact", lossless=True)


@pytest.mark.parametrize("target", ["fill.mov", "fill"])
@pytest.mark.parametrize("size", [(64, 48), (63, 47)])
def test_fill_layer_contains_only_the_filled_pixels(tmp_path, target, size):
    clip = open_clip(create_video(tmp_path / "a.mkv", "ffv1", "yuv444p", size=size))
    path = tmp_path / target
    full_rect = Rect(0, 0, *size)
    mask = np.zeros(size[::-1], bool)
    mask[5:20, 3:30] = True
    plan = plan_fill_layer(clip, path, not path.suffix, range(4, 6))
    if plan.file_names:
        path.mkdir()
    first, second = clip.iter_frames(4, 6)
    with plan.open(path) as writer:
        writer.write(first, mask)
        writer.write(second, None)
    layer = open_clip(path)
    filled, empty = (frame.read(full_rect) for frame in layer.iter_frames())
    assert (layer.codec, layer.profile) == (("prores", "4444") if path.suffix else (None, None))
    np.testing.assert_allclose(filled[..., 3], mask, atol=0.002)
    np.testing.assert_allclose(filled[mask][:, :3], first.read(full_rect)[mask], atol=0.015)
    np.testing.assert_allclose(empty, 0, atol=0.003)


def test_fill_layer_needs_a_format_with_alpha(tmp_path):
    with pytest.raises(InputError, match="ProRes 4444 or PNG"):
        plan_fill_layer(ArrayClip(create_image(0)[None]), tmp_path / "fill.mp4", False)
