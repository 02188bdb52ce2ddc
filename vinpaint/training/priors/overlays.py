"""Synthetic overlays over three frames: subtitles, timestamps, logos, watermarks, lower thirds and tickers."""

from dataclasses import dataclass, replace

import numpy as np

from vinpaint.training.priors.fonts import FontSet, generate_text, generate_timestamps, render_text
from vinpaint.training.priors.sampler import Sampler
from vinpaint.training.priors.sprites import (
    ALPHA_PLANE,
    TextStyle,
    blur_sprite,
    create_sprite,
    generate_label,
    generate_logo,
    generate_panel,
    generate_silhouette,
    paste_sprite,
    warp_sprite,
)

FRAME_COUNT = 3
_MIN_PANEL_CONTRAST = 70


@dataclass(frozen=True)
class Layer:
    """A sprite in one frame, with its top-left corner at (`x`, `y`)."""

    sprite: np.ndarray
    x: int
    y: int
    opacity: float = 1.0


@dataclass(frozen=True)
class OverlayGenerator:
    """Generates overlays for frames of `height` by `width`, with text of at least `min_text_px`."""

    sampler: Sampler
    fonts: FontSet
    height: int
    width: int
    min_text_px: int

    def generate_overlay(self) -> list[Layer]:
        """Return one overlay of a random kind: its layer in the earlier, the current and the later frame."""
        weights = {
            self.generate_subtitle: 0.32,
            self.generate_timestamp: 0.1,
            self.generate_logo: 0.17,
            self.generate_watermark: 0.3,
            self.generate_lower_third: 0.16,
            self.generate_ticker: 0.07,
        }
        layers = self.sampler.draw_weighted(weights)()
        if self.sampler.draw_bool(0.2):
            sigma_px = self.sampler.draw_float(0.4, 0.9)
            return [replace(layer, sprite=blur_sprite(layer.sprite, sigma_px)) for layer in layers]
        return layers

    def generate_subtitle(self) -> list[Layer]:
        """One or two lines, on nothing, a panel or a full-width band, which may fade, appear or change."""
        sampler = self.sampler
        size_px = sampler.draw_size(self.min_text_px, 90 if sampler.draw_bool(0.15) else 52)
        font_path, script = self.fonts.draw_font(sampler)
        style = TextStyle.draw_style(sampler, size_px, white_probability=0.68, outline_probability=0.55)
        backing = sampler.draw_weighted({"none": 0.66, "panel": 0.2, "band": 0.14})
        panel_color = style.outline_color if sampler.draw_bool(0.8) else sampler.draw_color()
        panel_opacity = min(sampler.draw_float(0.3, 1.15), 1)
        padding_px = sampler.draw_item((0, 0, sampler.draw_int(0, size_px)))
        center_x = self.width * (0.5 if sampler.draw_bool(0.6) else sampler.draw_float(0.1, 0.9))
        center_y = self.height * sampler.draw_float(sampler.draw_item((0.05, 0.7)), 0.95)

        def generate_cue() -> Layer:
            widths_em = sampler.rng.uniform(1, min(self.width / size_px, 28), 1 + sampler.draw_bool(0.25))
            text = "\n".join(generate_text(sampler, script, width_em) for width_em in widths_em)
            sprite = style.paint_glyphs(render_text(text, font_path, size_px))
            if backing != "none":
                width = self.width + 4 * size_px if backing == "band" else sprite.shape[2] + 4 * padding_px
                panel = generate_panel(sampler, sprite.shape[1] + padding_px, width, panel_color, panel_opacity)
                paste_sprite(panel, sprite, (width - sprite.shape[2]) // 2, padding_px // 2)
                sprite = panel
            x = (self.width / 2 if backing == "band" else center_x) - sprite.shape[2] / 2
            return Layer(sprite, round(x), round(center_y - sprite.shape[1] / 2))

        layers = [generate_cue()] * FRAME_COUNT
        if sampler.draw_bool(0.15):
            return self._fade_layers(layers)
        for index in (0, FRAME_COUNT - 1):
            if sampler.draw_bool(0.2):
                layers[index] = generate_cue() if sampler.draw_bool(0.5) else replace(layers[index], opacity=0)
        return layers

    def generate_timestamp(self) -> list[Layer]:
        """A small running clock, sometimes without antialiasing."""
        sampler = self.sampler
        size_px = sampler.draw_size(self.min_text_px, 28)
        font_path, _ = self.fonts.draw_font(sampler, "digits")
        style = TextStyle.draw_style(sampler, size_px, white_probability=0.75, outline_probability=0.35)
        is_aliased = sampler.draw_bool(0.3)
        has_panel = sampler.draw_bool(0.15)
        sprites = []
        for text in generate_timestamps(sampler, FRAME_COUNT):
            glyphs = render_text(text, font_path, size_px)
            sprite = style.paint_glyphs((1.3 * glyphs).round() if is_aliased else glyphs)
            if has_panel:
                sprite[:ALPHA_PLANE] += style.outline_color[:, None, None] * (1 - sprite[ALPHA_PLANE])
                sprite[ALPHA_PLANE] = 1
            sprites.append(sprite)
        layer = self._position_sprite(sprites[0], 1.0)
        return [replace(layer, sprite=sprite) for sprite in sprites]

    def generate_logo(self) -> list[Layer]:
        """A nearly opaque channel logo, sometimes gray."""
        sprite = generate_logo(self.sampler, self.fonts, self.sampler.draw_size(self.min_text_px + 2, 80))
        if self.sampler.draw_bool(0.25):
            sprite[:ALPHA_PLANE] = sprite[:ALPHA_PLANE].mean(0) * self.sampler.draw_float(0.5, 1)
        return [self._position_sprite(sprite, min(self.sampler.draw_float(0.6, 1.6), 1))] * FRAME_COUNT

    def generate_watermark(self) -> list[Layer]:
        """A translucent logo or name, mostly white or gray."""
        sampler = self.sampler
        size_px = sampler.draw_size(self.min_text_px + 3, 120)
        if sampler.draw_bool(0.4):
            sprite = generate_silhouette(sampler, self.fonts, sampler.draw_size(20, 110))
        elif sampler.draw_bool(0.5):
            sprite = generate_logo(sampler, self.fonts, size_px)
        else:
            sprite = generate_label(sampler, self.fonts, size_px, sampler.draw_float(1.5, 7), 0.08)
        if sampler.draw_bool(0.5):
            sprite[:ALPHA_PLANE] = sprite[:ALPHA_PLANE].max(0) * min(sampler.draw_float(0.5, 2), 1)
        if sampler.draw_bool(0.07):
            sprite = warp_sprite(sampler, sprite, sampler.draw_float(-35, 35))
        return [self._position_sprite(sprite, sampler.draw_float(0.13, 0.65))] * FRAME_COUNT

    def generate_lower_third(self) -> list[Layer]:
        """Up to three stacked bars with headlines or tickers, sometimes with a logo at one end."""
        sampler = self.sampler
        min_height = 3 * self.min_text_px // 2 + 2
        heights = [sampler.draw_size(min_height, 64) for _ in range(sampler.draw_item((1, 1, 2, 2, 3)))]
        is_full_width = sampler.draw_bool(0.55)
        width = self.width if is_full_width else round(self.width * sampler.draw_float(0.35, 0.95))
        sprites = np.zeros((FRAME_COUNT, 5, sum(heights), width), np.float32)
        top = 0
        for height in heights:
            bar_width = width if sampler.draw_bool(0.8) else round(width * sampler.draw_float(0.3, 1))
            sprites[:, :, top : top + height, :bar_width] = self._generate_bar(height, bar_width)
            top += height
        if sampler.draw_bool(0.35):
            logo = generate_label(sampler, self.fonts, max(heights[-1] // 2, self.min_text_px), 3, 1)
            logo_x = sampler.draw_item((0, width - logo.shape[2]))
            for sprite in sprites:
                paste_sprite(sprite, logo, logo_x, top - logo.shape[1])
        x = round(sampler.draw_float(0, 1) * (self.width - width))
        y = round(min(sampler.draw_float(sampler.draw_item((0, 0.7, 0.7)), 1.1), 1) * (self.height - top))
        layers = [Layer(sprite, x, y) for sprite in sprites]
        return self._fade_layers(layers) if sampler.draw_bool(0.05) else layers

    def generate_ticker(self) -> list[Layer]:
        """One full-width line that scrolls along the top or bottom edge."""
        sampler = self.sampler
        height = sampler.draw_size(3 * self.min_text_px // 2 + 2, 44)
        margin_px = sampler.draw_item((0, sampler.draw_int(0, 30)))
        y = margin_px if sampler.draw_bool(0.15) else self.height - height - margin_px
        return [Layer(sprite, 0, y) for sprite in self._generate_bar(height, self.width, scroll_probability=1)]

    def _generate_bar(self, height: int, width: int, scroll_probability: float = 0.5) -> np.ndarray:
        """Return the sprite of one bar in each frame, (FRAME_COUNT, 5, height, width)."""
        sampler = self.sampler
        color = sampler.draw_color(0.25)
        panel = generate_panel(sampler, height, width, color, min(sampler.draw_float(0.4, 1.8), 1))
        if sampler.draw_bool(0.3):
            rule = create_sprite(np.ones((sampler.draw_int(1, 2), width), np.float32), sampler.draw_color(0.4))
            paste_sprite(panel, rule, 0, sampler.draw_item((0, height - rule.shape[1])))
        size_px = max(round(height * sampler.draw_float(0.4, 0.8)), self.min_text_px)
        style = TextStyle.draw_style(sampler, size_px, white_probability=0.6, outline_probability=0.12)
        if abs(style.color.mean() - color.mean()) < _MIN_PANEL_CONTRAST:
            style = replace(style, color=np.full(3, 250 if color.mean() < 128 else 10, np.float32))
        speed_px = sampler.draw_sign() * sampler.draw_size(2, 60) if sampler.draw_bool(scroll_probability) else 0
        text_width = 1.2 * width + 2 * abs(speed_px) if speed_px else width * sampler.draw_float(0.15, 1)
        font_path, script = self.fonts.draw_font(sampler)
        text = style.paint_glyphs(render_text(generate_text(sampler, script, text_width / size_px), font_path, size_px))
        x = round((width - text.shape[2]) * sampler.draw_item((0.03, 0.5, sampler.draw_float(0, 1))))
        bars = np.stack([panel] * FRAME_COUNT)
        for offset, bar in enumerate(bars, -1):
            paste_sprite(bar, text, x + offset * speed_px, (height - text.shape[1]) // 2)
        return bars

    def _position_sprite(self, sprite: np.ndarray, opacity: float) -> Layer:
        """Position `sprite` anywhere in the frame, more often near an edge."""
        fraction_x, fraction_y = self.sampler.rng.beta(0.6, 0.6, 2)
        x = fraction_x * (self.width - sprite.shape[2])
        y = fraction_y * (self.height - sprite.shape[1])
        return Layer(sprite, round(x), round(y), opacity)

    def _fade_layers(self, layers: list[Layer]) -> list[Layer]:
        opacity = self.sampler.draw_float(0.12, 0.95)
        slope = self.sampler.draw_sign() * self.sampler.draw_float(0.05, 0.5)
        opacities = (opacity + slope * np.arange(-1, 2)).clip(0, 1).tolist()
        return [replace(layer, opacity=value) for layer, value in zip(layers, opacities, strict=True)]
