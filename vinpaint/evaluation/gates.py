"""Quality gates: parsing limits and tolerances, and checking a score against a limit."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from vinpaint.errors import InputError
from vinpaint.evaluation.metrics.catalog import SCORES, parse_score_name

type ScoreAssignments = str | Sequence[str] | Mapping[str, float | str]
"""`"psnr=33,ssim=0.9"`, a sequence of such strings, or `{"psnr": 33}`."""

SCORE_DECIMALS = 8
"""Reported scores and baseline limits are both rounded to this precision, so that a score at its limit passes."""

_ASSIGNMENT_PATTERN = re.compile(r"([^=]+)=\s*([-+]?(?:\d{1,15}\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*(%?)\s*")


class CheckResult(TypedDict):
    """One entry of a report's `checks`."""

    clip: str
    metric: str
    rule: str
    value: float | None
    limit: float | None
    passed: bool
    message: str


def create_clip_failure(clip_name: str, rule: str, reason: str) -> CheckResult:
    """Return a failed check for a clip that has no scores."""
    message = f"{clip_name}: {reason}"
    return CheckResult(clip=clip_name, metric="", rule=rule, value=None, limit=None, passed=False, message=message)


@dataclass(frozen=True)
class Limit:
    """An inclusive bound on one score."""

    score_name: str
    rule: str
    """The option that set the bound: min, max or baseline."""
    bound: float
    is_lower_bound: bool
    description: str
    """A noun phrase for messages, such as "the minimum of 33"."""

    def check_value(self, clip_name: str, value: float | None) -> CheckResult:
        """Compare `value` with the bound. None, a score that could not be measured, fails."""
        if value is None:
            is_passed = False
            outcome = f"could not be measured against {self.description}"
        else:
            violation = self.bound - value if self.is_lower_bound else value - self.bound
            is_passed = violation <= 0
            if violation > 0:
                side = "below" if self.is_lower_bound else "above"
                outcome = f"is {value:.6g}, {violation:.4g} {side} {self.description}"
            else:
                outcome = f"is {value:.6g}, which meets {self.description}"
        return CheckResult(
            clip=clip_name,
            metric=self.score_name,
            rule=self.rule,
            value=value,
            limit=self.bound,
            passed=is_passed,
            message=f"{clip_name}: {self.score_name} {outcome}",
        )


@dataclass(frozen=True)
class Tolerance:
    """The permitted regression from a baseline, as an absolute amount or a percentage."""

    amount: float
    is_percentage: bool = False

    def compute_limit(self, score_name: str, baseline_value: float, value: float | None) -> Limit:
        """Return the worst passing score. For a metric with an ideal value, the limit is on the side of `value`."""
        metric = SCORES[score_name]
        margin = abs(baseline_value) * self.amount / 100 if self.is_percentage else self.amount
        description = f"the baseline's {baseline_value:.6g}"
        is_lower_bound = metric.higher_is_better
        if (ideal_value := metric.ideal_value) is not None:
            is_lower_bound = (baseline_value if value is None else value) < ideal_value
            if is_lower_bound != (baseline_value < ideal_value):
                baseline_value = 2 * ideal_value - baseline_value
                description += f", mirrored about {ideal_value:g} to {baseline_value:.6g},"
        bound = round(baseline_value - margin if is_lower_bound else baseline_value + margin, SCORE_DECIMALS)
        description += f" {'less' if is_lower_bound else 'plus'} the tolerance of {margin:.4g}"
        return Limit(score_name, "baseline", bound, is_lower_bound, description)


def parse_limits(minimum: ScoreAssignments, maximum: ScoreAssignments) -> list[Limit]:
    limits = []
    for rule, bound_name, assignments in ("min", "minimum", minimum), ("max", "maximum", maximum):
        for score_name, bound, is_percentage in _parse_assignments(f"--{rule}", assignments):
            if is_percentage:
                raise InputError(f"--{rule} {score_name}={bound:g}%: only a tolerance can be a percentage")
            limits.append(Limit(score_name, rule, bound, rule == "min", f"the {bound_name} of {bound:.8g}"))
    return limits


def parse_tolerances(assignments: ScoreAssignments) -> dict[str, Tolerance]:
    tolerances = {}
    for score_name, amount, is_percentage in _parse_assignments("--tolerance", assignments):
        if amount < 0:
            raise InputError(f"--tolerance {score_name}={amount:g}: expected a permitted regression of 0 or more")
        tolerances[score_name] = Tolerance(amount, is_percentage)
    return tolerances


def split_option_values(values: str | Sequence[str]) -> list[str]:
    """Return the items of an option that may be repeated, comma-separated, or both."""
    texts = [values] if isinstance(values, str) else values
    return [item.strip() for text in texts for item in text.split(",")]


def _parse_assignments(option: str, assignments: ScoreAssignments) -> Iterator[tuple[str, float, bool]]:
    """Yield the score name and the number of each `NAME=NUMBER[%]`, and whether the number is a percentage."""
    if isinstance(assignments, Mapping):
        items = [f"{name}={value}" for name, value in assignments.items()]
    else:
        items = split_option_values(assignments)
    for item in items:
        if not (match := _ASSIGNMENT_PATTERN.fullmatch(item)):
            raise InputError(f"{option}: expected METRIC=NUMBER, such as psnr=33.5, not {item!r}")
        yield parse_score_name(option, match[1]), float(match[2]), bool(match[3])
