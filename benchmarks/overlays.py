"""`--logo` and `--subtitles` on real clips with drawn overlays, after H.264, and on the same clips without.

    python benchmarks/overlays.py DATA quality [--clips held-out] [--seed 1] [--cache DIR] [--each]
    python benchmarks/overlays.py DATA speed

DATA holds davis/, footage/ and hd/.
"""

import argparse
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import overlays_drawing as drawing
from damage import read_frames, write_video

from vinpaint.detection.overlays import OverlayDetector
from vinpaint.detection.protocol import DetectionContext, DetectionResult
from vinpaint.masks.store import MaskStore
from vinpaint.media import open_clip
from vinpaint.utils.geometry import Rect

# Name, height, and whether the camera is fixed.
CLIPS = {
    "development": [
        ("davis/frames/bmx-trees", 480, False),
        ("davis/frames/camel", 960, False),
        ("davis/frames/car-shadow", 720, False),
        ("davis/frames/goat", 240, False),
        ("davis/frames/tennis", 480, False),
        ("davis/frames/horsejump-high", 360, False),
        ("footage/boofcv_dashcam01.mp4", 224, False),
        ("footage/boofcv_qrcode_movie.mp4", 720, False),
        ("footage/boofcv_shake.mjpeg", 360, False),
        ("footage/boofcv_river_overview_long_sweep.mp4", 320, False),
        ("footage/ibm_basketball.mp4", 360, False),
        ("footage/vedit_p010.mp4", 1080, False),
        ("footage/mdn_tears-of-steel.webm", 442, False),
        ("footage/boofcv_highway_bridge_jitter.mp4", 320, True),
        ("footage/ddd_V_BIRD_016.mp4", 512, True),
        ("footage/flutter_bee.mp4", 480, True),
        ("footage/intel_one-by-one-person-detection.mp4", 432, True),
    ],
    "held-out": [
        ("davis/frames/dog", 720, False),
        ("davis/frames/libby", 1280, False),
        ("davis/frames/scooter-black", 480, False),
        ("davis/frames/soapbox", 1080, False),
        ("footage/boofcv_dashcam02.mp4", 224, False),
        ("footage/boofcv_microqr_movie.mp4", 540, False),
        ("footage/boofcv_rotate.mjpeg", 240, False),
        ("footage/boofcv_lines_indoors.mjpeg", 360, False),
        ("footage/ibm_baseball.mp4", 360, False),
        ("footage/vedit_p006.mp4", 720, False),
        ("footage/flutter_butterfly.mp4", 480, True),
        ("footage/ddd_V_HELICOPTER_008.mp4", 512, True),
        ("footage/intel_walk.mkv", 480, True),
        ("footage/nealvis_wet_hawk_960x540_CC0.mp4", 540, True),
    ],
}
PORTRAIT = ("camel", "libby")
LETTERBOXED = ("mdn_tears-of-steel", "scooter-black")
FRAMES = 72
CRF = 23
TIMINGS = ("stays", "jumps", "comes and goes")


@dataclass(frozen=True)
class Case:
    kind: str
    fixed: bool
    name: str
    path: Path
    layers: list[drawing.Layer]


