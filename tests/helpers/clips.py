"""A tiny clip with ground truth, and readers and writers of image and video files."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

_SWAP_RED_AND_BLUE = [2, 1, 0, 3]
"""The channel order that converts between RGB(A) and OpenCV's BGR(A)."""


@dataclass(frozen=True)
class Scene:
    """A camera pans over a texture while a magenta rectangle crosses it.

    Attributes:
        truth: The texture alone, uint8 RGB of shape (frames, height, width, 3).
        masks: The rectangle, bool of shape (frames, height, width).
        frames: `truth` with the rectangle drawn on it.
    """

    truth: np.ndarray
    masks: np.ndarray
    frames: np.ndarray

    @classmethod
    def create(cls, frame_count: int = 8, width: int = 96, height: int = 64) -> Scene:
        noise = np.random.default_rng(0).random((height, width + frame_count, 3), np.float32)
        texture = cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 2), None, 20, 235, cv2.NORM_MINMAX, cv2.CV_8U)
        truth = np.stack([texture[:, index : index + width] for index in range(frame_count)])
        masks = np.zeros(truth.shape[:3], bool)
        for index in range(frame_count):
            left = 16 + 6 * index % (width - 44)
            masks[index, 20:36, left : left + 12] = True
        return cls(truth, masks, np.where(masks[..., None], np.uint8([255, 0, 255]), truth))


def _convert_mask_to_uint8(image: np.ndarray) -> np.ndarray:
    return image * np.uint8(255) if image.dtype == bool else image


def write_image(path: Path, image: np.ndarray, *options: int) -> Path:
    """Write a grey, RGB, RGBA or bool `image` in the format of the suffix. `options` are `cv2.imencode` parameters."""
    bgr_image = image if image.ndim == 2 else image[..., _SWAP_RED_AND_BLUE[: image.shape[2]]]
    path.write_bytes(cv2.imencode(path.suffix, _convert_mask_to_uint8(bgr_image), list(options))[1].tobytes())
    return path


def write_images(directory: Path, images: np.ndarray, name_format: str = "{:05}.png") -> Path:
    """Create `directory`, write `images` in it as a sequence numbered from 0, and return it."""
    directory.mkdir()
    for index, image in enumerate(images):
        write_image(directory / name_format.format(index), image)
    return directory


def read_images(directory: Path) -> np.ndarray:
    """Return the PNG files of `directory`, in name order, stacked as grey, RGB or RGBA."""
    files = sorted(directory.glob("*.png"))
    images = np.stack([cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED) for file in files])
    return images if images.ndim == 3 else images[..., _SWAP_RED_AND_BLUE[: images.shape[3]]]


def write_video(
    path: Path,
    frames: np.ndarray,
    codec: str = "libx264",
    pixel_format: str = "yuv420p",
    *,
    rate: Fraction = Fraction(25),
    rotation: int = 0,
    sample_aspect: Fraction = Fraction(1),
    **options: str,
) -> Path:
    """Encode `frames` and return `path`. `rotation` is in degrees anticlockwise, and `options` go to the encoder."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, options)
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        stream.cctx.pix_fmt = pixel_format
        stream.cctx.sample_aspect_ratio = sample_aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in _convert_mask_to_uint8(frames):
            rgb_frame = np.dstack([frame] * 3) if frame.ndim == 2 else frame
            av_frame = av.VideoFrame.from_ndarray(rgb_frame, "rgba" if rgb_frame.shape[2] == 4 else "rgb24")
            container.mux(stream.encode(av_frame))
        container.mux(stream.encode())
    return path


def decode_video(path: Path) -> list[av.VideoFrame]:
    with av.open(path) as container:
        return list(container.decode(video=0))


def snapshot_directory(directory: Path) -> dict[str, bytes | None]:
    """Return the contents of every entry under `directory`, hidden or not, by relative path. A directory has None."""
    paths = directory.rglob("*")
    return {str(path.relative_to(directory)): path.read_bytes() if path.is_file() else None for path in paths}
