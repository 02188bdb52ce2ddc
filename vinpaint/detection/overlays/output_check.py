"""Run the segmenter on rendered frames, to find what is left of the overlays that were removed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vinpaint.bitmaps import bounds, dilate, rasterize_rect, select_overlapping_components
from vinpaint.detection.overlay import Overlay
from vinpaint.detection.overlays.listing import unite_overlays
from vinpaint.detection.overlays.segmentation import WorkView, segment_images
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.morphology import grow_mask
from vinpaint.media import Clip, Frame
from vinpaint.utils.geometry import Rect

_INTERVAL_SECONDS = 10
_CONTEXT_PX = 24
_MIN_PROBABILITY = 0.5
_SEED_PROBABILITY = 0.85
_MAX_GAP_PX = 8
"""From an overlay's mask to the glyphs that it missed, in work pixels."""
_MIN_MISSED_AREA_PX = 60
_MIN_VISIBLE_FRACTION = 0.2
"""An overlay is still visible if the text found in its place has this much of the area of its own text."""
_WIDENING_WORK_PX = 2
_KEPT_MARGIN_PX = 6
"""The fill continues the strokes of protected text over this distance."""


class OutputCheck:
    """Checks the middle frame of each of `overlays`, or one every ten seconds, within `regions` if there are any.

    Text that is meant to stay is ignored: that of `skipped_overlays`, and masked pixels that were not filled.
    """

    def __init__(
        self, clip: Clip, overlays: Sequence[Overlay], regions: Sequence[Rect], skipped_overlays: Sequence[Overlay]
    ) -> None:
        self._orientation = clip.orientation
        self._skipped_overlays = skipped_overlays
        self._view = WorkView(clip)
        self._overlays = overlays
        self._region_mask = DisplayGeometry(clip).rasterize_rects(regions or [self._view.display_rect])
        self._positions_by_frame = defaultdict[int, list[int]](list)
        interval = max(round(_INTERVAL_SECONDS * clip.frame_rate), 1)
        for position, overlay in enumerate(overlays):
            for index in overlay.frames[min(len(overlay.frames), interval) // 2 :: interval]:
                self._positions_by_frame[index].append(position)
        self._widened_overlays: dict[int, Overlay] = {}
        self._visible_positions: set[int] = set()

    def inspect_frame(self, frame: Frame, read_filled_mask: Callable[[], np.ndarray | None]) -> None:
        """Look for the overlays that are checked in the rendered `frame`. Its filled mask is in stored orientation."""
        positions = self._positions_by_frame.get(frame.index)
        if not positions or (filled_mask := read_filled_mask()) is None:
            return
        rgb = self._view.read_rgb(frame)
        unfilled_mask = ~self._orientation.to_display(filled_mask)
        kept_mask = np.zeros_like(self._region_mask)
        for overlay in *self._skipped_overlays, *(self._overlays[position] for position in positions):
            if frame.index in overlay.frames:
                kept_mask[overlay.rect.slices] |= overlay.decode_layers().mask & unfilled_mask[overlay.rect.slices]
        ignored_mask = dilate(self._view.scale_mask(kept_mask), _KEPT_MARGIN_PX)
        searched_mask = self._view.scale_mask(self._region_mask) & ~ignored_mask
        for position in positions:
            self._inspect_overlay(position, rgb, searched_mask)

    def list_visible_overlays(self) -> list[Overlay]:
        """Return the overlays of which a large part was found in the output."""
        return [self._overlays[position] for position in sorted(self._visible_positions)]

    def widen_overlays(self) -> list[Overlay] | None:
        """Return all overlays, with wider masks for those of which any part was found, or None if none was."""
        if not self._widened_overlays:
            return None
        return [self._widened_overlays.get(position, overlay) for position, overlay in enumerate(self._overlays)]

    def _inspect_overlay(self, position: int, rgb: np.ndarray, searched_mask: np.ndarray) -> None:
        view = self._view
        overlay = self._widened_overlays.get(position, self._overlays[position])
        layers = overlay.decode_layers()
        display_mask = np.zeros_like(self._region_mask)
        display_mask[overlay.rect.slices] = layers.mask
        work_mask = view.scale_mask(display_mask)
        band = bounds(work_mask).pad(view.rect.width, _CONTEXT_PX).intersection(view.rect)
        mask = work_mask[band.slices]
        probability = segment_images([rgb[band.slices]] * 3).text * searched_mask[band.slices]
        line_mask = rasterize_rect(bounds(mask).pad(band.width, 1), mask.shape)
        text = select_overlapping_components(
            (probability > _MIN_PROBABILITY) & line_mask, probability > _SEED_PROBABILITY
        )
        text &= select_overlapping_components(dilate(text, _MAX_GAP_PX), mask)

        text_area_px = max(layers.text.sum(), layers.mask.sum() / 2) * view.scale**2
        if text.sum() > _MIN_VISIBLE_FRACTION * text_area_px:
            self._visible_positions.add(position)
        elif (text & ~mask).sum() < _MIN_MISSED_AREA_PX:
            return
        display_text, display_band = view.to_display_map(text.astype(np.float32), band)
        is_under_mask = (text & mask).sum() > _MIN_VISIBLE_FRACTION * text_area_px
        added_mask = display_mask & is_under_mask
        added_mask[display_band.slices] |= display_text > 0
        added_mask = grow_mask(added_mask, max(round(_WIDENING_WORK_PX / view.scale), 1)) & self._region_mask
        # An overlay that is not static is filled. One of which only a part was missed can be unblended again.
        added = replace(overlay.replace_mask(added_mask), is_static=not is_under_mask)
        self._widened_overlays[position] = unite_overlays(overlay, added)
