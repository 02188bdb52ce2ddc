"""No image of the source reaches an output through metadata, and each omitted payload is reported."""

import base64
import binascii
import json
import struct
import zlib
from fractions import Fraction
from urllib.parse import quote

import av
import cv2
import numpy as np
import pytest

from tests.media.encode.test_tracks import FONT
from tests.media.helpers import (
    ASS_HEADER,
    create_av_frame,
    create_image,
    create_video,
    read_audio,
    read_cues,
    transcode_clip,
)
from vinpaint.media.formats import png
from vinpaint.media.formats.payloads import is_outline_font, is_plain_text


def encode_thumbnail(suffix=".jpg", seed=0):
    return cv2.imencode(suffix, create_image(seed, 16, 12)[..., :3])[1].tobytes()


THUMBNAIL = encode_thumbnail()
# Shifted by a byte, so that it does not start with a known signature.
BASE64 = base64.b64encode(b"\3" + THUMBNAIL).decode()
# A TIFF header, an IFD with one private field of undefined type, and that field's value.
EXIF = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0xC634, 7, len(THUMBNAIL), 26, 0) + THUMBNAIL
TEXT_ENCODINGS = {
    "base64": lambda data: base64.b64encode(b"\3" + data).decode(),
    "mime": lambda data: base64.encodebytes(b"\3" + data).decode(),
    "xml lines": lambda data: base64.encodebytes(b"\3" + data).decode().replace("\n", "&#xA;"),
    "urlsafe": lambda data: base64.urlsafe_b64encode(b"\3" + data).decode(),
    "base32": lambda data: base64.b32encode(data).decode(),
    "base85": lambda data: base64.b85encode(data).decode(),
    "uuencode": lambda data: "".join(
        binascii.b2a_uu(data[start : start + 45], backtick=True).decode() for start in range(0, len(data), 45)
    ),
    "hex": bytes.hex,
    "spaced hex": lambda data: data.hex(" "),
    "json": lambda data: json.dumps(list(data)),
    "percent": quote,
    "escapes": repr,
    "raw": lambda data: data.decode("latin1"),
}


@pytest.mark.parametrize("encoding", TEXT_ENCODINGS)
def test_encoded_images_are_not_plain_text(encoding):
    for seed, suffix in enumerate([".jpg", ".png", ".bmp", ".webp", ".tif", ".ppm"]):
        assert not is_plain_text(f"preview: {TEXT_ENCODINGS[encoding](encode_thumbnail(suffix, seed))}")


@pytest.mark.parametrize(
    "text",
    [
        "A line of a synopsis, with punctuation!\n" * 500,
        "映画の説明。" * 200,
        "https://example.org/watch?v=dQw4w9WgXcQ&list=PLx0sYbCqOb8TBPRdmBHs5Iftvv9TPboYG&index=2",
        "sha512 " + "9f86d081" * 16,
        json.dumps({str(node): {"inputs": {"seed": node, "cfg": 7.5}} for node in range(99)}, separators=",:"),
        " 00000000 00000840 000001CA 00000000003F31F6" + " 00000000" * 8,
    ],
    ids=["prose", "japanese", "url", "hash", "json", "gapless"],
)
def test_ordinary_tag_values_are_plain_text(text):
    assert is_plain_text(text)


