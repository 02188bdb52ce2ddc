"""Captions, panels and logos as sprites.

A sprite is float32 (5, H, W): premultiplied RGB in [0, 255], alpha, and the coverage of text.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from vinpaint.training.priors.fonts import FontSet, generate_text, render_text
from vinpaint.training.priors.sampler import Sampler

ALPHA_PLANE = 3
TEXT_PLANE = 4
_DARK_INTENSITY = 90


def create_sprite(
    coverage: np.ndarray, color: np.ndarray, opacity: float = 1.0, *, is_text: bool = False
) -> np.ndarray:
    """Return a sprite of `color`, which is (3,) or broadcasts to (3, H, W), where `coverage`, (H, W), is set."""
    sprite = np.zeros((5, *coverage.shape), np.float32)
    sprite[ALPHA_PLANE] = coverage * opacity
    sprite[:ALPHA_PLANE] = sprite[ALPHA_PLANE] * (color[:, None, None] if color.ndim == 1 else color)
    if is_text:
        sprite[TEXT_PLANE] = coverage
    return sprite


def find_overlap(
    target_shape: tuple[int, ...], sprite: np.ndarray, x: int, y: int
) -> tuple[tuple[slice, slice], np.ndarray]:
    """Return the rows and columns of a target that `sprite` covers from corner (`x`, `y`), and that part of it."""
    top = min(max(y, 0), target_shape[0])
    left = min(max(x, 0), target_shape[1])
    height = max(min(y + sprite.shape[1], target_shape[0]) - top, 0)
    width = max(min(x + sprite.shape[2], target_shape[1]) - left, 0)
    visible = sprite[:, max(-y, 0) :, max(-x, 0) :][:, :height, :width]
    return (slice(top, top + height), slice(left, left + width)), visible


def paste_sprite(target: np.ndarray, sprite: np.ndarray, x: int = 0, y: int = 0) -> None:
    """Composite `sprite` over the sprite `target`, in place, with its top-left corner at (`x`, `y`)."""
    (rows, columns), visible = find_overlap(target.shape[1:], sprite, x, y)
    region = target[:, rows, columns]
    region *= 1 - visible[ALPHA_PLANE]
    region += visible


def blend_sprite(image: np.ndarray, sprite: np.ndarray, x: int, y: int, opacity: float = 1.0) -> None:
    """Composite `sprite` over the uint8 `image`, (H, W, 3), in place, with its top-left corner at (`x`, `y`)."""
    region, visible = find_overlap(image.shape, sprite, x, y)
    transmission = 1 - opacity * visible[ALPHA_PLANE]
    for channel in range(3):
        plane = image[(*region, channel)]
        plane[:] = (plane * transmission + opacity * visible[channel] + 0.5).clip(0, 255)


def warp_sprite(sampler: Sampler, sprite: np.ndarray, angle_degrees: float, distortion: float = 0.0) -> np.ndarray:
    """Rotate `sprite`, and move each corner at random by about `distortion` times its shorter side."""
    height, width = sprite.shape[1:]
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    displaced = corners + sampler.rng.uniform(-distortion, distortion, corners.shape) * min(height, width)
    rotated = displaced @ cv2.getRotationMatrix2D((0, 0), angle_degrees, 1)[:, :2]
    rotated -= rotated.min(0)
    matrix = cv2.getPerspectiveTransform(corners, rotated.astype(np.float32))
    size = (rotated.max(0) + 1).astype(int).tolist()
    return np.stack([cv2.warpPerspective(plane, matrix, size) for plane in sprite])


def blur_sprite(sprite: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return `sprite` blurred, as if it were transparent beyond its bounds."""
    return np.stack([cv2.GaussianBlur(plane, (0, 0), sigma_px, borderType=cv2.BORDER_CONSTANT) for plane in sprite])


def generate_gradient(sampler: Sampler, shape: tuple[int, ...], start_color: np.ndarray) -> np.ndarray:
    """Return colors that broadcast to (3, *shape): `start_color`, a ramp from it, or a glossy variation of it."""
    if sampler.draw_bool(0.22):
        grid_shape = sampler.draw_int(2, 5), sampler.draw_item((1, 1, sampler.draw_size(2, 12)))
        tints = sampler.rng.normal(0, sampler.draw_item((3, 3, 40)), (3, *grid_shape))
        grid = start_color[:, None, None] + tints + sampler.rng.normal(0, sampler.draw_float(8, 50), grid_shape)
        return np.stack([cv2.resize(plane, shape[::-1]) for plane in grid.clip(0, 255).astype(np.float32)])
    end_color = sampler.draw_item((sampler.draw_color(0.3), 0.4 * start_color))
    axis = sampler.draw_int(0, 1)
    ramp = np.expand_dims(np.linspace(0, sampler.draw_item((0, 0, 0.3, 1)), shape[axis], dtype=np.float32), 1 - axis)
    return start_color[:, None, None] + (end_color - start_color)[:, None, None] * ramp


