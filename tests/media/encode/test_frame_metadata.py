"""Color tags, side data and timing that only the container or only some frames declare."""

import struct
from fractions import Fraction
from io import BytesIO

import av
import cv2
import numpy as np
import pytest

import vinpaint
from tests.media.helpers import (
    add_boxes,
    create_av_frame,
    create_video,
    read_av_frames,
    read_codec_names,
    transcode_clip,
)
from vinpaint.errors import InputError
from vinpaint.media import open_clip
from vinpaint.media.formats import isobmff, matroska
from vinpaint.media.pixel_formats import get_component_views
from vinpaint.utils.geometry import Rect

TWO_FRAMES = range(2)
DNXHR_ARGUMENTS = {"size": (256, 128), "times": TWO_FRAMES, "options": {"profile": "dnxhr_sq"}}
LEFT = 1
CENTER = 2
TOP_LEFT = 3
GREEN = (29, 188, 59)


def read_container_tags(path):
    with av.open(path) as container:
        context = container.streams.video[0].cctx
        return context.color_primaries, context.color_trc, context.colorspace


def read_frame_tags(path):
    frame = read_av_frames(path)[0]
    return frame.color_primaries, frame.color_trc, frame.colorspace


def read_side_data(path):
    with av.open(path) as container:
        return container.streams.video[0].cctx.coded_side_data


def pack_colr(*tags):
    return b"nclc" + struct.pack(">3H", *tags)


def find_losses(notices):
    return " ".join(notice for notice in notices if "does not carry" in notice)


@pytest.mark.parametrize("location", [CENTER, TOP_LEFT])
@pytest.mark.parametrize(
    ("target", "codec"), [("b.mp4", "h264"), ("b.ts", "hevc"), ("b.mkv", "ffv1"), ("b.webm", "vp9")]
)
def test_chroma_siting_is_preserved(tmp_path, location, target, codec):
    source = create_video(
        tmp_path / "a.mp4", size=(64, 64), times=TWO_FRAMES, encoder_attributes={"chroma_sample_location": location}
    )
    assert "chroma" not in find_losses(transcode_clip(source, tmp_path / target, codec=codec))
    assert read_av_frames(tmp_path / target)[0].chroma_location == location


def test_rgb_is_subsampled_at_the_siting_that_the_output_declares(tmp_path):
    image = np.zeros((32, 32, 3), np.uint8)
    image[..., 0] = 8 * np.arange(32)
    cv2.imwrite(str(tmp_path / "1.png"), image)
    transcode_clip(tmp_path, tmp_path / "b.mp4", crf=0)
    (frame,) = read_av_frames(tmp_path / "b.mp4")
    assert frame.chroma_location == LEFT
    # Left-sited sample 8 lies on pixel 16, whose blue is 128. A centred one would be 2 higher.
    assert get_component_views(frame)[1][8, 8] == round(128 + 112 * 128 / 255)


def test_lost_chroma_siting_is_reported(tmp_path):
    source = create_video(tmp_path / "a.mp4", times=TWO_FRAMES, encoder_attributes={"chroma_sample_location": TOP_LEFT})
    assert "the chroma siting" in find_losses(transcode_clip(source, tmp_path / "b.avi", codec="ffv1"))


def test_quicktime_gamma_and_partial_color_tags_are_preserved_or_reported(tmp_path):
    gamma = round(2.4 * 2**16).to_bytes(4)
    source = create_video(tmp_path / "a.mov", "prores_aw", "yuv422p10le", times=TWO_FRAMES)
    add_boxes(source, gama=gamma, colr=pack_colr(1, 2, 1))
    assert transcode_clip(source, tmp_path / "b.mov") == []
    written = (tmp_path / "b.mov").read_bytes()
    assert b"gama" + gamma in written
    assert b"colr" + pack_colr(1, 2, 1) in written
    for target in ("b.mkv", "frames"):
        assert "the QuickTime gamma" in find_losses(transcode_clip(source, tmp_path / target))


