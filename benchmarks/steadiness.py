"""Compare `restore --deflicker` and `--stabilize` with FFmpeg's deflicker and deshake, on synthetic flicker and weave.

    python benchmarks/steadiness.py DATA

DATA is a directory that contains everyday/ and footage/. `ffmpeg` must be on PATH. The error of a frame is its mean
level or its position relative to the clean frame. "Jitter" is the RMS change of that error between frames, and
"deviation" is its standard deviation. The table gives the percentage of each that is removed.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from damage import read_frames
from restore import run_ffmpeg_filter

import vinpaint

CLIPS = (
    "everyday/street-highway.mp4",
    "everyday/room-tea.mp4",
    "everyday/nature-sea.mp4",
    "footage/vedit_d008.mp4",
    "footage/ibm_baseball.mp4",
)
FRAME_COUNT = 60
FRAME_SIZE = (480, 270)
GAIN_SIGMA = 0.05
OFFSET_SIGMA = 2
WEAVE_SIGMA_PX = 1
FADE_GAINS = np.interp(np.arange(FRAME_COUNT), [20, 50], [1, 0])
MEASUREMENT_MARGIN_PX = 20


def apply_tones(frames: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    rows = zip(frames, gains, offsets, strict=True)
    return np.stack([cv2.addWeighted(frame, gain, frame, 0, offset) for frame, gain, offset in rows])


def add_flicker(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return apply_tones(frames, rng.normal(1, GAIN_SIGMA, len(frames)), rng.normal(0, OFFSET_SIGMA, len(frames)))


def add_weave(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    transforms = (np.c_[np.eye(2), rng.normal(0, WEAVE_SIGMA_PX, 2)] for _ in frames)
    return np.stack(
        [
            cv2.warpAffine(frame, transform, FRAME_SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            for frame, transform in zip(frames, transforms, strict=True)
        ]
    )


def measure_level_errors(frames: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.array(
        [np.subtract(cv2.mean(frame), cv2.mean(clean))[:3] for frame, clean in zip(frames, truth, strict=True)]
    )


def measure_position_errors(frames: np.ndarray, truth: np.ndarray) -> np.ndarray:
    inner = np.s_[MEASUREMENT_MARGIN_PX:-MEASUREMENT_MARGIN_PX, MEASUREMENT_MARGIN_PX:-MEASUREMENT_MARGIN_PX, 1]
    return np.array(
        [
            cv2.phaseCorrelate(clean[inner].astype(np.float32), frame[inner].astype(np.float32))[0]
            for frame, clean in zip(frames, truth, strict=True)
        ]
    )


def compute_removed_percentages(errors: np.ndarray, source_errors: np.ndarray) -> list[float]:
    """Return the percentages of the jitter and of the deviation of `source_errors` that `errors` lacks."""
    jitter_ratio = np.linalg.norm(np.diff(errors, axis=0)) / np.linalg.norm(np.diff(source_errors, axis=0))
    deviation_ratio = np.linalg.norm(errors.std(axis=0)) / np.linalg.norm(source_errors.std(axis=0))
    return [100 * (1 - jitter_ratio), 100 * (1 - deviation_ratio)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    no_defects = np.zeros(FRAME_SIZE[::-1], bool)
    print("| damage | clip | restore: jitter | deviation | FFmpeg: jitter | deviation |\n|---|---|---|---|---|---|")
    rows: dict[str, list[list[float]]] = {}
    for name in CLIPS:
        source = read_frames(arguments.data / name, FRAME_COUNT)
        clean = np.stack([cv2.resize(frame, FRAME_SIZE, interpolation=cv2.INTER_AREA) for frame in source])
        faded = apply_tones(clean, FADE_GAINS, np.zeros(FRAME_COUNT))
        for damage, truth, add_damage, measure_errors, filter_name in (
            ("flicker", clean, add_flicker, measure_level_errors, "deflicker"),
            ("flicker in a fade", faded, add_flicker, measure_level_errors, "deflicker"),
            ("weave", clean, add_weave, measure_position_errors, "deshake"),
        ):
            frames = add_damage(truth, rng)
            is_weave = damage == "weave"
            restored = vinpaint.restore(frames, mask=no_defects, deflicker=not is_weave, stabilize=is_weave)
            filtered = run_ffmpeg_filter(frames, f"format=yuv444p,{filter_name}")
            source_errors = measure_errors(frames, truth)
            row = [
                percentage
                for result in (restored, filtered)
                for percentage in compute_removed_percentages(measure_errors(result, truth), source_errors)
            ]
            rows.setdefault(damage, []).append(row)
            print(f"| {damage} | {Path(name).stem} | {' | '.join(f'{value:.0f}' for value in row)} |", flush=True)
    for damage, values in rows.items():
        print(f"| {damage} | mean | {' | '.join(f'{value:.0f}' for value in np.mean(values, axis=0))} |")


if __name__ == "__main__":
    main()
