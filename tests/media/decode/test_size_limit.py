"""Oversized frames are rejected from their headers. The test files hold no pixels of the size that they declare."""

import struct
import subprocess
import sys
import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import vinpaint
from tests.media.helpers import QUIET_OPTIONS, create_av_frame, create_image, create_video, transcode_clip
from vinpaint.errors import InputError
from vinpaint.media import open_clip, size_limit
from vinpaint.media.decode.image_clip import detect_image_codec
from vinpaint.media.formats import png
from vinpaint.media.formats.image_headers import read_image_size
from vinpaint.media.size_limit import SizeLimit


def write_gif(path, side_px):
    frame = b",\0\0\0\0\1\0\1\0\0\2\2D\1\0"
    path.write_bytes(
        b"GIF89a" + struct.pack("<HH", side_px, side_px) + b"\x80\0\0\0\0\0\xff\xff\xff" + frame * 2 + b";"
    )
    return path


def write_png(path, side_px):
    data = bytearray(png.encode_png(create_image(0), []))
    struct.pack_into(">II", data, 16, side_px, side_px)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path


def write_jpeg(path, side_px):
    data = bytearray(cv2.imencode(".jpg", create_image(0)[..., :3])[1])
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side_px, side_px)
    path.write_bytes(data)
    return path


WRITERS = {"big.gif": write_gif, "big.png": write_png, "big.jpg": write_jpeg, "big.unknown": write_png}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("role", ["clip", "mask", "plate"])
@pytest.mark.parametrize(
    ("side_px", "message"),
    [(16000, "16000x16000; the limit is .* 134,217,728 pixels"), (9000, "^--max-memory allows 953 MiB.* is 9000x9000")],
    ids=["limit", "memory"],
)
def test_oversized_input_is_rejected(tmp_path, name, role, side_px, message):
    inputs = {"clip": create_video(tmp_path / "a.mp4"), "mask": np.eye(48, 64, dtype=bool), "plate": None}
    inputs[role] = WRITERS[name](tmp_path / name, side_px)
    plates = [inputs["plate"]] if inputs["plate"] else []
    with pytest.raises(InputError, match=message):
        vinpaint.remove_object(inputs["clip"], tmp_path / "b.mp4", mask=inputs["mask"], plates=plates, max_memory="1GB")


def test_oversized_reference_is_rejected(tmp_path):
    with pytest.raises(InputError, match="16000x16000; the limit"):
        vinpaint.evaluate(create_video(tmp_path / "a.mp4"), reference=write_gif(tmp_path / "big.gif", 16000))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_rejection_allocates_no_frame(tmp_path):
    script = """
import sys
from pathlib import Path
from vinpaint.errors import InputError
from vinpaint.media import open_clip
from vinpaint.media.size_limit import SizeLimit
for path, limit in zip(sys.argv[1:], (None, 10**9)):
    try:
        open_clip(path, size_limit=SizeLimit(limit))
        sys.exit(1)
    except InputError:
        print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""
    paths = [write_gif(tmp_path / f"{side_px}.gif", side_px) for side_px in (16000, 11000)]
    result = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True)
    assert 1024 * int(result.stdout.split()[-1]) < size_limit.BASE_MEMORY_BYTES


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".bmp", ".tif", ".dpx", ".exr", ".tga"])
def test_image_headers_give_the_size_and_raise_only_input_errors(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    if suffix in (".jpg", ".webp"):
        cv2.imwrite(str(path), create_image(0)[..., :3])
    else:
        transcode_clip(create_video(tmp_path / "a.mp4"), path, range(1))
    data = path.read_bytes()
    codec = detect_image_codec(path, data)
    assert read_image_size(path, data, codec)[:2] == (64, 48)
    for length in range(min(len(data), 900)):
        try:
            assert read_image_size(path, data[:length], codec)[:2] == (64, 48)
        except InputError as error:
            assert "truncated or damaged" in str(error)


@pytest.mark.parametrize(("quality", "channel_count"), [(80, 3), (101, 3), (80, 4)])
def test_each_webp_bitstream_gives_its_size(tmp_path, quality, channel_count):
    data = cv2.imencode(".webp", create_image(0)[..., :channel_count], [cv2.IMWRITE_WEBP_QUALITY, quality])[1].tobytes()
    assert read_image_size(tmp_path, data, "webp")[:2] == (64, 48)


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [("libx264", ".ts"), ("libx265", ".ts"), ("mpeg2video", ".ts"), ("libvpx-vp9", ".mkv"), ("png", ".mov")],
)
def test_oversized_frame_in_mid_stream_is_rejected_by_the_decoder(tmp_path, monkeypatch, codec, suffix):
    monkeypatch.setattr(size_limit, "MAX_PIXELS", 30_000)
    monkeypatch.setattr(size_limit, "_DECODER_PADDING_PIXELS", 0)
    pixel_format = "rgb24" if codec == "png" else "yuv420p"
    with av.open(tmp_path / f"a{suffix}", "w") as container:
        stream = container.add_mux_stream(av.Codec(codec, "w").canonical_name, 25, width=64, height=48)
        for size, indices in (((64, 48), range(150)), ((256, 192), range(150, 153))):
            encoder = av.CodecContext.create(codec, "w")
            encoder.width, encoder.height = size
            encoder.pix_fmt = pixel_format
            encoder.time_base = Fraction(1, 25)
            encoder.options = QUIET_OPTIONS.get(codec, {})
            frame = create_av_frame(pixel_format, size=size)
            packets = []
            for frame.pts in indices:
                packets += encoder.encode(frame)
            for packet in packets + encoder.encode(None):
                packet.stream = stream
                container.mux(packet)
    with pytest.raises(InputError, match=r"changes to a frame size beyond|256x192; the limit"):
        list(open_clip(tmp_path / f"a{suffix}").iter_frames())


def test_usual_sizes_are_within_the_limits():
    assert SizeLimit().validate("16K", 15360, 8640) is None
    assert SizeLimit(3 * 10**9).validate("8K", 7680, 4320, 1.5) is None
