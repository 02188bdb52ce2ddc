"""Opening and decoding of valid, damaged and invalid inputs."""

import os
import shutil
import socket
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import vinpaint
from tests.media.helpers import create_image, create_tone, create_video, read_av_frames
from vinpaint.errors import InputError
from vinpaint.media import list_numbered_images, open_clip
from vinpaint.media.formats import tiff

MILLISECOND = Fraction(1, 1000)


def read_lumas(clip, *bounds) -> np.ndarray:
    return np.stack([frame.compute_luma(1) for frame in clip.iter_frames(*bounds)])


def read_video_packets(path: Path) -> list[av.Packet]:
    with av.open(path) as container:
        return [packet for packet in container.demux(video=0) if packet.size]


def overwrite_bytes(path: Path, position: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
def test_frame_count_and_random_access(tmp_path, name):
    options = {"g": "8", "x264-params": "open-gop=1:scenecut=0"}
    clip = open_clip(create_video(tmp_path / name, times=range(50), options=options))
    assert (clip.frame_count, clip.frame_rate) == (50, 25)
    np.testing.assert_allclose(clip.times_seconds, np.arange(50) / 25)
    all_lumas = read_lumas(clip)
    for start, stop in ((0, 1), (7, 9), (23, 33), (31, 33), (49, None)):
        np.testing.assert_array_equal(read_lumas(clip, start, stop), all_lumas[start:stop])


def test_frames_hidden_by_an_edit_list_are_excluded(tmp_path):
    path = create_video(tmp_path / "a.mp4", times=range(-3, 7))
    assert len(read_video_packets(path)) == 10
    assert open_clip(path).frame_count == len(read_lumas(open_clip(path))) == 7


def test_timestamps_override_an_incorrect_header_rate(tmp_path):
    times = [round(index * 1001 / 30) for index in range(40)]
    clip = open_clip(
        create_video(tmp_path / "a.mkv", times=times, time_base=MILLISECOND, encoder_attributes={"framerate": 1000})
    )
    assert clip.frame_rate == Fraction(30000, 1001)


def test_timestamps_continue_after_a_clock_reset(tmp_path):
    part = create_video(tmp_path / "part.ts", times=range(20)).read_bytes()
    (tmp_path / "a.ts").write_bytes(part * 2)
    clip = open_clip(tmp_path / "a.ts")
    np.testing.assert_allclose(clip.times_seconds, np.arange(40) / 25)
    assert "runs backwards" in clip.notices[0]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_orientation_matches_the_display_matrix(tmp_path, degrees, is_mirrored):
    path = create_video(
        tmp_path / "a.mp4", prepare=lambda _, video: video.set_display_rotation(degrees, hflip=is_mirrored)
    )
    orientation = open_clip(path).orientation
    stored = np.arange(6).reshape(2, 3)
    displayed = np.rot90(stored, degrees // 90)[:, :: -1 if is_mirrored else 1]
    np.testing.assert_array_equal(orientation.to_display(stored), displayed)
    np.testing.assert_array_equal(orientation.to_stored(displayed), stored)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "muxer_options"),
    [
        ("a.mp4", "libx264", "yuv420p", {}),
        ("a.mp4", "libx264", "yuv420p", {"movflags": "faststart"}),
        ("a.mkv", "libx264", "yuv420p", {}),
        ("a.webm", "libvpx-vp9", "yuv420p", {"live": "1"}),
        ("a.avi", "mpeg4", "yuv420p", {}),
        ("a.gif", "gif", "rgb8", {}),
        ("a.y4m", "wrapped_avframe", "yuv420p", {}),
        ("a.mxf", "mpeg2video", "yuv420p", {}),
    ],
)
@pytest.mark.parametrize("kept_fraction", [0.63, 0.93])
def test_truncated_file_is_rejected(tmp_path, name, codec, pixel_format, muxer_options, kept_fraction):
    path = create_video(tmp_path / name, codec, pixel_format, times=range(40), muxer_options=muxer_options)
    assert open_clip(path).frame_count == 40
    os.truncate(path, int(path.stat().st_size * kept_fraction))
    with pytest.raises(InputError, match="truncated"):
        read_lumas(open_clip(path))


