"""The metrics, their properties, and the names of their scores.

A score is one named value in a report. Most metrics have two: `psnr` for the frame and `hole_psnr` for the hole.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from vinpaint.errors import InputError

HOLE_PREFIX = "hole_"


@dataclass(frozen=True)
class Metric:
    """How a metric is displayed and compared, and which inputs it requires."""

    display_decimals: int
    default_tolerance: float | None
    """The permitted regression from a baseline. If None, the metric is compared only with an explicit tolerance."""
    higher_is_better: bool = False
    needs_reference: bool = True
    needs_mask: bool = False
    """A metric that needs a mask has no separate `hole_` score."""
    is_per_clip: bool = True
    """If False, the metric is defined only on a set of clips."""
    min_side_px: int = 1
    ideal_value: float | None = None
    """If set, a score is worse the further it is from this value, on either side."""


METRICS = {
    "psnr": Metric(2, 0.05, higher_is_better=True),
    "ssim": Metric(4, 0.0005, higher_is_better=True, min_side_px=7),
    "mae": Metric(3, 0.02),
    "warp": Metric(6, 0.00002, needs_reference=False),
    "vmaf": Metric(2, 0.2, higher_is_better=True, min_side_px=64),
    "lpips": Metric(4, 0.001, min_side_px=16),
    "vfid": Metric(4, 0.002, is_per_clip=False),
    "outside": Metric(1, 0.0, needs_mask=True),
    "flicker": Metric(2, 0.05, needs_reference=False, needs_mask=True, ideal_value=1.0),
    "seam": Metric(2, 0.05, needs_reference=False, needs_mask=True, ideal_value=1.0),
}
PERFORMANCE_METRICS = {
    "seconds": Metric(1, None),
    "fps": Metric(1, None, higher_is_better=True),
    "memory_mb": Metric(0, None),
}
"""Measured only in a benchmark."""

SCORES = {
    prefix + name: metric
    for name, metric in METRICS.items()
    for prefix in (("",) if metric.needs_mask else ("", HOLE_PREFIX))
} | PERFORMANCE_METRICS
"""The metric of each score name, in report order."""


def get_metric_name(score_name: str) -> str:
    return score_name.removeprefix(HOLE_PREFIX)


def list_metric_scores(metric_names: Collection[str], has_mask: bool) -> list[str]:
    """Return the score names of `metric_names`, in report order. `hole_` scores are included only if `has_mask`."""
    return [name for name in SCORES if get_metric_name(name) in metric_names and (has_mask or name in METRICS)]


def parse_score_name(option: str, text: str) -> str:
    """Return `text`, a value of `option`, as a key of `SCORES`. Case and the choice of `-` or `_` are ignored."""
    score_name = text.strip().lower().replace("-", "_")
    if score_name not in SCORES:
        raise InputError(
            f"{option}: there is no metric {text!r}; choose from {', '.join(METRICS)}, or one such as {HOLE_PREFIX}psnr"
        )
    return score_name


def select_metrics(score_names: Iterable[str], *, has_reference: bool, has_mask: bool) -> list[str]:
    """Return the names of the quality metrics that produce `score_names`, in report order.

    Raises:
        InputError: A score requires a reference or a mask that is absent.
    """
    quality_score_names = [name for name in score_names if name not in PERFORMANCE_METRICS]
    for name in quality_score_names:
        if SCORES[name].needs_reference and not has_reference:
            raise InputError(f"{name} needs --reference; the metrics without a reference are warp, flicker and seam")
        if (SCORES[name].needs_mask or name.startswith(HOLE_PREFIX)) and not has_mask:
            raise InputError(f"{name} needs --mask or --box")
    requested_names = set(map(get_metric_name, quality_score_names))
    return [name for name in METRICS if name in requested_names]


def list_default_metrics(*, has_reference: bool, has_mask: bool) -> list[str]:
    if has_reference:
        return ["psnr", "ssim", "mae", "warp", *(["outside"] if has_mask else [])]
    if not has_mask:
        raise InputError("give --reference to compare with, or --mask or --box for flicker and seam strength")
    return ["warp", "flicker", "seam"]
