"""Read, validate and format a project file: the JSON document that `vinpaint edit` saves. See docs/edit.md."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from vinpaint.errors import InputError

PROJECT_FORMAT = "vinpaint-project"
PROJECT_VERSION = 1
PROJECT_SUFFIX = ".vinpaint"
MAX_PROJECT_BYTES = 20 * 10**6
POINT_KINDS = "point", "exclude"
STROKE_KINDS = "paint", "erase"
PROMPT_KINDS = "box", *POINT_KINDS, *STROKE_KINDS

_ACTIONS = "remove", "keep"
_CLIP_TYPES = {"name": str, "width": int, "height": int, "frames": int, "fingerprint": str}
_OPTION_TYPES = {
    "logo": bool,
    "subtitles": bool,
    "moving": bool,
    "no_shadow": bool,
    "grow": int,
    "method": str,
    "segmenter": str,
    "allow_missing": bool,
    "start": int,
    "end": int,
}
_RENDER_TYPES = {"output": str, "trim": bool}
_DOCUMENT_TYPES = {
    "format": str,
    "version": int,
    "clip": dict,
    "objects": list,
    "kept_overlays": list,
    "options": dict,
    "render": dict,
}
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number, 0 or more",
    str: "text in double quotes",
    list: "a list in [ ]",
    dict: "entries in { }",
}
_MAX_COORDINATE_PX = 100_000
_MAX_RADIUS_PX = 2000
_MAX_QUOTED_CHARACTERS = 60

type PromptEntry = dict[str, Any]
"""`frame` and one key of `PROMPT_KINDS`, in display coordinates. A stroke also has `radius`."""


class ClipIdentity(TypedDict):
    name: str
    width: int
    height: int
    frames: int
    fingerprint: str


class ProjectObject(TypedDict):
    name: str
    action: str
    prompts: list[PromptEntry]


class Project(TypedDict):
    format: str
    version: int
    clip: NotRequired[ClipIdentity]
    objects: list[ProjectObject]
    kept_overlays: list[str]
    """The detected logos and subtitles that are switched off."""
    options: dict[str, Any]
    """Values of `RemovalOptions` fields."""
    render: dict[str, Any]
    """The page's `output` and `trim`. A job ignores them, so that a project file never selects a path to write."""


def create_empty_project() -> Project:
    return Project(format=PROJECT_FORMAT, version=PROJECT_VERSION, objects=[], kept_overlays=[], options={}, render={})


def get_prompt_kind(prompt: PromptEntry) -> str:
    return next(kind for kind in PROMPT_KINDS if kind in prompt)