@pytest.mark.parametrize(("target", "codec"), [("b.mov", None), ("b.ts", "h264")])
def test_prores_tagged_only_in_its_container_keeps_the_tags(tmp_path, target, codec):
    source = create_video(tmp_path / "a.mov", "prores_aw", "yuv422p10le", times=TWO_FRAMES)
    add_boxes(source, colr=pack_colr(9, 18, 9))
    assert read_frame_tags(source) == (2, 2, 2)
    assert open_clip(source).frame_format.resolved_color_tags.matrix == 9
    transcode_clip(source, tmp_path / target, codec=codec)
    assert read_container_tags(tmp_path / target) == read_frame_tags(tmp_path / target) == (9, 18, 9)


def test_conflicting_container_and_bitstream_tags_are_both_preserved(tmp_path):
    options = {"x264-params": "colorprim=smpte170m:transfer=smpte170m:colormatrix=smpte170m"}
    source = add_boxes(create_video(tmp_path / "a.mov", times=TWO_FRAMES, options=options), colr=pack_colr(1, 1, 1))
    for target in (tmp_path / "b.mov", tmp_path / "b.mkv"):
        assert transcode_clip(source, target) == []
        assert read_container_tags(target) == (1, 1, 1)
        assert read_frame_tags(target) == (6, 6, 6)
    assert "container differs" in find_losses(transcode_clip(source, tmp_path / "b.ts"))


@pytest.mark.parametrize("suffix", [".mov", ".mxf"])
@pytest.mark.parametrize(("tags", "signal_range"), [((9, 18, 9), 1), ((6, 6, 6), 1), ((1, 1, 1), 2)])
def test_dnxhr_keeps_its_tags_and_samples(tmp_path, suffix, tags, signal_range):
    encoder = dict(zip(("color_primaries", "color_trc", "colorspace"), tags, strict=True), color_range=signal_range)
    source = create_video(tmp_path / f"a{suffix}", "dnxhd", "yuv422p", encoder_attributes=encoder, **DNXHR_ARGUMENTS)
    target = tmp_path / f"b{suffix}"
    assert transcode_clip(source, target) == []
    assert read_container_tags(target) == read_container_tags(source)
    assert read_frame_tags(target) == read_frame_tags(source)
    before, after = (read_av_frames(path)[0] for path in (source, target))
    assert after.color_range == signal_range
    assert np.abs(get_component_views(after)[0].astype(int) - get_component_views(before)[0]).mean() < 0.5


def test_bt2020_is_declared_in_the_dnxhr_frame_header(tmp_path):
    source = create_video(
        tmp_path / "a.mkv", "ffv1", "yuv422p", size=(256, 128), times=TWO_FRAMES, encoder_attributes={"colorspace": 9}
    )
    assert transcode_clip(source, tmp_path / "b.mov", codec="dnxhr") == []
    assert read_av_frames(tmp_path / "b.mov")[1].colorspace == 9


def test_mxf_op_atom_stays_op_atom(tmp_path):
    with av.open(tmp_path / "a.mxf", "w", format="mxf_opatom") as container:
        stream = container.add_stream("dnxhd", 25, DNXHR_ARGUMENTS["options"], width=256, height=128, pix_fmt="yuv422p")
        for index in TWO_FRAMES:
            container.mux(stream.encode(create_av_frame("yuv422p", index, DNXHR_ARGUMENTS["size"])))
        container.mux(stream.encode(None))
    assert transcode_clip(tmp_path / "a.mxf", tmp_path / "b.mxf") == []
    with av.open(tmp_path / "b.mxf") as container:
        assert container.metadata["operational_pattern_ul"].endswith(".0d010201.10030000")
    assert len(read_av_frames(tmp_path / "b.mxf")) == 2


