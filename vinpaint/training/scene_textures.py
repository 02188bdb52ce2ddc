"""Random colors and silhouettes for the figures of training scenes."""

import math

import cv2
import numpy as np

_FIGURE_TEXTURE_SIDE_PX = 320
_PHOTOGRAPHIC_CLOTHING_PROBABILITY = 0.5


def crop_texture(rng: np.random.Generator, texture: np.ndarray) -> np.ndarray:
    """Return a random crop of `texture` with the size of a silhouette. A smaller texture is reflected."""
    side = _FIGURE_TEXTURE_SIDE_PX
    offset = -rng.random(2) * np.maximum(np.array(texture.shape[1::-1]) - side, 0) // 1
    return cv2.warpAffine(texture, np.c_[np.eye(2), offset], (side, side), borderMode=cv2.BORDER_REFLECT)


def generate_clothing(rng: np.random.Generator, texture: np.ndarray) -> np.ndarray:
    """Return a crop of `texture`, or its detail over regions of three random colors."""
    crop = crop_texture(rng, texture)
    if rng.random() < _PHOTOGRAPHIC_CLOTHING_PROBABILITY:
        return crop
    palette = (rng.uniform(0.05, 0.8, (3, 1)) + rng.normal(0, 0.1, (3, 3))).astype(np.float32)
    noise = generate_value_noise(rng, (int(rng.integers(2, 10)),) * 2, *crop.shape[:2])
    palette_indices = np.digitize(noise, np.sort(rng.normal(0, 1.5, 2)))
    detail = crop - np.array(cv2.mean(crop)[:3], np.float32)
    return np.clip(cv2.blur(palette[palette_indices], (2, 2)) + detail * rng.uniform(0.3, 1), 0, 1)


def generate_value_noise(
    rng: np.random.Generator, grid_shape: tuple[float, ...], height: int, width: int
) -> np.ndarray:
    """Return standard normal noise of `grid_shape`, upsampled bicubically to (`height`, `width`)."""
    grid = rng.normal(0, 1, [int(length) for length in grid_shape]).astype(np.float32)
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def draw_body(rng: np.random.Generator) -> np.ndarray:
    """Return the alpha of two to six overlapping ellipses."""
    alpha = np.zeros((_FIGURE_TEXTURE_SIDE_PX, _FIGURE_TEXTURE_SIDE_PX), np.float32)
    center_std = rng.uniform(8, 45, 2)
    for _ in range(rng.integers(2, 7)):
        center = (rng.normal(0, center_std).clip(-75, 55) + _FIGURE_TEXTURE_SIDE_PX / 2).astype(int).tolist()
        semi_axes = rng.integers((12, 25), (50, 80)).tolist()
        cv2.ellipse(alpha, center, semi_axes, rng.uniform(0, 180), 0, 360, 1, cv2.FILLED)
    return alpha


def draw_limbs(rng: np.random.Generator) -> np.ndarray:
    """Return the alpha of one to three limbs of two segments each, most of which point downward."""
    alpha = np.zeros((_FIGURE_TEXTURE_SIDE_PX, _FIGURE_TEXTURE_SIDE_PX), np.float32)
    for _ in range(rng.integers(1, 4)):
        headings = math.pi / 2 + rng.normal(0, rng.choice([0.2, 1.5])) + np.cumsum(rng.normal(0, 0.3, 2))
        segments = np.stack([np.cos(headings), np.sin(headings)], 1) * rng.uniform(35, 62)
        root = rng.uniform(-1, 1, 2) * (30, 15) + _FIGURE_TEXTURE_SIDE_PX / 2
        joints = np.cumsum([root, *segments], axis=0)
        cv2.polylines(alpha, [joints.astype(np.int32)], False, 1, int(rng.integers(4, 28)))
    return alpha


def draw_bust(rng: np.random.Generator) -> np.ndarray:
    """Return the alpha of a head, a neck and a torso."""
    alpha = np.zeros((_FIGURE_TEXTURE_SIDE_PX, _FIGURE_TEXTURE_SIDE_PX), np.float32)
    middle = _FIGURE_TEXTURE_SIDE_PX // 2
    head_radius = int(rng.integers(22, 52))
    head_center = middle + int(rng.integers(-12, 12)), middle - head_radius
    torso_axes = int(head_radius * rng.uniform(1.8, 2.8)), middle // 2 - 8
    cv2.ellipse(alpha, head_center, (head_radius, head_radius * 5 // 4), rng.normal(0, 10), 0, 360, 1, cv2.FILLED)
    cv2.line(alpha, head_center, (middle, middle + head_radius), 1, head_radius)
    cv2.ellipse(alpha, (middle, middle * 3 // 2), torso_axes, 0, 0, 360, 1, cv2.FILLED)
    return alpha
