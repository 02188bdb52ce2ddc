"""Parsing limits and tolerances, and checking scores against them."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinpaint.errors import InputError
from vinpaint.evaluation.gates import Tolerance, parse_limits, parse_tolerances


@pytest.mark.parametrize(
    "assignments", ["psnr=33,hole_ssim=.9", ["PSNR = 33.0", "hole-ssim=9e-1"], {"psnr": 33, "hole_ssim": 0.9}]
)
def test_limits_are_parsed_from_every_accepted_form(assignments):
    limits = parse_limits(assignments, ())
    assert [(limit.score_name, limit.bound) for limit in limits] == [("psnr", 33), ("hole_ssim", 0.9)]


@pytest.mark.parametrize(
    "text", ["psnr", "psnr=", "psnr=nan", "psnr=inf", "psnr=33,5", "pnsr=33", "psnr=3%", "psnr>=3"]
)
def test_malformed_limits_are_rejected(text):
    with pytest.raises(InputError, match="--max"):
        parse_limits((), text)


@given(st.text("psnrmae_=,.%-+e019 "))
def test_tolerance_parser_raises_only_input_errors(text):
    with suppress(InputError):
        assert all(tolerance.amount >= 0 for tolerance in parse_tolerances("psnr=" + text).values())


@given(st.floats(1e-6, 1e6))
def test_limits_are_inclusive(bound):
    lower_limit, upper_limit = parse_limits({"psnr": bound}, {"mae": bound})
    factors = (0.999, 1, 1.001)
    assert [lower_limit.check_value("clip", bound * factor)["passed"] for factor in factors] == [False, True, True]
    assert [upper_limit.check_value("clip", bound * factor)["passed"] for factor in factors] == [True, True, False]


def test_an_unmeasured_score_fails():
    assert not parse_limits((), "hole_warp=1")[0].check_value("clip", None)["passed"]


def test_a_tolerance_extends_toward_worse_scores():
    assert Tolerance(0.1).compute_limit("psnr", 30.3, 30).bound == 30.2
    assert Tolerance(10, is_percentage=True).compute_limit("mae", 2, 2).bound == 2.2


@pytest.mark.parametrize("score_name", ["flicker", "seam"])
@pytest.mark.parametrize(
    ("baseline_value", "value", "is_passing"),
    [(1.0, 0.2, False), (0.8, 0.7, False), (0.8, 1.0, True), (1.3, 0.65, True), (1.3, 0.6, False), (0.9, 1.2, False)],
)
def test_a_ratio_regresses_by_moving_away_from_one(score_name, baseline_value, value, is_passing):
    limit = Tolerance(0.05).compute_limit(score_name, baseline_value, value)
    assert limit.check_value("clip", value)["passed"] == is_passing
