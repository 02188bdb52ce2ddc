"""Model the background of a shot as the per-pixel median of sampled frames that are aligned by homographies.

Images are small uint8 RGB arrays, and transforms are 3x3 matrices.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import accumulate, takewhile
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import dilate, fill_enclosed_holes
from vinpaint.detection.differences import compute_tolerant_difference, find_changed_regions, select_regions_with_edges
from vinpaint.motion.homography import estimate_homography, match_exposure, refine_homography, warp_by_homography
from vinpaint.utils.sliding_window import iterate_with_neighbors
from vinpaint.utils.threads import map_in_threads

MAX_ANALYSIS_PIXELS = 480 * 270
"""The area to which frames are downscaled for the background model."""
UNKNOWN_DEVIATION = 255
MAX_STATIC_DEVIATION = 4
"""A pixel is static if its deviation is at most this many luma levels."""
_MIN_STATIC_FRACTION = 0.85

_SAMPLE_INTERVAL_SECONDS = 0.6
_MIN_SAMPLE_COUNT = 10
_SAMPLE_RADIUS = 30
"""The number of samples on each side that may contribute to a model."""
_MIN_VIEW_COUNT = 3
"""A pixel that fewer samples show is unknown."""
_MAX_VIEW_COUNT = 14
_MAX_OVERLAP_SHIFT = 1.8
"""Two frames overlap enough if the center moves by less than this many half frame sizes."""
_MEDIAN_QUANTILE = 0.5
_BRIGHT_QUANTILE = 0.95
_MIN_STOPPED_OBJECT_AREA = 100
_STOPPED_OBJECT_MARGIN_PX = 2


class BackgroundModel(NamedTuple):
    """The background as seen from one frame."""

    median: np.ndarray
    """The color of each pixel at its median luma."""
    bright: np.ndarray
    """The color at `_BRIGHT_QUANTILE`, which excludes slow shadows."""
    deviation: np.ndarray
    """The uint8 median absolute deviation of the luma, or `UNKNOWN_DEVIATION` where too few samples show the pixel."""

    @property
    def is_static(self) -> bool:
        """Whether the samples agree almost everywhere, which rules out parallax."""
        return bool(np.mean(self.deviation <= MAX_STATIC_DEVIATION) > _MIN_STATIC_FRACTION)


class FrameWithBackground(NamedTuple):
    """A frame with its camera motion and the nearest background models."""

    image: np.ndarray
    transform_to_next: np.ndarray
    models: list[tuple[BackgroundModel, np.ndarray]]
    """The models of the preceding and the following sample, each with the transform from this frame to it."""

    def compute_background(self, includes_bright: bool = True) -> BackgroundModel:
        """Warp `models` to this frame, match their exposure, and take each pixel from the one that deviates less.

        Without `includes_bright`, which takes a third of the time, the result's `bright` is the frame itself.
        """
        image = self.image
        result = BackgroundModel(image.copy(), image.copy(), np.full(image.shape[:2], UNKNOWN_DEVIATION, np.uint8))
        for model, transform in self.models:
            layers = [model.deviation, model.median, *[model.bright] * includes_bright]
            (deviation, *colors), valid = warp_by_homography(layers, transform)
            is_better = (valid & (deviation < result.deviation)).view(np.uint8)
            cv2.copyTo(deviation, is_better, result.deviation)
            for source, target in zip(colors, (result.median, result.bright), strict=False):
                cv2.copyTo(match_exposure(source, image, valid), is_better, target)
        return result


class SampleModel(NamedTuple):
    """The background as seen from one sampled frame, and the camera motion up to the next sample."""

    model: BackgroundModel
    transforms: list[np.ndarray]
    """As in `_Sample`."""


class _Sample(NamedTuple):
    image: np.ndarray
    visible: np.ndarray
    """The mask of the pixels that may show the background."""
    transforms: list[np.ndarray]
    """From this sample to each frame up to and including the next sample, starting with the identity."""


class _View(NamedTuple):
    """An image, which may be warped to another sample, and the mask of its pixels that may show the background."""

    image: np.ndarray
    valid: np.ndarray


def compute_sample_step(
    frame_count: int,
    frame_rate: Fraction,
    interval_seconds: float = _SAMPLE_INTERVAL_SECONDS,
    min_sample_count: int = _MIN_SAMPLE_COUNT,
) -> int:
    """Return `interval_seconds` in frames, shortened so that `frame_count` frames have `min_sample_count` samples."""
    return max(min(round(interval_seconds * frame_rate), frame_count // min_sample_count), 1)


def build_sample_models(
    images: Iterable[np.ndarray], sample_step: int, object_masks: Iterable[np.ndarray] | None = None
) -> Iterator[SampleModel]:
    """Yield a model for every `sample_step`-th of a shot's `images`. Only the samples are buffered.

    The pixels of `object_masks`, one for each image, enter neither the camera motion nor the models.
    """
    if object_masks is None:
        views = (_View(image, np.ones(image.shape[:2], bool)) for image in images)
    else:
        views = (_View(image, ~mask) for image, mask in zip(images, object_masks, strict=True))
    windows = iterate_with_neighbors(_iter_samples(views, sample_step), _SAMPLE_RADIUS)
    return map_in_threads(lambda window: SampleModel(_build_model(*window), window[1].transforms), windows)


def attach_backgrounds(images: Iterable[np.ndarray], samples: Iterable[SampleModel]) -> Iterator[FrameWithBackground]:
    """Yield each of a shot's `images` with the nearest of the `samples` that `build_sample_models` built from them."""
    images = iter(images)
    for _, sample, following in iterate_with_neighbors(samples, 1):
        transforms = sample.transforms if following else [*sample.transforms, sample.transforms[-1]]
        for to_sample, sample_to_next in zip(map(np.linalg.inv, transforms), transforms[1:], strict=False):
            models = [(sample.model, to_sample)]
            models += [(next_sample.model, transforms[-1] @ to_sample) for next_sample in following]
            yield FrameWithBackground(next(images), sample_to_next @ to_sample, models)


