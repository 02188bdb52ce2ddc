"""Three frames without an overlay, but with hard negatives: signs, print, highlights and letterbox bars."""

from dataclasses import dataclass

import cv2
import numpy as np

from vinpaint.training.priors.degradation import sharpen_frames
from vinpaint.training.priors.fonts import FontSet
from vinpaint.training.priors.images import TrainingImages, generate_cartoon
from vinpaint.training.priors.sampler import Sampler
from vinpaint.training.priors.sprites import (
    ALPHA_PLANE,
    blend_sprite,
    blur_sprite,
    generate_label,
    generate_logo,
    warp_sprite,
)

_MARGIN_PX = 24
_MIN_VISIBLE_MOTION_PX = 2.0
"""From this camera motion on, text that moves with the scene can be told from an overlay by its motion alone."""


@dataclass(frozen=True)
class BackgroundGenerator:
    """Generates uint8 RGB frames of `height` by `width`."""

    sampler: Sampler
    images: TrainingImages
    fonts: FontSet
    height: int
    width: int

    def generate_frames(self) -> list[np.ndarray]:
        """Return the earlier, the current and the later frame, as separate, writable arrays."""
        sampler = self.sampler
        is_filmed = bool(self.images.sequences) and sampler.draw_bool(0.3)
        frames = self._crop_sequence() if is_filmed else self._animate_image()
        if sampler.draw_bool(0.18):  # Sharpness alone must not indicate an overlay.
            frames = sharpen_frames(sampler, frames)
        for index in sampler.draw_weighted({(): 0.92, (0,): 0.025, (2,): 0.025, (0, 2): 0.03}):  # Cuts.
            frames[index] = self._crop_images([self.images.draw_image(sampler)], 0)[0]
        if sampler.draw_bool(0.14):
            frames = self._imitate_temporal_mean(frames)
        if sampler.draw_bool(0.08):
            self._blur_rectangle(frames[1])
            frames = [frames[1].copy() for _ in frames]
        if sampler.draw_bool(0.06):
            frames = [cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB) for frame in frames]
        if sampler.draw_bool(0.14):
            self._paint_black_bars(frames)
        return frames

    def _imitate_temporal_mean(self, frames: list[np.ndarray]) -> list[np.ndarray]:
        """Blur the middle frame as a mean over seconds does, and often displace the others by as much motion."""
        sampler = self.sampler
        kernel_size = np.array([sampler.draw_size(1, 60), sampler.draw_size(1, 12)])
        if sampler.draw_bool(0.25):
            kernel_size = kernel_size[::-1]
        mean = cv2.blur(cv2.addWeighted(frames[0], 0.5, frames[2], 0.5, 0), kernel_size.tolist())
        shift = (kernel_size - 1) * sampler.draw_item((0, 0.5, -0.5, 1.5, -1.5))
        earlier, later = (
            cv2.warpAffine(frame, np.c_[np.eye(2), offset.round()], mean.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
            for frame, offset in ((frames[0], -shift), (frames[2], shift))
        )
        return [earlier, mean, later]

    def _crop_sequence(self) -> list[np.ndarray]:
        sequence = self.sampler.draw_item(self.images.sequences)
        last_index = len(sequence) - 1
        gap = min(self.sampler.draw_item((1, 2, 2, 2, 3, 5)), last_index // 2)
        index = self.sampler.draw_int(gap, last_index - gap)
        gap *= self.sampler.draw_sign()
        return self._crop_images([sequence[index - gap], sequence[index], sequence[index + gap]], 0)

    def _crop_images(self, images: list[np.ndarray], margin_px: int) -> list[np.ndarray]:
        """Apply one random crop, scale, mirroring and tone curve to all `images`."""
        sampler = self.sampler
        size = np.array([self.width, self.height]) + 2 * margin_px
        source_size = np.array(images[0].shape[1::-1])
        scale = max(sampler.draw_log_uniform(0.8, 1.7), 0.75 * (size / source_size).max())
        if sampler.draw_bool(0.33):  # Dense, sharp detail, as in a downscaled HD frame.
            source_size = np.ceil(source_size * sampler.draw_float(0.45, 0.9)).astype(int)
            images = [cv2.resize(image, source_size.tolist(), interpolation=cv2.INTER_AREA) for image in images]
            scale = 1
        offset = (sampler.rng.random(2) * (size - scale * source_size)).round()
        matrix = np.array([[scale, 0, offset[0]], [0, scale, offset[1]]])
        if sampler.draw_bool(0.3):
            matrix[0] = -scale, 0, size[0] - offset[0]
        gain = sampler.draw_item((1, 1, sampler.draw_float(0.25, 1.4)))
        black_level = sampler.draw_item((0, 0, 0, sampler.draw_float(0, 60)))
        tone_curve = 255 * np.linspace(0, 1, 256) ** sampler.draw_log_uniform(0.75, 1.35) * gain + black_level
        table = tone_curve.clip(0, 255).round().astype(np.uint8)
        return [
            cv2.LUT(cv2.warpAffine(image, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT), table)
            for image in images
        ]

    def _animate_image(self) -> list[np.ndarray]:
        """Film a still image with a fixed or moving camera, and maybe move a part of it independently."""
        sampler = self.sampler
        image = generate_cartoon(sampler) if sampler.draw_bool(0.08) else self.images.draw_image(sampler)
        if sampler.draw_bool(0.12):
            image = cv2.transpose(image)
        if sampler.draw_bool(0.15):
            image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        (scene,) = self._crop_images([image], _MARGIN_PX)
        speed_px = 0.0 if sampler.draw_bool(0.45) else sampler.draw_log_uniform(0.3, 30)
        if sampler.draw_bool(0.4 if speed_px > _MIN_VISIBLE_MOTION_PX else 0.33):
            for _ in range(sampler.draw_int(1, 3)):
                self._paint_sign(scene, is_frontal=speed_px > _MIN_VISIBLE_MOTION_PX and sampler.draw_bool(0.5))
        if sampler.draw_bool(0.22):
            self._paint_highlights(scene)
        frames = self._move_scene(scene, speed_px)
        if sampler.draw_bool(0.45):
            self._move_foreground(scene, frames)
        return frames

    def _move_scene(self, scene: np.ndarray, speed_px: float) -> list[np.ndarray]:
        sampler = self.sampler
        velocity = sampler.rng.normal(0, (1, 0.5))
        velocity *= speed_px / np.linalg.norm(velocity)
        roll, zoom = sampler.rng.normal(0, (0.03, 0.0006)) * speed_px
        center = scene.shape[1] / 2, scene.shape[0] / 2
        phase = sampler.rng.random(2) * bool(speed_px)  # Interpolation blurs all three frames alike.
        frames = []
        for time in (-sampler.draw_float(0.7, 1.3), 0, 1):
            matrix: np.ndarray = cv2.getRotationMatrix2D(center, time * roll, 1 + time * zoom)
            matrix[:, 2] += time * velocity + phase - _MARGIN_PX
            frames.append(cv2.warpAffine(scene, matrix, (self.width, self.height), borderMode=cv2.BORDER_REFLECT))
        return frames

    def _move_foreground(self, scene: np.ndarray, frames: list[np.ndarray]) -> None:
        """Move a blob of `scene` across `frames`. It may carry print, as a shirt does."""
        sampler = self.sampler
        center = (sampler.rng.random(2) * scene.shape[1::-1]).tolist()
        mask = np.zeros(scene.shape[:2], np.uint8)
        cv2.fillPoly(mask, [sampler.draw_polygon(center, sampler.draw_log_uniform(50, 170))], (255,))
        velocity = sampler.rng.normal(0, sampler.draw_log_uniform(1.5, 10), 2).clip(-_MARGIN_PX, _MARGIN_PX)
        if sampler.draw_bool(0.45):
            self._paint_sign(scene, is_frontal=False, center=center)
        for time, frame in enumerate(frames, -1):
            top, left = (_MARGIN_PX + time * velocity.round()).astype(int)
            region = slice(top, top + self.height), slice(left, left + self.width)
            cv2.copyTo(scene[region], mask[region], frame)

    def _paint_sign(self, scene: np.ndarray, *, is_frontal: bool, center: list[float] | None = None) -> None:
        """Paint text or a logo that belongs to `scene`: unless `is_frontal`, in perspective and unevenly lit."""
        sampler = self.sampler
        size_px = sampler.draw_size(9, 56)
        if sampler.draw_bool(0.25):
            sprite = generate_logo(sampler, self.fonts, size_px)
        else:
            sprite = generate_label(sampler, self.fonts, size_px, sampler.draw_float(1.5, 7), 0.55)
        if not is_frontal:
            angle_degrees = sampler.draw_sign() * sampler.draw_log_uniform(1, 30)
            sprite = warp_sprite(sampler, sprite, angle_degrees, sampler.draw_item((0.06, 0.2, 0.2)))
            self._light_sprite(sprite, scene)
            if sampler.draw_bool(0.6):
                sprite = blur_sprite(sprite, sampler.draw_float(0.3, 1.1))
        x, y = center or (sampler.rng.random(2) * scene.shape[1::-1]).tolist()
        opacity = min(sampler.draw_float(0.7, 1.6), 1)
        blend_sprite(scene, sprite, round(x - sprite.shape[2] / 2), round(y - sprite.shape[1] / 2), opacity)

    def _light_sprite(self, sprite: np.ndarray, scene: np.ndarray) -> None:
        """Light `sprite` unevenly, in place, and compress its colors into the range of each channel of `scene`."""
        sampler = self.sampler
        black, white = np.percentile(scene[::8, ::8], (2, 99), (0, 1)).astype(np.float32)[..., None, None]
        lighting = sampler.rng.uniform(0.65, 1, (2, 4)).astype(np.float32) * sampler.draw_float(0.7, 1.1)
        gain = cv2.resize(lighting, sprite.shape[:0:-1]) * (white - black) / 255
        sprite[:ALPHA_PLANE] = gain * sprite[:ALPHA_PLANE] + black * sprite[ALPHA_PLANE]

    def _paint_highlights(self, scene: np.ndarray) -> None:
        """Paint small bright shapes, like lamps, reflections and distant birds."""
        sampler = self.sampler
        color = sampler.draw_color(0.75).tolist()
        for _ in range(sampler.draw_size(1, 14)):
            center = (sampler.rng.random(2) * scene.shape[1::-1]).tolist()
            cv2.fillPoly(scene, [sampler.draw_polygon(center, sampler.draw_log_uniform(1, 9))], color, cv2.LINE_AA)

    def _blur_rectangle(self, frame: np.ndarray) -> None:
        """Imitate the fill of a removed overlay, which the output check must not detect."""
        sampler = self.sampler
        top = sampler.draw_int(0, self.height - 1)
        left = sampler.draw_int(0, self.width // 2)
        region = frame[top : top + sampler.draw_size(12, 80), left : left + sampler.draw_size(40, self.width + 40)]
        region[:] = cv2.blur(region, (sampler.draw_size(3, 25), sampler.draw_size(3, 25)))

    def _paint_black_bars(self, frames: list[np.ndarray]) -> None:
        axis = int(self.sampler.draw_bool(0.35))
        extent = frames[0].shape[axis]
        first_px = round(extent * self.sampler.draw_float(0.02, 0.24))
        second_px = self.sampler.draw_item((first_px, first_px, 0))
        if self.sampler.draw_bool(0.5):
            first_px, second_px = second_px, first_px
        level = self.sampler.draw_item((0, 0, 16))
        for frame in frames:
            lines = frame.swapaxes(0, axis)
            lines[:first_px] = level
            lines[extent - second_px :] = level
