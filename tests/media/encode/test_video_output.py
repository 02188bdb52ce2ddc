"""Codec selection, format preservation and option validation for video outputs."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.media.helpers import (
    create_image,
    create_video,
    read_av_frames,
    read_codec_names,
    read_frame_times,
    transcode_clip,
)
from vinpaint.errors import InputError, JobError
from vinpaint.media import ArrayClip, EncoderOptions, open_clip, plan_output
from vinpaint.utils.geometry import Rect

MASK_RECT = Rect(16, 16, 8, 8)
FOUR_FRAMES = range(4)


def read_pixels(path: Path) -> np.ndarray:
    clip = open_clip(path)
    return np.stack([frame.read(Rect(0, 0, clip.width, clip.height)) for frame in clip.iter_frames()])


def compute_psnr(first: np.ndarray, second: np.ndarray) -> float:
    return -10 * np.log10(np.mean((first - second) ** 2) + 1e-12)


def fill_mask_rect(frame) -> None:
    frame.write(MASK_RECT, np.ones((8, 8, frame.channels), np.float32), np.ones((8, 8), bool))


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("a.mp4", "libx264", "yuv420p", {}),
        ("a.mp4", "libx264", "yuv422p10le", {}),
        ("a.mp4", "libx264rgb", "rgb24", {}),
        ("a.mp4", "libx265", "yuv444p12le", {}),
        ("a.mkv", "libx265", "gray10le", {}),
        ("a.mp4", "libsvtav1", "yuv420p10le", {}),
        ("a.webm", "libvpx-vp9", "yuva420p", {}),
        ("a.mov", "prores_ks", "yuv422p10le", {"profile": "1"}),
        ("a.mov", "dnxhd", "yuv422p10le", {"profile": "dnxhr_hqx"}),
        ("a.mxf", "dnxhd", "yuv422p", {"profile": "dnxhr_sq"}),
        ("a.mov", "png", "rgba", {}),
        ("a.mkv", "ffv1", "yuv420p16le", {}),
        ("a.avi", "mpeg4", "yuv420p", {}),
        ("a.ts", "libx264", "yuv420p", {}),
    ],
)
def test_output_matches_the_source_codec_format_and_times(tmp_path, name, codec, pixel_format, options):
    source = create_video(tmp_path / name, codec, pixel_format, size=(256, 128), times=range(5, 9), options=options)
    target = source.with_stem("b")
    assert transcode_clip(source, target) == []
    before = open_clip(source)
    after = open_clip(target)
    assert (after.codec, after.profile, after.frame_format.sample_format) == (
        before.codec,
        before.profile,
        before.frame_format.sample_format,
    )
    assert read_frame_times(target) == read_frame_times(source)
    assert compute_psnr(read_pixels(source), read_pixels(target)) > 38


@pytest.mark.parametrize(
    ("pixel_format", "size", "suffix"),
    [
        *(("yuv420p", (64, 48), suffix) for suffix in (".mp4", ".mov", ".mkv", ".webm", ".avi", ".ts")),
        *(("yuv420p", (63, 47), suffix) for suffix in (".mp4", ".mkv")),
        *((name, (64, 64), ".mp4") for name in ("yuv422p10le", "yuv444p12le", "yuv420p16le", "bgr0", "gray")),
        *((name, (63, 47), ".mov") for name in ("bgra", "rgba64le", "gray16le")),
        ("yuva420p", (64, 48), ".webm"),
    ],
)
def test_lossless_is_bit_identical_outside_the_mask(tmp_path, pixel_format, size, suffix):
    source = create_video(tmp_path / "a.mkv", "ffv1", pixel_format, size=size, times=FOUR_FRAMES)
    transcode_clip(source, tmp_path / f"b{suffix}", edit=fill_mask_rect, lossless=True)
    expected = read_pixels(source)
    expected[(slice(None), *MASK_RECT.slices)] = 1
    # Less than half a step of 16 bits.
    np.testing.assert_allclose(read_pixels(tmp_path / f"b{suffix}"), expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_variable_frame_times_and_start_offset_are_preserved(tmp_path, suffix):
    times = [230, 263, 400, 417, 450, 900, 933, 1500]
    source = create_video(tmp_path / "a.mkv", times=times, time_base=Fraction(1, 1000))
    transcode_clip(source, tmp_path / f"b{suffix}")
    assert read_frame_times(tmp_path / f"b{suffix}") == [Fraction(time, 1000) for time in times]


def test_containers_without_timestamps_preserve_or_reject_variable_times(tmp_path):
    source = create_video(tmp_path / "a.mp4", times=[0, 1, 4, 5, 9])
    transcode_clip(source, tmp_path / "b.avi")
    np.testing.assert_allclose(open_clip(tmp_path / "b.avi").times_seconds * 25, [0, 1, 4, 5, 9])
    with pytest.raises(InputError, match="cannot hold this clip's frame times"):
        transcode_clip(source, tmp_path / "b.mxf")


@pytest.mark.parametrize("frame_count", [1, 2, 3])
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_clips_of_one_to_three_frames_keep_every_frame(tmp_path, codec, frame_count):
    transcode_clip(create_video(tmp_path / "a.mp4", times=range(frame_count)), tmp_path / "b.mp4", codec=codec)
    assert read_frame_times(tmp_path / "b.mp4") == [Fraction(index, 25) for index in range(frame_count)]


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "h264"), (".mov", "prores"), (".mkv", "ffv1"), (".mkv", "hevc"), (".webm", "vp9")]
)
def test_color_aspect_and_orientation_are_preserved(tmp_path, suffix, codec):
    def prepare(_, video):
        video.set_display_rotation(90, hflip=True)
        video.metadata["title"] = "Main "

    tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 18}
    encoder = tags | {"sample_aspect_ratio": Fraction(4, 3)}
    source = create_video(
        tmp_path / "a.mkv",
        size=(64, 64),
        times=FOUR_FRAMES,
        encoder_attributes=encoder,
        prepare=prepare,
        audio_codecs=("libopus",),
    )
    target = tmp_path / f"b{suffix}"
    assert not [notice for notice in transcode_clip(source, target, codec=codec) if "does not carry" in notice]
    assert {name: getattr(read_av_frames(target)[0], name) for name in tags} == tags
    assert open_clip(target).orientation == open_clip(source).orientation
    with av.open(target) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)
        assert "Main " in container.streams.video[0].metadata.values()
        assert len(container.streams.audio) == 1


def test_container_without_rotation_gets_upright_frames(tmp_path):
    source = create_video(tmp_path / "a.mp4", prepare=lambda _, video: video.set_display_rotation(90))
    assert any("turned upright" in notice for notice in transcode_clip(source, tmp_path / "b.avi", lossless=True))
    np.testing.assert_array_equal(read_pixels(tmp_path / "b.avi"), np.rot90(read_pixels(source), axes=(1, 2)))


@pytest.mark.parametrize(
    ("codec", "target"), [*((codec, "b.mkv") for codec in ("h264", "hevc", "av1", "prores")), ("prores", "b.mov")]
)
def test_hdr10_metadata_is_preserved(tmp_path, codec, target):
    hdr = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=900,300"
    options = {"x265-params": f"log-level=none:{hdr}"}
    source = create_video(
        tmp_path / "a.mp4", "libx265", "yuv420p10le", size=(64, 64), times=FOUR_FRAMES, options=options
    )
    assert not any("does not carry" in notice for notice in transcode_clip(source, tmp_path / target, codec=codec))
    side_data = read_av_frames(tmp_path / target)[0].side_data
    rationals = np.frombuffer(side_data["MASTERING_DISPLAY_METADATA"], np.int32)[:20]
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000]
    np.testing.assert_allclose(rationals[::2] / rationals[1::2], expected, atol=1e-4)
    assert struct.unpack("2I", bytes(side_data["CONTENT_LIGHT_LEVEL"])) == (900, 300)


@pytest.mark.parametrize(("field_order", "equivalent_orders"), [(2, (2, 4)), (3, (3, 5))])
@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "h264"), (".mov", "prores"), (".mkv", "ffv1")])
def test_interlacing_and_field_order_are_preserved(tmp_path, suffix, codec, field_order, equivalent_orders):
    source = create_video(
        tmp_path / "a.mov", "rawvideo", "uyvy422", times=FOUR_FRAMES, encoder_attributes={"field_order": field_order}
    )
    assert open_clip(source).interlaced
    transcode_clip(source, tmp_path / f"b{suffix}", codec=codec)
    assert all(frame.interlaced_frame for frame in read_av_frames(tmp_path / f"b{suffix}"))
    assert open_clip(tmp_path / f"b{suffix}").frame_format.field_order in equivalent_orders


@pytest.mark.parametrize(
    ("pixel_format", "size", "target", "codec", "notice"),
    [
        ("yuv420p10le", (64, 64), "b.webm", None, "written as av1"),
        ("yuv420p12le", (64, 64), "b.mp4", None, "written as hevc"),
        ("yuv420p", (63, 47), "b.mp4", None, "written as vp9"),
        ("yuv420p", (63, 47), "b.mp4", "h264", "8-bit 4:2:0 is encoded as 8-bit 4:4:4"),
        ("yuva420p", (64, 48), "b.mp4", None, "4:2:0 with alpha is encoded as 8-bit 4:2:0"),
        ("gray", (64, 64), "b.webm", None, "grey is encoded as"),
    ],
)
def test_change_of_codec_or_format_is_reported(tmp_path, pixel_format, size, target, codec, notice):
    source = create_video(tmp_path / "a.mkv", "ffv1", pixel_format, size=size, times=FOUR_FRAMES)
    assert notice in "\n".join(transcode_clip(source, tmp_path / target, codec=codec))
    assert compute_psnr(read_pixels(source)[..., :3], read_pixels(tmp_path / target)) > 27


@pytest.mark.parametrize(("pixel_format", "signal_range"), [("yuv422p", 2), ("gray", 1), ("gray", 2)])
@pytest.mark.parametrize(("target", "codec"), [("b.mov", "prores"), ("b.mp4", "h264"), ("b.avi", "mpeg4"), ("b", None)])
def test_levels_are_preserved_across_a_range_conversion(tmp_path, pixel_format, signal_range, target, codec):
    source = create_video(
        tmp_path / "a.mkv", "ffv1", pixel_format, times=FOUR_FRAMES, encoder_attributes={"color_range": signal_range}
    )
    transcode_clip(source, tmp_path / target, codec=codec)
    before, after = (
        next(open_clip(path).iter_frames()).read(Rect(0, 0, 64, 48)).mean(2) for path in (source, tmp_path / target)
    )
    assert np.polyfit(before.ravel(), after.ravel(), 1) == pytest.approx([1, 0], abs=0.025)


@pytest.mark.parametrize(("matrix", "codec"), [(6, "dnxhr"), (9, "mjpeg"), (1, "mjpeg")])
def test_colors_are_preserved_across_a_matrix_conversion(tmp_path, matrix, codec):
    encoder = {"colorspace": matrix}
    source = create_video(
        tmp_path / "a.mkv", "ffv1", "yuv422p", size=(256, 128), times=FOUR_FRAMES, encoder_attributes=encoder
    )
    (notice,) = transcode_clip(source, tmp_path / "b.mov", codec=codec)
    assert "colours are converted" in notice
    assert compute_psnr(read_pixels(source).clip(0, 1), read_pixels(tmp_path / "b.mov").clip(0, 1)) > 38


def test_rgb_images_are_encoded_as_limited_range_bt709(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.full((48, 64, 3), (0, 0, 255), np.uint8))
    transcode_clip(tmp_path, tmp_path / "b.mp4")
    (frame,) = read_av_frames(tmp_path / "b.mp4")
    assert (frame.format.name, frame.colorspace, frame.color_range) == ("yuv420p", 1, 1)
    assert [bytes(plane)[0] for plane in frame.planes] == pytest.approx([63, 102, 240], abs=1)


@pytest.mark.parametrize("loop_count", ["-1", "0", "3"])
def test_gif_keeps_its_colors_delays_and_looping(tmp_path, loop_count):
    source = create_video(tmp_path / "a.gif", "gif", "rgb8", times=[0, 1, 4, 6], muxer_options={"loop": loop_count})
    transcode_clip(source, tmp_path / "b.gif")
    np.testing.assert_array_equal(read_pixels(tmp_path / "b.gif"), read_pixels(source))
    assert open_clip(tmp_path / "b.gif").timeline == open_clip(source).timeline
    before, after = (path.read_bytes().partition(b"NETSCAPE2.0")[2][:4] for path in (source, tmp_path / "b.gif"))
    assert before == after


def test_crf_and_preset_are_passed_to_the_encoder(tmp_path):
    transcode_clip(create_video(tmp_path / "a.mp4"), tmp_path / "b.mp4", crf=31, preset="ultrafast")
    assert b"crf=31.0" in (tmp_path / "b.mp4").read_bytes()
    assert b"subme=0" in (tmp_path / "b.mp4").read_bytes()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("b.xyz", {}, "cannot tell what to write"),
        ("b.mp4", {"codec": "h246"}, "no video encoder 'h246'"),
        ("b.mp4", {"codec": "aac"}, "no video encoder 'aac'"),
        ("b.webm", {"codec": "h264"}, "does not support"),
        ("b.ts", {"codec": "ffv1"}, "would not play"),
        ("b.mp4", {"crf": 52}, "0 to 51"),
        ("b.mp4", {"preset": "quick"}, "its presets are ultrafast"),
        ("b.webm", {"preset": "fast"}, "it has none"),
        ("b.avi", {"codec": "wmv2", "preset": "fast"}, "no option preset"),
        ("b.mov", {"codec": "prores", "crf": 9}, "has no crf"),
        ("b.mov", {"codec": "prores", "lossless": True}, "no lossless mode"),
        ("b.gif", {"lossless": True}, "without loss"),
        ("b.mp4", {"crf": 9, "lossless": True}, "contradict"),
        ("b.mov", {"codec": "dnxhr"}, "at least 256x120"),
        ("b.png", {}, "is one image, but there are 2 frames"),
    ],
)
def test_invalid_options_are_rejected_during_planning(tmp_path, target, options, message):
    clip = ArrayClip(np.stack([create_image(0), create_image(1)])[..., :3])
    with pytest.raises(InputError, match=message):
        plan_output(clip, tmp_path / target, False, EncoderOptions(**options))
    assert not list(tmp_path.iterdir())


def test_output_format_is_independent_of_the_staging_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clip = ArrayClip(create_image(0)[None, ..., :3])
    with plan_output(clip, Path("b.mkv"), False, EncoderOptions()).open(Path("pipe:%d.partial")) as writer:
        writer.write(next(clip.iter_frames()))
    assert read_codec_names(tmp_path / "pipe:%d.partial") == ["h264"]


def test_missing_frames_fail_the_output(tmp_path):
    clip = open_clip(create_video(tmp_path / "a.mp4"))
    plan = plan_output(clip, tmp_path / "b.mp4", False, EncoderOptions())
    with pytest.raises(JobError, match="1 of its 10 frames"), plan.open(tmp_path / "b.mp4") as writer:
        writer.write(next(clip.iter_frames()))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("target", ["b.mp4", "b.mkv", "b.gif", "b.png"])
def test_full_disk_is_reported(target):
    clip = ArrayClip(create_image(0)[None, ..., :3])
    plan = plan_output(clip, Path(target), False, EncoderOptions())
    with pytest.raises(JobError, match=f"cannot write {target}: No space left"), plan.open(Path("/dev/full")) as writer:
        writer.write(next(clip.iter_frames()))
