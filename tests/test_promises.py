"""Test the five invariants of every job. Memory is measured in test_memory.py."""

import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vinpaint
from tests.helpers.clips import Scene, decode_video, read_images, snapshot_directory, write_images, write_video
from vinpaint.media import Frame


def get_planes(frame: av.VideoFrame) -> list[np.ndarray]:
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    return [np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le"])
def test_unmasked_samples_are_unchanged(working_directory, scene, pixel_format):
    write_video(working_directory / "in.mkv", scene.frames, "libx264", pixel_format)
    vinpaint.inpaint("in.mkv", "out.mkv", mask=np.roll(scene.masks, (1, 1), (1, 2)), lossless=True, save_mask="filled/")
    masks = read_images(working_directory / "filled") > 0
    assert masks.mean() < 0.05
    for before, after, mask in zip(
        decode_video(working_directory / "in.mkv"), decode_video(working_directory / "out.mkv"), masks, strict=True
    ):
        for old, new in zip(get_planes(before), get_planes(after), strict=True):
            is_masked = mask.reshape(len(old), len(mask) // len(old), old.shape[1], -1).any((1, 3))
            assert_array_equal(new[~is_masked], old[~is_masked])
            assert (new[is_masked] != old[is_masked]).any()


def test_fill_is_independent_of_masked_pixels(working_directory, scene):
    masks = np.roll(scene.masks, (1, 1), (1, 2))  # Across chroma samples.
    masks[:, 51:58, 71:90] = True  # Partly never revealed.
    noise = np.random.default_rng(1).integers(0, 256, scene.truth.shape, np.uint8)
    altered_frames = np.where(masks[..., None], noise, scene.truth)
    assert_array_equal(vinpaint.inpaint(scene.truth, mask=masks), vinpaint.inpaint(altered_frames, mask=masks))
    results = []
    for name, frames in (("a", scene.truth), ("b", altered_frames)):
        with av.open(f"{name}.mkv", "w") as container:
            stream = container.add_stream("ffv1", 25, width=96, height=64, pix_fmt="yuv420p")
            for frame in frames:
                chroma = frame[..., 1:].reshape(32, 2, 48, 2, 2).mean((1, 3)).astype(np.uint8).transpose(2, 0, 1)
                samples = np.concatenate([frame[..., 0], chroma.reshape(32, 96)])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(samples, "yuv420p")))
            container.mux(stream.encode())
        vinpaint.inpaint(f"{name}.mkv", f"{name}-out.mkv", mask=masks, lossless=True)
        results.append([frame.to_ndarray() for frame in decode_video(working_directory / f"{name}-out.mkv")])
    assert_array_equal(*results)


@pytest.mark.parametrize("is_visible_unmasked", [True, False])
def test_masked_pixels_decide_only_which_sources_are_rejected(scene, is_visible_unmasked):
    """Two clips that differ in every masked pixel, and have the same residuals, get the same fill bit for bit."""
    masks = np.zeros_like(scene.masks)
    masks[2:6, 20:40, 30:50] = True
    frames = scene.truth.copy()
    frames[:, 20:40, 30:50] = (250, 0, 250) if is_visible_unmasked else frames[:, 20:40, 30:50]
    frames[masks] = 250, 0, 250
    altered_frames = frames.copy()
    altered_frames[masks] = 243, 7, 243
    altered_frames[3:5][masks[3:5]] = np.random.default_rng(0).integers(1, 240, (800, 3))
    result = vinpaint.inpaint(frames, mask=masks)
    assert_array_equal(result, vinpaint.inpaint(altered_frames, mask=masks))
    assert result[masks][:, 1].min() > 10
    if not is_visible_unmasked:
        assert_array_equal(result, vinpaint.inpaint(frames * ~masks[..., None], mask=masks))


def read_properties(path: Path) -> dict:
    with av.open(path) as container:
        video = container.streams.video[0].cctx
        audio_packets = [
            (packet.pts * packet.time_base, bytes(packet)) for packet in container.demux(audio=0) if packet.size
        ]
        return {
            "times": [frame.pts * frame.time_base for frame in decode_video(path)],
            "format": (video.codec.canonical_name, video.width, video.height, video.pix_fmt),
            "colour": (video.color_range, video.colorspace, video.color_primaries, video.color_trc),
            "audio": audio_packets,
            "title": container.metadata["title"],
        }


def test_timing_size_depth_color_audio_and_metadata_are_preserved(working_directory, scene):
    with av.open("in.mov", "w") as container:
        container.metadata["title"] = "Take 1"
        video = container.add_stream("libx264", 25, width=96, height=64, pix_fmt="yuv420p10le")
        video.cctx.colorspace = 9
        video.cctx.color_primaries = 9
        video.cctx.color_trc = 18
        video.cctx.color_range = 1
        audio = container.add_stream("aac", 48000, layout="mono")
        for pts, frame in zip([0, 1, 2, 5, 6, 7, 11, 12], scene.frames, strict=True):
            video_frame = av.VideoFrame.from_ndarray(frame, "rgb24")
            video_frame.pts = pts
            video_frame.time_base = Fraction(1, 25)
            container.mux(video.encode(video_frame))
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(24000, dtype=np.float32) / 20)[None], "fltp", "mono")
        tone.sample_rate = 48000
        tone.pts = 0
        container.mux([*video.encode(), *audio.encode(tone), *audio.encode()])
    vinpaint.inpaint("in.mov", "out.mov", mask="masks")
    assert read_properties(working_directory / "out.mov") == read_properties(working_directory / "in.mov")


def test_work_is_proportional_to_the_hole_area(monkeypatch):
    areas = []
    original_read = Frame.read
    monkeypatch.setattr(
        Frame,
        "read",
        lambda self, rect, *args, **kwargs: areas.append(rect.area) or original_read(self, rect, *args, **kwargs),
    )
    frames = Scene.create(6, 1280, 720).truth
    vinpaint.inpaint(frames, boxes=["600,300,24,24"])
    assert 0 < sum(areas) < 0.2 * frames[..., 0].size


@pytest.mark.parametrize("stage", ["survey", "fill"])
@pytest.mark.parametrize("output", ["old.mp4", "old/", "new/out.mp4"])
def test_output_is_atomic_and_input_is_never_written(working_directory, scene, stage, output):
    def raise_interrupt(name: str, done: int, _total: int) -> None:
        if name == stage and done > 1:
            raise KeyboardInterrupt

    Path("old.mp4").write_bytes(b"old")
    write_images(working_directory / "old", scene.truth)
    before = snapshot_directory(working_directory)
    threads = threading.enumerate()
    output_options = {"save_mask": "saved/", "fill_layer": "layer.mov", "report": "report.json", "overwrite": True}
    with pytest.raises(KeyboardInterrupt):
        vinpaint.inpaint("clip", output, mask="masks", progress=raise_interrupt, **output_options)
    assert set(threading.enumerate()) <= set(threads)
    with pytest.raises(vinpaint.InputError, match="the input"):
        vinpaint.inpaint("clip", "clip/", mask="masks", **output_options)
    assert snapshot_directory(working_directory) == before
