"""Classification of a directory's entries into clips, and possible footage that is ignored."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from vinpaint.errors import InputError
from vinpaint.media import IMAGE_SUFFIXES, list_numbered_images, open_clip

VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".m4v", ".f4v", ".mov", ".qt", ".3gp", ".3g2", ".mj2", ".ismv", ".mkv", ".mk3d", ".webm"),
        *(".ts", ".mts", ".m2ts", ".m2t", ".tod", ".mpg", ".mpeg", ".mpe", ".m2p", ".m1v", ".m2v", ".mpv", ".vob"),
        *(".avi", ".divx", ".wmv", ".asf", ".wtv", ".flv", ".ogv", ".ogm", ".rm", ".rmvb", ".mxf", ".gxf", ".lxf"),
        *(".dv", ".dif", ".nut", ".ivf", ".y4m", ".gif", ".apng", ".mjpeg", ".mjpg", ".cine"),
        *(".h264", ".264", ".avc", ".hevc", ".h265", ".265", ".vvc", ".obu", ".vc1"),
    }
)
_SIDECAR_SUFFIXES = frozenset(
    {
        *(".txt", ".md", ".log", ".pdf", ".html", ".json", ".xml", ".xmp", ".yaml", ".yml", ".toml", ".ini", ".db"),
        *(".csv", ".tsv", ".xlsx", ".docx", ".edl", ".md5", ".mhl", ".cube", ".py", ".sh"),
        *(".safetensors", ".pt", ".npy", ".npz", ".flo"),
        *(".srt", ".vtt", ".ass", ".ssa", ".wav", ".aif", ".aiff", ".mp3", ".m4a", ".aac", ".flac", ".opus", ".ac3"),
    }
)
"""Suffixes of files that are never footage. Such files are neither opened nor reported."""
MIN_SEQUENCE_FRAMES = 3
"""Beside other clips, fewer images than this are treated as covers or photographs."""
_MIN_FRAMES_BESIDE_VIDEOS = 24
"""The same limit beside videos, where a camera's photographs are common."""
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)

_BESIDE_FRAMES = "beside the frames of an image sequence"
_NOT_A_SEQUENCE = "images beside other clips that are not a sequence"
_UNREADABLE = "not readable as a video"
_HIDDEN = "hidden"
_EARLIER_OUTPUT = "earlier outputs of vinpaint"


@dataclass
class ScanResult:
    """The clips, and the other paths of interest, under one directory."""

    clips: list[Path] = field(default_factory=list)
    """Videos and image sequences. The scanned directory is the only one if it is a sequence itself."""
    ignored: defaultdict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """Paths that may be footage but are not among `clips`, keyed by the reason."""
    excluded: list[Path] = field(default_factory=list)
    """The files and directories of `Scanner.inputs` and `Scanner.outputs` that the scan reached."""
    directories: set[Path] = field(default_factory=set)
    """The real paths of all directories that the scan reached."""

    def merge(self, other: ScanResult) -> None:
        self.clips += other.clips
        self.excluded += other.excluded
        self.directories |= other.directories
        for reason, paths in other.ignored.items():
            self.ignored[reason] += paths


