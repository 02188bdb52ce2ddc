"""Copying, transcoding and trimming of audio, subtitle and attachment tracks."""

from fractions import Fraction

import av
import numpy as np
import pytest

import vinpaint
from tests.media.helpers import (
    create_av_frame,
    create_video,
    read_audio,
    read_codec_names,
    read_cues,
    read_frame_times,
    read_packets,
    transcode_clip,
)
from vinpaint.media import open_clip

# An sfnt header and one table record, followed by that table.
FONT = b"\0\1\0\0\0\1" + bytes(6) + b"glyf" + bytes(4) + (28).to_bytes(4) + (6).to_bytes(4) + b"glyphs"
CUES = [(0.04, 0.08, "Héllo"), (0.24, 0.12, "wörld")]


def add_metadata(container, video):
    container.metadata.update(title="Tïtle; a=b", camera="Mk II")
    video.metadata["timecode"] = "01:00:00:20"
    container.streams.audio[-1].metadata["language"] = "fra"
    container.streams.audio[-1].disposition = av.stream.Disposition.default
    chapters = [(0, 200, "Öne"), (200, 400, "Two")]
    container.set_chapters(
        [
            {"id": start + 1, "start": start, "end": end, "time_base": Fraction(1, 1000), "metadata": {"title": title}}
            for start, end, title in chapters
        ]
    )


def create_video_with_tracks(path):
    subtitles, flags = ("srt", {}) if path.suffix == ".mkv" else ("mov_text", {"movflags": "use_metadata_tags"})
    return create_video(
        path, audio_codecs=("aac", "ac3"), subtitle_codec=subtitles, prepare=add_metadata, muxer_options=flags
    )


def read_chapters(path):
    with av.open(path) as container:
        return [
            (float(chapter["start"] * chapter["time_base"]), chapter["metadata"]["title"])
            for chapter in container.chapters()
        ]


def measure_audio_lag(source, target) -> float:
    """Return the delay in seconds of the audio in `target` relative to `source`, by cross-correlation."""
    (source_start, before) = read_audio(source)
    (target_start, after) = read_audio(target)
    match_index = np.correlate(after, before[9600:11600]).argmax()
    return target_start + match_index / 48000 - source_start - 0.2