def test_concealed_frame_in_a_capture_is_preserved_and_reported(tmp_path):
    path = create_video(tmp_path / "a.ts", "mpeg2video", size=(320, 240), times=range(20), options={"g": "1"})
    data = path.read_bytes()
    gap_offset = read_video_packets(path)[7].pos + 3 * 188
    path.write_bytes(data[:gap_offset] + data[gap_offset + 2 * 188 :])
    clip = open_clip(path)
    assert len(read_lumas(clip)) == clip.frame_count == 20
    assert clip.concealed_indices == {7}
    report = vinpaint.inpaint(path, tmp_path / "out.ts", boxes=["8,8,16,16"])
    assert (report["concealed_frames"], len(report["frames"])) == ([7], 20)
    assert any("concealed" in notice for notice in report["notices"])


def test_capture_starts_at_the_first_decodable_frame(tmp_path):
    path = create_video(tmp_path / "a.ts", times=range(30), options={"g": "10", "bf": "0", "sc_threshold": "0"})
    data = path.read_bytes()
    packets = read_video_packets(path)
    path.write_bytes(data[: packets[0].pos] + data[packets[4].pos :])
    clip = open_clip(path)
    assert len(read_lumas(clip)) == clip.frame_count == 20
    assert "first 6 frame(s)" in clip.notices[0]


def test_undecodable_frame_is_replaced_at_its_index(tmp_path):
    path = create_video(tmp_path / "a.mp4", times=range(30), options={"g": "1"})
    intact_lumas = read_lumas(open_clip(path))
    overwrite_bytes(path, read_video_packets(path)[9].pos, b"\xff" * 16)
    clip = open_clip(path)
    np.testing.assert_array_equal(read_lumas(clip), intact_lumas[[*range(9), 10, *range(10, 30)]])
    assert clip.concealed_indices == {9}


@pytest.mark.parametrize("corrupt_slice", [slice(0, 60), slice(5, 45), slice(50, 60)])
def test_file_that_is_mostly_undecodable_is_rejected(tmp_path, corrupt_slice):
    path = create_video(tmp_path / "a.mp4", times=range(60), options={"g": "1"})
    for packet in read_video_packets(path)[corrupt_slice]:
        overwrite_bytes(path, packet.pos, b"\xff" * packet.size)
    with pytest.raises(InputError, match="decode"):
        read_lumas(open_clip(path))


def test_data_skipped_by_the_demuxer_is_reported(tmp_path):
    path = create_video(tmp_path / "a.mkv", "ffv1", times=range(30), options={"g": "1"})
    overwrite_bytes(path, read_video_packets(path)[9].pos - 3, bytes(8))
    clip = open_clip(path)
    assert len(read_lumas(clip)) == clip.frame_count < 30
    assert "frames or audio may be missing" in clip.notices[0]


def test_change_of_size_is_rejected(tmp_path):
    parts = [create_video(tmp_path / "a.ts", size=size).read_bytes() for size in ((64, 48), (32, 32))]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    with pytest.raises(InputError, match=r"frame 10 of .* is 32x32, but the clip is 64x48"):
        read_lumas(open_clip(tmp_path / "a.ts"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mp4", None, "does not exist"),
        ("a.mp4", b"", "is empty"),
        ("a.mp4", b"only some words\n" * 40, "not a video"),
        ("a.png", b"only some words", "not an image"),
    ],
)
def test_invalid_input_reports_its_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_clip(tmp_path / name)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.wav", "pcm_s16le")])
def test_audio_only_file_is_rejected(tmp_path, name, codec):
    with av.open(tmp_path / name, "w") as container:
        track = container.add_stream(codec, rate=48000)
        container.mux(track.encode(create_tone(9600)) + track.encode(None))
    with pytest.raises(InputError, match="only audio"):
        open_clip(tmp_path / name)


def test_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(InputError, match="not a regular file"):
        open_clip(tmp_path / "a.mp4")


def test_frame_beyond_the_size_limit_is_rejected(tmp_path):
    create_video(tmp_path / "a.mkv", "ffv1", size=(16400, 2), times=range(1))
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((16400, 2), np.uint8))
    for name in ("a.mkv", "a.png"):
        with pytest.raises(InputError, match="limit is 16,384"):
            open_clip(tmp_path / name)


