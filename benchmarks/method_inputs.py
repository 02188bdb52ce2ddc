"""Reading a data directory, and filling clips in memory, for the benchmarks of inpainting methods."""

import tempfile
from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from vinpaint import methods, pipeline
from vinpaint.media import ArrayClip, open_clip
from vinpaint.utils.geometry import Rect

DATA_DIRECTORY_HELP = "a directory of clean clips: videos, or subdirectories of numbered images"


def list_clips(data_directory: Path) -> list[Path]:
    """Return the entries of `data_directory` that are not hidden, sorted by name."""
    if not data_directory.is_dir():
        raise SystemExit(f"{data_directory} is not a directory")
    paths = sorted(path for path in data_directory.iterdir() if not path.name.startswith("."))
    if not paths:
        raise SystemExit(f"{data_directory} contains no clips")
    return paths


def read_frames(path: Path, max_frame_count: int, size: tuple[int, int] | None = None) -> np.ndarray:
    """Return the first frames of a clip as float32 RGB (T, H, W, 3), optionally resized to `size` (width, height)."""
    clip = open_clip(path)
    rect = Rect(0, 0, clip.width, clip.height)
    with closing(clip.iter_frames()) as frames:
        images = (frame.read(rect)[..., :3] for frame in islice(frames, max_frame_count))
        return np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) if size else image for image in images])


def quantize_frames(frames: np.ndarray) -> np.ndarray:
    """Convert frames from float32 in 0 to 1 to uint8."""
    return (frames.clip(0, 1) * 255).round().astype(np.uint8)


def fill_clip(truth: np.ndarray, holes: np.ndarray, method: methods.Method) -> tuple[np.ndarray, pipeline.RenderPlan]:
    """Erase `holes` (T, H, W) in `truth`, and return the frames that `method` fills and the render plan."""
    clip = ArrayClip(truth * ~holes[..., None])
    frame_range = range(len(truth))
    needs = methods.get_needs(method)
    with tempfile.TemporaryDirectory() as work_directory:
        plan = pipeline.analyze_clip(clip, holes, Path(work_directory), span=frame_range, needs=needs)
        rendered_frames = pipeline.render_clip(clip, plan, method, frames=frame_range, seed=0)
        return np.stack([rendered.frame.to_array() for rendered in rendered_frames]), plan