def read_project_bytes(path: Path) -> bytes:
    """Return the contents of `path`, or raise `InputError` if it is unreadable or above `MAX_PROJECT_BYTES`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PROJECT_BYTES + 1)
    except OSError as error:
        raise InputError(f"--project {path} cannot be read: {error.strerror}") from None
    if len(data) > MAX_PROJECT_BYTES:
        raise InputError(f"--project {path} is not a vinpaint project: it exceeds {MAX_PROJECT_BYTES // 10**6} MB")
    return data


def read_project(path: Path) -> Project:
    return parse_project(read_project_bytes(path), path)


def parse_project(data: bytes, path: Path) -> Project:
    """Return the project in `data` with every section present, or raise `InputError` that names the fault."""
    try:
        return _parse_document(json.loads(data, object_pairs_hook=_create_unique_dict))
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    except UnicodeDecodeError:
        cause = "not UTF-8 text"
    except RecursionError, ValueError:
        cause = "not a vinpaint project: a value is too long or too deeply nested"
    except InputError as error:
        cause = str(error)
    raise InputError(f"--project {path}: {cause}")


def format_project(project: Project) -> bytes:
    """Return `project` as UTF-8 JSON with one prompt on each line."""

    def format_value(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    def format_list(lines: list[str], indent: str) -> str:
        return "[" + ",".join(f"\n{indent}  {line}" for line in lines) + (f"\n{indent}]" if lines else "]")

    objects = [
        f'{{"name": {format_value(entry["name"])}, "action": {format_value(entry["action"])}, '
        f'"prompts": {format_list(list(map(format_value, entry["prompts"])), "    ")}}}'
        for entry in project["objects"]
    ]
    sections = {key: format_value(value) for key, value in project.items()} | {"objects": format_list(objects, "  ")}
    text = ",\n".join(f'  "{key}": {sections[key]}' for key in _DOCUMENT_TYPES if key in sections)
    return f"{{\n{text}\n}}\n".encode(errors="backslashreplace")  # A surrogate becomes its JSON escape.


def _create_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f'"{key}" is given {count} times in one {{ }}')
    return dict(pairs)


def _parse_document(document: Any) -> Project:
    if not isinstance(document, dict) or document.get("format") != PROJECT_FORMAT:
        raise InputError(f'not a vinpaint project: it lacks "format": "{PROJECT_FORMAT}"')
    version = document.get("version")
    if isinstance(version, int) and version > PROJECT_VERSION:
        raise InputError(f"version {version} needs a newer vinpaint: this one reads version {PROJECT_VERSION}")
    _validate_value("version", version, version == PROJECT_VERSION, str(PROJECT_VERSION))
    project: Any = create_empty_project() | _parse_entries("", document, _DOCUMENT_TYPES)
    if "clip" in project:
        project["clip"] = _parse_entries("clip", project["clip"], _CLIP_TYPES, required=_CLIP_TYPES)
    project["options"] = _parse_entries("options", project["options"], _OPTION_TYPES)
    project["render"] = _parse_entries("render", project["render"], _RENDER_TYPES)
    project["objects"] = [_parse_object(f"objects[{index}]", entry) for index, entry in enumerate(project["objects"])]
    for index, overlay in enumerate(project["kept_overlays"]):
        _validate_value(f"kept_overlays[{index}]", overlay, isinstance(overlay, str), _TYPE_DESCRIPTIONS[str])
    for name, count in Counter(entry["name"] for entry in project["objects"]).items():
        if count > 1:
            raise InputError(f'{count} objects have the name "{name}"')
    return project


def _parse_entries(
    location: str, entries: Any, types: Mapping[str, type], required: Collection[str] = ()
) -> dict[str, Any]:
    """Return `entries` without those that are null, after checking their keys and values against `types`."""
    _validate_value(location, entries, isinstance(entries, dict), _TYPE_DESCRIPTIONS[dict])
    prefix = f"{location}." if location else ""
    parsed_entries = {}
    for key, value in entries.items():
        if key not in types:
            known_keys = " or ".join(get_close_matches(key, types, n=1)) or ", ".join(types)
            raise InputError(f"{prefix}{key} is unknown: expected {known_keys}")
        if value is None:
            continue
        if types[key] is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if types[key] is not object:
            is_valid = type(value) is types[key] and not (isinstance(value, int) and value < 0)
            _validate_value(prefix + key, value, is_valid, _TYPE_DESCRIPTIONS[types[key]])
        parsed_entries[key] = value
    for key in required:
        if key not in parsed_entries:
            raise InputError(f"{prefix}{key} is missing")
    return parsed_entries


def _parse_object(location: str, entry: Any) -> ProjectObject:
    entry = _parse_entries(location, entry, {"name": str, "action": str, "prompts": list}, ("name", "prompts"))
    name = entry["name"].strip()
    action = entry.get("action", _ACTIONS[0])
    _validate_value(f"{location}.name", name, bool(name), "a name that is not empty")
    _validate_value(f"{location}.action", action, action in _ACTIONS, " or ".join(_ACTIONS))
    prompts = [_parse_prompt(f"{location}.prompts[{index}]", prompt) for index, prompt in enumerate(entry["prompts"])]
    return ProjectObject(name=name, action=action, prompts=prompts)


def _parse_prompt(location: str, entry: Any) -> PromptEntry:
    types = {"frame": int, **dict.fromkeys(PROMPT_KINDS, list), "radius": object}
    prompt = _parse_entries(location, entry, types, ("frame",))
    kinds = [kind for kind in PROMPT_KINDS if kind in prompt]
    _validate_value(location, entry, len(kinds) == 1, f"exactly one of {', '.join(PROMPT_KINDS)}")
    kind = kinds[0]
    value = prompt[kind]
    radius = prompt.get("radius")
    if kind in STROKE_KINDS:
        is_valid = bool(value) and all(_is_coordinate_list(point, 2) for point in value)
        _validate_value(f"{location}.{kind}", value, is_valid, "[[x, y], ...] in pixels")
        is_valid = _is_coordinate_list([radius], 1) and 0 < prompt["radius"] <= _MAX_RADIUS_PX
        _validate_value(f"{location}.radius", radius, is_valid, f"pixels, above 0 and up to {_MAX_RADIUS_PX}")
        return prompt
    _validate_value(f"{location}.radius", radius, radius is None, f"no radius for a {kind}")
    if kind in POINT_KINDS:
        _validate_value(f"{location}.{kind}", value, _is_coordinate_list(value, 2), "[x, y] in pixels")
    else:
        is_valid = _is_coordinate_list(value, 4) and min(value[2:]) > 0
        _validate_value(f"{location}.box", value, is_valid, "[x, y, width, height] in pixels, with a size above 0")
    return prompt


def _is_coordinate_list(value: object, length: int) -> bool:
    return (
        isinstance(value, list)
        and len(value) == length
        and all(type(number) in (int, float) and abs(number) <= _MAX_COORDINATE_PX for number in value)
    )


def _validate_value(location: str, value: object, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise InputError(f"{location} is {json.dumps(value)[:_MAX_QUOTED_CHARACTERS]}: expected {expected}")
