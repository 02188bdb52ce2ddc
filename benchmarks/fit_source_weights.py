"""Fit and print `COEFFICIENTS` or `FALLBACK_COEFFICIENTS` for vinpaint/methods/sltpvi.

    python benchmarks/fit_source_weights.py DATA_DIRECTORY [--fallback]

Holes are cut into short segments of each clip, and the coefficients maximize the mean PSNR of the weighted candidates.
Use varied footage that is not used for evaluation.
"""

import argparse
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from method_inputs import DATA_DIRECTORY_HELP, list_clips, read_frames

from vinpaint import pipeline
from vinpaint.media import ArrayClip
from vinpaint.methods import Fill, Window
from vinpaint.methods.sltpvi import Sltpvi, Stages
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.compositing import SOURCE_AGE, composite_tracks
from vinpaint.methods.sltpvi.fallback import FALLBACK_COEFFICIENTS, interpolate_hole, summarize_candidates
from vinpaint.methods.sltpvi.features import FEATURE_NAMES
from vinpaint.methods.sltpvi.source_weights import COEFFICIENTS, Candidates, collect_candidates, list_coefficient_rows

WIDTH = 432
HEIGHT = 240
MAX_CLIP_FRAMES = 240
SEGMENT_FRAMES = 40
PLAYBACK_SPEEDS = [1, 2, 3]
SAMPLED_FRAME_STRIDE = 3
POINTS_PER_FRAME = 250

HOLE_KINDS = "fixed", "moving", "text"
FALLBACK_HOLE_KINDS = "subtitle", "subtitle", "text"
SUBTITLE_HALF_WIDTH_PX = 80
SUBTITLE_HALF_HEIGHT_RANGE_PX = (6, 26)
SUBTITLE_FRAMES = 26
SUBTITLE_GAP_FRAMES = 3
MOTION_BLUR_SIZE = (31, 31)
MIN_HOLE_PROBABILITY = 1e-8
ELLIPSE_AXIS_RANGE_PX = (18, 75)
MAX_HOLE_SPEED_PX = 5
VERTICAL_SPEED_FACTOR = 0.3

WARP_COUNT = 3
INVALID_LOGIT = -1e4
MIN_SQUARED_ERROR = 1e-5
STEP_COUNT = 1500
BATCH_SIZE = 32
LEARNING_RATE = 0.04
L1_WEIGHT = 0.004


class Samples(NamedTuple):
    """The K candidates and the true color of some hole pixels. Shapes follow the dimensions (frames, points)."""

    colors: torch.Tensor
    """(K, 3)."""
    is_valid: torch.Tensor
    """(K,)."""
    features: torch.Tensor
    """(K, len(FEATURE_NAMES))."""
    truth: torch.Tensor
    """(3,)."""


