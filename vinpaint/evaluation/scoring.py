"""Computing every requested score of a comparison in one pass over its frames."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.errors import InputError
from vinpaint.evaluation import davis_protocol
from vinpaint.evaluation.comparison import ComparedFrame, Comparison
from vinpaint.evaluation.metrics import differences, no_reference, ssim
from vinpaint.evaluation.metrics.alignment import FrameAlignment
from vinpaint.evaluation.metrics.catalog import HOLE_PREFIX, METRICS, SCORES, list_metric_scores
from vinpaint.evaluation.metrics.vfid import ClipFeatureAccumulator
from vinpaint.evaluation.options import EvaluationOptions
from vinpaint.evaluation.report import ScoreSeries, ScoreValues, round_score
from vinpaint.media.vmaf import VmafScorer
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

_LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722]) * 219 / 255
"""BT.709 at limited range, on which VMAF was trained."""
_LUMA_BLACK_LEVEL = 16
_HIGH_LUMA_DEPTH = 10
"""The bit depth of the luma that is computed from 16-bit RGB."""


@dataclass(frozen=True)
class ClipMeasurements:
    per_frame: ScoreSeries
    vfid_features: dict[str, np.ndarray]
    """For each VFID score name, the (2, features) vectors of the result and the reference."""


class ClipScorer:
    """Scores comparisons with `metric_names`. The constructor loads the networks that those metrics require."""

    def __init__(self, metric_names: Sequence[str], options: EvaluationOptions, work_directory: Path) -> None:
        self._metric_names = metric_names
        self._work_directory = work_directory
        self._i3d = None
        self._lpips = None
        # The imports are local because they load torch.
        if "vfid" in metric_names:
            from vinpaint.evaluation.metrics.i3d import I3d

            self._i3d = I3d(os.fspath(options.i3d_weights or ""), options.device)
        if "lpips" in metric_names:
            from vinpaint.evaluation.metrics.lpips import Lpips

            self._lpips = Lpips(os.fspath(options.vgg_weights or ""), options.device)

    def score_clip(self, comparison: Comparison, on_frame_scored: Callable[[], None]) -> ClipMeasurements:
        """Read `comparison` once. LPIPS, VMAF and VFID run in the calling thread, and other metrics in a pool."""
        regions = self._find_regions(comparison)
        score_names = list_metric_scores(self._metric_names, comparison.masks is not None)
        per_frame: ScoreSeries = {name: [] for name in score_names if SCORES[name].is_per_clip}
        accumulator_pairs = {
            prefix: [ClipFeatureAccumulator(self._i3d, comparison.frame_count) for _ in range(2)]
            for prefix in regions
            if self._i3d
        }
        has_hole_flags = []

        def score_frame(pair: tuple[ComparedFrame | None, ComparedFrame]) -> tuple[ComparedFrame, ScoreValues]:
            previous, frame = pair
            scores = _compute_spatial_scores(comparison, self._metric_names, frame)
            if previous is not None:
                scores |= _compute_temporal_scores(self._metric_names, previous, frame)
            return frame, scores

        with ExitStack() as stack:
            vmaf_scorers = {
                prefix: stack.enter_context(closing(self._create_vmaf_scorer(comparison, prefix, rect)))
                for prefix, rect in regions.items()
                if "vmaf" in self._metric_names
            }
            include_luma = bool(vmaf_scorers and comparison.stored_luma_depth)
            frames = stack.enter_context(closing(comparison.iter_frames(include_luma)))
            frame_pairs: pairwise = pairwise(chain([None], frames))
            for frame, scores in stack.enter_context(closing(map_in_threads(score_frame, frame_pairs))):
                hole = frame.get_nonempty_hole()
                has_hole_flags.append(hole is not None)
                images = [image for image in (frame.result, frame.reference) if image is not None]
                if self._lpips:
                    scores["lpips"], scores[HOLE_PREFIX + "lpips"] = self._lpips(images[0], images[1], hole)
                if vmaf_scorers:
                    luma_planes = frame.luma_planes or [_compute_luma(image) for image in images]
                    for prefix, vmaf_scorer in vmaf_scorers.items():
                        vmaf_scorer.add_pair(*(plane[regions[prefix].slices] for plane in luma_planes))
                for prefix, accumulators in accumulator_pairs.items():
                    for accumulator, image in zip(accumulators, images, strict=True):
                        accumulator.add_frame(image[regions[prefix].slices])
                for name, values in per_frame.items():
                    values.append(round_score(scores.get(name)))
                on_frame_scored()
            for prefix, vmaf_scorer in vmaf_scorers.items():
                per_frame[prefix + "vmaf"] = [
                    value if has_hole or prefix != HOLE_PREFIX else None
                    for value, has_hole in zip(vmaf_scorer.read_scores(), has_hole_flags, strict=True)
                ]
        vfid_features = {
            prefix + "vfid": np.stack([accumulator.vector for accumulator in accumulators])
            for prefix, accumulators in accumulator_pairs.items()
        }
        return ClipMeasurements(per_frame, vfid_features)

    def _find_regions(self, comparison: Comparison) -> dict[str, Rect]:
        """Return the rectangle on which VMAF and VFID run, for each score prefix.

        Neither metric accepts a mask, so their hole is the bounding box of all the clip's holes, enlarged about its
        center to VMAF's minimum size.
        """
        frame_rect = Rect(0, 0, *comparison.size)
        if comparison.masks is None or {"vmaf", "vfid"}.isdisjoint(self._metric_names):
            return {"": frame_rect}
        hole_union = np.zeros(comparison.size[::-1], bool)
        for hole in comparison.masks.iter_holes():
            hole_union |= hole
        hole_rect = bounds(hole_union)
        min_side_px = METRICS["vmaf"].min_side_px
        width = min(max(hole_rect.width, min_side_px), frame_rect.width)
        height = min(max(hole_rect.height, min_side_px), frame_rect.height)
        x = min(max(hole_rect.x - (width - hole_rect.width) // 2, 0), frame_rect.width - width)
        y = min(max(hole_rect.y - (height - hole_rect.height) // 2, 0), frame_rect.height - height)
        return {"": frame_rect, HOLE_PREFIX: Rect(x, y, width, height)}

    def _create_vmaf_scorer(self, comparison: Comparison, prefix: str, rect: Rect) -> VmafScorer:
        depth = comparison.stored_luma_depth or (_HIGH_LUMA_DEPTH if comparison.is_16_bit else 8)
        return VmafScorer(rect.width, rect.height, depth, self._work_directory / f"{prefix}vmaf.csv")


def validate_frame_size(clip_name: str, width: int, height: int, metric_names: Sequence[str]) -> None:
    for metric_name in metric_names:
        if min(width, height) < (side := METRICS[metric_name].min_side_px):
            raise InputError(
                f"{clip_name} is {width}x{height}, but {metric_name} needs at least {side}x{side}: see --metrics"
            )


def _compute_spatial_scores(comparison: Comparison, metric_names: Collection[str], frame: ComparedFrame) -> ScoreValues:
    """Return the scores that depend on `frame` alone. A score that is undefined for it is absent or None."""
    result = frame.result
    reference = frame.reference
    hole = frame.get_nonempty_hole()
    scores: ScoreValues = {}
    if "seam" in metric_names and hole is not None:
        scores["seam"] = no_reference.compute_seam(result, hole)
    if reference is None:
        return scores
    if "psnr" in metric_names:
        scores |= _score_frame_and_hole("psnr", partial(differences.compute_psnr, result, reference), hole)
    if "mae" in metric_names:
        scores |= _score_frame_and_hole("mae", partial(differences.compute_mae, result, reference), hole)
    if "ssim" in metric_names:
        window_size = davis_protocol.SSIM_WINDOW_SIZE if comparison.uses_protocol else ssim.DEFAULT_WINDOW_SIZE
        ssim_map = ssim.compute_ssim_map(result, reference, window_size)
        scores |= _score_frame_and_hole("ssim", partial(ssim.average_ssim_map, ssim_map, window_size), hole)
    if "outside" in metric_names and frame.hole is not None:
        outside_mask = ~comparison.expand_to_chroma_support(frame.hole)
        max_error = differences.compute_max_error(result, reference, outside_mask)
        if frame.unclipped_pair:
            unclipped_result, unclipped_reference = frame.unclipped_pair
            float_error = differences.compute_max_float_error(unclipped_result, unclipped_reference, outside_mask)
            max_error = max(float_error, max_error)
        scores["outside"] = max_error
    return scores


def _compute_temporal_scores(
    metric_names: Collection[str], previous: ComparedFrame, frame: ComparedFrame
) -> ScoreValues:
    """Return `flicker`, which uses the result's flow, and `warp`, which prefers the reference's flow."""
    hole = frame.get_nonempty_hole()
    scores: ScoreValues = {}
    result_alignment = None
    if "flicker" in metric_names and hole is not None:
        result_alignment = FrameAlignment(previous.result, frame.result)
        warped_previous = result_alignment.warp_previous(previous.result)
        in_view_mask = result_alignment.compute_in_view_mask()
        scores["flicker"] = no_reference.compute_flicker(frame.result, warped_previous, hole, in_view_mask)
    if "warp" in metric_names:
        if previous.reference is not None and frame.reference is not None:
            alignment = FrameAlignment(previous.reference, frame.reference)
        else:
            alignment = result_alignment or FrameAlignment(previous.result, frame.result)
        warped_previous = alignment.warp_previous(previous.result)
        consistent_mask = alignment.compute_consistent_mask()

        def compute_warp_error(mask: np.ndarray | None) -> float | None:
            mask = consistent_mask if mask is None else consistent_mask & mask
            return differences.compute_mse(frame.result, warped_previous, mask) if mask.any() else None

        scores |= _score_frame_and_hole("warp", compute_warp_error, hole)
    return scores


def _score_frame_and_hole(
    metric_name: str, compute_score: Callable[[np.ndarray | None], float | None], hole: np.ndarray | None
) -> ScoreValues:
    """Return both scores of a metric. `compute_score` takes a mask, or None for the whole frame."""
    return {metric_name: compute_score(None), HOLE_PREFIX + metric_name: None if hole is None else compute_score(hole)}


def _compute_luma(rgb: np.ndarray) -> np.ndarray:
    """Return limited-range BT.709 luma, with 8 bits for uint8 `rgb` and `_HIGH_LUMA_DEPTH` bits for uint16."""
    depth_scale = 1 if rgb.dtype == np.uint8 else 2 ** (_HIGH_LUMA_DEPTH - 8)
    coefficients = np.append(_LUMA_WEIGHTS * differences.scale_to_levels(1, rgb), _LUMA_BLACK_LEVEL)
    return cv2.transform(rgb, coefficients[None] * depth_scale)
