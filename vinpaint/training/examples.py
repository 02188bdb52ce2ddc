"""Training examples from a scene: render it, add holes, run propagation, and crop short frame sequences."""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.imaging.resampling import downsample_masked
from vinpaint.methods import Window
from vinpaint.methods.networks.inputs import (
    build_network_inputs,
    halve_rect,
    propagate_frame,
    select_propagation_stages,
)
from vinpaint.methods.sltpvi import Sltpvi
from vinpaint.methods.sltpvi.alignment import build_gray_pyramid
from vinpaint.motion.camera import downscale_transform, estimate_camera_motion
from vinpaint.nn.interface import NetworkInputs
from vinpaint.nn.tensor_ops import halve_maps
from vinpaint.training.footage import FootageSampler
from vinpaint.training.layers import Layer, compute_flow_and_depth, render_layers
from vinpaint.training.scene_holes import sample_scene_holes
from vinpaint.training.scenes import SceneGenerator
from vinpaint.utils.geometry import Rect

EXAMPLES_PER_SCENE = 8
_LARGE_SCENE_GROWTH = (24, 48, 80)
"""Added to the frame count, height and width."""
_SYNTHETIC_SCENE_PROBABILITY = 0.55
_FIGURE_SPREAD = 0.17
_LARGE_SCENE_FIGURE_SPREAD = 0.3
_CUT_MISMATCH_THRESHOLD = 0.6
"""Two adjacent frames whose mismatch after camera alignment exceeds this belong to different shots."""
_MAX_SCENE_ATTEMPTS = 4
_THUMBNAIL_DOWNSCALE = 3
_CROP_ALIGNMENT_PX = 4
_CROP_ERROR_OFFSET = 0.01
"""Crops favor the pixels that propagation fills badly, in proportion to their error plus this."""
_FLOW_MARGIN_PX = 16
"""The context around a crop from which the flow of footage is estimated."""


@dataclass(frozen=True)
class ExampleSpec:
    """The dimensions of a scene and of the examples that are cropped from it."""

    scene_shape: tuple[int, int, int]
    """The frame count, height and width."""
    crop_height: int
    crop_width: int
    local_frame_count: int
    non_local_frame_count: int
    is_guided: bool
    """If True, the inputs include the propagated fill and its sources."""
    is_selective: bool = False
    """See `InferenceConfig.selective`."""
    is_large: bool = False

    def enlarge_scene(self) -> Self:
        """Return the spec of a longer scene with a larger hole, whose center is visible only in distant frames."""
        frame_count, height, width = np.add(self.scene_shape, _LARGE_SCENE_GROWTH).tolist()
        return replace(self, scene_shape=(frame_count, height, width), is_large=True)


class Targets(NamedTuple):
    """The ground truth of the L local frames."""

    frames: Tensor
    """(B, L, 3, H, W)."""
    flows: Tensor
    """(B, L, 4, H / 2, W / 2)."""
    depth: Tensor
    """(B, L, 1, H / 2, W / 2)."""
    has_flow: Tensor
    """(B, L, 1, 1, 1): 1 for the frames whose `flows` are valid, otherwise 0."""
    has_depth: Tensor
    """(B, L, 1, 1, 1), likewise."""


class Example(NamedTuple):
    inputs: NetworkInputs
    targets: Targets


class _RenderedScene(NamedTuple):
    layers: list[Layer]
    is_synthetic: bool
    frames: np.ndarray
    """Float32 (T, H, W, 3), quantized to 8 bits."""
    holes: np.ndarray
    camera_transforms: np.ndarray
    """(T, 3, 3), from each frame to the first."""
    has_cut: bool


