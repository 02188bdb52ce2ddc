"""A truncated file is rejected or reported, and a complete one is accepted without a notice."""

import io
import struct

import av
import numpy as np
import pytest

from tests.media.helpers import create_av_frame, create_tone, create_video
from vinpaint.errors import InputError
from vinpaint.masks import open_mask
from vinpaint.media import open_clip
from vinpaint.media.decode.stream_end import find_end_notices
from vinpaint.media.decode.truncation import validate_declared_length

FRAME_COUNT = 12
# By muxer: the video encoder, its pixel format and the audio encoder.
FORMATS = {
    "asf": ("wmv2", "yuv420p", "mp2"),
    "ogg": ("libvpx", "yuv420p", "libopus"),
    "flv": ("flv", "yuv420p", "aac"),
    "avi": ("mpeg4", "yuv420p", "pcm_s16le"),
    "mxf": ("mpeg2video", "yuv420p", "pcm_s16le"),
    "ivf": ("libvpx", "yuv420p", None),
    "rm": ("rv20", "yuv420p", None),
    "apng": ("apng", "rgb24", None),
    "gif": ("gif", "rgb8", None),
    "yuv4mpegpipe": ("wrapped_avframe", "yuv420p", None),
    "mpeg": ("mpeg1video", "yuv420p", "mp2"),
    "vob": ("mpeg2video", "yuv420p", "ac3"),
    "mpegts": ("libx264", "yuv420p", "aac"),
    "nut": ("mpeg4", "yuv420p", "mp2"),
    "mjpeg": ("mjpeg", "yuvj420p", None),
}
MUXERS_WITHOUT_LENGTH = {"mpeg", "vob", "mpegts", "nut", "mjpeg"}
PIPED_MUXERS_WITHOUT_LENGTH = {*MUXERS_WITHOUT_LENGTH, "asf", "flv"}


class Pipe:
    """An output that cannot seek."""

    def __init__(self, buffer):
        self.write = buffer.write


def encode_file(muxer, is_piped=False, formats=FORMATS):
    video_codec, pixel_format, audio_codec = formats[muxer]
    buffer = io.BytesIO()
    with av.open(Pipe(buffer) if is_piped else buffer, "w", format=muxer) as container:
        video = container.add_stream(video_codec, 25, width=64, height=48)
        video.cctx.pix_fmt = pixel_format
        audio = container.add_stream(audio_codec, rate=48000) if audio_codec else None
        for index in range(FRAME_COUNT):
            frame = create_av_frame(pixel_format, 5 * index)
            frame.pts = index
            container.mux(video.encode(frame))
            if audio:
                samples = create_tone(1920)
                samples.pts = 1920 * index
                container.mux(audio.encode(samples))
        container.mux(video.encode(None) + (audio.encode(None) if audio else []))
    return buffer.getvalue()


def open_bytes(tmp_path, data):
    (tmp_path / "clip").write_bytes(data)
    return open_clip(tmp_path / "clip")


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize("muxer", FORMATS)
def test_complete_file_is_accepted_and_truncated_file_is_reported(tmp_path, muxer, is_piped):
    data = encode_file(muxer, is_piped)
    clip = open_bytes(tmp_path, data)
    assert (clip.frame_count, clip.notices) == (FRAME_COUNT, [])
    for fraction in (0.6, 0.8):
        truncated = data[: int(len(data) * fraction) | 1]
        if muxer in (PIPED_MUXERS_WITHOUT_LENGTH if is_piped else MUXERS_WITHOUT_LENGTH):
            assert "inside a packet" in open_bytes(tmp_path, truncated).notices[-1]
        else:
            with pytest.raises(InputError, match="cannot be read" if is_piped and muxer == "rm" else "is truncated"):
                open_bytes(tmp_path, truncated)


@pytest.mark.parametrize(
    ("muxer", "marker", "offset"), [("ogg", b"OggS", 0), ("apng", b"fcTL", -4), ("mxf", b"\x06\x0e\x2b\x34\x01\x02", 0)]
)
def test_truncation_between_packets_is_rejected_where_the_end_is_declared(tmp_path, muxer, marker, offset):
    data = encode_file(muxer, formats=FORMATS | {"ogg": ("libvpx", "yuv420p", None)})
    with pytest.raises(InputError, match="is truncated"):
        open_bytes(tmp_path, data[: data.rindex(marker) + offset])


@pytest.mark.parametrize("muxer", ["mpegts", "raw"])
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_stream_that_ends_inside_a_slice_is_reported(tmp_path, muxer, codec):
    encoder = {"h264": "libx264", "hevc": "libx265"}[codec]
    options = {"qp": "4", "bf": "0"}
    path = create_video(
        tmp_path / f"a.{'ts' if muxer == 'mpegts' else codec}", encoder, options=options, times=range(1)
    )
    assert open_clip(path).notices == []
    path.write_bytes(path.read_bytes()[: -2 * 188])
    assert "inside a packet" in open_clip(path).notices[-1]


def test_mask_that_ends_inside_a_packet_is_rejected(tmp_path):
    clip = open_bytes(tmp_path, encode_file("mpegts")[:-100])
    with pytest.raises(InputError, match=r"the mask .* is truncated"):
        open_mask(tmp_path / "clip", clip)


def test_gif_without_a_trailer_is_read_with_a_notice(tmp_path):
    clip = open_bytes(tmp_path, encode_file("gif")[:-1])
    assert (clip.frame_count, clip.notices) == (FRAME_COUNT, ["the source has no GIF trailer, so it may be truncated"])


def test_live_asf_that_stops_between_packets_is_complete(tmp_path):
    data = encode_file("asf", is_piped=True)
    first_packet = struct.unpack_from("<Q", data, 16)[0] + 50
    assert open_bytes(tmp_path, data[: first_packet + 6 * 3200]).notices == []


def test_chained_ogg_with_trailing_padding_is_complete(tmp_path):
    (tmp_path / "clip").write_bytes(encode_file("ogg") * 2 + bytes(100))
    assert validate_declared_length(tmp_path / "clip") is None


@pytest.mark.parametrize("muxer", FORMATS)
def test_mutated_files_raise_only_input_errors(tmp_path, muxer):
    original = np.frombuffer(encode_file(muxer), np.uint8)
    rng = np.random.default_rng(0)
    demuxer = "mpeg" if muxer == "vob" else muxer
    for _ in range(40):
        data = original[: int(np.exp(rng.uniform(2, np.log(len(original)))))].copy()
        data[rng.integers(4, min(len(data), 300), 6)] = rng.choice([0, 1, 0x88, 0xFF], 6)
        (tmp_path / "clip").write_bytes(data)
        try:
            validate_declared_length(tmp_path / "clip")
        except InputError as error:
            assert "is truncated" in str(error)
        assert len(find_end_notices(tmp_path / "clip", demuxer)) <= 1
