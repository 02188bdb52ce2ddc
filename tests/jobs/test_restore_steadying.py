"""Test `restore --deflicker` and `--stabilize`."""

import cv2
import numpy as np
import pytest

import vinpaint
from tests.helpers.clips import decode_video, write_video
from tests.helpers.film_damage import create_film_clip
from vinpaint import InputError

FRAME_COUNT = 30


def apply_gains(frames, gains):
    return (frames * gains[:, None, None, None]).round().clip(0, 255).astype(np.uint8)


def create_flicker():
    return 1 + np.random.default_rng(0).normal(0, 0.05, FRAME_COUNT)


def measure_jitter(values):
    return np.diff(values, axis=0).std()


def measure_levels(frames):
    return frames.mean(axis=(1, 2, 3))


def measure_shifts(frames, references):
    """Return the (T, 2) translations from `references` to `frames`."""
    shifts = []
    for pair in zip(references, frames, strict=True):
        reference, frame = (image[8:-8, 8:-8, 1].copy() for image in pair)
        shifts.append(cv2.findTransformECC(reference, frame, None, cv2.MOTION_TRANSLATION)[1][:, 2])
    return np.array(shifts)


def test_deflicker_removes_flicker_and_keeps_fade_and_black_bars():
    truth = apply_gains(create_film_clip(FRAME_COUNT), np.interp(np.arange(FRAME_COUNT), [10, 29], [1, 0.3]))
    truth[:, :, :16] = 0
    frames = apply_gains(truth, create_flicker())
    result = vinpaint.restore(frames, deflicker=True, detect="frames")
    errors, source_errors = (measure_levels(clip) - measure_levels(truth) for clip in (result, frames))
    assert measure_jitter(errors) < 0.2 * measure_jitter(source_errors)
    assert np.abs(errors).max() < 0.1 * np.ptp(measure_levels(truth))
    assert not result[:, :, :16].any()


def test_stabilize_removes_weave_and_keeps_pan():
    truth = create_film_clip(FRAME_COUNT)
    weave = np.random.default_rng(0).normal(0, 0.7, (FRAME_COUNT, 2))
    frames = np.stack(
        [
            cv2.warpAffine(frame, np.c_[np.eye(2), shift], (160, 120), borderMode=cv2.BORDER_REPLICATE)
            for frame, shift in zip(truth, weave, strict=True)
        ]
    )
    shifts = measure_shifts(vinpaint.restore(frames, stabilize=True, detect="frames"), truth)
    assert measure_jitter(shifts) < 0.2 * measure_jitter(weave)
    assert np.abs(shifts).max() < 0.7


def test_steady_clip_with_fade_and_cut_is_kept():
    fade = apply_gains(create_film_clip(12), np.interp(np.arange(12), [5, 11], [1, 0.5]))
    frames = np.concatenate([fade, create_film_clip(8, speed=0, seed=3)])
    result = vinpaint.restore(frames, deflicker=True, stabilize=True, detect="frames")
    assert np.abs(result.astype(int) - frames).mean() < 0.3


def test_corrected_frames_are_encoded_and_not_copied(tmp_path):
    clip = write_video(tmp_path / "in.mp4", apply_gains(create_film_clip(FRAME_COUNT), create_flicker()), crf="8")
    plain_report = vinpaint.restore(clip, tmp_path / "plain.mp4", detect="frames")
    assert plain_report["copied_frames"] == FRAME_COUNT
    report = vinpaint.restore(clip, tmp_path / "out.mp4", detect="frames", deflicker=True)
    assert (report["copied_frames"], report["corrected_frames"]) == (0, FRAME_COUNT)
    assert any("outside the mask" in notice for notice in report["notices"])
    before, after = (
        np.array([frame.to_ndarray(format="gray").mean() for frame in decode_video(path)])
        for path in (clip, tmp_path / "out.mp4")
    )
    assert measure_jitter(after) < 0.2 * measure_jitter(before)


def test_only_the_frame_range_is_corrected():
    frames = apply_gains(create_film_clip(FRAME_COUNT), create_flicker())
    result = vinpaint.restore(frames, deflicker=True, detect="frames", start=10, end=19)
    changed_indices = np.flatnonzero((result != frames).any(axis=(1, 2, 3)))
    assert set(range(10, 20)) >= set(changed_indices)
    assert len(changed_indices) > 7


@pytest.mark.parametrize("options", [{"detect_only": True}, {"fill_layer": "layer/"}], ids=str)
def test_outputs_without_the_corrected_frame_are_rejected(options):
    with pytest.raises(InputError, match="--deflicker and --stabilize change the whole frame"):
        vinpaint.restore(create_film_clip(3), stabilize=True, **options)