@dataclass(frozen=True)
class Scanner:
    """Finds the videos and image sequences in a directory tree."""

    inputs: Collection[Path] = ()
    """Real paths of the masks and other inputs that options name, which are not clips."""
    outputs: Collection[Path] = ()
    """Real paths that the job writes, which are not clips."""
    is_earlier_output: Callable[[Path], bool] = lambda _: False
    """Returns whether a clip is an earlier output of vinpaint, and is therefore ignored."""

    def scan(
        self,
        directory: Path,
        min_frames_beside_videos: int | None = _MIN_FRAMES_BESIDE_VIDEOS,
        parents: Sequence[Path] = (),
    ) -> ScanResult:
        """Scan `directory` recursively. `parents` are the real paths above it, to which a link may lead back.

        With `min_frames_beside_videos` None, `directory` is a sequence whatever else it holds.
        """
        parents = [*parents, directory.resolve()]
        result = ScanResult(directories={parents[-1]})
        entries = list_directory(directory)
        images = list_numbered_images(directory)
        for path in sorted(set(entries).difference(images)):
            self._add_entry(path, parents, result)
        subdirectories = [path for path in entries if path.is_dir() and not path.name.startswith(".")]
        clip_names = {name for path in (*subdirectories, *result.clips) for name in (path.stem, path.name)}
        # Images that are named after clips are their thumbnails or masks.
        frames = [image for image in images if image.stem not in clip_names]
        if min_frames_beside_videos is not None and not _is_sequence(frames, result.clips, min_frames_beside_videos):
            result.ignored[_NOT_A_SEQUENCE] += [path for path in frames if path.resolve() not in self.inputs]
            return result
        result.ignored[_BESIDE_FRAMES] += result.clips
        result.clips = [directory]
        return result

    def _add_entry(self, path: Path, parents: Sequence[Path], result: ScanResult) -> None:
        real_path = Path(os.path.realpath(path))
        suffix = path.suffix.lower()
        if real_path in parents:
            return
        if real_path in self.outputs or real_path in self.inputs:
            result.excluded.append(path)
            if path.is_dir():
                result.directories.add(real_path)
        elif path.name.startswith("."):
            if _is_hidden_video(path):
                result.ignored[_HIDDEN].append(path)
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            nested = self.scan(path, parents=parents)
            if nested.clips == [path] and self.is_earlier_output(path):
                nested.clips = []
                nested.ignored[_EARLIER_OUTPUT].append(path)
            result.merge(nested)
        elif path.is_dir():  # An unreadable directory is listed as a clip, so that only its own job fails.
            result.clips.append(path)
        elif suffix in VIDEO_SUFFIXES or (suffix not in _SIDECAR_SUFFIXES and _is_readable_video(path)):
            (result.ignored[_EARLIER_OUTPUT] if self.is_earlier_output(path) else result.clips).append(path)
        elif suffix not in _SIDECAR_SUFFIXES:
            result.ignored[_UNREADABLE].append(path)


def list_directory(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"cannot read the directory {directory}: {error.strerror}") from None


def _is_sequence(images: Sequence[Path], other_clips: Sequence[Path], min_frames_beside_videos: int) -> bool:
    """Return whether `images` are frames. Without `other_clips`, any images are.

    Otherwise, the longest series with one name pattern must outnumber `other_clips`, and have at least
    `min_frames_beside_videos` evenly spaced numbers, unlike a camera's photographs between its videos. If `other_clips`
    are all sequences, the spacing is not checked, and the length of the longest of them is sufficient.
    """
    if not images or not other_clips:
        return bool(images)
    numbers_by_pattern = defaultdict(list)
    for image in images:
        if match := _LAST_NUMBER.fullmatch(image.stem):
            numbers_by_pattern[match[1], match[3], image.suffix.lower()].append(int(match[2]))
    series = max(map(sorted, numbers_by_pattern.values()), key=len, default=[])
    if len(series) <= len(other_clips):
        return False
    if all(clip.is_dir() for clip in other_clips):
        max_frame_count = max(
            sum(file.suffix.lower() in IMAGE_SUFFIXES for file in clip.glob("*")) for clip in other_clips
        )
        return len(series) >= max(MIN_SEQUENCE_FRAMES, min(max_frame_count, min_frames_beside_videos))
    steps = {following - previous for previous, following in pairwise(series)}
    return len(series) >= min_frames_beside_videos and len(steps) == 1


def _is_readable_video(path: Path) -> bool:
    """Return whether `path`, whose extension is unknown, opens as a clip with more than one frame."""
    try:
        return path.is_file() and open_clip(path).frame_count > 1
    except InputError:
        return False


def _is_hidden_video(path: Path) -> bool:
    """Return whether `path` is a video, or a directory with videos or frames. AppleDouble files (`._*`) hold none."""
    if path.name.startswith((".vinpaint", "._")):
        return False
    if path.is_dir():
        return any(file.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES for file in path.glob("*"))
    return path.suffix.lower() in VIDEO_SUFFIXES
