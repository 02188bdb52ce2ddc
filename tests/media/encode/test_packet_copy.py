"""Outputs that mix packets of the source with newly encoded ones."""

import os
import random
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.helpers.independent_decoders import decode_luma, find_decoder_library, read_openh264_version
from tests.media.helpers import create_video, read_av_frames, read_packets, transcode_clip
from vinpaint.media import open_clip
from vinpaint.media.encode.copying.bitstream import PacketKind
from vinpaint.media.encode.copying.groups import SourcePacket, select_groups
from vinpaint.media.formats import h264, nal
from vinpaint.media.formats.nal import PARAMETER_SET_KINDS, SeiMessage, UnitKind
from vinpaint.media.formats.nal_syntax import NAL_SYNTAXES, parse_extradata
from vinpaint.media.pixel_formats import get_component_views

FRAME_COUNT = 30
CHANGED = range(13, 15)
OTHER_GROUPS = {*range(10), *range(20, 30)}
THUMBNAIL = random.Random(0).randbytes(900).replace(b"\0", b"\1")


def create_source(path: Path, codec: str = "h264", parameters: str = "", **options) -> Path:
    """Write H.264 or HEVC with a closed group every ten frames, unless `parameters` override that."""
    library = {"h264": "x264", "hevc": "x265"}[codec]
    defaults = "keyint=10:scenecut=0:open-gop=0:b-adapt=0" + ":log-level=none:pools=none" * (codec == "hevc")
    encoder_options = {f"{library}-params": f"{defaults}:{parameters}".rstrip(":")} | options.pop("options", {})
    options = {"times": range(FRAME_COUNT), "size": (72, 68)} | options
    return create_video(path, f"lib{library}", options=encoder_options, **options)


def splice_clip(source: Path, target: Path, changed=CHANGED, frame_range=None, **options) -> set[int]:
    """Invert the luma of the `changed` frames, validate the output, and return the indices of the copied frames."""

    def edit_frame(frame):
        if frame.index in changed:
            frame.av_frame.make_writable()
            get_component_views(frame.av_frame)[0][...] ^= 0xFF

    copied = set()
    transcode_clip(source, target, frame_range, edit_frame, changed_indices=changed, copied_indices=copied, **options)
    clip = open_clip(source)
    output = open_clip(target)
    frame_range = frame_range or range(clip.frame_count)
    assert np.allclose(output.times_seconds + clip.times_seconds[frame_range[0]], clip.times_seconds[frame_range])
    for expected, actual in zip(clip.iter_frames(frame_range[0], frame_range.stop), output.iter_frames(), strict=True):
        edit_frame(expected)
        if expected.index in copied:
            assert all(
                map(np.array_equal, *(get_component_views(frame.av_frame) for frame in (expected, actual)), strict=True)
            )
        else:
            assert cv2.PSNR(expected.compute_luma(1), actual.compute_luma(1)) > 30
    assert not output.concealed_indices
    assert not output.notices
    return copied


def read_units(path: Path) -> tuple[list[bytes], list[list[bytes]]]:
    """Return the NAL units of the header, and those of each packet."""
    with av.open(path) as container:
        decoder = container.streams.video[0].cctx
        length_size, header = parse_extradata(NAL_SYNTAXES[decoder.name], decoder.extradata)
    return header, [nal.split_units(data, length_size) for _, data in read_packets(path, "video")]


