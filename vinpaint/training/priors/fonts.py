"""Random text in whichever scripts the given fonts cover."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vinpaint.errors import InputError
from vinpaint.training.priors.sampler import Sampler


def _list_characters(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


_ALPHABETS = {
    "latin": "eeeeeeetttttaaaaaooooiiiinnnnsssshhhrrrrdddlllccuummwffggyyppbvkjxqz",
    "digits": "0123456789",
    "cyrillic": _list_characters(0x430, 0x44F),
    "han": _list_characters(0x4E00, 0x9FA5),
    "hangul": _list_characters(0xAC00, 0xD7A3),
    "kana": _list_characters(0x3041, 0x3093),
    "arabic": _list_characters(0x627, 0x63A) + _list_characters(0x641, 0x64A),
    "hebrew": _list_characters(0x5D0, 0x5EA),
    "thai": _list_characters(0xE01, 0xE2E),
    "devanagari": _list_characters(0x915, 0x928) + _list_characters(0x93E, 0x942),
    "bengali": _list_characters(0x995, 0x9A8),
    "tamil": _list_characters(0xBAE, 0xBB9),
    "telugu": _list_characters(0xC15, 0xC28),
    "kannada": _list_characters(0xC95, 0xCA8),
    "malayalam": _list_characters(0xD15, 0xD28),
    "icons": _list_characters(0xF000, 0xF2B0),  # Icon fonts use the Private Use Area.
}
_SCRIPT_WEIGHTS = {"latin": 30.0, "han": 8.0, "cyrillic": 3.0, "arabic": 2.0, "digits": 0.0, "icons": 0.0}
_FULL_WIDTH_SCRIPTS = "han", "hangul", "kana"
_PROBE_COUNT = 5
_PROBE_SIZE_PX = 20
_MISSING_CHARACTER = "\U0010ffff"
_WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"

_load_font = lru_cache(4096)(ImageFont.truetype)


class FontSet:
    """Font files, indexed by the scripts that they cover."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths_by_script: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            for script in _find_scripts(path):
                self._paths_by_script[script].append(path)
        weights = {script: _SCRIPT_WEIGHTS.get(script, 1.0) for script in self._paths_by_script}
        self._script_weights = {script: weight for script, weight in weights.items() if weight}
        if not self._script_weights:
            scripts = [script for script in _ALPHABETS if _SCRIPT_WEIGHTS.get(script, 1.0)]
            raise InputError(f"no font covers any of these scripts: {', '.join(scripts)}")

    def draw_font(self, sampler: Sampler, script: str | None = None) -> tuple[Path, str]:
        """Draw a font and one of its scripts, which is `script` if any font covers that."""
        if script is None or script not in self._paths_by_script:
            script = sampler.draw_weighted(self._script_weights)
        return sampler.draw_item(self._paths_by_script[script]), script


def _find_scripts(path: Path) -> list[str]:
    """Return the scripts for which the font draws something other than its missing-glyph symbol."""
    try:
        missing = render_text(_MISSING_CHARACTER, path, _PROBE_SIZE_PX)
    except OSError as error:
        raise InputError(f"{path} is not a scalable TrueType or OpenType font: {error}") from error
    scripts = []
    for script, alphabet in _ALPHABETS.items():
        probes = alphabet[:: len(alphabet) // _PROBE_COUNT][:_PROBE_COUNT]
        glyphs = (render_text(character, path, _PROBE_SIZE_PX) for character in probes)
        if all(glyph.any() and not np.array_equal(glyph, missing) for glyph in glyphs):
            scripts.append(script)
    return scripts


def generate_text(sampler: Sampler, script: str, width_em: float) -> str:
    """Return random words of `script` that are about `width_em` font sizes wide."""
    alphabet = _ALPHABETS[script]
    if script in (*_FULL_WIDTH_SCRIPTS, "icons"):
        length = max(round(width_em), 1)
        max_word_length = 14
    else:
        length = max(round(2 * width_em), 1)
        max_word_length = 8
    text = ""
    while len(text) < length:
        indices = sampler.rng.integers(len(alphabet), size=sampler.draw_int(1, max_word_length))
        text += "".join(alphabet[index] for index in indices)
        text += (
            sampler.draw_item((" ",) * 12 + (", ", ". ", "? ", "'s ", ".com ", " 24 ")) if script == "latin" else " "
        )
    text = text[:length].strip()
    if script == "latin" and sampler.draw_bool(0.15):
        text = sampler.draw_item(("@", "www.", "- ", "#")) + text
    return text.upper() if sampler.draw_bool(0.25) else text.capitalize()


def generate_timestamps(sampler: Sampler, count: int) -> list[str]:
    """Return `count` successive readings of a camera's clock or of a timecode."""
    day, month, hour, minute, counter = (sampler.draw_int(1, limit) for limit in (28, 12, 23, 59, 50))
    year = sampler.draw_int(1990, 2040)
    prefixes = (
        f"{year}-{month:02}-{day:02} ",
        f"{day:02}/{month:02}/{year}  ",
        f"{month:02}-{day:02}-{year} {sampler.draw_item(_WEEKDAYS)} ",
        f"{day:02}:",
        "",
    )
    prefix = sampler.draw_item(prefixes)
    increment = sampler.draw_item((0, 0, 1, 2))
    return [f"{prefix}{hour:02}:{minute:02}:{counter + increment * index:02}" for index in range(count)]


def render_text(text: str, font_path: Path, size_px: int) -> np.ndarray:
    """Return the float32 coverage of `text`, (H, W) in [0, 1], with a margin for an outline and a shadow."""
    font = _load_font(font_path, size_px, layout_engine=ImageFont.Layout.BASIC)
    margin = size_px // 3 + 3
    bounds = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, font, align="center")
    left, top, right, bottom = map(round, bounds)
    canvas = Image.new("L", (right - left + 2 * margin, bottom - top + 2 * margin))
    ImageDraw.Draw(canvas).text((margin - left, margin - top), text, 255, font, align="center")
    return np.asarray(canvas, np.float32) / 255
