"""Pixel format conversion of interlaced video keeps the two fields' chroma separate."""

import av
import numpy as np
import pytest

from tests.media.helpers import read_av_frames, transcode_clip
from vinpaint.media import open_clip
from vinpaint.media.decode.rgb_readers import RgbReader
from vinpaint.media.pixel_formats import get_component_views

EVEN_FIELD_CB = 90
ODD_FIELD_CB = 170
TOP_FIELD_FIRST = 2

# Like 486, 46 leaves the fields with unequal numbers of chroma rows.
pytestmark = pytest.mark.parametrize("height", [48, 46])


def write_interlaced_video(path, codec, height):
    """Write 4:2:0 frames whose fields each have one constant color."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, width=64, height=height, pix_fmt="yuv420p")
        stream.cctx.field_order = TOP_FIELD_FIRST
        for index in range(2):
            frame = av.VideoFrame(64, height, "yuv420p")
            luma, blue, red = get_component_views(frame)
            luma[...] = 128
            red[...] = 128
            blue[0::2] = EVEN_FIELD_CB
            blue[1::2] = ODD_FIELD_CB
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("codec", ["ffv1", "rawvideo"])
def test_conversion_to_422_keeps_each_fields_chroma(tmp_path, codec, height):
    source = write_interlaced_video(tmp_path / "in.mkv", codec, height)
    transcode_clip(source, tmp_path / "out.mov", codec="v210")
    blue = get_component_views(read_av_frames(tmp_path / "out.mov")[1])[1] / 4
    np.testing.assert_allclose(blue[0::2], EVEN_FIELD_CB, atol=1)
    np.testing.assert_allclose(blue[1::2], ODD_FIELD_CB, atol=1)


def test_conversion_to_rgb_keeps_each_fields_color(tmp_path, height):
    clip = open_clip(write_interlaced_video(tmp_path / "in.mkv", "ffv1", height))
    blue = RgbReader(clip, interpolate=True).read_rgb(clip.read_frame(0))[..., 2]
    for first_row, chroma in enumerate((EVEN_FIELD_CB, ODD_FIELD_CB)):
        expected = 255 * ((128 - 16) / 219 + 1.772 * (chroma - 128) / 224)
        np.testing.assert_allclose(blue[first_row::2], expected, atol=1.5)
