"""The parser of batch manifests: CSV files with one row per clip and one column per option."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from difflib import get_close_matches
from fractions import Fraction
from pathlib import Path
from typing import Any

from vinpaint.config.declarations import OptionSpec, Role, list_option_specs
from vinpaint.config.frame_range import Position
from vinpaint.config.options import AnyJobOptions
from vinpaint.config.paths import list_value_paths, map_paths
from vinpaint.errors import InputError
from vinpaint.execution.batch.items import BatchItem
from vinpaint.jobs.notices import NoticeLog
from vinpaint.utils.tables import LineSummary, Row, read_table

MAX_CLIP_COUNT = 50_000
_MAX_FILE_BYTES = 20 * 10**6

_COLUMN_ALIASES = {**dict.fromkeys(("input", "video", "file", "source"), "clip"), "out": "output"}
"""Column titles that are neither an option's name nor one of its flags."""
_IGNORED_COLUMNS = "", "note", "notes", "comment", "comments", "remark", "remarks"
_BOOLEAN_VALUES = {
    **dict.fromkeys(("yes", "y", "true", "1", "x", "on"), True),
    **dict.fromkeys(("no", "n", "false", "0", "off"), False),
}

_FILE_EXTENSION = re.compile(r"\.[a-z]\w{1,4}$|\.3g\w$|/$", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"#\d+\b")
_LIST_SEPARATOR = re.compile(r"\s*[;|\n]\s*")
_INTEGER = re.compile(r"\+?\d+(\.0\d?)?", re.ASCII)
_FLOAT = re.compile(r"\+?(\d+\.?\d*|\.\d+)", re.ASCII)
_EXPONENT_NOTATION = re.compile(r"\+?\d{1,9}(\.\d{0,18})?e[-+]?0?\d", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\d+,(\d\d?|\d{4,}|\d+\s*s)")
"""Excludes a comma before exactly three digits, which may be a thousands separator."""
_AMBIGUOUS_FRAME_OR_TIME = re.compile(r"[1-9]\d*\.0+|[1-9]\d{0,2}\.\d{3}")
"""The command line reads these as seconds, but spreadsheets also write frame 1200 as 1200.0 or 1.200."""


def read_manifest(path: Path, shared_options: AnyJobOptions, output_directory: Path) -> list[BatchItem]:
    """Return one item per data row, whose options are `shared_options` overridden by the row's cells.

    A relative `output` cell is relative to `output_directory`. Other relative paths are relative to the manifest.
    """
    label = f"the manifest {path}"
    specs_by_title = _index_option_specs(type(shared_options))
    rows = read_table(path, label, _MAX_FILE_BYTES)
    header = _find_header(rows, label)
    columns = [_parse_column_title(title, specs_by_title, label) for title in header]
    items = []
    for line_number, cells in _select_data_rows(rows, header, columns, path.parent, label):
        try:
            arguments = _parse_row(cells, header, columns)
            resolved_arguments = _resolve_paths(arguments, columns, path.parent, output_directory)
        except InputError as error:
            raise InputError(f"{label}, line {line_number}: {error}") from None
        options = replace(shared_options, **resolved_arguments)
        items.append(BatchItem(arguments["clip"], options, line_number=line_number, row_option_names=tuple(arguments)))
    if not items:
        raise InputError(f"{label} lists no clips")
    return items


def _index_option_specs(options_type: type) -> dict[str, OptionSpec]:
    """Return the options by normalized column title. A flag takes precedence over a name: `boxes` may be `--boxes`."""
    specs = list_option_specs(options_type)
    specs_by_flag = {_normalize_title(flag): spec for spec in specs for flag in spec.flags}
    return {spec.name: spec for spec in specs} | specs_by_flag


def _find_header(rows: Iterator[Row], label: str) -> list[str]:
    """Consume `rows` up to the first with a `clip` cell that is not a comment. A column may be titled `#`."""
    for row in rows:
        if "clip" in map(_normalize_title, row.cells) and (row.cells[0] == "#" or not row.starts_with_hash):
            return row.cells
    raise InputError(f"{label} has no column named clip: its first row names the columns, as in clip,mask,output")


def _select_data_rows(
    rows: Iterator[Row], header: list[str], columns: list[OptionSpec | None], directory: Path, label: str
) -> list[Row]:
    """Drop repeated headers, comments and totals. A notice names each dropped row that may be a job."""
    clip_spec = next(spec for spec in columns if spec and spec.role is Role.CLIP)
    data_rows: list[Row] = []
    skipped_lines = LineSummary()
    for row in rows:
        if row.cells == header:
            continue
        clip = next((cell for spec, cell in zip(columns, row.cells, strict=False) if spec is clip_spec and cell), None)
        if row.starts_with_hash and _is_comment(row, columns[0], clip, directory, label):
            if _resembles_job(row, columns[0], clip_spec, clip, directory):
                skipped_lines.add_line(row.line_number)
        elif row.has_total_label and not (clip and _input_exists(clip_spec, clip, directory)):
            skipped_lines.add_line(row.line_number)
        elif len(data_rows) == MAX_CLIP_COUNT:
            raise InputError(f"{label} lists more than {MAX_CLIP_COUNT:,} clips, which is the limit: split it")
        else:
            data_rows.append(row)
    if skipped_lines:
        NoticeLog()(
            f"{label}, {skipped_lines}: skipped as a comment or a total, but may be a job; "
            "start a comment with '# ', and write a path that starts with # as ./#name"
        )
    return data_rows


def _is_comment(row: Row, first_column: OptionSpec | None, clip: str | None, directory: Path, label: str) -> bool:
    """Return whether a row that starts with `#` is a comment, rather than a file name or a row number like `#1`."""
    cell = row.cells[0]
    if first_column is None:
        return not (clip and _ROW_NUMBER.match(cell))
    if not _input_exists(first_column, cell, directory):
        return True
    if _input_exists(first_column, uncommented := cell.lstrip("# "), directory):
        raise InputError(
            f"{label}, line {row.line_number}: both {cell!r} and {uncommented!r} exist, so the row may be a job or a "
            f"comment: write ./{cell} to run it, or start it with '## ' to skip it"
        )
    return False


def _resembles_job(
    row: Row, first_column: OptionSpec | None, clip_spec: OptionSpec, clip: str | None, directory: Path
) -> bool:
    """Return whether a comment may be a job: it names a clip, and no file shows that the `#` was added to it."""
    if row.is_prose_comment or not clip:
        return False
    if first_column and _input_exists(first_column, row.cells[0].lstrip("#"), directory):
        return False
    return bool(_FILE_EXTENSION.search(clip)) or _input_exists(clip_spec, clip, directory)


def _input_exists(spec: OptionSpec, cell: str, directory: Path) -> bool:
    """Return whether `cell` is a value of an input option and names an existing path, relative to `directory`."""
    if spec.role not in Role.SOURCE or not cell or "\0" in cell:
        return False
    return all(path.exists() for path in list_value_paths(spec, cell, directory))


def _normalize_title(title: str) -> str:
    """Return a column title such as `Save Mask` or `--save-mask` in lower case with underscores."""
    name = re.sub(r"[\s_-]+", "_", title.lower()).strip("_")
    return _COLUMN_ALIASES.get(name, name)


def _parse_column_title(title: str, specs_by_title: Mapping[str, OptionSpec], label: str) -> OptionSpec | None:
    """Return the option in the column `title`, or None if the column is ignored."""
    name = _normalize_title(title)
    if name in _IGNORED_COLUMNS or title.startswith("#"):
        return None
    if name not in specs_by_title:
        suggestions = get_close_matches(name, [*specs_by_title, *_COLUMN_ALIASES], n=1)
        hint = f"did you mean {suggestions[0]}? " if suggestions else ""
        raise InputError(f"{label}: the column {title!r} is not an option; {hint}A name that starts with # is ignored")
    if specs_by_title[name].role in Role.BATCH_WIDE:
        raise InputError(f"{label}: {title} applies to the whole batch, so give it as an option and not as a column")
    return specs_by_title[name]


def _parse_row(cells: Sequence[str], header: Sequence[str], columns: Sequence[OptionSpec | None]) -> dict[str, Any]:
    """Return the arguments in the non-empty `cells`. Repeated columns of a list option are concatenated."""
    if any(cells[len(header) :]) or any(cell for title, cell in zip(header, cells, strict=False) if not title):
        raise InputError("the row has cells under no column title; put a value with commas, such as a box, in quotes")
    arguments: dict[str, Any] = {}
    for spec, title, cell in zip(columns, header, cells, strict=False):
        if spec and cell:
            value = _parse_cell(cell, spec, title)
            if spec.name in arguments and not isinstance(value, list):
                raise InputError(f"the row gives {title} twice")
            arguments[spec.name] = arguments[spec.name] + value if spec.name in arguments else value
    if "clip" not in arguments:
        raise InputError("the row names no clip")
    return arguments


def _parse_cell(cell: str, spec: OptionSpec, title: str) -> Any:
    """Convert `cell` to the type of the option `spec`. Messages use the column's `title`."""
    if "\0" in cell:
        raise InputError(f"{title} is {cell!r}, which has a NUL character")
    if spec.types == {Sequence}:
        return [part for part in _LIST_SEPARATOR.split(cell) if part]
    if spec.text_type is bool:
        if cell.lower() not in _BOOLEAN_VALUES:
            raise InputError(f"{title} is {cell!r}: expected yes or no")
        return _BOOLEAN_VALUES[cell.lower()]
    # A frame rate has no thousands separator, so 23,976 is unambiguous.
    if Fraction in spec.types or (spec.types & {int, float} and _DECIMAL_COMMA.fullmatch(cell)):
        cell = cell.replace(",", ".")
    if spec.annotation == Position | None and _AMBIGUOUS_FRAME_OR_TIME.fullmatch(cell):
        raise InputError(f"{title} is {cell!r}: write a frame in plain digits, or seconds as {cell}s")
    return cell if spec.text_type is str else _parse_number(cell, title, is_float=spec.text_type is float)


def _parse_number(cell: str, title: str, is_float: bool) -> int | float:
    if _EXPONENT_NOTATION.fullmatch(cell):
        cell = f"{Decimal(cell).normalize():f}"
    if not (_FLOAT if is_float else _INTEGER).fullmatch(cell):
        raise InputError(f"{title} is {cell!r}: expected {'a number' if is_float else 'an integer'}, 0 or more")
    return float(cell) if is_float else int(cell.partition(".")[0])


def _resolve_paths(
    arguments: Mapping[str, Any], columns: Sequence[OptionSpec | None], manifest_directory: Path, output_directory: Path
) -> dict[str, Any]:
    """Return `arguments` with paths relative to the working directory. An output keeps its trailing slash."""
    resolved = dict(arguments)
    for spec in columns:
        if spec and spec.role in Role.PATH and spec.name in arguments:
            value = arguments[spec.name]
            base_directory = output_directory if spec.name == "output" else manifest_directory
            resolved[spec.name] = map_paths(spec, value, str, base_directory)
            if spec.role is Role.OUTPUT and value.endswith(("/", os.sep)):
                resolved[spec.name] += "/"
    return resolved