def generate_examples(
    footage: FootageSampler, spec: ExampleSpec, rng: np.random.Generator, is_validation: bool
) -> list[Example]:
    """Return `EXAMPLES_PER_SCENE` examples of one new scene, each a batch of size 1 on the CPU.

    A validation scene is real footage to which only holes are added.
    """
    frame_count = spec.scene_shape[0]
    for _ in range(_MAX_SCENE_ATTEMPTS):
        scene = _render_scene(footage, spec, rng, is_validation)
        if not scene.has_cut:
            break
    masked_frames = scene.frames * ~scene.holes[..., None]
    origins = np.zeros((frame_count, 2), int)
    window = Window(masked_frames, scene.holes, range(frame_count), origins, scene.camera_transforms, 1)
    aligned_window, masked_indices = Sltpvi(stages=select_propagation_stages(spec.is_guided)).prepare_window(window)

    propagate = cache(partial(propagate_frame, aligned_window, spec.is_selective))
    examples = []
    local_count = spec.local_frame_count
    for anchor_index in rng.choice(masked_indices, EXAMPLES_PER_SCENE).tolist():
        start = int(np.clip(anchor_index - rng.integers(local_count), 0, frame_count - local_count))
        local_indices = range(start, start + local_count)
        crop_weights = scene.holes[anchor_index].astype(np.float64)
        guides = None
        if spec.is_guided:
            guides = {t: propagate(t) for t in local_indices if t in masked_indices}
            fill_slices = guides[anchor_index].candidates.rect.slices
            errors = np.abs(guides[anchor_index].fill - scene.frames[anchor_index][fill_slices]).mean(axis=-1)
            crop_weights[fill_slices] *= errors + _CROP_ERROR_OFFSET
        crop_rect = _sample_crop_rect(crop_weights, spec, rng)
        other_indices = [t for t in range(frame_count) if t not in local_indices]
        non_local_indices = rng.permutation(other_indices)[: spec.non_local_frame_count].tolist()
        inputs = build_network_inputs(aligned_window, crop_rect, local_indices, non_local_indices, guides)
        examples.append(Example(inputs, _crop_targets(scene, local_indices, crop_rect)))
    return examples


def _render_scene(
    footage: FootageSampler, spec: ExampleSpec, rng: np.random.Generator, is_validation: bool
) -> _RenderedScene:
    _, height, width = spec.scene_shape
    figure_spread = _LARGE_SCENE_FIGURE_SPREAD if spec.is_large else _FIGURE_SPREAD
    generator = SceneGenerator(footage, rng, spec.scene_shape, figure_spread)
    is_synthetic = rng.random() < _SYNTHETIC_SCENE_PROBABILITY and not is_validation
    if is_validation:
        layers = generator.generate_footage_scene()
    elif is_synthetic:
        layers = generator.generate_synthetic_scene()
    else:
        layers = generator.generate_composite_scene()
    frames = render_layers(layers, height, width).movedim(1, -1).contiguous().numpy()
    if is_synthetic or len(layers) > 1:
        _add_camera_artifacts(frames, rng)
    frames = np.round(frames.clip(0, 1) * 255) / np.float32(255)
    holes = sample_scene_holes(rng, spec.scene_shape, spec.is_large)
    return _RenderedScene(layers, is_synthetic, frames, holes, *_estimate_camera_transforms(frames, holes))


def _crop_targets(scene: _RenderedScene, local_indices: range, crop_rect: Rect) -> Targets:
    """Return the targets of one example. The scene's first and last frames lack one of their flows."""
    frame_count, height, width = scene.holes.shape
    if scene.is_synthetic:
        geometry = compute_flow_and_depth(scene.layers, local_indices, height, width, halve_rect(crop_rect))
        flows, depth = geometry.split([4, 1], 1)
    else:
        flows = _estimate_flows(scene.frames, local_indices, crop_rect)
        depth = torch.zeros_like(flows[:, :1])
    frames = torch.from_numpy(scene.frames[local_indices][:, *crop_rect.slices]).movedim(-1, 1)
    has_flow = torch.tensor([0 < t < frame_count - 1 for t in local_indices]).float().view(1, -1, 1, 1, 1)
    return Targets(frames[None], flows[None], depth[None], has_flow, torch.full_like(has_flow, scene.is_synthetic))


