"""Digests of in-memory values, for caches that are addressed by content."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from numbers import Number

import numpy as np


def compute_content_digest(value: object) -> str:
    """Return the hexadecimal SHA-256 digest of `value`, which is the same in every process.

    Raises:
        TypeError: `value` contains something other than arrays, numbers, strings, bytes, ranges, None, and
            dataclasses, mappings, lists and tuples of them.
    """
    digest = hashlib.sha256()
    for chunk in _iter_chunks(value):
        digest.update(chunk)
    return digest.hexdigest()


def _iter_chunks(value: object) -> Iterator[bytes | memoryview]:
    """Yield an unambiguous encoding of `value`, in which a length or a shape precedes each container."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"array {value.dtype.str} {value.shape};".encode()
        yield np.ascontiguousarray(value).data
    elif isinstance(value, np.generic):
        yield from _iter_chunks(value.item())
    elif value is None or isinstance(value, Number | str | bytes | range):
        yield f"{value!a};".encode()
    elif is_dataclass(value):
        yield from _iter_chunks({field.name: getattr(value, field.name) for field in fields(value)})
    elif isinstance(value, Mapping):
        yield b"mapping "
        yield from _iter_chunks(list(value.items()))
    elif isinstance(value, list | tuple):
        yield f"sequence {len(value)};".encode()
        for element in value:
            yield from _iter_chunks(element)
    else:
        raise TypeError(f"cannot compute the digest of a value of type {type(value).__name__}")
