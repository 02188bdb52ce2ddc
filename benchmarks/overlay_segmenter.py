"""Score weights of the overlay segmenter on single frames, without the detector's temporal logic.

    python benchmarks/overlay_segmenter.py BENCH [WEIGHTS...] [--sheets DIRECTORY]

BENCH holds blind.py, whose overlays are drawn on each everyday clip. A pixel is marked if its probability exceeds 0.5.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from method_inputs import quantize_frames, read_frames

from vinpaint.bitmaps import dilate
from vinpaint.nn.overlay_layout import ALPHA_CHANNEL, OVERLAY_CHANNEL, SIZE_MULTIPLE
from vinpaint.nn.overlay_segmenter import OverlaySegmenter, load_overlay_segmenter

FRAME_INDEX = 8
NEIGHBOR_DISTANCE = 2
LONG_SIDE_PX = 768
GROW_PX = 2
MARGIN_PX = 16
"""Marks farther than this from every overlay are false."""
MIN_ALPHA = 0.1
MIN_COVERAGE = 0.5
DRAWN_KINDS = "subtitle", "panel", "logo", "translucent"
TILE_SIZE = 384, 216


class Case(NamedTuple):
    suite: str
    frames: np.ndarray
    """Uint8 RGB, (3, H, W, 3): an earlier frame, the scored frame and a later one."""
    regions: list[np.ndarray]
    """The mask of each overlay."""
    alpha: np.ndarray | None = None


def read_triplet(path: Path, index: int) -> np.ndarray:
    return quantize_frames(
        read_frames(path, index + NEIGHBOR_DISTANCE + 1)[-2 * NEIGHBOR_DISTANCE - 1 :: NEIGHBOR_DISTANCE]
    )


def iter_cases(bench_directory: Path, seed: int) -> Iterator[Case]:
    sys.path.append(str(bench_directory))
    from blind import draw_overlays  # type: ignore[import-not-found]

    data_directory = bench_directory.parent / "data"
    rng = np.random.default_rng(seed)
    for path in sorted(data_directory.glob("davis/frames/*")):
        yield Case("clean", read_triplet(path, FRAME_INDEX), [])
    for path in sorted(data_directory.glob("everyday/*.mp4")):
        frames = read_triplet(path, FRAME_INDEX)
        yield Case("clean", frames, [])
        for kind in DRAWN_KINDS:
            _, alpha, bgr_color = draw_overlays(kind, frames.shape[1:3], rng)[0]
            blended = frames * (1 - alpha[..., None]) + bgr_color[..., ::-1]
            yield Case(kind, blended.round().astype(np.uint8), [alpha > MIN_ALPHA], alpha)
    for name, labels in json.loads((data_directory / "overlaid" / "labels.json").read_text()).items():
        for index, rects in labels.items():
            frames = read_triplet(data_directory / "overlaid" / f"{name}.mp4", int(index))
            regions = np.zeros((len(rects), *frames.shape[1:3]), bool)
            for region, (x, y, width, height) in zip(regions, rects, strict=True):
                region[y : y + height, x : x + width] = True
            yield Case("real", frames, list(regions))


@torch.inference_mode()
def segment_frame(network: OverlaySegmenter, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the marked pixels, grown by `GROW_PX`, and the alpha of the middle one of `frames`."""
    size = frames.shape[2:0:-1]
    scaled_size = [round(side * LONG_SIDE_PX / max(size) / SIZE_MULTIPLE) * SIZE_MULTIPLE for side in size]
    stacked = np.dstack([cv2.resize(frame, scaled_size) for frame in frames]) / np.float32(255)
    logits = network(torch.from_numpy(stacked)[None].permute(0, 3, 1, 2))
    maps = cv2.resize(logits[0].sigmoid().permute(1, 2, 0).numpy(), size)
    return dilate(maps[..., OVERLAY_CHANNEL] > 0.5, GROW_PX), maps[..., ALPHA_CHANNEL]


def iter_metrics(case: Case, marked: np.ndarray, alpha: np.ndarray) -> Iterator[tuple[str, float]]:
    overlay = np.any([np.zeros_like(marked), *case.regions], 0)
    false_marks = marked[~dilate(overlay, MARGIN_PX)]
    yield "marked elsewhere, %", 100 * false_marks.mean()
    yield "frames with a false mark, %", 100 * false_marks.any()
    for region in case.regions:
        yield "covered, %", 100 * marked[region].mean()
    if case.alpha is not None:
        yield "missed, %", 100 * (marked[overlay].mean() < MIN_COVERAGE)
        yield "alpha error", np.abs(alpha - case.alpha)[overlay].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bench_directory", type=Path)
    parser.add_argument("weights", nargs="*", default=[None], help="by default the shipped weights")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sheets", type=Path, help="write a contact sheet of each suite here")
    arguments = parser.parse_args()

    networks = [load_overlay_segmenter(source).to(memory_format=torch.channels_last) for source in arguments.weights]
    scores: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    sheet_rows = defaultdict(list)
    for case in iter_cases(arguments.bench_directory, arguments.seed):
        tiles = []
        for network_index, network in enumerate(networks):
            marked, alpha = segment_frame(network, case.frames)
            for name, value in iter_metrics(case, marked, alpha):
                scores[case.suite, name][network_index].append(value)
            tinted = np.where(marked[..., None], case.frames[1] // 2 + np.uint8([127, 0, 127]), case.frames[1])
            tiles.append(cv2.resize(tinted[..., ::-1], TILE_SIZE, interpolation=cv2.INTER_AREA))
        sheet_rows[case.suite].append(np.hstack(tiles))
    for (suite, name), values in sorted(scores.items()):
        print(f"{suite:12} {name:28}", *(f"{np.mean(network_values):8.3f}" for network_values in values.values()))
    if arguments.sheets:
        arguments.sheets.mkdir(parents=True, exist_ok=True)
        for suite, rows in sheet_rows.items():
            cv2.imwrite(arguments.sheets / f"{suite}.png", np.vstack(rows))


if __name__ == "__main__":
    main()
