from dataclasses import replace

import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import decode_video, read_images, write_video
from tests.helpers.overlays import OverlayClip
from vinpaint.bitmaps import bounds
from vinpaint.detection.overlay import OverlayLayers
from vinpaint.detection.overlays import listing
from vinpaint.detection.overlays.output_check import OutputCheck
from vinpaint.errors import InputError, JobError
from vinpaint.methods.sltpvi import Sltpvi


@pytest.fixture(scope="module")
def overlay_clip():
    return OverlayClip.create(36).add_logo(range(36)).add_subtitle(range(6, 30), "Where were you?")


def test_logo_and_subtitle_are_reported_and_removed(tmp_path, overlay_clip):
    clip = write_video(tmp_path / "in.mp4", overlay_clip.frames, crf="18", preset="veryfast")
    output = tmp_path / "out.mp4"
    report = vinpaint.remove_object(clip, output, logo=True, subtitles=True, method="sltpvi", save_mask=tmp_path / "m")
    assert [detection["kind"] for detection in report["finds"]] == ["logo", "subtitle"]
    result = np.stack([frame.to_ndarray(format="rgb24") for frame in decode_video(output)])
    error_before, error_after = (
        np.abs(frames - overlay_clip.clean.astype(int))[overlay_clip.truth].mean()
        for frames in (overlay_clip.frames, result)
    )
    assert error_after < error_before / 5
    filled_masks = read_images(tmp_path / "m") > 0
    assert filled_masks[overlay_clip.truth].mean() >= 0.98
    assert np.flatnonzero(filled_masks[:, 100:].any((1, 2))).tolist() == list(range(6, 30))


def test_only_pixels_in_the_region_change(overlay_clip):
    result = vinpaint.remove_object(overlay_clip.frames, logo=True, regions=["200,0,120,60"], method="sltpvi")
    changed = (result != overlay_clip.frames).any(3)
    assert changed[:, :60, 200:].any((1, 2)).all()
    assert changed.sum() == changed[:, :60, 200:].sum()


def test_no_detection_fails_and_writes_nothing(tmp_path, overlay_clip):
    clip = write_video(tmp_path / "in.mp4", overlay_clip.clean, preset="veryfast")
    output = tmp_path / "out.mp4"
    with pytest.raises(JobError, match="no subtitle was found in frames 0-35"):
        vinpaint.remove_object(clip, output, subtitles=True)
    assert not output.exists()


def test_frame_range_is_not_filled_from_unsearched_frames(overlay_clip):
    frame_slice = np.s_[8:28]
    result = vinpaint.remove_object(overlay_clip.frames, logo=True, start=8, end=27, trim=True, method="sltpvi")
    errors = [
        np.abs(frames - overlay_clip.clean[frame_slice].astype(int))[:, :60]
        for frames in (overlay_clip.frames[frame_slice], result)
    ]
    assert (errors[1].mean(axis=(1, 2, 3)) < errors[0].mean() / 3).all()


