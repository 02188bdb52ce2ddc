"""The parsers of positions, memory sizes and frame rates."""

from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinpaint import InputError
from vinpaint.config.frame_range import FrameRangeResolver
from vinpaint.config.quantities import parse_memory, parse_rate

NTSC_RATE = Fraction(30000, 1001)


def create_resolver(frame_count: int, rate: Fraction = Fraction(25), timecode: str | None = None) -> FrameRangeResolver:
    return FrameRangeResolver([index / float(rate) for index in range(frame_count)], rate, timecode)


@pytest.mark.parametrize(
    "start", [50, "50", "50f", 2.0, "2.0", "2s", " 2 S", "2000ms", "2.03s", "0:02", "00:00:02,000", "00:00:02:00"]
)
def test_start_formats_resolve_to_the_same_frame(start):
    assert create_resolver(100).resolve_range(start, None) == range(50, 100)


@pytest.mark.parametrize(
    ("end", "stop"), [(50, 51), ("00:00:02:00", 51), ("2s", 50), ("2.01s", 51), (999, 100), ("1:00", 100)]
)
def test_end_frame_is_inclusive_and_end_time_is_exclusive(end, stop):
    assert create_resolver(100).resolve_range(None, end) == range(stop)


def test_times_follow_variable_rate_and_start_offset():
    assert FrameRangeResolver([1.5, 1.6, 2.5, 2.6, 2.7], Fraction(10)).resolve_range("0.5s", "1.1s") == range(1, 3)


@pytest.mark.parametrize(
    ("origin", "start", "frame_index"), [("01:00:00:00", "01:00:01:05", 30), ("23:59:59:00", "00:00:00:10", 35)]
)
def test_timecode_is_relative_to_the_start_timecode(origin, start, frame_index):
    assert create_resolver(100, timecode=origin).resolve_range(start, None).start == frame_index


@pytest.mark.parametrize(
    ("origin", "start", "frame_index"),
    [
        (None, "00:00:59;29", 1799),
        (None, "00:01:00;02", 1800),
        (None, "00:10:00;00", 17982),
        (None, "00:10:00:00", 18000),
        ("01:00:00;00", "01:10:00:00", 17982),
    ],
)
def test_drop_frame_timecode_is_resolved(origin, start, frame_index):
    assert create_resolver(20000, NTSC_RATE, origin).resolve_range(start, None).start == frame_index


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        (100, None, "the clip has 100 frames, 4.000 s"),
        ("4s", None, "past the end"),
        (20, 19, "leaves no frame"),
        (None, "0s", "leaves no frame"),
        (-1, None, "expected a frame"),
        ("1:75", None, "expected a frame"),
        ("01:00:00:25", None, "not a timecode at 25"),
        ("00:00:01:00", None, "timecode starts at 01:00:00:00"),
    ],
)
def test_invalid_range_raises(start, end, message):
    with pytest.raises(InputError, match=message):
        create_resolver(100, timecode="01:00:00:00").resolve_range(start, end)


@given(st.integers(0, 299), st.sampled_from([Fraction(24000, 1001), Fraction(25), NTSC_RATE, Fraction(120)]))
def test_millisecond_timestamp_resolves_to_its_frame(frame_index, rate):
    start, end = (f"{float(index / rate):.3f}" for index in (frame_index, frame_index + 1))
    assert create_resolver(300, rate).resolve_range(start, end) == range(frame_index, frame_index + 1)


@given(st.text("0123456789::;.,sf -", max_size=12))
def test_any_text_gives_a_valid_range_or_an_input_error(text):
    with suppress(InputError):
        frame_range = create_resolver(100, NTSC_RATE).resolve_range(text, None)
        assert 0 <= frame_range.start < frame_range.stop == 100


@pytest.mark.parametrize(
    ("size", "byte_count"),
    [("800M", 8e8), ("1.5 GB", 1.5e9), (".5g", 5e8), ("2GiB", 2**31), ("512Mi", 2**29), (10**9, 1e9), (2e9, 2e9)],
)
def test_memory_size_is_parsed(size, byte_count):
    assert parse_memory(size) == byte_count


@pytest.mark.parametrize(("size", "message"), [("4", "give a unit"), ("-1G", "expected"), ("1,5GB", "expected")])
def test_invalid_memory_size_raises(size, message):
    with pytest.raises(InputError, match=message):
        parse_memory(size)


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("25", 25),
        ("12.5 fps", 12.5),
        ("29.97", NTSC_RATE),
        ("23.98", Fraction(24000, 1001)),
        (30000 / 1001, NTSC_RATE),
        (NTSC_RATE, NTSC_RATE),
    ],
)
def test_frame_rate_is_parsed(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", ["0", "-25", "25/0", "fast", "nan", "1e9"])
def test_invalid_frame_rate_raises(text):
    with pytest.raises(InputError, match="expected a rate"):
        parse_rate(text)
