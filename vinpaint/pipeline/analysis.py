"""The analysis pass: store the masks, estimate camera motion and cuts on thumbnails, and build a `RenderPlan`."""

import time
from collections.abc import Callable, Container, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from vinpaint.bitmaps import find_true_runs
from vinpaint.media import Clip, Frame
from vinpaint.methods import Needs
from vinpaint.pipeline.fill_cache import FillCache
from vinpaint.pipeline.frame_scan import MAX_CACHED_FRAMES, FrameScan, ScanSettings
from vinpaint.pipeline.frame_skipping import MARGIN_FRAMES, find_missing_frames, get_search_range
from vinpaint.pipeline.hole_store import HoleStore
from vinpaint.pipeline.matching_shots import MatchingShots
from vinpaint.pipeline.plates import Plate, PlateImage, register_plate
from vinpaint.pipeline.reference_selection import ReferenceSpec, is_fully_revealed, select_references
from vinpaint.pipeline.regions import Region
from vinpaint.pipeline.shots import CameraTrack
from vinpaint.pipeline.visibility import validate_holes_visible
from vinpaint.pipeline.windows import PlannedWindow, plan_windows

_SEARCH_RADIUS_SECONDS = 30
"""The maximum distance from a window to its reference frames."""
_SEARCH_RADIUS_FRAME_LIMITS = 750, 3600
"""The lower and upper limit of that distance, in frames."""

type _ShotWindow = tuple[range, PlannedWindow]
"""A window, after the analyzed part of its shot."""


@dataclass(frozen=True)
class RenderPlan:
    """The result of the analysis pass, which `render_clip` executes."""

    holes: HoleStore
    camera: CameraTrack
    cuts: list[int]
    windows: list[PlannedWindow]
    reference_specs: list[list[list[ReferenceSpec]]]
    """The reference frames, indexed by window and then by region."""
    hole_pixels: np.ndarray
    """The number of pixels to fill in each frame of the clip."""
    is_changed: np.ndarray
    """Whether each frame of the clip is filled or repaired."""
    iter_frames: Callable[[int], Generator[Frame]]
    """Yields the frames of the clip from a given index, from the cache if there is one."""
    work_dir: Path
    plates: list[Plate]
    peak_bytes: int
    """The estimated peak memory of the rendering process."""
    seconds: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    fill_cache: FillCache | None = None
    unread_indices: Container[int] = ()
    """The frames whose samples the caller does not expect to read. They are decoded only if a fill needs them."""