@dataclass(frozen=True)
class TextStyle:
    """How glyphs are painted. Lengths are in pixels, and an opacity of 0 omits that part."""

    color: np.ndarray
    outline_color: np.ndarray
    outline_px: int
    outline_opacity: float
    shadow_offset_px: int
    shadow_sigma_px: float
    shadow_opacity: float

    @classmethod
    def draw_style(cls, sampler: Sampler, size_px: int, white_probability: float, outline_probability: float) -> Self:
        color = sampler.draw_color(white_probability)
        contrast = sampler.draw_float(0, 45) if color.mean() > _DARK_INTENSITY else 245
        return cls(
            color=color,
            outline_color=np.full(3, contrast, np.float32) if sampler.draw_bool(0.88) else sampler.draw_color(),
            outline_px=max(round(size_px * sampler.draw_float(0.02, 0.13)), 1),
            outline_opacity=min(sampler.draw_float(0.4, 2), 1) * sampler.draw_bool(outline_probability),
            shadow_offset_px=sampler.draw_int(0, size_px // 12 + 1),
            shadow_sigma_px=sampler.draw_float(0.3, 0.4 + size_px / 14),
            shadow_opacity=sampler.draw_float(0.4, 1) * sampler.draw_bool(0.55 * outline_probability),
        )

    def paint_glyphs(self, glyphs: np.ndarray) -> np.ndarray:
        """Return the sprite of the coverage `glyphs`."""
        silhouette = glyphs
        if self.outline_opacity:
            kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * self.outline_px + 1,) * 2)
            silhouette = cv2.dilate(glyphs, kernel)
        backing = self.outline_opacity * silhouette
        if self.shadow_opacity:
            shadow = cv2.GaussianBlur(np.roll(silhouette, self.shadow_offset_px, (0, 1)), (0, 0), self.shadow_sigma_px)
            backing += self.shadow_opacity * shadow * (1 - backing)
        sprite = create_sprite(backing, self.outline_color, is_text=True)
        paste_sprite(sprite, create_sprite(glyphs, self.color, is_text=True))
        return sprite


def generate_panel(sampler: Sampler, height: int, width: int, color: np.ndarray, opacity: float) -> np.ndarray:
    """Return a rectangle, sometimes with rounded corners or a slanted end."""
    coverage = np.ones((height, width), np.float32)
    if sampler.draw_bool(0.2):
        kernel_size = min(height, width) // 2 | 1
        blurred = cv2.blur(coverage, (kernel_size, kernel_size), borderType=cv2.BORDER_CONSTANT)
        coverage = (kernel_size * (blurred - 0.5) + 0.5).clip(0, 1)
    elif sampler.draw_bool(0.1):
        coverage = (width - np.arange(width) - 0.4 * np.arange(height)[:, None]).clip(0, 1)
    return create_sprite(coverage, generate_gradient(sampler, coverage.shape, color), opacity)


def generate_label(
    sampler: Sampler, fonts: FontSet, size_px: int, width_em: float, panel_probability: float, script: str | None = None
) -> np.ndarray:
    """Return one line of text in a random font and style, on a panel with probability `panel_probability`."""
    font_path, script = fonts.draw_font(sampler, script)
    glyphs = render_text(generate_text(sampler, script, width_em), font_path, size_px)
    style = TextStyle.draw_style(sampler, size_px, white_probability=0.5, outline_probability=0.3)
    sprite = style.paint_glyphs(glyphs)
    if not sampler.draw_bool(panel_probability):
        return sprite
    color = style.outline_color if sampler.draw_bool(0.4) else sampler.draw_color(0.2)
    panel = generate_panel(sampler, glyphs.shape[0], glyphs.shape[1], color, 1.0)
    paste_sprite(panel, sprite)
    return panel


def generate_silhouette(sampler: Sampler, fonts: FontSet, size_px: int) -> np.ndarray:
    """Return a short, emboldened word or an icon in white or light gray, without outline or shadow."""
    is_icon = sampler.draw_bool(0.2)
    font_path, script = fonts.draw_font(sampler, "icons" if is_icon else None)
    glyphs = render_text(generate_text(sampler, script, 1 if is_icon else sampler.draw_float(1, 4)), font_path, size_px)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * sampler.draw_int(0, size_px // 20) + 1,) * 2)
    return create_sprite(cv2.dilate(glyphs, kernel), sampler.draw_color(1), is_text=not is_icon)


def generate_logo(sampler: Sampler, fonts: FontSet, size_px: int) -> np.ndarray:
    """Return an icon or a monogram of about `size_px`, often on a badge, and often with a name beside or below it."""
    script = "icons" if sampler.draw_bool(0.6) else None
    icon = generate_label(sampler, fonts, size_px, 1 if script else sampler.draw_float(0.5, 2), 0.15, script)
    icon[TEXT_PLANE] = 0
    height, width = icon.shape[1:]
    if sampler.draw_bool(0.25):  # A multicolored icon.
        icon[:ALPHA_PLANE] = icon[ALPHA_PLANE] * generate_gradient(sampler, (height, width), sampler.draw_color())
    if sampler.draw_bool(0.35):
        disc = np.zeros((height, width), np.uint8)
        thickness = sampler.draw_item((-1, -1, size_px // 14 + 1))
        cv2.ellipse(disc, ((width / 2, height / 2), (width - 4, height - 4), 0), (255,), thickness, cv2.LINE_AA)
        badge = create_sprite(disc / 255, generate_gradient(sampler, disc.shape, sampler.draw_color(0.2)))
        paste_sprite(badge, icon)
        icon = badge
    if sampler.draw_bool(0.3):
        return icon
    name_size_px = max(round(size_px * sampler.draw_float(0.3, 0.9)), 8)
    name = generate_label(sampler, fonts, name_size_px, sampler.draw_float(1.5, 6), 0.2)
    name_height, name_width = name.shape[1:]
    overlap_px = name_size_px // 3
    if sampler.draw_bool(0.6):
        logo = np.zeros((5, max(height, name_height), width + name_width - overlap_px), np.float32)
        paste_sprite(logo, icon, 0, (logo.shape[1] - height) // 2)
        paste_sprite(logo, name, width - overlap_px, (logo.shape[1] - name_height) // 2)
    else:
        logo = np.zeros((5, height + name_height - overlap_px, max(width, name_width)), np.float32)
        paste_sprite(logo, icon, (logo.shape[2] - width) // 2, 0)
        paste_sprite(logo, name, (logo.shape[2] - name_width) // 2, height - overlap_px)
    return logo