def _iter_samples(views: Iterable[_View], sample_step: int) -> Iterator[_Sample]:
    def align_to_previous(window: tuple[list[_View], _View, list[_View]]) -> tuple[_View, np.ndarray]:
        before, view, _ = window
        alignment = estimate_homography(before[0].image, view.image, before[0].valid) if before else None
        return view, alignment.matrix if alignment else np.eye(3)

    sample = None
    aligned_views = map_in_threads(align_to_previous, iterate_with_neighbors(views, 1))
    for index, (view, from_previous) in enumerate(aligned_views):
        if sample:
            sample.transforms.append(from_previous @ sample.transforms[-1])
        if index % sample_step == 0:
            if sample:
                yield sample
            sample = _Sample(*view, [np.eye(3)])
    if sample:
        yield sample


def _collect_views(before: list[_Sample], sample: _Sample, after: list[_Sample]) -> list[_View]:
    """Return `sample` and evenly spaced overlapping samples, aligned to it and in temporal order."""
    shape = sample.image.shape[:2]
    backward = _chain_overlapping_transforms([np.linalg.inv(other.transforms[-1]) for other in before], shape)
    forward = _chain_overlapping_transforms([other.transforms[-1] for other in [sample, *after][:-1]], shape)
    stride = (len(backward) + len(forward)) // _MAX_VIEW_COUNT + 1

    def align_samples(neighbors: list[_Sample], transforms: list[np.ndarray]) -> Iterator[_View]:
        drift_correction = np.eye(3)
        for neighbor, transform in list(zip(neighbors, transforms, strict=False))[::-stride][::-1]:
            if alignment := refine_homography(
                sample.image, neighbor.image, transform @ drift_correction, sample.visible
            ):
                drift_correction = np.linalg.inv(transform) @ alignment.matrix
            layers = neighbor.image, neighbor.visible.view(np.uint8)
            (image, visible), valid = warp_by_homography(layers, transform @ drift_correction)
            valid &= visible > 0
            yield _View(match_exposure(image, sample.image, valid & sample.visible), valid)

    earlier_views = list(align_samples(before, backward))
    return [*reversed(earlier_views), _View(sample.image, sample.visible), *align_samples(after, forward)]


def _chain_overlapping_transforms(steps: list[np.ndarray], shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return the cumulative products of `steps`, for as long as a frame of `shape` overlaps its transformed self."""
    center = np.array([[shape[::-1]]]) / 2

    def has_overlap(transform: np.ndarray) -> bool:
        return bool((abs(cv2.perspectiveTransform(center, transform) - center) < _MAX_OVERLAP_SHIFT * center).all())

    return list(takewhile(has_overlap, accumulate(steps, lambda total, step: step @ total)))


def _build_model(before: list[_Sample], sample: _Sample, after: list[_Sample]) -> BackgroundModel:
    """Build the model for `sample`. Views are ranked by luma per pixel, so that every color comes from one view."""
    views = _collect_views(before, sample, after)
    images = np.stack([view.image for view in views])
    valid = np.dstack([view.valid for view in views])
    view_counts = np.sum([view.valid for view in views], axis=0)
    lumas = np.dstack([cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY) for view in views]).astype(np.int32)

    def take_quantile(sorted_values: np.ndarray, quantile: float) -> np.ndarray:
        return np.take_along_axis(sorted_values, (view_counts[..., None] * quantile).astype(np.intp), 2)

    # A key is 256 * luma + view index. Invalid views sort last.
    keys = np.sort(np.where(valid, lumas, 256) * 256 + np.arange(len(views), dtype=np.int32))
    median_keys = take_quantile(keys, _MEDIAN_QUANTILE)
    median = np.take_along_axis(images, median_keys[None] % 256, 0)[0]
    bright = np.take_along_axis(images, take_quantile(keys, _BRIGHT_QUANTILE)[None] % 256, 0)[0]
    deviations = np.sort(np.where(valid, np.abs(lumas - median_keys // 256), UNKNOWN_DEVIATION))
    deviation = take_quantile(deviations, _MEDIAN_QUANTILE)[..., 0]
    deviation = np.where(view_counts < _MIN_VIEW_COUNT, UNKNOWN_DEVIATION, deviation).astype(np.uint8)
    model = BackgroundModel(median, bright, deviation)
    if model.is_static:
        for view in views[0], views[-1]:
            _remove_stopped_objects(model, np.where(view.valid[..., None], view.image, model.median))
    return model


def _remove_stopped_objects(model: BackgroundModel, image: np.ndarray) -> None:
    """Replace objects that `model` contains and `image` lacks with the pixels of `image`, in place.

    An object that stops for most of a shot enters the median, but is absent from the first or the last view.
    """
    changed = find_changed_regions(compute_tolerant_difference(model.median, image), np.zeros(()))
    objects = select_regions_with_edges(fill_enclosed_holes(changed, _MIN_STOPPED_OBJECT_AREA), model.median, image)
    mask = dilate(objects, _STOPPED_OBJECT_MARGIN_PX)
    model.median[mask] = image[mask]
    model.bright[mask] = image[mask]
    model.deviation[mask] = 1
