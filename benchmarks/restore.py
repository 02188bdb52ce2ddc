"""Compare `vinpaint restore` with FFmpeg's tmedian and removegrain, on real clips with synthetic dirt and a scratch.

    python benchmarks/restore.py DATA quality [--crf 20] [--seed 1]
    python benchmarks/restore.py DATA quality --lifted
    python benchmarks/restore.py DATA harm
    python benchmarks/restore.py DATA film
    python benchmarks/restore.py DATA speed [--preset medium]

DATA is a directory that contains davis/, film/, footage/ and hd/. `ffmpeg` must be on PATH.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from damage import HELD_OUT_VIDEOS, add_dirt, add_scratch, apply_compression, read_frames, write_video
from film_marks import HELD_OUT_FILM, add_lifted_dirt, lift_marks

import vinpaint

BASELINE_FILTERS = {"tmedian": "tpad=1:1:clone:clone,tmedian=radius=1", "removegrain": "removegrain=4"}
HD_VIDEO = "hd/debian_phone.mp4"
QUALITY_FRAME_COUNT = 24
CLEAN_FRAME_COUNT = 40
SPEED_FRAMES_PER_DAVIS_CLIP = 48
SPEED_HD_FRAME_COUNT = 41
SPEED_INPUT_CRF = 18
WARM_UP_FRAME_COUNT = 3
FILM_FRAMES = range(130, 190)
FILM_SKY = np.s_[4:, 4:98, 16:416]
"""The frames, rows and columns of `FILM_FRAMES` in the held-out film that show only sky."""
SPECK_BACKGROUND_SIZE = 11
SPECK_CONTRASTS = (25, 15, 10)
DEFECT_MARGIN_KERNEL = np.ones((5, 5), np.uint8)


def iter_clips(data_directory: Path, frame_count: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the first `frame_count` frames of each evaluation clip. None of them is training data."""
    davis_paths = sorted((data_directory / "davis/frames").iterdir())
    for path in *davis_paths, *(data_directory / "footage" / name for name in HELD_OUT_VIDEOS):
        yield path.stem, read_frames(path, frame_count)
    yield "debian_phone (1080p)", read_frames(data_directory / HD_VIDEO, frame_count)


def compute_psnr(frames: np.ndarray, reference: np.ndarray) -> float:
    """Return the PSNR of the whole clip's mean squared error, in which one missed blotch has its full weight."""
    assert frames.shape == reference.shape
    row_length = reference.shape[2] * 3
    return cv2.PSNR(frames.reshape(-1, row_length), reference.reshape(-1, row_length))


def run_ffmpeg_filter(frames: np.ndarray, filter_graph: str) -> np.ndarray:
    """Return the RGB `frames` after FFmpeg's `filter_graph`."""
    raw_format = ["-f", "rawvideo", "-pix_fmt", "rgb24"]
    command = ["ffmpeg", "-v", "error", *raw_format, "-s", f"{frames.shape[2]}x{frames.shape[1]}", "-i", "-"]
    command += ["-vf", f"format=gbrp,{filter_graph}", "-fps_mode", "passthrough", *raw_format, "-"]
    result = subprocess.run(command, input=frames.tobytes(), stdout=subprocess.PIPE, check=True)
    return np.frombuffer(result.stdout, np.uint8).reshape(-1, *frames.shape[1:])


def print_quality_table(data_directory: Path, seed: int, crf: float | None, uses_lifted_marks: bool) -> None:
    """Print each damaged clip's PSNR and each method's gain. With `crf`, the damaged clip is compressed first."""
    print(f"| clip | damaged, dB | restore | {' | '.join(BASELINE_FILTERS)} |\n|---|---|---|---|---|")
    row_format = "| {} | {:.1f} | {:+.1f} | {:+.1f} | {:+.1f} |"
    rng = np.random.default_rng(seed)
    marks = lift_marks([data_directory / "film" / HELD_OUT_FILM]) if uses_lifted_marks else []
    rows = []
    for name, reference in iter_clips(data_directory, QUALITY_FRAME_COUNT):
        frames = reference.copy()
        coverage = add_lifted_dirt(frames, marks, rng) if marks else add_scratch(frames, rng) + add_dirt(frames, rng)
        masks = coverage > 0
        if crf is not None:  # Compression loss is not damage, so the reference includes it away from the defects.
            frames = apply_compression(frames, crf)
            near_defect = np.stack([cv2.dilate(mask.view(np.uint8), DEFECT_MARGIN_KERNEL) for mask in masks])
            reference = np.where(near_defect[..., None], reference, frames)
        damaged_psnr = compute_psnr(frames, reference)
        results = vinpaint.restore(frames), *(run_ffmpeg_filter(frames, graph) for graph in BASELINE_FILTERS.values())
        rows.append([damaged_psnr, *(compute_psnr(result, reference) - damaged_psnr for result in results)])
        print(row_format.format(name, *rows[-1]), flush=True)
    print(row_format.format("mean", *np.mean(rows, axis=0)))