@pytest.mark.parametrize(
    ("name", "mime_type", "data"),
    [
        ("cover.webp", "image/webp", encode_thumbnail(".webp")),
        ("cover.bmp", "image/bmp", encode_thumbnail(".bmp")),
        ("cover.bin", "application/octet-stream", THUMBNAIL),
        ("font.ttf", "font/ttf", THUMBNAIL),
        ("appended.ttf", "font/ttf", FONT + THUMBNAIL),
        ("notes.txt", "text/plain", BASE64.encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_fonts_are_attached(tmp_path, name, mime_type, data):
    def prepare(container, _):
        container.add_attachment(name, mime_type, data)
        container.add_attachment("real", "application/octet-stream", FONT).metadata["title"] = BASE64

    notices = transcode_clip(create_video(tmp_path / "a.mkv", prepare=prepare), tmp_path / "b.mkv")
    assert len(notices) == 2
    assert name in notices[0] or "cover art" in notices[0]
    with av.open(tmp_path / "b.mkv") as container:
        assert [stream.data for stream in list(container.streams)[1:]] == [FONT]
    assert BASE64.encode() not in (tmp_path / "b.mkv").read_bytes()


def test_font_check_accepts_no_prefix_and_raises_on_no_mutation():
    assert not any(is_outline_font(FONT[:length]) for length in range(len(FONT)))
    assert not is_outline_font(FONT.replace(b"glyf", b"sbix"))
    rng = np.random.default_rng(0)
    for signature in (b"OTTO", b"ttcf", b"wOFF") * 50:
        assert not is_outline_font(signature + rng.bytes(200))


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".webm"])
def test_tags_that_contain_images_are_omitted(tmp_path, suffix):
    def prepare(container, video):
        container.metadata.update(title="Kept", comment=BASE64, xmp="<x/>")
        video.metadata["title"] = BASE64
        container.streams.audio[0].metadata["METADATA_BLOCK_PICTURE"] = BASE64
        chapter = {"id": 1, "start": 0, "end": 200, "time_base": Fraction(1, 1000)}
        container.set_chapters([chapter | {"metadata": {"title": "One", "THUMB": BASE64}}])

    target = tmp_path / f"b{suffix}"
    notices = "\n".join(
        transcode_clip(create_video(tmp_path / "a.mkv", audio_codecs=("flac",), prepare=prepare), target)
    )
    assert BASE64[:64].encode() not in target.read_bytes()
    assert b"Kept" in target.read_bytes()
    for name in ("'COMMENT' of the file", "'XMP'", "'title' of track 0", "PICTURE' of track 1", "'THUMB' of chapter 1"):
        assert name in notices


def encode_ass_file(data):
    bits = "".join(f"{byte:08b}" for byte in data)
    return bytes(33 + int(bits[start : start + 6].ljust(6, "0"), 2) for start in range(0, len(bits), 6))


def test_ass_graphics_are_omitted_and_fonts_are_preserved(tmp_path):
    font = b"[Fonts]\nfontname: a_0.ttf\n" + encode_ass_file(FONT) + b"\n\n"
    graphics = b"[Graphics]\nfilename: a.jpg\n" + encode_ass_file(THUMBNAIL) + b"\n\n"

    def prepare(container, _):
        header = ASS_HEADER.replace(b"[Events]", font + graphics + b"[Events]")
        container.streams.subtitles[0].cctx.subtitle_header = header

    source = create_video(tmp_path / "a.mkv", subtitle_codec="ass", prepare=prepare)
    assert graphics in source.read_bytes()
    (notice,) = transcode_clip(source, tmp_path / "b.mkv")
    assert "header of track 1" in notice
    assert font + b"[Events]" in (tmp_path / "b.mkv").read_bytes()
    assert b"[Graphics]" not in (tmp_path / "b.mkv").read_bytes()
    assert read_cues(tmp_path / "b.mkv") == read_cues(source)


def test_image_in_a_vorbis_comment_header_is_omitted(tmp_path):
    def prepare(container, _):
        container.streams.audio[0].cctx.options = {"strict": "experimental"}

    comment = b"METADATA_BLOCK_PICTURE=" + BASE64.encode()
    packet = b"\3vorbis" + struct.pack("<III", 0, 1, len(comment)) + comment + b"\1"
    plain_path = create_video(tmp_path / "plain.mkv", audio_codecs=("vorbis",), prepare=prepare)
    with av.open(plain_path) as source, av.open(tmp_path / "a.mkv", "w") as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        header = streams[1].cctx.extradata
        lacing = b"\xff" * (len(packet) // 255) + bytes([len(packet) % 255])
        streams[1].cctx.extradata = header[:2] + lacing + header[3:33] + packet + header[33 + header[2] :]
        for source_packet in source.demux():
            if source_packet.size:
                source_packet.stream = streams[source_packet.stream_index]
                target.mux(source_packet)
    assert comment in (tmp_path / "a.mkv").read_bytes()
    (notice,) = transcode_clip(tmp_path / "a.mkv", tmp_path / "b.mkv")
    assert "header of track 1" in notice
    assert BASE64[:64].encode() not in (tmp_path / "b.mkv").read_bytes()
    np.testing.assert_array_equal(read_audio(tmp_path / "b.mkv")[1], read_audio(plain_path)[1])


def test_png_keeps_only_plain_text_chunks_and_reports_the_rest(tmp_path):
    allowed_chunks = [(b"tEXt", b"Author\0Me"), (b"iTXt", b"Title\0\1\0en\0\0" + zlib.compress("Tïtle".encode()))]
    omitted_chunks = {
        "XML:com.adobe.xmp": (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0<x:xmpmeta/>"),
        "Raw profile type exif": (b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(EXIF.hex().encode())),
        "Comment": (b"zTXt", b"Comment\0\0" + zlib.compress(BASE64.encode())),
        "Description": (b"iTXt", b"Description\0\1\0\0\0" + zlib.compress(BASE64.encode())),
        "Huge": (b"zTXt", b"Huge\0\0" + zlib.compress(b"a b " * 2**19)),
        "eXIf": (b"eXIf", EXIF),
        "mkBT": (b"mkBT", THUMBNAIL),
    }
    (tmp_path / "0.png").write_bytes(png.encode_png(create_image(0), []))
    (tmp_path / "1.png").write_bytes(
        png.encode_png(create_image(1)[:, ::-1] // 2, [*allowed_chunks, *omitted_chunks.values()])
    )
    (notice,) = transcode_clip(tmp_path, tmp_path / "out")
    assert all(name in notice for name in omitted_chunks)
    assert list(png.iter_chunks((tmp_path / "out" / "1.png").read_bytes()))[1:-2] == allowed_chunks


@pytest.mark.parametrize(("name", "codec"), [("b.mov", "png"), ("b.mkv", "mjpeg"), ("b.mov", "tiff"), ("b.tif", None)])
def test_exif_frame_side_data_reaches_no_encoder(tmp_path, name, codec):
    (tmp_path / "a.png").write_bytes(png.encode_png(create_image(0)[..., :3], [(b"eXIf", EXIF)]))
    notices = transcode_clip(tmp_path / "a.png", tmp_path / name, codec=codec)
    assert THUMBNAIL[-64:] not in (tmp_path / name).read_bytes()
    assert any("eXIf" in notice for notice in notices)


def test_exif_in_video_frames_is_omitted_and_reported(tmp_path):
    (tmp_path / "a.stream").write_bytes(png.encode_png(create_image(0)[..., :3], [(b"eXIf", EXIF)]) * 2)
    notices = transcode_clip(tmp_path / "a.stream", tmp_path / "b.mov")
    assert THUMBNAIL[-64:] not in (tmp_path / "b.mov").read_bytes()
    assert "the EXIF data of the frames is left out" in notices[0]


def test_dpx_user_data_and_trailing_data_are_omitted(tmp_path):
    encoder = av.CodecContext.create("dpx", "w")
    encoder.width = 64
    encoder.height = 48
    encoder.pix_fmt = "rgb24"
    data = bytes(encoder.encode(create_av_frame("rgb24"))[0])
    order = ">" if data.startswith(b"SDPX") else "<"
    header = bytearray(data[:1664].ljust(2048, b"\7") + THUMBNAIL.ljust(2048, b"\0"))
    struct.pack_into(f"{order}I", header, 4, len(header))
    (tmp_path / "a.dpx").write_bytes(header + data[1664:] + THUMBNAIL)
    (notice,) = transcode_clip(tmp_path / "a.dpx", tmp_path / "b.dpx")
    assert "DPX user data" in notice
    assert (tmp_path / "b.dpx").read_bytes()[20:] == header[20:2048] + bytes(2048) + data[1664:]


def test_loss_of_a_dpx_header_is_reported(tmp_path):
    transcode_clip(create_video(tmp_path / "a.mp4"), tmp_path / "a.dpx", range(1))
    assert transcode_clip(tmp_path / "a.dpx", tmp_path / "b.dpx") == []
    assert transcode_clip(tmp_path / "a.dpx", tmp_path / "b.png") == [
        "image metadata is left out: the DPX header fields"
    ]
    data = bytearray((tmp_path / "a.dpx").read_bytes())
    data[804:806] = b"\1\0" if data.startswith(b"XPDS") else b"\0\1"  # The packing, which 8-bit samples ignore.
    (tmp_path / "a.dpx").write_bytes(data)
    (notice,) = transcode_clip(tmp_path / "a.dpx", tmp_path / "c.dpx")
    assert "DPX header" in notice


def test_further_tiff_pages_in_a_sequence_are_reported(tmp_path):
    cv2.imwritemulti(str(tmp_path / "0.tif"), [create_image(0)[..., :3].copy()] * 2)
    assert "image metadata is left out: the TIFF pages after the first" in transcode_clip(tmp_path, tmp_path / "out")
