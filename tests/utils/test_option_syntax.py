"""Test the `[NAME=]VALUE[@FRAME]` syntax that boxes, prompts and paths share."""

import math

from hypothesis import example, given
from hypothesis import strategies as st

from vinpaint.utils.option_syntax import parse_frame_limits, split_name_and_path, split_path_and_frame

FRAME_INDICES = st.integers(0, 10**9 - 1)
SPACES = st.sampled_from(["", " ", "\t "])
PATHS = st.text("ab1/. @=-", min_size=1).map(str.rstrip).filter(bool)


@given(st.sampled_from(["dog", "red car", "van-2"]), PATHS, FRAME_INDICES, SPACES)
def test_named_path_on_a_frame_round_trips(name, path, frame_index, space):
    named_path, parsed_index = split_path_and_frame(f"{name}={path}{space}@{space}{frame_index}{space}")
    assert (*split_name_and_path(named_path), parsed_index) == (name, path, frame_index)


@given(st.none() | FRAME_INDICES, st.none() | FRAME_INDICES, SPACES)
def test_frame_limits_round_trip(first, last, space):
    text = space.join(["", "" if first is None else str(first), "-", "" if last is None else str(last), ""])
    assert parse_frame_limits(text) == (first or 0, math.inf if last is None else last)


@given(st.text("@-= 019a\x1c\u00b2\u0663"))
@example("a@" + "9" * 5000)
@example("0-" + "9" * 5000)
def test_any_text_is_split_or_left_whole(text):
    path, frame_index = split_path_and_frame(text)
    assert path == text if frame_index is None else text.startswith(path) and frame_index >= 0
    limits = parse_frame_limits(text)
    assert limits is None or min(limits) >= 0
