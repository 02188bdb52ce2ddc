"""Check the filled frames for what remains of a tracked object."""

from collections.abc import Iterator

import numpy as np

from vinpaint.bitmaps import bounds, dilate, downscale_bitmap, open_with_square, select_overlapping_components
from vinpaint.detection.background import FrameWithBackground
from vinpaint.detection.differences import compute_tolerant_difference
from vinpaint.detection.protocol import FrameWarning, create_warnings
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.detection.surroundings.evidence import FrameEvidence, ObjectShape, split_objects
from vinpaint.detection.tracking.color_histograms import compute_histogram, compute_log_odds, quantize_colors
from vinpaint.masks.store import MaskStore
from vinpaint.media import Frame

_SEARCH_DISTANCE = 0.6
"""In multiples of the object's longer side."""
_MAX_CONTACT_DISTANCE = 0.25
"""In the same unit. The filled area that lies farther from the object is its shadow, in which others may stand."""
_MIN_OBJECT_LOG_ODDS = 1.5
"""A color is the object's if it is this much more frequent in the object than in the background around it."""
_MAX_CLUTTER_FRACTION = 0.04
"""If less of the distant surroundings differs from the background model, a leftover may have any color."""
_MAX_UNCHANGED_LEVELS = 8
"""A filled pixel still shows the object if it differs from the source by at most this."""
_CONTACT_RADIUS = 2
_MIN_AREA = 20
_MIN_AREA_FRACTION = 0.06
"""Of the object's area."""


class LeftoverCheck:
    """Compares the output with the background models of `analysis`, near `objects` and outside `figures`.

    A leftover differs from the background and touches the filled area near the object. Shadows are not examined, and
    with `keeps_shadows` nothing is from the top of the object's base down, where they and their edges lie.
    """

    def __init__(
        self,
        analysis: SharedAnalysis,
        shots: list[range],
        objects: MaskStore,
        figures: MaskStore,
        *,
        keeps_shadows: bool,
    ) -> None:
        self._keeps_shadows = keeps_shadows
        self._analysis = analysis
        self._objects = objects
        self._figures = figures
        self._sources = self._iter_sources(shots)
        self._has_leftover = np.zeros(len(objects.pixel_counts), bool)

    def inspect_frame(self, frame: Frame, filled_mask: np.ndarray | None, *, is_filled: bool) -> None:
        """Examine the next output frame. Without `is_filled`, the pixels of `filled_mask` are still the source's."""
        analysis = self._analysis
        if filled_mask is None or not self._objects.pixel_counts[frame.index]:
            return
        source = next(source for index, source in self._sources if index == frame.index)
        hole = downscale_bitmap(analysis.clip.orientation.to_display(filled_mask), analysis.size)
        output = FrameEvidence(source._replace(image=analysis.convert_frame(frame) if is_filled else source.image))
        is_unchanged = compute_tolerant_difference(output.image, source.image) <= _MAX_UNCHANGED_LEVELS
        objects = analysis.read_mask(self._objects, frame.index)
        figures = dilate(analysis.read_mask(self._figures, frame.index), _CONTACT_RADIUS)
        candidates = output.changed & output.is_moving & ~figures & (~hole | (is_filled & is_unchanged & objects))
        for shape in split_objects(objects):
            examined = candidates.copy()
            if self._keeps_shadows:
                examined[bounds(shape.base).y :] = False
            fraction = _measure_leftover(source.image, output, shape, examined, hole)
            self._has_leftover[frame.index] |= fraction > _MIN_AREA_FRACTION

    def list_warnings(self) -> list[FrameWarning]:
        cause = "a part of the object seems to remain beside or in the fill; add a --point on it"
        return create_warnings("leftover", self._has_leftover, range(len(self._has_leftover)), cause)

    def _iter_sources(self, shots: list[range]) -> Iterator[tuple[int, FrameWithBackground]]:
        for shot in shots:
            yield from zip(shot, self._analysis.iter_frames(shot), strict=True)


def _measure_leftover(
    source_image: np.ndarray, output: FrameEvidence, shape: ObjectShape, candidates: np.ndarray, hole: np.ndarray
) -> float:
    """Return the area of the `candidates` that remain of the object `shape`, as a fraction of the object's area."""
    is_near = shape.distance <= _SEARCH_DISTANCE * shape.size
    is_distant = ~is_near & (shape.distance <= 2 * _SEARCH_DISTANCE * shape.size) & output.is_known
    background = is_near & output.is_known
    log_odds = compute_log_odds(
        compute_histogram(quantize_colors(source_image), shape.mask),
        compute_histogram(quantize_colors(output.background.median), background),
    )
    is_object = log_odds[quantize_colors(output.image)] > _MIN_OBJECT_LOG_ODDS
    if np.count_nonzero(candidates & is_distant) < _MAX_CLUTTER_FRACTION * np.count_nonzero(is_distant):
        is_object |= ~output.is_shadow_colored
    regions = open_with_square(candidates & is_near & is_object)
    object_hole = hole & (shape.distance <= _MAX_CONTACT_DISTANCE * shape.size)
    area = np.count_nonzero(select_overlapping_components(regions, dilate(object_hole, _CONTACT_RADIUS)))
    return area / shape.area if area >= _MIN_AREA else 0
