"""Runs `inpaint` on real files from cameras and tools, and compares input and output with PyAV alone."""

import re

import av
import numpy as np
import pytest

import vinpaint
from tests.helpers.paths import SHARED_DATA
from vinpaint.errors import InputError

SAMPLE_DIRECTORY = SHARED_DATA / "formats"
FILES = sorted(SAMPLE_DIRECTORY.iterdir()) if SAMPLE_DIRECTORY.is_dir() else []
BOX = (40, 40, 24, 24)

pytestmark = pytest.mark.skipif(not FILES, reason="needs the sample files in ../shared/data/formats")

# A substring of each notice that a file must cause. Any other notice is a failure.
EXPECTED_NOTICES = {
    "autoeditor_h264-png.mp4": ["cover art"],
    "autoeditor_testsrc_with_attachment.mkv": ["not a font"],
    "imageio_newtonscradle.gif": ["256 colours", "tags (comment)"],
    "media3_dolbyVision-hdr.MOV": ["data track 2", "data track 3", "data track 4"],
    "opf_xdcam-hd-1080i60.mov": ["display coordinates", "written as h264"],
    "mediabunny_sar_2x1.mp4": ["display coordinates"],
    "torchcodec_nasa_13013.mp4": ["video track 3"],
}
SIDE_DATA = ("DISPLAYMATRIX", "CONTENT_LIGHT_LEVEL", "DOVI_METADATA", "AMBIENT_VIEWING_ENVIRONMENT")
IGNORED_TAGS = {"major_brand", "minor_version", "compatible_brands", "encoder", "software", "location-eng"}


def iter_decoded_frames(path):
    """Yield the frames of the first video stream, including the alpha that WebM stores as side data."""
    with av.open(path) as container:
        video = container.streams.video[0]
        has_side_alpha = "alpha_mode" in map(str.lower, video.metadata)
        decoder = av.CodecContext.create("libvpx-vp9", "r") if has_side_alpha else video.cctx
        for packet in container.demux(video):
            yield from decoder.decode(packet)


def read_properties(path) -> dict:
    with av.open(path) as container:
        video = container.streams.video[0]
        tracks = {
            stream.index: (stream.name, stream.language or "und", stream.disposition, [])
            for stream in container.streams
            if stream.type in ("audio", "subtitle")
        }
        times = []
        track_times = {index: [] for index in tracks}
        for packet in container.demux():
            if packet.size and packet.stream is video and not packet.is_discard:
                times.append(packet.pts * packet.time_base)
            # MP4 fills the gaps between subtitles with empty ones, of two bytes.
            elif packet.size > 2 and packet.stream_index in tracks and not (packet.is_discard and packet.pts > 0):
                tracks[packet.stream_index][3].append(bytes(packet))
                track_times[packet.stream_index].append(float(packet.pts * packet.time_base))
        frame = next(iter_decoded_frames(path))
        side_data = {data_type.name: bytes(frame.side_data[data_type]) for data_type in frame.side_data}
        display = np.frombuffer(side_data.get("MASTERING_DISPLAY_METADATA", b""), np.int32)[:20]
        return {
            "codec": video.cctx.codec.canonical_name,
            "format": (frame.width, frame.height, frame.format.name, frame.interlaced_frame),
            "colour": (frame.colorspace, frame.color_range or 1, frame.color_primaries, frame.color_trc),
            "chroma siting": frame.chroma_location or 1,
            "cropping": video.cctx.coded_side_data.get("frame_cropping"),
            "Dolby Vision profile": video.cctx.coded_side_data.get("dovi_conf", b"")[2:3],
            "aspect": video.sample_aspect_ratio or 1,
            "side data": {name: side_data[name] for name in SIDE_DATA if name in side_data},
            "mastering display": (display[::2] / display[1::2]).round(3).tolist(),
            "times": sorted(times),
            "tracks": list(tracks.values()),
            "track times": [time for track in track_times.values() for time in track],
            "attachments": [(stream.name, stream.data) for stream in container.streams.attachments],
            "chapters": [
                (round(chapter["start"] * chapter["time_base"], 3), chapter["metadata"])
                for chapter in container.chapters()
            ],
            "tags": {key.lower(): text for key, text in container.metadata.items() if key.lower() not in IGNORED_TAGS},
        }


