"""Downscaling, reverse iteration and tone mapping in `SdrReader`."""

import cv2
import numpy as np
import pytest

from tests.helpers.clips import write_video
from tests.helpers.paths import SHARED_DATA
from tests.helpers.synthetic import create_texture
from vinpaint.media import open_clip
from vinpaint.media.color import HLG_TRANSFER, PQ_TRANSFER
from vinpaint.media.decode.rgb_readers import SdrReader, _create_linear_lookup_table

SAMPLE_DIRECTORY = SHARED_DATA / "formats"


def compute_downscale_error(clip):
    small_reader = SdrReader(clip, clip.width * clip.height / 9)
    frame = clip.read_frame(0)
    expected = cv2.resize(SdrReader(clip).convert_frame(frame), small_reader.size, interpolation=cv2.INTER_AREA)
    return small_reader.convert_frame(frame).astype(int) - expected


@pytest.mark.parametrize("rotation", [0, 90])
def test_downscaled_hd_keeps_its_matrix_and_rotation(tmp_path, rotation):
    frames = cv2.resize(create_texture(36, 64) * (1, 0.4, 0.2) * 255, (1280, 720)).astype(np.uint8)[None]
    error = compute_downscale_error(open_clip(write_video(tmp_path / "clip.mp4", frames, rotation=rotation)))
    assert np.abs(error).mean() < 2


@pytest.mark.parametrize(
    "path",
    sorted(set(SAMPLE_DIRECTORY.glob("*")) - set(SAMPLE_DIRECTORY.glob("*audio_only*"))),
    ids=lambda path: path.name,
)
def test_downscaled_colors_match_full_size_colors(path):
    assert np.median(np.abs(compute_downscale_error(open_clip(path)))) < 4


def test_reverse_iteration_matches_forward_iteration(tmp_path, scene, monkeypatch):
    monkeypatch.setattr("vinpaint.media.decode.rgb_readers._REVERSE_CHUNK_BYTES", 0)
    reader = SdrReader(open_clip(write_video(tmp_path / "clip.mp4", np.concatenate([scene.frames] * 3))))
    assert np.array_equal(list(reader.iter_images(range(21, 2, -1))), list(reader.iter_images(range(3, 22)))[::-1])


@pytest.mark.parametrize(("transfer", "white_signal"), [(PQ_TRANSFER, 0.58), (HLG_TRANSFER, 0.75)])
def test_hdr_reference_white_maps_to_one(transfer, white_signal):
    """The levels are those of ITU-R BT.2408."""
    assert _create_linear_lookup_table(transfer, 1000)[round(1000 * white_signal)] == pytest.approx(1, abs=0.02)