def rewrite_packets(source: Path, target: Path, edit) -> Path:
    """Remux the video of `source` with `edit(packet_index, data)` as the content of each packet."""
    with av.open(source) as container, av.open(target, "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for index, packet in enumerate(packet for packet in container.demux(video=0) if packet.size):
            edited = av.Packet(edit(index, bytes(packet)))
            for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
                setattr(edited, name, getattr(packet, name))
            edited.stream = stream
            output.mux(edited)
    return target


def prefix_unit(unit: bytes) -> bytes:
    return len(unit).to_bytes(4) + unit


@pytest.mark.parametrize(
    ("codec", "parameters", "options", "source_suffix", "suffix"),
    [
        ("h264", "", {"audio_codecs": ("aac",)}, "mp4", "mp4"),
        ("h264", "", {"options": {"profile": "baseline"}}, "mp4", "mkv"),
        ("h264", "b-pyramid=none:ref=2", {"options": {"profile": "main"}}, "ts", "mov"),
        ("h264", "slices=2:aud=1:repeat-headers=1:level=41", {"pixel_format": "yuv422p10le"}, "mkv", "mp4"),
        ("h264", "interlaced=1:tff=1", {}, "mov", "mov"),
        ("h264", "bframes=0:fullrange=on:sar=4/3", {"pixel_format": "yuvj420p"}, "mp4", "ts"),
        ("hevc", "", {}, "mp4", "mp4"),
        ("hevc", "repeat-headers=1:radl=2:min-keyint=10", {"pixel_format": "yuv420p10le"}, "mkv", "mov"),
        ("hevc", "bframes=0:min-cu-size=16:level-idc=41", {}, "ts", "mkv"),
        ("hevc", "b-pyramid=0", {}, "mov", "ts"),
    ],
)
def test_unchanged_groups_are_copied_under_one_header(tmp_path, codec, parameters, options, source_suffix, suffix):
    source = create_source(tmp_path / f"a.{source_suffix}", codec, parameters, **options)
    target = tmp_path / f"b.{suffix}"
    copied = splice_clip(source, target)
    assert len(copied) >= len(OTHER_GROUPS) - 2  # Leading pictures move the boundaries.
    assert open_clip(target).frame_format == open_clip(source).frame_format or "ts" in (source_suffix, suffix)

    syntax = NAL_SYNTAXES[codec]
    header, packets = read_units(target)
    source_sps, new_sps = (unit for unit in header if syntax.get_unit_kind(unit) is UnitKind.SPS)
    assert syntax.read_parameter_set_id(source_sps) < syntax.read_parameter_set_id(new_sps)
    for name in ("coded_format", "level", "reorder_depth", "buffered_frame_count"):
        assert getattr(syntax.parse_sps(new_sps), name) == getattr(syntax.parse_sps(source_sps), name)
    in_band_counts = [sum(syntax.get_unit_kind(unit) in PARAMETER_SET_KINDS for unit in units) for units in packets]
    set_count = 4 if codec == "h264" else 6
    is_idr = [UnitKind.IDR_SLICE in map(syntax.get_unit_kind, units) for units in packets]
    assert in_band_counts == [set_count * (flag and suffix == "ts") for flag in is_idr]


@pytest.mark.parametrize(
    ("codec", "parameters", "suffix"),
    [
        ("h264", "bframes=0:cabac=0:8x8dct=0:weightp=0", "mp4"),
        ("h264", "bframes=0", "mkv"),
        ("h264", "keyint=1", "ts"),
        ("h264", "", "mov"),
        ("hevc", "", "mp4"),
        ("hevc", "bframes=0:ctu=16:pools=1", "mkv"),
        ("hevc", "", "ts"),
    ],
)
def test_other_decoders_agree_with_ffmpeg_after_two_edits(tmp_path, codec, parameters, suffix):
    if not find_decoder_library(codec) and not os.environ.get("CI"):
        pytest.skip("libopenh264 or libde265 is not installed")
    if (codec, parameters) == ("h264", "") and read_openh264_version() < (2, 6):
        pytest.skip("this OpenH264 misorders the B-frames of short groups, also in unedited x264 streams")
    source = create_source(tmp_path / "a.mp4", codec, parameters)
    assert splice_clip(source, tmp_path / "b.mp4", range(2, 4))
    target = tmp_path / f"c.{suffix}"
    assert splice_clip(tmp_path / "b.mp4", target) >= OTHER_GROUPS
    header, packets = read_units(target)
    decoded = decode_luma(codec, packets if suffix == "ts" else [header + packets[0], *packets[1:]])
    assert np.array_equal(decoded, [get_component_views(frame)[0] for frame in read_av_frames(target)])


def test_consecutive_idr_frames_have_different_ids(tmp_path):
    source = create_source(tmp_path / "a.mp4", parameters="keyint=1")
    for name, changed in (("b.mp4", {3, 4, 9}), ("c.mp4", {2, 5, 8, 10})):
        assert len(splice_clip(source, tmp_path / name, changed)) == FRAME_COUNT - len(changed)
        source = tmp_path / name
    header, packets = read_units(source)
    sequence = h264.parse_sps(header[0])
    assert all(
        first != second for first, second in pairwise(h264.read_idr_id(units[-1], sequence).value for units in packets)
    )


@pytest.mark.parametrize("codec", NAL_SYNTAXES)
def test_open_groups_are_copied_only_before_the_first_change(tmp_path, codec):
    source = create_source(tmp_path / "a.mp4", codec, "open-gop=1", times=range(50))
    copied = splice_clip(source, tmp_path / "b.mp4", range(25, 27))
    assert copied == set(range(len(copied)))
    assert 20 <= len(copied) <= 25


@pytest.mark.parametrize("changed", [range(2), CHANGED, range(28, 30)])
def test_variable_frame_times_and_the_end_are_kept(tmp_path, changed):
    times = np.cumsum(np.random.default_rng(0).integers(10, 200, FRAME_COUNT)).tolist()
    source = create_source(tmp_path / "a.mp4", times=times, time_base=Fraction(1, 1000))
    assert len(splice_clip(source, tmp_path / "b.mp4", changed)) == 20
    assert open_clip(tmp_path / "b.mp4").timeline.edges == open_clip(source).timeline.edges


@pytest.mark.parametrize("trim", [range(3, 27), None])
def test_frames_hidden_by_a_trim_or_an_edit_list_are_not_stored(tmp_path, trim):
    source = create_source(tmp_path / "a.mp4", times=range(FRAME_COUNT) if trim else range(-3, 27))
    copied = splice_clip(source, tmp_path / "b.mp4", (), trim)
    assert copied == (set(range(10, 20)) if trim else set(range(7, 27)))
    with av.open(tmp_path / "b.mp4", options={"ignore_editlist": "1"}) as container:
        assert len(list(container.decode(video=0))) == (24 if trim else 27)


def test_thumbnails_and_other_layers_are_not_copied(tmp_path):
    caption = SeiMessage(4, b"\xb5\0\x31GA94\x03\x41\xff\xfc\x94\x2c\xff")
    sei = prefix_unit(nal.create_sei_unit(b"\x06", [SeiMessage(5, THUMBNAIL), caption]))
    other_view = prefix_unit(b"\x74" + THUMBNAIL)
    filler = prefix_unit(b"\x0c" + THUMBNAIL)
    source = rewrite_packets(
        create_source(tmp_path / "plain.mp4"),
        tmp_path / "a.mp4",
        lambda index, data: {2: sei + data + filler, 22: data + other_view}.get(index, data),
    )
    assert splice_clip(source, tmp_path / "b.mp4") == set(range(10))
    data = (tmp_path / "b.mp4").read_bytes()
    assert caption.payload in data
    assert THUMBNAIL[-64:] not in data


def test_groups_with_redefined_parameter_sets_are_reencoded(tmp_path):
    parts = [create_source(tmp_path / f"{crf}.h264", parameters=f"crf={crf}:bframes=0") for crf in (20, 30)]
    (tmp_path / "a.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    with av.open(tmp_path / "a.h264") as container, av.open(tmp_path / "a.mkv", "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            packet.pts = packet.dts = index
            packet.duration = 1
            packet.time_base = Fraction(1, 25)
            packet.stream = stream
            output.mux(packet)
    assert splice_clip(tmp_path / "a.mkv", tmp_path / "b.mp4") == OTHER_GROUPS


def test_a_stream_that_cannot_be_matched_is_reencoded_with_a_notice(tmp_path):
    source = create_source(tmp_path / "a.mp4", parameters="qp=0")  # Lossless coding needs the 4:4:4 profile.
    copied = set()
    notices = transcode_clip(source, tmp_path / "b.mp4", changed_indices=CHANGED, copied_indices=copied)
    assert not copied
    assert notices == ["all frames are re-encoded, as the source's cannot be copied: libx264 cannot match its profile"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("b.mp4", {"reencode": True}), ("b.mp4", {"crf": 20}), ("b.mp4", {"lossless": True}), ("b.avi", {})],
)
def test_other_settings_than_the_source_s_copy_nothing(tmp_path, name, options):
    assert not splice_clip(create_source(tmp_path / "a.mp4"), tmp_path / name, **options)


@pytest.mark.parametrize(
    ("encoder", "pixel_format", "options", "suffix"),
    [
        ("prores_ks", "yuv422p10le", {"profile": "1"}, "mov"),
        ("prores_ks", "yuva444p10le", {"profile": "4"}, "mov"),
        ("dnxhd", "yuv422p", {"profile": "dnxhr_sq"}, "mxf"),
        ("mjpeg", "yuvj422p", {}, "avi"),
    ],
)
def test_intra_codecs_copy_every_unchanged_packet(tmp_path, encoder, pixel_format, options, suffix):
    source = create_video(tmp_path / "a.mov", encoder, pixel_format, size=(256, 120), times=range(6), options=options)
    target = tmp_path / f"b.{suffix}"
    assert splice_clip(source, target, {1, 3, 4}) == {0, 2, 5}
    pairs = zip(read_packets(source, "video"), read_packets(target, "video"), strict=True)
    assert [before == after for before, after in pairs] == [True, False, True, False, False, True]


@pytest.mark.parametrize(("encoder", "pixel_format"), [("mjpeg", "yuvj420p"), ("prores_aw", "yuv422p10le")])
def test_data_beside_an_intra_frame_is_not_copied(tmp_path, encoder, pixel_format):
    def add_thumbnail(index, data):
        segment = b"\xff\xe1" + (len(THUMBNAIL) + 2).to_bytes(2) + THUMBNAIL if encoder == "mjpeg" else b""
        return data[:2] + segment + data[2:] + THUMBNAIL if index == 1 else data

    plain = create_video(tmp_path / "plain.mov", encoder, pixel_format, times=range(3))
    assert 2 in splice_clip(rewrite_packets(plain, tmp_path / "a.mov", add_thumbnail), tmp_path / "b.mov", {0})
    assert THUMBNAIL[:64] not in (tmp_path / "b.mov").read_bytes()


def test_selected_groups_start_at_entry_points_and_hold_exactly_their_unchanged_frames():
    rng = random.Random(0)
    group_count = 0
    for _ in range(200):
        order = [index for start in range(0, 120, 4) for index in rng.sample(range(start, start + 4), 4)]
        kinds = rng.choices(list(PacketKind), [8, 91, 1], k=len(order))
        packets = [
            SourcePacket(None if rng.random() < 0.01 else index, kind, False, 1)
            for index, kind in zip(order, kinds, strict=True)
        ]
        is_unchanged = np.array([rng.random() > 0.02 for _ in order])
        groups = list(select_groups(packets, is_unchanged))
        assert all(first.frames.stop <= second.frames.start for first, second in pairwise(groups))
        for packet_indices, frames in groups:
            assert [kinds[index] for index in packet_indices] == [PacketKind.ENTRY_POINT] + [PacketKind.DEPENDENT] * (
                len(frames) - 1
            )
            assert sorted(packets[index].frame_index for index in packet_indices) == list(frames)
            assert is_unchanged[frames].all()
        group_count += len(groups)
    assert group_count > 200