def _apply_framing(frames: np.ndarray, name: str) -> np.ndarray:
    height, width = frames.shape[1:3]
    if name in PORTRAIT:
        return frames[:, :, width // 3 :][:, :, : height * 9 // 16]
    return np.pad(frames, ((0, 0), (height // 6,) * 2, (0, 0), (0, 0))) if name in LETTERBOXED else frames


def _resize_frames(frames: np.ndarray, height: int) -> np.ndarray:
    size = round(frames.shape[2] * height / frames.shape[1] / 2) * 2, height
    interpolation = cv2.INTER_AREA if height < frames.shape[1] else cv2.INTER_CUBIC
    return np.stack([cv2.resize(frame, size, interpolation=interpolation) for frame in frames])


def _encode_clip(clean: np.ndarray, layers: list[drawing.Layer], path: Path) -> None:
    frames = clean.copy()
    drawing.draw_layers(frames, layers)
    write_video(frames, path, CRF)


def generate_cases(data: Path, clips: str, seed: int, directory: Path) -> Iterator[Case]:
    for number, (source, height, fixed) in enumerate(CLIPS[clips]):
        stem, rng, variant = Path(source).stem, np.random.default_rng([seed, number]), number + seed
        clean_path, clean = directory / f"{stem}.mp4", None
        paths = {kind: directory / f"{stem}-{kind}-{seed}.mp4" for kind in ("subtitles", "logo")}
        if not all(path.exists() for path in paths.values()):
            clean = _resize_frames(_apply_framing(read_frames(data / source, FRAMES), stem), height)
        if not clean_path.exists():
            _encode_clip(clean, [], clean_path)
        yield Case("none", fixed, stem, clean_path, [])
        clip = open_clip(clean_path)
        for kind, generate_layers, style, variety in (
            (
                "subtitles",
                drawing.generate_subtitles,
                drawing.SUBTITLE_STYLES[variant % 6],
                list(drawing.SCRIPTS)[variant % 7],
            ),
            ("logo", drawing.generate_logos, drawing.LOGO_STYLES[variant % 5], TIMINGS[variant % 3]),
        ):
            layers = generate_layers(clip.frame_count, clip.width, height, style, variety, rng)
            if not paths[kind].exists():
                _encode_clip(clean, layers, paths[kind])
            yield Case(kind, fixed, f"{stem}, {height}p, {style}, {variety}", paths[kind], layers)


def detect_overlays(
    path: Path, kind: str, directory: Path, regions: Sequence[Rect] = ()
) -> tuple[DetectionResult, MaskStore]:
    """`kind` is "logo", "subtitles", or anything else for both."""
    clip = open_clip(path)
    masks = MaskStore(directory / "masks", Rect(0, 0, clip.width, clip.height), clip.frame_count)
    detector = OverlayDetector(clip, logo=kind != "subtitles", subtitles=kind != "logo", regions=regions)
    return detector.detect(DetectionContext(clip, range(clip.frame_count), list, directory), masks), masks


def score_masks(case: Case, masks: MaskStore) -> tuple[float, float, int]:
    """Return the covered fraction of the overlay, the ratio of filled to true area, and the mistimed frame count."""
    covered = area = wrong = 0
    for index, pixels in enumerate(masks.pixel_counts):
        truth = drawing.compute_true_mask(case.layers, index, (masks.frame_rect.height, masks.frame_rect.width))
        covered, area = covered + np.count_nonzero(truth & masks.read_mask(index)), area + np.count_nonzero(truth)
        wrong += bool(pixels) != truth.any()
    return covered / area, masks.pixel_counts.sum() / area, wrong


def measure_quality(data: Path, clips: str, seeds: list[int], directory: Path, each: bool) -> None:
    """A logo that is not found is tried again with a region, a third larger all round than the logo is high."""
    groups, false_detections = defaultdict(list), {}
    for case in (
        case
        for seed in seeds
        for case in generate_cases(data, clips, seed, directory)
        if case.path not in false_detections
    ):
        with tempfile.TemporaryDirectory() as work:
            detection_result, masks = detect_overlays(case.path, case.kind, Path(work))
            if case.layers:
                groups[case.kind, "fixed" if case.fixed else "moving"].append(result := score_masks(case, masks))
            else:
                false_detections[case.path] = result = detection_result.finds
            if case.kind == "logo" and not detection_result.finds:
                rects = (Rect(layer.x, layer.y, *layer.image.size) for layer in case.layers)
                regions = [rect.expand(rect.height // 3).intersection(masks.frame_rect) for rect in rects]
                groups["logo not found, with --region", "either"].append(
                    region_result := score_masks(case, detect_overlays(case.path, "logo", Path(work), regions)[1])
                )
                result = result, region_result
        if each:
            print(case.kind, case.name, np.round(result, 3).tolist() if case.layers else result)
    print("| overlay | camera | clips | found | both targets met | covered, if found | area filled | wrong frames |")
    print("|---" * 8 + "|")
    for (kind, camera), results in sorted(groups.items()):
        table = np.array(results)
        found = table[table[:, 1] > 0]
        met = np.count_nonzero((table[:, 0] >= 0.98) & (table[:, 1] <= 3))
        row = f"| {kind} | {camera} | {len(table)} | {len(found)} | {met} |"
        if len(found):
            covered, area, wrong = found.T
            row += f" median {np.median(covered):.1%}, mean {covered.mean():.1%}, min {covered.min():.1%} |"
            row += f" mean {area.mean():.1f}x, max {area.max():.1f}x | {wrong.sum():.0f} |"
        print(row)
    print(f"\nFound on the {len(false_detections)} clips without overlays: {sum(map(len, false_detections.values()))}")


def measure_speed(data: Path, directory: Path) -> None:
    clean, rng, path = (
        _resize_frames(read_frames(data / "footage/vedit_p010.mp4", 200), 1080),
        np.random.default_rng(0),
        directory / "hd.mp4",
    )
    layers = drawing.generate_subtitles(200, 1920, 1080, "outline", "Latin", rng)
    _encode_clip(clean, layers + drawing.generate_logos(200, 1920, 1080, "panel", "stays", rng), path)
    jobs = {"decoding": lambda: deque(open_clip(path).iter_frames(), 0)}
    jobs |= {kind: lambda kind=kind: detect_overlays(path, kind, directory) for kind in ("logo", "subtitles", "both")}
    print("| 200 frames of 1080p | fps | CPU seconds |\n|---|---|---|")
    jobs["both"]()
    for name, job in jobs.items():
        wall, cpu = time.perf_counter(), time.process_time()
        job()
        print(f"| {name} | {200 / (time.perf_counter() - wall):.0f} | {time.process_time() - cpu:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("--clips", choices=CLIPS, default="held-out")
    parser.add_argument("--seed", type=int, nargs="+", default=[11, 12])
    parser.add_argument("--cache", type=Path, help="a directory in which to keep the encoded clips")
    parser.add_argument("--each", action="store_true", help="print every clip's result")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "speed":
            measure_speed(arguments.data, Path(scratch))
        else:
            measure_quality(
                arguments.data, arguments.clips, arguments.seed, arguments.cache or Path(scratch), arguments.each
            )
