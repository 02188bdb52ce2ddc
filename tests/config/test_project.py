"""The syntax of project files."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.projects import create_project
from vinpaint.config.project import MAX_PROJECT_BYTES, format_project, parse_project, read_project
from vinpaint.errors import InputError

PATH = Path("clip.vinpaint")
BOX = {"frame": 3, "box": [1, 2, 30, 40]}

coordinates = st.integers(-50, 4000) | st.floats(0, 4000)
points = st.lists(coordinates, min_size=2, max_size=2)
frames = st.integers(0, 10**6)
prompts = st.one_of(
    st.fixed_dictionaries({"frame": frames, "box": st.lists(st.integers(1, 4000), min_size=4, max_size=4)}),
    st.fixed_dictionaries({"frame": frames, "exclude": points}),
    st.fixed_dictionaries({"frame": frames, "paint": st.lists(points, min_size=1), "radius": st.integers(1, 99)}),
)
names = st.text(min_size=1).filter(lambda name: name == name.strip())
objects = st.fixed_dictionaries({"name": names, "action": st.just("keep"), "prompts": st.lists(prompts, max_size=3)})
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.sampled_from(["frame", "box", "name"]), values),
)


def parse_document(document):
    return parse_project(json.dumps(document).encode(), PATH)


@given(st.lists(objects, max_size=3, unique_by=lambda entry: entry["name"]))
def test_formatted_project_parses_to_itself(entries):
    project = create_project(*entries, start=4)
    assert parse_project(format_project(project), PATH) == project


@given(json_values)
def test_any_value_is_accepted_or_is_an_input_error(value):
    stroke = {"frame": 0, "paint": [[1, 2]], "radius": 3}
    documents = [create_project() | {key: value} for key in ("version", "clip", "objects", "options", "kept_overlays")]
    documents += [create_project([prompt | {key: value}]) for prompt in (BOX, stroke) for key in prompt]
    for document in documents:
        try:
            project = parse_document(document)
        except InputError as error:
            assert str(error).startswith("--project clip.vinpaint: ")
        else:
            assert parse_project(format_project(project), PATH) == project


def test_each_prompt_has_its_own_line():
    assert b'\n      {"frame": 3, "box": [1, 2, 30, 40]},\n' in format_project(create_project([BOX, BOX]))


def test_name_that_is_not_unicode_is_preserved():
    project = create_project() | {"render": {"output": "caf\udce9.mp4"}}
    assert parse_project(format_project(project), PATH) == project


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_minimal_file_as_a_text_editor_saves_it(encoding):
    text = """{"format": "vinpaint-project", "version": 1, "options": {"segmenter": "grabcut", "grow": null},\r
        "objects": [{"name": " Object 1 ", "prompts": [{"frame": 3.0, "box": [1, 2, 30, 40]}]}]}"""
    assert parse_project(text.encode(encoding), PATH) == create_project([BOX])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"version": 1, "job": "inpaint"}, "not a vinpaint project"),
        (create_project() | {"version": 2, "layers": []}, "version 2 needs a newer vinpaint"),
        (create_project(subtitle=True), "options.subtitle is unknown: expected subtitles"),
        (create_project(logo="false"), 'options.logo is "false": expected true or false'),
        (create_project(output="other.mp4"), "options.output is unknown"),
        (create_project([{"box": [1, 2, 3, 4]}]), r"objects\[0\].prompts\[0\].frame is missing"),
        (create_project([BOX | {"frame": -1}]), "frame is -1: expected a whole number, 0 or more"),
        (create_project([BOX | {"point": [1, 2]}]), "expected exactly one of box, point"),
        (create_project([BOX | {"box": [1, 2, 0, 4]}]), "with a size above 0"),
        (create_project([{"frame": 0, "erase": [[1, 2]]}]), "radius is null: expected pixels"),
        (create_project(*[{"name": "dog", "prompts": []}] * 2), '2 objects have the name "dog"'),
    ],
)
def test_invalid_document_names_the_entry(document, message):
    with pytest.raises(InputError, match=message):
        parse_document(document)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\n"version": 1,\n}', "not valid JSON at line 2"),
        (b'{"version": 1, "version": 1}', '"version" is given 2 times'),
        (b'{"name": "caf\xe9"}', "not UTF-8"),
        (b" " * (MAX_PROJECT_BYTES + 1), "exceeds 20 MB"),
    ],
    ids=["comma", "duplicate", "latin-1", "size"],
)
def test_invalid_file_names_the_cause(tmp_path, data, message):
    (tmp_path / PATH).write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_project(tmp_path / PATH)
