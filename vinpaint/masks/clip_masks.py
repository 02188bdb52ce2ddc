"""Combine a mask source and boxes into one mask per frame."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import islice, repeat

import numpy as np

from vinpaint.errors import InputError
from vinpaint.masks.boxes import Box
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.morphology import grow_mask
from vinpaint.masks.sources import MaskReader, MaskSource, resolve_mask_range
from vinpaint.media import Clip
from vinpaint.utils.threads import map_in_threads

_INVERSION_NOTICE_FRACTION = 0.6
"""A mask that covers more than this fraction of every frame is reported as possibly inverted."""


class ClipMasks:
    """The union of `source` and `boxes` on each frame, dilated by `margin` pixels.

    The constructor validates sizes, frame counts and static masks. Per-frame masks are validated as they are read. A
    mask that is empty throughout `span` is an error unless `may_be_empty` is true. `protects` selects the messages for
    --protect.
    """

    def __init__(
        self,
        clip: Clip,
        source: MaskSource | None,
        boxes: Sequence[Box],
        *,
        invert: bool,
        margin: int,
        span: range,
        notify: Callable[[str], None],
        may_be_empty: bool = False,
        protects: bool = False,
    ) -> None:
        self._geometry = DisplayGeometry(clip)
        self._frame_count = clip.frame_count
        self._source = source
        self._invert = invert
        self._margin_px = margin
        self._span = span
        self._notify = notify
        self._may_be_empty = may_be_empty
        self._protects = protects
        self._is_per_frame = source is not None and source.frame_count is not None
        self._boxes = [(box, self._geometry.resolve_box(box)) for box in boxes]
        for box in boxes:
            if box.first_frame >= self._frame_count:
                raise InputError(
                    f"--box {box.text} starts after the clip's last frame, which is {self._frame_count - 1}"
                )
        if boxes and (self._geometry.size != self._geometry.display_size or self._geometry.is_cropped):
            notify(f"boxes are in display coordinates: {self._geometry}")
        self.known_range = range(clip.frame_count) if source is None else resolve_mask_range(source, clip, span)
        """The frames for which `source` has a mask. It counts as empty in the others."""
        if source is not None and len(self.known_range) < clip.frame_count:
            notify(f"the mask {source.name} covers only frames {span[0]} to {span[-1]}, so only those are copied from")
        self._static_mask: np.ndarray | None = None
        if source is not None and source.frame_count is None:
            (self._static_mask,) = (self._load_mask(source, read) for read in source.iter_readers() if read)
        if source is None or self._static_mask is not None:
            # Reject an empty or full mask before the job starts. This decodes nothing.
            for _ in self.read_masks():
                pass

    def read_masks(self) -> Generator[np.ndarray]:
        """Yield a bool (H, W) array per frame, in stored orientation. An unchanged mask is the same object."""
        box_change_indices = {0} | {
            frame_index for box, _ in self._boxes for frame_index in (box.first_frame, box.last_frame + 1)
        }
        mask = None
        box_mask = None
        previous_source_mask = None
        fraction = 0.0
        min_fraction = 1.0
        max_span_fraction = 0.0
        with closing(self._iter_source_masks()) as source_masks:
            for frame_index, source_mask in enumerate(source_masks):
                if frame_index in box_change_indices:
                    box_mask = self._rasterize_boxes(frame_index)
                if mask is None or frame_index in box_change_indices or source_mask is not previous_source_mask:
                    mask = self._merge_masks(source_mask, box_mask)
                    previous_source_mask = source_mask
                    fraction = np.count_nonzero(mask) / mask.size
                min_fraction = min(min_fraction, fraction if frame_index in self.known_range else 1)
                max_span_fraction = max(max_span_fraction, fraction if frame_index in self._span else 0)
                if frame_index == self._span[-1] and max_span_fraction == 0 and not self._may_be_empty:
                    raise self._create_empty_error()
                if frame_index == self.known_range[-1]:
                    self._validate_coverage(min_fraction)
                yield mask

    def sample_masks(self, frame_indices: Sequence[int]) -> Generator[np.ndarray]:
        """Yield the masks of the ascending `frame_indices`, which lie in `known_range`, in display orientation."""
        source = self._source
        reader = None
        position = self.known_range.start - 1
        readers = source.iter_readers() if source and self._is_per_frame else (None for _ in range(self._frame_count))
        with closing(readers):
            for frame_index in frame_indices:
                for read in islice(readers, frame_index - position):
                    reader = read or reader
                source_mask = self._load_mask(source, reader) if source and reader else self._static_mask
                position = frame_index
                yield self._geometry.orientation.to_display(
                    self._merge_masks(source_mask, self._rasterize_boxes(frame_index))
                )

    def _iter_source_masks(self) -> Generator[np.ndarray | None]:
        source = self._source
        if source is None or self._static_mask is not None:
            yield from repeat(self._static_mask, self._frame_count)
            return
        yield from repeat(None, self.known_range.start)
        current_mask = None
        with (
            closing(source.iter_readers()) as readers,
            closing(map_in_threads(lambda read: read and self._load_mask(source, read), readers)) as loaded_masks,
        ):
            for mask in loaded_masks:
                current_mask = current_mask if mask is None else mask
                yield current_mask
        yield from repeat(None, self._frame_count - self.known_range.stop)

    def _load_mask(self, source: MaskSource, read: MaskReader) -> np.ndarray:
        """Decode one mask, and return it inverted if requested, resized, dilated and in stored orientation."""
        name, mask = read()
        geometry = self._geometry.select_mask_geometry(mask)
        fitted = geometry.fit_mask(~mask if self._invert else mask, name)
        if fitted.shape != mask.shape:
            self._notify(f"the mask {source.name} is {mask.shape[1]}x{mask.shape[0]}, and is scaled to {geometry}")
        return geometry.orientation.to_stored(grow_mask(fitted, self._margin_px))

    def _rasterize_boxes(self, frame_index: int) -> np.ndarray | None:
        rects = [rect for box, rect in self._boxes if box.is_active(frame_index)]
        if not rects:
            return None
        return self._geometry.orientation.to_stored(grow_mask(self._geometry.rasterize_rects(rects), self._margin_px))

    def _merge_masks(self, source_mask: np.ndarray | None, box_mask: np.ndarray | None) -> np.ndarray:
        if source_mask is not None:
            return source_mask if box_mask is None else source_mask | box_mask
        if box_mask is not None:
            return box_mask
        return self._geometry.orientation.to_stored(self._geometry.rasterize_rects(()))

    def _create_empty_error(self) -> InputError:
        location = (
            "every frame" if len(self._span) == self._frame_count else f"frames {self._span[0]} to {self._span[-1]}"
        )
        if self._source is None:
            return InputError(f"the mask is empty on {location}: no --box is on those frames")
        return InputError(f"the mask {self._source.name} is empty on {location}: {self._convention_text}")

    def _validate_coverage(self, min_fraction: float) -> None:
        """Raise `InputError` if every frame is fully masked, and add a notice if the mask is probably inverted."""
        name = "the mask" if self._source is None else f"the mask {self._source.name}"
        advice = "" if self._source is None else f": {self._convention_text}"
        if min_fraction == 1:
            margin_text = f", after dilation by {self._margin_px} pixels," if self._margin_px else ""
            raise InputError(f"{name}{margin_text} is full on every frame, which leaves no source pixels{advice}")
        if min_fraction > _INVERSION_NOTICE_FRACTION and self._source is not None:
            self._notify(f"{name} covers {min_fraction:.0%} of the frame or more, so it may be inverted{advice}")

    @property
    def _convention_text(self) -> str:
        if self._protects:
            return "for --protect, white, non-zero labels or opaque means keep"
        if self._invert:
            return "with --invert-mask, black or transparent means fill"
        return "white, non-zero labels or opaque means fill (--invert-mask swaps that)"