@pytest.mark.parametrize("source_suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_audio_subtitles_chapters_timecode_and_tags_are_preserved(tmp_path, source_suffix, suffix):
    source = create_video_with_tracks(tmp_path / f"a{source_suffix}")
    target = tmp_path / f"b{suffix}"
    notices = transcode_clip(source, target)
    assert len(notices) == ((source_suffix == ".mkv") != (suffix == ".mkv"))
    assert all("subtitle track 3" in notice and "converted" in notice for notice in notices)
    assert read_frame_times(target) == read_frame_times(source)
    for track in (0, 1):
        (source_times, source_packets), (output_times, output_packets) = (
            zip(*read_packets(path, "audio", track), strict=True) for path in (source, target)
        )
        assert output_packets == source_packets
        assert output_times == pytest.approx(source_times, abs=0.0015)
    assert read_cues(target) == read_cues(source)
    assert read_chapters(target) == [(0, "Öne"), (0.2, "Two")]
    assert open_clip(target).start_timecode == "01:00:00:20"
    with av.open(target) as container:
        assert {"Tïtle; a=b", "Mk II"} <= set(container.metadata.values())
        assert container.streams.audio[1].language in ("fra", "fre")
        assert container.streams.audio[1].disposition & av.stream.Disposition.default


@pytest.mark.parametrize(
    ("audio_codec", "suffix", "expected_codec"),
    [
        ("flac", ".mov", "pcm_s16le"),
        ("aac", ".avi", "pcm_s24le"),
        ("aac", ".webm", "opus"),
        ("pcm_s16le", ".ts", "aac"),
        ("tta", ".mp4", "flac"),
    ],
)
def test_unsupported_audio_is_transcoded_in_sync(tmp_path, audio_codec, suffix, expected_codec):
    source = create_video(tmp_path / "a.mkv", audio_codecs=(audio_codec,))
    target = tmp_path / f"b{suffix}"
    (notice,) = (notice for notice in transcode_clip(source, target) if "audio track" in notice)
    assert f"converted to {expected_codec}" in notice
    assert ("lossy" in notice) == (expected_codec in ("opus", "aac"))
    assert read_codec_names(target)[1] == expected_codec
    video_shift_seconds = open_clip(target).timeline.get_start_seconds(0) - open_clip(
        source
    ).timeline.get_start_seconds(0)
    assert measure_audio_lag(source, target) == pytest.approx(
        float(video_shift_seconds), abs=0.025 if suffix == ".avi" else 0.002
    )
    if audio_codec in ("flac", "tta"):
        np.testing.assert_array_equal(read_audio(target)[1], read_audio(source)[1])


@pytest.mark.parametrize("target", ["b.mp4", "b.mov", "b.webm"])
def test_audio_duration_is_preserved_for_packets_shorter_than_the_time_base(tmp_path, target):
    def prepare(container, _):
        container.streams.audio[0].codec_context.options = {"frame_size": "24"}

    source = create_video(tmp_path / "a.mkv", audio_codecs=("flac",), prepare=prepare)
    transcode_clip(source, tmp_path / target)
    assert read_packets(tmp_path / target, "audio")[-1][0] == pytest.approx(0.4, abs=0.025)


def test_subtitles_become_webvtt(tmp_path):
    transcode_clip(create_video(tmp_path / "a.mkv", subtitle_codec="srt"), tmp_path / "b.webm")
    assert read_cues(tmp_path / "b.webm") == CUES


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_trim_applies_to_all_tracks_and_metadata(tmp_path, suffix):
    source = create_video_with_tracks(tmp_path / "a.mp4")
    target = tmp_path / f"b{suffix}"
    transcode_clip(source, target, range(2, 8))
    assert read_frame_times(target) == [Fraction(index, 25) for index in range(6)]
    assert measure_audio_lag(source, target) == pytest.approx(-0.08, abs=0.001)
    start, samples = read_audio(target)
    assert (start, start + len(samples) / 48000) == pytest.approx((0, 0.24), abs=0.025)
    assert read_cues(target) == [(0, 0.04, "Héllo"), (0.16, 0.08, "wörld")]
    assert read_chapters(target) == [(0, "Öne"), (0.12, "Two")]
    assert open_clip(target).start_timecode == "01:00:00:22"


def test_start_timestamp_is_preserved_only_in_broadcast_containers(tmp_path):
    source = create_video(tmp_path / "a.ts", audio_codecs=("mp2",), muxer_options={"output_ts_offset": "5000"})
    transcode_clip(source, tmp_path / "b.ts")
    assert read_frame_times(tmp_path / "b.ts") == read_frame_times(source)
    transcode_clip(source, tmp_path / "b.mkv")
    video_shift_seconds = read_frame_times(tmp_path / "b.mkv")[0] - read_frame_times(source)[0]
    assert read_frame_times(tmp_path / "b.mkv")[0] < 0.1
    assert measure_audio_lag(source, tmp_path / "b.mkv") == pytest.approx(float(video_shift_seconds), abs=0.002)


def test_fonts_are_preserved_and_other_images_are_omitted(tmp_path):
    def prepare(container, _):
        second_video = container.add_stream("ffv1", 25, width=64, height=48)
        cover = av.CodecContext.create("png", "w")
        cover.width = 64
        cover.height = 48
        cover.pix_fmt = "rgb24"
        container.add_attachment(
            "cover.png", "image/png", bytes((cover.encode(create_av_frame("rgb24")) + cover.encode())[0])
        )
        container.add_attachment("font.ttf", "font/ttf", FONT)
        container.mux(second_video.encode(create_av_frame("yuv420p")))

    source = create_video(tmp_path / "a.mkv", prepare=prepare)
    notices = transcode_clip(source, tmp_path / "b.mkv")
    assert [notice.split(" is left out")[0] for notice in notices] == ["video track 1 (ffv1)", "the cover art"]
    with av.open(tmp_path / "b.mkv") as container:
        assert [stream.type for stream in container.streams] == ["video", "attachment"]
        assert (container.streams[1].name, container.streams[1].data) == ("font.ttf", FONT)
    assert "attachment track 3 (font.ttf) is left out: mp4 cannot hold it" in transcode_clip(source, tmp_path / "b.mp4")


@pytest.mark.parametrize("target", ["b.gif", "b"])
def test_omitted_tracks_and_metadata_are_reported(tmp_path, target):
    notices = "\n".join(transcode_clip(create_video_with_tracks(tmp_path / "a.mkv"), tmp_path / target))
    for name in ("audio track 1 (aac)", "audio track 2 (ac3)", "subtitle track 3", "chapters", "timecode", "tags"):
        assert name in notices


def test_non_utf8_tags_are_copied(tmp_path):
    source = create_video(tmp_path / "a.mp4", prepare=lambda container, _: container.metadata.update(title="cafX"))
    source.write_bytes(source.read_bytes().replace(b"cafX", b"caf\xe9"))
    transcode_clip(source, tmp_path / "b.mkv")
    assert b"caf\xe9" in (tmp_path / "b.mkv").read_bytes()


@pytest.mark.parametrize("codec", ["aac", "libopus", "ac3", "libmp3lame"])
def test_matroska_trim_from_frame_zero_keeps_the_first_samples(tmp_path, codec):
    source = create_video(tmp_path / "a.mkv", audio_codecs=(codec,))
    transcode_clip(source, tmp_path / "b.mkv", range(8))
    start_seconds, samples = read_audio(tmp_path / "b.mkv")
    assert start_seconds == pytest.approx(0, abs=0.001)
    assert samples[:4800] == pytest.approx(read_audio(source)[1][:4800])


def test_matroska_trim_starts_at_the_first_aac_packet_after_the_cut(tmp_path):
    transcode_clip(create_video(tmp_path / "a.mp4", audio_codecs=("aac",)), tmp_path / "b.mkv", range(2, 8))
    assert read_audio(tmp_path / "b.mkv")[0] == pytest.approx(4096 / 48000 - 0.08, abs=0.001)


def test_long_edit_list_padding_does_not_discard_audible_samples_in_matroska(tmp_path):
    transcode_clip(create_video(tmp_path / "a.mp4", audio_codecs=("aac",)), tmp_path / "b.mp4", range(4, 10))
    transcode_clip(tmp_path / "b.mp4", tmp_path / "c.mkv")
    assert 0 <= read_audio(tmp_path / "c.mkv")[0] < 1024 / 48000


def create_video_with_damaged_audio(path, codec, damaged_indices):
    """Write a video in which the audio packets at `damaged_indices` are undecodable. Return it and an intact copy."""

    def prepare(container, _):
        # 10 ms packets are shorter than the threshold above which a timestamp gap is followed.
        container.streams.audio[0].cctx.options = {"frame_size": "480"} if codec == "flac" else {}

    intact_path = create_video(path.with_stem("intact"), audio_codecs=(codec,), prepare=prepare)
    with av.open(intact_path) as source, av.open(path, "w") as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        packets = [packet for packet in source.demux() if packet.size]
        audio_packets = [packet for packet in packets if packet.stream.type == "audio"]
        for index in damaged_indices:
            audio_packets[index].update(b"\x21" * audio_packets[index].size)
        for packet in packets:
            packet.stream = streams[packet.stream_index]
            target.mux(packet)
    return path, intact_path


@pytest.mark.parametrize("suffix", [".mov", ".avi"])
@pytest.mark.parametrize("damaged_indices", [(0,), (5,), (5, 6, 7, 12), (39,)])
def test_undecodable_audio_packets_become_silence_of_the_same_length(tmp_path, suffix, damaged_indices):
    source, intact_path = create_video_with_damaged_audio(tmp_path / "a.mkv", "flac", damaged_indices)
    transcode_clip(source, tmp_path / f"b{suffix}")
    expected = read_audio(intact_path)[1].reshape(40, 480)
    expected[list(damaged_indices)] = 0
    start_seconds, samples = read_audio(tmp_path / f"b{suffix}")
    assert start_seconds == 0
    np.testing.assert_array_equal(samples, expected.ravel())


@pytest.mark.parametrize(("codec", "suffix"), [("aac", ".webm"), ("flac", ".ts")])
def test_job_reports_undecodable_audio_and_keeps_it_in_sync(tmp_path, codec, suffix):
    source, intact_path = create_video_with_damaged_audio(tmp_path / "a.mkv", codec, (3, 4))
    output = tmp_path / f"b{suffix}"
    report = vinpaint.inpaint(source, output, boxes=[(8, 8, 8, 8)], method="sltpvi")
    (notice,) = (notice for notice in report["notices"] if "damaged" in notice)
    assert notice.startswith("audio track 1 is damaged: 2 packet(s) cannot be decoded and are replaced by silence")
    video_shift_seconds = float(read_frame_times(output)[0] - read_frame_times(source)[0])
    assert measure_audio_lag(intact_path, output) == pytest.approx(video_shift_seconds, abs=0.002)
