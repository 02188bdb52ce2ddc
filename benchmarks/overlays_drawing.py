"""Seeded subtitles and logos to draw onto real clips. Needs Pillow and the Noto, DejaVu and Liberation fonts."""

import subprocess
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

MIN_VISIBLE_ALPHA = 0.05
"""The opacity from which a pixel counts as the overlay's."""

SCRIPTS = {
    "Latin": (
        ["Liberation Sans", "DejaVu Sans:bold", "Liberation Serif", "Noto Sans", "Liberation Sans:italic"],
        "We never thought it would end like this, did you? Bring the map and follow me. I know. Où étiez-vous hier?",
    ),
    "Cyrillic": (
        ["Noto Sans", "Liberation Sans:bold", "DejaVu Serif"],
        "Мы не знали, что будет дальше. Принеси карту и иди за мной. Где ты был вчера вечером?",
    ),
    "Greek": (["Noto Sans", "DejaVu Sans"], "Δεν ξέραμε τι θα γίνει μετά. Φέρε τον χάρτη και έλα μαζί μου. Πού ήσουν;"),
    "Arabic": (["Noto Sans Arabic", "Noto Naskh Arabic:bold"], "لم نكن نعرف ماذا سيحدث بعد ذلك أحضر الخريطة واتبعني"),
    "CJK": (
        ["Noto Sans CJK SC", "Noto Serif CJK JP:bold"],
        "我们 不知道 接下来 会发生 什么 地図を 持って きて 어제 어디에",
    ),
    "Devanagari": (["Noto Sans Devanagari"], "हमें नहीं पता था कि आगे क्या होगा नक्शा लाओ और मेरे पीछे आओ कल तुम कहाँ थे"),
    "Thai": (["Noto Sans Thai"], "เราไม่รู้ว่า จะเกิด อะไรขึ้น เอาแผนที่ มาแล้ว ตามฉันมา เมื่อวาน คุณอยู่ ที่ไหน"),
}
SUBTITLE_STYLES = ("outline", "box", "shadow", "outline and shadow", "plain", "light box")
LOGO_STYLES = ("panel", "watermark", "badge", "shadow", "emblem")


@dataclass(frozen=True)
class Layer:
    image: Image.Image
    x: int
    y: int
    frames: range
    fade: int = 0

    def render_frame(self, index: int) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
        """Return the slices, the colors and the alpha of the layer in frame `index`."""
        pixels = np.asarray(self.image, np.float32)
        ramp = min(index - self.frames.start + 1, self.frames.stop - index, self.fade + 1) / (self.fade + 1)
        slices = np.s_[self.y : self.y + self.image.height, self.x : self.x + self.image.width]
        return slices, pixels[..., :3], pixels[..., 3:] * (ramp / 255)


def draw_layers(frames: np.ndarray, layers: list[Layer]) -> None:
    for layer in layers:
        for index in layer.frames:
            slices, color, alpha = layer.render_frame(index)
            frames[index][slices] = frames[index][slices] * (1 - alpha) + color * alpha + 0.5


