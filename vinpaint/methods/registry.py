"""Creation of a method from its name.

Every method, built-in or third-party, is an entry point in the group `vinpaint.methods` that refers to a factory: a
callable that returns a `Method`. A factory is imported on first use, and receives those of these keywords that it
declares:

    depth_model: str | None       The value of --depth-model.
    weights: str | None           The value of --weights.
    device: str                   The value of --device.
    max_memory_bytes: int | None  The job's memory limit.
    frame_pixels: int             The width times the height of the clip.

`**kwargs` declares `depth_model` and `device` only, so that a factory can forward it to code that takes just those.
"""

import annotationlib
import inspect
import logging
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from operator import attrgetter

from vinpaint.errors import InputError
from vinpaint.methods.factories import CPU_COMPATIBLE_DEVICES
from vinpaint.methods.protocol import Method

_ENTRY_POINT_GROUP = "vinpaint.methods"
_BUILTIN_ENTRY_POINTS = [
    EntryPoint(name, f"vinpaint.methods.factories:create_{name}", _ENTRY_POINT_GROUP)
    for name in ("auto", "sltpvi", "dgdvi", "hstvi", "d2gplvm")
]
"""Declared here instead of in the package metadata, so that they take precedence and always match the code."""
_VARIADIC_KEYWORDS = {"depth_model", "device"}


def list_method_names() -> list[str]:
    """Return the names of the built-in methods, followed by those of the plug-ins in alphabetical order."""
    return list(dict.fromkeys(entry_point.name for entry_point in _list_entry_points()))


def create_method(
    name: str,
    *,
    depth_model: str | None = None,
    device: str = "auto",
    weights: str | None = None,
    max_memory_bytes: int | None = None,
    picture_pixels: int = 0,
) -> Method:
    """Call the factory of the method `name` with the keywords that it declares.

    Raises:
        InputError: There is no such method, or `depth_model`, `weights` or an accelerator as `device` is given but
            the factory does not declare that keyword.
    """
    factory = _find_entry_point(name).load()
    declared_keywords = _get_declared_keywords(factory)
    is_requested = {
        "weights": weights is not None,
        "depth_model": depth_model is not None,
        "device": device not in CPU_COMPATIBLE_DEVICES,
    }
    for keyword in is_requested:
        if is_requested[keyword] and keyword not in declared_keywords:
            raise InputError(_format_unsupported_option(name, keyword))
    arguments = {
        "depth_model": depth_model,
        "weights": weights,
        "device": device,
        "max_memory_bytes": max_memory_bytes,
        "frame_pixels": picture_pixels,
    }
    return factory(**{keyword: value for keyword, value in arguments.items() if keyword in declared_keywords})


def _list_entry_points() -> list[EntryPoint]:
    return [*_BUILTIN_ENTRY_POINTS, *sorted(entry_points(group=_ENTRY_POINT_GROUP), key=attrgetter("name"))]


def _find_entry_point(name: str) -> EntryPoint:
    """Return the first entry point called `name`, which is the built-in one if it exists, and warn about others."""
    matches = [entry_point for entry_point in _list_entry_points() if entry_point.name == name]
    if not matches:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(list_method_names())}")
    selected, *duplicates = matches
    for duplicate in duplicates:
        _warn_duplicate_once(name, duplicate.value, selected.value)
    return selected


@cache
def _warn_duplicate_once(name: str, ignored_factory: str, selected_factory: str) -> None:
    logging.getLogger("vinpaint").warning(
        "ignoring the plug-in %s: the method name %r is already registered by %s",
        ignored_factory,
        name,
        selected_factory,
    )


def _get_declared_keywords(factory: Callable[..., Method]) -> set[str]:
    # FORWARDREF tolerates annotations whose names are imported only for type checkers.
    parameters = inspect.signature(factory, annotation_format=annotationlib.Format.FORWARDREF).parameters
    keywords = set()
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords |= _VARIADIC_KEYWORDS
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            keywords.add(name)
    return keywords


def _format_unsupported_option(name: str, keyword: str) -> str:
    option = "--" + keyword.replace("_", "-")
    alternatives = [entry.name for entry in _BUILTIN_ENTRY_POINTS if keyword in _get_declared_keywords(entry.load())]
    return f"--method {name} does not accept {option}; the built-in methods that do are {', '.join(alternatives)}"
