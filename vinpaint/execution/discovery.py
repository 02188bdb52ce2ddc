"""Discovery of the clips in a directory, and matching of clips by name across directories."""

import logging
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np

from vinpaint.errors import InputError
from vinpaint.execution.commits import validate_committed
from vinpaint.execution.scanning import VIDEO_SUFFIXES, Scanner, ScanResult, list_directory
from vinpaint.media import IMAGE_SUFFIXES
from vinpaint.utils.text import escape_unprintable, format_names

type ClipSource = Path | np.ndarray


def find_clips(path: Path, logs_ignored: bool = True) -> dict[str, Path] | None:
    """Return the clips under `path`, keyed by relative path without extension, or None if `path` is one clip."""
    if not path.is_dir():
        return None
    result = Scanner().scan(path)
    if not result.clips:
        raise InputError("; ".join([f"{path} has no videos and no images", *format_ignored(result)]))
    if logs_ignored:
        for notice in format_ignored(result):
            logging.getLogger("vinpaint").warning("%s", escape_unprintable(notice))
    for clip in result.clips:
        validate_committed(clip)
    if result.clips == [path]:
        return None
    clips: dict[str, Path] = {}
    for clip in result.clips:
        name = normalize_name(strip_clip_suffix(clip.relative_to(path), clip).as_posix())
        if clips.setdefault(name, clip) != clip:
            raise InputError(f"{clips[name]} and {clip} are both the clip {name!r}: rename or move one")
    return clips


def format_ignored(result: ScanResult) -> list[str]:
    """Return one notice for each reason for which the scan ignored paths."""
    return [f"ignored ({reason}): {format_names(paths)}" for reason, paths in result.ignored.items() if paths]


def describe_unused_footage(sequence: Path, used_paths: Collection[Path]) -> list[str]:
    """Return notices about the other footage in the directory `sequence`, which a job reads as one clip."""
    scanner = Scanner({path.resolve() for path in used_paths})
    return format_ignored(scanner.scan(sequence, min_frames_beside_videos=None))


def strip_clip_suffix(name: Path, clip: Path) -> Path:
    """Return `name` without its extension, or unchanged if `clip` is a directory."""
    return name if clip.is_dir() else name.with_suffix("")


class StemIndex:
    """Finds the entries of `directory` that are named after a clip, and caches the directory listings.

    Only files with one of `suffixes` match. If `suffixes` is None, videos, images and image sequences match.
    """

    def __init__(self, directory: Path, suffixes: Collection[str] | None = None) -> None:
        self._directory = directory
        self._suffixes = suffixes
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find_paths(self, name: Path) -> list[Path]:
        """Return the entries whose relative path, with or without the extension, is `name`."""
        directories = [self._directory]
        for part in name.parent.parts:
            directories = [path for parent in directories for path in self._find_entries(parent, part) if path.is_dir()]
        paths = [path for parent in directories for path in self._find_entries(parent, name.name)]
        return list(filter(self._has_accepted_type, paths))

    def _find_entries(self, directory: Path, name: str) -> list[Path]:
        if directory not in self._listings:
            self._listings[directory] = _index_entries(directory)
        return self._listings[directory].get(normalize_name(name), [])

    def _has_accepted_type(self, path: Path) -> bool:
        if path.is_dir():
            return self._suffixes is None and is_image_sequence(path)
        return path.suffix.lower() in (self._suffixes or VIDEO_SUFFIXES | IMAGE_SUFFIXES)


def _index_entries(directory: Path) -> dict[str, list[Path]]:
    """Return the visible entries of `directory`, keyed by normalized name both with and without the extension."""
    entries: dict[str, list[Path]] = {}
    for path in list_directory(directory):
        if not path.name.startswith("."):
            for name in {path.name, strip_clip_suffix(path, path).name}:
                entries.setdefault(normalize_name(name), []).append(path)
    return entries


class ClipCollection:
    """The clips in `source`, the value of the command-line `option`: one clip, or a directory of clips.

    Attributes:
        label: The option and its value, for messages.
        is_directory: Whether `source` is a directory of clips. It is false for an image sequence.
        clips_by_name: The clips, keyed by relative path without extension.
    """

    def __init__(self, option: str, source: ClipSource) -> None:
        if isinstance(source, Path):
            # `match_masks` also uses the images beside a directory's clips, so those are not reported as ignored.
            clips = find_clips(source, logs_ignored=option != "--mask")
            name = normalize_name(source.resolve().name if source.is_dir() else source.stem)
            self.label = f"{option} {source}"
            if not source.exists():
                raise InputError(f"{self.label} does not exist")
        else:
            clips = None
            name = "array"
            self.label = f"the array given as {option}"
        self.source = source
        self.is_directory = clips is not None
        self.clips_by_name: dict[str, ClipSource] = {**clips} if clips else {name: source}

    def match_clips(self, candidates: ClipCollection) -> dict[str, ClipSource]:
        """Return, for each clip's name, the clip of that name in `candidates`. Two single clips always match."""
        if self.is_directory != candidates.is_directory:
            directory, single_clip = (self, candidates) if self.is_directory else (candidates, self)
            raise InputError(f"{directory.label} is a directory of clips, but {single_clip.label} is one clip")
        if self.is_directory:
            return self._select_by_name(candidates.label, candidates.clips_by_name)
        return dict.fromkeys(self.clips_by_name, candidates.source)

    def match_masks(self, masks: ClipCollection) -> dict[str, ClipSource]:
        """Return the mask for each clip's name: an image or a clip of that name, or else one mask for all clips."""
        if self.is_directory and isinstance(masks.source, Path) and masks.source.is_dir():
            stem_index = StemIndex(masks.source, IMAGE_SUFFIXES)
            images: dict[str, ClipSource] = {
                name: image for name in self.clips_by_name for image in stem_index.find_paths(Path(name))
            }
            if images:
                return self._select_by_name(masks.label, (masks.clips_by_name if masks.is_directory else {}) | images)
        return self.match_clips(masks) if masks.is_directory else dict.fromkeys(self.clips_by_name, masks.source)

    def list_extra_names(self, candidates: ClipCollection) -> list[str]:
        """Return the names in the directory `candidates` that this collection lacks."""
        return [name for name in candidates.clips_by_name if candidates.is_directory and name not in self.clips_by_name]

    def _select_by_name(self, label: str, candidates: dict[str, ClipSource]) -> dict[str, ClipSource]:
        if missing_names := [name for name in self.clips_by_name if name not in candidates]:
            raise InputError(
                f"{label} has nothing for {format_names(missing_names)}; it has {format_names(candidates)}"
            )
        return {name: candidates[name] for name in self.clips_by_name}


def normalize_name(name: str) -> str:
    """Return `name` in Unicode form NFC. File systems differ in how they store accented characters."""
    return unicodedata.normalize("NFC", name)


def is_image_sequence(directory: Path) -> bool:
    """Return whether `directory` is one image sequence, and not a directory of clips."""
    return Scanner().scan(directory).clips == [directory]