def compute_true_mask(layers: list[Layer], index: int, shape: tuple[int, int]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for slices, _, alpha in (layer.render_frame(index) for layer in layers if index in layer.frames):
        mask[slices] |= alpha[..., 0] >= MIN_VISIBLE_ALPHA
    return mask


@cache
def _load_font(pattern: str, size: int) -> ImageFont.FreeTypeFont:
    """Raise `LookupError` if the family is not installed, as its substitute may draw empty boxes."""
    families, path = subprocess.check_output(["fc-match", "-f", "%{family}\n%{file}", pattern], text=True).split("\n")
    if (family := pattern.partition(":")[0]) not in families.split(","):
        raise LookupError(f"the font family {family} is not installed")
    return ImageFont.truetype(path, size)


def _add_shadow(image: Image.Image, offset: int, blur: float) -> Image.Image:
    shadow = Image.new("RGBA", image.size)
    shadow.paste((0, 0, 0, 190), (offset, offset), image.getchannel("A"))
    return Image.alpha_composite(shadow.filter(ImageFilter.GaussianBlur(blur)), image)


def generate_subtitles(
    frame_count: int, width: int, height: int, style: str, script: str, rng: np.random.Generator
) -> list[Layer]:
    """Return cues of one or two lines, some back to back, at the bottom or the top."""
    families, text = SCRIPTS[script]
    size = max(round(min(width, height) * rng.uniform(0.04, 0.075)), 13)
    font, words = _load_font(str(rng.choice(families)), size), text.split()
    color = (255, 235, 40) if rng.random() < 0.25 else (int(rng.integers(225, 256)),) * 3
    edge, box = max(round(size * rng.uniform(0.04, 0.11)), 1), (0, 0, 0, int(rng.choice([128, 170, 255])))
    if style == "light box":
        color, box = (10, 10, 10), (245, 245, 245, 255)
    top, margin, fade = rng.random() < 0.15, round(height * rng.uniform(0.03, 0.1)), int(rng.choice([0, 0, 0, 4]))
    layers, start, is_permanent = [], int(rng.choice([0, 5, 9])), rng.random() < 0.12
    while start < frame_count - 14:
        frames = (
            range(frame_count) if is_permanent else range(start, min(start + int(rng.integers(16, 40)), frame_count))
        )
        image = Image.new("RGBA", (width, size * 4))
        canvas = ImageDraw.Draw(image)
        for row in range(1 + (rng.random() < 0.35)):
            line = list(rng.choice(words, rng.integers(1, 9)))
            while font.getlength(" ".join(line)) > 0.85 * width:
                line.pop()
            y, half = size * (1.5 + 1.4 * row), font.getlength(" ".join(line)) / 2 + 0.35 * size
            if "box" in style:
                canvas.rectangle((width / 2 - half, y - 1.05 * size, width / 2 + half, y + 0.35 * size), box)
            outline = {"stroke_width": edge * ("outline" in style), "stroke_fill": "black"}
            canvas.text((width / 2, y), " ".join(line), color, font, "ms", **outline)
        image = _add_shadow(image, edge, 0) if "shadow" in style else image
        left, _, _, _ = bounds = image.getbbox()
        image = image.crop(bounds)
        layers.append(
            Layer(image, left, margin if top else height - margin - image.height, frames, fade * (not is_permanent))
        )
        start = frames.stop + int(rng.choice([0, 0, 2, 10]))
    return layers


def _generate_logo(size: int, style: str, rng: np.random.Generator) -> Image.Image:
    name = str(rng.choice(["NEWS 24", "Kanal 5", "@clipmaker", "TV9", "vidshare.com", "ОРТ", "Studio"]))  # noqa: RUF001
    font = _load_font(
        str(rng.choice(["DejaVu Sans:bold", "Liberation Sans:bold", "Noto Serif:bold", "Noto Sans"])), size
    )
    length, color = font.getlength(name), tuple(rng.permutation([230, 40, rng.integers(256)]).tolist())
    image = Image.new("RGBA", (round(length) + 6 * size, 5 * size), (255, 255, 255, 0))
    canvas, pad = ImageDraw.Draw(image), size * rng.uniform(0.25, 0.7)
    panel_box = (3 * size - pad, 2 * size - pad, 3 * size + length + pad, 3 * size + pad)
    if style == "panel":
        tint = (0, 0, 0) if rng.random() < 0.6 else color
        canvas.rounded_rectangle(panel_box, size * rng.choice([0, 0.3]), (*tint, int(rng.integers(80, 170))))
    elif style == "badge":
        (canvas.ellipse if length < 3 * size else canvas.rectangle)(panel_box, color)
    elif style in ("emblem", "shadow"):
        canvas.regular_polygon((1.9 * size, 2.5 * size, 0.9 * size), int(rng.choice([3, 5, 30])), fill=color)
    canvas.text((3 * size, 2.5 * size), name, "white", font, "lm")
    if style == "shadow":
        image = _add_shadow(image, max(size // 9, 1), size * rng.uniform(0.02, 0.1))
    opacity = rng.uniform(0.35, 0.65) if style == "watermark" else rng.choice([1, 0.8])
    image.putalpha(image.getchannel("A").point(lambda value: value * opacity))
    return image.crop(image.getbbox())


def generate_logos(
    frame_count: int, width: int, height: int, style: str, timing: str, rng: np.random.Generator
) -> list[Layer]:
    """Return a logo that `stays`, `jumps` to another corner or `comes and goes`."""
    image = _generate_logo(max(round(min(width, height) * rng.uniform(0.035, 0.07)), 12), style, rng)
    margin, middle = round(min(width, height) * rng.uniform(0.02, 0.06)), round(frame_count * rng.uniform(0.4, 0.6))
    corners = [(x, y) for x in (margin, width - margin - image.width) for y in (margin, height - margin - image.height)]
    spans = {
        "stays": [range(frame_count)],
        "jumps": [range(middle), range(middle, frame_count)],
        "comes and goes": [range(frame_count // 6, frame_count - frame_count // 5)],
    }[timing]
    fade = int(rng.choice([0, 4])) if timing == "comes and goes" else 0
    return [Layer(image, *corners[corner], span, fade) for corner, span in zip(rng.permutation(4), spans, strict=False)]
