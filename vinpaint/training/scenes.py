"""Random layered scenes: a moving camera, a background with parallax, occluders, walking figures and subjects.

Lengths are in pixels, angles in radians and time in frames. A seed reproduces a scene only while the order of the
random draws is unchanged.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch

from vinpaint.training.footage import FootageSampler
from vinpaint.training.layers import Layer
from vinpaint.training.scene_textures import (
    crop_texture,
    draw_body,
    draw_bust,
    draw_limbs,
    generate_clothing,
    generate_value_noise,
)

_CAMERA_MOTION_PROBABILITY = 0.55
_SUBJECT_PROBABILITIES = {False: 0.65, True: 0.3}
"""Of a subject in a synthetic scene, by whether the camera moves."""
_FOOTAGE_SCALE_PROBABILITIES = (0.45, 0.55)
"""Of footage near its native scale, and of footage reduced to about half."""
_PAN_MARGIN_FRACTION = 0.4
"""The extra width and height of a footage crop that is panned."""
_OCCLUDER_COUNT_PROBABILITIES = (0.7, 0.24, 0.06)
"""Of 0, 1 and 2 occluders."""
_FIGURE_COUNT_PROBABILITIES = (0.35, 0.52, 0.13)
"""Of 0, 1 and 2 figures."""
_LIMBS_PROBABILITY = 0.75
_WAVE_COUNT = 3
_MAX_STRAIN = 0.6
"""The limit on the sum of |amplitude| |wave vector|, which keeps a deformation invertible."""
_NOISE_KERNEL_RADIUS_FRAMES = 40
_MIN_PAN_DISTANCE_PX = 1e-6


class _Deformation(NamedTuple):
    amplitudes: np.ndarray
    """(T, _WAVE_COUNT, 2)."""
    min_wavelength_px: float
    max_wavelength_px: float


class SceneGenerator:
    """Generates the layers of one scene. The constructor draws the camera motion, which all layers share.

    Args:
        scene_shape: The frame count, height and width.
        figure_spread: The standard deviation of a figure's offset from the center, as a fraction of the frame size.
    """

    def __init__(
        self,
        footage: FootageSampler,
        rng: np.random.Generator,
        scene_shape: tuple[int, int, int],
        figure_spread: float,
    ) -> None:
        self._footage = footage
        self._rng = rng
        self._figure_spread = figure_spread
        self._frame_count, self._height, self._width = scene_shape
        self._times = np.arange(self._frame_count) - self._frame_count / 2

        is_moving = rng.random() < _CAMERA_MOTION_PROBABILITY
        self._is_camera_moving = is_moving
        heading = rng.normal(0, 0.3) + math.pi * rng.integers(2)
        speeds = is_moving * self._sample_log_uniform(0.4, 14) * np.exp(self._sample_smooth_noise(0.25, 12))
        positions = np.cumsum(speeds[:, None] * (math.cos(heading), math.sin(heading)), axis=0)
        self._camera_path = positions - positions[len(positions) // 2]
        self._camera_shake = is_moving * self._sample_jitter(std_range=(0.3, 6), correlation_range=(1, 6))
        self._camera_roll = is_moving * self._sample_smooth_noise(self._sample_log_uniform(0.001, 0.02), 5)
        self._camera_log_zoom = is_moving * rng.normal(0, 0.004) * self._times

    def generate_footage_scene(self) -> list[Layer]:
        """Return real footage, changed only by scaling."""
        return [self._create_footage_layer(max_stride=1, pan_factor=0)]

    def generate_composite_scene(self) -> list[Layer]:
        """Return real footage with, each at random, a higher speed, added camera motion and a figure."""
        max_stride = int(self._rng.integers(1, 4))
        pan_factor = int(self._rng.choice([0, 1]))
        background = self._create_footage_layer(max_stride, pan_factor)
        return [background, *self._create_figures(self._rng.choice(2))]

    def generate_synthetic_scene(self) -> list[Layer]:
        """Return layers of static textures, back to front, whose flow and depth are therefore known exactly."""
        occluder_count = self._rng.choice(3, p=_OCCLUDER_COUNT_PROBABILITIES)
        occluders = [self._create_occluder_layer() for _ in range(occluder_count)]
        background = self._create_background_layer()
        figures = self._create_figures(self._rng.choice(3, p=_FIGURE_COUNT_PROBABILITIES))
        has_subject = self._rng.random() < _SUBJECT_PROBABILITIES[self._is_camera_moving]
        subjects = [self._create_subject_layer()] if has_subject else []
        return sorted([background, *occluders, *figures, *subjects], key=lambda layer: layer.inverse_depth)

    def _create_footage_layer(self, max_stride: int, pan_factor: int) -> Layer:
        """Return a layer of real frames. `pan_factor` is 1 to add the camera motion, and 0 to omit it."""
        scale_choices = [self._sample_log_uniform(1, 1.3), self._sample_log_uniform(1.6, 2.2)]
        scale = self._rng.choice(scale_choices, p=_FOOTAGE_SCALE_PROBABILITIES)
        frame_size = np.array([self._height, self._width])
        crop_size = (frame_size * scale * (1 + _PAN_MARGIN_FRACTION * pan_factor)).astype(int).tolist()
        frames = self._footage.sample_sequence(self._rng, self._frame_count, max_stride, *crop_size)
        scale = min(scale, max(float((frames.shape[1:3] / frame_size).min()), 1))
        max_pan_px = max(frames.shape[2] / scale - self._width, 0) / 2
        path_scale = min(max_pan_px / (np.abs(self._camera_path).max() + _MIN_PAN_DISTANCE_PX), 1)
        path = self._camera_path * path_scale + self._camera_shake
        angles = pan_factor * self._camera_roll
        scales = np.full(self._frame_count, scale)
        return self._create_layer(frames, -pan_factor * path, angles, scales, 0, None, is_tiled=True)

    def _create_background_layer(self) -> Layer:
        """Return an opaque layer whose deformation is proportional to the camera's position, as parallax is."""
        scales = self._sample_log_uniform(0.6, 1.9) * np.exp(self._camera_log_zoom)
        parallax_gains = self._rng.normal(0, self._sample_log_uniform(0.01, 0.15), (_WAVE_COUNT, 1))
        parallax = _Deformation(self._camera_path[:, None] * parallax_gains, 150, 900)
        path = -self._camera_path - self._camera_shake
        texture = self._sample_detailed_texture()[None]
        return self._create_layer(texture, path, self._camera_roll, scales, 0, parallax, is_tiled=True)

    def _create_occluder_layer(self) -> Layer:
        """Return a partly transparent layer that resembles foliage, poles or a wall and passes the background."""
        colors = self._sample_detailed_texture()
        height, width = colors.shape[:2]
        foliage_grid = (self._sample_log_uniform(4, 40),) * 2
        pole_grid = (2, self._sample_log_uniform(6, 30))
        wall_grid = (self._sample_log_uniform(2, 5), 2)
        grid_shape = (foliage_grid, pole_grid, wall_grid)[self._rng.integers(3)]
        coarse_noise = generate_value_noise(self._rng, grid_shape, height, width)
        fine_noise = generate_value_noise(self._rng, (60, 60), height, width)
        noise = coarse_noise + fine_noise * self._sample_log_uniform(0.01, 0.5)
        transparent_fraction = self._rng.uniform(0.55, 0.92)
        alpha = (noise > np.quantile(noise[::4, ::4], transparent_fraction)).astype(np.float32)
        texture = np.dstack([colors, self._blur_alpha(alpha)])[None]
        inverse_depth = self._rng.uniform(0.25, 1)
        path = -self._camera_path * (1 + 1.2 * inverse_depth**2) - self._camera_shake
        wind = _Deformation(self._sample_oscillation() * self._sample_log_uniform(0.1, 4), 100, 400)
        scales = 1.6 * np.exp(self._camera_log_zoom * (1 + inverse_depth))
        return self._create_layer(texture, path, self._camera_roll, scales, inverse_depth, wind, is_tiled=True)

    def _create_subject_layer(self) -> Layer:
        """Return a large part of a photograph that sways and deforms in place, as a person who talks or works does."""
        rng = self._rng
        alpha = self._blur_alpha(draw_bust(rng) if rng.integers(2) else draw_body(rng))
        texture = np.dstack([crop_texture(rng, self._sample_detailed_texture()), alpha])[None]
        center = rng.normal(0, 1.3 * self._figure_spread, 2) * (self._width, self._height)
        path = center + self._sample_jitter(std_range=(1, 25), correlation_range=(3, 12)) - self._camera_shake
        angles = rng.normal(0, 0.3) + self._sample_smooth_noise(self._sample_log_uniform(0.005, 0.15), 6)
        scales = self._sample_log_uniform(0.6, 1.6) * np.exp(self._sample_smooth_noise(0.02, 8))
        deformation = _Deformation(self._sample_oscillation() * self._sample_log_uniform(0.3, 8), 70, 350)
        return self._create_layer(texture, path, angles, scales, rng.uniform(0.5, 0.9), deformation, is_tiled=False)

    def _create_figures(self, figure_count: int) -> list[Layer]:
        return [layer for _ in range(figure_count) for layer in self._create_figure_layers()]

    def _create_figure_layers(self) -> list[Layer]:
        """Return a body and, with `_LIMBS_PROBABILITY`, two sets of limbs that swing in opposite phase.

        The path omits the camera's path, as if the camera followed the figure.
        """
        rng = self._rng
        gait_rate = self._sample_log_uniform(0.12, 0.6)
        velocity = rng.normal(0, self._sample_log_uniform(0.3, 8), 2) * (1, 0.3)
        drift = self._sample_jitter(std_range=(1, 14), correlation_range=(3, 12))
        center = rng.normal(0, self._figure_spread, 2) * (self._width, self._height)
        path = center + self._times[:, None] * velocity + drift - self._camera_shake
        path[:, 1] += self._sample_log_uniform(0.2, 4) * np.sin(2 * gait_rate * self._times)
        body_angles = rng.normal(0, 0.3) + self._sample_smooth_noise(self._sample_log_uniform(0.01, 0.2), 8)
        scales = self._sample_log_uniform(0.8, 2.6) * np.exp(rng.normal(0, 0.008) * self._times)
        inverse_depth = rng.uniform(0.6, 0.9)
        source_texture = self._sample_detailed_texture()
        swing_angles = self._sample_log_uniform(0.1, 0.6) * np.sin(gait_rate * self._times + rng.uniform(0, math.tau))
        layers = []
        for swing_sign in (-1, 0, 1) if rng.random() < _LIMBS_PROBABILITY else (0,):
            alpha = self._blur_alpha(draw_limbs(rng) if swing_sign else draw_body(rng))
            texture = np.dstack([generate_clothing(rng, source_texture), alpha])[None]
            deformation = _Deformation(self._sample_oscillation() * self._sample_log_uniform(0.5, 12), 80, 350)
            angles = body_angles + swing_sign * swing_angles
            layers.append(self._create_layer(texture, path, angles, scales, inverse_depth, deformation, is_tiled=False))
        return layers

    def _create_layer(
        self,
        texture: np.ndarray,
        path: np.ndarray,
        angles: np.ndarray,
        scales: np.ndarray,
        inverse_depth: float,
        deformation: _Deformation | None,
        is_tiled: bool,
    ) -> Layer:
        """Return a layer, with `deformation` reduced to at most `_MAX_STRAIN`.

        Args:
            texture: (1 or T, h, w, 3 or 4).
            path: (T, 2), the position of the texture's center in each frame.
            angles: (T,), the rotation in each frame.
            scales: (T,), texture pixels per frame pixel.
        """
        if deformation is None:
            deformation = _Deformation(np.zeros((self._frame_count, _WAVE_COUNT, 2)), 1, 1)
        amplitudes, min_wavelength_px, max_wavelength_px = deformation
        wavelengths = [self._sample_log_uniform(min_wavelength_px, max_wavelength_px) for _ in range(_WAVE_COUNT)]
        wavenumbers = math.tau / np.array(wavelengths)
        directions, phases = self._rng.uniform(0, math.tau, (2, _WAVE_COUNT))
        waves = np.stack([wavenumbers * np.cos(directions), wavenumbers * np.sin(directions), phases], 1)
        strain = (np.linalg.norm(amplitudes, axis=2) @ wavenumbers).max()
        amplitudes = amplitudes / max(strain / _MAX_STRAIN, 1)
        cosines = scales * np.cos(angles)
        sines = scales * np.sin(angles)
        linear_maps = np.stack([cosines, sines, -sines, cosines], 1).reshape(-1, 2, 2)
        affines = np.dstack([linear_maps, -linear_maps @ path[..., None]])
        return Layer(
            texture=_convert_to_tensor(texture.transpose(0, 3, 1, 2)),
            affines=_convert_to_tensor(affines),
            waves=_convert_to_tensor(waves),
            wave_amplitudes=_convert_to_tensor(amplitudes),
            inverse_depth=inverse_depth,
            is_tiled=is_tiled,
        )

    def _sample_detailed_texture(self) -> np.ndarray:
        """Return the one of two random textures with larger gradients, since much footage is mostly sky or wall."""
        candidates = [self._footage.sample_texture(self._rng) for _ in range(2)]
        texture = max(candidates, key=lambda image: np.abs(np.diff(image[::4, ::4, 1])).sum() / image.size)
        return cv2.flip(texture, 1) if self._rng.integers(2) else texture

    def _blur_alpha(self, alpha: np.ndarray) -> np.ndarray:
        sigma_x = self._sample_log_uniform(0.7, 3)
        sigma_y = self._sample_log_uniform(0.7, 1.5)
        return cv2.GaussianBlur(alpha, (0, 0), sigma_x, sigmaY=sigma_y)

    def _sample_oscillation(self) -> np.ndarray:
        """Return (T, _WAVE_COUNT, 2) sinusoids of unit amplitude, with random rates and phases."""
        rates = self._rng.uniform(0.05, 0.5, (_WAVE_COUNT, 2))
        phases = self._rng.uniform(0, math.tau, (_WAVE_COUNT, 2))
        return np.sin(self._times[:, None, None] * rates + phases)

    def _sample_jitter(self, std_range: tuple[float, float], correlation_range: tuple[float, float]) -> np.ndarray:
        """Return (T, 2) smooth noise. Each axis draws its own parameters log-uniformly from the two ranges."""
        axes = []
        for _ in range(2):
            std = self._sample_log_uniform(*std_range)
            axes.append(self._sample_smooth_noise(std, self._sample_log_uniform(*correlation_range)))
        return np.stack(axes, 1)

    def _sample_smooth_noise(self, std: float, correlation_frames: float) -> np.ndarray:
        """Return (T,) noise of standard deviation `std`, filtered by a Gaussian with sigma `correlation_frames`."""
        radius = _NOISE_KERNEL_RADIUS_FRAMES
        kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / correlation_frames) ** 2)
        white_noise = self._rng.normal(0, std, self._frame_count + 2 * radius)
        return np.convolve(white_noise, kernel / np.linalg.norm(kernel), "valid")

    def _sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self._rng.uniform(math.log(low), math.log(high)))


def _convert_to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(array, dtype=torch.float32)