@pytest.fixture
def half_detected_clip(tmp_path, monkeypatch):
    """A file with a subtitle in frames 2-9 of which only the left half is detected, and its `OverlayClip`."""
    select_overlays = listing.select_overlays

    def crop_left_half(overlay):
        rect = overlay.rect._replace(width=overlay.rect.width // 2)
        layers = OverlayLayers(*(layer[:, : rect.width] for layer in overlay.decode_layers()))
        return replace(overlay, rect=rect, encoded_layers=layers.encode())

    monkeypatch.setattr(listing, "select_overlays", lambda *values: list(map(crop_left_half, select_overlays(*values))))
    overlay_clip = OverlayClip.create(12).add_subtitle(range(2, 10), "Bring the map, quickly")
    return write_video(tmp_path / "in.mp4", overlay_clip.frames, crf="18", preset="veryfast"), overlay_clip


def test_text_left_in_the_output_is_filled_in_a_second_attempt(tmp_path, half_detected_clip):
    clip, overlay_clip = half_detected_clip
    output = tmp_path / "out.mp4"
    report = vinpaint.remove_object(clip, output, subtitles=True, method="sltpvi", save_mask=tmp_path / "m")
    assert any("filled again" in notice for notice in report["notices"])
    filled_masks = read_images(tmp_path / "m") > 0
    assert filled_masks[overlay_clip.truth].mean() >= 0.99
    assert [detection["box"] for detection in report["finds"]] == [list(bounds(filled_masks.any(0)))]
    result = np.stack([frame.to_ndarray(format="rgb24") for frame in decode_video(output)])
    assert np.abs(result - overlay_clip.clean.astype(int))[overlay_clip.truth].mean() < 20


def test_second_attempt_fills_only_the_windows_of_the_widened_overlay(tmp_path, monkeypatch):
    overlay_clip = OverlayClip.create(16, speed=0)
    overlay_clip.frames[8:] = 255 - OverlayClip.create(8, speed=0, seed=1).frames // 2 * np.uint8([2, 1, 0])
    overlay_clip.add_subtitle(range(2, 6), "Where were you?").add_subtitle(range(10, 14), "Bring the map")
    clip = write_video(tmp_path / "in.mp4", overlay_clip.frames, crf="18", preset="veryfast")

    def widen_last(check):
        first, last = check._overlays
        return [first, last.replace_mask(np.ones((30, 200), bool), (60, 145))]

    monkeypatch.setattr(OutputCheck, "widen_overlays", widen_last)
    windows = []
    fill = Sltpvi.fill
    monkeypatch.setattr(Sltpvi, "fill", lambda method, window: windows.append(window) or fill(method, window))
    report = vinpaint.remove_object(clip, tmp_path / "out.mp4", subtitles=True, method="sltpvi")
    assert report["finds"][1]["box"] == [60, 145, 200, 30]
    assert len(windows) == 3


def test_text_that_remains_fails_and_names_its_frames(tmp_path, monkeypatch, half_detected_clip):
    monkeypatch.setattr(OutputCheck, "widen_overlays", OutputCheck.list_visible_overlays)
    with pytest.raises(JobError, match="the subtitle in frames 2-9 is still visible"):
        vinpaint.remove_object(half_detected_clip[0], tmp_path / "out.mp4", subtitles=True, method="sltpvi")
    assert not (tmp_path / "out.mp4").exists()


def test_output_is_checked_outside_the_protected_pixels(tmp_path, half_detected_clip):
    clip, overlay_clip = half_detected_clip
    text_rect = bounds(overlay_clip.truth.any(0))
    protected_mask = np.zeros(overlay_clip.truth.shape[1:], bool)
    protected_mask[:, : text_rect.x + 40] = True
    options = {"subtitles": True, "method": "sltpvi", "protect": protected_mask, "save_mask": tmp_path / "m"}
    vinpaint.remove_object(clip, tmp_path / "out.mp4", **options)
    filled_masks = read_images(tmp_path / "m") > 0
    assert not (filled_masks & protected_mask).any()
    assert filled_masks[overlay_clip.truth & ~protected_mask].mean() >= 0.98


def test_skipped_overlay_is_listed_and_left(tmp_path, overlay_clip):
    clip = write_video(tmp_path / "in.mp4", overlay_clip.frames[:10], crf="18", preset="veryfast")
    options = {"logo": True, "subtitles": True, "detect_only": True}
    logo, subtitle = vinpaint.remove_object(clip, report=tmp_path / "all.json", **options)["finds"]
    boxes = ["{},{},{},{}@0-9".format(*logo["box"]), "{},{},{},{}@0-7".format(*subtitle["box"])]
    report = vinpaint.remove_object(clip, skip_overlays=boxes, save_mask=tmp_path / "m", **options)
    assert report["finds"] == [logo | {"skipped": True}, subtitle]
    assert list(bounds(read_images(tmp_path / "m").any(0))) == subtitle["box"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"moving": True, "skip_overlays": ["0,0,9,9"]}, "--skip-overlay needs --logo or --subtitles"),
        ({"logo": True, "skip_overlays": ["logo 1"]}, "--skip-overlay logo 1: expected X,Y,W,H"),
    ],
)
def test_invalid_skip_overlay_is_refused(overlay_clip, options, message):
    with pytest.raises(InputError, match=message):
        vinpaint.remove_object(overlay_clip.frames, **options)
