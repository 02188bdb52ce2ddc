"""Train the dirt classifier on synthetic dirt and on marks lifted off real films, over real footage.

    python benchmarks/fit_dirt.py DATA vinpaint/restoration/defects/dirt.json

DATA contains footage/, with undamaged videos, and film/. What benchmarks/restore.py evaluates on is excluded.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from damage import HELD_OUT_VIDEOS, add_dirt, apply_compression, read_frames
from film_marks import HELD_OUT_FILM, add_lifted_dirt, lift_marks

from vinpaint.restoration.defects import DetectorFrame
from vinpaint.restoration.defects.detector import analyze_frames

# A constant whose name ends in `_RANGE` bounds a uniform distribution, and one that ends in `_CHOICES` lists equally
# likely values. Lengths are in pixels.
SOURCE_FRAME_COUNT = 120
SCENE_FRAME_COUNT = 8
FRAME_STEP_CHOICES = (1, 1, 2, 3, 5)
DOWNSCALE_RANGE = (0.5, 1)
UPSCALE_RANGE = (1, 1.5)
MAX_UNSCALED_HEIGHT = 600
LARGE_VIDEO_SCALE = 0.67
SHARPEN_AMOUNT_RANGE = (0, 1.2)
SHARPEN_SIGMA = 1.2
CONTRAST_GAIN_RANGE = (0.8, 1.4)
CONTRAST_PIVOT_LEVEL = 110
SHAKE_SIGMA_CHOICES = (0, 0, 4)
PAN_SPEED_SIGMAS = (12, 2)

ARTICULATED_OBJECT_PROBABILITY = 0.6
OBJECT_COUNT_RANGE = (1, 4)
OBJECT_POSITION_RANGE = (0.2, 0.8)
OBJECT_SPEED_SIGMA_CHOICES = (2, 12)
LIMB_COUNT_RANGE = (4, 9)
LIMB_ORIGIN_SIGMA = 20
SEGMENTS_PER_LIMB = 2
SEGMENT_LENGTH_RANGE = (15, 80)
SEGMENT_LOG_THICKNESS_RANGE = (0.7, 3.4)
SEGMENT_PADDING = 2
SEGMENT_ELLIPSE_LENGTH_RATIO = 1.1
SEGMENT_JOINT_LENGTH_RATIO = 0.9
SEGMENT_BLUR_SIGMA_RANGE = (0.4, 1.3)
SEGMENT_CANVAS_SIDE = 180
TEXTURE_MARGIN = 100
TEXTURE_GAIN_RANGE = (0.2, 1.3)
TEXTURE_OFFSET_RANGE = (-60, 170)
ANGLE_RANGE = (0, 7)
SWING_AMPLITUDE_RANGE = (0, 1)
SWING_RADIANS_PER_FRAME = 0.4

LIFTED_SPOT_COUNT = 20
SHARP_DIRT_PROBABILITY = 0.6
SHARP_SPOT_COUNT_CHOICES = (8, 25, 40)
FAINT_SPOT_COUNT = 45
FAINT_SPOT_SCALE_RANGE = (0.4, 0.8)
FAINT_SPOT_OPACITY_RANGE = (0.45, 1)
TRANSFER_BLUR_SIGMA_RANGE = (0.5, 1.2)
TRANSFER_SHARPEN_AMOUNT_RANGE = (0.3, 1.5)
TRANSFER_SHARPEN_SIGMA = 1.5
GRAIN_PROBABILITY = 0.3
GRAIN_BLUR_SIGMA = 0.6
GRAIN_AMPLITUDE_RANGE = (3, 16)
COMPRESSION_PROBABILITY = 0.4
CRF_RANGE = (16, 28)

MIN_DIRT_COVERAGE = 0.2
MIN_POSITIVE_OVERLAP = 0.4
MAX_NEGATIVE_OVERLAP = 0.05
"""A candidate whose overlap with dirt is between the two limits is ambiguous and omitted."""
UNIT_WEIGHT_VISIBILITY = 200
"""The product of sqrt(area) and contrast at which an example has weight 1."""
EXAMPLE_WEIGHT_LIMITS = (0.6, 4)

HIDDEN_SIZES = (32, 16)
STEP_COUNT = 8000
BATCH_SIZE = 512
MAX_LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05
INPUT_NOISE_SIGMA = 0.05
PRIOR_LOG_ODDS_OFFSET = 0.5
"""The lifted marks raise the rate of dirt by about exp(0.5) over that which the classifier's thresholds assume."""
STORED_DECIMALS = 4


