"""Run the searches for parts, shadows and reflections over the frames of a shot."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.detection.shared_analysis import SharedAnalysis
from vinpaint.detection.surroundings.evidence import FrameEvidence, ObjectShape
from vinpaint.detection.surroundings.ground import OUTLINE_WIDTH, find_obstacles, find_own_ground
from vinpaint.detection.surroundings.parts import ForeignRegions, find_crossed_shadows, find_parts, find_swept_area
from vinpaint.detection.surroundings.reflections import find_reflection
from vinpaint.detection.surroundings.relighting import plan_relighting
from vinpaint.detection.surroundings.shadow_zones import MaskedFrame, iter_shadow_zones
from vinpaint.detection.surroundings.shadows import ShadowZone, find_shadow
from vinpaint.masks.store import MaskStore
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads

_MIN_RELIABILITY = 0.5
"""Below this, less than half of a shadow is relit."""


class SurroundingsSettings(NamedTuple):
    """What to search for."""

    parts: bool
    shadows: bool
    """Includes reflections."""
    relights: bool
    """Whether soft shadows get a gain instead of a hole."""
    is_coarse: bool = False
    """As in `Segmenter`."""


class Surroundings(NamedTuple):
    """The result for one frame, at the analysis resolution."""

    parts: np.ndarray
    ground_hole: np.ndarray
    """The mask of the shadows and reflections that must be filled."""
    gains: np.ndarray
    """Float32 (h, w, 3): the factors that relight the other shadows."""
    has_unreliable_shadow: bool
    """Whether a shadow cannot be distinguished from other moving things. It then stays, and links no parts."""


class _GroundSearch(NamedTuple):
    """The result of the search for shadows and reflections on one frame, and what the search for parts needs of it."""

    surroundings: Surroundings
    evidence: FrameEvidence
    shapes: list[ObjectShape]
    figures: np.ndarray
    shadows: np.ndarray
    """The mask of all shadows and reflections, whether or not they are removed."""


def iter_surroundings(
    analysis: SharedAnalysis, shot: range, objects: MaskStore, figures: MaskStore, settings: SurroundingsSettings
) -> Iterator[Surroundings]:
    """Yield the surroundings of `objects` on each frame of `shot`. They omit `figures` and their shadows."""
    frames = (
        MaskedFrame(frame, analysis.read_mask(objects, index), analysis.read_mask(figures, index))
        for index, frame in zip(shot, analysis.iter_frames(shot), strict=True)
    )
    zoned_frames = iter_shadow_zones(frames, len(shot), analysis.clip.frame_rate)
    searches = map_in_threads(lambda zoned_frame: _search_ground(*zoned_frame, settings), zoned_frames)
    foreign_regions = ForeignRegions()
    for before, (surroundings, evidence, shapes, figure_mask, shadows), after in iterate_with_neighbors(searches, 1):
        if settings.parts:
            neighbor_shapes = [shape for search in before + after for shape in search.shapes]
            swept = find_swept_area(shapes, neighbor_shapes) if shapes else np.zeros_like(shadows)
            foreign = figure_mask | foreign_regions.add_frame(evidence, shapes, dilate(shadows), swept)
            excluded = dilate(foreign, OUTLINE_WIDTH) | dilate(shadows)
            reliable_shadows = np.zeros_like(shadows) if surroundings.has_unreliable_shadow else shadows
            for shape in shapes:
                parts = find_parts(evidence, shape, excluded, swept | reliable_shadows, is_coarse=settings.is_coarse)
                surroundings.parts[parts] = True
                if settings.shadows:
                    surroundings.ground_hole[find_crossed_shadows(shape, parts, reliable_shadows) & ~foreign] = True
        yield surroundings


def _search_ground(
    source: MaskedFrame, zones: list[tuple[ObjectShape, ShadowZone]], settings: SurroundingsSettings
) -> _GroundSearch:
    """Find the shadow and the reflection of each object in `zones`, and plan their removal."""
    evidence = FrameEvidence(source.frame)
    parts, ground_hole, shadows = np.zeros((3, *source.objects.shape), bool)
    gains = np.ones(evidence.image.shape, np.float32)
    for shape, zone in zones:
        ground = find_own_ground(evidence, shape, source.objects, source.figures)
        reflection = find_reflection(evidence, shape, ground)
        ground &= ~reflection & ~find_obstacles(evidence, shape)
        shadow = find_shadow(evidence, shape, ground, zone)
        shadows |= shadow.mask | reflection
        if settings.shadows:
            hole = shadow.mask
            if settings.relights:
                shadow_gains, hole = plan_relighting(evidence, shape, shadow, ground, zone)
                gains = np.maximum(gains, shadow_gains)
            ground_hole |= dilate(hole & ~shadow.intruders) | reflection
    has_unreliable_shadow = any(zone.reliability < _MIN_RELIABILITY for _, zone in zones)
    surroundings = Surroundings(parts, ground_hole, gains, has_unreliable_shadow)
    return _GroundSearch(surroundings, evidence, [shape for shape, _ in zones], source.figures, shadows)
