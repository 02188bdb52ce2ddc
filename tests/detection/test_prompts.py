"""Test the parsing of prompts and their grouping by object."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinpaint.detection.tracking import parse_prompts
from vinpaint.detection.tracking.prompts import group_prompts_by_object
from vinpaint.errors import InputError
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.media import ArrayClip

GEOMETRY = DisplayGeometry(ArrayClip(np.zeros((1, 100, 100, 3), np.uint8)))


def parse_and_group(**arguments):
    """Return the values of each object's prompts, given the keyword `arguments` of `parse_prompts`."""
    objects = group_prompts_by_object(parse_prompts(**arguments), GEOMETRY, 0)
    return {name: [prompt.value for prompt in prompts] for name, prompts in objects.items()}


@given(
    st.none() | st.sampled_from(["dog", "red car", "犬", "7"]),
    st.tuples(st.integers(-99, 999), st.integers(-99, 999), st.integers(1, 999), st.integers(1, 999)),
    st.none() | st.integers(0, 10**6),
    st.sampled_from([",", ", ", " "]),
)
def test_box_text_round_trips(name, coordinates, frame_index, separator):
    prefix = f"{name}=" if name else ""
    suffix = "" if frame_index is None else f"@{frame_index}"
    text = prefix + separator.join(map(str, coordinates)) + suffix
    (prompt,) = parse_prompts([text])
    assert (prompt.name, prompt.coordinates, prompt.frame_index) == (name, coordinates, frame_index)
    assert prompt.text == f"--box {text}"


@given(st.text("0123456789,.@=- a²", max_size=14))
def test_arbitrary_text_parses_as_point_or_raises_input_error(text):
    try:
        (prompt,) = parse_prompts(points=[text])
    except InputError as error:
        assert str(error).startswith(f"--point {text}:")
    else:
        assert len(prompt.coordinates) == 2


def test_accepts_numeric_sequences():
    box, point = parse_prompts([(10, 20, 30.5, 40)], [np.array([0, 100])])
    assert box.coordinates == (10, 20, 30.5, 40)
    assert point.coordinates == (0, 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"boxes": ["1,2,3"]}, "X,Y,W,H"),
        ({"boxes": ["1,2,0,4"]}, "above 0"),
        ({"boxes": ["1,2,3,4@5-9"]}, "a single frame index"),
        ({"boxes": [None]}, "expected"),
        ({"points": ["=1,2"]}, "expected"),
        ({"painted": [(None, np.zeros((100, 100), bool), 3)]}, "nothing is painted"),
        ({"excludes": ["1,2"]}, "no --box"),
        ({"boxes": ["dog=1,2,3,4"], "excludes": ["dgo=1,2"]}, "named dgo"),
        ({"boxes": ["a=1,2,3,4", "a=9,9,3,4@0"]}, "one object on one frame"),
        ({"boxes": ["0,0,50,50", "10,10,50,50"], "points": ["20,20"]}, "lies in 2 boxes"),
    ],
)
def test_rejects_invalid_or_ambiguous_prompts(arguments, message):
    with pytest.raises(InputError, match=message):
        parse_and_group(**arguments)


def test_unnamed_prompts_are_separate_objects_unless_point_is_inside_box():
    assert parse_and_group(boxes=["0,0,20,20", "0,0,20,20@5"], points=["5,5", "5,5@9", "60,60"]) == {
        "object 1": ["0,0,20,20", "5,5"],
        "object 2": ["0,0,20,20@5"],
        "object 3": ["5,5@9"],
        "object 4": ["60,60"],
    }


def test_name_groups_prompts_and_unnamed_exclusion_applies_to_all_objects():
    assert parse_and_group(boxes=["0,0,9,9", "object 1=50,50,9,9"], points=["object 1=1,1@4"], excludes=["3,3"]) == {
        "object 2": ["0,0,9,9", "3,3"],
        "object 1": ["object 1=50,50,9,9", "object 1=1,1@4", "3,3"],
    }


def test_kept_prompts_form_their_own_objects():
    objects = parse_and_group(
        boxes=["10,10,40,40"], keep=["20,20", "60,60,20,20", "70,70", "cat=5,5"], excludes=["1,1", "cat=2,2"]
    )
    assert objects == {
        "object 1": ["10,10,40,40", "1,1"],
        "kept object 1": ["60,60,20,20", "70,70"],
        "kept object 2": ["20,20"],
        "cat": ["cat=5,5", "cat=2,2"],
    }


@pytest.mark.parametrize(
    ("keep", "message"), [("dog=5,5@3", "remove and keep the same object"), ("1,2,3", "--keep 1,2,3: expected")]
)
def test_invalid_kept_prompt_is_rejected(keep, message):
    with pytest.raises(InputError, match=message):
        parse_and_group(boxes=["dog=10,10,40,40"], keep=[keep])
