import numpy as np
import OpenEXR
import pytest

from vinpaint.errors import InputError
from vinpaint.masks import open_mask
from vinpaint.media import ArrayClip, open_clip

MATTE = np.zeros((48, 64), np.float32)
MATTE[8:24, 16:40] = 1
BLACK = np.zeros_like(MATTE)
DEPTH = np.full_like(MATTE, 5)
CHANNEL_SETS = [
    {"A": MATTE},
    {"Y": MATTE},
    {"Z": MATTE},
    {"matte": MATTE},
    {"Object_0.Y": MATTE},
    {"A": MATTE, "Z": DEPTH},
    {"Y": BLACK, "A": MATTE},
    {"R": BLACK, "G": BLACK, "B": BLACK, "A": MATTE, "Z": DEPTH},
    {"roto.red": MATTE, "roto.green": BLACK, "roto.blue": BLACK},
    {"View.Combined.R": BLACK, "View.Combined.G": MATTE, "View.Combined.B": BLACK, "View.Depth.Z": DEPTH},
]


def write_exr(path, *parts, dtype=np.float16, **header):
    header = {"type": OpenEXR.scanlineimage, "compression": OpenEXR.ZIP_COMPRESSION} | header
    converted = [{name: samples.astype(dtype) for name, samples in channels.items()} for channels in parts]
    exr_parts = [OpenEXR.Part(dict(header), channels, f"p{index}") for index, channels in enumerate(converted)]
    OpenEXR.File(exr_parts).write(str(path))
    return path


def read_mask(path):
    (reader,) = open_mask(path, ArrayClip(np.zeros((1, 48, 64, 3), np.uint8))).iter_readers()
    return reader()[1]


@pytest.mark.parametrize("channels", CHANNEL_SETS, ids=",".join)
def test_matte_is_read_in_every_sample_type_and_compression(tmp_path, channels):
    for dtype in (np.float16, np.float32, np.uint32):
        for compression in (OpenEXR.ZIP_COMPRESSION, OpenEXR.PIZ_COMPRESSION, OpenEXR.DWAA_COMPRESSION):
            path = write_exr(tmp_path / "0.exr", channels, dtype=dtype, compression=compression)
            np.testing.assert_array_equal(read_mask(path), MATTE > 0)
    np.testing.assert_array_equal(read_mask(tmp_path), MATTE > 0)


def test_matte_is_read_from_a_later_part(tmp_path):
    np.testing.assert_array_equal(read_mask(write_exr(tmp_path / "a.exr", {"Z": DEPTH}, {"A": MATTE})), MATTE > 0)


def test_data_window_is_positioned_in_the_display_window(tmp_path):
    corners = {"dataWindow": ((16, 8), (39, 23)), "displayWindow": ((0, 0), (63, 47))}
    windows = {name: tuple(np.array(corner, np.int32) for corner in window) for name, window in corners.items()}
    path = write_exr(tmp_path / "a.exr", {"A": np.ones((16, 24))}, **windows)
    np.testing.assert_array_equal(read_mask(path), MATTE > 0)


@pytest.mark.parametrize(
    ("parts", "names"),
    [
        ([{"Object_0.Y": MATTE, "Object_1.Y": BLACK}], "Object_0.Y, Object_1.Y"),
        ([{"R": BLACK, "G": BLACK, "B": BLACK, "roto.A": MATTE}], "B, G, R, roto.A"),
        ([{"A": MATTE}, {"A": BLACK}], r"A \(part p0\), A \(part p1\)"),
    ],
)
def test_ambiguous_matte_is_rejected_with_its_channel_names(tmp_path, parts, names):
    with pytest.raises(InputError, match=f"ambiguous: it has the channels {names};"):
        read_mask(write_exr(tmp_path / "a.exr", *parts))


@pytest.mark.parametrize("compression", [OpenEXR.ZIP_COMPRESSION, OpenEXR.DWAA_COMPRESSION])
def test_clip_is_read_from_the_unnamed_layer(tmp_path, compression):
    channels = {"R": MATTE, "G": MATTE, "B": MATTE, "roto.A": BLACK}
    path = write_exr(tmp_path / "a.exr", channels, dtype=np.float32, compression=compression)
    np.testing.assert_allclose(open_clip(path).read_frame(0).to_array(), np.dstack([MATTE] * 3), atol=0.01)


@pytest.mark.parametrize("channels", [{"A": MATTE}, {"R": MATTE, "G": MATTE, "B": MATTE}], ids=",".join)
def test_every_truncation_is_rejected_without_console_output(tmp_path, capfd, channels):
    data = write_exr(tmp_path / "a.exr", channels).read_bytes()
    for length in range(4, len(data), 3):
        (tmp_path / "a.exr").write_bytes(data[:length])
        with pytest.raises(InputError, match="truncated or damaged"):
            read_mask(tmp_path / "a.exr")
    assert capfd.readouterr() == ("", "")