@pytest.mark.parametrize(
    "mapping", [(b"equi", struct.pack(">5I", 0, 1, 2, 3, 4)), (b"cbmp", struct.pack(">3I", 0, 0, 2))]
)
def test_projection_and_stereo_layout_pass_through_matroska_and_mp4(tmp_path, mapping):
    pose = isobmff.Box(b"prhd", struct.pack(">4i", 0, 45 << 16, -30 << 16, 15 << 16))
    projection = isobmff.Box(b"proj", children=[pose, isobmff.Box(*mapping)])
    spherical = isobmff.Box(b"svhd", bytes(5)).serialize() + projection.serialize()
    source = add_boxes(create_video(tmp_path / "a.mp4", times=TWO_FRAMES), st3d=bytes([0, 0, 0, 0, 1]), sv3d=spherical)
    expected = read_side_data(source)
    assert expected.keys() == {"spherical", "stereo_3d"}
    assert "the 360-degree projection" in find_losses(transcode_clip(source, tmp_path / "b.ts"))
    for target in (tmp_path / "b.mkv", tmp_path / "c.mp4"):
        assert transcode_clip(source, target) == []
        assert read_side_data(target) == expected
        source = target


def test_icc_profile_is_preserved_in_mov(tmp_path):
    profile = bytes(range(200))
    source = add_boxes(create_video(tmp_path / "a.mov", times=TWO_FRAMES), colr=b"prof" + profile)
    assert transcode_clip(source, tmp_path / "b.mov") == []
    assert read_side_data(tmp_path / "b.mov")["icc_profile"] == profile
    assert "the ICC profile" in find_losses(transcode_clip(source, tmp_path / "b.mkv"))


def write_joined_video(path, *segments):
    """Write three green frames for each dictionary of encoder attributes, each with its own parameter sets."""
    with av.open(path, "w") as container:
        stream = container.add_mux_stream("h264", 25, width=64, height=48)
        for segment_index, attributes in enumerate(segments):
            encoder = av.CodecContext.create("libx264", "w")
            encoder.width = 64
            encoder.height = 48
            encoder.pix_fmt = "yuv420p"
            encoder.time_base = Fraction(1, 25)
            encoder.options = {"qp": "0"}
            for name, value in attributes.items():
                setattr(encoder, name, value)
            packets = []
            for index in range(3):
                frame = av.VideoFrame.solid(64, 48, GREEN, "rgb24").reformat(
                    format="yuv420p",
                    dst_colorspace="ITU709" if encoder.colorspace == 1 else "ITU601",
                    dst_color_range=encoder.color_range or 1,
                )
                frame.pts = 3 * segment_index + index
                frame.time_base = encoder.time_base
                packets += encoder.encode(frame)
            for packet in packets + encoder.encode(None):
                packet.stream = stream
                container.mux(packet)
    return path


@pytest.mark.parametrize("suffix", [".ts", ".mp4"])
@pytest.mark.parametrize(
    "segments",
    [
        ({"colorspace": 6}, {"colorspace": 1}),
        ({"colorspace": 1, "color_range": 1}, {"colorspace": 1, "color_range": 2}),
        ({"colorspace": 1, "color_range": 2}, {"colorspace": 6, "color_range": 1}),
    ],
)
def test_colors_are_preserved_across_a_mid_stream_matrix_or_range_change(tmp_path, suffix, segments):
    source = write_joined_video(tmp_path / f"a{suffix}", *segments)
    transcode_clip(source, tmp_path / "b.mp4")
    for frame in read_av_frames(tmp_path / "b.mp4"):
        np.testing.assert_allclose(frame.to_ndarray(format="rgb24").mean((0, 1)), GREEN, atol=3)
    np.testing.assert_allclose(open_clip(source).read_frame(5).read(Rect(0, 0, 8, 8)).mean((0, 1)) * 255, GREEN, atol=3)


def test_job_reports_mid_stream_format_changes(tmp_path):
    first = {"colorspace": 6, "color_primaries": 6, "sample_aspect_ratio": Fraction(1)}
    second = {"colorspace": 1, "color_primaries": 1, "sample_aspect_ratio": Fraction(4, 3)}
    source = write_joined_video(tmp_path / "a.ts", first, second)
    notices = " ".join(vinpaint.inpaint(source, tmp_path / "b.mp4", boxes=[(8, 8, 8, 8)])["notices"])
    for subject in ("colour matrix or range", "colour primaries", "pixel aspect"):
        assert f"the source changes its {subject}" in notices


