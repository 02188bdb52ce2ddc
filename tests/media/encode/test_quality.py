"""Quality of the default encoder settings on footage that is hard to compress. Run with -s to print the scores."""

import gc
import json
from fractions import Fraction
from pathlib import Path

import av
import pytest

from tests.helpers.paths import SHARED_DATA
from tests.media.helpers import read_av_frames, transcode_clip

WATER_CLIP = SHARED_DATA / "footage" / "hoppe_brink_20_640x360.mp4"


def compute_scores(result: list[av.VideoFrame], reference: list[av.VideoFrame]) -> dict[str, float]:
    """Return mean VMAF and PSNR. The filter writes them to the working directory when its graph is freed."""
    graph = av.filter.Graph()
    size = {"width": result[0].width, "height": result[0].height}
    inputs = [graph.add_buffer(**size, format=result[0].format, time_base=Fraction(1)) for _ in range(2)]
    vmaf = graph.add("libvmaf", "log_fmt=json:log_path=vmaf.json:feature=name=psnr")
    sink = graph.add("buffersink")
    for pad, source in enumerate(inputs):
        source.link_to(vmaf, 0, pad)
    vmaf.link_to(sink)
    graph.configure()
    for source, frames in zip(inputs, (result, reference), strict=True):
        for index, frame in enumerate(frames):
            frame.pts = index
            source.push(frame)
        source.push(None)
    for _ in result:
        sink.pull()
    del graph, inputs, vmaf, sink, source
    gc.collect()
    return {name: value["mean"] for name, value in json.loads(Path("vmaf.json").read_text())["pooled_metrics"].items()}


@pytest.mark.skipif(not WATER_CLIP.exists(), reason="needs the sample footage in ../shared/data")
@pytest.mark.parametrize("codec", ["h264", "hevc", "av1", "vp9"])
def test_default_encode_is_visually_transparent(tmp_path, monkeypatch, codec):
    monkeypatch.chdir(tmp_path)
    transcode_clip(WATER_CLIP, tmp_path / "b.mp4", range(20), codec=codec)
    scores = compute_scores(read_av_frames(tmp_path / "b.mp4"), read_av_frames(WATER_CLIP)[:20])
    print(f"{codec}: VMAF {scores['vmaf']:.1f}, luma PSNR {scores['psnr_y']:.1f} dB")
    assert scores["vmaf"] > 97
    assert scores["psnr_y"] > 42