def _estimate_flows(frames: np.ndarray, local_indices: range, crop_rect: Rect) -> Tensor:
    """Return the flows (L, 4, h / 2, w / 2) in `crop_rect`, estimated from the `frames` without holes."""
    frame_count, height, width, _ = frames.shape
    rect = crop_rect.expand(_FLOW_MARGIN_PX).intersection(Rect(0, 0, width, height))
    indices = np.arange(local_indices.start - 1, local_indices.stop + 1).clip(0, frame_count - 1)
    grays = [cv2.convertScaleAbs(cv2.cvtColor(frames[t][rect.slices], cv2.COLOR_RGB2GRAY), alpha=255) for t in indices]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [
        np.dstack([estimator.calc(grays[t], grays[t + offset], None) for offset in (-1, 1)])  # type: ignore[call-overload]
        for t in range(1, len(grays) - 1)
    ]
    return halve_maps(torch.from_numpy(np.stack(flows)[:, *crop_rect.to_relative(rect).slices]).movedim(-1, 1))


def _add_camera_artifacts(frames: np.ndarray, rng: np.random.Generator) -> None:
    """Add exposure drift, varying blur, sensor noise and JPEG compression to `frames`, in place."""
    gains = 1 + np.cumsum(rng.normal(0, rng.choice([0.0005, 0.004]), len(frames)))
    blur_strength = rng.choice([0.1, 0.5, 0.9])
    blur_variation = rng.choice([0, 0.4])
    noise_std_levels = np.float32(max(rng.uniform(-0.5, 1.5), 0) ** 2)
    jpeg_parameters = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 100))]
    for frame, gain in zip(frames, gains, strict=True):
        sigma_x = 0.1 + blur_strength * abs(rng.normal(0.7, blur_variation))
        blurred = cv2.GaussianBlur(frame, (5, 3), sigma_x, sigmaY=0.1 + blur_strength * 0.6)
        noise = rng.standard_normal((*frame.shape[:2], 1), np.float32) * noise_std_levels
        levels = blurred * np.float32(255 * gain) + noise
        _, jpeg = cv2.imencode(".jpg", levels.clip(0, 255).round().astype(np.uint8), jpeg_parameters)
        frame[:] = np.divide(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.float32(255))  # type: ignore[arg-type]


def _estimate_camera_transforms(frames: np.ndarray, holes: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the (T, 3, 3) affine transforms from each frame to the first, and whether the frames contain a cut."""
    pyramids = []
    for frame, hole in zip(frames, holes, strict=True):
        thumbnail, valid_fraction = downsample_masked(frame, hole, _THUMBNAIL_DOWNSCALE)
        fill_with_membrane(thumbnail, valid_fraction == 0)
        pyramids.append(build_gray_pyramid(thumbnail, np.minimum(2 * valid_fraction, 1)))
    motions = [estimate_camera_motion(later, earlier) for earlier, later in pairwise(pyramids)]
    affines = [downscale_transform(motion.affine, 1 / _THUMBNAIL_DOWNSCALE) for motion in motions]
    transforms = np.stack(list(accumulate(affines, np.matmul, initial=np.eye(3))))
    return transforms, any(motion.mismatch > _CUT_MISMATCH_THRESHOLD for motion in motions)


def _sample_crop_rect(weights: np.ndarray, spec: ExampleSpec, rng: np.random.Generator) -> Rect:
    """Return a rectangle of the crop size, centered on the midpoint of two pixels drawn with `weights` (H, W)."""
    points = rng.choice(np.argwhere(weights), 2, p=weights[weights > 0] / weights.sum())
    crop_shape = np.array([spec.crop_height, spec.crop_width])
    center = points.mean(axis=0).astype(int)
    origin = np.clip(center - crop_shape // 2, 0, weights.shape - crop_shape)
    y, x = (origin // _CROP_ALIGNMENT_PX * _CROP_ALIGNMENT_PX).tolist()
    return Rect(x, y, spec.crop_width, spec.crop_height)
