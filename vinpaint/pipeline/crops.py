"""Transfer pixels between frames and a method's arrays: extract crops, paste fills, and access masked samples."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.media import Clip, Frame
from vinpaint.methods import Carried, Fill, Reference, Window
from vinpaint.motion.camera import make_translation_matrix
from vinpaint.pipeline.hole_store import HoleStore, expand_to_blocks, reduce_mask
from vinpaint.pipeline.reference_cache import ReferenceCrop
from vinpaint.pipeline.regions import Region
from vinpaint.utils.geometry import Rect
from vinpaint.utils.jit import kernel, u64
from vinpaint.utils.threads import map_in_threads


class FieldSelector(NamedTuple):
    """The rows `first::step`, which are filled together: a progressive frame, or one field of an interlaced frame."""

    first: int
    step: int

    def select_frame(self, frame: Frame) -> Frame:
        return frame if self.step == 1 else frame.split_fields()[self.first]

    def map_rect(self, rect: Rect) -> Rect:
        """Convert `rect`, which must start on an even row, from frame to field coordinates."""
        return Rect(rect.x, rect.y // self.step, rect.width, len(range(self.first, rect.height, self.step)))

    def map_affine(self, affine: np.ndarray) -> np.ndarray:
        """Convert the 3x3 `affine` from frame to field coordinates."""
        return np.diag([1, 1 / self.step, 1]) @ affine @ np.diag([1, self.step, 1])

    def read_mask(self, holes: HoleStore, index: int, rect: Rect) -> np.ndarray:
        return np.ascontiguousarray(holes.read_mask(index, rect)[self.first :: self.step])


def list_fields(clip: Clip) -> list[FieldSelector]:
    return [FieldSelector(0, 2), FieldSelector(1, 2)] if clip.interlaced and clip.height > 1 else [FieldSelector(0, 1)]


class PlacedFill(NamedTuple):
    """A fill and its hole, which both cover `rect` in field coordinates."""

    rect: Rect
    fill: Fill
    hole: np.ndarray


def extract_window(
    region: Region,
    field: FieldSelector,
    source_frames: Mapping[int, Frame],
    holes: HoleStore,
    camera: np.ndarray,
    filled_frames: range,
    reference_crops: Sequence[ReferenceCrop],
    carry: Sequence[PlacedFill],
    buffer: np.ndarray,
) -> Window:
    """Return the `Window` of `region` in `field`, with every chroma block that a hidden pixel touches set to zero.

    `camera` holds the (T, 3, 3) transforms from each frame of the region to its first. `carry` holds the previous
    window's fills of the first frame. The window's frames are a view of the flat float32 array `buffer`.
    """
    start = region.frames.start
    first_frame = source_frames[region.frames.start]
    crops = [field.map_rect(region.get_crop_rect(index)) for index in region.frames]
    shape = len(crops), crops[0].height, crops[0].width, first_frame.channels
    frames = buffer[: np.prod(shape)].reshape(shape)
    hidden = np.empty(frames.shape[:3], bool)

    def clear_masked_pixels(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        field_mask = np.ascontiguousarray(mask[field.first :: field.step])
        hole = np.ascontiguousarray(expand_to_blocks(field_mask, first_frame.chroma_block))
        _clear_pixels(image, hole)
        return hole

    def read_crop(offset: int) -> None:
        field.select_frame(source_frames[start + offset]).read(crops[offset], frames[offset])
        hidden[offset] = clear_masked_pixels(
            frames[offset], holes.read_hidden(start + offset, region.get_crop_rect(start + offset))
        )

    for _ in map_in_threads(read_crop, range(len(crops))):
        pass
    crop_to_frame = np.stack([make_translation_matrix(crop.x, crop.y) for crop in crops])
    references = []
    for spec, reference_image, reference_mask in reference_crops:
        image = reference_image[field.first :: field.step].astype(np.float32)
        rect = field.map_rect(spec.rect)
        affine = (
            make_translation_matrix(-rect.x, -rect.y)
            @ field.map_affine(spec.affine)
            @ crop_to_frame[spec.target - start]
        )
        references.append(Reference(spec.target - start, image, clear_masked_pixels(image, reference_mask), affine))
    return Window(
        frames,
        hidden,
        range(max(filled_frames.start - start, 0), min(filled_frames.stop - start, len(crops))),
        np.array([crop[:2] for crop in crops]),
        np.linalg.inv(crop_to_frame[0]) @ field.map_affine(camera) @ crop_to_frame,
        region.scale,
        start=start,
        references=references,
        carried=_apply_carried_fills(frames[0], crops[0], carry) if carry else None,
    )


@kernel
def _clear_pixels(image: np.ndarray, hole: np.ndarray) -> None:
    height, width, channel_count = image.shape
    rows = image.reshape(height, width * channel_count)
    for y in range(height):
        x = 0
        while x < width:
            start = x
            while x < width and hole[y, u64(x)]:
                x += 1
            for index in range(u64(start * channel_count), u64(x * channel_count)):
                rows[y, index] = 0
            while x < width and not hole[y, u64(x)]:
                x += 1


def read_frame_rect(frame: Frame, rect: Rect, fields: Sequence[FieldSelector]) -> np.ndarray:
    """Return `rect` of `frame` as float32 (H, W, C), upsampling the chroma of each of `fields` separately."""
    image = np.empty((rect.height, rect.width, frame.channels), np.float32)
    for field in fields:
        image[field.first :: field.step] = field.select_frame(frame).read(field.map_rect(rect))
    return image


def write_frame_rect(
    frame: Frame, rect: Rect, fields: Sequence[FieldSelector], image: np.ndarray, mask: np.ndarray
) -> None:
    """Invert `read_frame_rect` for the pixels of `mask`, which covers `rect`."""
    for field in fields:
        rows = np.s_[field.first :: field.step]
        field.select_frame(frame).write(field.map_rect(rect), image[rows], mask[rows])


def _apply_carried_fills(image: np.ndarray, crop: Rect, carry: Sequence[PlacedFill]) -> Carried:
    """Write the fills in `carry` into `image`, which covers `crop`, and return their found and confidence maps."""
    carried = Carried(np.zeros(image.shape[:2], bool), np.zeros(image.shape[:2], np.float32))
    for rect, fill, hole in carry:
        overlap = rect.intersection(crop)
        if overlap.area:
            target_slices = overlap.to_relative(crop).slices
            source_slices = overlap.to_relative(rect).slices
            for target, values in (
                (image, fill.plate),
                (carried.found, fill.found),
                (carried.confidence, fill.confidence),
            ):
                target[target_slices][hole[source_slices]] = values[source_slices][hole[source_slices]]
    return carried


def paste_fill(frame: Frame, crop: Rect, fill: Fill, mask: np.ndarray) -> None:
    """Write `fill` into the samples of `frame` that `mask` selects. `mask` covers `crop`."""
    block_height, block_width = frame.chroma_block
    left = fill.rect.x % block_width
    top = fill.rect.y % block_height
    right = min(-fill.rect.right % block_width, crop.width - fill.rect.right)
    bottom = min(-fill.rect.bottom % block_height, crop.height - fill.rect.bottom)
    aligned_rect = Rect(
        fill.rect.x - left, fill.rect.y - top, fill.rect.width + left + right, fill.rect.height + top + bottom
    )
    pixels = fill.pixels
    if aligned_rect != fill.rect:
        pixels = cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_REPLICATE)
    rect = aligned_rect._replace(x=crop.x + aligned_rect.x, y=crop.y + aligned_rect.y)
    frame.write(rect, pixels, np.ascontiguousarray(mask[aligned_rect.slices]))


class HoleSamples:
    """Reads and writes the masked samples of a frame inside `crops` as one flat array, without conversion."""

    def __init__(self, frame: Frame, holes: HoleStore, crops: Iterable[Rect], fields: Iterable[FieldSelector]) -> None:
        self._masked_planes: list[tuple[np.ndarray, np.ndarray]] = []
        for crop in crops:
            for field in fields:
                mask = field.read_mask(holes, frame.index, crop)
                chroma_mask = reduce_mask(mask, *frame.chroma_block)
                for plane in field.select_frame(frame).get_components(field.map_rect(crop)):
                    plane_mask = mask if plane.shape == mask.shape else chroma_mask
                    if len(plane_mask) > len(plane):  # The field lacks a chroma row, and reuses its last one.
                        plane_mask = np.vstack([plane_mask[:-2], plane_mask[-2:].any(axis=0)])
                    self._masked_planes.append((plane, plane_mask))
        self.dtype = frame.sample_type

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(mask)) for _, mask in self._masked_planes)

    def read(self) -> np.ndarray:
        return np.concatenate([np.empty(0, self.dtype), *(plane[mask] for plane, mask in self._masked_planes)])

    def write(self, samples: np.ndarray) -> None:
        for plane, mask in self._masked_planes:
            plane[mask], samples = np.split(samples, [np.count_nonzero(mask)])

    def blend_with(self, previous_samples: np.ndarray, weight: float) -> None:
        """Set the samples to `weight * current + (1 - weight) * previous_samples`."""
        blended = weight * self.read() + (1 - weight) * previous_samples
        self.write(blended if self.dtype.kind == "f" else blended.round())
