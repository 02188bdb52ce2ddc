"""Paths such as `frames/shot.%04d.exr`, which name a sequence of numbered images as they do in FFmpeg."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vinpaint.media.decode.image_clip import IMAGE_SUFFIXES, list_numbered_images

_PLACEHOLDER = re.compile(r"%(?:0([1-9])d|d(?![A-Za-z]))")
"""`%05d` or `%d`, but not the text in `50%done.png`."""
_LAST_NUMBER = re.compile(r"([0-9]+)[^0-9]*$")


@dataclass(frozen=True)
class SequencePattern:
    """The files in `directory` that are named `prefix`, a number padded to `digit_count` digits, and `suffix`."""

    directory: Path
    prefix: str
    digit_count: int
    suffix: str

    def format_name(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.digit_count}}{self.suffix}"

    def list_files(self) -> list[Path]:
        """Return the existing files in numeric order."""
        images = list_numbered_images(self.directory) if self.directory.is_dir() else []
        return [path for path in images if self._matches_name(path.name)]

    def list_output_names(self, source_files: Sequence[Path], frame_range: range) -> list[str]:
        """Return the names for `frame_range`, with the numbers of `source_files` if those ascend, or else indices."""
        numbers = [int(match[1]) for file in source_files if (match := _LAST_NUMBER.search(file.stem))]
        has_numbers = bool(numbers) and len(numbers) == len(source_files) and numbers == sorted(set(numbers))
        return [self.format_name(numbers[index] if has_numbers else index) for index in frame_range]

    def _matches_name(self, name: str) -> bool:
        digits = name.removeprefix(self.prefix).removesuffix(self.suffix)
        return digits.isdecimal() and name == self.format_name(int(digits))


def parse_sequence_pattern(path: Path) -> SequencePattern | None:
    """Return the pattern in the name of `path`, or None unless it has one placeholder and no file has that name."""
    matches = list(_PLACEHOLDER.finditer(path.name))
    if len(matches) != 1 or path.suffix.lower() not in IMAGE_SUFFIXES or os.path.lexists(path):
        return None
    (match,) = matches
    return SequencePattern(path.parent, path.name[: match.start()], int(match[1] or 1), path.name[match.end() :])


def is_png_pattern(path: Path) -> bool:
    return path.suffix.lower() == ".png" and parse_sequence_pattern(path) is not None


def list_sequence_files(path: Path) -> list[Path] | None:
    """Return the images of a directory or of a pattern in numeric order, or None if `path` is neither."""
    if pattern := parse_sequence_pattern(path):
        return pattern.list_files()
    return list_numbered_images(path) if path.is_dir() else None