def generate_scenes(video: Path, scene_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield short clips from `video` with random speed, scale, sharpness, contrast, shake and moving objects."""
    frames = read_frames(video, SOURCE_FRAME_COUNT)
    for _ in range(scene_count):
        step = min(rng.choice(FRAME_STEP_CHOICES), len(frames) // SCENE_FRAME_COUNT)
        start = rng.integers(len(frames) - step * (SCENE_FRAME_COUNT - 1))
        scene = augment_frames(frames[start::step][:SCENE_FRAME_COUNT][:: rng.choice([-1, 1])], rng)
        if rng.random() < ARTICULATED_OBJECT_PROBABILITY:
            pan_velocity = rng.normal(0, PAN_SPEED_SIGMAS) * rng.integers(2)
            scene = np.stack(
                [np.roll(frame, (index * pan_velocity).astype(int), (1, 0)) for index, frame in enumerate(scene)]
            )
            for _ in range(rng.integers(*OBJECT_COUNT_RANGE)):
                add_articulated_object(scene, frames[rng.integers(len(frames))], rng)
        yield scene


def augment_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `frames` with random camera shake, scale, sharpening and contrast. The result has even dimensions."""
    scale = rng.choice([1, 1, rng.uniform(*DOWNSCALE_RANGE), rng.uniform(*UPSCALE_RANGE)])
    if frames.shape[1] > MAX_UNSCALED_HEIGHT:
        scale *= LARGE_VIDEO_SCALE
    size = [2 * round(side * scale / 2) for side in frames.shape[2:0:-1]]
    sharpen_amount = rng.choice([0, rng.uniform(*SHARPEN_AMOUNT_RANGE)])
    gain = rng.uniform(*CONTRAST_GAIN_RANGE)
    offset = CONTRAST_PIVOT_LEVEL * (1 - gain)
    shake_sigma = rng.choice(SHAKE_SIGMA_CHOICES)
    results = []
    for frame in frames:
        shifted = np.roll(frame, rng.normal(0, shake_sigma, 2).astype(int), (0, 1))
        resized = cv2.resize(shifted, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
        blurred = cv2.GaussianBlur(resized, (0, 0), SHARPEN_SIGMA)
        results.append(cv2.addWeighted(resized, gain * (1 + sharpen_amount), blurred, -gain * sharpen_amount, offset))
    return np.stack(results)


def add_articulated_object(scene: np.ndarray, texture: np.ndarray, rng: np.random.Generator) -> None:
    """Draw a moving object with swinging limbs, textured from the image `texture`, on `scene` in place.

    Optical flow fails on such motion, which is common in action footage and rare in the training videos.
    """
    height, width = scene.shape[1:3]
    center = rng.uniform(*OBJECT_POSITION_RANGE, 2) * (width, height)
    velocity = rng.normal(0, rng.choice(OBJECT_SPEED_SIGMA_CHOICES), 2)
    for _ in range(rng.integers(*LIMB_COUNT_RANGE)):
        joints = center + rng.normal(0, LIMB_ORIGIN_SIGMA, 2) + np.arange(len(scene))[:, None] * velocity
        for _ in range(SEGMENTS_PER_LIMB):
            add_limb_segment(scene, texture, joints, rng)


def add_limb_segment(scene: np.ndarray, texture: np.ndarray, joints: np.ndarray, rng: np.random.Generator) -> None:
    """Draw an ellipse that swings around the (T, 2) positions `joints`, and move `joints` to its other end."""
    length = rng.integers(*SEGMENT_LENGTH_RANGE)
    thickness = int(np.exp(rng.uniform(*SEGMENT_LOG_THICKNESS_RANGE)))
    y, x = rng.integers(np.array(texture.shape[:2]) - TEXTURE_MARGIN)
    patch = texture[y : y + thickness + 2 * SEGMENT_PADDING, x : x + length + 2 * SEGMENT_PADDING]
    colors = patch * rng.uniform(*TEXTURE_GAIN_RANGE) + rng.uniform(*TEXTURE_OFFSET_RANGE)
    alpha = np.zeros(colors.shape[:2], np.float32)
    center_x = length / 2 + SEGMENT_PADDING
    center_y = thickness / 2 + SEGMENT_PADDING
    cv2.ellipse(alpha, ((center_x, center_y), (length * SEGMENT_ELLIPSE_LENGTH_RATIO, thickness), 0), 1, -1)
    premultiplied = np.dstack([np.clip(colors, 0, 255).astype(np.float32) * alpha[..., None], alpha])

    mean_angle = rng.uniform(*ANGLE_RANGE)
    amplitude = rng.uniform(*SWING_AMPLITUDE_RANGE)
    angles = mean_angle + amplitude * np.sin(
        rng.uniform(*ANGLE_RANGE) + np.arange(len(scene)) * SWING_RADIANS_PER_FRAME
    )
    blur_sigma = rng.uniform(*SEGMENT_BLUR_SIGMA_RANGE)
    max_corner = np.array(scene.shape[2:0:-1]) - SEGMENT_CANVAS_SIDE
    for frame, joint, angle in zip(scene, joints, angles, strict=True):
        corner = np.clip(joint.astype(int) - SEGMENT_CANVAS_SIDE // 2, 0, max_corner).clip(0)
        canvas = frame[corner[1] :, corner[0] :][:SEGMENT_CANVAS_SIDE, :SEGMENT_CANVAS_SIDE]
        cos = np.cos(angle)
        sin = np.sin(angle)
        transform = np.c_[[[cos, -sin], [sin, cos]], joint - corner + np.array([sin, -cos]) * center_y]
        layer = cv2.GaussianBlur(cv2.warpAffine(premultiplied, transform, canvas.shape[1::-1]), (0, 0), blur_sigma)
        canvas[...] = np.clip(canvas * (1 - layer[..., 3:]) + layer[..., :3], 0, 255)
        joint += SEGMENT_JOINT_LENGTH_RATIO * length * np.array([cos, sin])


def degrade_scene(
    scene: np.ndarray, marks: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `scene` with dirt and possibly grain and compression, and the dirt's coverage. `scene` is modified."""
    if rng.random() < SHARP_DIRT_PROBABILITY:
        coverage = add_dirt(scene, rng, rng.choice(SHARP_SPOT_COUNT_CHOICES))
    else:  # Simulates an old transfer: small, faint dirt that is blurred with the image and possibly resharpened.
        scale = rng.uniform(*FAINT_SPOT_SCALE_RANGE)
        coverage = add_dirt(scene, rng, FAINT_SPOT_COUNT, scale, rng.uniform(*FAINT_SPOT_OPACITY_RANGE))
        blur_sigma = rng.uniform(*TRANSFER_BLUR_SIGMA_RANGE)
        sharpen_amount = rng.choice([0, rng.uniform(*TRANSFER_SHARPEN_AMOUNT_RANGE)])
        for frame in scene:
            blurred = cv2.GaussianBlur(frame, (0, 0), blur_sigma)
            low_pass = cv2.GaussianBlur(blurred, (0, 0), TRANSFER_SHARPEN_SIGMA)
            frame[...] = cv2.addWeighted(blurred, 1 + sharpen_amount, low_pass, -sharpen_amount, 0)
    coverage = np.maximum(coverage, add_lifted_dirt(scene, marks, rng, LIFTED_SPOT_COUNT))
    if rng.random() < GRAIN_PROBABILITY:
        noise = rng.standard_normal(scene.shape[:3], np.float32).reshape(-1, scene.shape[2])
        grain = cv2.GaussianBlur(noise, (3, 3), GRAIN_BLUR_SIGMA).reshape(*scene.shape[:3], 1)
        scene = np.clip(scene + rng.uniform(*GRAIN_AMPLITUDE_RANGE) * grain, 0, 255).astype(np.uint8)
    if rng.random() < COMPRESSION_PROBABILITY:
        scene = apply_compression(scene, rng.uniform(*CRF_RANGE))
    return scene, coverage


def extract_examples(scene: np.ndarray, coverage: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a table for each distinct frame of `scene`, with one row per candidate: features, label and weight."""
    frame_index = 0
    frames = (DetectorFrame(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)) for frame in scene)
    for analysis in analyze_frames(frames, lambda features: np.ones(len(features), bool)):
        candidates = analysis.candidates
        dirt_mask = cv2.dilate(coverage[frame_index], np.ones((3, 3), np.uint8)) > MIN_DIRT_COVERAGE
        overlaps = np.array(
            [dirt_mask[tuple(candidates.get_points(index).T)].mean() for index in range(len(candidates.end_offsets))]
        )
        visibility = np.sqrt(candidates.properties[:, 2]) * np.abs(candidates.properties[:, 3])
        weights = np.clip(visibility / UNIT_WEIGHT_VISIBILITY, *EXAMPLE_WEIGHT_LIMITS)
        is_dirt = overlaps > MIN_POSITIVE_OVERLAP
        yield np.c_[candidates.features, is_dirt, weights][is_dirt | (overlaps < MAX_NEGATIVE_OVERLAP)]
        frame_index += analysis.frame_count + analysis.lost_frame_count


def train_classifier(examples: np.ndarray) -> list[dict[str, list]]:
    """Train on the rows of `extract_examples`, and return the layers with the input normalization folded in."""
    torch.manual_seed(0)
    table = torch.tensor(examples, dtype=torch.float32)
    mean = table[:, :-2].mean(0)
    std = table[:, :-2].std(0)
    features = (table[:, :-2] - mean) / std
    labels = table[:, -2]
    weights = table[:, -1]
    layers = [torch.nn.Linear(*sizes) for sizes in pairwise((len(mean), *HIDDEN_SIZES, 1))]
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, MAX_LEARNING_RATE, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        indices = torch.randint(len(table), (BATCH_SIZE,))
        logits = network(features[indices] + INPUT_NOISE_SIGMA * torch.randn(BATCH_SIZE, len(mean)))[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[indices], weights[indices]).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        predictions = network(features)[:, 0] > 0
        is_dirt = labels > 0
        print(
            f"{len(table)} candidates: recall {predictions[is_dirt].float().mean():.1%}, "
            f"false positive rate {predictions[~is_dirt].float().mean():.2%} of {int((~is_dirt).sum())} negatives"
        )
        layers[-1].bias -= PRIOR_LOG_ODDS_OFFSET
        layers[0].weight /= std
        layers[0].bias -= layers[0].weight @ mean
        return [{"weights": round_values(layer.weight), "biases": round_values(layer.bias)} for layer in layers]


def round_values(tensor: torch.Tensor) -> list:
    return tensor.double().round(decimals=STORED_DECIMALS).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--scenes", type=int, default=9, help="number of scenes to generate from each video")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    videos = [video for video in sorted((arguments.data / "footage").iterdir()) if video.name not in HELD_OUT_VIDEOS]
    marks = lift_marks([film for film in sorted((arguments.data / "film").iterdir()) if film.name != HELD_OUT_FILM])
    print(f"{len(marks)} marks lifted", flush=True)
    tables = [
        table
        for video in videos
        for scene in generate_scenes(video, arguments.scenes, rng)
        for table in extract_examples(*degrade_scene(scene, marks, rng))
    ]
    arguments.output.write_text(json.dumps(train_classifier(np.concatenate(tables)), separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
