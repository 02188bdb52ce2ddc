"""Reading a result, its reference and its holes in lockstep, after validating that they match."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import permutations, repeat
from pathlib import Path

import numpy as np

from vinpaint.errors import InputError
from vinpaint.evaluation import davis_protocol
from vinpaint.evaluation.clip_masks import EvaluationMasks
from vinpaint.evaluation.report import ClipShape
from vinpaint.execution.discovery import ClipSource
from vinpaint.jobs.inputs import open_source
from vinpaint.media import Clip, Frame
from vinpaint.media.color import HLG_TRANSFER, PQ_TRANSFER, UNSPECIFIED
from vinpaint.media.decode.rgb_readers import RgbReader
from vinpaint.media.vmaf import VMAF_DEPTHS
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

_HDR_TRANSFER_NAMES = {PQ_TRANSFER: "PQ", HLG_TRANSFER: "HLG"}
_PREFETCH_FRAME_COUNT = 2


@dataclass(frozen=True)
class ComparedFrame:
    """One frame of a comparison. `result` and `reference` are (H, W, 3) RGB of the same integer dtype."""

    result: np.ndarray
    reference: np.ndarray | None
    hole: np.ndarray | None
    """Bool (H, W), possibly all False. None if the comparison has no masks."""
    luma_planes: tuple[np.ndarray, ...] = ()
    """The stored luma of the result and the reference, if requested."""
    unclipped_pair: tuple[np.ndarray, ...] = ()
    """The float RGB of the result and the reference, if there is a mask and both clips store floats."""

    def get_nonempty_hole(self) -> np.ndarray | None:
        return self.hole if self.hole is not None and self.hole.any() else None


class LabeledClip:
    """An opened clip and its label in messages: its path or, for an array, its `role`."""

    def __init__(self, role: str, source: ClipSource) -> None:
        self.label = str(source) if isinstance(source, Path) else f"the {role}"
        self.clip = open_source(source, None)


def propagate_cropping(clips: list[Clip]) -> None:
    """Copy display cropping to those `clips` that have none and the same stored size. Many tools drop that metadata."""
    for source, target in permutations(clips, 2):
        has_same_size = (source.width, source.height) == (target.width, target.height)
        if has_same_size and target.orientation == source.orientation.uncropped:
            target.orientation = source.orientation


class Comparison:
    """The inputs from which one clip is scored.

    Args:
        uses_protocol: If True, frames are resized to the protocol's size and the result counts only inside the holes.
        original: The clip before it was filled. It is displayed but not scored.

    Raises:
        InputError: The clips differ in frame count or size.
    """

    def __init__(
        self,
        name: str,
        result: LabeledClip,
        reference: LabeledClip | None,
        masks: EvaluationMasks | None,
        *,
        uses_protocol: bool,
        original: LabeledClip | None = None,
    ) -> None:
        self.name = name
        self.masks = masks
        self.uses_protocol = uses_protocol
        self._labeled_clips = [result] if reference is None else [result, reference]
        self._clips = [labeled.clip for labeled in self._labeled_clips]
        self._readers = [RgbReader(clip, self._clips) for clip in self._clips]
        self._original_reader = None if original is None else RgbReader(original.clip, self._clips)
        self.frame_count = result.clip.frame_count
        self.size = davis_protocol.FRAME_SIZE if uses_protocol else self._readers[0].size
        self.input_files = [file for clip in self._clips for file in clip.input_files]
        self._validate_shape(result)
        if original is not None:
            self._validate_shape(original)
            self.input_files += original.clip.input_files
        if masks is not None:
            self.input_files += masks.input_files

    @property
    def shape(self) -> ClipShape:
        return (*self.size, self.frame_count)

    @property
    def is_16_bit(self) -> bool:
        return self._readers[0].is_16_bit

    @property
    def stored_luma_depth(self) -> int | None:
        """The bit depth of the stored luma, if both clips encode luma alike and VMAF accepts it without conversion."""
        formats = [clip.frame_format for clip in self._clips]
        luma_encodings = {
            (fmt.sample_format.depth, fmt.resolved_color_tags.matrix, fmt.resolved_color_tags.range) for fmt in formats
        }
        is_opaque_yuv = all(fmt.sample_format.model == "yuv" and not fmt.sample_format.has_alpha for fmt in formats)
        depth = formats[0].sample_format.depth
        is_usable = is_opaque_yuv and len(luma_encodings) == 1 and depth in VMAF_DEPTHS and not self.uses_protocol
        return depth if is_usable else None

    def emit_notices(self, notify: Callable[[str], None]) -> None:
        """Report what affects the scores besides the fill. Call this after reading, which detects damaged frames."""
        for labeled in self._labeled_clips:
            for notice in labeled.clip.notices:
                notify(notice)
            if damaged_indices := labeled.clip.concealed_indices:
                notify(f"{labeled.label} is damaged from frame {min(damaged_indices)}, and is scored as concealed")
        sample_formats = [clip.frame_format.sample_format for clip in self._clips]
        if any(reader.interpolates for reader in self._readers):
            names = " and ".join(map(str, sample_formats))
            notify(f"{names} sample colour differently, so the scores include the error of converting between them")
        if any(clip.channels == 4 for clip in self._clips):
            notify("transparent pixels are scored as they look over mid-grey")
        if any(sample_format.is_float for sample_format in sample_formats):
            notify("floating-point samples are clipped to the range from 0 to 1, except for `outside`")
        transfers = [clip.frame_format.color_tags.transfer for clip in self._clips]
        transfer_names = [_HDR_TRANSFER_NAMES.get(transfer, "SDR") for transfer in transfers if transfer != UNSPECIFIED]
        if len(set(transfer_names)) > 1:
            result_name, reference_name = transfer_names
            notify(
                f"{self.name}: the result is {result_name} and the reference {reference_name}, and neither is converted"
            )

    def iter_holes(self) -> Generator[np.ndarray | None]:
        yield from self.masks.iter_holes() if self.masks else repeat(None, self.frame_count)

    def iter_frames(self, include_luma: bool = False) -> Generator[ComparedFrame]:
        """Yield every frame in order. Decoding and color conversion run in threads."""
        with ExitStack() as stack:
            frame_streams = [
                clip.prefetch_frames(range(clip.frame_count), _PREFETCH_FRAME_COUNT) for clip in self._clips
            ]
            streams = [stack.enter_context(closing(stream)) for stream in (self.iter_holes(), *frame_streams)]
            yield from map_in_threads(lambda items: self._build_frame(include_luma, *items), zip(*streams, strict=True))

    def read_frame(self, index: int, hole: np.ndarray | None) -> ComparedFrame:
        return self._build_frame(False, hole, *(clip.read_frame(index) for clip in self._clips))

    def read_original_frame(self, index: int) -> np.ndarray | None:
        reader = self._original_reader
        return None if reader is None else self._convert_to_rgb(reader, reader.clip.read_frame(index))

    def expand_to_chroma_support(self, hole: np.ndarray) -> np.ndarray:
        """Return `hole` with every pixel that shares a chroma sample with it in either clip."""
        if self.uses_protocol:
            return hole
        return np.logical_or.reduce([reader.expand_to_chroma_support(hole) for reader in self._readers])

    def _validate_shape(self, labeled: LabeledClip) -> None:
        """Require `labeled` to match the reference or, if there is no reference, the result."""
        expected = self._labeled_clips[-1]
        if labeled.clip.frame_count != expected.clip.frame_count:
            raise InputError(
                f"{labeled.label} has {labeled.clip.frame_count} frames, "
                f"but {expected.label} has {expected.clip.frame_count}"
            )
        size = RgbReader(labeled.clip).size
        expected_size = self._readers[-1].size
        if size != expected_size and not (self.uses_protocol and size == davis_protocol.FRAME_SIZE):
            raise InputError(
                f"{labeled.label} is {size[0]}x{size[1]}, but {expected.label} is {expected_size[0]}x{expected_size[1]}"
            )

    def _build_frame(self, include_luma: bool, hole: np.ndarray | None, *frames: Frame) -> ComparedFrame:
        """Convert the decoded `frames`, which are the result and optionally the reference."""
        luma_planes = tuple(map(RgbReader.read_luma, self._readers, frames, strict=True)) if include_luma else ()
        result, *references = map(self._convert_to_rgb, self._readers, frames, strict=True)
        reference = references[0] if references else None
        unclipped_pair: tuple[np.ndarray, ...] = ()
        if hole is not None and reference is not None:
            if self.uses_protocol:
                result = np.where(hole[..., None], result, reference)
            elif all(clip.frame_format.sample_format.is_float for clip in self._clips):
                unclipped_pair = tuple(map(_read_unclipped_rgb, self._clips, frames, strict=True))
        return ComparedFrame(result, reference, hole, luma_planes, unclipped_pair)

    def _convert_to_rgb(self, reader: RgbReader, frame: Frame) -> np.ndarray:
        rgb = reader.read_rgb(frame)
        return davis_protocol.resize_frame(rgb) if self.uses_protocol else rgb


def _read_unclipped_rgb(clip: Clip, frame: Frame) -> np.ndarray:
    return clip.orientation.to_display(frame.read(Rect(0, 0, frame.width, frame.height))[..., :3])
