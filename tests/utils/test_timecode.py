"""Test the arithmetic of SMPTE timecodes."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinpaint.config.frame_range import FrameRangeResolver
from vinpaint.utils.timecode import offset_timecode


@pytest.mark.parametrize(
    ("start", "frame_offset", "rate", "expected"),
    [
        ("23:59:59:24", 2, 25, "00:00:00:01"),
        ("00:00:59;29", 1, Fraction(30000, 1001), "00:01:00;02"),
        ("00:09:59;29", 1, Fraction(30000, 1001), "00:10:00;00"),
        ("00:00:00;00", 107892, Fraction(30000, 1001), "01:00:00;00"),
        ("00:00:59;59", 1, Fraction(60000, 1001), "00:01:00;04"),
    ],
)
def test_timecode_arithmetic(start, frame_offset, rate, expected):
    assert offset_timecode(start, frame_offset, rate) == expected


@given(
    st.integers(0, 10**6),
    st.integers(0, 10**6),
    st.sampled_from([(":", Fraction(25)), (";", Fraction(30000, 1001)), (";", Fraction(60000, 1001))]),
)
def test_offset_timecode_resolves_to_its_offset(origin_offset, frame_index, separator_and_rate):
    separator, rate = separator_and_rate
    origin = offset_timecode(f"20:00:00{separator}00", origin_offset, rate)
    resolver = FrameRangeResolver(range(frame_index + 1), rate, origin)
    assert resolver.resolve_range(offset_timecode(origin, frame_index, rate), None).start == frame_index
