"""Formatting and escaping of names in messages, for terminals and XML."""

import re
from collections.abc import Collection
from itertools import islice

MAX_LISTED_NAMES = 5

# Control characters, line and bidirectional controls, surrogates (a name's non-UTF-8 bytes), and XML's non-characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    """Return `text` with each unprintable character replaced by its escape sequence, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def format_names(names: Collection[object], total_count: int | None = None) -> str:
    """Join the first `MAX_LISTED_NAMES` of `names` with commas, and append the count of the others.

    `total_count` is the full count where `names` holds only the leading ones.
    """
    listed = ", ".join(map(str, islice(names, MAX_LISTED_NAMES)))
    unlisted_count = (len(names) if total_count is None else total_count) - MAX_LISTED_NAMES
    return f"{listed} and {unlisted_count:,} more" if unlisted_count > 0 else listed
