"""A streaming reader for CSV files in the variants that spreadsheets save."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from vinpaint.errors import InputError
from vinpaint.utils.text import MAX_LISTED_NAMES, format_names

MAX_ROW_CHARACTERS = 200_000
_DELIMITERS = "\t;,"
_SAMPLED_LINE_COUNT = 50
"""The delimiter is detected from this many leading lines."""
_CODE_FENCE = re.compile(r"\s*(```|~~~)[`~]*\s*\w*\s*")
_PROSE_COMMENT = re.compile(r"\s*#+\s")
_TOTAL_LABEL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum:?", re.IGNORECASE)


def is_total_label(cell: str) -> bool:
    """Return whether `cell` is the label of a totals row, such as `Total` or `Sum:`."""
    return bool(_TOTAL_LABEL.fullmatch(cell))


class Row(NamedTuple):
    """A row with at least one non-empty cell."""

    line_number: int
    """The first line of the row, counted from 1."""
    cells: list[str]

    @property
    def starts_with_hash(self) -> bool:
        """Whether the row may be a comment. It may also be data, such as the id `#1`: the caller decides."""
        return self.cells[0].startswith("#")

    @property
    def is_prose_comment(self) -> bool:
        """Whether whitespace follows the leading `#`."""
        return bool(_PROSE_COMMENT.match(self.cells[0]))

    @property
    def has_total_label(self) -> bool:
        """Whether the first non-empty cell is the label of a spreadsheet's totals row."""
        return is_total_label(next(filter(None, self.cells)))


class LineSummary:
    """Counts line numbers for a message, and keeps only the first few."""

    def __init__(self) -> None:
        self._count = 0
        self._line_numbers: list[int] = []

    def add_line(self, line_number: int) -> None:
        self._count += 1
        if self._count <= MAX_LISTED_NAMES:
            self._line_numbers.append(line_number)

    def __bool__(self) -> bool:
        return self._count > 0

    def __str__(self) -> str:
        return f"{'line' if self._count == 1 else 'lines'} {format_names(self._line_numbers, self._count)}"


def read_table(path: Path, label: str, max_bytes: int) -> Iterator[Row]:
    """Yield each row with its cells stripped, except blank rows and Markdown code fences.

    The file is streamed, so memory does not depend on its size. `label` names it in messages.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise _make_size_error(label, max_bytes)
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _parse_rows(_read_lines(file, label, max_bytes), label)
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{label} is not UTF-8 text: save it as CSV UTF-8") from error


def _make_size_error(label: str, max_bytes: int) -> InputError:
    return InputError(f"{label} is larger than {max_bytes // 10**6} MB, which is the limit")


def _read_lines(file: TextIO, label: str, max_bytes: int) -> Iterator[str]:
    """Yield lines, cut just above `MAX_ROW_CHARACTERS`. The size is checked again, because a pipe reports none."""
    character_count = 0
    while line := file.readline(MAX_ROW_CHARACTERS + 1):
        character_count += len(line)
        if character_count > max_bytes:
            raise _make_size_error(label, max_bytes)
        yield line


def _detect_delimiter(sample: list[str]) -> str:
    """Return the delimiter that occurs in most lines, not counting comments.

    A comma may also be a decimal mark or part of a name, so it loses a tie.
    """
    lines = [line for line in sample if not _PROSE_COMMENT.match(line)] or sample
    line_counts = Counter(delimiter for line in lines for delimiter in _DELIMITERS if delimiter in line)
    return max(_DELIMITERS, key=line_counts.__getitem__) if line_counts else ","


def _parse_rows(lines: Iterator[str], label: str) -> Iterator[Row]:
    sample = list(islice(lines, _SAMPLED_LINE_COUNT))
    delimiter = _detect_delimiter(sample)
    line_number = 0
    row_length = 0

    def limit_row_length() -> Iterator[str]:
        nonlocal line_number, row_length
        for line in chain(sample, lines):
            line_number += 1
            row_length += len(line)
            if row_length > MAX_ROW_CHARACTERS:
                raise csv.Error(f"the row is longer than {MAX_ROW_CHARACTERS:,} characters, which is the limit")
            yield line

    source = limit_row_length()
    first_line_number = 1
    try:
        for line in source:
            if line.isspace() or _CODE_FENCE.fullmatch(line):
                cells = []
            else:
                # An unmatched quote in a comment must not join the following rows to it.
                is_comment = _PROSE_COMMENT.match(line)
                row_lines = [line] if is_comment else chain([line], source)
                reader = csv.reader(row_lines, delimiter=delimiter, skipinitialspace=True, strict=not is_comment)
                cells = [cell.strip() for cell in next(reader)]
            if any(cells):
                yield Row(first_line_number, cells)
            first_line_number = line_number + 1
            row_length = 0
    except csv.Error as error:
        raise InputError(f"{label}, line {first_line_number}: {error}") from error