def print_false_positive_table(data_directory: Path) -> None:
    """Print the percentage of pixels that `restore` changes in each undamaged clip."""
    print("| clean clip | pixels changed, % |\n|---|---|")
    percentages = []
    for name, frames in iter_clips(data_directory, CLEAN_FRAME_COUNT):
        percentages.append(100 * (vinpaint.restore(frames) != frames).any(axis=-1).mean())
        print(f"| {name} | {percentages[-1]:.4f} |", flush=True)
    print(f"| mean | {np.mean(percentages):.4f} |")


def count_sky_specks(frames: np.ndarray, contrast: int) -> int:
    """Return the number of components in `FILM_SKY` that differ from the local median by more than `contrast`."""
    grays = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    residuals = np.stack([cv2.absdiff(gray, cv2.medianBlur(gray, SPECK_BACKGROUND_SIZE)) for gray in grays])
    return sum(cv2.connectedComponents((sky > contrast).view(np.uint8))[0] - 1 for sky in residuals[FILM_SKY])


def print_film_table(data_directory: Path) -> None:
    """Print the number of specks in the sky of the held-out film, before and after `restore`."""
    frames = read_frames(data_directory / "film" / HELD_OUT_FILM, len(FILM_FRAMES), FILM_FRAMES.start)
    restored = vinpaint.restore(frames)
    print("| contrast above, levels | specks before | after |\n|---|---|---|")
    for contrast in SPECK_CONTRASTS:
        print(f"| {contrast} | {count_sky_specks(frames, contrast)} | {count_sky_specks(restored, contrast)} |")


def print_speed_table(data_directory: Path, preset: str | None) -> None:
    """Print the file-to-file frame rates of `restore` and tmedian with the same encoder settings."""
    restore_options = ["--preset", preset] if preset else []
    encoder_options = ["-preset", preset, "-crf", "16"] if preset else ["-preset", "superfast", "-crf", "14"]
    print("| resolution | frames | restore, fps | tmedian, fps |\n|---|---|---|---|")
    davis_paths = sorted((data_directory / "davis/frames").iterdir())[::2]
    sd_frames = np.concatenate([read_frames(path, SPEED_FRAMES_PER_DAVIS_CLIP) for path in davis_paths])
    hd_source = read_frames(data_directory / HD_VIDEO, SPEED_HD_FRAME_COUNT)
    hd_frames = np.concatenate([hd_source, hd_source[-2:0:-1], hd_source[: SPEED_HD_FRAME_COUNT - 1]])
    for frames in sd_frames, hd_frames:
        rng = np.random.default_rng(0)
        add_scratch(frames, rng)
        add_dirt(frames, rng)
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "clip.mp4")
            output = Path(directory, "out.mp4")
            write_video(frames, source, SPEED_INPUT_CRF)
            vinpaint.restore(frames[:WARM_UP_FRAME_COUNT])  # Compiles the kernels if they are not cached.
            restore_command = [sys.executable, "-m", "vinpaint.cli", "restore", source, "-o", output, "--quiet"]
            ffmpeg_command = ["ffmpeg", "-v", "error", "-y", "-i", source, "-vf", BASELINE_FILTERS["tmedian"]]
            restore_fps = len(frames) / time_command([*restore_command, *restore_options])
            ffmpeg_fps = len(frames) / time_command([*ffmpeg_command, *encoder_options, output])
        frame_count, height, width = frames.shape[:3]
        print(f"| {width}x{height} | {frame_count} | {restore_fps:.1f} | {ffmpeg_fps:.1f} |", flush=True)


def time_command(command: list[str | Path]) -> float:
    """Run `command` and return its wall-clock time in seconds."""
    start_time = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("table", choices=["quality", "harm", "film", "speed"])
    parser.add_argument("--seed", type=int, default=0, help="random seed of the synthetic damage")
    parser.add_argument("--crf", type=float, help="compress the damaged clips with H.264 at this CRF first")
    parser.add_argument("--preset", help="x264 preset, used with CRF 16 instead of restore's default settings")
    parser.add_argument("--lifted", action="store_true", help="damage the clips with marks off the held-out film")
    arguments = parser.parse_args()
    if arguments.table == "quality":
        print_quality_table(arguments.data, arguments.seed, arguments.crf, arguments.lifted)
    elif arguments.table == "harm":
        print_false_positive_table(arguments.data)
    elif arguments.table == "film":
        print_film_table(arguments.data)
    else:
        print_speed_table(arguments.data, arguments.preset)


if __name__ == "__main__":
    main()
