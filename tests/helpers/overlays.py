"""Synthetic clips with subtitles and logos, and their ground truth."""

from dataclasses import dataclass

import cv2
import numpy as np

from tests.helpers.synthetic import create_texture

WIDTH = 320
HEIGHT = 180
_MIN_MASKED_OPACITY = 0.05
"""A pixel belongs to the true mask where a layer's opacity exceeds this."""


def render_text(text, x, y, scale=0.55, thickness=1):
    """Return the opacity of `text`, 0 to 1, of shape (HEIGHT, WIDTH). If `x` is None, the text is centred."""
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
    origin = (WIDTH - width) // 2 if x is None else x, y
    canvas = np.zeros((HEIGHT, WIDTH), np.uint8)
    return cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, thickness, cv2.LINE_AA) / 255


def create_panel(alpha, margin_px):
    """Return an opacity of 1 over the bounding rectangle of `alpha`, expanded by `margin_px`."""
    x, y, width, height = cv2.boundingRect((alpha > 0).view(np.uint8))
    panel = np.zeros_like(alpha)
    panel[y - margin_px : y + height + margin_px, x - margin_px : x + width + margin_px] = 1
    return panel


@dataclass
class OverlayClip:
    """A uint8 clip without overlays (`clean`), the same clip with them (`frames`), and their bool masks (`truth`)."""

    clean: np.ndarray
    frames: np.ndarray
    truth: np.ndarray

    @classmethod
    def create(cls, frame_count=48, speed=2, seed=0, sign_text=None):
        """Return a pan without overlays. `sign_text` is part of the scene, and starts at a subtitle's position."""
        background = create_texture(HEIGHT, WIDTH + frame_count * speed, seed) * 170 + 20
        if sign_text:
            alpha = render_text(sign_text, None, 160, 0.7, 2)[..., None]
            background[:, :WIDTH] = np.where(
                create_panel(alpha[..., 0], 5)[..., None], 30 + 220 * alpha, background[:, :WIDTH]
            )
        clean = np.stack([background[:, index * speed :][:, :WIDTH] for index in range(frame_count)]).astype(np.uint8)
        return cls(clean, clean.copy(), np.zeros(clean.shape[:3], bool))

    def draw_layers(self, frame_range, *layers, fade=0):
        """Blend `layers`, each an (opacity, colour) pair, in order. They fade in and out over `fade` frames."""
        for index in frame_range:
            fade_factor = min(index - frame_range.start + 1, frame_range.stop - index, fade + 1) / (fade + 1)
            for alpha, colour in layers:
                support = alpha > 0
                opacity = fade_factor * alpha[support][:, None]
                self.frames[index][support] = self.frames[index][support] * (1 - opacity) + opacity * colour
                self.truth[index] |= fade_factor * alpha > _MIN_MASKED_OPACITY
        return self

    def add_subtitle(self, frame_range, text, y=165, style="outline", colour=(250, 250, 250), fade=0):
        """Draw centred `text`, with its baseline at row `y`, in the frames of `frame_range`. Return `self`."""
        text_alpha = render_text(text, None, y, thickness=2)
        background_layers = {
            "outline": [(cv2.dilate(text_alpha, np.ones((3, 3))), 0)],
            "shadow": [(np.roll(text_alpha, (2, 2), (0, 1)), 0)],
            "box": [(0.6 * create_panel(text_alpha, 5), 0)],
            "light box": [(create_panel(text_alpha, 5), 245)],
            "plain": [],
        }[style]
        return self.draw_layers(frame_range, *background_layers, (text_alpha, colour), fade=fade)

    def add_logo(self, frame_range, x=250, y=30, style="panel", fade=0):
        """Draw a channel logo, with its baseline from (x, y), in the frames of `frame_range`. Return `self`."""
        text_alpha = render_text("TV 42", x, y, thickness=2)
        layers = {
            "panel": [(0.45 * create_panel(text_alpha, 7), 0), (text_alpha, 255)],
            "shadow": [
                (0.7 * cv2.GaussianBlur(np.roll(text_alpha, (2, 2), (0, 1)), (3, 3), 0), 0),
                (text_alpha, (255, 220, 40)),
            ],
            "watermark": [(0.5 * text_alpha, 255)],
        }[style]
        return self.draw_layers(frame_range, *layers, fade=fade)
