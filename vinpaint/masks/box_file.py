"""Parse a `--boxes` CSV file into arrays of key frames."""

import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vinpaint.errors import InputError
from vinpaint.utils.tables import LineSummary, Row, is_total_label, read_table

MAX_ID_COUNT = 100_000
_MAX_FILE_BYTES = 100_000_000
_REQUIRED_COLUMNS = "frame", "x", "y", "w", "h"
_DEFAULT_COLUMNS = [*_REQUIRED_COLUMNS, "id"]
_COLUMN_ALIASES = {"width": "w", "height": "h", "left": "x", "top": "y", "name": "id", "track": "id", "trackid": "id"}
_TITLE_DECORATION = re.compile(r"\([^()]*\)|[\W_]")
_NUMBER = re.compile(r"[-+]?(\d{1,9}(\.\d*)?|\.\d+)(e[-+]?0?\d)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d{1,2}|\d{4,})")
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")

type _DataRow = tuple[int, dict[str, str]]
"""The line number, and the cells by column."""


class BoxTable(NamedTuple):
    """The data rows of a file, in its order. Each array has one entry a row."""

    ids: list[str]
    id_indices: np.ndarray
    frames: np.ndarray
    boxes: np.ndarray
    """(row_count, 4) float64 x, y, w and h. A row that ends its id has a width and a height of 0."""
    line_numbers: np.ndarray
    notices: list[str]


def read_box_file(
    path: Path, label: str, frame_count: int, size: tuple[int, int], max_row_count: int | None
) -> BoxTable:
    """Read `path`, which `label` names in messages.

    `size` is the frame's (width, height), and `max_row_count` is the number of rows that --max-memory allows.
    """
    id_to_index: dict[str, int] = {}
    id_line_numbers: dict[str, int] = {}
    id_indices = array("i")
    frames = array("i")
    line_numbers = array("i")
    boxes = array("d")
    skipped_lines = LineSummary()
    separator_check = _ThousandsSeparatorCheck(frame_count, size)
    for line_number, cells in _drop_total(_read_data_rows(path, label, skipped_lines), skipped_lines):
        separator_check.add_row(line_number, cells)
        box_id = unicodedata.normalize("NFKC", cells.get("id", "")).casefold().rstrip(".")
        id_line_numbers.setdefault(box_id, line_number)
        try:
            frame, box = _parse_key(cells, frame_count)
            if len(id_line_numbers) > MAX_ID_COUNT:
                raise InputError(f"there are more than {MAX_ID_COUNT:,} ids, which is the limit")
            if len(frames) == max_row_count:
                raise InputError(f"--max-memory allows only {max_row_count:,} rows")
        except InputError as error:
            raise InputError(f"{label}, line {line_number}: {error}") from None
        id_indices.append(id_to_index.setdefault(box_id, len(id_to_index)))
        frames.append(frame)
        line_numbers.append(line_number)
        boxes.extend(box)
    separator_check.validate(label)
    notices = _check_hash_ids(id_line_numbers, label)
    if skipped_lines:
        notices.append(f"{label}, {skipped_lines}: skipped as a comment or a total, but may be a box")
    box_array = np.asarray(boxes).reshape(-1, 4)
    if not box_array[:, 2].any():
        skipped = f"; {skipped_lines} skipped as a comment or a total" if skipped_lines else ""
        raise InputError(f"{label} has no box: expected rows of frame, x, y, w, h and optionally id{skipped}")
    return BoxTable(
        list(id_to_index), np.asarray(id_indices), np.asarray(frames), box_array, np.asarray(line_numbers), notices
    )


class _ThousandsSeparatorCheck:
    """Rejects a file whose only points are in numbers like `1.100`, if 1100 would fit the clip too."""

    def __init__(self, frame_count: int, size: tuple[int, int]) -> None:
        self._max_values = dict(zip(_REQUIRED_COLUMNS, (frame_count - 1, *size, *size), strict=True))
        self._has_decimal_point = False
        self._message: str | None = None

    def add_row(self, line_number: int, cells: dict[str, str]) -> None:
        if self._has_decimal_point:
            return
        for column, max_value in self._max_values.items():
            if "." not in (text := cells.get(column, "")):
                continue
            digits = text.replace(".", "")
            if not _THOUSANDS_POINT.fullmatch(text):
                self._has_decimal_point = True
            elif self._message is None and int(digits) <= max_value:
                self._message = f"line {line_number}: {column} is {text!r}: write {digits} or {text}0"

    def validate(self, label: str) -> None:
        if self._message and not self._has_decimal_point:
            raise InputError(f"{label}, {self._message}, as the point may be a thousands separator")


def _drop_total(rows: Iterator[_DataRow], skipped_lines: LineSummary) -> Iterator[_DataRow]:
    """Yield `rows`, except a last one whose id is a label such as `Total` that no other row has."""
    pending_row = None
    total_count = 0
    for row in rows:
        if pending_row:
            yield pending_row
        is_total = is_total_label(row[1].get("id", ""))
        total_count += is_total
        pending_row = row if is_total and total_count == 1 else None
        if pending_row is None:
            yield row
    if pending_row:
        skipped_lines.add_line(pending_row[0])