def analyze_clip(
    clip: Clip,
    masks: Iterable[np.ndarray],
    work_dir: Path,
    *,
    span: range,
    known_range: range | None = None,
    needs: Needs | None = None,
    max_memory_bytes: int | None = None,
    reserved_bytes: int = 0,
    observe_frame: Callable[[Frame], np.ndarray] | None = None,
    protected: Iterable[np.ndarray] | None = None,
    plates: Sequence[PlateImage] = (),
    finds_residuals: bool = True,
    skips_frames: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> RenderPlan:
    """Plan the fill of the frames in `span`.

    `masks` yields a bool (H, W) array for every frame of the clip, in stored orientation. `known_range` holds the
    frames whose masks are known; other frames may show the object, and are not used as sources. `reserved_bytes` is the
    part of `max_memory_bytes` that the encoders use.

    `observe_frame` is called with each frame in order and returns the pixels that are repaired before the fill.
    `protected` yields one mask per frame, of pixels that are neither filled nor used as sources. With
    `finds_residuals`, the same applies to a masked object where it is visible outside the mask.

    With `skips_frames`, frames far from any mask are decoded only if a fill may need them, and cuts among them are not
    found. That requires a clip that is not short, and no `observe_frame`, `protected` or `plates`.
    """
    needs = needs or Needs()
    if needs.on_top and max_memory_bytes is None:
        needs = replace(needs, memory_bytes=0, crop_pixel_bytes=0, motion_pixel_bytes=0)
    start_time = time.perf_counter()
    search_radius = int(np.clip(_SEARCH_RADIUS_SECONDS * float(clip.frame_rate), *_SEARCH_RADIUS_FRAME_LIMITS))
    known_range = known_range or range(clip.frame_count)
    skips_frames &= clip.frame_count > MAX_CACHED_FRAMES and not (observe_frame or plates) and protected is None
    settings = ScanSettings(
        range(max(span.start - search_radius, known_range.start), min(span.stop + search_radius, known_range.stop)),
        span,
        search_radius,
        max(MARGIN_FRAMES, needs.context_frames) if skips_frames else None,
        max_memory_bytes,
        reserved_bytes + needs.memory_bytes,
        observe_frame,
        finds_residuals,
        progress,
    )
    scan = FrameScan(clip, work_dir, settings)
    with closing(scan.residual_search):
        scan.scan_frames(masks, protected)
    cuts, shot_windows = _plan_shot_windows(scan, needs)
    shots = _split_shots(scan.camera.has_thumbnail, cuts)
    registered_plates = [register_plate(plate, clip, span, scan.holes, scan.camera, shots) for plate in plates]
    windows = [window for _, window in shot_windows]
    for window in () if needs.invents else windows:
        validate_holes_visible(window.frames, scan.holes)
    reference_specs = _select_all_references(scan, shot_windows, needs, finds_residuals and bool(cuts))
    hole_pixels = np.zeros_like(scan.holes.pixel_counts)
    hole_pixels[span.start : span.stop] = scan.holes.pixel_counts[span.start : span.stop]
    window_bytes = (scan.budget.estimate_window_bytes(len(window.frames), window.regions, needs) for window in windows)
    return RenderPlan(
        scan.holes,
        scan.camera,
        cuts,
        windows,
        reference_specs,
        hole_pixels,
        scan.is_repaired | (hole_pixels > 0),
        scan.iter_frames,
        work_dir,
        registered_plates,
        scan.budget.fixed_bytes + max(window_bytes, default=0),
        {"survey": time.perf_counter() - start_time},
        scan.residual_search.list_notices(span),
    )


def _split_shots(is_analyzed: np.ndarray, cuts: list[int]) -> list[range]:
    """Return the runs of analyzed frames, split at `cuts`."""
    return [
        range(*edges)
        for run in find_true_runs(is_analyzed)
        for edges in pairwise([run.start, *(cut for cut in cuts if cut in run[1:]), run.stop])
    ]


def _plan_shot_windows(scan: FrameScan, needs: Needs) -> tuple[list[int], list[_ShotWindow]]:
    """Return the cuts and the windows. Skipped frames are added to `scan` while they could reveal a hidden hole."""
    settings = scan.settings
    holes = scan.holes
    camera = scan.camera
    is_independent = partial(is_fully_revealed, holes=holes, camera=camera)
    while True:
        cuts = camera.detect_cuts()
        shot_windows = [
            (shot, window)
            for shot in _split_shots(camera.has_thumbnail, cuts)
            for window in plan_windows(shot, settings.span, holes, camera, scan.budget, needs, is_independent)
        ]
        propagated = shot_windows if settings.skip_margin is not None and needs.propagates else []
        missing_indices = find_missing_frames(propagated, cuts, settings.frames, settings.search_radius, holes, camera)
        if not missing_indices:
            return cuts, shot_windows
        scan.add_skipped_frames(missing_indices)


def _select_all_references(
    scan: FrameScan, shot_windows: Iterable[_ShotWindow], needs: Needs, searches_other_shots: bool
) -> list[list[list[ReferenceSpec]]]:
    """Return `RenderPlan.reference_specs`. Other shots are searched only for a region without one in its own."""
    settings = scan.settings
    matching_shots = MatchingShots(scan.cursor.read_frame, scan.holes, scan.camera)

    def select_region_references(shot: range, window: PlannedWindow, region: Region) -> list[ReferenceSpec]:
        scan.allow_interruption()
        shot_frames = get_search_range(window, settings.search_radius, shot)
        specs = select_references(window, region, shot_frames, scan.holes, scan.camera)
        if specs or not searches_other_shots:
            return specs
        search_frames = get_search_range(window, settings.search_radius, settings.frames)
        return matching_shots.select_references(window, region, shot_frames, search_frames)

    with closing(scan.cursor):
        return [
            [select_region_references(shot, window, region) if needs.propagates else [] for region in window.regions]
            for shot, window in shot_windows
        ]
