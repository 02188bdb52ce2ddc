"""The detector of logos and subtitles."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from vinpaint.detection.overlay import Overlay
from vinpaint.detection.overlays import listing
from vinpaint.detection.overlays.acceptance import AcceptanceRules
from vinpaint.detection.overlays.candidates import CandidateBuilder
from vinpaint.detection.overlays.resemblance import resolve_candidates
from vinpaint.detection.overlays.search import TrackSearch
from vinpaint.detection.overlays.segmentation import WorkView
from vinpaint.detection.protocol import Detection, DetectionContext, DetectionResult, FrameWarning
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.store import MaskStore
from vinpaint.media import Clip
from vinpaint.utils.geometry import Rect

_MIN_FRAME_SIDE_PX = 32
_MAX_PREVIEW_FRAMES = 150
"""A preview of more frames searches only excerpts."""
_EXCERPT_SECONDS = 1
_MAX_EXCERPT_COUNT = 4


def _iterate_masks(overlays: Sequence[Overlay], frame_rect: Rect) -> Iterator[tuple[range, np.ndarray]]:
    """Yield each range of frames that shows one set of `overlays`, with the union of their masks."""
    toggles = defaultdict[int, set[int]](set)
    for position, overlay in enumerate(overlays):
        toggles[overlay.first].add(position)
        toggles[overlay.last + 1].add(position)
    visible = set[int]()
    for start, stop in pairwise(sorted(toggles)):
        if visible := visible ^ toggles[start]:
            mask = np.zeros((frame_rect.height, frame_rect.width), bool)
            for position in visible:
                mask[overlays[position].rect.slices] |= overlays[position].decode_layers().mask
            yield range(start, stop), mask


def store_overlay_masks(overlays: Sequence[Overlay], store: MaskStore) -> None:
    """Merge the masks of `overlays` into `store`. Frames with equal masks share one record."""
    for frames, mask in _iterate_masks(overlays, store.frame_rect):
        repeats = [index > frames.start and store.is_same_mask(index, index - 1) for index in frames]
        for index, is_repeat in zip(frames, repeats, strict=True):
            if is_repeat:
                store.repeat_mask(index, index - 1)
            else:
                store.merge_mask(index, mask)


class OverlayDetector:
    """Finds logos, subtitles or both, within `regions` if there are any. Its masks need no growing."""

    stored_name = "Overlays"

    def __init__(self, clip: Clip, *, logo: bool, subtitles: bool, regions: Sequence[Rect]) -> None:
        self._clip = clip
        self._view = WorkView(clip)
        self._regions = regions
        self._kinds = [listing.LOGO] * logo + [listing.SUBTITLE] * subtitles

    def detect(self, context: DetectionContext, masks: MaskStore) -> DetectionResult:
        overlays, likely_overlays = self._find_overlays(context.frames, context.progress)
        store_overlay_masks(overlays, masks)
        warnings = [self._create_warning(detection) for detection in listing.list_detections(likely_overlays)]
        if not overlays:
            return DetectionResult([], [self._describe_miss(context.frames, warnings)], warnings=warnings)
        missing_kinds = [kind for kind in self._kinds if all(overlay.kind != kind for overlay in overlays)]
        notices = [f"no {kind} was found" for kind in missing_kinds]
        return DetectionResult(listing.list_detections(overlays), [], notices, overlays, warnings)

    def detect_preview(self, context: DetectionContext, frames: Sequence[int]) -> dict[int, np.ndarray]:
        excerpts = [context.frames]
        if len(context.frames) > _MAX_PREVIEW_FRAMES:
            length = max(round(_EXCERPT_SECONDS * self._clip.frame_rate), 1)
            step = -(-len(frames) // _MAX_EXCERPT_COUNT)
            starts = [min(index - length // 2, context.frames.stop - length) for index in frames[step // 2 :: step]]
            excerpts = [context.frames[max(start - context.frames.start, 0) :][:length] for start in starts]
        frame_rect = self._view.display_rect
        masks: dict[int, np.ndarray] = {}
        for excerpt in excerpts:
            masks |= {index: np.zeros(frame_rect[:1:-1], bool) for index in frames if index in excerpt}
            overlays, _ = self._find_overlays(excerpt, lambda done, total: None)
            for mask_frames, mask in _iterate_masks(overlays, frame_rect):
                masks |= {index: mask for index in frames if index in mask_frames}
        return masks

    def _find_overlays(
        self, frames: range, report_progress: Callable[[int, int], None]
    ) -> tuple[list[Overlay], list[Overlay]]:
        """Return the overlays in `frames`, and the likely ones that are left as they may be part of the scene."""
        frame_rect = self._view.display_rect
        if min(frame_rect.width, frame_rect.height) < _MIN_FRAME_SIDE_PX:
            return [], []
        frame_rate = float(self._clip.frame_rate)
        region_mask = DisplayGeometry(self._clip).rasterize_rects(self._regions or [frame_rect])
        search = TrackSearch(
            self._clip,
            self._view,
            frames,
            self._view.scale_mask(region_mask),
            finds_faint_logos=listing.LOGO in self._kinds,
        )
        rules = AcceptanceRules(self._view.rect, len(frames), frame_rate, has_regions=bool(self._regions))
        builder = CandidateBuilder(self._view, rules, region_mask)
        tracks = search.find_tracks(report_progress)
        accepted, likely = resolve_candidates(list(filter(None, map(builder.build_candidate, tracks))), self._view)
        candidates = listing.merge_candidates(accepted, frame_rate)
        overlays, likely_overlays = (
            listing.select_overlays(each, self._kinds, frame_rect, len(frames), frame_rate)
            for each in (candidates, likely)
        )
        if self._regions and not overlays:  # The user has pointed at them, whatever they look like.
            overlays = [replace(candidate.overlay, kind=self._kinds[0]) for candidate in candidates]
        return overlays, likely_overlays

    def _create_warning(self, detection: Detection) -> FrameWarning:
        box = ",".join(map(str, DisplayGeometry(self._clip).to_display_box(detection.rect)))
        message = f"what may be a {detection.kind} at {box} was left. To remove it, give a --region around it"
        return FrameWarning(kind="overlay", first=detection.first, last=detection.last, message=message)

    def _describe_miss(self, frames: range, warnings: Sequence[FrameWarning]) -> str:
        location = f"in frames {frames[0]}-{frames[-1]}{' within --region' if self._regions else ''}"
        miss = f"no {' or '.join(self._kinds)} was found {location}"
        if self._regions:
            return f"{miss}. To fill a rectangle as it is, use `vinpaint inpaint --box`"
        if warnings:
            return f"{miss}, but {max(warnings, key=lambda warning: warning['last'] - warning['first'])['message']}"
        return f"{miss}. Within a --region, fainter overlays are accepted"