def generate_segments(path: Path, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield one segment of the clip at each of `PLAYBACK_SPEEDS`, in random order."""
    frames = read_frames(path, MAX_CLIP_FRAMES, (WIDTH, HEIGHT))
    for stride in rng.permutation(PLAYBACK_SPEEDS):
        start = rng.integers(max(len(frames) - stride * SEGMENT_FRAMES, 1))
        yield frames[start::stride][:SEGMENT_FRAMES].copy()


def generate_holes(truth: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return holes (T, H, W) of `kind`, at a position drawn in proportion to the squared motion."""
    mean_change = np.abs(np.diff(truth[..., 1], axis=0)).mean(axis=0)
    position_weights = cv2.blur(mean_change, MOTION_BLUR_SIZE).ravel() ** 2 + MIN_HOLE_PROBABILITY
    y, x = divmod(rng.choice(len(position_weights), p=position_weights / position_weights.sum()), WIDTH)
    axes = rng.integers(*ELLIPSE_AXIS_RANGE_PX, 2).tolist()
    angle = rng.uniform(0, 180)
    velocity = rng.uniform(-MAX_HOLE_SPEED_PX, MAX_HOLE_SPEED_PX, 2) * (1, VERTICAL_SPEED_FACTOR) * (kind == "moving")
    half_size = np.array(
        [SUBTITLE_HALF_WIDTH_PX, rng.integers(*SUBTITLE_HALF_HEIGHT_RANGE_PX) if kind == "subtitle" else 0]
    )
    holes = np.zeros(truth.shape[:3], np.uint8)
    for index, hole in enumerate(holes):
        if kind == "text":
            cv2.putText(hole, "a line of text", (int(x) - 100, int(y) + 8), cv2.FONT_HERSHEY_SIMPLEX, 1.2, 1, 3)
            hole[:] = cv2.dilate(hole, np.ones((4, 4), np.uint8))
        elif kind == "subtitle":
            if index % SUBTITLE_FRAMES >= SUBTITLE_GAP_FRAMES:
                cv2.rectangle(hole, np.subtract((x, y), half_size).tolist(), np.add((x, y), half_size).tolist(), 1, -1)
        else:
            center = (x, y) + velocity * (index - len(truth) / 2)
            cv2.ellipse(hole, center.astype(int).tolist(), axes, angle, 0, 360, 1, -1)
    return holes.view(bool)


class SampleRecorder(Sltpvi):
    """A method that yields no fills, and records the fields of `Samples` for some frames."""

    def __init__(self, truth: np.ndarray, rng: np.random.Generator, is_fallback: bool) -> None:
        super().__init__(stages=Stages(synthesis=False, plate=False, interpolation=False, inertia=is_fallback))
        self._is_fallback = is_fallback
        self._truth = truth
        self._rng = rng
        self.samples: list[list[np.ndarray]] = []

    def fill(self, window: Window) -> Generator[Fill]:
        if self._is_fallback or len(window.frames) == len(self._truth):
            self._record_window(window)
        yield from ()

    def _record_window(self, window: Window) -> None:
        aligned, frame_indices = self.prepare_window(window)
        for index in frame_indices[::SAMPLED_FRAME_STRIDE]:
            candidates = collect_candidates(aligned, index)
            x, y = window.origins[index]
            truth = self._truth[window.start + index, y:, x:][candidates.rect.slices][::2, ::2]
            hole_blocks = np.argwhere(aligned.holes[index][candidates.rect.slices][::2, ::2])
            if len(hole_blocks) >= POINTS_PER_FRAME:
                points = tuple(self._rng.permutation(hole_blocks)[:POINTS_PER_FRAME].T)
                features = candidates.features
                arrays = features.colors, features.is_valid, features.values
                if self._is_fallback:
                    arrays = describe_fallback(aligned, candidates)
                self.samples.append([array[points] for array in (*arrays, truth)])


def describe_fallback(aligned: AlignedWindow, candidates: Candidates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first three fields of `Samples` for two candidates: the propagated fill and the interpolation."""
    composite = composite_tracks(aligned, candidates)
    interpolation = interpolate_hole(aligned, candidates.frame_index, candidates.rect)
    colors = np.stack([composite.image, interpolation], axis=2)[::2, ::2]
    summary = summarize_candidates(candidates, composite.source_stats[..., SOURCE_AGE])
    return colors, np.ones(colors.shape[:3], bool), np.stack([np.zeros_like(summary), summary], axis=2)


def record_samples(data_directory: Path, seed: int, is_fallback: bool) -> Samples:
    rng = np.random.default_rng(seed)
    samples = []
    for path in list_clips(data_directory):
        for kind, truth in zip(
            FALLBACK_HOLE_KINDS if is_fallback else HOLE_KINDS, generate_segments(path, rng), strict=True
        ):
            clip = ArrayClip(truth)
            recorder = SampleRecorder(truth, rng, is_fallback)
            frame_range = range(len(truth))
            holes = generate_holes(truth, kind, rng)
            with tempfile.TemporaryDirectory() as work_directory:
                plan = pipeline.analyze_clip(clip, holes, Path(work_directory), span=frame_range, finds_residuals=False)
                list(pipeline.render_clip(clip, plan, recorder, frames=frame_range, seed=seed))
            samples += recorder.samples
    return Samples(*(torch.from_numpy(np.stack(field)) for field in zip(*samples, strict=True)))


def compute_psnr(coefficients: torch.Tensor, samples: Samples) -> torch.Tensor:
    """Return the PSNR of the weighted candidates, averaged over the frames."""
    rows = coefficients if coefficients.ndim == 1 else coefficients[list_coefficient_rows(WARP_COUNT)]
    logits = (samples.features * rows).sum(-1)
    weights = logits.masked_fill(~samples.is_valid, INVALID_LOGIT).softmax(-1)
    squared_errors = ((weights[..., None] * samples.colors).sum(-2) - samples.truth).square().mean((1, 2))
    return -10 * (squared_errors + MIN_SQUARED_ERROR).log10().mean()


def fit_coefficients(samples: Samples, shape: tuple[int, ...]) -> torch.Tensor:
    """Maximize the PSNR, with an L1 penalty, by Adam with a linearly decaying learning rate."""
    coefficients = torch.zeros(shape, requires_grad=True)
    optimizer = torch.optim.Adam([coefficients])
    for step in range(STEP_COUNT):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEP_COUNT)
        indices = torch.randint(len(samples.truth), (BATCH_SIZE,))
        batch = Samples(*(field[indices] for field in samples))
        loss = L1_WEIGHT * coefficients.abs().sum() - compute_psnr(coefficients, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return coefficients.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path, help=DATA_DIRECTORY_HELP)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fallback", action="store_true", help="fit FALLBACK_COEFFICIENTS")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    samples = record_samples(arguments.data_directory, arguments.seed, arguments.fallback)
    current = FALLBACK_COEFFICIENTS if arguments.fallback else COEFFICIENTS
    coefficients = fit_coefficients(samples, current.shape)
    current_psnr = compute_psnr(torch.from_numpy(current), samples)
    print(f"PSNR in the holes: {current_psnr:.2f} dB current, {compute_psnr(coefficients, samples):.2f} dB fitted")
    print(*FEATURE_NAMES, *["dispersion", "age"] * arguments.fallback)
    for row in torch.atleast_2d(coefficients).tolist():
        print(f"{[round(value, 2) + 0.0 for value in row]},")  # Adding 0.0 turns -0.0 into 0.0.


if __name__ == "__main__":
    main()
