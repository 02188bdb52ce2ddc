"""Print the scores of an evaluation as tables on stdout."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vinpaint.cli.terminal import UNLIMITED_WIDTH
from vinpaint.evaluation.report import EvaluationReport
from vinpaint.evaluation.report_formats import (
    TableRow,
    find_failed_cells,
    format_score,
    list_score_names,
    list_table_rows,
)
from vinpaint.utils.text import escape_unprintable


def print_score_tables(report: EvaluationReport) -> None:
    """Print a row for each clip, or each group of a benchmark. Columns that do not fit go into further tables."""
    is_benchmark = report["job"] == "benchmark"
    rows: Sequence[TableRow] = report["groups"] if is_benchmark else list_table_rows(report)
    failed_cells = find_failed_cells(report)
    console = Console()
    max_width = console.width if console.is_terminal else UNLIMITED_WIDTH
    console.size = (UNLIMITED_WIDTH, console.height)

    def create_table(score_names: Sequence[str]) -> Table:
        table = Table("method/holes" if is_benchmark else "clip", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for title in ("frames", *score_names):
            table.add_column(title, justify="right")
        for row in rows:
            cells = [
                Text(
                    format_score(name, row["summary"].get(name)),
                    "bold red" if (row["name"], name) in failed_cells else "",
                )
                for name in score_names
            ]
            table.add_row(Text(escape_unprintable(row["name"])), str(row["frames"]), *cells)
        return table

    remaining_names = list_score_names(rows)
    while remaining_names:
        column_count = len(remaining_names)
        while column_count > 1 and console.measure(create_table(remaining_names[:column_count])).maximum > max_width:
            column_count -= 1
        console.print(create_table(remaining_names[:column_count]))
        if remaining_names := remaining_names[column_count:]:
            console.print()
    if checks := report["checks"]:
        console.print(f"{sum(check['passed'] for check in checks)} of {len(checks)} checks passed")