def test_change_to_hdr_is_rejected(tmp_path):
    source = write_joined_video(tmp_path / "a.ts", {"color_trc": 1}, {"color_trc": 16})
    with pytest.raises(InputError, match=r"frame 3 .* HDR"):
        list(open_clip(source).iter_frames())


def write_variable_rate_video(path, last_duration_ms):
    starts = [0, 40, 80, 200, 240, 400, 440, 480, 700]
    durations = dict(zip(starts, np.diff([*starts, 700 + last_duration_ms]).tolist(), strict=True))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, time_base=Fraction(1, 1000), width=64, height=48)
        packets = []
        for index, start in enumerate(starts):
            frame = create_av_frame("yuv420p", index)
            frame.pts = start
            frame.time_base = Fraction(1, 1000)
            packets += stream.encode(frame)
        for packet in packets + stream.encode(None):
            packet.duration = durations[packet.pts]
            container.mux(packet)
    return path


@pytest.mark.parametrize("last_duration_ms", [5, 1500])
@pytest.mark.parametrize("source", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("target", ["b.mp4", "b.mkv"])
def test_last_frames_duration_is_preserved(tmp_path, last_duration_ms, source, target):
    transcode_clip(write_variable_rate_video(tmp_path / source, last_duration_ms), tmp_path / target)
    last = read_av_frames(tmp_path / target)[-1]
    assert last.duration * last.time_base == Fraction(last_duration_ms, 1000)
    with av.open(tmp_path / target) as container:
        assert container.duration == (700 + last_duration_ms) * 1000


def test_long_last_frame_is_preserved_in_avi_and_reported_in_mpegts(tmp_path):
    source = write_variable_rate_video(tmp_path / "a.mkv", 1500)
    transcode_clip(source, tmp_path / "b.avi")
    assert open_clip(tmp_path / "b.avi").timeline.get_start_seconds(9) == Fraction(2200, 1000)
    assert "mpegts cannot store the last frame's duration of 1500 ms" in transcode_clip(source, tmp_path / "b.ts")


@pytest.mark.parametrize(("audio_codecs", "packet_size"), [((), 192), (("ac3",), 192), (("aac",), 188)])
def test_m2ts_has_192_byte_packets_if_its_tracks_allow(tmp_path, audio_codecs, packet_size):
    notices = transcode_clip(create_video(tmp_path / "a.mkv", audio_codecs=audio_codecs), tmp_path / "b.m2ts")
    assert any("plain MPEG-TS" in notice for notice in notices) == (packet_size == 188)
    assert set((tmp_path / "b.m2ts").read_bytes()[packet_size - 188 :: packet_size]) == {0x47}
    assert read_codec_names(tmp_path / "b.m2ts") == ["h264", *audio_codecs]
    assert open_clip(tmp_path / "b.m2ts").notices == []


def test_container_parsers_accept_corrupt_input(tmp_path):
    rng = np.random.default_rng(0)
    movie = create_video(tmp_path / "a.mov", times=TWO_FRAMES).read_bytes()
    segment = create_video(tmp_path / "a.mkv", times=TWO_FRAMES).read_bytes()
    for _ in range(200):
        corrupt = [np.frombuffer(data, np.uint8).copy() for data in (movie, segment)]
        for data in corrupt:
            data[rng.integers(0, len(data), 30)] = rng.integers(0, 256, 30)
        box = isobmff.read_movie(BytesIO(corrupt[0]))
        for track_id, track in isobmff.get_tracks(box).items():
            isobmff.get_sample_entry(track)
            isobmff.get_edit_list_end(box, track_id)
        assert len(box.serialize()) <= len(movie)
        assert sum(len(payload) for _, payload in matroska.parse_elements(corrupt[1].tobytes())) <= len(segment)