def read_first_plane(frame) -> np.ndarray:
    """Return luma, or packed RGB with one column per byte, scaled to 0..1."""
    depth = frame.format.components[0].bits
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint8 if depth == 8 else np.uint16).reshape(frame.height, -1)
    return rows[:, : frame.width * (4 if frame.format.is_rgb else 1)] / np.float32(2**depth - 1)


@pytest.mark.parametrize("source", FILES, ids=lambda path: path.name)
def test_content_outside_the_box_is_preserved(source, tmp_path):
    output = tmp_path / source.name
    if "audio_only" in source.name:
        with pytest.raises(InputError, match="only audio"):
            vinpaint.inpaint(source, output, boxes=[BOX])
        assert not list(tmp_path.iterdir())
        return
    report = vinpaint.inpaint(source, output, boxes=[BOX])

    expected = EXPECTED_NOTICES.get(source.name, [])
    assert len(report["notices"]) == len(expected), report["notices"]
    assert all(substring in notice for substring, notice in zip(expected, report["notices"], strict=True))
    assert report["concealed_frames"] == []

    before = read_properties(source)
    after = read_properties(output)
    if "written as h264" in expected:
        before["codec"] = "h264"
    if "not a font" in expected:
        before["attachments"] = []
    if "tags (comment)" in expected:
        del before["tags"]["comment"]
    # An edit list places a late track to within one sample.
    assert after["track times"] == pytest.approx(before.pop("track times"), abs=1 / 22050)
    # MP4 stores a location in fixed point, so its text changes.
    locations = [re.findall(r"[+-][\d.]+", properties["tags"].pop("location", "")) for properties in (before, after)]
    assert np.float64(locations[1]) == pytest.approx(np.float64(locations[0]), abs=1e-4)
    for key in before:
        assert after[key] == before[key], key

    # The median excludes the rows of the box, whose position depends on the rotation.
    for source_frame, output_frame in zip(iter_decoded_frames(source), iter_decoded_frames(output), strict=True):
        row_errors = np.square(read_first_plane(source_frame) - read_first_plane(output_frame)).mean(axis=1)
        assert np.median(row_errors) < 10 ** (-38 / 10)


@pytest.mark.parametrize(
    "name",
    [
        "media3_bear-vp9-odd-dimensions.webm",
        "media3_bt601.mov",
        "media3_sample_h264_mpeg_audio.ts",
        "opf_apple-prores-422-hq.mov",
        "torchcodec_h264_10bits.mp4",
    ],
)
def test_lossless_changes_the_box_and_no_other_sample(name, tmp_path):
    vinpaint.inpaint(SAMPLE_DIRECTORY / name, tmp_path / name, boxes=[BOX], lossless=True)
    x, y, width, height = BOX
    is_filled = False
    for source_frame, output_frame in zip(
        iter_decoded_frames(SAMPLE_DIRECTORY / name), iter_decoded_frames(tmp_path / name), strict=True
    ):
        assert output_frame.format.name == source_frame.format.name
        dtype = np.uint8 if source_frame.format.components[0].bits == 8 else np.uint16
        for planes in zip(source_frame.planes, output_frame.planes, strict=True):
            source_samples, output_samples = (
                np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in planes
            )
            block_height = round(source_frame.height / source_samples.shape[0])
            block_width = round(source_frame.width / source_samples.shape[1])
            changed = source_samples != output_samples
            is_filled |= changed.any()
            changed[y // block_height : (y + height) // block_height, x // block_width : (x + width) // block_width] = (
                False
            )
            assert not changed.any()
    assert is_filled