def _check_hash_ids(id_line_numbers: dict[str, int], label: str) -> list[str]:
    """Return a notice if only some ids start with `#`, and raise if an id occurs both with and without it."""
    hash_ids = [box_id for box_id in id_line_numbers if box_id.startswith("#")]
    hash_lines = LineSummary()
    for box_id in hash_ids:
        hash_lines.add_line(id_line_numbers[box_id])
        if (bare_id := box_id.lstrip("#")) in id_line_numbers:
            raise InputError(
                f"{label}, line {id_line_numbers[box_id]}: {box_id!r} may be an id, or a commented-out key of "
                f"{bare_id!r}: rename the id, or put a space after the # of a comment"
            )
    if len(hash_ids) in (0, len(id_line_numbers)):
        return []
    return [f"{label}, {hash_lines}: read as a box with an id such as {hash_ids[0]!r}; a comment starts with '# '"]


def _read_data_rows(path: Path, label: str, skipped_lines: LineSummary) -> Iterator[_DataRow]:
    """Yield each data row. Without a header, `_DEFAULT_COLUMNS` apply.

    Comments and totals that hold enough numbers to be a data row are added to `skipped_lines`.
    """
    columns = _DEFAULT_COLUMNS
    has_header = False
    has_data = False
    for row in read_table(path, label, _MAX_FILE_BYTES):
        location = f"{label}, line {row.line_number}"
        cells = dict(zip(columns, row.cells, strict=False))
        has_frame = _is_number(cells.get("frame", ""))
        if not has_frame and set(_REQUIRED_COLUMNS) <= set(names := _normalize_titles(row.cells)):
            if duplicates := [name for name in _DEFAULT_COLUMNS if names.count(name) > 1]:
                raise InputError(f"{location}: there are two columns for {duplicates[0]}")
            # numpy.savetxt writes the header as a comment, so the first such comment counts until a header follows.
            is_redundant = has_header or has_data or names == _DEFAULT_COLUMNS[: len(names)]
            if not (row.starts_with_hash and is_redundant):
                columns = names
                has_header = True
        elif row.starts_with_hash and (row.is_prose_comment or not has_frame):
            if _resembles_data(row):
                skipped_lines.add_line(row.line_number)
        elif row.has_total_label and not (has_frame and columns[0] == "id"):
            skipped_lines.add_line(row.line_number)
        elif not (has_frame or has_header or has_data):
            _validate_title_row(row, location)
        elif any(row.cells[len(columns) :]):
            raise InputError(f"{location}: more cells than columns; is there a decimal comma?")
        else:
            has_data = True
            yield row.line_number, cells


def _normalize_titles(titles: Sequence[str]) -> list[str]:
    names = (_TITLE_DECORATION.sub("", title.lower()) for title in titles)
    return [_COLUMN_ALIASES.get(name, name) for name in names]


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text))


def _resembles_data(row: Row) -> bool:
    """Return whether `row` has the four numbers of a box."""
    return sum(map(_is_number, row.cells)) >= len(_REQUIRED_COLUMNS) - 1


def _validate_title_row(row: Row, location: str) -> None:
    """Raise if a row above the table is an incomplete header or a data row without a frame number."""
    names = _normalize_titles(row.cells)
    if len(set(_REQUIRED_COLUMNS) & set(names)) > 1:
        missing = ", ".join(name for name in _REQUIRED_COLUMNS if name not in names)
        raise InputError(f"{location}: the header has no column {missing}")
    if _resembles_data(row):
        raise InputError(f"{location}: {row.cells[0]!r} is not a frame number")


def _parse_number(column: str, text: str) -> float:
    if not _is_number(text):
        raise InputError(f"{column} is {text!r}, but should be a plain number")
    return float(text.replace(",", "."))


def _parse_key(cells: dict[str, str], frame_count: int) -> tuple[int, list[float]]:
    """Return the frame and the x, y, w and h of a row. All four are 0 if the box is blank or has no area."""
    frame = _parse_number("frame", cells.get("frame", ""))
    texts = [cells.get(column, "") for column in _REQUIRED_COLUMNS[1:]]
    box = list(map(_parse_number, _REQUIRED_COLUMNS[1:], texts, strict=True)) if any(texts) else [0.0] * 4
    if frame % 1 or not 0 <= frame < frame_count:
        raise InputError(f"there is no frame {cells['frame']}; the clip's are 0 to {frame_count - 1}")
    if min(box[2:]) < 0:
        raise InputError("the width and the height cannot be below 0")
    if not all(box[2:]):
        return int(frame), [0.0] * 4
    if max(box) <= 1 and any(value % 1 for value in box):
        raise InputError("the box must be in pixels, not in fractions of the frame")
    return int(frame), box