def test_playlists_and_urls_are_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_video(tmp_path / "real.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/real.ts"
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        Path("remote.m3u8").write_text(playlist.format(url))
        Path("local.m3u8").write_text(playlist.format("real.ts"))
        Path("list.mp4").write_text("ffconcat version 1.0\nfile real.ts\n")
        for name in ("remote.m3u8", "local.m3u8", "list.mp4"):
            with pytest.raises(InputError, match="playlists are never followed"):
                open_clip(name)
        for name in (url, "concat:real.ts|real.ts"):
            with pytest.raises(InputError, match="does not exist"):
                open_clip(name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["concat:a|b.mp4", "100%d done.mp4", "-動画 é.mp4", "no extension"])
def test_file_names_are_not_parsed_as_protocols_or_patterns(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    create_video(tmp_path / "a.mp4").rename(name)
    assert len(read_lumas(open_clip(name))) == 10


def test_images_sort_numerically_and_other_files_are_ignored(tmp_path):
    names = ["f2.png", "f9.PNG", "f10.png", "f0100.png"]
    for index, name in enumerate(names):
        (tmp_path / name).write_bytes(cv2.imencode(".png", np.full((4, 4, 3), index, np.uint8))[1])
    for ignored_name in (".DS_Store", "._f2.png", "Thumbs.db", "notes.txt"):
        (tmp_path / ignored_name).write_text("x")
    assert [path.name for path in list_numbered_images(tmp_path)] == names
    clip = open_clip(tmp_path, Fraction(30000, 1001))
    assert (list(read_lumas(clip)[:, 0, 0]), clip.frame_rate, clip.notices) == ([0, 1, 2, 3], Fraction(30000, 1001), [])
    shutil.copy(tmp_path / "f2.png", tmp_path / "f2_mask.png")
    assert "named in different ways" in open_clip(tmp_path).notices[0]


def test_gray_first_image_does_not_make_the_clip_gray(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.full((48, 64), 7, np.uint8))
    cv2.imwrite(str(tmp_path / "2.png"), create_image(0)[..., 2::-1])
    first, second = (frame.to_array() for frame in open_clip(tmp_path).iter_frames())
    assert (first == 7).all()
    np.testing.assert_array_equal(second, create_image(0)[..., :3])


def test_missing_or_mismatched_images_are_rejected(tmp_path):
    with pytest.raises(InputError, match="has no images"):
        open_clip(tmp_path)
    cv2.imwrite(str(tmp_path / "1.png"), create_image(0)[..., :3])
    cv2.imwrite(str(tmp_path / "2.png"), create_image(0, 32, 24)[..., :3])
    with pytest.raises(InputError, match=r"2\.png is 32x24, but the clip is 64x48"):
        read_lumas(open_clip(tmp_path))
    cv2.imwrite(str(tmp_path / "2.png"), np.full((48, 64, 4), 9, np.uint8))
    with pytest.raises(InputError, match=r"2\.png is 8-bit RGB with alpha"):
        read_lumas(open_clip(tmp_path))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".webp"])
def test_truncated_image_is_rejected(tmp_path, suffix, capfd):
    data = cv2.imencode(suffix, create_image(0, 256, 192)[..., :3])[1].tobytes()
    (tmp_path / f"1{suffix}").write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(InputError, match="truncated"):
        open_clip(tmp_path)
    assert not capfd.readouterr().err


def test_apng_is_a_video_and_multipage_tiff_is_rejected(tmp_path):
    create_video(tmp_path / "a.apng", "apng", "rgb24").rename(tmp_path / "a.png")
    assert open_clip(tmp_path / "a.png").frame_count == len(read_av_frames(tmp_path / "a.png")) == 10
    cv2.imwritemulti(str(tmp_path / "a.tif"), [create_image(0)[..., :3]] * 2)
    with pytest.raises(InputError, match="several pages"):
        open_clip(tmp_path / "a.tif")


def test_tiff_that_is_truncated_before_its_second_page_is_rejected(tmp_path):
    data = cv2.imencodemulti(".tif", [create_image(0)[..., :3].copy()] * 2)[1].tobytes()
    (tmp_path / "a.tif").write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(InputError, match="several pages"):
        open_clip(tmp_path / "a.tif")


def test_mutated_tiff_headers_raise_only_input_errors():
    original = cv2.imencode(".tif", create_image(0)[..., :3])[1]
    directory_offset = int.from_bytes(original[4:8].tobytes(), "little")
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(300):
        data = original.copy()
        data[rng.integers(directory_offset, len(data), 3)] = rng.choice([0, 1, 2, 5, 11, 255], 3)
        try:
            tiff.read_header(Path("a.tif"), data.tobytes())
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < 300
